//! Output that appears whole or not at all: it is built beside its place, and then renamed.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::base::error::{Error, Result};
use crate::trace::Trace;

pub(super) struct Destination {
    path: PathBuf,
    /// `None` for a device or a pipe, which is written directly.
    scratch: Option<TempDir>,
    overwrites: bool,
}

fn exists_already() -> Error {
    io::Error::new(
        io::ErrorKind::AlreadyExists,
        "it exists already; to replace it, use `--force` (`Export::overwrite`)",
    )
    .into()
}

impl Destination {
    pub(super) fn prepare(path: &Path, overwrites: bool, inputs: &[&Trace]) -> Result<Destination> {
        if fs::metadata(path).is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir()) {
            return Ok(Destination {
                path: path.to_owned(),
                scratch: None,
                overwrites,
            });
        }
        // Without a final slash, which a file cannot be renamed to.
        let path = path
            .canonicalize()
            .unwrap_or_else(|_| path.components().collect());
        if path.symlink_metadata().is_ok() {
            let mut precious = inputs
                .iter()
                .filter_map(|trace| trace.path())
                .chain([Path::new(".")])
                .filter_map(|path| path.canonicalize().ok());
            if precious.any(|inner| inner.starts_with(&path)) {
                return Err(Error::invalid(
                    "replacing it would delete the trace or the current directory; name another",
                ));
            }
            if !overwrites {
                return Err(exists_already());
            }
        }
        let parent = path
            .parent()
            .filter(|parent| !parent.as_os_str().is_empty())
            .unwrap_or(Path::new("."));
        parent
            .metadata()
            .map_err(|error| Error::from(error).context("its directory"))?;
        let scratch = Some(
            tempfile::Builder::new()
                .prefix(".tracedat-")
                .tempdir_in(parent)?,
        );
        Ok(Destination {
            path,
            scratch,
            overwrites,
        })
    }

    /// Where to make the new file or folder.
    pub(super) fn staging(&self) -> Result<PathBuf> {
        let scratch = self
            .scratch
            .as_ref()
            .ok_or_else(|| Error::invalid("this format cannot be written to a device or a pipe"))?;
        Ok(scratch.path().join("new"))
    }

    pub(super) fn file(&self) -> Result<File> {
        Ok(File::create(self.staging().as_ref().unwrap_or(&self.path))?)
    }

    pub(super) fn commit(self) -> Result<()> {
        let Ok(new) = self.staging() else {
            return Ok(());
        };
        let old = self.path.symlink_metadata().ok();
        if old.is_some() && !self.overwrites {
            return Err(exists_already());
        }
        if old.is_none_or(|old| !old.is_dir() && !new.is_dir()) {
            return Ok(fs::rename(new, &self.path)?);
        }
        // A rename replaces only a file by a file. The old output goes with the scratch folder.
        let aside = new.with_file_name("old");
        fs::rename(&self.path, &aside)?;
        let renamed = fs::rename(new, &self.path);
        if renamed.is_err() && fs::rename(&aside, &self.path).is_err() {
            _ = self.scratch.map(TempDir::keep);
        }
        Ok(renamed?)
    }
}
