//! Uncompressed data, whose blocks are runs of pages.

use std::borrow::Cow;

use super::extent::Extent;
use super::page::decode_pages;
use crate::base::compression::Decompressor;
use crate::base::error::ErrorKind;
use crate::stream::batch::{Batch, Blocks, Cause};

/// An ordered scan holds a block of every stream. Together they should fit the processor's cache,
/// but each must be large enough to be worth a call, and a job for another thread.
const ALL_BLOCKS_SIZE: usize = 2 << 20;
const SMALLEST_BLOCK: usize = 32 << 10;
const LARGEST_BLOCK: usize = 64 << 10;

pub(super) struct PageRuns {
    extent: Extent,
    block_size: usize,
    /// How much of the data the file has.
    stored_size: u64,
}

impl PageRuns {
    /// `streams` is how many the file has.
    pub(super) fn new(extent: Extent, streams: usize) -> PageRuns {
        let page_size = extent.layout.size;
        let wanted_size = (ALL_BLOCKS_SIZE / streams).clamp(SMALLEST_BLOCK, LARGEST_BLOCK);

        PageRuns {
            block_size: (wanted_size / page_size).max(1) * page_size,
            stored_size: extent.end.min(extent.bound).saturating_sub(extent.start),
            extent,
        }
    }

    fn is_cut(&self) -> bool {
        self.extent.bound < self.extent.end
    }

    /// Decodes the first `size` bytes of a block.
    fn read_pages<'t>(&'t self, block: usize, size: usize, batch: &mut Batch<'t>) {
        let skipped = block as u64 * self.block_size as u64;
        if skipped >= self.stored_size {
            batch.push_gap(Cause::Unreadable(self.extent.ends_early()));
            return;
        }
        let offset = self.extent.start + skipped;
        let size = (self.stored_size - skipped).min(size as u64) as usize;
        if let Some(pages) = self.extent.source.borrow(offset, size) {
            batch.bytes = Cow::Borrowed(pages);
        } else if let Err(error) = self.extent.source.read_into(offset, size, batch.buffer()) {
            batch.push_gap(Cause::Unreadable(error));
            return;
        }
        decode_pages(batch, self.extent.layout, |error, position| {
            let is_reported_later = self.is_cut() && error.kind() == ErrorKind::Truncated;
            (!is_reported_later).then(|| error.at(offset + position as u64))
        });
    }
}

impl Blocks for PageRuns {
    /// A cut is a block of its own, after the others.
    fn count(&self) -> usize {
        self.stored_size.div_ceil(self.block_size as u64) as usize + usize::from(self.is_cut())
    }

    fn decompressed_size(&self, block: usize) -> Option<usize> {
        (block < self.count()).then_some(0)
    }

    fn read<'t>(&'t self, block: usize, _: &mut Decompressor, batch: &mut Batch<'t>) {
        self.read_pages(block, self.block_size, batch);
    }

    fn read_start<'t>(&'t self, block: usize, _: &mut Decompressor, batch: &mut Batch<'t>) {
        self.read_pages(block, self.extent.layout.size, batch);
    }

    fn size(&self, _: usize) -> usize {
        self.stored_size.min(self.block_size as u64) as usize
    }

    fn memory(&self) -> &[u8] {
        self.extent.source.memory().unwrap_or_default()
    }

    fn is_slow(&self) -> bool {
        self.extent.source.is_remote()
    }
}
