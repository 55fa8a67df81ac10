//! The state machine that turns scheduling events into spans.
//!
//! Each live thread has a slot, which is its index in `Tracker::threads` and holds its current
//! span. An event ends that span, which hands it to an [`Observer`], and begins the next. The idle
//! task has no slot, so `None` stands for it wherever a slot is optional.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::roles::grown_to;
use super::sched_event::{Role, state_after_switch};
use super::span::{Context, Stack, Task, TaskSpan, TaskState, TimelineItem};
use crate::base::strings::UNKNOWN_TASK;
use crate::{Event, Field, FormatId, Loss, NameTable};
use foldhash::HashMap;

/// No two of 0 and the lowest 27 bits leave the same remainder by this number.
const STATES_CACHED: usize = 29;

type CachedState = ((FormatId, u64), Option<TaskState>);

struct Thread<'t> {
    /// The current span. Its task is always up to date, but the rest only while `is_known`.
    span: TaskSpan<'t>,
    is_known: bool,
    /// Whether the span began without a known state before it.
    is_first: bool,
    /// Whether the slot is in `Tracker::watched`.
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
    /// Caches [`state_after_switch`] by format key and value of `prev_state`.
    states: [Option<CachedState>; STATES_CACHED],
    machine: u32,
    /// Shared by the trackers of all machines.
    task_count: Arc<AtomicU32>,
    untraced_cpus: usize,
    /// The latest end of any gap.
    traced_since: u64,
    pub(super) now: u64,
    pub(super) has_switches: bool,
}

/// Takes what a tracker finds. Spans are lent, because moving them would cost more than finding
/// them.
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
    /// Trackers whose tasks all have different ids.
    pub(super) fn for_machines(count: usize) -> Vec<Tracker<'t>> {
        let task_count = Arc::<AtomicU32>::default();
        let tracker = |machine| Tracker {
            machine,
            task_count: task_count.clone(),
            ..Tracker::default()
        };
        (0..count as u32).map(tracker).collect()
    }

    /// Takes the next event. Returns `None` if it was ignored, because its payload is too short or
    /// it is about the idle task.
    #[inline]
    pub(super) fn observe(
        &mut self,
        event: &Event<'t>,
        role: &Role<'t>,
        emit: &mut impl Observer<'t>,
    ) -> Option<()> {
        let payload = event.payload();
        let cpu = event.cpu();
        // The format that is made for a text has this field, whether or not the kernel had it.
        if let Role::Runtime { vruntime, .. } = role {
            vruntime.try_uint(payload)?;
        }
        self.now = self.now.max(event.timestamp());
        if std::mem::take(&mut grown_to(&mut self.cpus, cpu).is_untraced) {
            self.untraced_cpus -= 1;
            self.traced_since = self.traced_since.max(self.now);
        }
        if !self.cpus[cpu as usize].is_known
            && event.pid() >= 0
            && !matches!(role, Role::Switch { .. })
        {
            self.notice_running(event, emit);
        }
        match role {
            Role::Switch {
                prev,
                next,
                state,
                state_letters,
            } => {
                let state = self.prev_state(*state, *state_letters, payload);
                let prev = self.slot(
                    prev.pid.try_uint(payload)? as i32,
                    prev.name.try_bytes(payload)?,
                );
                let next = self.slot(
                    next.pid.try_uint(payload)? as i32,
                    next.name.try_bytes(payload)?,
                );
                self.switch(
                    cpu,
                    prev,
                    state,
                    next,
                    event.call_chain().map(Arc::new),
                    emit,
                );
            }
            Role::Wakeup {
                task,
                target,
                is_new,
                ..
            } => {
                let pid = task.pid.try_uint(payload)? as i32;
                if *is_new {
                    self.retire_last_owner(pid, emit);
                }
                let slot = self.slot(pid, task.name.try_bytes(payload)?)?;
                let target = target
                    .and_then(|field| field.try_uint(payload))
                    .map_or(cpu, |target| target as u32);
                self.wake(slot, event, target, *is_new, emit);
            }
            Role::Runtime { task, vruntime } => {
                let vruntime = vruntime.try_uint(payload)?;
                let slot = self.slot(
                    task.pid.try_uint(payload)? as i32,
                    task.name.try_bytes(payload)?,
                )?;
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

    /// The state in which a switch leaves the previous task, or `None` if it has exited.
    #[inline(always)]
    fn prev_state(
        &mut self,
        field: Option<&Field>,
        letters: Option<&NameTable>,
        payload: &[u8],
    ) -> Option<TaskState> {
        if let Some(field) = field
            && let Some(value) = field.try_uint(payload)
        {
            let cached = &mut self.states[(value % STATES_CACHED as u64) as usize];
            match *cached {
                Some((key, state)) if key == (field.id().format(), value) => state,
                _ => {
                    cached
                        .insert((
                            (field.id().format(), value),
                            state_after_switch(value, letters),
                        ))
                        .1
                }
            }
        } else {
            Some(TaskState::Unknown)
        }
    }

    /// A new task has got `pid`. The exit of the pid's last owner may not have been recorded.
    fn retire_last_owner(&mut self, pid: i32, emit: &mut impl Observer<'t>) {
        if let Some(&slot) = self.by_pid.get(&pid)
            && !self.is_in(slot, TaskState::Running)
            && !self.is_in(slot, TaskState::Woken)
        {
            self.end(slot, self.now, true, emit);
            self.retire(slot);
        }
    }

    /// Finds or makes the slot of `pid`, and updates its name. The idle task has none.
    #[inline(always)]
    fn slot(&mut self, pid: i32, name: &[u8]) -> Option<usize> {
        if pid <= 0 {
            return None;
        }
        let slot = match self.by_pid.get(&pid) {
            Some(&slot) => slot,
            None => self.add_thread(pid),
        };
        self.threads[slot].span.task.name = match name.first_chunk() {
            Some(whole) => *whole,
            None => std::array::from_fn(|at| name.get(at).copied().unwrap_or(0)),
        };
        Some(slot)
    }

    #[cold]
    fn add_thread(&mut self, pid: i32) -> usize {
        let task = Task {
            id: self.task_count.fetch_add(1, Ordering::Relaxed),
            machine: self.machine,
            pid,
            name: [0; 16],
        };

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
        let was_known = std::mem::take(&mut thread.is_known);
        thread.is_first = !was_known;
        if !was_known {
            return;
        }
        let span = &mut thread.span;
        span.end = time.max(span.start);
        span.open_end = is_open;
        if span.state == TaskState::Running {
            self.cpus[span.cpu as usize].running = None;
        } else {
            // The task may have run on a CPU that was not traced meanwhile.
            span.open_end |= self.untraced_cpus > 0 || span.start < self.traced_since;
        }
        if span.end > span.start || !span.is_open() {
            emit.span(span);
        }
        span.open_start = false;
        span.waker = None;
        span.vruntime_difference = None;
        span.off_stack = None;
        span.on_stack = None;
        span.wakeup_stack = None;
    }

    /// Begins a span now. The thread's last span must have ended.
    #[inline(always)]
    fn begin(
        &mut self,
        slot: usize,
        state: TaskState,
        cpu: u32,
        emit: &mut impl Observer<'t>,
    ) -> &mut TaskSpan<'t> {
        let thread = &mut self.threads[slot];
        thread.is_known = true;
        thread.span.state = state;
        thread.span.cpu = cpu;
        thread.span.start = self.now;
        if state == TaskState::Running {
            self.cpus[cpu as usize].running = Some(slot);
        } else if !thread.is_watched {
            thread.is_watched = true;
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
            let name = event.task_name_bytes().unwrap_or(UNKNOWN_TASK);
            self.slot(event.pid(), name)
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
        // A task whose first sign was a wakeup may have been running all along; then it never
        // waited.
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
            let runs_elsewhere = self.is_in(next, TaskState::Running);
            if !runs_elsewhere {
                let span = &mut self.threads[next].span;
                if span.state.is_waiting() {
                    span.cpu = cpu;
                }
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
        event: &Event<'t>,
        target: u32,
        is_new: bool,
        emit: &mut impl Observer<'t>,
    ) {
        let thread = &self.threads[slot];
        if thread.is_known
            && (thread.span.state == TaskState::Running || thread.span.state.is_waiting())
        {
            return;
        }
        let running_vruntime = self
            .cpus
            .get(target as usize)
            .and_then(|cpu| self.threads[cpu.running?].vruntime);
        let difference = thread
            .vruntime
            .zip(running_vruntime)
            .map(|(own, running)| own.wrapping_sub(running) as i64);
        let off_stack = thread.span.off_stack.clone();
        self.end(slot, self.now, false, emit);
        self.threads[slot].is_first &= !is_new;
        let span = self.begin(slot, TaskState::Woken, target, emit);
        span.waker = Some((event.pid(), Context::of(event)));
        span.vruntime_difference = difference;
        span.off_stack = off_stack;
        span.wakeup_stack = event.call_chain().map(Arc::new);
    }

    /// Marks every span off a CPU as open, for a file that lacks the data of whole CPUs.
    pub(super) fn assume_untraced_cpus(&mut self) {
        self.traced_since = u64::MAX;
    }

    /// A gap begins. Anything may happen in it, except to the tasks that run elsewhere.
    pub(super) fn lose(&mut self, loss: &Loss<'_>, emit: &mut impl Observer<'t>) {
        let last_time = loss.start().unwrap_or(0);
        let cpu = grown_to(&mut self.cpus, loss.cpu());
        let running = cpu.running;
        match loss.end() {
            Some(end) => self.traced_since = self.traced_since.max(end),
            None if cpu.is_untraced => {}
            None => {
                cpu.is_untraced = true;
                self.untraced_cpus += 1;
            }
        }
        for slot in std::mem::take(&mut self.watched).into_iter().chain(running) {
            self.threads[slot].is_watched = false;
            if !self.is_in(slot, TaskState::Running) || running == Some(slot) {
                self.end(slot, last_time, true, emit);
            }
        }
        self.cpus[loss.cpu() as usize].is_known = false;
    }

    pub(super) fn finish(&mut self, time: u64, emit: &mut impl Observer<'t>) {
        for slot in 0..self.threads.len() {
            self.end(slot, time.max(self.now), true, emit);
        }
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
