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

/// Every line of a map holds two hex numbers and then a name.
fn split_line(line: &str) -> Option<(u64, u64, &str)> {
    let mut parts = line.splitn(3, ' ');
    let first = u64::from_str_radix(parts.next()?, 16).ok()?;
    let second = u64::from_str_radix(parts.next()?, 16).ok()?;
    Some((first, second, parts.next().unwrap_or("")))
}

impl ProcessMap {
    pub(crate) fn parse(text: &str) -> Option<ProcessMap> {
        let mut lines = text.lines();
        let (pid, _, name) = split_line(lines.next()?)?;
        let mut mappings = Vec::new();
        for line in lines {
            let (start, end, path) = split_line(line)?;
            mappings.push(Mapping {
                addresses: start..end,
                path: path.to_owned(),
            });
        }
        mappings.sort_by_key(|mapping| mapping.addresses.start);
        Some(ProcessMap {
            pid: pid.try_into().ok()?,
            name: name.to_owned(),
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
