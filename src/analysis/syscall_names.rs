//! The names of system calls.

use crate::{Trace, TraceKind};

/// Indexed by number.
pub(super) struct SyscallNames(Vec<&'static str>);

impl SyscallNames {
    /// It has no names if the trace does not say its architecture.
    pub(super) fn of(trace: &Trace) -> SyscallNames {
        SyscallNames::of_programs(trace, false)
    }

    /// With `are_compat`, those of the 32-bit programs of a 64-bit kernel.
    pub(super) fn of_programs(trace: &Trace, are_compat: bool) -> SyscallNames {
        let machine = trace.metadata().uname().map_or("", |uname| uname.machine());
        // Under `linux32` a 64-bit kernel calls itself by the name of the smaller machine.
        let is_one_of = |starts: &[&str]| starts.iter().any(|start| machine.starts_with(start));
        let is_wide = match trace.kind() {
            // A text has no word size, but names the kernel's own machine.
            TraceKind::Text => !is_one_of(&["i", "armv"]),
            _ => trace.abi().long_size() == 8,
        };
        let architecture = match is_wide {
            true if are_compat && is_one_of(&["x86_64", "i686"]) => "i386",
            true if are_compat && is_one_of(&["aarch64", "arm"]) => "arm",
            true if are_compat => return SyscallNames(Vec::new()),
            true if is_one_of(&["x86_64", "i686"]) => "x86_64",
            true if is_one_of(&["aarch64", "arm", "riscv", "loongarch"]) => "generic",
            true if is_one_of(&["ppc"]) => "ppc64",
            true if is_one_of(&["s390"]) => "s390x",
            false if is_one_of(&["i386", "i486", "i586", "i686"]) => "i386",
            false if is_one_of(&["arm"]) => "arm",
            _ => return SyscallNames(Vec::new()),
        };
        let sections = include_str!("syscall_names.txt")
            .split("\n[")
            .filter_map(|section| section.split_once(']'));
        let mut names = Vec::new();
        for (_, entries) in sections.filter(|(heading, _)| [architecture, "all"].contains(heading))
        {
            for entry in entries.split_whitespace() {
                let (number, name) = entry.split_once('=').unwrap_or(("", entry));
                names.resize(number.parse().unwrap_or(names.len()), "");
                names.push(name);
            }
        }
        SyscallNames(names)
    }

    pub(super) fn number(&self, name: &str) -> Option<u64> {
        Some(self.0.iter().position(|known| *known == name)? as u64)
    }

    /// The number itself if it has no name.
    pub(super) fn name(&self, number: i64) -> String {
        match usize::try_from(number)
            .ok()
            .and_then(|number| self.0.get(number))
        {
            None | Some(&"") => number.to_string(),
            Some(name) => (*name).to_owned(),
        }
    }
}
