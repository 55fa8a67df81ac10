//! Reduces events to the little that the model needs of them, while their payloads are in the cache.

use std::sync::Arc;

use super::Wants;
use super::interrupts::{Edge, Source};
use super::roles::{InterruptName, Role};
use super::span::{Context, Stack, TaskState};
use crate::analysis::machines::Machines;
use crate::analysis::names::Names;
use crate::analysis::roles::Roles;
use crate::base::strings::SOFTIRQS;
use crate::{Event, Field, Loss, Scan, TraceKind};

/// The flag of `clone` that makes a thread of the same process.
const CLONE_THREAD: u64 = 0x1_0000;

pub(super) struct Fact<'t> {
    pub(super) time: u64,
    pub(super) machine: u32,
    pub(super) cpu: u32,
    /// The task that was running, or -1.
    pub(super) pid: i32,
    pub(super) what: What<'t>,
}

/// A task as an event names it.
#[derive(Clone, Copy)]
pub(super) struct Named {
    pub(super) pid: i32,
    pub(super) priority: Option<i16>,
    pub(super) name: [u8; 16],
}

/// The kernel traces a `Waking` as soon as it has decided to wake a task, and the `Wakeup` once the task
/// is on a CPU's queue. The second may happen on that CPU.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WakeStep {
    Waking,
    Wakeup,
    New,
}

/// Which process a thread belongs to.
#[derive(Clone, Copy)]
pub(super) enum Process {
    Unknown,
    Id(i32),
    /// That of the task which made it.
    Parents,
}

pub(super) enum What<'t> {
    Switch(Switch<'t>),
    Wake(Wakening<'t>),
    Migration {
        pid: i32,
        from: u32,
        to: u32,
    },
    /// The task has run for this long since the kernel last counted.
    Runtime {
        task: Named,
        runtime: u64,
        vruntime: Option<u64>,
    },
    Priority {
        pid: i32,
        priority: i16,
    },
    Fork {
        child: i32,
        process: Process,
    },
    Exec {
        pid: i32,
        old_pid: i32,
    },
    Exit {
        pid: i32,
    },
    StateDump {
        task: Named,
        process: i32,
    },
    Interrupt(Edge),
    /// A gap begins at the fact's time.
    Loss(Loss<'t>),
}

pub(super) struct Switch<'t> {
    pub(super) prev: Named,
    pub(super) next: Named,
    /// What becomes of `prev`. `None` if it has exited.
    pub(super) state: Option<TaskState>,
    /// That of `prev`, or 0.
    pub(super) process: i32,
    pub(super) stack: Stack<'t>,
}

pub(super) struct Wakening<'t> {
    pub(super) step: WakeStep,
    pub(super) task: Named,
    /// For a waking, this is still the CPU that the task last ran on.
    pub(super) target: Option<u32>,
    /// `None` if the event has no flags.
    pub(super) context: Option<Context>,
    pub(super) stack: Stack<'t>,
}

/// The first 16 bytes, padded with NULs.
#[inline(always)]
pub(super) fn name_of(bytes: &[u8]) -> [u8; 16] {
    match bytes.first_chunk() {
        Some(whole) => *whole,
        None => std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)),
    }
}

pub(super) struct FactReader<'t> {
    /// Each with the field that has the running task's pid, where the event's own will not do.
    roles: Roles<(Role<'t>, Option<&'t Field>)>,
    machines: Machines,
    wants_stacks: bool,
}

impl<'t> FactReader<'t> {
    /// Also returns the scan of the events that it needs.
    pub(super) fn bind(
        scan: &Scan<'t>,
        wants: Wants,
        needs_runtimes: bool,
    ) -> (FactReader<'t>, Scan<'t>) {
        let is_wanted = |role: &Role<'_>| match role {
            Role::Runtime { vruntime, .. } => {
                needs_runtimes || wants.vruntimes && vruntime.is_some()
            }
            Role::Interrupt { .. } => wants.interrupts,
            _ => true,
        };
        let (roles, scan) = Roles::bind(scan, |format, trace| {
            let role = Role::of(format, trace).filter(is_wanted)?;
            // Within a pid namespace perf's samples have its pids, and only the payloads the kernel's.
            let pid = format.find_field("common_pid");
            Some((role, pid.filter(|_| trace.kind() == TraceKind::Perf)))
        });
        let reader = FactReader {
            roles,
            machines: Machines::of(&scan),
            wants_stacks: wants.stacks,
        };
        (reader, scan)
    }

    /// Gives `take` the gaps that have begun, and then the event's own fact unless it is too short.
    #[inline(always)]
    pub(super) fn read(
        &self,
        event: &Event<'t>,
        names: &mut Names,
        mut take: impl FnMut(Fact<'t>),
    ) {
        if event.follows_gap() {
            for loss in event.losses_begun() {
                take(self.fact_of_loss(loss));
            }
        }
        if let Some((role, pid_field)) = self.roles.of(event)
            && let Some(what) = self.what(event, role, names)
        {
            let pid = pid_field.and_then(|field| field.try_uint(event.payload()));
            take(Fact {
                time: event.timestamp(),
                machine: self.machines.number(event.trace()) as u32,
                cpu: event.cpu(),
                pid: pid.map_or(event.pid(), |pid| pid as i32),
                what,
            });
        }
    }

    #[cold]
    pub(super) fn fact_of_loss(&self, loss: &Loss<'t>) -> Fact<'t> {
        let first = || loss.trace().span().map_or(0, |span| *span.start());
        Fact {
            time: loss.start().unwrap_or_else(first),
            machine: self.machines.number(loss.trace()) as u32,
            cpu: loss.cpu(),
            pid: -1,
            what: What::Loss(*loss),
        }
    }

    #[inline(always)]
    fn what(&self, event: &Event<'t>, role: &Role<'t>, names: &mut Names) -> Option<What<'t>> {
        let payload = event.payload();
        let optional = |field: &Option<&Field>| field.and_then(|field| field.try_uint(payload));
        let stack = || match self.wants_stacks {
            true => event.call_chain().map(Arc::new),
            false => None,
        };
        Some(match role {
            Role::Switch { prev, next, state } => {
                let prev = prev.read(payload)?;
                let process = event.process_id().filter(|_| event.pid() == prev.pid);
                What::Switch(Switch {
                    prev,
                    next: next.read(payload)?,
                    state: state
                        .as_ref()
                        .map_or(Some(TaskState::Unknown), |state| state.read(payload)),
                    process: process.unwrap_or(0),
                    stack: stack(),
                })
            }
            Role::Wake { success, .. } if optional(success) == Some(0) => return None,
            Role::Wake {
                step, task, target, ..
            } => What::Wake(Wakening {
                step: *step,
                task: task.read(payload)?,
                target: optional(target)
                    .and_then(|cpu| u16::try_from(cpu).ok())
                    .map(u32::from),
                // Interrupts are off during a wakeup, so an event with flags has at least that one.
                context: (!event.flags().is_empty()).then(|| Context::of(event)),
                stack: stack(),
            }),
            Role::Runtime {
                task,
                runtime,
                vruntime,
            } => What::Runtime {
                task: task.read(payload)?,
                runtime: runtime.try_uint(payload)?,
                vruntime: optional(vruntime),
            },
            _ => return what_else(payload, role, names),
        })
    }
}

/// The rarer facts.
fn what_else<'t>(payload: &[u8], role: &Role<'t>, names: &mut Names) -> Option<What<'t>> {
    let int = |field: &Field| field.try_uint(payload).map(|number| number as i32);
    Some(match *role {
        Role::Migration { pid, from, to } => What::Migration {
            pid: int(pid)?,
            from: int(from)? as u32,
            to: int(to)? as u32,
        },
        Role::Priority { pid, priority } => What::Priority {
            pid: int(pid)?,
            priority: int(priority)? as i16,
        },
        Role::Fork {
            child,
            process,
            clone_flags,
        } => {
            let child = int(child)?;
            let process = match clone_flags.and_then(|field| field.try_uint(payload)) {
                Some(flags) if flags & CLONE_THREAD != 0 => Process::Parents,
                Some(_) => Process::Id(child),
                None => process.and_then(int).map_or(Process::Unknown, Process::Id),
            };
            What::Fork { child, process }
        }
        Role::Exec { pid, old_pid } => What::Exec {
            pid: int(pid)?,
            old_pid: int(old_pid)?,
        },
        Role::Exit { pid } => What::Exit { pid: int(pid)? },
        Role::StateDump { task, process } => What::StateDump {
            task: task.read(payload)?,
            process: int(process)?,
        },
        Role::Interrupt {
            source,
            begins,
            number,
            ref name,
        } => {
            let number = number.and_then(int).unwrap_or(0);
            let name = begins.then(|| match (name, SOFTIRQS.get(number as usize)) {
                (InterruptName::Field(field), _) => {
                    names.number(field.try_text(payload).unwrap_or_default())
                }
                (InterruptName::Fixed(name), _) | (InterruptName::OfSoftirq, Some(name)) => {
                    names.number(name.as_bytes())
                }
                (InterruptName::OfSoftirq, None) => names.number(number.to_string().as_bytes()),
            });
            // A softirq does not nest in another, so its exit needs no number.
            let number = if source == Source::Softirq { 0 } else { number };
            What::Interrupt(Edge {
                source,
                number,
                name,
            })
        }
        Role::Switch { .. } | Role::Wake { .. } | Role::Runtime { .. } => return None,
    })
}
