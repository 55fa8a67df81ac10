//! Analyses of a trace. Each binds to the formats that it understands, and reads them in one scan.

pub(crate) mod activity;
mod calls;
mod distribution;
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
mod syscall_names;
mod syscalls;
mod table;
mod timeline;
mod tracker;
mod wakeup;

pub use calls::{Call, Calls};
pub use distribution::Distribution;
pub use flame::Flame;
pub use handlers::{Flow, Handlers};
pub use histogram::Histogram;
pub use interrupts::{InterruptTimes, IrqTimes, SoftirqRun, SoftirqTimes};
pub use power::PowerStates;
pub use span::{Context, Task, TaskSpan, TaskState, TimelineItem};
pub use summary::TaskSummary;
pub use syscalls::Syscalls;
pub use table::{Cell, ColumnKind, Table};
pub use timeline::{Timeline, TimelineItems, TimelineSpans};
pub use wakeup::{WaitPart, Waker, Wakeup};
