//! Each task's totals over a timeline.

use super::distribution::Distribution;
use super::span::{Task, TaskSpan, TaskState};
use super::timeline::Timeline;
use crate::Result;
use crate::faults::beyond_limit;

/// One task's totals over a [`Timeline`].
#[derive(Clone, Debug)]
pub struct TaskSummary {
    task: Task,
    times: [u64; TaskState::ALL.len()],
    switches: u64,
    waits: Distribution,
}

impl TaskSummary {
    /// The task, with its last name.
    pub fn task(&self) -> &Task {
        &self.task
    }

    /// The time that it spent in `state`, open spans included.
    pub fn time_in(&self, state: TaskState) -> u64 {
        self.times[state as usize]
    }

    /// How often it was switched onto a CPU.
    pub fn switches(&self) -> u64 {
        self.switches
    }

    /// The durations of its woken and preempted spans that are not open. The worst is noted with
    /// its start.
    pub fn waits(&self) -> &Distribution {
        &self.waits
    }

    #[inline]
    fn add(&mut self, span: &TaskSpan<'_>) {
        self.task = span.task;
        self.times[span.state as usize] += span.duration();
        self.switches += u64::from(span.state == TaskState::Running && !span.open_start);
        if span.state.is_waiting() && !span.is_open() {
            self.waits.add_at(
                span.duration().try_into().unwrap_or(i64::MAX),
                span.start,
                span.cpu,
            );
        }
    }
}

impl Timeline<'_> {
    /// The totals of each task, the one that ran longest first.
    pub fn summarize(&self) -> Result<Vec<TaskSummary>> {
        let mut by_id: Vec<Option<Box<TaskSummary>>> = Vec::new();
        let limit = self.scan.limits().task_limit();
        let mut is_too_many = false;
        self.for_each_span(|span| {
            if span.task.id() >= limit {
                is_too_many = true;
                return;
            }
            let fresh = || {
                Box::new(TaskSummary {
                    task: span.task,
                    times: Default::default(),
                    switches: 0,
                    waits: Distribution::new(),
                })
            };
            super::roles::grown_to(&mut by_id, span.task.id)
                .get_or_insert_with(fresh)
                .add(span);
        })?;
        if is_too_many {
            return Err(beyond_limit("the number of tasks", limit, "max_tasks"));
        }
        let mut tasks: Vec<_> = by_id.into_iter().flatten().collect();
        tasks.sort_by_cached_key(|summary| {
            (
                std::cmp::Reverse(summary.time_in(TaskState::Running)),
                summary.task.pid,
            )
        });
        Ok(tasks.into_iter().map(|summary| *summary).collect())
    }
}
