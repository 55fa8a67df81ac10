//! Reads the events of interrupts, and has them paired and added up.

use super::handlers::{self, Handlers};
use super::softirqs::{Softirqs, Step};
use super::{InterruptTimes, Line, SoftirqTimes};
use crate::analysis::machines::Machines;
use crate::analysis::model::activity::vector_of;
use crate::analysis::names::Names;
use crate::analysis::pairs::Pairs;
use crate::analysis::roles::{Roles, grown_to, nothing_recorded, require_cpus};
use crate::base::faults::beyond_limit;
use crate::base::strings::SOFTIRQS;
use crate::{Analysis, Event, Field, Format, Loss, NameTable, Result, Scan, Slice, Trace};

/// The kernel keeps pending softirqs in a 32-bit mask.
const VECTORS: u64 = 32;

/// What a format means, with the fields that are needed from it.
enum Role<'t> {
    Softirq {
        /// It is given the vector and the pid.
        step: fn(u32, i32) -> Step,
        vector: &'t Field,
        names: Option<&'t NameTable>,
    },
    Switch {
        prev: &'t Field,
        next: &'t Field,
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

impl<'t> Role<'t> {
    fn of(format: &'t Format, trace: &'t Trace) -> Option<Role<'t>> {
        let number = |name| format.find_field(name).filter(|field| field.is_integer());
        if let Some((name, begins)) = vector_of(format) {
            return Some(Role::Vector {
                name,
                number: number("vector")?,
                begins,
            });
        }
        if format.name() == "sched_switch" {
            return Some(Role::Switch {
                prev: number("prev_pid")?,
                next: number("next_pid")?,
            });
        }
        if format.system() != "irq" {
            return None;
        }
        let softirq = |step: fn(u32, i32) -> Step| {
            let vector = number("vec")?;
            Some(Role::Softirq {
                step,
                vector,
                names: trace.name_table(vector),
            })
        };
        match format.name() {
            "softirq_raise" => softirq(|vector, _| Step::Raise(vector)),
            "softirq_entry" => softirq(Step::Entry),
            "softirq_exit" => softirq(|vector, _| Step::Exit(vector)),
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

pub(super) struct Tally<'t> {
    scan: Scan<'t>,
    roles: Roles<Role<'t>>,
    machines: Machines,
    names: Names,
    most_handlers: usize,
}

pub(super) struct State {
    pub(super) softirqs: Pairs<Softirqs>,
    /// Events whose vector cannot be one.
    stray_softirqs: u64,
    handlers: Pairs<Handlers>,
    names: Names,
}

impl<'t> Tally<'t> {
    /// Also returns the scan of the events that it needs.
    pub(super) fn bind(scan: &Scan<'t>) -> Result<(Tally<'t>, Scan<'t>)> {
        require_cpus(scan)?;
        let (roles, scan) = Roles::bind(scan, Role::of);
        let tally = Tally {
            scan: scan.clone(),
            roles,
            machines: Machines::of(&scan),
            names: Names::default(),
            most_handlers: scan.limits().task_limit(),
        };
        Ok((tally, scan))
    }

    /// `None` if the event is too short.
    #[inline]
    fn add(&self, state: &mut State, event: &Event<'t>) -> Option<()> {
        let (payload, time) = (event.payload(), event.timestamp());
        let (machine, cpu) = (self.machines.number(event.trace()), event.cpu());
        let (is_vector, number, name) = match *self.roles.of(event)? {
            Role::Softirq {
                step,
                vector,
                names,
            } => {
                let Some(number @ ..VECTORS) = vector.try_uint(payload) else {
                    state.stray_softirqs += 1;
                    return None;
                };
                let times = grown_to(&mut state.softirqs.totals.vectors, number as u32);
                if times.vector.is_none() {
                    (times.vector, times.name) = (Some(number as u32), vector_name(number, names));
                }
                state
                    .softirqs
                    .step((machine, cpu), (step(number as u32, event.pid()), time));
                return Some(());
            }
            Role::Switch { prev, next } => {
                let step = Step::Switch(
                    prev.try_uint(payload)? as i32,
                    next.try_uint(payload)? as i32,
                );
                state.softirqs.step((machine, cpu), (step, time));
                return Some(());
            }
            Role::IrqEntry { irq, name } => (
                false,
                irq.try_uint(payload)?,
                name.try_text(payload).or(Some(b"")),
            ),
            Role::IrqExit { irq } => (false, irq.try_uint(payload)?, None),
            Role::Vector {
                name,
                number,
                begins,
            } => (
                true,
                number.try_uint(payload).unwrap_or(0),
                begins.then_some(name.as_bytes()),
            ),
        };
        let line = Line {
            is_vector,
            number: number as i32,
        };
        let starts_with_exit = &mut state.handlers.totals.starts_with_exit;
        starts_with_exit.entry(line).or_insert(name.is_none());
        let handler = name.map(|name| state.names.number(name));
        state
            .handlers
            .step((machine, cpu, line), handlers::Step { time, handler });
        Some(())
    }

    #[inline]
    fn check_size(&self, state: &State) -> Result<()> {
        let Handlers {
            times,
            starts_with_exit,
        } = &state.handlers.totals;
        if times.len().max(starts_with_exit.len()) > self.most_handlers {
            let what = "the number of interrupt handlers";
            return Err(beyond_limit(what, self.most_handlers, "max_tasks"));
        }
        Ok(())
    }
}

fn vector_name(number: u64, names: Option<&NameTable>) -> String {
    let recorded = names.and_then(|names| names.names(number).pop());
    match recorded.or(SOFTIRQS.get(number as usize).copied()) {
        Some(name) => name.to_owned(),
        None => number.to_string(),
    }
}

impl<'t> Analysis<'t> for Tally<'t> {
    type State = State;
    type Output = InterruptTimes;

    fn start(&self, slice: &Slice) -> State {
        State {
            softirqs: Pairs::new(Softirqs::default(), slice),
            stray_softirqs: 0,
            handlers: Pairs::new(Handlers::default(), slice),
            names: self.names.clone(),
        }
    }

    #[inline]
    fn observe(&self, state: &mut State, event: &Event<'t>) -> Result<()> {
        state.softirqs.see_gaps(event, &self.machines);
        state.handlers.see_gaps(event, &self.machines);
        self.add(state, event);
        self.check_size(state)
    }

    fn append(&self, earlier: &mut State, later: State) -> Result<()> {
        for (number, more) in (0..).zip(earlier.softirqs.append(later.softirqs).vectors) {
            let times = grown_to(&mut earlier.softirqs.totals.vectors, number);
            times.merge(&more);
            if times.vector.is_none() {
                (times.vector, times.name) = (more.vector, more.name);
            }
        }
        earlier.stray_softirqs += later.stray_softirqs;
        let handlers = earlier.handlers.append(later.handlers);
        earlier.handlers.totals.append(handlers);
        self.check_size(earlier)
    }

    fn finish(&self, mut state: State, _: &[Loss<'t>]) -> Result<InterruptTimes> {
        state.softirqs.cut_all(|_| 0);
        state.handlers.cut_all(|_| 0);
        self.check_size(&state)?;
        let mut softirqs = state.softirqs.totals.vectors;
        softirqs.retain(|times| times.vector.is_some());
        let irqs = state.handlers.totals.finish(&self.names);
        if softirqs.is_empty() && irqs.is_empty() {
            return Err(nothing_recorded(
                &self.scan,
                "softirq or interrupt",
                "-e softirq_raise -e softirq_entry -e softirq_exit \
                 -e irq_handler_entry -e irq_handler_exit -e irq_vectors",
            ));
        }
        let mut all = SoftirqTimes {
            name: "all".into(),
            unmatched: state.stray_softirqs,
            ..SoftirqTimes::default()
        };
        softirqs.iter().for_each(|times| all.merge(times));
        let file_count = self.scan.traces().len();
        Ok(InterruptTimes {
            softirqs,
            all,
            irqs,
            file_count,
        })
    }
}
