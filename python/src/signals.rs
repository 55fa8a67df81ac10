//! Lets Ctrl-C stop Rust while it works without the interpreter lock.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

/// Taking the lock may mean waiting for another Python thread, so it is done only this often.
const INTERVAL: Duration = Duration::from_millis(100);

thread_local! {
    static LAST_CHECK: Cell<Instant> = Cell::new(Instant::now());
    /// What Python code has raised, until the scan's error has come back to the caller.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Cancels `scan`, on all its threads, when a signal's handler raises an exception.
pub(crate) fn interruptible(scan: tracedat::Scan<'_>) -> tracedat::Scan<'_> {
    let is_cancelled = AtomicBool::new(false);
    scan.cancel_if(move || {
        if LAST_CHECK.get().elapsed() >= INTERVAL {
            if let Some(Err(exception)) = Python::try_attach(|py| py.check_signals()) {
                RAISED.set(Some(exception));
                is_cancelled.store(true, Ordering::Relaxed);
            }
            LAST_CHECK.set(Instant::now());
        }
        is_cancelled.load(Ordering::Relaxed)
    })
}

/// For an exception of Python code that Rust has called.
pub(crate) fn keep_exception(exception: PyErr) {
    RAISED.set(Some(exception));
}

pub(crate) fn take_exception() -> Option<PyErr> {
    RAISED.take()
}

/// For a job that cannot be cancelled, such as one that waits for a pipe. After a signal the caller
/// returns, and the job's result is dropped when it comes.
pub(crate) fn run_aside<T: Send + 'static>(
    py: Python<'_>,
    job: impl FnOnce() -> T + Send + 'static,
) -> PyResult<T> {
    // The stack of a main thread, since metadata may nest deeply.
    const STACK_SIZE: usize = 8 << 20;
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new()
        .stack_size(STACK_SIZE)
        .spawn(move || drop(sender.send(job())))?;
    py.detach(move || {
        loop {
            match receiver.recv_timeout(INTERVAL) {
                Ok(result) => return Ok(result),
                Err(RecvTimeoutError::Timeout) => Python::attach(|py| py.check_signals())?,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(PyRuntimeError::new_err("tracedat has panicked"));
                }
            }
        }
    })
}
