//! What every layer needs: errors, limits, byte order, and small helpers for text and maps.

pub(crate) mod abi;
pub(crate) mod error;
pub(crate) mod int_map;
pub(crate) mod limits;
pub(crate) mod prefetch;
pub(crate) mod shared;
pub(crate) mod strings;
