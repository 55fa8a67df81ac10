//! Decodes single pages of a ring buffer, for those who read them themselves.

use std::borrow::Cow;
use std::fmt;

use super::event::{Event, Origin};
use super::trace::Trace;
use crate::base::error::{Error, Result};
use crate::input::{ByteOrder, decode_page, describe_pages};
use crate::stream::batch::{Batch, Cause};

/// Decodes the pages that `trace_pipe_raw` gives, by the code that scans use.
///
/// Once it has seen a full page it allocates no more, unless a page has damage.
///
/// ```
/// use std::fs::read;
/// use tracedat::{ByteOrder, PageDecoder, Trace};
///
/// let header_page = read("testdata/raw-pages/header_page")?;
/// let formats = [("sched", read("testdata/raw-pages/sched_switch")?)];
/// let kernel = Trace::of_formats(&header_page, formats, 2, ByteOrder::Little)?;
/// let mut decoder = PageDecoder::new(&kernel);
/// for bytes in read("testdata/raw-pages/cpu1")?.chunks(decoder.page_size()) {
///     for event in decoder.decode(1, bytes)?.events() {
///         println!("{} {}", event.timestamp(), event.message());
///     }
/// }
/// # Ok::<(), tracedat::Error>(())
/// ```
pub struct PageDecoder<'t> {
    trace: &'t Trace,
    /// It is kept for its memory.
    spare: Batch<'static>,
}

/// A page that a [`PageDecoder`] has decoded.
pub struct Page<'p> {
    origin: Origin<'p>,
    batch: Batch<'p>,
    home: &'p mut Batch<'static>,
}

impl Trace {
    /// A trace without events, which describes the pages of a kernel with `cpu_count` CPUs to a [`PageDecoder`].
    /// It takes the text of `events/header_page`, and that of each event's `format` after its system.
    pub fn of_formats(
        header_page: &[u8],
        formats: impl IntoIterator<Item = (impl Into<String>, impl Into<Vec<u8>>)>,
        cpu_count: u32,
        byte_order: ByteOrder,
    ) -> Result<Trace> {
        let formats = formats
            .into_iter()
            .map(|(system, text)| (system.into(), text.into()));
        Trace::new(
            describe_pages(header_page, formats.collect(), cpu_count, byte_order),
            None,
        )
    }
}

impl<'t> PageDecoder<'t> {
    /// A decoder for pages like those of the trace's first buffer. Events get its formats, symbols and task names.
    pub fn new(trace: &'t Trace) -> PageDecoder<'t> {
        PageDecoder {
            trace,
            spare: Batch::default(),
        }
    }

    /// The size of a page, which newer kernels call a sub-buffer.
    pub fn page_size(&self) -> usize {
        self.trace
            .buffers()
            .first()
            .map_or(0, |buffer| buffer.page_size())
    }

    /// Decodes one page of a CPU. It is an error if the trace has no such CPU, or the bytes are more than a page.
    pub fn decode<'p>(&'p mut self, cpu: u32, bytes: &'p [u8]) -> Result<Page<'p>> {
        let (recording, size) = (self.trace.recording(), self.page_size());
        let position = recording
            .streams
            .binary_search_by_key(&(0, cpu), |stream| (stream.buffer, stream.cpu));
        let stream = &recording.streams
            [position.map_err(|_| Error::invalid(format!("the trace has no CPU {cpu}")))?];
        if bytes.len() > size {
            return Err(Error::invalid(format!(
                "{} bytes are more than a page of {size}",
                bytes.len()
            )));
        }
        let mut batch: Batch<'p> = std::mem::take(&mut self.spare);
        batch.clear();
        batch.bytes = Cow::Borrowed(bytes);
        decode_page(&mut batch, recording, size);
        Ok(Page {
            origin: Origin {
                trace: self.trace,
                stream,
            },
            batch,
            home: &mut self.spare,
        })
    }
}

impl Page<'_> {
    /// Its events, up to any [damage](Self::damage). Their times are as the kernel stamped them.
    #[inline]
    pub fn events(&self) -> impl Iterator<Item = Event<'_>> {
        let rows = (0..self.batch.len()).filter(|&row| self.batch.rows.records[row].is_event());
        rows.map(|row| Event::kept(self.origin, &self.batch, row))
    }

    /// Whether the kernel has overwritten events just before this page.
    pub fn follows_loss(&self) -> bool {
        self.batch
            .gaps
            .iter()
            .any(|gap| matches!(gap.cause, Cause::Lost { .. }))
    }

    /// How many those were, if the page had room for the count.
    pub fn lost_events(&self) -> Option<u64> {
        self.batch.gaps.iter().find_map(|gap| match gap.cause {
            Cause::Lost { count } => count,
            _ => None,
        })
    }

    /// Why the rest of a short or damaged page cannot be read.
    pub fn damage(&self) -> Option<&Error> {
        self.batch.gaps.iter().find_map(|gap| match &gap.cause {
            Cause::Unreadable(error) => Some(error),
            _ => None,
        })
    }
}

impl Drop for Page<'_> {
    fn drop(&mut self) {
        *self.home = std::mem::take(&mut self.batch).detached();
    }
}

impl fmt::Debug for PageDecoder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PageDecoder").field(self.trace).finish()
    }
}

impl fmt::Debug for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Page")
            .field("cpu", &self.origin.stream.cpu)
            .finish_non_exhaustive()
    }
}
