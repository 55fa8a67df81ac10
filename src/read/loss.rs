use std::fmt;

use crate::input::Buffer;
use crate::read::trace::Trace;
use crate::stream::batch::{Cause, Gap, Stream};

/// A gap in one CPU's events.
#[derive(Clone, Copy)]
pub struct Loss<'t> {
    trace: &'t Trace,
    pub(crate) stream: &'t Stream,
    start: Option<u64>,
    end: Option<u64>,
    count: Option<u64>,
    is_damage: bool,
}

impl<'t> Loss<'t> {
    pub(crate) fn new(trace: &'t Trace, stream: &'t Stream, gap: &Gap) -> Loss<'t> {
        let (count, is_damage) = match gap.cause {
            Cause::Lost { count } => (count, false),
            Cause::Unreadable(_) | Cause::Blank(_) => (None, true),
        };
        Loss {
            trace,
            stream,
            start: gap.start,
            end: gap.end,
            count,
            is_damage,
        }
    }

    /// The CPU whose events are missing.
    pub fn cpu(&self) -> u32 {
        self.stream.cpu
    }

    /// The buffer that they were meant for.
    pub fn buffer(&self) -> &'t Buffer {
        &self.trace.buffers()[self.stream.buffer]
    }

    /// The file that lacks them.
    pub fn trace(&self) -> &'t Trace {
        self.trace
    }

    /// The time of the CPU's last event before the gap, if there is one.
    pub fn start(&self) -> Option<u64> {
        self.start
    }

    /// The time of the CPU's first event after the gap, if there is one.
    pub fn end(&self) -> Option<u64> {
        self.end
    }

    /// Where a scan reports it in [`Event::losses`](crate::Event::losses): at its end, or at its
    /// start if it is damage or has no end.
    pub fn timestamp(&self) -> u64 {
        match self.end {
            Some(end) if !self.is_damage => end,
            _ => self.start.unwrap_or(0),
        }
    }

    /// How many events are missing, if the kernel could note it.
    pub fn count(&self) -> Option<u64> {
        self.count
    }

    /// False if the kernel dropped the events. True if the file is damaged there, which the scan has
    /// also yielded as an error.
    pub fn is_damage(&self) -> bool {
        self.is_damage
    }
}

/// Losses are equal if they are the same gap of the same trace.
impl PartialEq for Loss<'_> {
    fn eq(&self, other: &Self) -> bool {
        let facts = |loss: &Loss<'_>| (loss.start, loss.end, loss.count, loss.is_damage);
        std::ptr::eq(self.stream, other.stream) && facts(self) == facts(other)
    }
}

impl Eq for Loss<'_> {}

impl fmt::Debug for Loss<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loss")
            .field("cpu", &self.cpu())
            .field("start", &self.start)
            .field("end", &self.end)
            .field("count", &self.count)
            .field("is_damage", &self.is_damage)
            .finish()
    }
}
