//! Opens what people bring: tells the kind of an input by its content, and hands it to the right reader.

mod foreign;
mod spool;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use crate::base::error::{Error, Result};
use crate::base::limits::Limits;
use crate::file::codec::{ZSTD_MAGIC, zstd_stream};
use crate::file::source::Source;
use crate::file::{Container, MAGIC};
use crate::model::Trace;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const SNIFFED_BYTES: usize = 512;
const DEEPEST_PACKING: usize = 3;

/// How to open a trace, where [`Trace::open`] does not do.
///
/// ```
/// let trace = tracedat::OpenOptions::new().salvage(true).map(false).open("testdata/sched.dat")?;
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct OpenOptions {
    limits: Limits,
    salvage: bool,
    unmapped: bool,
}

impl Trace {
    /// Opens a trace.dat or a text trace, plain or packed with gzip or zstd. The content tells which.
    ///
    /// A trace.dat is mapped into memory, and must not be truncated or rewritten while it is open: the process could
    /// be killed by `SIGBUS`. If that may happen, use [`OpenOptions::map`].
    pub fn open(path: impl AsRef<Path>) -> Result<Trace> {
        OpenOptions::new().open(path)
    }

    /// Opens a trace that is in memory. A `Vec` is taken over without a copy.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Trace> {
        OpenOptions::new().open_bytes(bytes)
    }
}

impl OpenOptions {
    /// The options of [`Trace::open`].
    pub fn new() -> OpenOptions {
        OpenOptions::default()
    }

    /// Replaces the default limits.
    pub fn limits(self, limits: Limits) -> OpenOptions {
        OpenOptions { limits, ..self }
    }

    /// Whether to search for the events of a version 7 file that has lost its table of CPU data, as a cut one has.
    /// CPU numbers are then inferred, and [`Trace::inferences`] says how. Default: false, which refuses such a file.
    pub fn salvage(self, salvage: bool) -> OpenOptions {
        OpenOptions { salvage, ..self }
    }

    /// Whether to map the file. Default: true. Plain reads are slower, but survive a file that shrinks.
    pub fn map(self, map: bool) -> OpenOptions {
        OpenOptions {
            unmapped: !map,
            ..self
        }
    }

    /// Opens a file or a named pipe.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Trace> {
        let path = path.as_ref();
        let open = || {
            if path.is_dir() {
                return Err(foreign::directory(path));
            }
            let file = File::open(path)?;
            // The files of tracefs and procfs claim to be empty.
            let source = match file.metadata()? {
                metadata if metadata.is_file() && metadata.len() > 0 => Source::unmapped(file)?,
                _ => return self.open_stream(file, Some(path)),
            };
            self.open_source(source, Some(path))
        };
        open().map_err(|error| error.in_file(Some(path)))
    }

    /// Opens a trace that is in memory.
    pub fn open_bytes(&self, bytes: impl Into<Vec<u8>>) -> Result<Trace> {
        self.open_source(Source::memory(bytes.into()), None)
    }

    /// Opens a stream such as standard input, which errors and reports will call `name`. It is first copied to a
    /// temporary file, so its size is not limited by memory.
    pub fn open_reader(&self, reader: impl Read, name: impl AsRef<Path>) -> Result<Trace> {
        self.open_stream(reader, Some(name.as_ref()))
            .map_err(|error| error.in_file(Some(name.as_ref())))
    }

    fn open_stream(&self, reader: impl Read, path: Option<&Path>) -> Result<Trace> {
        match spool::copy(reader, None)? {
            (source, None) => self.open_source(source, path),
            (_, Some(error)) => Err(error.into()),
        }
    }

    fn open_source(&self, mut source: Source, path: Option<&Path>) -> Result<Trace> {
        let mut budget = self.limits.unpack_budget(source.len());
        let (output_budget, mut unpacking_damage) = (budget, None);
        let mut start = source.read_up_to(0, SNIFFED_BYTES)?.into_owned();
        for _ in 0..DEEPEST_PACKING {
            let (name, stream): (_, Box<dyn Read>) = match &start {
                start if start.starts_with(&GZIP_MAGIC) => (
                    "gzip",
                    Box::new(flate2::read::MultiGzDecoder::new(source.stream())),
                ),
                start if start.starts_with(&ZSTD_MAGIC) => ("zstd", zstd_stream(source.stream())?),
                _ => break,
            };
            let (unpacked, error) = spool::copy(stream, Some(&mut budget))?;
            source = unpacked;
            start = source.read_up_to(0, SNIFFED_BYTES)?.into_owned();
            unpacking_damage =
                unpacking_damage.or(error.map(|error| packing_damage(name, &error, source.len())));
        }
        let opened = self.open_plain(source, &start, path);
        let mut trace = opened.map_err(|error| match &unpacking_damage {
            Some(damage) => damage.clone().advise(error),
            None => error,
        })?;
        trace.file.missing_data.extend(unpacking_damage);
        // Packing a file must not multiply what it may expand to.
        trace.file.budget = output_budget;
        Ok(trace)
    }

    fn open_plain(&self, source: Source, start: &[u8], path: Option<&Path>) -> Result<Trace> {
        if start.is_empty() || !MAGIC.starts_with(&start[..start.len().min(MAGIC.len())]) {
            foreign::refuse(start)?;
            return crate::text::read(source.stream(), path, self.limits);
        }
        let source = Arc::new(if self.unmapped {
            source
        } else {
            source.mapped()
        });
        Ok(Trace::new(
            Container::read(&source, &self.limits, self.salvage)?,
            path,
            self.limits,
        ))
    }
}

fn packing_damage(name: &str, error: &io::Error, unpacked: u64) -> Error {
    let kind = if error.kind() == io::ErrorKind::UnexpectedEof {
        crate::base::error::ErrorKind::Truncated
    } else {
        crate::base::error::ErrorKind::Damaged
    };
    Error::new(
        kind,
        format!("the {name} stream breaks off after {unpacked} unpacked bytes: {error}"),
    )
}
