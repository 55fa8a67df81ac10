//! Each task's totals over a timeline.

use std::cmp::Reverse;
use std::ops::Range;

use foldhash::HashMap;

use super::instances::{checked_period, pieces};
use super::model::Coverage;
use super::model::span::{Task, TaskSpan, TaskState};
use super::roles::{grown_to, key_limit};
use super::timeline::Timeline;
use crate::base::faults::beyond_limit;
use crate::table::{Columns, Distribution, Order, Table};
use crate::{CallChain, Result};

/// One task's totals over a [`Timeline`].
#[derive(Clone, Debug)]
pub struct TaskSummary {
    task: Task,
    /// In a series, that of its period.
    period_start: u64,
    times: [u64; TaskState::ALL.len()],
    switches: u64,
    wakeups: Distribution,
    preemptions: Distribution,
    /// Both of those, once all spans have been added.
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

    /// The same for its woken spans alone.
    pub fn wakeups(&self) -> &Distribution {
        &self.wakeups
    }

    /// The longest of its woken spans that are not open.
    pub fn worst_wakeup(&self) -> Option<Range<u64>> {
        worst_of(&self.wakeups)
    }

    /// The longest of its preempted spans that are not open.
    pub fn worst_preemption(&self) -> Option<Range<u64>> {
        worst_of(&self.preemptions)
    }

    #[cold]
    fn new(task: Task) -> Box<TaskSummary> {
        Box::new(TaskSummary {
            task,
            period_start: 0,
            times: Default::default(),
            switches: 0,
            wakeups: Distribution::new(),
            preemptions: Distribution::new(),
            waits: Distribution::new(),
        })
    }

    #[inline]
    fn add_time(&mut self, span: &TaskSpan<'_>, time: u64) {
        self.task = span.task;
        self.times[span.state as usize] += time;
    }

    /// Counts the switch or the wait that a span begins with.
    #[inline]
    fn add_start(&mut self, span: &TaskSpan<'_>) {
        let waits = match span.state {
            TaskState::Running => {
                return self.switches += u64::from(!span.open_start && !span.is_taken_over);
            }
            TaskState::Woken if !span.is_open() => &mut self.wakeups,
            TaskState::Preempted if !span.is_open() => &mut self.preemptions,
            _ => return,
        };
        waits.add_at(
            span.duration().try_into().unwrap_or(i64::MAX),
            span.start,
            span.cpu,
        );
    }
}

fn worst_of(waits: &Distribution) -> Option<Range<u64>> {
    let (start, _) = waits.max_at()?;
    Some(start..start + waits.max()? as u64)
}

#[derive(Default)]
struct Summaries {
    by_id: Vec<Option<Box<TaskSummary>>>,
    has_too_many: bool,
}

impl<'t> Timeline<'t> {
    /// Each task's [totals](Self::summarize) as a table. After `task` and `pid` comes the time in each [state](TaskState::name), then
    /// `switches`, `waits`, `mean_wait`, `p99_wait`, `worst_wait`, `worst_wakeup` and `worst_preemption`,
    /// each of the last three with its start in `..._at`, and `worst_wait_cpu`. Of wakeups alone it has
    /// `wakeups`, `mean_wakeup`, `p50_wakeup`, `p90_wakeup` and `p99_wakeup`, and last the process as `tgid`.
    pub fn table(&self) -> Result<Table> {
        let (tasks, coverage) = self.summarize_with_coverage()?;
        let columns = self.add_summary_columns(Columns::new("sched"));
        Ok(columns.table(tasks).with_remarks(coverage.remark()))
    }

    /// The [table](Self::table) as a series in time, as [`Timings::every`](crate::Timings::every) makes one. A
    /// span's time is shared out among the periods. A switch and a whole wait count where they begin.
    pub fn table_every(&self, period: u64) -> Result<Table> {
        let (period, limit) = (checked_period(period)?, key_limit(self.scan.limits()));
        let add = |rows: &mut HashMap<(u64, u32), Box<TaskSummary>>, span: &TaskSpan<'_>| {
            for (start, end) in pieces(span.start, span.end, Some(period)) {
                if rows.len() > limit {
                    return;
                }
                let period_start = start - start % period;
                let row = rows
                    .entry((period_start, span.task.id))
                    .or_insert_with(|| TaskSummary::new(span.task));
                row.period_start = period_start;
                row.add_time(span, end - start);
                if start == span.start {
                    row.add_start(span);
                }
            }
        };
        let (rows, coverage) = self.fold_spans::<false, _>(add)?;
        if rows.len() > limit {
            return Err(beyond_limit("the number of rows", limit, "max_tasks"));
        }
        let columns =
            Columns::<TaskSummary>::new("sched").timestamp("start", |row| row.period_start);
        let table = self
            .add_summary_columns(columns)
            .table(finished(rows.into_values()));
        Ok(table.with_remarks(coverage.remark()))
    }

    fn add_summary_columns<'c>(
        &self,
        columns: Columns<'c, TaskSummary>,
    ) -> Columns<'c, TaskSummary> {
        let mut columns = columns
            .text("task", |row| row.task.name_bytes())
            .signed("pid", |row| row.task.pid)
            .are_keys();
        for &state in TaskState::ALL {
            columns = columns.duration(state.name(), move |row| row.time_in(state));
        }
        let length = |wait: Range<u64>| wait.end - wait.start;
        columns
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
            .signed("wakeups", |row| row.wakeups.count())
            .duration("mean_wakeup", |row| row.wakeups.rounded_mean())
            .duration("p50_wakeup", |row| row.wakeups.percentile(50.0))
            .duration("p90_wakeup", |row| row.wakeups.percentile(90.0))
            .duration("p99_wakeup", |row| row.wakeups.percentile(99.0))
            .signed("tgid", |row| row.task.process_id())
    }

    /// The [spans](Self::spans) as a table, with the columns that `Export::spans` writes. Unlike that,
    /// it holds all the rows that `order` keeps.
    pub fn span_table(&self, order: &Order) -> Result<Table> {
        let table = self.span_columns().ordered_table(self.spans(), order)?;
        Ok(table.with_remarks(self.coverage()?.remark()))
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
            .small("prio", |span| span.priority())
            .small("tgid", |span| span.task.process_id())
    }

    /// The totals of each task, the one that ran longest first.
    pub fn summarize(&self) -> Result<Vec<TaskSummary>> {
        Ok(self.summarize_with_coverage()?.0)
    }

    fn summarize_with_coverage(&self) -> Result<(Vec<TaskSummary>, Coverage)> {
        let limit = self.scan.limits().task_limit();
        let add = |summaries: &mut Summaries, span: &TaskSpan<'_>| {
            if span.task.id() >= limit {
                return summaries.has_too_many = true;
            }
            let summary = grown_to(&mut summaries.by_id, span.task.id);
            let summary = summary.get_or_insert_with(|| TaskSummary::new(span.task));
            summary.add_time(span, span.duration());
            summary.add_start(span);
        };
        let (summaries, coverage) = self.fold_spans::<false, _>(add)?;
        if summaries.has_too_many {
            return Err(beyond_limit("the number of tasks", limit, "max_tasks"));
        }
        Ok((finished(summaries.by_id.into_iter().flatten()), coverage))
    }
}

/// The summaries in their order, once all spans have been added.
fn finished(summaries: impl Iterator<Item = Box<TaskSummary>>) -> Vec<TaskSummary> {
    let mut tasks = Vec::from_iter(summaries);
    tasks.sort_by_cached_key(|row| {
        (
            row.period_start,
            Reverse(row.time_in(TaskState::Running)),
            row.task.pid,
            row.task.id,
        )
    });
    for summary in &mut tasks {
        summary.waits.merge(&summary.wakeups);
        summary.waits.merge(&summary.preemptions);
    }
    tasks.into_iter().map(|summary| *summary).collect()
}
