//! What a block inherits from those before it, such as the running thread.

use std::sync::OnceLock;

/// For each block, the state at its end. A scan notes it as it goes, and a jump looks back.
pub(super) struct Carried<T>(Vec<OnceLock<T>>);

impl<T: Clone + Default> Carried<T> {
    pub(super) fn new(block_count: usize) -> Carried<T> {
        Carried(vec![OnceLock::new(); block_count])
    }

    pub(super) fn note(&self, block: usize, state: T) {
        _ = self.0[block].set(state);
    }

    /// The state when `block` begins. `ending_of` reads an earlier block, and gives `None` if that
    /// leaves the state as it was.
    pub(super) fn before(&self, block: usize, ending_of: impl Fn(usize) -> Option<T>) -> T {
        let known = (0..block).rev().find_map(|earlier| {
            let state = self.0[earlier]
                .get()
                .cloned()
                .or_else(|| ending_of(earlier))?;
            Some((earlier, state))
        });
        let (since, state) = known.unwrap_or_default();
        for unchanged in &self.0[since..block] {
            unchanged.get_or_init(|| state.clone());
        }
        state
    }
}
