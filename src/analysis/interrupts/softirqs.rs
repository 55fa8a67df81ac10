//! Pairs the raises, entries and exits of the softirqs on each CPU.
//!
//! `handle_softirqs` works in rounds. It copies and clears the mask of pending vectors, and then runs
//! those in rising order. So a raise during a round is for the next, even if its vector is still to run.
//! No event marks a round's start, and an interrupt may come between that and the first entry. So the
//! last raises before an entry may turn out to be for the round after it.

use super::{SoftirqRun, SoftirqTimes, elapsed};
use crate::analysis::machines::Origin;
use crate::analysis::pairs::{Pairing, Reach};
use crate::analysis::roles::grown_to;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step {
    Raise(u32),
    /// With the pid of the task that runs it.
    Entry(u32, i32),
    Exit(u32),
    /// From one pid to another. On PREEMPT_RT that can happen within a softirq.
    Switch(i32, i32),
}

/// Vectors, each with the time of its first raise.
type Raises = Vec<(u32, u64)>;

fn has(raises: &Raises, vector: u32) -> bool {
    raises.iter().any(|&(own, _)| own == vector)
}

/// Returns its time.
fn remove(raises: &mut Raises, vector: u32) -> Option<u64> {
    let position = raises.iter().position(|&(own, _)| own == vector)?;
    Some(raises.swap_remove(position).1)
}

/// The state of one CPU.
#[derive(Default)]
pub(super) struct Round {
    /// Those that have been raised since the round began.
    pending: Raises,
    /// Those that the round has yet to run.
    taken: Raises,
    /// Those among them that the round before has left over.
    left_over: Vec<u32>,
    /// The last raise of each vector that was pending already: since this round began, before this round,
    /// and before the last.
    repeated: [Raises; 3],
    last_vector: Option<u32>,
    /// How many entries in a row have begun a round for sure, since their vector did not rise.
    sure_starts: u32,
    running: Option<Running>,
}

#[derive(Clone, Copy)]
struct Running {
    /// Its exit is not filled in.
    run: SoftirqRun,
    pid: i32,
    preempted: u64,
    preempted_since: Option<u64>,
}

impl Round {
    /// `lose` gets the vector of each event that turns out to have no match. Returns the run that ends.
    #[inline]
    fn take(&mut self, (step, time): (Step, u64), mut lose: impl FnMut(u32)) -> Option<Running> {
        match (step, &mut self.running) {
            (Step::Raise(vector), _) if has(&self.pending, vector) => {
                remove(&mut self.repeated[0], vector);
                self.repeated[0].push((vector, time));
            }
            (Step::Raise(vector), _) => self.pending.push((vector, time)),
            (Step::Entry(vector, pid), _) => self.enter(vector, pid, time, lose),
            (Step::Exit(vector), Some(running)) if running.run.vector == vector => {
                return self.running.take();
            }
            (Step::Exit(vector), _) => lose(vector),
            (Step::Switch(from, _), Some(running)) if running.pid == from => {
                running.preempted_since = Some(time)
            }
            (Step::Switch(_, to), Some(running)) if running.pid == to => {
                let since = running.preempted_since.take().unwrap_or(time);
                running.preempted += time.saturating_sub(since);
            }
            (Step::Switch(..), _) => {}
        }
        None
    }

    /// A raise that two rounds have passed over has lost its entry. One that is raised anew counts from then.
    fn begin_round(&mut self, mut lose: impl FnMut(u32)) {
        let earlier_left_over = std::mem::take(&mut self.left_over);
        for (vector, time) in self.taken.drain(..) {
            if earlier_left_over.contains(&vector) {
                lose(vector);
            } else if !has(&self.pending, vector) {
                self.pending.push((vector, time));
                self.left_over.push(vector);
            }
        }
        std::mem::swap(&mut self.taken, &mut self.pending);
        self.repeated.rotate_right(1);
        self.repeated[0].clear();
    }

    fn enter(&mut self, vector: u32, pid: i32, time: u64, mut lose: impl FnMut(u32)) {
        let has_not_risen = self
            .last_vector
            .replace(vector)
            .is_some_and(|last| vector <= last);
        self.sure_starts = if has_not_risen {
            self.sure_starts.saturating_add(1)
        } else {
            0
        };
        if has_not_risen || !has(&self.taken, vector) && has(&self.pending, vector) {
            self.begin_round(&mut lose);
        }
        let raised =
            remove(&mut self.taken, vector).or_else(|| remove(&mut self.repeated[2], vector));
        if raised.is_none() {
            lose(vector);
        }
        let run = SoftirqRun {
            vector,
            cpu: 0,
            raised,
            entered: time,
            exited: time,
        };
        let running = Running {
            run,
            pid,
            preempted: 0,
            preempted_since: None,
        };
        if let Some(unfinished) = self.running.replace(running) {
            lose(unfinished.run.vector);
        }
    }
}

#[derive(Default)]
pub(super) struct Softirqs {
    /// By number.
    pub(super) vectors: Vec<SoftirqTimes>,
    pub(super) last_run: Option<SoftirqRun>,
}

impl Softirqs {
    #[inline]
    fn times_of(&mut self, machine: usize, vector: u32) -> &mut SoftirqTimes {
        let times = grown_to(&mut self.vectors, vector);
        times.origin.add(Origin::One(machine));
        times
    }
}

impl Pairing for Softirqs {
    /// A machine and a CPU.
    type Key = (usize, u32);
    type Step = (Step, u64);
    type Open = Round;

    fn reach(&(machine, cpu): &Self::Key) -> Reach {
        Reach::Cpu(machine, cpu)
    }

    #[inline]
    fn step(&mut self, &(machine, cpu): &Self::Key, round: &mut Option<Round>, step: Self::Step) {
        let lose = |vector| self.times_of(machine, vector).unmatched += 1;
        let Some(Running { run, preempted, .. }) = round.get_or_insert_default().take(step, lose)
        else {
            return;
        };
        let (times, exited) = (self.times_of(machine, run.vector), step.1);
        times
            .entry_to_exit
            .add_at(elapsed(run.entered, exited), exited, cpu);
        times.on_cpu.add_at(
            elapsed(run.entered.saturating_add(preempted), exited),
            exited,
            cpu,
        );
        if preempted > 0 {
            times.preempted.add_at(elapsed(0, preempted), exited, cpu);
        }
        if let Some(raised) = run.raised {
            times
                .raise_to_entry
                .add_at(elapsed(raised, run.entered), exited, cpu);
            times
                .raise_to_exit
                .add_at(elapsed(raised, exited), exited, cpu);
        }
        self.last_run = Some(SoftirqRun { cpu, exited, ..run });
    }

    fn cut(&mut self, &(machine, _): &Self::Key, round: Round, _: u64) {
        let raised = round
            .pending
            .iter()
            .chain(&round.taken)
            .map(|&(vector, _)| vector);
        for vector in raised.chain(round.running.map(|running| running.run.vector)) {
            self.times_of(machine, vector).unmatched += 1;
        }
    }

    /// The first round takes all earlier raises, and nothing of them outlasts two more.
    fn catch_up(round: &mut Option<Round>, step: &Self::Step) -> bool {
        let round = round.get_or_insert_default();
        round.take(*step, |_| {});
        round.sure_starts >= 3
    }
}

impl SoftirqTimes {
    /// Adds the times of another, and keeps its own name.
    pub(super) fn merge(&mut self, other: &SoftirqTimes) {
        self.raise_to_exit.merge(&other.raise_to_exit);
        self.raise_to_entry.merge(&other.raise_to_entry);
        self.entry_to_exit.merge(&other.entry_to_exit);
        self.on_cpu.merge(&other.on_cpu);
        self.preempted.merge(&other.preempted);
        self.unmatched += other.unmatched;
        self.origin.add(other.origin);
    }
}
