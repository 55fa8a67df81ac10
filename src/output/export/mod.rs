//! Export to the tools that people analyse with. The schemas are in `docs/schema.md`.

#[cfg(feature = "arrow-60")]
mod arrow;
mod chunk;
mod column;
mod csv;
mod destination;
mod events;
mod fields;
mod ftrace;
mod gather;
mod json;
mod json_events;
mod layout;
mod only_table;
#[cfg(feature = "parquet")]
mod parquet;
mod perfetto;
mod pipeline;
mod progress;
mod protobuf;
mod recognize;
mod records;
#[cfg(feature = "sqlite")]
mod sqlite;
mod stack_texts;
mod table;

use std::borrow::Cow;
use std::fmt;
use std::io::{BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use destination::{Destination, Rules};
pub use fields::FieldColumns;
use layout::ColumnChoice;
use only_table::OnlyTable;
use pipeline::{Pipeline, Tables};
use progress::Progress;
use table::Sink;

use crate::base::executor::with_threads;
use crate::base::faults::invalid;
use crate::{DatWriter, InterruptTimes, Order, Result, Scan, Table, Timeline};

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
    /// Record batches in memory; see `Export::for_each_batch`. It needs the feature `arrow-60`.
    Arrow,
    /// A chart; see [`Export::chart`].
    Svg,
    /// A trace.dat; see [`Export::dat`] for its options.
    Dat,
    /// The protobuf that Perfetto opens.
    Perfetto,
}

enum Subject<'t> {
    Events(Scan<'t>),
    Spans(Timeline<'t>),
    Table(Cow<'t, Table>, Scan<'t>),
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
    dat_writer: DatWriter,
    tracks: Vec<&'t Table>,
    only_table: Option<String>,
    overwrites: bool,
    style: Style,
    choice: ColumnChoice,
    progress: Option<Box<dyn Fn(f64) + 't>>,
}

#[derive(Clone, Copy, Default)]
struct Style {
    messages: bool,
    names: bool,
    lacks_sequence: bool,
    lacks_call_chains: bool,
    /// Whether another table was chosen. Then that of call chains is only announced, for the list in an error.
    drops_call_chains: bool,
    /// Whether the one kind of event that is selected gets a table even without events.
    keeps_empty_table: bool,
    is_brief: bool,
    escapes_controls: bool,
}

impl<'t> Export<'t> {
    fn new(format: ExportFormat, subject: Subject<'t>) -> Export<'t> {
        Export {
            format,
            subject,
            dat_writer: DatWriter::new(),
            tracks: Vec::new(),
            only_table: None,
            overwrites: false,
            style: Style::default(),
            choice: ColumnChoice::default(),
            progress: None,
        }
    }

    /// The events of a trace or a scan.
    pub fn events(format: ExportFormat, source: impl Into<Scan<'t>>) -> Export<'t> {
        Export::new(format, Subject::Events(source.into()))
    }

    /// The events of a trace or a scan, as the trace.dat that `writer` makes.
    pub fn dat(writer: DatWriter, source: impl Into<Scan<'t>>) -> Export<'t> {
        Export {
            dat_writer: writer,
            ..Export::events(ExportFormat::Dat, source)
        }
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
        Export::new(
            format,
            Subject::Table(Cow::Owned(times.softirq_table()), source.into()),
        )
    }

    /// A table that an analysis or [`Columns`](crate::Columns) has made of `source`.
    pub fn table(
        format: ExportFormat,
        table: &'t Table,
        source: impl Into<Scan<'t>>,
    ) -> Export<'t> {
        Export::new(format, Subject::Table(Cow::Borrowed(table), source.into()))
    }

    /// A chart that was drawn from `source`, such as by [`Timeline::to_svg`]. It replaces an earlier
    /// chart even without [`overwrite`](Self::overwrite).
    pub fn chart(svg: String, source: impl Into<Scan<'t>>) -> Export<'t> {
        Export::new(ExportFormat::Svg, Subject::Chart(svg, source.into()))
    }

    /// Adds a table's rows to a Perfetto export, as slices on tracks with the table's name. It needs the
    /// columns `start`, `duration`, and `pid` or `cpu`. A slice is called as its `name`, or else as its
    /// first other text. [`Export::table`] for Perfetto is the events with that table as tracks.
    ///
    /// ```
    /// use tracedat::{Export, ExportFormat, Order, TaskState, Timeline, Trace};
    ///
    /// let trace = Trace::open("testdata/sched.dat")?;
    /// let waits = Timeline::new(&trace).states([TaskState::Woken]);
    /// let longest = waits.span_table(&Order::default().by("duration").top(10))?;
    /// Export::events(ExportFormat::Perfetto, &trace).tracks(&longest).write_to(Vec::new())?;
    /// # Ok::<(), tracedat::Error>(())
    /// ```
    pub fn tracks(mut self, table: &'t Table) -> Export<'t> {
        self.tracks.push(table);
        self
    }

    /// Writes only one of the tables that a folder would have, as one plain file. `name` is that of an event, which may
    /// have its system, or that of another table, such as `losses` or `spans`.
    pub fn only_table(mut self, name: &str) -> Export<'t> {
        self.only_table = Some(name.to_owned());
        self.style.drops_call_chains = name != "call_chains";
        self
    }

    /// Adds each event's rendered message.
    pub fn messages(mut self, messages: bool) -> Export<'t> {
        self.style.messages = messages;
        self
    }

    /// Adds a column `FIELD_name` for each field whose values have [names](crate::Event::name_of).
    pub fn names(mut self, names: bool) -> Export<'t> {
        self.style.names = names;
        self
    }

    /// Gives each table of events the column `common_stack`, with the frames of the event's call chain, innermost first.
    pub fn stacks(mut self, stacks: bool) -> Export<'t> {
        self.choice.has_stacks = stacks;
        self
    }

    /// Fills only these columns in the tables of events, and `common_timestamp`. A table keeps its order of columns,
    /// and need not have them all.
    pub fn columns(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Export<'t> {
        self.choice.only = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Gives the tables of events the columns that one kind has in other files too, as if those were in the scan.
    pub fn field_columns(mut self, columns: FieldColumns) -> Export<'t> {
        self.choice.fields = columns;
        self
    }

    /// Whether events get a sequence number. Default: true. Without it a folder, a database or Arrow's
    /// tables are filled faster, one CPU after another, and have no table of call chains.
    pub fn sequence(mut self, has_sequence: bool) -> Export<'t> {
        self.style.lacks_sequence = !has_sequence;
        self
    }

    /// Whether a folder, a database or Arrow's tables have the table `call_chains`. Default: true. If most events
    /// have stacks, that table takes most of the time.
    pub fn call_chain_table(mut self, has_table: bool) -> Export<'t> {
        self.style.lacks_call_chains = !has_table;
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

    /// Writes any format that is a single stream: all but Parquet, SQLite and a folder of CSV.
    pub fn write_to(&self, out: impl Write) -> Result<()> {
        self.write_stream(out, self.style)
    }

    /// Gives `take` the tables that Parquet would have, as Arrow's record batches: each with the name
    /// `SYSTEM/EVENT` or that of a side table. A table's batches come in order, and an empty table has
    /// one empty batch. The format of the export does not matter.
    ///
    /// ```
    /// use tracedat::{Export, ExportFormat, Trace};
    ///
    /// let trace = Trace::open("testdata/sched.dat")?;
    /// let mut switches = 0;
    /// Export::events(ExportFormat::Arrow, &trace).for_each_batch(|table, batch| {
    ///     if table == "sched/sched_switch" {
    ///         switches += batch.num_rows();
    ///     }
    ///     Ok(())
    /// })?;
    /// assert_eq!(switches, trace.scan().select("sched_switch")?.events().count());
    /// # Ok::<(), tracedat::Error>(())
    /// ```
    #[cfg(feature = "arrow-60")]
    pub fn for_each_batch(
        &self,
        mut take: impl FnMut(&str, arrow_array::RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let style = Style {
            keeps_empty_table: true,
            ..self.style
        };

        let take: &mut dyn FnMut(&str, arrow_array::RecordBatch) -> Result<()> = &mut take;
        self.fill(arrow::Batches::new(take), style, true, &self.progress())
    }

    fn write_stream(&self, out: impl Write, style: Style) -> Result<()> {
        let progress = &self.progress();
        let mut out = BufWriter::with_capacity(64 << 10, progress.limit.watch(out));
        self.write_format(&mut out, style, progress)?;
        Ok(out.flush()?)
    }

    fn write_format(
        &self,
        out: &mut dyn Write,
        style: Style,
        progress: &Progress<'_>,
    ) -> Result<()> {
        let is_chosen = self.only_table.is_some();
        match (self.format, &self.subject) {
            (_, Subject::Chart(svg, _)) => Ok(out.write_all(svg.as_bytes())?),
            (ExportFormat::Ftrace | ExportFormat::Dat | ExportFormat::Perfetto, _) if is_chosen => {
                Err(invalid("this format has no tables to choose from"))
            }
            (ExportFormat::JsonLines, Subject::Events(scan)) if !is_chosen => {
                json_events::write(scan, style, progress, out)
            }
            (ExportFormat::JsonLines, _) => {
                self.fill(json::Rows::new(out, style), style, is_chosen, progress)
            }
            (ExportFormat::Csv, _) => {
                self.fill(csv::Single::new(out, style), style, is_chosen, progress)
            }
            (ExportFormat::Ftrace, Subject::Events(scan)) => {
                ftrace::write(scan, style, progress, out)
            }
            (ExportFormat::Dat | ExportFormat::Perfetto, _) if style.escapes_controls => {
                Err(invalid("this format is binary, and not for a terminal"))
            }
            (ExportFormat::Dat, Subject::Events(scan)) => self.dat_writer.write_to(scan, out),
            (ExportFormat::Perfetto, subject) => {
                let spans;
                let own = match subject {
                    Subject::Table(table, _) => Some(&**table),
                    Subject::Spans(timeline) => {
                        spans = timeline.span_table(&Order::default())?;
                        Some(&spans)
                    }
                    _ => None,
                };
                let tables = Vec::from_iter(own.into_iter().chain(self.tracks.iter().copied()));
                perfetto::write(self.scan(), &tables, out)
            }
            (ExportFormat::Ftrace | ExportFormat::Dat, _) => {
                Err(invalid("only events can be written in this format"))
            }
            (ExportFormat::Svg, _) => Err(invalid("only a chart can be written as SVG")),
            (ExportFormat::Arrow, _) => Err(invalid(
                "Arrow's batches are not written; see `Export::for_each_batch`",
            )),
            _ => Err(invalid("Parquet and SQLite need a path to write to")),
        }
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
            ExportFormat::Parquet => self.write_tables(&destination, |path| {
                parquet::Files::new(path, self.scan(), self.only_table.is_some())
            })?,
            #[cfg(feature = "sqlite")]
            ExportFormat::Sqlite => self.write_tables(&destination, sqlite::Database::new)?,
            ExportFormat::Csv
            | ExportFormat::JsonLines
            | ExportFormat::Ftrace
            | ExportFormat::Arrow
            | ExportFormat::Dat
            | ExportFormat::Perfetto
            | ExportFormat::Svg => {
                let file = destination.file()?;
                let mut style = self.style;
                style.escapes_controls |= file.is_terminal();
                self.write_stream(file, style)?
            }
            #[cfg(not(all(feature = "parquet", feature = "sqlite")))]
            other => {
                let feature = format!("{other:?}").to_lowercase();
                return Err(crate::Error::new(
                    crate::ErrorKind::Unsupported,
                    format!("this needs tracedat's feature `{feature}`"),
                ));
            }
        }
        destination.commit()
    }

    fn write_tables<S: Sink>(
        &self,
        destination: &Destination<'_>,
        make_sink: impl FnOnce(PathBuf) -> Result<S>,
    ) -> Result<()> {
        if matches!(&self.subject, Subject::Table(table, _) if table.name() == "metadata") {
            return Err(invalid(
                "an export has a table `metadata` of its own; give yours another name",
            ));
        }
        let path = destination.staging()?;
        let mut progress = self.progress();
        progress.files = Some(&path);
        self.fill(make_sink(path.clone())?, self.style, true, &progress)
    }

    fn is_single_csv_file(&self, path: &Path) -> bool {
        let Subject::Events(scan) = &self.subject else {
            return true;
        };
        let extension = path.extension().unwrap_or_default();
        self.only_table.is_some()
            || extension.eq_ignore_ascii_case("csv")
            || events::selects_one_kind(scan)
    }

    fn scan(&self) -> &Scan<'t> {
        match &self.subject {
            Subject::Events(scan) | Subject::Table(_, scan) | Subject::Chart(_, scan) => scan,
            Subject::Spans(timeline) => timeline.source(),
        }
    }

    fn progress(&self) -> Progress<'_> {
        Progress::new(self.scan(), self.progress.as_deref())
    }

    /// `has_side_tables` tells whether `sink` takes more than one table.
    fn fill(
        &self,
        sink: impl Sink,
        style: Style,
        has_side_tables: bool,
        progress: &Progress<'_>,
    ) -> Result<()> {
        with_threads(self.scan().thread_count(), |executor| {
            let mut pipeline = Pipeline::new(sink, executor, progress);
            let mut only = None;
            let tables: &mut dyn Tables<'_> = match &self.only_table {
                Some(name) => only.insert(OnlyTable::new(name, &mut pipeline)),
                None => &mut pipeline,
            };
            let mut filled = match &self.subject {
                Subject::Events(scan) => {
                    let choice = self.choice.clone();
                    events::write(
                        scan,
                        style,
                        choice,
                        has_side_tables,
                        executor,
                        progress,
                        tables,
                    )
                }
                Subject::Spans(timeline) => records::write_spans(timeline, progress, tables),
                Subject::Table(table, _) => records::write_table(table, tables),
                Subject::Chart(..) => Err(invalid("a chart is no table")),
            };
            if has_side_tables {
                filled = filled.and_then(|()| records::write_metadata(self.scan(), tables));
            }
            filled = filled.and_then(|()| only.map_or(Ok(()), OnlyTable::finish));
            // What came before an error of the scan is written all the same.
            filled.and(pipeline.finish())
        })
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
