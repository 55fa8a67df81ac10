//! Finds a time in a stream by binary search over its blocks.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use crate::base::limits::{Budget, Limits};
use crate::file::Stream;
use crate::file::blocks::Blocks;
use crate::file::codec::Unpacker;
use crate::ring::{BATCH, Entry, Page};

/// Random access to the blocks of a stream. Damage makes an answer `None`; a scan that gets there reports it.
pub(super) struct Index<'t, 'u> {
    stream: &'t Stream,
    blocks: Blocks<'t>,
    /// The blocks' offsets, unless they are all of one size.
    chunks: Vec<u64>,
    len: usize,
    probing: &'u mut Probing,
}

/// What the searches of one scan share.
pub(super) struct Probing {
    unpacker: Unpacker,
    budget: Budget,
}

impl Probing {
    pub(super) fn new(budget: Budget) -> Probing {
        // Blocks may be probed more than once.
        Probing {
            unpacker: Unpacker::default(),
            budget: budget.plus(budget),
        }
    }
}

impl<'t, 'u> Index<'t, 'u> {
    pub(super) fn new(
        stream: &'t Stream,
        limits: &Limits,
        probing: &'u mut Probing,
    ) -> Index<'t, 'u> {
        let blocks = Blocks::new(stream, limits);
        let (chunks, len) = if stream.compression.is_some() || !stream.page_starts.is_empty() {
            let chunks: Vec<_> = blocks.clone().flatten().map(|block| block.offset).collect();
            let len = chunks.len();
            (chunks, len)
        } else {
            let size = stream.end.min(stream.bound).saturating_sub(stream.start);
            (
                Vec::new(),
                size.div_ceil(Blocks::plain_block_size(stream) as u64) as usize,
            )
        };
        Index {
            stream,
            blocks,
            chunks,
            len: if stream.fault.is_some() { 0 } else { len },
            probing,
        }
    }

    fn offset(&self, index: usize) -> Option<u64> {
        let plain =
            || self.stream.start + index as u64 * Blocks::plain_block_size(self.stream) as u64;
        (index < self.len).then(|| self.chunks.get(index).copied().unwrap_or_else(plain))
    }

    fn load(&mut self, index: usize) -> Option<Cow<'t, [u8]>> {
        let block = self
            .blocks
            .clone()
            .between(Some(self.offset(index)?), None)
            .next()?
            .ok()?;
        if block.compression.is_some() {
            self.probing
                .budget
                .spend(block.plain_size as u64, "")
                .ok()?;
        }
        block
            .load(&self.stream.source, &mut self.probing.unpacker, Vec::new())
            .ok()
    }

    /// The raw time of a block's first event, or of its last.
    fn time(&mut self, index: usize, last: bool) -> Option<u64> {
        let (pages, layout) = (self.load(index)?, self.stream.layout);
        let mut batch = [Entry::default(); BATCH];
        let time_in_page = |start| {
            let (mut page, mut time) = (Page::open(&pages, start, layout).ok()?, None);
            while (last || time.is_none())
                && let Ok(count @ 1..) = page.decode(&pages, layout, &mut batch)
            {
                time = Some(batch[if last { count - 1 } else { 0 }].timestamp);
            }
            time
        };
        let mut starts = (0..pages.len()).step_by(layout.size);
        if last {
            starts.rev().find_map(time_in_page)
        } else {
            starts.find_map(time_in_page)
        }
    }

    /// The raw times of the first and the last event.
    pub(super) fn span(&mut self) -> Option<(u64, u64)> {
        let first = (0..self.len).find_map(|index| self.time(index, false))?;
        Some((
            first,
            (0..self.len)
                .rev()
                .find_map(|index| self.time(index, true))?,
        ))
    }

    /// The first index from `low` on for which `is_before` is false, if it is true up to some index and false after.
    fn partition(&mut self, mut low: usize, is_before: impl Fn(Option<u64>) -> bool) -> usize {
        let mut high = self.len;
        while low < high {
            let middle = low + (high - low) / 2;
            if is_before(self.time(middle, false)) {
                low = middle + 1
            } else {
                high = middle
            }
        }
        low
    }

    /// The blocks that can hold corrected times in `times`, and `margin` more on each side.
    pub(super) fn narrow(mut self, times: &RangeInclusive<u64>, margin: usize) -> Blocks<'t> {
        let correction = &self.stream.correction;
        let span = if correction.is_identity() {
            Some((0, u64::MAX))
        } else {
            self.span()
        };
        let Some((first, last)) =
            span.filter(|&(first, last)| correction.bounds(first, last).is_some())
        else {
            return self.blocks;
        };
        let all_before = |time| {
            correction
                .bounds(first, time)
                .is_some_and(|(_, most)| most < *times.start())
        };
        let all_after = |time| {
            correction
                .bounds(time, last)
                .is_some_and(|(least, _)| least > *times.end())
        };
        let start = if *times.start() == 0 {
            0
        } else {
            self.partition(0, |time| time.is_some_and(all_before))
        };
        let stop = if *times.end() == u64::MAX {
            self.len
        } else {
            self.partition(start, |time| !time.is_some_and(all_after))
        };
        // The block before the first that starts in the range may end in it.
        let start = start
            .checked_sub(1 + margin)
            .filter(|&start| start > 0)
            .and_then(|start| self.offset(start));
        let stop = self.offset(stop + margin);
        self.blocks.between(start, stop)
    }
}
