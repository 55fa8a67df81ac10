//! What a format's text says about an event's bytes: its fields, their types and their values.

mod common;
pub(crate) mod ctype;
mod declaration;
mod field;
mod flags;
mod id;
mod parse;

mod usage;
mod value;

pub(crate) use common::CommonLayout;
pub(crate) use field::Storage;
pub use field::{Field, FieldKind};
pub use flags::EventFlags;
pub use id::{FieldId, FormatId};
pub(crate) use parse::{Description, StackKind};

pub(crate) use value::located;
pub use value::{Array, CpuMask, TextArray, Value};
