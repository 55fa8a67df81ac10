//! Where a file's bytes are.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use memmap2::Mmap;

use super::remote::Remote;
use crate::base::error::{Error, ErrorKind, Result};

pub(crate) enum Source {
    Mapped(Mmap),
    Memory(Arc<Vec<u8>>),
    /// The caller's. It is only ever read.
    Owner(AssertUnwindSafe<Box<dyn AsRef<[u8]> + Send + Sync>>),
    Unmapped {
        file: File,
        length: u64,
    },
    Remote(Remote),
    /// It is opened for each read.
    #[cfg(feature = "ctf")]
    Closed {
        path: std::path::PathBuf,
        length: u64,
    },
}

impl Source {
    pub(crate) fn from_bytes(bytes: Vec<u8>) -> Source {
        Source::Memory(bytes.into())
    }

    pub(crate) fn unmapped(file: File) -> Result<Source> {
        Ok(Source::Unmapped {
            length: file.metadata()?.len(),
            file,
        })
    }

    /// Stays as it is where a map cannot be had, as for a file beyond a 32-bit address space.
    ///
    /// The pages are not mapped ahead with `MADV_POPULATE_READ`. That gains on a file that is cached
    /// in single pages about what it loses on one that is cached in large pieces.
    pub(crate) fn mapped(self) -> Source {
        let Source::Unmapped { file, .. } = &self else {
            return self;
        };
        // SAFETY: a map is sound only while no one shrinks or rewrites the file. That cannot be
        // enforced, so it is a documented condition of `Trace::open`, and `OpenOptions::map(false)`
        // is there for those who cannot meet it.
        match unsafe { Mmap::map(file) } {
            Ok(map) => Source::Mapped(map),
            Err(_) => self,
        }
    }

    /// Reads it from the start.
    pub(crate) fn stream(&self) -> impl Read {
        struct Stream<'a>(&'a Source, u64);

        impl Read for Stream<'_> {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                let bytes = self
                    .0
                    .read_up_to(self.1, buffer.len())
                    .map_err(io::Error::other)?;
                buffer[..bytes.len()].copy_from_slice(&bytes);
                self.1 += bytes.len() as u64;
                Ok(bytes.len())
            }
        }
        Stream(self, 0)
    }

    pub(crate) fn len(&self) -> u64 {
        match self {
            Source::Mapped(map) => map.len() as u64,
            Source::Memory(bytes) => bytes.len() as u64,
            Source::Owner(owner) => (*owner.0).as_ref().len() as u64,
            Source::Unmapped { length, .. } => *length,
            Source::Remote(remote) => remote.size,
            #[cfg(feature = "ctf")]
            Source::Closed { length, .. } => *length,
        }
    }

    pub(crate) fn is_remote(&self) -> bool {
        matches!(self, Source::Remote(_))
    }

    /// All the bytes, if they are in memory.
    #[inline]
    pub(crate) fn memory(&self) -> Option<&[u8]> {
        match self {
            Source::Mapped(map) => Some(map),
            Source::Memory(bytes) => Some(bytes),
            Source::Owner(owner) => Some((*owner.0).as_ref()),
            _ => None,
        }
    }

    /// The bytes at `offset`, if they exist and are in memory.
    #[inline]
    pub(crate) fn borrow(&self, offset: u64, length: usize) -> Option<&[u8]> {
        self.memory()?
            .get(usize::try_from(offset).ok()?..)?
            .get(..length)
    }

    #[inline]
    pub(crate) fn read(&self, offset: u64, length: usize) -> Result<Cow<'_, [u8]>> {
        if let Some(bytes) = self.borrow(offset, length) {
            return Ok(Cow::Borrowed(bytes));
        }
        let mut bytes = Vec::new();
        self.read_into(offset, length, &mut bytes)?;
        Ok(Cow::Owned(bytes))
    }

    /// Reads `length` bytes, or as many as there are.
    #[inline]
    pub(crate) fn read_up_to(&self, offset: u64, length: usize) -> Result<Cow<'_, [u8]>> {
        if let Some(bytes) = self.borrow(offset, length) {
            return Ok(Cow::Borrowed(bytes));
        }
        let offset = offset.min(self.len());
        self.read(offset, (self.len() - offset).min(length as u64) as usize)
    }

    /// Replaces the contents of `bytes`, for a source that [`borrow`](Self::borrow) does not serve.
    pub(crate) fn read_into(&self, offset: u64, length: usize, bytes: &mut Vec<u8>) -> Result<()> {
        #[cfg(feature = "ctf")]
        if let Source::Closed { path, .. } = self {
            return Source::unmapped(File::open(path)?)?.read_into(offset, length, bytes);
        }
        let cut = |message| Error::new(ErrorKind::Truncated, message).at(offset);
        if offset.saturating_add(length as u64) > self.len() {
            return Err(cut("the file ends too early"));
        }
        bytes.resize(length, 0);
        let file = match self {
            Source::Unmapped { file, .. } => file,
            Source::Remote(remote) => {
                return remote
                    .read_exact_at(bytes, offset)
                    .map_err(|error| Error::from(error).at(offset));
            }
            _ => return Err(cut("the file ends too early")),
        };
        read_exact_at(file, bytes, offset).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => cut("the file shrank while it was open"),
            _ => Error::from(error).at(offset),
        })
    }

    /// The first offset in `range` whose bytes `is_match` accepts. It is shown `window` bytes, or fewer at the end.
    pub(crate) fn search(
        &self,
        range: std::ops::Range<u64>,
        window: usize,
        is_match: impl Fn(u64, &[u8]) -> bool,
    ) -> Option<u64> {
        const STEP: usize = 4096;
        range.clone().step_by(STEP).find_map(|start| {
            let bytes = self.read_up_to(start, STEP + window).ok()?;
            let count = (range.end - start).min(STEP.min(bytes.len()) as u64) as usize;
            (0..count)
                .find(|&at| is_match(start + at as u64, &bytes[at..]))
                .map(|at| start + at as u64)
        })
    }
}

#[cfg(unix)]
fn read_exact_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, bytes, offset)
}

/// Elsewhere a read goes through the file's one position, so threads take turns.
#[cfg(not(unix))]
fn read_exact_at(mut file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    use std::io::{Seek, SeekFrom};
    static POSITION: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = POSITION.lock();
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(bytes)
}
