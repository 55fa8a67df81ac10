//! How long softirqs wait and run, and how long hard interrupts' handlers run.

mod tally;

use super::distribution::Distribution;
use super::machines::Machines;
use super::roles::{Roles, nothing_recorded, require_cpus};
use crate::faults::beyond_limit;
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

/// The times of one hard interrupt's handler.
#[derive(Clone, Debug, Default)]
pub struct IrqTimes {
    irq: i32,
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
                            irq as i32,
                            name.try_text(payload).unwrap_or_default(),
                        );
                    }
                }
                Some(&Role::IrqExit { irq }) => {
                    if let Some(irq) = irq.try_uint(payload) {
                        tally.exit_irq(event, place, irq as i32);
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
                 -e irq_handler_entry -e irq_handler_exit",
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
    /// The interrupt's number.
    pub fn irq(&self) -> i32 {
        self.irq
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
