//! The scheduler's timeline: what the model finds, narrowed to a selection.

use std::collections::{HashSet, VecDeque};
use std::fmt;
use std::ops::RangeInclusive;

use super::model::span::{Task, TaskSpan, TaskState, TimelineItem};
use super::model::{Coverage, Model, Observer, Trackers, Wants};
use crate::base::faults::ignored_damage;
use crate::{Error, Events, Result, Scan};

/// Where each task's time went, from `sched_switch` and the wakeup events. It claims only what the
/// recording shows. The rest is [unknown](TaskState::Unknown), and [`coverage`](Self::coverage) says why.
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
    states: Option<Vec<TaskState>>,
    times: RangeInclusive<u64>,
}

#[inline]
fn is_selected(
    pids: &Option<HashSet<i32>>,
    tasks: &Option<HashSet<(usize, i32)>>,
    machine: usize,
    pid: i32,
) -> bool {
    pids.as_ref().is_none_or(|pids| pids.contains(&pid))
        && tasks
            .as_ref()
            .is_none_or(|tasks| tasks.contains(&(machine, pid)))
}

impl<'t> Timeline<'t> {
    /// The timeline of a trace or a scan.
    pub fn new(source: impl Into<Scan<'t>>) -> Timeline<'t> {
        Timeline {
            scan: source.into(),
            pids: None,
            tasks: None,
            cpus: None,
            states: None,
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

    /// Keeps only the spans in these states.
    pub fn states(self, states: impl IntoIterator<Item = TaskState>) -> Timeline<'t> {
        Timeline {
            states: Some(states.into_iter().collect()),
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

    /// The spans, the instants at which tasks became runnable, and their priorities and vruntimes. If
    /// the trace has no `sched_switch`, the last item is an error that says what to record.
    pub fn items(&self) -> TimelineItems<'t> {
        let model = self.model(Wants {
            stacks: true,
            vruntimes: true,
            interrupts: true,
        });
        TimelineItems {
            error: model.as_ref().err().cloned(),
            run: model.ok().map(|model| Run {
                events: model.scan().events(),
                trackers: model.trackers(),
                model,
            }),
            queue: Queue {
                timeline: self.clone(),
                items: VecDeque::new(),
            },
        }
    }

    /// What the recording lacks, up to the end of the selected time. This reads it once more, and passes
    /// over damage. The [tables](crate::Table::remarks) have the remark without that.
    pub fn coverage(&self) -> Result<Coverage> {
        let model = self.ignoring_damage().model(Wants::default())?;
        Ok(model.run(|| ())?.1)
    }

    pub(super) fn model(&self, wants: Wants) -> Result<Model<'t>> {
        Model::new(&self.scan, *self.times.end(), wants)
    }

    /// Shows each selected span to `add`, with a state of its own. Unlike [`spans`](Self::spans), this
    /// uses the scan's threads. The spans have stacks and wakers only if `STACKS` is set.
    pub(super) fn fold_spans<const STACKS: bool, State: Default + Send>(
        &self,
        add: impl Fn(&mut State, &TaskSpan<'t>) + Sync,
    ) -> Result<(State, Coverage)> {
        let wants = Wants {
            stacks: STACKS,
            ..Wants::default()
        };
        let (fold, coverage) = self.model(wants)?.run(|| SpanFold::<_, _, STACKS> {
            timeline: self,
            state: State::default(),
            add: &add,
        })?;
        Ok((fold.state, coverage))
    }

    /// For a pass whose damage another pass reports.
    pub(crate) fn ignoring_damage(&self) -> Timeline<'t> {
        Timeline {
            scan: self.scan.clone().skip_damage(ignored_damage()),
            ..self.clone()
        }
    }

    pub(super) fn selects_tasks(&self) -> bool {
        self.pids.is_some() || self.tasks.is_some()
    }

    #[inline]
    pub(crate) fn selects_cpu(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu))
    }

    #[inline]
    pub(super) fn selects_task(&self, task: &Task) -> bool {
        self.selects_pid(task.file(), task.pid)
    }

    #[inline]
    pub(super) fn selects_pid(&self, machine: usize, pid: i32) -> bool {
        is_selected(&self.pids, &self.tasks, machine, pid)
    }

    /// [`selects_pid`](Self::selects_pid) for a scan's filter, which cannot borrow.
    pub(super) fn task_selection(&self) -> impl Fn(usize, i32) -> bool + Send + Sync + use<> {
        let (pids, tasks) = (self.pids.clone(), self.tasks.clone());
        move |machine, pid| is_selected(&pids, &tasks, machine, pid)
    }

    /// The selected times, whatever the trace has of them.
    #[inline]
    pub(super) fn times(&self) -> &RangeInclusive<u64> {
        &self.times
    }

    /// Cuts `span` to the selected times, and returns whether any of it is selected.
    #[inline(always)]
    pub(super) fn trim(&self, span: &mut TaskSpan<'t>) -> bool {
        let from = *self.times.start();
        if span.start < from {
            if span.end <= from {
                return false;
            }
            span.open_start = true;
            span.start = from;
        }
        let states = self.states.as_ref();
        self.selects_task(&span.task)
            && self.selects_cpu(span.cpu)
            && states.is_none_or(|states| states.contains(&span.state))
    }
}

struct SpanFold<'f, 't, State, Add, const STACKS: bool> {
    timeline: &'f Timeline<'t>,
    state: State,
    add: &'f Add,
}

impl<'t, State, Add: Fn(&mut State, &TaskSpan<'t>), const STACKS: bool> Observer<'t>
    for SpanFold<'_, 't, State, Add, STACKS>
{
    const NEEDS_DETAILS: bool = STACKS;

    #[inline(always)]
    fn span(&mut self, span: &mut TaskSpan<'t>) {
        if self.timeline.trim(span) {
            (self.add)(&mut self.state, span);
        }
    }
}

/// One pass over a timeline's events.
struct Run<'t> {
    events: Events<'t>,
    trackers: Trackers<'t>,
    model: Model<'t>,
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
        {
            match run.events.next_ref() {
                Ok(Some(event)) => run.model.observe(&mut run.trackers, event, &mut self.queue),
                Err(error) => {
                    run.trackers.catch_up(&mut self.queue);
                    self.error = Some(error);
                }
                Ok(None) => {
                    let losses = run.events.trailing_losses();
                    self.error = run
                        .model
                        .finish(&mut run.trackers, losses, &mut self.queue)
                        .err();
                    self.run = None;
                }
            }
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
        | TimelineItem::Priority {
            task, timestamp, ..
        }
        | TimelineItem::Vruntime {
            task, timestamp, ..
        } = &item
            && self.timeline.times.contains(timestamp)
            && self.timeline.selects_task(task)
        {
            self.items.push_back(item);
        }
    }
}
