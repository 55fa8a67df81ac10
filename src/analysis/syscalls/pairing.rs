//! Pairs each task's entries with its exits, also across an exec.

use foldhash::{HashMap, HashSet};

use super::events::Syscall;
use crate::analysis::machines::Origin;
use crate::analysis::pairs::{Pairing, Reach};

/// A result in this range is an error's number.
const ERRORS: std::ops::Range<i64> = -4095..0;

/// An exec on x86-64 enters by the old program's number for `execve` or `execveat`, and returns by the new one's for `execve`.
const EXECS: [i64; 2] = [59, 322];
const COMPAT_EXECS: [i64; 2] = [11, 358];

#[derive(Clone, Copy, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Totals {
    pub(super) entries: u64,
    pub(super) exits: u64,
    pub(super) errors: u64,
    /// The calls of which both ends were seen.
    pub(super) timed: u64,
    pub(super) time: u64,
    pub(super) longest: u64,
    pub(super) origin: Origin,
}

/// A machine and a pid.
pub(super) type TaskKey = (usize, i32);

/// A thread other than the first takes the process's pid in an exec, and so returns under another pid than
/// it entered with. This is the new task, and the time of `sched_process_exec`.
pub(super) type Takeover = (TaskKey, u64);

#[derive(Clone, Copy)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) enum Step {
    Edge(Edge),
    LeavesPid(Takeover),
    TakesPid(Takeover),
}

/// An entry or an exit.
#[derive(Clone, Copy)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Edge {
    pub(super) call: Syscall,
    pub(super) time: u64,
    pub(super) is_exit: bool,
    pub(super) result: Option<i64>,
    pub(super) is_x86_64: bool,
}

/// What one family of events tells.
#[derive(Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Family {
    pub(super) totals: HashMap<(TaskKey, Syscall), Totals>,
    pub(super) task_names: HashMap<TaskKey, Vec<u8>>,
    /// The tasks that an exec has shown to run a 32-bit program now. This is right only within one slice.
    pub(super) compat_tasks: HashSet<TaskKey>,
    pub(super) has_compat_tasks: bool,
    /// By task, the time of its last `sched_process_exec`.
    pub(super) execs: HashMap<TaskKey, u64>,
    /// By task, how many calls it has begun by the kernel's own table. It is `None` once one has shown that to be right.
    pub(super) doubtful_calls: HashMap<TaskKey, Option<u64>>,
    /// The entries and the exits of such calls. They may be in different slices, and are paired at the end.
    pub(super) takeovers: Vec<(Takeover, TaskKey, Edge)>,
    /// If it is set, it gets the entry and the exit of each call.
    pub(super) calls: Option<Vec<(TaskKey, Edge, Edge)>>,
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
    pub(super) fn pair_takeovers(&mut self) {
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

impl Totals {
    pub(super) fn merge(&mut self, other: Totals) {
        self.entries += other.entries;
        self.exits += other.exits;
        self.errors += other.errors;
        self.timed += other.timed;
        self.time = self.time.saturating_add(other.time);
        self.longest = self.longest.max(other.longest);
        self.origin.add(other.origin);
    }
}
