//! The perf.data of `perf record`, as a file, a folder or in pipe mode, and that of simpleperf. `docs/inputs.md` describes what is read.
//!
//! perf interleaves the CPUs' records, and what a record means depends on those before it in time.
//! So the file is read once when it is opened: records are sorted, and the samples are stored by CPU. With
//! two threads, each does one of these.

mod attr;
mod attrs;
mod counters;
mod header;
mod mappings;
mod queue;
mod records;
mod session;
#[cfg(feature = "unwind")]
mod signed_returns;
mod simpleperf;
mod stacks;
mod switches;
mod tasks;
#[cfg(feature = "unwind")]
mod unwind;
mod words;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::contents::Contents;
use super::foreign::is_perf_data;
use super::settings::Settings;
use super::source::Source;
use crate::base::error::{Error, Result};
use crate::base::executor::with_producer;
use crate::base::file_id::FileId;
use queue::Queue;
use records::Records;
use session::Session;
use stacks::Stacks;

/// The folder of `perf record --threads` has the header in `data`, and what each thread has copied in `data.N`.
/// `None` if it is another folder.
pub(super) fn read_folder(folder: &Path, settings: &Settings) -> Result<Option<Contents>> {
    let mut file_ids = Vec::new();
    let mut open = |path: &Path| -> Result<Source> {
        let file = File::open(path).map_err(|error| Error::from(error).in_file(Some(path)))?;
        file_ids.extend(FileId::of_file(&file));
        Ok(settings.mapped(Source::unmapped(file)?))
    };
    let main = folder.join("data");
    let source = main.is_file().then(|| open(&main)).transpose()?;
    let Some(source) = source.filter(|source| {
        source
            .read_up_to(0, 8)
            .is_ok_and(|start| is_perf_data(&start))
    }) else {
        return Ok(None);
    };
    let mut numbered = Vec::new();
    for entry in folder.read_dir()? {
        let path = entry?.path();
        let number = path
            .file_name()
            .and_then(|name| name.to_str()?.strip_prefix("data.")?.parse::<usize>().ok());
        numbered.extend(
            number
                .filter(|_| path.is_file())
                .map(|number| (number, path)),
        );
    }
    numbered.sort();
    let missing = (0..)
        .zip(&numbered)
        .find(|(position, (number, _))| position != number)
        .map(|(position, _)| position);
    let parts = Result::<Vec<_>>::from_iter(
        numbered
            .into_iter()
            .map(|(_, path)| Ok((open(&path)?, path))),
    )?;
    let size = source.len() + parts.iter().map(|(part, _)| part.len()).sum::<u64>();
    let mut contents = read_parts(&Arc::new(source), &parts, size, settings)?;
    contents
        .missing_data
        .extend(missing.map(|number| Error::damaged(format!("the folder lacks `data.{number}`"))));
    Ok(Some(Contents {
        size,
        file_ids,
        ..contents
    }))
}

/// `file_size` is less than the size of `source` if the whole file was compressed.
pub(super) fn read(source: &Arc<Source>, file_size: u64, settings: &Settings) -> Result<Contents> {
    read_parts(source, &[], file_size, settings)
}

fn read_parts(
    source: &Arc<Source>,
    parts: &[(Source, PathBuf)],
    file_size: u64,
    settings: &Settings,
) -> Result<Contents> {
    let limits = &settings.limits;
    let header = header::Header::read(source, limits)?;
    if header.has_parts && parts.is_empty() {
        return Err(Error::unsupported(
            "this is the header of a `perf record --threads` folder; name the folder, with its files `data.N`",
        ));
    }
    let records = || {
        let main = Records::new(
            source,
            None,
            header.data.clone(),
            header.abi,
            file_size,
            limits,
        );
        let parts = parts.iter().map(|(part, path)| {
            Records::new(part, Some(path), 0..u64::MAX, header.abi, file_size, limits)
        });
        Vec::from_iter([main].into_iter().chain(parts))
    };
    let (stacks, records) = (Stacks::new(records(), settings.symfs.clone()), records());
    let (file, attrs) = (source.memory().unwrap_or_default(), header.attrs.clone());
    let mut session = Session::new(header, stacks, source, file_size, *limits);
    let sort = |deliver: &mut dyn FnMut(_) -> Result<()>| {
        let mut queue = Queue::new(file, attrs, deliver);
        (queue.sort_all(records, limits), queue.has_overflowed)
    };
    let (damage, has_overflowed) =
        with_producer(settings.threads, sort, |list| session.take_all(&list))?;
    for error in damage? {
        session.note_missing(error);
    }
    if has_overflowed {
        session.remark("too many records came out of order to sort them all, so a task may have its new name early");
    }
    session.finish(source.len(), settings)
}
