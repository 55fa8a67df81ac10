//! The arguments that say which files to open and which events to take from them.

use std::num::NonZero;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use clap::Args;
use tracedat::{Buffer, DamageLog, Filter, OpenOptions, Scan, Trace};

use crate::limits::LimitOptions;
use crate::{Failure, Outcome, remarks};

#[derive(Args)]
#[command(next_help_heading = "Reading")]
pub(crate) struct Reading {
    /// Use at most N threads [default: one per core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<usize>>,
    /// Read the file without mmap, in case it shrinks while it is being read
    #[arg(long)]
    no_map: bool,
    /// Take the kernel's symbols from FILE, a copy of the traced machine's /proc/kallsyms
    #[arg(long, value_name = "FILE")]
    kallsyms: Option<PathBuf>,
    /// Take the symbols of user frames from the traced machine's programs, copied under DIR
    #[cfg(feature = "symfs")]
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,
    #[command(flatten)]
    limits: LimitOptions,
}

/// As a file, so that an export knows not to replace what the shell has redirected from.
#[cfg(unix)]
fn open_standard_input(options: &OpenOptions) -> tracedat::Result<Trace> {
    use std::os::fd::AsFd;
    options.open_file(
        std::io::stdin().as_fd().try_clone_to_owned()?.into(),
        "stdin",
    )
}

#[cfg(not(unix))]
fn open_standard_input(options: &OpenOptions) -> tracedat::Result<Trace> {
    options.open_reader(std::io::stdin().lock(), "stdin")
}

impl Reading {
    fn open(&self, path: &Path) -> Outcome<Trace> {
        let mut options = OpenOptions::new()
            .salvage(true)
            .map(!self.no_map)
            .limits(self.limits.limits());
        if let Some(file) = &self.kallsyms {
            let text = std::fs::read(file).map_err(|error| {
                Failure::Usage(format!("--kallsyms {}: {error}", file.display()))
            })?;
            options = options.kallsyms(text);
        }
        #[cfg(feature = "symfs")]
        if let Some(folder) = &self.symfs {
            if !folder.is_dir() {
                return Err(Failure::Usage(format!(
                    "--symfs {}: no such folder",
                    folder.display()
                )));
            }
            options = options.symfs(folder);
        }
        let opened = if path == Path::new("-") {
            open_standard_input(&options)
        } else {
            options.open(path)
        };
        let trace = opened.map_err(Failure::Other)?;
        remarks::on_opening(&trace);
        Ok(trace)
    }

    /// Runs `job` on a scan of all of `paths` that passes over damage, and logs that.
    pub(crate) fn with_scan(
        &self,
        paths: &[PathBuf],
        damage: &DamageLog,
        job: impl FnOnce(Scan<'_>) -> Outcome,
    ) -> Outcome {
        let traces = paths
            .iter()
            .map(|path| self.open(path))
            .collect::<Outcome<Vec<_>>>()?;
        remarks::on_merging(&traces);
        let threads = self
            .threads
            .or_else(|| std::thread::available_parallelism().ok())
            .map_or(1, NonZero::get);
        let outcome = job(Scan::across(&traces).threads(threads).skip_damage(damage));
        for error in traces.iter().flat_map(Trace::metadata_damage) {
            damage.add(error);
        }
        outcome
    }
}

/// The part of a trace to read.
#[derive(Args)]
#[command(next_help_heading = "Selection")]
pub(crate) struct Window {
    /// Only these CPUs, such as 0,2-3
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = cpu_range)]
    cpu: Vec<RangeInclusive<u32>>,
    /// Only this buffer instance; '' or 'top' is the top buffer. Can be repeated
    #[arg(long, value_name = "NAME")]
    buffer: Vec<String>,
    /// Start at this timestamp, in the unit that the report prints
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// End at this timestamp, inclusive
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Read the whole file for --from and --to instead of searching it, in case its clock steps
    /// backwards
    #[arg(long)]
    no_search: bool,
}

fn cpu_range(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("expected a CPU or a rising range, as in 0,2-3"),
    }
}

/// The buffer called `name` in each trace that has one. It is an error if none has.
fn find_buffers<'t>(traces: &[&'t Trace], name: &str) -> Outcome<Vec<&'t Buffer>> {
    let mut buffers = Vec::new();
    let mut first_error = None;
    for trace in traces {
        let found = match trace.buffer(name) {
            Err(_) if name == "top" => trace.buffer(""),
            found => found,
        };
        match found {
            Ok(buffer) => buffers.push(buffer),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    if buffers.is_empty()
        && let Some(error) = first_error
    {
        return Err(error.into());
    }
    Ok(buffers)
}

impl Window {
    pub(crate) fn cpus(&self, scan: &Scan<'_>) -> Outcome<Option<Vec<u32>>> {
        let count = scan.cpu_count();
        if let Some(absent) = self.cpu.iter().find(|range| *range.start() >= count) {
            return Err(Failure::Usage(format!(
                "there is no CPU {}: the trace has {count}, from 0",
                absent.start()
            )));
        }
        if self.cpu.is_empty() {
            return Ok(None);
        }
        let is_selected = |cpu: &u32| self.cpu.iter().any(|range| range.contains(cpu));
        Ok(Some((0..count).filter(is_selected).collect()))
    }

    /// Applies `--buffer` and `--no-search`, but not the options that select CPUs or times.
    pub(crate) fn buffers<'t>(&self, mut scan: Scan<'t>) -> Outcome<Scan<'t>> {
        if self.no_search {
            scan = scan.without_search();
        }
        let traces = scan.traces();
        let mut buffers = Vec::new();
        for name in &self.buffer {
            buffers.extend(find_buffers(traces, name)?);
        }
        if !buffers.is_empty() {
            scan = scan.buffers(buffers);
        }
        Ok(scan)
    }

    pub(crate) fn times(&self, scan: &Scan<'_>) -> Outcome<RangeInclusive<u64>> {
        let parse_or = |text: &Option<String>, default| match text {
            Some(text) => scan.clock().parse_time(text),
            None => Ok(default),
        };
        let from = parse_or(&self.from, 0)?;
        let to = parse_or(&self.to, u64::MAX)?;
        if from > to {
            return Err(Failure::Usage("--from is later than --to".into()));
        }
        remarks::on_window(scan, &(from..=to));
        Ok(from..=to)
    }

    pub(crate) fn apply<'t>(&self, scan: Scan<'t>) -> Outcome<Scan<'t>> {
        let mut scan = self.buffers(scan)?;
        if let Some(cpus) = self.cpus(&scan)? {
            scan = scan.cpus(cpus);
        }
        let times = self.times(&scan)?;
        Ok(scan.time_range(times))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Selection")]
pub(crate) struct Selection {
    /// Only events that match this filter, such as 'sched_switch: next_pid == 0'. If repeated, an
    /// event must match at least one
    #[arg(short = 'F', long, value_name = "FILTER")]
    filter: Vec<String>,
    /// Exclude the events that match the -F filters after this option, or any -F filter if none
    /// follows it
    #[arg(short = 'v', long)]
    invert: bool,
    /// Exclude the events that match this filter. Can be repeated
    #[arg(short = 'x', long, value_name = "FILTER")]
    exclude: Vec<String>,
    /// How many of the filters come before -v.
    #[arg(skip = filters_before_invert())]
    before_invert: usize,
    /// Only the events of these threads, such as 1,42
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pid: Vec<i32>,
    #[command(flatten)]
    window: Window,
}

/// The derived parser forgets where each argument stood, so this asks again.
fn filters_before_invert() -> usize {
    let matches = <crate::Arguments as clap::CommandFactory>::command().get_matches();
    let Some((_, matches)) = matches.subcommand() else {
        return 0;
    };
    matches
        .indices_of("filter")
        .into_iter()
        .flatten()
        .filter(|&index| Some(index) < matches.index_of("invert"))
        .count()
}

impl Selection {
    pub(crate) fn apply<'t>(&self, scan: Scan<'t>) -> Outcome<Scan<'t>> {
        let mut scan = self.window.apply(scan)?;
        if self.invert && self.filter.is_empty() {
            return Err(Failure::Usage(
                "-v needs a filter, as in `-v -F sched_switch`".into(),
            ));
        }
        // The first `included` filters select events, and all others exclude them.
        let included = if !self.invert {
            self.filter.len()
        } else if self.before_invert == self.filter.len() {
            0
        } else {
            self.before_invert
        };
        let compile = |text: &String| Filter::for_formats(scan.known_formats(), text);
        let mut filters = self
            .filter
            .iter()
            .chain(&self.exclude)
            .map(compile)
            .collect::<Result<Vec<_>, _>>()?;
        for filter in filters.split_off(included) {
            scan = scan.exclude(&filter);
        }
        if included > 0 {
            scan = scan.filter(&Filter::any(filters));
        }
        if !self.pid.is_empty() {
            scan = scan.pids(self.pid.iter().copied());
        }
        Ok(scan)
    }
}
