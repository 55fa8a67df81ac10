//! Gives random access to a stream, through a temporary file unless it is small.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};

use crate::base::error::{Error, Result};
use crate::base::limits::Budget;
use crate::file::source::Source;

const LARGEST_IN_MEMORY: usize = 8 << 20;

/// Returns what could be read, and the error that ended the reading early.
pub(super) fn copy(
    mut stream: impl Read,
    mut budget: Option<&mut Budget>,
) -> Result<(Source, Option<io::Error>)> {
    let directory = std::env::temp_dir();
    let failed = |error| {
        Error::from(error).context(format_args!("a temporary copy in {}", directory.display()))
    };
    let (mut file, mut bytes) = (None, Vec::new());
    loop {
        let ending = stream
            .by_ref()
            .take(LARGEST_IN_MEMORY as u64)
            .read_to_end(&mut bytes)
            .err();
        if let Some(budget) = &mut budget {
            budget.spend(bytes.len() as u64, "the unpacked file")?;
        }
        let is_last = ending.is_some() || bytes.len() < LARGEST_IN_MEMORY;
        let mut spooled = match file.take() {
            None if is_last => return Ok((Source::memory(bytes), ending)),
            None => nameless_file(&directory).map_err(failed)?,
            Some(file) => file,
        };
        spooled.write_all(&bytes).map_err(failed)?;
        if is_last {
            return Ok((Source::unmapped(spooled)?, ending));
        }
        bytes.clear();
        file = Some(spooled);
    }
}

/// A file that vanishes when it is closed, however the process ends.
fn nameless_file(directory: &std::path::Path) -> io::Result<File> {
    let path = directory.join(format!(
        "tracedat-{:016x}",
        RandomState::new().hash_one(std::process::id())
    ));
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options
        .read(true)
        .write(true)
        .create_new(true)
        .open(&path)?;
    fs::remove_file(path)?;
    Ok(file)
}
