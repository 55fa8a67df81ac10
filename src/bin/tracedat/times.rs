//! The `sched` and `softirq` commands.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use tracedat::{
    Cell, DamageLog, Distribution, Export, InterruptTimes, SoftirqTimes, Table, TaskState,
    Timeline, printable,
};

use crate::questions::Common;
use crate::results::{Unit, print_columns};
use crate::table::{TextTable, print_line};
use crate::{Outcome, remarks};

#[derive(Args)]
pub(crate) struct Sched {
    /// List every span instead of each task's totals
    #[arg(long)]
    spans: bool,
    /// Only the spans in these states, each a name or the kernel's letter
    #[arg(long, value_name = "STATE,..", value_delimiter = ',', value_parser = TaskState::named, requires = "spans")]
    state: Vec<TaskState>,
    /// Give a series in time, with rows for each period of this length, such as 100ms
    #[arg(long, value_name = "TIME", conflicts_with_all = ["spans", "svg"])]
    every: Option<String>,
    /// Write a time chart as SVG to OUT instead of the table
    #[arg(long, value_name = "OUT", conflicts_with_all = ["spans", "format", "sort", "top", "fail_if"])]
    svg: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub(crate) struct Softirq {
    /// Give the table of the hard interrupts. Without it, --sort, --top and --format are for the softirqs
    #[arg(long)]
    hard: bool,
    /// Write a scatter plot as SVG to OUT instead of the tables
    #[arg(long, value_name = "OUT", conflicts_with_all = ["hard", "format", "sort", "top", "fail_if"])]
    svg: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

impl Sched {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        let Common {
            results,
            selection,
            reading,
        } = &self.common;
        let output = &results.output;
        if self.spans && results.arranges() {
            let states = Vec::from_iter(self.state.iter().map(|state| ("state", state.name())));
            return self.common.answer("spans", &states, damage);
        } else if !self.spans && (results.checks() || output.format().is_some()) {
            let every = self.every.as_deref().map(|period| ("every", period));
            return self.common.answer("sched", every.as_slice(), damage);
        }
        reading.with_scan(damage, |scan| {
            let (mut timeline, unit) =
                (selection.timeline(scan.clone())?, Unit::of("sched", &scan)?);
            if !self.state.is_empty() {
                timeline = timeline.states(self.state.iter().copied());
            }
            match (&self.svg, output.format()) {
                (Some(path), _) => {
                    output.write_at(Some(path), Export::chart(timeline.to_svg()?, &scan))?
                }
                // Spans in their own order are written as they come.
                (None, Some(format)) => output.write(Export::spans(format, timeline.clone()))?,
                (None, None) if self.spans => print_spans(&timeline, &unit)?,
                (None, None) => {
                    let table = match &self.every {
                        Some(period) => timeline.table_every(scan.clock().parse_time(period)?)?,
                        None => timeline.table()?,
                    };
                    return print_tasks(&results.arrange(table)?, &unit);
                }
            }
            remarks::on_timeline(&timeline);
            Ok(())
        })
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
    remarks::on_table(tasks);
    let mut columns = Vec::from_iter(tasks.column("start").map(|_| ("start", "start")));
    columns.extend([("task", "task"), ("pid", "pid")]);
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
        ("p50_wakeup", "p50 wakeup"),
        ("p99_wakeup", "p99 wakeup"),
        ("worst_wakeup", "worst wakeup"),
        ("worst_preemption", "worst preemption"),
    ]);
    if tasks.column("file").is_ok() {
        columns.push(("file", "file"));
    }
    print_line(format!(
        "Times are in {}. A wait is a woken or a preempted span.",
        unit.name()
    ))?;
    print_columns(tasks, &columns, unit)
}

impl Softirq {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        let Common {
            results,
            selection,
            reading,
        } = &self.common;
        if self.hard {
            return self.common.answer("irqs", &[], damage);
        } else if results.checks() || results.output.format().is_some() {
            return self.common.answer("softirqs", &[], damage);
        }
        reading.with_scan(damage, |scan| {
            let scan = selection.apply(scan)?;
            if let Some(path) = &self.svg {
                let chart = Export::chart(InterruptTimes::scatter_svg(&scan)?, &scan);
                return results.output.write_at(Some(path), chart);
            }
            let (times, unit) = (InterruptTimes::of(&scan)?, Unit::of("softirqs", &scan)?);
            let all = times.softirq_table();
            let shown = results.arrange(all.clone())?;
            // The rows are the vectors and then their sum, and no two have the same name and number.
            let vectors = times.softirqs().iter().chain([times.all_softirqs()]);
            let vector_of = |row: &Vec<Cell>| {
                let mut rows = all.rows().iter().zip(vectors.clone());
                rows.find_map(|(own, vector)| (own[..2] == row[..2]).then_some(vector))
            };
            print_interrupts(
                &times,
                &Vec::from_iter(shown.rows().iter().filter_map(vector_of)),
                &unit,
            )
        })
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
    vectors: &[&SoftirqTimes],
    unit: &Unit<'_>,
    title: &str,
    measure: fn(&SoftirqTimes) -> &Distribution,
) -> io::Result<()> {
    if vectors.iter().all(|vector| measure(vector).count() == 0) {
        return Ok(());
    }
    let mut table = statistics_table(title);
    for vector in vectors {
        table.add(statistics_row(
            vector.name().to_owned(),
            measure(vector),
            unit,
        ));
    }
    print_line("")?;
    table.print()
}

fn print_interrupts(times: &InterruptTimes, vectors: &[&SoftirqTimes], unit: &Unit<'_>) -> Outcome {
    print_line(format!("Times are in {}.", unit.name()))?;
    print_softirqs(vectors, unit, "raise to exit", SoftirqTimes::raise_to_exit)?;
    print_softirqs(
        vectors,
        unit,
        "raise to entry",
        SoftirqTimes::raise_to_entry,
    )?;
    print_softirqs(vectors, unit, "entry to exit", SoftirqTimes::entry_to_exit)?;
    if times.all_softirqs().preempted().count() > 0 {
        print_softirqs(vectors, unit, "of that on the CPU", SoftirqTimes::on_cpu)?;
        print_softirqs(vectors, unit, "of that preempted", SoftirqTimes::preempted)?;
    }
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
