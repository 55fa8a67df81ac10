//! Takes each stream's batches through the steps of a scan.

use std::collections::VecDeque;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use super::attach::attach_stacks;
use super::columns::{Batch, Record};
use super::cut::not_sliceable;
use super::feed::Round;
use super::gaps::GapFinder;
use super::load::{Cursor, Loader};
use super::names::{NameLearner, RunningTask};
use super::peek::Peeker;
use super::recording::Recording;
use super::select::{Criteria, LastEvent, Selection};
use super::stream::Stream;
use super::stretch::Stretch;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::limits::Budget;

/// A scan that goes on beyond this many blocks of a stream would only flush the cache.
const BLOCKS_CACHED: usize = 4;
/// A live scan that can be cancelled asks this often while it waits.
const CANCEL_INTERVAL: Duration = Duration::from_millis(100);

/// What a scan does with each batch.
pub(crate) struct Plan<'t> {
    pub(crate) recordings: Vec<&'t Recording>,
    pub(crate) criteria: Criteria,
    pub(crate) learns_names: bool,
    pub(crate) threads: usize,
    pub(crate) stretches: Vec<Stretch>,
    /// How many of the stretches will be read at the same time.
    pub(crate) at_once: usize,
    /// A last test for each event. It gets the position of the event's recording too.
    pub(crate) last_test: Option<Box<LastTest<'t>>>,
    /// Whether the first blocks of each stretch are likely to be wanted again.
    pub(crate) is_random_access: bool,
    pub(crate) is_cancelled: Option<Arc<CancelTest>>,
    /// Whether a live scan yields a [pause](Error::pause) before it waits.
    pub(crate) tells_pauses: bool,
    /// What a slice may read before it gives up.
    pub(crate) most_bytes: Option<usize>,
}

pub(crate) type CancelTest = dyn Fn() -> bool + Send + Sync;

pub(crate) type LastTest<'t> =
    dyn Fn(usize, &'t Stream, &Batch<'t>, usize) -> bool + Send + Sync + 't;

/// A reader for each stretch of a scan, and what they share.
pub(crate) struct Readers<'t> {
    readers: Vec<Reader<'t>>,
    /// By recording.
    steps: Vec<Steps<'t>>,
    criteria: Criteria,
    last_test: Option<Box<LastTest<'t>>>,
    is_cancelled: Option<Arc<CancelTest>>,
    loader: Loader,
    bytes_left: Option<usize>,
    tells_pauses: bool,
    /// Whether there has been a round since the last pause.
    has_had_round: bool,
    learns_names: bool,
    /// The gaps that began before the slice and are open at its start, since this was last taken.
    pub(crate) inherited_gaps: isize,
}

/// The steps that are prepared for one recording.
struct Steps<'t> {
    recording: &'t Recording,
    names: Option<NameLearner<'t>>,
    selection: Option<Selection<'t>>,
}

/// What the steps remember from one batch of a stream to the next.
struct Reader<'t> {
    stretch: Stretch,
    cursor: Cursor<'t>,
    gaps: GapFinder,
    running_task: RunningTask,
    last_event: LastEvent,
    /// Selected batches that are not empty, each with the number of its block.
    selected: VecDeque<(usize, Batch<'t>)>,
    has_read_all: bool,
    /// Of the rows that were read before the stretch.
    greatest_key_before: u64,
}

impl<'t> Readers<'t> {
    pub(crate) fn new(plan: Plan<'t>) -> Readers<'t> {
        let steps_for = |recording: &&'t Recording| Steps {
            recording,
            names: if plan.learns_names {
                NameLearner::new(recording, &plan.criteria)
            } else {
                None
            },
            selection: Selection::new(&plan.criteria, &recording.catalog),
        };
        let reader_for = |stretch: Stretch| {
            Reader::new(
                plan.recordings[stretch.recording],
                stretch,
                plan.is_random_access,
            )
        };
        let sum = |budget_of: fn(&Recording) -> Budget| {
            let budgets = plan.recordings.iter().map(|recording| budget_of(recording));
            budgets.fold(Budget::default(), Budget::plus)
        };
        Readers {
            readers: plan.stretches.into_iter().map(reader_for).collect(),
            steps: plan.recordings.iter().map(steps_for).collect(),
            loader: Loader::new(
                sum(|recording| recording.budget),
                sum(|recording| recording.memory_budget),
                plan.threads,
                plan.at_once,
            ),
            criteria: plan.criteria,
            last_test: plan.last_test,
            is_cancelled: plan.is_cancelled,
            bytes_left: plan.most_bytes,
            tells_pauses: plan.tells_pauses,
            // What comes before the first event is worth a flush too.
            has_had_round: true,
            learns_names: plan.learns_names,
            inherited_gaps: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.readers.len()
    }

    /// The position of a stretch's recording in the plan, and its stream.
    pub(crate) fn origin(&self, stretch: usize) -> (usize, &'t Stream) {
        let reader = &self.readers[stretch];
        (reader.stretch.recording, reader.cursor.stream())
    }

    pub(crate) fn is_live(&self) -> bool {
        self.steps
            .iter()
            .any(|steps| steps.recording.rounds.is_some())
    }

    /// Waits for the next [round](super::feed) of a live trace, whose batches the readers then give. Returns false at its end.
    pub(crate) fn next_round(&mut self) -> Result<bool> {
        let [steps] = &mut self.steps[..] else {
            return Err(Error::invalid("a live trace cannot be merged with another"));
        };
        let recording = steps.recording;
        let Some(rounds) = &recording.rounds else {
            return Ok(false);
        };
        let mut rounds = rounds.lock().unwrap_or_else(PoisonError::into_inner);
        let mut reader_of = vec![None; recording.streams.len()];
        for (position, reader) in self.readers.iter().enumerate() {
            reader_of[reader.stretch.stream] = Some(position);
        }
        let chosen = Vec::from_iter(reader_of.iter().map(Option::is_some));
        let rows = loop {
            if self
                .is_cancelled
                .as_ref()
                .is_some_and(|is_cancelled| is_cancelled())
            {
                return Err(Error::new(ErrorKind::Cancelled, "the scan was cancelled"));
            }
            let pauses = self.tells_pauses && std::mem::take(&mut self.has_had_round);
            let longest = if pauses {
                Some(Duration::ZERO)
            } else {
                self.is_cancelled.as_ref().map(|_| CANCEL_INTERVAL)
            };
            match rounds.next(recording, &chosen, longest)? {
                Round::Rows(rows) => break rows,
                Round::NotYet if pauses => return Err(Error::pause()),
                Round::NotYet => {}
                Round::End => return Ok(false),
            }
        };
        self.has_had_round = true;
        for (stream, mut batch) in rows {
            let Some(reader) = reader_of[stream].map(|position| &mut self.readers[position]) else {
                continue;
            };
            if self.learns_names {
                rounds.feed.name_tasks(&mut batch, recording);
            }
            reader.name_and_select(&mut batch, steps);
            if batch.len() > 0 {
                reader.selected.push_back((0, batch));
            }
        }
        Ok(true)
    }

    /// The next batch of a stretch, which is never empty. An error ends the whole scan.
    pub(crate) fn next_batch(&mut self, stretch: usize) -> Result<Option<Batch<'t>>> {
        let reader = &mut self.readers[stretch];
        let steps = &mut self.steps[reader.stretch.recording];
        loop {
            while !reader.has_read_all && !reader.can_release(&self.criteria) {
                if self
                    .is_cancelled
                    .as_ref()
                    .is_some_and(|is_cancelled| is_cancelled())
                {
                    return Err(Error::new(ErrorKind::Cancelled, "the scan was cancelled"));
                }
                let size = reader.read_block(steps, &self.criteria, &mut self.loader)?;
                if let Some(left) = &mut self.bytes_left {
                    let too_long = || not_sliceable("one of them has to read too much");
                    *left = left.checked_sub(size).ok_or_else(too_long)?;
                }
            }
            let Some((block, mut batch)) = reader.selected.pop_front() else {
                self.loader.release(&mut reader.cursor);
                return Ok(None);
            };
            if self.criteria.attaches_stacks() {
                let following = reader.selected.iter().map(|(_, batch)| batch);
                attach_stacks(
                    &mut batch,
                    following,
                    &steps.recording.catalog,
                    self.criteria.stack_records,
                );
            }
            if !self.criteria.positions.is_empty() || self.last_test.is_some() {
                let stream = reader.cursor.stream();
                let is_wanted = |row| {
                    self.criteria
                        .has_position(batch.position(stream.serial, row))
                        && self
                            .last_test
                            .as_ref()
                            .is_none_or(|test| test(reader.stretch.recording, stream, &batch, row))
                };
                let kept: Vec<_> = (0..batch.len())
                    .map(|row| !batch.rows.records[row].is_event() || is_wanted(row))
                    .collect();
                batch.rows.retain(|row, _| kept[row]);
            }
            if let Some(cut) = &mut reader.stretch.cut
                && reader.stretch.blocks.contains(&block)
            {
                let trimmed = cut.trim(block, &mut batch)?;
                self.inherited_gaps += trimmed.open_gaps;
                if trimmed.is_last {
                    reader.stretch.blocks.end = block + 1;
                }
            }
            if batch.len() > 0 && reader.stretch.blocks.contains(&block) {
                return Ok(Some(batch));
            }
            if block < reader.stretch.blocks.start {
                reader.greatest_key_before = batch.rows.make_keys_rise(reader.greatest_key_before);
            }
            self.loader.recycle(batch);
        }
    }

    pub(super) fn stretch(&self, stretch: usize) -> &Stretch {
        &self.readers[stretch].stretch
    }

    /// Makes a reader start again, on other blocks of its stream.
    pub(super) fn restart(&mut self, index: usize, stretch: Stretch, uses_cache: bool) {
        self.loader.release(&mut self.readers[index].cursor);
        self.readers[index] =
            Reader::new(self.steps[stretch.recording].recording, stretch, uses_cache);
    }

    /// The greatest key in the blocks that a reader has had to read before its stretch.
    pub(super) fn greatest_key_before(&self, stretch: usize) -> u64 {
        self.readers[stretch].greatest_key_before
    }

    /// Takes back a batch that is used up.
    pub(crate) fn recycle(&mut self, batch: Batch<'t>) {
        self.loader.recycle(batch);
    }
}

impl<'t> Reader<'t> {
    fn new(recording: &'t Recording, stretch: Stretch, uses_cache: bool) -> Reader<'t> {
        let mut first_block = stretch.blocks.start;
        if stretch.continues_another {
            first_block = last_block_with_event(recording, stretch.stream, first_block, uses_cache);
        }
        let mut cursor = Cursor::new(
            &recording.streams,
            stretch.stream,
            first_block..stretch.blocks.end,
        );
        if uses_cache {
            cursor.blocks_to_cache = BLOCKS_CACHED;
        }
        Reader {
            cursor,
            greatest_key_before: 0,
            stretch,
            gaps: GapFinder::default(),
            running_task: RunningTask::new(first_block),
            last_event: LastEvent::default(),
            selected: VecDeque::new(),
            // A live trace's batches come in rounds.
            has_read_all: recording.rounds.is_some(),
        }
    }

    /// Whether there is a selected batch, and all stack records of its events have been read.
    fn can_release(&self, criteria: &Criteria) -> bool {
        if self.selected.is_empty() {
            return false;
        }
        let has_other_row =
            |(_, batch): &(usize, Batch<'_>)| (0..batch.len()).any(|row| !batch.is_attached(row));
        !criteria.attaches_stacks()
            || !self.last_event.may_get_stack()
            || self.selected.iter().skip(1).any(has_other_row)
    }

    #[inline]
    fn name_and_select(&mut self, batch: &mut Batch<'t>, steps: &mut Steps<'t>) {
        let stream = self.cursor.stream();
        if let Some(names) = &mut steps.names {
            names.name_tasks(batch, stream, &mut self.running_task);
        }
        if let Some(selection) = &mut steps.selection {
            selection.select(batch, stream, &mut self.last_event);
        }
    }

    /// Returns the size of the block that it has read.
    fn read_block(
        &mut self,
        steps: &mut Steps<'t>,
        criteria: &Criteria,
        loader: &mut Loader,
    ) -> Result<usize> {
        let block = self.cursor.next_block;
        // Beyond the stretch only the stacks of its last event are of interest.
        let is_in_stretch = |(block, _): &(usize, Batch<'_>)| self.stretch.blocks.contains(block);
        if block >= self.stretch.blocks.end && !self.selected.iter().any(is_in_stretch) {
            self.has_read_all = true;
            return Ok(0);
        }
        let stream = self.cursor.stream();
        let Some(mut batch) = loader.load(&mut self.cursor)? else {
            self.has_read_all = true;
            let mut batch = Batch::default();
            batch.block = block as u32;
            self.gaps
                .finish(&mut batch, stream.dropped_events, &criteria.window());
            self.selected.push_back((block, batch));
            return Ok(0);
        };
        self.gaps.mark_gaps(&mut batch, &criteria.window());
        if let Some(cut) = &mut self.stretch.cut
            && cut.find_borders(block, &batch.rows)?
        {
            self.stretch.blocks.end = self.stretch.blocks.end.min(block + 1);
        }
        self.name_and_select(&mut batch, steps);
        if batch.len() > 0 {
            self.selected.push_back((block, batch));
        } else {
            loader.recycle(batch);
        }
        Ok(stream.blocks.size(block))
    }
}

/// The last block before `end` that has an event which is no stack record, or else the first block.
fn last_block_with_event(
    recording: &Recording,
    stream: usize,
    end: usize,
    uses_cache: bool,
) -> usize {
    let is_stack = |record: &Record| {
        let format = recording.catalog.by_id(record.format_id);
        format.description.stack_kind().is_some()
    };
    let mut peeker = Peeker::new(recording.budget);
    peeker.uses_cache = uses_cache;
    let has_event = |&block: &usize| {
        let batch = peeker.peek(&recording.streams[stream], block);
        batch.is_some_and(|batch| !batch.events().all(is_stack))
    };
    (0..end).rev().find(has_event).unwrap_or(0)
}
