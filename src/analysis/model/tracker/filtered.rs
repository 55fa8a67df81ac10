//! Recordings that have only some switches, such as those of one program.
//!
//! Nothing is claimed of a task unless it is *followed*, that is, all its switches off a CPU are there.
//! When it got the CPU may be missing too. Then `sched_stat_runtime` tells, or perf's own records.

use super::{Occupant, Tracker};
use crate::analysis::model::Observer;
use crate::analysis::model::facts::{Fact, Named};
use crate::analysis::model::span::TaskState;
use crate::analysis::model::threads::Life;
use crate::analysis::roles::grown_to;
use crate::{SwitchKind, SwitchRecord};

impl<'t> Tracker<'t> {
    pub(super) fn follows(&self, pid: i32) -> bool {
        !self.period.is_filtered || self.period.followed.contains(&pid)
    }

    /// Whether a task that seems to be off a CPU may have got one, and shown no sign of that yet.
    pub(super) fn may_hide_runs(&self) -> bool {
        self.period.lacks_switches_in && self.period.records.is_empty()
    }

    /// The time until which a running thread is known to have had its CPU.
    pub(super) fn confirmed_until(&self, slot: usize) -> u64 {
        self.threads[slot].last_seen
    }

    /// Gives a thread that is not followed its one span.
    #[cold]
    pub(super) fn keep_unknown(&mut self, slot: usize, cpu: u32) {
        if self.threads[slot].life != Life::Live {
            self.begin_unknown(slot, cpu, self.now);
        }
    }

    /// `prev` leaves `cpu`, and the switch that brought it there is missing.
    pub(super) fn skip_filtered_switches(
        &mut self,
        cpu: u32,
        prev: Option<usize>,
        out: &mut impl Observer<'t>,
    ) {
        match prev.map(|slot| (slot, self.threads[slot].counted)) {
            Some((slot, Some(counted))) => self.run_as_counted(slot, cpu, counted, out),
            Some((slot, None)) => self.evict(slot, 0, out),
            None => {}
        }
        self.vacate(cpu, prev, out);
    }

    /// Any other thread than `newcomer` has left `cpu` unseen.
    fn vacate(&mut self, cpu: u32, newcomer: Option<usize>, out: &mut impl Observer<'t>) {
        if let Occupant::Thread(slot) = self.cpus[cpu as usize].occupant
            && Some(slot) != newcomer
        {
            let time = self.confirmed_until(slot);
            self.forget(slot, time, out);
            let since = &mut self.cpus[cpu as usize].since;
            *since = time.max(*since);
        }
    }

    /// Begins a run that no switch has announced.
    fn run_from(&mut self, slot: usize, cpu: u32, start: u64, out: &mut impl Observer<'t>) {
        self.vacate(cpu, Some(slot), out);
        if self.was_woken_asleep(slot, start) {
            self.wake_early(slot, out);
        }
        let thread = &mut self.threads[slot];
        thread.early_wake = None;
        match thread.state() {
            Some(TaskState::Running) => self.evict(slot, 0, out),
            // Counts by other CPUs may be missing, so the run may have begun up to a tick earlier.
            Some(state) if state.is_waiting() => self.forget(slot, 0, out),
            Some(state) if state != TaskState::Unknown => self.doubts.unwoken_sleeps += 1,
            _ => {}
        }
        let thread = &self.threads[slot];
        let earliest = if thread.life == Life::Live {
            thread.span.start
        } else {
            thread.span.end
        };
        let start = start
            .max(self.cpus[cpu as usize].since)
            .min(self.now)
            .max(earliest);
        self.end(slot, start, true, out);
        self.begin(slot, TaskState::Running, cpu, start).open_start = true;
    }

    fn run_as_counted(
        &mut self,
        slot: usize,
        cpu: u32,
        (first, sum): (u64, u64),
        out: &mut impl Observer<'t>,
    ) {
        self.run_from(slot, cpu, self.now.saturating_sub(sum).min(first), out);
        self.threads[slot].counted = Some((first, sum));
    }

    /// The kernel reads its clock some time before each switch. So that a run lasts as long as it has
    /// counted, the start moves as late as the end is.
    #[cold]
    pub(super) fn shorten_to_count(&mut self, slot: usize, out: &mut impl Observer<'t>) {
        let thread = &mut self.threads[slot];
        let Some((first, sum)) = thread.counted.take() else {
            return;
        };
        let (cpu, start) = (thread.span.cpu, self.now.saturating_sub(sum).min(first));
        if thread.state() == Some(TaskState::Running) && start > thread.span.start {
            self.forget(slot, 0, out);
            self.end(slot, start, true, out);
            self.begin(slot, TaskState::Running, cpu, start).open_start = true;
        }
    }

    /// The kernel has counted `runtime` for a task. Another CPU may do that.
    pub(super) fn count_runtime(
        &mut self,
        fact: &Fact,
        task: &Named,
        runtime: u64,
        out: &mut impl Observer<'t>,
    ) {
        let is_local = fact.pid == task.pid;
        if task.pid <= 0 || !is_local && !self.follows(task.pid) {
            return;
        }
        let (slot, now) = (self.slot(task, out), self.now);
        let thread = &mut self.threads[slot];
        if thread.state() == Some(TaskState::Running) && (!is_local || thread.span.cpu == fact.cpu)
        {
            thread.last_seen = now;
            if let Some((_, sum)) = &mut thread.counted {
                *sum = sum.saturating_add(runtime);
            }
            return;
        }
        // Another CPU's count of the last run may come just after the switch that has ended it.
        if !is_local && now.saturating_sub(runtime / 2) <= thread.last_seen {
            return;
        }
        let (first, sum) = thread.counted.unwrap_or((now, 0));
        let counted = *thread.counted.insert((first, sum.saturating_add(runtime)));
        if !is_local {
            return;
        }
        self.run_as_counted(slot, fact.cpu, counted, out);
        if !self.threads[slot].is_followed {
            self.vacate(fact.cpu, None, out);
        }
    }

    /// Takes perf's records up to `time`. Of equal times, events come first, since the kernel traces a
    /// `sched_switch` before it tells perf.
    pub(super) fn take_records_before(&mut self, time: u64, out: &mut impl Observer<'t>) {
        while let Some(&record) = self.period.records.get(self.records_taken)
            && record.timestamp() < time
        {
            self.records_taken += 1;
            self.now = self.now.max(record.timestamp());
            if record.pid() > 0 {
                self.take_record(record, out);
            }
        }
    }

    fn take_record(&mut self, record: SwitchRecord, out: &mut impl Observer<'t>) {
        let (cpu, slot) = (record.cpu(), self.slot_of_record(&record, out));
        let runs_here = grown_to(&mut self.cpus, cpu).occupant == Occupant::Thread(slot);
        let state = match record.kind() {
            SwitchKind::In | SwitchKind::Running if runs_here => return,
            SwitchKind::In => {
                self.vacate(cpu, None, out);
                return self.switch_in(slot, cpu, &None, out);
            }
            SwitchKind::Running => return self.run_from(slot, cpu, self.now, out),
            SwitchKind::Preempted => Some(TaskState::Preempted),
            SwitchKind::Exited => None,
            _ => Some(TaskState::Unknown),
        };
        // If it does not run, a `sched_switch` has come first, which tells more.
        if runs_here || self.threads[slot].life == Life::Unseen {
            self.switch_out(slot, cpu, state, &None, out);
            self.cpus[cpu as usize].since = self.now;
            if state.is_none() {
                self.threads.note_exit(record.pid(), slot);
            }
        }
    }
}
