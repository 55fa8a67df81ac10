//! Finds the wait that is to be explained, among the timeline's own spans.

use crate::analysis::model::Coverage;
use crate::analysis::model::span::{TaskSpan, TaskState};
use crate::analysis::roles::nothing_recorded;
use crate::analysis::timeline::Timeline;
use crate::{Error, ErrorKind, Result};

pub(super) fn worst<'t>(timeline: &Timeline<'t>) -> Result<(TaskSpan<'t>, Coverage)> {
    let (worst, coverage) = best(timeline, |span| {
        let is_wakeup = span.state == TaskState::Woken && !span.is_open();
        is_wakeup.then_some((span.duration(), u64::MAX - span.start))
    })?;
    let options = "-e sched_switch -e sched_waking -e sched_wakeup -e irq";
    let nothing = || {
        nothing_recorded(
            timeline.source(),
            "matching wakeup and sched_switch",
            options,
        )
    };
    Ok((worst.ok_or_else(nothing)?, coverage))
}

/// Some task is nearly always preempted, so that counts only if the tasks are selected.
pub(super) fn at<'t>(timeline: &Timeline<'t>, time: u64) -> Result<(TaskSpan<'t>, Coverage)> {
    let is_wait = |state| {
        state == TaskState::Woken || state == TaskState::Preempted && timeline.selects_tasks()
    };
    let (found, coverage) = best(timeline, |span| {
        let rank = (
            is_wait(span.state),
            span.state == TaskState::Woken,
            span.duration(),
        );
        (span.start..=span.end).contains(&time).then_some(rank)
    })?;
    let time = timeline.source().clock().format_time(time);
    let message = match found {
        Some(span) if is_wait(span.state) => return Ok((span, coverage)),
        _ if !timeline.selects_tasks() => format!("no task was waiting after a wakeup at {time}"),
        Some(span) if span.is_unrecorded => {
            format!(
                "the recording does not show that {} was waiting at {time}: its state is unknown",
                span.task
            )
        }
        Some(span) => format!(
            "{} was not waiting for a CPU at {time}: its state was `{}`",
            span.task, span.state
        ),
        None => format!("the recording does not show that the task was waiting at {time}"),
    };
    Err(Error::new(ErrorKind::NotFound, message))
}

/// The span with the greatest rank.
fn best<'t, Rank: Ord + Send>(
    timeline: &Timeline<'t>,
    rank_of: impl Fn(&TaskSpan<'t>) -> Option<Rank> + Sync,
) -> Result<(Option<TaskSpan<'t>>, Coverage)> {
    let compare = |best: &mut Option<(Rank, TaskSpan<'t>)>, span: &TaskSpan<'t>| {
        if let Some(rank) = rank_of(span)
            && best.as_ref().is_none_or(|(best, _)| rank > *best)
        {
            *best = Some((rank, span.clone()));
        }
    };
    let (best, coverage) = timeline.fold_spans::<false, _>(compare)?;
    Ok((best.map(|(_, span)| span), coverage))
}
