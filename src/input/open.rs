//! Tells the kind of an input by its content, and hands it to the right reader.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use super::contents::Contents;
use super::source::Source;
use super::{dat, foreign, spool, text};
use crate::base::compression::{ZSTD_MAGIC, zstd_stream};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::limits::Limits;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const SNIFFED_BYTES: usize = 512;
const MOST_LAYERS_OF_COMPRESSION: usize = 3;

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub(crate) limits: Limits,
    pub(crate) salvage: bool,
    pub(crate) is_unmapped: bool,
}

impl Settings {
    pub(crate) fn read_path(&self, path: &Path) -> Result<Contents> {
        if path.is_dir() {
            return Err(foreign::directory(path));
        }
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        // The files of tracefs and procfs claim to be empty.
        if metadata.is_file() && metadata.len() > 0 {
            self.read_source(Source::unmapped(file)?)
        } else {
            self.read_stream(file)
        }
    }

    pub(crate) fn read_bytes(&self, bytes: Vec<u8>) -> Result<Contents> {
        self.read_source(Source::from_bytes(bytes))
    }

    pub(crate) fn read_stream(&self, reader: impl Read) -> Result<Contents> {
        match spool::copy(reader, None)? {
            (source, None) => self.read_source(source),
            (_, Some(error)) => Err(error.into()),
        }
    }

    fn read_source(&self, mut source: Source) -> Result<Contents> {
        let whole_budget = self.limits.unpack_budget(source.len());
        let mut budget = whole_budget;
        let mut damage = None;
        let mut start = source.read_up_to(0, SNIFFED_BYTES)?.into_owned();
        for _ in 0..MOST_LAYERS_OF_COMPRESSION {
            let (name, stream): (_, Box<dyn Read>) = if start.starts_with(&GZIP_MAGIC) {
                (
                    "gzip",
                    Box::new(flate2::read::MultiGzDecoder::new(source.stream())),
                )
            } else if start.starts_with(&ZSTD_MAGIC) {
                ("zstd", zstd_stream(source.stream())?)
            } else {
                break;
            };
            let (decompressed, error) = spool::copy(stream, Some(&mut budget))?;
            source = decompressed;
            start = source.read_up_to(0, SNIFFED_BYTES)?.into_owned();
            damage = damage.or(error.map(|error| broken_off(name, &error, source.len())));
        }
        let mut contents = match (self.read_decompressed(source, &start), &damage) {
            (Ok(contents), _) => contents,
            (Err(error), Some(damage)) => return Err(damage.clone().advise(error)),
            (Err(error), None) => return Err(error),
        };
        contents.missing_data.extend(damage);
        // Compressing a file must not multiply what it may expand to.
        contents.recording.budget = whole_budget;
        Ok(contents)
    }

    fn read_decompressed(&self, source: Source, start: &[u8]) -> Result<Contents> {
        if !dat::could_start_with(start) {
            foreign::refuse(start)?;
            return text::read(source.stream(), self.limits);
        }
        let source = if self.is_unmapped {
            source
        } else {
            source.mapped()
        };
        dat::read(&Arc::new(source), &self.limits, self.salvage)
    }
}

fn broken_off(name: &str, error: &io::Error, size: u64) -> Error {
    let kind = match error.kind() {
        io::ErrorKind::UnexpectedEof => ErrorKind::Truncated,
        _ => ErrorKind::Damaged,
    };
    Error::new(
        kind,
        format!("the {name} stream breaks off after {size} decompressed bytes: {error}"),
    )
}
