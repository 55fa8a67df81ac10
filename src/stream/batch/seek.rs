//! Finds the blocks of a stream that hold a window of time.
//!
//! A search is right only where time rises. So it looks at whole blocks and never at one page's
//! time, and holds each block that it looks at against all the others: the stream's ends, samples
//! between them, those of the binary search, and the neighbours of the result. If any two disagree,
//! the whole stream is read.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::{Mutex, OnceLock, PoisonError};

use super::columns::Batch;
use super::peek::Peeker;
use super::stream::Stream;
use crate::base::limits::Budget;

/// One block in this many is sampled.
const BLOCKS_PER_SAMPLE: usize = 100;
/// A small trace gets this many samples in all, or is looked at whole.
const LEAST_SAMPLES: usize = 64;
const LEAST_SAMPLES_PER_STREAM: usize = 4;

pub(crate) const WHOLE_STREAM: Range<usize> = 0..usize::MAX;

/// The raw times of a block's first and last event.
#[derive(Clone, Copy)]
struct BlockTimes {
    first: u64,
    last: u64,
    is_ordered: bool,
}

/// By block, for those that have been looked at. It is `None` for one without readable events.
type Probes = BTreeMap<usize, Option<BlockTimes>>;

/// What is known of each of a trace's streams: the samples that are taken when it is first searched,
/// and the blocks that searches have looked at since.
pub(super) struct Samples {
    by_stream: Box<[Mutex<Probes>]>,
    /// The distance between samples, in blocks.
    spacing: OnceLock<usize>,
}

impl Samples {
    pub(super) fn new(streams: usize) -> Samples {
        Samples {
            by_stream: (0..streams).map(|_| Mutex::default()).collect(),
            spacing: OnceLock::new(),
        }
    }
}

/// Searches the streams of one trace.
pub(crate) struct Seeker<'t> {
    streams: &'t [Stream],
    samples: &'t Samples,
    peeker: Peeker<'t>,
}

impl<'t> Seeker<'t> {
    pub(super) fn new(streams: &'t [Stream], samples: &'t Samples, budget: Budget) -> Seeker<'t> {
        Seeker {
            streams,
            samples,
            peeker: Peeker::new(budget),
        }
    }

    /// The times of a stream's first and last event.
    pub(super) fn span(&mut self, stream: usize) -> Option<(u64, u64)> {
        let stream = &self.streams[stream];
        let mut search = Search {
            stream,
            peeker: &mut self.peeker,
            probes: Probes::new(),
        };
        let (first, last) = search.raw_span()?;
        Some((
            stream.correction.apply(first),
            stream.correction.apply(last),
        ))
    }

    /// The blocks that can hold events in `window`. They start with an event before the window and
    /// end with one after it, if the stream has such, so every gap that overlaps it is among them.
    pub(crate) fn blocks_for(
        &mut self,
        stream: usize,
        window: &RangeInclusive<u64>,
    ) -> Range<usize> {
        self.search(stream, |search| search.find(window))
            .flatten()
            .unwrap_or(WHOLE_STREAM)
    }

    /// Whether time rises through all that is known of a stream.
    pub(crate) fn seems_ordered(&mut self, stream: usize) -> bool {
        let is_ordered = |search: &mut Search<'_, 't>| {
            let correction = &search.stream.correction;
            let never_wraps = search
                .raw_span()
                .is_none_or(|(first, last)| correction.bounds(first, last).is_some());
            // A guest's correction may step back where raw time rises.
            search.is_ordered() && never_wraps && correction.samples.len() <= 1
        };
        self.search(stream, is_ordered).unwrap_or(false)
    }

    /// `None` if the input knows that time steps back.
    fn search<T>(
        &mut self,
        index: usize,
        look: impl FnOnce(&mut Search<'_, 't>) -> T,
    ) -> Option<T> {
        let stream = &self.streams[index];
        let is_ordered = stream.blocks.is_ordered();
        if is_ordered == Some(false) {
            return None;
        }
        let mut known = self.samples.by_stream[index]
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let mut search = Search {
            stream,
            peeker: &mut self.peeker,
            probes: std::mem::take(&mut *known),
        };
        if search.probes.is_empty() && is_ordered.is_none() {
            search.take_samples(*self.samples.spacing.get_or_init(|| {
                let blocks: usize = self
                    .streams
                    .iter()
                    .map(|stream| stream.blocks.count())
                    .sum();
                (blocks / LEAST_SAMPLES).clamp(1, BLOCKS_PER_SAMPLE)
            }));
        }
        let found = look(&mut search);
        // What a spent budget has hidden must not be remembered as empty.
        if !search.peeker.is_spent {
            *known = search.probes;
        }
        Some(found)
    }
}

struct Search<'s, 't> {
    stream: &'t Stream,
    peeker: &'s mut Peeker<'t>,
    probes: Probes,
}

impl Search<'_, '_> {
    fn probe(&mut self, block: usize) -> Option<BlockTimes> {
        let look = || self.peeker.peek(self.stream, block).and_then(times_of);
        *self.probes.entry(block).or_insert_with(look)
    }

    /// The first of `blocks` that has events.
    fn first_with_events(
        &mut self,
        mut blocks: impl Iterator<Item = usize>,
    ) -> Option<(usize, BlockTimes)> {
        blocks.find_map(|block| Some((block, self.probe(block)?)))
    }

    fn raw_span(&mut self) -> Option<(u64, u64)> {
        let blocks = 0..self.stream.blocks.count();
        let (_, first) = self.first_with_events(blocks.clone())?;
        let (_, last) = self.first_with_events(blocks.rev())?;
        Some((first.first, last.last))
    }

    fn take_samples(&mut self, spacing: usize) {
        let count = self.stream.blocks.count();
        let spacing = if self.stream.blocks.is_slow() {
            count
        } else {
            spacing
        };
        let spacing = spacing.min(count / LEAST_SAMPLES_PER_STREAM).max(1);
        for block in (0..count).step_by(spacing) {
            self.probe(block);
        }
        self.raw_span();
    }

    /// Whether time rises through all the blocks that have been looked at.
    fn is_ordered(&self) -> bool {
        let blocks = || self.probes.values().flatten();
        blocks().all(|block| block.is_ordered)
            && blocks()
                .flat_map(|block| [block.first, block.last])
                .is_sorted()
    }

    /// `None` if the stream cannot be searched.
    fn find(&mut self, window: &RangeInclusive<u64>) -> Option<Range<usize>> {
        let (first, last) = self.raw_span()?;
        let correction = &self.stream.correction;
        if !self.is_ordered() || correction.bounds(first, last).is_none() {
            return None;
        }
        // A guest's correction can step back where raw time rises, so these ask about all the times
        // up to a block's first event, and about all from its last event on.
        let starts_before = |block: BlockTimes| {
            correction
                .bounds(first, block.first)
                .is_some_and(|(_, greatest)| greatest < *window.start())
        };
        let ends_after = |block: BlockTimes| {
            correction
                .bounds(block.last, last)
                .is_some_and(|(least, _)| least > *window.end())
        };
        let (start, _) = self.border(*window.start(), starts_before);
        let (_, end) = self.border(*window.end(), |block| !ends_after(block));

        // Each end rests on one event's time, and the block beyond it must bear that out.
        if let Some(start) = start {
            self.first_with_events((0..start).rev());
        }
        let beyond =
            end.and_then(|end| self.first_with_events(end + 1..self.stream.blocks.count()));
        let end = match end {
            Some(end) if beyond.is_some() => end + 1,
            _ => usize::MAX,
        };
        self.is_ordered().then(|| start.unwrap_or(0)..end)
    }

    /// The last block with events for which `is_early` holds, and the first for which it does not. They are near `time`.
    fn border(
        &mut self,
        time: u64,
        is_early: impl Fn(BlockTimes) -> bool,
    ) -> (Option<usize>, Option<usize>) {
        let known = || {
            self.probes
                .iter()
                .filter_map(|(&block, &times)| Some((block, is_early(times?))))
        };
        let mut late = known()
            .find(|&(_, is_early)| !is_early)
            .map(|(block, _)| block);
        let mut early = known()
            .take_while(|&(_, is_early)| is_early)
            .last()
            .map(|(block, _)| block);
        let mut open =
            early.map_or(0, |early| early + 1)..late.unwrap_or(self.stream.blocks.count());
        let mut steps = 0;
        while !open.is_empty() {
            // A guess mostly saves reads. Halving now and then bounds what a bad one costs.
            steps += 1;
            let guesses = self.stream.blocks.is_slow() && steps % 3 != 0;
            let share = early
                .zip(late)
                .filter(|_| guesses)
                .and_then(|ends| self.share_before(time, ends));
            let skipped =
                share.map_or(open.len() / 2, |share| (open.len() as f64 * share) as usize);
            let middle = open.start + skipped.min(open.len() - 1);
            match self.first_with_events(middle..open.end) {
                Some((block, times)) if is_early(times) => {
                    early = Some(block);
                    open.start = block + 1;
                }
                Some((block, _)) => {
                    late = Some(block);
                    open.end = middle;
                }
                None => open.end = middle,
            }
        }
        (early, late)
    }

    /// Which share of the time between two known blocks is before `time`.
    fn share_before(&self, time: u64, (early, late): (usize, usize)) -> Option<f64> {
        let correction = &self.stream.correction;
        let start = correction.apply(self.probes[&early]?.last);
        let end = correction.apply(self.probes[&late]?.first);
        (start < end).then(|| time.saturating_sub(start) as f64 / (end - start) as f64)
    }
}

fn times_of(batch: &Batch<'_>) -> Option<BlockTimes> {
    let rows = &batch.rows;
    let raw_times = || {
        let events = rows
            .records
            .iter()
            .enumerate()
            .filter(|(_, record)| record.is_event());
        events.map(|(row, record)| rows.raw_times.get(row).copied().unwrap_or(record.time))
    };
    Some(BlockTimes {
        first: raw_times().next()?,
        last: raw_times().next_back()?,
        is_ordered: raw_times().is_sorted(),
    })
}
