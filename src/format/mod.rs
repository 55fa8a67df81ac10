//! Formats, which join a description with the way to print it, and a trace's catalog of them.

mod catalog;
mod event_format;
mod field_key;

pub(crate) use catalog::{Catalog, find_format};
pub use event_format::Format;

pub use field_key::FieldKey;
