//! What the events of system calls say, and the names of the calls.

use std::collections::BTreeSet;

use crate::analysis::syscall_names::SyscallNames;
use crate::{Field, Format, Scan, Trace};

/// How the names of the events start, each with whether it is an exit.
const PREFIXES: [(&str, bool); 4] = [
    ("sys_enter", false),
    ("sys_exit", true),
    ("syscall_entry", false),
    ("syscall_exit", true),
];

pub(super) enum Role<'t> {
    Call(CallFields<'t>),
    Exec { pid: &'t Field, old_pid: &'t Field },
    Fork { child: &'t Field },
}

#[derive(Clone, Copy)]
pub(super) struct CallFields<'t> {
    pub(super) is_exit: bool,
    pub(super) call: Named<'t>,
    pub(super) result: Option<&'t Field>,
    /// Those of a raw entry, if the kernel also runs programs whose calls have other numbers.
    pub(super) arguments: Option<&'t Field>,
    pub(super) is_x86_64: bool,
}

/// How an event says which call it is about.
#[derive(Clone, Copy)]
pub(super) enum Named<'t> {
    ByField(&'t Field),
    ByEvent(usize),
    /// LTTng has no event for it. It says whether the program has 32 bits.
    Unknown(&'t Field, bool),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) enum Syscall {
    Number(i64),
    /// The number of a 32-bit program on a 64-bit kernel.
    Compat(i64),
    /// A position in the names that the scan's events have.
    Name(usize),
}

/// The names of calls on each machine of a scan.
pub(super) struct CallNames<'t> {
    /// By machine: the kernel's own table, and that of 32-bit programs.
    pub(super) tables: Vec<[SyscallNames; 2]>,
    /// Those that have events of their own, sorted.
    pub(super) of_events: Vec<&'t str>,
}

impl<'t> CallNames<'t> {
    pub(super) fn of(scan: &Scan<'t>) -> CallNames<'t> {
        let tables = |trace| [false, true].map(|compat| SyscallNames::of_programs(trace, compat));
        let formats = scan.known_formats().into_iter();
        let names = formats.filter_map(|format| split_name(format)?.1.strip_prefix('_'));
        CallNames {
            tables: scan.traces().iter().copied().map(tables).collect(),
            of_events: Vec::from_iter(BTreeSet::from_iter(names)),
        }
    }

    pub(super) fn name(&self, machine: usize, call: Syscall) -> String {
        match call {
            Syscall::Number(number) => self.tables[machine][0].name(number),
            Syscall::Compat(number) => self.tables[machine][1].name(number),
            Syscall::Name(position) => self.of_events[position].to_owned(),
        }
    }
}

/// Whether an event is the exit of a call, and the rest of its name. `None` for any other event.
pub(super) fn split_name(format: &Format) -> Option<(bool, &str)> {
    // LTTng has names of its own, and others again for 32-bit programs.
    let name = format.name().trim_start_matches("compat_");
    PREFIXES
        .iter()
        .find_map(|&(prefix, is_exit)| Some((is_exit, name.strip_prefix(prefix)?)))
}

impl<'t> Role<'t> {
    pub(super) fn of(format: &'t Format, trace: &Trace, names: &CallNames<'t>) -> Option<Role<'t>> {
        let number = |name| format.find_field(name).filter(|field| field.is_integer());
        if format.name() == "sched_process_exec" {
            return Some(Role::Exec {
                pid: number("pid")?,
                old_pid: number("old_pid")?,
            });
        }
        if format.name() == "sched_process_fork" {
            return Some(Role::Fork {
                child: number("child_pid")?,
            });
        }
        let (is_exit, rest) = split_name(format)?;
        let call = match rest.strip_prefix('_') {
            Some("unknown") if number("id").is_some() => {
                Named::Unknown(number("id")?, format.name().starts_with("compat_"))
            }
            Some(name) => Named::ByEvent(names.of_events.binary_search(&name).ok()?),
            None => Named::ByField(number("id").filter(|_| rest.is_empty())?),
        };
        let machine = trace.metadata().uname().map_or("", |uname| uname.machine());
        let has_two_tables =
            matches!(call, Named::ByField(_)) && ["x86_64", "aarch64"].contains(&machine);
        Some(Role::Call(CallFields {
            is_exit,
            call,
            result: number("ret"),
            arguments: format
                .find_field("args")
                .filter(|field| has_two_tables && field.size() == 48),
            is_x86_64: has_two_tables && machine == "x86_64",
        }))
    }
}
