//! The integration tests, in one binary because each binary takes long to link.

#[cfg(feature = "cli")]
mod cli;
mod damage;
mod evaluator;
mod fields;
mod inputs;
mod promises;
mod recorded;
mod render;
mod round_trip;
mod selection;
mod support;
mod writer;
