//! The iterator over events.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use tracedat::{OwnedEvent, OwnedEvents};

use crate::error::OrRaise;
use crate::event::{Event, Loss};
use crate::scan::Selection;

/// This many are read each time that the interpreter lock is released.
const READ_AHEAD: usize = 2048;

/// An iterator over events. Threads may share it, and then get each event once.
#[pyclass(frozen, module = "tracedat")]
pub(crate) struct Events {
    selection: Arc<Selection>,
    reader: Mutex<Reader>,
}

struct Reader {
    events: OwnedEvents,
    ready: VecDeque<tracedat::Result<OwnedEvent>>,
    has_ended: bool,
}

impl Events {
    pub(crate) fn new(events: OwnedEvents, selection: Arc<Selection>) -> Events {
        let reader = Reader {
            events,
            ready: VecDeque::new(),
            has_ended: false,
        };
        Events {
            selection,
            reader: Mutex::new(reader),
        }
    }

    fn reader(&self, py: Python<'_>) -> MutexGuard<'_, Reader> {
        let reader = self.reader.lock_py_attached(py);
        reader.unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Events {
    fn __iter__(this: PyRef<'_, Self>) -> PyRef<'_, Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Event>> {
        let reader = &mut *self.reader(py);
        let trace = &self.selection.trace;
        if reader.ready.is_empty() {
            // A live event must not wait for those after it.
            let count = if trace.first().is_live() {
                1
            } else {
                READ_AHEAD
            };
            py.detach(|| reader.ready.extend(reader.events.by_ref().take(count)));
            // It must not wait behind the events that were read before it.
            if let Some(exception) = crate::signals::take_exception() {
                return Err(exception);
            }
        }
        if let Some(event) = reader.ready.pop_front() {
            return Ok(Some(Event::of(event.or_raise()?, trace.is_remote)));
        }
        if !std::mem::replace(&mut reader.has_ended, true) {
            self.selection.warn_of_damage(py)?;
        }
        Ok(None)
    }

    /// The gaps that no event has followed. It is complete once the iterator has ended.
    #[getter]
    fn trailing_losses(&self, py: Python<'_>) -> Vec<Loss> {
        let reader = self.reader(py);
        reader
            .events
            .trailing_losses()
            .iter()
            .map(Loss::of)
            .collect()
    }
}
