//! Writes a scan as a trace.dat.
//!
//! Each stream's events are put on new pages and set aside. Only then is it known which formats and
//! symbols they need, so the header is made last, and written first.

mod compress;
mod container;
mod metadata;
mod needs;
mod pages;
mod stacks;
mod streams;

use std::io::Write;

use crate::base::compression::Compression;
use crate::base::error::{Error, Result};
use crate::input::TraceKind;
use crate::read::scan::Scan;
use crate::read::trace::Trace;

/// Writes the events of a scan as a trace.dat: to cut, filter, convert or repair a file.
///
/// Times, instances, clocks, losses, stacks and task names survive. Damage that the scan
/// [skips](Scan::skip_damage) between events becomes a loss. `Export::dat` saves such a file safely.
///
/// ```
/// use tracedat::{DatWriter, Trace};
///
/// let trace = Trace::open("testdata/sched.dat")?;
/// let mut bytes = Vec::new();
/// DatWriter::new().write_to(trace.scan().cpus([1]), &mut bytes)?;
/// assert_eq!(Trace::from_bytes(bytes)?.buffers()[0].cpus(), [1]);
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct DatWriter {
    version: u32,
    compression: Choice,
    keeps_all: bool,
}

#[derive(Clone, Copy, Debug)]
enum Choice {
    ByVersion,
    Chosen(Option<Compression>),
}

impl Default for DatWriter {
    fn default() -> DatWriter {
        DatWriter {
            version: 7,
            compression: Choice::ByVersion,
            keeps_all: false,
        }
    }
}

impl DatWriter {
    /// Writes version 7 with zstd, or with zlib in a build without the feature `zstd`.
    pub fn new() -> DatWriter {
        DatWriter::default()
    }

    /// The version of the format: 7, or 6, which has no compression.
    pub fn file_version(self, version: u32) -> DatWriter {
        DatWriter { version, ..self }
    }

    /// The compression of a file of version 7.
    pub fn compression(self, compression: Option<Compression>) -> DatWriter {
        DatWriter {
            compression: Choice::Chosen(compression),
            ..self
        }
    }

    /// Keeps all formats, symbols, strings and task names, not only those that the events need.
    pub fn all_metadata(self, keeps_all: bool) -> DatWriter {
        DatWriter { keeps_all, ..self }
    }

    /// Writes the file, compressing on the scan's [threads](Scan::threads). Nothing is written before
    /// the scan has ended. What a trace.dat cannot hold is an error that says why.
    pub fn write_to<'t>(&self, source: impl Into<Scan<'t>>, mut out: impl Write) -> Result<()> {
        let scan = source.into();
        let [trace] = scan.traces() else {
            return Err(Error::invalid(
                "a trace.dat has the formats and symbols of one kernel, so write each trace by itself",
            ));
        };
        let shape = self.shape(trace)?;
        check_input(trace).map_err(|error| error.in_file(trace.path()))?;
        let stacks = stacks::StackFormats::of(trace);
        let data = streams::write_all(&scan, shape, &stacks)?;
        let metadata = metadata::Kept::new(&scan, &data, self.keeps_all)?;
        container::write(trace, shape, &metadata, &data, &mut out)?;
        Ok(out.flush()?)
    }

    fn shape(&self, trace: &Trace) -> Result<Shape> {
        let usual = if cfg!(feature = "zstd") {
            Compression::Zstd
        } else {
            Compression::Zlib
        };
        let compression = match (self.version, self.compression) {
            (7, Choice::ByVersion) => Some(usual),
            (7, Choice::Chosen(compression)) => compression,
            (6, Choice::ByVersion | Choice::Chosen(None)) => None,
            (6, _) => return Err(Error::invalid("version 6 has no compression")),
            (other, _) => {
                return Err(Error::invalid(format!(
                    "there is no version {other}, only 6 and 7"
                )));
            }
        };
        // The payload of a perf.data's tracepoint has at most 8 KiB.
        let page_size = match trace.kind() {
            TraceKind::Perf => 16 << 10,
            _ => trace
                .buffers()
                .iter()
                .filter(|buffer| !buffer.cpus().is_empty())
                .map(|buffer| buffer.page_size())
                .max()
                .unwrap_or(4096),
        };
        Ok(Shape {
            version: self.version,
            compression,
            page_size,
        })
    }
}

/// How the new file is laid out.
#[derive(Clone, Copy)]
struct Shape {
    version: u32,
    compression: Option<Compression>,
    /// That of all buffers, since version 6 has only one.
    page_size: usize,
}

fn check_input(trace: &Trace) -> Result<()> {
    let reason = if !matches!(
        trace.kind(),
        TraceKind::Dat | TraceKind::Perf | TraceKind::Tracefs
    ) {
        "only a trace.dat, a perf.data and a tracefs have the kernel's binary events"
    } else if !trace.has_cpus() {
        "it does not say on which CPUs its events happened; record with `perf record --sample-cpu`"
    } else if trace
        .buffers()
        .iter()
        .any(|buffer| buffer.latency_text().is_some())
    {
        "it holds the text of a latency tracer instead of events"
    } else {
        return Ok(());
    };
    Err(Error::unsupported(format!(
        "this cannot be written as a trace.dat: {reason}"
    )))
}
