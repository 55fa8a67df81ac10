//! What a scheduler timeline is made of.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use crate::{CallChain, Event, EventFlags};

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
    /// Off a CPU, for a reason that the trace does not give.
    Unknown,
}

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

/// On whose behalf a CPU runs. Each kind can come upon those before it.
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
}

impl Context {
    /// That in which an event happened, by its flags.
    #[inline]
    pub fn of(event: &Event<'_>) -> Context {
        let flags = event.flags();
        if flags.intersects(EventFlags::HARDIRQ | EventFlags::NMI) {
            Context::Interrupt
        } else if flags.contains(EventFlags::SOFTIRQ) {
            Context::Softirq
        } else if event.pid() == 0 {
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
        }
    }
}

/// A thread, with the name that it had at the time. It displays as `NAME-PID`, and compares by its
/// id.
#[derive(Clone, Copy, Debug)]
pub struct Task {
    pub(super) id: u32,
    pub(super) machine: u32,
    pub(super) pid: i32,
    /// Padded with NULs.
    pub(super) name: [u8; 16],
}

impl Task {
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

pub(super) type Stack<'t> = Option<Arc<CallChain<'t>>>;

/// A stretch of time that a task spent in one state.
#[derive(Clone, Debug)]
pub struct TaskSpan<'t> {
    pub(super) task: Task,
    pub(super) state: TaskState,
    pub(super) cpu: u32,
    pub(super) start: u64,
    pub(super) end: u64,
    pub(super) open_start: bool,
    pub(super) open_end: bool,
    pub(super) waker: Option<(i32, Context)>,
    pub(super) vruntime_difference: Option<i64>,
    pub(super) off_stack: Stack<'t>,
    pub(super) on_stack: Stack<'t>,
    pub(super) wakeup_stack: Stack<'t>,
}

impl<'t> TaskSpan<'t> {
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
    /// selection, or by a gap. A span off a CPU is also open if any CPU was not traced meanwhile,
    /// since the task may have run there.
    pub fn is_open(&self) -> bool {
        self.open_start || self.open_end
    }

    /// For a woken span, the pid that was running where the wakeup happened. It is the cause only if
    /// the [context](Self::waker_context) is a task's.
    pub fn waker(&self) -> Option<i32> {
        Some(self.waker?.0)
    }

    /// For a woken span, whether a task or an interrupt woke it.
    pub fn waker_context(&self) -> Option<Context> {
        Some(self.waker?.1)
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
