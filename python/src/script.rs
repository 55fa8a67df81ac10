//! Calls the handlers of a script for `perf script`, with the arguments that perf gives them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU8, Ordering};

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyDict, PyString, PyTuple};
use tracedat::{Event, Field, Scan, TraceKind, Value};

use crate::error::OrRaise;
use crate::event::to_python;
use crate::sample::{call_chain, has_recorded_chains, sample_dict, task_name};

/// What `perf_trace_context` tells of the current event.
#[pyclass(frozen, module = "tracedat._native")]
#[derive(Default)]
pub(crate) struct Context {
    flags: AtomicU8,
    preempt_count: AtomicU8,
}

#[pymethods]
impl Context {
    #[new]
    fn new() -> Context {
        Context::default()
    }

    fn flags(&self) -> u8 {
        self.flags.load(Ordering::Relaxed)
    }

    fn preempt_count(&self) -> u8 {
        self.preempt_count.load(Ordering::Relaxed)
    }
}

/// The function for one kind of event.
#[derive(FromPyObject)]
pub(crate) struct Handler<'py> {
    format_index: usize,
    /// As in `sched__sched_switch`.
    name: Bound<'py, PyString>,
    function: Bound<'py, PyAny>,
    arguments: Vec<Argument>,
    /// The positions of the fields that it takes.
    fields: Vec<usize>,
}

/// One argument of a handler, or a run of them.
#[derive(Clone, Copy, PartialEq)]
enum Argument {
    NameAndContext,
    /// CPU, seconds, nanoseconds, pid and task name.
    Common,
    CallChain,
    Fields,
    /// The three before, by name.
    FieldDict,
    SampleDict,
}

impl FromPyObject<'_, '_> for Argument {
    type Error = PyErr;

    fn extract(name: Borrowed<'_, '_, PyAny>) -> PyResult<Argument> {
        Ok(match name.extract()? {
            "name_and_context" => Argument::NameAndContext,
            "common" => Argument::Common,
            "call_chain" => Argument::CallChain,
            "fields" => Argument::Fields,
            "field_dict" => Argument::FieldDict,
            "sample_dict" => Argument::SampleDict,
            other => {
                return Err(PyValueError::new_err(format!(
                    "no argument is called '{other}'"
                )));
            }
        })
    }
}

const COMMON_NAMES: [&str; 5] = [
    "common_cpu",
    "common_s",
    "common_ns",
    "common_pid",
    "common_comm",
];

pub(crate) fn run(
    scan: Scan<'_>,
    context: &Bound<'_, Context>,
    handlers: Vec<Handler<'_>>,
) -> PyResult<()> {
    let formats = scan.traces()[0].formats();
    let mut by_format = HashMap::new();
    for handler in &handlers {
        let format = &formats[handler.format_index];
        let is_for_samples = handler.arguments == [Argument::SampleDict];
        let has_chains = !is_for_samples || has_recorded_chains(&scan, format).or_raise()?;
        by_format.insert(format.unique_id(), (handler, has_chains));
    }
    let mut scan = scan.format_ids(by_format.keys().copied()).call_chains();
    // perf calls a task whose name it has lost by its number.
    if scan.traces()[0].kind() != TraceKind::Perf {
        scan = scan.learn_task_names();
    }
    let mut events = scan.events();
    let mut values = Vec::new();
    while let Some(event) = events.next_ref().or_raise()? {
        let Some(&(handler, has_chains)) = by_format.get(&event.format().unique_id()) else {
            continue;
        };
        context
            .get()
            .flags
            .store(event.flags().bits(), Ordering::Relaxed);
        context
            .get()
            .preempt_count
            .store(event.preempt_count(), Ordering::Relaxed);
        let py = context.py();
        for argument in &handler.arguments {
            match argument {
                Argument::NameAndContext => {
                    values.extend([handler.name.clone().into_any(), context.clone().into_any()])
                }
                Argument::Common => values.extend(common(py, event)?),
                Argument::CallChain => values.push(call_chain(py, event)?.into_any()),
                Argument::Fields => {
                    for &position in &handler.fields {
                        values.push(field_value(py, event, &event.format().fields()[position])?);
                    }
                }
                Argument::FieldDict => values.push(field_dict(py, event)?.into_any()),
                Argument::SampleDict => values.push(sample_dict(py, event, has_chains)?.into_any()),
            }
        }
        handler
            .function
            .call1(PyTuple::new(py, values.drain(..))?)?;
    }
    Ok(())
}

fn common<'py>(py: Python<'py>, event: &Event<'_>) -> PyResult<[Bound<'py, PyAny>; 5]> {
    const SECOND: u64 = 1_000_000_000;
    // A perf.data has no thread id for a task that is exiting, but the payload does.
    let pid = match event.pid() {
        -1 => event.int("common_pid").unwrap_or(-1),
        pid => pid.into(),
    };
    Ok([
        (event.cpu() as i32).into_bound_py_any(py)?,
        (event.timestamp() / SECOND).into_bound_py_any(py)?,
        (event.timestamp() % SECOND).into_bound_py_any(py)?,
        pid.into_bound_py_any(py)?,
        task_name(py, event)?,
    ])
}

/// perf gives every array that is not text as its bytes.
fn field_value<'py>(
    py: Python<'py>,
    event: &Event<'_>,
    field: &Field,
) -> PyResult<Bound<'py, PyAny>> {
    match field.try_value(event.payload()) {
        None => Ok(py.None().into_bound(py)),
        Some(Value::Array(_) | Value::Bytes(_) | Value::CpuMask(_)) => Ok(PyByteArray::new(
            py,
            field.try_bytes(event.payload()).unwrap_or_default(),
        )
        .into_any()),
        Some(value) => to_python(py, value),
    }
}

fn field_dict<'py>(py: Python<'py>, event: &Event<'_>) -> PyResult<Bound<'py, PyDict>> {
    let fields = PyDict::new(py);
    for (name, value) in COMMON_NAMES.into_iter().zip(common(py, event)?) {
        fields.set_item(name, value)?;
    }
    fields.set_item("common_callchain", call_chain(py, event)?)?;
    for field in event.format().fields() {
        fields.set_item(field.name(), field_value(py, event, field)?)?;
    }
    Ok(fields)
}
