//! What every layer needs: errors, limits, byte order, compression, threads and strings.

pub(crate) mod abi;
pub(crate) mod compression;
pub(crate) mod digits;
pub(crate) mod error;
pub(crate) mod executor;
pub(crate) mod faults;
pub(crate) mod file_id;
pub(crate) mod format_text;
pub(crate) mod lent;
pub(crate) mod limits;
pub(crate) mod pool;
pub(crate) mod prefetch;
pub(crate) mod range;
pub(crate) mod shared;
pub(crate) mod strings;
pub(crate) mod syntax;
