//! Turns an event's call chain back into stack records.

use std::fmt::Write;
use std::sync::OnceLock;

use crate::base::error::{Error, Result};
use crate::base::format_text::FormatText;
use crate::format::Format;
use crate::read::event::Event;
use crate::read::trace::Trace;

/// The kernel's print fmts read this many frames, however few there are.
const KERNELS_PRINTED_FRAMES: usize = 8;
/// A print fmt cannot loop, so each depth has a format. Deeper stacks share the last.
const MOST_PRINTED_FRAMES: usize = 256;
/// Kernels hand out ids from the bottom.
const LOWEST_MADE_ID: u32 = 0x8000;

const NAMES: [&str; 2] = ["kernel_stack", "user_stack"];

/// The formats of stack records: the trace's, or else made ones.
pub(super) struct StackFormats<'t> {
    trace: &'t Trace,
    /// The kernel's and the program's.
    recorded: [Option<&'t Format>; 2],
    /// By depth and then by side, each with its id.
    made: Vec<(u16, OnceLock<Result<Format>>)>,
}

impl<'t> StackFormats<'t> {
    pub(super) fn of(trace: &'t Trace) -> StackFormats<'t> {
        // The id after that of user stacks must be free too: readers give it to the block tracer.
        let is_free = |id: u32| trace.format_by_id(id).is_none();
        let ids = (LOWEST_MADE_ID..u16::MAX.into())
            .step_by(2)
            .filter(|&id| is_free(id) && is_free(id + 1));
        StackFormats {
            trace,
            recorded: NAMES.map(|name| trace.format(&format!("ftrace/{name}")).ok()),
            made: ids
                .take(2 * MOST_PRINTED_FRAMES)
                .map(|id| (id as u16, OnceLock::new()))
                .collect(),
        }
    }

    /// A record with the event's user frames or its kernel frames, if it has any.
    pub(super) fn record(
        &self,
        event: &Event<'_>,
        is_user: bool,
    ) -> Result<Option<(&Format, Vec<u8>)>> {
        let frames = event.frames().filter(|frame| frame.is_user() == is_user);
        let addresses = Vec::from_iter(frames.filter_map(|frame| frame.address()));
        if addresses.is_empty() {
            return Ok(None);
        }
        let format = self.format(
            usize::from(is_user),
            addresses.len().min(MOST_PRINTED_FRAMES),
        )?;
        let padding = match self.recorded[usize::from(is_user)] {
            Some(_) => KERNELS_PRINTED_FRAMES.saturating_sub(addresses.len()),
            None => 0,
        };
        Ok(payload(event, format, &addresses, padding).map(|payload| (format, payload)))
    }

    fn format(&self, side: usize, depth: usize) -> Result<&Format> {
        if let Some(format) = self.recorded[side] {
            return Ok(format);
        }
        let Some((id, made)) = self.made.get(2 * (depth - 1) + side) else {
            return Err(Error::unsupported("no id is left for stack records"));
        };
        let made = made.get_or_init(|| make_format(NAMES[side], *id, depth, self.trace));
        made.as_ref().map_err(Error::clone)
    }
}

/// It prints as trace-cmd's own code does for the first format of kernel stacks.
fn make_format(name: &str, id: u16, depth: usize, trace: &Trace) -> Result<Format> {
    let (first_field, title) = match name {
        "user_stack" => ("unsigned int tgid", "<user stack trace>"),
        _ => ("int size", "<stack trace >"),
    };
    let mut text = FormatText::new(name, id);
    text.field(first_field, 8, 4, false);
    text.field(
        "unsigned long caller[]",
        8 + trace.abi().long_size(),
        0,
        false,
    );
    let mut print_fmt = format!("\"{title}{}\"", r"\n=> %ps (%lx)".repeat(depth));
    for frame in 0..depth {
        _ = write!(
            print_fmt,
            ", (void *)REC->caller[{frame}], REC->caller[{frame}]"
        );
    }
    trace.parse_format("ftrace", text.finish(&print_fmt))
}

fn payload(
    event: &Event<'_>,
    format: &Format,
    addresses: &[u64],
    padding: usize,
) -> Option<Vec<u8>> {
    let abi = event.trace().abi();
    let start = format.find_field("caller")?.offset().clamp(8, 64);
    let mut payload = vec![0; start + (addresses.len() + padding) * abi.long_size()];
    payload[..8].copy_from_slice(event.payload().get(..8)?);
    for (slot, address) in payload[start..].chunks_mut(abi.long_size()).zip(addresses) {
        abi.write(slot, *address);
    }
    let numbers = [
        ("common_type", format.id().into()),
        ("size", addresses.len() as u64),
        (
            "tgid",
            event.process_id().unwrap_or(event.given_callers().process) as u64,
        ),
    ];
    for (name, value) in numbers {
        if let Some(field) = format.find_field(name).filter(|field| field.is_integer()) {
            abi.write(
                payload.get_mut(field.offset()..)?.get_mut(..field.size())?,
                value,
            );
        }
    }
    Some(payload)
}
