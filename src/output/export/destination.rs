//! The one way in which an output reaches a path. It is built beside its place and then renamed,
//! so it appears whole or not at all, and it replaces only what may be replaced.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::recognize::{is_chart, is_export};
use crate::base::faults::invalid;
use crate::{Error, Result, Trace};

/// As many as the kernel follows.
const MOST_LINKS: usize = 40;

/// The scratch folders of all outputs that are being written. Whoever takes one out of this list
/// sees to its removal.
static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// What an output may replace.
pub(super) struct Rules<'a> {
    pub(super) overwrites: bool,
    pub(super) is_chart: bool,
    pub(super) inputs: &'a [&'a Trace],
}

pub(super) struct Destination<'a> {
    path: PathBuf,
    /// `None` for a device, a pipe or standard output, which are written directly.
    scratch: Option<PathBuf>,
    rules: Rules<'a>,
}

fn unfinished() -> MutexGuard<'static, Vec<PathBuf>> {
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn abandon_all() {
    for scratch in unfinished().drain(..) {
        // Another thread may add a file between the emptying of a folder and its removal.
        for _ in 0..100 {
            if fs::remove_dir_all(&scratch).is_ok() || !scratch.exists() {
                break;
            }
        }
    }
}

impl Rules<'_> {
    fn check_inputs(&self, path: &Path) -> Result<()> {
        if path.is_file() && self.inputs.iter().any(|trace| trace.is_read_from(path)) {
            return Err(invalid(
                "this is the trace that is being read; name another output",
            ));
        }
        Ok(())
    }

    fn check(&self, path: &Path) -> Result<()> {
        let refusal =
            |message: &str| Err(io::Error::new(io::ErrorKind::AlreadyExists, message).into());
        if !path.try_exists()? {
            return Ok(());
        }
        self.check_inputs(path)?;
        if path.is_dir() {
            let inputs = self.inputs.iter().filter_map(|trace| trace.path());
            let mut in_use = inputs
                .chain([Path::new(".")])
                .filter_map(|path| path.canonicalize().ok());
            if in_use.any(|inner| inner.starts_with(path)) {
                return Err(invalid(
                    "replacing it would delete the trace or the current directory; name another",
                ));
            }
            if !is_export(path)? {
                return refusal(
                    "this folder holds more than an earlier export, so it is never replaced; name another output",
                );
            }
        } else if self.is_chart && is_chart(path)? {
            return Ok(());
        }
        if !self.overwrites {
            return refusal("it exists already; to replace it, use `Export::overwrite`");
        }
        Ok(())
    }
}

impl<'a> Destination<'a> {
    pub(super) fn prepare(path: &Path, rules: Rules<'a>) -> Result<Destination<'a>> {
        let is_special =
            fs::metadata(path).is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir());
        if is_special || standard_stream(path).is_some() {
            rules.check_inputs(path)?;
            return Ok(Destination {
                path: path.to_owned(),
                scratch: None,
                rules,
            });
        }
        let path = follow_links(path)?;
        rules.check(&path)?;
        let parent = path
            .parent()
            .filter(|parent| !parent.as_os_str().is_empty())
            .unwrap_or(Path::new("."));
        parent
            .metadata()
            .map_err(|error| Error::from(error).context("its directory"))?;

        let mut builder = tempfile::Builder::new();
        // The file that it replaces may be private.
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let mut unfinished = unfinished();
        let scratch = builder.prefix(".tracedat-").tempdir_in(parent)?.keep();
        unfinished.push(scratch.clone());
        Ok(Destination {
            path,
            scratch: Some(scratch),
            rules,
        })
    }

    /// Where to make the new file or folder.
    pub(super) fn staging(&self) -> Result<PathBuf> {
        match &self.scratch {
            Some(scratch) => Ok(scratch.join("new")),
            None => Err(invalid(
                "this format cannot be written to a device or a pipe",
            )),
        }
    }

    pub(super) fn file(&self) -> Result<File> {
        if self.scratch.is_some() {
            return Ok(File::create(self.staging()?)?);
        }
        match standard_stream(&self.path) {
            Some(stream) => Ok(stream),
            None => Ok(File::options().write(true).open(&self.path)?),
        }
    }

    pub(super) fn commit(self) -> Result<()> {
        let Some(scratch) = &self.scratch else {
            return Ok(());
        };
        // It cannot be abandoned halfway while this is held.
        let mut unfinished = unfinished();
        if !unfinished.contains(scratch) {
            return Err(io::Error::other("the export has been abandoned").into());
        }
        // Something may have been put there meanwhile.
        self.rules.check(&self.path)?;
        let new = self.staging()?;
        copy_permissions(&self.path, &new)?;
        if !self.path.exists() || (self.path.is_file() && new.is_file()) {
            return Ok(fs::rename(new, &self.path)?);
        }
        // A rename replaces only a file by a file. The old output goes with the scratch folder.
        let aside = scratch.join("old");
        fs::rename(&self.path, &aside)?;
        let Err(error) = fs::rename(new, &self.path) else {
            return Ok(());
        };
        if fs::rename(&aside, &self.path).is_err() {
            unfinished.retain(|other| other != scratch);
            return Err(Error::from(error)
                .context(format_args!("what was there is now {}", aside.display())));
        }
        Err(error.into())
    }
}

impl Drop for Destination<'_> {
    fn drop(&mut self) {
        let mut unfinished = unfinished();
        for scratch in unfinished.extract_if(.., |other| Some(&*other) == self.scratch.as_ref()) {
            _ = fs::remove_dir_all(scratch);
        }
    }
}

/// The path that a symbolic link leads to, which need not exist yet. It has no final slash, which
/// a file cannot be renamed to.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path: PathBuf = path.components().collect();
    for _ in 0..MOST_LINKS {
        let Ok(target) = path.read_link() else {
            break;
        };
        path = path.with_file_name(target);
    }
    if path.try_exists()? {
        path.canonicalize()
    } else {
        Ok(path.components().collect())
    }
}

/// Gives `new` and all in it the permissions of their namesakes in `old`.
fn copy_permissions(old: &Path, new: &Path) -> io::Result<()> {
    let Ok(metadata) = old.metadata() else {
        return Ok(());
    };
    if metadata.is_dir() != new.is_dir() {
        return Ok(());
    }
    if new.is_dir() {
        for entry in new.read_dir()? {
            let entry = entry?;
            copy_permissions(&old.join(entry.file_name()), &entry.path())?;
        }
    }
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, chown};
        // Only root may give a file away, and others may choose only among their own groups.
        _ = chown(new, Some(metadata.uid()), Some(metadata.gid()))
            .or_else(|_| chown(new, None, Some(metadata.gid())));
    }
    fs::set_permissions(new, metadata.permissions())
}

/// Standard output or standard error, if `path` is a link to it such as `/dev/stdout`. Opening it
/// anew would truncate a file that the shell appends to.
#[cfg(unix)]
fn standard_stream(path: &Path) -> Option<File> {
    use std::os::fd::AsFd;

    use crate::base::file_id::FileId;

    path.read_link().ok()?;
    let wanted = FileId::of(&path.metadata().ok()?).ok()?;
    let streams = [
        io::stdout().as_fd().try_clone_to_owned(),
        io::stderr().as_fd().try_clone_to_owned(),
    ];
    streams
        .into_iter()
        .flatten()
        .map(File::from)
        .find(|stream| FileId::of_file(stream).is_ok_and(|id| id == wanted))
}

#[cfg(not(unix))]
fn standard_stream(_: &Path) -> Option<File> {
    None
}
