//! Compressed data, whose blocks are chunks of pages.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::extent::Extent;
use super::page::decode_pages;
use crate::base::abi::Abi;
use crate::base::compression::{Compression, Decompressor};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::limits::Limits;
use crate::input::source::Source;
use crate::stream::batch::{Batch, Blocks, Cause};

pub(super) const CHUNK_COUNT_SIZE: u64 = 4;
pub(super) const CHUNK_HEADER_SIZE: u64 = 8;
/// A chunk's header and its codec's signature.
const CHUNK_START_SIZE: usize = 12;
/// A scan holds a chunk of every CPU, and the large pages of an idle one are nearly empty.
const LARGEST_SPARSE_CHUNK: usize = 128 << 10;

/// What tells a chunk's header from other bytes.
#[derive(Clone, Copy)]
pub(super) struct ChunkShape {
    pub(super) codec: Compression,
    pub(super) abi: Abi,
    pub(super) page_size: usize,
}

impl ChunkShape {
    /// The stored and the decompressed size, if `bytes` start like a chunk.
    fn sizes(self, bytes: &[u8]) -> Option<(u64, u64)> {
        let (stored, size) = (self.abi.read(bytes, 0, 4)?, self.abi.read(bytes, 4, 4)?);
        let is_sane = size > 0
            && size % self.page_size as u64 == 0
            && stored > 0
            && stored <= 2 * size + 1024;
        (is_sane && self.codec.recognizes(&bytes[8..])).then_some((stored, size))
    }

    pub(super) fn sizes_at(self, source: &Source, at: u64) -> Option<(u64, u64)> {
        self.sizes(&source.read_up_to(at, CHUNK_START_SIZE).ok()?)
    }

    pub(super) fn search(self, source: &Source, range: std::ops::Range<u64>) -> Option<u64> {
        source.search(range, CHUNK_START_SIZE, |_, bytes| {
            self.sizes(bytes).is_some()
        })
    }
}

pub(super) struct Chunks {
    extent: Extent,
    shape: ChunkShape,
    largest_chunk: usize,
    index: Mutex<Index>,
}

/// A chunk is found only through the one before it, so all scans share a list of them. It grows as
/// far as any has got, and the first events of a large file come without a walk through all of it.
struct Index {
    entries: Vec<Entry>,
    /// Where the next chunk should start, or `None` once all are found.
    next_offset: Option<u64>,
}

#[derive(Clone, Copy)]
struct Entry {
    offset: u64,
    /// The bytes that the file has of it, without its header.
    stored_size: u32,
    decompressed_size: u32,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Whole,
    /// The file ends within it. An entry for the missing rest follows.
    Cut,
    Missing,
    BadHeader,
    BadSize,
    TooLarge,
}

impl Chunks {
    pub(super) fn new(extent: Extent, codec: Compression, limits: &Limits) -> Chunks {
        // The count of chunks is skipped: the data's size says the same, and survives a killed
        // recorder.
        let next_offset = Some(extent.start.saturating_add(CHUNK_COUNT_SIZE));
        Chunks {
            shape: ChunkShape {
                codec,
                abi: extent.layout.abi,
                page_size: extent.layout.size,
            },
            extent,
            largest_chunk: limits.chunk_size,
            index: Mutex::new(Index {
                entries: Vec::new(),
                next_offset,
            }),
        }
    }

    /// The index, with `block` in it if there is one.
    fn index_up_to(&self, block: usize) -> MutexGuard<'_, Index> {
        let mut index = self.index.lock().unwrap_or_else(PoisonError::into_inner);
        while index.entries.len() <= block
            && let Some(offset) = index.next_offset.filter(|&offset| offset < self.extent.end)
        {
            let (entry, next_offset) = self.examine(offset);
            index.entries.push(entry);
            index.next_offset = next_offset;
        }
        index
    }

    /// What lies at `offset`, and where the next chunk starts. After damage that is searched for.
    fn examine(&self, offset: u64) -> (Entry, Option<u64>) {
        let Extent {
            ref source,
            end,
            bound,
            ..
        } = self.extent;
        let faulty = |state| Entry {
            offset,
            stored_size: 0,
            decompressed_size: 0,
            state,
        };
        if offset.saturating_add(CHUNK_START_SIZE as u64) > bound {
            return (faulty(State::Missing), None);
        }
        let search_end = end.min(bound);
        let Some((stored_size, decompressed_size)) = self.shape.sizes_at(source, offset) else {
            let next = self.shape.search(source, offset + 1..search_end);
            return (faulty(State::BadHeader), Some(next.unwrap_or(search_end)));
        };
        let body = offset + CHUNK_HEADER_SIZE;
        let next = body + stored_size;
        // trace-cmd 3.1.6 states a size for the data that is four bytes short.
        let is_last = next <= bound && (end..=end.saturating_add(CHUNK_COUNT_SIZE)).contains(&next);
        let is_followed = next < search_end && self.shape.sizes_at(source, next).is_some();
        if !is_last
            && !is_followed
            && let Some(inner) = self.shape.search(source, body..next.min(search_end))
        {
            return (faulty(State::BadSize), Some(inner));
        }
        let state = if decompressed_size > self.largest_chunk as u64 {
            State::TooLarge
        } else if next <= bound {
            State::Whole
        } else if bound < end {
            State::Cut
        } else {
            return (faulty(State::BadSize), None);
        };
        let next = next.min(bound);
        let entry = Entry {
            offset,
            stored_size: (next - body) as u32,
            decompressed_size: decompressed_size as u32,
            state,
        };
        (entry, Some(next))
    }

    fn decompress(
        &self,
        entry: Entry,
        decompressor: &mut Decompressor,
        pages: &mut Vec<u8>,
    ) -> Result<()> {
        let size = entry.decompressed_size as usize;
        let stored = || {
            self.extent
                .source
                .read(entry.offset + CHUNK_HEADER_SIZE, entry.stored_size as usize)
        };
        match entry.state {
            State::Whole => decompressor.decompress(self.shape.codec, &stored()?, size, pages),
            State::Cut => {
                self.shape.codec.decompress_start(&stored()?, size, pages);
                Ok(())
            }
            State::Missing => Err(self.extent.ends_early()),
            State::BadHeader => Err(Error::damaged("a chunk's header is damaged")),
            State::BadSize => Err(Error::damaged("a chunk's size is wrong")),
            // A damaged header may claim any size.
            State::TooLarge if !self.shape.codec.exceeds(&stored()?, self.largest_chunk) => {
                Err(Error::damaged("a chunk's size is wrong"))
            }
            State::TooLarge => {
                let what = format!("a chunk of {size} bytes");
                Err(Error::limit(what, self.largest_chunk, "max_chunk_size"))
            }
        }
    }
}

impl Blocks for Chunks {
    fn count(&self) -> usize {
        self.index_up_to(usize::MAX).entries.len()
    }

    fn decompressed_size(&self, block: usize) -> Option<usize> {
        let entry = *self.index_up_to(block).entries.get(block)?;
        Some(match entry.state {
            State::TooLarge => 0,
            _ => entry.decompressed_size as usize,
        })
    }

    fn read<'t>(&'t self, block: usize, decompressor: &mut Decompressor, batch: &mut Batch<'t>) {
        let entry = self.index_up_to(block).entries[block];
        if let Err(error) = self.decompress(entry, decompressor, batch.buffer()) {
            batch.push_gap(Cause::Unreadable(error.at(entry.offset)));
            return;
        }
        decode_pages(batch, self.extent.layout, |error, _| {
            let is_reported_later =
                entry.state == State::Cut && error.kind() == ErrorKind::Truncated;
            (!is_reported_later).then(|| error.at(entry.offset))
        });
        if batch.bytes.len() > LARGEST_SPARSE_CHUNK {
            drop_unused_bytes(batch);
        }
    }

    fn memory(&self) -> &[u8] {
        &[]
    }
}

/// Keeps only the payloads, if they are a small part of the batch's bytes.
fn drop_unused_bytes(batch: &mut Batch<'_>) {
    let used: usize = batch.events().map(|record| record.length as usize).sum();
    if used > batch.bytes.len() / 4 {
        return;
    }
    let mut payloads = Vec::with_capacity(used);
    for record in &mut batch.rows.records {
        let payload = &batch.bytes[record.payload().range()];
        record.offset = payloads.len() as u32;
        payloads.extend_from_slice(payload);
        // An event's position needs an offset of its own.
        if payload.is_empty() {
            payloads.push(0);
        }
    }
    batch.bytes = payloads.into();
}
