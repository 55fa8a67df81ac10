//! Event descriptions: formats, their fields, and typed values.

mod catalog;
pub(crate) mod ctype;
mod declaration;
mod description;
mod field;
mod text;
mod value;

pub(crate) use catalog::{Catalog, CommonLayout, find_format};
pub use description::Format;
pub(crate) use field::Storage;
pub use field::{Field, FieldKind};
pub(crate) use text::FormatText;
pub(crate) use value::located;
pub use value::{Array, CpuMask, TextArray, Value};
