//! The analyses, joins, charts and tables, compiled as a crate of their own that depends on this
//! one. That it compiles shows that the public API is enough to build them. `.ci/run` checks it.

#![allow(dead_code, unused_imports, missing_docs)]

// The crate's own items of the same names are hidden by these.
pub use analysis::{InterruptTimes, Task, TaskSpan, TaskState, TaskSummary, Timeline};
pub use table::{Cell, ColumnKind, Distribution, Table};
pub use tracedat::*;

#[path = "../src/analysis/mod.rs"]
pub mod analysis;
#[path = "../src/table/mod.rs"]
pub mod table;

/// Plumbing that knows nothing of traces.
#[path = "../src/base"]
mod base {
    pub(crate) mod digits;
    pub(crate) mod faults;
    pub(crate) mod format_text;
    pub(crate) mod range;
    pub(crate) mod strings;
    pub(crate) mod syntax;
}
