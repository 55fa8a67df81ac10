//! Open a [`Trace`], narrow a [`Scan`] of it, and take its [`Event`]s.

pub(crate) mod event;
pub(crate) mod filter;
pub(crate) mod loss;
pub(crate) mod open;
mod owned;
mod pages;
#[cfg(feature = "serde")]
mod rows;
pub(crate) mod scan;
pub(crate) mod trace;

pub use crate::base::compression::Compression;
pub use crate::base::limits::Limits;
#[cfg(all(feature = "live", target_os = "linux"))]
pub use crate::input::Stopper;
pub use crate::input::{
    Buffer, ByteOrder, Clock, CpuSpan, CpuStats, FileOption, Guest, Metadata, ReadAt, SwitchKind,
    SwitchRecord, TraceKind, Uname,
};
pub use crate::stream::batch::Position;
pub use event::{CallChain, Event, Message};
pub use filter::Filter;
pub use loss::Loss;
pub use open::OpenOptions;
pub use owned::{OwnedEvent, OwnedEvents, OwnedScan};
pub use pages::{Page, PageDecoder};
#[cfg(feature = "serde")]
pub use rows::Rows;
pub use scan::{
    Analysis, Batches, CpuSurvey, DamageLog, Derivation, Deriver, EventBatch, Events, Scan,
    ScanPart, Slice, Survey,
};
#[cfg(feature = "serde")]
pub use scan::{Packing, Workers};
pub use trace::Trace;
