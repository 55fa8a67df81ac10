//! Cuts a stream into blocks, which are read at once: compressed chunks, or runs of plain pages.

use std::borrow::Cow;

use super::buffer::Stream;
use super::codec::{Compression, Unpacker};
use super::source::Source;
use crate::base::abi::Abi;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::limits::Limits;

const PLAIN_BLOCK_SIZE: usize = 64 << 10;
pub(super) const CHUNK_HEADER_SIZE: u64 = 8;
/// A chunk's header and its codec's signature.
const CHUNK_START_SIZE: usize = 12;

/// Where a block lies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Block {
    pub(crate) offset: u64,
    /// The bytes that the file has of it, without a chunk's header.
    stored: usize,
    pub(crate) plain_size: usize,
    pub(crate) compression: Option<Compression>,
    is_cut: bool,
}

impl Block {
    /// Gives the pages. `spare` is a buffer to reuse.
    pub(crate) fn load<'s>(
        self,
        source: &'s Source,
        unpacker: &mut Unpacker,
        mut spare: Vec<u8>,
    ) -> Result<Cow<'s, [u8]>> {
        match self.compression {
            None => match source.borrow(self.offset, self.stored) {
                Some(pages) => return Ok(Cow::Borrowed(pages)),
                None => source.read_into(self.offset, self.stored, &mut spare)?,
            },
            Some(codec) => {
                let packed = source.read(self.offset + CHUNK_HEADER_SIZE, self.stored)?;
                match self.is_cut {
                    true => codec.unpack_start(&packed, self.plain_size, &mut spare),
                    false => unpacker
                        .unpack(codec, &packed, self.plain_size, &mut spare)
                        .map_err(|e| e.at(self.offset))?,
                }
            }
        }
        Ok(Cow::Owned(spare))
    }

    /// Whether the file ends within or right after this block, before the stream does. [`Blocks`] reports that.
    pub(crate) fn is_cut(self) -> bool {
        self.is_cut
    }
}

/// What tells a chunk's header from other bytes.
#[derive(Clone, Copy)]
pub(super) struct ChunkShape {
    pub(super) codec: Compression,
    pub(super) abi: Abi,
    pub(super) page_size: usize,
}

impl ChunkShape {
    /// The stored and the plain size, if `bytes` start like a chunk.
    fn sizes(self, bytes: &[u8]) -> Option<(u64, u64)> {
        let (stored, plain) = (self.abi.read(bytes, 0, 4)?, self.abi.read(bytes, 4, 4)?);
        let is_sane = plain > 0
            && plain % self.page_size as u64 == 0
            && stored > 0
            && stored <= 2 * plain + 1024;
        (is_sane && self.codec.recognizes(&bytes[8..])).then_some((stored, plain))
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

/// Yields a stream's blocks, and an error for each gap between them. It always ends.
#[derive(Clone)]
pub(crate) struct Blocks<'t> {
    stream: &'t Stream,
    largest_chunk: usize,
    at: u64,
    /// The offset at which a seek has found that nothing more is wanted.
    stop: u64,
    is_done: bool,
}

impl<'t> Blocks<'t> {
    pub(crate) fn new(stream: &'t Stream, limits: &Limits) -> Blocks<'t> {
        // The count of chunks is skipped: the stream's size says the same, and survives a killed recorder.
        let at = stream
            .start
            .saturating_add(if stream.compression.is_some() { 4 } else { 0 });
        Blocks {
            stream,
            largest_chunk: limits.chunk_size,
            at,
            stop: u64::MAX,
            is_done: false,
        }
    }

    /// Restricts the walk to the blocks from the one at `start` to just before the one at `stop`.
    pub(crate) fn between(self, start: Option<u64>, stop: Option<u64>) -> Blocks<'t> {
        Blocks {
            at: start.unwrap_or(self.at),
            stop: stop.unwrap_or(self.stop),
            ..self
        }
    }

    pub(crate) fn plain_block_size(stream: &Stream) -> usize {
        (PLAIN_BLOCK_SIZE / stream.layout.size).max(1) * stream.layout.size
    }

    fn finish(&mut self, error: Error) -> Option<Result<Block>> {
        self.is_done = true;
        Some(Err(error))
    }

    /// The data should go on at `self.at`, and does not.
    fn ends_early(&mut self) -> Option<Result<Block>> {
        let Stream {
            end, bound, source, ..
        } = self.stream;
        self.finish(match *bound == source.len() {
            true => {
                let message = "the file is cut short, and the rest of this CPU's events with it";
                Error::new(ErrorKind::Truncated, message).at(*bound)
            }
            false => Error::damaged(format!(
                "the data claims to reach {end}, over another CPU's"
            ))
            .at(*bound),
        })
    }

    fn next_plain(&mut self) -> Option<Result<Block>> {
        let (offset, Stream { end, bound, .. }) = (self.at, self.stream);
        if offset >= *bound {
            return self.ends_early();
        }
        let starts = &self.stream.page_starts;
        let next_page = starts
            .get(starts.partition_point(|&start| start <= offset))
            .unwrap_or(end);
        let stored = (next_page.min(bound) - offset)
            .min(Blocks::plain_block_size(self.stream) as u64) as usize;
        self.at += stored as u64;
        let is_cut = self.at == *bound && bound < end;
        Some(Ok(Block {
            offset,
            stored,
            plain_size: stored,
            compression: None,
            is_cut,
        }))
    }

    fn next_chunk(&mut self, codec: Compression) -> Option<Result<Block>> {
        let (
            offset,
            Stream {
                end,
                bound,
                source,
                layout,
                ..
            },
        ) = (self.at, self.stream);
        let shape = ChunkShape {
            codec,
            abi: layout.abi,
            page_size: layout.size,
        };
        if offset.saturating_add(CHUNK_START_SIZE as u64) > *bound {
            return self.ends_early();
        }
        let (body, search_end) = (offset + CHUNK_HEADER_SIZE, *end.min(bound));
        let Some((stored, plain)) = shape.sizes_at(source, offset) else {
            self.at = shape
                .search(source, offset + 1..search_end)
                .unwrap_or(search_end);
            return Some(Err(Error::damaged("a chunk's header is damaged").at(offset)));
        };
        self.at = body + stored;
        // trace-cmd 3.1.6 states a size that is four bytes short.
        let is_last = self.at <= *bound && (*end..=end.saturating_add(4)).contains(&self.at);
        if !is_last
            && (self.at >= search_end || shape.sizes_at(source, self.at).is_none())
            && let Some(next) = shape.search(source, body..self.at.min(search_end))
        {
            self.at = next;
            return Some(Err(Error::damaged("a chunk's size is wrong").at(offset)));
        }
        if plain > self.largest_chunk as u64 {
            let what = format!("a chunk of {plain} bytes");
            return Some(Err(Error::limit(
                what,
                self.largest_chunk,
                "max_chunk_size",
            )
            .at(offset)));
        }
        let is_cut = self.at > *bound;
        if is_cut && end <= bound {
            return self.finish(Error::damaged("a chunk's size is wrong").at(offset));
        }
        self.at = self.at.min(*bound);
        let stored = (self.at - body) as usize;
        Some(Ok(Block {
            offset,
            stored,
            plain_size: plain as usize,
            compression: Some(codec),
            is_cut,
        }))
    }
}

impl Iterator for Blocks<'_> {
    type Item = Result<Block>;

    fn next(&mut self) -> Option<Result<Block>> {
        if self.is_done {
            return None;
        }
        if let Some(fault) = &self.stream.fault {
            return self.finish(fault.clone());
        }
        if self.at >= self.stream.end.min(self.stop) {
            return None;
        }
        match self.stream.compression {
            None => self.next_plain(),
            Some(codec) => self.next_chunk(codec),
        }
    }
}
