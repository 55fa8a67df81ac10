use std::fmt;

use super::lane::{Context, Lane};
use super::merge::Merge;
use super::supply::Unpacking;
use crate::base::error::{Error, Result};
use crate::base::limits::Budget;
use crate::model::{Event, Extras, Loss};
use crate::ring::BATCH;

/// The events of a scan in time order: an [`Iterator`], or lent one at a time by [`next_ref`](Self::next_ref).
///
/// Of equal times, top buffers come before instances, earlier files before later ones, and lower CPUs before higher
/// ones. One CPU's events are never reordered.
///
/// Each damaged place gives one error, after which the scan goes on; it always ends. So `?` is strict, and skipping
/// the errors saves all that is intact.
pub struct Events<'t> {
    lanes: Vec<Lane<'t>>,
    merge: Merge,
    /// The event on loan. There is none if there are no lanes. While it has extras, `next_ref` takes the slow path.
    current: Option<Event<'t>>,
    /// The extras that the next event will get, if anything is put in.
    pending: Option<Box<Extras<'t>>>,
    contexts: Vec<Context<'t>>,
    unpacking: Unpacking,
    /// Damage that belongs to no stream, last first.
    closing_errors: Vec<Error>,
    /// For those who turn the events into text.
    pub(crate) output_budget: Budget,
}

impl<'t> Events<'t> {
    pub(super) fn new(
        mut lanes: Vec<Lane<'t>>,
        mut contexts: Vec<Context<'t>>,
        mut unpacking: Unpacking,
        mut closing_errors: Vec<Error>,
        output_budget: Budget,
    ) -> Events<'t> {
        let times = lanes.iter_mut().map(|lane| lane.next_time(&mut contexts[lane.context], &mut unpacking));
        let merge = Merge::new(&times.collect::<Vec<_>>());
        let current = lanes.first().map(Lane::blank_event);
        closing_errors.reverse();
        Events { lanes, merge, current, pending: None, contexts, unpacking, closing_errors, output_budget }
    }

    /// Lends the next event, without allocating.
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
        if let Some(lane) = self.lanes.get_mut(self.merge.leader())
            && lane.at < lane.plain_end
            && let Some(event @ Event { extras: None, .. }) = &mut self.current
        {
            let next_time = lane.entries[(lane.at + 1) % BATCH].timestamp;
            lane.take_plain(event);
            self.merge.advance(next_time);
        } else if !self.step_carefully()? {
            return Ok(None);
        }
        Ok(self.current.as_ref())
    }

    /// The gaps that no event has followed. It is complete once the scan has ended.
    pub fn trailing_losses(&self) -> &[Loss<'t>] {
        self.pending.as_ref().map_or(&[], |extras| &extras.losses)
    }

    /// Handles all that the fast path leaves: the end of a page, marks, call chains and learnt names.
    #[inline(never)]
    fn step_carefully(&mut self) -> Result<bool> {
        let (Some(event), false) = (&mut self.current, self.merge.is_finished()) else { return self.close() };
        if let Some(mut used) = event.extras.take() {
            used.clear();
            self.pending.get_or_insert(used);
        }
        while !self.merge.is_finished() {
            let lane = &mut self.lanes[self.merge.leader()];
            let context = &mut self.contexts[lane.context];
            if let Some((loss, damage)) = lane.mark.take() {
                self.pending.get_or_insert_default().losses.push(loss);
                self.merge.advance_anywhere(lane.next_time(context, &mut self.unpacking));
                if let Some(error) = damage {
                    // The loss must reach the next event, which the fast path would not see to.
                    event.extras = Some(Box::default());
                    return Err(error);
                }
                continue;
            }
            lane.take(event);
            if let Some(name) = context.names.as_ref().and_then(|names| names.learnt(event.pid())) {
                self.pending.get_or_insert_default().task_name.extend_from_slice(name);
            }
            let mut next_time = lane.next_time(context, &mut self.unpacking);
            while lane.next_is_attached() {
                self.pending.get_or_insert_default().frames.add(&lane.view(lane.at));
                lane.at += 1;
                next_time = lane.next_time(context, &mut self.unpacking);
            }
            self.merge.advance_anywhere(next_time);
            event.extras = self.pending.take_if(|extras| {
                !extras.losses.is_empty() || !extras.task_name.is_empty() || !extras.frames.is_empty()
            });
            return Ok(true);
        }
        self.close()
    }

    fn close(&mut self) -> Result<bool> {
        self.closing_errors.pop().map_or(Ok(false), Err)
    }
}

impl<'t> Iterator for Events<'t> {
    type Item = Result<Event<'t>>;

    #[inline(always)]
    fn next(&mut self) -> Option<Result<Event<'t>>> {
        match self.next_ref() {
            Ok(event) => Some(Ok(event?.clone())),
            Err(error) => Some(Err(error)),
        }
    }
}

impl std::iter::FusedIterator for Events<'_> {}

impl fmt::Debug for Events<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").field("streams", &self.lanes.len()).finish_non_exhaustive()
    }
}
