//! The perf.data of `perf record`, as a file or in pipe mode. `docs/inputs.md` describes what is read.
//!
//! perf interleaves the CPUs' records, and what a record means depends on those before it in time.
//! So the file is read once when it is opened: records are sorted, and the samples are stored by CPU.

mod attr;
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

/// `file_size` is less than the size of `source` if the whole file was compressed.
pub(super) fn read(source: &Arc<Source>, file_size: u64, settings: &Settings) -> Result<Contents> {
    let header = header::Header::read(source, &settings.limits)?;
    let mut records = records::Records::new(source, &header, file_size, &settings.limits);
    let mut session = session::Session::new(header, source, file_size, settings.limits);
    let mut queue = queue::Queue::new(source.memory().unwrap_or_default());
    let outcome = records.for_each(|record| session.receive(record, &mut queue));
    match outcome {
        Err(error) if error.is_fatal() => return Err(error),
        Err(error) => session.note_missing(error),
        Ok(()) => {}
    }
    queue.deliver_all(|record| session.apply(record))?;
    session.finish(source.len(), settings)
}
