//! Follows the critical path. While a task is blocked, its time is that of whatever ended the block.

use std::ops::Range;

use foldhash::HashMap;

use super::history::{History, Stay};
use super::{Culprit, CulpritKind};
use crate::analysis::model::span::{Context, Task, TaskState, Wake};
use crate::analysis::model::{Source, WakeStep};
use crate::analysis::names::Names;
use crate::analysis::occupancy::{Occupant, Piece, length, overlap};
use crate::base::strings::lossy;
use crate::table::Notation;
use crate::{CallChain, Trace};

const ALL_SWITCHES: &str = "sched_switch of all CPUs, without losses";
const WAKINGS: &str = "sched_waking, until the block ends";
const INTERRUPTS: &str = "irq, and on x86 irq_vectors";
const MIGRATIONS: &str = "sched_migrate_task";

/// A handler is a culprit of its own if it takes more than one part in so many of a task's run. The timer's
/// tick comes upon every task, so it takes more to blame that.
const PARTS_FOR_HANDLER: u64 = 5;
const PARTS_FOR_TIMER: u64 = 4;

/// A block on the path.
#[derive(Clone, Debug)]
pub(super) struct Link<'t> {
    /// The block that this task's progress was to end.
    pub(super) outer: Option<usize>,
    pub(super) task: Task,
    pub(super) priority: Option<i32>,
    pub(super) state: TaskState,
    pub(super) times: Range<u64>,
    /// The pid of the task that ended it.
    pub(super) waker: Option<i32>,
    /// Whether the task did not exist yet.
    pub(super) is_creation: bool,
    pub(super) stack: Option<CallChain<'t>>,
    /// Its kind and its name.
    pub(super) lock: Option<(&'static str, String)>,
    pub(super) syscall: Option<String>,
}

/// A time on the path with one culprit.
#[derive(Clone, Debug)]
pub(super) struct Step {
    pub(super) times: Range<u64>,
    pub(super) task: Task,
    pub(super) state: TaskState,
    pub(super) priority: Option<i32>,
    pub(super) cpu: Option<u32>,
    pub(super) culprit: Culprit,
    /// The innermost block: the task's own, or else that of the task which waits for it.
    pub(super) link: Option<usize>,
    /// For a wait after a wakeup, the block before it.
    pub(super) after: Option<usize>,
    /// The events that would show what is unknown.
    pub(super) needs: Option<&'static str>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Path<'t> {
    /// They tile the interval.
    pub(super) steps: Vec<Step>,
    pub(super) links: Vec<Link<'t>>,
    /// Whether a span on it may begin before the events that were read, and whether one ends after them.
    pub(super) lacks_past: bool,
    pub(super) lacks_future: bool,
}

impl<'t> Path<'t> {
    /// Whether a part is unknown that the events of its CPUs could show.
    pub(super) fn has_holes(&self) -> bool {
        self.steps
            .iter()
            .any(|step| step.needs == Some(ALL_SWITCHES))
    }

    pub(super) fn task_with(&self, pid: i32) -> Option<Task> {
        let mut tasks = self
            .links
            .iter()
            .map(|link| link.task)
            .chain(self.steps.iter().map(|step| step.task));
        tasks.find(|task| task.pid == pid)
    }

    /// A block and those that it lies within, the innermost first.
    pub(super) fn chain(&self, link: Option<usize>) -> impl Iterator<Item = &Link<'t>> {
        let outer = |&link: &usize| self.links[link].outer;
        std::iter::successors(link, outer).map(|link| &self.links[link])
    }
}

pub(super) struct Walk<'w, 't> {
    pub(super) history: &'w History<'t>,
    /// Those of interrupts.
    pub(super) names: &'w Names,
    /// The machine's first.
    pub(super) trace: &'w Trace,
    /// Whether a task that has had no event can be trusted to have been blocked.
    pub(super) is_whole: bool,
    /// The end of what was read.
    pub(super) last_time: u64,
    pub(super) path: Path<'t>,
}

fn is_timer(source: Option<Source>, name: &str) -> bool {
    source == Some(Source::Timer) || name.to_lowercase().contains("timer")
}

/// The interrupts by which one CPU has another finish a wakeup.
fn is_between_cpus(name: &str) -> bool {
    ["call_function", "reschedule", "IPI"]
        .iter()
        .any(|start| name.starts_with(start))
}

impl<'t> Walk<'_, 't> {
    pub(super) fn follow(mut self, task: Task, interval: Range<u64>) -> Path<'t> {
        let mut to_do = vec![(task, interval, None)];
        while let Some((task, times, link)) = to_do.pop() {
            let stays = self
                .history
                .stays
                .get(&task.pid)
                .map_or(&[][..], Vec::as_slice);
            let stays = &stays[stays.partition_point(|stay| stay.span.end <= times.start)..];
            let mut now = times.start;
            for stay in stays.iter().take_while(|stay| stay.span.start < times.end) {
                let own = overlap(&times, &(stay.span.start..stay.span.end));
                self.add_unknown(stay.span.task, now..own.start, link);
                now = own.end;
                to_do.extend(self.add_stay(stay, own, link));
            }
            // Nothing at all is known of a task that has slept through all that was read.
            let is_unseen = now < times.end && !self.history.has_seen(task.pid);
            self.path.lacks_past |= is_unseen;
            self.path.lacks_future |= is_unseen;
            self.add_unknown(task, now..times.end, link);
        }
        self.path.steps.sort_by_key(|step| step.times.start);
        self.path
    }

    /// Returns the task that is to be followed in its place, if there is one.
    fn add_stay(
        &mut self,
        stay: &Stay<'t>,
        times: Range<u64>,
        link: Option<usize>,
    ) -> Option<(Task, Range<u64>, Option<usize>)> {
        let span = &stay.span;
        self.path.lacks_future |= span.state != TaskState::Running && span.end >= self.last_time;
        let step = Step {
            times: times.clone(),
            task: span.task,
            state: span.state,
            priority: span.priority(),
            cpu: None,
            culprit: Culprit::unknown(),
            link,
            after: None,
            needs: None,
        };
        if span.state == TaskState::Running {
            let mut pieces = Vec::new();
            self.history.cpus.cut_up(span.cpu, times, &mut pieces);
            self.add_pieces(&step, &pieces);
        } else if span.state.is_waiting() {
            let is_before =
                |link: &Link<'_>| link.task.pid == span.task.pid && link.times.end == span.start;
            let after = self
                .path
                .links
                .last()
                .is_some_and(is_before)
                .then(|| self.path.links.len() - 1);
            self.add_pieces(&Step { after, ..step }, &self.pieces_of_wait(stay, &times));
        } else if stay.is_blocked() {
            return self.add_block(stay, step);
        } else {
            self.add_unknown(span.task, times, link);
        }
        None
    }

    fn pieces_of_wait(
        &self,
        Stay { span, moves, .. }: &Stay<'t>,
        times: &Range<u64>,
    ) -> Vec<Piece> {
        let (cpus, waker_cpu) = (
            &self.history.cpus,
            span.wake.map_or(span.cpu, |wake| wake.cpu),
        );
        let mut pieces = cpus.cut_up_wait(span, moves, waker_cpu, times);
        // A wakeup onto the waker's own CPU is that one's work from start to end.
        let is_local = moves
            .iter()
            .find(|step| step.from.is_none())
            .is_some_and(|step| step.to == waker_cpu);
        if let Some(first) = pieces
            .first()
            .filter(|first| is_local && first.occupant == Occupant::Waking)
        {
            let mut own = Vec::new();
            cpus.cut_up(waker_cpu, first.times.clone(), &mut own);
            pieces.splice(..1, own);
        }
        pieces
    }

    fn add_block(
        &mut self,
        stay: &Stay<'t>,
        mut step: Step,
    ) -> Option<(Task, Range<u64>, Option<usize>)> {
        let span = &stay.span;
        let is_creation =
            stay.is_before_first && stay.ended_by.is_some_and(|wake| wake.step == WakeStep::New);
        let is_presumed = stay.is_before_first && !is_creation;
        self.path.lacks_past |= is_presumed;
        if is_presumed && !self.is_whole {
            self.add_unknown(span.task, step.times, step.link);
            return None;
        }
        let waker = stay
            .ended_by
            .filter(|wake| wake.context == Context::Task && wake.pid > 0)
            .map(|wake| wake.pid);
        self.path.links.push(Link {
            outer: step.link,
            task: span.task,
            priority: span.priority(),
            state: span.state,
            times: span.start..span.end,
            waker,
            is_creation,
            stack: span.off_stack().cloned(),
            lock: None,
            syscall: None,
        });
        step.link = Some(self.path.links.len() - 1);
        // No task can end a block while it is blocked itself. If one seems to, events are missing.
        let is_cycle = self
            .path
            .chain(step.link)
            .any(|link| Some(link.task.pid) == waker);
        (step.culprit, step.needs) = match (waker, stay.ended_by) {
            (Some(_), _) if is_cycle => (Culprit::unknown(), Some(ALL_SWITCHES)),
            (Some(pid), _) => {
                return Some((self.task_with(pid, &span.task), step.times, step.link));
            }
            (None, Some(wake)) => self.blame_interrupt(&wake, span.state),
            (None, None) => (Culprit::unknown(), Some(WAKINGS)),
        };
        self.push(step);
        None
    }

    /// The task with a pid, on the same machine as `other`.
    fn task_with(&self, pid: i32, other: &Task) -> Task {
        let known = self.history.stays.get(&pid).and_then(|stays| stays.first());
        known.map_or_else(
            || Task::listed(self.trace, other.machine, pid),
            |stay| stay.span.task,
        )
    }

    fn blame_interrupt(&self, wake: &Wake, state: TaskState) -> (Culprit, Option<&'static str>) {
        let name = wake
            .handler
            .map(|name| lossy(&self.names.name(name as usize)));
        let by_timer = name.as_ref().is_some_and(|name| is_timer(None, name));
        // One interrupt of the timer may both complete a request and end another task's sleep.
        let device = wake
            .device
            .filter(|_| state != TaskState::Sleeping || name.is_some() && !by_timer);
        let is_remote = wake.step == WakeStep::Wakeup
            && name
                .as_deref()
                .map_or(wake.context == Context::Idle, is_between_cpus);
        match (device, name) {
            (Some(device), _) => (
                Culprit::plain(CulpritKind::Device, &Notation::Device.spell(device.into())),
                None,
            ),
            _ if is_remote => (Culprit::unknown(), Some(WAKINGS)),
            (_, Some(name)) if by_timer => (Culprit::plain(CulpritKind::Timer, &name), None),
            (_, Some(name)) => (Culprit::plain(CulpritKind::Interrupt, &name), None),
            (_, None) => (Culprit::unknown(), Some(INTERRUPTS)),
        }
    }

    fn add_pieces(&mut self, step: &Step, pieces: &[Piece]) {
        for run in pieces.chunk_by(|a, b| a.occupant == b.occupant && a.cpu == b.cpu) {
            let whole: u64 = run.iter().map(|piece| length(&piece.times)).sum();
            let mut taken = HashMap::<_, u64>::default();
            for piece in run {
                *taken
                    .entry(piece.interrupt.map(|(_, name)| name))
                    .or_default() += length(&piece.times);
            }
            for piece in run {
                let handler = piece.interrupt.and_then(|(source, number)| {
                    let name = lossy(&self.names.name(number));
                    let parts = if is_timer(Some(source), &name) {
                        PARTS_FOR_TIMER
                    } else {
                        PARTS_FOR_HANDLER
                    };
                    let is_upon_task = matches!(piece.occupant, Occupant::Task(..));
                    (!is_upon_task || taken[&Some(number)] > whole / parts).then_some(name)
                });
                let (culprit, needs) = match handler {
                    Some(name) => (Culprit::plain(CulpritKind::Interrupt, &name), None),
                    None => self.blame_occupant(piece.occupant),
                };
                self.push(Step {
                    times: piece.times.clone(),
                    cpu: Some(piece.cpu),
                    culprit,
                    needs,
                    ..step.clone()
                });
            }
        }
    }

    fn blame_occupant(&self, occupant: Occupant) -> (Culprit, Option<&'static str>) {
        match occupant {
            Occupant::Task(task, priority) => (Culprit::task(&task, priority), None),
            Occupant::Idle if self.history.cpus.doubts(self.trace, false).1 => (
                Culprit::plain(CulpritKind::Unknown, "idle or in an interrupt"),
                Some(INTERRUPTS),
            ),
            Occupant::Idle => (Culprit::plain(CulpritKind::Idle, "idle"), None),
            Occupant::Waking => (Culprit::plain(CulpritKind::Waking, "waking"), None),
            Occupant::OtherCpu => (Culprit::unknown(), Some(MIGRATIONS)),
            Occupant::Unrecorded => (Culprit::unknown(), Some(ALL_SWITCHES)),
        }
    }

    fn add_unknown(&mut self, task: Task, times: Range<u64>, link: Option<usize>) {
        if times.is_empty() {
            return;
        }
        let (state, culprit) = (TaskState::Unknown, Culprit::unknown());
        self.push(Step {
            times,
            task,
            state,
            priority: None,
            cpu: None,
            culprit,
            link,
            after: None,
            needs: Some(ALL_SWITCHES),
        });
    }

    /// Joins a step to the last if only their times differ.
    fn push(&mut self, step: Step) {
        let rest = |step: &Step| {
            (
                step.task.pid,
                step.state,
                step.cpu,
                step.link,
                step.after,
                step.needs,
            )
        };
        match self.path.steps.last_mut() {
            Some(last)
                if last.times.end == step.times.start
                    && rest(last) == rest(&step)
                    && last.culprit == step.culprit =>
            {
                last.times.end = step.times.end;
            }
            _ => self.path.steps.push(step),
        }
    }
}
