//! A file that Python code reads, as one of fsspec.

use std::io;
use std::sync::{Arc, OnceLock};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

#[derive(FromPyObject)]
pub(crate) struct RemoteFile {
    size: u64,
    /// It takes the offsets of the first byte and of the one after the last.
    read: Py<PyAny>,
}

/// Why a read has failed. A result may rest on it even if the library has given no error.
pub(crate) type Failure = Arc<OnceLock<String>>;

pub(crate) struct Watched(pub(crate) RemoteFile, pub(crate) Failure);

impl tracedat::ReadAt for Watched {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.size)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let result = self.0.fill(buffer, offset);
        result.inspect_err(|error| drop(self.1.set(error.to_string())))
    }
}

impl RemoteFile {
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let end = offset + buffer.len() as u64;
        let read = |py: Python<'_>| -> PyResult<PyBackedBytes> {
            Ok(self.read.call1(py, (offset, end))?.extract(py)?)
        };
        let bytes = Python::try_attach(|py| read(py).map_err(|error| failure(py, error)))
            .ok_or_else(|| io::Error::other("Python has ended"))??;
        if bytes.len() != buffer.len() {
            return Err(io::Error::other(format!(
                "{} bytes came for those from {offset} to {end}: the file has changed, or its server sends no ranges",
                bytes.len()
            )));
        }
        buffer.copy_from_slice(&bytes);
        Ok(())
    }
}

/// The exception becomes text here, since that needs the interpreter lock.
fn failure(py: Python<'_>, error: PyErr) -> io::Error {
    let failure = io::Error::other(error.to_string());
    if !error.is_instance_of::<pyo3::exceptions::PyException>(py) {
        crate::signals::keep_exception(error);
    }
    failure
}
