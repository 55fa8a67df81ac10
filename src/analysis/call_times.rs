//! Works out how long each call of a function-graph trace took.

use foldhash::{HashMap, HashSet};

use super::call_stack::{CallFields, CallStack, CallStep, Functions, OpenCall, TaskKey};
use super::machines::Machines;
use super::pairs::{Pairing, Pairs, Reach};
use super::roles::{Roles, grown_to};
use crate::base::faults::beyond_limit;
use crate::base::strings::UNKNOWN_TASK;
use crate::{Error, ErrorKind, Event, Result, Scan, Slice};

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
    /// `None` unless the trace shows some of the call.
    pub(super) self_time: Option<u64>,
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
    /// By depth, the durations of the calls that have returned to a caller whose entry the trace lacks.
    /// With `tracing_thresh` it lacks all entries.
    in_unknown_callers: Vec<u64>,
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
        self_time: None,
        time_without_recursion: 0,
    }
}

impl Task {
    fn new(first_seen: u64) -> Task {
        Task {
            stack: CallStack(Vec::new()),
            first_seen,
            in_unknown_callers: Vec::new(),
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
            self.first_seen = step.now.time;
            self.in_unknown_callers.clear();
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
        // Without depths, a return that lacks its entry is from the caller of all before it.
        let callee_depth = if exit.call.depth.is_some() {
            depth + 1
        } else {
            depth
        };
        let unclaimed = &mut self.in_unknown_callers;
        let mut in_callees = 0;
        if callee_depth < unclaimed.len() && (entry.is_none() || exit.call.depth.is_some()) {
            in_callees = unclaimed.drain(callee_depth..).fold(0, u64::saturating_add);
        }
        let (time, seen) = match &entry {
            Some(entry) => {
                in_callees = in_callees.saturating_add(entry.in_callees);
                (entry.start.time, Some(duration))
            }
            None => {
                let seen = duration.min(now.saturating_sub(self.first_seen));
                (
                    now.saturating_sub(duration),
                    Some(seen).filter(|&seen| seen > 0),
                )
            }
        };
        let self_time = seen.map(|seen| seen.saturating_sub(in_callees));
        let add = |total: &mut u64| *total = total.saturating_add(duration);
        match self.stack.0.last_mut() {
            Some(caller) if caller.depth + 1 == depth => add(&mut caller.kept.in_callees),
            _ if exit.call.depth == Some(0) => {}
            _ => add(grown_to(unclaimed, depth as u32)),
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
    /// `None` unless the slice is the whole scan.
    whereabouts: Option<Whereabouts>,
}

/// Tells which tasks a gap can have touched. A task's calls show where it is, so one that keeps a traced
/// CPU to itself has not been on the untraced one.
#[derive(Default)]
struct Whereabouts {
    /// By machine and CPU, the last task with a call there.
    last_tasks: HashMap<(usize, u32), TaskKey>,
    /// Those of them whose last call was before the end of a gap.
    exposed: HashSet<TaskKey>,
}

impl Whereabouts {
    fn see_gaps<S: Sink>(
        &mut self,
        event: &Event<'_>,
        machines: &Machines,
        pairs: &mut Pairs<Timer<S>>,
    ) {
        for loss in event.losses_begun() {
            self.last_tasks
                .remove(&(machines.number(loss.trace()), loss.cpu()));
        }
        if !event.losses_begun().is_empty() {
            self.exposed = self.last_tasks.values().copied().collect();
            pairs.cut_tasks(|task| !self.exposed.contains(task));
        }
    }

    #[inline]
    fn see_call<S: Sink>(
        &mut self,
        task: TaskKey,
        now: Moment,
        is_in_gap: bool,
        pairs: &mut Pairs<Timer<S>>,
    ) {
        let last = self.last_tasks.insert((now.machine, now.cpu), task);
        if self.exposed.is_empty() && !is_in_gap {
            return;
        }
        if last != Some(task) {
            // The one has left this CPU, and the other has come from elsewhere.
            for moved in last.into_iter().chain([task]) {
                if self.exposed.remove(&moved) {
                    pairs.cut_task(&moved);
                }
            }
        }
        match is_in_gap {
            true => self.exposed.insert(task),
            false => self.exposed.remove(&task),
        };
    }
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
            whereabouts: (slice.is_first() && slice.is_last()).then(Whereabouts::default),
        }
    }

    #[inline]
    pub(super) fn observe<S: Sink>(
        &self,
        state: &mut CallState<S>,
        event: &Event<'t>,
    ) -> Result<()> {
        if event.follows_gap() {
            // Where each task is depends on all slices before. This makes the fold start again with one.
            let not_whole =
                || Error::new(ErrorKind::NotSliceable, "calls are followed through a gap");
            let whereabouts = state.whereabouts.as_mut().ok_or_else(not_whole)?;
            whereabouts.see_gaps(event, &self.machines, &mut state.pairs);
        }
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
        let task = TaskKey::of(event);
        if let Some(whereabouts) = &mut state.whereabouts {
            whereabouts.see_call(task, step.now, event.follows_gap(), &mut state.pairs);
        }
        state.pairs.step(task, step);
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
