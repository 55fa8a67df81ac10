//! The arguments that say which files to open, and how.

use std::num::NonZero;
use std::path::{Path, PathBuf};

use clap::Args;
use tracedat::{DamageLog, OpenOptions, Scan, Trace};

use crate::limits::LimitOptions;
use crate::places::places_of;
use crate::{Failure, Outcome, remarks};

#[derive(Args)]
pub(crate) struct Reading {
    /// The traces to read; - is standard input [default: trace.dat]
    #[arg(value_name = "FILE", help_heading = None)]
    files: Vec<PathBuf>,
    /// Read this trace, as with trace-cmd. Can be repeated
    #[arg(short, long, value_name = "FILE", help_heading = "Reading")]
    input: Vec<PathBuf>,
    /// Use at most N threads [default: one per core]
    #[arg(long, value_name = "N", help_heading = "Reading")]
    threads: Option<NonZero<usize>>,
    /// Leave out remarks about the traces; errors are still shown
    #[arg(short, long, help_heading = "Reading", hide_short_help = true)]
    quiet: bool,
    /// Read the file without mmap, in case it shrinks while it is being read
    #[arg(long, help_heading = "Reading", hide_short_help = true)]
    no_map: bool,
    /// Take the kernel's symbols from FILE, a copy of the traced machine's /proc/kallsyms
    #[arg(long, value_name = "FILE", help_heading = "Reading")]
    kallsyms: Option<PathBuf>,
    /// Take the symbols of user frames from the traced machine's programs, copied under DIR
    #[cfg(feature = "symfs")]
    #[arg(long, value_name = "DIR", help_heading = "Reading")]
    symfs: Option<PathBuf>,
    #[command(flatten)]
    times: Times,
    #[command(flatten)]
    limits: LimitOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Times")]
struct Times {
    /// Count times from the first event
    #[arg(long, hide_short_help = true)]
    align_ts: bool,
    /// Show times as the kernel stamped them, without any correction
    #[arg(long, hide_short_help = true)]
    raw_ts: bool,
    /// Do not turn times into dates, as `trace-cmd record --date` asks
    #[arg(long, hide_short_help = true)]
    nodate: bool,
    /// Convert a clock of this frequency to seconds: for the file before it, or else for all
    #[arg(long, value_name = "HZ", hide_short_help = true)]
    ts2secs: Vec<NonZero<u64>>,
    /// Add N counts of the clock to the times of the file before it, or else of all
    #[arg(
        long,
        value_name = "N",
        allow_negative_numbers = true,
        hide_short_help = true
    )]
    ts_offset: Vec<i64>,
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
    /// Each path with its place among the arguments. Those of `-i` come first.
    fn paths(&self) -> Vec<(&Path, usize)> {
        let places = places_of("input").into_iter().chain(places_of("files"));
        let paths: Vec<_> = self
            .input
            .iter()
            .chain(&self.files)
            .map(PathBuf::as_path)
            .zip(places)
            .collect();
        if paths.is_empty() {
            vec![(Path::new("trace.dat"), usize::MAX)]
        } else {
            paths
        }
    }

    /// The last of `values` that belongs to the file at `place`.
    fn value_for<T: Copy>(&self, place: usize, id: &str, values: &[T]) -> Option<T> {
        let files = Vec::from_iter(self.paths().into_iter().map(|(_, place)| place));
        let owner = |value: usize| files.iter().copied().filter(|&file| file < value).max();
        let mut own = places_of(id)
            .into_iter()
            .zip(values)
            .filter(|(value, _)| owner(*value).is_none_or(|file| file == place));
        own.next_back().map(|(_, value)| *value)
    }

    fn thread_count(&self) -> usize {
        let count = self
            .threads
            .or_else(|| std::thread::available_parallelism().ok());
        count.map_or(1, NonZero::get)
    }

    fn options(&self) -> Outcome<OpenOptions> {
        let mut options = OpenOptions::new()
            .salvage(true)
            .map(!self.no_map)
            .threads(self.thread_count())
            .limits(self.limits.limits())
            .raw_times(self.times.raw_ts)
            .dates(!self.times.nodate);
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
        Ok(options)
    }

    /// Adds the options of the file at `place`.
    fn options_for(&self, place: usize, mut options: OpenOptions) -> OpenOptions {
        if let Some(hertz) = self.value_for(place, "ts2secs", &self.times.ts2secs) {
            options = options.clock_frequency(hertz.get());
        }
        if let Some(counts) = self.value_for(place, "ts_offset", &self.times.ts_offset) {
            options = options.time_offset(counts);
        }
        options
    }

    /// The only path, and how to open it.
    #[cfg(target_os = "linux")]
    pub(crate) fn one_input<'p>(&'p self, default: &'p str) -> Outcome<(&'p Path, OpenOptions)> {
        remarks::set_quiet(self.quiet);
        let [(path, place)] = self.paths()[..] else {
            return Err(Failure::Usage("only one trace can be followed".into()));
        };
        let is_given = !self.input.is_empty() || !self.files.is_empty();
        Ok((
            if is_given { path } else { Path::new(default) },
            self.options_for(place, self.options()?),
        ))
    }

    fn open_all(&self) -> Outcome<Vec<Trace>> {
        remarks::set_quiet(self.quiet);
        let common = self.options()?;
        let mut traces = Vec::new();
        for (path, place) in self.paths() {
            let options = self.options_for(place, common.clone());
            let opened = if path == Path::new("-") {
                open_standard_input(&options)
            } else {
                options.open(path)
            };
            let trace = opened.map_err(Failure::Other)?;
            remarks::on_opening(&trace);
            traces.push(trace);
        }
        if self.times.align_ts && !self.times.raw_ts {
            Trace::align_times(&mut traces)?;
        }
        Ok(traces)
    }

    /// Runs `job` on one scan of all the files. It passes over damage, and logs that.
    pub(crate) fn with_scan(
        &self,
        damage: &DamageLog,
        job: impl FnOnce(Scan<'_>) -> Outcome,
    ) -> Outcome {
        let traces = self.open_all()?;
        // Whoever gives an offset has related the clocks.
        if self.times.ts_offset.is_empty() {
            remarks::on_merging(&traces);
        }
        self.run(&traces, damage, job)
    }

    /// The same for one file after another, each under its name if there are several.
    pub(crate) fn with_each_scan(
        &self,
        damage: &DamageLog,
        job: impl Fn(Scan<'_>) -> Outcome,
    ) -> Outcome {
        let traces = self.open_all()?;
        for trace in &traces {
            if traces.len() > 1 {
                crate::table::print_line(format!("== {}", remarks::name(trace)))?;
            }
            self.run(std::slice::from_ref(trace), damage, &job)?;
        }
        Ok(())
    }

    /// Runs `job` on a scan of each of two files, and on one of both.
    pub(crate) fn with_two_scans(
        &self,
        damage: &DamageLog,
        job: impl for<'t> FnOnce(Scan<'t>, Scan<'t>, Scan<'t>) -> Outcome,
    ) -> Outcome {
        if self.paths().len() != 2 {
            return Err(Failure::Usage(
                "this needs two files: the recording before, and the one after".into(),
            ));
        }
        let traces = self.open_all()?;
        let scan = |traces| {
            Scan::across(traces)
                .threads(self.thread_count())
                .skip_damage(damage)
        };
        self.run(&traces, damage, |_| {
            job(scan(&traces[..1]), scan(&traces[1..]), scan(&traces[..]))
        })
    }

    pub(crate) fn run(
        &self,
        traces: &[Trace],
        damage: &DamageLog,
        job: impl FnOnce(Scan<'_>) -> Outcome,
    ) -> Outcome {
        let outcome = job(Scan::across(traces)
            .threads(self.thread_count())
            .skip_damage(damage));
        for error in traces.iter().flat_map(Trace::metadata_damage) {
            damage.add(error);
        }
        outcome
    }
}
