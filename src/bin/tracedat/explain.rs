//! The `explain` and `overview` commands.

use std::path::PathBuf;

use clap::Args;
use tracedat::{DamageLog, Explanation, Export, ExportFormat, Table};

use crate::questions::Common;
use crate::results::{Unit, print_columns};
use crate::table::print_line;
use crate::{Outcome, remarks};

const CULPRITS_SHOWN: usize = 10;

#[derive(Args)]
pub(crate) struct Explain {
    /// Explain the whole stretch off a CPU around this time
    #[arg(long, value_name = "TIME", conflicts_with_all = ["from", "to"])]
    at: Option<String>,
    /// Explain the slowest span with this name
    #[arg(long, value_name = "NAME", conflicts_with = "at")]
    marker: Option<String>,
    /// Print every step of the path, in place of the sentences
    #[arg(long)]
    path: bool,
    /// Draw the path on a time chart, as SVG in OUT
    #[arg(long, value_name = "OUT", conflicts_with_all = ["path", "format", "sort", "top", "fail_if"])]
    svg: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub(crate) struct Overview {
    #[command(flatten)]
    common: Common,
}

impl Explain {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        let Common {
            results,
            selection,
            reading,
        } = &self.common;
        reading.with_scan(damage, |scan| {
            let (scan, selection) = selection.resolve(scan)?;
            let explanation = results.answered(match (&self.at, &self.marker) {
                (Some(time), _) => Explanation::at(&scan, &selection, scan.parse_time(time)?),
                (_, Some(name)) => Explanation::of_marker(&scan, &selection, name),
                _ => Explanation::of(&scan, &selection),
            })?;
            let (unit, mut culprits) = (Unit::of("explain", &scan)?, explanation.culprit_table());
            remarks::on_table(&culprits);
            if let Some(path) = &self.svg {
                return results
                    .output
                    .write_at(Some(path), Export::chart(explanation.to_svg()?, &scan));
            }
            if results.output.format() == Some(ExportFormat::Perfetto) && !results.arranges() {
                return results.write(explanation.track(), explanation.events(), &unit);
            }
            if self.path || results.arranges() || results.output.format().is_some() {
                return results.write(results.arrange(explanation.table())?, &scan, &unit);
            }
            for sentence in explanation.sentences() {
                print_line(sentence)?;
            }
            print_line("")?;
            print_line(format!("Times are in {}.", unit.name()))?;
            culprits.truncate(CULPRITS_SHOWN);
            print_columns(
                &culprits,
                &["culprit", "kind", "pid", "time", "percent"].map(|name| (name, name)),
                &unit,
            )
        })
    }
}

impl Overview {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        let Common {
            results,
            selection,
            reading,
        } = &self.common;
        if results.checks() || results.output.format().is_some() {
            return self.common.answer("overview", &[], damage);
        }
        reading.with_scan(damage, |scan| {
            let (scan, selection) = selection.resolve(scan)?;
            let overview = tracedat::Overview::of(&scan, &selection)?;
            for line in overview.summary() {
                print_line(line)?;
            }
            print_findings(
                &results.arrange(overview.table().clone())?,
                &Unit::of("overview", &scan)?,
            )
        })
    }
}

/// A finding is too long for one line, so each is a paragraph.
fn print_findings(table: &Table, unit: &Unit<'_>) -> Outcome {
    if table.rows().is_empty() {
        print_line("")?;
        print_line("Nothing that it shows looks slow.")?;
    }
    for (number, row) in (1..).zip(table.rows()) {
        let mut cells = table
            .columns()
            .zip(row)
            .map(|((_, kind), cell)| unit.format_cell(cell, kind));
        let [kind, subject, culprit, at, _, command, detail] =
            std::array::from_fn(|_| cells.next().unwrap_or_default());
        let culprit = if culprit == subject {
            String::new()
        } else {
            format!(", because of {culprit}")
        };
        print_line("")?;
        print_line(format!(
            "{number:>2}. {}: {subject} at {at}{culprit}",
            kind.replace('_', " ")
        ))?;
        print_line(format!("    {detail}"))?;
        print_line(format!("    {command}"))?;
    }
    Ok(())
}
