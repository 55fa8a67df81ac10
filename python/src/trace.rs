//! Opening a trace, and what it says about itself.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use tracedat::{Limits, OpenOptions, Syscalls};

use crate::error::OrRaise;
use crate::signals;

#[pyclass(frozen, module = "tracedat._native")]
pub(crate) struct Trace {
    pub(crate) trace: Arc<tracedat::Trace>,
    pub(crate) skips_damage: bool,
    pub(crate) threads: usize,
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

/// With a `delay` the trace is followed.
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
    let trace = signals::run_aside(py, move || match delay {
        Some(delay) => follow(&options, path, delay),
        None => options.open(path),
    })?
    .or_raise()?;
    Ok(Trace {
        trace: Arc::new(trace),
        skips_damage: salvage,
        threads,
    })
}

#[pymethods]
impl Trace {
    fn stop(&self) {
        #[cfg(target_os = "linux")]
        if let Some(stopper) = self.trace.stopper() {
            stopper.stop();
        }
    }

    fn cpu_count(&self) -> u32 {
        self.trace.cpu_count()
    }

    fn clock(&self) -> (&str, bool) {
        (
            self.trace.clock().name(),
            self.trace.clock().is_nanoseconds(),
        )
    }

    fn kernel(&self) -> Option<&str> {
        Some(self.trace.metadata().uname()?.release())
    }

    fn span(&self, py: Python<'_>) -> Option<(u64, u64)> {
        py.detach(|| Some(self.trace.span()?.into_inner()))
    }

    fn parse_time(&self, text: &str) -> PyResult<u64> {
        self.trace.clock().parse_time(text).or_raise()
    }

    fn format_time(&self, time: u64) -> String {
        self.trace.clock().format_time(time)
    }

    fn remarks(&self) -> Vec<String> {
        let inferences = self.trace.inferences().iter();
        let mut remarks = Vec::from_iter(
            inferences.map(|text| tracedat::printable(text.as_bytes()).into_owned()),
        );
        if let Some((count, first)) = self.trace.skipped_lines() {
            remarks.push(format!(
                "{count} line(s) not understood, the first at line {first}"
            ));
        }
        remarks.extend(self.trace.metadata_damage().iter().map(ToString::to_string));
        remarks
    }

    fn formats(&self) -> Vec<(&str, &str, Vec<&str>)> {
        let mut formats = Vec::new();
        for format in self.trace.formats() {
            let fields = format.fields().iter().map(|field| field.name());
            formats.push((format.system(), format.name(), fields.collect()));
        }
        formats
    }

    fn full_name(&self, event: &str) -> PyResult<String> {
        Ok(self.trace.format(event).or_raise()?.to_string())
    }

    fn name_tables(&self, event: &str) -> PyResult<Vec<NameTable>> {
        let mut tables = Vec::new();
        for field in self.trace.format(event).or_raise()?.fields() {
            if let Some(table) = self.trace.name_table(field) {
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
        Syscalls::name(&self.trace, number)
    }
}
