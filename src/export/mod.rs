//! Export to the tools that people analyse with. The schemas are in `docs/export.md`.

mod columns;
mod csv;
mod destination;
mod events;
mod ftrace;
mod json;
#[cfg(feature = "parquet")]
mod parquet;
mod progress;
mod recognize;
mod records;
#[cfg(feature = "sqlite")]
mod sqlite;
mod table;

use std::fmt;
use std::io::{BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use crate::analysis::{InterruptTimes, Timeline};
use crate::base::error::{Error, Result};
use crate::output_limit::OutputLimit;
use crate::scan::Scan;
use destination::{Destination, Rules};
use progress::{Measured, Progress};
use table::Sink;

/// The kinds of output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ExportFormat {
    /// One JSON object per line.
    JsonLines,
    /// One table, or a folder of them.
    Csv,
    /// A folder of tables. It needs the feature `parquet`.
    Parquet,
    /// A database. It needs the feature `sqlite`.
    Sqlite,
    /// The text of the kernel's `trace` file.
    Ftrace,
    /// A chart; see [`Export::chart`].
    Svg,
}

enum Subject<'t> {
    Events(Scan<'t>),
    Spans(Timeline<'t>),
    Softirqs(&'t InterruptTimes, Scan<'t>),
    Chart(String, Scan<'t>),
}

/// Writes events or the results of an analysis, in one pass and bounded memory.
///
/// ```
/// use tracedat::{Export, ExportFormat, Trace};
///
/// let trace = Trace::open("testdata/sched.dat")?;
/// let mut text = Vec::new();
/// let switches = trace.scan().formats([trace.format("sched_switch")?]);
/// Export::events(ExportFormat::Csv, switches).write_to(&mut text)?;
/// assert!(text.starts_with(b"common_timestamp,"));
/// # Ok::<(), tracedat::Error>(())
/// ```
#[must_use]
pub struct Export<'t> {
    format: ExportFormat,
    subject: Subject<'t>,
    overwrites: bool,
    style: Style,
    progress: Option<Box<dyn Fn(f64) + 't>>,
}

#[derive(Clone, Copy, Default)]
struct Style {
    messages: bool,
    is_brief: bool,
    escapes_controls: bool,
}

impl<'t> Export<'t> {
    fn new(format: ExportFormat, subject: Subject<'t>) -> Export<'t> {
        Export {
            format,
            subject,
            overwrites: false,
            style: Style::default(),
            progress: None,
        }
    }

    /// The events of a trace or a scan.
    pub fn events(format: ExportFormat, source: impl Into<Scan<'t>>) -> Export<'t> {
        Export::new(format, Subject::Events(source.into()))
    }

    /// The spans of a timeline.
    pub fn spans(format: ExportFormat, timeline: Timeline<'t>) -> Export<'t> {
        Export::new(format, Subject::Spans(timeline))
    }

    /// The softirq statistics that were taken from `source`: a row for each vector, and one for
    /// all.
    pub fn softirqs(
        format: ExportFormat,
        times: &'t InterruptTimes,
        source: impl Into<Scan<'t>>,
    ) -> Export<'t> {
        Export::new(format, Subject::Softirqs(times, source.into()))
    }

    /// A chart that was drawn from `source`, such as by [`Timeline::to_svg`]. It replaces an earlier
    /// chart even without [`overwrite`](Self::overwrite).
    pub fn chart(svg: String, source: impl Into<Scan<'t>>) -> Export<'t> {
        Export::new(ExportFormat::Svg, Subject::Chart(svg, source.into()))
    }

    /// Adds each event's rendered message.
    pub fn messages(mut self, messages: bool) -> Export<'t> {
        self.style.messages = messages;
        self
    }

    /// Limits JSON lines to `ts`, `cpu`, `pid`, `comm`, `system`, `event` and `fields`.
    pub fn brief(mut self, brief: bool) -> Export<'t> {
        self.style.is_brief = brief;
        self
    }

    /// Escapes control characters too, as output for a terminal should.
    pub fn escape_controls(mut self, escapes: bool) -> Export<'t> {
        self.style.escapes_controls = escapes;
        self
    }

    /// Lets [`save`](Self::save) replace a file, or a folder that holds an earlier export and nothing
    /// else, once the new output is complete. It never replaces a trace that is being read.
    pub fn overwrite(self, overwrites: bool) -> Export<'t> {
        Export { overwrites, ..self }
    }

    /// Calls `progress` now and then with the share of the trace's time that is done, from 0 to 1.
    pub fn on_progress(self, progress: impl Fn(f64) + 't) -> Export<'t> {
        Export {
            progress: Some(Box::new(progress)),
            ..self
        }
    }

    /// Writes JSON lines, ftrace text, a single CSV table, or a chart.
    pub fn write_to(&self, out: impl Write) -> Result<()> {
        self.write_stream(out, self.style)
    }

    fn write_stream(&self, out: impl Write, style: Style) -> Result<()> {
        let limit = OutputLimit::new(self.scan());
        let mut out = BufWriter::with_capacity(128 << 10, limit.watch(out));
        let progress = &mut Progress::new(self.scan(), self.progress.as_deref(), &limit);
        match (self.format, &self.subject) {
            (_, Subject::Chart(svg, _)) => out.write_all(svg.as_bytes())?,
            (ExportFormat::JsonLines, Subject::Events(scan)) => {
                json::write_events(scan, style, progress, &mut out)?
            }
            (ExportFormat::JsonLines, _) => {
                self.fill(&mut json::Rows::new(&mut out, style), false, progress)?
            }
            (ExportFormat::Csv, _) => {
                self.fill(&mut csv::Single::new(&mut out, style), false, progress)?
            }
            (ExportFormat::Ftrace, Subject::Events(scan)) => {
                ftrace::write(scan, style, progress, &mut out)?
            }
            (ExportFormat::Ftrace, _) => {
                return Err(Error::invalid("only events can be written as ftrace text"));
            }
            (ExportFormat::Svg, _) => {
                return Err(Error::invalid("only a chart can be written as SVG"));
            }
            _ => return Err(Error::invalid("Parquet and SQLite need a path to write to")),
        }
        Ok(out.flush()?)
    }

    /// Writes a file or a folder, which appears whole or not at all.
    ///
    /// CSV makes a single file if `path` ends in `.csv` or the selection names one kind of event,
    /// and else a folder.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        self.stage_and_commit(path)
            .map_err(|error| error.in_file(Some(path)))
    }

    /// Removes what every [`save`](Self::save) in this process has written so far, and makes each of
    /// them fail. Call it when the process is told to end, so that no hidden data stays behind.
    pub fn abandon_all() {
        destination::abandon_all();
    }

    fn stage_and_commit(&self, path: &Path) -> Result<()> {
        let rules = Rules {
            overwrites: self.overwrites,
            is_chart: self.format == ExportFormat::Svg,
            inputs: self.scan().traces(),
        };
        let destination = Destination::prepare(path, rules)?;
        match self.format {
            ExportFormat::Csv if !self.is_single_csv_file(path) => {
                self.write_tables(&destination, |path| csv::Folder::new(path, self.style))?
            }
            #[cfg(feature = "parquet")]
            ExportFormat::Parquet => {
                self.write_tables(&destination, |path| parquet::Folder::new(path, self.scan()))?
            }
            #[cfg(feature = "sqlite")]
            ExportFormat::Sqlite => self.write_tables(&destination, sqlite::Database::new)?,
            ExportFormat::Csv
            | ExportFormat::JsonLines
            | ExportFormat::Ftrace
            | ExportFormat::Svg => {
                let file = destination.file()?;
                let mut style = self.style;
                style.escapes_controls |= file.is_terminal();
                self.write_stream(file, style)?
            }
            #[cfg(not(all(feature = "parquet", feature = "sqlite")))]
            other => {
                let feature = format!("{other:?}").to_lowercase();
                return Err(Error::unsupported(format!(
                    "this needs tracedat's feature `{feature}`"
                )));
            }
        }
        destination.commit()
    }

    fn write_tables<S: Sink>(
        &self,
        destination: &Destination<'_>,
        make_sink: impl FnOnce(PathBuf) -> Result<S>,
    ) -> Result<()> {
        let limit = OutputLimit::new(self.scan());
        let path = destination.staging()?;
        let mut sink = Measured::new(make_sink(path.clone())?, path, &limit);
        let progress = &mut Progress::new(self.scan(), self.progress.as_deref(), &limit);
        self.fill(&mut sink, true, progress)
    }

    fn is_single_csv_file(&self, path: &Path) -> bool {
        let Subject::Events(scan) = &self.subject else {
            return true;
        };
        let extension = path.extension().unwrap_or_default();
        extension.eq_ignore_ascii_case("csv") || events::selects_one_kind(scan)
    }

    fn scan(&self) -> &Scan<'t> {
        match &self.subject {
            Subject::Events(scan) | Subject::Softirqs(_, scan) | Subject::Chart(_, scan) => scan,
            Subject::Spans(timeline) => &timeline.scan,
        }
    }

    /// `has_side_tables` tells whether `sink` takes more than one table.
    fn fill(
        &self,
        sink: &mut dyn Sink,
        has_side_tables: bool,
        progress: &mut Progress<'_>,
    ) -> Result<()> {
        match &self.subject {
            Subject::Events(scan) => {
                events::write(scan, self.style, has_side_tables, progress, sink)?
            }
            Subject::Spans(timeline) => records::write_spans(timeline, progress, sink)?,
            Subject::Softirqs(times, _) => records::write_softirqs(times, sink)?,
            Subject::Chart(..) => return Err(Error::invalid("a chart is no table")),
        }
        if has_side_tables {
            records::write_metadata(self.scan(), sink)?;
        }
        sink.finish()
    }
}

impl fmt::Debug for Export<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Export")
            .field("format", &self.format)
            .field("scan", self.scan())
            .finish_non_exhaustive()
    }
}
