//! How long softirqs wait and run, and how long hard interrupts' handlers run.

mod tally;

use super::machines::Machines;
use super::roles::{Roles, nothing_recorded, require_cpus};
use crate::base::faults::beyond_limit;
use crate::table::Distribution;
use crate::table::{Cell, ColumnKind, Table};
use crate::{Result, Scan};
use tally::{Role, Tally};

/// The times of softirqs and of hard interrupt handlers.
///
/// Per CPU and vector, a raise marks the vector pending unless it is already; an entry takes that
/// mark; the exit completes it. A raise between entry and exit belongs to the next run, and lost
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
}

/// The times of one softirq vector, or of all together.
#[derive(Clone, Debug, Default)]
pub struct SoftirqTimes {
    vector: Option<u32>,
    name: String,
    raise_to_exit: Distribution,
    raise_to_entry: Distribution,
    entry_to_exit: Distribution,
    unmatched: u64,
}

/// Devices' interrupts and a processor's vectors are numbered apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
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
        InterruptTimes::with_runs(source, |_| {})
    }

    /// Like [`of`](Self::of), and shows each softirq run to `visit` at its exit.
    pub fn with_runs<'t>(
        source: impl Into<Scan<'t>>,
        mut visit: impl FnMut(SoftirqRun),
    ) -> Result<InterruptTimes> {
        let (mut roles, scan) = Roles::bind(&source.into(), Role::of);
        require_cpus(&scan)?;
        let limit = scan.limits().task_limit();
        let mut events = scan.events();
        let mut tally = Tally::default();
        let machines = Machines::of(&scan);
        let cpu_count = scan.cpu_count();
        let place_of = |trace, cpu| machines.number(trace) as u32 * cpu_count + cpu;
        while let Some(event) = events.next_ref()? {
            for loss in event.losses() {
                tally.reset(place_of(loss.trace(), loss.cpu()));
            }
            let place = place_of(event.trace(), event.cpu());
            let payload = event.payload();
            match roles.of(event) {
                Some(&Role::Softirq {
                    step,
                    vector,
                    names,
                }) => {
                    if let Some(run) =
                        tally.softirq(event, place, step, vector.try_uint(payload), names)
                    {
                        visit(run);
                    }
                }
                Some(&Role::IrqEntry { irq, name }) => {
                    if let Some(irq) = irq.try_uint(payload) {
                        tally.enter_irq(
                            event,
                            place,
                            Line {
                                is_vector: false,
                                number: irq as i32,
                            },
                            name.try_text(payload).unwrap_or_default(),
                        );
                    }
                }
                Some(&Role::IrqExit { irq }) => {
                    if let Some(irq) = irq.try_uint(payload) {
                        tally.exit_irq(
                            event,
                            place,
                            Line {
                                is_vector: false,
                                number: irq as i32,
                            },
                        );
                    }
                }
                Some(&Role::Vector {
                    name,
                    number,
                    begins,
                }) => {
                    let line = Line {
                        is_vector: true,
                        number: number.try_uint(payload).unwrap_or(0) as i32,
                    };
                    if begins {
                        tally.enter_irq(event, place, line, name.as_bytes());
                    } else {
                        tally.exit_irq(event, place, line);
                    }
                }
                None => {}
            }
            if tally.handler_count() > limit {
                return Err(beyond_limit(
                    "the number of interrupt handlers",
                    limit,
                    "max_tasks",
                ));
            }
        }
        let times = tally.finish();
        if times.softirqs.is_empty() && times.irqs.is_empty() {
            return Err(nothing_recorded(
                &scan,
                "softirq or interrupt",
                "-e softirq_raise -e softirq_entry -e softirq_exit \
                 -e irq_handler_entry -e irq_handler_exit -e irq_vectors",
            ));
        }
        Ok(times)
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
        use ColumnKind::{Duration, Signed, Text, Timestamp};
        let mut columns = vec![
            ("name", Text),
            ("kind", Text),
            ("number", Signed),
            ("count", Signed),
        ];
        columns.extend(
            ["total", "min", "mean", "p50", "p90", "p99", "max"].map(|name| (name, Duration)),
        );
        columns.extend([
            ("max_at", Timestamp),
            ("max_cpu", Signed),
            ("unmatched", Signed),
        ]);
        let mut table = Table::new("irqs", columns);
        for irq in &self.irqs {
            let durations = &irq.durations;
            let mut row = vec![
                Cell::text(&irq.name),
                Cell::text(if irq.is_vector() { "vector" } else { "irq" }),
            ];
            row.extend([
                Cell::integer(irq.irq()),
                Cell::integer(durations.count()),
                Cell::Integer(durations.sum()),
            ]);
            row.extend([
                Cell::optional(durations.min()),
                Cell::rounded(durations.mean()),
            ]);
            row.extend(
                [50.0, 90.0, 99.0, 100.0]
                    .map(|percent| Cell::optional(durations.percentile(percent))),
            );
            let (time, cpu) = durations.max_at().unzip();
            row.extend([
                Cell::optional(time),
                Cell::optional(cpu),
                Cell::integer(irq.unmatched),
            ]);
            table.push(row);
        }
        table
    }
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
