//! The arguments that say which events to take.

use std::ops::RangeInclusive;

use clap::Args;
use tracedat::{Buffer, EventFlags, Filter, Scan, Timeline, Trace};

use crate::places::{input_before, places_of};
use crate::{Failure, Outcome, remarks};

/// The part of a trace to read.
#[derive(Args)]
#[command(next_help_heading = "Selection")]
pub(crate) struct Window {
    /// Only these CPUs, such as 0,2-3
    #[arg(long, value_name = "LIST", value_parser = cpu_list)]
    cpu: Vec<CpuList>,
    /// Only this buffer instance; '' or 'top' is the top buffer. Can be repeated
    #[arg(long, value_name = "NAME")]
    buffer: Vec<String>,
    /// Start at this time, as the report prints it; +0.1 counts from the first event
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// End at this time, inclusive
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Read the whole file for --from and --to instead of searching it, in case its clock steps
    /// backwards
    #[arg(long, hide_short_help = true)]
    no_search: bool,
}

#[derive(Clone)]
struct CpuList(Vec<RangeInclusive<u32>>);

fn cpu_list(text: &str) -> Result<CpuList, &'static str> {
    text.split([',', ':'])
        .map(cpu_range)
        .collect::<Result<_, _>>()
        .map(CpuList)
}

fn cpu_range(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("expected a CPU or a rising range, as in 0,2-3"),
    }
}

/// With a `+` it counts from the first event.
pub(crate) fn parse_time(text: &str, scan: &Scan<'_>) -> tracedat::Result<u64> {
    let Some(offset) = text.strip_prefix('+') else {
        return scan.clock().parse_time(text);
    };
    let first = scan.span().map_or(0, |span| *span.start());
    Ok(first.saturating_add(scan.clock().parse_time(offset)?))
}

/// The buffer called `name` in each trace that has one. It is an error if none has.
fn find_buffers<'t>(traces: &[&'t Trace], name: &str) -> Outcome<Vec<&'t Buffer>> {
    let mut buffers = Vec::new();
    let mut first_error = None;
    for trace in traces {
        let found = match trace.buffer(name) {
            Err(_) if name == "top" => trace.buffer(""),
            found => found,
        };
        match found {
            Ok(buffer) => buffers.push(buffer),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    if buffers.is_empty()
        && let Some(error) = first_error
    {
        return Err(error.into());
    }
    Ok(buffers)
}

impl Window {
    pub(crate) fn cpus(&self, scan: &Scan<'_>) -> Outcome<Option<Vec<u32>>> {
        let count = scan.cpu_count();
        let ranges = || self.cpu.iter().flat_map(|list| &list.0);
        if let Some(absent) = ranges().find(|range| *range.start() >= count) {
            return Err(Failure::Usage(format!(
                "there is no CPU {}: the trace has {count}, from 0",
                absent.start()
            )));
        }
        if self.cpu.is_empty() {
            return Ok(None);
        }
        let is_selected = |cpu: &u32| ranges().any(|range| range.contains(cpu));
        Ok(Some((0..count).filter(is_selected).collect()))
    }

    /// Applies `--buffer` and `--no-search`, but not the options that select CPUs or times.
    pub(crate) fn buffers<'t>(&self, mut scan: Scan<'t>) -> Outcome<Scan<'t>> {
        if self.no_search {
            scan = scan.without_search();
        }
        let traces = scan.traces();
        let mut buffers = Vec::new();
        for name in &self.buffer {
            buffers.extend(find_buffers(traces, name)?);
        }
        if !buffers.is_empty() {
            scan = scan.buffers(buffers);
        }
        Ok(scan)
    }

    pub(crate) fn times(&self, scan: &Scan<'_>) -> Outcome<RangeInclusive<u64>> {
        let parse_or = |text: &Option<String>, default| match text {
            Some(text) => parse_time(text, scan),
            None => Ok(default),
        };
        let from = parse_or(&self.from, 0)?;
        let to = parse_or(&self.to, u64::MAX)?;
        if from > to {
            return Err(Failure::Usage("--from is later than --to".into()));
        }
        remarks::on_window(scan, &(from..=to));
        Ok(from..=to)
    }

    pub(crate) fn apply<'t>(&self, scan: Scan<'t>) -> Outcome<Scan<'t>> {
        let mut scan = self.buffers(scan)?;
        if let Some(cpus) = self.cpus(&scan)? {
            scan = scan.cpus(cpus);
        }
        let times = self.times(&scan)?;
        Ok(scan.time_range(times))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Selection")]
pub(crate) struct Selection {
    /// Only events that match this filter, such as 'sched_switch: next_pid == 0'. If repeated, an
    /// event must match at least one
    #[arg(short = 'F', long, value_name = "FILTER")]
    filter: Vec<String>,
    /// Exclude the events that match the -F filters after this option, or any -F filter if none
    /// follows it
    #[arg(short = 'v', long)]
    invert: bool,
    /// Exclude the events that match this filter. Can be repeated
    #[arg(short = 'x', long, value_name = "FILTER")]
    exclude: Vec<String>,
    /// Leave out the events in hard interrupts
    #[arg(short = 'I', long, hide_short_help = true)]
    no_hardirq: bool,
    /// Leave out the events in softirqs
    #[arg(short = 'S', long, hide_short_help = true)]
    no_softirq: bool,
    /// As a filter: the events of the tasks with these names, and those that name them as `pid` or
    /// `next_pid`
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        hide_short_help = true
    )]
    comm: Vec<String>,
    #[command(flatten)]
    tasks: Tasks,
}

impl Selection {
    pub(crate) fn apply<'t>(&self, scan: Scan<'t>) -> Outcome<Scan<'t>> {
        let mut scan = self.tasks.window.apply(scan)?;
        let mut included = Vec::new();
        // The traces of which only what some filter selects is wanted.
        let mut is_filtered = vec![false; scan.traces().len()];
        for (text, is_excluded, input) in self.filters()? {
            let filter = match input {
                Some(input) => Filter::new(scan.traces()[input], text)?,
                None => Filter::for_formats(scan.known_formats(), text)?,
            };
            if is_excluded {
                scan = scan.exclude(&filter);
                continue;
            }
            included.push(filter);
            match input {
                Some(input) => is_filtered[input] = true,
                None => is_filtered.fill(true),
            }
        }
        if !self.comm.is_empty() {
            included.push(self.task_filter(&scan)?);
            is_filtered.fill(true);
        }
        if !included.is_empty() {
            for (trace, _) in scan
                .traces()
                .iter()
                .zip(is_filtered)
                .filter(|(_, is_filtered)| !is_filtered)
            {
                included.push(Filter::new(trace, "*")?);
            }
            scan = scan.filter(&Filter::any(included));
        }
        let mut unwanted = EventFlags::empty();
        unwanted.set(EventFlags::HARDIRQ, self.no_hardirq);
        unwanted.set(EventFlags::SOFTIRQ, self.no_softirq);
        if !unwanted.is_empty() {
            scan = scan.filter_with(move |event| !event.flags().intersects(unwanted));
        }
        if !self.tasks.pid.is_empty() {
            scan = scan.pids(self.tasks.pid.iter().copied());
        }
        Ok(scan)
    }

    /// The timeline of the selected tasks, CPUs and times. Filters do not apply to one.
    pub(crate) fn timeline<'t>(&self, scan: Scan<'t>) -> Outcome<Timeline<'t>> {
        if !self.filters()?.is_empty()
            || !self.comm.is_empty()
            || self.no_hardirq
            || self.no_softirq
        {
            return Err(Failure::Usage(
                "this needs every scheduling event; select with --pid, --cpu, --from and --to"
                    .into(),
            ));
        }
        self.tasks.timeline(scan)
    }

    /// Each filter, with whether it excludes, and the position of the one trace that it is for.
    pub(crate) fn filters(&self) -> Outcome<Vec<(&str, bool, Option<usize>)>> {
        let places = places_of("filter");
        // Without a filter after it, -v is for all of them.
        let mut first_inverted = usize::MAX;
        if self.invert {
            let last = *places.last().ok_or(Failure::Usage(
                "-v needs a filter, as in `-v -F sched_switch`".into(),
            ))?;
            first_inverted = places_of("invert")
                .pop()
                .filter(|&invert| invert < last)
                .unwrap_or(0);
        }
        let has_several_inputs = places_of("input").len() > 1;
        let mut filters = Vec::new();
        for (text, place) in self.filter.iter().zip(places) {
            filters.push((
                &text[..],
                place > first_inverted,
                input_before(place).filter(|_| has_several_inputs),
            ));
        }
        filters.extend(self.exclude.iter().map(|text| (&text[..], true, None)));
        Ok(filters)
    }

    fn task_filter(&self, scan: &Scan<'_>) -> Outcome<Filter> {
        let mut filters = Vec::new();
        for trace in scan.traces() {
            let is_named = |name: &[u8]| self.comm.iter().any(|wanted| wanted.as_bytes() == name);
            let has_field = |name: &&str| {
                trace.formats().iter().any(|format| {
                    format
                        .find_field(name)
                        .is_some_and(|field| field.is_integer())
                })
            };
            let fields = Vec::from_iter(
                ["common_pid", "pid", "next_pid"]
                    .into_iter()
                    .filter(has_field),
            );
            let pids = Vec::from_iter(
                trace
                    .task_names()
                    .filter(|(_, name)| is_named(name))
                    .map(|(pid, _)| pid),
            );
            // A filter's length is limited.
            for pids in pids.chunks(500) {
                let tests = pids
                    .iter()
                    .flat_map(|pid| fields.iter().map(move |field| format!("{field} == {pid}")));
                filters.push(Filter::new(
                    trace,
                    &format!("*: {}", Vec::from_iter(tests).join(" || ")),
                )?);
            }
        }
        if filters.is_empty() {
            return Err(Failure::Usage(format!(
                "no task is called `{}`",
                self.comm.join("` or `")
            )));
        }
        Ok(Filter::any(filters))
    }
}

/// The part of a trace to read, and the tasks of interest in it.
#[derive(Args)]
#[command(next_help_heading = "Selection")]
pub(crate) struct Tasks {
    /// Only these threads, such as 1,42
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pid: Vec<i32>,
    #[command(flatten)]
    window: Window,
}

impl Tasks {
    pub(crate) fn timeline<'t>(&self, scan: Scan<'t>) -> Outcome<Timeline<'t>> {
        let scan = self.window.buffers(scan)?;
        let mut timeline = Timeline::new(&scan).time_range(self.window.times(&scan)?);
        if let Some(cpus) = self.window.cpus(&scan)? {
            timeline = timeline.cpus(cpus);
        }
        if !self.pid.is_empty() {
            timeline = timeline.pids(self.pid.iter().copied());
        }
        Ok(timeline)
    }
}
