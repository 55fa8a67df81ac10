//! The integration tests, in one binary because each binary takes long to link.

mod analyses;
#[cfg(feature = "ctf")]
mod babeltrace;
mod batches;
#[cfg(feature = "cli")]
mod cli;
#[cfg(all(feature = "full", unix))]
mod clients;
#[cfg(feature = "ctf")]
mod ctf;
#[cfg(feature = "ctf")]
mod ctf_made;
mod damage;
mod evaluator;
mod explain;
#[cfg(feature = "export")]
mod export;
mod fields;
mod filters;
mod gaps;
mod handlers;
mod inputs;
mod interrupts;
mod limits;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod live;
mod losses;
mod model;
mod ordinary_damage;
#[cfg(all(feature = "cli", unix))]
mod output;
mod pages;
#[cfg(feature = "perf")]
mod perf;
#[cfg(feature = "unwind")]
mod perf_made;
mod positions;
#[cfg(feature = "unwind")]
mod profiles;
mod promises;
mod recorded;
mod reference;
mod remote;
mod render;
#[cfg(feature = "export")]
mod rewrite;
mod round_trip;
#[cfg(feature = "serde")]
mod rows;
mod selection;
mod simulated;
mod simulator;
mod slices;
mod support;
#[cfg(all(
    feature = "perf",
    feature = "symfs",
    target_os = "linux",
    target_pointer_width = "64",
    target_endian = "little"
))]
mod symfs;
mod synthetic;
mod text;
mod timeline;
mod times;
mod tools;
mod tracers;
mod values;
mod waits;
mod windows;
mod writer;
