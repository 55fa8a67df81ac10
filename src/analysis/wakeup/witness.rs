//! Watches the model for all that bears on one wait.

use std::ops::Range;

use crate::analysis::model::span::{Context, Task, TaskSpan, Wake};
use crate::analysis::model::{Interruption, Observer, Stint};
use crate::analysis::occupancy::{Move, Occupancy};
use crate::analysis::roles::grown_to;

/// Two tasks that wake each other in turn have a chain as long as the trace.
const LONGEST_CHAIN: usize = 16;

pub(super) struct Witness {
    task: Task,
    times: Range<u64>,
    pub(super) moves: Vec<Move>,
    pub(super) cpus: Occupancy,
    /// The wakeups that led to the wait, the last first.
    pub(super) chain: Vec<Wake>,
    /// By a task's id: its last name, and the wakeups that have led to its last one.
    tasks: Vec<(Option<Task>, Vec<Wake>)>,
}

impl Witness {
    pub(super) fn of(wait: &TaskSpan<'_>) -> Witness {
        Witness {
            task: wait.task,
            times: wait.start..wait.end,
            moves: Vec::new(),
            cpus: Occupancy::new(wait.task.file(), wait.start..wait.end),
            chain: Vec::new(),
            tasks: Vec::new(),
        }
    }

    /// The task that made a wakeup, named as when it next left its CPU.
    pub(super) fn waker(&self, wake: &Wake) -> Option<Task> {
        self.tasks.get(wake.task_id? as usize)?.0
    }
}

impl<'t> Observer<'t> for Witness {
    #[inline]
    fn span(&mut self, span: &mut TaskSpan<'t>) {
        if span.start > self.times.start {
            return;
        }
        let (task, chain) = grown_to(&mut self.tasks, span.task.id);
        *task = Some(span.task);
        // It may have been woken again meanwhile.
        if span.is_unrecorded {
            chain.clear();
        }
    }

    #[inline]
    fn stint(&mut self, stint: &Stint) {
        self.cpus.add_stint(stint);
    }

    #[inline]
    fn interruption(&mut self, interruption: &Interruption) {
        self.cpus.add_interruption(interruption);
    }

    #[inline]
    fn wake(&mut self, task: &Task, wake: &Wake) {
        if wake.time > self.times.start {
            return;
        }
        let mut chain = std::mem::take(&mut grown_to(&mut self.tasks, task.id).1);
        chain.clear();
        chain.push(*wake);
        if let Some(waker) = wake.task_id.filter(|_| wake.context == Context::Task) {
            let (_, earlier) = grown_to(&mut self.tasks, waker);
            // An early waking is told late, when its waker may have been woken again.
            if earlier.first().is_some_and(|link| link.time <= wake.time) {
                chain.extend(earlier.iter().take(LONGEST_CHAIN - 1));
            }
        }
        if *task == self.task {
            self.chain.clone_from(&chain);
        }
        self.tasks[task.id()].1 = chain;
    }

    #[inline]
    fn queue(&mut self, wait: &TaskSpan<'_>, from: Option<u32>, to: u32, time: u64) {
        if wait.task != self.task || time > self.times.end {
            return;
        }
        // Only a migration belongs to the wait if it is at its very end.
        if time < self.times.start
            || time == self.times.end && from.is_none() && !self.moves.is_empty()
        {
            return;
        }
        self.moves.push(Move { time, from, to });
    }
}
