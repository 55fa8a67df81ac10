//! Shares a wait out among all that had the CPU.

use std::collections::BTreeMap;

use super::{Wait, WaitPart};
use crate::analysis::activity::{Edge, Kind};
use crate::analysis::machines::Machines;
use crate::analysis::roles::Roles;
use crate::analysis::sched_event::{Role, TaskFields};
use crate::analysis::span::Context;
use crate::base::strings::lossy;
use crate::{Format, Result, Scan, Trace};

/// What changes who has a CPU.
pub(super) enum Step<'t> {
    SwitchFrom(TaskFields<'t>),
    Interrupt(Context, Edge<'t>),
}

impl<'t> Step<'t> {
    pub(super) fn of(format: &'t Format, trace: &'t Trace) -> Option<Step<'t>> {
        if let Some(Role::Switch { prev, .. }) = Role::of(format, trace) {
            return Some(Step::SwitchFrom(prev));
        }
        let edge = Edge::of(format)?;
        match edge.kind {
            Kind::Interrupt => Some(Step::Interrupt(Context::Interrupt, edge)),
            Kind::Softirq => Some(Step::Interrupt(Context::Softirq, edge)),
            _ => None,
        }
    }
}

pub(super) fn parts_of(wait: &Wait, scan: &Scan<'_>) -> Result<Vec<WaitPart>> {
    // An interrupt may have begun before the wait, so the CPU is read from its start.
    let (roles, scan) = Roles::bind(
        &scan.clone().cpus([wait.cpu]).time_range(..=wait.end),
        Step::of,
    );
    let machines = Machines::of(&scan);
    let mut times = BTreeMap::<_, u64>::new();
    // The innermost is last.
    let mut interrupts: Vec<(Context, String)> = Vec::new();
    // Which task has had this time is told by the switch that ends it.
    let mut task_time = 0;
    let mut last_time = wait.start;
    let mut events = scan.events();
    while let Some(event) = events.next_ref()? {
        if event.follows_gap() {
            interrupts.clear();
        }
        let Some(step) = roles
            .of(event)
            .filter(|_| machines.number(event.trace()) == wait.machine)
        else {
            continue;
        };
        let elapsed = event.timestamp().saturating_sub(last_time);
        last_time += elapsed;
        match interrupts.last() {
            Some((context, name)) if elapsed > 0 => {
                *times.entry((*context, name.clone(), None)).or_default() += elapsed
            }
            _ => task_time += elapsed,
        }
        match step {
            Step::SwitchFrom(task) => {
                interrupts.clear();
                if task_time == 0 {
                    continue;
                }
                let payload = event.payload();
                let key = match task.pid.try_uint(payload).unwrap_or(0) as i32 {
                    0 => (Context::Idle, "idle".to_owned(), None),
                    pid => (
                        Context::Task,
                        lossy(task.name.try_text(payload).unwrap_or_default()),
                        Some((pid, task.priority(payload))),
                    ),
                };
                *times.entry(key).or_default() += std::mem::take(&mut task_time);
            }
            Step::Interrupt(context, edge) => {
                // Neither kind nests in itself, and a softirq does not come upon an interrupt.
                interrupts.retain(|(open, _)| open < context);
                if edge.begins {
                    interrupts.push((*context, edge.name(event).into_owned()));
                }
            }
        }
    }
    let mut parts: Vec<_> = times
        .into_iter()
        .map(|((context, name, task), duration)| WaitPart {
            context,
            name,
            task,
            duration,
        })
        .collect();
    parts.sort_by_key(|part| std::cmp::Reverse(part.duration));
    Ok(parts)
}
