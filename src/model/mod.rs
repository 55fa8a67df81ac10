//! What a caller holds: a trace, and its events. The layers above add their own methods to both.

mod access;
mod event;
mod stack;
mod trace;

pub use access::FieldKey;
pub(crate) use event::Extras;
pub use event::{Event, EventFlags, Loss};
pub(crate) use stack::StackKind;
pub use stack::{CallChain, Frame};
pub use trace::Trace;
