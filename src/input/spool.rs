//! Gives random access to bytes that come one after another, through a temporary file unless they
//! are few.

use std::io::{self, BufWriter, Read, Write};

use tempfile::{SpooledData, SpooledTempFile};

use super::source::Source;
use crate::base::error::{Error, Result};

const LARGEST_IN_MEMORY: usize = 8 << 20;
const BUFFER_SIZE: usize = 256 << 10;

pub(super) struct Spool {
    file: BufWriter<SpooledTempFile>,
    length: u64,
}

fn failed(error: io::Error) -> Error {
    let directory = std::env::temp_dir();
    Error::from(error).context(format_args!("a temporary copy in {}", directory.display()))
}

impl Default for Spool {
    fn default() -> Spool {
        Spool {
            file: BufWriter::with_capacity(BUFFER_SIZE, SpooledTempFile::new(LARGEST_IN_MEMORY)),
            length: 0,
        }
    }
}

impl Spool {
    pub(super) fn copy_of(mut stream: impl Read) -> Result<Source> {
        let mut spool = Spool::default();
        let mut bytes = Vec::with_capacity(BUFFER_SIZE);
        while stream
            .by_ref()
            .take(BUFFER_SIZE as u64)
            .read_to_end(&mut bytes)?
            > 0
        {
            spool.append(&bytes)?;
            bytes.clear();
        }
        spool.finish()
    }

    /// Returns the offset of `bytes`.
    pub(super) fn append(&mut self, bytes: &[u8]) -> Result<u64> {
        self.file.write_all(bytes).map_err(failed)?;
        let offset = self.length;
        self.length += bytes.len() as u64;
        Ok(offset)
    }

    pub(super) fn finish(self) -> Result<Source> {
        let file = self
            .file
            .into_inner()
            .map_err(|error| failed(error.into_error()))?;
        match file.into_inner() {
            SpooledData::InMemory(bytes) => Ok(Source::from_bytes(bytes.into_inner())),
            SpooledData::OnDisk(file) => Source::unmapped(file),
        }
    }
}
