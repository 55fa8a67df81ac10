//! Pairs the raises, entries and exits of interrupts on each CPU, and adds up their times.

use std::collections::BTreeMap;

use super::{InterruptTimes, IrqTimes, Line, SoftirqRun, SoftirqTimes};
use crate::analysis::activity::vector_of;
use crate::analysis::roles::grown_to;
use crate::base::strings::SOFTIRQS;
use crate::{Event, Field, Format, NameTable, Trace};

/// The kernel keeps pending softirqs in a 32-bit mask.
const VECTORS: u64 = 32;
/// With this many handlers open on a CPU, the oldest is taken to have lost its exit.
const DEEPEST_NESTING: usize = 16;

/// What a format of the system `irq` means, with the fields that are needed from it.
pub(super) enum Role<'t> {
    Softirq {
        step: Step,
        vector: &'t Field,
        names: Option<&'t NameTable>,
    },
    IrqEntry {
        irq: &'t Field,
        name: &'t Field,
    },
    IrqExit {
        irq: &'t Field,
    },
    Vector {
        name: &'t str,
        number: &'t Field,
        begins: bool,
    },
}

#[derive(Clone, Copy)]
pub(super) enum Step {
    Raise,
    Entry,
    Exit,
}

impl<'t> Role<'t> {
    pub(super) fn of(format: &'t Format, trace: &'t Trace) -> Option<Role<'t>> {
        let number = |name| format.find_field(name).filter(|field| field.is_integer());
        if let Some((name, begins)) = vector_of(format) {
            return Some(Role::Vector {
                name,
                number: number("vector")?,
                begins,
            });
        }
        if format.system() != "irq" {
            return None;
        }
        let softirq = |step| {
            let vector = number("vec")?;
            Some(Role::Softirq {
                step,
                vector,
                names: trace.name_table(vector),
            })
        };
        match format.name() {
            "softirq_raise" => softirq(Step::Raise),
            "softirq_entry" => softirq(Step::Entry),
            "softirq_exit" => softirq(Step::Exit),
            "irq_handler_entry" => Some(Role::IrqEntry {
                irq: number("irq")?,
                name: format.find_field("name")?,
            }),
            "irq_handler_exit" => Some(Role::IrqExit {
                irq: number("irq")?,
            }),
            _ => None,
        }
    }
}

/// The state of one softirq vector on one CPU.
#[derive(Clone, Copy, Default)]
struct Vector {
    /// The time of the first raise since the last entry.
    pending: Option<u64>,
    running: Option<OpenSoftirq>,
}

/// A softirq that has been entered and has not exited yet.
#[derive(Clone, Copy)]
struct OpenSoftirq {
    raised: Option<u64>,
    entered: u64,
}

/// A hard interrupt's handler that has been entered and has not exited yet.
struct OpenHandler {
    /// The position of its times in `Tally::irqs`.
    position: usize,
    entered: u64,
}

#[derive(Default)]
struct Cpu {
    vectors: Vec<Vector>,
    /// The innermost is last.
    handlers: Vec<OpenHandler>,
}

impl Cpu {
    /// Removes the innermost open handler of `irq`.
    fn take_handler(&mut self, irq: Line, irqs: &[IrqTimes]) -> Option<OpenHandler> {
        let is_wanted = |handler: &OpenHandler| irqs[handler.position].irq == irq;
        let depth = self.handlers.iter().rposition(is_wanted)?;
        Some(self.handlers.remove(depth))
    }
}

#[derive(Default)]
pub(super) struct Tally {
    /// By *place*, which numbers the CPUs of all machines one after another.
    cpus: Vec<Cpu>,
    softirqs: Vec<SoftirqTimes>,
    all: SoftirqTimes,
    irqs: Vec<IrqTimes>,
    /// Positions in `irqs`, by number and then by name, because devices may share a line.
    irq_names: BTreeMap<Line, BTreeMap<Vec<u8>, usize>>,
}

fn elapsed(from: u64, to: u64) -> i64 {
    to.saturating_sub(from).try_into().unwrap_or(i64::MAX)
}

fn vector_name(number: u32, names: Option<&NameTable>) -> String {
    let recorded = names.and_then(|names| names.names(number.into()).pop());
    match recorded.or(SOFTIRQS.get(number as usize).copied()) {
        Some(name) => name.to_owned(),
        None => number.to_string(),
    }
}

impl SoftirqTimes {
    #[inline]
    fn add(&mut self, run: &SoftirqRun) {
        let SoftirqRun {
            cpu,
            entered,
            exited,
            ..
        } = *run;
        self.entry_to_exit
            .add_at(elapsed(entered, exited), exited, cpu);
        if let Some(raised) = run.raised {
            self.raise_to_entry
                .add_at(elapsed(raised, entered), exited, cpu);
            self.raise_to_exit
                .add_at(elapsed(raised, exited), exited, cpu);
        }
    }
}

impl Tally {
    /// Takes a softirq event with its vector's number, and returns the run that it completes.
    pub(super) fn softirq(
        &mut self,
        event: &Event<'_>,
        place: u32,
        step: Step,
        number: Option<u64>,
        names: Option<&NameTable>,
    ) -> Option<SoftirqRun> {
        let Some(number @ ..VECTORS) = number else {
            self.all.unmatched += 1;
            return None;
        };
        let number = number as u32;
        let now = event.timestamp();
        let cpu = event.cpu();
        let times = grown_to(&mut self.softirqs, number);
        if times.vector.is_none() {
            times.vector = Some(number);
            times.name = vector_name(number, names);
        }
        let vector = grown_to(&mut grown_to(&mut self.cpus, place).vectors, number);
        match step {
            Step::Raise => {
                vector.pending.get_or_insert(now);
                None
            }
            Step::Entry => {
                let lacks_raise = vector.pending.is_none();
                let last_lacks_exit = vector.running.is_some();
                times.unmatched += u64::from(lacks_raise) + u64::from(last_lacks_exit);
                vector.running = Some(OpenSoftirq {
                    raised: vector.pending.take(),
                    entered: now,
                });
                None
            }
            Step::Exit => {
                let Some(OpenSoftirq { raised, entered }) = vector.running.take() else {
                    times.unmatched += 1;
                    return None;
                };
                let run = SoftirqRun {
                    vector: number,
                    cpu,
                    raised,
                    entered,
                    exited: now,
                };
                times.add(&run);
                self.all.add(&run);
                Some(run)
            }
        }
    }

    /// Finds or adds a handler's times.
    fn position_of(&mut self, irq: Line, name: &[u8]) -> usize {
        let names = self.irq_names.entry(irq).or_default();
        if let Some(&position) = names.get(name) {
            return position;
        }
        let position = self.irqs.len();
        names.insert(name.to_vec(), position);
        self.irqs.push(IrqTimes {
            irq,
            name: String::from_utf8_lossy(name).into_owned(),
            ..IrqTimes::default()
        });
        position
    }

    pub(super) fn handler_count(&self) -> usize {
        self.irqs.len()
    }

    pub(super) fn enter_irq(&mut self, event: &Event<'_>, place: u32, irq: Line, name: &[u8]) {
        let position = self.position_of(irq, name);
        let cpu = grown_to(&mut self.cpus, place);
        // An interrupt does not nest in itself, so an open handler of this one has lost its exit.
        if let Some(earlier) = cpu.take_handler(irq, &self.irqs) {
            self.irqs[earlier.position].unmatched += 1;
        } else if cpu.handlers.len() == DEEPEST_NESTING {
            let oldest = cpu.handlers.remove(0);
            self.irqs[oldest.position].unmatched += 1;
        }
        cpu.handlers.push(OpenHandler {
            position,
            entered: event.timestamp(),
        });
    }

    pub(super) fn exit_irq(&mut self, event: &Event<'_>, place: u32, irq: Line) {
        let now = event.timestamp();
        let cpu = grown_to(&mut self.cpus, place);
        if let Some(handler) = cpu.take_handler(irq, &self.irqs) {
            let durations = &mut self.irqs[handler.position].durations;
            durations.add_at(elapsed(handler.entered, now), now, event.cpu());
            return;
        }
        // An exit does not name its handler, so it counts for the first of its interrupt.
        let names = self.irq_names.get(&irq);
        let position = match names.and_then(|names| names.values().next()) {
            Some(&position) => position,
            None => self.position_of(irq, b""),
        };
        self.irqs[position].unmatched += 1;
    }

    /// Counts whatever is pending or open on a CPU as unmatched, and forgets it.
    pub(super) fn reset(&mut self, place: u32) {
        let Cpu { vectors, handlers } = std::mem::take(grown_to(&mut self.cpus, place));
        for (vector, times) in vectors.iter().zip(&mut self.softirqs) {
            times.unmatched +=
                u64::from(vector.pending.is_some()) + u64::from(vector.running.is_some());
        }
        for handler in handlers {
            self.irqs[handler.position].unmatched += 1;
        }
    }

    pub(super) fn finish(mut self) -> InterruptTimes {
        for cpu in 0..self.cpus.len() as u32 {
            self.reset(cpu);
        }
        self.softirqs.retain(|times| times.vector.is_some());
        self.all.name = "all".into();
        for times in &self.softirqs {
            self.all.unmatched += times.unmatched;
        }
        self.irqs
            .sort_by(|a, b| (a.irq, &a.name).cmp(&(b.irq, &b.name)));
        InterruptTimes {
            softirqs: self.softirqs,
            all: self.all,
            irqs: self.irqs,
        }
    }
}
