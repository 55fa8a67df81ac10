//! Turns an event's call chain back into stack records.

use crate::base::error::{Error, Result};
use crate::base::format_text::FormatText;
use crate::format::Format;
use crate::read::event::Event;
use crate::read::trace::Trace;

/// The kernel's print fmts read this many frames, however few there are.
const PRINTED_FRAMES: usize = 8;

/// The formats of stack records: the trace's, or else made ones.
pub(super) struct StackFormats {
    /// The kernel's and the program's, where the trace has none.
    made: [Option<Format>; 2],
}

const NAMES: [&str; 2] = ["kernel_stack", "user_stack"];

impl StackFormats {
    pub(super) fn of(trace: &Trace) -> Result<StackFormats> {
        // The id after that of user stacks must be free too: readers give it to the block tracer.
        let is_free = |id: u32| trace.format_by_id(id).is_none();
        let mut ids = (1..u16::MAX.into())
            .step_by(2)
            .filter(|&id| is_free(id) && is_free(id + 1));
        let mut made = [None, None];
        for (slot, name) in made.iter_mut().zip(NAMES) {
            if trace.format(&format!("ftrace/{name}")).is_err() {
                let id = ids
                    .next()
                    .ok_or_else(|| Error::unsupported("no id is left for stack records"))?;
                *slot = Some(make_format(name, id as u16, trace)?);
            }
        }
        Ok(StackFormats { made })
    }

    /// The kernel's and the program's.
    pub(super) fn formats<'a>(&'a self, trace: &'a Trace) -> Result<[&'a Format; 2]> {
        let format = |side: usize| match &self.made[side] {
            Some(made) => Ok(made),
            None => trace.format(&format!("ftrace/{}", NAMES[side])),
        };
        Ok([format(0)?, format(1)?])
    }
}

fn make_format(name: &str, id: u16, trace: &Trace) -> Result<Format> {
    let long_size = trace.abi().long_size();
    let mut text = FormatText::new(name, id);
    text.field(
        if name == "user_stack" {
            "unsigned int tgid"
        } else {
            "int size"
        },
        8,
        4,
        false,
    );
    text.field("unsigned long caller[]", 8 + long_size, 0, false);
    let frames: Vec<_> = (0..PRINTED_FRAMES)
        .map(|frame| format!("(void *)REC->caller[{frame}]"))
        .collect();
    let print_fmt = format!(
        "\"{}\", {}",
        r"\t=> %ps\n".repeat(PRINTED_FRAMES),
        frames.join(", ")
    );
    trace.parse_format("ftrace", text.finish(&print_fmt))
}

/// The payload of a record of `format` with the event's user frames or its kernel frames, if it
/// has any.
pub(super) fn stack_record(event: &Event<'_>, format: &Format, is_user: bool) -> Option<Vec<u8>> {
    let frames = event.frames().filter(|frame| frame.is_user() == is_user);
    let addresses: Vec<_> = frames.filter_map(|frame| frame.address()).collect();
    if addresses.is_empty() {
        return None;
    }
    let abi = event.trace().abi();
    let start = format.find_field("caller")?.offset().clamp(8, 64);
    let mut payload = vec![0; start + addresses.len().max(PRINTED_FRAMES) * abi.long_size()];
    payload[..8].copy_from_slice(event.payload().get(..8)?);
    for (slot, address) in payload[start..].chunks_mut(abi.long_size()).zip(&addresses) {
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
