use std::fmt;

use super::derived::Derived;
use super::pending::PendingGaps;
use super::run::Run;
use crate::base::error::Result;
use crate::batch::Mark;
use crate::event::{Event, Origin};
use crate::loss::Loss;
use crate::merge::{Merge, Part};

/// A position in no window, which sends the next call down the slow path.
const NOWHERE: usize = usize::MAX;

/// The events of a scan in time order: an [`Iterator`], or lent one at a time by
/// [`next_ref`](Self::next_ref).
///
/// Of equal times, top buffers come before instances, earlier files before later ones, and lower
/// CPUs before higher ones. One CPU's events are never reordered.
///
/// Each damaged place gives one error, after which the scan goes on. So `?` is strict, and skipping
/// the errors saves all that is intact. An error that [is not damage](crate::Error::is_damage) is the
/// last item.
pub struct Events<'t> {
    /// The event that is lent. It points into a batch of `merge`, so it is cleared before the merge
    /// moves on, and leaves this module only as a borrow of `self` or as a clone.
    current: Option<Event<'t>>,
    merge: Merge<'t, Origin<'t>>,
    /// The next row of the window, or [`NOWHERE`] while the fast path must not be taken.
    position: usize,
    /// The next row while `position` is `NOWHERE`.
    paused_position: usize,
    /// How many gaps have begun and not ended.
    open_gaps: usize,
    gaps: PendingGaps<'t>,
    run: Run<'t>,
    /// Set if the events come from another scan, not from the merge.
    derived: Option<Box<Derived<'t, Events<'t>>>>,
}

impl<'t> Events<'t> {
    pub(super) fn new(run: Run<'t>) -> Events<'t> {
        Events {
            current: None,
            merge: Merge::new(run.stretch_count()),
            position: NOWHERE,
            paused_position: 0,
            open_gaps: 0,
            gaps: PendingGaps::default(),
            run,
            derived: None,
        }
    }

    /// `empty_run` has no streams.
    pub(super) fn derived(derived: Derived<'t, Events<'t>>, empty_run: Run<'t>) -> Events<'t> {
        Events {
            derived: Some(Box::new(derived)),
            ..Events::new(empty_run)
        }
    }

    /// Lends the next event. Its payload is not copied, and only a loss or a call chain may need an
    /// allocation.
    ///
    /// ```
    /// # let trace = tracedat::Trace::open("testdata/sched.dat")?;
    /// let waking = trace.format("sched/sched_waking")?;
    /// let pid = waking.field("pid")?;
    /// let mut events = trace.scan().formats([waking]).events();
    /// while let Some(event) = events.next_ref()? {
    ///     println!("{} wakes {}", event.pid(), event.int(pid)?);
    /// }
    /// # Ok::<(), tracedat::Error>(())
    /// ```
    #[inline(always)]
    pub fn next_ref(&mut self) -> Result<Option<&Event<'t>>> {
        let Some((part, row)) = next_event_row(&self.merge, &mut self.position) else {
            self.advance()?;
            return Ok(self.current.as_ref());
        };
        // SAFETY: see the field `current`.
        let mut event = unsafe { Event::lent(part.label, &part.batch, row) };
        event.follows_gap = self.open_gaps > 0;
        // An event that owns something pauses this path, so there is nothing to drop.
        std::mem::forget(self.current.replace(event));
        Ok(self.current.as_ref())
    }

    /// The gaps that no event has followed, such as one that reaches beyond a time range. It is
    /// complete once the scan has ended.
    pub fn trailing_losses(&self) -> &[Loss<'t>] {
        &self.gaps.losses
    }

    /// The slow path, which sees to marks, the end of a window, and derived events. It leaves the
    /// next event in `current`, or none at the end.
    #[inline(never)]
    fn advance(&mut self) -> Result<()> {
        if let Some(derived) = &mut self.derived {
            return derived.advance(&mut self.current, &mut self.gaps);
        }
        self.current = None;
        if self.position != NOWHERE {
            self.paused_position = std::mem::replace(&mut self.position, NOWHERE);
        }
        while !self.run.has_failed {
            let Some((part, row)) = self.merge.get(self.paused_position) else {
                self.paused_position = 0;
                if self.merge.next_window(&mut self.run)? {
                    continue;
                }
                return self.run.finish();
            };
            self.paused_position += 1;
            let record = &part.batch.rows.records[row];
            let Some(mark) = record.mark() else {
                // SAFETY: see the field `current`.
                let event = self
                    .current
                    .insert(unsafe { Event::lent(part.label, &part.batch, row) });
                self.gaps.had_gap |= self.open_gaps > 0;
                if self.gaps.losses.is_empty() && self.gaps.losses_begun.is_empty() {
                    self.position = self.paused_position;
                }
                self.gaps.give_to(event);
                break;
            };
            let gap = part.batch.gap(record);
            let loss = Loss::new(part.label.trace, part.label.stream, gap);
            self.gaps.had_gap = true;
            match mark {
                Mark::GapBegins => {
                    self.open_gaps += 1;
                    self.gaps.losses_begun.push(loss);
                }
                Mark::GapEnds => self.open_gaps -= 1,
                Mark::Loss => {
                    self.gaps.losses.push(loss);
                    self.run.check_gap(part.label, gap)?;
                }
            }
        }
        Ok(())
    }
}

/// The fast path: the next row of the window, if there is one and it is an event.
#[inline(always)]
fn next_event_row<'m, 't>(
    merge: &'m Merge<'t, Origin<'t>>,
    position: &mut usize,
) -> Option<(&'m Part<'t, Origin<'t>>, usize)> {
    let (part, row) = merge.get(*position)?;
    if !part.batch.rows.records[row].is_event() {
        return None;
    }
    *position += 1;
    Some((part, row))
}

impl<'t> super::derived::Lender<'t> for Events<'t> {
    #[inline]
    unsafe fn take_next(&mut self) -> Result<Option<Event<'t>>> {
        self.next_ref()?;
        Ok(self.current.take())
    }

    fn take_trailing_losses(&mut self) -> Vec<Loss<'t>> {
        std::mem::take(&mut self.gaps.losses)
    }
}

impl<'t> Iterator for Events<'t> {
    type Item = Result<Event<'t>>;

    #[inline(always)]
    fn next(&mut self) -> Option<Result<Event<'t>>> {
        let Some((part, row)) = next_event_row(&self.merge, &mut self.position) else {
            return self.next_slowly();
        };
        let mut event = Event::kept(part.label, &part.batch, row);
        event.follows_gap = self.open_gaps > 0;
        Some(Ok(event))
    }
}

impl<'t> Events<'t> {
    #[inline(never)]
    fn next_slowly(&mut self) -> Option<Result<Event<'t>>> {
        match self.advance() {
            Ok(()) => self.current.clone().map(Ok),
            Err(error) => Some(Err(error)),
        }
    }
}

impl std::iter::FusedIterator for Events<'_> {}

impl fmt::Debug for Events<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events")
            .field("streams", &self.run.stretch_count())
            .finish_non_exhaustive()
    }
}
