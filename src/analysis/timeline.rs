//! The scheduler's timeline: a scan's events, run through the tracker and narrowed to a selection.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fmt;
use std::ops::RangeInclusive;

use super::machines::Machines;
use super::roles::{Roles, nothing_recorded, require_cpus};
use super::sched_event::Role;
use super::span::{TaskSpan, TimelineItem};
use super::tracker::{Observer, Tracker};
use crate::base::faults::invalid;
use crate::{Error, Events, Loss, Result, Scan, Trace};

/// Where each task's time went, from `sched_switch`, the wakeup events and `sched_stat_runtime`.
///
/// A task's state depends on all events before, on all CPUs. So give it a whole trace, and narrow
/// the result with the methods here. Its memory follows the number of tasks.
///
/// ```
/// use tracedat::{TaskState, Timeline, Trace};
///
/// let trace = Trace::open("testdata/sched.dat")?;
/// for span in Timeline::new(&trace).spans() {
///     let span = span?;
///     if span.state() == TaskState::Woken && span.duration() > 10_000_000 {
///         println!("{} waited {} ns on CPU {}", span.task().name(), span.duration(), span.cpu());
///     }
/// }
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Timeline<'t> {
    pub(crate) scan: Scan<'t>,
    pids: Option<HashSet<i32>>,
    /// Each a machine and a pid.
    pub(super) tasks: Option<HashSet<(usize, i32)>>,
    cpus: Option<HashSet<u32>>,
    times: RangeInclusive<u64>,
}

/// One pass over a timeline's events.
struct Run<'t> {
    timeline: Timeline<'t>,
    events: Events<'t>,
    roles: Roles<Role<'t>>,
    machines: Machines,
    /// By machine.
    trackers: Vec<Tracker<'t>>,
    /// The last gap that has begun on each stream, so that none is counted again at the end.
    last_gaps: HashMap<(usize, u32), Loss<'t>>,
    is_done: bool,
}

impl<'t> Timeline<'t> {
    /// The timeline of a trace or a scan.
    pub fn new(source: impl Into<Scan<'t>>) -> Timeline<'t> {
        Timeline {
            scan: source.into(),
            pids: None,
            tasks: None,
            cpus: None,
            times: 0..=u64::MAX,
        }
    }

    /// Keeps only the spans and instants of the tasks with these pids.
    pub fn pids(self, pids: impl IntoIterator<Item = i32>) -> Timeline<'t> {
        Timeline {
            pids: Some(pids.into_iter().collect()),
            ..self
        }
    }

    /// Keeps only the spans on these CPUs.
    pub fn cpus(self, cpus: impl IntoIterator<Item = u32>) -> Timeline<'t> {
        Timeline {
            cpus: Some(cpus.into_iter().collect()),
            ..self
        }
    }

    /// Keeps only this range of time. A span that reaches beyond it is cut, and marked open.
    pub fn time_range(self, range: impl std::ops::RangeBounds<u64>) -> Timeline<'t> {
        Timeline {
            times: crate::base::range::inclusive(range),
            ..self
        }
    }

    /// The scan that it reads.
    pub fn source(&self) -> &Scan<'t> {
        &self.scan
    }

    /// The times that it covers.
    pub(crate) fn span(&self) -> Option<RangeInclusive<u64>> {
        self.scan.clone().time_range(self.times.clone()).span()
    }

    /// The spans, each when it ends.
    pub fn spans(&self) -> TimelineSpans<'t> {
        TimelineSpans(self.items())
    }

    /// The spans, the instants at which tasks became runnable, and their vruntimes. If the trace
    /// has no `sched_switch`, the last item is an error that says what to record.
    pub fn items(&self) -> TimelineItems<'t> {
        let run = self.start();
        TimelineItems {
            error: run.as_ref().err().cloned(),
            run: run.ok(),
            queue: Queue {
                timeline: self.clone(),
                items: VecDeque::new(),
            },
        }
    }

    /// Like [`spans`](Self::spans), without the cost of an iterator.
    pub(crate) fn for_each_span(&self, mut visit: impl FnMut(&TaskSpan<'t>)) -> Result<()> {
        let mut run = self.start()?;
        while !run.is_done {
            run.step(&mut |span: &mut TaskSpan<'t>| {
                if self.trim(span) {
                    visit(span);
                }
            })?;
        }
        Ok(())
    }

    pub(crate) fn skipping_damage(&self, log: &'t crate::DamageLog) -> Timeline<'t> {
        Timeline {
            scan: self.scan.clone().skip_damage(log),
            ..self.clone()
        }
    }

    fn start(&self) -> Result<Run<'t>> {
        if self.scan.selected_pids().is_some() {
            return Err(invalid(
                "a timeline needs every task's events; use `Timeline::pids`",
            ));
        }
        require_cpus(&self.scan)?;
        let until_end = self.scan.clone().time_range(..=*self.times.end());
        let (roles, scan) = Roles::bind(&until_end, Role::of);
        let events = scan.call_chains().events();
        let machines = Machines::of(&self.scan);
        let mut trackers = Tracker::for_machines(self.scan.traces().len());
        for trace in self
            .scan
            .traces()
            .iter()
            .filter(|trace| may_lack_whole_cpus(trace))
        {
            trackers[machines.number(trace)].assume_untraced_cpus();
        }
        Ok(Run {
            timeline: self.clone(),
            events,
            roles,
            machines,
            trackers,
            last_gaps: HashMap::new(),
            is_done: false,
        })
    }

    /// Whether it keeps any of a task's span on `cpu` during `times`.
    pub(super) fn selects(&self, task: (usize, i32), cpu: u32, times: RangeInclusive<u64>) -> bool {
        self.selects_task(task)
            && self.selects_cpu(cpu)
            && times.start() <= self.times.end()
            && times.end() >= self.times.start()
    }

    #[inline]
    pub(crate) fn selects_cpu(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu))
    }

    #[inline]
    fn selects_task(&self, task @ (_, pid): (usize, i32)) -> bool {
        self.pids.as_ref().is_none_or(|pids| pids.contains(&pid))
            && self
                .tasks
                .as_ref()
                .is_none_or(|tasks| tasks.contains(&task))
    }

    /// Cuts `span` to the selected times, and returns whether any of it is selected.
    #[inline]
    fn trim(&self, span: &mut TaskSpan<'t>) -> bool {
        let from = *self.times.start();
        if span.start < from {
            if span.end <= from {
                return false;
            }
            span.open_start = true;
            span.start = from;
        }
        self.selects_task((span.task.file(), span.task.pid)) && self.selects_cpu(span.cpu)
    }
}

fn may_lack_whole_cpus(trace: &Trace) -> bool {
    let cpus = || {
        trace
            .buffers()
            .iter()
            .flat_map(|buffer| buffer.cpus())
            .collect::<HashSet<_>>()
    };
    trace.is_incomplete() && cpus().len() < trace.cpu_count() as usize
}

/// The iterator of [`Timeline::items`].
pub struct TimelineItems<'t> {
    run: Option<Run<'t>>,
    queue: Queue<'t>,
    /// It comes after the items that were found before it.
    error: Option<Error>,
}

/// The iterator of [`Timeline::spans`].
#[derive(Debug)]
pub struct TimelineSpans<'t>(TimelineItems<'t>);

impl<'t> Iterator for TimelineItems<'t> {
    type Item = Result<TimelineItem<'t>>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.queue.items.is_empty()
            && self.error.is_none()
            && let Some(run) = &mut self.run
            && !run.is_done
        {
            self.error = run.step(&mut self.queue).err();
        }
        match self.queue.items.pop_front() {
            Some(item) => Some(Ok(item)),
            None => self.error.take().map(Err),
        }
    }
}

impl<'t> Iterator for TimelineSpans<'t> {
    type Item = Result<TaskSpan<'t>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.find_map(|item| match item {
            Ok(TimelineItem::Span(span)) => Some(Ok(span)),
            Ok(_) => None,
            Err(error) => Some(Err(error)),
        })
    }
}

impl fmt::Debug for TimelineItems<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TimelineItems")
            .field(&self.queue.timeline)
            .finish()
    }
}

/// The wanted items that are yet to be yielded.
struct Queue<'t> {
    timeline: Timeline<'t>,
    items: VecDeque<TimelineItem<'t>>,
}

impl<'t> Observer<'t> for Queue<'t> {
    fn span(&mut self, span: &mut TaskSpan<'t>) {
        if self.timeline.trim(span) {
            self.items.push_back(TimelineItem::Span(span.clone()));
        }
    }

    fn instant(&mut self, item: TimelineItem<'t>) {
        if let TimelineItem::Runnable { task, timestamp }
        | TimelineItem::Vruntime {
            task, timestamp, ..
        } = &item
            && self.timeline.times.contains(timestamp)
            && self.timeline.selects_task((task.file(), task.pid))
        {
            self.items.push_back(item);
        }
    }
}

impl<'t> Run<'t> {
    #[inline]
    fn step(&mut self, emit: &mut impl Observer<'t>) -> Result<()> {
        let Run {
            timeline,
            machines,
            trackers,
            ..
        } = self;
        if let Some(event) = self.events.next_ref()? {
            if event.follows_gap() {
                for loss in event.losses_begun() {
                    trackers[machines.number(loss.trace())].lose(loss, emit);
                    self.last_gaps.insert(stream_of(loss), *loss);
                }
            }
            if let Some(role) = self.roles.of(event) {
                trackers[machines.number(event.trace())].observe(event, role, emit);
            }
            return Ok(());
        }
        self.is_done = true;
        for loss in self.events.trailing_losses() {
            if self.last_gaps.get(&stream_of(loss)) != Some(loss) {
                trackers[machines.number(loss.trace())].lose(loss, emit);
            }
        }
        if !trackers.iter().any(|tracker| tracker.has_switches) && *timeline.times.end() == u64::MAX
        {
            return Err(nothing_recorded(
                &timeline.scan,
                "sched_switch",
                "-e sched_switch -e sched_waking -e sched_wakeup_new",
            ));
        }
        let end = timeline.span().map_or(0, |span| *span.end());
        for (machine, tracker) in trackers.iter_mut().enumerate() {
            tracker.finish(end.min(machines.last_time(machine)), emit);
        }
        Ok(())
    }
}

/// Identifies the stream of a loss by its buffer's address and its CPU.
fn stream_of(loss: &Loss<'_>) -> (usize, u32) {
    (std::ptr::from_ref(loss.buffer()).addr(), loss.cpu())
}
