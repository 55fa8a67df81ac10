//! How long softirqs wait and run, and how long hard interrupts' handlers run.

use std::collections::BTreeMap;

use super::distribution::Distribution;
use super::roles::{Roles, grown_to, nothing_recorded};
use crate::base::error::{Error, Result};
use crate::description::Field;
use crate::event::Event;
use crate::format::Format;
use crate::render::{NameTable, SOFTIRQS};
use crate::scan::Scan;
use crate::trace::Trace;

/// The kernel keeps pending softirqs in a 32-bit mask.
const VECTORS: usize = 32;
const DEEPEST_NESTING: usize = 16;

/// The times of softirqs and of hard interrupt handlers.
///
/// Per CPU and vector, a raise marks the vector pending unless it is already; an entry takes that mark; the exit
/// completes it. A raise between entry and exit belongs to the next run, and lost events reset the CPU. Each greatest
/// value is noted with the time of its exit.
///
/// ```
/// let trace = tracedat::Trace::open("testdata/sched.dat")?;
/// let times = tracedat::InterruptTimes::of(&trace)?;
/// assert_eq!(times.all_softirqs().raise_to_exit().max(), Some(11_620_603));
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

enum Role<'t> {
    Softirq(Step, &'t Field, Option<&'t NameTable>),
    /// An entry has the handler's name.
    Irq(&'t Field, Option<&'t Field>),
}

#[derive(Clone, Copy)]
enum Step {
    Raise,
    Entry,
    Exit,
}

fn role_of<'t>(format: &'t Format, trace: &'t Trace) -> Option<Role<'t>> {
    let number = |name| {
        format
            .find(name)
            .filter(|field| field.is_integer() && format.system() == "irq")
    };
    let softirq =
        |step| number("vec").map(|vector| Role::Softirq(step, vector, trace.name_table(vector)));
    match format.name() {
        "softirq_raise" => softirq(Step::Raise),
        "softirq_entry" => softirq(Step::Entry),
        "softirq_exit" => softirq(Step::Exit),
        "irq_handler_entry" => Some(Role::Irq(number("irq")?, Some(format.find("name")?))),
        "irq_handler_exit" => Some(Role::Irq(number("irq")?, None)),
        _ => None,
    }
}

#[derive(Clone, Copy, Default)]
struct Vector {
    pending: Option<u64>,
    /// When it was raised and entered.
    running: Option<(Option<u64>, u64)>,
}

#[derive(Default)]
struct Cpu {
    vectors: Vec<Vector>,
    /// Handlers that have been entered: the position of their times, and when.
    handlers: Vec<(usize, u64)>,
}

#[derive(Default)]
struct Tally {
    cpus: Vec<Cpu>,
    softirqs: Vec<SoftirqTimes>,
    all: SoftirqTimes,
    irqs: Vec<IrqTimes>,
    /// By irq, the position of each name's times; devices may share a line.
    irq_names: BTreeMap<i32, BTreeMap<Vec<u8>, usize>>,
}

fn elapsed(from: u64, to: u64) -> i64 {
    to.saturating_sub(from).try_into().unwrap_or(i64::MAX)
}

impl Tally {
    fn softirq(
        &mut self,
        event: &Event<'_>,
        step: Step,
        number: u32,
        names: Option<&NameTable>,
    ) -> Option<SoftirqRun> {
        let (now, cpu, times) = (
            event.timestamp(),
            event.cpu(),
            grown_to(&mut self.softirqs, number),
        );
        if times.vector.replace(number).is_none() {
            let name = names
                .and_then(|names| names.names(number.into()).pop())
                .or(SOFTIRQS.get(number as usize).copied());
            times.name = name.map_or_else(|| number.to_string(), str::to_owned);
        }
        let vector = grown_to(&mut grown_to(&mut self.cpus, cpu).vectors, number);
        match step {
            Step::Raise => _ = vector.pending.get_or_insert(now),
            Step::Entry => {
                times.unmatched +=
                    u64::from(vector.pending.is_none()) + u64::from(vector.running.is_some());
                vector.running = Some((vector.pending.take(), now));
            }
            Step::Exit => {
                times.unmatched += u64::from(vector.running.is_none());
                let (raised, entered) = vector.running.take()?;
                for times in [times, &mut self.all] {
                    times.entry_to_exit.add_at(elapsed(entered, now), now, cpu);
                    if let Some(raised) = raised {
                        times
                            .raise_to_entry
                            .add_at(elapsed(raised, entered), now, cpu);
                        times.raise_to_exit.add_at(elapsed(raised, now), now, cpu);
                    }
                }
                return Some(SoftirqRun {
                    vector: number,
                    cpu,
                    raised,
                    entered,
                    exited: now,
                });
            }
        }
        None
    }

    fn position_of(&mut self, irq: i32, name: &[u8]) -> usize {
        let names = self.irq_names.entry(irq).or_default();
        names.get(name).copied().unwrap_or_else(|| {
            names.insert(name.to_vec(), self.irqs.len());
            self.irqs.push(IrqTimes {
                irq,
                name: String::from_utf8_lossy(name).into_owned(),
                ..IrqTimes::default()
            });
            self.irqs.len() - 1
        })
    }

    fn irq(&mut self, event: &Event<'_>, irq: i32, name: Option<&[u8]>) {
        let (now, cpu, entered) = (
            event.timestamp(),
            event.cpu(),
            name.map(|name| self.position_of(irq, name)),
        );
        let handlers = &mut grown_to(&mut self.cpus, cpu).handlers;
        let open = handlers
            .iter()
            .rposition(|&(position, _)| self.irqs[position].irq == irq);
        let open = open
            .or((entered.is_some() && handlers.len() == DEEPEST_NESTING).then_some(0))
            .map(|at| handlers.remove(at));
        handlers.extend(entered.map(|position| (position, now)));
        match (open, entered) {
            (Some((position, since)), None) => {
                self.irqs[position]
                    .durations
                    .add_at(elapsed(since, now), now, cpu)
            }
            (Some((position, _)), Some(_)) => self.irqs[position].unmatched += 1,
            (None, Some(_)) => {}
            (None, None) => {
                let known = self
                    .irq_names
                    .get(&irq)
                    .and_then(|names| names.values().next().copied());
                let position = known.unwrap_or_else(|| self.position_of(irq, b""));
                self.irqs[position].unmatched += 1;
            }
        }
    }

    fn reset(&mut self, cpu: u32) {
        let Cpu { vectors, handlers } = std::mem::take(grown_to(&mut self.cpus, cpu));
        for (vector, times) in vectors.iter().zip(&mut self.softirqs) {
            times.unmatched +=
                u64::from(vector.pending.is_some()) + u64::from(vector.running.is_some());
        }
        handlers
            .into_iter()
            .for_each(|(position, _)| self.irqs[position].unmatched += 1);
    }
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
        let (mut roles, scan) = Roles::bind(&source.into(), role_of);
        let (mut events, mut tally) = (scan.events(), Tally::default());
        while let Some(event) = events.next_ref()? {
            event
                .losses()
                .iter()
                .for_each(|loss| tally.reset(loss.cpu()));
            match roles.of(event) {
                Some(&Role::Softirq(step, vector, names)) => {
                    let number = vector
                        .bits(event.payload())
                        .filter(|&number| number < VECTORS as u64);
                    tally.all.unmatched += u64::from(number.is_none());
                    number
                        .and_then(|number| tally.softirq(event, step, number as u32, names))
                        .map(&mut visit);
                }
                Some(&Role::Irq(irq, name)) => {
                    let name = name.map(|name| name.text(event.payload()).unwrap_or_default());
                    irq.bits(event.payload())
                        .into_iter()
                        .for_each(|irq| tally.irq(event, irq as i32, name));
                    if tally.irqs.len() > scan.limits().tasks {
                        return Err(Error::limit(
                            "the number of interrupt handlers",
                            scan.limits().tasks,
                            "max_tasks",
                        ));
                    }
                }
                None => {}
            }
        }
        (0..tally.cpus.len() as u32).for_each(|cpu| tally.reset(cpu));
        let Tally {
            mut softirqs,
            mut all,
            mut irqs,
            ..
        } = tally;
        softirqs.retain(|times| times.vector.is_some());
        if softirqs.is_empty() && irqs.is_empty() {
            nothing_recorded(
                &scan,
                "softirq or interrupt",
                "-e softirq_raise -e softirq_entry -e softirq_exit -e irq_handler_entry -e irq_handler_exit",
            )?;
        }
        (all.name, all.unmatched) = (
            "all".into(),
            all.unmatched + softirqs.iter().map(|times| times.unmatched).sum::<u64>(),
        );
        irqs.sort_by(|a, b| (a.irq, &a.name).cmp(&(b.irq, &b.name)));
        Ok(InterruptTimes {
            softirqs,
            all,
            irqs,
        })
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
