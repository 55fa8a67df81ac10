//! The command line: arguments and presentation only.

mod diff;
mod explain;
mod flame;
mod follow;
mod input;
mod inspect;
mod latencies;
mod limits;
mod listing;
mod output;
mod places;
mod questions;
mod remarks;
mod replacements;
mod report;
mod results;
mod selection;
mod signals;
mod synth;
mod table;
mod times;
mod why;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracedat::{DamageLog, Error, ErrorKind};

/// Reads the trace.dat files of Linux's trace-cmd, and the traces of perf, LTTng and ftrace's text.
#[derive(Parser)]
#[command(
    name = "tracedat",
    version,
    after_help = "Exit status: 0 for success, 1 for an unreadable or damaged file, 2 for wrong usage, 3 for a check that has failed."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Say what a trace holds, and rank what in it is slow
    #[command(after_help = "Example:\n  tracedat overview trace.dat")]
    Overview(explain::Overview),
    /// Say where a task's time went, by following what it waited for
    #[command(
        after_help = "Example:\n  tracedat explain --comm ctl --at 68.30 trace.dat\n\n\
        With a task and --from or --to, it explains that interval. With only a task, its worst stall."
    )]
    Explain(explain::Explain),
    /// Compare an analysis of two recordings
    #[command(
        subcommand,
        after_help = "Example:\n  tracedat diff sched --top 10 before.dat after.dat"
    )]
    Diff(diff::Diff),
    /// Summarize a trace: its kernel, clock, buffers, CPUs and event counts
    #[command(after_help = "Example:\n  tracedat info trace.dat")]
    Info(inspect::Info),
    /// Print the events in time order
    #[command(
        after_help = "Example:\n  tracedat report -t --cpu 0,2-3 -F 'sched_switch: next_pid == 0' trace.dat"
    )]
    Report(report::Report),
    /// Read everything, and report damage, losses and times that go backwards
    #[command(after_help = "Example:\n  tracedat check trace.dat")]
    Check(inspect::Check),
    /// Join start and end events into synthetic events
    #[command(
        after_help = "Example:\n  tracedat synth --hist lat 'SELECT (e.TIMESTAMP_USECS - s.TIMESTAMP_USECS) AS lat\n      \
        FROM sched_waking AS s JOIN sched_switch AS e ON s.pid = e.next_pid' trace.dat\n\nThe selection applies to the new events."
    )]
    Synth(synth::Synth),
    /// Show how long each task ran, slept and waited for a CPU
    #[command(after_help = "Example:\n  tracedat sched --pid 42 --svg timeline.svg trace.dat")]
    Sched(times::Sched),
    /// Show how long softirqs and interrupt handlers took
    #[command(after_help = "Example:\n  tracedat softirq --format jsonl trace.dat")]
    Softirq(times::Softirq),
    #[command(flatten)]
    Question(questions::Asked),
    /// Make a flame graph of call chains, of function-graph time, or of blocked time
    #[command(after_help = "Example:\n  tracedat flame --off-cpu --svg blocked.svg trace.dat")]
    Flame(flame::Flame),
    /// Explain the worst wakeup latency: what ran instead, and who woke the task
    #[command(after_help = "Example:\n  tracedat why --pid 42 trace.dat")]
    Why(why::Why),
    /// Write the events as JSON Lines, CSV, Parquet, SQLite, ftrace text, a trace.dat, or for Perfetto
    #[command(after_help = "Example:\n  tracedat export --format parquet -o out trace.dat")]
    Export(output::Export),
    /// Print a shell completion script
    #[command(after_help = "Example:\n  source <(tracedat completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Why a command stopped.
enum Failure {
    Usage(String),
    /// The wrong usage of naming what the trace does not have.
    Unknown(String),
    Check(String),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        match error.kind() {
            ErrorKind::NotFound => Failure::Unknown(with_flags(&error)),
            ErrorKind::Ambiguous | ErrorKind::WrongType | ErrorKind::Invalid => {
                Failure::Usage(with_flags(&error))
            }
            _ => Failure::Other(error),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        Failure::Other(error.into())
    }
}

type Outcome<T = ()> = Result<T, Failure>;

/// Writes to standard error, which may be closed.
fn note(message: impl std::fmt::Display) {
    _ = writeln!(io::stderr(), "tracedat: {message}");
}

/// The library's errors name the method that helps. Here it is the flag.
fn with_flags(error: &Error) -> String {
    let message = error
        .to_string()
        .replace("`Export::overwrite`", "`--force`")
        .replace("`OpenOptions::follow`", "`--follow`");
    match message.rsplit_once("`Limits::") {
        Some((start, method)) => format!("{start}`--{}", method.replace('_', "-")),
        None => message,
    }
}

fn run(command: Command, damage: &DamageLog) -> Outcome {
    match command {
        Command::Overview(overview) => overview.run(damage),
        Command::Explain(explain) => explain.run(damage),
        Command::Diff(diff) => diff.run(damage),
        Command::Info(info) => info.run(damage),
        Command::Report(report) => report.run(damage),
        Command::Check(check) => check.run(damage),
        Command::Synth(synth) => synth.run(damage),
        Command::Sched(sched) => sched.run(damage),
        Command::Softirq(softirq) => softirq.run(damage),
        Command::Question(asked) => asked.run(damage),
        Command::Flame(flame) => flame.run(damage),
        Command::Why(why) => why.run(damage),
        Command::Export(export) => export.run(damage),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "tracedat", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }
}

fn report_damage(damage: &DamageLog, is_complete: bool) {
    const SHOWN: usize = 20;
    for error in damage.errors().iter().take(SHOWN) {
        note(error);
    }
    let places = match damage.count() {
        0 => return,
        1 => "1 damaged place".to_owned(),
        count @ ..=SHOWN => format!("{count} damaged places"),
        count => format!("{count} damaged places, the first {SHOWN} shown"),
    };
    if is_complete {
        note(format_args!("{places}; all that is intact was read"));
    } else {
        note(places);
    }
}

/// A reader such as `head` may stop early, which is not a failure.
fn is_broken_pipe(error: &Error) -> bool {
    error
        .io_error()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn parse_arguments() -> Outcome<Arguments> {
    let parsed = Arguments::command().try_get_matches().and_then(|matches| {
        places::remember(&matches);
        Arguments::from_arg_matches(&matches)
    });
    parsed.map_err(|error| {
        Failure::Usage(replacements::for_error(&error).unwrap_or_else(|| error.exit()))
    })
}

fn main() -> ExitCode {
    signals::ignore_file_size_signal();
    let damage = DamageLog::new();
    let outcome = parse_arguments().and_then(|arguments| run(arguments.command, &damage));
    signals::wait_if_ending();
    report_damage(&damage, outcome.is_ok());
    match outcome {
        Err(Failure::Usage(message) | Failure::Unknown(message)) => {
            note(message);
            ExitCode::from(2)
        }
        Err(Failure::Check(reason)) => {
            note(format_args!("the check has failed: {reason}"));
            ExitCode::from(3)
        }
        Err(Failure::Other(error)) if !is_broken_pipe(&error) => {
            note(with_flags(&error));
            ExitCode::FAILURE
        }
        _ if damage.count() > 0 => ExitCode::FAILURE,
        _ => ExitCode::SUCCESS,
    }
}
