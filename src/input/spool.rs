//! Gives random access to a stream, through a temporary file unless it is small.

use std::io::{self, Read, Write};

use super::source::Source;
use crate::base::error::{Error, Result};
use crate::base::limits::Budget;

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
            None if is_last => return Ok((Source::from_bytes(bytes), ending)),
            None => tempfile::tempfile_in(&directory).map_err(failed)?,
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
