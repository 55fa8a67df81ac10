//! Numbers for names, which are the same in all slices of one run.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;

/// Which name gets which number depends on the threads, so no result may be ordered by them.
#[derive(Clone, Default)]
pub(crate) struct Names {
    shared: Arc<Mutex<Shared>>,
    /// Those that this clone has been asked for, which need no lock.
    known: HashMap<Arc<[u8]>, usize>,
}

#[derive(Default)]
struct Shared {
    numbers: HashMap<Arc<[u8]>, usize>,
    names: Vec<Arc<[u8]>>,
}

impl Names {
    #[inline]
    pub(super) fn number(&mut self, name: &[u8]) -> usize {
        if let Some(&number) = self.known.get(name) {
            return number;
        }
        let name = Arc::<[u8]>::from(name);
        let mut shared = self.lock();
        let count = shared.names.len();
        let number = *shared.numbers.entry(name.clone()).or_insert(count);
        if number == count {
            shared.names.push(name.clone());
        }
        drop(shared);
        self.known.insert(name, number);
        number
    }

    pub(super) fn name(&self, number: usize) -> Arc<[u8]> {
        self.lock().names[number].clone()
    }

    /// How many this clone has seen.
    pub(super) fn len(&self) -> usize {
        self.known.len()
    }

    pub(super) fn append(&mut self, later: Names) {
        self.known.extend(later.known);
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
