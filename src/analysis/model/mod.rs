//! The one model of what each task and each CPU was doing. It claims only what the recording shows.
//!
//! ```text
//!                       ┌ probe: what was recorded? ┐
//! events ── facts ──────┴────────── tracker ────────┴── spans, stints ── an observer
//!           (on any thread)      (one for each machine)
//! ```
//!
//! Workers reduce the events of a slice to [facts]. One [tracker] for each machine takes them in order.
//! It holds a span back until an event confirms it, and else gives it as unknown. What it may conclude
//! from silence is found out beforehand, by a [probe] that mostly reads only the start.

pub(super) mod activity;
mod coverage;
mod facts;
mod interrupts;
#[cfg(feature = "serde")]
mod packed;
mod probe;
mod roles;
pub(crate) mod span;
mod threads;
mod tracker;

use std::sync::{Mutex, PoisonError};

use super::machines::Machines;
use super::names::Names;
use super::roles::{nothing_recorded, require_cpus};
use crate::base::faults::invalid;
use crate::{Analysis, Event, Loss, Result, Scan, Slice};
pub use coverage::Coverage;
pub(crate) use facts::WakeStep;
use facts::{FactReader, Facts};
pub(crate) use interrupts::{Interruption, Source};
use probe::Period;
use span::{Task, TaskSpan, TimelineItem, Wake};
use tracker::Tracker;

/// On one thread, facts are tracked when there are so many, which still fit the cache.
const FACTS_AT_ONCE: usize = 256;

/// What an observer needs beyond the states of tasks. None of it changes those.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wants {
    pub(crate) stacks: bool,
    pub(crate) vruntimes: bool,
    pub(crate) interrupts: bool,
}

/// A time in which a CPU belonged to one holder, interrupts included. What no stint covers is unknown.
#[derive(Clone, Copy)]
pub(crate) struct Stint {
    pub(super) machine: usize,
    pub(super) cpu: u32,
    pub(super) start: u64,
    pub(super) end: u64,
    pub(super) holder: Holder,
}

#[derive(Clone, Copy)]
pub(crate) enum Holder {
    Idle,
    /// With its priority.
    Task(Task, Option<i32>),
    /// The CPU's events were lost.
    Lost,
}

/// Takes what the model finds, each thing when it is sure of it.
pub(crate) trait Observer<'t> {
    /// Whether it looks at stacks, wakers or vruntimes. Without those the tracker has half the work.
    const NEEDS_DETAILS: bool = true;

    /// Spans are lent, because moving them would cost more than finding them.
    fn span(&mut self, _span: &mut TaskSpan<'t>) {}

    /// Any item but a span.
    fn instant(&mut self, _item: TimelineItem<'t>) {}

    /// A task has been named for the first time.
    fn introduce(&mut self, _task: &Task, _time: u64) {}

    fn stint(&mut self, _stint: &Stint) {}

    fn interruption(&mut self, _interruption: &Interruption) {}

    /// A task that was not runnable has been woken.
    fn wake(&mut self, _task: &Task, _wake: &Wake) {}

    /// A waiting task has come onto the queue of the CPU `to`, by a migration if there is a `from`.
    fn queue(&mut self, _wait: &TaskSpan<'t>, _from: Option<u32>, _to: u32, _time: u64) {}

    /// A CPU has switched to a task, or else to its idle task.
    fn switch(&mut self, _machine: usize, _cpu: u32, _next: Option<&Task>, _time: u64) {}

    /// A `sched_migrate_task`, whatever is known of its task.
    fn migration(&mut self, _machine: usize, _pid: i32, _to: u32, _time: u64) {}
}

/// An observer for those who want only the [`Coverage`].
impl Observer<'_> for () {
    const NEEDS_DETAILS: bool = false;
}

/// A scan that is ready to be followed.
pub(crate) struct Model<'t> {
    /// Of the events that it needs.
    scan: Scan<'t>,
    reader: FactReader<'t>,
    #[cfg(feature = "serde")]
    wants: Wants,
    /// By machine, in the order of time.
    periods: Vec<Vec<Period<'t>>>,
    /// It stops here, whatever comes later.
    until: u64,
    /// Those of interrupts.
    pub(super) names: Names,
}

/// The trackers of all machines.
pub(super) struct Trackers<'t> {
    by_machine: Vec<Tracker<'t>>,
    /// Those that have not been tracked yet.
    facts: Facts<'t>,
}

impl<'t> Trackers<'t> {
    /// Takes all the facts that it has got.
    pub(super) fn catch_up(&mut self, observer: &mut impl Observer<'t>) {
        track(&mut self.by_machine, &mut self.facts, observer);
    }
}

#[inline(never)]
fn track<'t>(
    trackers: &mut [Tracker<'t>],
    facts: &mut Facts<'t>,
    observer: &mut impl Observer<'t>,
) {
    facts.drain(
        #[inline(always)]
        |fact, what| trackers[fact.machine as usize].take(fact, what, observer),
    );
}

impl<'t> Model<'t> {
    pub(crate) fn new(source: &Scan<'t>, until: u64, wants: Wants) -> Result<Model<'t>> {
        if source.selected_pids().is_some() {
            return Err(invalid(
                "a timeline needs every task's events; use `Timeline::pids`",
            ));
        }
        if source.is_live() {
            return Err(invalid(
                "this reads a trace more than once, so save a live one first",
            ));
        }
        require_cpus(source)?;
        let periods = probe::periods(source, &Machines::of(source))?;
        let needs_runtimes = periods.iter().flatten().any(|period| period.is_filtered);
        let (reader, mut scan) = FactReader::bind(source, wants, needs_runtimes);
        if wants.stacks {
            scan = scan.call_chains();
        }
        Ok(Model {
            scan: scan.time_range(..=until),
            reader,
            #[cfg(feature = "serde")]
            wants,
            periods,
            until,
            names: Names::default(),
        })
    }

    /// Shows everything to an observer, and uses the scan's threads. It may have to start again with a
    /// new observer.
    pub(crate) fn run<O: Observer<'t> + Send>(
        &self,
        new_observer: impl Fn() -> O + Sync,
    ) -> Result<(O, Coverage)> {
        self.scan.fold(&self.analysis(new_observer))
    }

    /// The same for a pass that other analyses share. Its scan may have more formats than the model's own.
    pub(super) fn analysis<O: Observer<'t> + Send>(
        &self,
        new_observer: impl Fn() -> O + Sync,
    ) -> impl Analysis<'t, Output = (O, Coverage)> {
        Follow {
            model: self,
            new_observer,
            spare_lists: Mutex::default(),
        }
    }

    pub(crate) fn tells_who_ran(&self) -> bool {
        let mut periods = self.periods.iter().flatten();
        periods.any(|period| period.tells_who_ran)
    }

    /// The machines of which only some switches were recorded.
    #[cfg(feature = "export")]
    pub(crate) fn filtered_machines(&self) -> impl Iterator<Item = usize> {
        let is_filtered = |periods: &[Period<'_>]| periods.iter().any(|period| period.is_filtered);
        (0..self.periods.len()).filter(move |&machine| is_filtered(&self.periods[machine]))
    }

    /// For those who take the events one by one, and give each to [`observe`](Self::observe).
    pub(crate) fn scan(&self) -> &Scan<'t> {
        &self.scan
    }

    pub(super) fn trackers(&self) -> Trackers<'t> {
        Trackers {
            by_machine: Tracker::for_machines(&self.periods),
            facts: Facts::new(&self.names),
        }
    }

    #[inline]
    pub(super) fn observe(
        &self,
        trackers: &mut Trackers<'t>,
        event: &Event<'t>,
        observer: &mut impl Observer<'t>,
    ) {
        self.reader.read(event, &mut trackers.facts);
        if trackers.facts.len() >= FACTS_AT_ONCE {
            trackers.catch_up(observer);
        }
    }

    /// Ends all that is open. It is an error if nothing was recorded that tells who ran.
    pub(super) fn finish(
        &self,
        trackers: &mut Trackers<'t>,
        trailing_losses: &[Loss<'t>],
        observer: &mut impl Observer<'t>,
    ) -> Result<Coverage> {
        self.reader.add_losses(trailing_losses, &mut trackers.facts);
        trackers.catch_up(observer);
        if !self.tells_who_ran() {
            let options = "-e sched_switch -e sched_waking -e sched_wakeup_new";
            return Err(nothing_recorded(&self.scan, "sched_switch", options));
        }
        let mut coverage = Coverage::of(&self.periods, &self.scan);
        for tracker in &mut trackers.by_machine {
            tracker.finish(self.until, observer);
            coverage.add(&tracker.doubts);
        }
        Ok(coverage)
    }
}

/// The model as a fold. The first slice is tracked at once, and the others when they are appended.
struct Follow<'m, 't, NewObserver> {
    model: &'m Model<'t>,
    new_observer: NewObserver,
    /// Empty lists, whose memory need not be faulted in again.
    spare_lists: Mutex<Vec<Facts<'t>>>,
}

#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(bound = ""))]
enum Followed<'t, O> {
    Listed(Facts<'t>),
    #[cfg_attr(feature = "serde", serde(skip))]
    Tracked(Trackers<'t>, O),
}

impl<'t, O, NewObserver> Analysis<'t> for Follow<'_, 't, NewObserver>
where
    O: Observer<'t> + Send,
    NewObserver: Fn() -> O + Sync,
{
    type State = Followed<'t, O>;
    type Output = (O, Coverage);

    /// Stacks and the names of interrupts refer to what only this process has.
    #[cfg(feature = "serde")]
    fn packing(&self) -> Option<crate::Packing<Self::State>> {
        let wants = self.model.wants;
        (!wants.stacks && !wants.interrupts).then(crate::Packing::with_serde)
    }

    fn start(&self, slice: &Slice) -> Self::State {
        if slice.is_first() {
            return Followed::Tracked(self.model.trackers(), (self.new_observer)());
        }
        let lists = self.spare_lists.lock();
        let facts = lists.unwrap_or_else(PoisonError::into_inner).pop();
        Followed::Listed(facts.unwrap_or_else(|| Facts::new(&self.model.names)))
    }

    #[inline(always)]
    fn observe(&self, state: &mut Self::State, event: &Event<'t>) -> Result<()> {
        let facts = match state {
            Followed::Tracked(trackers, observer) => {
                if trackers.facts.len() >= FACTS_AT_ONCE {
                    trackers.catch_up(observer);
                }
                &mut trackers.facts
            }
            Followed::Listed(facts) => facts,
        };
        self.model.reader.read(event, facts);
        Ok(())
    }

    fn append(&self, earlier: &mut Self::State, later: Self::State) -> Result<()> {
        let (Followed::Tracked(trackers, observer), Followed::Listed(mut facts)) = (earlier, later)
        else {
            unreachable!("only the first slice is tracked");
        };
        trackers.catch_up(observer);
        track(&mut trackers.by_machine, &mut facts, observer);
        let lists = self.spare_lists.lock();
        let mut lists = lists.unwrap_or_else(PoisonError::into_inner);
        // Lists that come from other processes are never asked for again.
        if lists.len() <= 2 * self.model.scan.thread_count() {
            lists.push(facts);
        }
        Ok(())
    }

    fn finish(&self, state: Self::State, losses: &[Loss<'t>]) -> Result<(O, Coverage)> {
        let Followed::Tracked(mut trackers, mut observer) = state else {
            unreachable!("the first slice is tracked");
        };
        let coverage = self.model.finish(&mut trackers, losses, &mut observer)?;
        Ok((observer, coverage))
    }
}
