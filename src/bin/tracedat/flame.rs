//! The `flame` command.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use clap::Args;
use tracedat::{Cell, DamageLog, Export, StackWeight, TaskState, printable};

use crate::questions::Common;
use crate::{Outcome, remarks};

#[derive(Args)]
pub(crate) struct Flame {
    /// Print each stack and its weight on a line [default]
    #[arg(long, conflicts_with = "format")]
    folded: bool,
    /// Draw the flame graph as SVG in OUT
    #[arg(long, value_name = "OUT", conflicts_with_all = ["folded", "format", "sort", "top", "fail_if"])]
    svg: Option<PathBuf>,
    /// Weigh the stacks at which tasks blocked by the time until they woke
    #[arg(long)]
    off_cpu: bool,
    /// With --off-cpu, only the time in these states, each a name or the kernel's letter
    #[arg(long, value_name = "STATE,..", value_delimiter = ',', value_parser = TaskState::named, requires = "off_cpu")]
    state: Vec<TaskState>,
    /// What an event adds to its stack: `count`, a field, or the `period` of perf's sample [default: period]
    #[arg(long, conflicts_with = "off_cpu")]
    weight: Option<String>,
    #[command(flatten)]
    common: Common,
}

impl Flame {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        let Common {
            results,
            selection,
            reading,
        } = &self.common;
        if results.checks() {
            let states = self.state.iter().map(|state| ("state", state.name()));
            let weight = self.weight.as_deref().map(|weight| ("weight", weight));
            return self.common.answer(
                "stacks",
                &Vec::from_iter(
                    states
                        .chain(weight)
                        .chain(self.off_cpu.then_some(("off_cpu", ""))),
                ),
                damage,
            );
        }
        reading.with_scan(damage, |scan| {
            let flame = if self.off_cpu {
                let states = if self.state.is_empty() {
                    TaskState::ALL
                } else {
                    &self.state
                };
                tracedat::Flame::off_cpu(
                    &selection
                        .timeline(scan.clone())?
                        .states(states.iter().copied()),
                )?
            } else {
                let weight = self.weight.as_deref().map(StackWeight::named);
                tracedat::Flame::weighed(
                    selection.apply(scan.clone())?,
                    weight.unwrap_or_default(),
                )?
            };
            let table = results.arrange(flame.table())?;
            remarks::on_table(&table);
            if let Some(path) = &self.svg {
                return results
                    .output
                    .write_at(Some(path), Export::chart(flame.to_svg()?, &scan));
            }
            if let Some(format) = results.output.format() {
                return results.output.write(Export::table(format, &table, &scan));
            }
            let mut out = BufWriter::new(io::stdout().lock());
            for row in table.rows() {
                if let [Cell::Text(stack), Cell::Integer(weight), ..] = &row[..] {
                    writeln!(out, "{} {weight}", printable(stack))?;
                }
            }
            Ok(out.flush()?)
        })
    }
}
