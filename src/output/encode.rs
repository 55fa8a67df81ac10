//! Turns a scan's events into text, on any number of threads, and writes it in order.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, PoisonError};

use crate::base::pool::Pool;
use crate::base::prefetch::prefetch;
use crate::{Event, Events, Result};

/// One thread writes its text in pieces of about this size.
const PIECE_SIZE: usize = 64 << 10;
const EVENTS_PER_JOB: usize = 1024;
/// A job ends early at this many bytes of payloads or of text, so that memory stays bounded.
const BYTES_PER_JOB: usize = 1 << 20;
const JOBS_PER_THREAD: usize = 4;
/// One thread at a time merges, and one writes. That keeps no more than these busy.
const MOST_THREADS: usize = 8;
/// Another core has decoded the payloads, so they are asked for this many events ahead.
const PREFETCH_DISTANCE: usize = 8;

/// Where an event stands in its scan.
#[derive(Clone, Copy, Default)]
pub(crate) struct Place {
    /// From 0.
    pub(crate) sequence: u64,
    pub(crate) previous_time: Option<u64>,
}

impl Place {
    fn after(self, event: &Event<'_>) -> Place {
        Place {
            sequence: self.sequence + 1,
            previous_time: Some(event.timestamp()),
        }
    }
}

/// Each thread gets a clone, and the text must not depend on which one sees an event.
pub(crate) trait Encoder<'t>: Clone + Send {
    /// Appends the event's text. Returns how much work that took beyond the usual, counted in bytes.
    fn encode(&mut self, event: &Event<'t>, place: Place, out: &mut Vec<u8>) -> usize;
}

/// Some of the output, ready to be written.
#[derive(Default)]
pub(crate) struct Piece {
    pub(crate) text: Vec<u8>,
    /// The sum of what the encoder has returned.
    pub(crate) extra_work: usize,
    /// Of the event after its last.
    pub(crate) end: Place,
}

impl Piece {
    #[inline]
    fn add<'t>(&mut self, event: &Event<'t>, encoder: &mut impl Encoder<'t>) {
        self.extra_work += encoder.encode(event, self.end, &mut self.text);
        self.end = self.end.after(event);
    }

    #[inline]
    pub(crate) fn flush_if_full(&mut self, write: &mut Write<'_>) -> Result<()> {
        if self.text.len() >= PIECE_SIZE {
            self.flush(write)?;
        }
        Ok(())
    }

    fn flush(&mut self, write: &mut Write<'_>) -> Result<()> {
        write(self)?;
        self.text.clear();
        self.extra_work = 0;
        Ok(())
    }
}

type Write<'w> = dyn FnMut(&Piece) -> Result<()> + 'w;

/// `threads` includes the caller's. An error of the scan comes after all that was before it has been
/// written.
pub(crate) fn encode_all<'t>(
    events: &mut Events<'t>,
    mut encoder: impl Encoder<'t>,
    threads: usize,
    write: &mut Write<'_>,
) -> Result<()> {
    if threads <= 1 {
        return encode_here(events, &mut encoder, write);
    }
    let threads = threads.min(MOST_THREADS);
    let feed = Mutex::new(Feed {
        events,
        place: Place::default(),
        jobs_taken: 0,
        ending: None,
    });
    let pool = Pool::new(1);
    std::thread::scope(|scope| {
        // The workers must stop before the scope can end, even after a panic.
        let _closer = pool.closer();
        for _ in 1..threads {
            let (pool, feed) = (&pool, &feed);
            let mut worker = Worker::new(encoder.clone());
            let serve = move || pool.serve(|piece| worker.do_job(feed, piece));
            // A thread that cannot be started is done without, since the caller takes jobs too.
            _ = std::thread::Builder::new()
                .name("tracedat-encode".into())
                .spawn_scoped(scope, serve);
        }
        write_in_order(
            &feed,
            &pool,
            Worker::new(encoder),
            JOBS_PER_THREAD * threads,
            write,
        )
    })?;
    let feed = feed.into_inner().unwrap_or_else(PoisonError::into_inner);
    feed.ending.unwrap_or(Ok(()))
}

fn encode_here<'t>(
    events: &mut Events<'t>,
    encoder: &mut impl Encoder<'t>,
    write: &mut Write<'_>,
) -> Result<()> {
    let mut piece = Piece::default();
    let ending = loop {
        match events.next_ref() {
            Ok(Some(event)) => piece.add(event, encoder),
            Ok(None) => break Ok(()),
            Err(error) => break Err(error),
        }
        piece.flush_if_full(write)?;
    };
    piece.flush(write)?;
    ending
}

fn write_in_order<'t>(
    feed: &Mutex<Feed<'_, 't>>,
    pool: &Pool<Piece, Option<Done<'t>>>,
    mut worker: Worker<'t, impl Encoder<'t>>,
    most_jobs: usize,
    write: &mut Write<'_>,
) -> Result<()> {
    let mut tickets: VecDeque<_> = (0..most_jobs)
        .map(|_| pool.submit(Piece::default()))
        .collect();
    // Jobs take their events in the order in which they reach the feed, not in that of their tickets.
    let mut finished = BTreeMap::new();
    let mut jobs_written = 0;
    while let Some(ticket) = tickets.pop_front() {
        if let Some(done) = pool.collect(ticket, |piece| worker.do_job(feed, piece)) {
            finished.insert(done.number, done);
        }
        while let Some(Done {
            mut piece,
            left_over,
            ..
        }) = finished.remove(&jobs_written)
        {
            for event in &left_over {
                piece.flush_if_full(write)?;
                piece.add(event, &mut worker.encoder);
            }
            piece.flush(write)?;
            jobs_written += 1;
            tickets.push_back(pool.submit(piece));
        }
    }
    Ok(())
}

/// The scan, from which the threads take turns to take events.
struct Feed<'e, 't> {
    events: &'e mut Events<'t>,
    place: Place,
    jobs_taken: u64,
    ending: Option<Result<()>>,
}

impl<'t> Feed<'_, 't> {
    /// Copies the next events into `slots`, and returns their number.
    fn fill(&mut self, slots: &mut Vec<Event<'t>>) -> usize {
        let mut count = 0;
        let mut bytes = 0;
        while count < EVENTS_PER_JOB && bytes < BYTES_PER_JOB {
            let event = match self.events.next_ref() {
                Ok(Some(event)) => event,
                ending => {
                    self.ending = Some(ending.map(drop));
                    break;
                }
            };
            match slots.get_mut(count) {
                Some(slot) => slot.clone_from(event),
                None => slots.push(event.clone()),
            }
            count += 1;
            bytes += event.payload().len();
            self.place = self.place.after(event);
        }
        count
    }
}

/// The result of a job.
struct Done<'t> {
    number: u64,
    piece: Piece,
    /// The events that it did not get to, because their text is very large.
    left_over: Vec<Event<'t>>,
}

/// A thread copies its events itself, since moving them between cores costs as much as encoding them.
struct Worker<'t, E> {
    encoder: E,
    slots: Vec<Event<'t>>,
}

impl<'t, E: Encoder<'t>> Worker<'t, E> {
    fn new(encoder: E) -> Self {
        Worker {
            encoder,
            slots: Vec::new(),
        }
    }

    /// `None` if the scan has ended.
    fn do_job(&mut self, feed: &Mutex<Feed<'_, 't>>, mut piece: Piece) -> Option<Done<'t>> {
        let mut feed = feed.lock().ok().filter(|feed| feed.ending.is_none())?;
        let number = feed.jobs_taken;
        feed.jobs_taken += 1;
        piece.end = feed.place;
        let count = feed.fill(&mut self.slots);
        drop(feed);

        let mut events = &self.slots[..count];
        while let [event, rest @ ..] = events
            && piece.text.len() < BYTES_PER_JOB
        {
            if let Some(later) = rest.get(PREFETCH_DISTANCE) {
                prefetch(later.payload().as_ptr());
            }
            piece.add(event, &mut self.encoder);
            events = rest;
        }
        Some(Done {
            number,
            piece,
            left_over: events.to_vec(),
        })
    }
}
