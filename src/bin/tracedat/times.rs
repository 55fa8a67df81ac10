//! The `sched` and `softirq` commands.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use tracedat::{
    Clock, DamageLog, Distribution, Export, InterruptTimes, Scan, SoftirqTimes, TaskState,
    Timeline, printable,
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
    /// Write a time chart as SVG to OUT instead of the table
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
    /// Write a scatter plot as SVG to OUT instead of the tables
    #[arg(long, value_name = "OUT", conflicts_with = "format")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    window: Window,
    #[command(flatten)]
    reading: Reading,
}

/// How durations are shown: in a fraction of a second if the clock counts nanoseconds, and else as
/// they are.
struct Unit<'c> {
    clock: &'c Clock,
    /// The length of the unit.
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

    fn format(&self, value: Option<f64>) -> String {
        match value {
            Some(value) if self.clock.is_nanoseconds() => {
                format!("{:.3}", value / self.nanoseconds)
            }
            Some(value) => format!("{value:.0}"),
            None => "-".to_owned(),
        }
    }

    fn format_integer(&self, value: Option<i64>) -> String {
        self.format(value.map(|value| value as f64))
    }

    /// The greatest value, its time and its CPU.
    fn worst(&self, values: &Distribution) -> [String; 3] {
        let (time, cpu) = match values.max_at() {
            Some((time, cpu)) => (self.clock.format_time(time), cpu.to_string()),
            None => ("-".to_owned(), "-".to_owned()),
        };
        [self.format_integer(values.max()), time, cpu]
    }

    /// The cells under `statistics_table`'s headings.
    fn statistics_row(&self, name: String, values: &Distribution) -> Vec<String> {
        let mut row = vec![
            name,
            values.count().to_string(),
            self.format_integer(values.min()),
            self.format(values.mean()),
            self.format(values.standard_deviation()),
        ];
        for percent in [50.0, 90.0, 99.0] {
            row.push(self.format_integer(values.percentile(percent)));
        }
        row.extend(self.worst(values));
        row
    }
}

impl Sched {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        let files = std::slice::from_ref(&self.file);
        self.reading
            .with_scan(files, damage, |scan| self.run_on(scan))
    }

    fn run_on(&self, scan: Scan<'_>) -> Outcome {
        let scan = self.window.buffers(scan)?;
        let mut timeline = Timeline::new(&scan).time_range(self.window.times(&scan)?);
        if let Some(cpus) = self.window.cpus(&scan)? {
            timeline = timeline.cpus(cpus);
        }
        if !self.pid.is_empty() {
            timeline = timeline.pids(self.pid.iter().copied());
        }
        let unit = Unit::new(scan.clock(), 1e6, "milliseconds");
        if let Some(path) = &self.svg {
            self.output
                .write_at(Some(path), Export::chart(timeline.to_svg()?, &scan))
        } else if let Some(format) = self.output.format() {
            self.output.write(Export::spans(format, timeline))
        } else if self.spans {
            print_spans(&timeline, &unit)
        } else {
            print_tasks(&timeline, &unit)
        }
    }
}

fn print_spans(timeline: &Timeline<'_>, unit: &Unit<'_>) -> Outcome {
    let mut out = io::BufWriter::new(io::stdout().lock());
    writeln!(out, "Durations are in {}.", printable(unit.name.as_bytes()))?;
    for span in timeline.spans() {
        let span = span?;
        let name = printable(span.task().name_bytes());
        let pid = span.task().pid();
        let start = unit.clock.format_time(span.start());
        let duration = unit.format(Some(span.duration() as f64));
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
    let mut headings = vec!["task", "pid"];
    headings.extend(states.iter().map(|state| state.name()));
    headings.extend([
        "switches",
        "mean wait",
        "p99 wait",
        "worst wait",
        "from",
        "CPU",
    ]);
    let mut table = Table::new(1, &headings);
    for summary in &tasks {
        let task = summary.task();
        let waits = summary.waits();
        let mut row = vec![
            printable(task.name_bytes()).into_owned(),
            task.pid().to_string(),
        ];
        for &state in &states {
            row.push(unit.format(Some(summary.time_in(state) as f64)));
        }
        row.push(summary.switches().to_string());
        row.push(unit.format(waits.mean()));
        row.push(unit.format_integer(waits.percentile(99.0)));
        row.extend(unit.worst(waits));
        table.add(row);
    }
    print_line(format!(
        "Times are in {}. A wait is a woken or a preempted span.",
        unit.name
    ))?;
    Ok(table.print()?)
}

impl Softirq {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        let files = std::slice::from_ref(&self.file);
        self.reading
            .with_scan(files, damage, |scan| self.run_on(scan))
    }

    fn run_on(&self, scan: Scan<'_>) -> Outcome {
        let scan = self.window.apply(scan)?;
        if let Some(path) = &self.svg {
            let chart = Export::chart(InterruptTimes::scatter_svg(&scan)?, &scan);
            return self.output.write_at(Some(path), chart);
        }
        let times = InterruptTimes::of(&scan)?;
        match self.output.format() {
            Some(format) => self.output.write(Export::softirqs(format, &times, &scan)),
            None => print_interrupts(&times, &Unit::new(scan.clock(), 1e3, "microseconds")),
        }
    }
}

fn statistics_table(title: &str) -> Table {
    let headings = [
        title, "count", "min", "mean", "stddev", "p50", "p90", "p99", "max", "at", "CPU",
    ];
    Table::new(1, &headings)
}

/// Prints one `measure` of each softirq vector, unless the trace has no values for it.
fn print_softirqs(
    times: &InterruptTimes,
    unit: &Unit<'_>,
    title: &str,
    measure: fn(&SoftirqTimes) -> &Distribution,
) -> io::Result<()> {
    if measure(times.all_softirqs()).count() == 0 {
        return Ok(());
    }
    let mut table = statistics_table(title);
    for vector in times.softirqs().iter().chain([times.all_softirqs()]) {
        table.add(unit.statistics_row(vector.name().to_owned(), measure(vector)));
    }
    print_line("")?;
    table.print()
}

fn print_interrupts(times: &InterruptTimes, unit: &Unit<'_>) -> Outcome {
    print_line(format!("Times are in {}.", unit.name))?;
    print_softirqs(times, unit, "raise to exit", SoftirqTimes::raise_to_exit)?;
    print_softirqs(times, unit, "raise to entry", SoftirqTimes::raise_to_entry)?;
    print_softirqs(times, unit, "entry to exit", SoftirqTimes::entry_to_exit)?;
    if !times.irqs().is_empty() {
        let mut table = statistics_table("hard interrupt");
        for irq in times.irqs() {
            let name = format!("{} {}", irq.irq(), irq.name());
            table.add(unit.statistics_row(name, irq.durations()));
        }
        print_line("")?;
        table.print()?;
    }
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
