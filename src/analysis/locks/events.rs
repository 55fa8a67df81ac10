//! The events that tell of waits for locks.

use crate::analysis::syscall_names::SyscallNames;
use crate::{Field, Format, Trace};

/// The flags of `contention_begin`.
const SPIN: u64 = 1;
const READ: u64 = 2;
const WRITE: u64 = 4;
const REAL_TIME: u64 = 8;
const PER_CPU: u64 = 16;
const MUTEX: u64 = 32;

/// The operations of `futex` that wait: WAIT, LOCK_PI, WAIT_BITSET, WAIT_REQUEUE_PI and LOCK_PI2.
const WAITING_OPERATIONS: [u64; 5] = [0, 6, 9, 11, 13];
const LOCKING_OPERATIONS: [u64; 2] = [6, 13];
/// The higher bits are flags.
const OPERATION_BITS: u64 = 0x7f;

/// The kinds have the names that `perf lock` gives them.
pub(super) const KINDS: [&str; 14] = [
    "futex",
    "mutex",
    "spinlock",
    "semaphore",
    "rtmutex",
    "rwlock:R",
    "rwlock:W",
    "rwsem:R",
    "rwsem:W",
    "rwlock-rt:R",
    "rwlock-rt:W",
    "pcpu-sem:R",
    "pcpu-sem:W",
    "other",
];

/// A position in [`KINDS`].
pub(super) type Kind = u8;
pub(super) const FUTEX: Kind = 0;

/// A text trace has their names.
#[inline]
pub(super) fn flags_in(field: &Field, payload: &[u8]) -> Option<u64> {
    if field.is_integer() {
        return field.try_uint(payload);
    }
    let bit = |name: &[u8]| match name {
        b"SPIN" => SPIN,
        b"READ" => READ,
        b"WRITE" => WRITE,
        b"RT" => REAL_TIME,
        b"PERCPU" => PER_CPU,
        b"MUTEX" => MUTEX,
        _ => 0,
    };
    Some(
        field
            .try_text(payload)?
            .split(|&byte| byte == b'|')
            .fold(0, |flags, name| flags | bit(name)),
    )
}

#[inline]
pub(super) fn kind_of(flags: u64) -> Kind {
    const SINGLE: [u64; 4] = [MUTEX, SPIN, 0, REAL_TIME];
    const SHARED: [u64; 4] = [SPIN, 0, REAL_TIME, PER_CPU];
    // A mutex spins before it sleeps.
    let flags = if flags & MUTEX != 0 { MUTEX } else { flags };
    let shared = SHARED
        .iter()
        .flat_map(|family| [family | READ, family | WRITE]);
    let position = SINGLE
        .into_iter()
        .chain(shared)
        .position(|known| known == flags);
    position.map_or(KINDS.len() - 1, |position| position + 1) as Kind
}

/// Whether a task that waits for such a lock stays on its CPU.
pub(super) fn spins(kind: Kind) -> bool {
    matches!(KINDS[kind as usize], "spinlock" | "rwlock:R" | "rwlock:W")
}

pub(super) fn waits(operation: u64) -> bool {
    WAITING_OPERATIONS.contains(&(operation & OPERATION_BITS))
}

/// Whether a waiting call is for a lock, and not for work or for a thread's end. The locks of C libraries, Rust and Go
/// expect the value 2, which says that they are held and have waiters.
pub(super) fn is_for_lock(operation: u64, expected: Option<u64>) -> bool {
    LOCKING_OPERATIONS.contains(&(operation & OPERATION_BITS))
        || expected.is_some_and(|value| value as u32 == 2)
}

/// Which events a wait is known from. Both families of system calls may tell of the same one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Family {
    Contention,
    NamedCalls,
    RawCalls,
}

pub(super) enum Role<'t> {
    Begin {
        lock: &'t Field,
        flags: &'t Field,
    },
    End {
        lock: &'t Field,
        result: Option<&'t Field>,
    },
    Entry {
        address: &'t Field,
        operation: &'t Field,
        expected: Option<&'t Field>,
    },
    Exit {
        result: Option<&'t Field>,
    },
    RawEntry {
        call: RawCall<'t>,
        arguments: &'t Field,
    },
    RawExit {
        call: RawCall<'t>,
        result: Option<&'t Field>,
    },
    /// `sched_wakeup` may happen on the woken task's CPU, so it counts only where `sched_waking` is missing.
    Wake {
        pid: &'t Field,
        is_waking: bool,
    },
}

pub(super) struct RawCall<'t> {
    id: &'t Field,
    /// Those of `futex` and of `futex_time64`.
    numbers: Vec<u64>,
}

impl RawCall<'_> {
    #[inline]
    pub(super) fn is_futex(&self, payload: &[u8]) -> bool {
        self.id
            .try_uint(payload)
            .is_some_and(|id| self.numbers.contains(&id))
    }
}

impl<'t> Role<'t> {
    pub(super) fn of(format: &'t Format, trace: &Trace) -> Option<Role<'t>> {
        let number = |name| format.find_field(name).filter(|field| field.is_integer());
        let raw_call = || {
            let names = SyscallNames::of(trace);
            let numbers = ["futex", "futex_time64"]
                .into_iter()
                .filter_map(|name| names.number(name));
            Some(RawCall {
                id: number("id")?,
                numbers: numbers.collect(),
            })
        };
        let name = format.name().trim_start_matches("compat_");
        Some(
            match name.trim_end_matches("_time32").trim_end_matches("_time64") {
                "contention_begin" => Role::Begin {
                    lock: format.find_field("lock_addr")?,
                    flags: format.find_field("flags")?,
                },
                "contention_end" => Role::End {
                    lock: format.find_field("lock_addr")?,
                    result: number("ret"),
                },
                "sys_enter_futex" | "syscall_entry_futex" => Role::Entry {
                    address: number("uaddr")?,
                    operation: format.find_field("op")?,
                    expected: format.find_field("val"),
                },
                "sys_exit_futex" | "syscall_exit_futex" => Role::Exit {
                    result: number("ret"),
                },
                "sys_enter" => Role::RawEntry {
                    call: raw_call()?,
                    arguments: format.find_field("args")?,
                },
                "sys_exit" => Role::RawExit {
                    call: raw_call()?,
                    result: number("ret"),
                },
                "sched_waking" | "sched_wakeup" => Role::Wake {
                    pid: number("pid").or(number("tid"))?,
                    is_waking: name == "sched_waking",
                },
                _ => return None,
            },
        )
    }
}
