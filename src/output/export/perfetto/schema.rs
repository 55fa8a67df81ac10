//! The numbers of the fields of Perfetto's messages that the export uses.

pub(super) const TRACE_PACKET: u32 = 1;

pub(super) mod packet {
    pub(crate) const FTRACE_EVENTS: u32 = 1;
    pub(crate) const PROCESS_TREE: u32 = 2;
    pub(crate) const TIMESTAMP: u32 = 8;
    pub(crate) const SEQUENCE_ID: u32 = 10;
    pub(crate) const TRACK_EVENT: u32 = 11;
    pub(crate) const INTERNED_DATA: u32 = 12;
    pub(crate) const SEQUENCE_FLAGS: u32 = 13;
    pub(crate) const SYSTEM_INFO: u32 = 45;
    pub(crate) const DEFAULTS: u32 = 59;
    pub(crate) const TRACK_DESCRIPTOR: u32 = 60;
    pub(crate) const PERF_SAMPLE: u32 = 66;
    pub(crate) const MACHINE_ID: u32 = 98;
    pub(crate) const TASK_STATE: u32 = 117;
    // A value of the flags: interned data starts afresh.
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
    pub(crate) const PRINT: u32 = 3;
    pub(crate) const SCHED_WAKING: u32 = 20;
    pub(crate) const TASK_NEWTASK: u32 = 235;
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

pub(super) mod waking {
    pub(crate) const NAME: u32 = 1;
    pub(crate) const PID: u32 = 2;
    pub(crate) const PRIORITY: u32 = 3;
    pub(crate) const TARGET_CPU: u32 = 5;
}

pub(super) mod new_task {
    pub(crate) const PID: u32 = 1;
    pub(crate) const NAME: u32 = 2;
    pub(crate) const CLONE_FLAGS: u32 = 3;
}

pub(super) mod task_state {
    pub(crate) const CPU: u32 = 1;
    pub(crate) const NAME: u32 = 2;
    pub(crate) const TID: u32 = 3;
    pub(crate) const STATE: u32 = 4;
    pub(crate) const PRIORITY: u32 = 5;
    // The values of the state.
    pub(crate) const RUNNABLE: u64 = 2;
    pub(crate) const RUNNING: u64 = 3;
    pub(crate) const SLEEPING: u64 = 4;
    pub(crate) const UNINTERRUPTIBLE: u64 = 5;
    pub(crate) const STOPPED: u64 = 6;
    pub(crate) const DEAD: u64 = 8;
}

pub(super) mod interned {
    pub(crate) const FUNCTION_NAME: u32 = 5;
    pub(crate) const FRAME: u32 = 6;
    pub(crate) const CALL_STACK: u32 = 7;
    pub(crate) const MAPPING_PATH: u32 = 17;
    pub(crate) const MAPPING: u32 = 19;
    pub(crate) const KERNEL_SYMBOL: u32 = 26;
    // Those of each entry.
    pub(crate) const ID: u32 = 1;
    pub(crate) const TEXT: u32 = 2;
    pub(crate) const FRAME_NAME: u32 = 2;
    pub(crate) const FRAME_MAPPING: u32 = 3;
    pub(crate) const STACK_FRAME: u32 = 2;
    pub(crate) const MAPPING_PATH_PART: u32 = 7;
}

pub(super) mod sample {
    pub(crate) const CPU: u32 = 1;
    pub(crate) const PID: u32 = 2;
    pub(crate) const TID: u32 = 3;
    pub(crate) const CALL_STACK: u32 = 4;
    pub(crate) const CPU_MODE: u32 = 5;
    pub(crate) const COUNT: u32 = 6;
    // The values of the mode.
    pub(crate) const IN_KERNEL: u64 = 1;
    pub(crate) const IN_USER: u64 = 2;
    // The way from a packet's defaults to the name of what is sampled.
    pub(crate) const DEFAULTS: u32 = 12;
    pub(crate) const TIMEBASE: u32 = 1;
    pub(crate) const TIMEBASE_NAME: u32 = 10;
}

pub(super) mod track {
    pub(crate) const ID: u32 = 1;
    pub(crate) const NAME: u32 = 2;
    pub(crate) const THREAD: u32 = 4;
    pub(crate) const PARENT: u32 = 5;
    // Those of the thread.
    pub(crate) const PID: u32 = 1;
    pub(crate) const TID: u32 = 2;
}

pub(super) mod slice {
    pub(crate) const ARGUMENT: u32 = 4;
    pub(crate) const EDGE: u32 = 9;
    pub(crate) const TRACK: u32 = 11;
    pub(crate) const NAME: u32 = 23;
    // The values of the edge.
    pub(crate) const BEGIN: u64 = 1;
    pub(crate) const END: u64 = 2;
}

pub(super) mod argument {
    pub(crate) const FLAG: u32 = 2;
    pub(crate) const UNSIGNED: u32 = 3;
    pub(crate) const SIGNED: u32 = 4;
    pub(crate) const REAL: u32 = 5;
    pub(crate) const TEXT: u32 = 6;
    pub(crate) const NAME: u32 = 10;
}

pub(super) mod process_tree {
    pub(crate) const PROCESS: u32 = 1;
    pub(crate) const THREAD: u32 = 2;
    // Those of each process.
    pub(crate) const PID: u32 = 1;
    pub(crate) const PARENT: u32 = 2;
    pub(crate) const COMMAND: u32 = 3;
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
    ("comm", waking::NAME, Text),
    ("pid", waking::PID, Number),
    ("prio", waking::PRIORITY, Number),
    ("target_cpu", waking::TARGET_CPU, Number),
];
const POWER: &[(&str, u32, Type)] = &[("state", 1, Number), ("cpu_id", 2, Number)];
const WORK: &[(&str, u32, Type)] = &[("work", 1, Number), ("function", 2, Symbol)];
const GRAPH_ENTRY: &[(&str, u32, Type)] = &[("depth", 1, Number), ("func", 2, Symbol)];

#[rustfmt::skip]
pub(super) const TYPED_EVENTS: &[Typed] = &[
    ("print", event::PRINT, &[("buf", 2, Text)]),
    ("sched_switch", 4, &[
        ("prev_comm", 1, Text), ("prev_pid", 2, Number), ("prev_prio", 3, Number),
        ("prev_state", 4, TaskState),
        ("next_comm", 5, Text), ("next_pid", 6, Number), ("next_prio", 7, Number),
    ]),
    ("sched_wakeup", 17, WAKEUP),
    ("sched_waking", event::SCHED_WAKING, WAKEUP),
    ("sched_wakeup_new", 114, WAKEUP),
    ("sched_process_exit", 238, &[("comm", 1, Text), ("pid", 2, Number), ("prio", 4, Number)]),
    ("sched_process_free", 240, &[("comm", 1, Text), ("pid", 2, Number), ("prio", 3, Number)]),
    ("task_newtask", event::TASK_NEWTASK, &[
        ("pid", new_task::PID, Number), ("comm", new_task::NAME, Text),
        ("clone_flags", new_task::CLONE_FLAGS, Number), ("oom_score_adj", 4, Number),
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
