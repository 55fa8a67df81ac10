//! Which events to read, and the ways to read them.

mod batches;
mod copies;
mod damage;
mod derived;
mod events;
mod fold;
#[cfg(feature = "export")]
mod parts;
mod pending;
mod run;
mod slices;
mod split;
mod start;
mod survey;
#[cfg(feature = "serde")]
mod workers;

use std::collections::HashSet;
use std::fmt;
use std::ops::{RangeBounds, RangeInclusive};
use std::sync::Arc;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::executor::MOST_THREADS;
use crate::base::limits::Limits;
use crate::base::range::inclusive;
use crate::format::description::FormatId;
use crate::read::event::Event;
use crate::stream::batch::CancelTest;

use crate::format::{Format, find_format};
use crate::input::{Buffer, Clock};
use crate::read::filter::Filter;
use crate::read::trace::Trace;
use crate::stream::batch::{Criteria, Position, PositionRange, StackRecords, Stream};
pub use batches::{Batches, EventBatch};
pub use damage::DamageLog;

pub use derived::{Derivation, Deriver, ScanPart};
pub use events::Events;
pub use fold::Analysis;
#[cfg(feature = "export")]
pub(crate) use parts::WorkersPart;
pub(crate) use pending::PendingGaps;
pub use slices::Slice;
pub(crate) use slices::{Purpose, Slicer};
pub use survey::{CpuSurvey, Survey};
#[cfg(feature = "serde")]
pub use workers::{Packing, Workers};

/// Says which events to read, and how. Each call narrows the scan further, and all of it is applied per CPU before
/// the merge, so what is left out costs little.
///
/// ```
/// # let trace = tracedat::Trace::open("testdata/sched.dat")?;
/// let switch = trace.format("sched_switch")?;
/// let start = *trace.span().unwrap().start();
/// let scan = trace.scan().formats([switch]).cpus([0]).time_range(start..start + 50_000_000);
/// println!("{} switches on CPU 0 in the first 50 ms", scan.events().count());
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Scan<'t> {
    traces: Vec<&'t Trace>,
    /// In the order that breaks ties.
    streams: Vec<ChosenStream<'t>>,
    criteria: Criteria,
    tests: Vec<Arc<EventTest>>,
    is_reversed: bool,
    /// Set only if some CPU has events in several of its buffers.
    drops_copies: bool,
    threads: usize,
    slice_size: Option<usize>,
    learns_names: bool,
    searches: bool,
    tells_pauses: bool,
    damage_log: Option<&'t DamageLog>,
    is_cancelled: Option<Arc<CancelTest>>,
    derivation: Option<DerivedFrom<'t>>,
    /// Set if it comes from splitting another scan.
    part: Option<ScanPart>,
    #[cfg(feature = "serde")]
    sharing: workers::Sharing,
}

type EventTest = dyn Fn(&Event<'_>) -> bool + Send + Sync;

#[derive(Clone, Copy)]
struct ChosenStream<'t> {
    /// A position in the scan's traces.
    trace: usize,
    /// A position in that trace's streams.
    index: usize,
    stream: &'t Stream,
    buffer: &'t Buffer,
}

/// Where the events of a scan come from that are computed from another's.
#[derive(Clone)]
struct DerivedFrom<'t> {
    source: Box<Scan<'t>>,
    recipe: &'t dyn Derivation,
    /// Whether the source's events are yielded too.
    keeps_sources: bool,
}

/// Keeps what is in both.
fn narrow<T: Ord>(chosen: &mut Option<Vec<T>>, wanted: impl IntoIterator<Item = T>) {
    let is_allowed = |item: &T| {
        chosen
            .as_ref()
            .is_none_or(|chosen| chosen.binary_search(item).is_ok())
    };
    let mut both: Vec<_> = wanted.into_iter().filter(is_allowed).collect();
    both.sort_unstable();
    *chosen = Some(both);
}

impl<'t> Scan<'t> {
    /// Puts several files on one timeline, such as a host and its guests.
    /// [`Event::trace`](crate::Event::trace) tells them apart.
    pub fn across(traces: impl IntoIterator<Item = &'t Trace>) -> Scan<'t> {
        let traces: Vec<_> = traces.into_iter().collect();
        let mut streams = Vec::new();
        for (position, trace) in traces.iter().enumerate() {
            for (index, stream) in trace.recording().streams.iter().enumerate() {
                streams.push(ChosenStream {
                    trace: position,
                    index,
                    stream,
                    buffer: &trace.buffers()[stream.buffer],
                });
            }
        }
        streams.sort_by_key(|chosen| !chosen.buffer.is_top());
        Scan {
            traces,
            streams,
            criteria: Criteria::everything(),
            tests: Vec::new(),
            is_reversed: false,
            drops_copies: false,
            threads: 1,
            slice_size: None,
            learns_names: false,
            searches: true,
            tells_pauses: false,
            damage_log: None,
            is_cancelled: None,
            derivation: None,
            part: None,
            #[cfg(feature = "serde")]
            sharing: workers::Sharing::default(),
        }
    }

    /// The traces that it reads.
    pub fn traces(&self) -> &[&'t Trace] {
        &self.traces
    }

    /// The position of a trace among those that it reads, which tables have as `file`.
    pub fn file_of(&self, trace: &Trace) -> Option<usize> {
        let mut traces = self.traces.iter();
        traces.position(|&other| std::ptr::eq(other, trace))
    }

    /// The formats of its traces and of its synthetic events, whether or not they are selected.
    pub fn known_formats(&self) -> Vec<&'t Format> {
        let Some(derivation) = &self.derivation else {
            return self
                .traces
                .iter()
                .flat_map(|trace| trace.recording().catalog.all())
                .collect();
        };
        let mut formats = derivation.source.known_formats();
        formats.push(derivation.recipe.format());
        formats
    }

    /// The [known](Self::known_formats) format called `name` or `system/name`. Of
    /// [namesakes](Self::namesakes) it gives the first.
    pub fn format(&self, name: &str) -> Result<&'t Format> {
        find_format(self.known_formats().iter().copied(), name)
    }

    /// The formats whose events it can yield, or `None` if it does not choose by format. Stack
    /// records that only follow a selected event are not among them.
    pub fn selected_formats(&self) -> Option<Vec<&'t Format>> {
        let mut formats = match &self.derivation {
            None if self.criteria.formats.is_none() && self.criteria.included.is_empty() => {
                return None;
            }
            None => self.known_formats(),
            Some(DerivedFrom {
                source,
                recipe,
                keeps_sources,
            }) => {
                let mut formats = Vec::new();
                if *keeps_sources {
                    formats = source
                        .selected_formats()
                        .unwrap_or_else(|| source.known_formats());
                }
                formats.push(recipe.format());
                formats
            }
        };
        formats.retain(|format| self.criteria.may_select(format));
        Some(formats)
    }

    /// The most CPUs that any of its traces' machines had.
    pub fn cpu_count(&self) -> u32 {
        self.traces
            .iter()
            .map(|trace| trace.cpu_count())
            .max()
            .unwrap_or(0)
    }

    /// The clock of the first selected buffer that has data.
    pub fn clock(&self) -> &'t Clock {
        match (self.streams.first(), self.traces.first()) {
            (Some(chosen), _) => chosen.buffer.clock(),
            (None, Some(trace)) => trace.clock(),
            (None, None) => Clock::fallback(),
        }
    }

    /// The formats of its traces that have the system and name of `format`, and `format` itself. Each
    /// trace has its own, and so does each set of contexts in a CTF trace. Their fields may differ, and
    /// a [`Field`](crate::Field) handle is good for only one of them.
    pub fn namesakes(&self, format: &'t Format) -> Vec<&'t Format> {
        self.namesakes_of_all(vec![format])
    }

    fn namesakes_of_all<'f>(&self, mut formats: Vec<&'f Format>) -> Vec<&'f Format>
    where
        't: 'f,
    {
        let names: HashSet<_> = formats.iter().map(|&format| format.full_name()).collect();
        let catalogs = self
            .traces
            .iter()
            .map(|trace| trace.recording().catalog.all());
        let mut found: Vec<&'f Format> = catalogs.flatten().collect();
        found.retain(|format| names.contains(&format.full_name()));
        let ids: HashSet<_> = found.iter().map(|format| format.unique_id()).collect();
        formats.retain(|format| !ids.contains(&format.unique_id()));
        found.append(&mut formats);
        found
    }

    /// Parses a time as its [clock](Clock::parse_time) does. With a `+` before it, it counts from the
    /// scan's first event.
    pub fn parse_time(&self, text: &str) -> Result<u64> {
        let Some(offset) = text.strip_prefix('+') else {
            return self.clock().parse_time(text);
        };
        let first = self.span().map_or(0, |span| *span.start());
        Ok(first.saturating_add(self.clock().parse_time(offset)?))
    }

    /// Only events of these formats, and of their [namesakes](Self::namesakes).
    pub fn formats<'f>(mut self, formats: impl IntoIterator<Item = &'f Format>) -> Scan<'t> {
        let mut formats = Vec::from_iter(formats);
        // The kernel may have recorded a synthetic event of the same name as one that is made here.
        if self.derivation.is_none() {
            formats = self.namesakes_of_all(formats);
        }
        let keys = formats.iter().map(|format| format.unique_id());
        narrow(&mut self.criteria.formats, keys);
        self
    }

    /// Only events of the formats with these ids.
    pub fn format_ids(mut self, ids: impl IntoIterator<Item = FormatId>) -> Scan<'t> {
        narrow(&mut self.criteria.formats, ids);
        self
    }

    /// Only the events that happened while one of these threads was running: those with one of them as [`Event::pid`](crate::Event::pid).
    pub fn pids(mut self, pids: impl IntoIterator<Item = i32>) -> Scan<'t> {
        narrow(&mut self.criteria.pids, pids);
        self
    }

    /// Only these CPUs. The others are not read at all.
    pub fn cpus(mut self, cpus: impl IntoIterator<Item = u32>) -> Scan<'t> {
        let cpus: HashSet<_> = cpus.into_iter().collect();
        self.streams
            .retain(|chosen| cpus.contains(&chosen.stream.cpu));
        self
    }

    /// Only these buffers. The others are not read at all.
    pub fn buffers<'b>(mut self, buffers: impl IntoIterator<Item = &'b Buffer>) -> Scan<'t> {
        let buffers: Vec<_> = buffers.into_iter().collect();
        self.streams.retain(|chosen| {
            buffers
                .iter()
                .any(|&buffer| std::ptr::eq(buffer, chosen.buffer))
        });
        self
    }

    /// Only events whose corrected time is in `range`, and the gaps that overlap it.
    ///
    /// The range is found by a search, which checks that time rises at each stream's ends, at samples
    /// between them, and around the range. Where it does not, the whole stream is read. A clock that
    /// steps back and catches up between two samples is not noticed; see
    /// [`without_search`](Self::without_search).
    pub fn time_range(mut self, range: impl RangeBounds<u64>) -> Scan<'t> {
        let (first, last) = inclusive(range).into_inner();
        self.criteria.times =
            first.max(*self.criteria.times.start())..=last.min(*self.criteria.times.end());
        self
    }

    /// Only events whose [position](Event::position) is in `range`, and the gaps that overlap their
    /// times. It is searched for as a [time range](Self::time_range) is.
    ///
    /// ```
    /// # let trace = tracedat::Trace::open("testdata/sched.dat")?;
    /// let here = trace.events().nth(100).unwrap()?.position();
    /// let before = trace.scan().position_range(..here).reversed().events().next().unwrap()?;
    /// assert_eq!(before.position(), trace.events().nth(99).unwrap()?.position());
    /// # Ok::<(), tracedat::Error>(())
    /// ```
    pub fn position_range(mut self, range: impl RangeBounds<Position>) -> Scan<'t> {
        self.criteria.positions.push(PositionRange::new(range));
        self
    }

    /// Turns the order of [`events`](Self::events) around: exactly the same events, the last first.
    /// Gaps are told as they are met, so a gap [begins](Event::losses_begun) at its later end.
    ///
    /// Where the search that [`time_range`](Self::time_range) describes finds that a clock steps back,
    /// that CPU is first read forwards. Synthetic events are all computed and kept before the first.
    pub fn reversed(mut self) -> Scan<'t> {
        self.is_reversed = !self.is_reversed;
        self
    }

    /// The same scan in time order, whether or not it was [reversed](Self::reversed).
    pub fn forwards(mut self) -> Scan<'t> {
        self.is_reversed = false;
        self
    }

    /// Reads every block instead of searching for a [time range](Self::time_range). That takes as
    /// long as a full scan, and is right whatever the clock did.
    pub fn without_search(mut self) -> Scan<'t> {
        self.searches = false;
        self
    }

    /// Only events that pass a [`Filter`], which is compiled for this scan. Stack records become
    /// [call chains](Self::call_chains), unless the filter names them.
    ///
    /// ```
    /// # let trace = tracedat::Trace::open("testdata/syscalls.dat")?;
    /// for event in trace.scan().select("syscalls/sys_exit_*: ret < 0")? {
    ///     println!("{}", event?);
    /// }
    /// # Ok::<(), tracedat::Error>(())
    /// ```
    pub fn select(mut self, filter: &str) -> Result<Scan<'t>> {
        let filter = Filter::for_formats(self.known_formats(), filter)?;
        if !filter.names_stacks() {
            self = self.call_chains();
        }
        Ok(self.filter(&filter))
    }

    /// Only events that pass `filter`, and as in trace-cmd the stack records that follow them. See
    /// [`Filter::any`] for alternatives.
    pub fn filter(mut self, filter: &Filter) -> Scan<'t> {
        self.learns_names |= filter.needs_task_names();
        self.criteria.included.push(filter.predicate());
        self
    }

    /// Only events for which `test` is true. It runs after all other selection and before the merge, so
    /// it sees call chains but not losses, and may see events out of order or more than once.
    ///
    /// ```
    /// # let trace = tracedat::Trace::open("testdata/sched.dat")?;
    /// let switch = trace.format("sched_switch")?;
    /// let (prev, next) = (switch.field("prev_prio")?.id(), switch.field("next_prio")?.id());
    /// let to_more_urgent = trace.scan().formats([switch]).filter_with(move |event| {
    ///     event.int(next).ok() < event.int(prev).ok()
    /// });
    /// # assert!(to_more_urgent.events().count() > 0);
    /// # Ok::<(), tracedat::Error>(())
    /// ```
    pub fn filter_with(
        mut self,
        test: impl Fn(&Event<'_>) -> bool + Send + Sync + 'static,
    ) -> Scan<'t> {
        self.tests.push(Arc::new(test));
        self
    }

    /// Leaves out the events that pass `filter`, whatever else selects them.
    pub fn exclude(mut self, filter: &Filter) -> Scan<'t> {
        self.learns_names |= filter.needs_task_names();
        self.criteria.excluded.push(filter.predicate());
        self
    }

    /// Attaches the kernel and user stack records that follow an event to that event, instead of
    /// yielding them. See [`Event::frames`](crate::Event::frames).
    pub fn call_chains(mut self) -> Scan<'t> {
        self.criteria.stack_records = StackRecords::Attached;
        self
    }

    /// Attaches stack records as [`call_chains`](Self::call_chains) does, and still yields them if
    /// the scan so far would have. See [`Event::is_attached_stack`](crate::Event::is_attached_stack).
    pub fn call_chains_and_records(mut self) -> Scan<'t> {
        let may_yield = |format| self.criteria.may_yield_stack(format);
        if self.criteria.stack_records == StackRecords::Attached
            || !self.known_formats().into_iter().any(may_yield)
        {
            return self.call_chains();
        }
        self.criteria.stack_records = StackRecords::AttachedAndKept;
        self
    }

    /// Names the tasks that the file's table lacks, from the trace's scheduling events. A name does
    /// not depend on what the scan selects. See [`Event::task_name`](crate::Event::task_name).
    pub fn learn_task_names(mut self) -> Scan<'t> {
        self.learns_names = true;
        self
    }

    /// Uses up to `count` threads, the caller's included, for [folds](Self::fold), reports and exports.
    /// An iterator uses them to decode ahead. No result changes. Without this call no thread is started.
    pub fn threads(mut self, count: usize) -> Scan<'t> {
        self.threads = count.clamp(1, MOST_THREADS);
        self
    }

    /// Passes over damage, and notes it in `log` instead of yielding errors. This lets a report, an analysis or an
    /// export save all that is intact.
    pub fn skip_damage(mut self, log: &'t DamageLog) -> Scan<'t> {
        self.damage_log = Some(log);
        self
    }

    /// Ends the scan with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled) once `is_cancelled`
    /// says so, and with it any analysis or export that reads it. It is asked before each block of some
    /// thousand events, whether or not any of them is selected.
    pub fn cancel_if(
        mut self,
        is_cancelled: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Scan<'t> {
        self.set_cancel_test(Arc::new(is_cancelled));
        self
    }

    fn set_cancel_test(&mut self, test: Arc<CancelTest>) {
        if let Some(derivation) = &mut self.derivation {
            derivation.source.set_cancel_test(test.clone());
        }
        self.is_cancelled = Some(test);
    }

    /// The part of its traces' time that the scan covers, or `None` if there is none.
    pub fn span(&self) -> Option<RangeInclusive<u64>> {
        let window = self.criteria.window();
        let spans: Vec<_> = self
            .traces
            .iter()
            .filter_map(|trace| trace.span())
            .collect();
        let first = spans
            .iter()
            .map(RangeInclusive::start)
            .min()?
            .max(window.start());
        let last = spans
            .iter()
            .map(RangeInclusive::end)
            .max()?
            .min(window.end());
        (first <= last).then_some(*first..=*last)
    }

    /// Runs the scan in time order.
    pub fn events(&self) -> Events<'t> {
        match &self.derivation {
            Some(derivation) => self.derived_events(derivation),
            None if self.drops_copies => Events::new(self.ordered_run(), None).without_copies(),
            None => Events::new(self.ordered_run(), None),
        }
    }

    /// The event at a position, as this scan would yield it but for losses. That takes the
    /// decompression of one chunk, unless it is among the last 16 MiB that random access has used.
    /// It is an error if the scan has no such event.
    pub fn event_at(&self, position: Position) -> Result<Event<'t>> {
        self.find_event(position)?.ok_or_else(|| {
            Error::new(
                ErrorKind::NotFound,
                "the scan has no event at this position",
            )
        })
    }

    /// Runs the scan without order between CPUs, which is faster: for counting, histograms and
    /// loading tables. Each batch holds consecutive events of one CPU in one buffer.
    ///
    /// ```
    /// # let trace = tracedat::Trace::open("testdata/sched.dat")?;
    /// let mut idle = 0;
    /// for batch in trace.scan().batches() {
    ///     idle += batch?.events().filter(|event| event.pid() == 0).count();
    /// }
    /// # Ok::<(), tracedat::Error>(())
    /// ```
    pub fn batches(&self) -> Batches<'t> {
        if self.derivation.is_some() || self.drops_copies {
            return Batches::of_events(self.events());
        }
        Batches::new(self.run(self.stretches(), 1, self.threads))
    }

    /// Whether what it yields of one stream does not depend on the others.
    fn has_independent_streams(&self) -> bool {
        self.derivation.is_none() && !self.drops_copies && !self.is_live()
    }

    /// Whether it reads a [live](Trace::is_live) trace.
    pub fn is_live(&self) -> bool {
        self.traces.iter().any(|trace| trace.is_live())
    }

    /// Makes a live scan yield a [pause](Error::pause) before it waits, so that output can be flushed.
    pub(crate) fn with_pauses(self) -> Scan<'t> {
        Scan {
            tells_pauses: true,
            ..self
        }
    }

    /// Whether it leaves no event of its traces out.
    #[cfg(feature = "export")]
    pub(crate) fn is_whole(&self) -> bool {
        let stream_count: usize = self
            .traces
            .iter()
            .map(|trace| trace.recording().streams.len())
            .sum();
        self.criteria.is_everything()
            && self.criteria.excluded.is_empty()
            && self.tests.is_empty()
            && self.has_independent_streams()
            && self.streams.len() == stream_count
    }

    /// The events that `recipe` makes of this scan's, each after its source if `keeps_sources` is set.
    /// Selecting from the result leaves the source as it is. This is how a join is built.
    pub fn derive(self, recipe: &'t dyn Derivation, keeps_sources: bool) -> Scan<'t> {
        let source = Box::new(self.clone().forwards());
        Scan {
            criteria: Criteria::everything(),
            tests: Vec::new(),
            derivation: Some(DerivedFrom {
                source,
                recipe,
                keeps_sources,
            }),
            ..self
        }
    }

    /// The threads that [`pids`](Self::pids) has narrowed it to.
    pub fn selected_pids(&self) -> Option<&[i32]> {
        self.criteria.pids.as_deref()
    }

    /// The limits of its first trace.
    pub fn limits(&self) -> Limits {
        self.traces
            .first()
            .map_or_else(Limits::default, |trace| trace.limits())
    }

    /// What [`threads`](Self::threads) has set.
    pub fn thread_count(&self) -> usize {
        self.threads
    }
}

impl<'t> IntoIterator for Scan<'t> {
    type Item = <Events<'t> as Iterator>::Item;
    type IntoIter = Events<'t>;

    fn into_iter(self) -> Events<'t> {
        self.events()
    }
}

impl<'t> From<&'t Trace> for Scan<'t> {
    fn from(trace: &'t Trace) -> Scan<'t> {
        trace.scan()
    }
}

impl<'t> From<&Scan<'t>> for Scan<'t> {
    fn from(scan: &Scan<'t>) -> Scan<'t> {
        scan.clone()
    }
}

impl fmt::Debug for Scan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scan")
            .field("traces", &self.traces)
            .field("times", &self.criteria.times)
            .finish_non_exhaustive()
    }
}
