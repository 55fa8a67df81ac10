//! The state machine that turns scheduling events into spans.

use std::sync::Arc;

use super::roles::grown_to;
use super::span::{Stack, Task, TaskSpan, TaskState, TimelineItem};
use crate::description::{Field, FieldKind};
use crate::event::Event;
use crate::format::Format;
use crate::loss::Loss;
use crate::render::NameTable;
use crate::trace::Trace;
use foldhash::HashMap;

/// The fields that give a task's pid and name.
#[derive(Clone, Copy)]
pub(super) struct Naming<'t>(&'t Field, &'t Field);

pub(super) enum Role<'t> {
    Switch {
        prev: Naming<'t>,
        next: Naming<'t>,
        state: Option<&'t Field>,
        states: Option<&'t NameTable>,
    },
    Wakeup {
        task: Naming<'t>,
        target: Option<&'t Field>,
        is_new: bool,
    },
    Runtime {
        task: Naming<'t>,
        vruntime: &'t Field,
    },
}

impl<'t> Role<'t> {
    pub(super) fn of(format: &'t Format, trace: &'t Trace) -> Option<Role<'t>> {
        let number = |name| format.find(name).filter(|field| field.is_integer());
        let naming = |pid, name| {
            Some(Naming(
                number(pid)?,
                format
                    .find(name)
                    .filter(|field| field.kind() == FieldKind::Text)?,
            ))
        };
        Some(match format.name() {
            _ if format.system() != "sched" => return None,
            "sched_switch" => {
                let (prev, next, state) = (
                    naming("prev_pid", "prev_comm")?,
                    naming("next_pid", "next_comm")?,
                    number("prev_state"),
                );
                Role::Switch {
                    prev,
                    next,
                    state,
                    states: state.and_then(|field| trace.name_table(field)),
                }
            }
            name @ ("sched_waking" | "sched_wakeup" | "sched_wakeup_new") => Role::Wakeup {
                task: naming("pid", "comm")?,
                target: number("target_cpu"),
                is_new: name == "sched_wakeup_new",
            },
            "sched_stat_runtime" => Role::Runtime {
                task: naming("pid", "comm")?,
                vruntime: number("vruntime")?,
            },
            _ => return None,
        })
    }
}

/// `None` for a task that has exited. Only the letters are stable across kernels, and the two lowest bits.
fn state_after_switch(value: u64, table: Option<&NameTable>) -> Option<TaskState> {
    let Some(letters) = table.map(|table| table.names(value)) else {
        return Some(
            *[
                TaskState::Preempted,
                TaskState::Sleeping,
                TaskState::Uninterruptible,
            ]
            .get(value as usize)
            .unwrap_or(&TaskState::Unknown),
        );
    };
    let has = |letter| letters.contains(&letter);
    if has("X") || has("Z") || has("x") {
        return None;
    }
    let known = [
        ("I", TaskState::Idle),
        ("N", TaskState::Idle),
        ("P", TaskState::Parked),
        ("t", TaskState::Traced),
        ("T", TaskState::Stopped),
        ("D", TaskState::Uninterruptible),
        ("S", TaskState::Sleeping),
    ];
    let otherwise = if letters.is_empty() {
        TaskState::Preempted
    } else {
        TaskState::Unknown
    };
    Some(
        known
            .into_iter()
            .find(|(letter, _)| has(letter))
            .map_or(otherwise, |(_, state)| state),
    )
}

struct Thread<'t> {
    /// Its task is always current; the rest only while `is_known`.
    span: TaskSpan<'t>,
    is_known: bool,
    /// Whether the span began without a known state before it.
    is_first: bool,
    is_watched: bool,
    vruntime: Option<u64>,
}

#[derive(Default)]
struct Cpu {
    /// Whether anything has shown what runs here. If so, `running` is `None` for the idle task.
    is_known: bool,
    running: Option<usize>,
    /// Whether a gap of unknown end has begun.
    is_untraced: bool,
}

#[derive(Default)]
pub(super) struct Tracker<'t> {
    threads: Vec<Thread<'t>>,
    free_slots: Vec<usize>,
    by_pid: HashMap<i32, usize>,
    /// Includes every thread that is known and off a CPU, so that a loss need not visit the others.
    watched: Vec<usize>,
    cpus: Vec<Cpu>,
    states: HashMap<(u64, u64), Option<TaskState>>,
    task_count: u32,
    untraced_cpus: usize,
    /// The latest end of any gap.
    traced_since: u64,
    pub(super) now: u64,
    pub(super) has_switches: bool,
}

/// Takes what a tracker finds. Spans are lent, because moving them would cost more than finding them.
pub(super) trait Observer<'t> {
    fn span(&mut self, span: &mut TaskSpan<'t>);

    /// Anything but a span.
    fn instant(&mut self, _item: TimelineItem<'t>) {}
}

impl<'t, F: FnMut(&mut TaskSpan<'t>)> Observer<'t> for F {
    #[inline(always)]
    fn span(&mut self, span: &mut TaskSpan<'t>) {
        self(span);
    }
}

impl<'t> Tracker<'t> {
    #[inline]
    pub(super) fn observe(
        &mut self,
        event: &Event<'t>,
        role: &Role<'t>,
        emit: &mut impl Observer<'t>,
    ) -> Option<()> {
        let (payload, cpu) = (event.payload(), event.cpu());
        self.now = self.now.max(event.timestamp());
        if std::mem::take(&mut grown_to(&mut self.cpus, cpu).is_untraced) {
            (self.untraced_cpus, self.traced_since) =
                (self.untraced_cpus - 1, self.traced_since.max(self.now));
        }
        if !self.cpus[cpu as usize].is_known
            && event.pid() >= 0
            && !matches!(role, Role::Switch { .. })
        {
            self.notice_running(event, emit);
        }
        let stack = || event.call_chain().map(Arc::new);
        match role {
            Role::Switch {
                prev,
                next,
                state,
                states,
            } => {
                let state = match state.and_then(|field| Some((field.owner, field.bits(payload)?)))
                {
                    Some(key) => *self
                        .states
                        .entry(key)
                        .or_insert_with(|| state_after_switch(key.1, *states)),
                    None => Some(TaskState::Unknown),
                };
                let (prev, next) = (self.named(*prev, payload)?, self.named(*next, payload)?);
                self.switch(cpu, prev, state, next, stack(), emit);
            }
            Role::Wakeup {
                task,
                target,
                is_new,
            } => {
                // The exit of the pid's last owner may not have been recorded.
                let earlier = is_new
                    .then(|| self.by_pid.get(&(task.0.bits(payload)? as i32)).copied())
                    .flatten();
                if let Some(slot) = earlier.filter(|&slot| {
                    !self.is_in(slot, TaskState::Running) && !self.is_in(slot, TaskState::Woken)
                }) {
                    self.end(slot, self.now, true, emit);
                    self.retire(slot);
                }
                let slot = self.named(*task, payload)??;
                let target = target
                    .and_then(|field| field.bits(payload))
                    .map_or(cpu, |target| target as u32);
                self.wake(slot, event.pid(), target, *is_new, stack, emit);
            }
            Role::Runtime { task, vruntime } => {
                let (vruntime, slot) = (vruntime.bits(payload)?, self.named(*task, payload)??);
                self.threads[slot].vruntime = Some(vruntime);
                emit.instant(TimelineItem::Vruntime {
                    task: self.threads[slot].span.task,
                    timestamp: self.now,
                    vruntime,
                });
            }
        }
        Some(())
    }

    /// The outer `None` is a payload that is too short, and the inner the idle task.
    #[inline(always)]
    fn named(&mut self, Naming(pid, name): Naming<'t>, payload: &[u8]) -> Option<Option<usize>> {
        Some(self.slot(pid.bits(payload)? as i32, name.bytes(payload)?))
    }

    #[inline(always)]
    fn slot(&mut self, pid: i32, name: &[u8]) -> Option<usize> {
        if pid <= 0 {
            return None;
        }
        let slot = self
            .by_pid
            .get(&pid)
            .copied()
            .unwrap_or_else(|| self.admit(pid));
        self.threads[slot].span.task.name = name
            .first_chunk()
            .copied()
            .unwrap_or_else(|| std::array::from_fn(|at| name.get(at).copied().unwrap_or(0)));
        Some(slot)
    }

    #[cold]
    fn admit(&mut self, pid: i32) -> usize {
        let task = Task {
            id: self.task_count,
            pid,
            name: [0; 16],
        };
        self.task_count += 1;
        let thread = Thread {
            span: blank_span(task),
            is_known: false,
            is_first: true,
            is_watched: false,
            vruntime: None,
        };
        let slot = self.free_slots.pop().unwrap_or(self.threads.len());
        match self.threads.get_mut(slot) {
            Some(old) => {
                *old = Thread {
                    is_watched: old.is_watched,
                    ..thread
                }
            }
            None => self.threads.push(thread),
        }
        self.by_pid.insert(pid, slot);
        slot
    }

    fn retire(&mut self, slot: usize) {
        self.by_pid.remove(&self.threads[slot].span.task.pid);
        self.free_slots.push(slot);
    }

    #[inline]
    fn is_in(&self, slot: usize, state: TaskState) -> bool {
        self.threads[slot].is_known && self.threads[slot].span.state == state
    }

    /// Ends a thread's span, if it has one, and leaves its state unknown.
    #[inline(always)]
    fn end(&mut self, slot: usize, time: u64, is_open: bool, emit: &mut impl Observer<'t>) {
        let thread = &mut self.threads[slot];
        thread.is_first = !std::mem::take(&mut thread.is_known);
        if thread.is_first {
            return;
        }
        let span = &mut thread.span;
        (span.end, span.open_end) = (time.max(span.start), is_open);
        if span.state == TaskState::Running {
            self.cpus[span.cpu as usize].running = None;
        } else {
            span.open_end |= self.untraced_cpus > 0 || span.start < self.traced_since;
        }
        if span.end > span.start || !span.is_open() {
            emit.span(span);
        }
        (span.open_start, span.waker, span.vruntime_difference) = (false, None, None);
        (span.off_stack, span.on_stack, span.wakeup_stack) = (None, None, None);
    }

    /// The thread has no span at this point.
    #[inline(always)]
    fn begin(
        &mut self,
        slot: usize,
        state: TaskState,
        cpu: u32,
        emit: &mut impl Observer<'t>,
    ) -> &mut TaskSpan<'t> {
        let thread = &mut self.threads[slot];
        (
            thread.is_known,
            thread.span.state,
            thread.span.cpu,
            thread.span.start,
        ) = (true, state, cpu, self.now);
        if state == TaskState::Running {
            self.cpus[cpu as usize].running = Some(slot);
        } else if !std::mem::replace(&mut thread.is_watched, true) {
            self.watched.push(slot);
        }
        if state.is_waiting() {
            emit.instant(TimelineItem::Runnable {
                task: thread.span.task,
                timestamp: self.now,
            });
        }
        &mut thread.span
    }

    /// Before a CPU's first switch, any event shows who runs there, though not since when.
    #[cold]
    fn notice_running(&mut self, event: &Event<'t>, emit: &mut impl Observer<'t>) {
        let known = self.by_pid.get(&event.pid()).copied();
        let slot = known.or_else(|| {
            self.slot(
                event.pid(),
                event
                    .task_name_bytes()
                    .unwrap_or(crate::kernel::Kernel::UNKNOWN_TASK),
            )
        });
        self.assume_running(slot, event.cpu(), emit);
    }

    /// Makes `slot` the one that runs on `cpu`, where no switch has said so.
    #[cold]
    fn assume_running(&mut self, slot: Option<usize>, cpu: u32, emit: &mut impl Observer<'t>) {
        if let Some(other) = self.cpus[cpu as usize].running {
            self.end(other, self.now, true, emit);
            self.begin(other, TaskState::Unknown, cpu, emit).open_start = true;
        }
        let was_unknown = !std::mem::replace(&mut self.cpus[cpu as usize].is_known, true);
        let Some(slot) = slot else { return };
        // A task whose first sign was a wakeup may have been running all along; then it never waited.
        if was_unknown && self.is_in(slot, TaskState::Woken) && self.threads[slot].is_first {
            self.end(slot, 0, true, emit);
        }
        self.end(slot, self.now, true, emit);
        self.begin(slot, TaskState::Running, cpu, emit).open_start = true;
    }

    #[inline]
    fn switch(
        &mut self,
        cpu: u32,
        prev: Option<usize>,
        state: Option<TaskState>,
        next: Option<usize>,
        stack: Stack<'t>,
        emit: &mut impl Observer<'t>,
    ) {
        self.has_switches = true;
        if self.cpus[cpu as usize].running != prev || !self.cpus[cpu as usize].is_known {
            self.assume_running(prev, cpu, emit);
        }
        if let Some(prev) = prev {
            self.threads[prev].span.off_stack.clone_from(&stack);
            self.end(prev, self.now, false, emit);
            match state {
                Some(state) => self
                    .begin(prev, state, cpu, emit)
                    .off_stack
                    .clone_from(&stack),
                None if next == Some(prev) => {}
                None => self.retire(prev),
            }
        }
        if let Some(next) = next {
            let (runs_elsewhere, span) = (
                self.is_in(next, TaskState::Running),
                &mut self.threads[next].span,
            );
            if !runs_elsewhere {
                span.cpu = if span.state.is_waiting() {
                    cpu
                } else {
                    span.cpu
                };
                span.on_stack.clone_from(&stack);
            }
            self.end(next, self.now, runs_elsewhere, emit);
            self.begin(next, TaskState::Running, cpu, emit).on_stack = stack;
        }
    }

    #[inline]
    fn wake(
        &mut self,
        slot: usize,
        waker: i32,
        target: u32,
        is_new: bool,
        stack: impl Fn() -> Stack<'t>,
        emit: &mut impl Observer<'t>,
    ) {
        let thread = &self.threads[slot];
        if thread.is_known
            && (thread.span.state == TaskState::Running || thread.span.state.is_waiting())
        {
            return;
        }
        let rival = self
            .cpus
            .get(target as usize)
            .and_then(|cpu| self.threads[cpu.running?].vruntime);
        let difference = thread
            .vruntime
            .zip(rival)
            .map(|(own, rival)| own.wrapping_sub(rival) as i64);
        let off_stack = thread.span.off_stack.clone();
        self.end(slot, self.now, false, emit);
        self.threads[slot].is_first &= !is_new;
        let span = self.begin(slot, TaskState::Woken, target, emit);
        (
            span.waker,
            span.vruntime_difference,
            span.off_stack,
            span.wakeup_stack,
        ) = (Some(waker), difference, off_stack, stack());
    }

    /// For a file that lacks the data of whole CPUs.
    pub(super) fn distrust_all(&mut self) {
        self.traced_since = u64::MAX;
    }

    /// A gap begins. Anything may happen in it, except to the tasks that run elsewhere.
    pub(super) fn lose(&mut self, loss: &Loss<'_>, emit: &mut impl Observer<'t>) {
        let (cpu, last_time) = (loss.cpu(), loss.start().unwrap_or(0));
        let Cpu {
            running,
            is_untraced,
            ..
        } = grown_to(&mut self.cpus, cpu);
        let running = *running;
        match loss.end() {
            Some(end) => self.traced_since = self.traced_since.max(end),
            None => self.untraced_cpus += usize::from(!std::mem::replace(is_untraced, true)),
        }
        for slot in std::mem::take(&mut self.watched).into_iter().chain(running) {
            self.threads[slot].is_watched = false;
            if !self.is_in(slot, TaskState::Running) || running == Some(slot) {
                self.end(slot, last_time, true, emit);
            }
        }
        self.cpus[cpu as usize].is_known = false;
    }

    pub(super) fn finish(&mut self, time: u64, emit: &mut impl Observer<'t>) {
        (0..self.threads.len()).for_each(|slot| self.end(slot, time.max(self.now), true, emit));
    }
}

fn blank_span<'t>(task: Task) -> TaskSpan<'t> {
    TaskSpan {
        task,
        state: TaskState::Unknown,
        cpu: 0,
        start: 0,
        end: 0,
        open_start: false,
        open_end: false,
        waker: None,
        vruntime_difference: None,
        off_stack: None,
        on_stack: None,
        wakeup_stack: None,
    }
}
