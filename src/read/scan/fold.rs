//! Runs an analysis on all threads, a slice at a time.

use super::Scan;
use super::damage::DamageLog;
use super::events::Events;
use super::pending::PendingGaps;
use super::slices::{Purpose, Slice, Slicer};
use crate::base::error::{ErrorKind, Result};
use crate::base::executor::with_threads;
use crate::read::event::Event;
use crate::read::loss::Loss;

/// A computation over events that can use every core; [`Scan::fold`] runs it.
///
/// The scan is cut into [slices](Slice) of time. A worker [starts](Self::start) a state for a slice
/// and shows it the slice's events. The states are then [appended](Self::append), from the first on,
/// to the state of the first slice. The result must not depend on where the cuts are.
///
/// ```
/// use tracedat::{Analysis, Event, Loss, Result, Slice, Trace};
///
/// /// The bytes of all payloads.
/// struct Volume;
///
/// impl<'t> Analysis<'t> for Volume {
///     type State = usize;
///     type Output = usize;
///
///     fn start(&self, _: &Slice) -> usize {
///         0
///     }
///     fn observe(&self, bytes: &mut usize, event: &Event<'t>) -> Result<()> {
///         *bytes += event.payload().len();
///         Ok(())
///     }
///     fn append(&self, earlier: &mut usize, later: usize) -> Result<()> {
///         *earlier += later;
///         Ok(())
///     }
///     fn finish(&self, bytes: usize, _: &[Loss<'t>]) -> Result<usize> {
///         Ok(bytes)
///     }
/// }
///
/// let trace = Trace::open("testdata/sched.dat")?;
/// assert!(trace.scan().threads(4).fold(&Volume)? > 0);
/// # Ok::<(), tracedat::Error>(())
/// ```
pub trait Analysis<'t>: Sync {
    /// What it knows of some consecutive events.
    type State: Send;
    /// Its result.
    type Output;

    /// Narrows the scan to the formats that it reads, and asks for call chains or task names.
    fn select(&self, scan: Scan<'t>) -> Scan<'t> {
        scan
    }

    /// Whether it needs the events of different CPUs in time order. Without that it is faster. Each
    /// CPU's events still come in order, and each loss comes once, but with any event, so
    /// [`Event::follows_gap`] means nothing.
    fn needs_order(&self) -> bool {
        true
    }

    /// The state before a slice's first event.
    fn start(&self, slice: &Slice) -> Self::State;

    /// Sees the next event. It may see one again with a new state, so it should change nothing else.
    fn observe(&self, state: &mut Self::State, event: &Event<'t>) -> Result<()>;

    /// `earlier` has seen all events from the scan's start, and `later` those that come next.
    fn append(&self, earlier: &mut Self::State, later: Self::State) -> Result<()>;

    /// Makes the result. `trailing_losses` are the gaps that no event has followed.
    fn finish(&self, state: Self::State, trailing_losses: &[Loss<'t>]) -> Result<Self::Output>;

    /// How its states can be sent, if they can. Then [workers](Scan::workers) may fold its slices.
    #[cfg(feature = "serde")]
    fn packing(&self) -> Option<super::Packing<Self::State>> {
        None
    }
}

/// What a worker has made of a slice.
pub(super) struct Folded<'t, State> {
    /// It has to tell of the gaps at the end of the slices before, which the worker cannot know. So it
    /// is not part of `state`, and is observed before that is appended.
    first_event: Option<Event<'t>>,
    state: Result<State>,
    trailing_gaps: PendingGaps<'t>,
    damage: DamageLog,
}

#[cfg(feature = "serde")]
impl<State> Folded<'_, State> {
    /// For a slice without damage, and without gaps at its borders.
    pub(super) fn of_state(state: State) -> Self {
        Folded {
            first_event: None,
            state: Ok(state),
            trailing_gaps: PendingGaps::default(),
            damage: DamageLog::new(),
        }
    }
}

/// The slices from the first to some later one.
pub(super) struct Total<'t, State> {
    state: State,
    /// Those since their last event.
    pub(super) gaps: PendingGaps<'t>,
}

impl<'t, State> Total<'t, State> {
    pub(super) fn new(first: Folded<'t, State>, damage: &DamageLog) -> Result<Self> {
        damage.append(first.damage);
        Ok(Total {
            state: first.state?,
            gaps: first.trailing_gaps,
        })
    }

    pub(super) fn append(
        &mut self,
        analysis: &impl Analysis<'t, State = State>,
        next: Folded<'t, State>,
        damage: &DamageLog,
    ) -> Result<()> {
        damage.append(next.damage);
        if let Some(mut event) = next.first_event {
            self.gaps.take_from(&event);
            self.gaps.give_to(&mut event);
            analysis.observe(&mut self.state, &event)?;
        }
        analysis.append(&mut self.state, next.state?)?;
        self.gaps.append(next.trailing_gaps);
        Ok(())
    }
}

impl<'t> Scan<'t> {
    /// Runs an analysis on the scan's [threads](Self::threads). Every event comes as it would from
    /// [`events`](Self::events), with the same losses. The first error ends it.
    ///
    /// If a clock turns out to step back across a border, it starts again with one slice. An analysis
    /// can ask for that too, with an error of the kind [`ErrorKind::NotSliceable`].
    pub fn fold<A: Analysis<'t>>(&self, analysis: &A) -> Result<A::Output> {
        let scan = analysis.select(self.clone().forwards());
        if let Some(slicer) = Slicer::new(&scan, Purpose::Fold) {
            let damage = DamageLog::new();
            let result = scan.fold_slices(&slicer, analysis, &damage);
            if !matches!(&result, Err(error) if error.kind() == ErrorKind::NotSliceable) {
                scan.log_damage(damage);
                let total = result?;
                scan.close()?;
                return analysis.finish(total.state, &total.gaps.losses);
            }
        }
        let mut events = scan.events();
        let state = observe_all(analysis, &Slice::default(), &mut events)?;
        analysis.finish(state, events.trailing_losses())
    }

    fn fold_slices<A: Analysis<'t>>(
        &self,
        slicer: &Slicer<'t>,
        analysis: &A,
        damage: &DamageLog,
    ) -> Result<Total<'t, A::State>> {
        #[cfg(feature = "serde")]
        if let Some(result) = self.fold_with_workers(slicer, analysis, damage) {
            return result;
        }
        let work =
            |slice: Result<Slice>| -> Result<_> { Ok(fold_slice(slicer, &slice?, analysis)) };
        with_threads(self.threads, |executor| {
            let mut slices = executor.map(slicer.slices(executor), work);
            let mut total = Total::new(slices.next().expect("every scan has a slice")?, damage)?;
            for next in slices {
                total.append(analysis, next?, damage)?;
            }
            Ok(total)
        })
    }
}

pub(super) fn fold_slice<'t, A: Analysis<'t>>(
    slicer: &Slicer<'t>,
    slice: &Slice,
    analysis: &A,
) -> Folded<'t, A::State> {
    if !analysis.needs_order() {
        // Damage has to be told in the order of time, and is rare enough to be read twice.
        let folded = fold_events(analysis, slice, slicer.events(slice, false));
        let is_damaged = matches!(&folded.state, Err(error) if error.is_damage());
        if !is_damaged && folded.damage.count() == 0 {
            return folded;
        }
    }
    fold_events(analysis, slice, slicer.events(slice, true))
}

fn fold_events<'t, A: Analysis<'t>>(
    analysis: &A,
    slice: &Slice,
    mut events: Events<'t>,
) -> Folded<'t, A::State> {
    let first = if slice.is_first() {
        None
    } else {
        events.next()
    };
    let (first_event, state) = match first.transpose() {
        Ok(first_event) => (first_event, observe_all(analysis, slice, &mut events)),
        Err(error) => (None, Err(error)),
    };
    Folded {
        first_event,
        state,
        trailing_gaps: events.take_gaps(),
        damage: events.take_damage(),
    }
}

/// As a function of its own, the loop keeps a small state in registers.
#[inline(never)]
pub(super) fn observe_all<'t, A: Analysis<'t>>(
    analysis: &A,
    slice: &Slice,
    events: &mut Events<'t>,
) -> Result<A::State> {
    let mut state = analysis.start(slice);
    events.lend_all(
        #[inline(always)]
        |event| analysis.observe(&mut state, event),
    )?;
    Ok(state)
}
