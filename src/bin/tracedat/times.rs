//! The `sched` and `softirq` commands.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use tracedat::{
    Cell, DamageLog, Distribution, Export, InterruptTimes, Scan, SoftirqTimes, Table, TaskState,
    Timeline, printable,
};

use crate::input::Reading;
use crate::results::{Results, Unit, print_columns};
use crate::selection::{Tasks, Window};
use crate::table::{TextTable, print_line};
use crate::{Failure, Outcome};

#[derive(Args)]
pub(crate) struct Sched {
    /// List every span instead of each task's totals
    #[arg(long, conflicts_with_all = ["sort", "top"])]
    spans: bool,
    /// Write a time chart as SVG to OUT instead of the table
    #[arg(long, value_name = "OUT", conflicts_with_all = ["spans", "format", "sort", "top"])]
    svg: Option<PathBuf>,
    #[command(flatten)]
    results: Results,
    #[command(flatten)]
    tasks: Tasks,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Args)]
pub(crate) struct Softirq {
    /// Give one table of the hard interrupts, which can be sorted and exported
    #[arg(long)]
    hard: bool,
    /// Write a scatter plot as SVG to OUT instead of the tables
    #[arg(long, value_name = "OUT", conflicts_with_all = ["hard", "format", "sort", "top"])]
    svg: Option<PathBuf>,
    #[command(flatten)]
    results: Results,
    #[command(flatten)]
    window: Window,
    #[command(flatten)]
    reading: Reading,
}

impl Sched {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        self.reading.with_scan(damage, |scan| self.run_on(scan))
    }

    fn run_on(&self, scan: Scan<'_>) -> Outcome {
        let timeline = self.tasks.timeline(scan.clone())?;
        let output = &self.results.output;
        let unit = Unit::milliseconds(scan.clock());
        match (&self.svg, self.spans, output.format()) {
            (Some(path), ..) => {
                output.write_at(Some(path), Export::chart(timeline.to_svg()?, &scan))
            }
            (None, true, Some(format)) => output.write(Export::spans(format, timeline)),
            (None, true, None) => print_spans(&timeline, &unit),
            (None, false, Some(_)) => self.results.write(timeline.table()?, &scan, &unit),
            (None, false, None) => print_tasks(&self.results.arrange(timeline.table()?)?, &unit),
        }
    }
}

fn print_spans(timeline: &Timeline<'_>, unit: &Unit<'_>) -> Outcome {
    let mut out = io::BufWriter::new(io::stdout().lock());
    writeln!(
        out,
        "Durations are in {}.",
        printable(unit.name().as_bytes())
    )?;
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

fn print_tasks(tasks: &Table, unit: &Unit<'_>) -> Outcome {
    let mut columns = vec![("task", "task"), ("pid", "pid")];
    for &state in TaskState::ALL {
        let position = tasks.column(state.name())?;
        if state <= TaskState::Uninterruptible
            || tasks
                .rows()
                .iter()
                .any(|row| row[position] != Cell::Integer(0))
        {
            columns.push((state.name(), state.name()));
        }
    }
    columns.extend([
        ("switches", "switches"),
        ("mean_wait", "mean wait"),
        ("p99_wait", "p99 wait"),
        ("worst_wait", "worst wait"),
    ]);
    columns.extend([
        ("worst_wait_at", "from"),
        ("worst_wait_cpu", "CPU"),
        ("worst_wakeup", "worst wakeup"),
        ("worst_preemption", "worst preemption"),
    ]);
    print_line(format!(
        "Times are in {}. A wait is a woken or a preempted span.",
        unit.name()
    ))?;
    print_columns(tasks, &columns, unit)
}

impl Softirq {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        if self.results.arranges() && !self.hard {
            return Err(Failure::Usage(
                "--sort and --top are for the table of --hard".into(),
            ));
        }
        self.reading.with_scan(damage, |scan| self.run_on(scan))
    }

    fn run_on(&self, scan: Scan<'_>) -> Outcome {
        let scan = self.window.apply(scan)?;
        let output = &self.results.output;
        if let Some(path) = &self.svg {
            return output.write_at(
                Some(path),
                Export::chart(InterruptTimes::scatter_svg(&scan)?, &scan),
            );
        }
        let times = InterruptTimes::of(&scan)?;
        let unit = Unit::microseconds(scan.clock());
        match output.format() {
            _ if self.hard => self.results.write(times.irq_table(), &scan, &unit),
            Some(format) => output.write(Export::softirqs(format, &times, &scan)),
            None => print_interrupts(&times, &unit),
        }
    }
}

/// The cells under `statistics_table`'s headings.
fn statistics_row(name: String, values: &Distribution, unit: &Unit<'_>) -> Vec<String> {
    let integer = |value: Option<i64>| unit.format(value.map(|value| value as f64));
    let mut row = vec![name, values.count().to_string(), integer(values.min())];
    row.extend([values.mean(), values.standard_deviation()].map(|value| unit.format(value)));
    row.extend([50.0, 90.0, 99.0, 100.0].map(|percent| integer(values.percentile(percent))));
    row.extend(match values.max_at() {
        Some((time, cpu)) => [unit.clock.format_time(time), cpu.to_string()],
        None => ["-".to_owned(), "-".to_owned()],
    });
    row
}

fn statistics_table(title: &str) -> TextTable {
    let headings = [
        title, "count", "min", "mean", "stddev", "p50", "p90", "p99", "max", "at", "CPU",
    ];
    TextTable::new(1, &headings)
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
        table.add(statistics_row(
            vector.name().to_owned(),
            measure(vector),
            unit,
        ));
    }
    print_line("")?;
    table.print()
}

fn print_interrupts(times: &InterruptTimes, unit: &Unit<'_>) -> Outcome {
    print_line(format!("Times are in {}.", unit.name()))?;
    print_softirqs(times, unit, "raise to exit", SoftirqTimes::raise_to_exit)?;
    print_softirqs(times, unit, "raise to entry", SoftirqTimes::raise_to_entry)?;
    print_softirqs(times, unit, "entry to exit", SoftirqTimes::entry_to_exit)?;
    if !times.irqs().is_empty() {
        let mut table = statistics_table("hard interrupt");
        for irq in times.irqs() {
            let name = format!(
                "{}{} {}",
                if irq.is_vector() { "vector " } else { "" },
                irq.irq(),
                irq.name()
            );
            table.add(statistics_row(name, irq.durations(), unit));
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
