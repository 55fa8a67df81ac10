use std::borrow::Borrow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::panic::RefUnwindSafe;

use crate::format::kernel::{Callers, Frame, Kernel, StoredFrames};

/// The kernel and user stacks of one event. Equal chains compare and hash alike, so they can be
/// counted in a map.
#[derive(Clone)]
pub struct CallChain<'t> {
    /// As a `&Kernel`, its lazy tables would make clippy warn of a mutable key in callers' maps.
    kernel: &'t (dyn Borrow<Kernel> + Sync + RefUnwindSafe),
    frames: StoredFrames,
}

impl<'t> CallChain<'t> {
    pub(super) fn new(kernel: &'t Kernel, callers: Callers<'_>) -> CallChain<'t> {
        let mut frames = StoredFrames::default();
        frames.add(callers);
        CallChain { kernel, frames }
    }

    /// The number of frames. This looks up no symbol.
    pub fn depth(&self) -> usize {
        self.frames.callers().depth(self.kernel.borrow().abi)
    }

    /// The frames, innermost first: the kernel's, then the program's.
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = Frame<'_>> {
        self.kernel.borrow().frames(self.frames.callers())
    }
}

impl PartialEq for CallChain<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::addr_eq(self.kernel, other.kernel) && self.frames == other.frames
    }
}

impl Eq for CallChain<'_> {}

impl Hash for CallChain<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.frames.hash(state);
    }
}

impl fmt::Debug for CallChain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.frames().map(|frame| frame.to_string()))
            .finish()
    }
}
