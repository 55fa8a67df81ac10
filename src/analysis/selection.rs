//! Which part of some traces a question is about.

use std::collections::HashSet;
use std::ops::{RangeBounds, RangeInclusive};

use super::machines::Machines;
use super::power::PowerStates;
use super::scope::Scope;
use super::timeline::Timeline;
use crate::base::faults::invalid;
use crate::base::range::inclusive;
use crate::{Buffer, Error, EventFlags, Filter, Result, Scan, Trace};

/// A filter's length is limited.
const PIDS_PER_FILTER: usize = 500;

/// The same options for every analysis, by name and not bound to a trace. The command line and Python
/// both select with this.
///
/// Most analyses get a scan of just the selected events. Those that follow states must see more than they
/// are asked about, and have their results narrowed instead.
///
/// ```
/// use tracedat::{Selection, Trace};
///
/// let trace = Trace::open("testdata/sched.dat")?;
/// let selection = Selection::new().task_names(["hackbench"]).cpus([0]);
/// assert!(selection.scan(&trace)?.events().count() > 0);
/// for summary in selection.timeline(&trace)?.summarize()? {
///     assert_eq!(summary.task().name(), "hackbench");
/// }
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Selection {
    buffers: Option<Vec<String>>,
    cpus: Option<Vec<u32>>,
    times: Option<RangeInclusive<u64>>,
    pids: Option<Vec<i32>>,
    task_names: Vec<String>,
    filters: Vec<FilterText>,
    selected: Option<String>,
    unwanted_flags: Option<EventFlags>,
}

#[derive(Clone, Debug)]
struct FilterText {
    text: String,
    excludes: bool,
    file: Option<usize>,
}

impl Selection {
    /// Everything.
    pub fn new() -> Selection {
        Selection::default()
    }

    /// Only the buffers with these names. The top buffer is `""`, or `top` if no instance is called so.
    pub fn buffers(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Selection {
        self.buffers = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Only these CPUs.
    pub fn cpus(mut self, cpus: impl IntoIterator<Item = u32>) -> Selection {
        self.cpus = Some(Vec::from_iter(cpus));
        self
    }

    /// Only this range of time.
    pub fn time_range(mut self, range: impl RangeBounds<u64>) -> Selection {
        self.times = Some(inclusive(range));
        self
    }

    /// Only these threads.
    pub fn pids(mut self, pids: impl IntoIterator<Item = i32>) -> Selection {
        self.pids = Some(Vec::from_iter(pids));
        self
    }

    /// Only the threads whose last name is one of these. For a scan this is a [filter](Self::filter), as
    /// in trace-cmd: it passes their events, and those that have them as `pid` or `next_pid`.
    pub fn task_names(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Selection {
        self.task_names = names.into_iter().map(Into::into).collect();
        self
    }

    /// Adds a [`Filter`], of which an event must pass at least one. With a `file` it is for the trace at
    /// that position alone, and a trace that no filter is for stays whole.
    pub fn filter(self, text: &str, file: Option<usize>) -> Selection {
        self.with_filter(text, false, file)
    }

    /// Leaves out the events that pass a filter.
    pub fn exclude(self, text: &str, file: Option<usize>) -> Selection {
        self.with_filter(text, true, file)
    }

    /// Narrows a scan further, as [`Scan::select`] does.
    pub fn select(mut self, filter: &str) -> Selection {
        self.selected = Some(filter.to_owned());
        self
    }

    /// Leaves out the events that have any of these flags, such as those in interrupts.
    pub fn without_flags(mut self, flags: EventFlags) -> Selection {
        self.unwanted_flags = Some(flags).filter(|flags| !flags.is_empty());
        self
    }

    /// The selected events.
    pub fn scan<'t>(&self, source: impl Into<Scan<'t>>) -> Result<Scan<'t>> {
        let mut scan = self.in_buffers(source.into())?.time_range(self.times());
        if let Some(cpus) = &self.cpus {
            scan = scan.cpus(cpus.iter().copied());
        }
        if let Some(pids) = &self.pids {
            scan = scan.pids(pids.iter().copied());
        }
        if let Some(filter) = &self.selected {
            scan = scan.select(filter)?;
        }
        if let Some(unwanted) = self.unwanted_flags {
            scan = scan.filter_with(move |event| !event.flags().intersects(unwanted));
        }
        self.filtered(scan)
    }

    /// The timeline of the selected tasks, CPUs and times. It is an error if there is a filter.
    pub fn timeline<'t>(&self, source: impl Into<Scan<'t>>) -> Result<Timeline<'t>> {
        self.require_every_event()?;
        self.unfiltered_timeline(source.into())
    }

    pub(super) fn require_every_event(&self) -> Result<()> {
        if self.has_filters() {
            return Err(invalid(
                "this needs every scheduling event; select by task, CPU and time instead",
            ));
        }
        Ok(())
    }

    pub(super) fn scope<'t>(&self, source: &Scan<'t>) -> Result<Scope<'t>> {
        let timeline = self.unfiltered_timeline(source.clone())?;
        let (included, excluded) = self.bind_filters(source, None)?;
        let selected = self.selected.as_ref();
        let selected = selected.map(|text| Filter::for_formats(source.known_formats(), text));
        Ok(Scope {
            timeline,
            included: included.into_iter().chain(selected.transpose()?).collect(),
            excluded,
            takes_all_events: !self.has_filters()
                && self.cpus.is_none()
                && self.times() == (0..=u64::MAX),
            unwanted_flags: self.unwanted_flags.unwrap_or(EventFlags::empty()),
        })
    }

    fn unfiltered_timeline<'t>(&self, source: Scan<'t>) -> Result<Timeline<'t>> {
        let mut timeline = Timeline::new(self.in_buffers(source)?).time_range(self.times());
        if !self.task_names.is_empty() {
            timeline.tasks = Some(self.named_tasks(&timeline)?);
        }
        if let Some(cpus) = &self.cpus {
            timeline = timeline.cpus(cpus.iter().copied());
        }
        if let Some(pids) = &self.pids {
            timeline = timeline.pids(pids.iter().copied());
        }
        Ok(timeline)
    }

    /// The power states of the selected CPUs and times. It is an error if tasks are selected too.
    pub(super) fn power_states<'t>(&self, source: impl Into<Scan<'t>>) -> Result<PowerStates<'t>> {
        if self.has_filters() || self.selects_tasks() {
            return Err(invalid(
                "power states belong to no task and need every event; select by CPU and time instead",
            ));
        }
        let states = PowerStates::new(self.in_buffers(source.into())?).time_range(self.times());
        Ok(match &self.cpus {
            Some(cpus) => states.cpus(cpus.iter().copied()),
            None => states,
        })
    }

    fn with_filter(mut self, text: &str, excludes: bool, file: Option<usize>) -> Selection {
        let text = text.to_owned();
        self.filters.push(FilterText {
            text,
            excludes,
            file,
        });
        self
    }

    pub(super) fn selects_tasks(&self) -> bool {
        self.pids.is_some() || !self.task_names.is_empty()
    }

    pub(super) fn times(&self) -> RangeInclusive<u64> {
        self.times.clone().unwrap_or(0..=u64::MAX)
    }

    fn has_filters(&self) -> bool {
        !self.filters.is_empty() || self.selected.is_some() || self.unwanted_flags.is_some()
    }

    /// A scan of all that is in the selected buffers. This is what a join should be given, whose new
    /// events are then selected.
    pub fn in_buffers<'t>(&self, scan: Scan<'t>) -> Result<Scan<'t>> {
        let Some(names) = &self.buffers else {
            return Ok(scan);
        };
        let mut buffers = Vec::new();
        for name in names {
            buffers.extend(find_buffers(scan.traces(), name)?);
        }
        Ok(scan.buffers(buffers))
    }

    fn filtered<'t>(&self, scan: Scan<'t>) -> Result<Scan<'t>> {
        let of_tasks = (!self.task_names.is_empty()).then(|| self.task_filter(&scan));
        let (included, excluded) = self.bind_filters(&scan, of_tasks.transpose()?)?;
        let scan = excluded.iter().fold(scan, Scan::exclude);
        Ok(included.iter().fold(scan, Scan::filter))
    }

    /// The filter that an event must pass, and those that it must not. `of_tasks` is one more that it may pass.
    fn bind_filters(
        &self,
        scan: &Scan<'_>,
        of_tasks: Option<Filter>,
    ) -> Result<(Option<Filter>, Vec<Filter>)> {
        let (mut included, mut excluded) = (Vec::from_iter(of_tasks), Vec::new());
        // The traces of which only what some filter selects is wanted.
        let mut is_filtered = vec![!included.is_empty(); scan.traces().len()];
        for FilterText {
            text,
            excludes,
            file,
        } in &self.filters
        {
            let filter = match file.map(|file| scan.traces().get(file)) {
                Some(Some(trace)) => Filter::new(trace, text)?,
                Some(None) => return Err(invalid("a filter is for a file that is not there")),
                None => Filter::for_formats(scan.known_formats(), text)?,
            };
            if *excludes {
                excluded.push(filter);
                continue;
            }
            included.push(filter);
            match *file {
                Some(file) => is_filtered[file] = true,
                None => is_filtered.fill(true),
            }
        }
        if included.is_empty() {
            return Ok((None, excluded));
        }
        for (trace, is_filtered) in scan.traces().iter().zip(is_filtered) {
            if !is_filtered {
                included.push(Filter::new(trace, "*")?);
            }
        }
        Ok((Some(Filter::any(included)), excluded))
    }

    fn has_name(&self, name: &[u8]) -> bool {
        self.task_names
            .iter()
            .any(|wanted| wanted.as_bytes() == name)
    }

    fn no_such_task(&self) -> Error {
        invalid(format!(
            "no task is called `{}`",
            self.task_names.join("` or `")
        ))
    }

    fn task_filter(&self, scan: &Scan<'_>) -> Result<Filter> {
        let mut filters = Vec::new();
        for trace in scan.traces() {
            let mut fields = vec!["common_pid", "pid", "next_pid"];
            fields.retain(|name| {
                let mut found = trace
                    .formats()
                    .iter()
                    .filter_map(|format| format.find_field(name));
                found.any(|field| field.is_integer())
            });
            let named = trace.task_names().filter(|(_, name)| self.has_name(name));
            for tasks in Vec::from_iter(named).chunks(PIDS_PER_FILTER) {
                let tests_of =
                    |&(pid, _)| fields.iter().map(move |field| format!("{field} == {pid}"));
                let tests = Vec::from_iter(tasks.iter().flat_map(tests_of));
                filters.push(Filter::new(trace, &format!("*: {}", tests.join(" || ")))?);
            }
        }
        if filters.is_empty() {
            return Err(self.no_such_task());
        }
        Ok(Filter::any(filters))
    }

    /// The file's table may lack a task, or have another name for it than the scheduling events do. So
    /// these are read too, in a pass of their own.
    fn named_tasks(&self, timeline: &Timeline<'_>) -> Result<HashSet<(usize, i32)>> {
        // Damage is left for the pass that follows to report.
        // So is a lack of scheduling events, if it matters there.
        let summaries = timeline.ignoring_damage().summarize().unwrap_or_default();
        let tasks = summaries.iter().map(|summary| summary.task());
        let named = tasks.filter(|task| self.has_name(task.name_bytes()));
        let mut tasks = HashSet::from_iter(named.map(|task| (task.file(), task.pid())));
        let machines = Machines::of(timeline.source());
        for trace in timeline.source().traces() {
            let listed = trace.task_names().filter(|(_, name)| self.has_name(name));
            tasks.extend(listed.map(|(pid, _)| (machines.number(trace), pid)));
        }
        if tasks.is_empty() {
            return Err(self.no_such_task());
        }
        Ok(tasks)
    }
}

/// The buffer called `name` in each trace that has one. It is an error if none has.
fn find_buffers<'t>(traces: &[&'t Trace], name: &str) -> Result<Vec<&'t Buffer>> {
    let find = |trace: &&'t Trace| match trace.buffer(name) {
        Err(_) if name == "top" => trace.buffer(""),
        found => found,
    };
    let buffers = Vec::from_iter(traces.iter().flat_map(find));
    match traces.first().map(find) {
        Some(Err(error)) if buffers.is_empty() => Err(error),
        _ => Ok(buffers),
    }
}
