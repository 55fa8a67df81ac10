use std::borrow::Cow;
use std::fmt;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use crate::base::abi::Abi;
use crate::base::compression::Compression;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::file_id::FileId;
use crate::base::limits::Limits;
use crate::base::strings::suggestion;
use crate::format::description::{Field, FormatId};
use crate::format::kernel::{Kernel, Symbols};
use crate::format::render::{NameTable, RenderStatus};
use crate::format::{Format, find_format};
use crate::input::TraceKind;
use crate::input::{Buffer, Clock, Contents, CpuSpan, Metadata, SwitchRecord};
use crate::read::event::Event;
use crate::read::open::OpenOptions;
use crate::read::scan::{Events, Scan};
use crate::stream::batch::{Position, Recording, Stream};

/// An open trace. Events borrow from it, and any number of threads may scan it at once.
///
/// ```
/// let trace = tracedat::Trace::open("testdata/sched.dat")?;
/// for event in trace.events().take(3) {
///     let event = event?;
///     println!("{} {} {}", event.timestamp(), event.cpu(), event.name());
/// }
/// # Ok::<(), tracedat::Error>(())
/// ```
pub struct Trace {
    path: Option<PathBuf>,
    pub(crate) contents: Contents,
}

impl Trace {
    /// Opens a trace.dat, a text trace, or with the feature `perf` a perf.data. Each may be compressed with gzip or zstd, or with the feature `xz` with that. The content tells which.
    ///
    /// A trace.dat or a perf.data is mapped into memory, and must not be truncated or rewritten while it is open: the process could
    /// be killed by `SIGBUS`. A text is mapped only until this returns. If that may happen, use [`OpenOptions::map`].
    pub fn open(path: impl AsRef<Path>) -> Result<Trace> {
        OpenOptions::new().open(path)
    }

    /// Opens a trace that is in memory. A `Vec` is taken over without a copy.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Trace> {
        OpenOptions::new().open_bytes(bytes)
    }

    /// Opens a trace in memory that anything owns, such as an `Arc<[u8]>` or a map, without a copy.
    pub fn from_owner(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Trace> {
        OpenOptions::new().open_owner(bytes)
    }

    /// All events of all buffers, in time order.
    pub fn events(&self) -> Events<'_> {
        self.scan().events()
    }

    /// The event at a position. See [`Scan::event_at`].
    pub fn event_at(&self, position: Position) -> Result<Event<'_>> {
        self.scan().event_at(position)
    }

    /// Starts a scan that can be narrowed.
    pub fn scan(&self) -> Scan<'_> {
        Scan::across([self])
    }

    /// Moves the times of all `traces` by the same amount, so that their first event is at 0.
    pub fn align_times(traces: &mut [Trace]) -> Result<()> {
        let first = traces
            .iter()
            .filter_map(|trace| Some(*trace.span()?.start()))
            .min();
        for trace in traces {
            trace.contents.is_retimed = true;
            trace.contents.recording.change_corrections(|correction| {
                correction.offset = correction.offset.wrapping_sub_unsigned(first.unwrap_or(0));
            })?;
        }
        Ok(())
    }

    /// Whether its events are read as they come. A scan of such a trace waits for them, and takes them away: each
    /// goes to one scan, so run only one at a time. It has no [span](Self::span), and cannot be read backwards or in slices.
    pub fn is_live(&self) -> bool {
        self.recording().rounds.is_some()
    }

    /// What ends a live trace.
    #[cfg(all(feature = "live", target_os = "linux"))]
    pub fn stopper(&self) -> Option<crate::Stopper> {
        self.contents.stopper.clone()
    }

    /// Waits until a live text has shown another kind of event or another field, which filters and analyses can then
    /// name. The events until then are kept for the next scan. Returns false if there will be none.
    #[cfg(all(feature = "live", target_os = "linux"))]
    pub fn await_formats(&mut self) -> Result<bool> {
        let Recording {
            rounds,
            catalog,
            kernel,
            ..
        } = &mut self.contents.recording;
        let Some(rounds) = rounds else {
            return Ok(false);
        };
        let rounds = rounds
            .get_mut()
            .unwrap_or_else(std::sync::PoisonError::into_inner);
        let Some(formats) = rounds.feed.await_formats()? else {
            return Ok(false);
        };
        *catalog = crate::format::Catalog::new(formats, kernel).with_room_for_later();
        Ok(true)
    }

    /// The path that it was opened by.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Whether it was read from the file at `path`, by that name or by any other.
    pub fn is_read_from(&self, path: impl AsRef<Path>) -> bool {
        if self.contents.file_ids.is_empty() {
            let real_path = path.as_ref().canonicalize().ok();
            return real_path.is_some()
                && self.path().and_then(|own| own.canonicalize().ok()) == real_path;
        }
        path.as_ref()
            .metadata()
            .and_then(|metadata| FileId::of(&metadata))
            .is_ok_and(|id| self.contents.file_ids.contains(&id))
    }

    /// About how many bytes it has when nothing in it is compressed. This visits every chunk's header.
    pub fn decompressed_size(&self) -> u64 {
        self.contents.size.max(self.recording().decompressed_size())
    }

    /// The limits that it was opened with.
    pub fn limits(&self) -> Limits {
        self.kernel().limits
    }

    /// The version of the trace.dat format, or `None` for another input.
    pub fn file_version(&self) -> Option<u32> {
        self.contents.version
    }

    /// The byte order and word size of the payloads: the traced kernel's, or for a text trace [`Abi::LITTLE_64`].
    #[inline]
    pub fn abi(&self) -> Abi {
        self.kernel().abi
    }

    /// The compression inside the file.
    pub fn compression(&self) -> Option<Compression> {
        self.contents.compression
    }

    /// How many CPUs the machine had. Not all need have events.
    pub fn cpu_count(&self) -> u32 {
        self.contents.cpu_count
    }

    /// Whether it tells on which CPU each event happened. `perf record` leaves that out for the
    /// samples of one program, whose events then have [`Event::UNKNOWN_CPU`].
    pub fn has_cpus(&self) -> bool {
        self.buffers()
            .iter()
            .all(|buffer| buffer.cpus().last() != Some(&Event::UNKNOWN_CPU))
    }

    /// The kind of input that it was read from.
    pub fn kind(&self) -> TraceKind {
        self.contents.kind
    }

    /// Whether any of its events have a [process id](Event::process_id).
    pub fn has_process_ids(&self) -> bool {
        self.contents.has_process_ids
    }

    /// The context switches that `perf record --switch-events` has noted beside the events, in time order.
    pub fn switch_records(&self) -> impl Iterator<Item = SwitchRecord> {
        self.contents.switch_records()
    }

    /// What the recorder noted: the kernel, statistics, guests and more.
    pub fn metadata(&self) -> &Metadata {
        &self.contents.metadata
    }

    /// The top buffer, if there is one, and then the instances.
    pub fn buffers(&self) -> &[Buffer] {
        &self.contents.buffers
    }

    /// The buffer with this name. The top buffer's is empty.
    pub fn buffer(&self, name: &str) -> Result<&Buffer> {
        self.buffers()
            .iter()
            .find(|buffer| buffer.name() == name)
            .ok_or_else(|| {
                let hint = suggestion(
                    name,
                    self.buffers()
                        .iter()
                        .filter(|b| !b.is_top())
                        .map(|b| b.name().to_owned()),
                );
                Error::new(
                    ErrorKind::NotFound,
                    format!("no buffer is called `{name}`{hint}"),
                )
                .in_file(self.path())
            })
    }

    /// The clock of the first buffer that has data. Instances may have [their own](Buffer::clock).
    pub fn clock(&self) -> &Clock {
        let with_data = self
            .buffers()
            .iter()
            .find(|buffer| !buffer.cpus().is_empty());
        with_data
            .or(self.buffers().first())
            .map_or(Clock::fallback(), Buffer::clock)
    }

    /// Every event format in the file, whether or not it has events.
    pub fn formats(&self) -> &[Format] {
        self.recording().catalog.listed()
    }

    /// The format called `name` or `system/name`. The error for an unknown or ambiguous name lists near matches.
    /// A file may describe events that it has none of.
    pub fn format(&self, name: &str) -> Result<&Format> {
        find_format(self.recording().catalog.all().iter(), name)
            .map_err(|error| error.in_file(self.path()))
    }

    /// The format with this id.
    pub fn format_by_id(&self, id: u32) -> Option<&Format> {
        Some(self.recording().catalog.by_id(id)).filter(|format| format.is_known())
    }

    /// The format that `id` stands for, if it is one of this trace's.
    pub fn format_of(&self, id: FormatId) -> Option<&Format> {
        let formats = self.recording().catalog.all();
        Some(&formats[formats.binary_search_by_key(&id, Format::unique_id).ok()?])
    }

    /// Parses the text of a format that the trace lacks, such as that of an event which you make. Its
    /// messages use this trace's symbols and types.
    pub fn parse_format(&self, system: &str, text: impl AsRef<[u8]>) -> Result<Format> {
        Format::parse_for(system, text.as_ref(), self.recording().kernel.clone())
    }

    /// The kernel's symbols.
    pub fn symbols(&self) -> &Symbols {
        self.kernel().tables.symbols.get()
    }

    /// The last name of a task, from the file's table. Pid 0 is `<idle>`.
    pub fn task_name(&self, pid: i32) -> Option<Cow<'_, str>> {
        self.task_name_bytes(pid).map(String::from_utf8_lossy)
    }

    /// [`task_name`](Self::task_name) as the kernel's bytes.
    #[inline]
    pub fn task_name_bytes(&self, pid: i32) -> Option<&[u8]> {
        self.kernel().task_name(pid)
    }

    /// The file's table of tasks: each pid with its last name, in no order.
    pub fn task_names(&self) -> impl Iterator<Item = (i32, &[u8])> {
        self.kernel()
            .tables
            .tasks
            .get()
            .iter()
            .map(|(pid, name)| (*pid, &name[..]))
    }

    /// The kernel's constant strings with their addresses, in no order.
    pub fn printk_strings(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.kernel()
            .tables
            .printk
            .get()
            .iter()
            .map(|(address, text)| (*address, &text[..]))
    }

    /// The constant string at a kernel address, such as the format of a `trace_printk`.
    pub fn printk_string(&self, address: u64) -> Option<&[u8]> {
        self.kernel().printk_string(address)
    }

    /// The kernel's type information, if the recorder saved it.
    pub fn btf(&self) -> Option<&[u8]> {
        Some(&self.kernel().tables.btf.get()[..]).filter(|bytes| !bytes.is_empty())
    }

    /// The text of `/proc/modules`, if the recorder saved it.
    pub fn modules(&self) -> Option<&[u8]> {
        Some(&self.kernel().tables.modules.get()[..]).filter(|bytes| !bytes.is_empty())
    }

    /// Damage that costs metadata and no events, in the parts that have been read so far: side tables are read on
    /// first use, and a damaged one acts as if entries were missing. Scans report the damage that costs events.
    pub fn metadata_damage(&self) -> Vec<Error> {
        let all = self
            .contents
            .damage
            .iter()
            .chain(self.kernel().tables.damage());
        all.filter(|error| !error.is_fatal())
            .map(|error| error.clone().in_file(self.path()))
            .collect()
    }

    /// Whether the file is cut or damaged in a way that may have cost all the events of some CPUs.
    pub fn is_incomplete(&self) -> bool {
        !self.contents.missing_data.is_empty()
    }

    /// What [salvage](crate::OpenOptions::salvage) had to infer, or the reading of a text trace, in sentences.
    pub fn inferences(&self) -> &[String] {
        &self.contents.inferences
    }

    /// For a text trace with lines that were not understood: how many, and the first one's number.
    pub fn skipped_lines(&self) -> Option<(u64, u64)> {
        self.contents.skipped_lines
    }

    /// Reads every side table and format now, and returns all the damage that costs metadata.
    pub fn check_metadata(&self) -> Vec<Error> {
        self.kernel().tables.load_all();
        let mut damage = self.metadata_damage();
        let problems = self.formats().iter().filter_map(Format::problem);
        damage.extend(problems.map(|error| error.clone().in_file(self.path())));
        damage
    }

    /// The span of each CPU that has events. It reads only the ends of each, and passes over damage.
    pub fn cpu_spans(&self) -> Vec<CpuSpan<'_>> {
        let recording = self.recording();
        let mut spans = Vec::new();
        for (stream, &span) in recording.streams.iter().zip(recording.spans()) {
            if let Some((first, last)) = span {
                spans.push(CpuSpan {
                    buffer: &self.buffers()[stream.buffer],
                    cpu: stream.cpu,
                    first,
                    last,
                });
            }
        }
        spans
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

    /// Whether the events of a format render exactly, and if not, why.
    pub fn render_status<'f>(&self, format: &'f Format) -> &'f RenderStatus {
        &format.renderer().status
    }

    /// The flag or symbol table that the print fmt applies to one of this trace's fields.
    pub fn name_table(&self, field: &Field) -> Option<&NameTable> {
        let format = self.format_of(field.owner)?;
        format.renderer().name_table(field)
    }

    /// Puts the path in an error too.
    pub(crate) fn new(contents: Result<Contents>, path: Option<&Path>) -> Result<Trace> {
        Ok(Trace {
            contents: contents.map_err(|error| error.in_file(path))?,
            path: path.map(Path::to_owned),
        })
    }

    #[inline]
    pub(crate) fn recording(&self) -> &Recording {
        &self.contents.recording
    }

    #[inline]
    fn kernel(&self) -> &Kernel {
        &self.recording().kernel
    }

    /// A side table that could not be read for a cause other than damage.
    pub(crate) fn failed_table(&self) -> Option<Error> {
        let error = self
            .kernel()
            .tables
            .damage()
            .find(|error| error.is_fatal())?;
        Some(error.clone().in_file(self.path()))
    }

    pub(crate) fn locate(&self, error: Error, stream: &Stream) -> Error {
        error
            .in_file(self.path())
            .in_stream(self.buffers()[stream.buffer].name(), stream.cpu)
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trace")
            .field("path", &self.path)
            .field("buffers", &self.buffers())
            .finish_non_exhaustive()
    }
}
