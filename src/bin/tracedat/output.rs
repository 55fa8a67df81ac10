//! The arguments that say where an export goes, and `export` itself.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};
use tracedat::{Compression, DamageLog, DatWriter, ExportFormat};

use crate::follow::Follow;
use crate::input::Reading;
use crate::remarks::note;
use crate::selection::Selection;
use crate::{Failure, Outcome, signals};

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Jsonl,
    Csv,
    Parquet,
    Sqlite,
    Ftrace,
    Dat,
    Perfetto,
}

#[derive(Clone, Copy, ValueEnum)]
enum Codec {
    None,
    Zlib,
    Zstd,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct Output {
    /// Write this format. Parquet and SQLite need -o; ftrace and dat hold only events; perfetto shows a table of times beside them
    #[arg(long)]
    format: Option<Format>,
    /// Write this file or folder instead of standard output
    #[arg(short, long, value_name = "OUT", requires = "format")]
    output: Option<PathBuf>,
    /// Write only this table, as one plain file: an event's, or one such as `spans` or `losses`
    #[arg(long, value_name = "NAME", requires = "format")]
    table: Option<String>,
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
            Format::Dat => ExportFormat::Dat,
            Format::Perfetto => ExportFormat::Perfetto,
        })
    }

    pub(crate) fn write(&self, export: tracedat::Export<'_>) -> Outcome {
        self.write_at(self.output.as_deref(), export)
    }

    pub(crate) fn write_at(&self, path: Option<&Path>, export: tracedat::Export<'_>) -> Outcome {
        if path.is_none_or(|path| path == Path::new("-"))
            && matches!(self.format, Some(Format::Parquet | Format::Sqlite))
        {
            return Err(Failure::Usage("this format needs `-o OUT`".into()));
        }
        let export = self
            .table
            .iter()
            .fold(export, |export, name| export.only_table(name));
        save(path, export.overwrite(self.force))?;
        if let (Some(Format::Parquet), None, Some(path)) = (self.format, &self.table, path)
            && path
                .extension()
                .is_some_and(|end| end.eq_ignore_ascii_case("parquet"))
        {
            note(format_args!(
                "{} is a folder with a file for each table; `--table NAME` writes one table as one plain file",
                path.display()
            ));
        }
        Ok(())
    }
}

/// An export frees and takes chunks of megabytes all the time. By default glibc gives each back to the
/// kernel, and the page faults that follow are a tenth of a Parquet export's time.
fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these only set two numbers, under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 20);
    }
}

/// Without a path, or with `-`, it goes to standard output.
fn save(path: Option<&Path>, mut export: tracedat::Export<'_>) -> Outcome {
    keep_freed_memory();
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
    let export = export.escape_controls(is_on_terminal);
    let result = match path {
        Some(path) => {
            signals::clean_up_on_signals()?;
            export.save(path)
        }
        None => export.write_to(io::stdout().lock()),
    };
    if bar.position() > 0 {
        bar.finish_and_clear();
    }
    Ok(result?)
}

#[derive(Args)]
#[command(mut_arg("format", |format| format.required(true)))]
pub(crate) struct Export {
    /// Add each event's rendered message
    #[arg(long, alias = "messages")]
    message: bool,
    /// Add FIELD_name beside each field that has a table of names or holds a kernel address
    #[arg(long)]
    names: bool,
    /// The version of a trace.dat [default: 7]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(6..=7))]
    file_version: Option<u32>,
    /// The compression of a trace.dat [default: zstd, for version 7]
    #[arg(long)]
    compression: Option<Codec>,
    /// Keep all formats, symbols, strings and task names in a trace.dat, not only the needed ones
    #[arg(long)]
    all_metadata: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    follow: Follow,
}

impl Export {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        let format = self
            .output
            .format()
            .ok_or(Failure::Usage("say which `--format` to write".into()))?;
        if format != ExportFormat::Dat
            && (self.file_version.is_some() || self.compression.is_some() || self.all_metadata)
        {
            return Err(Failure::Usage(
                "--file-version, --compression and --all-metadata are for `--format dat`".into(),
            ));
        }
        self.follow.with_scan(&self.reading, damage, |scan| {
            let scan = self.selection.apply(scan)?;
            self.output.write(match format {
                ExportFormat::Dat => tracedat::Export::dat(self.dat_writer(), scan),
                _ => tracedat::Export::events(format, scan)
                    .messages(self.message)
                    .names(self.names),
            })
        })
    }

    fn dat_writer(&self) -> DatWriter {
        let writer = DatWriter::new()
            .file_version(self.file_version.unwrap_or(7))
            .all_metadata(self.all_metadata);
        match self.compression {
            None => writer,
            Some(Codec::None) => writer.compression(None),
            Some(Codec::Zlib) => writer.compression(Some(Compression::Zlib)),
            Some(Codec::Zstd) => writer.compression(Some(Compression::Zstd)),
        }
    }
}
