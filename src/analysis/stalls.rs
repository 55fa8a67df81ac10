//! Finds the stretches that tasks spend off a CPU, and tells a stall from a sleep that a task chose.
//!
//! A task that another wakes may have waited for that one's work, or just have had none of its own. The
//! difference is in the waker: if that, or whoever woke it, has slept by choice meanwhile, the work came
//! only then. So each task has the time since which its chain of wakers has been busy.

use std::ops::Range;

use super::model::WakeStep;
use super::model::span::{Context, Task, TaskSpan, TaskState, Wake};
use super::roles::grown_to;

/// Priorities below this are real-time.
const FIRST_ORDINARY_PRIORITY: i32 = 100;

pub(super) fn is_real_time(priority: Option<i32>) -> bool {
    priority.is_some_and(|priority| priority < FIRST_ORDINARY_PRIORITY)
}

#[derive(Clone, Copy)]
pub(super) struct Block {
    pub(super) state: TaskState,
    pub(super) start: u64,
    pub(super) is_chosen: bool,
    pub(super) wake: Option<Wake>,
    /// The longest wait for a CPU, within the block, that is known of the tasks that it waited for.
    pub(super) delay: u64,
}

/// From a switch off a CPU to the next onto one, as far as it was recorded.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    pub(super) task: Task,
    pub(super) priority: Option<i32>,
    pub(super) block: Option<Block>,
    /// The time from which it waited for a CPU.
    pub(super) wait_start: u64,
    pub(super) end: u64,
    /// Whether it is a new thread's first wait.
    pub(super) is_first: bool,
}

impl Stretch {
    pub(super) fn times(&self) -> Range<u64> {
        self.block.map_or(self.wait_start, |block| block.start)..self.end
    }

    /// The part that the task has not chosen.
    pub(super) fn stall(&self) -> Range<u64> {
        let block = self.block.filter(|block| !block.is_chosen);
        block.map_or(self.wait_start, |block| block.start)..self.end
    }
}

#[derive(Clone, Default)]
struct Thread {
    busy_since: u64,
    /// The last long wait for a CPU, its own or one in its chain of wakers.
    delay: Range<u64>,
    /// One that has ended, until the wait after it does.
    block: Option<Block>,
    is_new: bool,
}

/// It follows the spans and the wakes of a model.
#[derive(Default)]
pub(super) struct Stalls {
    /// By a task's id.
    threads: Vec<Thread>,
}

/// A wait is remembered in place of an earlier one if it is at least this fraction of that.
const DELAY_RATIO: u64 = 8;

impl Stalls {
    /// Returns the stretch that a span completes.
    #[inline]
    pub(super) fn span(&mut self, span: &TaskSpan<'_>) -> Option<Stretch> {
        let thread = grown_to(&mut self.threads, span.task.id);
        let (earlier, is_first) = (thread.block.take(), std::mem::take(&mut thread.is_new));
        let stretch = |block, wait_start| {
            Some(Stretch {
                task: span.task,
                priority: span.priority(),
                block,
                wait_start,
                end: span.end,
                is_first,
            })
        };
        if span.state == TaskState::Running {
            return None;
        }
        if span.state.is_waiting() {
            if span.duration() >= (thread.delay.end - thread.delay.start) / DELAY_RATIO {
                thread.delay = span.start..span.end;
            }
            return stretch(earlier, span.start);
        }
        if span.is_unrecorded {
            thread.busy_since = span.end;
            return None;
        }
        let is_chosen = span.state != TaskState::Uninterruptible;
        let block = Block {
            state: span.state,
            start: span.start,
            is_chosen,
            wake: None,
            delay: 0,
        };
        if span.open_end {
            thread.busy_since = span.end;
            return stretch(Some(block), span.end);
        }
        thread.block = Some(block);
        None
    }

    #[inline]
    pub(super) fn wake(&mut self, task: &Task, wake: &Wake) {
        let waker = wake.task_id.filter(|_| wake.context == Context::Task);
        let waker = waker
            .map(|id| grown_to(&mut self.threads, id))
            .map(|waker| (waker.busy_since, waker.delay.clone()));
        let thread = grown_to(&mut self.threads, task.id);
        thread.is_new = wake.step == WakeStep::New;
        let (busy_since, delay) = waker.unwrap_or((wake.time, 0..0));
        let mut is_chosen = true;
        if let Some(block) = &mut thread.block {
            let waited_for_work = busy_since <= block.start && block.state != TaskState::Idle;
            block.is_chosen &= !waited_for_work;
            block.wake = Some(*wake);
            block.delay = delay.end.saturating_sub(delay.start.max(block.start));
            is_chosen = block.is_chosen;
        }
        if is_chosen {
            thread.busy_since = busy_since;
        }
        thread.delay = delay;
    }
}
