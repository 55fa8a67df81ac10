//! Each task's totals over a timeline.

use std::ops::Range;

use super::span::{Task, TaskSpan, TaskState};
use super::timeline::Timeline;
use crate::base::faults::beyond_limit;
use crate::table::{Columns, Distribution, Order, Table};
use crate::{CallChain, Result};

/// One task's totals over a [`Timeline`].
#[derive(Clone, Debug)]
pub struct TaskSummary {
    task: Task,
    times: [u64; TaskState::ALL.len()],
    switches: u64,
    waits: Distribution,
    /// The longest after a wakeup, and after a preemption.
    worst_waits: [Option<Range<u64>>; 2],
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

    /// The longest of its woken spans that are not open.
    pub fn worst_wakeup(&self) -> Option<Range<u64>> {
        self.worst_waits[0].clone()
    }

    /// The longest of its preempted spans that are not open.
    pub fn worst_preemption(&self) -> Option<Range<u64>> {
        self.worst_waits[1].clone()
    }

    #[inline]
    fn add(&mut self, span: &TaskSpan<'_>) {
        self.task = span.task;
        self.times[span.state as usize] += span.duration();
        self.switches += u64::from(span.state == TaskState::Running && !span.open_start);
        if span.state.is_waiting() && !span.is_open() {
            let worst = &mut self.worst_waits[usize::from(span.state == TaskState::Preempted)];
            if worst
                .as_ref()
                .is_none_or(|worst| worst.end - worst.start < span.duration())
            {
                *worst = Some(span.start..span.end);
            }
            self.waits.add_at(
                span.duration().try_into().unwrap_or(i64::MAX),
                span.start,
                span.cpu,
            );
        }
    }
}

impl<'t> Timeline<'t> {
    /// Each task's [totals](Self::summarize) as a table. After `task` and `pid` comes the time in each [state](TaskState::name), then
    /// `switches`, `waits`, `mean_wait`, `p99_wait`, `worst_wait`, `worst_wakeup` and `worst_preemption`,
    /// each of the last three with its start in `..._at`, and `worst_wait_cpu`.
    pub fn table(&self) -> Result<Table> {
        let mut columns = Columns::<TaskSummary>::new("sched")
            .text("task", |row| row.task.name_bytes())
            .signed("pid", |row| row.task.pid);
        for &state in TaskState::ALL {
            columns = columns.duration(state.name(), move |row| row.time_in(state));
        }
        let length = |wait: Range<u64>| wait.end - wait.start;
        Ok(columns
            .signed("switches", |row| row.switches)
            .signed("waits", |row| row.waits.count())
            .duration("mean_wait", |row| row.waits.rounded_mean())
            .duration("p99_wait", |row| row.waits.percentile(99.0))
            .duration("worst_wait", |row| row.waits.max())
            .timestamp("worst_wait_at", |row| Some(row.waits.max_at()?.0))
            .signed("worst_wait_cpu", |row| Some(row.waits.max_at()?.1))
            .duration("worst_wakeup", move |row| row.worst_wakeup().map(length))
            .timestamp("worst_wakeup_at", |row| Some(row.worst_wakeup()?.start))
            .duration("worst_preemption", move |row| {
                row.worst_preemption().map(length)
            })
            .timestamp("worst_preemption_at", |row| {
                Some(row.worst_preemption()?.start)
            })
            .file(self.scan.traces().len(), |row| row.task.machine)
            .table(self.summarize()?))
    }

    /// The [spans](Self::spans) as a table, with the columns that `Export::spans` writes. Unlike that,
    /// it holds all the rows that `order` keeps.
    pub fn span_table(&self, order: &Order) -> Result<Table> {
        self.span_columns().ordered_table(self.spans(), order)
    }

    pub(crate) fn span_columns(&self) -> Columns<'t, TaskSpan<'t>> {
        fn names(chain: Option<&CallChain<'_>>) -> Option<Vec<String>> {
            Some(chain?.frames().map(|frame| frame.to_string()).collect())
        }
        Columns::<TaskSpan<'t>>::new("spans")
            .small("pid", |span| span.task.pid)
            .text("comm", |span| span.task.name_bytes())
            .text("state", |span| span.state.name())
            .small("cpu", |span| span.cpu)
            .timestamp("start", |span| span.start)
            .duration("duration", |span| span.duration())
            .flag("open", |span| span.is_open())
            .signed("task", |span| span.task.id)
            .small("waker", |span| span.waker())
            .signed("vruntime_difference", |span| span.vruntime_difference)
            .texts("off_stack", |span| names(span.off_stack()))
            .texts("on_stack", |span| names(span.on_stack()))
            .texts("wakeup_stack", |span| names(span.wakeup_stack()))
            .when(self.scan.traces().len() > 1, |columns| {
                columns.small("file", |span| span.task.machine)
            })
            .optional_text("waker_context", |span| Some(span.waker_context()?.name()))
    }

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
                    worst_waits: Default::default(),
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
