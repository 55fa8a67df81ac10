//! The analyses, joins, charts and exports, compiled as a crate of their own that depends on this
//! one. That it compiles shows that the public API is enough to build them. `.ci/run` checks it.

#![allow(dead_code, unused_imports, missing_docs)]

// The crate's own items of the same names are hidden by these.
pub use analysis::{
    Cell, ColumnKind, Distribution, InterruptTimes, Table, Task, TaskSpan, TaskState, TaskSummary,
    Timeline,
};
pub use tracedat::*;

#[path = "../src/analysis/mod.rs"]
mod analysis;
#[path = "../src/chart/mod.rs"]
mod chart;
#[path = "../src/encode.rs"]
mod encode;
#[path = "../src/export/mod.rs"]
mod export;
#[path = "../src/faults.rs"]
mod faults;
#[path = "../src/output_limit.rs"]
mod output_limit;
#[path = "../src/syntax/mod.rs"]
mod syntax;
#[path = "../src/synthetic/mod.rs"]
mod synthetic;

/// Plumbing that knows nothing of traces.
#[path = "../src/base"]
mod base {
    pub(crate) mod digits;
    pub(crate) mod file_id;
    pub(crate) mod format_text;
    pub(crate) mod pool;
    pub(crate) mod prefetch;
    pub(crate) mod range;
    pub(crate) mod strings;
}
