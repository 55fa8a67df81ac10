//! Counts, errors and times of system calls.

mod count;
mod events;
mod pairing;

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::roles::nothing_recorded;
use super::syscall_names::SyscallNames;
use crate::base::strings::UNKNOWN_TASK;
use crate::table::{Columns, Table};
use crate::{Analysis, Result, Scan, Slice, Trace};
use count::Count;
use events::{CallNames, Named, Role};
use pairing::{Family, Totals};

/// After so many calls without an argument of over 32 bits, a task is likely to be a 32-bit program.
const TELLING_CALLS: u64 = 8;

/// Counts, errors and times of system calls, from the events of `raw_syscalls` or of `syscalls`.
/// If a trace has both, those count that have more of the calls.
///
/// ```
/// let trace = tracedat::Trace::open("testdata/syscalls.dat")?;
/// let table = tracedat::Syscalls::new(&trace).per_task(false).table()?;
/// assert_eq!(table.column("errors")?, 2);
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Syscalls<'t> {
    scan: Scan<'t>,
    is_per_task: bool,
}

/// A call of which both ends were seen.
pub(crate) struct TimedCall {
    pub(crate) machine: usize,
    pub(crate) pid: i32,
    pub(crate) name: String,
    pub(crate) start: u64,
    pub(crate) end: u64,
    #[cfg_attr(not(feature = "export"), expect(dead_code))]
    pub(crate) result: Option<i64>,
}

/// What tells the rows of the table apart. Without tasks, all have the same name and key.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RowKey<'n> {
    call: String,
    task_name: &'n [u8],
    pid: i32,
    machine: usize,
}

impl<'t> Syscalls<'t> {
    /// The system calls of a trace or a scan.
    pub fn new(source: impl Into<Scan<'t>>) -> Syscalls<'t> {
        Syscalls {
            scan: source.into(),
            is_per_task: true,
        }
    }

    /// Whether each task has rows of its own. Default: true.
    pub fn per_task(self, is_per_task: bool) -> Syscalls<'t> {
        Syscalls {
            is_per_task,
            ..self
        }
    }

    /// The name of a system call on the architecture of `trace`, or else its number.
    pub fn name(trace: &Trace, number: i64) -> String {
        SyscallNames::of(trace).name(number)
    }

    /// A row for each `syscall`, `task` and `pid`, the most frequent first. `count` is the calls that
    /// began, or those that ended if no entry was recorded. `errors` is those that failed, and `total`,
    /// `mean` and `max` are over those with both ends, and null if there are none.
    pub fn table(&self) -> Result<Table> {
        let (count, scan) = Count::bind(&self.scan);
        let family = scan.fold(&count)?;
        let rows = self.rows(&family, &count.names).into_iter();
        if family.totals.is_empty() {
            return Err(nothing_recorded(&scan, "system call", "-e raw_syscalls"));
        }
        let has_entries = family.totals.values().any(|totals| totals.entries > 0);
        let count = |totals: &Totals| {
            if has_entries {
                totals.entries
            } else {
                totals.exits
            }
        };
        let mut table = Columns::<(RowKey<'_>, Totals)>::new("syscalls")
            .text("syscall", |(key, _)| &key.call)
            .when(self.is_per_task, |columns| {
                columns
                    .text("task", |(key, _)| key.task_name)
                    .signed("pid", |(key, _)| key.pid)
            })
            .are_keys()
            .signed("count", |(_, totals)| count(totals))
            .signed("errors", |(_, totals)| totals.errors)
            .duration("total", |(_, totals)| {
                (totals.timed > 0).then_some(totals.time)
            })
            .duration("mean", |(_, totals)| totals.time.checked_div(totals.timed))
            .duration("max", |(_, totals)| {
                (totals.timed > 0).then_some(totals.longest)
            })
            .file(scan.traces().len(), |(_, totals)| totals.origin.file())
            .table(rows.filter(|(_, totals)| count(totals) + totals.errors > 0));
        table.sort_by("count")?;
        let doubtful = family
            .doubtful_calls
            .iter()
            .filter(|(_, calls)| **calls >= Some(TELLING_CALLS));
        let pids = Vec::from_iter(doubtful.map(|(&(_, pid), _)| pid));
        Ok(table.with_remarks(pids.iter().min().map(|pid| {
            format!("{} task(s), such as {pid}, seem to run 32-bit programs, whose calls have other names; those are known only from an exec on, on x86-64 and with sched_process_exec", pids.len())
        })))
    }

    /// Shows each call to `visit` when it ends. `counts` has the number of each format's events, which
    /// tells beforehand the family that has more.
    pub(crate) fn for_each_call(
        &self,
        counts: &HashMap<crate::FormatId, u64>,
        mut visit: impl FnMut(TimedCall) -> Result<()>,
    ) -> Result<()> {
        let (count, scan) = Count::bind(&self.scan);
        let mut sizes = [0, 0];
        for &trace in self.scan.traces() {
            for format in trace.formats() {
                if let Some(Role::Call(fields)) = Role::of(format, trace, &count.names) {
                    let family = usize::from(matches!(fields.call, Named::ByField(_)));
                    sizes[family] += counts.get(&format.unique_id()).unwrap_or(&0);
                }
            }
        }
        if sizes == [0, 0] {
            return Ok(());
        }
        let (mut state, family) = (
            count.start(&Slice::default()),
            usize::from(sizes[1] >= sizes[0]),
        );
        state[family].totals.calls = Some(Vec::new());
        let mut show = |found: &mut Family| {
            for ((machine, pid), entry, exit) in
                found.calls.iter_mut().flat_map(|calls| calls.drain(..))
            {
                visit(TimedCall {
                    machine,
                    pid,
                    name: count.names.name(machine, entry.call),
                    start: entry.time,
                    end: exit.time.max(entry.time),
                    result: exit.result,
                })?;
            }
            Ok(())
        };
        let mut events = scan.events();
        while let Some(event) = events.next_ref()? {
            count.observe(&mut state, event)?;
            show(&mut state[family].totals)?;
        }
        state[family].totals.pair_takeovers();
        show(&mut state[family].totals)
    }

    /// All the calls. It is for a short scan.
    pub(super) fn calls(&self) -> Result<Vec<TimedCall>> {
        let survey = Count::bind(&self.scan).1.survey()?;
        let counts = survey
            .formats()
            .iter()
            .map(|(format, count)| (format.unique_id(), *count));
        let mut calls = Vec::new();
        self.for_each_call(&counts.collect(), |call| {
            calls.push(call);
            Ok(())
        })?;
        Ok(calls)
    }

    fn rows<'f>(&self, family: &'f Family, names: &CallNames<'_>) -> BTreeMap<RowKey<'f>, Totals> {
        let mut rows = BTreeMap::<_, Totals>::new();
        for (&(task @ (machine, _), call), totals) in &family.totals {
            let call = names.name(machine, call);
            let (task_name, (machine, pid)) = match &family.task_names[&task][..] {
                _ if !self.is_per_task => (&[][..], (0, 0)),
                [] => (UNKNOWN_TASK, task),
                name => (name, task),
            };
            let key = RowKey {
                call,
                task_name,
                pid,
                machine,
            };
            rows.entry(key).or_default().merge(*totals);
        }
        rows
    }
}
