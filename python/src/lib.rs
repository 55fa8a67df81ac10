//! The native part of the Python package. `tracedat/_native.pyi` describes it, and the modules beside
//! that give it keyword arguments and documentation.

mod error;
mod event;
mod event_tables;
mod events;
mod remote;
mod sample;
mod scan;
mod script;
mod signals;
mod slices;
mod table;
mod text;
mod trace;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        event::{Event, Frame, Loss},
        events::Events,
        scan::{Scan, parameters},
        script::Context,
        slices::merge_columns,
        table::Table,
        trace::{Trace, open, save_chart, together},
    };
}
