//! Gives Perfetto what it needs to find the thread states that the model finds.
//!
//! Perfetto starts a wait only at `sched_waking` and `task_newtask`, and only if the task has left its
//! CPU by then. It also believes that every switch is there.

use std::io::{self, Write};

use super::bundles::Found;
use super::packets::{Sequence, add_event, tid, write_packet};
use super::schema::{bundle, event, new_task, packet, task_state, waking};
use super::threads::{Birth, CLONE_THREAD, Sightings};
use crate::analysis::model::span::Wake;
use crate::analysis::model::{Model, Observer, WakeStep, Wants};
use crate::input::Spool;
use crate::output::export::protobuf::Message;
use crate::{Columns, Format, Result, Scan, Table, Task, TaskSpan, TaskState};

/// Beyond this size, packets wait in a temporary file until the model has ended.
const MOST_BYTES_IN_MEMORY: usize = 16 << 20;

/// It has no model if the scan cannot tell who ran.
pub(super) struct States<'t>(Option<Model<'t>>);

struct Supplement<'s> {
    recorded: &'s Sightings,
    has_wakings: bool,
    filtered_machines: &'s [usize],
    sightings: Sightings,
    /// By a task's id, how its last span ended.
    tasks: Vec<Option<Ending>>,
    unknown_times: Vec<(Task, u64, u64)>,
    packet: Message,
    spool: Result<Spool>,
}

#[derive(Clone, Copy)]
struct Ending {
    task: Task,
    time: u64,
    cpu: u32,
    is_exit: bool,
}

impl<'t> States<'t> {
    pub(super) fn new(scan: &Scan<'t>) -> Result<States<'t>> {
        if scan.selected_pids().is_some() || !scan.traces().iter().all(|trace| trace.has_cpus()) {
            return Ok(States(None));
        }
        let model = Model::new(scan, u64::MAX, Wants::default())?;
        Ok(States(model.tells_who_ran().then_some(model)))
    }

    /// Those that have only some of their switches. All their states come from the model.
    pub(super) fn filtered_machines(&self) -> Vec<usize> {
        Vec::from_iter(self.0.iter().flat_map(Model::filtered_machines))
    }

    /// Adds the model's tasks to those found. Returns the times of which Perfetto would claim too much.
    pub(super) fn write(&self, found: &mut Found, out: &mut dyn Write) -> Result<Table> {
        let columns = Columns::<(Task, u64, u64)>::new("not recorded")
            .small("pid", |(task, ..)| task.pid())
            .small("file", |(task, ..)| task.file())
            .timestamp("start", |(_, start, _)| *start)
            .duration("duration", |(_, start, end)| end - start);
        let Some(model) = &self.0 else {
            return Ok(columns.heading().clone());
        };
        let (filtered_machines, sightings) = (self.filtered_machines(), &mut found.sightings);
        let is_recorded = |format: &Format| {
            found
                .counts
                .get(&format.unique_id())
                .is_some_and(|&count| count > 0)
        };
        let mut formats = model.scan().known_formats().into_iter();
        let has_wakings =
            formats.any(|format| format.name() == "sched_waking" && is_recorded(format));
        let (mut supplement, _) = model.run(|| Supplement {
            recorded: sightings,
            has_wakings,
            filtered_machines: &filtered_machines,
            sightings: Sightings::default(),
            tasks: Vec::new(),
            unknown_times: Vec::new(),
            packet: Message::default(),
            spool: Ok(Spool::new(MOST_BYTES_IN_MEMORY)),
        })?;
        supplement.finish();
        io::copy(&mut supplement.spool?.finish()?.stream(), out)?;
        let (more, unknown_times) = (supplement.sightings, supplement.unknown_times);
        sightings.merge(more);
        Ok(columns.table(unknown_times))
    }
}

impl<'t> Observer<'t> for Supplement<'_> {
    #[inline]
    fn span(&mut self, span: &mut TaskSpan<'t>) {
        let task = span.task;
        if task.id() >= self.tasks.len() {
            self.tasks.resize(task.id() + 1, None);
        }
        let before = self.tasks[task.id()].replace(Ending {
            task,
            time: span.end,
            cpu: span.cpu,
            is_exit: span.state == TaskState::Running && !span.open_end,
        });
        if span.is_unrecorded && span.end > span.start {
            self.unknown_times.push((task, span.start, span.end));
        }
        let is_filtered = self.filtered_machines.contains(&task.file());
        match span.wake {
            _ if is_filtered => {
                // A run ends with the next state on its own CPU.
                let last_cpu = before
                    .filter(|_| span.state != TaskState::Running)
                    .map(|before| before.cpu);
                self.add_state(
                    &task,
                    span.start,
                    last_cpu.unwrap_or(span.cpu),
                    state_of(span),
                    span.priority(),
                )
            }
            // A waking that came before the task left its CPU. Perfetto takes this packet before a
            // switch of the same time.
            Some(wake) if wake.step == WakeStep::Waking && wake.time < span.start => {
                let time = span.end.min(span.start + 1);
                if time < span.end {
                    self.add_state(&task, time, span.cpu, task_state::RUNNABLE, span.priority());
                }
            }
            // A recording may start between a waking and its wakeup. Its own events stay as many.
            Some(wake) if wake.step == WakeStep::Wakeup && self.has_wakings => self.add_state(
                &task,
                span.start,
                span.cpu,
                task_state::RUNNABLE,
                span.priority(),
            ),
            Some(wake) if wake.step == WakeStep::Wakeup => self.add_waking(span, &wake),
            Some(wake) if wake.step == WakeStep::New => self.add_birth(&task, &wake),
            _ => {}
        }
    }

    fn introduce(&mut self, task: &Task, time: u64) {
        let key = (task.file(), task.pid());
        self.sightings
            .add_task(key, time, task.name_bytes(), task.process_id());
    }
}

impl Supplement<'_> {
    fn finish(&mut self) {
        for ending in std::mem::take(&mut self.tasks).into_iter().flatten() {
            self.introduce(&ending.task, ending.time);
            if ending.is_exit && self.filtered_machines.contains(&ending.task.file()) {
                self.add_state(
                    &ending.task,
                    ending.time,
                    ending.cpu,
                    task_state::DEAD,
                    None,
                );
            }
        }
    }

    fn add_packet(&mut self, task: &Task, fill: impl FnOnce(&mut Message)) {
        self.packet.0.clear();
        write_packet(task.file(), Sequence::Events, &mut self.packet, fill);
        if let Ok(spool) = &mut self.spool
            && let Err(error) = spool.append(&self.packet.0)
        {
            self.spool = Err(error);
        }
    }

    fn add_state(&mut self, task: &Task, time: u64, cpu: u32, state: u64, priority: Option<i32>) {
        self.add_packet(task, |packet| {
            packet.number(packet::TIMESTAMP, time);
            packet.nested(packet::TASK_STATE, |out| {
                out.number(task_state::CPU, cpu.into())
                    .text(task_state::NAME, task.name_bytes())
                    .number(task_state::TID, tid(task.pid()))
                    .number(task_state::STATE, state)
                    .number(task_state::PRIORITY, priority.unwrap_or(0) as u64);
            });
        });
    }

    fn add_event(
        &mut self,
        task: &Task,
        wake: &Wake,
        number: u32,
        fill: impl FnOnce(&mut Message),
    ) {
        self.add_packet(task, |packet| {
            packet.nested(packet::FTRACE_EVENTS, |bundle| {
                bundle.number(bundle::CPU, wake.cpu.into());
                add_event((wake.time, wake.pid), number, bundle, fill);
            });
        });
    }

    fn add_waking(&mut self, span: &TaskSpan<'_>, wake: &Wake) {
        // It would come after a switch of the same time, and then end a later sleep.
        if span.end == span.start {
            return;
        }
        self.add_event(&span.task, wake, event::SCHED_WAKING, |out| {
            out.text(waking::NAME, span.task.name_bytes())
                .number(waking::PID, tid(span.task.pid()))
                .number(waking::PRIORITY, span.priority().unwrap_or(0) as u64)
                .number(waking::TARGET_CPU, span.cpu.into());
        });
    }

    fn add_birth(&mut self, task: &Task, wake: &Wake) {
        let key = (task.file(), task.pid());
        if self.recorded.has_birth(key) {
            return;
        }
        let process = task.process_id().or(self.recorded.process(key));
        let is_thread = process.is_some_and(|process| process != task.pid());
        let birth = Birth {
            time: wake.time,
            parent: wake.pid,
            is_thread,
        };
        self.sightings.add_birth(key, birth);
        self.add_event(task, wake, event::TASK_NEWTASK, |out| {
            out.number(new_task::PID, tid(task.pid()))
                .text(new_task::NAME, task.name_bytes())
                .number(
                    new_task::CLONE_FLAGS,
                    if is_thread { CLONE_THREAD } else { 0 },
                );
        });
    }
}

/// Perfetto has no unknown state, so a slice beside the sleep says that.
fn state_of(span: &TaskSpan<'_>) -> u64 {
    match span.state {
        TaskState::Running => task_state::RUNNING,
        TaskState::Woken | TaskState::Preempted => task_state::RUNNABLE,
        TaskState::Uninterruptible => task_state::UNINTERRUPTIBLE,
        TaskState::Stopped | TaskState::Traced => task_state::STOPPED,
        _ => task_state::SLEEPING,
    }
}
