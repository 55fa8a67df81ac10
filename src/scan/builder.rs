use std::collections::HashSet;
use std::fmt;
use std::ops::{Bound, RangeBounds, RangeInclusive};
use std::sync::Arc;

use super::damage::DamageLog;
use super::derived::{Derivation, Derived};
use super::events::Events;
use super::lane::{Context, Lane};
use super::names::NameLearner;
use super::seek::{Index, Probing};
use super::selection::{Criteria, Predicate, Selection};
use super::supply::{Supply, Unpacking};
use crate::base::limits::{Budget, Limits};
use crate::file::blocks::Blocks;
use crate::file::{Buffer, Clock, Stream};
use crate::format::Format;
use crate::model::Trace;

const MOST_THREADS: usize = 256;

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
    /// Each with its trace's position, in the order that breaks ties.
    streams: Vec<(usize, &'t Stream)>,
    criteria: Criteria,
    threads: usize,
    learns_names: bool,
    keeps_stack_records: bool,
    marks_gaps_at_start: bool,
    damage_log: Option<&'t DamageLog>,
    /// For a derived scan: its source, its recipe, and whether it yields the source's events too.
    derivation: Option<(Box<Scan<'t>>, &'t dyn Derivation, bool)>,
}

impl Trace {
    /// All events of all buffers, in time order.
    pub fn events(&self) -> Events<'_> {
        self.scan().events()
    }

    /// Starts a scan that can be narrowed. A scan of one CPU in one buffer involves no merge.
    pub fn scan(&self) -> Scan<'_> {
        Scan::across([self])
    }
}

pub(crate) fn inclusive(range: impl RangeBounds<u64>) -> RangeInclusive<u64> {
    let first = match range.start_bound() {
        Bound::Included(&time) => Some(time),
        Bound::Excluded(time) => time.checked_add(1),
        Bound::Unbounded => Some(0),
    };
    let last = match range.end_bound() {
        Bound::Included(&time) => Some(time),
        Bound::Excluded(time) => time.checked_sub(1),
        Bound::Unbounded => Some(u64::MAX),
    };
    let (first, last) = first.zip(last).unwrap_or((u64::MAX, 0));
    first..=last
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
    /// Puts several files on one timeline, such as a host and its guests. [`Event::trace`](crate::Event::trace) tells
    /// them apart.
    pub fn across(traces: impl IntoIterator<Item = &'t Trace>) -> Scan<'t> {
        let traces: Vec<_> = traces.into_iter().collect();
        let streams_of = |(index, trace): (usize, &&'t Trace)| {
            trace.file.streams.iter().map(move |stream| (index, stream))
        };
        let mut streams: Vec<_> = traces.iter().enumerate().flat_map(streams_of).collect();
        streams.sort_by_key(|&(index, stream)| !traces[index].buffers()[stream.buffer].is_top());
        Scan {
            traces,
            streams,
            criteria: Criteria::everything(),
            threads: 1,
            learns_names: false,
            keeps_stack_records: false,
            marks_gaps_at_start: false,
            damage_log: None,
            derivation: None,
        }
    }

    /// The traces that it reads.
    pub fn traces(&self) -> &[&'t Trace] {
        &self.traces
    }

    /// The formats of its traces and of its synthetic events, whether or not they are selected.
    pub fn known_formats(&self) -> Vec<&'t Format> {
        match &self.derivation {
            Some((source, derivation, _)) => {
                [source.known_formats(), vec![derivation.format()]].concat()
            }
            None => self
                .traces
                .iter()
                .flat_map(|trace| trace.formats())
                .collect(),
        }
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
        let of_stream = self
            .streams
            .first()
            .map(|&(index, stream)| self.traces[index].buffers()[stream.buffer].clock());
        of_stream
            .or(self.traces.first().map(|trace| trace.clock()))
            .unwrap_or(Clock::fallback())
    }

    /// Only events of these formats. A format of one trace stands for that of the same name in the others, though its
    /// [`Field`](crate::Field) handles do not.
    pub fn formats<'f>(mut self, formats: impl IntoIterator<Item = &'f Format>) -> Scan<'t> {
        let formats: Vec<_> = formats.into_iter().collect();
        let mut keys: Vec<_> = formats.iter().map(|format| format.key).collect();
        for trace in self.traces.iter().filter(|_| self.derivation.is_none()) {
            let foreign = formats
                .iter()
                .filter(|format| trace.format_by_id(format.id()) != Some(format));
            let names: HashSet<_> = foreign
                .map(|format| (format.system(), format.name()))
                .collect();
            let namesakes = trace
                .formats()
                .iter()
                .filter(|format| names.contains(&(format.system(), format.name())));
            keys.extend(namesakes.map(|format| format.key));
        }
        narrow(&mut self.criteria.formats, keys);
        self
    }

    /// Only events that these threads ran into: those with one of them as [`Event::pid`](crate::Event::pid).
    pub fn pids(mut self, pids: impl IntoIterator<Item = i32>) -> Scan<'t> {
        narrow(&mut self.criteria.pids, pids);
        self
    }

    /// Only these CPUs. The others are not read at all.
    pub fn cpus(mut self, cpus: impl IntoIterator<Item = u32>) -> Scan<'t> {
        let cpus: HashSet<_> = cpus.into_iter().collect();
        self.streams
            .retain(|(_, stream)| cpus.contains(&stream.cpu));
        self
    }

    /// Only these buffers. The others are not read at all.
    pub fn buffers<'b>(mut self, buffers: impl IntoIterator<Item = &'b Buffer>) -> Scan<'t> {
        let buffers: Vec<_> = buffers.into_iter().collect();
        self.streams.retain(|&(index, stream)| {
            buffers
                .iter()
                .any(|&buffer| std::ptr::eq(buffer, &self.traces[index].buffers()[stream.buffer]))
        });
        self
    }

    /// Only events whose corrected time is in `range`. Both ends are found by binary search.
    ///
    /// The search relies on each CPU's raw clock never stepping back. Where one does, events in the range may be
    /// missed, though none outside it is yielded.
    pub fn time_range(mut self, range: impl RangeBounds<u64>) -> Scan<'t> {
        let (first, last) = inclusive(range).into_inner();
        self.criteria.times =
            first.max(*self.criteria.times.start())..=last.min(*self.criteria.times.end());
        self
    }

    /// Attaches the kernel and user stack records that follow an event to that event, instead of yielding them.
    /// See [`Event::frames`](crate::Event::frames).
    pub fn call_chains(mut self) -> Scan<'t> {
        self.criteria.attaches_stacks = true;
        self
    }

    /// Names the tasks that the file's table lacks, from the scheduling events that the scan has decoded so far,
    /// whether or not they are selected. See [`Event::task_name`](crate::Event::task_name).
    pub fn learn_task_names(mut self) -> Scan<'t> {
        self.learns_names = true;
        self
    }

    /// Uses up to `count` threads, the caller's included, to unpack compressed data ahead. The events stay the same.
    /// Without this call no thread is started.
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

    /// One scan for each CPU that has data, in rising order. Together they give this scan's events.
    pub fn split_by_cpu(&self) -> Vec<Scan<'t>> {
        let mut by_cpu = std::collections::BTreeMap::<_, Vec<_>>::new();
        self.streams.iter().for_each(|&(index, stream)| {
            by_cpu.entry(stream.cpu).or_default().push((index, stream))
        });
        let empty = Scan {
            streams: Vec::new(),
            ..self.clone()
        };
        let parts: Vec<_> = by_cpu
            .into_values()
            .map(|streams| Scan {
                streams,
                ..empty.clone()
            })
            .collect();
        // A file without streams may still have damage to report.
        if parts.is_empty() { vec![empty] } else { parts }
    }

    /// `count` scans of equally long times, in order. One after another they give this scan's events.
    ///
    /// ```
    /// # let trace = tracedat::Trace::open("testdata/sched.dat")?;
    /// let total: usize = std::thread::scope(|threads| {
    ///     let parts = trace.scan().split_by_time(4).into_iter();
    ///     let running: Vec<_> = parts.map(|part| threads.spawn(move || part.events().count())).collect();
    ///     running.into_iter().map(|thread| thread.join().unwrap()).sum()
    /// });
    /// assert_eq!(total, trace.events().count());
    /// # Ok::<(), tracedat::Error>(())
    /// ```
    pub fn split_by_time(&self, count: usize) -> Vec<Scan<'t>> {
        let (first, last) = self.span().map_or((0, 0), RangeInclusive::into_inner);
        let border = |part: usize| match (1..count).contains(&part) {
            true => Some(first + (u128::from(last - first) * part as u128 / count as u128) as u64),
            false => None,
        };
        let part = |part| {
            let (start, end) = (border(part), border(part + 1));
            self.clone().time_range((
                start.map_or(Bound::Unbounded, Bound::Included),
                end.map_or(Bound::Unbounded, Bound::Excluded),
            ))
        };
        (0..count.max(1)).map(part).collect()
    }

    /// The part of its traces' time that the scan covers, or `None` if there is none.
    pub fn span(&self) -> Option<RangeInclusive<u64>> {
        let spans: Vec<_> = self
            .traces
            .iter()
            .filter_map(|trace| trace.span())
            .collect();
        let first = spans
            .iter()
            .map(RangeInclusive::start)
            .min()?
            .max(self.criteria.times.start());
        let last = spans
            .iter()
            .map(RangeInclusive::end)
            .max()?
            .min(self.criteria.times.end());
        (first <= last).then_some(*first..=*last)
    }

    /// Runs the scan.
    pub fn events(&self) -> Events<'t> {
        let mut events = match &self.derivation {
            Some((source, derivation, keeps_sources)) => {
                self.derived_events(source, *derivation, *keeps_sources)
            }
            None => self.recorded_events(),
        };
        events.damage_log = self.damage_log;
        events
    }

    fn derived_events(
        &self,
        source: &Scan<'t>,
        derivation: &'t dyn Derivation,
        keeps_sources: bool,
    ) -> Events<'t> {
        let addresses = || {
            self.streams
                .iter()
                .map(|&(_, stream)| std::ptr::from_ref(stream).addr())
                .collect()
        };
        let streams = (self.streams.len() < source.streams.len()).then(addresses);
        let mut source = Scan {
            threads: self.threads,
            learns_names: self.learns_names,
            ..source.clone()
        };
        source.criteria.attaches_stacks |= self.criteria.attaches_stacks;
        let (source, deriver, criteria) = (
            source.events(),
            Some(derivation.start()),
            self.criteria.clone(),
        );
        Events::derived(Derived {
            source,
            deriver,
            keeps_sources,
            criteria,
            streams,
            losses: Vec::new(),
            error: None,
        })
    }

    fn recorded_events(&self) -> Events<'t> {
        let budget = self
            .traces
            .iter()
            .fold(Budget::default(), |sum, trace| sum.plus(trace.file.budget));
        let mut probing = Probing::new(budget);
        let lanes = self.streams.iter().map(|&(index, stream)| {
            let trace = self.traces[index];
            let blocks = if self.criteria.limits_time() && !stream.steps_back {
                let (first, last) = self.criteria.times.clone().into_inner();
                let stored_times = first..=last.saturating_add(stream.grain - 1);
                Index::new(stream, &trace.limits, &mut probing)
                    .narrow(&stored_times, self.criteria.stacks_follow().into())
            } else {
                Blocks::new(stream, &trace.limits)
            };
            Lane::new(trace, stream, Supply::new(stream, blocks), index)
        });
        let contexts = self.traces.iter().map(|&trace| Context {
            selection: Selection::new(&self.criteria, trace),
            names: self.learns_names.then(|| NameLearner::new(trace)),
            keeps_stack_records: self.keeps_stack_records,
            marks_gaps_at_start: self.marks_gaps_at_start,
        });
        let closing_errors = self.traces.iter().flat_map(|trace| {
            trace
                .file
                .missing_data
                .iter()
                .map(|error| error.clone().in_file(trace.path()))
        });
        let compressed = self
            .streams
            .iter()
            .filter(|(_, stream)| stream.compression.is_some())
            .count();
        let unpacking = Unpacking::new(budget, self.threads, compressed);
        Events::new(
            lanes.collect(),
            contexts.collect(),
            unpacking,
            closing_errors.collect(),
            budget.for_output(),
        )
    }

    pub(crate) fn with_predicate(
        mut self,
        predicate: Arc<dyn Predicate>,
        excludes: bool,
    ) -> Scan<'t> {
        if excludes {
            &mut self.criteria.excluded
        } else {
            &mut self.criteria.included
        }
        .push(predicate);
        self
    }

    /// Selecting from the result leaves the source as it is.
    pub(crate) fn derive(self, derivation: &'t dyn Derivation, keeps_sources: bool) -> Scan<'t> {
        let derivation = Some((Box::new(self.clone()), derivation, keeps_sources));
        Scan {
            criteria: Criteria::everything(),
            derivation,
            ..self
        }
    }

    /// Attaches stack records, and still yields those that the scan would have yielded.
    #[cfg(feature = "export")]
    pub(crate) fn call_chains_and_records(self) -> Scan<'t> {
        let wants_stacks = self
            .known_formats()
            .into_iter()
            .any(|format| self.criteria.lets_follow(format));
        Scan {
            keeps_stack_records: wants_stacks && !self.criteria.attaches_stacks,
            ..self
        }
        .call_chains()
    }

    /// Whether it chooses among formats at all.
    #[cfg(feature = "export")]
    pub(crate) fn is_selective(&self) -> bool {
        self.criteria.formats.is_some()
            || !self.criteria.included.is_empty()
            || self.derivation.is_some()
    }

    /// The formats that it may yield, apart from stack records that follow an event.
    #[cfg(feature = "export")]
    pub(crate) fn selectable_formats(&self) -> Vec<&'t Format> {
        let formats = match &self.derivation {
            Some((source, derivation, true)) => {
                [source.selectable_formats(), vec![derivation.format()]].concat()
            }
            Some((_, derivation, false)) => vec![derivation.format()],
            None => self.known_formats(),
        };
        formats
            .into_iter()
            .filter(|format| self.criteria.may_select(format))
            .collect()
    }

    /// Puts each loss where its gap begins, for an analysis that must know while a CPU is not traced.
    pub(crate) fn marking_gaps_at_start(self) -> Scan<'t> {
        Scan {
            marks_gaps_at_start: true,
            ..self
        }
    }

    pub(crate) fn selects_pids(&self) -> bool {
        self.criteria.pids.is_some()
    }

    pub(crate) fn limits(&self) -> Limits {
        self.traces
            .first()
            .map_or_else(Limits::default, |trace| trace.limits)
    }

    pub(crate) fn thread_count(&self) -> usize {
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
