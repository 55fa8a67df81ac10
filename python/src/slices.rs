//! What other processes need for their share of a scan. Slices, states and columns travel as bytes.

use std::ops::{
    Bound::{Excluded, Included, Unbounded},
    RangeBounds,
};

use pyo3::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracedat::{Error, ErrorKind, FieldColumns, Result, Scan, Slice};

use crate::error::OrRaise;
use crate::signals;

pub(crate) fn pack(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("it is plain data")
}

pub(crate) fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|_| {
        let reason = "another version of tracedat has planned this read";
        Error::new(ErrorKind::Invalid, reason)
    })
}

/// Each slice, with its first and its last time.
pub(crate) fn cut(scan: &Scan<'_>) -> Result<Vec<(Vec<u8>, u64, u64)>> {
    let describe = |slice: &Slice| {
        let first = match slice.start_bound() {
            Included(&start) => start,
            _ => 0,
        };
        let last = match slice.end_bound() {
            Excluded(&end) => end.saturating_sub(1),
            _ => u64::MAX,
        };
        (pack(slice), first, last)
    };
    Ok(scan.slices()?.iter().map(describe).collect())
}

/// The number of a slice's events, and whether it has a stack record of an event before it. A range of time gives
/// such a record with its event, so no range may begin there. `None` if a clock steps back across a border.
pub(crate) fn count(scan: &Scan<'_>, slice: &Slice) -> Result<Option<(u64, bool)>> {
    let Some((count, stacks)) = count_events(scan, slice)? else {
        return Ok(None);
    };
    let from_start = scan.clone().time_range((slice.start_bound(), Unbounded));
    let continues = stacks > 0 && count_events(&from_start, slice)? != Some((count, stacks));
    Ok(Some((count, continues)))
}

/// All events, and the stack records among them.
fn count_events(scan: &Scan<'_>, slice: &Slice) -> Result<Option<(u64, u64)>> {
    let (mut events, mut count, mut stacks) = (scan.events_in(slice)?, 0, 0);
    loop {
        match events.next_ref() {
            Ok(Some(event)) if slice.contains(&event.timestamp()) => {
                count += 1;
                stacks += u64::from(event.is_attached_stack());
            }
            Ok(None) => return Ok(Some((count, stacks))),
            Err(error) if error.kind() != ErrorKind::NotSliceable => return Err(error),
            _ => return Ok(None),
        }
    }
}

/// The columns that several files share, from those of each.
#[pyfunction]
pub(crate) fn merge_columns(each: Vec<Vec<u8>>) -> PyResult<Vec<u8>> {
    let mut shared = FieldColumns::default();
    for columns in each {
        shared.merge(&unpack(&columns).or_raise()?);
    }
    Ok(pack(&shared))
}

/// A Python function from a list of slices to an iterator over their states.
pub(crate) struct Workers(pub(crate) Py<PyAny>);

impl tracedat::Workers for Workers {
    fn states(&self, slices: Vec<Slice>) -> Box<dyn Iterator<Item = Result<Vec<u8>>> + '_> {
        let slices = Vec::from_iter(slices.iter().map(pack));
        let states = match Python::attach(|py| self.0.call1(py, (slices,))) {
            Ok(states) => states,
            Err(exception) => return Box::new([Err(failed(exception))].into_iter()),
        };
        let next = move |py: Python<'_>| -> PyResult<Vec<u8>> {
            states.call_method0(py, "__next__")?.extract(py)
        };
        Box::new(std::iter::repeat_with(move || {
            Python::attach(&next).map_err(failed)
        }))
    }
}

/// The exception itself is raised once the error has come back to Python.
fn failed(exception: PyErr) -> Error {
    signals::keep_exception(exception);
    Error::new(ErrorKind::Cancelled, "a worker has failed")
}
