//! Puts the batches of several streams in one order. It knows nothing of files.

#[cfg(target_arch = "x86_64")]
mod avx512;
mod portable;
mod runs;
mod window;

pub(crate) use window::{Merge, Part, Source};
