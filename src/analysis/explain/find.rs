//! Finds the task and the interval that are to be explained.

use std::ops::Range;

use super::{MARGIN_GROWTH, Target};
use crate::analysis::locks::timed_waits;
use crate::analysis::markers::slowest_span;
use crate::analysis::model::span::{Task, TaskSpan, TaskState, Wake};
use crate::analysis::model::{Observer, Wants};
use crate::analysis::occupancy::{length, overlap};
use crate::analysis::selection::Selection;
use crate::analysis::stalls::{Stalls, Stretch, is_real_time};
use crate::analysis::summary::TaskSummary;
use crate::analysis::timeline::Timeline;
use crate::base::faults::ignored_damage;
use crate::{Error, ErrorKind, Result, Scan};

fn not_found(message: String) -> Error {
    Error::new(ErrorKind::NotFound, message)
}

/// The selected task that was held up longest during the selected times, which must be bounded.
pub(super) fn in_interval(source: &Scan<'_>, selection: &Selection) -> Result<Target> {
    let (times, whole) = (selection.times(), source.span().unwrap_or(0..=0));
    let interval = overlap(
        &(*times.start()..*times.end()),
        &(*whole.start()..*whole.end()),
    );
    if interval.is_empty() {
        return Err(not_found(
            "the trace has none of the selected time".to_owned(),
        ));
    }
    // The pass that follows the path reports any damage.
    let tasks_in = |scan: Scan<'_>| {
        selection
            .timeline(scan.skip_damage(ignored_damage()))?
            .time_range(..)
            .summarize()
    };
    let (mut tasks, mut margin) = (Vec::new(), 0);
    // A task that sleeps through the interval has no event in it.
    while tasks.is_empty() {
        let window = interval.start.saturating_sub(margin)..=interval.end.saturating_add(margin);
        let is_whole = window.contains(whole.start()) && window.contains(whole.end());
        let found = tasks_in(source.clone().time_range(window));
        if is_whole {
            tasks = found?;
            break;
        }
        (tasks, margin) = (
            found.unwrap_or_default(),
            margin.max(length(&interval)).saturating_mul(MARGIN_GROWTH),
        );
    }
    let held_up = |task: &&TaskSummary| {
        let states = [
            TaskState::Woken,
            TaskState::Preempted,
            TaskState::Uninterruptible,
        ];
        (
            states.iter().map(|&state| task.time_in(state)).sum::<u64>(),
            -task.task().pid,
        )
    };
    let task = tasks.iter().max_by_key(held_up);
    let task = *task
        .ok_or_else(|| not_found("the scheduling events do not show that task".to_owned()))?
        .task();
    let remark = format!(
        "of the {} selected tasks, {task} was held up longest",
        tasks.len()
    );
    Ok(Target {
        task,
        interval,
        marker: None,
        remark: (tasks.len() > 1).then_some(remark),
    })
}

/// It keeps the selected stretch with the greatest rank.
struct Best<'b, 't, Rank, RankOf> {
    timeline: &'b Timeline<'t>,
    stalls: Stalls,
    rank_of: &'b RankOf,
    found: Option<(Rank, Stretch)>,
}

impl<'t, Rank: Ord, RankOf: Fn(&Stretch) -> Option<Rank>> Observer<'t>
    for Best<'_, 't, Rank, RankOf>
{
    #[inline]
    fn span(&mut self, span: &mut TaskSpan<'t>) {
        if let Some(stretch) = self.stalls.span(span)
            && self.timeline.selects_task(&span.task)
            && self.timeline.selects_cpu(span.cpu)
            && let Some(rank) = (self.rank_of)(&stretch)
            && self.found.as_ref().is_none_or(|(best, _)| rank > *best)
        {
            self.found = Some((rank, stretch));
        }
    }

    #[inline]
    fn wake(&mut self, task: &Task, wake: &Wake) {
        self.stalls.wake(task, wake);
    }
}

fn best<Rank: Ord + Send>(
    timeline: &Timeline<'_>,
    rank_of: impl Fn(&Stretch) -> Option<Rank> + Sync,
) -> Result<Option<Stretch>> {
    let model = timeline.model(Wants::default())?;
    let (best, _) = model.run(|| Best {
        timeline,
        stalls: Stalls::default(),
        rank_of: &rank_of,
        found: None,
    })?;
    Ok(best.found.map(|(_, stretch)| stretch))
}

/// Among all tasks, the stall of one with a real-time priority matters more than any other's.
fn urgency(stretch: &Stretch, timeline: &Timeline<'_>) -> i32 {
    let counts = is_real_time(stretch.priority) && !timeline.selects_tasks();
    stretch
        .priority
        .filter(|_| counts)
        .map_or(i32::MIN, |priority| -priority)
}

pub(super) fn at(source: &Scan<'_>, selection: &Selection, time: u64) -> Result<Target> {
    let timeline = selection.timeline(source)?.time_range(..);
    let stretch = best(&timeline, |stretch| {
        let is_stalled = stretch.stall().contains(&time);
        let rank = || {
            (
                is_stalled,
                urgency(stretch, &timeline),
                length(&stretch.stall()),
            )
        };
        stretch.times().contains(&time).then(rank)
    })?;
    let time = source.clock().format_time(time);
    let nothing = || {
        not_found(format!(
            "the recording does not show that the task was off a CPU at {time}; give an interval instead"
        ))
    };
    let stretch = stretch.ok_or_else(nothing)?;
    Ok(Target::of(stretch.task, stretch.times()))
}

pub(super) fn worst(source: &Scan<'_>, selection: &Selection) -> Result<Target> {
    let timeline = selection.timeline(source)?;
    let is_selected =
        |times: &Range<u64>| timeline.times().contains(&times.start) && !times.is_empty();
    let stretch = best(&timeline, |stretch| {
        (is_selected(&stretch.stall()) && !stretch.is_first).then(|| length(&stretch.stall()))
    })?;
    let stall = stretch.map(|stretch| Target::of(stretch.task, stretch.stall()));
    // Only the lock's events tell a wait for a holder that sleeps from a wait for work.
    let waits = timed_waits(&source.clone().skip_damage(ignored_damage()), selection)?;
    let wait = waits
        .into_iter()
        .filter(|wait| wait.is_contention)
        .max_by_key(|wait| length(&wait.times));
    let wait = wait.map(|wait| {
        Target::of(
            Task::listed(source.traces()[wait.machine], wait.machine as u32, wait.pid),
            wait.times,
        )
    });
    match (stall, wait) {
        (Some(stall), Some(wait))
            if overlap(&stall.interval, &wait.interval).is_empty()
                || stall.task.pid != wait.task.pid =>
        {
            Ok(std::cmp::max_by_key(stall, wait, |target| {
                length(&target.interval)
            }))
        }
        (Some(stall), Some(wait)) if length(&stall.interval) < length(&wait.interval) / 2 => {
            Ok(wait)
        }
        (stall, wait) => stall.or(wait).ok_or_else(|| {
            not_found("the recording shows no time in which the task was held up".to_owned())
        }),
    }
}

pub(super) fn marker(source: &Scan<'_>, selection: &Selection, name: &str) -> Result<Target> {
    let (machine, span) = slowest_span(source, selection, name)?;
    let task = Task::listed(source.traces()[machine], machine as u32, span.pid);
    Ok(Target {
        marker: Some(name.to_owned()),
        ..Target::of(task, span.times())
    })
}
