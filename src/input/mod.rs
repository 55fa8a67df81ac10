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
#[cfg(all(feature = "live", target_os = "linux"))]
mod live;
mod open;
mod pages;
#[cfg(feature = "perf")]
mod perf;
mod remote;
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
#[cfg(all(feature = "live", target_os = "linux"))]
pub use live::Stopper;
pub use pages::ByteOrder;
pub(crate) use pages::{decode_page, describe_pages};
pub use remote::ReadAt;
pub(crate) use settings::Settings;
pub use switch_record::{SwitchKind, SwitchRecord};
#[cfg(feature = "export")]
pub(crate) use {dat::MAGIC, dat::metadata::id as option_id, source::Source, spool::Spool};
