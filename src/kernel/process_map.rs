//! The files that traced processes had mapped.

use std::ops::Range;

/// The files that one process had mapped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProcessMap {
    pid: i32,
    name: String,
    mappings: Vec<Mapping>,
}

/// One mapped file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    addresses: Range<u64>,
    path: String,
}

impl ProcessMap {
    pub(crate) fn parse(text: &str) -> Option<ProcessMap> {
        let mut rows = text.lines().map(|line| {
            let mut parts = line.splitn(3, ' ');
            let mut hex = || u64::from_str_radix(parts.next()?, 16).ok();
            Some((hex()?, hex()?, parts.next().unwrap_or("").to_owned()))
        });
        let (pid, _, name) = rows.next()??;
        let mappings = rows.map(|row| {
            row.map(|(start, end, path)| Mapping {
                addresses: start..end,
                path,
            })
        });
        let mut mappings: Vec<_> = mappings.collect::<Option<_>>()?;
        mappings.sort_by_key(|mapping| mapping.addresses.start);
        Some(ProcessMap {
            pid: pid.try_into().ok()?,
            name,
            mappings,
        })
    }

    /// The process.
    pub fn pid(&self) -> i32 {
        self.pid
    }

    /// Its program.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its mapped files, by address.
    pub fn mappings(&self) -> &[Mapping] {
        &self.mappings
    }

    /// The mapping that holds `address`.
    pub fn resolve(&self, address: u64) -> Option<&Mapping> {
        let after = self
            .mappings
            .partition_point(|mapping| mapping.addresses.start <= address);
        self.mappings[..after]
            .last()
            .filter(|mapping| address < mapping.addresses.end)
    }
}

impl Mapping {
    /// The addresses that it covers.
    pub fn addresses(&self) -> Range<u64> {
        self.addresses.clone()
    }

    /// The file's path on the traced machine.
    pub fn path(&self) -> &str {
        &self.path
    }
}
