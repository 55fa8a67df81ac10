//! The times that a trace covers.

use std::ops::RangeInclusive;

use super::seek::{Index, Probing};
use crate::file::Buffer;
use crate::model::Trace;

/// The times of the first and last event of one CPU in one buffer.
#[derive(Clone, Copy, Debug)]
pub struct CpuSpan<'t> {
    buffer: &'t Buffer,
    cpu: u32,
    first: u64,
    last: u64,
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

impl Trace {
    /// The span of each CPU that has events. It reads only the ends of each, and passes over damage.
    pub fn cpu_spans(&self) -> Vec<CpuSpan<'_>> {
        let mut probing = Probing::new(self.file.budget);
        let spans = self.file.streams.iter().filter_map(|stream| {
            let (first, last) = Index::new(stream, &self.limits, &mut probing).span()?;
            let [first, last] =
                [first, last].map(|raw| stream.correction.apply(raw - raw % stream.grain));
            Some(CpuSpan {
                buffer: &self.buffers()[stream.buffer],
                cpu: stream.cpu,
                first,
                last,
            })
        });
        spans.collect()
    }

    /// From the first event to the last, or `None` if there are no events.
    pub fn span(&self) -> Option<RangeInclusive<u64>> {
        let spans = self.cpu_spans();
        Some(spans.iter().map(CpuSpan::first).min()?..=spans.iter().map(CpuSpan::last).max()?)
    }

    /// The time that all CPUs with events cover, if there is any. Where buffers wrapped, only this part is complete.
    pub fn common_span(&self) -> Option<RangeInclusive<u64>> {
        let spans = self.cpu_spans();
        let span =
            spans.iter().map(CpuSpan::first).max()?..=spans.iter().map(CpuSpan::last).min()?;
        (!span.is_empty()).then_some(span)
    }
}
