//! The `report` command.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::Args;
use tracedat::DamageLog;

use crate::Outcome;
use crate::input::{Reading, Selection};

#[derive(Args)]
pub(crate) struct Report {
    /// The traces to read, merged in time order; - is standard input
    #[arg(value_name = "FILE", default_value = "trace.dat")]
    files: Vec<PathBuf>,
    /// Show function-graph events as nested calls with durations
    #[arg(long)]
    graph: bool,
    #[command(flatten)]
    layout: Layout,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Args)]
pub(crate) struct Layout {
    /// Show times in nanoseconds
    #[arg(short = 't', long)]
    nanoseconds: bool,
    /// Show the fields as name=value instead of the message
    #[arg(short = 'R', long)]
    raw: bool,
    /// Use the narrow columns of the latency tracers
    #[arg(short = 'l', long)]
    latency: bool,
    /// Show the time since the previous line
    #[arg(long)]
    ts_diff: bool,
}

impl Layout {
    pub(crate) fn report(&self) -> tracedat::Report {
        tracedat::Report::new()
            .nanoseconds(self.nanoseconds)
            .raw_fields(self.raw)
            .latency_layout(self.latency)
            .time_differences(self.ts_diff)
            .escape_controls(io::stdout().is_terminal())
    }
}

impl Report {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        self.reading.with_scan(&self.files, damage, |scan| {
            let scan = self.selection.apply(scan)?;
            let report = self.layout.report().graph(self.graph);
            Ok(report.write_to(&scan, io::stdout().lock())?)
        })
    }
}
