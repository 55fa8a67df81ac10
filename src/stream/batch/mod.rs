//! The batch, which is the unit of reading, and the steps that a scan takes with each.
//!
//! An input gives [`Stream`]s, whose blocks each decode into a [`Batch`]. Decoding and the correction
//! of times need nothing but the block, so any thread may do them. A [`Reader`] then takes one
//! stream's batches in order through the other steps: gaps, task names, selection, call chains
//! and the borders of a slice.

mod attach;
mod borders;
mod cache;
mod columns;
mod correct;
mod cut;
mod feed;
mod gaps;
mod load;
mod name_history;
mod names;
mod naming;
mod peek;
mod position;
mod reader;
mod recording;
mod reverse;
mod seek;
mod select;
mod stream;
mod stretch;

pub(crate) use borders::{Borders, RoughBorder};
pub(crate) use columns::{Batch, Cause, Details, Gap, Mark, Record, Rows, Span};
pub(crate) use correct::{Correction, Sample};
pub(crate) use cut::Cut;
#[cfg(all(feature = "live", target_os = "linux"))]
pub(crate) use feed::Rounds;
#[cfg(all(feature = "live", target_os = "linux"))]
pub(crate) use feed::{Feed, Intake, Supply};
pub use position::Position;
pub(crate) use position::PositionRange;
pub(crate) use reader::{CancelTest, LastTest, Plan, Readers};
pub(crate) use recording::Recording;
pub(crate) use reverse::Reverse;
pub(crate) use seek::WHOLE_STREAM;
pub(crate) use select::{Criteria, EventView, Predicate, StackRecords};
pub(crate) use stream::{Blocks, NoBlocks, Stream, UNKNOWN_CPU};

pub(crate) use stretch::Stretch;
