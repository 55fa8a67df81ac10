//! Reads the `trace.dat` files of Linux's trace-cmd: every event in time order, with typed fields and the kernel's own
//! message. The traces of perf and LTTng, and ftrace's text, give the same events.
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
//! | Time a program's spans, disks and locks; ask what is slow | [`Timings`], [`Overview`], [`Explanation`] |
//! | Write an analysis that uses every core, and make a table | [`Analysis`], [`Columns`] |
//! | Ask for an analysis by name, as the command line does | [`Question`], [`Selection`] |
//! | Fill your own structs | `Rows`, with the feature `serde` |
//! | Write tables, Perfetto's format or a trace.dat | `Export` and `DatWriter`, with the feature `export` |

#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod analysis;
mod base;
pub mod format;
mod input;
pub mod output;
pub mod read;
mod stream;
pub mod table;

pub use base::error::{Error, ErrorKind, Result};
// Every public name is at the root too. Its page is in its module.
#[doc(no_inline)]
pub use {analysis::*, format::*, output::*, read::*, table::*};

// The first definition of a link counts, so these replace the guide's relative ones.
/// The library, task by task.
///
/// [cli-filters]: https://docs.rs/crate/tracedat/latest/source/docs/reference.md
/// [cli-hist]: https://docs.rs/crate/tracedat/latest/source/docs/reference.md
/// [cli-sched]: https://docs.rs/crate/tracedat/latest/source/docs/reference.md
/// [cli-softirq]: https://docs.rs/crate/tracedat/latest/source/docs/reference.md
/// [cli-synth]: https://docs.rs/crate/tracedat/latest/source/docs/reference.md
/// [examples]: https://docs.rs/crate/tracedat/latest/source/examples
/// [examples-migrations-rs]: https://docs.rs/crate/tracedat/latest/source/examples/migrations.rs
/// [examples-off-cpu-rs]: https://docs.rs/crate/tracedat/latest/source/examples/off_cpu.rs
/// [examples-viewer-rs]: https://docs.rs/crate/tracedat/latest/source/examples/viewer.rs
/// [export]: https://docs.rs/crate/tracedat/latest/source/docs/schema.md
/// [export-trace-files]: https://docs.rs/crate/tracedat/latest/source/docs/export.md
/// [inputs]: https://docs.rs/crate/tracedat/latest/source/docs/inputs.md
/// [limits]: https://docs.rs/crate/tracedat/latest/source/docs/limits.md
/// [live]: https://docs.rs/crate/tracedat/latest/source/docs/live.md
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
