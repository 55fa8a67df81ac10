//! `info` and `check`.

use std::collections::HashMap;
use std::path::PathBuf;

use clap::Args;
use tracedat::{Buffer, CpuSurvey, DamageLog, RenderStatus, Survey, Trace};

use crate::Outcome;
use crate::input::Reading;
use crate::table::{Table, print_line};

#[derive(Args)]
pub(crate) struct Info {
    /// The trace; - is standard input
    #[arg(default_value = "trace.dat")]
    file: PathBuf,
    /// List every format, and whether it renders as the kernel would print it
    #[arg(long)]
    formats: bool,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Args)]
pub(crate) struct Check {
    /// The trace; - is standard input
    #[arg(default_value = "trace.dat")]
    file: PathBuf,
    #[command(flatten)]
    reading: Reading,
}

fn title(buffer: &Buffer) -> &str {
    if buffer.is_top() {
        "top"
    } else {
        buffer.name()
    }
}

fn losses(cpus: &[CpuSurvey<'_>]) -> String {
    let events = cpus
        .iter()
        .map(CpuSurvey::lost_events)
        .fold(0, u64::saturating_add);
    match cpus.iter().map(CpuSurvey::gaps).sum::<u64>() {
        0 => "none".to_owned(),
        gaps => format!("{gaps} gap(s), at least {} event(s)", events.max(gaps)),
    }
}

impl Info {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        self.reading
            .with_scan(std::slice::from_ref(&self.file), damage, |scan| {
                let trace = scan.traces()[0];
                if self.formats {
                    return print_formats(trace);
                }
                let survey = scan.survey()?;
                print_overview(trace, &survey)?;
                print_cpus(trace, &survey)?;
                let mut table = Table::new(1, &["event", "count"]);
                survey
                    .formats()
                    .iter()
                    .for_each(|(format, count)| table.add([format.to_string(), count.to_string()]));
                print_line("")?;
                Ok(table.print()?)
            })
    }
}

fn print_overview(trace: &Trace, survey: &Survey<'_>) -> Outcome {
    let (metadata, abi) = (trace.metadata(), trace.abi());
    let mut table = Table::new(2, &[]);
    let mut add = |label: &str, value: Option<String>| {
        table.add([label, value.as_deref().unwrap_or("not recorded")])
    };
    match trace.file_version() {
        Some(version) => {
            let order = if abi.is_big_endian() { "big" } else { "little" };
            let machine = metadata
                .uname()
                .map(|uname| format!("{}, ", uname.machine()))
                .unwrap_or_default();
            add("version", Some(version.to_string()));
            add(
                "kernel",
                metadata.uname().map(|uname| {
                    format!("{} {} on {}", uname.system(), uname.release(), uname.host())
                }),
            );
            add(
                "architecture",
                Some(format!(
                    "{machine}{}-bit, {order}-endian",
                    8 * abi.long_size()
                )),
            );
            add("recorder", metadata.recorder_version().map(str::to_owned));
            add(
                "compression",
                Some(
                    trace
                        .compression()
                        .map_or("none".to_owned(), |codec| codec.to_string()),
                ),
            );
        }
        None => add("version", Some("text trace".to_owned())),
    }
    let clock = |clock: &tracedat::Clock| {
        format!(
            "{clock} ({}nanoseconds)",
            if clock.is_nanoseconds() { "" } else { "not " }
        )
    };
    add("clock", Some(clock(trace.clock())));
    add("CPUs", Some(trace.cpu_count().to_string()));
    for buffer in trace.buffers() {
        let contents = match buffer.latency_text() {
            Some(text) => format!("{} bytes of latency text", text.len()),
            None if trace.file_version().is_none() => {
                format!("{} CPU(s) with data", buffer.cpus().len())
            }
            None => format!(
                "{} CPU(s) with data, pages of {} bytes",
                buffer.cpus().len(),
                buffer.page_size()
            ),
        };
        add(
            "buffer",
            Some(format!(
                "{}: {contents}, clock {}",
                title(buffer),
                buffer.clock()
            )),
        );
    }
    metadata.guests().iter().for_each(|guest| {
        add(
            "guest",
            Some(format!(
                "{} (trace id {:#x})",
                guest.name(),
                guest.trace_id()
            )),
        )
    });
    for (label, span) in [("span", trace.span()), ("all CPUs", trace.common_span())] {
        let time = |time| trace.clock().format_time(time);
        add(
            label,
            Some(span.map_or("none".to_owned(), |span| {
                format!("{} to {}", time(*span.start()), time(*span.end()))
            })),
        );
    }
    add("events", Some(survey.events().to_string()));
    add("losses", Some(losses(survey.cpus())));
    Ok(table.print()?)
}

fn print_cpus(trace: &Trace, survey: &Survey<'_>) -> Outcome {
    let spans: HashMap<_, _> = trace
        .cpu_spans()
        .into_iter()
        .map(|span| ((span.buffer().name(), span.cpu()), span))
        .collect();
    let mut table = Table::new(
        1,
        &["buffer", "CPU", "first", "last", "events", "gaps", "lost"],
    );
    for cpu in survey.cpus() {
        let span = spans.get(&(cpu.buffer().name(), cpu.cpu()));
        let time = |time: Option<u64>| {
            time.map_or("-".to_owned(), |time| {
                cpu.buffer().clock().format_time(time)
            })
        };
        let start = [
            title(cpu.buffer()).to_owned(),
            cpu.cpu().to_string(),
            time(span.map(|s| s.first())),
            time(span.map(|s| s.last())),
        ];
        table.add(
            start.into_iter().chain(
                [cpu.events(), cpu.gaps(), cpu.lost_events()].map(|count| count.to_string()),
            ),
        );
    }
    print_line("")?;
    Ok(table.print()?)
}

fn print_formats(trace: &Trace) -> Outcome {
    let mut table = Table::new(3, &["id", "event", "rendering"]);
    let (mut exact, mut unparsed) = (0, 0);
    for format in trace.formats() {
        let status = trace.render_status(format);
        exact += usize::from(*status == RenderStatus::Exact);
        unparsed += usize::from(matches!(status, RenderStatus::Fields(_)));
        table.add([
            format.id().to_string(),
            format.to_string(),
            status.to_string(),
        ]);
    }
    table.print()?;
    let total = trace.formats().len();
    Ok(print_line(format!(
        "{total} formats: {exact} exact, {} partial, {unparsed} fields only",
        total - exact - unparsed
    ))?)
}

impl Check {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        self.reading
            .with_scan(std::slice::from_ref(&self.file), damage, |scan| {
                let (trace, survey) = (scan.traces()[0], scan.survey()?);
                let metadata_damage = trace.check_metadata();
                // The others are logged after every command.
                metadata_damage
                    .iter()
                    .skip(trace.metadata_damage().len())
                    .for_each(|error| damage.add(error.clone()));
                print_line(format!(
                    "{} events; losses: {}",
                    survey.events(),
                    losses(survey.cpus())
                ))?;
                for cpu in survey.cpus() {
                    let place = format!("{} buffer, CPU {}", title(cpu.buffer()), cpu.cpu());
                    if cpu.gaps() > 0 {
                        print_line(format!(
                            "{place}: lost events: {}",
                            losses(std::slice::from_ref(cpu))
                        ))?;
                    }
                    if cpu.backward_steps() > 0 {
                        print_line(format!(
                            "{place}: time goes backwards {} time(s)",
                            cpu.backward_steps()
                        ))?;
                    }
                }
                for format in trace.formats() {
                    if let RenderStatus::Fields(reason) = trace.render_status(format) {
                        print_line(format!("{format}: {reason}"))?;
                    }
                }
                if let Some((count, first)) = survey.unreadable_events() {
                    print_line(format!(
                        "{count} event(s) have no format or are too short for it"
                    ))?;
                    damage.add(first.clone());
                }
                Ok(print_line(
                    if damage.count() + metadata_damage.len() == 0 {
                        "no damage"
                    } else {
                        "damaged"
                    },
                )?)
            })
    }
}
