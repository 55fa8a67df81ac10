//! Tells a critical path in a few plain sentences.

use std::cmp::Reverse;
use std::hash::Hash;

use foldhash::HashMap;

use super::path::{Link, Path, Step};
use super::{Culprit, CulpritKind, Explanation};
use crate::analysis::model::span::TaskState;
use crate::analysis::occupancy::length;
use crate::analysis::words;

/// So many parts of a time are told, and only those of at least one in so many.
const MOST_PARTS: usize = 4;
const LEAST_SHARE: u64 = 12;

/// What the task itself was doing.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Phase {
    Running,
    Waiting,
    /// With what it was blocked in, and the pid of its waker.
    Blocked(String, Option<i32>),
    Unknown,
}

/// The parts that are worth telling, the longest first, each with its time and its steps.
fn main_parts<'s, Key: Hash + Eq>(
    steps: &[&'s Step],
    key_of: impl Fn(&'s Step) -> Key,
) -> Vec<(u64, Vec<&'s Step>)> {
    let mut parts = HashMap::<Key, (u64, Vec<&Step>)>::default();
    for &step in steps {
        let part = parts.entry(key_of(step)).or_default();
        part.0 += length(&step.times);
        part.1.push(step);
    }
    let whole: u64 = parts.values().map(|(time, _)| time).sum();
    let mut parts = Vec::from_iter(parts.into_values());
    parts.sort_by_key(|(time, steps)| (Reverse(*time), steps[0].times.start));
    let told = parts
        .iter()
        .take(MOST_PARTS)
        .filter(|(time, _)| *time >= whole / LEAST_SHARE)
        .count();
    parts.truncate(told.max(1));
    parts
}

/// Such as ` on a futex (0x4be480)`.
fn place_of(link: &Link<'_>) -> String {
    match (&link.lock, &link.syscall) {
        _ if link.is_creation => " to be created".to_owned(),
        (Some((kind, name)), _) => format!(" on a {kind} ({name})"),
        (None, Some(call)) => format!(" in {call}()"),
        (None, None) if link.state == TaskState::Uninterruptible => " in state D".to_owned(),
        (None, None) => String::new(),
    }
}

/// Or may have been: it was on no CPU and on no queue.
fn is_blocked(step: &Step) -> bool {
    step.cpu.is_none()
}

impl Path<'_> {
    fn phase(&self, step: &Step) -> Phase {
        // A lock is not taken until the task has run again.
        let lock = step
            .after
            .map(|link| &self.links[link])
            .filter(|link| link.lock.is_some());
        match self.chain(step.link).last().or(lock) {
            Some(own) => Phase::Blocked(place_of(own), own.waker),
            None if step.state == TaskState::Running => Phase::Running,
            None if step.state.is_waiting() => Phase::Waiting,
            None => Phase::Unknown,
        }
    }

    /// The steps in which a task of lower priority than the explained one kept that from going on, by keeping
    /// another of lower priority off a CPU. A wait for work that did not exist yet is no inversion.
    pub(super) fn inverted_steps(&self) -> Vec<&Step> {
        let own_block = |step: &Step| self.chain(step.link).last();
        let is_same_block = |a: &Step, b: &Step| {
            own_block(a).map(|link| &link.times) == own_block(b).map(|link| &link.times)
        };
        let mut inverted = Vec::new();
        for steps in self.steps.chunk_by(is_same_block) {
            let Some((block, own)) =
                own_block(&steps[0]).and_then(|block| Some((block, block.priority?)))
            else {
                continue;
            };
            let has_sleep = steps
                .iter()
                .any(|step| step.culprit.kind == CulpritKind::Timer);
            if block.state == TaskState::Idle || has_sleep && block.lock.is_none() {
                continue;
            }
            let is_lower = |priority: Option<i32>| priority.is_some_and(|priority| priority > own);
            let is_inverted = |step: &&Step| {
                step.state.is_waiting()
                    && is_lower(step.priority)
                    && is_lower(step.culprit.priority)
            };
            inverted.extend(steps.iter().filter(is_inverted));
        }
        inverted
    }
}

impl Explanation<'_> {
    fn time(&self, time: u64) -> String {
        words::duration(time, self.scan.clock())
    }

    pub(super) fn tell(&self) -> Vec<String> {
        let (name, path) = (self.task.name(), &self.path);
        let mut sentences = Vec::new();
        for (time, steps) in main_parts(&Vec::from_iter(&path.steps), |step| path.phase(step)) {
            let time = self.time(time);
            let causes = main_parts(&steps, |step| {
                (
                    step.task.pid,
                    step.state.is_waiting(),
                    step.culprit.identity(),
                    is_blocked(step),
                )
            });
            let mut clauses = Vec::from_iter(
                causes
                    .iter()
                    .map(|(time, steps)| self.clause(steps[0], *time)),
            );
            let opening = match path.phase(steps[0]) {
                Phase::Running => {
                    let interrupted = causes
                        .iter()
                        .filter(|(_, steps)| steps[0].culprit.kind != CulpritKind::Task);
                    clauses = interrupted
                        .map(|(time, steps)| self.clause(steps[0], *time))
                        .collect();
                    format!("{name} ran for {time}.")
                }
                Phase::Waiting => format!("{name} waited {time} for a CPU."),
                Phase::Blocked(place, Some(waker)) => {
                    format!("{name} waited {time}{place} for {}.", self.name_of(waker))
                }
                Phase::Blocked(place, None) => format!("{name} was blocked for {time}{place}."),
                Phase::Unknown => {
                    clauses.clear();
                    format!("The recording does not show what {name} did for {time}.")
                }
            };
            sentences.push(
                [opening]
                    .into_iter()
                    .chain(clauses)
                    .collect::<Vec<_>>()
                    .join(" "),
            );
        }
        if let Some((holder, culprit, _)) = self.inversion_parts() {
            sentences.push(format!(
                "This is a priority inversion: {} has a lower priority than {name}, but ran in place of {}, which {name} needed.",
                culprit.name, holder
            ));
        }
        sentences
    }

    /// The task that was kept off a CPU longest, the one that did it, and the time of the whole inversion.
    pub(super) fn inversion_parts(&self) -> Option<(String, &Culprit, u64)> {
        let steps = self.path.inverted_steps();
        let time: u64 = steps.iter().map(|step| length(&step.times)).sum();
        let parts = main_parts(&steps, |step| (step.task.pid, step.culprit.pid));
        let step = parts
            .first()
            .filter(|_| time >= length(&self.interval) / LEAST_SHARE)?
            .1[0];
        Some((step.task.name().into_owned(), &step.culprit, time))
    }

    /// What the culprits with this one's name have mainly done.
    pub(in crate::analysis) fn sentence_about(&self, culprit: &Culprit) -> String {
        let steps = self
            .path
            .steps
            .iter()
            .filter(|step| step.culprit.name == culprit.name);
        let parts = main_parts(&Vec::from_iter(steps), |step| {
            (step.task.name, step.state.is_waiting(), is_blocked(step))
        });
        parts
            .first()
            .map(|(time, steps)| self.clause(steps[0], *time))
            .unwrap_or_default()
    }

    fn name_of(&self, pid: i32) -> String {
        self.path
            .task_with(pid)
            .map_or(pid.to_string(), |task| task.name().into_owned())
    }

    /// A sentence about one culprit's share of a time that has just been named.
    fn clause(&self, step: &Step, time: u64) -> String {
        let (task, culprit, time) = (step.task.name(), &step.culprit.name, self.time(time));
        let place = self
            .path
            .chain(step.link)
            .next()
            .filter(|link| link.outer.is_some())
            .map(place_of)
            .unwrap_or_default();
        match step.culprit.kind {
            CulpritKind::Task
                if step
                    .after
                    .is_some_and(|link| self.path.links[link].waker == step.culprit.pid) =>
            {
                format!("{culprit} ran on for {time} of it, after waking {task}.")
            }
            CulpritKind::Task if step.state.is_waiting() && *culprit == task => {
                format!("Another {culprit} kept one off the CPU for {time} of it.")
            }
            CulpritKind::Task if step.state.is_waiting() => {
                format!("{culprit} kept {task} off the CPU for {time} of it.")
            }
            CulpritKind::Task => format!("{task} ran for {time} of it."),
            CulpritKind::Device => {
                format!("{task} waited for the device {culprit} for {time} of it.")
            }
            CulpritKind::Timer => format!("{task} slept{place} until a timer for {time} of it."),
            CulpritKind::Interrupt if is_blocked(step) && culprit == "BLOCK" => {
                format!(
                    "{task} waited for a disk for {time} of it; record block_rq_complete to see which."
                )
            }
            CulpritKind::Interrupt if is_blocked(step) => {
                format!("{task} waited{place} for the interrupt {culprit} for {time} of it.")
            }
            CulpritKind::Interrupt => {
                format!("The interrupt {culprit} had the CPU of {task} for {time} of it.")
            }
            CulpritKind::Idle if step.state == TaskState::Preempted => {
                format!(
                    "The CPU was idle for {time} of it while {task} could run, as it is when a task is throttled."
                )
            }
            CulpritKind::Idle => {
                format!("The CPU was still idle for {time} of it after {task} was woken.")
            }
            CulpritKind::Waking => format!("Waking {task} took {time} of it."),
            CulpritKind::Unknown => {
                format!(
                    "What held {task} up for {time} of it is unknown; record {}.",
                    step.needs.unwrap_or("more")
                )
            }
        }
    }
}
