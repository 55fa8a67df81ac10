//! Pairs the raises, entries and exits of each softirq vector on each CPU.

use super::{SoftirqRun, SoftirqTimes, elapsed};
use crate::analysis::machines::Origin;
use crate::analysis::pairs::{Pairing, Reach};
use crate::analysis::roles::grown_to;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step {
    Raise,
    Entry,
    Exit,
}

/// The state of one vector on one CPU.
#[derive(Clone, Copy, Default)]
pub(super) struct Vector {
    /// The time of the first raise since the last entry.
    pending: Option<u64>,
    /// When the run that has not exited yet was raised, and when it was entered.
    running: Option<(Option<u64>, u64)>,
}

impl Vector {
    fn after(mut self, (step, time): (Step, u64)) -> Vector {
        match step {
            Step::Raise => self.pending = self.pending.or(Some(time)),
            Step::Entry => self.running = Some((self.pending.take(), time)),
            Step::Exit => self.running = None,
        }
        self
    }
}

#[derive(Default)]
pub(super) struct Softirqs {
    /// By number.
    pub(super) vectors: Vec<SoftirqTimes>,
    pub(super) last_run: Option<SoftirqRun>,
}

impl Pairing for Softirqs {
    /// A machine, a CPU and a vector.
    type Key = (usize, u32, u32);
    type Step = (Step, u64);
    type Open = Vector;

    fn reach(&(machine, cpu, _): &Self::Key) -> Reach {
        Reach::Cpu(machine, cpu)
    }

    #[inline]
    fn step(
        &mut self,
        &(machine, cpu, vector): &Self::Key,
        open: &mut Option<Vector>,
        step: Self::Step,
    ) {
        let before = open.unwrap_or_default();
        *open = Some(before.after(step));
        let times = grown_to(&mut self.vectors, vector);
        times.origin.add(Origin::One(machine));
        match (step, before.running) {
            ((Step::Raise, _), _) => {}
            ((Step::Entry, _), unfinished) => {
                times.unmatched +=
                    u64::from(before.pending.is_none()) + u64::from(unfinished.is_some());
            }
            ((Step::Exit, _), None) => times.unmatched += 1,
            ((Step::Exit, exited), Some((raised, entered))) => {
                times
                    .entry_to_exit
                    .add_at(elapsed(entered, exited), exited, cpu);
                if let Some(raised) = raised {
                    times
                        .raise_to_entry
                        .add_at(elapsed(raised, entered), exited, cpu);
                    times
                        .raise_to_exit
                        .add_at(elapsed(raised, exited), exited, cpu);
                }
                self.last_run = Some(SoftirqRun {
                    vector,
                    cpu,
                    raised,
                    entered,
                    exited,
                });
            }
        }
    }

    fn cut(&mut self, &(machine, _, vector): &Self::Key, open: Vector, _: u64) {
        let times = grown_to(&mut self.vectors, vector);
        times.origin.add(Origin::One(machine));
        times.unmatched += u64::from(open.pending.is_some()) + u64::from(open.running.is_some());
    }

    /// An entry takes a raise that may be from before. That no longer matters once its run is over.
    fn catch_up(open: &mut Option<Vector>, step: &Self::Step) -> bool {
        let before = open.unwrap_or_default();
        *open = Some(before.after(*step));
        before.running.is_some() && step.0 != Step::Raise
    }
}

impl SoftirqTimes {
    /// Adds the times of another, and keeps its own name.
    pub(super) fn merge(&mut self, other: &SoftirqTimes) {
        self.raise_to_exit.merge(&other.raise_to_exit);
        self.raise_to_entry.merge(&other.raise_to_entry);
        self.entry_to_exit.merge(&other.entry_to_exit);
        self.unmatched += other.unmatched;
        self.origin.add(other.origin);
    }
}
