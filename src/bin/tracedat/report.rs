//! The `report` command.

use std::io::{self, IsTerminal};
use std::sync::{Mutex, PoisonError};

use clap::Args;
use tracedat::{DamageLog, Filter, Scan};

use crate::Outcome;
use crate::follow::Follow;
use crate::input::Reading;
use crate::latencies::Latencies;
use crate::listing::{Listing, finding};
use crate::selection::Selection;
use crate::table::print_line;

#[derive(Args)]
pub(crate) struct Report {
    /// Show function-graph events as nested calls with durations
    #[arg(long)]
    graph: bool,
    /// Show each wakeup's latency at its switch, and sum them up at the end
    #[arg(short, long)]
    wakeups: bool,
    /// Show the kernel's messages alone, without the names of futex operations and guest functions
    #[arg(short = 'N', long, hide_short_help = true)]
    no_plugins: bool,
    /// The same as -N
    #[arg(short = 'L', hide_short_help = true)]
    no_system_plugins: bool,
    /// Show the fields of the events that this regular expression finds. Can be repeated
    #[arg(short = 'r', long, value_name = "REGEX", hide_short_help = true)]
    raw_events: Vec<String>,
    /// First list the events that each filter is about
    #[arg(short = 'T', long, hide_short_help = true)]
    test_filters: bool,
    #[command(flatten)]
    layout: Layout,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    listing: Listing,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    follow: Follow,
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
        self.follow.with_scan(&self.reading, damage, |scan| {
            if self.listing.is_wanted() {
                return scan
                    .traces()
                    .iter()
                    .try_for_each(|trace| self.listing.print(trace, self.layout.nanoseconds));
            }
            let scan = self.selection.apply(scan)?;
            if self.test_filters {
                self.print_filters(&scan)?;
            }
            self.print_events(scan)
        })
    }

    fn print_filters(&self, scan: &Scan<'_>) -> Outcome {
        for (text, is_excluded, _) in self.selection.filters()? {
            let filter = Filter::for_formats(scan.known_formats(), text)?;
            let condition = text
                .split_once(':')
                .map_or("TRUE", |(_, condition)| condition.trim());
            for format in scan
                .known_formats()
                .into_iter()
                .filter(|format| filter.concerns(format))
            {
                print_line(format!(
                    "{}'{}: {condition}'",
                    if is_excluded { "!" } else { " " },
                    format.name()
                ))?;
            }
        }
        Ok(())
    }

    fn print_events(&self, mut scan: Scan<'_>) -> Outcome {
        let report = self
            .layout
            .report()
            .graph(self.graph)
            .annotate(!self.no_plugins && !self.no_system_plugins);
        if !self.wakeups && self.raw_events.is_empty() {
            return Ok(report.write_to(scan, io::stdout().lock())?);
        }
        let raw = self
            .raw_events
            .iter()
            .map(|regex| finding(regex, scan.known_formats()));
        let raw = Filter::any(raw.collect::<Result<Vec<_>, _>>()?);
        if self.wakeups {
            scan = scan.threads(1);
        }
        let latencies = Mutex::new(Latencies::default());
        let latencies = || latencies.lock().unwrap_or_else(PoisonError::into_inner);
        report.write_with_messages(&scan, io::stdout().lock(), |event, out| {
            let latency = if self.wakeups {
                latencies().observe(event)
            } else {
                None
            };
            if self.layout.raw || raw.concerns(event.format()) {
                event.write_fields(out);
            } else if latency.is_some() {
                event.write_message(out);
            } else {
                return false;
            }
            out.extend(latency.unwrap_or_default().bytes());
            true
        })?;
        Ok(latencies().print(scan.clock())?)
    }
}
