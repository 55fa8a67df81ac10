//! The `synth` command.

use std::io;

use clap::Args;
use tracedat::{DamageLog, Distribution, Export, Histogram, Scan, Synthetic};

use crate::analyses::has_join;
use crate::input::Reading;
use crate::remarks::note;
use crate::report::Layout;
use crate::results::{Results, Unit};
use crate::selection::Selection;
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
    results: Results,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    reading: Reading,
}

impl Synth {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        self.reading.with_scan(damage, |scan| self.run_on(scan))
    }

    fn run_on(&self, scan: Scan<'_>) -> Outcome {
        let unit = Unit::nanoseconds(scan.clock());
        if !has_join(&self.sql) && !self.kernel {
            let scan = self.selection.apply(scan)?;
            return self.results.write(
                Histogram::from_sql(&scan, &self.sql)?.table()?,
                &scan,
                &unit,
            );
        }
        let [trace] = scan.traces() else {
            return Err(Failure::Usage("a join reads one trace".into()));
        };
        let synthetic = Synthetic::from_sql(trace, &self.name, &self.sql)?;
        if self.kernel {
            for line in synthetic.kernel_setup()?.to_string().lines() {
                print_line(line)?;
            }
            return Ok(());
        }
        let results = self.selection.apply(synthetic.scan(scan))?;
        let output = &self.results.output;
        if let Some(name) = &self.hist {
            if self.by.is_empty() && output.format().is_none() {
                let field = synthetic.format().field(name)?;
                print_histogram(name, &Distribution::of_field(results, field)?)?;
            } else {
                let histogram = Histogram::new(&results, synthetic.format()).of(name);
                let table = self
                    .by
                    .iter()
                    .fold(histogram, |histogram, key| histogram.by(key))
                    .table()?;
                self.results.write(table, &results, &unit)?;
            }
        } else if self.results.arranges() {
            return Err(Failure::Usage(
                "--sort and --top are for the table of --hist and --by".into(),
            ));
        } else if let Some(format) = output.format() {
            output.write(Export::events(format, results).brief(true))?;
        } else {
            let report = self.layout.report();
            report.write_to(results, io::stdout().lock())?;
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
