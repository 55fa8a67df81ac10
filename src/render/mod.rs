//! Messages as the kernel would have printed them. A print fmt is parsed and compiled once, on first use.

mod bprint;
mod btf;
mod builtin;
mod c;
mod constants;
pub(crate) mod digits;
mod helpers;
mod message;
mod names;
mod node;
mod pointers;
mod printf;
mod program;

pub(crate) use builtin::write_arguments;
pub(crate) use constants::SOFTIRQS;
pub(crate) use message::Renderer;
#[cfg(feature = "export")]
pub(crate) use message::write_value;
pub use message::{Message, RenderStatus};
pub use names::NameTable;
pub(crate) use pointers::write_symbol;
