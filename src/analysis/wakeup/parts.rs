//! Shares a wait out among all that had the CPUs on whose queues the task was.

use std::collections::{BTreeMap, BTreeSet};

use super::WaitPart;
use super::witness::Witness;
use crate::Trace;
use crate::analysis::model::span::{Context, TaskSpan, TaskState};
use crate::analysis::names::Names;
use crate::analysis::occupancy::{NO_TIMERS, Occupant, length};
use crate::base::strings::lossy;

const NO_MIGRATIONS: &str =
    "the task moved to another CPU at a time that was not recorded; record sched_migrate_task";

/// The parts, the longest first, and the remarks about them. `trace` is the machine's first.
pub(super) fn parts_of(
    wait: &TaskSpan<'_>,
    witness: &Witness,
    names: &Names,
    trace: &Trace,
) -> (Vec<WaitPart>, Vec<String>) {
    let wake = witness.chain.first();
    let has_unnamed_waker = wait.state == TaskState::Woken
        && wake.is_some_and(|wake| wake.context == Context::Interrupt && wake.handler.is_none());
    let (lacks_timers, doubts_idle) = witness.cpus.doubts(trace, has_unnamed_waker);
    let waker_cpu = wake.map_or(wait.cpu, |wake| wake.cpu);
    let (mut times, mut remarks) = (BTreeMap::<_, u64>::new(), BTreeSet::new());
    for piece in witness
        .cpus
        .cut_up_wait(wait, &witness.moves, waker_cpu, &(wait.start..wait.end))
    {
        let plain = |context, name: &str| (context, name.to_owned(), None);
        let (context, name, task) = match (piece.interrupt, piece.occupant) {
            (Some((source, name)), _) => plain(source.context(), &lossy(&names.name(name))),
            (_, Occupant::Task(task, priority)) => (
                Context::Task,
                task.name().into_owned(),
                Some((task.pid, priority)),
            ),
            (_, Occupant::Idle) if doubts_idle => {
                plain(Context::Unknown, "idle or in an interrupt")
            }
            (_, Occupant::Idle) => plain(Context::Idle, "idle"),
            (_, Occupant::Waking) => plain(Context::Waking, "waking"),
            (_, Occupant::OtherCpu) => plain(Context::Unknown, "on an unknown CPU"),
            (_, Occupant::Unrecorded) => plain(Context::Unknown, "not recorded"),
        };
        remarks.extend(match piece.occupant {
            Occupant::Idle if lacks_timers && piece.interrupt.is_none() => Some(NO_TIMERS),
            Occupant::OtherCpu => Some(NO_MIGRATIONS),
            _ => None,
        });
        *times.entry((context, name, task, piece.cpu)).or_default() += length(&piece.times);
    }
    let part = |((context, name, task, cpu), duration)| WaitPart {
        context,
        name,
        task,
        cpu,
        duration,
    };
    let mut parts = Vec::from_iter(times.into_iter().map(part));
    parts.sort_by_key(|part| std::cmp::Reverse(part.duration));
    (parts, remarks.into_iter().map(str::to_owned).collect())
}
