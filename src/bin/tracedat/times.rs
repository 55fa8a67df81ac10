//! `sched` and `softirq`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use tracedat::{
    Clock, DamageLog, Distribution, Export, InterruptTimes, SoftirqTimes, TaskState, Timeline,
};

use crate::Outcome;
use crate::input::{Reading, Window};
use crate::output::Output;
use crate::table::{Table, print_line};

#[derive(Args)]
#[command(mut_arg("format", |format| format.requires("spans")))]
pub(crate) struct Sched {
    /// The trace; - is standard input
    #[arg(default_value = "trace.dat")]
    file: PathBuf,
    /// List every span instead of each task's totals
    #[arg(long)]
    spans: bool,
    /// Draw a time chart instead
    #[arg(long, value_name = "OUT", conflicts_with = "spans")]
    svg: Option<PathBuf>,
    /// Only these tasks, such as 1,42
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        help_heading = "Selection"
    )]
    pid: Vec<i32>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    window: Window,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Args)]
pub(crate) struct Softirq {
    /// The trace; - is standard input
    #[arg(default_value = "trace.dat")]
    file: PathBuf,
    /// Draw a scatter plot instead
    #[arg(long, value_name = "OUT", conflicts_with = "format")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    window: Window,
    #[command(flatten)]
    reading: Reading,
}

/// How durations are shown: in a fraction of a second if the clock counts nanoseconds, and else as they are.
struct Unit<'c> {
    clock: &'c Clock,
    nanoseconds: f64,
    name: String,
}

impl<'c> Unit<'c> {
    fn new(clock: &'c Clock, nanoseconds: f64, name: &str) -> Unit<'c> {
        let name = if clock.is_nanoseconds() {
            name.to_owned()
        } else {
            format!("counts of the clock {clock}")
        };
        Unit {
            clock,
            nanoseconds,
            name,
        }
    }

    fn real(&self, value: Option<f64>) -> String {
        match value {
            Some(value) if self.clock.is_nanoseconds() => {
                format!("{:.3}", value / self.nanoseconds)
            }
            Some(value) => format!("{value:.0}"),
            None => "-".to_owned(),
        }
    }

    fn whole(&self, value: Option<i64>) -> String {
        self.real(value.map(|value| value as f64))
    }

    /// The greatest value, its time and its CPU.
    fn worst(&self, values: &Distribution) -> [String; 3] {
        let (time, cpu) = values
            .max_at()
            .map_or(("-".to_owned(), "-".to_owned()), |(time, cpu)| {
                (self.clock.format_time(time), cpu.to_string())
            });
        [self.whole(values.max()), time, cpu]
    }

    fn statistics(&self, values: &Distribution) -> Vec<String> {
        let spread = [
            values.count().to_string(),
            self.whole(values.min()),
            self.real(values.mean()),
            self.real(values.standard_deviation()),
        ];
        spread
            .into_iter()
            .chain([50.0, 90.0, 99.0].map(|percent| self.whole(values.percentile(percent))))
            .chain(self.worst(values))
            .collect()
    }
}

/// A picture replaces an earlier picture, and anything else only with `--force`.
fn save_picture(
    path: &Path,
    output: &Output,
    draw: impl FnOnce() -> tracedat::Result<String>,
) -> Outcome {
    if path == Path::new("-") {
        return Ok(io::stdout().write_all(draw()?.as_bytes())?);
    }
    let named =
        |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
    let mut start = Vec::new();
    if path.is_file() && !output.force {
        File::open(path)
            .and_then(|file| file.take(4).read_to_end(&mut start))
            .map_err(named)?;
    }
    if !b"<svg".starts_with(&start) {
        return Err(named(io::Error::other(
            "it exists already, and is no picture; to replace it, use `--force`",
        ))
        .into());
    }
    Ok(std::fs::write(path, draw()?).map_err(named)?)
}

impl Sched {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        self.reading
            .with_scan(std::slice::from_ref(&self.file), damage, |scan| {
                let scan = self.window.buffers(scan)?;
                let mut timeline = Timeline::new(&scan).time_range(self.window.times(&scan)?);
                if let Some(cpus) = self.window.cpus(&scan)? {
                    timeline = timeline.cpus(cpus);
                }
                if !self.pid.is_empty() {
                    timeline = timeline.pids(self.pid.iter().copied());
                }
                let unit = Unit::new(scan.clock(), 1e6, "milliseconds");
                match (&self.svg, self.output.format()) {
                    (Some(path), _) => save_picture(path, &self.output, || timeline.to_svg()),
                    (None, Some(format)) => self.output.write(Export::spans(format, timeline)),
                    (None, None) if self.spans => print_spans(&timeline, &unit),
                    (None, None) => print_tasks(&timeline, &unit),
                }
            })
    }
}

fn print_spans(timeline: &Timeline<'_>, unit: &Unit<'_>) -> Outcome {
    let mut out = io::BufWriter::new(io::stdout().lock());
    writeln!(
        out,
        "Durations are in {}.",
        tracedat::printable(unit.name.as_bytes())
    )?;
    for span in timeline.spans() {
        let span = span?;
        let (name, pid) = (
            tracedat::printable(span.task().name_bytes()),
            span.task().pid(),
        );
        let (start, duration) = (
            unit.clock.format_time(span.start()),
            unit.real(Some(span.duration() as f64)),
        );
        let remark = if span.is_open() { "  open" } else { "" };
        writeln!(
            out,
            "{name:>16}-{pid:<7} [{:03}] {start:>16} {:<15} {duration:>12}{remark}",
            span.cpu(),
            span.state()
        )?;
    }
    Ok(out.flush()?)
}

fn print_tasks(timeline: &Timeline<'_>, unit: &Unit<'_>) -> Outcome {
    let tasks = timeline.summarize()?;
    let is_shown = |state: &TaskState| {
        *state <= TaskState::Uninterruptible || tasks.iter().any(|task| task.time_in(*state) > 0)
    };
    let states: Vec<_> = TaskState::ALL.iter().copied().filter(is_shown).collect();
    let waits = [
        "switches",
        "mean wait",
        "p99 wait",
        "worst wait",
        "from",
        "CPU",
    ];
    let mut table = Table::new(
        1,
        &["task", "pid"]
            .into_iter()
            .chain(states.iter().map(|state| state.name()))
            .chain(waits)
            .collect::<Vec<_>>(),
    );
    for summary in &tasks {
        let (task, waits) = (summary.task(), summary.waits());
        let times = states
            .iter()
            .map(|&state| unit.real(Some(summary.time_in(state) as f64)));
        let start = [
            tracedat::printable(task.name_bytes()).into_owned(),
            task.pid().to_string(),
        ]
        .into_iter()
        .chain(times);
        table.add(
            start
                .chain([
                    summary.switches().to_string(),
                    unit.real(waits.mean()),
                    unit.whole(waits.percentile(99.0)),
                ])
                .chain(unit.worst(waits)),
        );
    }
    print_line(format!(
        "Times are in {}. A wait is a woken or a preempted span.",
        unit.name
    ))?;
    Ok(table.print()?)
}

impl Softirq {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        self.reading
            .with_scan(std::slice::from_ref(&self.file), damage, |scan| {
                let scan = self.window.apply(scan)?;
                if let Some(path) = &self.svg {
                    return save_picture(path, &self.output, || InterruptTimes::scatter_svg(&scan));
                }
                let times = InterruptTimes::of(&scan)?;
                match self.output.format() {
                    Some(format) => self.output.write(Export::softirqs(format, &times, &scan)),
                    None => print_interrupts(&times, &Unit::new(scan.clock(), 1e3, "microseconds")),
                }
            })
    }
}

fn print_interrupts(times: &InterruptTimes, unit: &Unit<'_>) -> Outcome {
    let headed = |title| {
        Table::new(
            1,
            &[
                title, "count", "min", "mean", "stddev", "p50", "p90", "p99", "max", "at", "CPU",
            ],
        )
    };
    let mut tables = Vec::new();
    let mut add_measure = |title, measure: fn(&SoftirqTimes) -> &Distribution| {
        let mut table = headed(title);
        for vector in times.softirqs().iter().chain([times.all_softirqs()]) {
            table.add(
                [vector.name().to_owned()]
                    .into_iter()
                    .chain(unit.statistics(measure(vector))),
            );
        }
        tables.extend((measure(times.all_softirqs()).count() > 0).then_some(table));
    };
    add_measure("raise to exit", SoftirqTimes::raise_to_exit);
    add_measure("raise to entry", SoftirqTimes::raise_to_entry);
    add_measure("entry to exit", SoftirqTimes::entry_to_exit);
    let mut handlers = headed("hard interrupt");
    times.irqs().iter().for_each(|irq| {
        handlers.add(
            [format!("{} {}", irq.irq(), irq.name())]
                .into_iter()
                .chain(unit.statistics(irq.durations())),
        )
    });
    tables.extend((!times.irqs().is_empty()).then_some(handlers));

    print_line(format!("Times are in {}.", unit.name))?;
    tables
        .iter()
        .try_for_each(|table| print_line("").and_then(|()| table.print()))?;
    let unmatched_irqs: u64 = times.irqs().iter().map(|irq| irq.unmatched()).sum();
    print_line("")?;
    print_line(format!(
        "Unmatched events: {} of softirqs, {unmatched_irqs} of hard interrupts.",
        times.all_softirqs().unmatched()
    ))?;
    if times.all_softirqs().raise_to_exit().count() == 0 {
        print_line(
            "For times from raise to exit, record softirq_raise, softirq_entry and softirq_exit.",
        )?;
    }
    Ok(())
}
