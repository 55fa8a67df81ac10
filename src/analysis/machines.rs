//! Which of a scan's traces come from the same machine, and so share pids and CPUs.

use crate::{Scan, Trace};

pub(super) struct Machines<'t> {
    traces: Vec<&'t Trace>,
    /// For each trace, the position of the first that comes from its machine.
    first_traces: Vec<usize>,
}

impl<'t> Machines<'t> {
    pub(super) fn of(scan: &Scan<'t>) -> Machines<'t> {
        let traces = scan.traces().to_vec();
        let mut first_traces: Vec<usize> = Vec::new();
        for (position, trace) in traces.iter().enumerate() {
            let fits = |machine: &usize| {
                let mut members = traces
                    .iter()
                    .zip(&first_traces)
                    .filter(|(_, first)| *first == machine);
                members.all(|(member, _)| may_share_machine(member, trace))
            };
            let machine = first_traces.iter().copied().find(fits);
            first_traces.push(machine.unwrap_or(position));
        }
        Machines {
            traces,
            first_traces,
        }
    }

    /// A machine's number is the position of its first trace.
    #[inline]
    pub(super) fn number(&self, trace: &Trace) -> usize {
        if self.traces.len() == 1 {
            return 0;
        }
        let position = self
            .traces
            .iter()
            .position(|other| std::ptr::eq(*other, trace));
        self.first_traces[position.unwrap_or(0)]
    }

    /// The time of a machine's last event.
    pub(super) fn last_time(&self, machine: usize) -> Option<u64> {
        let own = self
            .traces
            .iter()
            .filter(|trace| self.number(trace) == machine);
        own.filter_map(|trace| Some(*trace.span()?.end())).max()
    }
}

/// Pieces of one recording name the same kernel and host, and never have one CPU at the same time.
fn may_share_machine(a: &Trace, b: &Trace) -> bool {
    let identity = |trace: &Trace| {
        (
            trace.cpu_count(),
            trace.metadata().host_trace_id().is_some(),
        )
    };
    if a.metadata().uname() != b.metadata().uname() || identity(a) != identity(b) {
        return false;
    }
    // Without a name, only the recording's id can tell.
    if a.metadata().uname().is_none()
        && (a.metadata().trace_id().is_none() || a.metadata().trace_id() != b.metadata().trace_id())
    {
        return false;
    }
    let others = b.cpu_spans();
    a.cpu_spans().iter().all(|own| {
        let mut same_cpu = others.iter().filter(|other| other.cpu() == own.cpu());
        same_cpu.all(|other| other.last() <= own.first() || own.last() <= other.first())
    })
}
