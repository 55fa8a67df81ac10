//! A part of a buffer that others may hold parts of. It spares opening a file a copy of its metadata.

use std::ops::{Deref, Range};
use std::sync::Arc;

#[derive(Default)]
pub(crate) struct SharedBytes {
    pub(crate) whole: Arc<Vec<u8>>,
    pub(crate) range: Range<usize>,
}

impl SharedBytes {
    pub(crate) fn into_vec(self) -> Vec<u8> {
        match Arc::try_unwrap(self.whole) {
            Ok(mut whole) => {
                whole.truncate(self.range.end);
                whole.drain(..self.range.start);
                whole
            }
            Err(whole) => whole[self.range].to_vec(),
        }
    }
}

impl From<Vec<u8>> for SharedBytes {
    fn from(bytes: Vec<u8>) -> SharedBytes {
        SharedBytes {
            range: 0..bytes.len(),
            whole: bytes.into(),
        }
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.whole[self.range.clone()]
    }
}
