//! The scheduling events that a timeline reads, and the fields that it needs from each.

use super::span::TaskState;
use crate::{Field, FieldKind, Format, NameTable, Trace};

/// The fields that give a task's pid and name.
#[derive(Clone, Copy)]
pub(super) struct TaskFields<'t> {
    pub(super) pid: &'t Field,
    pub(super) name: &'t Field,
    priority: Option<&'t Field>,
}

impl<'t> TaskFields<'t> {
    fn find(format: &'t Format, pid: &str, name: &str) -> Option<TaskFields<'t>> {
        let priority = format
            .find_field(&pid.replace("pid", "prio"))
            .filter(|field| field.is_integer());
        let pid = format.find_field(pid)?;
        let name = format.find_field(name)?;
        (pid.is_integer() && name.kind() == FieldKind::Text).then_some(TaskFields {
            pid,
            name,
            priority,
        })
    }

    pub(super) fn priority(&self, payload: &[u8]) -> Option<i32> {
        Some(self.priority?.try_uint(payload)? as i32)
    }
}

/// What a format of the system `sched` means to a timeline.
pub(super) enum Role<'t> {
    Switch {
        prev: TaskFields<'t>,
        next: TaskFields<'t>,
        state: Option<&'t Field>,
        state_letters: Option<&'t NameTable>,
    },
    Wakeup {
        task: TaskFields<'t>,
        target: Option<&'t Field>,
        is_new: bool,
        is_waking: bool,
    },
    Runtime {
        task: TaskFields<'t>,
        vruntime: &'t Field,
    },
}

impl<'t> Role<'t> {
    /// Returns `None` for other formats, and for those that lack a field that is needed.
    pub(super) fn of(format: &'t Format, trace: &'t Trace) -> Option<Role<'t>> {
        if format.system() != "sched" {
            return None;
        }
        let number = |name| format.find_field(name).filter(|field| field.is_integer());
        match format.name() {
            "sched_switch" => {
                let state = number("prev_state");
                Some(Role::Switch {
                    prev: TaskFields::find(format, "prev_pid", "prev_comm")?,
                    next: TaskFields::find(format, "next_pid", "next_comm")?,
                    state,
                    state_letters: state.and_then(|field| trace.name_table(field)),
                })
            }
            name @ ("sched_waking" | "sched_wakeup" | "sched_wakeup_new") => Some(Role::Wakeup {
                task: TaskFields::find(format, "pid", "comm")?,
                target: number("target_cpu"),
                is_new: name == "sched_wakeup_new",
                is_waking: name == "sched_waking",
            }),
            "sched_stat_runtime" => Some(Role::Runtime {
                task: TaskFields::find(format, "pid", "comm")?,
                vruntime: number("vruntime")?,
            }),
            _ => None,
        }
    }
}

/// The letters of `prev_state`. If a value has several, the first in this list counts.
const STATE_LETTERS: [(&str, TaskState); 7] = [
    ("I", TaskState::Idle),
    ("N", TaskState::Idle),
    ("P", TaskState::Parked),
    ("t", TaskState::Traced),
    ("T", TaskState::Stopped),
    ("D", TaskState::Uninterruptible),
    ("S", TaskState::Sleeping),
];

/// The state that a value of `prev_state` stands for, or `None` for a task that has exited.
///
/// The bits have changed between kernels, apart from the two lowest. So this goes by the letters
/// that the event's print format gives them, if it has any.
pub(super) fn state_after_switch(value: u64, table: Option<&NameTable>) -> Option<TaskState> {
    let Some(table) = table else {
        return Some(match value {
            0 => TaskState::Preempted,
            1 => TaskState::Sleeping,
            2 => TaskState::Uninterruptible,
            _ => TaskState::Unknown,
        });
    };
    let letters = table.names(value);
    if matches!(letters[..], [] | ["R" | "R+"]) {
        return Some(TaskState::Preempted);
    }
    let has = |letter| letters.contains(&letter);
    if has("X") || has("Z") || has("x") {
        return None;
    }
    for (letter, state) in STATE_LETTERS {
        if has(letter) {
            return Some(state);
        }
    }
    Some(TaskState::Unknown)
}
