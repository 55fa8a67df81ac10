//! Counts, errors and times of system calls.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};

use super::machines::{Machines, Origin};
use super::pairs::{Pairing, Pairs, Reach};
use super::roles::{Roles, key_limit, nothing_recorded};
use super::syscall_names::SyscallNames;
use crate::base::faults::beyond_limit;
use crate::base::strings::UNKNOWN_TASK;
use crate::table::{Columns, Table};
use crate::{
    Analysis, Error, ErrorKind, Event, Field, Format, Limits, Loss, Result, Scan, Slice, Trace,
};

/// A result in this range is an error's number.
const ERRORS: std::ops::Range<i64> = -4095..0;

/// An exec on x86-64 enters by the old program's number for `execve` or `execveat`, and returns by the new one's for `execve`.
const EXECS: [i64; 2] = [59, 322];
const COMPAT_EXECS: [i64; 2] = [11, 358];
/// After so many calls without an argument of over 32 bits, a task is likely to be a 32-bit program.
const TELLING_CALLS: u64 = 8;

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

enum Role<'t> {
    Call(CallFields<'t>),
    Exec { pid: &'t Field, old_pid: &'t Field },
    Fork { child: &'t Field },
}

#[derive(Clone, Copy)]
struct CallFields<'t> {
    is_exit: bool,
    call: Named<'t>,
    result: Option<&'t Field>,
    /// Those of a raw entry, if the kernel also runs programs whose calls have other numbers.
    arguments: Option<&'t Field>,
    is_x86_64: bool,
}

/// How an event says which call it is about.
#[derive(Clone, Copy)]
enum Named<'t> {
    ByField(&'t Field),
    ByEvent(usize),
    /// LTTng has no event for it. It says whether the program has 32 bits.
    Unknown(&'t Field, bool),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
enum Syscall {
    Number(i64),
    /// The number of a 32-bit program on a 64-bit kernel.
    Compat(i64),
    /// A position in the names that the scan's events have.
    Name(usize),
}

/// The names of calls on each machine of a scan.
struct CallNames<'t> {
    /// By machine: the kernel's own table, and that of 32-bit programs.
    tables: Vec<[SyscallNames; 2]>,
    /// Those that have events of their own, sorted.
    of_events: Vec<&'t str>,
}

impl<'t> CallNames<'t> {
    fn of(scan: &Scan<'t>) -> CallNames<'t> {
        let tables = |trace| [false, true].map(|compat| SyscallNames::of_programs(trace, compat));
        let formats = scan.known_formats().into_iter();
        let names = formats.filter_map(|format| split_name(format)?.1.strip_prefix('_'));
        CallNames {
            tables: scan.traces().iter().copied().map(tables).collect(),
            of_events: Vec::from_iter(BTreeSet::from_iter(names)),
        }
    }

    fn name(&self, machine: usize, call: Syscall) -> String {
        match call {
            Syscall::Number(number) => self.tables[machine][0].name(number),
            Syscall::Compat(number) => self.tables[machine][1].name(number),
            Syscall::Name(position) => self.of_events[position].to_owned(),
        }
    }
}

/// Whether an event is the exit of a call, and the rest of its name. `None` for any other event.
fn split_name(format: &Format) -> Option<(bool, &str)> {
    // LTTng has names of its own, and others again for 32-bit programs.
    let name = format.name().trim_start_matches("compat_");
    PREFIXES
        .iter()
        .find_map(|&(prefix, is_exit)| Some((is_exit, name.strip_prefix(prefix)?)))
}

impl<'t> Role<'t> {
    fn of(format: &'t Format, trace: &Trace, names: &CallNames<'t>) -> Option<Role<'t>> {
        let number = |name| format.find_field(name).filter(|field| field.is_integer());
        if format.name() == "sched_process_exec" {
            return Some(Role::Exec {
                pid: number("pid")?,
                old_pid: number("old_pid")?,
            });
        }
        if format.name() == "sched_process_fork" {
            return Some(Role::Fork {
                child: number("child_pid")?,
            });
        }
        let (is_exit, rest) = split_name(format)?;
        let call = match rest.strip_prefix('_') {
            Some("unknown") if number("id").is_some() => {
                Named::Unknown(number("id")?, format.name().starts_with("compat_"))
            }
            Some(name) => Named::ByEvent(names.of_events.binary_search(&name).ok()?),
            None => Named::ByField(number("id").filter(|_| rest.is_empty())?),
        };
        let machine = trace.metadata().uname().map_or("", |uname| uname.machine());
        let has_two_tables =
            matches!(call, Named::ByField(_)) && ["x86_64", "aarch64"].contains(&machine);
        Some(Role::Call(CallFields {
            is_exit,
            call,
            result: number("ret"),
            arguments: format
                .find_field("args")
                .filter(|field| has_two_tables && field.size() == 48),
            is_x86_64: has_two_tables && machine == "x86_64",
        }))
    }
}

#[derive(Clone, Copy, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
struct Totals {
    entries: u64,
    exits: u64,
    errors: u64,
    /// The calls of which both ends were seen.
    timed: u64,
    time: u64,
    longest: u64,
    origin: Origin,
}

/// A machine and a pid.
type TaskKey = (usize, i32);

/// A thread other than the first takes the process's pid in an exec, and so returns under another pid than
/// it entered with. This is the new task, and the time of `sched_process_exec`.
type Takeover = (TaskKey, u64);

#[derive(Clone, Copy)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
enum Step {
    Edge(Edge),
    LeavesPid(Takeover),
    TakesPid(Takeover),
}

/// An entry or an exit.
#[derive(Clone, Copy)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
struct Edge {
    call: Syscall,
    time: u64,
    is_exit: bool,
    result: Option<i64>,
    is_x86_64: bool,
}

/// What one family of events tells.
#[derive(Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
struct Family {
    totals: HashMap<(TaskKey, Syscall), Totals>,
    task_names: HashMap<TaskKey, Vec<u8>>,
    /// The tasks that an exec has shown to run a 32-bit program now. This is right only within one slice.
    compat_tasks: HashSet<TaskKey>,
    has_compat_tasks: bool,
    /// By task, the time of its last `sched_process_exec`.
    execs: HashMap<TaskKey, u64>,
    /// By task, how many calls it has begun by the kernel's own table. It is `None` once one has shown that to be right.
    doubtful_calls: HashMap<TaskKey, Option<u64>>,
    /// The entries and the exits of such calls. They may be in different slices, and are paired at the end.
    takeovers: Vec<(Takeover, TaskKey, Edge)>,
    /// If it is set, it gets the entry and the exit of each call.
    calls: Option<Vec<(TaskKey, Edge, Edge)>>,
}

impl Pairing for Family {
    type Key = TaskKey;
    type Step = Step;
    /// The entry of the call that the task is in, or the takeover.
    type Open = Step;

    fn reach(_: &TaskKey) -> Reach {
        Reach::Anywhere
    }

    #[inline]
    fn step(&mut self, &task: &TaskKey, open: &mut Option<Step>, step: Step) {
        let before = *open;
        Family::catch_up(open, &step);
        match (before, step) {
            (Some(Step::Edge(entry)), Step::Edge(step)) => self.add(task, Some(entry), step),
            (Some(Step::TakesPid(takeover)), Step::Edge(exit)) if exit.is_exit => {
                self.takeovers.push((takeover, task, exit));
            }
            (_, Step::Edge(step)) => self.add(task, None, step),
            (Some(Step::Edge(entry)), Step::LeavesPid(takeover)) => {
                self.takeovers.push((takeover, task, entry))
            }
            _ => {}
        }
    }

    fn catch_up(open: &mut Option<Step>, step: &Step) -> bool {
        *open = match step {
            Step::Edge(Edge { is_exit: true, .. }) | Step::LeavesPid(_) => None,
            _ => Some(*step),
        };
        true
    }
}

impl Family {
    #[inline]
    fn add(&mut self, task: TaskKey, mut entry: Option<Edge>, mut step: Edge) {
        if step.is_x86_64
            && step.result == Some(0)
            && let Some(entry) = &mut entry
        {
            self.follow_exec(task, entry, &mut step);
        }
        // After `rt_sigreturn` the kernel no longer knows the number.
        let call = match entry {
            Some(entry)
                if step.is_exit
                    && matches!(step.call, Syscall::Number(-1) | Syscall::Compat(-1)) =>
            {
                entry.call
            }
            _ => step.call,
        };
        let entry = entry.filter(|entry| step.is_exit && entry.call == call);
        if let Some((calls, entry)) = self.calls.as_mut().zip(entry) {
            calls.push((task, entry, step));
        }
        let duration = entry.map_or(0, |entry| step.time.saturating_sub(entry.time));
        self.totals.entry((task, call)).or_default().merge(Totals {
            entries: (!step.is_exit).into(),
            exits: step.is_exit.into(),
            errors: step
                .result
                .is_some_and(|result| ERRORS.contains(&result))
                .into(),
            timed: entry.is_some().into(),
            time: duration,
            longest: duration,
            origin: Origin::One(task.0),
        });
    }

    fn follow_exec(&mut self, task: TaskKey, entry: &mut Edge, exit: &mut Edge) {
        let (
            Syscall::Number(entered) | Syscall::Compat(entered),
            Syscall::Number(left) | Syscall::Compat(left),
        ) = (entry.call, exit.call)
        else {
            return;
        };
        // A 32-bit program's `execve` has the number of `munmap`, which never starts a program.
        let has_exec = || {
            self.execs
                .get(&task)
                .is_some_and(|time| (entry.time..=exit.time).contains(time))
        };
        if !EXECS.contains(&entered) && !COMPAT_EXECS.contains(&entered)
            || entered == left && !has_exec()
        {
            return;
        } else if left == COMPAT_EXECS[0] {
            self.compat_tasks.insert(task);
            self.has_compat_tasks = true;
        } else if left == EXECS[0] {
            self.compat_tasks.remove(&task);
        } else {
            return;
        }
        if COMPAT_EXECS.contains(&entered) && entry.call == Syscall::Number(entered) {
            // The entry has been counted by the wrong table.
            let wrong = self.totals.entry((task, entry.call)).or_default();
            wrong.entries = wrong.entries.saturating_sub(1);
            entry.call = Syscall::Compat(entered);
            self.totals.entry((task, entry.call)).or_default().entries += 1;
        }
        exit.call = entry.call;
    }

    /// Such a call counts for the thread that made it.
    fn pair_takeovers(&mut self) {
        let mut halves = std::mem::take(&mut self.takeovers);
        halves.sort_by_key(|&(takeover, _, edge)| (takeover, edge.is_exit));
        for halves in halves.chunk_by(|a, b| a.0 == b.0) {
            match *halves {
                [(_, task, entry), .., (_, _, exit)] if exit.is_exit => {
                    self.add(task, Some(entry), exit)
                }
                [(_, task, exit)] if exit.is_exit => self.add(task, None, exit),
                _ => {}
            }
        }
    }
}

struct Count<'t> {
    roles: Roles<Role<'t>>,
    names: CallNames<'t>,
    machines: Machines,
    limits: Limits,
}

impl<'t> Analysis<'t> for Count<'t> {
    /// Those of the events that name their call, and of those that have its number.
    type State = [Pairs<Family>; 2];
    /// The family that has more events.
    type Output = Family;

    fn select(&self, scan: Scan<'t>) -> Scan<'t> {
        scan.learn_task_names()
    }

    #[cfg(feature = "serde")]
    fn packing(&self) -> Option<crate::Packing<Self::State>> {
        Some(crate::Packing::with_serde())
    }

    fn start(&self, slice: &Slice) -> Self::State {
        [(); 2].map(|()| Pairs::new(Family::default(), slice))
    }

    #[inline]
    fn observe(&self, [named, numbered]: &mut Self::State, event: &Event<'t>) -> Result<()> {
        named.see_gaps(event, &self.machines);
        numbered.see_gaps(event, &self.machines);
        let number = |field: &Field| Some(field.try_uint(event.payload())? as i64);
        let machine = self.machines.number(event.trace());
        let role = match self.roles.of(event) {
            Some(Role::Call(fields)) => fields,
            Some(Role::Exec { pid, old_pid }) => {
                numbered
                    .totals
                    .execs
                    .insert((machine, event.pid()), event.timestamp());
                if let Some((pid, old_pid)) = number(pid)
                    .zip(number(old_pid))
                    .filter(|(new, old)| new != old)
                {
                    let takeover = ((machine, pid as i32), event.timestamp());
                    for pairs in [named, numbered] {
                        pairs.step((machine, old_pid as i32), Step::LeavesPid(takeover));
                        pairs.step(takeover.0, Step::TakesPid(takeover));
                    }
                }
                return Ok(());
            }
            Some(Role::Fork { child }) => {
                let compat_tasks = &mut numbered.totals.compat_tasks;
                let child = (machine, number(child).unwrap_or(0) as i32);
                match compat_tasks.contains(&(machine, event.pid())) {
                    true => compat_tasks.insert(child),
                    false => compat_tasks.remove(&child),
                };
                return Ok(());
            }
            None => return Ok(()),
        };
        let task = (machine, event.pid());
        let is_compat =
            numbered.totals.has_compat_tasks && numbered.totals.compat_tasks.contains(&task);
        let (pairs, call) = match role.call {
            Named::ByEvent(position) => (named, Some(Syscall::Name(position))),
            Named::Unknown(field, true) => (named, number(field).map(Syscall::Compat)),
            Named::Unknown(field, false) => (named, number(field).map(Syscall::Number)),
            Named::ByField(field) if is_compat => (numbered, number(field).map(Syscall::Compat)),
            Named::ByField(field) => (numbered, number(field).map(Syscall::Number)),
        };
        let Some(call) = call else { return Ok(()) };
        if let Some(arguments) = role.arguments.filter(|_| !is_compat)
            && let doubts @ Some(_) = pairs.totals.doubtful_calls.entry(task).or_insert(Some(0))
        {
            // Both machines are little-endian, and a 64-bit program has addresses in its registers.
            let mut words = arguments
                .try_bytes(event.payload())
                .unwrap_or_default()
                .chunks_exact(8);
            *doubts = doubts
                .filter(|_| words.all(|word| word[4..] == [0; 4]))
                .map(|count| count + 1);
        }
        let known_name = pairs.totals.task_names.entry(task).or_default();
        if let Some(name) = event.task_name_bytes() {
            name.clone_into(known_name);
        }
        let edge = Edge {
            call,
            time: event.timestamp(),
            is_exit: role.is_exit,
            result: role.result.filter(|_| role.is_exit).and_then(number),
            is_x86_64: role.is_x86_64,
        };
        pairs.step(task, Step::Edge(edge));
        self.check_size(&pairs.totals)
    }

    fn append(&self, earlier: &mut Self::State, later: Self::State) -> Result<()> {
        for (pairs, later) in earlier.iter_mut().zip(later) {
            let more = pairs.append(later);
            pairs.totals.takeovers.extend(more.takeovers);
            if pairs.totals.has_compat_tasks || more.has_compat_tasks {
                let reason = "a slice does not know which tasks run 32-bit programs";
                return Err(Error::new(ErrorKind::NotSliceable, reason));
            }
            for (task, calls) in more.doubtful_calls {
                let doubts = pairs.totals.doubtful_calls.entry(task).or_insert(Some(0));
                *doubts = doubts.zip(calls).map(|(earlier, later)| earlier + later);
            }
            for (key, totals) in more.totals {
                pairs.totals.totals.entry(key).or_default().merge(totals);
            }
            for (task, name) in more.task_names {
                let known_name = pairs.totals.task_names.entry(task).or_default();
                if !name.is_empty() {
                    *known_name = name;
                }
            }
            self.check_size(&pairs.totals)?;
        }
        Ok(())
    }

    fn finish(&self, [mut named, mut numbered]: Self::State, _: &[Loss<'t>]) -> Result<Family> {
        named.totals.pair_takeovers();
        numbered.totals.pair_takeovers();
        Ok(std::cmp::max_by_key(
            named.totals,
            numbered.totals,
            |family| {
                let counts = family
                    .totals
                    .values()
                    .map(|totals| totals.entries + totals.exits);
                counts.sum::<u64>()
            },
        ))
    }
}

impl<'t> Count<'t> {
    fn bind(source: &Scan<'t>) -> (Count<'t>, Scan<'t>) {
        let names = CallNames::of(source);
        let (roles, scan) = Roles::bind(source, |format, trace| Role::of(format, trace, &names));
        let count = Count {
            roles,
            names,
            machines: Machines::of(&scan),
            limits: scan.limits(),
        };
        (count, scan)
    }

    #[inline]
    fn check_size(&self, family: &Family) -> Result<()> {
        let (most_tasks, most_keys) = (self.limits.task_limit(), key_limit(self.limits));
        if family.task_names.len() > most_tasks {
            return Err(beyond_limit("the number of tasks", most_tasks, "max_tasks"));
        }
        if family.totals.len() > most_keys {
            let what = "the number of pairs of a task and a system call";
            return Err(beyond_limit(what, most_keys, "max_tasks"));
        }
        Ok(())
    }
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

impl Totals {
    fn merge(&mut self, other: Totals) {
        self.entries += other.entries;
        self.exits += other.exits;
        self.errors += other.errors;
        self.timed += other.timed;
        self.time = self.time.saturating_add(other.time);
        self.longest = self.longest.max(other.longest);
        self.origin.add(other.origin);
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
