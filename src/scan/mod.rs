//! From streams to events: per-CPU lanes, selection, seeking, and the merge.

mod builder;
mod damage;
mod derived;
mod events;
mod lane;
mod merge;
mod names;
mod seek;
mod selection;
mod spans;
mod supply;
mod survey;
mod workers;

pub use builder::Scan;
pub(crate) use builder::inclusive;
pub use damage::DamageLog;
pub(crate) use derived::{Derivation, Deriver};
pub use events::Events;
pub(crate) use selection::Predicate;
pub use spans::CpuSpan;
pub use survey::{CpuSurvey, Survey};
