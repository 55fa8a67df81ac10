//! Tells whether two names lead to the same file.

use std::fs::File;
use std::io;

/// It is equal for all names and handles of one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    pub(crate) fn of_file(file: &File) -> io::Result<FileId> {
        FileId::of(&file.metadata()?)
    }

    #[cfg(unix)]
    pub(crate) fn of(metadata: &std::fs::Metadata) -> io::Result<FileId> {
        use std::os::unix::fs::MetadataExt;
        Ok(FileId {
            device: metadata.dev(),
            inode: metadata.ino(),
        })
    }

    #[cfg(not(unix))]
    pub(crate) fn of(_: &std::fs::Metadata) -> io::Result<FileId> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
