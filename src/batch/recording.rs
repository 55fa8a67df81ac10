use std::sync::{Arc, Mutex};

use super::name_history::NameHistory;
use super::seek::{Samples, Seeker};
use super::stream::Stream;
use crate::base::limits::Budget;
use crate::format::Catalog;
use crate::kernel::Kernel;

/// All of a trace that a scan reads, and what scans have found out that holds for every other.
pub(crate) struct Recording {
    pub(crate) kernel: Arc<Kernel>,
    pub(crate) catalog: Catalog,
    /// By buffer, then by CPU.
    pub(crate) streams: Arc<[Stream]>,
    /// What one pass may decompress.
    pub(crate) budget: Budget,
    samples: Samples,
    pub(super) name_history: Mutex<NameHistory>,
}

impl Recording {
    pub(crate) fn new(
        kernel: Arc<Kernel>,
        catalog: Catalog,
        streams: Vec<Stream>,
        budget: Budget,
    ) -> Recording {
        Recording {
            kernel,
            catalog,
            name_history: Mutex::new(NameHistory::new(streams.len(), budget)),
            samples: Samples::new(streams.len()),
            streams: streams.into(),
            budget,
        }
    }

    pub(crate) fn seeker(&self) -> Seeker<'_> {
        Seeker::new(&self.streams, &self.samples, self.budget)
    }
}
