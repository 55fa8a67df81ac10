//! A file that Python code reads, as one of fsspec.

use std::io;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

#[derive(FromPyObject)]
pub(crate) struct RemoteFile {
    size: u64,
    /// It takes the offsets of the first byte and of the one after the last.
    read: Py<PyAny>,
}

impl tracedat::ReadAt for RemoteFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.size)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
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
