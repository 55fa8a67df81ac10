//! Works out how long each call of a function-graph trace took.

use super::call_stack::{CallFields, CallStack, CallStep, Functions, OpenCall, TaskKey};
use super::machines::Machines;
use super::pairs::{Pairing, Pairs, Reach};
use super::roles::Roles;
use crate::base::faults::beyond_limit;
use crate::base::strings::UNKNOWN_TASK;
use crate::{Event, Result, Scan, Slice};

/// Where and when something happened.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub(super) time: u64,
    pub(super) cpu: u32,
    pub(super) machine: usize,
}

/// A call that has ended, or that is known to have lost its return.
pub(super) struct Ended {
    pub(super) function: usize,
    pub(super) pid: i32,
    /// The number of the task's name, if the sink wants that.
    pub(super) task_name: usize,
    pub(super) depth: usize,
    /// The time at which it began, and the CPU on which it returned.
    pub(super) start: Moment,
    pub(super) duration: Option<u64>,
    pub(super) self_time: u64,
    /// The part of its duration that calls of the same function within it have not had.
    pub(super) time_without_recursion: u64,
}

pub(super) trait Sink: Default {
    const WANTS_TASK_NAMES: bool = false;

    /// `callers` are from the outermost on.
    fn add(&mut self, call: Ended, callers: &[OpenCall<Progress>]);
}

/// What is kept of an open call.
pub(super) struct Progress {
    start: Moment,
    /// The durations of the calls directly within it.
    in_callees: u64,
    /// The time in calls of the same function within it.
    in_recursion: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Step {
    call: CallStep,
    now: Moment,
    measured: Option<u64>,
    task_name: usize,
}

pub(super) struct Task {
    stack: CallStack<Progress>,
    first_seen: u64,
    /// The durations of the calls that have returned to a caller whose entry the trace lacks.
    in_unknown_caller: u64,
}

pub(super) struct Timer<S>(pub(super) S);

impl<S: Sink> Pairing for Timer<S> {
    type Key = TaskKey;
    type Step = Step;
    type Open = Task;

    fn reach(_: &TaskKey) -> Reach {
        Reach::Anywhere
    }

    #[inline]
    fn step(&mut self, key: &TaskKey, task: &mut Option<Task>, step: Step) {
        let task = task.get_or_insert_with(|| Task::new(step.now.time));
        let lose = |lost, callers: &[_]| self.0.add(unfinished(lost, key), callers);
        let (depth, entry) = task.enter_or_leave(step, lose);
        if step.call.is_exit
            && let Some(call) = task.time_call(key, step, depth, entry)
        {
            self.0.add(call, &task.stack.0);
        }
    }

    fn cut(&mut self, key: &TaskKey, mut task: Task, _: u64) {
        while let Some(open) = task.stack.0.pop() {
            self.0.add(unfinished(open, key), &task.stack.0);
        }
    }

    /// Nothing is open outside an outermost call.
    fn catch_up(task: &mut Option<Task>, step: &Step) -> bool {
        let is_outermost = !step.call.is_exit && step.call.depth == Some(0);
        if is_outermost {
            let task = task.insert(Task::new(step.now.time));
            task.enter_or_leave(*step, |_, _| {});
        }
        is_outermost
    }
}

fn unfinished(open: OpenCall<Progress>, key: &TaskKey) -> Ended {
    Ended {
        function: open.function,
        pid: key.pid,
        task_name: 0,
        depth: open.depth,
        start: open.kept.start,
        duration: None,
        self_time: 0,
        time_without_recursion: 0,
    }
}

impl Task {
    fn new(first_seen: u64) -> Task {
        Task {
            stack: CallStack(Vec::new()),
            first_seen,
            in_unknown_caller: 0,
        }
    }

    #[inline]
    fn enter_or_leave(
        &mut self,
        step: Step,
        lose: impl FnMut(OpenCall<Progress>, &[OpenCall<Progress>]),
    ) -> (usize, Option<OpenCall<Progress>>) {
        // A call whose entry the trace lacks cannot have begun before an outermost one.
        if !step.call.is_exit && step.call.depth == Some(0) {
            (self.first_seen, self.in_unknown_caller) = (step.now.time, 0);
        }
        let progress = Progress {
            start: step.now,
            in_callees: 0,
            in_recursion: 0,
        };
        self.stack.take(step.call, progress, lose)
    }

    /// `None` if neither the exit nor an entry tells the duration.
    #[inline]
    fn time_call(
        &mut self,
        key: &TaskKey,
        exit: Step,
        depth: usize,
        entry: Option<OpenCall<Progress>>,
    ) -> Option<Ended> {
        let (function, now) = (exit.call.function, exit.now.time);
        let entry = entry.map(|entry| entry.kept);
        let elapsed = entry
            .as_ref()
            .map(|entry| now.saturating_sub(entry.start.time));
        let duration = exit.measured.or(elapsed)?;
        let (time, self_time) = match &entry {
            Some(entry) => (entry.start.time, duration.saturating_sub(entry.in_callees)),
            None => {
                let seen = duration.min(now.saturating_sub(self.first_seen));
                let in_callees = std::mem::take(&mut self.in_unknown_caller);
                (
                    now.saturating_sub(duration),
                    seen.saturating_sub(in_callees),
                )
            }
        };
        let add = |total: &mut u64| *total = total.saturating_add(duration);
        match self.stack.0.last_mut() {
            Some(caller) => add(&mut caller.kept.in_callees),
            None if exit.call.depth == Some(0) => {}
            None => add(&mut self.in_unknown_caller),
        }
        if let Some(outer) = self
            .stack
            .0
            .iter_mut()
            .rfind(|open| open.function == function)
        {
            add(&mut outer.kept.in_recursion);
        }
        let in_recursion = entry.map_or(0, |entry| entry.in_recursion);
        Some(Ended {
            function,
            pid: key.pid,
            task_name: exit.task_name,
            depth,
            start: Moment { time, ..exit.now },
            duration: Some(duration),
            self_time,
            time_without_recursion: duration.saturating_sub(in_recursion),
        })
    }
}

/// What all slices of one run share.
pub(super) struct CallReader<'t> {
    roles: Roles<CallFields<'t>>,
    pub(super) machines: Machines,
    pub(super) functions: Functions,
    most_tasks: usize,
}

/// The calls of one slice, or of all slices so far.
pub(super) struct CallState<S: Sink> {
    pub(super) pairs: Pairs<Timer<S>>,
    pub(super) functions: Functions,
}

impl<'t> CallReader<'t> {
    /// Also returns the scan of the events that it needs.
    pub(super) fn bind(scan: &Scan<'t>) -> (CallReader<'t>, Scan<'t>) {
        let (roles, scan) = Roles::bind(scan, |format, _| CallFields::of(format));
        let reader = CallReader {
            roles,
            machines: Machines::of(&scan),
            functions: Functions::default(),
            most_tasks: scan.limits().task_limit(),
        };
        (reader, scan)
    }

    pub(super) fn start<S: Sink>(&self, slice: &Slice) -> CallState<S> {
        CallState {
            pairs: Pairs::new(Timer(S::default()), slice),
            functions: self.functions.clone(),
        }
    }

    #[inline]
    pub(super) fn observe<S: Sink>(
        &self,
        state: &mut CallState<S>,
        event: &Event<'t>,
    ) -> Result<()> {
        state.pairs.see_gaps(event, &self.machines);
        let Some(fields) = self.roles.of(event) else {
            return Ok(());
        };
        let Some(call) = state.functions.step(event, fields) else {
            return Ok(());
        };
        let mut task_name = 0;
        if S::WANTS_TASK_NAMES && call.is_exit {
            let name = event.task_name_bytes().unwrap_or(UNKNOWN_TASK);
            task_name = state.functions.names.number(name);
        }
        let step = Step {
            call,
            now: Moment {
                time: event.timestamp(),
                cpu: event.cpu(),
                machine: self.machines.number(event.trace()),
            },
            measured: fields.duration(event.payload()),
            task_name,
        };
        state.pairs.step(TaskKey::of(event), step);
        self.check_size(state)
    }

    /// Returns what the later slice's sink has got.
    pub(super) fn append<S: Sink>(
        &self,
        earlier: &mut CallState<S>,
        later: CallState<S>,
    ) -> Result<S> {
        earlier.functions.names.append(later.functions.names);
        let Timer(sink) = earlier.pairs.append(later.pairs);
        self.check_size(earlier)?;
        Ok(sink)
    }

    #[inline]
    fn check_size<S: Sink>(&self, state: &CallState<S>) -> Result<()> {
        if state.pairs.len().max(state.functions.names.len()) > self.most_tasks {
            let what = "the number of tasks or functions";
            return Err(beyond_limit(what, self.most_tasks, "max_tasks"));
        }
        Ok(())
    }
}
