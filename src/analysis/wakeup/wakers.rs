//! Follows a wakeup back to where it began.

use super::parts::Step;
use super::{Wait, Waker};
use crate::analysis::machines::Machines;
use crate::analysis::roles::Roles;
use crate::analysis::sched_event::Role;
use crate::analysis::span::Context;
use crate::{Event, Result, Scan};

/// Two tasks that wake each other in turn have a chain as long as the trace.
const LONGEST_CHAIN: usize = 16;

pub(super) fn wakers_of(wait: &Wait, scan: &Scan<'_>) -> Result<Vec<Waker>> {
    let is_wakeup = |role: &Role<'_>| matches!(role, Role::Wakeup { .. });
    let (roles, wakeups) = Roles::bind(scan, |format, trace| {
        Role::of(format, trace).filter(is_wakeup)
    });
    let machines = Machines::of(scan);
    let mut events = wakeups
        .learn_task_names()
        .position_range(..=wait.cause)
        .reversed()
        .events();
    let mut chain = Vec::new();
    let mut woken = wait.pid;
    // `sched_wakeup` may happen on the woken task's CPU, so it tells of the waker only if no
    // `sched_waking` comes before it.
    let mut has_waking = false;
    while let Some(event) = events.next_ref()? {
        if event.follows_gap() && !chain.is_empty() {
            break;
        }
        let Some(Role::Wakeup {
            task,
            is_waking,
            is_new,
            ..
        }) = roles.of(event)
        else {
            continue;
        };
        has_waking |= is_waking;
        let is_cause = chain.is_empty() || *is_waking || *is_new || !has_waking;
        if !is_cause
            || task.pid.try_uint(event.payload()) != Some(woken as u64)
            || machines.number(event.trace()) != wait.machine
        {
            continue;
        }
        let context = Context::of(event);
        let is_task = context == Context::Task;
        chain.push(Waker {
            context,
            name: if is_task {
                event.task_name().into_owned()
            } else {
                interrupt_name(event, context, scan)?
            },
            pid: is_task.then_some(event.pid()),
            cpu: event.cpu(),
            timestamp: event.timestamp(),
        });
        if !is_task || chain.len() == LONGEST_CHAIN {
            break;
        }
        woken = event.pid();
    }
    Ok(chain)
}

/// The name of the interrupt or the softirq that `event` happened in, or nothing.
fn interrupt_name(event: &Event<'_>, context: Context, scan: &Scan<'_>) -> Result<String> {
    let (roles, steps) = Roles::bind(&scan.clone().cpus([event.cpu()]), Step::of);
    let mut earlier_events = steps.position_range(..event.position()).reversed().events();
    while let Some(earlier) = earlier_events.next_ref()? {
        match roles
            .of(earlier)
            .filter(|_| std::ptr::eq(earlier.trace(), event.trace()))
        {
            _ if earlier.follows_gap() => break,
            Some(Step::Interrupt(kind, edge)) if *kind == context && edge.begins => {
                return Ok(edge.name(earlier).into_owned());
            }
            Some(Step::Interrupt(kind, _)) if *kind != context => {}
            Some(_) => break,
            None => {}
        }
    }
    Ok(String::new())
}
