//! How long softirqs wait and run, and how long hard interrupts' handlers run.

mod handlers;
mod softirqs;
mod tally;

use super::machines::Origin;
use crate::table::{Columns, Distribution, Table};
use crate::{Analysis, Result, Scan, Slice};
use tally::Tally;

/// The times of softirqs and of hard interrupt handlers.
///
/// Per CPU and vector, a raise marks the vector pending unless it is already; a round of softirqs
/// takes all marks; an exit completes one. A raise during a round belongs to the next, and lost
/// events reset the CPU. Each greatest value is noted with the time of its exit.
///
/// ```
/// let trace = tracedat::Trace::open("testdata/sched.dat")?;
/// let times = tracedat::InterruptTimes::of(&trace)?;
/// println!("the slowest took {:?} ns", times.all_softirqs().raise_to_exit().max());
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct InterruptTimes {
    softirqs: Vec<SoftirqTimes>,
    all: SoftirqTimes,
    irqs: Vec<IrqTimes>,
    file_count: usize,
}

/// The times of one softirq vector, or of all together.
#[derive(Clone, Debug, Default)]
pub struct SoftirqTimes {
    vector: Option<u32>,
    name: String,
    raise_to_exit: Distribution,
    raise_to_entry: Distribution,
    entry_to_exit: Distribution,
    on_cpu: Distribution,
    preempted: Distribution,
    unmatched: u64,
    origin: Origin,
}

/// Devices' interrupts and a processor's vectors are numbered apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Line {
    is_vector: bool,
    number: i32,
}

/// The times of one hard interrupt's handler.
#[derive(Clone, Debug, Default)]
pub struct IrqTimes {
    irq: Line,
    name: String,
    durations: Distribution,
    unmatched: u64,
    origin: Origin,
}

/// One run of a softirq.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SoftirqRun {
    vector: u32,
    cpu: u32,
    raised: Option<u64>,
    entered: u64,
    exited: u64,
}

impl InterruptTimes {
    /// Reads a trace or a scan. If it has none of these events, the error says which to record.
    pub fn of<'t>(source: impl Into<Scan<'t>>) -> Result<InterruptTimes> {
        let (tally, scan) = Tally::bind(&source.into())?;
        scan.fold(&tally)
    }

    /// Like [`of`](Self::of), and shows each softirq run to `visit` at its exit. So one thread does it.
    pub fn with_runs<'t>(
        source: impl Into<Scan<'t>>,
        mut visit: impl FnMut(SoftirqRun),
    ) -> Result<InterruptTimes> {
        let (tally, scan) = Tally::bind(&source.into())?;
        let mut state = tally.start(&Slice::default());
        let mut events = scan.events();
        while let Some(event) = events.next_ref()? {
            tally.observe(&mut state, event)?;
            if let Some(run) = state.softirqs.totals.last_run.take() {
                visit(run);
            }
        }
        tally.finish(state, events.trailing_losses())
    }

    /// Each vector that has events, by number.
    pub fn softirqs(&self) -> &[SoftirqTimes] {
        &self.softirqs
    }

    /// All vectors together.
    pub fn all_softirqs(&self) -> &SoftirqTimes {
        &self.all
    }

    /// Each hard interrupt's handlers, by number and name.
    pub fn irqs(&self) -> &[IrqTimes] {
        &self.irqs
    }

    /// The hard interrupts as a table: `name`, `kind` (`irq` or `vector`), `number`, `count`, `total`,
    /// `min`, `mean`, `p50`, `p90`, `p99`, `max`, `max_at`, `max_cpu` and `unmatched`.
    pub fn irq_table(&self) -> Table {
        Columns::<IrqTimes>::new("irqs")
            .text("name", |irq| &irq.name)
            .text("kind", |irq| if irq.is_vector() { "vector" } else { "irq" })
            .are_keys()
            .signed("number", |irq| irq.irq())
            .signed("count", |irq| irq.durations.count())
            .duration("total", |irq| irq.durations.sum())
            .duration("min", |irq| irq.durations.min())
            .duration("mean", |irq| irq.durations.rounded_mean())
            .duration("p50", |irq| irq.durations.percentile(50.0))
            .duration("p90", |irq| irq.durations.percentile(90.0))
            .duration("p99", |irq| irq.durations.percentile(99.0))
            .duration("max", |irq| irq.durations.max())
            .timestamp("max_at", |irq| Some(irq.durations.max_at()?.0))
            .signed("max_cpu", |irq| Some(irq.durations.max_at()?.1))
            .signed("unmatched", |irq| irq.unmatched)
            .file(self.file_count, |irq| irq.origin.file())
            .table(&self.irqs)
    }

    /// The softirqs as a table, with a row for each `vector` and one for all. After `number` and
    /// `unmatched` come the statistics from raise to exit: `count`, `min`, `max`, `max_at`, `max_cpu`,
    /// `mean`, `stddev`, `p50`, `p90` and `p99`. The same follow with the prefixes `raise_to_entry_`,
    /// `entry_to_exit_`, `on_cpu_` and `preempted_`.
    pub fn softirq_table(&self) -> Table {
        type Measure = fn(&SoftirqTimes) -> &Distribution;
        let measures: [(_, Measure); 5] = [
            ("", SoftirqTimes::raise_to_exit),
            ("raise_to_entry_", SoftirqTimes::raise_to_entry),
            ("entry_to_exit_", SoftirqTimes::entry_to_exit),
            ("on_cpu_", SoftirqTimes::on_cpu),
            ("preempted_", SoftirqTimes::preempted),
        ];
        let mut columns = Columns::<SoftirqTimes>::new("softirqs")
            .text("vector", |row| &row.name)
            .are_keys()
            .small("number", |row| row.vector)
            .signed("unmatched", |row| row.unmatched);
        for (prefix, of) in measures {
            let name = |name| format!("{prefix}{name}");
            columns = columns
                .signed(&name("count"), move |row| of(row).count())
                .duration(&name("min"), move |row| of(row).min())
                .duration(&name("max"), move |row| of(row).max())
                .timestamp(&name("max_at"), move |row| Some(of(row).max_at()?.0))
                .small(&name("max_cpu"), move |row| Some(of(row).max_at()?.1))
                .real(&name("mean"), move |row| of(row).mean())
                .real(&name("stddev"), move |row| of(row).standard_deviation())
                .duration(&name("p50"), move |row| of(row).percentile(50.0))
                .duration(&name("p90"), move |row| of(row).percentile(90.0))
                .duration(&name("p99"), move |row| of(row).percentile(99.0));
        }
        columns
            .file(self.file_count, |row| row.origin.file())
            .table(self.softirqs.iter().chain([&self.all]))
    }
}

fn elapsed(from: u64, to: u64) -> i64 {
    to.saturating_sub(from).try_into().unwrap_or(i64::MAX)
}

impl SoftirqTimes {
    /// The vector's number, or `None` for all together.
    pub fn vector(&self) -> Option<u32> {
        self.vector
    }

    /// The vector's name, such as `NET_RX`, or `all`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// From the first raise to the exit.
    pub fn raise_to_exit(&self) -> &Distribution {
        &self.raise_to_exit
    }

    /// From the first raise to the entry.
    pub fn raise_to_entry(&self) -> &Distribution {
        &self.raise_to_entry
    }

    /// From the entry to the exit, also of runs whose raise is missing.
    pub fn entry_to_exit(&self) -> &Distribution {
        &self.entry_to_exit
    }

    /// The same without the time in which its task was preempted, as it can be on PREEMPT_RT. That
    /// takes `sched_switch`.
    pub fn on_cpu(&self) -> &Distribution {
        &self.on_cpu
    }

    /// That time, of the runs that were preempted.
    pub fn preempted(&self) -> &Distribution {
        &self.preempted
    }

    /// Raises that never ran, entries without a raise or an exit, and exits without an entry.
    pub fn unmatched(&self) -> u64 {
        self.unmatched
    }
}

impl IrqTimes {
    /// The interrupt's number, or the vector's.
    pub fn irq(&self) -> i32 {
        self.irq.number
    }

    /// Whether it is one of x86's vectors, such as the local timer, and not a device's interrupt.
    pub fn is_vector(&self) -> bool {
        self.irq.is_vector
    }

    /// The handler's name. It is empty for an exit that came before any entry.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// From entry to exit.
    pub fn durations(&self) -> &Distribution {
        &self.durations
    }

    /// Entries without an exit, and exits without an entry.
    pub fn unmatched(&self) -> u64 {
        self.unmatched
    }
}

impl SoftirqRun {
    /// The vector's number.
    pub fn vector(&self) -> u32 {
        self.vector
    }

    /// The CPU.
    pub fn cpu(&self) -> u32 {
        self.cpu
    }

    /// When it was first raised, if that was recorded.
    pub fn raised(&self) -> Option<u64> {
        self.raised
    }

    /// When its handler began.
    pub fn entered(&self) -> u64 {
        self.entered
    }

    /// When its handler ended.
    pub fn exited(&self) -> u64 {
        self.exited
    }
}
