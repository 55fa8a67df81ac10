//! The kinds of file that are read. Each gives [`Contents`], whose streams decode into batches.

mod buffer;
mod clock;
mod contents;
#[cfg(feature = "ctf")]
mod ctf;
mod dat;
mod event_name;
mod foreign;
mod kallsyms;
mod layers;
mod open;
#[cfg(feature = "perf")]
mod perf;
mod retiming;
mod settings;
mod source;
mod spool;
mod store;
mod switch_record;
mod text;

pub use buffer::{Buffer, CpuSpan};
pub use clock::Clock;
pub(crate) use contents::Contents;
pub use contents::TraceKind;
pub use dat::metadata::{CpuStats, FileOption, Guest, Metadata, Uname};
pub(crate) use settings::Settings;
pub use switch_record::{SwitchKind, SwitchRecord};
#[cfg(feature = "export")]
pub(crate) use {dat::MAGIC, dat::metadata::id as option_id, source::Source, spool::Spool};
