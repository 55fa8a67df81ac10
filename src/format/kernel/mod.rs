//! What a trace knows of the traced kernel beside its events: symbols, strings, task names and
//! types.

mod btf;
#[cfg(feature = "symfs")]
pub(crate) mod elf;
mod frames;
#[cfg_attr(not(any(feature = "perf", feature = "symfs")), expect(dead_code))]
mod functions;
mod last_boot;
mod process_map;
mod programs;
mod symbols;
mod tables;
mod traced;

pub(crate) use btf::Parameter;
pub use frames::Frame;
pub(crate) use frames::{Callers, FrameEncoding, MappedFrame, StoredFrames};
pub(crate) use last_boot::LastBoot;
pub use process_map::{Mapping, ProcessMap};
#[cfg(feature = "unwind")]
pub(crate) use programs::Place;
pub(crate) use programs::{Program, Programs};
pub use symbols::{Symbol, Symbols};
#[cfg(all(feature = "live", target_os = "linux"))]
pub(crate) use tables::parse_tasks;
pub(crate) use tables::{LONGEST_TASK_NAME, Table, Tables, TaskTable};
pub(crate) use traced::Kernel;
#[cfg(feature = "perf")]
pub(crate) use {
    frames::GUEST_KERNEL_FILE,
    functions::{Function, Functions},
    programs::JIT_MAP_START,
};
