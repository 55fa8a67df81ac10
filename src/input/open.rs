//! Tells the kind of an input by its content, and hands it to the right reader.

use std::fs::File;
use std::io::{Read, Seek};
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::contents::Contents;
use super::layers::{Decompressed, Layers, START_SIZE};
use super::retiming::Retiming;
use super::source::Source;
use super::spool::Spool;
use super::{dat, foreign, text};
use crate::base::error::Result;
use crate::base::file_id::FileId;
use crate::base::limits::Limits;
use crate::format::kernel::{Programs, Symbols, Tables};

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub(crate) limits: Limits,
    pub(crate) salvage: bool,
    pub(crate) is_unmapped: bool,
    pub(crate) retiming: Retiming,
    /// The text of a symbol table that replaces the input's own.
    pub(crate) kallsyms: Option<Arc<Vec<u8>>>,
    /// A folder with copies of the traced machine's programs.
    pub(crate) symfs: Option<PathBuf>,
}

/// Whether these are the first bytes of a file whose parts are found by their offsets.
fn is_container(start: &[u8]) -> bool {
    dat::could_start_with(start) || cfg!(feature = "perf") && foreign::is_perf_data(start)
}

impl Settings {
    pub(crate) fn read_path(&self, path: &Path) -> Result<Contents> {
        if path.is_dir() {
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
            self.read_stream(file, 0)?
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
        if is_container(&source.read_up_to(0, START_SIZE)?) {
            return self.read_container(source, size);
        }
        self.read_stream(source.stream(), size)
    }

    fn read_decompressed(&self, input: Decompressed<'_>, layers: &Layers) -> Result<Contents> {
        if is_container(&input.start) {
            let source = Spool::copy_of(input.stream)?;
            return self.read_container(source, layers.stored_size());
        }
        foreign::refuse(&input.start)?;
        text::read(input.stream, self)
    }

    fn read_container(&self, source: Source, file_size: u64) -> Result<Contents> {
        let source = if self.is_unmapped {
            source
        } else {
            source.mapped()
        };
        #[cfg(feature = "perf")]
        if foreign::is_perf_data(&source.read_up_to(0, START_SIZE)?) {
            return super::perf::read(&Arc::new(source), file_size, self);
        }
        dat::read(&Arc::new(source), file_size, self)
    }

    /// Puts the user's symbols in `tables`, if there are any, and returns what there is to say of
    /// them. `landmark` is a symbol and the address that it had in the traced boot.
    pub(super) fn give_symbols(
        &self,
        tables: &mut Tables,
        landmark: Option<(String, u64)>,
    ) -> Vec<String> {
        let Some(text) = &self.kallsyms else {
            return Vec::new();
        };
        let mut remarks = Vec::new();
        let (mut symbols, malformed) = Symbols::parse(text.to_vec());
        if symbols.is_empty() {
            remarks.push(
                "the symbol table that was given has no addresses; copy /proc/kallsyms as root"
                    .to_owned(),
            );
        } else if let Some(line) = malformed {
            remarks.push(format!(
                "line {line} of the symbol table that was given is malformed"
            ));
        }
        if let Some((name, recorded @ 1..)) = landmark
            && let Some(listed) = symbols.find(&name).map(|symbol| symbol.address())
            && listed != recorded
        {
            let shift = listed.wrapping_sub(recorded);
            symbols = symbols.moved_back(|symbol| symbol.module().is_none().then_some(shift));
            remarks.push(format!("the symbol table is of another boot: it is moved so that `{name}` fits, and modules are left out"));
        }
        tables.symbols.set(symbols);
        remarks
    }

    /// `listed` has the path of each mapped file, and its build id if the input knows it.
    pub(super) fn programs(
        &self,
        listed: impl Iterator<Item = (Vec<u8>, Option<Vec<u8>>)>,
    ) -> Arc<Programs> {
        Arc::new(
            self.symfs
                .as_ref()
                .map(|folder| Programs::new(folder, listed))
                .unwrap_or_default(),
        )
    }
}
