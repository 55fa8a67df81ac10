//! Reads the `trace.dat` files of Linux's trace-cmd, and text traces: every event in time order, with typed fields
//! and the kernel's own message.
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
//! | To | Start at |
//! |---|---|
//! | Open a file, a stream or a damaged file | [`Trace`], [`OpenOptions`], [`Limits`] |
//! | Read events and their fields | [`Events`], [`Event`], [`Format`], [`Field`] |
//! | Read less, in parallel, or from several files | [`Scan`], [`Filter`] |
//! | Keep a trace with its events; jump, or go backwards | [`OwnedScan`], [`Position`] |
//! | Print events | [`Event::message`], [`Report`], [`printable`] |
//! | Run closures by event, with call chains | [`Handlers`], [`Frame`] |
//! | Pair a start with an end | [`Join`], [`Synthetic`], [`Distribution`] |
//! | See where time went | [`Timeline`], [`InterruptTimes`] |
//! | Write JSON Lines, CSV, Parquet, SQLite or ftrace text | `Export` |
//!
//! # Features
//!
//! | Feature | Gives |
//! |---|---|
//! | `zstd` (default) | Files compressed with zstd, as trace-cmd 3 writes them. It needs a C compiler |
//! | `ruzstd` | The same in pure Rust, and slower |
//! | `xz` | Whole files compressed with xz |
//! | `perf` | perf.data files |
//! | `symfs` | User symbols, from ELF files |
//! | `regex` | Regular expressions in filters |
//! | `serde` | `Rows`, and `Serialize` for events and results |
//! | `export`, `arrow-60`, `parquet`, `sqlite` | `Export`, and those three formats |
//! | `cli`, `full` | The command line; with all that it can do |
//!
//! The package's `docs/` folder has a guide by task, the export schemas, and the limits.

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

/// Runs the manual's Rust as tests.
#[cfg(all(doctest, feature = "full"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/guide.md")]
#[doc = include_str!("../docs/limits.md")]
struct Manual;
