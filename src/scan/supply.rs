//! Supplies a lane with blocks of pages, unpacked on the spot or ahead by other threads.

use std::borrow::Cow;
use std::collections::VecDeque;

use super::workers::Workers;
use crate::base::error::Result;
use crate::base::limits::Budget;
use crate::file::Stream;
use crate::file::blocks::{Block, Blocks};
use crate::file::codec::Unpacker;

/// The most that all lanes together hold unpacked ahead of the merge.
const AHEAD_BYTES: usize = 16 << 20;
/// Enough chunks to keep a thread busy, and few enough to stay in the cache.
const AHEAD_CHUNKS_PER_THREAD: usize = 48;

/// What the lanes of one scan share for unpacking.
#[derive(Default)]
pub(super) struct Unpacking {
    unpacker: Unpacker,
    budget: Budget,
    workers: Option<Workers>,
    lane_depth: usize,
    bytes_ahead: usize,
}

impl Unpacking {
    pub(super) fn new(budget: Budget, threads: usize, compressed_lanes: usize) -> Unpacking {
        let workers = (threads > 1 && compressed_lanes > 0).then(|| Workers::start(threads - 1));
        let lane_depth = (AHEAD_CHUNKS_PER_THREAD * threads).div_ceil(compressed_lanes.max(1));
        Unpacking {
            budget,
            workers,
            lane_depth,
            ..Unpacking::default()
        }
    }
}

pub(super) struct Supply<'t> {
    stream: &'t Stream,
    blocks: Blocks<'t>,
    /// Each with its ticket, if it was given to the workers.
    ahead: VecDeque<(Result<Block>, Option<u64>)>,
    is_refused: bool,
}

impl<'t> Supply<'t> {
    pub(super) fn new(stream: &'t Stream, blocks: Blocks<'t>) -> Supply<'t> {
        Supply {
            stream,
            blocks,
            ahead: VecDeque::new(),
            is_refused: false,
        }
    }

    /// `spare` is a buffer to reuse.
    pub(super) fn next(
        &mut self,
        shared: &mut Unpacking,
        mut spare: Vec<u8>,
    ) -> Option<Result<(Block, Cow<'t, [u8]>)>> {
        if self.is_refused {
            return None;
        }
        let (block, ticket) = self
            .ahead
            .pop_front()
            .or_else(|| Some((self.blocks.next()?, None)))?;
        let block = match block {
            Ok(block) => block,
            Err(error) => return Some(Err(error)),
        };
        if block.compression.is_some() {
            // Charged here and not when ordered, so that threads do not change where a scan stops.
            if let Err(error) = shared
                .budget
                .spend(block.plain_size as u64, "the unpacked data")
            {
                self.is_refused = true;
                return Some(Err(error.at(block.offset)));
            }
            self.order_more(shared, &mut spare);
        }
        let pages = match (ticket, &shared.workers) {
            (Some(ticket), Some(workers)) => {
                shared.bytes_ahead -= block.plain_size;
                workers
                    .collect(ticket, &mut shared.unpacker)
                    .map(Cow::Owned)
            }
            _ => block.load(&self.stream.source, &mut shared.unpacker, spare),
        };
        Some(pages.map(|pages| (block, pages)))
    }

    fn order_more(&mut self, shared: &mut Unpacking, spare: &mut Vec<u8>) {
        let Some(workers) = &mut shared.workers else {
            return;
        };
        while self.ahead.len() < shared.lane_depth
            && let Some(block) = self.blocks.next()
        {
            let ticket = block
                .as_ref()
                .ok()
                .filter(|block| shared.bytes_ahead + block.plain_size <= AHEAD_BYTES)
                .map(|block| {
                    shared.bytes_ahead += block.plain_size;
                    workers.submit(&self.stream.source, *block, std::mem::take(spare))
                });
            self.ahead.push_back((block, ticket));
            if ticket.is_none() {
                break;
            }
        }
    }
}
