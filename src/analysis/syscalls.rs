//! Counts, errors and times of system calls.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::machines::Machines;
use super::roles::{Roles, nothing_recorded};
use super::syscall_names::SyscallNames;
use crate::base::faults::beyond_limit;
use crate::base::strings::UNKNOWN_TASK;
use crate::table::{Cell, ColumnKind, Table};
use crate::{Event, Field, Format, Result, Scan, Trace};

/// A result in this range is an error's number.
const ERRORS: std::ops::Range<i64> = -4095..0;

/// How the names of the events start, each with whether it is an exit.
const PREFIXES: [(&str, bool); 4] = [
    ("sys_enter", false),
    ("sys_exit", true),
    ("syscall_entry", false),
    ("syscall_exit", true),
];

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

#[derive(Clone, Copy)]
struct Role<'t> {
    is_exit: bool,
    call: Named<'t>,
    result: Option<&'t Field>,
}

/// How an event says which call it is about.
#[derive(Clone, Copy)]
enum Named<'t> {
    ByField(&'t Field),
    ByEvent(&'t str),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Syscall<'t> {
    Number(i64),
    Name(&'t str),
}

impl<'t> Role<'t> {
    fn of(format: &'t Format, _: &Trace) -> Option<Role<'t>> {
        let number = |name| format.find_field(name).filter(|field| field.is_integer());
        // LTTng has names of its own, and others again for 32-bit programs.
        let name = format.name().trim_start_matches("compat_");
        let (is_exit, rest) = PREFIXES
            .iter()
            .find_map(|&(prefix, is_exit)| Some((is_exit, name.strip_prefix(prefix)?)))?;
        let call = match rest.strip_prefix('_') {
            Some(name) => Named::ByEvent(name),
            None => Named::ByField(number("id").filter(|_| rest.is_empty())?),
        };
        Some(Role {
            is_exit,
            call,
            result: number("ret"),
        })
    }
}

#[derive(Clone, Copy, Default)]
struct Totals {
    entries: u64,
    exits: u64,
    errors: u64,
    /// The calls of which both ends were seen.
    timed: u64,
    time: u64,
    longest: u64,
}

#[derive(Default)]
struct TaskCalls<'t> {
    name: Vec<u8>,
    /// The call that it is in, when that began, and the number of gaps before that.
    open: Option<(Syscall<'t>, u64, u64)>,
    totals: HashMap<Syscall<'t>, Totals>,
}

/// What one family of events tells.
#[derive(Default)]
struct Family<'t> {
    /// By machine and pid.
    tasks: HashMap<(usize, i32), TaskCalls<'t>>,
    entries: u64,
    exits: u64,
}

impl<'t> Family<'t> {
    fn add(
        &mut self,
        event: &Event<'_>,
        machine: usize,
        role: Role<'t>,
        call: Syscall<'t>,
        gaps: u64,
    ) {
        let task = self.tasks.entry((machine, event.pid())).or_default();
        if let Some(name) = event.task_name_bytes() {
            name.clone_into(&mut task.name);
        }
        if !role.is_exit {
            self.entries += 1;
            task.totals.entry(call).or_default().entries += 1;
            task.open = Some((call, event.timestamp(), gaps));
            return;
        }
        self.exits += 1;
        let open = task
            .open
            .take()
            .filter(|&(_, _, gaps_before)| gaps_before == gaps);
        // After `rt_sigreturn` the kernel no longer knows the number.
        let call = match (call, open) {
            (Syscall::Number(-1), Some((entered, ..))) => entered,
            _ => call,
        };
        let totals = task.totals.entry(call).or_default();
        totals.exits += 1;
        if let Some(result) = role
            .result
            .and_then(|field| field.try_uint(event.payload()))
        {
            totals.errors += u64::from(ERRORS.contains(&(result as i64)));
        }
        if let Some((_, start, _)) = open.filter(|&(entered, ..)| entered == call) {
            let duration = event.timestamp().saturating_sub(start);
            totals.merge(Totals {
                timed: 1,
                time: duration,
                longest: duration,
                ..Totals::default()
            });
        }
    }
}

impl Totals {
    fn merge(&mut self, other: Totals) {
        self.entries += other.entries;
        self.exits += other.exits;
        self.errors += other.errors;
        self.timed += other.timed;
        self.time = self.time.saturating_add(other.time);
        self.longest = self.longest.max(other.longest);
    }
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
    /// `mean` and `max` are over those with both ends.
    pub fn table(&self) -> Result<Table> {
        let family = self.count()?;
        let mut names = HashMap::default();
        let mut rows = BTreeMap::<_, Totals>::new();
        for (&(machine, pid), task) in &family.tasks {
            let names = names
                .entry(machine)
                .or_insert_with(|| SyscallNames::of(self.scan.traces()[machine]));
            let name = if task.name.is_empty() {
                UNKNOWN_TASK
            } else {
                &task.name
            };
            for (call, totals) in &task.totals {
                let call = match *call {
                    Syscall::Number(number) => names.name(number),
                    Syscall::Name(name) => name.to_owned(),
                };
                rows.entry((call, self.is_per_task.then_some((name, pid, machine))))
                    .or_default()
                    .merge(*totals);
            }
        }

        use ColumnKind::{Duration, Signed, Text};
        let mut columns = vec![("syscall", Text)];
        if self.is_per_task {
            columns.extend([("task", Text), ("pid", Signed)]);
        }
        columns.extend([
            ("count", Signed),
            ("errors", Signed),
            ("total", Duration),
            ("mean", Duration),
            ("max", Duration),
        ]);
        let mut table = Table::new("syscalls", columns);
        for ((call, task), totals) in rows {
            let count = if family.entries > 0 {
                totals.entries
            } else {
                totals.exits
            };
            if count + totals.errors == 0 {
                continue;
            }
            let mut row = vec![Cell::text(call)];
            if let Some((name, pid, _)) = task {
                row.extend([Cell::text(name), Cell::integer(pid)]);
            }
            row.extend([count, totals.errors, totals.time].map(Cell::integer));
            row.push(Cell::optional(totals.time.checked_div(totals.timed)));
            row.push(Cell::optional((totals.timed > 0).then_some(totals.longest)));
            table.push(row);
        }
        table.sort_by("count")?;
        Ok(table)
    }

    fn count(&self) -> Result<Family<'t>> {
        let (mut roles, scan) = Roles::bind(&self.scan, Role::of);
        let machines = Machines::of(&scan);
        let limit = scan.limits().task_limit();
        let (mut numbered, mut named) = (Family::default(), Family::default());
        let mut gaps = 0;
        let mut events = scan.clone().learn_task_names().events();
        while let Some(event) = events.next_ref()? {
            gaps += u64::from(event.follows_gap());
            let Some(&role) = roles.of(event) else {
                continue;
            };
            let (family, call) = match role.call {
                Named::ByEvent(name) => (&mut named, Some(Syscall::Name(name))),
                Named::ByField(field) => (
                    &mut numbered,
                    field
                        .try_uint(event.payload())
                        .map(|number| Syscall::Number(number as i64)),
                ),
            };
            if let Some(call) = call {
                family.add(event, machines.number(event.trace()), role, call, gaps);
            }
            if family.tasks.len() > limit {
                return Err(beyond_limit("the number of tasks", limit, "max_tasks"));
            }
        }
        let family = std::cmp::max_by_key(named, numbered, |family| family.entries + family.exits);
        if family.tasks.is_empty() {
            return Err(nothing_recorded(&scan, "system call", "-e raw_syscalls"));
        }
        Ok(family)
    }
}
