//! Reads the `trace.dat` files of Linux's trace-cmd.

mod analysis;
mod base;
mod chart;
#[cfg(feature = "export")]
mod export;
mod file;
mod filter;
mod format;
mod model;
mod open;
mod render;
mod report;
mod ring;
mod scan;
mod synthetic;
mod text;

pub use analysis::{
    Distribution, Flow, Handlers, InterruptTimes, IrqTimes, SoftirqRun, SoftirqTimes, Span, Task, TaskState,
    TaskSummary, Timeline, TimelineItem,
};
pub use base::abi::Abi;
pub use base::error::{Error, ErrorKind, Result};
pub use base::limits::Limits;
pub use base::strings::printable;
#[cfg(feature = "export")]
pub use export::{Export, ExportFormat};
pub use file::{
    Buffer, Clock, Compression, CpuStats, FileOption, Guest, Mapping, Metadata, ProcessMap, Symbol, Symbols, Uname,
};
pub use filter::Filter;
pub use format::{Array, CpuMask, Field, FieldKind, Format, TextArray, Value};
pub use model::{CallChain, Event, EventFlags, FieldKey, Frame, Loss, Trace};
pub use open::OpenOptions;
pub use render::{Message, NameTable, RenderStatus};
pub use report::Report;
pub use scan::{CpuSpan, CpuSurvey, DamageLog, Events, Scan, Survey};
pub use synthetic::{Join, JoinCounts, KernelSetup, Synthetic};
