//! Pairs the entries and exits of each hard interrupt on each CPU.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{IrqTimes, Line, elapsed};
use crate::analysis::machines::Origin;
use crate::analysis::names::Names;
use crate::analysis::pairs::{Pairing, Reach};
use crate::base::strings::lossy;

#[derive(Clone, Copy)]
pub(super) struct Step {
    pub(super) time: u64,
    /// For an entry, the number of the handler's name. Devices may share a line.
    pub(super) handler: Option<usize>,
}

#[derive(Default)]
pub(super) struct Handlers {
    /// An exit does not name its handler, so those without an entry are under `None`.
    pub(super) times: HashMap<(Line, Option<usize>), IrqTimes>,
    /// For each line, whether its first event is an exit.
    pub(super) starts_with_exit: HashMap<Line, bool>,
}

impl Pairing for Handlers {
    /// A machine, a CPU and a line.
    type Key = (usize, u32, Line);
    type Step = Step;
    type Open = Step;

    fn reach(&(machine, cpu, _): &Self::Key) -> Reach {
        Reach::Cpu(machine, cpu)
    }

    #[inline]
    fn step(&mut self, key: &Self::Key, open: &mut Option<Step>, step: Step) {
        let entry = *open;
        Handlers::catch_up(open, &step);
        match (entry, step.handler) {
            // An interrupt does not nest in itself, so the open one has lost its exit.
            (Some(entry), Some(_)) => self.cut(key, entry, 0),
            (Some(entry), None) => {
                let durations = &mut self.times_of(key, entry).durations;
                durations.add_at(elapsed(entry.time, step.time), step.time, key.1);
            }
            (None, Some(_)) => {}
            (None, None) => self.cut(key, step, 0),
        }
    }

    fn cut(&mut self, key: &Self::Key, step: Step, _: u64) {
        self.times_of(key, step).unmatched += 1;
    }

    fn catch_up(open: &mut Option<Step>, step: &Step) -> bool {
        *open = step.handler.map(|_| *step);
        true
    }
}

impl Handlers {
    fn times_of(&mut self, &(machine, _, line): &(usize, u32, Line), step: Step) -> &mut IrqTimes {
        let times = self.times.entry((line, step.handler)).or_default();
        times.origin.add(Origin::One(machine));
        times
    }

    pub(super) fn append(&mut self, later: Handlers) {
        for (key, times) in later.times {
            self.times.entry(key).or_default().merge(&times);
        }
        for (line, is_exit) in later.starts_with_exit {
            self.starts_with_exit.entry(line).or_insert(is_exit);
        }
    }

    /// Exits without an entry count for the first handler of their line by name. If a line starts with
    /// one, that is a handler without a name.
    pub(super) fn finish(self, names: &Names) -> Vec<IrqTimes> {
        let mut rows = BTreeMap::<_, IrqTimes>::new();
        let mut times = Vec::from_iter(self.times);
        times.sort_by_key(|((_, handler), _)| handler.is_none());
        for ((irq, handler), times) in times {
            let first = rows.range((irq, String::new())..).next();
            let name = match (handler, first) {
                (Some(number), _) => lossy(&names.name(number)),
                (None, Some(((line, name), _))) if *line == irq && !self.starts_with_exit[&irq] => {
                    name.clone()
                }
                (None, _) => String::new(),
            };
            rows.entry((irq, name)).or_default().merge(&times);
        }
        let named = |((irq, name), times)| IrqTimes { irq, name, ..times };
        rows.into_iter().map(named).collect()
    }
}

impl IrqTimes {
    fn merge(&mut self, other: &IrqTimes) {
        self.durations.merge(&other.durations);
        self.unmatched += other.unmatched;
        self.origin.add(other.origin);
    }
}
