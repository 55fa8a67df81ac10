//! What a scheduler timeline is made of.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use super::WakeStep;
use super::facts::name_of;
use super::threads::NO_ID;
use crate::base::faults::invalid;
use crate::base::strings::UNKNOWN_TASK;
use crate::{CallChain, Event, EventFlags, Result, Trace};

/// What a task is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum TaskState {
    /// On a CPU.
    Running,
    /// From a wakeup until it is on a CPU.
    Woken,
    /// Taken off a CPU while it could run.
    Preempted,
    /// In interruptible sleep (`S`).
    Sleeping,
    /// In uninterruptible sleep (`D`).
    Uninterruptible,
    /// A kernel thread that waits for work (`I`).
    Idle,
    /// Stopped by a signal (`T`).
    Stopped,
    /// Stopped by a debugger (`t`).
    Traced,
    /// A parked kernel thread (`P`).
    Parked,
    /// The recording does not show what it was doing, or why it was off a CPU.
    Unknown,
}

/// The letters of `prev_state`. If a value has several, the first in this list counts.
pub(super) const STATE_LETTERS: [(&str, TaskState); 7] = [
    ("I", TaskState::Idle),
    ("N", TaskState::Idle),
    ("P", TaskState::Parked),
    ("t", TaskState::Traced),
    ("T", TaskState::Stopped),
    ("D", TaskState::Uninterruptible),
    ("S", TaskState::Sleeping),
];

impl TaskState {
    /// Every state, in the order above.
    pub const ALL: &[TaskState] = {
        use TaskState::*;
        &[
            Running,
            Woken,
            Preempted,
            Sleeping,
            Uninterruptible,
            Idle,
            Stopped,
            Traced,
            Parked,
            Unknown,
        ]
    };

    /// Its name in lower case, as exports have it.
    pub fn name(self) -> &'static str {
        match self {
            TaskState::Running => "running",
            TaskState::Woken => "woken",
            TaskState::Preempted => "preempted",
            TaskState::Sleeping => "sleeping",
            TaskState::Uninterruptible => "uninterruptible",
            TaskState::Idle => "idle",
            TaskState::Stopped => "stopped",
            TaskState::Traced => "traced",
            TaskState::Parked => "parked",
            TaskState::Unknown => "unknown",
        }
    }

    /// The state with this [name](Self::name), or with the kernel's letter for it, such as `D`.
    pub fn named(name: &str) -> Result<TaskState> {
        let by_letter = STATE_LETTERS
            .into_iter()
            .find(|(letter, _)| *letter == name);
        let by_name = TaskState::ALL.iter().find(|state| state.name() == name);
        by_name
            .copied()
            .or(by_letter.map(|(_, state)| state))
            .ok_or_else(|| {
                let names = Vec::from_iter(TaskState::ALL.iter().map(|state| state.name()));
                invalid(format!(
                    "no state is called `{name}`; there are {}",
                    names.join(", ")
                ))
            })
    }

    /// Whether the task waits for nothing but a CPU.
    pub fn is_waiting(self) -> bool {
        matches!(self, TaskState::Woken | TaskState::Preempted)
    }
}

impl fmt::Display for TaskState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// On whose behalf a CPU runs. Each of the first four can come upon those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Context {
    /// The idle task.
    Idle,
    /// Any other task.
    Task,
    /// A softirq.
    Softirq,
    /// A hard interrupt, or an NMI.
    Interrupt,
    /// The kernel is waking a task, which is on no CPU's queue yet.
    Waking,
    /// The recording does not show it.
    Unknown,
}

impl Context {
    /// That in which an event happened, by its flags.
    #[inline]
    pub fn of(event: &Event<'_>) -> Context {
        Context::of_flags(event.flags(), event.pid())
    }

    #[inline]
    pub(super) fn of_flags(flags: EventFlags, pid: i32) -> Context {
        if flags.intersects(EventFlags::HARDIRQ | EventFlags::NMI) {
            Context::Interrupt
        } else if flags.contains(EventFlags::SOFTIRQ) {
            Context::Softirq
        } else if pid == 0 {
            Context::Idle
        } else {
            Context::Task
        }
    }

    /// Its name in lower case, as exports have it.
    pub fn name(self) -> &'static str {
        match self {
            Context::Idle => "idle",
            Context::Task => "task",
            Context::Softirq => "softirq",
            Context::Interrupt => "interrupt",
            Context::Waking => "waking",
            Context::Unknown => "unknown",
        }
    }
}

/// A thread, with the name that it had at the time. It displays as `NAME-PID`, and compares by its
/// id.
#[derive(Clone, Copy, Debug)]
pub struct Task {
    pub(crate) id: u32,
    pub(crate) machine: u32,
    pub(crate) pid: i32,
    /// 0 if it is not known.
    pub(crate) process: i32,
    /// Padded with NULs.
    pub(crate) name: [u8; 16],
}

impl Task {
    /// One that only the table of a machine's first trace names. It has no id.
    pub(in crate::analysis) fn listed(trace: &Trace, machine: u32, pid: i32) -> Task {
        let name = name_of(trace.task_name_bytes(pid).unwrap_or(UNKNOWN_TASK));
        Task {
            id: NO_ID,
            machine,
            pid,
            process: 0,
            name,
        }
    }

    /// A number from 0 that tells tasks apart: a rename keeps it, and a pid that is reused gets a
    /// new one.
    pub fn id(&self) -> usize {
        self.id as usize
    }

    /// Which machine it ran on, as the position of that machine's first trace in
    /// [`Scan::traces`](crate::Scan::traces). Each machine has pids and CPUs of its own.
    pub fn file(&self) -> usize {
        self.machine as usize
    }

    /// Its pid.
    pub fn pid(&self) -> i32 {
        self.pid
    }

    /// The process that it belongs to, if the recording has told that so far: with each event, in
    /// LTTng's state dump, at a fork or at an exec.
    pub fn process_id(&self) -> Option<i32> {
        (self.process > 0).then_some(self.process)
    }

    /// Its name.
    pub fn name(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.name_bytes())
    }

    /// Its name as the kernel's bytes.
    pub fn name_bytes(&self) -> &[u8] {
        crate::base::strings::until_nul(&self.name)
    }
}

impl PartialEq for Task {
    fn eq(&self, other: &Task) -> bool {
        self.id == other.id
    }
}

impl Eq for Task {}

impl std::hash::Hash for Task {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}-{}", self.name(), self.pid))
    }
}

pub(crate) type Stack<'t> = Option<Arc<CallChain<'t>>>;

/// Where a wakeup came from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wake {
    /// The first event that told of it.
    pub(crate) step: WakeStep,
    pub(crate) time: u64,
    pub(crate) cpu: u32,
    /// The task that was running there, and its id if it has one.
    pub(crate) pid: i32,
    pub(crate) task_id: Option<u32>,
    pub(crate) context: Context,
    /// The number of the interrupt's name, if its entry was recorded.
    pub(crate) handler: Option<u32>,
    /// The block device whose request the interrupt has just completed.
    pub(crate) device: Option<u32>,
}

impl Wake {
    /// One of which only the time matters.
    pub(super) fn at(time: u64) -> Wake {
        Wake {
            step: WakeStep::Waking,
            time,
            cpu: 0,
            pid: -1,
            task_id: None,
            context: Context::Unknown,
            handler: None,
            device: None,
        }
    }
}

/// A stretch of time that a task spent in one state.
#[derive(Clone, Debug)]
pub struct TaskSpan<'t> {
    pub(crate) task: Task,
    pub(crate) state: TaskState,
    pub(crate) cpu: u32,
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) open_start: bool,
    pub(crate) open_end: bool,
    /// Whether it is unknown for lack of events. Otherwise the task is at least known to be blocked.
    pub(crate) is_unrecorded: bool,
    /// Whether it is a run that began with an exec, and not with a switch.
    pub(crate) is_taken_over: bool,
    pub(crate) priority: Option<i16>,
    pub(crate) wake: Option<Wake>,
    /// The time of `sched_wakeup`.
    pub(crate) queued_at: Option<u64>,
    pub(crate) vruntime_difference: Option<i64>,
    pub(crate) off_stack: Stack<'t>,
    pub(crate) on_stack: Stack<'t>,
    pub(crate) wakeup_stack: Stack<'t>,
}

impl<'t> TaskSpan<'t> {
    pub(in crate::analysis) fn blank(task: Task) -> TaskSpan<'t> {
        TaskSpan {
            task,
            state: TaskState::Unknown,
            cpu: 0,
            start: 0,
            end: 0,
            open_start: false,
            open_end: false,
            is_unrecorded: false,
            is_taken_over: false,
            priority: None,
            wake: None,
            queued_at: None,
            vruntime_difference: None,
            off_stack: None,
            on_stack: None,
            wakeup_stack: None,
        }
    }

    /// Makes it the task's next span.
    #[inline(always)]
    pub(super) fn restart(&mut self, state: TaskState, cpu: u32, start: u64) {
        (self.state, self.cpu, self.start) = (state, cpu, start);
        (self.open_start, self.is_unrecorded, self.is_taken_over) = (false, false, false);
        self.queued_at = None;
    }

    #[inline(always)]
    pub(super) fn drop_details(&mut self) {
        (self.wake, self.vruntime_difference) = (None, None);
        self.off_stack = None;
        self.on_stack = None;
        self.wakeup_stack = None;
    }

    /// The task, named as at the span's end.
    pub fn task(&self) -> &Task {
        &self.task
    }

    /// What it was doing.
    pub fn state(&self) -> TaskState {
        self.state
    }

    /// The CPU that it ran on, or that it got after waiting, or else that it last ran on.
    pub fn cpu(&self) -> u32 {
        self.cpu
    }

    /// When it began.
    pub fn start(&self) -> u64 {
        self.start
    }

    /// When it ended.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Its length, in the clock's unit.
    pub fn duration(&self) -> u64 {
        self.end - self.start
    }

    /// Whether its true start or end is unknown: it is cut by an end of the trace or of the
    /// selection, or by a gap, or the event that would end it was not recorded. So a sleep without a
    /// wakeup is open, and includes the wait after it.
    pub fn is_open(&self) -> bool {
        self.open_start || self.open_end
    }

    /// The task's priority as the kernel counts it, with any that it has inherited: at the start of a
    /// run, and at the end of any other span. Below 100 is real-time, and 120 is nice 0.
    pub fn priority(&self) -> Option<i32> {
        self.priority.map(i32::from)
    }

    /// For a woken span, the pid that was running where the wakeup happened. It is the cause only if
    /// the [context](Self::waker_context) is a task's.
    pub fn waker(&self) -> Option<i32> {
        Some(self.wake?.pid)
    }

    /// For a woken span, whether a task or an interrupt woke it.
    pub fn waker_context(&self) -> Option<Context> {
        Some(self.wake?.context)
    }

    /// For a woken span, the task's last vruntime less that of the task that was running on the
    /// wakeup's target CPU. Kernels since 6.8 do not record vruntime.
    pub fn vruntime_difference(&self) -> Option<i64> {
        self.vruntime_difference
    }

    /// Where the task was when it went off a CPU. For a running span that is the switch that ends
    /// it; for any other, the last switch before it. Record stacks with
    /// `trace-cmd record -e sched_switch -T`.
    pub fn off_stack(&self) -> Option<&CallChain<'t>> {
        self.off_stack.as_deref()
    }

    /// The stack of the switch that put it on a CPU, which is that of the task before it: at the
    /// start of a running span, and at the end of a wait.
    pub fn on_stack(&self) -> Option<&CallChain<'t>> {
        self.on_stack.as_deref()
    }

    /// For a woken span, the waker's stack.
    pub fn wakeup_stack(&self) -> Option<&CallChain<'t>> {
        self.wakeup_stack.as_deref()
    }
}

/// Something that a [`Timeline`](crate::Timeline) has found. A task's items come in time order.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum TimelineItem<'t> {
    /// A span has ended.
    Span(TaskSpan<'t>),
    /// A task began to wait for a CPU, by a wakeup or by preemption.
    #[non_exhaustive]
    Runnable {
        /// The task.
        task: Task,
        /// When.
        timestamp: u64,
    },
    /// A task has inherited a priority, or given it back.
    #[non_exhaustive]
    Priority {
        /// The task.
        task: Task,
        /// When.
        timestamp: u64,
        /// Its [priority](TaskSpan::priority) from now on.
        priority: i32,
    },
    /// The kernel has noted a task's vruntime.
    #[non_exhaustive]
    Vruntime {
        /// The task.
        task: Task,
        /// When.
        timestamp: u64,
        /// The value, in weighted nanoseconds.
        vruntime: u64,
    },
}
