//! The `diff` command, which has a subcommand for each analysis with keys.

use std::path::PathBuf;

use clap::{ArgMatches, Args, Command, FromArgMatches, Subcommand};
use tracedat::{DamageLog, Export, Question, Request, Scan};

use crate::questions::{Common, argument, arguments_in};
use crate::results::{Unit, print_columns};
use crate::table::print_line;
use crate::{Failure, Outcome, remarks};

const WITHOUT_KEYS: [&str; 4] = ["spans", "why", "explain", "overview"];
/// The commands that go by another name than their tables.
const ALIASES: [(&str, &str); 2] = [("stacks", "flame"), ("softirqs", "softirq")];

#[derive(Args)]
struct Options {
    /// Rank by the change in these columns, in place of the usual ones
    #[arg(long, value_name = "COLUMN,..", value_delimiter = ',')]
    rank_by: Vec<String>,
    /// For `flame`, draw a differential flame graph as SVG in OUT
    #[arg(long, value_name = "OUT", conflicts_with_all = ["format", "sort", "top", "fail_if"])]
    svg: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

pub(crate) struct Diff {
    question: &'static Question,
    matches: ArgMatches,
    options: Box<Options>,
}

impl Diff {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        let Options {
            rank_by,
            svg,
            common,
        } = &*self.options;
        let results = &common.results;
        common
            .reading
            .with_two_scans(damage, |before, after, both| {
                let diff = tracedat::Diff::new(self.request(before)?, self.request(after)?);
                let diff = rank_by
                    .iter()
                    .fold(diff, |diff, column| diff.rank_by(column));
                if let Some(path) = svg {
                    return results
                        .output
                        .write_at(Some(path), Export::chart(diff.to_svg()?, &both));
                }
                let table = results.arrange(results.answered(diff.table())?)?;
                remarks::on_table(&table);
                let unit = Unit::new(both.clock(), self.question.unit);
                results.write_with(table, &both, |table| {
                    // The columns after `percent` are for programs.
                    let shown = table
                        .columns()
                        .position(|(name, _)| name.ends_with("_before"));
                    let columns = Vec::from_iter(
                        table
                            .columns()
                            .take(shown.unwrap_or(usize::MAX))
                            .map(|(name, _)| (name, name)),
                    );
                    if table
                        .columns()
                        .any(|column| column == ("change", tracedat::ColumnKind::Duration))
                    {
                        print_line(format!("Times are in {}.", unit.name()))?;
                    }
                    print_columns(table, &columns, &unit)
                })
            })
    }

    fn request<'t>(&self, scan: Scan<'t>) -> Result<Request<'t>, Failure> {
        let (scan, selection) = self.options.common.selection.resolve(scan)?;
        let arguments = arguments_in(self.question, &self.matches).into_iter();
        Ok(arguments.fold(
            self.question.ask(scan, selection),
            |request, (name, value)| request.with(name, value),
        ))
    }
}

fn questions() -> impl Iterator<Item = &'static Question> {
    Question::all()
        .iter()
        .filter(|question| !WITHOUT_KEYS.contains(&question.name))
}

impl Subcommand for Diff {
    fn augment_subcommands(parent: Command) -> Command {
        parent.subcommands(questions().map(|question| {
            let aliases = ALIASES
                .iter()
                .filter(|(name, _)| *name == question.name)
                .map(|(_, alias)| alias);
            let own = Command::new(question.name)
                .visible_aliases(aliases)
                .args(question.parameters.iter().map(argument));
            Options::augment_args(own)
                .about(question.summary)
                .mut_arg("files", |files| {
                    files.help("The recording before, and the one after")
                })
        }))
    }

    fn augment_subcommands_for_update(parent: Command) -> Command {
        Diff::augment_subcommands(parent)
    }

    fn has_subcommand(name: &str) -> bool {
        questions().any(|question| question.name == name)
    }
}

impl FromArgMatches for Diff {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Diff, clap::Error> {
        let unknown = || clap::Error::new(clap::error::ErrorKind::InvalidSubcommand);
        let (name, matches) = matches.subcommand().ok_or_else(unknown)?;
        Ok(Diff {
            question: Question::named(name).map_err(|_| unknown())?,
            options: Box::new(Options::from_arg_matches(matches)?),
            matches: matches.clone(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Diff::from_arg_matches(matches)?;
        Ok(())
    }
}
