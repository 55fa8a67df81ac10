//! The native part of the Python package. `tracedat/_native.pyi` describes it, and the modules beside
//! that give it keyword arguments and documentation.

mod error;
mod event;
mod sample;
mod scan;
mod script;
mod signals;
mod table;
mod text;
mod trace;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        event::{Event, Events, Frame, Loss},
        scan::Scan,
        script::Context,
        table::Table,
        trace::{Trace, open},
    };
}
