//! Each task's totals over a timeline.

use std::ops::Range;

use super::span::{Task, TaskSpan, TaskState};
use super::timeline::Timeline;
use crate::Result;
use crate::base::faults::beyond_limit;
use crate::table::Distribution;
use crate::table::{Cell, ColumnKind, Table};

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

impl Timeline<'_> {
    /// Each task's [totals](Self::summarize) as a table. After `task` and `pid` comes the time in each [state](TaskState::name), then
    /// `switches`, `waits`, `mean_wait`, `p99_wait`, `worst_wait`, `worst_wakeup` and `worst_preemption`,
    /// each of the last three with its start in `..._at`, and `worst_wait_cpu`.
    pub fn table(&self) -> Result<Table> {
        use ColumnKind::{Duration, Signed, Text, Timestamp};
        let mut columns = vec![("task", Text), ("pid", Signed)];
        columns.extend(TaskState::ALL.iter().map(|state| (state.name(), Duration)));
        columns.extend([
            ("switches", Signed),
            ("waits", Signed),
            ("mean_wait", Duration),
            ("p99_wait", Duration),
        ]);
        columns.extend([
            ("worst_wait", Duration),
            ("worst_wait_at", Timestamp),
            ("worst_wait_cpu", Signed),
        ]);
        columns.extend([("worst_wakeup", Duration), ("worst_wakeup_at", Timestamp)]);
        columns.extend([
            ("worst_preemption", Duration),
            ("worst_preemption_at", Timestamp),
            ("file", Signed),
        ]);
        let column_count = columns.len() - usize::from(self.scan.traces().len() == 1);
        let mut table = Table::new("sched", columns.into_iter().take(column_count));
        for summary in self.summarize()? {
            let waits = &summary.waits;
            let mut row = vec![
                Cell::text(summary.task.name_bytes()),
                Cell::integer(summary.task.pid),
            ];
            row.extend(summary.times.map(Cell::integer));
            row.extend([
                Cell::integer(summary.switches),
                Cell::integer(waits.count()),
                Cell::rounded(waits.mean()),
            ]);
            row.extend([waits.percentile(99.0), waits.max()].map(Cell::optional));
            let (time, cpu) = waits.max_at().unzip();
            row.extend([Cell::optional(time), Cell::optional(cpu)]);
            for worst in summary.worst_waits {
                let (duration, start) = worst
                    .map(|worst| (worst.end - worst.start, worst.start))
                    .unzip();
                row.extend([duration, start].map(Cell::optional));
            }
            row.push(Cell::integer(summary.task.machine));
            table.push(row.into_iter().take(column_count));
        }
        Ok(table)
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
