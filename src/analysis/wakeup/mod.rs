//! Explains one task's wait between its wakeup and its run.

mod find;
mod parts;
mod wakers;

use super::span::Context;
use super::timeline::Timeline;
use crate::table::{Columns, Table};
use crate::{Position, Result};

/// One wakeup, and why the task waited for a CPU after it.
///
/// The wait runs from `sched_wakeup`, or from `sched_waking` if only that was recorded, to the
/// switch that runs the task.
///
/// ```
/// use tracedat::{Timeline, Trace, Wakeup};
///
/// let trace = Trace::open("testdata/sched.dat")?;
/// let worst = Wakeup::worst(&Timeline::new(&trace))?;
/// let parts = worst.parts().iter().map(|part| part.duration());
/// assert_eq!(parts.sum::<u64>(), worst.duration());
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Wakeup {
    wait: Wait,
    parts: Vec<WaitPart>,
    wakers: Vec<Waker>,
    file_count: usize,
}

#[derive(Clone, Debug)]
struct Wait {
    machine: usize,
    pid: i32,
    name: String,
    priority: Option<i32>,
    /// Where the task ran in the end.
    cpu: u32,
    start: u64,
    end: u64,
    /// Of the event that tells who woke the task.
    cause: Position,
}

/// Something that had the CPU during a [`Wakeup`]'s wait.
#[derive(Clone, Debug)]
pub struct WaitPart {
    context: Context,
    name: String,
    task: Option<(i32, Option<i32>)>,
    duration: u64,
}

/// One link in the chain that led to a [`Wakeup`].
#[derive(Clone, Debug)]
pub struct Waker {
    context: Context,
    name: String,
    pid: Option<i32>,
    cpu: u32,
    timestamp: u64,
}

impl Wakeup {
    /// The longest wait among the tasks, CPUs and times that `timeline` selects.
    pub fn worst(timeline: &Timeline<'_>) -> Result<Wakeup> {
        Wakeup::explain(timeline, None)
    }

    /// The longest of the selected waits that were under way at `time`, or else the first after it.
    pub fn at(timeline: &Timeline<'_>, time: u64) -> Result<Wakeup> {
        Wakeup::explain(timeline, Some(time))
    }

    fn explain(timeline: &Timeline<'_>, time: Option<u64>) -> Result<Wakeup> {
        let wait = find::find(timeline, time)?;
        // The search has met any damage first.
        let ignored = crate::DamageLog::new();
        let scan = timeline.source().clone().skip_damage(&ignored);
        Ok(Wakeup {
            parts: parts::parts_of(&wait, &scan)?,
            wakers: wakers::wakers_of(&wait, &scan)?,
            wait,
            file_count: scan.traces().len(),
        })
    }

    /// The task that was woken.
    pub fn pid(&self) -> i32 {
        self.wait.pid
    }

    /// Its name when it ran.
    pub fn task_name(&self) -> &str {
        &self.wait.name
    }

    /// Its priority as the kernel counts it: below 100 is real-time, and 120 is nice 0.
    pub fn priority(&self) -> Option<i32> {
        self.wait.priority
    }

    /// The CPU that it got.
    pub fn cpu(&self) -> u32 {
        self.wait.cpu
    }

    /// When the wait began.
    pub fn start(&self) -> u64 {
        self.wait.start
    }

    /// How long it was, in the clock's unit.
    pub fn duration(&self) -> u64 {
        self.wait.end - self.wait.start
    }

    /// What had that CPU meanwhile, the longest first. The parts add up to the wait.
    pub fn parts(&self) -> &[WaitPart] {
        &self.parts
    }

    /// Who woke the task, who had woken that one, and so on. The chain ends at an interrupt, at a
    /// gap, at the start of the trace, or after 16 links.
    pub fn wakers(&self) -> &[Waker] {
        &self.wakers
    }

    /// All of it as one table. `role` is `woken` in the first row, then `ran` for each part, and then
    /// `waker`. The other columns are `context`, `name`, `pid`, `prio`, `cpu`, `at` and `time`.
    pub fn table(&self) -> Table {
        let woken = Row {
            role: "woken",
            context: Context::Task,
            name: self.task_name(),
            pid: Some(self.pid()),
            priority: self.priority(),
            cpu: self.cpu(),
            at: Some(self.start()),
            time: Some(self.duration()),
        };
        let parts = self.parts.iter().map(|part| Row {
            role: "ran",
            context: part.context,
            name: &part.name,
            pid: part.pid(),
            priority: part.priority(),
            at: None,
            time: Some(part.duration),
            ..woken
        });
        let wakers = self.wakers.iter().map(|waker| Row {
            role: "waker",
            context: waker.context,
            name: &waker.name,
            pid: waker.pid,
            priority: None,
            cpu: waker.cpu,
            at: Some(waker.timestamp),
            time: None,
        });
        Columns::<Row<'_>>::new("wakeup")
            .text("role", |row| row.role)
            .text("context", |row| row.context.name())
            .text("name", |row| row.name)
            .signed("pid", |row| row.pid)
            .signed("prio", |row| row.priority)
            .signed("cpu", |row| row.cpu)
            .timestamp("at", |row| row.at)
            .duration("time", |row| row.time)
            .file(self.file_count, |_| self.wait.machine)
            .table([woken].into_iter().chain(parts).chain(wakers))
    }
}

#[derive(Clone, Copy)]
struct Row<'w> {
    role: &'static str,
    context: Context,
    name: &'w str,
    pid: Option<i32>,
    priority: Option<i32>,
    cpu: u32,
    at: Option<u64>,
    time: Option<u64>,
}

impl WaitPart {
    /// Whether it is a task, an interrupt or idle time.
    pub fn context(&self) -> Context {
        self.context
    }

    /// The name of the task or of the interrupt.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A task's pid.
    pub fn pid(&self) -> Option<i32> {
        Some(self.task?.0)
    }

    /// A task's [priority](Wakeup::priority).
    pub fn priority(&self) -> Option<i32> {
        self.task?.1
    }

    /// How long it had the CPU, without the interrupts that came upon it.
    pub fn duration(&self) -> u64 {
        self.duration
    }
}

impl Waker {
    /// Whether it is a task or an interrupt.
    pub fn context(&self) -> Context {
        self.context
    }

    /// The name of the task or of the interrupt. It is empty for an interrupt that was not recorded.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A task's pid.
    pub fn pid(&self) -> Option<i32> {
        self.pid
    }

    /// The CPU that it ran on.
    pub fn cpu(&self) -> u32 {
        self.cpu
    }

    /// When it woke the link before it.
    pub fn timestamp(&self) -> u64 {
        self.timestamp
    }
}
