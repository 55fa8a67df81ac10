//! The seam between a live input and a scan. It holds back what has come until its order is known.
//!
//! A scan of a live trace goes in *rounds*. Each has all the rows before a horizon, and is merged by itself.
//! A stream that has more to be read bounds the horizon by its last row. One that is drained can only be waited
//! for: a delay after some time has been seen on any CPU, nothing earlier is expected any more.
#![cfg_attr(not(all(feature = "live", target_os = "linux")), expect(dead_code))]

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::columns::Batch;
use super::gaps::GapFinder;
use super::recording::Recording;
use crate::base::error::Result;
use crate::format::description::Description;

/// A stream is read on until it holds this many bytes.
const ENOUGH_BYTES: usize = 256 << 10;
/// While a silent stream is waited for, the others are read on until they hold this many in all.
const MOST_BYTES: usize = 64 << 20;

/// All that a live input has to provide.
pub(crate) trait Feed: Send {
    /// Adds what has come for the streams that are wanted. It does not wait.
    fn read(&mut self, intake: &mut Intake<'_>) -> Result<()>;

    /// Waits until a drained stream may have more, or at most for `longest`.
    fn wait(&mut self, longest: Option<Duration>) -> Result<()>;

    /// Names the tasks that have been made or renamed since the trace's table was read.
    fn name_tasks(&mut self, _batch: &mut Batch<'_>, _recording: &Recording) {}

    /// For an input whose formats come with its events: waits until it has more, and returns all.
    fn await_formats(&mut self) -> Result<Option<Vec<Description>>> {
        Ok(None)
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Supply {
    /// There may be more to read at once.
    #[default]
    More,
    Drained,
    Ended,
}

/// What has been read of one stream and not yet been released.
#[derive(Default)]
struct Held {
    /// None is empty.
    batches: VecDeque<Batch<'static>>,
    bytes: usize,
    last_time: u64,
    supply: Supply,
    gaps: GapFinder,
    block_count: u32,
}

/// Where a feed puts what it has read.
pub(crate) struct Intake<'i> {
    pub(crate) recording: &'i Recording,
    held: &'i mut [Held],
    chosen: &'i [bool],
    wanted: Vec<bool>,
    has_news: bool,
    /// No row from this time on is released yet.
    pub(crate) hold_from: u64,
}

impl Intake<'_> {
    /// Whether the scan reads a stream at all.
    pub(crate) fn is_chosen(&self, stream: usize) -> bool {
        self.chosen[stream]
    }

    /// Whether it is to be read now.
    pub(crate) fn wants(&self, stream: usize) -> bool {
        self.wanted[stream]
    }

    /// Takes a batch as [`Blocks::read`](super::Blocks::read) gives one.
    pub(crate) fn add(&mut self, stream: usize, mut batch: Batch<'static>) {
        self.recording.streams[stream]
            .correction
            .correct(&mut batch.rows);
        self.held[stream]
            .gaps
            .mark_gaps(&mut batch, &(0..=u64::MAX));
        self.keep(stream, batch);
    }

    pub(crate) fn set_supply(&mut self, stream: usize, supply: Supply) {
        let held = &mut self.held[stream];
        if std::mem::replace(&mut held.supply, supply) != Supply::Ended && supply == Supply::Ended {
            let mut last = Batch::default();
            held.gaps.finish(&mut last, 0, &(0..=u64::MAX));
            self.keep(stream, last);
        }
    }

    fn keep(&mut self, stream: usize, mut batch: Batch<'static>) {
        self.has_news = true;
        let held = &mut self.held[stream];
        let Some(last) = batch.rows.records.last() else {
            return;
        };
        held.last_time = held.last_time.max(last.time);
        held.bytes += weight(&batch);
        batch.block = held.block_count;
        held.block_count = held.block_count.wrapping_add(1);
        held.batches.push_back(batch);
    }
}

/// About the memory that it takes.
fn weight(batch: &Batch<'_>) -> usize {
    batch.bytes.len() + 256
}

pub(crate) enum Round {
    /// Each batch with its stream. Those of one stream are in order.
    Rows(Vec<(usize, Batch<'static>)>),
    NotYet,
    End,
}

pub(crate) struct Rounds {
    pub(crate) feed: Box<dyn Feed>,
    delay: Duration,
    held: Vec<Held>,
    /// When the latest time of any row has grown, and to what.
    sightings: VecDeque<(Instant, u64)>,
    /// All times before this were seen a delay ago.
    settled: u64,
    /// That of the last attempt.
    horizon: u64,
    /// The latest time of an event that has been released.
    released: u64,
}

impl Rounds {
    pub(crate) fn new(feed: Box<dyn Feed>, streams: usize, delay: Duration) -> Rounds {
        Rounds {
            feed,
            delay,
            held: (0..streams).map(|_| Held::default()).collect(),
            sightings: VecDeque::new(),
            settled: 0,
            horizon: 0,
            released: 0,
        }
    }

    /// The next round of the streams that are `chosen`. It waits for that at most once, and no longer than `longest`.
    pub(crate) fn next(
        &mut self,
        recording: &Recording,
        chosen: &[bool],
        longest: Option<Duration>,
    ) -> Result<Round> {
        let (mut is_held_up, mut has_waited) = (false, false);
        loop {
            let has_news = self.read(recording, chosen, is_held_up)?;
            let rows = self.release(recording);
            if !rows.is_empty() {
                return Ok(Round::Rows(rows));
            } else if self.horizon == u64::MAX {
                return Ok(Round::End);
            } else if !std::mem::replace(&mut is_held_up, true) || has_news {
                continue;
            } else if std::mem::replace(&mut has_waited, true) {
                return Ok(Round::NotYet);
            }
            let settles = self
                .sightings
                .front()
                .map(|(seen, _)| self.delay.saturating_sub(seen.elapsed()));
            self.feed.wait(settles.into_iter().chain(longest).min())?;
        }
    }

    /// Reads once, and finds the horizon. Returns whether anything has come.
    fn read(&mut self, recording: &Recording, chosen: &[bool], is_held_up: bool) -> Result<bool> {
        // What has been written before the reading is surely read by it.
        let before = Instant::now();
        let has_room =
            is_held_up && self.held.iter().map(|held| held.bytes).sum::<usize>() < MOST_BYTES;
        let mut wanted = Vec::with_capacity(chosen.len());
        for (held, &is_chosen) in self.held.iter_mut().zip(chosen) {
            let is_open = is_chosen && held.supply != Supply::Ended;
            wanted.push(
                is_open
                    && (has_room || held.bytes < ENOUGH_BYTES || held.last_time <= self.horizon),
            );
            if is_open {
                held.supply = Supply::More;
            }
        }
        let mut intake = Intake {
            recording,
            held: &mut self.held,
            chosen,
            wanted,
            has_news: false,
            hold_from: u64::MAX,
        };
        self.feed.read(&mut intake)?;
        let Intake {
            has_news,
            hold_from,
            ..
        } = intake;
        if has_news {
            let latest = self
                .held
                .iter()
                .map(|held| held.last_time)
                .max()
                .unwrap_or(0);
            self.sightings.push_back((Instant::now(), latest));
        }
        while let Some(&(seen, latest)) = self.sightings.front()
            && before.saturating_duration_since(seen) >= self.delay
        {
            self.settled = latest.saturating_add(1).min(u64::MAX - 1);
            self.sightings.pop_front();
        }
        let bound = |(held, &is_chosen): (&Held, &bool)| match held.supply {
            _ if !is_chosen => u64::MAX,
            Supply::More => held.last_time.min(u64::MAX - 1),
            Supply::Drained => held.last_time.max(self.settled).min(u64::MAX - 1),
            Supply::Ended => u64::MAX,
        };
        self.horizon = self
            .held
            .iter()
            .zip(chosen)
            .map(bound)
            .fold(hold_from, u64::min);
        Ok(has_news)
    }

    /// Takes out the rows before the horizon.
    fn release(&mut self, recording: &Recording) -> Vec<(usize, Batch<'static>)> {
        let mut rows = Vec::new();
        for (stream, held) in self.held.iter_mut().enumerate() {
            let mut follows_release = false;
            while let Some(batch) = held.batches.front_mut() {
                let count = count_due(batch, self.horizon, follows_release, recording);
                if count == batch.len() {
                    held.bytes -= weight(batch);
                    rows.extend(held.batches.pop_front().map(|batch| (stream, batch)));
                    follows_release = true;
                    continue;
                } else if count > 0 {
                    let mut due = Batch::default();
                    due.copy_from(batch);
                    due.rows.keep(0..count);
                    batch.rows.keep(count..batch.len());
                    rows.push((stream, due));
                }
                break;
            }
        }
        let earlier = self.released;
        for (_, batch) in &mut rows {
            mark_late_events(batch, earlier);
            self.released = batch
                .events()
                .next_back()
                .map_or(0, |last| last.time)
                .max(self.released);
        }
        rows
    }
}

/// How many of a batch's first rows are due. A stack record goes with the event before it.
fn count_due(
    batch: &Batch<'_>,
    horizon: u64,
    follows_release: bool,
    recording: &Recording,
) -> usize {
    let records = &batch.rows.records;
    let is_due = |time: u64| time < horizon || horizon == u64::MAX;
    let count = match records.last() {
        Some(last) if is_due(last.time) => records.len(),
        _ => records
            .iter()
            .take_while(|record| is_due(record.time))
            .count(),
    };
    let is_stack = |id| {
        recording
            .catalog
            .by_id(id)
            .description
            .stack_kind()
            .is_some()
    };
    let stacks = records[count..]
        .iter()
        .take_while(|record| is_stack(record.format_id));
    count
        + if count > 0 || follows_release {
            stacks.count()
        } else {
            0
        }
}

fn mark_late_events(batch: &mut Batch<'_>, released: u64) {
    for row in 0..batch.len() {
        let record = batch.rows.records[row];
        if record.is_event() && record.time >= released {
            break;
        } else if record.is_event() {
            batch.details_mut(row).is_late = true;
        }
    }
}
