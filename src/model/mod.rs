//! What a caller holds: a trace, and its events. The layers above add their own methods to both.

mod access;
mod event;
mod stack;
mod trace;

pub use access::FieldKey;
pub(crate) use event::Extras;
pub use event::{Event, EventFlags, Loss};
pub use stack::{CallChain, Frame};
pub(crate) use stack::{StackKind, StoredFrames};
pub use trace::Trace;
