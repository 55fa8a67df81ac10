//! The container: preamble, versions 6 and 7, options, compression and side tables.

pub(crate) mod blocks;
mod buffer;
pub(crate) mod clock;
pub(crate) mod codec;
mod container;
mod metadata;
mod reader;
mod salvage;
mod sections;
pub(crate) mod source;
mod symbols;
pub(crate) mod tables;
mod v6;
mod v7;

pub use buffer::Buffer;
pub(crate) use buffer::Stream;
pub use clock::Clock;
pub use codec::Compression;
pub(crate) use container::{Container, MAGIC};
pub use metadata::{CpuStats, FileOption, Guest, Mapping, Metadata, ProcessMap, Uname};
pub use symbols::{Symbol, Symbols};
