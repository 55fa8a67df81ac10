use std::fmt;

use super::clock::Clock;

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

/// The times of the first and last event of one CPU in one buffer.
#[derive(Clone, Copy, Debug)]
pub struct CpuSpan<'t> {
    pub(crate) buffer: &'t Buffer,
    pub(crate) cpu: u32,
    pub(crate) first: u64,
    pub(crate) last: u64,
}

impl<'t> CpuSpan<'t> {
    /// The buffer.
    pub fn buffer(&self) -> &'t Buffer {
        self.buffer
    }

    /// The CPU.
    pub fn cpu(&self) -> u32 {
        self.cpu
    }

    /// The time of its first event.
    pub fn first(&self) -> u64 {
        self.first
    }

    /// The time of its last event.
    pub fn last(&self) -> u64 {
        self.last
    }
}
