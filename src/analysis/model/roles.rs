//! The events that the model reads, and the fields that it needs from each.

use super::activity::vector_of;
use super::facts::{Named, WakeStep, name_of};
use super::interrupts::Source;
use super::span::{STATE_LETTERS, TaskState};
use crate::{Field, FieldKind, Format, NameTable, Trace};

/// The values of `prev_state` that are 0 or a single bit, which nearly all are.
const PLAIN_STATES: usize = u64::BITS as usize + 1;

/// An offset beyond any payload.
const NOT_PLAIN: usize = usize::MAX / 2;

/// A field of `SIZE` bytes. Nearly always it has a fixed place and is little-endian, and then it is read
/// without a look at its description.
#[derive(Clone, Copy)]
pub(super) struct Quick<'t, const SIZE: usize> {
    field: &'t Field,
    offset: usize,
}

impl<'t, const SIZE: usize> Quick<'t, SIZE> {
    fn new(field: &'t Field, trace: &Trace) -> Self {
        let is_in_order = field.is_text() || !trace.abi().is_big_endian();
        let is_plain = field.is_fixed() && field.size() == SIZE && is_in_order;
        Quick {
            field,
            offset: if is_plain {
                field.offset().min(NOT_PLAIN)
            } else {
                NOT_PLAIN
            },
        }
    }

    #[inline(always)]
    fn plain(&self, payload: &[u8]) -> Option<[u8; SIZE]> {
        payload
            .get(self.offset..self.offset + SIZE)?
            .try_into()
            .ok()
    }
}

impl Quick<'_, 4> {
    #[inline(always)]
    pub(super) fn read(&self, payload: &[u8]) -> Option<i32> {
        match self.plain(payload) {
            Some(bytes) => Some(i32::from_le_bytes(bytes)),
            None => read_slowly(self.field, payload).map(|number| number as i32),
        }
    }
}

#[inline(never)]
fn read_slowly(field: &Field, payload: &[u8]) -> Option<u64> {
    field.try_uint(payload)
}

#[inline(never)]
fn read_name_slowly(field: &Field, payload: &[u8]) -> Option<u128> {
    Some(u128::from_ne_bytes(name_of(field.try_bytes(payload)?)))
}

/// The fields that give a task's pid, name and priority.
#[derive(Clone, Copy)]
pub(super) struct TaskFields<'t> {
    pub(super) pid: Quick<'t, 4>,
    name: Quick<'t, 16>,
    priority: Option<Quick<'t, 4>>,
}

impl<'t> TaskFields<'t> {
    /// The fields are called `prefix` and then `pid`, `comm` and `prio`.
    fn find(format: &'t Format, trace: &Trace, prefix: &str) -> Option<TaskFields<'t>> {
        let [pid, name, priority] = ["pid", "comm", "prio"].map(|name| format!("{prefix}{name}"));
        TaskFields::named(format, trace, [&pid, &name, &priority])
    }

    fn named(
        format: &'t Format,
        trace: &Trace,
        [pid, name, priority]: [&str; 3],
    ) -> Option<TaskFields<'t>> {
        let name = format
            .find_field(name)
            .filter(|field| field.kind() == FieldKind::Text)?;
        Some(TaskFields {
            pid: Quick::new(integer(format, pid)?, trace),
            name: Quick::new(name, trace),
            priority: integer(format, priority).map(|field| Quick::new(field, trace)),
        })
    }

    #[inline(always)]
    pub(super) fn read(&self, payload: &[u8]) -> Option<Named> {
        let name = self.name.plain(payload).map(u128::from_ne_bytes);
        Some(Named {
            pid: self.pid.read(payload)?,
            process: 0,
            priority: self
                .priority
                .and_then(|field| Some(field.read(payload)? as i16)),
            name: name
                .or_else(|| read_name_slowly(self.name.field, payload))?
                .to_ne_bytes(),
        })
    }
}

/// Reads `prev_state`.
pub(super) struct StateField<'t> {
    field: &'t Field,
    letters: Option<&'t NameTable>,
    /// By the number of trailing zeros.
    plain: [Option<TaskState>; PLAIN_STATES],
}

impl<'t> StateField<'t> {
    fn new(field: &'t Field, trace: &'t Trace) -> StateField<'t> {
        let letters = trace.name_table(field);
        let value = |bit: usize| 1u64.checked_shl(bit as u32).unwrap_or(0);
        StateField {
            field,
            letters,
            plain: std::array::from_fn(|bit| state_after_switch(value(bit), letters)),
        }
    }

    /// `None` for a task that has exited.
    #[inline(always)]
    pub(super) fn read(&self, payload: &[u8]) -> Option<TaskState> {
        match self.field.try_uint(payload) {
            Some(value) if value & value.wrapping_sub(1) == 0 => {
                self.plain[value.trailing_zeros() as usize]
            }
            Some(value) => state_after_switch(value, self.letters),
            None => Some(TaskState::Unknown),
        }
    }
}

/// What a format means to the model.
#[repr(u8)]
pub(super) enum Role<'t> {
    Switch {
        prev: TaskFields<'t>,
        next: TaskFields<'t>,
        state: Option<StateField<'t>>,
    },
    Wake {
        step: WakeStep,
        task: TaskFields<'t>,
        target: Option<Quick<'t, 4>>,
        /// Old kernels record wakeups that fail too.
        success: Option<Quick<'t, 4>>,
    },
    Migration {
        pid: &'t Field,
        from: &'t Field,
        to: &'t Field,
    },
    Runtime {
        task: TaskFields<'t>,
        runtime: &'t Field,
        vruntime: Option<&'t Field>,
    },
    Priority {
        pid: &'t Field,
        priority: &'t Field,
    },
    Fork {
        child: &'t Field,
        process: Option<&'t Field>,
        clone_flags: Option<&'t Field>,
    },
    Exec {
        pid: &'t Field,
        old_pid: &'t Field,
    },
    Exit {
        pid: &'t Field,
    },
    /// LTTng lists all threads when it starts.
    StateDump {
        task: TaskFields<'t>,
        process: &'t Field,
    },
    Completion {
        device: &'t Field,
    },
    Interrupt {
        source: Source,
        begins: bool,
        number: Option<&'t Field>,
        name: InterruptName<'t>,
    },
}

pub(super) enum InterruptName<'t> {
    Field(&'t Field),
    Fixed(&'t str),
    OfSoftirq,
}

fn integer<'t>(format: &'t Format, name: &str) -> Option<&'t Field> {
    format.find_field(name).filter(|field| field.is_integer())
}

impl<'t> Role<'t> {
    /// Returns `None` for other formats, and for those that lack a field that is needed.
    pub(super) fn of(format: &'t Format, trace: &'t Trace) -> Option<Role<'t>> {
        let number = |name| integer(format, name);
        let wake = |step| {
            Some(Role::Wake {
                step,
                task: TaskFields::find(format, trace, "")?,
                target: number("target_cpu").map(|field| Quick::new(field, trace)),
                success: number("success").map(|field| Quick::new(field, trace)),
            })
        };
        // A text does not name the system of every event.
        Some(match (format.system(), format.name()) {
            ("sched", "sched_switch") => Role::Switch {
                prev: TaskFields::find(format, trace, "prev_")?,
                next: TaskFields::find(format, trace, "next_")?,
                state: number("prev_state").map(|field| StateField::new(field, trace)),
            },
            ("sched", "sched_waking") => wake(WakeStep::Waking)?,
            ("sched", "sched_wakeup") => wake(WakeStep::Wakeup)?,
            ("sched", "sched_wakeup_new") => wake(WakeStep::New)?,
            (_, "sched_migrate_task") => Role::Migration {
                pid: number("pid")?,
                from: number("orig_cpu")?,
                to: number("dest_cpu")?,
            },
            ("sched", "sched_stat_runtime") => Role::Runtime {
                task: TaskFields::find(format, trace, "")?,
                runtime: number("runtime")?,
                vruntime: number("vruntime"),
            },
            (_, "sched_pi_setprio") => Role::Priority {
                pid: number("pid")?,
                priority: number("newprio")?,
            },
            (_, "sched_process_fork") => Role::Fork {
                child: number("child_pid")?,
                process: number("child_tgid"),
                clone_flags: None,
            },
            (_, "task_newtask") => Role::Fork {
                child: number("pid")?,
                process: None,
                clone_flags: number("clone_flags"),
            },
            (_, "sched_process_exec") => Role::Exec {
                pid: number("pid")?,
                old_pid: number("old_pid")?,
            },
            (_, "sched_process_exit") => Role::Exit {
                pid: number("pid")?,
            },
            (_, "lttng_statedump_process_state") => Role::StateDump {
                task: TaskFields::named(format, trace, ["tid", "name", ""])?,
                process: number("pid")?,
            },
            (_, "block_rq_complete") => Role::Completion {
                device: number("dev")?,
            },
            _ => return Role::of_interrupt(format),
        })
    }

    fn of_interrupt(format: &'t Format) -> Option<Role<'t>> {
        let role = |source, number, name| Role::Interrupt {
            source,
            begins: format.name().ends_with("_entry"),
            number: integer(format, number),
            name,
        };
        Some(match format.name() {
            "irq_handler_entry" => role(
                Source::Device,
                "irq",
                InterruptName::Field(format.find_field("name")?),
            ),
            "irq_handler_exit" => role(Source::Device, "irq", InterruptName::Fixed("")),
            "softirq_entry" | "softirq_exit" => {
                role(Source::Softirq, "vec", InterruptName::OfSoftirq)
            }
            "hrtimer_expire_entry" | "hrtimer_expire_exit" => {
                role(Source::Timer, "", InterruptName::Fixed("hrtimer"))
            }
            name if name.ends_with("_entry") || name.ends_with("_exit") => role(
                Source::Vector,
                "vector",
                InterruptName::Fixed(vector_of(format)?.0),
            ),
            _ => return None,
        })
    }
}

/// The state that a value of `prev_state` stands for, or `None` for a task that has exited.
///
/// The bits have changed between kernels, apart from the two lowest. So this goes by the letters
/// that the event's print format gives them, if it has any.
fn state_after_switch(value: u64, table: Option<&NameTable>) -> Option<TaskState> {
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
