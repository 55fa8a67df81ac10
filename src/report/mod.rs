//! Events as lines of text, in the layout of `trace-cmd report` or of the kernel.

mod graph;
mod line;
mod parallel;

use std::io::Write;

use crate::base::error::Result;
use crate::model::Trace;
use crate::scan::{Events, Scan};
use graph::Graph;
use line::{Lines, Prefixes};

/// Output is written in pieces of about this size.
const PIECE_SIZE: usize = 64 << 10;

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
    nanoseconds: bool,
    raw_fields: bool,
    latency_layout: bool,
    time_differences: bool,
    graph: bool,
    escapes: bool,
    kernel_layout: bool,
}

impl Report {
    /// The default layout, with times in rounded microseconds.
    pub fn new() -> Report {
        Report::default()
    }

    /// Times with nine decimals (`-t`).
    pub fn nanoseconds(self, nanoseconds: bool) -> Report {
        Report {
            nanoseconds,
            ..self
        }
    }

    /// The fields as `name=value` in place of the message (`-R`).
    pub fn raw_fields(self, raw_fields: bool) -> Report {
        Report { raw_fields, ..self }
    }

    /// The narrow task and CPU columns of the latency tracers (`-l`).
    pub fn latency_layout(self, latency_layout: bool) -> Report {
        Report {
            latency_layout,
            ..self
        }
    }

    /// The time since the line before (`--ts-diff`).
    pub fn time_differences(self, time_differences: bool) -> Report {
        Report {
            time_differences,
            ..self
        }
    }

    /// Function-graph events as nested calls with their durations (`--graph`).
    pub fn graph(self, graph: bool) -> Report {
        Report { graph, ..self }
    }

    /// Escapes control characters and what is not UTF-8, as output for a terminal should.
    pub fn escape_controls(self, escapes: bool) -> Report {
        Report { escapes, ..self }
    }

    /// Writes the report, rendering with the scan's [threads](Scan::threads). It stops at the first error, after
    /// writing all that came before; see [`Scan::skip_damage`] for going on.
    pub fn write_to<'t>(&self, source: impl Into<Scan<'t>>, mut out: impl Write) -> Result<()> {
        let scan = &source.into();
        let prefixes = Prefixes::new(scan.traces());
        let mut header = Vec::new();
        for trace in scan.traces() {
            self.write_header(trace, &prefixes, scan.traces().len() > 1, &mut header);
        }
        out.write_all(&header)?;
        self.write_events(scan, &prefixes, &mut out, &mut |_| {})
    }

    /// The event lines of the kernel's `trace` file.
    #[cfg(feature = "export")]
    pub(crate) fn write_as_kernel(
        scan: &Scan<'_>,
        escapes: bool,
        out: &mut dyn Write,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        Report {
            kernel_layout: true,
            escapes,
            ..Report::new()
        }
        .write_events(scan, &Prefixes::default(), out, progress)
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
        if self.escapes {
            line::escape_from(0, true, out);
        }
    }

    /// `progress` is told the time that has been reached, now and then.
    fn write_events(
        &self,
        scan: &Scan<'_>,
        prefixes: &Prefixes,
        out: &mut dyn Write,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        let mut events = scan.clone().learn_task_names().events();
        let mut lines = Lines::new(*self, prefixes);
        let result = match scan.thread_count() {
            threads if threads > 1 && !self.graph => {
                parallel::write(&mut events, &lines, threads, out, progress)
            }
            _ => self.write_serially(&mut events, &mut lines, out, progress),
        };
        let mut ending = Vec::new();
        events
            .trailing_losses()
            .iter()
            .for_each(|loss| lines.write_loss(loss, &mut ending));
        result.and(
            out.write_all(&ending)
                .and_then(|()| out.flush())
                .map_err(Into::into),
        )
    }

    fn write_serially(
        &self,
        events: &mut Events<'_>,
        lines: &mut Lines<'_>,
        out: &mut dyn Write,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        let (mut text, mut graph, mut budget) =
            (Vec::new(), Graph::default(), events.output_budget);
        let result = loop {
            let event = match events.next_ref() {
                Ok(Some(event)) => event,
                ended => break ended.map(drop),
            };
            if self.graph {
                graph.write(event, lines, &mut text)
            } else {
                lines.write(event, &mut text)
            }
            if text.len() >= PIECE_SIZE {
                out.write_all(&text)?;
                budget.spend(lines.take_cost(&text), "the report")?;
                progress(event.timestamp());
                text.clear();
            }
        };
        graph.finish(lines, &mut text);
        out.write_all(&text)?;
        result
    }
}
