//! The symbols of the traced machine's programs, from a folder with copies of them.

use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use foldhash::HashMap;

#[cfg(feature = "symfs")]
use super::elf::Elf;

/// Without the feature no folder can be named, so there is never a file.
#[cfg(not(feature = "symfs"))]
enum Elf {}

#[cfg(not(feature = "symfs"))]
impl Elf {
    fn read(_: &Path, _: Option<&[u8]>) -> Option<Elf> {
        None
    }

    fn resolve(&self, _: Place) -> Option<(&[u8], u64)> {
        match *self {}
    }
}

/// Where an address lies in a mapped file.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "symfs"), allow(dead_code))]
pub(super) enum Place {
    InFile(u64),
    /// The distance from the file's first mapping. A trace.dat tells no more.
    InImage(u64),
}

struct Program {
    copy: PathBuf,
    build_id: Option<Vec<u8>>,
    /// Read when a frame first needs it. `None` if there is no such file, or it is another build.
    elf: OnceLock<Option<Elf>>,
}

/// By their paths on the traced machine.
#[derive(Default)]
pub(crate) struct Programs(HashMap<Vec<u8>, Program>);

impl Programs {
    /// `listed` has each path, and the build id if the trace knows it.
    pub(crate) fn new(
        folder: &Path,
        listed: impl Iterator<Item = (Vec<u8>, Option<Vec<u8>>)>,
    ) -> Programs {
        let mut programs = HashMap::default();
        for (path, build_id) in listed {
            // A path from a trace must not lead out of the folder.
            if let Ok(text) = str::from_utf8(&path)
                && let Some(relative) = text.strip_prefix('/').map(Path::new)
                && relative
                    .components()
                    .all(|part| matches!(part, Component::Normal(_)))
            {
                let program = Program {
                    copy: folder.join(relative),
                    build_id,
                    elf: OnceLock::new(),
                };
                programs.insert(path, program);
            }
        }
        Programs(programs)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The function at `place`, and the distance from its start.
    pub(super) fn resolve(&self, path: &[u8], place: Place) -> Option<(&[u8], u64)> {
        let program = self.0.get(path)?;
        let elf = program
            .elf
            .get_or_init(|| Elf::read(&program.copy, program.build_id.as_deref()));
        elf.as_ref()?.resolve(place)
    }
}
