//! The options with which `trace-cmd report` lists a file's metadata instead of its events.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use clap::Args;
use tracedat::{Filter, Format, Trace, printable};

use crate::{Outcome, remarks};

#[derive(Args)]
#[command(next_help_heading = "Listings, instead of the events")]
pub(crate) struct Listing {
    /// The kernel's statistics of each buffer and CPU
    #[arg(long, hide_short_help = true)]
    stat: bool,
    /// The CPUs that have events
    #[arg(long, hide_short_help = true)]
    cpus: bool,
    /// The time of each CPU's first event
    #[arg(long, hide_short_help = true)]
    first_event: bool,
    /// The time of each CPU's last event
    #[arg(long, hide_short_help = true)]
    last_event: bool,
    /// The traced machine, and the recorder's version
    #[arg(long, hide_short_help = true)]
    uname: bool,
    /// The names of the events that the file describes
    #[arg(short = 'E', long, hide_short_help = true)]
    event_names: bool,
    /// The format of every event
    #[arg(long, hide_short_help = true)]
    events: bool,
    /// The formats whose system or name has this regular expression in it; or SYSTEM:NAME
    #[arg(long, value_name = "REGEX", hide_short_help = true)]
    event: Option<String>,
    /// The kernel's symbols
    #[arg(short = 'f', long, hide_short_help = true)]
    symbols: bool,
    /// The strings of trace_printk
    #[arg(short = 'P', long, hide_short_help = true)]
    printk: bool,
}

/// A filter for the formats that a regular expression of trace-cmd's finds, which is not anchored.
pub(crate) fn finding<'f>(
    regex: &str,
    formats: impl IntoIterator<Item = &'f Format>,
) -> tracedat::Result<Filter> {
    let parts: Vec<_> = regex
        .splitn(2, ':')
        .map(|part| format!(r".*\({part}\).*"))
        .collect();
    Filter::for_formats(formats, &parts.join("/"))
}

/// A file's text may have several lines, which stay.
fn write_lines(text: &[u8], out: &mut dyn Write) -> io::Result<()> {
    for line in text
        .strip_suffix(b"\n")
        .unwrap_or(text)
        .split(|&byte| byte == b'\n')
    {
        let cells: Vec<_> = line.split(|&byte| byte == b'\t').map(printable).collect();
        writeln!(out, "{}", cells.join("\t"))?;
    }
    Ok(())
}

impl Listing {
    pub(crate) fn is_wanted(&self) -> bool {
        let lists_cpus = self.cpus || self.first_event || self.last_event;
        let lists_formats = self.event_names || self.events || self.event.is_some();
        lists_cpus || lists_formats || self.stat || self.uname || self.symbols || self.printk
    }

    pub(crate) fn print(&self, trace: &Trace, shows_nanoseconds: bool) -> Outcome {
        let out = &mut BufWriter::new(io::stdout().lock());
        if self.stat || self.uname {
            writeln!(out, "cpus={}", trace.cpu_count())?;
        }
        if self.stat {
            write_statistics(trace, out)?;
        }
        if self.uname {
            let metadata = trace.metadata();
            let uname = metadata.uname().map(|uname| {
                [
                    uname.system(),
                    uname.host(),
                    uname.release(),
                    uname.machine(),
                ]
                .join(" ")
            });
            write_lines(
                uname
                    .as_deref()
                    .unwrap_or("uname was not recorded")
                    .as_bytes(),
                out,
            )?;
            write_lines(
                metadata
                    .recorder_version()
                    .unwrap_or("version was not recorded")
                    .as_bytes(),
                out,
            )?;
        }
        if self.cpus || self.first_event || self.last_event {
            self.write_cpus(trace, shows_nanoseconds, out)?;
        }
        self.write_formats(trace, out)?;
        if self.symbols {
            for symbol in trace.symbols().iter() {
                let module = symbol
                    .module()
                    .map(|module| format!(" [{module}]"))
                    .unwrap_or_default();
                write_lines(
                    format!("{:016x} {}{module}", symbol.address(), symbol.name()).as_bytes(),
                    out,
                )?;
            }
        }
        if self.printk {
            for (address, text) in BTreeMap::from_iter(trace.printk_strings()) {
                writeln!(
                    out,
                    "{address:016x} {}",
                    printable(text.strip_suffix(b"\n").unwrap_or(text))
                )?;
            }
        }
        Ok(out.flush()?)
    }

    /// As in trace-cmd this is about the top buffer, unless only instances have events.
    fn write_cpus(
        &self,
        trace: &Trace,
        shows_nanoseconds: bool,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        writeln!(out, "List of CPUs in {} with data:", remarks::name(trace))?;
        let spans = trace.cpu_spans();
        for span in spans
            .iter()
            .filter(|span| span.buffer().name() == spans[0].buffer().name())
        {
            write!(out, "  {}", span.cpu() as i32)?;
            for (is_wanted, label, time) in [
                (self.first_event, "First", span.first()),
                (self.last_event, "Last", span.last()),
            ] {
                let clock = span.buffer().clock();
                if is_wanted && clock.is_nanoseconds() && shows_nanoseconds {
                    write!(out, "\t{label} event:{:>15}", clock.format_time(time))?;
                } else if is_wanted && clock.is_nanoseconds() {
                    let microseconds = time.saturating_add(500) / 1000;
                    write!(
                        out,
                        "\t{label} event:{:5}.{:06}",
                        microseconds / 1_000_000,
                        microseconds % 1_000_000
                    )?;
                } else if is_wanted {
                    write!(out, "\t{label} event:{time:12}")?;
                }
            }
            writeln!(out)?;
        }
        Ok(())
    }

    fn write_formats(&self, trace: &Trace, out: &mut dyn Write) -> Outcome {
        let mut formats = Vec::from_iter(trace.formats());
        formats.sort_by_key(|format| (format.system(), format.name()));
        if self.event_names {
            for format in &formats {
                write_lines(
                    format!("{}:{}", format.system(), format.name()).as_bytes(),
                    out,
                )?;
            }
        }
        if let Some(regex) = &self.event {
            let filter = finding(regex, trace.formats())?;
            formats.retain(|format| filter.concerns(format));
        } else if !self.events {
            return Ok(());
        }
        for system in formats.chunk_by(|a, b| a.system() == b.system()) {
            write_lines(format!("system: {}", system[0].system()).as_bytes(), out)?;
            for format in system {
                write_lines(format.text(), out)?;
                writeln!(out)?;
            }
        }
        Ok(())
    }
}

fn write_statistics(trace: &Trace, out: &mut dyn Write) -> io::Result<()> {
    let all = trace.metadata().cpu_stats();
    writeln!(
        out,
        "\nKernel buffer statistics:{}\n",
        if all.is_empty() { " not recorded" } else { "" }
    )?;
    for buffer in all.chunk_by(|a, b| a.buffer() == b.buffer()) {
        if !buffer[0].buffer().is_empty() {
            writeln!(
                out,
                "Buffer: {}\n",
                printable(buffer[0].buffer().as_bytes())
            )?;
        }
        for stats in buffer {
            write_lines(stats.text().trim_end().as_bytes(), out)?;
            writeln!(out)?;
        }
    }
    Ok(())
}
