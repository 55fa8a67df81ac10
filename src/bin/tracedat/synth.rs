//! The `synth` command.

use std::io;
use std::path::PathBuf;

use clap::Args;
use tracedat::{DamageLog, Distribution, Export, Scan, Synthetic};

use crate::input::{Reading, Selection};
use crate::output::Output;
use crate::report::Layout;
use crate::table::{Table, print_line};
use crate::{Outcome, note};

#[derive(Args)]
pub(crate) struct Synth {
    /// SELECT fields FROM start JOIN end ON keys [WHERE condition], as for `trace-cmd sqlhist`
    sql: String,
    /// The trace; - is standard input
    #[arg(default_value = "trace.dat")]
    file: PathBuf,
    /// The new event's name
    #[arg(short, long, default_value = "Anonymous")]
    name: String,
    /// Print statistics and a histogram of one of the new fields
    #[arg(long, value_name = "FIELD", conflicts_with = "format")]
    hist: Option<String>,
    /// Print the commands that make a live kernel record the same event
    #[arg(long, conflicts_with_all = ["format", "hist"])]
    kernel: bool,
    #[command(flatten)]
    layout: Layout,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    reading: Reading,
}

impl Synth {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        let files = std::slice::from_ref(&self.file);
        self.reading
            .with_scan(files, damage, |scan| self.run_on(scan))
    }

    fn run_on(&self, scan: Scan<'_>) -> Outcome {
        let synthetic = Synthetic::from_sql(scan.traces()[0], &self.name, &self.sql)?;
        if self.kernel {
            for line in synthetic.kernel_setup()?.to_string().lines() {
                print_line(line)?;
            }
            return Ok(());
        }
        let results = self.selection.apply(synthetic.scan(scan))?;
        if let Some(name) = &self.hist {
            let field = synthetic.format().field(name)?;
            print_histogram(name, &Distribution::of_field(results, field)?)?;
        } else if let Some(format) = self.output.format() {
            let export = Export::events(format, results).brief(true);
            self.output.write(export)?;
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
    let mut table = Table::new(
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
    let mut table = Table::new(0, &["from", "to", "count"]);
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
