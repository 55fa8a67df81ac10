//! The trace.dat of trace-cmd, in versions 6 and 7. `docs/format.md` describes it.

mod assemble;
mod block_format;
mod chunks;
mod draft;
mod extent;
pub(super) mod metadata;
mod page;
mod page_runs;
mod preamble;
mod reader;
mod salvage;
mod section;
mod section_header;
mod strides;
pub(super) mod tracefs;
#[cfg(feature = "perf")]
mod tracing_data;
mod v6;
mod v7;

pub(super) use page::{PageLayout, decode_pages};
#[cfg(feature = "export")]
pub(crate) use preamble::MAGIC;
pub(super) use preamble::{could_start_with, read};
#[cfg(feature = "perf")]
pub(super) use tracing_data::TracingData;
