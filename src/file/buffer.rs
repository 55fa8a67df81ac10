use std::fmt;
use std::sync::Arc;

use super::clock::{Clock, Correction};
use super::codec::Compression;
use super::source::Source;
use crate::base::error::Error;
use crate::ring::PageLayout;

/// One of a trace's ring buffers: the top one, or an instance.
#[derive(Clone)]
pub struct Buffer {
    pub(crate) name: String,
    pub(crate) clock: Clock,
    pub(crate) page_size: usize,
    pub(crate) cpus: Vec<u32>,
    pub(crate) latency_text: Option<Vec<u8>>,
}

impl Buffer {
    /// The instance's name. The top buffer's is empty.
    #[inline]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether this is the top buffer.
    pub fn is_top(&self) -> bool {
        self.name.is_empty()
    }

    /// The clock that stamped its events.
    #[inline]
    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// The size of its pages (sub-buffers).
    pub fn page_size(&self) -> usize {
        self.page_size
    }

    /// The CPUs that have data, in rising order.
    pub fn cpus(&self) -> &[u32] {
        &self.cpus
    }

    /// The kernel's text, if the buffer was saved in the latency format. It then has no events.
    pub fn latency_text(&self) -> Option<&[u8]> {
        self.latency_text.as_deref()
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer")
            .field("name", &self.name)
            .field("cpus", &self.cpus)
            .finish_non_exhaustive()
    }
}

/// The pages of one CPU in one buffer.
pub(crate) struct Stream {
    /// A position in the trace's buffers.
    pub(crate) buffer: usize,
    pub(crate) cpu: u32,
    pub(crate) source: Arc<Source>,
    pub(crate) start: u64,
    /// Where the file says that the data ends.
    pub(crate) end: u64,
    /// Where the next stream's data starts, or the file ends.
    pub(crate) bound: u64,
    pub(crate) layout: PageLayout,
    pub(crate) compression: Option<Compression>,
    pub(crate) correction: Correction,
    /// What makes all of the data unreadable.
    pub(crate) fault: Option<Error>,
    /// Timestamps are multiples of this. The remainder of a stored time only orders ties across streams.
    pub(crate) grain: u64,
    /// Set where time is known to step back, which rules out seeking.
    pub(crate) steps_back: bool,
    /// For a text trace, whose pages differ in length.
    pub(crate) page_starts: Vec<u64>,
}

impl Stream {
    pub(crate) fn new(buffer: usize, cpu: u32, source: Arc<Source>, layout: PageLayout) -> Stream {
        let end = source.len();
        Stream {
            buffer,
            cpu,
            source,
            start: 0,
            end,
            bound: end,
            layout,
            compression: None,
            correction: Correction::default(),
            fault: None,
            grain: 1,
            steps_back: false,
            page_starts: Vec::new(),
        }
    }
}
