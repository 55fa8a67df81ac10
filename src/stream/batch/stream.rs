//! The seam between inputs and scans.

use std::ops::Range;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Mutex};

use super::cache::BlockCache;
use super::columns::Batch;
use super::correct::Correction;
use crate::base::compression::Decompressor;
use crate::format::kernel::Kernel;

/// One stream's events as an input stores them: in blocks that can be read in any order, on any
/// thread. This is all that an input has to provide, and it is called once for each batch.
pub(crate) trait Blocks: Send + Sync + RefUnwindSafe + UnwindSafe {
    /// The number of blocks. To find it, an input may have to look at them all once.
    fn count(&self) -> usize;

    /// The bytes that decompressing a block gives, which is 0 if it is not compressed. `None` if
    /// there is no such block.
    fn decompressed_size(&self, block: usize) -> Option<usize>;

    /// Decodes a block that exists into an empty batch, with raw times. What cannot be read becomes
    /// a gap.
    fn read<'t>(&'t self, block: usize, decompressor: &mut Decompressor, batch: &mut Batch<'t>);

    /// Decodes at least the first events of a block, if that is faster than to [`read`](Self::read) all.
    fn read_start<'t>(
        &'t self,
        block: usize,
        decompressor: &mut Decompressor,
        batch: &mut Batch<'t>,
    ) {
        self.read(block, decompressor, batch);
    }

    /// About how many bytes a block has when it is not compressed.
    fn size(&self, block: usize) -> usize {
        self.decompressed_size(block).unwrap_or(0)
    }

    /// The bytes that batches borrow from, or none if they never do.
    fn memory(&self) -> &[u8];

    /// Whether time never steps back, if the input knows without reading.
    fn is_ordered(&self) -> Option<bool> {
        None
    }

    /// Whether each read may take a request over a network.
    fn is_slow(&self) -> bool {
        false
    }
}

/// Those of a stream whose events are stored nowhere.
pub(crate) struct NoBlocks;

impl Blocks for NoBlocks {
    fn count(&self) -> usize {
        0
    }

    fn decompressed_size(&self, _: usize) -> Option<usize> {
        None
    }

    fn read<'t>(&'t self, _: usize, _: &mut Decompressor, _: &mut Batch<'t>) {}

    fn memory(&self) -> &[u8] {
        &[]
    }
}

/// The CPU of a stream whose input does not tell CPUs apart.
pub(crate) const UNKNOWN_CPU: u32 = u32::MAX;

/// The events of one CPU in one buffer.
pub(crate) struct Stream {
    /// A position in the trace's buffers.
    pub(crate) buffer: usize,
    pub(crate) cpu: u32,
    /// The kernel that its addresses belong to.
    pub(crate) kernel: Arc<Kernel>,
    pub(crate) correction: Correction,
    /// How many events found its ring buffer full, after the last one that it has.
    pub(crate) dropped_events: u64,
    pub(crate) blocks: Box<dyn Blocks>,
    /// No other stream in the process has it. It orders the streams as a merge does.
    pub(crate) serial: u32,
    pub(super) cache: Arc<BlockCache>,
    /// Blocks that are known not to say which task runs.
    pub(super) nameless_blocks: Mutex<Range<usize>>,
}

impl Stream {
    /// It is ready once it is part of a [`Recording`](super::Recording).
    pub(crate) fn new(
        buffer: usize,
        cpu: u32,
        kernel: Arc<Kernel>,
        blocks: Box<dyn Blocks>,
    ) -> Stream {
        Stream {
            buffer,
            cpu,
            kernel,
            correction: Correction::default(),
            dropped_events: 0,
            blocks,
            serial: 0,
            cache: Arc::default(),
            nameless_blocks: Mutex::default(),
        }
    }

    /// Replaces the rows of `batch` with those of a block, with corrected times.
    pub(super) fn load<'t>(
        &'t self,
        block: usize,
        decompressor: &mut Decompressor,
        batch: &mut Batch<'t>,
    ) {
        batch.clear();
        batch.block = block as u32;
        self.blocks.read(block, decompressor, batch);
        self.correction.correct(&mut batch.rows);
    }

    /// The same with at least the block's first rows.
    pub(super) fn load_start<'t>(
        &'t self,
        block: usize,
        decompressor: &mut Decompressor,
        batch: &mut Batch<'t>,
    ) {
        batch.clear();
        self.blocks.read_start(block, decompressor, batch);
        self.correction.correct(&mut batch.rows);
    }

    /// The same for random access, which is likely to come back to the block.
    pub(super) fn load_cached<'t>(
        &'t self,
        block: usize,
        decompressor: &mut Decompressor,
        batch: &mut Batch<'t>,
    ) {
        if self.blocks.decompressed_size(block) == Some(0) {
            return self.load(block, decompressor, batch);
        }
        if !self.cache.get((self.serial, block), batch) {
            self.load(block, decompressor, batch);
            self.cache.insert((self.serial, block), batch);
        }
    }
}
