//! Compressed data in a source whose reads are slow.
//!
//! To list its chunks would take a read for each. So a block is the chunks that start within one stride of
//! the file, and the first of those is found by its header's looks.

use super::chunks::{CHUNK_COUNT_SIZE, CHUNK_HEADER_SIZE, ChunkShape};
use super::extent::Extent;
use super::page::decode_pages;
use crate::base::compression::{Compression, Decompressor};
use crate::base::error::{Error, Result};
use crate::base::limits::Limits;
use crate::stream::batch::{Batch, Blocks, Cause};

/// A little more than a usual chunk, since each step of a search reads one block.
const STRIDE: u64 = 8 << 10;
/// What pages are taken to have been compressed by, before they are read.
const USUAL_RATIO: usize = 6;

pub(super) struct Strides {
    extent: Extent,
    shape: ChunkShape,
    /// That of all the chunks of one block.
    largest_size: usize,
}

impl Strides {
    pub(super) fn new(mut extent: Extent, codec: Compression, limits: &Limits) -> Strides {
        extent.start = extent.start.saturating_add(CHUNK_COUNT_SIZE);
        let shape = ChunkShape {
            codec,
            abi: extent.layout.abi,
            page_size: extent.layout.size,
        };
        Strides {
            extent,
            shape,
            largest_size: limits.chunk_size,
        }
    }

    fn end(&self) -> u64 {
        self.extent.end.min(self.extent.bound)
    }

    /// Appends the pages of a block's chunks. It also looks at the header after the last, so that no damage goes unseen.
    fn decompress(
        &self,
        block: usize,
        decompressor: &mut Decompressor,
        pages: &mut Vec<u8>,
    ) -> Result<()> {
        let (source, start) = (
            &self.extent.source,
            self.extent.start + block as u64 * STRIDE,
        );
        let stride_end = self.end().min(start + STRIDE);
        // One read mostly has the last chunk's end too. And the search would hide a read that fails.
        source.read_up_to(start, 2 * STRIDE as usize)?;
        let mut offset = match self.shape.search(source, start..stride_end) {
            _ if block == 0 => start,
            Some(first) => first,
            None => stride_end,
        };
        let (mut chunk, is_empty) = (Vec::new(), offset == stride_end);
        while offset < self.end() && !is_empty {
            source.read_up_to(offset, 2 * CHUNK_HEADER_SIZE as usize)?;
            let damaged = || Error::damaged("a chunk's header is damaged").at(offset);
            let (stored, size) = self.shape.sizes_at(source, offset).ok_or_else(damaged)?;
            if offset >= stride_end {
                return Ok(());
            } else if pages.len() as u64 + size > self.largest_size as u64 {
                return Err(Error::limit(
                    format!("a chunk of {size} bytes"),
                    self.largest_size,
                    "max_chunk_size",
                )
                .at(offset));
            } else if offset + CHUNK_HEADER_SIZE + stored > self.extent.bound {
                return Err(self.extent.ends_early());
            }
            let bytes = source.read(offset + CHUNK_HEADER_SIZE, stored as usize)?;
            decompressor
                .decompress(self.shape.codec, &bytes, size as usize, &mut chunk)
                .map_err(|error| error.at(offset))?;
            pages.extend_from_slice(&chunk);
            offset += CHUNK_HEADER_SIZE + stored;
        }
        match stride_end == self.end() && self.extent.bound < self.extent.end {
            true => Err(self.extent.ends_early()),
            false => Ok(()),
        }
    }
}

impl Blocks for Strides {
    /// Data that is cut off whole still has a block, to say so.
    fn count(&self) -> usize {
        let count = self
            .end()
            .saturating_sub(self.extent.start)
            .div_ceil(STRIDE) as usize;
        count.max(usize::from(self.extent.bound < self.extent.end))
    }

    fn decompressed_size(&self, block: usize) -> Option<usize> {
        (block < self.count()).then_some(STRIDE as usize * USUAL_RATIO)
    }

    fn read<'t>(&'t self, block: usize, decompressor: &mut Decompressor, batch: &mut Batch<'t>) {
        batch.buffer().clear();
        let outcome = self.decompress(block, decompressor, batch.buffer());
        decode_pages(batch, self.extent.layout, |error, _| {
            Some(error.at(self.extent.start + block as u64 * STRIDE))
        });
        if let Err(error) = outcome {
            batch.push_gap(Cause::Unreadable(error));
        }
    }

    fn memory(&self) -> &[u8] {
        &[]
    }

    fn is_slow(&self) -> bool {
        true
    }
}
