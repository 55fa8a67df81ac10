//! The times in which CPUs are not recorded: before and between files, in losses, and where a switch
//! is missing.

use super::{Cpu, Occupant, Tracker};
use crate::Loss;
use crate::analysis::model::probe::{Period, RecordedCpu};
use crate::analysis::model::span::TaskState;
use crate::analysis::model::threads::Life;
use crate::analysis::model::{Holder, Observer};
use crate::analysis::roles::grown_to;

impl<'t> Tracker<'t> {
    /// Whether the recording has this CPU's events now.
    #[inline(always)]
    pub(super) fn sees(&self, cpu: u32) -> bool {
        let cpu = self.cpus.get(cpu as usize);
        cpu.is_some_and(|cpu| self.now >= cpu.blind_until)
    }

    /// Whether a thread seems to wait, but may have been taken away by a blind CPU, or may have been woken
    /// while it ran on a CPU that has had no switch. Only a switch to it confirms such a wait.
    pub(super) fn is_wait_in_doubt(&self, slot: usize) -> bool {
        let thread = &self.threads[slot];
        let cpu = self.cpus.get(thread.span.cpu as usize);
        let may_run = cpu
            .is_some_and(|cpu| cpu.occupant == Occupant::Unknown && cpu.since <= thread.span.start);
        thread.state().is_some_and(TaskState::is_waiting)
            && (thread.span.start < self.blind_until || may_run)
    }

    pub(super) fn begin_period(&mut self, period: Period<'t>, out: &mut impl Observer<'t>) {
        let cpu_of = |recorded: &RecordedCpu| Cpu {
            since: match recorded.first {
                Some((time, _)) if !period.is_filtered => time,
                _ => 0,
            },
            blind_until: recorded.recorded_from,
            ..Cpu::default()
        };
        self.cpus = period.cpus.iter().map(cpu_of).collect();
        self.blind_until = match period.has_more_cpus {
            true => u64::MAX,
            false => self
                .cpus
                .iter()
                .map(|cpu| cpu.blind_until)
                .max()
                .unwrap_or(0),
        };
        (self.now, self.records_taken) = (self.now.max(period.start), 0);
        self.period = period;
        for slot in self.threads.slots() {
            self.threads[slot].is_followed = self.follows(self.threads[slot].span.task.pid);
        }
        for (start, loss) in std::mem::take(&mut self.later_losses) {
            self.note_loss(start, loss, out);
        }
    }

    /// Nothing is known after `time`, not even which tasks there are.
    pub(super) fn end_period(&mut self, time: u64, out: &mut impl Observer<'t>) {
        self.now = self.now.max(time);
        // No switch confirms the last run on a CPU, so it is believed only if none has been missing.
        let trusts_cpus = !self.period.is_filtered && self.doubts.broken_switches == 0;
        for cpu in (0..self.period.cpus.len() as u32).filter(|_| trusts_cpus) {
            self.adopt_without_switch(cpu, out);
            let Cpu {
                occupant, since, ..
            } = self.cpus[cpu as usize];
            if occupant == Occupant::Idle {
                self.hold(cpu, since, self.now, Holder::Idle, out);
            }
        }
        let trusts_runs = trusts_cpus || self.period.is_filtered && !self.period.lacks_switches_in;
        let mut slots = self.threads.slots();
        slots.retain(|&slot| self.threads[slot].life == Life::Live);
        let (running, off_cpu): (Vec<_>, Vec<_>) = slots
            .iter()
            .partition(|&&slot| self.threads[slot].span.state == TaskState::Running);
        for slot in off_cpu {
            if self.threads[slot].early_wake.is_some()
                || self.is_wait_in_doubt(slot)
                || self.may_hide_runs()
            {
                self.forget(slot, 0, out);
            }
        }
        for slot in running.into_iter().filter(|_| !trusts_runs) {
            self.forget(slot, self.confirmed_until(slot), out);
        }
        for slot in slots {
            self.end(slot, self.now, true, out);
            let thread = &mut self.threads[slot];
            (thread.life, thread.early_wake, thread.softirq) = (Life::Unseen, None, None);
        }
    }

    /// A CPU that has had no switch still runs the task of its first event.
    fn adopt_without_switch(&mut self, cpu: u32, out: &mut impl Observer<'t>) {
        let Cpu {
            occupant, since, ..
        } = self.cpus[cpu as usize];
        if let Some((first, Some(task))) = self.period.cpus[cpu as usize].first
            && occupant == Occupant::Unknown
            && since == first
            && since < self.now
            && self.sees(cpu)
        {
            let slot = (task.pid > 0).then(|| self.slot(&task, out));
            self.adopt(cpu, slot, out);
        }
    }

    /// A gap begins at `start`.
    #[cold]
    pub(super) fn lose(&mut self, start: u64, loss: Loss<'t>, out: &mut impl Observer<'t>) {
        // A scan tells at its very start of the events that a later file lacks before its first.
        self.catch_up(
            if loss.start().is_some() {
                start
            } else {
                self.now
            },
            out,
        );
        self.note_loss(start, loss, out);
    }

    fn note_loss(&mut self, start: u64, loss: Loss<'t>, out: &mut impl Observer<'t>) {
        if self
            .later_periods
            .last()
            .is_some_and(|next| next.start <= start)
        {
            return self.later_losses.push((start, loss));
        }
        let mut other_buffers = self.period.other_buffers.iter();
        if other_buffers.any(|&other| std::ptr::eq(other, loss.buffer())) {
            return grown_to(&mut self.cpus, loss.cpu()).interrupts.forget();
        }
        self.doubts.has_losses |= !loss.is_damage();
        self.doubts.has_damage |= loss.is_damage();
        self.now = self.now.max(start);
        let (cpu, end) = (loss.cpu(), loss.end().unwrap_or(u64::MAX));
        let state = grown_to(&mut self.cpus, cpu);
        let (occupant, since) = (state.occupant, state.since);
        let lost_since = start.max(state.blind_until);
        if occupant == Occupant::Idle && self.doubts.broken_switches == 0 {
            self.hold(cpu, since, start, Holder::Idle, out);
        }
        self.hold(cpu, lost_since, end.min(self.period.end), Holder::Lost, out);
        self.blind(cpu, start, end, out);
    }

    /// Anything may have happened on `cpu` from `start` to `end`: to the task that ran there, and to all
    /// that were not running or queued elsewhere.
    pub(super) fn blind(&mut self, cpu: u32, start: u64, end: u64, out: &mut impl Observer<'t>) {
        for slot in std::mem::take(&mut self.off_cpu) {
            let thread = &self.threads[slot];
            match thread.state() {
                Some(state) if state.is_waiting() && thread.is_placed && thread.span.cpu != cpu => {
                    self.off_cpu.push(slot);
                    continue;
                }
                None | Some(TaskState::Running) => {}
                Some(_) if self.is_wait_in_doubt(slot) || self.may_hide_runs() => {
                    self.forget(slot, 0, out)
                }
                Some(_) => self.forget(slot, start, out),
            }
            self.threads[slot].is_listed = false;
        }
        if let Occupant::Thread(slot) = self.cpus[cpu as usize].occupant {
            let known_until = if self.period.is_filtered {
                self.confirmed_until(slot)
            } else {
                start
            };
            self.forget(slot, known_until, out);
        }
        let state = &mut self.cpus[cpu as usize];
        state.interrupts.forget();
        (state.occupant, state.since) = (Occupant::Unknown, end);
        state.blind_until = state.blind_until.max(end);
        self.blind_until = self.blind_until.max(end);
    }
}
