//! The compressed blocks that were last used for random access, decoded.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::columns::Batch;

/// For each trace.
const MOST_BYTES: usize = 16 << 20;

/// A stream's serial number and a block.
type Key = (u32, usize);

#[derive(Default)]
pub(crate) struct BlockCache(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    /// The one that was used last is last.
    batches: VecDeque<(Key, Batch<'static>)>,
    bytes: usize,
}

impl BlockCache {
    /// Copies the block into `batch`, and returns whether it is there.
    pub(super) fn get(&self, key: Key, batch: &mut Batch<'_>) -> bool {
        let batches = &mut self.lock().batches;
        let position = batches.iter().rposition(|(other, _)| *other == key);
        let Some(entry) = position.and_then(|position| batches.remove(position)) else {
            return false;
        };
        batch.copy_from(&entry.1);
        batches.push_back(entry);
        true
    }

    pub(super) fn insert(&self, key: Key, batch: &Batch<'_>) {
        if batch.size() > MOST_BYTES {
            return;
        }
        let mut entries = self.lock();
        entries.bytes += batch.size();
        while entries.bytes > MOST_BYTES
            && let Some((_, oldest)) = entries.batches.pop_front()
        {
            entries.bytes -= oldest.size();
        }
        let mut copy = Batch::default();
        copy.copy_from(batch);
        entries.batches.push_back((key, copy));
    }

    fn lock(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
