use std::any::Any;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::base::abi::Abi;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::limits::Limits;
use crate::base::strings::suggestion;
use crate::file::{Buffer, Clock, Compression, Container, Metadata, Stream, Symbols};
use crate::format::{Format, find_format};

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
    pub(crate) limits: Limits,
    pub(crate) file: Container,
    /// For a text trace, the count of lines that were not understood and the first one's number.
    pub(crate) skipped_lines: Option<(u64, u64)>,
    /// The renderer's index of the BTF, whose type this layer does not know.
    pub(crate) type_index: OnceLock<Box<dyn Any + Send + Sync + RefUnwindSafe + UnwindSafe>>,
}

impl Trace {
    pub(crate) fn new(file: Container, path: Option<&Path>, limits: Limits) -> Trace {
        let path = path.map(Path::to_owned);
        Trace {
            path,
            limits,
            file,
            skipped_lines: None,
            type_index: OnceLock::new(),
        }
    }

    /// The path that it was opened by.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The version of the trace.dat format, or `None` for a text trace.
    pub fn file_version(&self) -> Option<u32> {
        self.file.version
    }

    /// The byte order and word size of the payloads: the traced kernel's, or for a text trace [`Abi::LITTLE_64`].
    #[inline]
    pub fn abi(&self) -> Abi {
        self.file.abi
    }

    /// The compression inside the file.
    pub fn compression(&self) -> Option<Compression> {
        self.file.compression
    }

    /// How many CPUs the machine had. Not all need have events.
    pub fn cpu_count(&self) -> u32 {
        self.file.cpu_count
    }

    /// What the recorder noted: the kernel, statistics, guests and more.
    pub fn metadata(&self) -> &Metadata {
        &self.file.metadata
    }

    /// The top buffer, if there is one, and then the instances.
    pub fn buffers(&self) -> &[Buffer] {
        &self.file.buffers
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
        self.file.catalog.all()
    }

    /// The format called `name` or `system/name`. The error for an unknown or ambiguous name lists near matches.
    /// A file may describe events that it has none of.
    pub fn format(&self, name: &str) -> Result<&Format> {
        find_format(self.formats().iter(), name).map_err(|error| error.in_file(self.path()))
    }

    /// The format with this id.
    pub fn format_by_id(&self, id: u32) -> Option<&Format> {
        Some(self.file.catalog.by_id(id)).filter(|format| format.is_known())
    }

    /// The kernel's symbols.
    pub fn symbols(&self) -> &Symbols {
        self.file.tables.symbols.get(&self.limits)
    }

    /// The last name of a task, from the file's table. Pid 0 is `<idle>`.
    pub fn task_name(&self, pid: i32) -> Option<std::borrow::Cow<'_, str>> {
        self.task_name_bytes(pid).map(String::from_utf8_lossy)
    }

    /// [`task_name`](Self::task_name) as the kernel's bytes.
    #[inline]
    pub fn task_name_bytes(&self, pid: i32) -> Option<&[u8]> {
        if pid == 0 {
            Some(b"<idle>")
        } else {
            self.file
                .tables
                .tasks
                .get(&self.limits)
                .get(&pid)
                .map(|name| &**name)
        }
    }

    /// The constant string at a kernel address, such as the format of a `trace_printk`.
    pub fn printk_string(&self, address: u64) -> Option<&[u8]> {
        self.file
            .tables
            .printk
            .get(&self.limits)
            .get(&address)
            .map(|text| &**text)
    }

    /// The kernel's type information, if the recorder saved it.
    pub fn btf(&self) -> Option<&[u8]> {
        Some(&self.file.tables.btf.get(&self.limits)[..]).filter(|bytes| !bytes.is_empty())
    }

    /// The text of `/proc/modules`, if the recorder saved it.
    pub fn modules(&self) -> Option<&[u8]> {
        Some(&self.file.tables.modules.get(&self.limits)[..]).filter(|bytes| !bytes.is_empty())
    }

    /// Damage that costs metadata and no events, in the parts that have been read so far: side tables are read on
    /// first use, and a damaged one acts as if entries were missing. Scans report the damage that costs events.
    pub fn metadata_damage(&self) -> Vec<Error> {
        let all = self.file.damage.iter().chain(self.file.tables.damage());
        all.map(|error| error.clone().in_file(self.path()))
            .collect()
    }

    /// What [salvage](crate::OpenOptions::salvage) had to infer, or the reading of a text trace, in sentences.
    pub fn inferences(&self) -> &[String] {
        &self.file.inferences
    }

    /// For a text trace with lines that were not understood: how many, and the first one's number.
    pub fn skipped_lines(&self) -> Option<(u64, u64)> {
        self.skipped_lines
    }

    #[inline]
    pub(crate) fn is_text(&self) -> bool {
        self.file.version.is_none()
    }

    pub(crate) fn kernel_version(&self) -> Option<(u32, u32)> {
        self.metadata().uname()?.version()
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
