use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::cache::BlockCache;
use super::correct::Correction;
use super::feed::Rounds;
use super::name_history::NameHistory;
use super::seek::{Samples, Seeker};
use super::stream::Stream;
use crate::base::error::{Error, Result};
use crate::base::limits::Budget;
use crate::format::Catalog;
use crate::format::kernel::Kernel;

/// All of a trace that a scan reads, and what scans have found out that holds for every other.
pub(crate) struct Recording {
    pub(crate) kernel: Arc<Kernel>,
    pub(crate) catalog: Catalog,
    /// By buffer, then by CPU.
    pub(crate) streams: Arc<[Stream]>,
    /// What one pass may decompress.
    pub(crate) budget: Budget,
    /// What the blocks that a scan has at hand may take together.
    pub(crate) memory_budget: Budget,
    samples: Samples,
    /// By stream, the times of its first and last event.
    spans: OnceLock<Vec<Option<(u64, u64)>>>,
    pub(super) name_history: Mutex<NameHistory>,
    /// It is set for a live input, whose streams have no blocks.
    pub(crate) rounds: Option<Mutex<Rounds>>,
}

impl Recording {
    /// `file_size` is that of the file as it is stored, under all its compression.
    pub(crate) fn new(
        kernel: Arc<Kernel>,
        catalog: Catalog,
        mut streams: Vec<Stream>,
        is_instance: impl Fn(&Stream) -> bool,
        file_size: u64,
    ) -> Recording {
        static SERIALS: AtomicU32 = AtomicU32::new(0);
        let first_serial = SERIALS.fetch_add(streams.len() as u32, Ordering::Relaxed);
        let cache = Arc::<BlockCache>::default();
        for (index, stream) in streams.iter_mut().enumerate() {
            // The highest bit puts the instances of all traces after their top buffers.
            stream.serial = first_serial.wrapping_add(index as u32) & (u32::MAX >> 1)
                | u32::from(is_instance(stream)) << 31;
            stream.cache = cache.clone();
        }
        let budget = kernel.limits.decompression_budget(file_size);
        let memory_budget = kernel.limits.memory_budget(file_size);
        Recording {
            kernel,
            catalog,
            name_history: Mutex::new(NameHistory::new(streams.len(), budget)),
            samples: Samples::new(streams.len()),
            spans: OnceLock::new(),
            rounds: None,
            streams: streams.into(),
            budget,
            memory_budget,
        }
    }

    /// Changes how each stream's times are corrected, and forgets all that depends on them.
    pub(crate) fn change_corrections(&mut self, change: impl Fn(&mut Correction)) -> Result<()> {
        let streams = Arc::get_mut(&mut self.streams)
            .ok_or_else(|| Error::invalid("a scan of the trace has been leaked"))?;
        let cache = Arc::<BlockCache>::default();
        for stream in streams.iter_mut() {
            change(&mut stream.correction);
            stream.cache = cache.clone();
        }
        self.samples = Samples::new(streams.len());
        self.spans = OnceLock::new();
        self.name_history = Mutex::new(NameHistory::new(streams.len(), self.budget));
        Ok(())
    }

    /// The bytes that the compressed blocks have when they are decompressed.
    pub(crate) fn decompressed_size(&self) -> u64 {
        let size_of = |stream: &Stream| -> u64 {
            let sizes = (0..).map_while(|block| stream.blocks.decompressed_size(block));
            sizes.map(|size| size as u64).sum()
        };
        self.streams.iter().map(size_of).sum()
    }

    pub(crate) fn spans(&self) -> &[Option<(u64, u64)>] {
        self.spans.get_or_init(|| {
            let mut seeker = self.seeker();
            Vec::from_iter((0..self.streams.len()).map(|stream| seeker.span(stream)))
        })
    }

    pub(crate) fn seeker(&self) -> Seeker<'_> {
        Seeker::new(&self.streams, &self.samples, self.budget)
    }
}
