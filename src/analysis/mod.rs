//! Analyses of a trace. Each binds to the formats that it understands, and reads them in one scan.

pub(crate) mod activity;
mod calls;
mod chart;
mod flame;
mod functions;
mod handlers;
mod histogram;
mod interrupts;
mod machines;
mod power;
mod roles;
mod sched_event;
mod span;
mod summary;
mod synthetic;
mod syscall_names;
mod syscalls;
mod timeline;
mod tracker;
mod wakeup;

pub use calls::{Call, Calls};
pub use flame::Flame;
pub use handlers::{Flow, Handlers};
pub use histogram::Histogram;
pub use interrupts::{InterruptTimes, IrqTimes, SoftirqRun, SoftirqTimes};
pub use power::PowerStates;
pub use span::{Context, Task, TaskSpan, TaskState, TimelineItem};
pub use summary::TaskSummary;
pub use synthetic::{Join, JoinCounts, KernelSetup, Synthetic};
pub use syscalls::Syscalls;
pub use timeline::{Timeline, TimelineItems, TimelineSpans};
pub use wakeup::{WaitPart, Waker, Wakeup};
