//! Tells the kind of an input by its content, and hands it to the right reader.

use std::fs::File;
use std::io::{Read, Seek};
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;

use super::contents::Contents;
use super::layers::{Decompressed, Layers, START_SIZE};
use super::remote::{ReadAt, Remote};
use super::settings::Settings;
use super::source::Source;
use super::spool::Spool;
use super::{dat, foreign, text};
use crate::base::error::Result;
use crate::base::file_id::FileId;

/// Whether these are the first bytes of a file whose parts are found by their offsets.
fn is_container(start: &[u8]) -> bool {
    dat::could_start_with(start) || cfg!(feature = "perf") && foreign::is_perf_data(start)
}

impl Settings {
    pub(crate) fn read_path(&self, path: &Path) -> Result<Contents> {
        if path.is_dir() {
            if dat::tracefs::is_tracefs(path) {
                return dat::tracefs::read_copy(path, self);
            }
            #[cfg(feature = "perf")]
            if let Some(contents) = super::perf::read_folder(path, self)? {
                return Ok(contents);
            }
            #[cfg(feature = "ctf")]
            if !path.join("trace.dat").is_file()
                && let Some(contents) = super::ctf::read(path, self)?
            {
                return Ok(contents);
            }
            return Err(foreign::directory(path));
        }
        self.read_file(File::open(path)?)
    }

    pub(crate) fn read_file(&self, mut file: File) -> Result<Contents> {
        let metadata = file.metadata()?;
        let file_ids = Vec::from_iter(FileId::of_file(&file));
        // The files of tracefs and procfs claim to be empty.
        let contents = if metadata.is_file() && metadata.len() > 0 && file.stream_position()? == 0 {
            self.read_source(Source::unmapped(file)?)?
        } else {
            self.read_stream(file, None)?
        };
        Ok(Contents {
            file_ids,
            ..contents
        })
    }

    pub(crate) fn read_bytes(&self, bytes: Vec<u8>) -> Result<Contents> {
        self.read_source(Source::from_bytes(bytes))
    }

    pub(crate) fn read_owner(&self, bytes: Box<dyn AsRef<[u8]> + Send + Sync>) -> Result<Contents> {
        self.read_source(Source::Owner(AssertUnwindSafe(bytes)))
    }

    pub(crate) fn read_remote(&self, source: Box<dyn ReadAt>) -> Result<Contents> {
        self.read_source(Source::Remote(Remote::new(source)?))
    }

    /// `source` is what the stream reads, if that has random access too.
    pub(crate) fn read_stream(
        &self,
        stream: impl Read,
        source: Option<&Source>,
    ) -> Result<Contents> {
        let layers = Layers::new(self.limits, source.map_or(0, Source::len));
        let stored = source.and_then(Source::memory);
        let result = self.read_decompressed(layers.take_off(stream)?, stored, &layers);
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
        if is_container(&source.read_up_to(0, START_SIZE)?) {
            return self.read_container(source, size);
        }
        let source = self.mapped(source);
        self.read_stream(source.stream(), Some(&source))
    }

    fn read_decompressed(
        &self,
        input: Decompressed<'_>,
        stored: Option<&[u8]>,
        layers: &Layers,
    ) -> Result<Contents> {
        if is_container(&input.start) {
            let source = Spool::copy_of(input.stream)?;
            return self.read_container(source, layers.stored_size());
        }
        foreign::refuse(&input.start)?;
        text::read(input.stream, stored, self)
    }

    pub(super) fn mapped(&self, source: Source) -> Source {
        if self.is_unmapped {
            source
        } else {
            source.mapped()
        }
    }

    fn read_container(&self, source: Source, file_size: u64) -> Result<Contents> {
        let source = self.mapped(source);
        #[cfg(feature = "perf")]
        if foreign::is_perf_data(&source.read_up_to(0, START_SIZE)?) {
            return super::perf::read(&Arc::new(source), file_size, self);
        }
        dat::read(&Arc::new(source), file_size, self)
    }
}
