//! Which of a scan's traces come from the same machine, and so share pids and CPUs.

use std::ops::RangeInclusive;

use foldhash::HashMap;

use crate::{Scan, Trace};

/// A machine's number is the position of its first trace.
#[derive(Default)]
pub(crate) struct Machines {
    /// By a trace's address. It is empty if there is only one.
    numbers: HashMap<usize, usize>,
}

/// A trace, with the times of each CPU's first and last event in each buffer.
struct Piece<'t> {
    trace: &'t Trace,
    spans: HashMap<u32, Vec<(u64, u64)>>,
}

fn address(trace: &Trace) -> usize {
    std::ptr::from_ref(trace).addr()
}

impl Machines {
    pub(crate) fn of(scan: &Scan<'_>) -> Machines {
        let mut machines = Machines::default();
        let mut members: Vec<(usize, Vec<Piece<'_>>)> = Vec::new();
        for (position, &trace) in scan.traces().iter().enumerate() {
            let mut spans = HashMap::<_, Vec<_>>::default();
            for span in trace.cpu_spans() {
                let times = (span.first(), span.last());
                spans.entry(span.cpu()).or_default().push(times);
            }
            let piece = Piece { trace, spans };
            let fits = |pieces: &[Piece<'_>]| pieces.iter().all(|other| other.may_go_with(&piece));
            let found = members.iter().position(|(_, pieces)| fits(pieces));
            let index = found.unwrap_or_else(|| {
                members.push((position, Vec::new()));
                members.len() - 1
            });
            let (number, pieces) = &mut members[index];
            pieces.push(piece);
            if scan.traces().len() > 1 {
                machines.numbers.entry(address(trace)).or_insert(*number);
            }
        }
        machines
    }

    #[inline]
    pub(crate) fn number(&self, trace: &Trace) -> usize {
        if self.numbers.is_empty() {
            return 0;
        }
        self.numbers.get(&address(trace)).copied().unwrap_or(0)
    }

    /// The times in which each machine was traced, in order, each with the machine and the files. Files
    /// that overlap have one period.
    pub(crate) fn periods<'t>(
        &self,
        scan: &Scan<'t>,
    ) -> Vec<(usize, RangeInclusive<u64>, Vec<&'t Trace>)> {
        let mut files = Vec::new();
        for &trace in scan.traces() {
            let events = trace
                .span()
                .into_iter()
                .flat_map(|span| [*span.start(), *span.end()]);
            let times = Vec::from_iter(
                events.chain(trace.switch_records().map(|record| record.timestamp())),
            );
            if let Some((&first, &last)) = times.iter().min().zip(times.iter().max()) {
                files.push((self.number(trace), first, last, trace));
            }
        }
        files.sort_by_key(|&(machine, first, ..)| (machine, first));
        let mut periods: Vec<(usize, RangeInclusive<u64>, Vec<_>)> = Vec::new();
        for (machine, first, last, trace) in files {
            match periods.last_mut() {
                Some((own, times, traces)) if *own == machine && first <= *times.end() => {
                    *times = *times.start()..=last.max(*times.end());
                    traces.push(trace);
                }
                _ => periods.push((machine, first..=last, vec![trace])),
            }
        }
        periods
    }
}

impl Piece<'_> {
    /// Pieces of one recording name the same kernel and host, and never have one CPU at the same time.
    fn may_go_with(&self, other: &Piece<'_>) -> bool {
        let (a, b) = (self.trace.metadata(), other.trace.metadata());
        let is_alike = a.uname() == b.uname()
            && self.trace.cpu_count() == other.trace.cpu_count()
            && a.host_trace_id().is_some() == b.host_trace_id().is_some();
        // Without a name, only the recording's id can tell.
        let is_known =
            a.uname().is_some() || a.trace_id().is_some() && a.trace_id() == b.trace_id();
        let is_apart = |(cpu, own): (&u32, &Vec<(u64, u64)>)| {
            let mut others = other.spans.get(cpu).into_iter().flatten();
            others.all(|other| own.iter().all(|own| other.1 <= own.0 || own.1 <= other.0))
        };
        is_alike && is_known && self.spans.iter().all(is_apart)
    }
}

/// The machines that a row of a table has been added up from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) enum Origin {
    #[default]
    None,
    One(usize),
    Several,
}

impl Origin {
    #[inline]
    pub(super) fn add(&mut self, other: Origin) {
        if *self == Origin::None {
            *self = other;
        } else if other != Origin::None && other != *self {
            *self = Origin::Several;
        }
    }

    /// The value of the column `file`.
    pub(super) fn file(self) -> Option<usize> {
        match self {
            Origin::One(machine) => Some(machine),
            _ => None,
        }
    }
}

/// The [periods](Machines::periods) of a scan by number. Nothing pairs from one of them to another.
pub(super) struct Periods {
    /// By a trace's address. It is empty if there is only one period.
    numbers: HashMap<usize, u32>,
    /// The machine and the times of each.
    pub(super) all: Vec<(usize, RangeInclusive<u64>)>,
}

impl Periods {
    pub(super) fn of(scan: &Scan<'_>, machines: &Machines) -> Periods {
        let (mut numbers, mut all) = (HashMap::default(), Vec::new());
        for (number, (machine, times, traces)) in (0..).zip(machines.periods(scan)) {
            numbers.extend(traces.into_iter().map(|trace| (address(trace), number)));
            all.push((machine, times));
        }
        if all.len() == 1 {
            numbers.clear();
        }
        Periods { numbers, all }
    }

    #[inline]
    pub(super) fn number(&self, trace: &Trace) -> u32 {
        if self.numbers.is_empty() {
            return 0;
        }
        self.numbers.get(&address(trace)).copied().unwrap_or(0)
    }
}

/// The part of `times` in which the machine that was traced longest was.
pub(super) fn traced_time(scan: &Scan<'_>, times: &RangeInclusive<u64>) -> u64 {
    let mut by_machine = vec![0u64; scan.traces().len()];
    for (machine, own, _) in Machines::of(scan).periods(scan) {
        by_machine[machine] += own
            .end()
            .min(times.end())
            .saturating_sub(*own.start().max(times.start()));
    }
    by_machine.into_iter().max().unwrap_or(0)
}
