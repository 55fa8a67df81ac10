//! What an event's bytes mean: formats, their fields and values, and the traced kernel's symbols.

mod catalog;
pub(crate) mod description;
mod event_format;
mod field_key;
pub(crate) mod kernel;
pub(crate) mod render;

pub use crate::base::abi::Abi;
pub(crate) use catalog::{Catalog, find_format};
pub use description::{
    Array, CpuMask, EventFlags, Field, FieldId, FieldKind, FormatId, TextArray, Value,
};
pub use event_format::Format;
pub use field_key::FieldKey;
pub use kernel::{Frame, Mapping, ProcessMap, Symbol, Symbols};
pub use render::{NameTable, RenderStatus};
