//! Keeps what every task and CPU of a machine did during an interval, and what ended each block.

use std::ops::Range;

use foldhash::HashMap;

use crate::analysis::model::span::{Task, TaskSpan, TaskState, Wake};
use crate::analysis::model::{Interruption, Observer, Stint};
use crate::analysis::occupancy::{Move, Occupancy};
use crate::analysis::roles::grown_to;

/// A span, with what the model tells about it apart.
pub(super) struct Stay<'t> {
    pub(super) span: TaskSpan<'t>,
    pub(super) moves: Vec<Move>,
    pub(super) ended_by: Option<Wake>,
    /// Whether the task first shows with the wakeup that ends this. The model has no span for that time.
    pub(super) is_before_first: bool,
}

impl Stay<'_> {
    pub(super) fn is_blocked(&self) -> bool {
        let TaskSpan {
            state,
            is_unrecorded,
            ..
        } = self.span;
        state != TaskState::Running && !state.is_waiting() && !is_unrecorded
    }
}

#[derive(Default)]
struct Progress {
    pid: i32,
    last_end: Option<u64>,
    /// Those of its current wait.
    moves: Vec<Move>,
}

pub(super) struct History<'t> {
    machine: usize,
    interval: Range<u64>,
    /// When each period begins in which the machine was traced.
    period_starts: Vec<u64>,
    /// By pid, in the order of time and without overlaps.
    pub(super) stays: HashMap<i32, Vec<Stay<'t>>>,
    pub(super) cpus: Occupancy,
    /// By a task's id.
    progress: Vec<Progress>,
    stay_count: usize,
    limit: usize,
}

impl<'t> History<'t> {
    pub(super) fn new(
        machine: usize,
        interval: &Range<u64>,
        period_starts: &[u64],
        limit: usize,
    ) -> Self {
        History {
            machine,
            interval: interval.clone(),
            period_starts: period_starts.to_vec(),
            stays: HashMap::default(),
            cpus: Occupancy::new(machine, interval.clone()),
            progress: Vec::new(),
            stay_count: 0,
            limit,
        }
    }

    pub(super) fn has_seen(&self, pid: i32) -> bool {
        self.stays.contains_key(&pid) || self.progress.iter().any(|progress| progress.pid == pid)
    }

    pub(super) fn is_full(&self) -> bool {
        self.stay_count + self.cpus.len() > self.limit
    }

    #[inline]
    fn wants(&self, start: u64, end: u64) -> bool {
        start < self.interval.end && end > self.interval.start && start < end && !self.is_full()
    }

    fn add(&mut self, mut stay: Stay<'t>) {
        let stays = self.stays.entry(stay.span.task.pid).or_default();
        // A task that seemed asleep until its first wakeup may turn out to have been running.
        stays.pop_if(|last| last.is_before_first && last.span.end > stay.span.start);
        stay.span.start = stays
            .last()
            .map_or(0, |last| last.span.end)
            .max(stay.span.start);
        if stay.span.start < stay.span.end {
            stays.push(stay);
            self.stay_count += 1;
        }
    }
}

impl<'t> Observer<'t> for History<'t> {
    #[inline]
    fn span(&mut self, span: &mut TaskSpan<'t>) {
        let is_wanted = span.task.file() == self.machine && self.wants(span.start, span.end);
        let progress = grown_to(&mut self.progress, span.task.id);
        (progress.pid, progress.last_end) = (span.task.pid, Some(span.end));
        let moves = progress
            .moves
            .drain(..)
            .filter(|step| is_wanted && step.time >= span.start)
            .collect();
        if is_wanted {
            self.add(Stay {
                span: span.clone(),
                moves,
                ended_by: None,
                is_before_first: false,
            });
        }
    }

    #[inline]
    fn wake(&mut self, task: &Task, wake: &Wake) {
        if task.file() != self.machine || wake.time <= self.interval.start {
            return;
        }
        let period_start = self
            .period_starts
            .iter()
            .copied()
            .rfind(|&start| start <= wake.time)
            .unwrap_or(0);
        let last_end = grown_to(&mut self.progress, task.id).last_end;
        if let Some(last_end) = last_end.filter(|&end| end >= period_start) {
            let last = self
                .stays
                .get_mut(&task.pid)
                .and_then(|stays| stays.last_mut());
            if let Some(last) = last.filter(|last| {
                last.span.end == last_end && last.is_blocked() && !last.span.open_end
            }) {
                last.ended_by.get_or_insert(*wake);
            }
        } else if self.wants(period_start, wake.time) {
            let mut span = TaskSpan::blank(*task);
            (span.start, span.end, span.cpu) = (period_start, wake.time, wake.cpu);
            self.add(Stay {
                span,
                moves: Vec::new(),
                ended_by: Some(*wake),
                is_before_first: true,
            });
        }
    }

    #[inline]
    fn queue(&mut self, wait: &TaskSpan<'t>, from: Option<u32>, to: u32, time: u64) {
        grown_to(&mut self.progress, wait.task.id)
            .moves
            .push(Move { time, from, to });
    }

    #[inline]
    fn stint(&mut self, stint: &Stint) {
        if !self.is_full() {
            self.cpus.add_stint(stint);
        }
    }

    #[inline]
    fn interruption(&mut self, interruption: &Interruption) {
        if !self.is_full() {
            self.cpus.add_interruption(interruption);
        }
    }
}
