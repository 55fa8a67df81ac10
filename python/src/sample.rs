//! The dictionaries in which perf describes a sample and its call chain.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList};
use pyo3::{IntoPyObjectExt, intern};
use tracedat::{DamageLog, Event, Format, Frame, Scan};

use crate::text::text;

const KERNEL_MODE: u8 = 1;
const USER_MODE: u8 = 2;

/// A sample that was recorded without a call chain has its own address as its only frame, where perf
/// gives none.
pub(crate) fn has_recorded_chains(scan: &Scan<'_>, format: &Format) -> tracedat::Result<bool> {
    let ignored = DamageLog::new();
    for batch in scan
        .clone()
        .formats([format])
        .skip_damage(&ignored)
        .batches()
    {
        if batch?.events().any(|event| event.frames().nth(1).is_some()) {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(crate) fn task_name<'py>(py: Python<'py>, event: &Event<'_>) -> PyResult<Bound<'py, PyAny>> {
    match event.task_name_bytes() {
        _ if event.pid() == 0 => Ok(intern!(py, "swapper").clone().into_any()),
        Some(name) => text(py, name),
        None => format!(":{}", event.pid()).into_bound_py_any(py),
    }
}

/// The file that a frame's code is from.
fn object_name<'py>(py: Python<'py>, frame: &Frame<'_>) -> PyResult<Option<Bound<'py, PyAny>>> {
    Ok(Some(match frame.module_bytes() {
        Some(module) if frame.is_user() || module.starts_with(b"[") => text(py, module)?,
        Some(module) => text(py, &[b"[", module, b"]"].concat())?,
        None if frame.is_user() => return Ok(None),
        None => intern!(py, "[kernel.kallsyms]").clone().into_any(),
    }))
}

pub(crate) fn call_chain<'py>(py: Python<'py>, event: &Event<'_>) -> PyResult<Bound<'py, PyList>> {
    let chain = PyList::empty(py);
    for frame in event.frames() {
        let entry = PyDict::new(py);
        let address = frame.address().unwrap_or(0);
        entry.set_item(intern!(py, "ip"), address)?;
        if let Some(name) = frame.symbol_bytes() {
            let offset = frame.offset().unwrap_or(0);
            let symbol = PyDict::new(py);
            symbol.set_item(intern!(py, "start"), address.wrapping_sub(offset))?;
            symbol.set_item(intern!(py, "name"), text(py, name)?)?;
            entry.set_item(intern!(py, "sym"), symbol)?;
            entry.set_item(intern!(py, "sym_off"), offset)?;
        }
        if let Some(name) = object_name(py, &frame)? {
            entry.set_item(intern!(py, "dso"), name)?;
        }
        chain.append(entry)?;
    }
    Ok(chain)
}

pub(crate) fn sample_dict<'py>(
    py: Python<'py>,
    event: &Event<'_>,
    has_chain: bool,
) -> PyResult<Bound<'py, PyDict>> {
    let is_tracepoint = event.system() != "text";
    let own_field = |name| {
        event
            .format()
            .find_field(name)
            .filter(|_| !is_tracepoint)?
            .try_uint(event.payload())
    };
    let innermost = event.frames().next();
    let address = own_field("ip").or(innermost.and_then(|frame| frame.address()));

    let sample = PyDict::new(py);
    sample.set_item(
        intern!(py, "pid"),
        event.process_id().unwrap_or(event.pid()),
    )?;
    sample.set_item(intern!(py, "tid"), event.pid())?;
    sample.set_item(intern!(py, "cpu"), event.cpu())?;
    sample.set_item(intern!(py, "ip"), address.unwrap_or(0))?;
    sample.set_item(intern!(py, "time"), event.timestamp())?;
    sample.set_item(
        intern!(py, "period"),
        own_field("period").unwrap_or(event.period()),
    )?;
    sample.set_item(intern!(py, "addr"), own_field("addr").unwrap_or(0))?;
    let is_user = innermost.is_some_and(|frame| frame.is_user());
    sample.set_item(
        intern!(py, "cpumode"),
        if is_user { USER_MODE } else { KERNEL_MODE },
    )?;

    let all = PyDict::new(py);
    if is_tracepoint {
        all.set_item(
            intern!(py, "ev_name"),
            format!("{}:{}", event.system(), event.name()),
        )?;
    } else {
        all.set_item(intern!(py, "ev_name"), event.name())?;
    }
    all.set_item(intern!(py, "attr"), PyBytes::new(py, &[]))?;
    all.set_item(intern!(py, "sample"), sample)?;
    all.set_item(
        intern!(py, "raw_buf"),
        if is_tracepoint { event.payload() } else { &[] },
    )?;
    all.set_item(intern!(py, "comm"), task_name(py, event)?)?;
    if let Some(frame) = innermost {
        if let Some(name) = object_name(py, &frame)? {
            all.set_item(intern!(py, "dso"), name)?;
        }
        if let Some(name) = frame.symbol_bytes() {
            all.set_item(intern!(py, "symbol"), text(py, name)?)?;
            all.set_item(intern!(py, "symoff"), frame.offset().unwrap_or(0))?;
        }
    }
    all.set_item(
        intern!(py, "callchain"),
        if has_chain {
            call_chain(py, event)?
        } else {
            PyList::empty(py)
        },
    )?;
    all.set_item(intern!(py, "brstack"), PyList::empty(py))?;
    all.set_item(intern!(py, "brstacksym"), PyList::empty(py))?;
    Ok(all)
}
