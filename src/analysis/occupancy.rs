//! Who had which CPU during some time, and so who stood in the way of a task that waited.

use std::ops::Range;

use super::model::span::{Task, TaskSpan};
use super::model::{Holder, Interruption, Source, Stint};
use super::roles::grown_to;
use crate::Trace;

pub(super) const NO_TIMERS: &str = "the timer's interrupts were not recorded, so their time counts for what they came upon; \
    record irq, and on x86 irq_vectors";

/// A move onto a CPU's queue.
#[derive(Clone, Copy)]
pub(super) struct Move {
    pub(super) time: u64,
    pub(super) from: Option<u32>,
    pub(super) to: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occupant {
    /// With its priority.
    Task(Task, Option<i32>),
    Idle,
    Unrecorded,
    /// The task that waits is being woken, and on no queue yet.
    Waking,
    /// It has moved to another queue, at a time that was not recorded.
    OtherCpu,
}

/// A time in which nothing changed on a CPU.
#[derive(Clone)]
pub(super) struct Piece {
    pub(super) times: Range<u64>,
    pub(super) cpu: u32,
    pub(super) occupant: Occupant,
    /// The handler that came upon the occupant, with the number of its name.
    pub(super) interrupt: Option<(Source, usize)>,
}

/// Each list is in the order of time, without overlaps.
#[derive(Default)]
struct Cpu {
    stints: Vec<(Range<u64>, Occupant)>,
    interruptions: Vec<Interruption>,
}

/// It keeps what the model finds of one machine within some times.
pub(super) struct Occupancy {
    machine: usize,
    times: Range<u64>,
    cpus: Vec<Cpu>,
    /// Which kinds of interrupt the model has met at any time.
    sources: Vec<Source>,
    size: usize,
}

pub(super) fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

pub(super) fn length(times: &Range<u64>) -> u64 {
    times.end.saturating_sub(times.start)
}

impl Occupancy {
    pub(super) fn new(machine: usize, times: Range<u64>) -> Occupancy {
        Occupancy {
            machine,
            times,
            cpus: Vec::new(),
            sources: Vec::new(),
            size: 0,
        }
    }

    /// How many stints and interruptions it holds.
    pub(super) fn len(&self) -> usize {
        self.size
    }

    #[inline]
    fn covers(&self, machine: usize, start: u64, end: u64) -> bool {
        start < self.times.end && end > self.times.start && machine == self.machine
    }

    #[inline]
    pub(super) fn add_stint(&mut self, stint: &Stint) {
        if !self.covers(stint.machine, stint.start, stint.end) {
            return;
        }
        let occupant = match stint.holder {
            Holder::Task(task, priority) => Occupant::Task(task, priority),
            Holder::Idle => Occupant::Idle,
            Holder::Lost => return,
        };
        let stints = &mut grown_to(&mut self.cpus, stint.cpu).stints;
        let start = stints
            .last()
            .map_or(0, |(last, _)| last.end)
            .max(stint.start);
        stints.push((start..stint.end.max(start), occupant));
        self.size += 1;
    }

    #[inline]
    pub(super) fn add_interruption(&mut self, interruption: &Interruption) {
        if !self.sources.contains(&interruption.source) {
            self.sources.push(interruption.source);
        }
        if self.covers(interruption.machine, interruption.start, interruption.end) {
            // A handler's pieces come when it exits, after those of the handlers that came upon it.
            let earlier = &mut grown_to(&mut self.cpus, interruption.cpu).interruptions;
            let later = earlier
                .iter()
                .rev()
                .take_while(|other| other.end > interruption.end)
                .count();
            earlier.insert(earlier.len() - later, *interruption);
            self.size += 1;
        }
    }

    /// Whether the timer's interrupts are missing, and whether a CPU that seems idle may then well be in one.
    /// `trace` is the machine's first.
    pub(super) fn doubts(&self, trace: &Trace, has_unnamed_waker: bool) -> (bool, bool) {
        // On x86 the timer has a vector of its own. Elsewhere it is a device like any other.
        let is_x86 = trace
            .formats()
            .iter()
            .any(|format| format.system() == "irq_vectors")
            || trace
                .metadata()
                .uname()
                .is_some_and(|uname| uname.machine().contains("86"));
        let has = |source| self.sources.contains(&source);
        let lacks_timers =
            !has(Source::Vector) && (is_x86 || has_unnamed_waker || !has(Source::Device));
        (lacks_timers, lacks_timers && (is_x86 || has_unnamed_waker))
    }

    /// Adds pieces that tile `times`.
    pub(super) fn cut_up(&self, cpu: u32, times: Range<u64>, pieces: &mut Vec<Piece>) {
        let (stints, interruptions) = match self.cpus.get(cpu as usize) {
            Some(cpu) => (&cpu.stints[..], &cpu.interruptions[..]),
            None => (&[][..], &[][..]),
        };
        let mut now = times.start;
        while now < times.end {
            let (stint_end, occupant) =
                match stints.get(stints.partition_point(|(stint, _)| stint.end <= now)) {
                    Some((stint, occupant)) if stint.start <= now => (stint.end, *occupant),
                    Some((stint, _)) => (stint.start, Occupant::Unrecorded),
                    None => (u64::MAX, Occupant::Unrecorded),
                };
            let (handler_end, interrupt) =
                match interruptions.get(interruptions.partition_point(|one| one.end <= now)) {
                    Some(one) if one.start <= now => (one.end, Some((one.source, one.name))),
                    Some(one) => (one.start, None),
                    None => (u64::MAX, None),
                };
            let end = stint_end.min(handler_end).clamp(now + 1, times.end);
            pieces.push(Piece {
                times: now..end,
                cpu,
                occupant,
                interrupt,
            });
            now = end;
        }
    }

    /// Pieces that tile the part of a wait that lies in `times`, from the CPUs on whose queues the task was.
    pub(super) fn cut_up_wait(
        &self,
        wait: &TaskSpan<'_>,
        moves: &[Move],
        waker_cpu: u32,
        times: &Range<u64>,
    ) -> Vec<Piece> {
        let plain = |own: Range<u64>, cpu, occupant| {
            let times = overlap(&own, times);
            (!times.is_empty()).then_some(Piece {
                times,
                cpu,
                occupant,
                interrupt: None,
            })
        };
        let mut since = wait.queued_at.unwrap_or(0).clamp(wait.start, wait.end);
        let mut pieces = Vec::from_iter(plain(wait.start..since, waker_cpu, Occupant::Waking));
        // Without `sched_wakeup`, only a migration or the run shows the first queue.
        let mut cpu = moves
            .first()
            .map_or(wait.cpu, |first| first.from.unwrap_or(first.to));
        for step in moves {
            let until = step.time.clamp(since, wait.end);
            self.cut_up(cpu, overlap(&(since..until), times), &mut pieces);
            (cpu, since) = (step.to, until);
        }
        // An idle CPU runs a task as soon as it has pulled it. A busy one may have had it for any time.
        if cpu == wait.cpu || self.was_idle_until(wait.cpu, wait.end) {
            self.cut_up(cpu, overlap(&(since..wait.end), times), &mut pieces);
        } else {
            pieces.extend(plain(since..wait.end, wait.cpu, Occupant::OtherCpu));
        }
        pieces
    }

    fn was_idle_until(&self, cpu: u32, time: u64) -> bool {
        let stints = self
            .cpus
            .get(cpu as usize)
            .map_or(&[][..], |cpu| &cpu.stints);
        let before = &stints[..stints.partition_point(|(stint, _)| stint.start < time)];
        before
            .last()
            .is_some_and(|(_, occupant)| *occupant == Occupant::Idle)
    }
}
