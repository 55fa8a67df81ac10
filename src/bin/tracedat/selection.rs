//! The arguments that say which events to take.

use std::ops::RangeInclusive;

use clap::Args;
use tracedat::{EventFlags, Scan, Timeline};

use crate::places::{input_before, places_of};
use crate::{Failure, Outcome, remarks};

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
    /// Only the tasks with these names. Of events, also those that have them as `pid` or `next_pid`
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    comm: Vec<String>,
    /// Only these threads, such as 1,42
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pid: Vec<i32>,
    /// Only these CPUs, such as 0,2-3
    #[arg(long, value_name = "LIST", value_parser = cpu_list)]
    cpu: Vec<CpuList>,
    /// Only this buffer instance; '' or 'top' is the top buffer. Can be repeated
    #[arg(long, value_name = "NAME")]
    buffer: Vec<String>,
    /// Start at this time, as the report prints it; +0.1 or +100ms counts from the first event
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

impl Selection {
    /// The scan that the selection is to be applied to, and the selection in the library's terms.
    pub(crate) fn resolve<'t>(
        &self,
        mut scan: Scan<'t>,
    ) -> Outcome<(Scan<'t>, tracedat::Selection)> {
        let mut unwanted = EventFlags::empty();
        unwanted.set(EventFlags::HARDIRQ, self.no_hardirq);
        unwanted.set(EventFlags::SOFTIRQ, self.no_softirq);
        let mut selection = tracedat::Selection::new()
            .task_names(&self.comm)
            .without_flags(unwanted);
        if !self.buffer.is_empty() {
            selection = selection.buffers(&self.buffer);
        }
        if let Some(cpus) = self.cpus(&scan)? {
            selection = selection.cpus(cpus);
        }
        // Times are on the clock of the selected buffers.
        let times = self.times(&selection.in_buffers(scan.clone())?)?;
        selection = selection.time_range(times);
        if !self.pid.is_empty() {
            selection = selection.pids(self.pid.iter().copied());
        }
        for (text, is_excluded, file) in self.filters()? {
            selection = match is_excluded {
                true => selection.exclude(text, file),
                false => selection.filter(text, file),
            };
        }
        if self.no_search {
            scan = scan.without_search();
        }
        Ok((scan, selection))
    }

    pub(crate) fn apply<'t>(&self, scan: Scan<'t>) -> Outcome<Scan<'t>> {
        let (scan, selection) = self.resolve(scan)?;
        Ok(selection.scan(scan)?)
    }

    pub(crate) fn timeline<'t>(&self, scan: Scan<'t>) -> Outcome<Timeline<'t>> {
        let (scan, selection) = self.resolve(scan)?;
        Ok(selection.timeline(scan)?)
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

    fn cpus(&self, scan: &Scan<'_>) -> Outcome<Option<Vec<u32>>> {
        // A live text does not know its CPUs yet, and has room for all.
        let buffers = scan.traces().iter().flat_map(|trace| trace.buffers());
        let room = buffers
            .filter(|_| scan.is_live())
            .map(|buffer| buffer.cpus().len() as u32);
        let count = room.fold(scan.cpu_count(), u32::max);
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

    fn times(&self, scan: &Scan<'_>) -> Outcome<RangeInclusive<u64>> {
        let parse_or = |text: &Option<String>, default| match text {
            Some(text) => scan.parse_time(text),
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
}
