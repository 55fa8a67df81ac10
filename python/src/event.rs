//! Events one at a time.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tracedat::{Error, ErrorKind, OwnedEvent, Value, printable};

use crate::error::OrRaise;
use crate::text::text;

/// One event. `event["name"]` gives a field.
#[pyclass(frozen, mapping, module = "tracedat")]
pub(crate) struct Event(Contents);

enum Contents {
    Read {
        event: OwnedEvent,
        is_remote: bool,
    },
    /// All its attributes, so that it needs no file. It also has `values` and `names` by field, and its `line`.
    Unpickled(Py<PyDict>),
}

const ATTRIBUTES: [&str; 15] = [
    "timestamp",
    "is_late",
    "cpu",
    "pid",
    "process_id",
    "task_name",
    "name",
    "system",
    "buffer",
    "path",
    "fields",
    "message",
    "frames",
    "losses",
    "follows_gap",
];

type Object<'py> = PyResult<Bound<'py, PyAny>>;

/// Bytes that become a `str`.
struct Text(Vec<u8>);

impl<'py> IntoPyObject<'py> for Text {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> Object<'py> {
        text(py, &self.0)
    }
}

impl Event {
    pub(crate) fn of(event: OwnedEvent, is_remote: bool) -> Event {
        Event(Contents::Read { event, is_remote })
    }

    fn get<'e, 'py, T: IntoPyObject<'py> + Send>(
        &'e self,
        py: Python<'py>,
        name: &str,
        read: impl FnOnce(&'e OwnedEvent) -> T + Send,
    ) -> Object<'py> {
        match &self.0 {
            // Symbols and task names are loaded on first use, perhaps by another thread.
            Contents::Read {
                event,
                is_remote: true,
            } => py.detach(|| read(event)).into_bound_py_any(py),
            Contents::Read { event, .. } => read(event).into_bound_py_any(py),
            Contents::Unpickled(attributes) => attributes.bind(py).as_any().get_item(name),
        }
    }
}

/// What the dictionary `kind` of an unpickled event has for a field.
fn of_field<'py>(attributes: &Bound<'py, PyDict>, kind: &str, field: &str) -> Object<'py> {
    let values = attributes.as_any().get_item(kind)?;
    values.get_item(field).or_else(|_| {
        Err(Error::new(
            ErrorKind::NotFound,
            format!("the event has no field `{field}`"),
        ))
        .or_raise()
    })
}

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
    /// Takes what `__getnewargs__` has given to pickle.
    #[new]
    fn new(attributes: Py<PyDict>) -> Event {
        Event(Contents::Unpickled(attributes))
    }

    fn __getnewargs__<'py>(this: &Bound<'py, Event>) -> PyResult<(Bound<'py, PyDict>,)> {
        let py = this.py();
        let event = match &this.get().0 {
            Contents::Read { event, .. } => event.event(),
            Contents::Unpickled(attributes) => return Ok((attributes.bind(py).clone(),)),
        };
        let (attributes, names) = (PyDict::new(py), PyDict::new(py));
        for name in ATTRIBUTES {
            attributes.set_item(name, this.getattr(name)?)?;
        }
        let values = PyDict::new(py);
        for field in event
            .format()
            .common_fields()
            .iter()
            .chain(event.format().fields())
        {
            if let Ok(value) = event.value(field.name()) {
                values.set_item(field.name(), to_python(py, value)?)?;
                names.set_item(field.name(), this.get().name_of(py, field.name()).ok())?;
            }
        }
        attributes.set_item("values", values)?;
        attributes.set_item("names", names)?;
        attributes.set_item("line", this.str()?)?;
        Ok((attributes,))
    }

    /// The time, in the unit of the trace's clock.
    #[getter]
    fn timestamp<'py>(&self, py: Python<'py>) -> Object<'py> {
        self.get(py, "timestamp", |event| event.timestamp())
    }

    /// Whether a live trace has given it after a later event.
    #[getter]
    fn is_late<'py>(&self, py: Python<'py>) -> Object<'py> {
        self.get(py, "is_late", |event| event.is_late())
    }

    /// None if the recording has no CPUs.
    #[getter]
    fn cpu<'py>(&self, py: Python<'py>) -> Object<'py> {
        self.get(py, "cpu", |event| known_cpu(event.cpu()))
    }

    /// The thread that was running.
    #[getter]
    fn pid<'py>(&self, py: Python<'py>) -> Object<'py> {
        self.get(py, "pid", |event| event.pid())
    }

    /// That thread's process, if the input says.
    #[getter]
    fn process_id<'py>(&self, py: Python<'py>) -> Object<'py> {
        self.get(py, "process_id", |event| event.process_id())
    }

    /// That thread's name, or `<...>`.
    #[getter]
    fn task_name<'py>(&self, py: Python<'py>) -> Object<'py> {
        self.get(py, "task_name", |event| {
            Text(event.task_name_bytes().unwrap_or(b"<...>").to_vec())
        })
    }

    /// The event's name, such as `sched_switch`.
    #[getter]
    fn name<'py>(&self, py: Python<'py>) -> Object<'py> {
        self.get(py, "name", |event| event.name())
    }

    /// Its system, such as `sched`.
    #[getter]
    fn system<'py>(&self, py: Python<'py>) -> Object<'py> {
        self.get(py, "system", |event| event.system())
    }

    /// The name of its instance, which is empty for the top buffer.
    #[getter]
    fn buffer<'py>(&self, py: Python<'py>) -> Object<'py> {
        self.get(py, "buffer", |event| event.buffer().name())
    }

    /// The path or the URL of its file.
    #[getter]
    fn path<'py>(&self, py: Python<'py>) -> Object<'py> {
        self.get(py, "path", |event| {
            event.event().trace().path().map(|path| path.as_os_str())
        })
    }

    /// All its own fields by name. One that the payload lacks is None.
    #[getter]
    fn fields<'py>(&self, py: Python<'py>) -> Object<'py> {
        let event = match &self.0 {
            Contents::Read { event, .. } => event,
            Contents::Unpickled(attributes) => {
                return attributes.bind(py).as_any().get_item("fields");
            }
        };
        let fields = PyDict::new(py);
        for (field, value) in event.fields() {
            fields.set_item(
                field.name(),
                value.ok().map(|value| to_python(py, value)).transpose()?,
            )?;
        }
        Ok(fields.into_any())
    }

    /// What the kernel would have printed.
    #[getter]
    fn message<'py>(&self, py: Python<'py>) -> Object<'py> {
        self.get(py, "message", |event| {
            let mut bytes = Vec::new();
            event.event().write_message(&mut bytes);
            Text(bytes)
        })
    }

    /// Its call chain, innermost first.
    #[getter]
    fn frames<'py>(&self, py: Python<'py>) -> Object<'py> {
        self.get(py, "frames", |event| {
            Vec::from_iter(event.frames().map(Frame::of))
        })
    }

    /// The gaps that have ended since the event before.
    #[getter]
    fn losses<'py>(&self, py: Python<'py>) -> Object<'py> {
        self.get(py, "losses", |event| {
            Vec::from_iter(event.losses().iter().map(Loss::of))
        })
    }

    /// Whether some CPU has lost events since the event before. Pair nothing across that.
    #[getter]
    fn follows_gap<'py>(&self, py: Python<'py>) -> Object<'py> {
        self.get(py, "follows_gap", |event| event.follows_gap())
    }

    /// A field's number as the kernel prints it, such as `D` or a function, if it has a name.
    fn name_of<'py>(&self, py: Python<'py>, field: &str) -> Object<'py> {
        let name = match &self.0 {
            Contents::Read {
                event,
                is_remote: true,
            } => py.detach(|| event.name_of(field)),
            Contents::Read { event, .. } => event.name_of(field),
            Contents::Unpickled(attributes) => {
                return of_field(attributes.bind(py), "names", field);
            }
        };
        name.or_raise()?.into_bound_py_any(py)
    }

    fn __getitem__<'py>(&self, py: Python<'py>, field: &str) -> Object<'py> {
        match &self.0 {
            Contents::Read { event, .. } => to_python(py, event.value(field).or_raise()?),
            Contents::Unpickled(attributes) => of_field(attributes.bind(py), "values", field),
        }
    }

    fn __contains__(&self, py: Python<'_>, field: &str) -> bool {
        match &self.0 {
            Contents::Read { event, .. } => event.value(field).is_ok(),
            Contents::Unpickled(attributes) => {
                of_field(attributes.bind(py), "values", field).is_ok()
            }
        }
    }

    fn __str__(&self, py: Python<'_>) -> PyResult<String> {
        self.get(py, "line", |event| event.to_string())?.extract()
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let line = self.__str__(py)?;
        Ok(format!(
            "<Event {}>",
            printable(line.trim_start().as_bytes())
        ))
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

type FrameParts = (
    Option<u64>,
    Option<String>,
    Option<u64>,
    Option<String>,
    bool,
);

#[pymethods]
impl Frame {
    #[new]
    fn new(parts: FrameParts) -> Frame {
        let (address, symbol, offset, module, is_user) = parts;
        Frame {
            address,
            symbol,
            offset,
            module,
            is_user,
        }
    }

    fn __getnewargs__(&self) -> (FrameParts,) {
        let (symbol, module) = (self.symbol.clone(), self.module.clone());
        ((self.address, symbol, self.offset, module, self.is_user),)
    }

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
    pub(crate) fn of(loss: &tracedat::Loss<'_>) -> Loss {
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

type LossParts = (
    Option<u32>,
    String,
    Option<u64>,
    Option<u64>,
    Option<u64>,
    bool,
);

#[pymethods]
impl Loss {
    #[new]
    fn new(parts: LossParts) -> Loss {
        let (cpu, buffer, start, end, count, is_damage) = parts;
        Loss {
            cpu,
            buffer,
            start,
            end,
            count,
            is_damage,
        }
    }

    fn __getnewargs__(&self) -> (LossParts,) {
        let buffer = self.buffer.clone();
        ((
            self.cpu,
            buffer,
            self.start,
            self.end,
            self.count,
            self.is_damage,
        ),)
    }

    fn __repr__(&self) -> String {
        let [cpu, count, start, end] = [self.cpu.map(u64::from), self.count, self.start, self.end]
            .map(|number| number.map_or("None".to_owned(), |number| number.to_string()));
        format!("<Loss cpu={cpu} count={count} start={start} end={end}>")
    }
}
