//! The step that names the tasks which a trace's table lacks.
//!
//! The switch that gave a task its CPU has its name, so most are found in the stream itself. For
//! the others there is the trace's [`NameHistory`](super::name_history::NameHistory).

use std::ops::RangeInclusive;
use std::sync::PoisonError;

use super::columns::{Batch, Record, Span};
use super::naming::{Named, NamingEvents};
use super::peek::Peeker;
use super::recording::Recording;
use super::select::Criteria;
use super::stream::Stream;
use crate::base::strings::until_nul;

/// What one stream's events so far say about the task that runs on its CPU.
pub(super) struct RunningTask {
    task: Option<(i32, Vec<u8>)>,
    /// How many blocks lie before the first that has been looked at.
    unread_blocks: usize,
}

impl RunningTask {
    pub(super) fn new(first_block: usize) -> RunningTask {
        RunningTask {
            task: None,
            unread_blocks: first_block,
        }
    }

    fn set(&mut self, named: &Named<'_>) {
        let (pid, name) = self.task.get_or_insert_default();
        *pid = named.pid;
        until_nul(named.name).clone_into(name);
    }
}

/// What the streams of one trace share for this step.
pub(super) struct NameLearner<'t> {
    recording: &'t Recording,
    naming: NamingEvents<'t>,
    /// Some pids that the table has, by their low bits. It starts with the idle task's.
    listed: Box<[i32; 1024]>,
    /// Those that the scan selects.
    times: RangeInclusive<u64>,
    /// By format id, whether the scan yields none of its events, which then need no name.
    is_dropped: Vec<bool>,
}

impl<'t> NameLearner<'t> {
    /// `None` if no event of the trace could name a task.
    pub(super) fn new(recording: &'t Recording, criteria: &Criteria) -> Option<NameLearner<'t>> {
        let naming = NamingEvents::of(&recording.catalog)?;
        let mut is_dropped = vec![false; recording.catalog.id_count()];
        for format in recording.catalog.all() {
            is_dropped[format.id() as usize] = !criteria.may_yield(format);
        }
        Some(NameLearner {
            recording,
            naming,
            listed: Box::new([0; 1024]),
            times: criteria.times.clone(),
            is_dropped,
        })
    }

    pub(super) fn name_tasks(
        &mut self,
        batch: &mut Batch<'_>,
        stream: &Stream,
        running: &mut RunningTask,
    ) {
        // The events before this row have been shown to `running`.
        let mut seen = 0;
        let mut unnamed = Vec::new();
        // The name that was last added to the batch, since a task's events come in runs.
        let mut added = Span::default();
        for row in 0..batch.len() {
            let record = batch.rows.records[row];
            if self.is_listed(record.pid)
                || !record.is_event()
                || self.is_dropped.get(record.format_id as usize) == Some(&true)
                || !batch.task_name(row).is_empty()
            {
                continue;
            }
            let own = self
                .naming
                .named_in(record.format_id, batch.payload(&record));
            if let Some(named) = own.filter(|named| named.pid == record.pid).last() {
                running.set(&named);
            } else {
                self.follow(batch, seen..row, running);
                self.look_back(stream, running);
            }
            seen = row;
            match &running.task {
                Some((pid, name)) if *pid == record.pid => {
                    if batch.slice(added) != name {
                        added = batch.add_bytes(name);
                    }
                    batch.details_mut(row).task_name = added;
                }
                // The history reads the trace from its start, which a row that is dropped is not worth.
                _ if self.may_be_in_time(batch, row) => unnamed.push(row),
                _ => {}
            }
        }
        self.follow(batch, seen..batch.len(), running);
        self.name_from_history(batch, &unnamed);
    }

    #[inline]
    fn is_listed(&mut self, pid: i32) -> bool {
        let slot = &mut self.listed[pid as usize % 1024];
        if *slot != pid && self.recording.kernel.task_name(pid).is_some() {
            *slot = pid;
        }
        *slot == pid
    }

    /// An event's two stack records are selected with it, even if they lie beyond the scan's times.
    fn may_be_in_time(&self, batch: &Batch<'_>, row: usize) -> bool {
        let is_in_time = |record: &Record| self.times.contains(&record.time);
        let is_stack = |record: &&Record| {
            self.recording
                .catalog
                .by_id(record.format_id)
                .description
                .stack_kind()
                .is_some()
        };
        let records = &batch.rows.records;
        let latest_first = records[..=row]
            .iter()
            .rev()
            .filter(|record| record.is_event());
        let owner = latest_first.take(3).find(|record| !is_stack(record));
        is_in_time(&records[row]) || owner.is_none_or(is_in_time)
    }

    /// Updates `running` from the last of `rows` that says who runs after it.
    fn follow(&self, batch: &Batch<'_>, rows: std::ops::Range<usize>, running: &mut RunningTask) {
        let runs_after = |record: &Record| {
            let named = self
                .naming
                .named_in(record.format_id, batch.payload(record));
            named
                .filter(|named| named.runs_next || named.pid == record.pid)
                .last()
        };
        if let Some(named) = batch.rows.records[rows].iter().rev().find_map(runs_after) {
            running.set(&named);
        }
    }

    /// A scan that starts in the middle of a stream must give the names that a full scan gives.
    fn look_back(&self, stream: &Stream, running: &mut RunningTask) {
        if running.task.is_some() || running.unread_blocks == 0 {
            return;
        }
        let mut peeker = Peeker::new(self.recording.budget);
        let mut nameless = stream
            .nameless_blocks
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let end = running.unread_blocks;
        while running.task.is_none() && running.unread_blocks > 0 {
            running.unread_blocks -= 1;
            if nameless.contains(&running.unread_blocks) {
                running.unread_blocks = nameless.start;
            } else if let Some(batch) = peeker.peek(stream, running.unread_blocks) {
                self.follow(batch, 0..batch.len(), running);
            }
        }
        // A scan backwards asks again and again, and must not read the same blocks each time.
        let start = running.unread_blocks + usize::from(running.task.is_some());
        *nameless = start..if nameless.contains(&start) {
            nameless.end.max(end)
        } else {
            end
        };
    }

    fn name_from_history(&self, batch: &mut Batch<'_>, rows: &[usize]) {
        let Some(latest) = rows.iter().map(|&row| batch.rows.records[row].time).max() else {
            return;
        };
        let Recording {
            name_history,
            streams,
            kernel,
            ..
        } = self.recording;
        let mut history = name_history.lock().unwrap_or_else(PoisonError::into_inner);
        history.read_until(latest, streams, &self.naming, kernel);
        for &row in rows {
            let record = batch.rows.records[row];
            if let Some(name) = history.name_at(record.pid, record.time) {
                batch.details_mut(row).task_name = batch.add_bytes(name);
            }
        }
    }
}
