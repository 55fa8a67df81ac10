use std::borrow::Cow;
use std::fmt;

use super::damage::DamageLog;
use super::derived::Derived;
use super::lane::{Context, FIXED_COPY, Lane};
use super::merge::Merge;
use super::supply::Unpacking;
use crate::base::error::{Error, Result};
use crate::base::limits::Budget;
use crate::model::{Event, Extras, Loss};

/// The most events merged in one go.
const READY: usize = 96;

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
    /// Events that are ready to be lent. Of those from lanes, only the first can have extras.
    ready: Box<[Event<'t>]>,
    ready_count: usize,
    lent: usize,
    /// Whether any lane's times are corrected, or its pages are not borrowed.
    is_general: bool,
    /// The extras that the next event will get, if anything is put in.
    pending: Option<Box<Extras<'t>>>,
    contexts: Vec<Context<'t>>,
    unpacking: Unpacking,
    /// Damage that belongs to no stream, last first.
    closing_errors: Vec<Error>,
    /// Set if the events come from another scan, not from lanes.
    derived: Option<Box<Derived<'t>>>,
    pub(super) damage_log: Option<&'t DamageLog>,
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
        let times = lanes
            .iter_mut()
            .map(|lane| lane.next_time(&mut contexts[lane.context], &mut unpacking));
        let merge = Merge::new(&times.collect::<Vec<_>>());
        let ready = lanes
            .first()
            .map_or_else(Box::default, |lane| vec![lane.blank_event(); READY].into());
        let is_general = !lanes.iter().all(Lane::is_simple);
        closing_errors.reverse();
        Events {
            lanes,
            merge,
            ready,
            ready_count: 0,
            lent: 0,
            is_general,
            pending: None,
            contexts,
            unpacking,
            closing_errors,
            derived: None,
            damage_log: None,
            output_budget,
        }
    }

    pub(super) fn derived(derived: Derived<'t>) -> Events<'t> {
        let empty = Events::new(
            Vec::new(),
            Vec::new(),
            Unpacking::default(),
            Vec::new(),
            derived.source.output_budget,
        );
        Events {
            derived: Some(Box::new(derived)),
            ..empty
        }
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
        if self.lent >= self.ready_count && !self.refill()? {
            return Ok(None);
        }
        self.lent += 1;
        Ok(self.ready.get(self.lent - 1))
    }

    /// The gaps that no event has followed. It is complete once the scan has ended.
    pub fn trailing_losses(&self) -> &[Loss<'t>] {
        match &self.derived {
            Some(derived) => &derived.losses,
            None => self.pending.as_ref().map_or(&[], |extras| &extras.losses),
        }
    }

    pub(super) fn take_trailing_losses(&mut self) -> Vec<Loss<'t>> {
        match &mut self.derived {
            Some(derived) => std::mem::take(&mut derived.losses),
            None => self
                .pending
                .take()
                .map(|extras| extras.losses)
                .unwrap_or_default(),
        }
    }

    #[inline(never)]
    fn refill(&mut self) -> Result<bool> {
        loop {
            let filled = match &mut self.derived {
                Some(derived) => derived.fill(&mut self.ready),
                None => self.merge_more(),
            };
            match (filled, self.damage_log) {
                (Err(error), Some(log)) => log.add(error),
                (filled, _) => {
                    (self.ready_count, self.lent) = (filled?, 0);
                    return Ok(self.ready_count > 0);
                }
            }
        }
    }

    /// One event with all care, then as many as need none.
    fn merge_more(&mut self) -> Result<usize> {
        if !self.step()? {
            return Ok(0);
        }
        let (merge, lanes, slots) = (&mut self.merge, &mut self.lanes[..], &mut self.ready[1..]);
        let more = if self.is_general {
            run::<true>(merge, lanes, slots)
        } else {
            run::<false>(merge, lanes, slots)
        };
        Ok(1 + more)
    }

    /// Sees to the end of a page, marks, call chains and learnt names.
    fn step(&mut self) -> Result<bool> {
        while let Some(leader) = self.merge.leader() {
            let (lane, event) = (&mut self.lanes[leader], &mut self.ready[0]);
            if let Some(mut used) = event.extras.take() {
                used.clear();
                self.pending.get_or_insert(used);
            }
            let context = &mut self.contexts[lane.context];
            let held = lane.take_held();
            if let Some((loss, damage)) = lane.mark.take_if(|_| held.is_none()) {
                self.pending.get_or_insert_default().losses.push(loss);
                self.merge
                    .advance(lane.next_time(context, &mut self.unpacking));
                damage.map_or(Ok(()), Err)?;
                continue;
            }
            match held {
                Some(record) => {
                    (
                        *event,
                        self.pending.get_or_insert_default().is_attached_record,
                    ) = (record, true)
                }
                None => lane.take(event),
            }
            if let Some(name) = context
                .names
                .as_ref()
                .and_then(|names| names.learnt(event.pid()))
            {
                self.pending
                    .get_or_insert_default()
                    .task_name
                    .extend_from_slice(name);
            }
            let mut next_time = lane.next_time(context, &mut self.unpacking);
            while lane.next_is_attached() {
                self.pending
                    .get_or_insert_default()
                    .frames
                    .add(&lane.view(lane.at));
                lane.pass_attached(context.keeps_stack_records);
                next_time = lane.next_time(context, &mut self.unpacking);
            }
            self.merge.advance(lane.held_time().or(next_time));
            self.merge.announce(
                leader,
                lane.time_after_next()
                    .filter(|_| lane.held_time().is_none()),
            );
            event.extras = self.pending.take_if(|extras| !extras.is_empty());
            return Ok(true);
        }
        self.closing_errors.pop().map_or(Ok(false), Err)
    }
}

#[inline(never)]
fn run<'t, const GENERAL: bool>(
    merge: &mut Merge,
    lanes: &mut [Lane<'t>],
    slots: &mut [Event<'t>],
) -> usize {
    merge.run(
        slots,
        #[inline(always)]
        |leader, event| {
            let lane = &mut lanes[leader];
            lane.take_plain::<GENERAL>(event);
            lane.time_after_next()
        },
    )
}

impl<'t> Iterator for Events<'t> {
    type Item = Result<Event<'t>>;

    #[inline(always)]
    fn next(&mut self) -> Option<Result<Event<'t>>> {
        if let Err(error) = self.next_ref().transpose()? {
            return Some(Err(error));
        }
        let slot = self.ready.get_mut(self.lent - 1)?;
        let payload = match &mut slot.payload {
            Cow::Borrowed(bytes) => Cow::Borrowed(*bytes),
            // The slot gives its buffer away and gets a new one, which saves a copy.
            Cow::Owned(buffer) => {
                Cow::Owned(std::mem::replace(buffer, Vec::with_capacity(FIXED_COPY)))
            }
        };
        Some(Ok(Event {
            payload,
            extras: slot.extras.take(),
            ..*slot
        }))
    }
}

impl std::iter::FusedIterator for Events<'_> {}

impl fmt::Debug for Events<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events")
            .field("streams", &self.lanes.len())
            .finish_non_exhaustive()
    }
}
