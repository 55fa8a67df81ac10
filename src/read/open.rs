use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::base::error::Result;
use crate::base::executor::MOST_THREADS;
use crate::base::limits::Limits;
use crate::input::{Contents, ReadAt, Settings};
use crate::read::trace::Trace;

/// How to open a trace, where [`Trace::open`] does not do.
///
/// ```
/// let trace = tracedat::OpenOptions::new().salvage(true).map(false).open("testdata/sched.dat")?;
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct OpenOptions(Settings);

impl OpenOptions {
    /// The options of [`Trace::open`].
    pub fn new() -> OpenOptions {
        OpenOptions::default()
    }

    /// Replaces the default limits.
    pub fn limits(mut self, limits: Limits) -> OpenOptions {
        self.0.limits = limits;
        self
    }

    /// Whether to search for the events of a version 7 file that has lost its table of CPU data, as
    /// a cut one has. CPU numbers are then inferred, and [`Trace::inferences`] says how. Default:
    /// false, which refuses such a file.
    pub fn salvage(mut self, salvage: bool) -> OpenOptions {
        self.0.salvage = salvage;
        self
    }

    /// Whether to map the file. Default: true. Reading it instead is slower, but survives a file
    /// that shrinks.
    pub fn map(mut self, map: bool) -> OpenOptions {
        self.0.is_unmapped = !map;
        self
    }

    /// Uses up to `count` threads, the caller's included, to parse a text trace. The trace stays the
    /// same. Without this call no thread is started.
    pub fn threads(mut self, count: usize) -> OpenOptions {
        self.0.threads = count.min(MOST_THREADS);
        self
    }

    /// Gives the kernel's symbols, as the text of the traced machine's `/proc/kallsyms`. They replace
    /// any that the trace has. A perf.data has none of its own.
    pub fn kallsyms(mut self, text: impl Into<Vec<u8>>) -> OpenOptions {
        self.0.kallsyms = Some(text.into().into());
        self
    }

    /// Names a folder that has the traced machine's programs and libraries under their paths there.
    /// User frames then get demangled symbols. A file is not used if the trace records a build id
    /// for it and that differs. Without this, no program is ever opened.
    #[cfg(feature = "symfs")]
    pub fn symfs(mut self, folder: impl AsRef<Path>) -> OpenOptions {
        self.0.symfs = Some(folder.as_ref().to_owned());
        self
    }

    /// Whether to leave times as the kernel stamped them, as bare counts. This overrides all other
    /// options about time. Default: false.
    pub fn raw_times(mut self, is_raw: bool) -> OpenOptions {
        self.0.retiming.is_raw = is_raw;
        self
    }

    /// Whether times are dates, if `trace-cmd record --date` has made them so. Default: true.
    pub fn dates(mut self, dates: bool) -> OpenOptions {
        self.0.retiming.ignores_date = !dates;
        self
    }

    /// Converts the times of a clock that counts cycles to nanoseconds.
    pub fn clock_frequency(mut self, hertz: u64) -> OpenOptions {
        self.0.retiming.frequency = Some(hertz);
        self
    }

    /// Adds this many counts of the trace's clock to every time. See also [`Trace::align_times`].
    pub fn time_offset(mut self, counts: i64) -> OpenOptions {
        self.0.retiming.offset = counts;
        self
    }

    /// Opens a file, a named pipe, or a folder: an LTTng trace, that of `perf record --threads`, or a copy of tracefs.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Trace> {
        let path = path.as_ref();
        self.finish(self.0.read_path(path), Some(path))
    }

    /// Opens a file that is open already, from its current position. Errors and reports will call it
    /// `name`. Unlike a [reader](Self::open_reader), it can be mapped, and no export will replace it.
    pub fn open_file(&self, file: File, name: impl AsRef<Path>) -> Result<Trace> {
        self.finish(self.0.read_file(file), Some(name.as_ref()))
    }

    /// Opens a trace that is in memory.
    pub fn open_bytes(&self, bytes: impl Into<Vec<u8>>) -> Result<Trace> {
        self.finish(self.0.read_bytes(bytes.into()), None)
    }

    /// Opens a trace in memory that anything owns, without a copy.
    pub fn open_owner(&self, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Trace> {
        self.finish(self.0.read_owner(Box::new(bytes)), None)
    }

    /// Opens a stream such as standard input, which errors and reports will call `name`. It is first
    /// copied to a temporary file, so its size is not limited by memory.
    pub fn open_reader(&self, reader: impl Read, name: impl AsRef<Path>) -> Result<Trace> {
        self.finish(self.0.read_stream(reader, None), Some(name.as_ref()))
    }

    /// Opens a trace in any source of bytes, which errors and reports will call `name`. Of a trace.dat, a scan of a
    /// [time range](crate::Scan::time_range) or a slice reads little more than its own part. Other kinds are read whole.
    pub fn open_source(
        &self,
        source: impl ReadAt + 'static,
        name: impl AsRef<Path>,
    ) -> Result<Trace> {
        self.finish(self.0.read_remote(Box::new(source)), Some(name.as_ref()))
    }

    /// Opens a [live](Trace::is_live) trace: a mounted tracefs or one of its instances, whose tracing another tool has turned on.
    /// Any other path is followed [as text](Self::follow_text).
    ///
    /// No event is taken before a scan asks for one. The events of all CPUs come in time order, each about `delay` after
    /// it was written. One that takes longer is [late](crate::Event::is_late).
    ///
    /// ```no_run
    /// use std::time::Duration;
    ///
    /// let trace = tracedat::OpenOptions::new().follow("/sys/kernel/tracing", Duration::from_millis(100))?;
    /// for event in trace.scan().select("sched_process_exec")?.events().take(10) {
    ///     println!("{}", event?);
    /// }
    /// # Ok::<(), tracedat::Error>(())
    /// ```
    #[cfg(all(feature = "live", target_os = "linux"))]
    pub fn follow(&self, path: impl AsRef<Path>, delay: std::time::Duration) -> Result<Trace> {
        let path = path.as_ref();
        self.finish(self.0.follow_path(path, delay), Some(path))
    }

    /// Opens a live trace of the text that comes through a pipe, such as the kernel's `trace_pipe`. It waits for the
    /// first event. The trace lists only the formats that have come by then; see [`Trace::await_formats`].
    #[cfg(all(feature = "live", target_os = "linux"))]
    pub fn follow_text(&self, pipe: File, name: impl AsRef<Path>) -> Result<Trace> {
        self.finish(self.0.follow_text(pipe), Some(name.as_ref()))
    }

    fn finish(&self, contents: Result<Contents>, path: Option<&Path>) -> Result<Trace> {
        let mut trace = Trace::new(contents, path)?;
        self.0.retiming.apply(&mut trace.contents)?;
        Ok(trace)
    }
}
