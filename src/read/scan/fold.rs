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
}

/// What a worker has made of a slice.
struct Folded<'t, State> {
    /// It has to tell of the gaps at the end of the slices before, which the worker cannot know. So it
    /// is not part of `state`, and is observed before that is appended.
    first_event: Option<Event<'t>>,
    state: Result<State>,
    trailing_gaps: PendingGaps<'t>,
    damage: DamageLog,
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
            let result = fold_slices(&slicer, analysis, scan.threads, &damage);
            if !matches!(&result, Err(error) if error.kind() == ErrorKind::NotSliceable) {
                scan.log_damage(damage);
                let (state, trailing_gaps) = result?;
                scan.close()?;
                return analysis.finish(state, &trailing_gaps.losses);
            }
        }
        let mut events = scan.events();
        let state = observe_all(analysis, &Slice::default(), &mut events)?;
        analysis.finish(state, events.trailing_losses())
    }
}

fn fold_slices<'t, A: Analysis<'t>>(
    slicer: &Slicer<'t>,
    analysis: &A,
    threads: usize,
    damage: &DamageLog,
) -> Result<(A::State, PendingGaps<'t>)> {
    let work = move |slice: Result<Slice>| -> Result<_> {
        let slice = slice?;
        if !analysis.needs_order() {
            // Damage has to be told in the order of time, and is rare enough to be read twice.
            let folded = fold_slice(analysis, &slice, slicer.events(&slice, false));
            let is_damaged = matches!(&folded.state, Err(error) if error.is_damage());
            if !is_damaged && folded.damage.count() == 0 {
                return Ok(folded);
            }
        }
        Ok(fold_slice(analysis, &slice, slicer.events(&slice, true)))
    };
    with_threads(threads, |executor| {
        let mut total = None;
        let mut gaps = PendingGaps::default();
        for folded in executor.map(slicer.slices(executor), work) {
            let folded = folded?;
            damage.append(folded.damage);
            if let Some(earlier) = &mut total {
                if let Some(mut event) = folded.first_event {
                    gaps.take_from(&event);
                    gaps.give_to(&mut event);
                    analysis.observe(earlier, &event)?;
                }
                analysis.append(earlier, folded.state?)?;
            } else {
                total = Some(folded.state?);
            }
            gaps.append(folded.trailing_gaps);
        }
        Ok((total.expect("every scan has a slice"), gaps))
    })
}

fn fold_slice<'t, A: Analysis<'t>>(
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
fn observe_all<'t, A: Analysis<'t>>(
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
