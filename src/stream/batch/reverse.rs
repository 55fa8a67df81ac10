//! Reads a stream backwards.
//!
//! The steps of a scan work only forwards. So this takes a few blocks at a time from the end, reads
//! them forwards as any part of a split scan is read, and turns the batches around. Their keys are
//! inverted, so that the same merge takes the latest event first.

use std::ops::Range;

use super::columns::{Batch, Mark, Record};
use super::reader::Readers;
use super::stretch::Stretch;
use crate::base::error::Result;

/// Each group also reads the block before it, so larger groups waste less. The first are small,
/// since many scans want only a few events.
const MOST_BLOCKS_PER_GROUP: usize = 16;
/// For all streams together.
const MOST_BLOCKS_HELD: usize = 256;

/// The backward reading of one stretch.
pub(crate) struct Reverse<'t> {
    /// The reader's position among the scan's.
    reader: usize,
    whole: Stretch,
    /// The blocks that are yet to be read.
    rest: Range<usize>,
    group_size: usize,
    /// The batches of the last group, turned around. The last is next.
    ready: Vec<Batch<'t>>,
    keys: Keys,
}

/// A row's key is the greatest time in its stream so far, which depends on all blocks before it.
enum Keys {
    /// Time rises, so the block just before is enough to know.
    Local,
    /// They have to be found by reading the stretch forwards first.
    Unknown,
    /// Each block that has rows, with the greatest key up to its end.
    Known(Vec<(u32, u64)>),
}

impl<'t> Reverse<'t> {
    pub(crate) fn new(readers: &Readers<'t>, reader: usize, is_ordered: bool) -> Reverse<'t> {
        let whole = readers.stretch(reader).clone();
        Reverse {
            reader,
            rest: whole.blocks.clone(),
            whole,
            group_size: 1,
            ready: Vec::new(),
            keys: if is_ordered {
                Keys::Local
            } else {
                Keys::Unknown
            },
        }
    }

    pub(crate) fn reader(&self) -> usize {
        self.reader
    }

    pub(crate) fn next_batch(&mut self, readers: &mut Readers<'t>) -> Result<Option<Batch<'t>>> {
        if let Keys::Unknown = self.keys {
            self.keys = Keys::Known(self.find_keys(readers)?);
        }
        while self.ready.is_empty() && !self.rest.is_empty() {
            self.read_group(readers)?;
        }
        Ok(self.ready.pop())
    }

    fn find_keys(&self, readers: &mut Readers<'t>) -> Result<Vec<(u32, u64)>> {
        let mut keys = Vec::new();
        let mut greatest = 0;
        while let Some(mut batch) = readers.next_batch(self.reader)? {
            greatest = batch.rows.make_keys_rise(greatest);
            keys.push((batch.block, greatest));
            readers.recycle(batch);
        }
        Ok(keys)
    }

    fn read_group(&mut self, readers: &mut Readers<'t>) -> Result<()> {
        let (_, stream) = readers.origin(self.reader);
        let end = self.rest.end.min(stream.blocks.count());
        let start = end.saturating_sub(self.group_size).max(self.rest.start);
        let group = Stretch {
            blocks: start..self.rest.end,
            continues_another: self.whole.continues_another || start > self.whole.blocks.start,
            ..self.whole
        };
        readers.restart(self.reader, group, self.group_size <= 2);
        self.rest.end = start;
        // Unusually large chunks are taken one by one.
        let is_large = stream.blocks.decompressed_size(start) > Some(1 << 20);
        let most = if is_large {
            1
        } else {
            (MOST_BLOCKS_HELD / readers.len()).clamp(1, MOST_BLOCKS_PER_GROUP)
        };
        self.group_size = most.min(2 * self.group_size);

        let mut greatest = None;
        while let Some(mut batch) = readers.next_batch(self.reader)? {
            let before = greatest.unwrap_or_else(|| self.greatest_key_before(start, readers));
            greatest = Some(batch.rows.make_keys_rise(before));
            turn_around(&mut batch);
            self.ready.push(batch);
        }
        Ok(())
    }

    fn greatest_key_before(&self, block: usize, readers: &Readers<'t>) -> u64 {
        let Keys::Known(keys) = &self.keys else {
            return readers.greatest_key_before(self.reader);
        };
        let earlier = keys.partition_point(|&(other, _)| (other as usize) < block);
        keys[..earlier].last().map_or(0, |&(_, key)| key)
    }
}

fn turn_around(batch: &mut Batch<'_>) {
    let source = std::mem::take(&mut batch.rows);
    let with_mark = |record: &Record, mark: Mark| Record {
        format_id: mark as u32,
        ..*record
    };
    // A gap without an end has begun before a backward scan starts.
    for (row, record) in source.records.iter().enumerate() {
        if record.mark() == Some(Mark::GapBegins) && batch.gap(record).end.is_none() {
            batch.rows.push_like(*record, &source, row);
        }
    }
    batch.rows.sort_keys.fill(u64::MAX);
    batch.rows.records.reserve(source.records.len());
    for (row, record) in source.records.iter().enumerate().rev() {
        let turned = match record.mark() {
            Some(Mark::GapBegins) => with_mark(record, Mark::GapEnds),
            Some(Mark::GapEnds) => with_mark(record, Mark::GapBegins),
            _ => *record,
        };
        batch.rows.push_like(turned, &source, row);
    }
    for key in &mut batch.rows.sort_keys {
        *key = !*key;
    }
}
