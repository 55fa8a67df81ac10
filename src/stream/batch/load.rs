//! Loads blocks into batches: when they are wanted, or ahead of that on other threads.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::thread::JoinHandle;

use super::columns::Batch;
use super::stream::Stream;
use crate::base::compression::Decompressor;
use crate::base::error::Result;
use crate::base::limits::Budget;
use crate::base::pool::{Pool, Ticket};
use crate::base::prefetch::prefetch;

/// The most memory that all blocks which are loaded ahead take together.
const MOST_BYTES_AHEAD: usize = 16 << 20;
/// What a batch's columns are taken to need.
const COLUMN_BYTES: usize = 32 << 10;
/// Enough to keep a thread busy, and few enough to stay in the cache.
const BLOCKS_AHEAD_PER_THREAD: usize = 24;
/// Waking a thread costs about as much as loading a few blocks.
const WAKE_THRESHOLD: usize = 8;
/// Batches beyond these are freed, so that a burst does not keep its memory.
const MOST_SPARE_BATCHES: usize = 64;

/// The blocks of one stream that are yet to be loaded.
pub(super) struct Cursor<'t> {
    /// Other threads get a share of these, since they cannot borrow.
    streams: &'t Arc<[Stream]>,
    stream: usize,
    pub(super) next_block: usize,
    /// Blocks from here on are not loaded ahead.
    end: usize,
    /// For the blocks from `next_block` on.
    ahead: VecDeque<Ticket>,
    /// How many more blocks than the usual share it keeps ahead.
    extra_depth: usize,
    /// The memory of the last block that was loaded, which a merge holds until it needs the next.
    held_bytes: u64,
    /// How many more blocks go through the trace's cache.
    pub(super) blocks_to_cache: usize,
}

impl<'t> Cursor<'t> {
    pub(super) fn new(streams: &'t Arc<[Stream]>, stream: usize, blocks: Range<usize>) -> Self {
        Cursor {
            streams,
            stream,
            next_block: blocks.start,
            end: blocks.end,
            ahead: VecDeque::new(),
            extra_depth: 0,
            held_bytes: 0,
            blocks_to_cache: 0,
        }
    }

    pub(super) fn stream(&self) -> &'t Stream {
        &self.streams[self.stream]
    }
}

/// What all cursors of one scan share.
pub(super) struct Loader {
    decompressor: Decompressor,
    budget: Budget,
    memory_budget: Budget,
    spare: Vec<Batch<'static>>,
    workers: Option<Workers>,
    /// How many blocks a stream keeps ahead at first, and at most.
    depths: Range<usize>,
    bytes_ahead: usize,
}

impl Loader {
    /// `threads` includes the caller's. `streams` is the number that are read at the same time.
    pub(super) fn new(
        budget: Budget,
        memory_budget: Budget,
        threads: usize,
        streams: usize,
    ) -> Loader {
        let blocks_ahead = BLOCKS_AHEAD_PER_THREAD * threads;
        Loader {
            decompressor: Decompressor::default(),
            budget,
            memory_budget,
            spare: Vec::new(),
            workers: (threads > 1 && streams > 0)
                .then(|| Workers::start(threads - 1, WAKE_THRESHOLD.max(streams / 2))),
            depths: blocks_ahead.div_ceil(streams.max(1))..blocks_ahead,
            bytes_ahead: 0,
        }
    }

    /// The cursor's next block, or `None` at the end of its stream.
    pub(super) fn load<'t>(&mut self, cursor: &mut Cursor<'t>) -> Result<Option<Batch<'t>>> {
        self.release(cursor);
        let batch = self.next_batch(cursor)?;
        if let Some(Batch {
            bytes: Cow::Owned(bytes),
            ..
        }) = &batch
        {
            self.memory_budget
                .spend(bytes.len() as u64, "a chunk of each CPU, all together,")?;
            cursor.held_bytes = bytes.len() as u64;
        }
        Ok(batch)
    }

    /// Notes that the cursor's last block is no longer held.
    pub(super) fn release(&mut self, cursor: &mut Cursor<'_>) {
        self.memory_budget
            .refund(std::mem::take(&mut cursor.held_bytes));
    }

    fn next_batch<'t>(&mut self, cursor: &mut Cursor<'t>) -> Result<Option<Batch<'t>>> {
        let stream = cursor.stream();
        let block = cursor.next_block;
        let Some(size) = stream.blocks.decompressed_size(block) else {
            return Ok(None);
        };
        // Charged here and not when it is ordered, so that threads do not change where a scan stops.
        self.budget.spend(size as u64, "the decompressed data")?;
        cursor.next_block += 1;
        let ticket = cursor.ahead.pop_front();
        self.order_ahead(cursor);

        let (Some(ticket), Some(workers)) = (ticket, &self.workers) else {
            let mut batch = self.spare.pop().unwrap_or_default();
            if cursor.blocks_to_cache > 0 {
                cursor.blocks_to_cache -= 1;
                stream.load_cached(block, &mut self.decompressor, &mut batch);
            } else {
                stream.load(block, &mut self.decompressor, &mut batch);
            }
            return Ok(Some(batch));
        };
        self.bytes_ahead -= size + COLUMN_BYTES;
        let loaded = workers.pool.try_collect(ticket).unwrap_or_else(|| {
            // This stream may be much busier than the others.
            cursor.extra_depth += 1;
            workers
                .pool
                .collect(ticket, |job| job.run(&mut self.decompressor))
        });
        let mut batch = loaded.batch;
        // The rows are in another core's cache, and come faster if they are asked for all at once.
        for rows in batch.rows.records.chunks(2) {
            prefetch(rows.as_ptr());
        }
        if let Some(range) = loaded.borrowed {
            batch.bytes = Cow::Borrowed(&stream.blocks.memory()[range]);
        }
        Ok(Some(batch))
    }

    /// Keeps a batch's memory for another.
    pub(super) fn recycle(&mut self, batch: Batch<'_>) {
        let most = MOST_SPARE_BATCHES.min(MOST_BYTES_AHEAD / batch.bytes.len().max(1));
        if self.spare.len() < most {
            self.spare.push(batch.detached());
        }
    }

    fn order_ahead(&mut self, cursor: &mut Cursor<'_>) {
        let Some(workers) = &self.workers else { return };
        let depth = (self.depths.start + cursor.extra_depth).min(self.depths.end);
        while cursor.ahead.len() < depth
            && let block = cursor.next_block + cursor.ahead.len()
            && block < cursor.end
            && let Some(size) = cursor.stream().blocks.decompressed_size(block)
            && self.bytes_ahead + size + COLUMN_BYTES <= MOST_BYTES_AHEAD
        {
            self.bytes_ahead += size + COLUMN_BYTES;
            cursor.ahead.push_back(workers.pool.submit(Job {
                streams: cursor.streams.clone(),
                stream: cursor.stream,
                block,
                batch: self.spare.pop().unwrap_or_default(),
            }));
        }
    }
}

struct Job {
    streams: Arc<[Stream]>,
    stream: usize,
    block: usize,
    batch: Batch<'static>,
}

struct Loaded {
    batch: Batch<'static>,
    /// The part of the stream's memory that the batch has to borrow again.
    borrowed: Option<Range<usize>>,
}

impl Job {
    fn run(self, decompressor: &mut Decompressor) -> Loaded {
        let stream = &self.streams[self.stream];
        let mut batch = self.batch;
        stream.load(self.block, decompressor, &mut batch);
        let borrowed = match batch.bytes {
            Cow::Borrowed(bytes) if !bytes.is_empty() => {
                let start = bytes.as_ptr().addr() - stream.blocks.memory().as_ptr().addr();
                Some(start..start + bytes.len())
            }
            _ => None,
        };
        Loaded {
            batch: batch.detached(),
            borrowed,
        }
    }
}

struct Workers {
    pool: Arc<Pool<Job, Loaded>>,
    threads: Vec<JoinHandle<()>>,
}

impl Workers {
    /// A thread that cannot be started is done without, since the caller takes jobs too.
    fn start(count: usize, wake_threshold: usize) -> Workers {
        let pool = Arc::new(Pool::new(wake_threshold));
        let start_one = |_| {
            let pool = pool.clone();
            let serve = move || {
                let mut decompressor = Decompressor::default();
                pool.serve(|job: Job| job.run(&mut decompressor));
            };
            std::thread::Builder::new()
                .name("tracedat-load".into())
                .spawn(serve)
                .ok()
        };
        Workers {
            threads: (0..count).map_while(start_one).collect(),
            pool,
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.pool.close();
        for thread in self.threads.drain(..) {
            // A job's panic goes to its collector, so there is nothing to learn here.
            _ = thread.join();
        }
    }
}
