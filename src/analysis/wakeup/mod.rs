//! Explains one task's wait between its wakeup and its run.

mod find;
mod parts;
mod witness;

use super::model::span::{Context, Task, TaskSpan, TaskState, Wake};
use super::model::{Coverage, Wants};
use super::timeline::Timeline;
use crate::Result;
use crate::base::strings::{UNKNOWN_TASK, lossy};
use crate::table::{Columns, Table};
use witness::Witness;

/// One wakeup, and why the task waited for a CPU after it.
///
/// The wait is a woken span of the [`Timeline`]. It runs from `sched_waking`, or from `sched_wakeup` if
/// only that was recorded, to the switch that runs the task.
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
    remarks: Vec<String>,
    file_count: usize,
}

#[derive(Clone, Debug)]
struct Wait {
    task: Task,
    name: String,
    state: TaskState,
    priority: Option<i32>,
    /// Where the task ran in the end.
    cpu: u32,
    start: u64,
    end: u64,
}

/// Something that had the CPU during a [`Wakeup`]'s wait.
#[derive(Clone, Debug)]
pub struct WaitPart {
    context: Context,
    name: String,
    task: Option<(i32, Option<i32>)>,
    cpu: u32,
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
        let (span, coverage) = find::worst(timeline)?;
        Wakeup::explain(timeline, &span, &coverage)
    }

    /// The longest of the selected waits that were under way at `time`. If the timeline selects tasks, a
    /// wait after a preemption counts too. Where there is none, the error says what the task was doing.
    pub fn at(timeline: &Timeline<'_>, time: u64) -> Result<Wakeup> {
        let (span, coverage) = find::at(timeline, time)?;
        Wakeup::explain(timeline, &span, &coverage)
    }

    fn explain(
        timeline: &Timeline<'_>,
        span: &TaskSpan<'_>,
        coverage: &Coverage,
    ) -> Result<Wakeup> {
        // The search has met any damage first.
        let model = timeline.ignoring_damage().model(Wants {
            interrupts: true,
            ..Wants::default()
        })?;
        let (witness, _) = model.run(|| Witness::of(span))?;
        let traces = timeline.source().traces();
        let trace = traces[span.task.file()];
        let waker = |wake: &Wake| {
            let is_task = wake.context == Context::Task;
            let name = match (witness.waker(wake), wake.handler) {
                (Some(task), _) if is_task => task.name().into_owned(),
                (None, _) if is_task => {
                    lossy(trace.task_name_bytes(wake.pid).unwrap_or(UNKNOWN_TASK))
                }
                (_, Some(handler)) => lossy(&model.names.name(handler as usize)),
                (_, None) => String::new(),
            };
            Waker {
                context: wake.context,
                name,
                pid: is_task.then_some(wake.pid),
                cpu: wake.cpu,
                timestamp: wake.time,
            }
        };
        let chain = witness
            .chain
            .iter()
            .filter(|_| span.state == TaskState::Woken);
        let (parts, remarks) = parts::parts_of(span, &witness, &model.names, trace);
        Ok(Wakeup {
            wait: Wait {
                task: span.task,
                name: span.task.name().into_owned(),
                state: span.state,
                priority: span.priority(),
                cpu: span.cpu,
                start: span.start,
                end: span.end,
            },
            parts,
            wakers: chain.map(waker).collect(),
            remarks: coverage.remark().into_iter().chain(remarks).collect(),
            file_count: traces.len(),
        })
    }

    /// Whether the task was woken or, for [`at`](Self::at), preempted.
    pub fn state(&self) -> TaskState {
        self.wait.state
    }

    /// The task that was woken.
    pub fn pid(&self) -> i32 {
        self.wait.task.pid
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

    /// What had the CPUs on whose queues the task was, the longest first. The time from `sched_waking` to
    /// `sched_wakeup` is a part of its own. The parts add up to the wait.
    pub fn parts(&self) -> &[WaitPart] {
        &self.parts
    }

    /// Who woke the task, who had woken that one, and so on. The chain ends at an interrupt, at a
    /// gap, at the start of the trace, or after 16 links.
    pub fn wakers(&self) -> &[Waker] {
        &self.wakers
    }

    /// All of it as one table. `role` is the [state](Self::state) in the first row, then `ran` for each part, and then
    /// `waker`. The other columns are `context`, `name`, `pid`, `prio`, `cpu`, `at` and `time`.
    pub fn table(&self) -> Table {
        let woken = Row {
            role: self.wait.state.name(),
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
            cpu: part.cpu,
            at: None,
            time: Some(part.duration),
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
            .file(self.file_count, |_| self.wait.task.file())
            .table([woken].into_iter().chain(parts).chain(wakers))
            .with_remarks(self.remarks.clone())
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

    /// The CPU that it had.
    pub fn cpu(&self) -> u32 {
        self.cpu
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
