//! The functions of one program or library.

use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use object::{Object, ObjectSegment, ObjectSymbol, SymbolKind};

use super::programs::Place;

struct Function {
    addresses: Range<u64>,
    name: String,
    demangled: OnceLock<String>,
}

pub(super) struct Elf {
    /// Each loaded part of the file, and its address.
    segments: Vec<(Range<u64>, u64)>,
    /// By address.
    functions: Vec<Function>,
}

fn demangle(name: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}");
    }
    let cpp = cpp_demangle::Symbol::new(name)
        .ok()
        .filter(|_| name.starts_with("_Z"));
    cpp.and_then(|symbol| symbol.demangle().ok())
        .unwrap_or_else(|| name.to_owned())
}

/// perf pads a short id with zeros.
fn is_same_build(recorded: &[u8], own: &[u8]) -> bool {
    let padding = recorded.strip_prefix(&own[..own.len().min(20)]);
    !own.is_empty() && padding.is_some_and(|padding| padding.iter().all(|&byte| byte == 0))
}

impl Elf {
    /// `None` unless `path` is an ELF file of the build that was recorded.
    pub(super) fn read(path: &Path, build_id: Option<&[u8]>) -> Option<Elf> {
        // Opening a pipe or a device could wait for ever.
        if !path.is_file() {
            return None;
        }
        let contents = object::ReadCache::new(std::fs::File::open(path).ok()?);
        let file = object::File::parse(&contents).ok()?;
        if let Some(recorded) = build_id
            && !is_same_build(recorded, file.build_id().ok()??)
        {
            return None;
        }
        let mut segments = Vec::new();
        for segment in file.segments() {
            let (offset, size) = segment.file_range();
            segments.push((offset..offset.saturating_add(size), segment.address()));
        }
        // The lowest bit of an Arm function's address says that it is Thumb code.
        let mask = if file.architecture() == object::Architecture::Arm {
            !1
        } else {
            !0
        };
        let mut functions = Vec::new();
        for symbol in file.symbols().chain(file.dynamic_symbols()) {
            if symbol.kind() == SymbolKind::Text
                && symbol.size() > 0
                && !symbol.is_undefined()
                && let Ok(name) = symbol.name()
            {
                let start = symbol.address() & mask;
                let addresses = start..start.saturating_add(symbol.size());
                functions.push(Function {
                    addresses,
                    name: name.to_owned(),
                    demangled: OnceLock::new(),
                });
            }
        }
        // Of aliases, the shortest is mostly the one that programs call.
        functions.sort_by_key(|function| (function.addresses.start, function.name.len()));
        functions.dedup_by_key(|function| function.addresses.start);
        Some(Elf {
            segments,
            functions,
        })
    }

    pub(super) fn resolve(&self, place: Place) -> Option<(&[u8], u64)> {
        let address = match place {
            Place::InFile(offset) => {
                let (part, start) = self
                    .segments
                    .iter()
                    .find(|(part, _)| part.contains(&offset))?;
                start.wrapping_add(offset - part.start)
            }
            Place::InImage(distance) => {
                let (part, start) = self.segments.first()?;
                start.wrapping_sub(part.start).wrapping_add(distance)
            }
        };
        let after = self
            .functions
            .partition_point(|function| function.addresses.start <= address);
        let function = self.functions[..after]
            .last()
            .filter(|function| function.addresses.contains(&address))?;
        let name = function.demangled.get_or_init(|| demangle(&function.name));
        Some((name.as_bytes(), address - function.addresses.start))
    }
}
