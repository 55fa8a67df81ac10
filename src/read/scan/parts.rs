//! A scan's batches in parts, for the workers of an export that needs no order between CPUs.

use std::sync::Arc;

use super::{Batches, Scan};
use crate::read::trace::Trace;
use crate::stream::batch::Stretch;

impl<'t> Scan<'t> {
    /// The batches of each stream apart, for workers.
    pub(crate) fn batches_by_stream(&self) -> impl Iterator<Item = WorkersPart<'t>> {
        self.workers_parts(|stretch| vec![stretch])
    }

    /// The batches in parts of about a megabyte of the trace, in order, for workers.
    pub(crate) fn batches_in_parts(&self) -> impl Iterator<Item = WorkersPart<'t>> {
        const PART_SIZE: usize = 1 << 20;
        self.workers_parts(|stretch| {
            let blocks = self.blocks_of(&stretch);
            let numbers = stretch.blocks.start..stretch.blocks.end.min(blocks.count());
            let size: usize = numbers.map(|block| blocks.size(block)).sum();
            let count = size / self.slice_size.unwrap_or(PART_SIZE) + 1;
            let parts = Stretch::share_out(vec![stretch], |_| blocks.count(), count);
            parts.into_iter().flatten().collect()
        })
    }

    /// Each part has the whole limit on decompression. So a scan that could exceed it is one part, as
    /// is one of synthetic events.
    fn workers_parts(
        &self,
        split: impl Fn(Stretch) -> Vec<Stretch>,
    ) -> impl Iterator<Item = WorkersPart<'t>> {
        let scan = Arc::new(self.clone().forwards().threads(1));
        let is_within_limit = |trace: &&Trace| {
            let recording = trace.recording();
            let mut budget = recording.budget;
            budget.spend(recording.decompressed_size(), "").is_ok()
        };
        let is_split = scan.has_independent_streams() && scan.traces.iter().all(is_within_limit);
        let stretches = if is_split {
            scan.stretches()
        } else {
            Vec::new()
        };
        let parts = stretches.into_iter().flat_map(split).map(Some);
        let whole = (!is_split).then_some(None);
        parts.chain(whole).map(move |stretch| WorkersPart {
            scan: scan.clone(),
            stretch,
        })
    }
}

/// Some of a scan's batches, to be read on any thread.
pub(crate) struct WorkersPart<'t> {
    scan: Arc<Scan<'t>>,
    /// `None` for the whole scan.
    stretch: Option<Stretch>,
}

impl<'t> WorkersPart<'t> {
    /// The batches keep the damage that they pass over, and have no [closing errors](Scan::close).
    pub(crate) fn start(self) -> Batches<'t> {
        if !self.scan.has_independent_streams() {
            return self.scan.batches();
        }
        let stretches = self
            .stretch
            .map_or_else(|| self.scan.stretches(), |one| vec![one]);
        let run = self.scan.run(stretches, 1, 1);
        Batches::new(run.without_closing_errors().keeping_damage())
    }
}
