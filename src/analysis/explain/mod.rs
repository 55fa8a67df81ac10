//! Says where one task's time went during an interval, by following what it waited for.

mod clues;
mod find;
mod history;
mod path;
mod sentences;
mod tables;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use foldhash::HashMap;

use super::machines::{Machines, Periods};
use super::model::span::Task;
use super::model::{Model, Wants};
use super::occupancy::length;
use super::roles::key_limit;
use super::selection::Selection;
use super::words;
use crate::base::faults::{beyond_limit, ignored_damage};
use crate::{ErrorKind, Result, Scan};
use history::History;
use path::{Path, Walk};

/// At first it reads a quarter of the interval's length before and after it, and at least so many counts
/// of the clock. While that leaves something open, it reads this many times as much.
const LEAST_MARGIN: u64 = 1_000_000;
const MARGIN_GROWTH: u64 = 4;
/// Unknown time that does not reach an edge widens the margins to at most so many times the first.
const MARGIN_FOR_HOLES: u64 = 16;

/// Where one task's time went during an interval.
///
/// It follows the critical path. While the task is blocked, the time belongs to the task that woke it, and to
/// whatever that one waited for. While a task on the path waits for a CPU, it belongs to those that had the CPU.
/// A block that an interrupt ends belongs to a device, a timer or that interrupt.
///
/// ```
/// use tracedat::{Explanation, Selection, Trace};
///
/// let trace = Trace::open("testdata/causes/inv.dat")?;
/// let stall = Explanation::of(&trace, &Selection::new().task_names(["ctl"]))?;
/// let (culprit, _time) = &stall.culprits()[0];
/// assert_eq!(culprit.name(), "video");
/// assert!(stall.is_inversion());
/// println!("{}", stall.sentences().join("\n"));
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Explanation<'t> {
    /// Narrowed to the times that had to be read.
    scan: Scan<'t>,
    task: Task,
    interval: Range<u64>,
    marker: Option<String>,
    path: Path<'t>,
    remarks: Vec<String>,
}

/// What a time on a critical path belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Culprit {
    kind: CulpritKind,
    name: String,
    pid: Option<i32>,
    priority: Option<i32>,
}

/// What a [`Culprit`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum CulpritKind {
    /// A task that ran: the one on the path, or one that had its CPU.
    Task,
    /// A block device whose request was waited for.
    Device,
    /// A timer ended a sleep.
    Timer,
    /// An interrupt or a softirq had the CPU, or ended a block.
    Interrupt,
    /// The CPU was idle although the task could run.
    Idle,
    /// The kernel was waking the task.
    Waking,
    /// The recording does not show it.
    Unknown,
}

impl CulpritKind {
    /// Its name in lower case, as exports have it.
    pub fn name(self) -> &'static str {
        match self {
            CulpritKind::Task => "task",
            CulpritKind::Device => "device",
            CulpritKind::Timer => "timer",
            CulpritKind::Interrupt => "interrupt",
            CulpritKind::Idle => "idle",
            CulpritKind::Waking => "waking",
            CulpritKind::Unknown => "unknown",
        }
    }
}

impl Culprit {
    fn plain(kind: CulpritKind, name: &str) -> Culprit {
        Culprit {
            kind,
            name: name.to_owned(),
            pid: None,
            priority: None,
        }
    }

    fn unknown() -> Culprit {
        Culprit::plain(CulpritKind::Unknown, "unknown")
    }

    fn task(task: &Task, priority: Option<i32>) -> Culprit {
        Culprit {
            pid: Some(task.pid),
            priority,
            ..Culprit::plain(CulpritKind::Task, &task.name())
        }
    }

    /// A task stays the same culprit when its priority changes.
    fn identity(&self) -> (CulpritKind, &str, Option<i32>) {
        (self.kind, &self.name, self.pid)
    }

    /// What it is.
    pub fn kind(&self) -> CulpritKind {
        self.kind
    }

    /// A task's name, a device as `253,0`, or an interrupt's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A task's pid.
    pub fn pid(&self) -> Option<i32> {
        self.pid
    }
}

/// What is to be explained.
pub(super) struct Target {
    task: Task,
    interval: Range<u64>,
    marker: Option<String>,
    remark: Option<String>,
}

impl Target {
    pub(super) fn of(task: Task, interval: Range<u64>) -> Target {
        Target {
            task,
            interval,
            marker: None,
            remark: None,
        }
    }
}

impl<'t> Explanation<'t> {
    /// Explains the selected task during the selected times, for which it reads little more than those.
    ///
    /// Without times it takes the task's worst stall that is no sleep of its own choosing, and without a task
    /// that of any. Of several tasks it takes the one that was held up longest.
    pub fn of(source: impl Into<Scan<'t>>, selection: &Selection) -> Result<Explanation<'t>> {
        let source = selection.in_buffers(source.into())?;
        selection.require_every_event()?;
        if selection.selects_tasks() && selection.times() != (0..=u64::MAX) {
            return Explanation::follow(&source, find::in_interval(&source, selection)?, u64::MAX);
        }
        Explanation::follow_quietly(&source, find::worst(&source, selection)?, u64::MAX)
    }

    /// Explains the whole stretch off a CPU around `time`. Of several tasks it takes one that was stalled, and
    /// if none is selected, a real-time task before any other.
    pub fn at(
        source: impl Into<Scan<'t>>,
        selection: &Selection,
        time: u64,
    ) -> Result<Explanation<'t>> {
        let source = selection.in_buffers(source.into())?;
        Explanation::follow_quietly(&source, find::at(&source, selection, time)?, u64::MAX)
    }

    /// Explains the slowest of the selected [spans](crate::Timings::markers) with this name, for the thread that began it.
    pub fn of_marker(
        source: impl Into<Scan<'t>>,
        selection: &Selection,
        name: &str,
    ) -> Result<Explanation<'t>> {
        let source = selection.in_buffers(source.into())?;
        Explanation::follow_quietly(&source, find::marker(&source, selection, name)?, u64::MAX)
    }

    /// For a target that a pass over the whole trace has found, which has reported any damage.
    pub(super) fn follow_quietly(
        source: &Scan<'t>,
        target: Target,
        widest_margin: u64,
    ) -> Result<Explanation<'t>> {
        Explanation::follow(
            &source.clone().skip_damage(ignored_damage()),
            target,
            widest_margin,
        )
    }

    fn follow(source: &Scan<'t>, target: Target, widest_margin: u64) -> Result<Explanation<'t>> {
        let Target {
            task,
            interval,
            marker,
            remark,
        } = target;
        let (mut path, window, coverage_remark) =
            walk_widening(source, task, &interval, widest_margin)?;
        let quiet = source.clone().skip_damage(ignored_damage());
        // A call returns only when its task has run again.
        let with_returns = *window.start()
            ..=window
                .end()
                .saturating_add(window.end().saturating_sub(interval.start));
        clues::add_clues(
            &mut path,
            &quiet.clone().time_range(with_returns),
            task.file(),
        )?;
        let needs = BTreeSet::from_iter(path.steps.iter().filter_map(|step| step.needs));
        let mut remarks = Vec::from_iter(remark);
        remarks.extend(coverage_remark.filter(|_| !needs.is_empty()));
        remarks.extend(
            needs
                .into_iter()
                .map(|events| format!("a part of the path is unknown; record {events}")),
        );
        let task = path.task_with(task.pid).unwrap_or(task);
        Ok(Explanation {
            scan: quiet.time_range(window),
            task,
            interval,
            marker,
            path,
            remarks,
        })
    }

    /// The task that it is about.
    pub fn task(&self) -> &Task {
        &self.task
    }

    /// The times that it is about.
    pub fn interval(&self) -> Range<u64> {
        self.interval.clone()
    }

    /// The events of the interval, and of a margin around it.
    pub fn events(&self) -> &Scan<'t> {
        &self.scan
    }

    /// Each culprit with its time, the longest first. They add up to the interval.
    pub fn culprits(&self) -> Vec<(Culprit, u64)> {
        let mut times = HashMap::<_, (&Culprit, u64)>::default();
        for step in &self.path.steps {
            times
                .entry(step.culprit.identity())
                .or_insert((&step.culprit, 0))
                .1 += length(&step.times);
        }
        let mut culprits = Vec::from_iter(times.into_values());
        culprits.sort_by_key(|&(culprit, time)| (Reverse(time), culprit.identity()));
        culprits
            .into_iter()
            .map(|(culprit, time)| (culprit.clone(), time))
            .collect()
    }

    /// Whether, for a good part of the interval, the task was blocked by one of lower priority that a third
    /// of lower priority kept off the CPU.
    pub fn is_inversion(&self) -> bool {
        self.inversion_parts().is_some()
    }

    /// The task that ran during most of an inversion.
    pub(super) fn inverter(&self) -> Option<&Culprit> {
        Some(self.inversion_parts()?.1)
    }

    /// Whether the task was blocked on a lock with this name.
    pub(super) fn waits_for(&self, lock: &str) -> bool {
        let mut own = self.path.links.iter().filter(|link| link.outer.is_none());
        own.any(|link| link.lock.as_ref().is_some_and(|(_, name)| name == lock))
    }

    /// Whether a task lies on the path.
    pub(super) fn involves(&self, pid: i32) -> bool {
        self.path.task_with(pid).is_some()
    }

    /// What happened, for people: a line that says what is explained, and one for each main part of it.
    pub fn sentences(&self) -> Vec<String> {
        let (clock, task) = (self.scan.clock(), &self.task);
        let subject = match &self.marker {
            Some(name) => format!("The span `{name}` of {task}"),
            None => task.to_string(),
        };
        let (start, end) = (
            clock.format_time(self.interval.start),
            clock.format_time(self.interval.end),
        );
        let heading = format!(
            "{subject}: {} from {start} to {end}.",
            words::duration(length(&self.interval), clock)
        );
        [heading].into_iter().chain(self.tell()).collect()
    }
}

/// Reads a window around the interval, and wider ones while the path seems to go on beyond its edges. Returns the
/// path, the last window, and what the events in that lack.
fn walk_widening<'t>(
    source: &Scan<'t>,
    task: Task,
    interval: &Range<u64>,
    widest_margin: u64,
) -> Result<(Path<'t>, RangeInclusive<u64>, Option<String>)> {
    let (whole, first_margin) = (
        source.span().unwrap_or(0..=0),
        (length(interval) / 4).max(LEAST_MARGIN),
    );
    let (mut before, mut after, mut scan) = (first_margin, first_margin, source.clone());
    loop {
        let window = interval.start.saturating_sub(before)..=interval.end.saturating_add(after);
        let walked = walk(&scan, &window, task, interval);
        let (lacks_past, lacks_future) = match &walked {
            // A CPU may just have had no event in so short a time.
            Ok((path, _))
                if path.has_holes()
                    && before.min(after) < first_margin.saturating_mul(MARGIN_FOR_HOLES) =>
            {
                (true, true)
            }
            Ok((path, _)) => (path.lacks_past, path.lacks_future),
            Err(error) => (
                error.kind() == ErrorKind::Unsupported,
                error.kind() == ErrorKind::Unsupported,
            ),
        };
        let looks_back = lacks_past && window.start() > whole.start() && before < widest_margin;
        let looks_ahead = lacks_future && window.end() < whole.end() && after < widest_margin;
        if !looks_back && !looks_ahead {
            return walked.map(|(path, remark)| (path, window, remark));
        }
        before = before.saturating_mul(if lacks_past { MARGIN_GROWTH } else { 1 });
        after = after.saturating_mul(if lacks_future { MARGIN_GROWTH } else { 1 });
        scan = scan.skip_damage(ignored_damage());
    }
}

/// The path as far as the events in `window` show it, and what they lack.
fn walk<'t>(
    source: &Scan<'t>,
    window: &RangeInclusive<u64>,
    task: Task,
    interval: &Range<u64>,
) -> Result<(Path<'t>, Option<String>)> {
    let periods = Periods::of(source, &Machines::of(source))
        .all
        .into_iter()
        .filter(|(machine, _)| *machine == task.file());
    let periods = Vec::from_iter(periods.map(|(_, times)| times));
    let starts = Vec::from_iter(
        periods
            .iter()
            .map(|times| *times.start().max(window.start())),
    );
    let last_time = periods
        .last()
        .map_or(0, |times| *times.end().min(window.end()));
    let wants = Wants {
        stacks: true,
        interrupts: true,
        ..Wants::default()
    };
    let model = Model::new(&source.clone().time_range(window.clone()), u64::MAX, wants)?;
    let limit = key_limit(source.limits());
    let (history, coverage) = model.run(|| History::new(task.file(), interval, &starts, limit))?;
    if history.is_full() {
        return Err(beyond_limit(
            "the number of spans in the interval",
            limit,
            "max_tasks",
        ));
    }
    let (trace, remark) = (source.traces()[task.file()], coverage.remark());
    let walk = Walk {
        history: &history,
        names: &model.names,
        trace,
        is_whole: remark.is_none(),
        last_time,
        path: Path::default(),
    };
    Ok((walk.follow(task, interval.clone()), remark))
}
