//! From streams to events: per-CPU lanes, selection, seeking, and the merge.

mod builder;
mod events;
mod lane;
mod merge;
mod names;
mod seek;
mod selection;
mod spans;
mod supply;
mod workers;

pub use builder::Scan;
pub use events::Events;
pub(crate) use selection::Predicate;
pub use spans::CpuSpan;
