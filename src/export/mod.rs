//! Export to the tools that people analyse with. The schemas are in `docs/export.md`.

mod columns;
mod csv;
mod destination;
mod events;
mod ftrace;
mod json;
#[cfg(feature = "parquet")]
mod parquet;
mod records;
#[cfg(feature = "sqlite")]
mod sqlite;
mod table;

use std::fmt;
use std::io::{BufWriter, Write};
use std::path::Path;

use crate::analysis::{InterruptTimes, Timeline};
use crate::base::error::{Error, Result};
use crate::scan::Scan;
use destination::Destination;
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
}

enum Subject<'t> {
    Events(Scan<'t>),
    Spans(Timeline<'t>),
    Softirqs(&'t InterruptTimes, Scan<'t>),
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

    /// Lets [`save`](Self::save) replace what is there, once the new output is complete.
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

    /// Writes JSON lines, ftrace text, or a single CSV table.
    pub fn write_to(&self, out: impl Write) -> Result<()> {
        let mut out = BufWriter::with_capacity(128 << 10, out);
        let progress = &mut self.progress();
        let style = self.style;
        match (self.format, &self.subject) {
            (ExportFormat::JsonLines, Subject::Events(scan)) => {
                json::write_events(scan, style, progress, &mut out)?
            }
            (ExportFormat::JsonLines, _) => {
                self.fill(&mut json::Rows::new(&mut out, style), false)?
            }
            (ExportFormat::Csv, _) => self.fill(&mut csv::Single::new(&mut out, style), false)?,
            (ExportFormat::Ftrace, Subject::Events(scan)) => {
                ftrace::write(scan, style, progress, &mut out)?
            }
            (ExportFormat::Ftrace, _) => {
                return Err(Error::invalid("only events can be written as ftrace text"));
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

    fn stage_and_commit(&self, path: &Path) -> Result<()> {
        let destination = Destination::prepare(path, self.overwrites, self.scan().traces())?;
        match self.format {
            ExportFormat::Csv if !self.is_single_csv_file(path) => {
                let mut folder = csv::Folder::new(destination.staging()?, self.style)?;
                self.fill(&mut folder, true)?
            }
            #[cfg(feature = "parquet")]
            ExportFormat::Parquet => {
                let mut folder = parquet::Folder::new(destination.staging()?, self.scan())?;
                self.fill(&mut folder, true)?
            }
            #[cfg(feature = "sqlite")]
            ExportFormat::Sqlite => {
                self.fill(&mut sqlite::Database::new(destination.staging()?)?, true)?
            }
            ExportFormat::Csv | ExportFormat::JsonLines | ExportFormat::Ftrace => {
                self.write_to(destination.file()?)?
            }
            #[cfg(not(all(feature = "parquet", feature = "sqlite")))]
            other => {
                return Err(Error::unsupported(format!(
                    "this needs tracedat's feature `{}`",
                    format!("{other:?}").to_lowercase()
                )));
            }
        }
        destination.commit()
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
            Subject::Events(scan) | Subject::Softirqs(_, scan) => scan,
            Subject::Spans(timeline) => &timeline.scan,
        }
    }

    fn progress(&self) -> Progress<'_> {
        let span = match self.progress {
            Some(_) => self.scan().span().unwrap_or(0..=0),
            None => 0..=0,
        };
        Progress {
            report: self.progress.as_deref(),
            span,
            count: 0,
        }
    }

    /// `has_side_tables` tells whether `sink` takes more than one table.
    fn fill(&self, sink: &mut dyn Sink, has_side_tables: bool) -> Result<()> {
        match &self.subject {
            Subject::Events(scan) => events::write(
                scan,
                self.style,
                has_side_tables,
                &mut self.progress(),
                sink,
            )?,
            Subject::Spans(timeline) => records::write_spans(timeline, &mut self.progress(), sink)?,
            Subject::Softirqs(times, _) => records::write_softirqs(times, sink)?,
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

struct Progress<'a> {
    report: Option<&'a (dyn Fn(f64) + 'a)>,
    span: std::ops::RangeInclusive<u64>,
    count: u64,
}

impl Progress<'_> {
    /// Counts a row, and reports its time once in many rows.
    #[inline]
    fn reach(&mut self, time: u64) {
        self.count += 1;
        if self.count.is_multiple_of(1 << 14) {
            self.show(time);
        }
    }

    fn show(&self, time: u64) {
        let Some(report) = self.report else {
            return;
        };
        let done = time.saturating_sub(*self.span.start());
        let length = self.span.end() - self.span.start();
        report((done as f64 / length.max(1) as f64).min(1.0));
    }
}
