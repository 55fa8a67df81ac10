//! Each CPU's events in batches, and the merge that puts them in one order.

pub(crate) mod batch;
pub(crate) mod merge;
