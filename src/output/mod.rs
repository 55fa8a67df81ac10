//! Write events and results: as a report, as tables for other tools, or as a trace.dat.

mod encode;
#[cfg(feature = "export")]
mod encode_batches;
#[cfg(feature = "export")]
mod export;
mod limit;
mod report;
#[cfg(feature = "serde")]
mod serialize;
mod text;
#[cfg(feature = "export")]
mod writer;

pub use crate::base::strings::printable;
#[cfg(feature = "export")]
pub use export::{Export, ExportFormat, FieldColumns};
pub use report::Report;
#[cfg(feature = "export")]
pub use writer::DatWriter;
