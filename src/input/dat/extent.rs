//! Where one CPU's data lies in the file.

use std::sync::Arc;

use super::page::PageLayout;
use crate::base::compression::Decompressor;
use crate::base::error::{Error, ErrorKind};
use crate::input::source::Source;
use crate::stream::batch::{Batch, Blocks, Cause};

pub(super) struct Extent {
    pub(super) source: Arc<Source>,
    pub(super) start: u64,
    /// Where the header says that the data ends.
    pub(super) end: u64,
    /// Where the next CPU's data starts, or the file ends.
    pub(super) bound: u64,
    pub(super) layout: PageLayout,
}

impl Extent {
    /// The error for data that should go on beyond its bound.
    pub(super) fn ends_early(&self) -> Error {
        let error = if self.bound == self.source.len() {
            let message = "the file is cut short, so this CPU's later events are missing";
            Error::new(ErrorKind::Truncated, message)
        } else {
            Error::damaged(format!(
                "the data claims to reach {}, over another CPU's",
                self.end
            ))
        };
        error.at(self.bound)
    }
}

/// A CPU's data of which nothing can be read.
pub(super) struct Unreadable(pub(super) Error);

impl Blocks for Unreadable {
    fn count(&self) -> usize {
        1
    }

    fn decompressed_size(&self, block: usize) -> Option<usize> {
        (block == 0).then_some(0)
    }

    fn read<'t>(&'t self, _: usize, _: &mut Decompressor, batch: &mut Batch<'t>) {
        batch.push_gap(Cause::Unreadable(self.0.clone()));
    }

    fn memory(&self) -> &[u8] {
        &[]
    }
}
