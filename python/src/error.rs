//! The library's errors as Python's exceptions.

use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use tracedat::{Columns, DamageLog, Error, ErrorKind, Scan, Table};

use crate::signals;

pub(crate) trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for tracedat::Result<T> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| {
            signals::take_exception().unwrap_or_else(|| {
                Python::attach(|py| exception(py, &error).unwrap_or_else(|failure| failure))
            })
        })
    }
}

/// The library's errors name the method that helps. Here it is the keyword.
fn with_keywords(error: &Error) -> String {
    let message = error
        .to_string()
        .replace("`Export::overwrite`", "`overwrite=True`")
        .replace("`OpenOptions::salvage(true)`", "`salvage=True`");
    match message.rsplit_once("`Limits::") {
        Some((start, method)) => {
            format!("{start}`open(path, {}", method.replacen('`', "=...)`", 1))
        }
        None => message,
    }
}

fn exception(py: Python<'_>, error: &Error) -> PyResult<PyErr> {
    let message = with_keywords(error);
    let class = match error.kind() {
        ErrorKind::Io => return os_error(py, error),
        ErrorKind::Unsupported => "UnsupportedError",
        ErrorKind::Damaged | ErrorKind::Truncated => "DamageError",
        ErrorKind::Limit => "LimitError",
        ErrorKind::NotFound => "NotFoundError",
        ErrorKind::Ambiguous | ErrorKind::WrongType | ErrorKind::Invalid => "UsageError",
        _ => "Error",
    };
    Ok(PyErr::from_value(
        py.import("tracedat.errors")?
            .call_method1(class, (message,))?,
    ))
}

/// Python picks a subclass such as `FileNotFoundError` by the number, and would then change the message.
fn os_error(py: Python<'_>, error: &Error) -> PyResult<PyErr> {
    let number = error.io_error().and_then(std::io::Error::raw_os_error);
    let class = py.get_type::<PyOSError>().call1((number, ""))?.get_type();
    let exception = class.call1((with_keywords(error),))?;
    exception.setattr("errno", number)?;
    Ok(PyErr::from_value(exception))
}

pub(crate) fn warn_of_damage(py: Python<'_>, damage: &DamageLog) -> PyResult<()> {
    if let Some(first) = damage.errors().first() {
        let message = format!(
            "{} damaged place(s) passed over, the first: {first}",
            damage.count()
        );
        py.import("tracedat.errors")?
            .call_method1("warn_of_damage", (message,))?;
    }
    Ok(())
}

/// Reads a whole scan, and has a row for each error that is damage.
pub(crate) fn damage_table(scan: &Scan<'_>) -> tracedat::Result<Table> {
    let mut errors = Vec::new();
    for error in scan.batches().filter_map(Result::err) {
        if !error.is_damage() {
            return Err(error);
        }
        errors.push(error);
    }
    for trace in scan.traces() {
        errors.extend(trace.metadata_damage());
    }
    let rows = errors.iter().map(|error| (error, error.to_string()));
    Ok(Columns::<(&Error, String)>::new("damage")
        .text("message", |(_, message)| message)
        .optional_text("buffer", |(error, _)| error.buffer())
        .signed("cpu", |(error, _)| error.cpu())
        .signed("offset", |(error, _)| error.offset())
        .table(rows))
}
