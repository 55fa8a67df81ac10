//! The copies of one program or library, and of its debug file, in the folder that the user has named.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, BufReader};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use object::{
    Architecture, Object, ObjectSection, ObjectSegment, ObjectSymbol, ObjectSymbolTable, ReadCache,
    SymbolIndex, SymbolKind,
};

use super::functions::{Function, Functions};
use super::programs::Place;

/// Where distributions keep debug files.
const DEBUG_FOLDER: &str = "usr/lib/debug";

pub(crate) type Elf<'c> = object::File<'c, &'c ReadCache<File>>;

/// Each loaded part of a file, and its address.
#[derive(Default)]
pub(crate) struct Segments(Vec<(Range<u64>, u64)>);

impl Segments {
    pub(crate) fn of(elf: &Elf<'_>) -> Segments {
        let part = |(offset, size): (u64, u64)| offset..offset.saturating_add(size);
        Segments(
            elf.segments()
                .map(|segment| (part(segment.file_range()), segment.address()))
                .collect(),
        )
    }

    /// The address that the file itself gives to a place.
    pub(crate) fn address(&self, place: Place) -> Option<u64> {
        let (distance, (part, start)) = match place {
            Place::InFile(offset) => (
                offset,
                self.0.iter().find(|(part, _)| part.contains(&offset))?,
            ),
            Place::InImage(distance) => (distance, self.0.first()?),
        };
        Some(start.wrapping_sub(part.start).wrapping_add(distance))
    }
}

/// A path from a trace or a program must not lead out of the folder.
pub(super) fn inside(path: &[u8]) -> Option<&Path> {
    let relative = Path::new(str::from_utf8(path).ok()?.strip_prefix('/')?);
    relative
        .components()
        .all(|part| matches!(part, Component::Normal(_)))
        .then_some(relative)
}

fn with_elf<T>(path: &Path, job: impl FnOnce(&Elf<'_>) -> Option<T>) -> Option<T> {
    // Opening a pipe or a device could wait for ever.
    let contents = ReadCache::new(File::open(path.is_file().then_some(path)?).ok()?);
    job(&Elf::parse(&contents).ok()?)
}

/// perf pads a short id with zeros.
fn is_build(elf: &Elf<'_>, recorded: &[u8]) -> bool {
    let own = elf.build_id().ok().flatten().unwrap_or_default();
    let padding = recorded.strip_prefix(&own[..own.len().min(20)]);
    !own.is_empty() && padding.is_some_and(|padding| padding.iter().all(|&byte| byte == 0))
}

/// The places in the folders of build ids: a distribution's, and perf's cache.
fn places_of_build(folder: &Path, id: &[u8], endings: [&str; 2]) -> Vec<PathBuf> {
    // An id of 16 bytes may have been padded.
    let ids = [Some(id), id.strip_suffix(&[0; 4])].into_iter().flatten();
    let mut places = Vec::new();
    for id in ids.filter(|id| id.len() > 1) {
        let digits = String::from_iter(id.iter().map(|byte| format!("{byte:02x}")));
        for top in [DEBUG_FOLDER, ".debug", ""] {
            let place = |ending| {
                folder.join(top).join(format!(
                    ".build-id/{}/{}{ending}",
                    &digits[..2],
                    &digits[2..]
                ))
            };
            places.extend(endings.map(place));
        }
    }
    places
}

/// Runs `job` on the copy of the file at `path`, if there is one of the build that was recorded.
pub(crate) fn with_program<T>(
    folder: &Path,
    path: &[u8],
    build_id: Option<&[u8]>,
    job: impl Fn(&Elf<'_>) -> T,
) -> Option<T> {
    let mut places = Vec::from_iter(inside(path).map(|path| folder.join(path)));
    places.extend(places_of_build(
        folder,
        build_id.unwrap_or_default(),
        ["", "/elf"],
    ));
    let is_right = |elf: &Elf<'_>| build_id.is_none_or(|id| is_build(elf, id));
    places
        .iter()
        .find_map(|place| with_elf(place, |elf| is_right(elf).then(|| job(elf))))
}

/// The same on the debug file that `program` names by its build id or its debug link.
pub(crate) fn with_debug_file<T>(
    folder: &Path,
    path: &[u8],
    program: &Elf<'_>,
    job: impl Fn(&Elf<'_>) -> T,
) -> Option<T> {
    let id = program
        .build_id()
        .ok()
        .flatten()
        .map(|id| &id[..id.len().min(20)]);
    let link = program.gnu_debuglink().ok().flatten();
    let mut places = places_of_build(folder, id.unwrap_or_default(), [".debug", "/debug"]);
    if let Some((name, _)) = link
        && let Some(name) = str::from_utf8(name)
            .ok()
            .and_then(|name| Path::new(name).file_name())
        && let Some(parent) = inside(path).and_then(Path::parent)
    {
        let parents = [
            parent.to_owned(),
            parent.join(".debug"),
            Path::new(DEBUG_FOLDER).join(parent),
        ];
        places.extend(parents.map(|parent| folder.join(parent).join(name)));
    }
    let is_right = |place: &Path, elf: &Elf<'_>| match id {
        Some(id) => is_build(elf, id),
        None => checksum(place).ok() == link.map(|(_, sum)| sum),
    };
    places
        .iter()
        .find_map(|place| with_elf(place, |elf| is_right(place, elf).then(|| job(elf))))
}

fn checksum(path: &Path) -> io::Result<u32> {
    let mut reader = flate2::CrcReader::new(BufReader::new(File::open(path)?));
    io::copy(&mut reader, &mut io::sink())?;
    Ok(reader.crc().sum())
}

pub(super) fn read_functions(
    folder: &Path,
    path: &[u8],
    build_id: Option<&[u8]>,
) -> Option<(Segments, Functions)> {
    with_program(folder, path, build_id, |elf| {
        let mut functions = with_debug_file(folder, path, elf, functions_of).unwrap_or_default();
        functions.extend(functions_of(elf));
        functions.extend(stubs_of(elf).unwrap_or_default());
        (Segments::of(elf), Functions::new(functions))
    })
}

/// Of aliases, the one comes first that perf would show.
fn functions_of(elf: &Elf<'_>) -> Vec<Function> {
    // The lowest bit of an Arm function's address says that it is Thumb code.
    let mask = if elf.architecture() == Architecture::Arm {
        !1
    } else {
        !0
    };
    let symbols = elf.symbols().chain(elf.dynamic_symbols());
    let symbols =
        symbols.filter(|symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined());
    let mut named =
        Vec::from_iter(symbols.filter_map(|symbol| Some((symbol.name().ok()?, symbol))));
    named.sort_by_key(|(name, symbol)| {
        let underscores = name.len() - name.trim_start_matches('_').len();
        (
            symbol.size() == 0,
            symbol.is_weak(),
            !symbol.is_global(),
            underscores,
            Reverse(name.len()),
        )
    });
    let functions = named.into_iter().filter_map(|(name, symbol)| {
        // Code in assembly often has no size, and ends at the next function or with its section.
        let size = match symbol.size() {
            0 => {
                let section = elf.section_by_index(symbol.section_index()?).ok()?;
                section
                    .address()
                    .checked_add(section.size())?
                    .checked_sub(symbol.address())?
            }
            size => size,
        };
        Some(Function::new(symbol.address() & mask, size, name))
    });
    functions.collect()
}

/// The stubs that call other libraries have no symbols. They are in the order of their relocations.
fn stubs_of(elf: &Elf<'_>) -> Option<Vec<Function>> {
    const STUB_SIZE: u64 = 16;
    let address = |name| Some(elf.section_by_name(name)?.address());
    let first = match elf.architecture() {
        Architecture::X86_64 => address(".plt.sec").or(address(".plt")?.checked_add(STUB_SIZE))?,
        Architecture::Aarch64 if elf.is_little_endian() => {
            address(".plt")?.checked_add(2 * STUB_SIZE)?
        }
        _ => return None,
    };
    let (relocations, _) = elf
        .section_by_name(".rela.plt")?
        .data()
        .ok()?
        .as_chunks::<24>();
    let slot_and_symbol = |entry: &[u8; 24]| {
        let (words, _) = entry.as_chunks::<8>();
        (
            u64::from_le_bytes(words[0]),
            u64::from_le_bytes(words[1]) >> 32,
        )
    };
    let mut slots = Vec::from_iter(relocations.iter().map(slot_and_symbol));
    slots.sort_unstable();
    let symbols = elf.dynamic_symbol_table()?;
    let stubs = (0..).zip(slots).filter_map(|(position, (_, symbol))| {
        let name = symbols
            .symbol_by_index(SymbolIndex(symbol as usize))
            .ok()?
            .name()
            .ok()?;
        Some(Function::new(
            first.checked_add(position * STUB_SIZE)?,
            STUB_SIZE,
            format!("{name}@plt"),
        ))
    });
    Some(stubs.collect())
}
