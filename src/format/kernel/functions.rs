//! Named ranges of addresses: the functions of a program, or of code that was made at run time.

use std::ops::Range;
use std::sync::OnceLock;

pub(crate) struct Function {
    addresses: Range<u64>,
    name: String,
    demangled: OnceLock<String>,
}

impl Function {
    pub(crate) fn new(start: u64, size: u64, name: impl Into<String>) -> Function {
        Function {
            addresses: start..start.saturating_add(size),
            name: name.into(),
            demangled: OnceLock::new(),
        }
    }
}

/// By address.
#[derive(Default)]
pub(crate) struct Functions(Vec<Function>);

#[cfg(feature = "symfs")]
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

#[cfg(not(feature = "symfs"))]
fn demangle(name: &str) -> String {
    name.to_owned()
}

impl Functions {
    /// Of those that start at one address, the first counts.
    pub(crate) fn new(mut list: Vec<Function>) -> Functions {
        list.sort_by_key(|function| function.addresses.start);
        list.dedup_by_key(|function| function.addresses.start);
        Functions(list)
    }

    /// The function at `address`, and the distance from its start.
    pub(super) fn resolve(&self, address: u64) -> Option<(&[u8], u64)> {
        let after = self
            .0
            .partition_point(|function| function.addresses.start <= address);
        let function = self.0[..after]
            .last()
            .filter(|function| function.addresses.contains(&address))?;
        let name = function.demangled.get_or_init(|| demangle(&function.name));
        Some((name.as_bytes(), address - function.addresses.start))
    }
}
