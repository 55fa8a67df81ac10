//! The commands that come straight from the library's catalog of analyses.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, Subcommand};
use tracedat::{DamageLog, ExportFormat, Parameter, ParameterKind, Question, Scan};

use crate::follow::Follow;
use crate::input::Reading;
use crate::results::{Results, Unit};
use crate::selection::Selection;
use crate::{Outcome, remarks};

/// These are the tables of commands that have more to show, and that are written by hand.
const SHOWN_ELSEWHERE: [&str; 8] = [
    "explain", "overview", "sched", "spans", "softirqs", "irqs", "stacks", "why",
];

/// The one of the others that takes `--follow`.
const FOLLOWER: &str = "hist";

/// What every command takes that gives a table.
#[derive(Args)]
pub(crate) struct Common {
    #[command(flatten)]
    pub(crate) results: Results,
    #[command(flatten)]
    pub(crate) selection: Selection,
    #[command(flatten)]
    pub(crate) reading: Reading,
}

impl Common {
    /// Prints or exports the table of a question. Each argument is a parameter's name and a value.
    pub(crate) fn answer(
        &self,
        name: &str,
        arguments: &[(&str, &str)],
        damage: &DamageLog,
    ) -> Outcome {
        let question = Question::named(name)?;
        self.reading
            .with_scan(damage, |scan| self.answer_for(question, arguments, scan))
    }

    fn answer_for(
        &self,
        question: &'static Question,
        arguments: &[(&str, &str)],
        scan: Scan<'_>,
    ) -> Outcome {
        let (scan, selection) = self.selection.resolve(scan)?;
        let mut request = question.ask(&scan, selection).order(self.results.order());
        for (parameter, value) in arguments {
            request = request.with(parameter, value);
        }
        let unit = Unit::new(scan.clock(), question.unit);
        let table = self.results.answered(request.table())?;
        remarks::on_table(&table);
        self.results.write(table, &scan, &unit)
    }
}

pub(crate) struct Asked {
    question: &'static Question,
    matches: ArgMatches,
    common: Box<Common>,
    follow: Option<Follow>,
}

impl Asked {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        let mut arguments = arguments_in(self.question, &self.matches);
        // Perfetto shows times, which only the single instances have.
        let offers_each = self
            .question
            .parameters
            .iter()
            .any(|parameter| parameter.name == "each");
        if offers_each && self.common.results.output.format() == Some(ExportFormat::Perfetto) {
            arguments.push(("each", ""));
        }
        match &self.follow {
            Some(follow) => follow.with_scan(&self.common.reading, damage, |scan| {
                self.common.answer_for(self.question, &arguments, scan)
            }),
            None => self.common.answer(self.question.name, &arguments, damage),
        }
    }
}

fn questions() -> impl Iterator<Item = &'static Question> {
    let all = Question::all().iter();
    all.filter(|question| !SHOWN_ELSEWHERE.contains(&question.name))
}

/// Each is a parameter's name and a value.
pub(crate) fn arguments_in<'m>(
    question: &Question,
    matches: &'m ArgMatches,
) -> Vec<(&'static str, &'m str)> {
    let mut arguments = Vec::new();
    for &Parameter { name, kind, .. } in question.parameters {
        if kind != ParameterKind::Flag {
            let values = matches.get_many::<String>(name).into_iter().flatten();
            arguments.extend(values.map(|value| (name, &value[..])));
        } else if matches.get_flag(name) {
            arguments.push((name, ""));
        }
    }
    arguments
}

pub(crate) fn argument(parameter: &Parameter) -> Arg {
    let plain = Arg::new(parameter.name).help(parameter.summary);
    let option = plain.clone().long(parameter.name.replace('_', "-"));
    match parameter.kind {
        ParameterKind::Required => plain
            .value_name(parameter.name.to_uppercase())
            .required(true),
        ParameterKind::Flag => option.action(ArgAction::SetTrue),
        ParameterKind::List(item) => option
            .value_name(format!("{item},.."))
            .value_delimiter(',')
            .action(ArgAction::Append),
        _ => option.value_name("TIME"),
    }
}

impl Subcommand for Asked {
    fn augment_subcommands(parent: Command) -> Command {
        parent.subcommands(questions().map(|question| {
            let Question { name, example, .. } = *question;
            let own = Command::new(name).args(question.parameters.iter().map(argument));
            let own = if name == FOLLOWER {
                Follow::augment_args(own)
            } else {
                own
            };
            Common::augment_args(own)
                .about(question.summary)
                .after_help(format!("Example:\n  tracedat {name} {example} trace.dat"))
        }))
    }

    fn augment_subcommands_for_update(parent: Command) -> Command {
        Asked::augment_subcommands(parent)
    }

    fn has_subcommand(name: &str) -> bool {
        questions().any(|question| question.name == name)
    }
}

impl FromArgMatches for Asked {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Asked, clap::Error> {
        let unknown = || clap::Error::new(clap::error::ErrorKind::InvalidSubcommand);
        let (name, matches) = matches.subcommand().ok_or_else(unknown)?;
        Ok(Asked {
            question: Question::named(name).map_err(|_| unknown())?,
            common: Box::new(Common::from_arg_matches(matches)?),
            follow: (name == FOLLOWER)
                .then(|| Follow::from_arg_matches(matches))
                .transpose()?,
            matches: matches.clone(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Asked::from_arg_matches(matches)?;
        Ok(())
    }
}
