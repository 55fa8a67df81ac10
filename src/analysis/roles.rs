//! Binds an analysis to the formats that it understands.

use foldhash::{HashMap, HashSet};

use crate::{
    Analysis, Buffer, DamageLog, Error, ErrorKind, Event, Format, FormatId, Loss, Position, Result,
    Scan, Slice, Trace, TraceKind,
};

/// What each format means to an analysis, with its fields looked up.
pub(super) struct Roles<Role> {
    by_format: HashMap<FormatId, Role>,
    /// It is empty unless some buffers have a CPU in common.
    first_buffers: FirstBuffers,
}

/// By format and CPU: the first event, and the address of its buffer.
type FirstBuffers = HashMap<(FormatId, u32), (Position, usize)>;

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
                    by_format.insert(format.unique_id(), role);
                }
            }
        }
        let scan = scan.clone().forwards().formats(formats);
        let mut first_buffers = FirstBuffers::default();
        if scan.traces().iter().any(|trace| has_shared_cpus(trace)) {
            // The analysis will meet any damage and any error itself.
            let ignored = DamageLog::new();
            let found = scan.clone().skip_damage(&ignored).fold(&FindFirstBuffers);
            first_buffers = found.unwrap_or_default();
        }
        (
            Roles {
                by_format,
                first_buffers,
            },
            scan,
        )
    }

    /// An event that several instances recorded on one CPU counts only in the first that shows one.
    #[inline]
    pub(super) fn of(&self, event: &Event<'_>) -> Option<&Role> {
        let format = event.format().unique_id();
        if !self.first_buffers.is_empty()
            && let Some(&(_, first)) = self.first_buffers.get(&(format, event.cpu()))
            && first != address(event.buffer())
        {
            return None;
        }
        self.by_format.get(&format)
    }
}

fn address(buffer: &Buffer) -> usize {
    std::ptr::from_ref(buffer).addr()
}

fn has_shared_cpus(trace: &Trace) -> bool {
    let mut seen = HashSet::default();
    let mut cpus = trace.buffers().iter().flat_map(|buffer| buffer.cpus());
    !cpus.all(|cpu| seen.insert(cpu))
}

struct FindFirstBuffers;

impl<'t> Analysis<'t> for FindFirstBuffers {
    type State = FirstBuffers;
    type Output = FirstBuffers;

    fn needs_order(&self) -> bool {
        false
    }

    fn start(&self, _: &Slice) -> FirstBuffers {
        FirstBuffers::default()
    }

    fn observe(&self, firsts: &mut FirstBuffers, event: &Event<'t>) -> Result<()> {
        let this = (event.position(), address(event.buffer()));
        let first = firsts
            .entry((event.format().unique_id(), event.cpu()))
            .or_insert(this);
        *first = this.min(*first);
        Ok(())
    }

    fn append(&self, earlier: &mut FirstBuffers, later: FirstBuffers) -> Result<()> {
        for (key, other) in later {
            let first = earlier.entry(key).or_insert(other);
            *first = other.min(*first);
        }
        Ok(())
    }

    fn finish(&self, firsts: FirstBuffers, _: &[Loss<'t>]) -> Result<FirstBuffers> {
        Ok(firsts)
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
