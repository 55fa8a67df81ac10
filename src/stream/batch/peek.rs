//! Reads single blocks outside a scan's order, to search or to look back.

use super::columns::Batch;
use super::stream::Stream;
use crate::base::compression::Decompressor;
use crate::base::limits::Budget;

/// It reports neither damage nor a limit, since a scan that gets to the block does.
pub(super) struct Peeker<'t> {
    decompressor: Decompressor,
    batch: Batch<'t>,
    pub(super) budget: Budget,
    pub(super) is_spent: bool,
    pub(super) uses_cache: bool,
}

impl<'t> Peeker<'t> {
    pub(super) fn new(budget: Budget) -> Peeker<'t> {
        Peeker {
            decompressor: Decompressor::default(),
            batch: Batch::default(),
            budget,
            is_spent: false,
            uses_cache: false,
        }
    }

    /// `None` if there is no such block, or the budget is spent.
    pub(super) fn peek(&mut self, stream: &'t Stream, block: usize) -> Option<&Batch<'t>> {
        let size = stream.blocks.decompressed_size(block)?;
        if self.budget.spend(size as u64, "").is_err() {
            self.is_spent = true;
            return None;
        }
        if self.uses_cache {
            stream.load_cached(block, &mut self.decompressor, &mut self.batch);
        } else {
            stream.load(block, &mut self.decompressor, &mut self.batch);
        }
        Some(&self.batch)
    }
}
