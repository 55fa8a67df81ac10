//! The commands `hist`, `functions`, `syscalls`, `power` and `flame`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use clap::Args;
use tracedat::{Calls, DamageLog, Export, Histogram, PowerStates};

use crate::input::Reading;
use crate::output::save;
use crate::results::{Results, Unit};
use crate::selection::{Selection, Window};
use crate::{Failure, Outcome};

#[derive(Args)]
pub(crate) struct Hist {
    /// An event, a filter about one, or a statement of `trace-cmd sqlhist` without JOIN
    event: String,
    /// Count by these fields, or by task, cpu or stack. A field may end in .hex, .sym, .log2,
    /// .buckets=N, .execname, .syscall or .number
    #[arg(long, value_name = "KEY,..", value_delimiter = ',')]
    by: Vec<String>,
    /// Add the sum, mean, percentiles and maximum of these fields
    #[arg(long, value_name = "FIELD,..", value_delimiter = ',')]
    of: Vec<String>,
    #[command(flatten)]
    results: Results,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    reading: Reading,
}

pub(crate) fn has_join(sql: &str) -> bool {
    let mut before_condition = sql
        .split_whitespace()
        .take_while(|word| !word.eq_ignore_ascii_case("WHERE"));
    before_condition.any(|word| word.eq_ignore_ascii_case("JOIN"))
}

impl Hist {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        self.reading.with_scan(damage, |scan| {
            let scan = self.selection.apply(scan)?;
            let is_sql = self
                .event
                .split_whitespace()
                .next()
                .is_some_and(|word| word.eq_ignore_ascii_case("SELECT"));
            let mut histogram = match self.event.split_once(':') {
                _ if is_sql => Histogram::from_sql(&scan, &self.event)?,
                // `system:event` is a name, not a filter.
                Some((event, _)) if scan.format(&self.event).is_err() => Histogram::new(
                    scan.clone().select(&self.event)?,
                    scan.format(event.trim())?,
                ),
                _ => Histogram::new(&scan, scan.format(&self.event)?),
            };
            histogram = self
                .by
                .iter()
                .fold(histogram, |histogram, key| histogram.by(key));
            histogram = self
                .of
                .iter()
                .fold(histogram, |histogram, field| histogram.of(field));
            self.results
                .write(histogram.table()?, &scan, &Unit::nanoseconds(scan.clock()))
        })
    }
}

#[derive(Args)]
pub(crate) struct Functions {
    #[command(flatten)]
    results: Results,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    reading: Reading,
}

impl Functions {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        self.reading.with_scan(damage, |scan| {
            let scan = self.selection.apply(scan)?;
            self.results.write(
                Calls::new(&scan).table()?,
                &scan,
                &Unit::nanoseconds(scan.clock()),
            )
        })
    }
}

#[derive(Args)]
pub(crate) struct Syscalls {
    /// Add up all tasks, and give one row for each system call
    #[arg(long)]
    sum: bool,
    #[command(flatten)]
    results: Results,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    reading: Reading,
}

impl Syscalls {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        self.reading.with_scan(damage, |scan| {
            let scan = self.selection.apply(scan)?;
            let table = tracedat::Syscalls::new(&scan).per_task(!self.sum).table()?;
            self.results
                .write(table, &scan, &Unit::microseconds(scan.clock()))
        })
    }
}

#[derive(Args)]
pub(crate) struct Power {
    #[command(flatten)]
    results: Results,
    #[command(flatten)]
    window: Window,
    #[command(flatten)]
    reading: Reading,
}

impl Power {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        self.reading.with_scan(damage, |scan| {
            let scan = self.window.buffers(scan)?;
            let mut states = PowerStates::new(&scan).time_range(self.window.times(&scan)?);
            if let Some(cpus) = self.window.cpus(&scan)? {
                states = states.cpus(cpus);
            }
            self.results
                .write(states.table()?, &scan, &Unit::milliseconds(scan.clock()))
        })
    }
}

#[derive(Args)]
pub(crate) struct Flame {
    /// Print each stack and its weight on a line [default]
    #[arg(long)]
    folded: bool,
    /// Draw the flame graph as SVG in OUT
    #[arg(long, value_name = "OUT", conflicts_with = "folded")]
    svg: Option<PathBuf>,
    /// Replace OUT even if it is not an earlier chart
    #[arg(long)]
    force: bool,
    /// Weigh the stacks at which tasks blocked by the time until they woke
    #[arg(long)]
    off_cpu: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    reading: Reading,
}

impl Flame {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        self.reading.with_scan(damage, |scan| {
            let flame = if self.off_cpu {
                tracedat::Flame::off_cpu(&self.selection.timeline(scan.clone())?)?
            } else {
                tracedat::Flame::of(self.selection.apply(scan.clone())?)?
            };
            if let Some(path) = &self.svg {
                return save(
                    Some(path),
                    Export::chart(flame.to_svg()?, &scan).overwrite(self.force),
                );
            }
            let mut out = BufWriter::new(io::stdout().lock());
            for (stack, weight) in flame.folded() {
                writeln!(out, "{stack} {weight}")?;
            }
            out.flush().map_err(Failure::from)
        })
    }
}
