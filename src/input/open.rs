//! Tells the kind of an input by its content, and hands it to the right reader.

use std::fs::File;
use std::io::{Read, Seek};
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;

use super::contents::Contents;
use super::layers::{Decompressed, Layers, START_SIZE};
use super::source::Source;
use super::spool::Spool;
use super::{dat, foreign, text};
use crate::base::error::Result;
use crate::base::file_id::FileId;
use crate::base::limits::Limits;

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
        self.read_file(File::open(path)?)
    }

    pub(crate) fn read_file(&self, mut file: File) -> Result<Contents> {
        let metadata = file.metadata()?;
        let file_id = FileId::of_file(&file).ok();
        // The files of tracefs and procfs claim to be empty.
        let contents = if metadata.is_file() && metadata.len() > 0 && file.stream_position()? == 0 {
            self.read_source(Source::unmapped(file)?)?
        } else {
            self.read_stream(file, 0)?
        };
        Ok(Contents {
            file_id,
            ..contents
        })
    }

    pub(crate) fn read_bytes(&self, bytes: Vec<u8>) -> Result<Contents> {
        self.read_source(Source::from_bytes(bytes))
    }

    pub(crate) fn read_owner(&self, bytes: Box<dyn AsRef<[u8]> + Send + Sync>) -> Result<Contents> {
        self.read_source(Source::Owner(AssertUnwindSafe(bytes)))
    }

    /// `known_size` is 0 if it is not known.
    pub(crate) fn read_stream(&self, stream: impl Read, known_size: u64) -> Result<Contents> {
        let layers = Layers::new(self.limits, known_size);
        let result = self.read_decompressed(layers.take_off(stream)?, &layers);
        match (result, layers.damage()) {
            (Ok(mut contents), Some(damage)) => {
                contents.missing_data.push(damage);
                Ok(contents)
            }
            (Err(error), Some(damage)) if !error.is_fatal() => Err(damage.advise(error)),
            (result, _) => result,
        }
    }

    fn read_source(&self, source: Source) -> Result<Contents> {
        let size = source.len();
        if dat::could_start_with(&source.read_up_to(0, START_SIZE)?) {
            return self.read_dat(source, size);
        }
        self.read_stream(source.stream(), size)
    }

    fn read_decompressed(&self, input: Decompressed<'_>, layers: &Layers) -> Result<Contents> {
        if dat::could_start_with(&input.start) {
            let source = Spool::copy_of(input.stream)?;
            return self.read_dat(source, layers.stored_size());
        }
        foreign::refuse(&input.start)?;
        text::read(input.stream, self.limits)
    }

    fn read_dat(&self, source: Source, file_size: u64) -> Result<Contents> {
        let source = if self.is_unmapped {
            source
        } else {
            source.mapped()
        };
        dat::read(&Arc::new(source), file_size, &self.limits, self.salvage)
    }
}
