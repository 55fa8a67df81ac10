//! Reduces events to the little that the model needs of them, while their payloads are in the cache.
//!
//! Most events of a busy trace are switches and wakeups, and their facts cross from one core to another.
//! So those are small, and refer to a list for the tasks that they name.

use std::sync::Arc;

use super::Wants;
use super::interrupts::{Edge, Source};
#[cfg(feature = "serde")]
use super::packed;
use super::roles::{InterruptName, Role};
use super::span::{Context, Stack, TaskState};
use crate::analysis::machines::Machines;
use crate::analysis::names::Names;
use crate::analysis::roles::Roles;
use crate::base::strings::SOFTIRQS;
use crate::{Event, EventFlags, Field, Loss, Scan, TraceKind};

/// The flag of `clone` that makes a thread of the same process.
const CLONE_THREAD: u64 = 0x1_0000;
const RECENT_TASKS: usize = 8192;

/// A task as an event names it.
#[derive(Clone, Copy)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Named {
    pub(super) pid: i32,
    /// 0 if the event does not tell.
    pub(super) process: i32,
    pub(super) priority: Option<i16>,
    pub(super) name: [u8; 16],
}

/// The kernel traces a `Waking` as soon as it has decided to wake a task, and the `Wakeup` once the task
/// is on a CPU's queue. The second may happen on that CPU.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(crate) enum WakeStep {
    Waking,
    Wakeup,
    New,
}

/// Which process a thread belongs to.
#[derive(Clone, Copy)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) enum Process {
    Unknown,
    Id(i32),
    /// That of the task which made it.
    Parents,
}

/// An event in 32 bytes.
#[derive(Clone, Copy)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Fact {
    pub(super) time: u64,
    pub(super) machine: u32,
    pub(super) cpu: u32,
    /// The task that was running, or -1.
    pub(super) pid: i32,
    /// A position in the list of tasks, or in that of rarer facts. For the wakeup of a task that is not
    /// new, the list may have an earlier name and priority.
    first: u32,
    /// That of a switch's next task, or a wakeup's target.
    second: u32,
    kind: Kind,
    /// What a switch makes of its previous task. `None` if that has exited.
    #[cfg_attr(feature = "serde", serde(with = "packed::state"))]
    pub(super) state: Option<TaskState>,
    /// Of a wakeup.
    pub(super) step: WakeStep,
    #[cfg_attr(feature = "serde", serde(with = "packed::Flags"))]
    flags: EventFlags,
}

#[derive(Clone, Copy)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
enum Kind {
    Switch,
    Wake,
    Rarer,
}

/// The rest of a fact.
pub(super) enum What<'f, 't> {
    Switch(Switch<'f, 't>),
    Wake(&'f Named, &'f Stack<'t>),
    Rarer(&'f Rarer<'t>),
}

#[derive(Clone, Copy)]
pub(super) struct Switch<'f, 't> {
    pub(super) prev: &'f Named,
    pub(super) next: &'f Named,
    pub(super) stack: &'f Stack<'t>,
}

#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) enum Rarer<'t> {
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
    /// A request of this block device is complete.
    Completion(u32),
    // Serde numbers the others rightly only if those that it skips come last.
    #[cfg_attr(feature = "serde", serde(skip))]
    Interrupt(Edge),
    /// A gap begins at the fact's time.
    #[cfg_attr(feature = "serde", serde(skip))]
    Loss(Loss<'t>),
}

const NO_TARGET: u32 = u32::MAX;

/// The facts of some consecutive events.
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Facts<'t> {
    entries: Vec<Fact>,
    tasks: Vec<Named>,
    /// By the low bits of a pid, a position in `tasks` that may have it last.
    #[cfg_attr(feature = "serde", serde(skip, default = "no_recent_tasks"))]
    recent_tasks: Box<[u32; RECENT_TASKS]>,
    /// Each with the position of its entry.
    #[cfg_attr(feature = "serde", serde(skip))]
    stacks: Vec<(usize, Stack<'t>)>,
    rarer: Vec<Rarer<'t>>,
    /// Those of interrupts.
    #[cfg_attr(feature = "serde", serde(skip))]
    names: Names,
}

fn no_recent_tasks() -> Box<[u32; RECENT_TASKS]> {
    Box::new([0; RECENT_TASKS])
}

impl<'t> Facts<'t> {
    pub(super) fn new(names: &Names) -> Facts<'t> {
        Facts {
            entries: Vec::new(),
            tasks: Vec::new(),
            recent_tasks: no_recent_tasks(),
            stacks: Vec::new(),
            rarer: Vec::new(),
            names: names.clone(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// Gives each to `take`, and is empty afterwards.
    #[inline(always)]
    pub(super) fn drain(&mut self, mut take: impl FnMut(&Fact, What<'_, 't>)) {
        let mut stacks = &self.stacks[..];
        for (position, entry) in self.entries.iter().enumerate() {
            let (first, second) = (entry.first as usize, entry.second as usize);
            let mut stack = &None;
            if let [(owner, own), later @ ..] = stacks
                && *owner == position
            {
                (stack, stacks) = (own, later);
            }
            match entry.kind {
                Kind::Switch => {
                    let (prev, next) = (&self.tasks[first], &self.tasks[second]);
                    take(entry, What::Switch(Switch { prev, next, stack }));
                }
                Kind::Wake => take(entry, What::Wake(&self.tasks[first], stack)),
                Kind::Rarer => take(entry, What::Rarer(&self.rarer[first])),
            }
        }
        self.entries.clear();
        self.tasks.clear();
        self.stacks.clear();
        self.rarer.clear();
    }

    /// The position in the list that a pid had last.
    #[inline(always)]
    fn find_task(&self, pid: i32) -> Option<u32> {
        let position = self.recent_tasks[pid as usize % RECENT_TASKS];
        (self.tasks.get(position as usize)?.pid == pid).then_some(position)
    }

    /// The pid may be another task's from now on.
    fn forget_task(&mut self, pid: i32) {
        self.recent_tasks[pid as usize % RECENT_TASKS] = u32::MAX;
    }

    /// The task's position in the list.
    #[inline(always)]
    fn add_task(&mut self, task: Named) -> u32 {
        let recent = &mut self.recent_tasks[task.pid as usize % RECENT_TASKS];
        let is_same = |known: &Named| {
            (known.pid, known.priority, known.name) == (task.pid, task.priority, task.name)
                && (task.process == 0 || task.process == known.process)
        };
        if !self.tasks.get(*recent as usize).is_some_and(is_same) {
            *recent = self.tasks.len() as u32;
            self.tasks.push(task);
        }
        *recent
    }

    fn add_rarer(&mut self, place: Fact, rest: Rarer<'t>) {
        let first = self.rarer.len() as u32;
        self.entries.push(Fact { first, ..place });
        self.rarer.push(rest);
    }
}

impl Fact {
    #[inline(always)]
    fn at(time: u64, machine: usize, cpu: u32, pid: i32) -> Fact {
        Fact {
            time,
            machine: machine as u32,
            cpu,
            pid,
            first: 0,
            second: 0,
            kind: Kind::Rarer,
            state: None,
            step: WakeStep::Waking,
            flags: EventFlags::empty(),
        }
    }

    /// The CPU that a wakeup names. For a waking, that is still the one that the task last ran on.
    #[inline(always)]
    pub(super) fn target(&self) -> Option<u32> {
        (self.second != NO_TARGET).then_some(self.second)
    }

    /// That of a wakeup. Interrupts are off during one, so its flags are empty only if the input has none.
    #[inline(always)]
    pub(super) fn context(&self) -> Option<Context> {
        (!self.flags.is_empty()).then(|| Context::of_flags(self.flags, self.pid))
    }
}

/// The first 16 bytes, padded with NULs.
pub(super) fn name_of(bytes: &[u8]) -> [u8; 16] {
    let (mut name, length) = ([0; 16], bytes.len().min(16));
    name[..length].copy_from_slice(&bytes[..length]);
    name
}

pub(super) struct FactReader<'t> {
    /// Each with the field that has the running task's pid, where the event's own will not do.
    roles: Roles<(Role<'t>, Option<&'t Field>)>,
    machines: Machines,
    wants_stacks: bool,
    has_process_ids: bool,
    /// Otherwise a pid may mean several tasks.
    is_one_file: bool,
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
            Role::Interrupt { .. } | Role::Completion { .. } => wants.interrupts,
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
            is_one_file: scan.traces().len() == 1,
            has_process_ids: scan.traces().iter().any(|trace| trace.has_process_ids()),
        };
        (reader, scan)
    }

    /// Adds the gaps that have begun, and then the event's own fact. `None` if it has none, or is too short.
    #[inline(always)]
    pub(super) fn read(&self, event: &Event<'t>, facts: &mut Facts<'t>) -> Option<()> {
        if event.follows_gap() {
            self.add_losses(event.losses_begun(), facts);
        }
        let ((role, pid_field), payload) = (self.roles.of(event)?, event.payload());
        let pid = pid_field.and_then(|field| field.try_uint(payload));
        let machine = self.machines.number(event.trace());
        let place = Fact::at(
            event.timestamp(),
            machine,
            event.cpu(),
            pid.map_or(event.pid(), |pid| pid as i32),
        );
        let entry = match role {
            Role::Switch { prev, next, state } => {
                let mut prev = prev.read(payload)?;
                if self.has_process_ids && event.pid() == prev.pid {
                    prev.process = event.process_id().unwrap_or(0);
                }
                Fact {
                    kind: Kind::Switch,
                    first: facts.add_task(prev),
                    second: facts.add_task(next.read(payload)?),
                    state: state
                        .as_ref()
                        .map_or(Some(TaskState::Unknown), |state| state.read(payload)),
                    ..place
                }
            }
            Role::Wake {
                success: Some(success),
                ..
            } if success.read(payload) == Some(0) => return None,
            Role::Wake {
                step, task, target, ..
            } => {
                let target = target.and_then(|target| u16::try_from(target.read(payload)?).ok());
                Fact {
                    kind: Kind::Wake,
                    first: match facts.find_task(task.pid.read(payload)?) {
                        Some(known) if *step != WakeStep::New && self.is_one_file => known,
                        _ => facts.add_task(task.read(payload)?),
                    },
                    second: target.map_or(NO_TARGET, u32::from),
                    step: *step,
                    flags: event.flags(),
                    ..place
                }
            }
            _ => {
                let fact = read_rarer(payload, role, &mut facts.names)?;
                if let Rarer::Fork { child, .. } = fact {
                    facts.forget_task(child);
                }
                facts.add_rarer(place, fact);
                return Some(());
            }
        };
        if self.wants_stacks
            && let Some(chain) = event.call_chain()
        {
            facts
                .stacks
                .push((facts.entries.len(), Some(Arc::new(chain))));
        }
        if matches!(entry.kind, Kind::Switch) && entry.state.is_none() {
            facts.forget_task(facts.tasks[entry.first as usize].pid);
        }
        facts.entries.push(entry);
        Some(())
    }

    #[cold]
    pub(super) fn add_losses(&self, losses: &[Loss<'t>], facts: &mut Facts<'t>) {
        for loss in losses {
            let first = || loss.trace().span().map_or(0, |span| *span.start());
            let (time, machine) = (
                loss.start().unwrap_or_else(first),
                self.machines.number(loss.trace()),
            );
            let place = Fact::at(time, machine, loss.cpu(), -1);
            facts.add_rarer(place, Rarer::Loss(*loss));
        }
    }
}

#[inline(never)]
fn read_rarer<'t>(payload: &[u8], role: &Role<'t>, names: &mut Names) -> Option<Rarer<'t>> {
    let int = |field: &Field| field.try_uint(payload).map(|number| number as i32);
    Some(match *role {
        Role::Migration { pid, from, to } => Rarer::Migration {
            pid: int(pid)?,
            from: int(from)? as u32,
            to: int(to)? as u32,
        },
        Role::Priority { pid, priority } => Rarer::Priority {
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
            Rarer::Fork { child, process }
        }
        Role::Exec { pid, old_pid } => Rarer::Exec {
            pid: int(pid)?,
            old_pid: int(old_pid)?,
        },
        Role::Completion { device } => Rarer::Completion(int(device)? as u32),
        Role::Exit { pid } => Rarer::Exit { pid: int(pid)? },
        Role::StateDump { task, process } => Rarer::StateDump {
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
            Rarer::Interrupt(Edge {
                source,
                number,
                name,
            })
        }
        Role::Runtime {
            task,
            runtime,
            vruntime,
        } => Rarer::Runtime {
            task: task.read(payload)?,
            runtime: runtime.try_uint(payload)?,
            vruntime: vruntime.and_then(|field| field.try_uint(payload)),
        },
        Role::Switch { .. } | Role::Wake { .. } => return None,
    })
}
