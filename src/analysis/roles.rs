//! Binds an analysis to the formats that it understands.

use foldhash::HashMap;

use crate::{Error, ErrorKind, Event, Format, FormatId, Limits, Scan, Trace, TraceKind};

/// What each format means to an analysis, with its fields looked up.
pub(super) struct Roles<Role> {
    roles: Vec<Role>,
    /// Positions in `roles`.
    by_format: HashMap<FormatId, usize>,
    /// The same by the kernel's id, which is faster. It is empty if the scan has several traces.
    by_id: Vec<u32>,
}

impl<Role> Roles<Role> {
    /// Finds the role of each format, and returns `scan` narrowed to the formats that have one. An event
    /// that several buffers have recorded comes once.
    pub(super) fn bind<'t>(
        scan: &Scan<'t>,
        role_of: impl Fn(&'t Format, &'t Trace) -> Option<Role>,
    ) -> (Roles<Role>, Scan<'t>) {
        let (mut roles, mut by_format, mut by_id) = (Vec::new(), HashMap::default(), Vec::new());
        for &trace in scan.traces() {
            for format in trace.formats() {
                // A format without a role needs no second look either.
                let has_own_id =
                    scan.traces().len() == 1 && trace.format_by_id(format.id()) == Some(format);
                if has_own_id {
                    by_id.resize(by_id.len().max(format.id() as usize + 1), u32::MAX);
                }
                let Some(role) = role_of(format, trace) else {
                    continue;
                };
                if has_own_id {
                    by_id[format.id() as usize] = roles.len() as u32;
                }
                by_format.insert(format.unique_id(), roles.len());
                roles.push(role);
            }
        }
        let scan = scan.clone().forwards().distinct();
        let scan = scan.format_ids(by_format.keys().copied());
        (
            Roles {
                roles,
                by_format,
                by_id,
            },
            scan,
        )
    }

    /// Whether any format has a role.
    pub(super) fn has_any(&self) -> bool {
        !self.roles.is_empty()
    }

    #[inline(always)]
    pub(super) fn of(&self, event: &Event<'_>) -> Option<&Role> {
        let position = match self.by_id.get(event.format_id() as usize) {
            Some(&position) => position as usize,
            None => self.position_by_format(event)?,
        };
        self.roles.get(position)
    }

    fn position_by_format(&self, event: &Event<'_>) -> Option<usize> {
        self.by_format.get(&event.format().unique_id()).copied()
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

/// The most rows that an analysis may keep. Real keys outnumber tasks, so there may be ten for each task
/// that the limits allow, unless the caller has lowered those.
pub(super) fn key_limit(limits: Limits) -> usize {
    match limits.task_limit() {
        lowered if lowered < Limits::default().task_limit() => lowered,
        tasks => tasks.saturating_mul(10),
    }
}
