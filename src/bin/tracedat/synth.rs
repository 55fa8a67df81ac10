//! The `synth` command.

use std::io;

use clap::Args;
use tracedat::{DamageLog, Distribution, Export, Histogram, Scan, Synthetic};

use crate::follow::Follow;
use crate::questions::Common;
use crate::remarks::note;
use crate::report::Layout;
use crate::results::Unit;
use crate::table::{TextTable, print_line};
use crate::{Failure, Outcome};

#[derive(Args)]
pub(crate) struct Synth {
    /// SELECT fields FROM start JOIN end ON keys [WHERE condition], as for `trace-cmd sqlhist`
    sql: String,

    /// The new event's name
    #[arg(short, long, default_value = "Anonymous")]
    name: String,
    /// Print statistics and a histogram of one of the new fields
    #[arg(long, value_name = "FIELD")]
    hist: Option<String>,
    /// Give those statistics for each value of these keys, as `hist` does
    #[arg(long, value_name = "KEY,..", value_delimiter = ',', requires = "hist")]
    by: Vec<String>,
    /// Print the commands that make a live kernel record the same event
    #[arg(long, conflicts_with_all = ["format", "hist"])]
    kernel: bool,
    #[command(flatten)]
    layout: Layout,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    follow: Follow,
}

fn has_join(sql: &str) -> bool {
    let words = sql.split_whitespace();
    let mut before_condition = words.take_while(|word| !word.eq_ignore_ascii_case("WHERE"));
    before_condition.any(|word| word.eq_ignore_ascii_case("JOIN"))
}

impl Synth {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        self.follow
            .with_scan(&self.common.reading, damage, |scan| self.run_on(scan))
    }

    fn run_on(&self, scan: Scan<'_>) -> Outcome {
        let Common {
            results, selection, ..
        } = &self.common;
        let unit = Unit::of("hist", &scan)?;
        if !has_join(&self.sql) && !self.kernel {
            let scan = selection.apply(scan)?;
            let table = Histogram::from_sql(&scan, &self.sql)?.table()?;
            return results.write(results.arrange(table)?, &scan, &unit);
        }
        let trace = scan.traces()[0];
        if scan.traces().iter().any(|other| other.abi() != trace.abi()) {
            return Err(Failure::Usage(
                "the traces of a join must have the same byte order and word size".into(),
            ));
        }
        let synthetic = Synthetic::from_sql(trace, &self.name, &self.sql)?;
        if self.kernel {
            for line in synthetic.kernel_setup()?.to_string().lines() {
                print_line(line)?;
            }
            return Ok(());
        }
        let events = selection.apply(synthetic.scan(scan))?;
        let output = &results.output;
        if let Some(name) = &self.hist {
            if self.by.is_empty() && output.format().is_none() && !results.checks() {
                let field = synthetic.format().field(name)?;
                print_histogram(name, &Distribution::of_field(events, field)?)?;
            } else {
                let histogram = Histogram::new(&events, synthetic.format()).of(name);
                let keys = self.by.iter().map(String::as_str);
                let table = keys.fold(histogram, Histogram::by).table()?;
                results.write(results.arrange(table)?, &events, &unit)?;
            }
        } else if results.arranges() {
            results.write(synthetic.table(&events, &results.order())?, &events, &unit)?;
        } else if let Some(format) = output.format() {
            // Only the full lines tell files apart.
            let is_brief = events.traces().len() == 1;
            output.write(Export::events(format, events).brief(is_brief))?;
        } else {
            self.layout.report().write_to(events, io::stdout().lock())?;
        }
        let counts = synthetic.counts();
        note(format_args!(
            "{} joined; {} start(s) and {} end(s) unmatched",
            counts.matched(),
            counts.unmatched_starts(),
            counts.unmatched_ends()
        ));
        Ok(())
    }
}

fn print_histogram(field: &str, values: &Distribution) -> Outcome {
    let text = |value: Option<i64>| value.map_or("-".to_owned(), |value| value.to_string());
    let mut table = TextTable::new(
        1,
        &["field", "count", "min", "mean", "p50", "p90", "p99", "max"],
    );
    let mean = values
        .mean()
        .map_or("-".to_owned(), |mean| format!("{mean:.1}"));
    let mut row = vec![
        field.to_owned(),
        values.count().to_string(),
        text(values.min()),
        mean,
    ];
    row.extend([50.0, 90.0, 99.0, 100.0].map(|percent| text(values.percentile(percent))));
    table.add(row);
    table.print()?;
    print_line("")?;
    let rows = values.histogram();
    let mut table = TextTable::new(0, &["from", "to", "count"]);
    let most = rows.iter().map(|(_, count)| *count).max().unwrap_or(1);
    for (range, count) in rows {
        let bar = "#".repeat((40 * count).div_ceil(most) as usize);
        table.add([
            range.start().to_string(),
            range.end().to_string(),
            count.to_string(),
            format!("{bar:40}"),
        ]);
    }
    Ok(table.print()?)
}
