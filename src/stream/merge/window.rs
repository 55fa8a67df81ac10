//! Cuts the streams into windows of time, and orders one window at a time.
//!
//! The rule is trace-cmd's: take the stream whose next event is earliest, and of equal times the
//! stream with the lowest number. A stream is never reordered, even where its time steps back.
//!
//! That is the same as sorting by a row's *key* and then its stream, where the key is the greatest
//! time in the stream so far. Keys only rise, so no row that is yet to be read can come before the
//! last row read from its stream. The earliest of those last rows is the window's border:
//!
//! ```text
//! stream 0   x  x    x  x |  x    x
//! stream 1    x   x    x  x                  <- its batch ends first, and it is read next
//! stream 2  x    x  x     | x   x    x
//!           `-- window ---'
//! ```

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::runs::Runs;
use crate::base::error::Result;
use crate::stream::batch::{Batch, Record, Rows};

/// A window costs some work for every stream. Reading one batch for this many streams before each
/// window keeps that small beside the work for the events.
const STREAMS_PER_NEW_BATCH: usize = 4;
const LEAST_NEW_BATCHES: usize = 2;

/// Where the merge gets batches from.
pub(crate) trait Source<'t> {
    /// What the owner of the merge wants to have at hand for each batch.
    type Label;

    /// A stream's next batch, which is not empty.
    fn next_batch(&mut self, stream: usize) -> Result<Option<(Batch<'t>, Self::Label)>>;

    fn recycle(&mut self, batch: Batch<'t>);

    /// For a merge [in rounds](Merge::in_rounds): waits until the streams have batches again. Returns false at the end.
    fn next_round(&mut self) -> Result<bool> {
        Ok(false)
    }
}

/// A batch that has rows in this window or in later ones.
pub(crate) struct Part<'t, Label> {
    pub(crate) batch: Batch<'t>,
    pub(crate) label: Label,
    stream: usize,
    /// Those in this window.
    rows: Range<usize>,
}

pub(crate) struct Merge<'t, Label> {
    /// By stream, and then in the order of reading.
    parts: Vec<Part<'t, Label>>,
    /// Each stream that has not ended, after the key of its last row so far.
    frontier: BinaryHeap<Reverse<(u64, usize)>>,
    batches_per_window: usize,
    /// False if the streams are not merged at all.
    is_ordered: bool,
    /// If it goes in rounds, the number of streams.
    streams_in_rounds: Option<usize>,
    /// The window's rows in order. Each is a word of a key, a position in `parts` and a row, from
    /// the highest bits down, so comparing two words is the whole rule.
    order: Runs,
    row_bits: u32,
    part_mask: u64,
}

impl<'t, Label> Merge<'t, Label> {
    pub(crate) fn new(streams: usize) -> Self {
        Merge {
            parts: Vec::new(),
            frontier: (0..streams).map(|stream| Reverse((0, stream))).collect(),
            batches_per_window: (streams / STREAMS_PER_NEW_BATCH).max(LEAST_NEW_BATCHES),
            is_ordered: true,
            streams_in_rounds: None,
            order: Runs::default(),
            row_bits: 0,
            part_mask: 0,
        }
    }

    /// A merge whose first window has everything.
    pub(crate) fn all_at_once(streams: usize) -> Self {
        Merge {
            batches_per_window: usize::MAX,
            ..Merge::new(streams)
        }
    }

    /// Gives each stream whole, a batch for a window, and then the next stream.
    pub(crate) fn one_after_another(streams: usize) -> Self {
        Merge {
            batches_per_window: 1,
            is_ordered: false,
            ..Merge::new(streams)
        }
    }

    /// A merge of which each window has all that the streams have at the time.
    pub(crate) fn in_rounds(streams: usize) -> Self {
        Merge {
            streams_in_rounds: Some(streams),
            ..Merge::new(0)
        }
    }

    /// The number of rows in the window.
    pub(crate) fn len(&self) -> usize {
        self.parts.iter().map(|part| part.rows.len()).sum()
    }

    /// The number of those that are marks.
    pub(crate) fn mark_count(&self) -> usize {
        let with_gaps = self.parts.iter().filter(|part| !part.batch.gaps.is_empty());
        let records = with_gaps.flat_map(|part| &part.batch.rows.records[part.rows.clone()]);
        records.filter(|record| !record.is_event()).count()
    }

    /// The row at a position in the window, or `None` beyond its end.
    #[inline(always)]
    pub(crate) fn get(&self, position: usize) -> Option<(&Part<'t, Label>, usize)> {
        let word = self.order.get(position)?;
        let part = &self.parts[(word >> self.row_bits & self.part_mask) as usize];
        Some((part, (word & ((1 << self.row_bits) - 1)) as usize))
    }

    /// Moves on to the next window, which may be empty. Returns false if there is none.
    pub(crate) fn next_window(
        &mut self,
        source: &mut impl Source<'t, Label = Label>,
    ) -> Result<bool> {
        self.order.clear();
        for used in self
            .parts
            .extract_if(.., |part| part.rows.end == part.batch.len())
        {
            source.recycle(used.batch);
        }
        if let Some(streams) = self.streams_in_rounds {
            return self.next_round(streams, source);
        }
        for _ in 0..self.batches_per_window {
            let Some(Reverse((last_key, stream))) = self.frontier.pop() else {
                break;
            };
            if let Some((mut batch, label)) = source.next_batch(stream)? {
                if !times_are_keys(&batch.rows, last_key) {
                    batch.rows.make_keys_rise(last_key);
                }
                let last_key = batch.rows.sort_key(batch.len() - 1);
                let turn = if self.is_ordered { last_key } else { 0 };
                self.frontier.push(Reverse((turn, stream)));
                self.parts.push(Part {
                    batch,
                    label,
                    stream,
                    rows: 0..0,
                });
            }
        }
        self.parts.sort_by_key(|part| part.stream);
        if let Some(keys) = self.cut_window() {
            self.order_window(keys);
        }
        Ok(!self.parts.is_empty() || !self.frontier.is_empty())
    }

    fn next_round(
        &mut self,
        streams: usize,
        source: &mut impl Source<'t, Label = Label>,
    ) -> Result<bool> {
        if !source.next_round()? {
            return Ok(false);
        }
        for stream in 0..streams {
            let mut last_key = 0;
            while let Some((mut batch, label)) = source.next_batch(stream)? {
                if !times_are_keys(&batch.rows, last_key) {
                    batch.rows.make_keys_rise(last_key);
                }
                last_key = batch.rows.sort_key(batch.len() - 1);
                self.parts.push(Part {
                    batch,
                    label,
                    stream,
                    rows: 0..0,
                });
            }
        }
        if let Some(keys) = self.cut_window() {
            self.order_window(keys);
        }
        Ok(true)
    }

    /// Sets each part's rows, and returns the least and the greatest key among them.
    fn cut_window(&mut self) -> Option<(u64, u64)> {
        let border = self
            .frontier
            .peek()
            .filter(|_| self.is_ordered)
            .map_or((u64::MAX, usize::MAX), |border| border.0);
        let mut keys: Option<(u64, u64)> = None;
        for part in &mut self.parts {
            let rows = &part.batch.rows;
            let start = part.rows.end;
            let is_inside = |key: u64| (key, part.stream) <= border;
            let count = if rows.sort_keys.is_empty() {
                count_while(&rows.records[start..], |record| is_inside(record.time))
            } else {
                rows.sort_keys[start..].partition_point(|&key| is_inside(key))
            };
            part.rows = start..start + count;
            if count > 0 {
                let (first, last) = (rows.sort_key(start), rows.sort_key(start + count - 1));
                let (least, greatest) = keys.unwrap_or((first, last));
                keys = Some((least.min(first), greatest.max(last)));
            }
        }
        keys
    }

    fn order_window(&mut self, (least_key, greatest_key): (u64, u64)) {
        let bits_for = |count: usize| usize::BITS - count.leading_zeros();
        let most_rows = self
            .parts
            .iter()
            .map(|part| part.rows.end)
            .max()
            .unwrap_or(0);
        let part_bits = bits_for(self.parts.len());
        self.row_bits = bits_for(most_rows);
        self.part_mask = (1 << part_bits) - 1;
        let place_bits = part_bits + self.row_bits;
        let first_place = |position: usize| (position as u64) << self.row_bits;

        // A word has room for a key's distance from the least one: some hours of nanoseconds.
        if greatest_key - least_key >= u64::MAX >> place_bits {
            let mut rows = Vec::new();
            for (position, part) in self.parts.iter().enumerate() {
                let keyed = |row: usize| {
                    (
                        part.batch.rows.sort_key(row),
                        first_place(position) + row as u64,
                    )
                };
                rows.extend(part.rows.clone().map(keyed));
            }
            rows.sort_unstable();
            self.order
                .extend_run(rows.into_iter().map(|(_, place)| place));
            self.order.end_run();
        } else {
            for (position, part) in self.parts.iter().enumerate() {
                let word = |(key, row): (u64, usize)| {
                    (key - least_key) << place_bits | (first_place(position) + row as u64)
                };
                let (columns, rows) = (&part.batch.rows, part.rows.clone());
                if columns.sort_keys.is_empty() {
                    let keys = columns.records[rows.clone()]
                        .iter()
                        .map(|record| record.time);
                    self.order.extend_run(keys.zip(rows).map(word));
                } else {
                    let keys = columns.sort_keys[rows.clone()].iter().copied();
                    self.order.extend_run(keys.zip(rows).map(word));
                }
                if self
                    .parts
                    .get(position + 1)
                    .is_none_or(|next| next.stream != part.stream)
                {
                    self.order.end_run();
                }
            }
        }
        self.order.merge();
    }
}

/// Like `partition_point`. The rows are seldom in the cache, where long steps in one direction
/// beat a binary search, because the processor can load them all at once.
fn count_while(records: &[Record], is_inside: impl Fn(&Record) -> bool) -> usize {
    const STEP: usize = 16;
    if records.last().is_none_or(&is_inside) {
        return records.len();
    }
    let mut count = 0;
    while records.get(count + STEP).is_some_and(&is_inside) {
        count += STEP;
    }
    count
        + records[count..]
            .iter()
            .take(STEP)
            .filter(|record| is_inside(record))
            .count()
}

/// Whether the rows' times are their keys, after a row whose key is `last_key`.
fn times_are_keys(rows: &Rows, last_key: u64) -> bool {
    rows.sort_keys.is_empty()
        && rows.records[0].time >= last_key
        && (rows.is_ordered || rows.records.is_sorted_by_key(|record| record.time))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Each stream's times, which it gives in batches of a fixed length.
    struct Times<'a>(Vec<std::slice::Chunks<'a, u64>>);

    impl Source<'static> for Times<'_> {
        type Label = usize;

        fn next_batch(&mut self, stream: usize) -> Result<Option<(Batch<'static>, usize)>> {
            let Some(times) = self.0[stream].next() else {
                return Ok(None);
            };
            let mut batch = Batch::default();
            batch.rows.records.extend(times.iter().map(|&time| Record {
                time,
                ..Record::default()
            }));
            Ok(Some((batch, stream)))
        }

        fn recycle(&mut self, _: Batch<'static>) {}
    }

    fn streams() -> impl Strategy<Value = Vec<Vec<u64>>> {
        let far_apart = (0..8u64, 0..3u64).prop_map(|(high, low)| high << 61 | low);
        let any_time = prop_oneof![0..8u64, any::<u64>(), u64::MAX - 4.., far_apart];
        let rising = prop::collection::vec(0..200u64, 0..60).prop_map(|mut times| {
            times.sort_unstable();
            times
        });
        prop_oneof![
            prop::collection::vec(prop::collection::vec(any_time, 0..8), 0..12),
            prop::collection::vec(rising, 0..30),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..ProptestConfig::default() })]

        #[test]
        fn always_takes_the_earliest_head(streams in streams(), batch_length in 1..40usize) {
            let mut taken = vec![0; streams.len()];
            let mut expected = Vec::new();
            while let Some(head) = (0..streams.len()).filter_map(|n| Some((*streams[n].get(taken[n])?, n))).min() {
                taken[head.1] += 1;
                expected.push(head);
            }

            let mut source = Times(streams.iter().map(|times| times.chunks(batch_length)).collect());
            let mut merge = Merge::new(streams.len());
            let mut order = Vec::new();
            while merge.next_window(&mut source).unwrap() {
                let rows = (0..).map_while(|position| merge.get(position));
                order.extend(rows.map(|(part, row)| (part.batch.rows.records[row].time, part.label)));
            }
            prop_assert_eq!(order, expected);
        }
    }
}
