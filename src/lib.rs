//! Reads the `trace.dat` files of Linux's trace-cmd, and the traces of perf, LTTng and ftrace's text: every event in
//! time order, with typed fields and the kernel's own message.
//!
//! ```
//! use std::collections::HashMap;
//!
//! // How long did each task wait for a CPU, at worst?
//! let trace = tracedat::Trace::open("testdata/sched.dat")?;
//! let (waking, switch) = (trace.format("sched_waking")?, trace.format("sched_switch")?);
//! let (mut woken, mut worst) = (HashMap::new(), HashMap::new());
//! for event in trace.scan().formats([waking, switch]) {
//!     let event = event?;
//!     if event.follows_gap() {
//!         woken.clear();
//!     }
//!     if event.format() == waking {
//!         woken.insert(event.int("pid")?, event.timestamp());
//!     } else if let Some(since) = woken.remove(&event.int("next_pid")?) {
//!         let longest = worst.entry(event.text("next_comm")?.into_owned()).or_insert(0);
//!         *longest = event.timestamp().saturating_sub(since).max(*longest);
//!     }
//! }
//! assert!(worst["Web Content"] > 0);
//! # Ok::<(), tracedat::Error>(())
//! ```
//!
//! To read a trace you need five types: a [`Trace`] gives a [`Scan`], whose [`Event`]s each have a [`Format`] with
//! [`Field`]s. The [guide] goes on from there, and lists the features.
//!
//! | To | Start at |
//! |---|---|
//! | Open a stream, a damaged file, or one that needs symbols | [`OpenOptions`], [`Limits`] |
//! | Read less, in parallel, without order, or from several files | [`Scan`], [`Filter`], [`Batches`] |
//! | Keep a trace with its events; jump, or go backwards | [`OwnedScan`], [`Position`] |
//! | Print events | [`Event::message`], [`Report`], [`printable`] |
//! | Run closures by event, with call chains | [`Handlers`], [`Frame`] |
//! | Pair a start with an end; count by keys | [`Join`], [`Synthetic`], [`Histogram`] |
//! | See where time went | [`Timeline`], [`Wakeup`], [`InterruptTimes`], [`Calls`], [`Syscalls`], [`PowerStates`], [`Flame`] |
//! | Fill your own structs | `Rows`, with the feature `serde` |
//! | Write tables, Perfetto's format or a trace.dat | `Export` and `DatWriter`, with the feature `export` |

#![cfg_attr(docsrs, feature(doc_cfg))]

mod analysis;
mod base;
mod batch;
mod chart;
mod description;
mod encode;
mod event;
#[cfg(feature = "export")]
mod export;
mod faults;
mod filter;
mod format;
mod input;
mod kernel;
mod loss;
mod merge;
mod open;
mod output_limit;
mod owned;
mod render;
mod report;
#[cfg(feature = "serde")]
mod rows;
mod scan;
#[cfg(feature = "serde")]
mod serialize;
mod syntax;
mod synthetic;
mod trace;
#[cfg(feature = "export")]
mod writer;

pub use analysis::{
    Call, Calls, Cell, ColumnKind, Context, Distribution, Flame, Flow, Handlers, Histogram,
    InterruptTimes, IrqTimes, PowerStates, SoftirqRun, SoftirqTimes, Syscalls, Table, Task,
    TaskSpan, TaskState, TaskSummary, Timeline, TimelineItem, TimelineItems, TimelineSpans,
    WaitPart, Waker, Wakeup,
};
pub use base::abi::Abi;
pub use base::compression::Compression;
pub use base::error::{Error, ErrorKind, Result};
pub use base::limits::Limits;
pub use base::strings::printable;
pub use batch::Position;
pub use description::{
    Array, CpuMask, EventFlags, Field, FieldId, FieldKind, FormatId, TextArray, Value,
};
pub use event::{CallChain, Event, Message};
#[cfg(feature = "export")]
pub use export::{Export, ExportFormat};
pub use filter::Filter;
pub use format::{FieldKey, Format};
pub use input::{Buffer, Clock, CpuSpan, CpuStats, FileOption, Guest, Metadata, TraceKind, Uname};
pub use kernel::{Frame, Mapping, ProcessMap, Symbol, Symbols};
pub use loss::Loss;
pub use open::OpenOptions;
pub use owned::{OwnedEvent, OwnedEvents, OwnedScan};
pub use render::{NameTable, RenderStatus};
pub use report::Report;
#[cfg(feature = "serde")]
pub use rows::Rows;
pub use scan::{
    Batches, CpuSurvey, DamageLog, Derivation, Deriver, EventBatch, Events, Scan, ScanPart, Survey,
};
pub use synthetic::{Join, JoinCounts, KernelSetup, Synthetic};
pub use trace::Trace;
#[cfg(feature = "export")]
pub use writer::DatWriter;

// The first definition of a link counts, so these replace the guide's relative ones.
/// The library, task by task.
///
/// [cli-filters]: https://docs.rs/crate/tracedat/latest/source/docs/cli.md
/// [cli-hist]: https://docs.rs/crate/tracedat/latest/source/docs/cli.md
/// [cli-sched]: https://docs.rs/crate/tracedat/latest/source/docs/cli.md
/// [cli-softirq]: https://docs.rs/crate/tracedat/latest/source/docs/cli.md
/// [cli-synth]: https://docs.rs/crate/tracedat/latest/source/docs/cli.md
/// [examples]: https://docs.rs/crate/tracedat/latest/source/examples
/// [examples-off-cpu-rs]: https://docs.rs/crate/tracedat/latest/source/examples/off_cpu.rs
/// [examples-viewer-rs]: https://docs.rs/crate/tracedat/latest/source/examples/viewer.rs
/// [export]: https://docs.rs/crate/tracedat/latest/source/docs/export.md
/// [export-trace-files]: https://docs.rs/crate/tracedat/latest/source/docs/export.md
/// [inputs]: https://docs.rs/crate/tracedat/latest/source/docs/inputs.md
/// [limits]: https://docs.rs/crate/tracedat/latest/source/docs/limits.md
/// [testdata-readme]: https://docs.rs/crate/tracedat/latest/source/testdata/README.md
///
#[cfg(all(doc, not(doctest)))]
#[doc = include_str!("../docs/guide.md")]
pub mod guide {}

/// Runs the manual's Rust as tests.
#[cfg(all(doctest, feature = "full"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/guide.md")]
#[doc = include_str!("../docs/limits.md")]
struct Manual;
