//! The `info` and `check` commands.

use std::collections::HashMap;

use clap::Args;
use tracedat::{
    Buffer, CpuStats, CpuSurvey, DamageLog, RenderStatus, Scan, Survey, Timeline, Trace, TraceKind,
};

use crate::Outcome;
use crate::input::Reading;
use crate::table::{TextTable, print_line};

#[derive(Args)]
pub(crate) struct Info {
    /// List every format, and whether it renders as the kernel would print it
    #[arg(long)]
    formats: bool,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Args)]
pub(crate) struct Check {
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
    let gaps: u64 = cpus.iter().map(CpuSurvey::gaps).sum();
    let damaged_gaps: u64 = cpus.iter().map(CpuSurvey::damaged_gaps).sum();
    let mut parts = Vec::new();
    if gaps > 0 {
        parts.push(format!(
            "{gaps} gap(s), at least {} event(s)",
            events.max(gaps)
        ));
    }
    if damaged_gaps > 0 {
        parts.push(format!("{damaged_gaps} gap(s) from damage"));
    }
    if parts.is_empty() {
        "none".to_owned()
    } else {
        parts.join("; ")
    }
}

/// What the recorder's statistics say was lost, and how.
fn recorders_losses(trace: &Trace) -> Option<String> {
    let sum = |count: fn(&CpuStats) -> u64| {
        trace
            .metadata()
            .cpu_stats()
            .iter()
            .map(count)
            .fold(0, u64::saturating_add)
    };
    (sum(CpuStats::lost_events) > 0).then(|| {
        format!(
            "{} event(s) overwritten, {} dropped by a full buffer, {} in commit overruns",
            sum(CpuStats::overruns),
            sum(CpuStats::dropped_events),
            sum(CpuStats::commit_overruns)
        )
    })
}

/// Says how many switches show that others are missing, if any do.
fn broken_switches(scan: &Scan<'_>, survey: &Survey<'_>) -> Option<String> {
    let by_model = || Some(Timeline::new(scan).coverage().ok()?.broken_switches());
    let count = survey.broken_switches().or_else(by_model)?;
    (count > 0).then(|| {
        format!("{count} switch(es) do not follow from the one before, so some are missing")
    })
}

impl Info {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        self.reading
            .with_each_scan(damage, |scan| self.run_on(scan))
    }

    fn run_on(&self, scan: Scan<'_>) -> Outcome {
        let trace = scan.traces()[0];
        if self.formats {
            return print_formats(trace);
        }
        let survey = scan.survey()?;
        print_overview(&scan, &survey)?;
        print_cpus(trace, &survey)?;
        let mut table = TextTable::new(1, &["event", "count"]);
        for (format, count) in survey.formats() {
            table.add([format.to_string(), count.to_string()]);
        }
        print_line("")?;
        Ok(table.print()?)
    }
}

const MISSING: &str = "not recorded";

fn describe_kernel(trace: &Trace) -> String {
    match trace.metadata().uname() {
        Some(uname) => format!("{} {} on {}", uname.system(), uname.release(), uname.host()),
        None => MISSING.to_owned(),
    }
}

/// Adds the rows that only the header of a trace.dat can fill.
fn add_header_rows(table: &mut TextTable, trace: &Trace) {
    let metadata = trace.metadata();
    let order = if trace.abi().is_big_endian() {
        "big"
    } else {
        "little"
    };
    let abi = format!("{}-bit, {order}-endian", 8 * trace.abi().long_size());
    table.add(["kernel", &describe_kernel(trace)]);
    match metadata.uname() {
        Some(uname) => table.add(["architecture", &format!("{}, {abi}", uname.machine())]),
        None => table.add(["architecture", &abi]),
    }
    table.add(["recorder", metadata.recorder_version().unwrap_or(MISSING)]);
    match trace.compression() {
        Some(codec) => table.add(["compression", &codec.to_string()]),
        None => table.add(["compression", "none"]),
    }
}

fn cpu_name(cpu: u32) -> String {
    match cpu {
        tracedat::Event::UNKNOWN_CPU => "?".to_owned(),
        _ => cpu.to_string(),
    }
}

fn describe_buffer(trace: &Trace, buffer: &Buffer) -> String {
    let cpus = buffer.cpus().len();
    let contents = match buffer.latency_text() {
        Some(text) => format!("{} bytes of latency text", text.len()),
        None if trace.file_version().is_none() => format!("{cpus} CPU(s) with data"),
        None => format!(
            "{cpus} CPU(s) with data, pages of {} bytes",
            buffer.page_size()
        ),
    };
    format!("{}: {contents}, clock {}", title(buffer), buffer.clock())
}

fn print_overview(scan: &Scan<'_>, survey: &Survey<'_>) -> Outcome {
    let trace = scan.traces()[0];
    let mut table = TextTable::new(2, &[]);
    if let Some(version) = trace.file_version() {
        table.add(["version", &version.to_string()]);
        add_header_rows(&mut table, trace);
    } else if trace.kind() == TraceKind::Tracefs {
        table.add(["version", "a copy of tracefs"]);
        add_header_rows(&mut table, trace);
    } else if trace.kind() == TraceKind::Perf {
        table.add(["version", "perf.data"]);
        add_header_rows(&mut table, trace);
    } else if trace.kind() == TraceKind::Ctf {
        table.add(["version", "CTF"]);
        table.add(["kernel", &describe_kernel(trace)]);
    } else {
        table.add(["version", "text trace"]);
    }
    let clock = trace.clock();
    let unit = if clock.is_nanoseconds() {
        "nanoseconds"
    } else {
        "not nanoseconds"
    };
    table.add(["clock", &format!("{clock} ({unit})")]);
    table.add(["CPUs", &trace.cpu_count().to_string()]);
    for buffer in trace.buffers() {
        table.add(["buffer", &describe_buffer(trace, buffer)]);
    }
    for guest in trace.metadata().guests() {
        let text = format!("{} (trace id {:#x})", guest.name(), guest.trace_id());
        table.add(["guest", &text]);
    }
    for (label, span) in [("span", trace.span()), ("all CPUs", trace.common_span())] {
        let time = |time| clock.format_time(time);
        let text = match span {
            Some(span) => format!("{} to {}", time(*span.start()), time(*span.end())),
            None => "none".to_owned(),
        };
        table.add([label, &text]);
    }
    table.add(["events", &survey.events().to_string()]);
    table.add(["losses", &losses(survey.cpus())]);
    if let Some(text) = recorders_losses(trace) {
        table.add(["statistics", &text]);
    }
    if let Some(text) = broken_switches(scan, survey) {
        table.add(["switches", &text]);
    }
    Ok(table.print()?)
}

fn print_cpus(trace: &Trace, survey: &Survey<'_>) -> Outcome {
    let spans: HashMap<_, _> = trace
        .cpu_spans()
        .into_iter()
        .map(|span| ((span.buffer().name(), span.cpu()), span))
        .collect();
    let mut table = TextTable::new(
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
        table.add([
            title(cpu.buffer()).to_owned(),
            cpu_name(cpu.cpu()),
            time(span.map(|span| span.first())),
            time(span.map(|span| span.last())),
            cpu.events().to_string(),
            cpu.gaps().to_string(),
            cpu.lost_events().to_string(),
        ]);
    }
    print_line("")?;
    Ok(table.print()?)
}

fn print_formats(trace: &Trace) -> Outcome {
    let mut table = TextTable::new(3, &["id", "event", "rendering"]);
    let mut exact = 0;
    let mut unparsed = 0;
    for format in trace.formats() {
        let status = trace.render_status(format);
        match status {
            RenderStatus::Exact => exact += 1,
            RenderStatus::Fields(_) => unparsed += 1,
            _ => {}
        }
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
            .with_each_scan(damage, |scan| check(&scan, damage))
    }
}

fn check(scan: &Scan<'_>, damage: &DamageLog) -> Outcome {
    let trace = scan.traces()[0];
    let earlier_damage = damage.count();
    let survey = scan.survey()?;
    let metadata_damage = trace.check_metadata();
    // `with_scan` logs what `Trace::metadata_damage` lists, so add only the rest.
    for error in metadata_damage.iter().skip(trace.metadata_damage().len()) {
        damage.add(error.clone());
    }
    let all_losses = losses(survey.cpus());
    print_line(format!("{} events; losses: {all_losses}", survey.events()))?;
    if let Some(text) = recorders_losses(trace) {
        print_line(format!("the recorder's statistics: {text}"))?;
    }
    if let Some(text) = broken_switches(scan, &survey) {
        print_line(text)?;
    }
    for cpu in survey.cpus() {
        let place = format!(
            "{} buffer, CPU {}",
            title(cpu.buffer()),
            cpu_name(cpu.cpu())
        );
        if cpu.gaps() > 0 || cpu.damaged_gaps() > 0 {
            let lost = losses(std::slice::from_ref(cpu));
            print_line(format!("{place}: lost events: {lost}"))?;
        }
        let steps = cpu.backward_steps();
        if steps > 0 {
            print_line(format!("{place}: time goes backwards {steps} time(s)"))?;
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
    if let Some((count, first)) = trace.skipped_lines() {
        let message = format!(
            "{count} line(s) were not understood and may have held events, the first at line {first}"
        );
        damage.add(tracedat::Error::new(tracedat::ErrorKind::Damaged, message));
    }
    let is_intact = damage.count() == earlier_damage && metadata_damage.is_empty();
    Ok(print_line(if is_intact { "no damage" } else { "damaged" })?)
}
