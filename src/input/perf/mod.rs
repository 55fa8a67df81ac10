//! The perf.data of `perf record`, as a file or in pipe mode. `docs/inputs.md` describes what is read.
//!
//! perf interleaves the CPUs' records, and what a record means depends on those before it in time.
//! So the file is read once when it is opened: records are sorted, and the samples are stored by CPU. With
//! two threads, each does one of these.

mod attr;
mod attrs;
mod header;
mod queue;
mod records;
mod session;
mod switches;
mod tasks;
mod words;

use std::sync::Arc;

use super::contents::Contents;
use super::settings::Settings;
use super::source::Source;
use crate::base::error::Result;
use crate::base::executor::with_producer;
use queue::Queue;
use records::Records;
use session::Session;

/// `file_size` is less than the size of `source` if the whole file was compressed.
pub(super) fn read(source: &Arc<Source>, file_size: u64, settings: &Settings) -> Result<Contents> {
    let header = header::Header::read(source, &settings.limits)?;
    let records = Records::new(source, &header, file_size, &settings.limits);
    let (file, attrs) = (source.memory().unwrap_or_default(), header.attrs.clone());
    let mut session = Session::new(header, source, file_size, settings.limits);
    let sort = |deliver: &mut dyn FnMut(_) -> Result<()>| {
        let mut queue = Queue::new(file, attrs, deliver);
        (
            queue.sort_all(records, &settings.limits),
            queue.has_overflowed,
        )
    };
    let (outcome, has_overflowed) =
        with_producer(settings.threads, sort, |list| session.take_all(&list))?;
    match outcome {
        Err(error) if error.is_fatal() => return Err(error),
        Err(error) => session.note_missing(error),
        Ok(()) => {}
    }
    if has_overflowed {
        session.remark("too many records came out of order to sort them all, so a task may have its new name early");
    }
    session.finish(source.len(), settings)
}
