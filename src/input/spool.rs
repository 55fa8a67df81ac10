//! Gives random access to bytes that come one after another, through a temporary file unless they
//! are few.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::panic::AssertUnwindSafe;

use memmap2::MmapMut;

use super::source::Source;
use crate::base::error::{Error, Result};

const BUFFER_SIZE: usize = 256 << 10;

pub(crate) struct Spool {
    largest_in_memory: usize,
    place: Place,
    length: u64,
}

enum Place {
    Empty,
    /// It has no limit.
    Growing(Vec<u8>),
    Memory(MmapMut),
    File(BufWriter<File>),
}

/// The used part of a map.
struct Filled(MmapMut, usize);

impl AsRef<[u8]> for Filled {
    fn as_ref(&self) -> &[u8] {
        &self.0[..self.1]
    }
}

fn failed(error: io::Error) -> Error {
    let directory = std::env::temp_dir();
    Error::from(error).context(format_args!(
        "a temporary copy in {}, a folder that `TMPDIR` chooses",
        directory.display()
    ))
}

impl Spool {
    pub(crate) fn new(largest_in_memory: usize) -> Spool {
        Spool {
            largest_in_memory,
            place: Place::Empty,
            length: 0,
        }
    }

    /// A spool for about `size` bytes that are soon to be copied to another.
    pub(super) fn in_memory(size: usize) -> Spool {
        Spool {
            place: Place::Growing(Vec::with_capacity(size)),
            ..Spool::new(0)
        }
    }

    pub(crate) fn copy_of(mut stream: impl Read) -> Result<Source> {
        let mut spool = Spool::new(8 << 20);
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
    pub(crate) fn append(&mut self, bytes: &[u8]) -> Result<u64> {
        let offset = self.length;
        match &mut self.place {
            Place::Empty => {
                let map = MmapMut::map_anon(self.largest_in_memory)?;
                // Faulting small pages in would take longer than all the parsing. A small input is
                // spared a huge one.
                #[cfg(target_os = "linux")]
                let _ = map.advise_range(memmap2::Advice::HugePage, 1 << 20, map.len() - (1 << 20));
                self.place = Place::Memory(map);
                return self.append(bytes);
            }
            Place::Growing(all) => all.extend_from_slice(bytes),
            Place::Memory(map) if bytes.len() <= map.len() - offset as usize => {
                map[offset as usize..][..bytes.len()].copy_from_slice(bytes);
            }
            Place::Memory(map) => {
                let mut file = tempfile::tempfile().map_err(failed)?;
                file.write_all(&map[..offset as usize]).map_err(failed)?;
                self.place = Place::File(BufWriter::with_capacity(BUFFER_SIZE, file));
                return self.append(bytes);
            }
            Place::File(file) => file.write_all(bytes).map_err(failed)?,
        }
        self.length += bytes.len() as u64;
        Ok(offset)
    }

    pub(crate) fn finish(self) -> Result<Source> {
        match self.place {
            Place::Empty => Ok(Source::from_bytes(Vec::new())),
            Place::Growing(all) => Ok(Source::from_bytes(all)),
            Place::Memory(map) => Ok(Source::Owner(AssertUnwindSafe(Box::new(Filled(
                map,
                self.length as usize,
            ))))),
            Place::File(file) => Source::unmapped(
                file.into_inner()
                    .map_err(|error| failed(error.into_error()))?,
            ),
        }
    }
}
