//! Turns a scan's events into text, on any number of threads, and writes it in order.

use std::collections::VecDeque;

use crate::base::error::Result;
use crate::base::pool::Pool;
use crate::base::prefetch::prefetch;
use crate::event::Event;
use crate::scan::Events;

/// One thread writes its text in pieces of about this size.
const PIECE_SIZE: usize = 64 << 10;
const EVENTS_PER_JOB: usize = 2048;
/// A job ends early at this many bytes of payloads or of text, so that memory stays bounded.
const BYTES_PER_JOB: usize = 1 << 20;
const JOBS_PER_THREAD: usize = 4;
/// The one thread that merges and writes keeps no more than these busy.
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
    let pool = Pool::new(1);
    std::thread::scope(|scope| {
        // The workers must stop before the scope can end, even after a panic.
        let _closer = pool.closer();
        for _ in 1..threads {
            let (pool, mut encoder) = (&pool, encoder.clone());
            let serve = move || pool.serve(|job: Job<'t>| job.encode(&mut encoder));
            // A thread that cannot be started is done without, since the caller takes jobs too.
            _ = std::thread::Builder::new()
                .name("tracedat-encode".into())
                .spawn_scoped(scope, serve);
        }
        encode_in_jobs(
            events,
            &mut encoder,
            &pool,
            JOBS_PER_THREAD * threads,
            write,
        )
    })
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

fn encode_in_jobs<'t>(
    events: &mut Events<'t>,
    encoder: &mut impl Encoder<'t>,
    pool: &Pool<Job<'t>, Job<'t>>,
    most_jobs: usize,
    write: &mut Write<'_>,
) -> Result<()> {
    let mut tickets = VecDeque::new();
    let mut spare = None;
    let mut place = Place::default();
    let mut has_more = Ok(true);
    loop {
        while tickets.len() < most_jobs && matches!(has_more, Ok(true)) {
            let mut job: Job<'t> = spare.take().unwrap_or_default();
            has_more = job.fill(events, &mut place);
            tickets.push_back(pool.submit(job));
        }
        let Some(oldest) = tickets.pop_front() else {
            return has_more.map(drop);
        };
        let mut job = pool.collect(oldest, |job| job.encode(encoder));
        job.piece.flush(write)?;
        while job.encoded < job.count {
            job = job.encode(encoder);
            job.piece.flush(write)?;
        }
        spare = Some(job);
    }
}

#[derive(Default)]
struct Job<'t> {
    /// Those beyond `count` are kept for their buffers.
    events: Vec<Event<'t>>,
    count: usize,
    encoded: usize,
    piece: Piece,
}

impl<'t> Job<'t> {
    /// Returns whether more events may follow.
    fn fill(&mut self, events: &mut Events<'t>, place: &mut Place) -> Result<bool> {
        self.count = 0;
        self.encoded = 0;
        self.piece.end = *place;
        let mut bytes = 0;
        while self.count < EVENTS_PER_JOB && bytes < BYTES_PER_JOB {
            let Some(event) = events.next_ref()? else {
                return Ok(false);
            };
            match self.events.get_mut(self.count) {
                Some(slot) => slot.clone_from(event),
                None => self.events.push(event.clone()),
            }
            self.count += 1;
            bytes += event.payload().len();
            *place = place.after(event);
        }
        Ok(true)
    }

    /// Goes on until all events are encoded, or the text is too large.
    fn encode(mut self, encoder: &mut impl Encoder<'t>) -> Job<'t> {
        while self.encoded < self.count && self.piece.text.len() < BYTES_PER_JOB {
            if let Some(later) = self.events.get(self.encoded + PREFETCH_DISTANCE) {
                prefetch(later.payload().as_ptr());
            }
            self.piece.add(&self.events[self.encoded], encoder);
            self.encoded += 1;
        }
        self
    }
}
