//! Waiting for files, and the way to end that.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// Ends a live trace from any thread. Its scan then yields what had been written by then, and ends as a file's does.
#[derive(Clone, Debug)]
pub struct Stopper(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    is_stopped: AtomicBool,
    /// A byte in this pipe ends any wait.
    bell: (PipeReader, PipeWriter),
}

impl Stopper {
    pub(super) fn new() -> io::Result<Stopper> {
        Ok(Stopper(Arc::new(Shared {
            is_stopped: AtomicBool::new(false),
            bell: io::pipe()?,
        })))
    }

    /// Ends the trace. It does not wait for the scan.
    pub fn stop(&self) {
        if !self.0.is_stopped.swap(true, Ordering::AcqRel) {
            // An empty pipe whose reader is open takes a byte.
            _ = (&self.0.bell.1).write(&[0]);
        }
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.0.is_stopped.load(Ordering::Acquire)
    }

    /// Waits until one of the files can be read, for at most `longest`, or until it is stopped.
    pub(super) fn wait<'f>(
        &'f self,
        files: impl Iterator<Item = BorrowedFd<'f>>,
        longest: Option<Duration>,
    ) -> io::Result<()> {
        poll(files.chain([self.0.bell.0.as_fd()]), longest).map(drop)
    }
}

/// Whether a read would not wait: there is something, or the writer has gone.
pub(super) fn is_ready(file: BorrowedFd<'_>, longest: Duration) -> io::Result<bool> {
    Ok(poll([file].into_iter(), Some(longest))? != 0)
}

/// Whether a pipe has had a writer, and has none now.
pub(super) fn has_hung_up(file: BorrowedFd<'_>) -> io::Result<bool> {
    Ok(poll([file].into_iter(), Some(Duration::ZERO))? == libc::POLLHUP)
}

/// Returns the events of all files together.
fn poll<'f>(
    files: impl Iterator<Item = BorrowedFd<'f>>,
    longest: Option<Duration>,
) -> io::Result<i16> {
    let mut entries = Vec::from_iter(files.map(|file| libc::pollfd {
        fd: file.as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    }));
    let milliseconds = longest.map_or(-1, |time| {
        time.as_micros()
            .div_ceil(1000)
            .try_into()
            .unwrap_or(i32::MAX)
    });
    // SAFETY: the pointer and the count are those of `entries`, which outlives the call.
    if unsafe {
        libc::poll(
            entries.as_mut_ptr(),
            entries.len() as libc::nfds_t,
            milliseconds,
        )
    } < 0
    {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(entries
        .iter()
        .fold(0, |events, entry| events | entry.revents))
}
