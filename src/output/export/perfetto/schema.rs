//! The numbers of the fields of Perfetto's messages that the export uses.

pub(super) const TRACE_PACKET: u32 = 1;

pub(super) mod packet {
    pub(crate) const FTRACE_EVENTS: u32 = 1;
    pub(crate) const PROCESS_TREE: u32 = 2;
    pub(crate) const SEQUENCE_ID: u32 = 10;
    pub(crate) const INTERNED_DATA: u32 = 12;
    pub(crate) const SEQUENCE_FLAGS: u32 = 13;
    pub(crate) const SYSTEM_INFO: u32 = 45;
    pub(crate) const MACHINE_ID: u32 = 98;
    /// A value of the flags: interned data starts afresh.
    pub(crate) const STATE_CLEARED: u64 = 1;
}

pub(super) mod bundle {
    pub(crate) const CPU: u32 = 1;
    pub(crate) const EVENT: u32 = 2;
    pub(crate) const LOST_EVENTS: u32 = 3;
}

pub(super) mod event {
    pub(crate) const TIMESTAMP: u32 = 1;
    pub(crate) const PID: u32 = 2;
    pub(crate) const FLAGS: u32 = 5;
    pub(crate) const GENERIC: u32 = 327;
}

pub(super) mod generic {
    pub(crate) const EVENT_NAME: u32 = 1;
    pub(crate) const FIELD: u32 = 2;
    // Those of each field.
    pub(crate) const NAME: u32 = 1;
    pub(crate) const TEXT: u32 = 3;
    pub(crate) const SIGNED: u32 = 4;
    pub(crate) const UNSIGNED: u32 = 5;
}

pub(super) mod interned {
    pub(crate) const KERNEL_SYMBOL: u32 = 26;
    // Those of each symbol.
    pub(crate) const ID: u32 = 1;
    pub(crate) const TEXT: u32 = 2;
}

pub(super) mod process_tree {
    pub(crate) const THREAD: u32 = 2;
    // Those of each thread.
    pub(crate) const TID: u32 = 1;
    pub(crate) const NAME: u32 = 2;
    pub(crate) const TGID: u32 = 3;
}

pub(super) mod system_info {
    pub(crate) const UTSNAME: u32 = 1;
    // Those of the utsname.
    pub(crate) const SYSTEM: u32 = 1;
    pub(crate) const RELEASE: u32 = 3;
    pub(crate) const MACHINE: u32 = 4;
}

/// What Perfetto expects in a field.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Type {
    Number,
    Text,
    /// The id of an interned name.
    Symbol,
    TaskState,
}

/// An event that Perfetto has a message for: its name, the message's number in an event, and the
/// name, number and type of each field.
type Typed = (&'static str, u32, &'static [(&'static str, u32, Type)]);

use Type::{Number, Symbol, TaskState, Text};

const WAKEUP: &[(&str, u32, Type)] = &[
    ("comm", 1, Text),
    ("pid", 2, Number),
    ("prio", 3, Number),
    ("target_cpu", 5, Number),
];
const POWER: &[(&str, u32, Type)] = &[("state", 1, Number), ("cpu_id", 2, Number)];
const WORK: &[(&str, u32, Type)] = &[("work", 1, Number), ("function", 2, Symbol)];
const GRAPH_ENTRY: &[(&str, u32, Type)] = &[("depth", 1, Number), ("func", 2, Symbol)];

#[rustfmt::skip]
pub(super) const TYPED_EVENTS: &[Typed] = &[
    ("print", 3, &[("buf", 2, Text)]),
    ("sched_switch", 4, &[
        ("prev_comm", 1, Text), ("prev_pid", 2, Number), ("prev_prio", 3, Number),
        ("prev_state", 4, TaskState),
        ("next_comm", 5, Text), ("next_pid", 6, Number), ("next_prio", 7, Number),
    ]),
    ("sched_wakeup", 17, WAKEUP),
    ("sched_waking", 20, WAKEUP),
    ("sched_wakeup_new", 114, WAKEUP),
    ("sched_process_exit", 238, &[("comm", 1, Text), ("pid", 2, Number), ("prio", 4, Number)]),
    ("sched_process_free", 240, &[("comm", 1, Text), ("pid", 2, Number), ("prio", 3, Number)]),
    ("task_newtask", 235, &[
        ("pid", 1, Number), ("comm", 2, Text), ("clone_flags", 3, Number),
        ("oom_score_adj", 4, Number),
    ]),
    ("task_rename", 236, &[
        ("pid", 1, Number), ("oldcomm", 2, Text), ("newcomm", 3, Text), ("oom_score_adj", 4, Number),
    ]),
    ("irq_handler_entry", 36, &[("irq", 1, Number), ("name", 2, Text)]),
    ("irq_handler_exit", 37, &[("irq", 1, Number), ("ret", 2, Number)]),
    ("local_timer_entry", 559, &[("vector", 1, Number)]),
    ("local_timer_exit", 560, &[("vector", 1, Number)]),
    ("softirq_entry", 24, &[("vec", 1, Number)]),
    ("softirq_exit", 25, &[("vec", 1, Number)]),
    ("softirq_raise", 26, &[("vec", 1, Number)]),
    ("workqueue_execute_end", 57, WORK),
    ("workqueue_execute_start", 58, WORK),
    ("cpu_frequency", 11, POWER),
    ("cpu_idle", 13, POWER),
    ("funcgraph_entry", 437, GRAPH_ENTRY),
    ("fgraph_retaddr_entry", 437, GRAPH_ENTRY),
    ("funcgraph_exit", 438, &[
        ("calltime", 1, Number), ("depth", 2, Number), ("func", 3, Symbol), ("rettime", 5, Number),
    ]),
];

/// The bits of Linux 4.4, which Perfetto assumes if a trace does not name its kernel.
#[rustfmt::skip]
pub(super) const DEFAULT_STATE_BITS: [(&str, u64); 13] = [
    ("S", 1), ("D", 2), ("T", 4), ("t", 8), ("X", 0x10), ("Z", 0x20), ("x", 0x40), ("K", 0x80),
    ("W", 0x100), ("P", 0x200), ("N", 0x400), ("I", 0x402), ("R+", 0x800),
];
