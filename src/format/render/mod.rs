//! Messages as the kernel would have printed them. A print fmt is compiled once, on first use.

mod arguments;
mod bprint;
mod builtin;
mod c;
mod constants;

mod fields;
mod helpers;
mod message;
mod names;
mod naming;
mod node;
mod operator;
mod pointee;
mod pointers;
mod printf;
mod program;
mod scsi;
mod syscall;
mod table;
mod tracers;

pub(crate) use arguments::write_arguments;

pub(crate) use fields::{write_fields, write_unknown};
pub use message::RenderStatus;
pub(crate) use message::{Renderer, write_given};
pub use names::NameTable;
pub(crate) use naming::Naming;
pub(crate) use pointers::write_symbol;
