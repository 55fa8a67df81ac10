//! Output that is a line of text for each event.

use std::io::Write;

use super::encode::{Encoder, Ending, Place, encode_all};
use super::limit::OutputLimit;
use crate::base::executor::with_threads;
use crate::{Event, Result, Scan};

pub(crate) const WRITE_SIZE: usize = 64 << 10;

/// Workers get clones, and the text must not depend on which one sees an event.
pub(crate) trait LineEncoder<'t>: Clone + Send {
    /// Appends the event's text. Returns how much work that took beyond the usual, counted in bytes.
    fn encode(&mut self, event: &Event<'t>, place: Place, out: &mut Vec<u8>) -> usize;
}

/// Lines that are yet to be written.
#[derive(Clone)]
pub(crate) struct Text<L> {
    pub(crate) lines: L,
    pub(crate) bytes: Vec<u8>,
    pub(crate) extra_work: usize,
}

impl<L> Text<L> {
    pub(crate) fn new(lines: L) -> Text<L> {
        Text {
            lines,
            bytes: Vec::new(),
            extra_work: 0,
        }
    }

    pub(crate) fn flush(&mut self, limit: &OutputLimit<'_>, out: &mut dyn Write) -> Result<()> {
        // The limit refuses a write whole, and what is within it should not be lost with the rest.
        for piece in self.bytes.chunks(WRITE_SIZE) {
            out.write_all(piece)?;
        }
        self.bytes.clear();
        limit.add_work(std::mem::take(&mut self.extra_work))
    }
}

impl<'t, L: LineEncoder<'t>> Encoder<'t> for Text<L> {
    #[inline]
    fn add(&mut self, event: &Event<'t>, place: Place) {
        self.extra_work += self.lines.encode(event, place, &mut self.bytes);
    }

    #[inline]
    fn size(&self) -> usize {
        self.bytes.len() + self.extra_work
    }
}

/// Encodes on the scan's threads. `progress` is told the time that has been reached, now and then.
pub(crate) fn write_lines<'t>(
    scan: &Scan<'t>,
    lines: impl LineEncoder<'t>,
    limit: &OutputLimit<'_>,
    out: &mut dyn Write,
    progress: &mut dyn FnMut(u64),
) -> Ending<'t> {
    with_threads(scan.thread_count(), |executor| {
        encode_all(scan, executor, Text::new(lines), &mut |text, place| {
            text.flush(limit, out)?;
            if place.is_pause {
                out.flush()?;
            }
            progress(place.previous_time.unwrap_or(0));
            Ok(())
        })
    })
}
