//! The files that the traced programs had mapped, and their symbols.

use std::path::PathBuf;

use foldhash::HashMap;

use super::functions::Functions;

/// Where an address lies in a mapped file.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "symfs"), allow(dead_code))]
pub(crate) enum Place {
    InFile(u64),
    /// The distance from the file's first mapping. A trace.dat tells no more.
    InImage(u64),
}

/// One build of a file.
#[derive(Default)]
#[cfg_attr(not(feature = "symfs"), allow(dead_code))]
pub(crate) struct Program {
    pub(crate) path: Box<[u8]>,
    pub(crate) build_id: Option<Vec<u8>>,
    /// The symbols that the recording has of it, after what turns an offset in the file into their addresses.
    pub(crate) carried: Option<(u64, Functions)>,
    /// It is read when a frame first needs it. `None` if there is no copy of this build.
    #[cfg(feature = "symfs")]
    copy: std::sync::OnceLock<Option<(Option<super::elf::Segments>, Functions)>>,
}

impl Program {
    pub(crate) fn new(path: &[u8], build_id: Option<Vec<u8>>) -> Program {
        Program {
            path: path.into(),
            build_id,
            ..Program::default()
        }
    }

    #[cfg(feature = "symfs")]
    fn resolve_in_copy(&self, folder: &std::path::Path, place: Place) -> Option<(&[u8], u64)> {
        let read = || match self.path.starts_with(JIT_MAP_START.as_bytes())
            && self.path.ends_with(b".map")
        {
            true => Some((
                None,
                read_jit_map(&folder.join(super::elf::inside(&self.path)?))?,
            )),
            false => super::elf::read_functions(folder, &self.path, self.build_id.as_deref())
                .map(|(segments, functions)| (Some(segments), functions)),
        };
        match (self.copy.get_or_init(read).as_ref()?, place) {
            ((Some(segments), functions), _) => functions.resolve(segments.address(place)?),
            ((None, functions), Place::InFile(address)) => functions.resolve(address),
            _ => None,
        }
    }

    /// Without the feature no folder can be named.
    #[cfg(not(feature = "symfs"))]
    fn resolve_in_copy(&self, _: &std::path::Path, _: Place) -> Option<(&[u8], u64)> {
        None
    }
}

/// A program that makes code at run time names it in a file that is called so, with its pid and `.map`.
#[cfg(any(feature = "perf", feature = "symfs"))]
pub(crate) const JIT_MAP_START: &str = "/tmp/perf-";

/// Each line has an address, a size and a name. Of code that was replaced, the last counts.
#[cfg(feature = "symfs")]
fn read_jit_map(path: &std::path::Path) -> Option<Functions> {
    let bytes = std::fs::read(path.is_file().then_some(path)?).ok()?;
    let number = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok();
    let function = |line: &str| {
        let (start, rest) = line.trim().split_once(char::is_whitespace)?;
        let (size, name) = rest.trim_start().split_once(char::is_whitespace)?;
        Some(super::functions::Function::new(
            number(start)?,
            number(size)?,
            name.trim_start(),
        ))
    };
    Some(Functions::new(
        String::from_utf8_lossy(&bytes)
            .lines()
            .rev()
            .filter_map(function)
            .collect(),
    ))
}

#[derive(Default)]
pub(crate) struct Programs {
    /// It has copies of the traced machine's files.
    folder: Option<PathBuf>,
    /// A perf.data's frames refer to them by their positions.
    list: Vec<Program>,
    by_path: HashMap<Box<[u8]>, u32>,
    /// Those of the kernel that the recording names one by one, such as BPF programs.
    pub(crate) kernel_functions: Functions,
}

impl Programs {
    pub(crate) fn new(folder: Option<PathBuf>, list: Vec<Program>) -> Programs {
        let by_path = list
            .iter()
            .map(|program| program.path.clone())
            .zip(0..)
            .collect();
        Programs {
            folder,
            list,
            by_path,
            kernel_functions: Functions::default(),
        }
    }

    pub(super) fn has_copies(&self) -> bool {
        self.folder.is_some()
    }

    pub(super) fn path(&self, file: u32) -> Option<&[u8]> {
        Some(&self.list.get(file as usize)?.path)
    }

    pub(super) fn position(&self, path: &[u8]) -> Option<u32> {
        self.by_path.get(path).copied()
    }

    /// The function at `place`, and the distance from its start.
    pub(super) fn resolve(&self, file: u32, place: Place) -> Option<(&[u8], u64)> {
        let program = self.list.get(file as usize)?;
        let carried = match (&program.carried, place) {
            (Some((shift, functions)), Place::InFile(offset)) => {
                functions.resolve(offset.wrapping_add(*shift))
            }
            _ => None,
        };
        carried.or_else(|| program.resolve_in_copy(self.folder.as_ref()?, place))
    }
}
