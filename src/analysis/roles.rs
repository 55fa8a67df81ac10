//! Binds an analysis to the formats that it understands.

use foldhash::HashMap;

use crate::{Error, ErrorKind, Event, Format, FormatId, Scan, Trace, TraceKind};

/// What each format means to an analysis, with its fields looked up.
pub(super) struct Roles<Role> {
    /// By format key.
    by_format: HashMap<FormatId, Binding<Role>>,
}

struct Binding<Role> {
    role: Role,
    /// For the unknown CPU and then for each other, the address of the buffer that the format was
    /// first seen in.
    buffers: Vec<Option<usize>>,
}

impl<Role> Roles<Role> {
    /// Finds the role of each format, and returns `scan` narrowed to the formats that have one.
    pub(super) fn bind<'t>(
        scan: &Scan<'t>,
        role_of: impl Fn(&'t Format, &'t Trace) -> Option<Role>,
    ) -> (Roles<Role>, Scan<'t>) {
        let mut formats = Vec::new();
        let mut by_format = HashMap::default();
        for &trace in scan.traces() {
            for format in trace.formats() {
                if let Some(role) = role_of(format, trace) {
                    formats.push(format);
                    by_format.insert(
                        format.unique_id(),
                        Binding {
                            role,
                            buffers: Vec::new(),
                        },
                    );
                }
            }
        }
        (
            Roles { by_format },
            scan.clone().forwards().formats(formats),
        )
    }

    /// An event that several instances recorded on one CPU counts only in the first that shows one.
    #[inline]
    pub(super) fn of(&mut self, event: &Event<'_>) -> Option<&Role> {
        let binding = self.by_format.get_mut(&event.format().unique_id())?;
        let buffer = std::ptr::from_ref(event.buffer()).addr();
        let place = event.cpu().wrapping_add(1);
        let first_buffer = *grown_to(&mut binding.buffers, place).get_or_insert(buffer);
        (buffer == first_buffer).then_some(&binding.role)
    }
}

/// An analysis follows each CPU, so it cannot do without them.
pub(super) fn require_cpus(scan: &Scan<'_>) -> Result<(), Error> {
    if scan.traces().iter().all(|trace| trace.has_cpus()) {
        return Ok(());
    }
    let advice = match scan
        .traces()
        .iter()
        .any(|trace| trace.kind() == TraceKind::Ctf)
    {
        true => "its packets need a `cpu_id`",
        false => {
            "record with `perf record -a` or `--sample-cpu`, and keep `cpu` among the fields of `perf script`"
        }
    };
    Err(crate::base::faults::invalid(format!(
        "this needs the CPU of each event, which the recording lacks; {advice}"
    )))
}

/// The error for a trace that lacks an analysis's events. `options` are those that record them.
pub(super) fn nothing_recorded(scan: &Scan<'_>, what: &str, options: &str) -> Error {
    let trace = scan.traces().first();
    let advice = match trace.map(|trace| trace.kind()) {
        Some(TraceKind::Ctf) => {
            format!("enable LTTng's events for what `trace-cmd record {options}` records")
        }
        _ => format!("record them with `trace-cmd record {options}`"),
    };
    let message = format!("the trace, or the selected part of it, has no {what} events; {advice}");
    Error::new(ErrorKind::Unsupported, message).in_file(trace.and_then(|trace| trace.path()))
}

/// The element at `index`, after growing `list` to hold it. The index must be small, as a CPU's is.
#[inline]
pub(super) fn grown_to<T: Default>(list: &mut Vec<T>, index: u32) -> &mut T {
    if index as usize >= list.len() {
        list.resize_with(index as usize + 1, T::default);
    }
    &mut list[index as usize]
}
