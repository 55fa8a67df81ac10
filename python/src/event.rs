//! Events one at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tracedat::{OwnedEvent, OwnedEvents, Value, printable};

use crate::error::OrRaise;
use crate::scan::Selection;
use crate::text::text;

/// This many are read each time that the interpreter lock is released.
const READ_AHEAD: usize = 2048;

/// An iterator over events.
#[pyclass(module = "tracedat")]
pub(crate) struct Events {
    events: OwnedEvents,
    ready: VecDeque<tracedat::Result<OwnedEvent>>,
    /// It is taken at the end, to warn once.
    selection: Option<Arc<Selection>>,
}

impl Events {
    pub(crate) fn new(events: OwnedEvents, selection: Arc<Selection>) -> Events {
        Events {
            events,
            ready: VecDeque::new(),
            selection: Some(selection),
        }
    }
}

#[pymethods]
impl Events {
    fn __iter__(this: PyRef<'_, Self>) -> PyRef<'_, Self> {
        this
    }

    fn __next__(&mut self, py: Python<'_>) -> PyResult<Option<Event>> {
        if self.ready.is_empty() {
            // A live event must not wait for those after it.
            let is_live = self
                .selection
                .as_ref()
                .is_some_and(|selection| selection.is_live());
            py.detach(|| {
                self.ready.extend(
                    self.events
                        .by_ref()
                        .take(if is_live { 1 } else { READ_AHEAD }),
                )
            });
            // It must not wait behind the events that were read before it.
            if let Some(exception) = crate::signals::take_exception() {
                return Err(exception);
            }
        }
        if let Some(event) = self.ready.pop_front() {
            return Ok(Some(Event(event.or_raise()?)));
        }
        if let Some(selection) = self.selection.take() {
            selection.warn_of_damage(py)?;
        }
        Ok(None)
    }

    /// The gaps that no event has followed. It is complete once the iterator has ended.
    #[getter]
    fn trailing_losses(&self) -> Vec<Loss> {
        self.events.trailing_losses().iter().map(Loss::of).collect()
    }
}

/// One event. `event["name"]` gives a field.
#[pyclass(frozen, mapping, module = "tracedat")]
pub(crate) struct Event(OwnedEvent);

pub(crate) fn to_python<'py>(py: Python<'py>, value: Value<'_>) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::Signed(number) => number.into_bound_py_any(py),
        Value::Unsigned(number) => number.into_bound_py_any(py),
        Value::Float(number) => number.into_bound_py_any(py),
        Value::Text(bytes) => text(py, bytes),
        Value::Bytes(bytes) => bytes.into_bound_py_any(py),
        Value::Array(array) if array.is_signed() => {
            Vec::from_iter(array.ints()).into_bound_py_any(py)
        }
        Value::Array(array) => Vec::from_iter(array.uints()).into_bound_py_any(py),
        Value::CpuMask(mask) => Vec::from_iter(mask.iter()).into_bound_py_any(py),
        Value::TextArray(texts) => {
            let texts = texts.iter().map(|bytes| text(py, bytes));
            texts.collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        other => other.to_string().into_bound_py_any(py),
    }
}

fn known_cpu(cpu: u32) -> Option<u32> {
    (cpu != tracedat::Event::UNKNOWN_CPU).then_some(cpu)
}

#[pymethods]
impl Event {
    /// The time, in the unit of the trace's clock.
    #[getter]
    fn timestamp(&self) -> u64 {
        self.0.timestamp()
    }

    /// Whether a live trace has given it after a later event.
    #[getter]
    fn is_late(&self) -> bool {
        self.0.is_late()
    }

    /// None if the recording has no CPUs.
    #[getter]
    fn cpu(&self) -> Option<u32> {
        known_cpu(self.0.cpu())
    }

    /// The thread that was running.
    #[getter]
    fn pid(&self) -> i32 {
        self.0.pid()
    }

    /// That thread's process, if the input says.
    #[getter]
    fn process_id(&self) -> Option<i32> {
        self.0.process_id()
    }

    /// That thread's name, or `<...>`.
    #[getter]
    fn task_name<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        text(py, self.0.task_name_bytes().unwrap_or(b"<...>"))
    }

    /// The event's name, such as `sched_switch`.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// Its system, such as `sched`.
    #[getter]
    fn system(&self) -> &str {
        self.0.system()
    }

    /// The name of its instance, which is empty for the top buffer.
    #[getter]
    fn buffer(&self) -> &str {
        self.0.buffer().name()
    }

    /// All its own fields by name. One that the payload lacks is None.
    #[getter]
    fn fields<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let fields = PyDict::new(py);
        for (field, value) in self.0.fields() {
            fields.set_item(
                field.name(),
                value.ok().map(|value| to_python(py, value)).transpose()?,
            )?;
        }
        Ok(fields)
    }

    /// What the kernel would have printed.
    #[getter]
    fn message<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let mut bytes = Vec::new();
        self.0.event().write_message(&mut bytes);
        text(py, &bytes)
    }

    /// Its call chain, innermost first.
    #[getter]
    fn frames(&self) -> Vec<Frame> {
        self.0.frames().map(Frame::of).collect()
    }

    /// The gaps that have ended since the event before.
    #[getter]
    fn losses(&self) -> Vec<Loss> {
        self.0.losses().iter().map(Loss::of).collect()
    }

    /// Whether some CPU has lost events since the event before. Pair nothing across that.
    #[getter]
    fn follows_gap(&self) -> bool {
        self.0.follows_gap()
    }

    /// A field's number as the kernel prints it, such as `D` or a function, if it has a name.
    fn name_of(&self, field: &str) -> PyResult<Option<String>> {
        self.0.name_of(field).or_raise()
    }

    fn __getitem__<'py>(&self, py: Python<'py>, field: &str) -> PyResult<Bound<'py, PyAny>> {
        to_python(py, self.0.value(field).or_raise()?)
    }

    fn __contains__(&self, field: &str) -> bool {
        self.0.value(field).is_ok()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!(
            "<Event {}>",
            printable(self.0.to_string().trim_start().as_bytes())
        )
    }
}

/// One return address of a stack.
#[pyclass(frozen, get_all, module = "tracedat")]
pub(crate) struct Frame {
    address: Option<u64>,
    symbol: Option<String>,
    offset: Option<u64>,
    module: Option<String>,
    is_user: bool,
}

impl Frame {
    fn of(frame: tracedat::Frame<'_>) -> Frame {
        Frame {
            address: frame.address(),
            symbol: frame.symbol().map(Into::into),
            offset: frame.offset(),
            module: frame.module().map(Into::into),
            is_user: frame.is_user(),
        }
    }
}

#[pymethods]
impl Frame {
    fn __str__(&self) -> String {
        self.symbol
            .clone()
            .unwrap_or_else(|| format!("{:#x}", self.address.unwrap_or(0)))
    }

    fn __repr__(&self) -> String {
        format!("<Frame {}>", printable(self.__str__().as_bytes()))
    }
}

/// A time in which one CPU's events are missing.
#[pyclass(frozen, get_all, module = "tracedat")]
pub(crate) struct Loss {
    cpu: Option<u32>,
    buffer: String,
    start: Option<u64>,
    end: Option<u64>,
    count: Option<u64>,
    is_damage: bool,
}

impl Loss {
    fn of(loss: &tracedat::Loss<'_>) -> Loss {
        Loss {
            cpu: known_cpu(loss.cpu()),
            buffer: loss.buffer().name().to_owned(),
            start: loss.start(),
            end: loss.end(),
            count: loss.count(),
            is_damage: loss.is_damage(),
        }
    }
}

#[pymethods]
impl Loss {
    fn __repr__(&self) -> String {
        let [cpu, count, start, end] = [self.cpu.map(u64::from), self.count, self.start, self.end]
            .map(|number| number.map_or("None".to_owned(), |number| number.to_string()));
        format!("<Loss cpu={cpu} count={count} start={start} end={end}>")
    }
}
