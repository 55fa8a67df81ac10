//! The arguments that say where an export goes, and `export` itself.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};
use tracedat::{DamageLog, ExportFormat};

use crate::input::{Reading, Selection};
use crate::{Failure, Outcome, signals};

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Jsonl,
    Csv,
    Parquet,
    Sqlite,
    Ftrace,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct Output {
    /// Write this format; Parquet and SQLite need -o
    #[arg(long)]
    format: Option<Format>,
    /// Write this file or folder instead of standard output
    #[arg(short, long, value_name = "OUT", requires = "format")]
    output: Option<PathBuf>,
    /// Replace OUT if it is a file or an earlier export, once the new output is complete
    #[arg(long)]
    force: bool,
}

impl Output {
    pub(crate) fn format(&self) -> Option<ExportFormat> {
        self.format.map(|format| match format {
            Format::Jsonl => ExportFormat::JsonLines,
            Format::Csv => ExportFormat::Csv,
            Format::Parquet => ExportFormat::Parquet,
            Format::Sqlite => ExportFormat::Sqlite,
            Format::Ftrace => ExportFormat::Ftrace,
        })
    }

    pub(crate) fn write(&self, export: tracedat::Export<'_>) -> Outcome {
        self.write_at(self.output.as_deref(), export)
    }

    /// Without a path, or with `-`, it goes to standard output.
    pub(crate) fn write_at(
        &self,
        path: Option<&Path>,
        mut export: tracedat::Export<'_>,
    ) -> Outcome {
        let path = path.filter(|path| *path != Path::new("-"));
        let is_on_terminal = path.is_none() && io::stdout().is_terminal();
        // A device may be the terminal under another name.
        let shares_screen = is_on_terminal
            || path.is_some_and(|path| path.exists() && !path.is_file() && !path.is_dir());
        let bar = ProgressBar::new(1000).with_style(
            ProgressStyle::with_template("{wide_bar} {percent:>3}% {eta:>4}")
                .unwrap_or_else(|_| ProgressStyle::default_bar()),
        );
        if io::stderr().is_terminal() && !shares_screen {
            let bar = bar.clone();
            let start = Instant::now();
            export = export.on_progress(move |share| {
                if start.elapsed() > Duration::from_millis(500) {
                    bar.set_position((1000.0 * share) as u64);
                }
            });
        }
        let export = export.overwrite(self.force).escape_controls(is_on_terminal);
        let result = match (path, self.format) {
            (Some(path), _) => {
                signals::clean_up_on_signals()?;
                export.save(path)
            }
            (None, Some(Format::Parquet | Format::Sqlite)) => {
                return Err(Failure::Usage("this format needs `-o OUT`".into()));
            }
            (None, _) => export.write_to(io::stdout().lock()),
        };
        if bar.position() > 0 {
            bar.finish_and_clear();
        }
        Ok(result?)
    }
}

#[derive(Args)]
#[command(mut_arg("format", |format| format.required(true)))]
pub(crate) struct Export {
    /// The traces to read, merged in time order; - is standard input
    #[arg(value_name = "FILE", default_value = "trace.dat")]
    files: Vec<PathBuf>,
    /// Add each event's rendered message
    #[arg(long, alias = "messages")]
    message: bool,
    /// Add FIELD_name beside each field that has a table of names or holds a kernel address
    #[arg(long)]
    names: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    reading: Reading,
}

impl Export {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        let format = self
            .output
            .format()
            .ok_or(Failure::Usage("say which `--format` to write".into()))?;
        self.reading.with_scan(&self.files, damage, |scan| {
            let scan = self.selection.apply(scan)?;
            let export = tracedat::Export::events(format, scan)
                .messages(self.message)
                .names(self.names);
            self.output.write(export)
        })
    }
}
