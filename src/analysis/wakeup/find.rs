//! Finds the wait that is to be explained.

use foldhash::HashMap;

use super::Wait;
use crate::analysis::machines::Machines;
use crate::analysis::roles::{Roles, nothing_recorded, require_cpus};
use crate::analysis::sched_event::Role;
use crate::analysis::timeline::Timeline;
use crate::base::strings::lossy;
use crate::{Position, Result};

/// A wakeup whose task has not run yet.
#[derive(Clone, Copy)]
struct Pending {
    cause: Position,
    caused_at: u64,
    start: u64,
    /// Whether `sched_waking` has come and its `sched_wakeup` has not.
    is_waking: bool,
    /// Whether the task left a CPU in between, as it does if another CPU wakes it just then.
    has_switched_out: bool,
}

pub(super) fn find(timeline: &Timeline<'_>, time: Option<u64>) -> Result<Wait> {
    require_cpus(timeline.source())?;
    let is_needed = |role: &Role<'_>| !matches!(role, Role::Runtime { .. });
    let (roles, scan) = Roles::bind(timeline.source(), |format, trace| {
        Role::of(format, trace).filter(is_needed)
    });
    let machines = Machines::of(&scan);
    let mut pending = HashMap::<(usize, i32), Pending>::default();
    let mut best: Option<(Rank, Wait)> = None;
    let mut events = scan.events();
    while let Some(event) = events.next_ref()? {
        if event.follows_gap() && !pending.is_empty() {
            pending = HashMap::default();
        }
        let (payload, now) = (event.payload(), event.timestamp());
        let machine = machines.number(event.trace());
        let key = |pid: &crate::Field| (machine, pid.try_uint(payload).unwrap_or(0) as i32);
        match roles.of(event) {
            Some(Role::Wakeup {
                task, is_waking, ..
            }) => {
                let fresh = Pending {
                    cause: event.position(),
                    caused_at: now,
                    start: now,
                    is_waking: *is_waking,
                    has_switched_out: false,
                };
                let known = pending.entry(key(task.pid)).or_insert(fresh);
                *known = if known.is_waking && !is_waking {
                    Pending {
                        cause: known.cause,
                        caused_at: known.caused_at,
                        ..fresh
                    }
                } else {
                    fresh
                };
            }
            Some(Role::Switch { prev, next, .. }) => {
                // A task that was woken while it ran has not waited.
                if let Some(known) = pending.get_mut(&key(prev.pid)) {
                    known.has_switched_out = true;
                }
                let (_, pid) = key(next.pid);
                let Some(woken) = pending
                    .remove(&(machine, pid))
                    .filter(|woken| !woken.has_switched_out)
                else {
                    continue;
                };
                let end = now.max(woken.start);
                if let Some(rank) = rank(woken, end, time)
                    && best.as_ref().is_none_or(|(best, _)| rank > *best)
                    && timeline.selects((machine, pid), event.cpu(), woken.start..=end)
                {
                    let name = lossy(next.name.try_text(payload).unwrap_or_default());
                    let priority = next.priority(payload);
                    best = Some((
                        rank,
                        Wait {
                            machine,
                            pid,
                            name,
                            priority,
                            cpu: event.cpu(),
                            start: woken.start,
                            end,
                            cause: woken.cause,
                        },
                    ));
                }
            }
            _ => {}
        }
    }
    let options = "-e sched_switch -e sched_waking -e sched_wakeup -e irq";
    best.map(|(_, wait)| wait)
        .ok_or_else(|| nothing_recorded(&scan, "matching wakeup and sched_switch", options))
}

/// The greatest wins.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    StartsAfter(std::cmp::Reverse<u64>),
    Lasts(u64),
}

fn rank(woken: Pending, end: u64, time: Option<u64>) -> Option<Rank> {
    match time {
        Some(time) if time > end => None,
        Some(time) if time < woken.caused_at => {
            Some(Rank::StartsAfter(std::cmp::Reverse(woken.caused_at)))
        }
        _ => Some(Rank::Lasts(end - woken.start)),
    }
}
