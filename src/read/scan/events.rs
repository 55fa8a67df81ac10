use std::fmt;
use std::mem::{ManuallyDrop, MaybeUninit};

use super::copies::Copies;
use super::damage::DamageLog;
use super::derived::{Derived, Lender};
use super::pending::PendingGaps;
use super::run::Run;
use crate::base::error::Result;
use crate::base::prefetch::prefetch;
use crate::read::event::{Event, Origin};
use crate::read::loss::Loss;
use crate::stream::batch::Mark;
use crate::stream::merge::{Merge, Part};

/// A position in no window, which sends the next call down the slow path.
const NOWHERE: usize = usize::MAX / 2;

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
    /// The event that is lent. It owns nothing, and leaves this module only as a borrow of `self`.
    lent: MaybeUninit<Event<'t>>,
    /// The next row of the window, or [`NOWHERE`] while the fast path must not be taken.
    position: usize,
    /// The slow path sees only this. So a caller's loop can keep the other fields in registers.
    state: Box<State<'t>>,
}

struct State<'t> {
    /// The event that the slow path has found. It may point into a batch of `merge`, so it is
    /// cleared before the merge moves on.
    current: Option<Event<'t>>,
    merge: Merge<'t, Origin<'t>>,
    /// The next row of the window, as far as the slow path knows.
    position: usize,
    /// Whether the fast path has to leave the next row alone.
    is_paused: bool,
    /// How many gaps have begun and not ended.
    open_gaps: isize,
    gaps: PendingGaps<'t>,
    run: Run<'t>,
    /// Set if the events come from another scan, not from the merge.
    derived: Option<Derived<'t, Events<'t>>>,
    /// Set if copies are left out. Every event then takes the slow path.
    copies: Option<Copies<'t>>,
}

impl<'t> Events<'t> {
    /// If the events are `derived`, the run has no streams.
    pub(super) fn new(run: Run<'t>, derived: Option<Derived<'t, Events<'t>>>) -> Events<'t> {
        let merge = match run.is_live() {
            true => Merge::in_rounds(run.stretch_count()),
            false => Merge::new(run.stretch_count()),
        };
        Events::with_merge(run, merge, derived)
    }

    pub(super) fn with_merge(
        run: Run<'t>,
        merge: Merge<'t, Origin<'t>>,
        derived: Option<Derived<'t, Events<'t>>>,
    ) -> Events<'t> {
        let state = State {
            current: None,
            merge,
            position: 0,
            is_paused: true,
            open_gaps: 0,
            gaps: PendingGaps::default(),
            run,
            derived,
            copies: None,
        };
        Events {
            lent: MaybeUninit::uninit(),
            position: NOWHERE,
            state: Box::new(state),
        }
    }

    pub(super) fn without_copies(mut self) -> Events<'t> {
        self.state.copies = Some(Copies::default());
        self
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
        // SAFETY: the event is reached only through the result, which borrows `self`.
        if let Some(event) = unsafe { self.lend_row() } {
            return Ok(Some(self.lent.write(event)));
        }
        let Some(current) = self.advance()? else {
            return Ok(None);
        };
        // SAFETY: the copy is never dropped or changed, and the original stays as it is for as long
        // as the result borrows `self`.
        let event = unsafe { std::ptr::read(current) };
        Ok(Some(self.lent.write(event)))
    }

    /// The gaps that no event has followed, such as one that reaches beyond a time range. It is
    /// complete once the scan has ended.
    pub fn trailing_losses(&self) -> &[Loss<'t>] {
        &self.state.gaps.losses
    }

    /// Lends each event to `visit`. This loop keeps more in registers than one around `next_ref` can
    /// when it has the scan by reference.
    #[inline(always)]
    pub(super) fn lend_all(
        &mut self,
        mut visit: impl FnMut(&Event<'t>) -> Result<()>,
    ) -> Result<()> {
        while let Some(event) = self.advance()? {
            visit(event)?;
            let (merge, follows_gap) = (&self.state.merge, self.state.open_gaps > 0);
            let (mut position, prefetches) = (self.position, self.state.run.scatters_payloads);
            while let Some((part, row)) = merge.get(position)
                && let record = &part.batch.rows.records[row]
                && record.is_event()
            {
                position += 1;
                if prefetches {
                    prefetch_ahead(merge, position);
                }
                // SAFETY: the event ends with this turn of the loop, and the merge is borrowed for longer.
                let mut event = unsafe { Event::lent(part.label, &part.batch, row, record) };
                event.follows_gap = follows_gap;
                // A lent event owns nothing.
                visit(&ManuallyDrop::new(event))?;
            }
            self.position = position;
        }
        Ok(())
    }

    /// Takes what the next event was to tell.
    pub(crate) fn take_gaps(&mut self) -> PendingGaps<'t> {
        std::mem::take(&mut self.state.gaps)
    }

    /// Has a slice's first event tell of the gaps at the end of the slices before it.
    pub(crate) fn inherit_gaps(&mut self, gaps: PendingGaps<'t>) {
        self.state.gaps = gaps;
    }

    /// Takes the damage that a worker's slice has passed over.
    pub(crate) fn take_damage(&mut self) -> DamageLog {
        self.state.run.kept_damage.take().unwrap_or_default()
    }

    /// Reads a slice that is merged all at once, and tells how it will end.
    pub(crate) fn load(&mut self) -> Result<Outline<'t>> {
        self.state.next_window()?;
        let merge = &self.state.merge;
        let mut outline = Outline {
            events: (merge.len() - merge.mark_count()) as u64,
            last_time: None,
            trailing_gaps: PendingGaps::default(),
        };
        let rows = (0..merge.len()).filter_map(|position| merge.get(position));
        let mut marks = Vec::new();
        for (part, row) in rows.rev() {
            let record = &part.batch.rows.records[row];
            let Some(mark) = record.mark() else {
                outline.last_time = Some(record.time);
                break;
            };
            let Origin { trace, stream } = part.label;
            marks.push((mark, Loss::new(trace, stream, part.batch.gap(record))));
        }
        for (mark, loss) in marks.into_iter().rev() {
            outline.trailing_gaps.note(mark, loss);
        }
        Ok(outline)
    }

    /// The fast path: the next row of the window, if there is one and it is an event.
    #[inline(always)]
    fn next_row(&mut self) -> Option<(&Part<'t, Origin<'t>>, usize)> {
        let (part, row) = self.state.merge.get(self.position)?;
        if !part.batch.rows.records[row].is_event() {
            return None;
        }
        self.position += 1;
        Some((part, row))
    }

    /// # Safety
    ///
    /// The event must not be used after the scan has moved on or been dropped.
    #[inline(always)]
    unsafe fn lend_row(&mut self) -> Option<Event<'t>> {
        let follows_gap = self.state.open_gaps > 0;
        let (part, row) = self.next_row()?;
        // SAFETY: the caller has made the same promise.
        let mut event =
            unsafe { Event::lent(part.label, &part.batch, row, &part.batch.rows.records[row]) };
        event.follows_gap = follows_gap;
        Some(event)
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<Option<&Event<'t>>> {
        let result = self.state.advance(self.position);
        self.position = if self.state.is_paused {
            NOWHERE
        } else {
            self.state.position
        };
        result?;
        Ok(self.state.current.as_ref())
    }
}

/// Asks for a later row's payload, and for the record of one that is later still.
#[inline(always)]
fn prefetch_ahead<'t>(merge: &Merge<'t, Origin<'t>>, position: usize) {
    const DISTANCE: usize = 10;
    if let Some((part, row)) = merge.get(position + 2 * DISTANCE) {
        prefetch(part.batch.rows.records.as_ptr().wrapping_add(row));
    }
    if let Some((part, row)) = merge.get(position + DISTANCE) {
        let (bytes, range) = (
            part.batch.bytes.as_ptr(),
            part.batch.rows.records[row].payload().range(),
        );
        prefetch(bytes.wrapping_add(range.start));
        prefetch(bytes.wrapping_add(range.end));
    }
}

/// What the slice after this one has to know of it.
pub(crate) struct Outline<'t> {
    pub(crate) events: u64,
    pub(crate) last_time: Option<u64>,
    pub(crate) trailing_gaps: PendingGaps<'t>,
}

impl State<'_> {
    fn next_window(&mut self) -> Result<bool> {
        self.position = 0;
        let has_more = self.merge.next_window(&mut self.run)?;
        self.open_gaps += self.run.take_inherited_gaps();
        Ok(has_more)
    }

    /// The slow path, which sees to marks, the end of a window, and derived events. It leaves the
    /// next event in `current`, or none at the end. The fast path has got to `position`.
    #[inline(never)]
    fn advance(&mut self, position: usize) -> Result<()> {
        if let Some(derived) = &mut self.derived {
            return derived.advance(&mut self.current, &mut self.gaps);
        }
        self.current = None;
        if !self.is_paused {
            self.position = position;
            self.is_paused = true;
        }
        while !self.run.has_failed {
            let Some((part, row)) = self.merge.get(self.position) else {
                if self.next_window()? {
                    continue;
                }
                return self.run.finish();
            };
            self.position += 1;
            let record = &part.batch.rows.records[row];
            let Some(mark) = record.mark() else {
                // SAFETY: see the field `current`.
                let event = unsafe {
                    Event::lent(part.label, &part.batch, row, &part.batch.rows.records[row])
                };
                if self
                    .copies
                    .as_mut()
                    .is_some_and(|copies| copies.has_seen(&event))
                {
                    continue;
                }
                self.gaps.had_gap |= self.open_gaps > 0;
                self.gaps.give_to(self.current.insert(event));
                self.is_paused = self.copies.is_some();
                break;
            };
            let gap = part.batch.gap(record);
            let loss = Loss::new(part.label.trace, part.label.stream, gap);
            self.gaps.note(mark, loss);
            match mark {
                Mark::GapBegins => self.open_gaps += 1,
                Mark::GapEnds => self.open_gaps -= 1,
                Mark::Loss => self.run.check_gap(part.label, gap)?,
            }
        }
        Ok(())
    }
}

impl<'t> Lender<'t> for Events<'t> {
    #[inline]
    unsafe fn take_next(&mut self) -> Result<Option<Event<'t>>> {
        // SAFETY: the caller has made the same promise.
        if let Some(event) = unsafe { self.lend_row() } {
            return Ok(Some(event));
        }
        self.advance()?;
        Ok(self.state.current.take())
    }

    fn take_trailing_losses(&mut self) -> Vec<Loss<'t>> {
        std::mem::take(&mut self.state.gaps.losses)
    }
}

impl<'t> Iterator for Events<'t> {
    type Item = Result<Event<'t>>;

    #[inline(always)]
    fn next(&mut self) -> Option<Result<Event<'t>>> {
        let follows_gap = self.state.open_gaps > 0;
        let Some((part, row)) = self.next_row() else {
            return match self.advance() {
                Ok(current) => Some(Ok(current?.clone())),
                Err(error) => Some(Err(error)),
            };
        };
        let mut event = Event::kept(part.label, &part.batch, row);
        event.follows_gap = follows_gap;
        Some(Ok(event))
    }
}

impl std::iter::FusedIterator for Events<'_> {}

impl fmt::Debug for Events<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events")
            .field("streams", &self.state.run.stretch_count())
            .finish_non_exhaustive()
    }
}
