//! The state machine that turns one machine's facts into spans and stints.
//!
//! Each live thread has a current span. A fact ends it, which hands it to an [`Observer`], and begins
//! the next. If the fact contradicts the span, the tracker *forgets* the span, which makes it unknown.
//! A CPU is *blind* while the recording may lack its events.

mod blindness;
mod filtered;
mod identity;
mod switches;
mod wakeups;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use super::coverage::Doubts;
use super::facts::{Fact, Rarer, What};
use super::interrupts::{Edge, Interruption, Nesting};
use super::probe::Period;
use super::span::{TaskSpan, TaskState, TimelineItem};
use super::threads::{Life, Threads};
use super::{Holder, Observer, Stint};
use crate::Loss;
use crate::analysis::roles::grown_to;

#[derive(Clone, Copy, Default, PartialEq)]
enum Occupant {
    #[default]
    Unknown,
    Idle,
    /// The thread in this slot, whose span is running.
    Thread(usize),
    /// The thread with this pid, until it turned up on another CPU.
    Vanished(i32),
}

#[derive(Default)]
struct Cpu {
    occupant: Occupant,
    /// No switch has happened since this time.
    since: u64,
    blind_until: u64,
    interrupts: Nesting,
}

#[derive(Default)]
pub(super) struct Tracker<'t> {
    machine: u32,
    /// Shared by the trackers of all machines, so that ids differ.
    task_count: Arc<AtomicU32>,
    threads: Threads<'t>,
    /// Includes every thread whose state off a CPU is known, so that a loss need not visit the others.
    off_cpu: Vec<usize>,
    cpus: Vec<Cpu>,
    now: u64,
    /// The latest time until which any CPU is blind.
    blind_until: u64,
    period: Period<'t>,
    /// The next is last.
    later_periods: Vec<Period<'t>>,
    /// Those that a scan has told of before their period, with their starts.
    later_losses: Vec<(u64, Loss<'t>)>,
    /// How many of the period's records have been taken.
    records_taken: usize,
    /// The time of the next record or period.
    next_appointment: u64,
    pub(super) doubts: Doubts,
}

#[inline(always)]
fn needs_details<'t, O: Observer<'t>>(_: &O) -> bool {
    O::NEEDS_DETAILS
}

impl<'t> Tracker<'t> {
    pub(super) fn for_machines(periods: &[Vec<Period<'t>>]) -> Vec<Tracker<'t>> {
        let task_count = Arc::<AtomicU32>::default();
        let tracker = |(machine, periods): (u32, &Vec<Period<'t>>)| Tracker {
            machine,
            task_count: task_count.clone(),
            later_periods: periods.iter().rev().cloned().collect(),
            ..Tracker::default()
        };
        (0..).zip(periods).map(tracker).collect()
    }

    #[inline(always)]
    pub(super) fn take(&mut self, fact: &Fact, what: What<'_, 't>, out: &mut impl Observer<'t>) {
        match what {
            What::Switch(switch) => {
                self.advance_to(fact, out);
                self.switch(fact, switch, out);
            }
            What::Wake(task, stack) => {
                self.advance_to(fact, out);
                self.wake(fact, task, stack, out);
            }
            What::Rarer(rest) => self.take_rarer(fact, rest, out),
        }
    }

    #[inline(always)]
    fn advance_to(&mut self, fact: &Fact, out: &mut impl Observer<'t>) {
        if fact.time >= self.next_appointment {
            self.catch_up(fact.time, out);
        }
        self.now = self.now.max(fact.time);
        grown_to(&mut self.cpus, fact.cpu);
    }

    #[inline(never)]
    fn take_rarer(&mut self, fact: &Fact, rest: &Rarer<'t>, out: &mut impl Observer<'t>) {
        if !matches!(rest, Rarer::Loss(_)) {
            self.advance_to(fact, out);
        }
        match *rest {
            Rarer::Migration { pid, from, to } => self.migrate(pid, from, to, out),
            Rarer::Runtime {
                ref task,
                runtime,
                vruntime,
            } => {
                if self.period.is_filtered {
                    self.count_runtime(fact, task, runtime, out);
                }
                if let Some(vruntime) = vruntime {
                    self.note_vruntime(task.pid, vruntime, out);
                }
            }
            Rarer::Priority { pid, priority } => self.change_priority(pid, priority, out),
            Rarer::Fork { child, process } => self.fork(fact.pid, child, process, out),
            Rarer::Exec { pid, old_pid } => self.exec(fact.cpu, pid, old_pid, out),
            Rarer::Exit { pid } => self.begin_exit(pid),
            Rarer::StateDump { ref task, process } => self.describe(task, process),
            Rarer::Interrupt(edge) => self.interrupt(fact.cpu, edge, out),
            Rarer::Completion(device) => self.cpus[fact.cpu as usize]
                .interrupts
                .complete(device, self.now),
            Rarer::Loss(loss) => self.lose(fact.time, loss, out),
        }
    }

    /// Takes the records before `time`, and moves on to the period that `time` is in.
    #[cold]
    fn catch_up(&mut self, time: u64, out: &mut impl Observer<'t>) {
        loop {
            self.take_records_before(time, out);
            let is_first = self.period.cpus.is_empty();
            let Some(next) = self
                .later_periods
                .pop_if(|next| is_first || next.start <= time)
            else {
                break;
            };
            self.end_period(self.period.end, out);
            self.begin_period(next, out);
        }
        let record = self
            .period
            .records
            .get(self.records_taken)
            .map(|record| record.timestamp());
        let period = self.later_periods.last().map(|period| period.start);
        self.next_appointment = record.or(period).unwrap_or(u64::MAX);
    }

    /// Ends all spans at the end of the recording, or at `until`.
    pub(super) fn finish(&mut self, until: u64, out: &mut impl Observer<'t>) {
        self.catch_up(until, out);
        self.end_period(self.period.end.min(until), out);
        self.introduce_the_rest(out);
    }

    fn interrupt(&mut self, cpu: u32, edge: Edge, out: &mut impl Observer<'t>) {
        let machine = self.machine as usize;
        let nesting = &mut self.cpus[cpu as usize].interrupts;
        nesting.take(edge, self.now, |source, name, start, end| {
            out.interruption(&Interruption {
                machine,
                cpu,
                start,
                end,
                source,
                name,
            });
        });
    }

    fn change_priority(&mut self, pid: i32, priority: i16, out: &mut impl Observer<'t>) {
        let Some(slot) = self.threads.find(pid) else {
            return;
        };
        let thread = &mut self.threads[slot];
        let earlier = thread.priority.replace(priority);
        if thread.state() == Some(TaskState::Running) {
            thread.earlier_priorities.push((self.now, earlier));
        }
        if thread.life == Life::Live {
            out.instant(TimelineItem::Priority {
                task: thread.span.task,
                timestamp: self.now,
                priority: priority.into(),
            });
        }
    }

    /// Begins a span at `start`. The thread's last span must have ended.
    #[inline(always)]
    fn begin(&mut self, slot: usize, state: TaskState, cpu: u32, start: u64) -> &mut TaskSpan<'t> {
        let thread = &mut self.threads[slot];
        thread.is_first_span = thread.life == Life::Unseen;
        thread.life = Life::Live;
        if state == TaskState::Running {
            self.cpus[cpu as usize].occupant = Occupant::Thread(slot);
            thread.last_seen = self.now;
        } else if !thread.is_listed {
            thread.is_listed = true;
            self.off_cpu.push(slot);
        }
        thread.span.restart(state, cpu, start);
        &mut thread.span
    }

    /// Hands a thread's span to the observer, if it has one. Another must begin, or its life must change.
    #[inline(always)]
    fn end(&mut self, slot: usize, time: u64, is_open: bool, out: &mut impl Observer<'t>) {
        let thread = &mut self.threads[slot];
        if thread.life != Life::Live {
            return;
        }
        let span = &mut thread.span;
        (span.end, span.open_end, span.priority) = (time.max(span.start), is_open, thread.priority);
        if span.state == TaskState::Running {
            self.cpus[span.cpu as usize].occupant = Occupant::Unknown;
            let mut start = span.start;
            let mut hold_until = |end: u64, priority: Option<i16>| {
                let end = end.clamp(start, span.end);
                out.stint(&Stint {
                    machine: self.machine as usize,
                    cpu: span.cpu,
                    start: std::mem::replace(&mut start, end),
                    end,
                    holder: Holder::Task(span.task, priority.map(i32::from)),
                });
            };
            for &(change, priority) in &thread.earlier_priorities {
                hold_until(change, priority);
            }
            hold_until(span.end, thread.priority);
            if let Some(&(_, first)) = thread.earlier_priorities.first() {
                span.priority = first;
                thread.earlier_priorities.clear();
            }
        }
        if span.end > span.start || !span.is_open() {
            out.span(span);
        }
        if needs_details(out) {
            span.drop_details();
        }
    }

    /// Makes a live thread's state unknown from `time` on, which may lie in the past.
    #[cold]
    fn forget(&mut self, slot: usize, time: u64, out: &mut impl Observer<'t>) {
        let thread = &mut self.threads[slot];
        if thread.life != Life::Live || thread.span.is_unrecorded {
            return;
        }
        // After an early waking it is not even known whether the task has slept at all.
        let time = match thread.early_wake.take() {
            Some(_) if thread.span.state != TaskState::Running => thread.span.start,
            _ => time.max(thread.span.start),
        };
        (thread.softirq, thread.counted) = (None, None);
        let cpu = thread.span.cpu;
        // That a wait has begun is known, even if nothing of its length is.
        if thread.span.state == TaskState::Preempted && time == thread.span.start {
            let span = &mut thread.span;
            (span.end, span.open_end, span.priority) = (time, true, thread.priority);
            out.span(&mut span.clone());
        }
        self.end(slot, time, true, out);
        self.begin_unknown(slot, cpu, time);
    }

    fn begin_unknown(&mut self, slot: usize, cpu: u32, start: u64) -> &mut TaskSpan<'t> {
        let span = self.begin(slot, TaskState::Unknown, cpu, start);
        (span.is_unrecorded, span.open_start) = (true, true);
        span
    }

    fn hold(&self, cpu: u32, start: u64, end: u64, holder: Holder, out: &mut impl Observer<'t>) {
        let machine = self.machine as usize;
        out.stint(&Stint {
            machine,
            cpu,
            start,
            end: end.max(start),
            holder,
        });
    }
}
