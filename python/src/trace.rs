//! Opening a trace, and what it says about itself.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use tracedat::{Export, Limits, OpenOptions, Scan, Syscalls, TraceKind};

use crate::error::OrRaise;
use crate::remote::{Failure, RemoteFile, Watched};
use crate::signals;

/// One file, or several on one timeline.
#[derive(Clone)]
#[pyclass(frozen, from_py_object, module = "tracedat._native")]
pub(crate) struct Trace {
    /// There is at least one.
    files: Vec<Arc<tracedat::Trace>>,
    /// One for each file.
    failures: Vec<Failure>,
    pub(crate) skips_damage: bool,
    pub(crate) threads: usize,
    /// Reading such a file takes the interpreter lock, so no thread that has the lock may wait for a read.
    pub(crate) is_remote: bool,
}

impl Trace {
    pub(crate) fn first(&self) -> &tracedat::Trace {
        &self.files[0]
    }

    /// Runs a job without the interpreter lock. It is an error if any read of a remote file has failed.
    pub(crate) fn read<T: Send>(
        &self,
        py: Python<'_>,
        job: impl FnOnce() -> tracedat::Result<T> + Send,
    ) -> PyResult<T> {
        let result = py.detach(job);
        for (file, failure) in self.files.iter().zip(&self.failures) {
            if let Some(reason) = failure.get() {
                let error =
                    std::io::Error::other(format!("a read has failed, so open it again: {reason}"));
                return Err(tracedat::Error::from(error).in_file(file.path())).or_raise();
            }
        }
        result.or_raise()
    }

    pub(crate) fn scan(&self) -> Scan<'_> {
        Scan::across(self.files.iter().map(|file| &**file)).threads(self.threads)
    }
}

/// It never replaces a file of `source`.
#[pyfunction]
pub(crate) fn save_chart(
    py: Python<'_>,
    svg: String,
    source: Option<Trace>,
    path: PathBuf,
    overwrite: bool,
) -> PyResult<()> {
    let save = || {
        let scan = source
            .as_ref()
            .map_or_else(|| Scan::across([]), Trace::scan);
        Export::chart(svg, scan).overwrite(overwrite).save(path)
    };
    py.detach(save).or_raise()
}

/// They have been opened with the same options.
#[pyfunction]
pub(crate) fn together(first: Trace, others: Vec<Trace>) -> Trace {
    others.into_iter().fold(first, |mut all, other| {
        all.is_remote |= other.is_remote;
        all.files.extend(other.files);
        all.failures.extend(other.failures);
        all
    })
}

/// A field's name, its separator if it holds flags, and its values with their names.
type NameTable = (String, Option<String>, Vec<(u64, String)>);

fn limits_from(settings: HashMap<String, usize>) -> PyResult<Limits> {
    let mut limits = Limits::default();
    for (name, value) in settings {
        limits = match &name[..] {
            "max_chunk_size" => limits.max_chunk_size(value),
            "max_expansion" => limits.max_expansion(value as u64),
            // Much more would overflow a thread's stack.
            "max_expression_depth" => limits.max_expression_depth(value.min(256)),
            "max_formats" => limits.max_formats(value),
            "max_options" => limits.max_options(value),
            "max_output" => limits.max_output(value as u64),
            "max_page_size" => limits.max_page_size(value),
            "max_section_size" => limits.max_section_size(value),
            "max_streams" => limits.max_streams(value),
            "max_tasks" => limits.max_tasks(value),
            _ => {
                return Err(PyTypeError::new_err(format!(
                    "open() has no argument or limit '{name}'"
                )));
            }
        };
    }
    Ok(limits)
}

#[cfg(target_os = "linux")]
fn follow(
    options: &OpenOptions,
    path: PathBuf,
    delay: Duration,
) -> tracedat::Result<tracedat::Trace> {
    options.follow(path, delay)
}

#[cfg(not(target_os = "linux"))]
fn follow(_: &OpenOptions, _: PathBuf, _: Duration) -> tracedat::Result<tracedat::Trace> {
    Err(tracedat::Error::new(
        tracedat::ErrorKind::Unsupported,
        "a trace can be followed only on Linux",
    ))
}

/// With a `delay` the trace is followed. With a `remote` file, `path` is only its name.
#[pyfunction]
#[expect(clippy::too_many_arguments)]
pub(crate) fn open(
    py: Python<'_>,
    path: PathBuf,
    salvage: bool,
    map: bool,
    threads: usize,
    kallsyms: Option<Vec<u8>>,
    symfs: Option<PathBuf>,
    limits: HashMap<String, usize>,
    delay: Option<Duration>,
    remote: Option<RemoteFile>,
) -> PyResult<Trace> {
    let mut options = OpenOptions::new()
        .salvage(salvage)
        .map(map)
        .threads(threads)
        .limits(limits_from(limits)?);
    if let Some(text) = kallsyms {
        options = options.kallsyms(text);
    }
    if let Some(folder) = symfs {
        options = options.symfs(folder);
    }
    let (is_remote, failure) = (remote.is_some(), Failure::default());
    let remote = remote.map(|file| Watched(file, failure.clone()));
    let trace = signals::run_aside(py, move || match (delay, remote) {
        (Some(delay), _) => follow(&options, path, delay),
        (_, Some(file)) => options.open_source(file, path),
        _ => options.open(path),
    })?
    .or_raise()?;
    Ok(Trace {
        files: vec![Arc::new(trace)],
        failures: vec![failure],
        is_remote,
        skips_damage: salvage,
        threads,
    })
}

#[pymethods]
impl Trace {
    fn stop(&self) {
        #[cfg(target_os = "linux")]
        if let Some(stopper) = self.first().stopper() {
            stopper.stop();
        }
    }

    fn cpu_count(&self) -> u32 {
        self.scan().cpu_count()
    }

    fn clock(&self) -> (&str, bool) {
        let clock = self.first().clock();
        (clock.name(), clock.is_nanoseconds())
    }

    fn kernel(&self) -> Option<&str> {
        Some(self.first().metadata().uname()?.release())
    }

    /// Whether opening it has left its events unread.
    fn is_read_in_place(&self) -> bool {
        matches!(self.first().kind(), TraceKind::Dat | TraceKind::Ctf)
    }

    fn is_compressed(&self) -> bool {
        self.first().compression().is_some()
    }

    fn span(&self, py: Python<'_>) -> PyResult<Option<(u64, u64)>> {
        self.read(py, || Ok(self.scan().span().map(|span| span.into_inner())))
    }

    fn parse_time(&self, text: &str) -> PyResult<u64> {
        self.first().clock().parse_time(text).or_raise()
    }

    fn format_time(&self, time: u64) -> String {
        self.first().clock().format_time(time)
    }

    fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        for file in &self.files {
            let mut own = file.inferences().to_vec();
            if let Some((count, first)) = file.skipped_lines() {
                own.push(format!(
                    "{count} line(s) not understood, the first at line {first}"
                ));
            }
            let path = file.path().filter(|_| self.files.len() > 1);
            let prefix = path.map_or(String::new(), |path| format!("{}: ", path.display()));
            let shown =
                |text| tracedat::printable(format!("{prefix}{text}").as_bytes()).into_owned();
            remarks.extend(own.iter().map(shown));
            remarks.extend(file.metadata_damage().iter().map(ToString::to_string));
        }
        remarks
    }

    fn formats(&self) -> Vec<(&str, &str, Vec<&str>)> {
        let mut formats = Vec::new();
        for format in self.files.iter().flat_map(|file| file.formats()) {
            let fields = format.fields().iter().map(|field| field.name());
            formats.push((format.system(), format.name(), fields.collect()));
        }
        formats
    }

    fn full_name(&self, event: &str) -> PyResult<String> {
        Ok(self.scan().format(event).or_raise()?.to_string())
    }

    fn name_tables(&self, event: &str) -> PyResult<Vec<NameTable>> {
        let mut tables = Vec::new();
        for field in self.first().format(event).or_raise()?.fields() {
            if let Some(table) = self.first().name_table(field) {
                let entries = table
                    .entries()
                    .map(|(value, name)| (value, name.to_owned()));
                tables.push((
                    field.name().to_owned(),
                    table.separator().map(str::to_owned),
                    entries.collect(),
                ));
            }
        }
        Ok(tables)
    }

    fn syscall_name(&self, number: i64) -> String {
        Syscalls::name(self.first(), number)
    }
}
