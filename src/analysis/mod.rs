//! Analyses of a trace: handlers by event, the scheduler's timeline, and interrupt times.

mod distribution;
mod handlers;
mod interrupts;
mod machines;
mod roles;
mod sched_event;
mod span;
mod summary;
mod timeline;
mod tracker;

pub use distribution::Distribution;
pub use handlers::{Flow, Handlers};
pub use interrupts::{InterruptTimes, IrqTimes, SoftirqRun, SoftirqTimes};
pub use span::{Task, TaskSpan, TaskState, TimelineItem};
pub use summary::TaskSummary;
pub use timeline::{Timeline, TimelineItems, TimelineSpans};
