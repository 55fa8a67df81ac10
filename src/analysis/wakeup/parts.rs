//! Shares a wait out among all that had the CPUs on whose queues the task was.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::WaitPart;
use super::witness::Witness;
use crate::Trace;
use crate::analysis::model::span::{Context, TaskSpan, TaskState};
use crate::analysis::model::{Holder, Source};
use crate::analysis::names::Names;
use crate::base::strings::lossy;

const NO_TIMERS: &str = "the timer's interrupts were not recorded, so their time counts for what they came upon; \
    record irq, and on x86 irq_vectors";
const NO_MIGRATIONS: &str =
    "the task moved to another CPU at a time that was not recorded; record sched_migrate_task";

/// The context, the name, a task's pid and priority, and the CPU.
type Key = (Context, String, Option<(i32, Option<i32>)>, u32);

struct Shares<'w> {
    witness: &'w Witness,
    names: &'w Names,
    /// Whether a CPU that seems idle may well be in an interrupt that was not recorded.
    doubts_idle: bool,
    lacks_timers: bool,
    times: BTreeMap<Key, u64>,
    remarks: BTreeSet<&'static str>,
}

/// The parts, the longest first, and the remarks about them. `trace` is the machine's first.
pub(super) fn parts_of(
    wait: &TaskSpan<'_>,
    witness: &Witness,
    names: &Names,
    trace: &Trace,
) -> (Vec<WaitPart>, Vec<String>) {
    // On x86 the timer has a vector of its own. Elsewhere it is a device like any other.
    let is_x86 = trace
        .formats()
        .iter()
        .any(|format| format.system() == "irq_vectors")
        || trace
            .metadata()
            .uname()
            .is_some_and(|uname| uname.machine().contains("86"));
    let has = |source| witness.sources.contains(&source);
    let wake = witness
        .chain
        .first()
        .filter(|_| wait.state == TaskState::Woken);
    let has_unnamed_waker =
        wake.is_some_and(|wake| wake.context == Context::Interrupt && wake.handler.is_none());
    let lacks_timers =
        !has(Source::Vector) && (is_x86 || has_unnamed_waker || !has(Source::Device));
    let mut shares = Shares {
        witness,
        names,
        doubts_idle: lacks_timers && (is_x86 || has_unnamed_waker),
        lacks_timers,
        times: BTreeMap::new(),
        remarks: BTreeSet::new(),
    };
    shares.follow_queues(wait);
    let part = |((context, name, task, cpu), duration)| WaitPart {
        context,
        name,
        task,
        cpu,
        duration,
    };
    let mut parts = Vec::from_iter(shares.times.into_iter().map(part));
    parts.sort_by_key(|part| std::cmp::Reverse(part.duration));
    (
        parts,
        shares.remarks.into_iter().map(str::to_owned).collect(),
    )
}

fn overlap(times: &Range<u64>, start: u64, end: u64) -> Range<u64> {
    start.max(times.start)..end.min(times.end)
}

fn length(times: &Range<u64>) -> u64 {
    times.end.saturating_sub(times.start)
}

impl Shares<'_> {
    fn add(&mut self, key: Key, duration: u64) {
        if duration > 0 {
            *self.times.entry(key).or_default() += duration;
        }
    }

    fn follow_queues(&mut self, wait: &TaskSpan<'_>) {
        let moves = &self.witness.moves;
        let mut since = wait.queued_at.unwrap_or(0).clamp(wait.start, wait.end);
        let waker_cpu = self.witness.chain.first().map_or(wait.cpu, |wake| wake.cpu);
        self.add(
            (Context::Waking, "waking".to_owned(), None, waker_cpu),
            since - wait.start,
        );
        // Without `sched_wakeup`, only a migration or the run shows the first queue.
        let mut cpu = moves
            .first()
            .map_or(wait.cpu, |first| first.from.unwrap_or(first.to));
        for step in moves {
            let until = step.time.max(since);
            self.share_out(cpu, since..until);
            (cpu, since) = (step.to, until);
        }
        // An idle CPU runs a task as soon as it has pulled it. A busy one may have had it for any time.
        let stints = self.witness.stints.iter();
        let last_holder = stints
            .filter(|stint| stint.cpu == wait.cpu)
            .max_by_key(|stint| stint.end);
        if cpu == wait.cpu || last_holder.is_some_and(|stint| matches!(stint.holder, Holder::Idle))
        {
            self.share_out(cpu, since..wait.end);
        } else if since < wait.end {
            self.add(
                (
                    Context::Unknown,
                    "on an unknown CPU".to_owned(),
                    None,
                    wait.cpu,
                ),
                wait.end - since,
            );
            self.remarks.insert(NO_MIGRATIONS);
        }
    }

    fn share_out(&mut self, cpu: u32, times: Range<u64>) {
        let witness = self.witness;
        let mut unknown = length(&times);
        // In the order of time. They do not overlap.
        let mut interrupted = Vec::new();
        for interruption in witness.interruptions.iter().filter(|one| one.cpu == cpu) {
            let own = overlap(&times, interruption.start, interruption.end);
            if !own.is_empty() {
                let name = lossy(&self.names.name(interruption.name));
                self.add(
                    (interruption.source.context(), name, None, cpu),
                    length(&own),
                );
                unknown = unknown.saturating_sub(length(&own));
                interrupted.push(own);
            }
        }
        interrupted.sort_by_key(|own| own.start);
        for stint in witness.stints.iter().filter(|stint| stint.cpu == cpu) {
            let own = overlap(&times, stint.start, stint.end);
            let first = interrupted.partition_point(|other| other.end <= own.start);
            let within = interrupted[first..]
                .iter()
                .take_while(|other| other.start < own.end);
            let taken: u64 = within
                .map(|other| length(&overlap(&own, other.start, other.end)))
                .sum();
            let duration = length(&own).saturating_sub(taken).min(unknown);
            let (context, name, task) = match stint.holder {
                Holder::Task(task, priority) => (
                    Context::Task,
                    task.name().into_owned(),
                    Some((task.pid, priority)),
                ),
                Holder::Idle if self.doubts_idle => {
                    (Context::Unknown, "idle or in an interrupt".to_owned(), None)
                }
                Holder::Idle => (Context::Idle, "idle".to_owned(), None),
                Holder::Lost => continue,
            };
            if duration > 0 && task.is_none() && self.lacks_timers {
                self.remarks.insert(NO_TIMERS);
            }
            self.add((context, name, task, cpu), duration);
            unknown -= duration;
        }
        self.add(
            (Context::Unknown, "not recorded".to_owned(), None, cpu),
            unknown,
        );
    }
}
