//! A critical path as tables and as a chart.

use std::collections::BTreeSet;

use super::path::Step;
use super::{Culprit, CulpritKind, Explanation};
use crate::Result;
use crate::analysis::chart::{Overlay, Segment};
use crate::analysis::occupancy::length;
use crate::analysis::timeline::Timeline;
use crate::table::{Cell, ColumnKind, Columns, Table};

/// Such as `logger preempted: video`.
fn label(step: &Step) -> String {
    match step.culprit.pid == Some(step.task.pid) {
        true => format!("{} {}", step.task.name(), step.state),
        false => format!("{} {}: {}", step.task.name(), step.state, step.culprit.name),
    }
}

impl Explanation<'_> {
    /// The table `critical_path`, whose rows tile the interval. After `start` and `duration` come the `pid`, `comm`,
    /// `state` and `cpu` of the task on the path, `culprit`, `culprit_kind` and `culprit_pid`.
    ///
    /// `lock`, `syscall` and `stack` are those of that task's block, or else of the block that it was to end.
    /// `waiters` names the tasks that were blocked, from the explained one on, and `needs` the events that would show
    /// what is unknown.
    pub fn table(&self) -> Table {
        let link = |step: &Step| self.path.chain(step.link).next();
        let text = |text: Option<&String>| text.map_or(Cell::Null, Cell::text);
        let waiters = |step: &Step| {
            let mut names =
                Vec::from_iter(self.path.chain(step.link).map(|link| link.task.to_string()));
            names.reverse();
            Some(names)
        };
        Columns::<Step>::new("critical_path")
            .timestamp("start", |step| step.times.start)
            .duration("duration", |step| length(&step.times))
            .signed("pid", |step| step.task.pid)
            .text("comm", |step| step.task.name_bytes())
            .text("state", |step| step.state.name())
            .signed("cpu", |step| step.cpu)
            .text("culprit", |step| &step.culprit.name)
            .text("culprit_kind", |step| step.culprit.kind.name())
            .signed("culprit_pid", |step| step.culprit.pid)
            .column("lock", ColumnKind::Text, |step| {
                text(link(step).and_then(|link| Some(&link.lock.as_ref()?.1)))
            })
            .column("syscall", ColumnKind::Text, |step| {
                text(link(step).and_then(|link| link.syscall.as_ref()))
            })
            .texts("stack", |step| {
                Some(
                    link(step)?
                        .stack
                        .as_ref()?
                        .frames()
                        .map(|frame| frame.to_string())
                        .collect(),
                )
            })
            .texts("waiters", waiters)
            .optional_text("needs", |step| step.needs)
            .file(self.scan.traces().len(), |step| step.task.machine)
            .table(&self.path.steps)
            .with_remarks(self.remarks.clone())
    }

    /// The [culprits](Self::culprits) as a table, with `culprit`, `kind`, `pid`, `time` and `percent`.
    pub fn culprit_table(&self) -> Table {
        let whole = length(&self.interval).max(1) as f64;
        Columns::<(Culprit, u64)>::new("culprits")
            .text("culprit", |(culprit, _)| &culprit.name)
            .text("kind", |(culprit, _)| culprit.kind.name())
            .signed("pid", |(culprit, _)| culprit.pid)
            .duration("time", |(_, time)| *time)
            .real("percent", |(_, time)| 100.0 * *time as f64 / whole)
            .table(self.culprits())
            .with_remarks(self.remarks.clone())
    }

    /// The path as a table that belongs to no thread, so that Perfetto shows it as one track.
    pub fn track(&self) -> Table {
        Columns::<Step>::new("critical_path")
            .timestamp("start", |step| step.times.start)
            .duration("duration", |step| length(&step.times))
            .column("name", ColumnKind::Text, |step| Cell::text(label(step)))
            .signed("thread", |step| step.task.pid)
            .text("culprit", |step| &step.culprit.name)
            .text("culprit_kind", |step| step.culprit.kind.name())
            .file(self.scan.traces().len(), |step| step.task.machine)
            .table(&self.path.steps)
    }

    /// The [time chart](Timeline::to_svg) of the interval, with the path drawn on the lanes of its tasks, and an
    /// arrow for each wakeup on it.
    pub fn to_svg(&self) -> Result<String> {
        let (steps, links) = (&self.path.steps, &self.path.links);
        let on_path = links
            .iter()
            .map(|link| link.task.pid)
            .chain(steps.iter().map(|step| step.task.pid));
        let culprits = self
            .culprits()
            .into_iter()
            .filter(|(culprit, _)| culprit.kind == CulpritKind::Task);
        let mut seen = BTreeSet::new();
        let pids = [self.task.pid]
            .into_iter()
            .chain(on_path)
            .chain(culprits.filter_map(|(culprit, _)| culprit.pid));
        let segment = |step: &Step| Segment {
            pid: step.task.pid,
            times: step.times.clone(),
            label: label(step),
        };
        let overlay = Overlay {
            machine: self.task.file(),
            pids: pids.filter(|&pid| seen.insert(pid)).collect(),
            segments: steps.iter().map(segment).collect(),
            wakeups: links
                .iter()
                .filter_map(|link| Some((link.waker?, link.task.pid, link.times.end)))
                .collect(),
        };
        let timeline =
            Timeline::new(&self.scan).time_range(self.interval.start..=self.interval.end);
        timeline.chart(Some(&overlay))
    }
}
