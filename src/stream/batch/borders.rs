//! Chooses where a scan is cut into slices. The choice depends on the file alone.
//!
//! Every stream is sampled at one block in several, and the samples of all streams are passed in the
//! order of time. When enough bytes lie behind, the next sample's time is a border. One thread does
//! that. Finding each stream's [lead-in](super::cut) between two samples is left to any other.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::columns::Batch;
use super::cut::not_sliceable;
use super::recording::Recording;
use super::stream::Stream;
use super::stretch::Stretch;
use crate::base::compression::Decompressor;
use crate::base::error::Result;
use crate::base::limits::Budget;

/// A block, and the time by which it has had its first event that is no stack record.
#[derive(Clone, Copy)]
struct Sample {
    block: usize,
    time: u64,
    /// That of the last event that was decoded with it.
    last_time: u64,
}

/// The two samples of a stream between which a border lies.
#[derive(Clone, Copy)]
struct Bracket<'t> {
    recording: &'t Recording,
    stream: &'t Stream,
    first_block: usize,
    end_block: usize,
    before: Option<Sample>,
    after: Option<Sample>,
}

/// A border whose lead-ins are yet to be found.
pub(crate) struct RoughBorder<'t> {
    time: u64,
    brackets: Vec<Bracket<'t>>,
}

pub(crate) struct Borders<'t> {
    brackets: Vec<Bracket<'t>>,
    /// Each stream that has a sample left, after that sample's time.
    upcoming: BinaryHeap<Reverse<(u64, usize)>>,
    latest_time: u64,
    slice_size: usize,
    blocks_per_sample: usize,
    /// No slice would exceed the limit that holds for them all together, so that is counted here.
    budget: Budget,
    sampler: Sampler<'t>,
}

impl<'t> Borders<'t> {
    /// `row_size` is the size of one block of every stream together.
    pub(crate) fn new(
        recordings: &[&'t Recording],
        stretches: &[Stretch],
        slice_size: usize,
        row_size: usize,
    ) -> Borders<'t> {
        let budgets = recordings.iter().map(|recording| recording.budget);
        let mut borders = Borders {
            brackets: Vec::new(),
            upcoming: BinaryHeap::new(),
            latest_time: 0,
            slice_size,
            blocks_per_sample: (slice_size / row_size.max(1)).max(1),
            budget: budgets.fold(Budget::default(), Budget::plus),
            sampler: Sampler::default(),
        };
        for (index, stretch) in stretches.iter().enumerate() {
            let recording = recordings[stretch.recording];
            borders.brackets.push(Bracket {
                recording,
                stream: &recording.streams[stretch.stream],
                first_block: stretch.blocks.start,
                end_block: stretch.blocks.end,
                before: None,
                after: None,
            });
            // Each stream starts as if its first sample were due at once.
            borders.upcoming.push(Reverse((0, index)));
        }
        borders
    }

    /// Moves a stream on to its next sample, and returns the bytes up to there.
    fn pass_sample(&mut self, index: usize) -> Result<usize> {
        let bracket = &mut self.brackets[index];
        bracket.before = bracket.after.take();
        let (first, due) = match bracket.before {
            Some(passed) => (passed.block + 1, passed.block + self.blocks_per_sample),
            None => (bracket.first_block, bracket.first_block),
        };
        let blocks = &bracket.stream.blocks;
        let mut bytes = 0;
        for block in first..bracket.end_block {
            let Some(decompressed) = blocks.decompressed_size(block) else {
                break;
            };
            if self.budget.spend(decompressed as u64, "").is_err() {
                return Err(not_sliceable("together they exceed a limit"));
            }
            bytes += blocks.size(block);
            let is_last =
                block + 1 == bracket.end_block || blocks.decompressed_size(block + 1).is_none();
            if (block >= due || is_last)
                && let Some(sample) = self.sampler.sample(bracket, block)
            {
                bracket.after = Some(sample);
                self.upcoming.push(Reverse((sample.time, index)));
                break;
            }
        }
        Ok(bytes)
    }
}

impl<'t> Iterator for Borders<'t> {
    type Item = Result<RoughBorder<'t>>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut bytes = 0;
        loop {
            let &Reverse((time, index)) = self.upcoming.peek()?;
            if bytes >= self.slice_size && time > self.latest_time {
                let brackets = self.brackets.clone();
                return Some(Ok(RoughBorder { time, brackets }));
            }
            self.upcoming.pop();
            self.latest_time = self.latest_time.max(time);
            let has_started = self.brackets[index].after.is_some();
            match self.pass_sample(index) {
                Ok(passed) if has_started => bytes += passed,
                Ok(_) => {}
                Err(error) => {
                    self.upcoming.clear();
                    return Some(Err(error));
                }
            }
        }
    }
}

impl RoughBorder<'_> {
    /// The border's time, and the lead-in of each stream.
    pub(crate) fn settle(self) -> (u64, Vec<usize>) {
        let mut sampler = Sampler::default();
        let lead_in = |bracket| sampler.last_block_before(self.time, bracket);
        (self.time, self.brackets.iter().map(lead_in).collect())
    }
}

#[derive(Default)]
struct Sampler<'t> {
    decompressor: Decompressor,
    batch: Batch<'t>,
}

impl<'t> Sampler<'t> {
    /// `None` if the start of the block has no such event.
    fn sample(&mut self, bracket: &Bracket<'t>, block: usize) -> Option<Sample> {
        let batch = &mut self.batch;
        bracket
            .stream
            .load_start(block, &mut self.decompressor, batch);
        let records = &batch.rows.records;
        let mut time = 0;
        for row in (0..records.len()).filter(|&row| records[row].is_event()) {
            time = time.max(records[row].time);
            let format = bracket.recording.catalog.by_id(records[row].format_id);
            if format.description.stack_kind().is_none() {
                return Some(Sample {
                    block,
                    time,
                    last_time: batch.events().next_back()?.time,
                });
            }
        }
        None
    }

    /// Any block with an event before `time` would do, but a later one leaves less to read twice.
    /// Events come at a fairly steady rate, so interpolation finds it in a step or two.
    fn last_block_before(&mut self, time: u64, bracket: &Bracket<'t>) -> usize {
        let Some(mut before) = bracket.before else {
            return bracket.first_block;
        };
        let mut after = bracket.after.unwrap_or(before);
        while before.block + 1 < after.block && before.last_time < time {
            let share = (time - before.time) as f64 / (after.time - before.time) as f64;
            let guess = before.block + (share * (after.block - before.block) as f64) as usize;
            let block = guess.clamp(before.block + 1, after.block - 1);
            match self.sample(bracket, block) {
                Some(sample) if sample.time < time => before = sample,
                Some(sample) => after = sample,
                None => after.block = block,
            }
        }
        before.block
    }
}
