//! Events as lines of text, in the layout of `trace-cmd report` or of the kernel.

mod annotate;
mod graph;
mod layout;
mod line;

use std::io::Write;

use crate::base::error::Result;
use crate::output::limit::OutputLimit;
use crate::output::text::write_lines;
use crate::read::event::Event;
use crate::read::scan::Scan;
use crate::read::trace::Trace;
use layout::Layout;
use line::{Lines, Prefixes, WriteMessage};

/// Writes a scan as `trace-cmd report -N` lays it out, with the kernel's own messages.
///
/// ```
/// # let trace = tracedat::Trace::open("testdata/sched.dat")?;
/// let mut text = Vec::new();
/// tracedat::Report::new().nanoseconds(true).write_to(&trace.scan().cpus([1]), &mut text)?;
/// assert!(text.starts_with(b"cpus=2\n"));
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Report {
    layout: Layout,
    graph: bool,
}

impl Report {
    /// The default layout, with times in rounded microseconds.
    pub fn new() -> Report {
        Report::default()
    }

    /// Times with nine decimals (`-t`).
    pub fn nanoseconds(mut self, nanoseconds: bool) -> Report {
        self.layout.nanoseconds = nanoseconds;
        self
    }

    /// The fields as `name=value` in place of the message (`-R`).
    pub fn raw_fields(mut self, raw_fields: bool) -> Report {
        self.layout.raw_fields = raw_fields;
        self
    }

    /// The narrow task and CPU columns of the latency tracers (`-l`).
    pub fn latency_layout(mut self, latency_layout: bool) -> Report {
        self.layout.latency_layout = latency_layout;
        self
    }

    /// The time since the line before (`--ts-diff`).
    pub fn time_differences(mut self, time_differences: bool) -> Report {
        self.layout.time_differences = time_differences;
        self
    }

    /// The event lines of the kernel's `trace` file in place of trace-cmd's, without any header.
    pub fn kernel_layout(mut self, kernel_layout: bool) -> Report {
        self.layout.kernel_layout = kernel_layout;
        self
    }

    /// Function-graph events as nested calls with their durations (`--graph`).
    pub fn graph(self, graph: bool) -> Report {
        Report { graph, ..self }
    }

    /// Adds what trace-cmd's plugins add to the kernel's messages: the name of a futex operation,
    /// and the function that a guest was in, if the scan has the guest's trace too.
    pub fn annotate(mut self, annotates: bool) -> Report {
        self.layout.annotates = annotates;
        self
    }

    /// Escapes control characters and what is not UTF-8, as output for a terminal should.
    pub fn escape_controls(mut self, escapes: bool) -> Report {
        self.layout.escapes = escapes;
        self
    }

    /// Writes the report, rendering with the scan's [threads](Scan::threads). It stops at the first
    /// error, after writing all that came before; see [`Scan::skip_damage`] for going on.
    pub fn write_to<'t>(&self, source: impl Into<Scan<'t>>, out: impl Write) -> Result<()> {
        self.write_with_progress(source, out, |_| {})
    }

    /// Like [`write_to`](Self::write_to), and tells `progress` now and then the time that it has reached.
    pub fn write_with_progress<'t>(
        &self,
        source: impl Into<Scan<'t>>,
        out: impl Write,
        mut progress: impl FnMut(u64),
    ) -> Result<()> {
        self.write(&source.into(), out, &mut progress, None)
    }

    /// Like [`write_to`](Self::write_to), and lets `message` append an event's message and return
    /// true. On a scan with one thread it sees the events in order.
    pub fn write_with_messages<'t>(
        &self,
        source: impl Into<Scan<'t>>,
        out: impl Write,
        message: impl Fn(&Event<'_>, &mut Vec<u8>) -> bool + Sync,
    ) -> Result<()> {
        self.write(&source.into(), out, &mut |_| {}, Some(&message))
    }

    fn write(
        &self,
        scan: &Scan<'_>,
        mut out: impl Write,
        progress: &mut dyn FnMut(u64),
        messages: Option<&WriteMessage<'_>>,
    ) -> Result<()> {
        let mut prefixes = Prefixes::default();
        if !self.layout.kernel_layout {
            prefixes = Prefixes::new(scan.traces());
            let mut header = Vec::new();
            for trace in scan.traces() {
                self.write_header(trace, &prefixes, scan.traces().len() > 1, &mut header);
            }
            out.write_all(&header)?;
        }
        let limit = OutputLimit::new(scan);
        let lines = Lines::new(self.layout, &prefixes, scan.traces(), messages);
        self.write_events(scan, lines, &limit, &mut limit.watch(out), progress)
    }

    fn write_header(
        &self,
        trace: &Trace,
        prefixes: &Prefixes,
        is_one_of_several: bool,
        out: &mut Vec<u8>,
    ) {
        if is_one_of_several {
            prefixes.write(trace, "", out);
        }
        out.extend(format!("cpus={}\n", trace.cpu_count()).bytes());
        for text in trace
            .buffers()
            .iter()
            .filter_map(|buffer| buffer.latency_text())
        {
            out.extend_from_slice(text);
            out.push(b'\n');
        }
        if self.layout.escapes {
            line::escape_from(0, true, out);
        }
    }

    /// `progress` is told the time that has been reached, now and then.
    fn write_events(
        &self,
        scan: &Scan<'_>,
        lines: Lines<'_>,
        limit: &OutputLimit<'_>,
        out: &mut dyn Write,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        let scan = scan.clone().learn_task_names();
        let (result, trailing_losses) = if self.graph {
            // Calls nest only forwards.
            let mut events = scan.forwards().with_pauses().events();
            let result = graph::write_calls(&mut events, lines.clone(), limit, out);
            (result, events.take_gaps().losses)
        } else {
            let ending = write_lines(&scan, lines.clone(), limit, out, progress);
            (ending.result, ending.trailing_losses)
        };
        let mut ending = Vec::new();
        for loss in &trailing_losses {
            lines.write_loss(loss, &mut ending);
        }
        let written = out.write_all(&ending).and_then(|()| out.flush());
        result?;
        Ok(written?)
    }
}
