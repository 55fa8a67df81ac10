//! Has a scan's events encoded on any number of threads, and committed in order.
//!
//! A worker reads a whole [slice](crate::Slice), and so learns how many events it has. It gets the
//! count of all events before from the worker of the slice before, tells the next worker, and only
//! then encodes. So the workers wait for each other only while they read, which is the short part.
//!
//! Some scans cannot be sliced, and that may turn out on the way. Then the workers take turns to copy
//! some events from one iterator, and hand that on instead.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use crate::base::executor::Executor;
use crate::base::prefetch::prefetch;
use crate::read::scan::{PendingGaps, Purpose, Slicer};
use crate::{DamageLog, ErrorKind, Event, Events, Loss, Result, Scan, Slice};

/// The thread that commits does so when it has encoded this much itself.
const COMMIT_SIZE: usize = 64 << 10;
/// At this size a worker leaves the rest of its events to that thread, so that memory stays bounded.
const LARGEST_PART: usize = 64 << 20;
/// How many events are copied at a time, and how many bytes of payloads.
const MOST_COPIES: usize = 1024;
const MOST_COPIED_BYTES: usize = 1 << 20;
/// Another core has decoded the payloads of copies, so they are asked for this many events ahead.
const PREFETCH_DISTANCE: usize = 8;

/// Where an event stands in its scan.
#[derive(Clone, Copy, Default)]
pub(crate) struct Place {
    /// From 0.
    pub(crate) sequence: u64,
    pub(crate) previous_time: Option<u64>,
    /// Whether a live trace has nothing more for now, so that all output is to be flushed.
    pub(crate) is_pause: bool,
}

impl Place {
    fn after(self, event: &Event<'_>) -> Place {
        Place {
            sequence: self.sequence + 1,
            previous_time: Some(event.timestamp()),
            is_pause: false,
        }
    }
}

/// Turns events into output, which it holds until that is committed. Workers get clones, and the
/// output must not depend on which one sees an event.
pub(crate) trait Encoder<'t>: Clone + Send {
    fn add(&mut self, event: &Event<'t>, place: Place);

    /// The bytes that it holds, and any unusual work, counted in bytes.
    fn size(&self) -> usize;

    /// Finishes what a worker can, before a commit.
    fn seal(&mut self) {}
}

/// Takes all that an encoder holds. The place is that of the next event.
pub(crate) type Commit<'c, E> = dyn FnMut(&mut E, Place) -> Result<()> + 'c;

/// What is left to write when all events have been, or all before an error.
pub(crate) struct Ending<'t> {
    pub(crate) result: Result<()>,
    #[cfg_attr(not(feature = "export"), expect(dead_code))]
    pub(crate) place: Place,
    pub(crate) trailing_losses: Vec<Loss<'t>>,
}

pub(crate) fn encode_all<'t: 'env, 'env, E: Encoder<'t> + 'env>(
    scan: &Scan<'t>,
    executor: &Executor<'env>,
    encoder: E,
    commit: &mut Commit<'_, E>,
) -> Ending<'t> {
    let mut committer = Committer {
        blank: encoder,
        spare: Vec::new(),
        commit,
        place: Place::default(),
        trailing_losses: Vec::new(),
    };
    Ending {
        result: committer.run(scan, executor),
        place: committer.place,
        trailing_losses: committer.trailing_losses,
    }
}

/// Some consecutive events, and what has been made of them so far.
struct Part<'t, E> {
    encoder: E,
    /// That of its next event.
    place: Place,
    /// Its events are those of this iterator, or else the copies.
    events: Option<Events<'t>>,
    /// Those beyond `copy_count` are kept for their memory.
    copies: Vec<Event<'t>>,
    copy_count: usize,
    next_copy: usize,
    /// Set once all its events are encoded, or an error has come.
    outcome: Option<Result<()>>,
}

impl<'t, E: Encoder<'t>> Part<'t, E> {
    /// Encodes until the encoder holds `size` bytes, or the events end.
    fn encode_up_to(&mut self, size: usize) {
        self.place.is_pause = false;
        while self.outcome.is_none() && self.encoder.size() < size && !self.place.is_pause {
            let next = match &mut self.events {
                Some(events) => events.next_ref(),
                None => {
                    let rest = &self.copies[self.next_copy..self.copy_count];
                    if let Some(later) = rest.get(PREFETCH_DISTANCE) {
                        prefetch(later.payload().as_ptr());
                    }
                    self.next_copy += 1;
                    Ok(rest.first())
                }
            };
            match next {
                Ok(Some(event)) => {
                    self.encoder.add(event, self.place);
                    self.place = self.place.after(event);
                }
                Err(error) if error.is_pause() => self.place.is_pause = true,
                ending => self.outcome = Some(ending.map(drop)),
            }
        }
        self.encoder.seal();
    }

    /// A worker's job for a slice. It fails if the slice, or one before it, cannot be read.
    fn encode_slice(
        mut self,
        mut events: Events<'t>,
        relay: Relay<(Place, PendingGaps<'t>)>,
    ) -> Result<Self> {
        let outline = events.load()?;
        let (place, gaps) = relay.from_earlier.recv().map_err(std::io::Error::other)?;
        let mut gaps_at_end = match outline.events {
            0 => gaps.clone(),
            _ => PendingGaps::default(),
        };
        gaps_at_end.append(outline.trailing_gaps);
        let end = Place {
            sequence: place.sequence + outline.events,
            previous_time: outline.last_time.or(place.previous_time),
            is_pause: false,
        };
        _ = relay.to_later.send((end, gaps_at_end));

        events.inherit_gaps(gaps);
        (self.events, self.place) = (Some(events), place);
        self.encode_up_to(LARGEST_PART);
        Ok(self)
    }

    /// A worker's job without slices. It copies its events itself, since moving them between cores
    /// costs as much as encoding them. The last job also returns how the scan has ended.
    fn encode_copies(
        mut self,
        relay: Relay<(Place, Events<'t>)>,
    ) -> Option<(Self, Option<Ending<'t>>)> {
        let (mut place, mut events) = relay.from_earlier.recv().ok()?;
        self.place = place;
        let mut bytes = 0;
        let ending = loop {
            if self.copy_count == MOST_COPIES || bytes >= MOST_COPIED_BYTES {
                _ = relay.to_later.send((place, events));
                break None;
            }
            let event = match events.next_ref() {
                Ok(Some(event)) => event,
                ending => {
                    break Some(Ending {
                        result: ending.map(drop),
                        place,
                        trailing_losses: events.take_gaps().losses,
                    });
                }
            };
            match self.copies.get_mut(self.copy_count) {
                Some(copy) => copy.clone_from(event),
                None => self.copies.push(event.clone()),
            }
            self.copy_count += 1;
            bytes += event.payload().len();
            place = place.after(event);
        };
        self.encode_up_to(MOST_COPIED_BYTES);
        Some((self, ending))
    }
}

/// How a job gets something from the one before it, and hands something to the next.
struct Relay<T> {
    from_earlier: Receiver<T>,
    to_later: Sender<T>,
}

/// A relay for each job in turn. The first job gets `first`.
fn relays<T>(first: T) -> impl FnMut() -> Relay<T> {
    let (sender, mut receiver) = mpsc::channel();
    _ = sender.send(first);
    move || {
        let (to_later, next) = mpsc::channel();
        Relay {
            from_earlier: std::mem::replace(&mut receiver, next),
            to_later,
        }
    }
}

struct Committer<'c, 't, E> {
    blank: E,
    /// Parts that have been committed, for their memory and their encoders' caches.
    spare: Vec<(E, Vec<Event<'t>>)>,
    commit: &'c mut Commit<'c, E>,
    /// That of the first event that has not been committed.
    place: Place,
    trailing_losses: Vec<Loss<'t>>,
}

impl<'t: 'env, 'env, E: Encoder<'t> + 'env> Committer<'_, 't, E> {
    fn run(&mut self, scan: &Scan<'t>, executor: &Executor<'env>) -> Result<()> {
        if executor.threads() == 1 || scan.is_live() {
            let mut part = self.new_part();
            part.events = Some(scan.clone().with_pauses().events());
            return self.finish_part(part, &DamageLog::new());
        }
        if let Some(slicer) = Slicer::new(scan, Purpose::Encode).map(Arc::new) {
            let damage = DamageLog::new();
            let result = self.commit_slices(&slicer, executor, &damage);
            if !matches!(result, Ok(false)) {
                scan.log_damage(damage);
                return result.and_then(|_| scan.close());
            }
        }
        // This meets the damage in the slices that have been written once more, and logs it.
        let mut events = scan.events();
        for _ in 0..self.place.sequence {
            events.next_ref()?;
        }
        self.commit_copies(events, executor)
    }

    /// Returns false if a slice cannot be read. An iterator will get past that place, or fail at just
    /// the right event.
    fn commit_slices(
        &mut self,
        slicer: &Arc<Slicer<'t>>,
        executor: &Executor<'env>,
        damage: &DamageLog,
    ) -> Result<bool> {
        let mut slices = slicer.slices(executor);
        let mut next_relay = relays(Default::default());
        let mut jobs = executor.queue();
        loop {
            while !jobs.is_full()
                && let Some(slice) = slices.next()
            {
                let (part, relay, slicer) = (self.new_part(), next_relay(), slicer.clone());
                let events = move |slice: Slice| slicer.events(&slice, true);
                jobs.push(move || part.encode_slice(slice.map(events)?, relay));
            }
            match jobs.pop() {
                Some(Ok(part)) => self.finish_part(part, damage)?,
                Some(Err(error)) if error.kind() == ErrorKind::Cancelled => return Err(error),
                Some(Err(_)) => return Ok(false),
                None => return Ok(true),
            }
        }
    }

    fn commit_copies(&mut self, events: Events<'t>, executor: &Executor<'env>) -> Result<()> {
        let mut next_relay = relays((self.place, events));
        let mut jobs = executor.queue();
        loop {
            while !jobs.is_full() {
                let (part, relay) = (self.new_part(), next_relay());
                jobs.push(move || part.encode_copies(relay));
            }
            let (part, ending) = jobs.pop().flatten().expect("the scan has not ended");
            self.finish_part(part, &DamageLog::new())?;
            if let Some(ending) = ending {
                self.trailing_losses = ending.trailing_losses;
                return ending.result;
            }
        }
    }

    fn new_part(&mut self) -> Part<'t, E> {
        let blank = || (self.blank.clone(), Vec::new());
        let (encoder, copies) = self.spare.pop().unwrap_or_else(blank);
        Part {
            encoder,
            place: Place::default(),
            events: None,
            copies,
            copy_count: 0,
            next_copy: 0,
            outcome: None,
        }
    }

    /// Commits a part, and encodes what no worker has.
    fn finish_part(&mut self, mut part: Part<'t, E>, damage: &DamageLog) -> Result<()> {
        let outcome = loop {
            (self.commit)(&mut part.encoder, part.place)?;
            if let Some(outcome) = part.outcome.take() {
                break outcome;
            }
            part.encode_up_to(COMMIT_SIZE);
        };
        self.place = part.place;
        if let Some(mut events) = part.events {
            self.trailing_losses = events.take_gaps().losses;
            damage.append(events.take_damage());
        }
        self.spare.push((part.encoder, part.copies));
        outcome
    }
}
