//! What the events of a wakeup and of a migration mean for a task.
//!
//! In `try_to_wake_up` the kernel traces `sched_waking` before it looks whether the task has left its
//! CPU. If the task has not, and is still queued, the waking only cancels the sleep that it was about to
//! begin. If it is just leaving, the waking is real, though it comes before the switch. Only what comes
//! next tells the two apart: another waking, or else the wakeup or the run.

use super::{Occupant, Tracker, needs_details};
use crate::analysis::model::Observer;
use crate::analysis::model::facts::{Fact, Named, WakeStep};
use crate::analysis::model::span::{Context, Stack, TaskState, TimelineItem, Wake};
use crate::analysis::model::threads::{Life, NO_ID};

impl<'t> Tracker<'t> {
    #[inline(always)]
    pub(super) fn wake(
        &mut self,
        fact: &Fact,
        task: &Named,
        stack: &Stack<'t>,
        out: &mut impl Observer<'t>,
    ) {
        if task.pid <= 0 {
            return;
        }
        if fact.step == WakeStep::New {
            self.renew(task.pid, out);
        }
        let slot = self.slot_to_wake(task, out);
        let (thread, target) = (&self.threads[slot], fact.target().unwrap_or(fact.cpu));
        let is_plain = thread.life == Life::Live
            && thread.span.start >= self.blind_until
            && !self.period.is_filtered;
        let state = thread.span.state;
        if is_plain
            && state == TaskState::Woken
            && fact.step != WakeStep::Waking
            && thread.span.queued_at.is_none()
        {
            return self.enqueue(slot, fact.target(), out);
        }
        let sleeps = is_plain
            && state != TaskState::Running
            && !state.is_waiting()
            && thread.early_wake.is_none();
        if !sleeps && !self.starts_wait(slot, fact, stack, out) {
            return;
        }
        self.threads[slot].waker_cpu = fact.cpu;
        if needs_details(out) {
            let off_stack = self.threads[slot].span.off_stack.clone();
            self.end(slot, self.now, false, out);
            self.begin_wait(
                slot,
                (target, self.now),
                (self.wake_of(fact), stack.clone()),
                off_stack,
                out,
            );
        } else {
            self.end(slot, self.now, false, out);
            self.begin(slot, TaskState::Woken, target, self.now);
        }
        if fact.step == WakeStep::Waking {
            // If migrations are recorded, one follows unless the task stays on its last CPU.
            let is_final = self.period.has_migrations && !self.period.has_wakeups;
            self.threads[slot].is_placed = is_final && self.sees(target);
        } else {
            self.enqueue(slot, fact.target(), out);
        }
    }

    /// Sees to all but the wakeup of a task that plainly sleeps. Returns whether a new wait starts now.
    #[inline(never)]
    fn starts_wait(
        &mut self,
        slot: usize,
        fact: &Fact,
        stack: &Stack<'t>,
        out: &mut impl Observer<'t>,
    ) -> bool {
        let (step, target) = (fact.step, fact.target().unwrap_or(fact.cpu));
        let (thread, early) = (&self.threads[slot], || {
            Some(Box::new((self.wake_of(fact), stack.clone())))
        });
        let is_in_doubt = thread.span.start < self.blind_until;
        match thread.state() {
            _ if !thread.is_followed => self.keep_unknown(slot, target),
            // A waking from the task's own CPU cannot race with its switch.
            Some(TaskState::Running) if step == WakeStep::Waking && thread.span.cpu != fact.cpu => {
                self.threads[slot].early_wake = early();
            }
            Some(TaskState::Running) => self.threads[slot].early_wake = None,
            // It was preempted on its way to sleep.
            Some(TaskState::Preempted) if !is_in_doubt => {}
            Some(TaskState::Woken)
                if step != WakeStep::Waking
                    && thread.span.queued_at.is_none()
                    && (!is_in_doubt || thread.span.cpu == target) =>
            {
                self.enqueue(slot, fact.target(), out);
            }
            // It has run and slept unseen.
            Some(TaskState::Woken | TaskState::Preempted) => {
                self.forget(slot, 0, out);
                return true;
            }
            // It may have been woken unseen, and be running. Its next sign tells.
            Some(_) if self.may_hide_runs() && !thread.span.is_unrecorded => {
                if !self.was_woken_asleep(slot, self.now) {
                    self.threads[slot].early_wake = early();
                }
            }
            Some(_) if thread.early_wake.is_some() && step == WakeStep::Wakeup => {
                self.wake_early(slot, out);
                self.enqueue(slot, fact.target(), out);
            }
            _ => {
                self.threads[slot].early_wake = None;
                return true;
            }
        }
        false
    }

    /// A waking that was held back has turned out to be real. So the thread has waited since then, or since
    /// it left its CPU.
    #[cold]
    pub(super) fn wake_early(&mut self, slot: usize, out: &mut impl Observer<'t>) {
        let thread = &mut self.threads[slot];
        let Some(early) = thread.early_wake.take() else {
            return;
        };
        let (cpu, off_stack) = (thread.span.cpu, thread.span.off_stack.clone());
        let start = early.0.time.max(thread.span.start);
        thread.is_placed = false;
        if start > thread.span.start {
            self.end(slot, start, false, out);
        }
        self.begin_wait(slot, (cpu, start), *early, off_stack, out);
    }

    /// Whether a waking is held back that came during a thread's sleep, and before `time`.
    pub(super) fn was_woken_asleep(&self, slot: usize, time: u64) -> bool {
        let thread = &self.threads[slot];
        let early = thread.early_wake.as_ref();
        early.is_some_and(|early| (thread.span.start + 1..=time).contains(&early.0.time))
    }

    #[inline(always)]
    fn begin_wait(
        &mut self,
        slot: usize,
        (cpu, start): (u32, u64),
        (wake, wakeup_stack): (Wake, Stack<'t>),
        off_stack: Stack<'t>,
        out: &mut impl Observer<'t>,
    ) {
        let difference = self.vruntime_difference(slot, cpu);
        let span = self.begin(slot, TaskState::Woken, cpu, start);
        if !needs_details(out) {
            return;
        }
        (span.off_stack, span.wakeup_stack) = (off_stack, wakeup_stack);
        (span.wake, span.vruntime_difference) = (Some(wake), difference);
        out.instant(TimelineItem::Runnable {
            task: span.task,
            timestamp: start,
        });
        out.wake(&span.task, &wake);
    }

    /// A woken thread is on a queue now. Old kernels do not say on which.
    #[inline(always)]
    fn enqueue(&mut self, slot: usize, target: Option<u32>, out: &mut impl Observer<'t>) {
        let is_placed = target.is_some_and(|cpu| self.sees(cpu));
        let thread = &mut self.threads[slot];
        (thread.is_placed, thread.span.queued_at) = (is_placed, Some(self.now));
        if let Some(cpu) = target {
            thread.span.cpu = cpu;
            out.queue(&thread.span, None, cpu, self.now);
        }
    }

    pub(super) fn migrate(&mut self, pid: i32, from: u32, to: u32, out: &mut impl Observer<'t>) {
        out.migration(self.machine as usize, pid, to, self.now);
        let sees_target = self.sees(to);
        let Some(slot) = self.threads.find(pid) else {
            return;
        };
        let thread = &mut self.threads[slot];
        if thread.state().is_some_and(TaskState::is_waiting) && to <= u16::MAX.into() {
            thread.is_placed &= sees_target && thread.span.cpu == from;
            thread.span.cpu = to;
            out.queue(&thread.span, Some(from), to, self.now);
        }
    }

    #[inline(always)]
    fn wake_of(&self, fact: &Fact) -> Wake {
        let cpu = &self.cpus[fact.cpu as usize];
        let slot = match cpu.occupant {
            Occupant::Thread(slot)
                if fact.pid < 0 || self.threads[slot].span.task.pid == fact.pid =>
            {
                Some(slot)
            }
            _ if fact.pid > 0 => self.threads.find(fact.pid),
            _ => None,
        };
        let task = slot.map(|slot| self.threads[slot].span.task);
        let handler = cpu.interrupts.innermost();
        let plain = if fact.pid == 0 {
            Context::Idle
        } else {
            Context::Task
        };
        let context = fact
            .context()
            .or(handler.map(|(context, _)| context))
            .unwrap_or(plain);
        Wake {
            step: fact.step,
            time: self.now,
            cpu: fact.cpu,
            pid: task
                .filter(|_| fact.pid < 0)
                .map_or(fact.pid, |task| task.pid),
            task_id: task.map(|task| task.id).filter(|&id| id != NO_ID),
            context,
            handler: handler
                .filter(|(own, _)| *own == context)
                .map(|(_, name)| name as u32),
            device: cpu.interrupts.device(self.now),
        }
    }

    #[inline(always)]
    fn vruntime_difference(&self, slot: usize, cpu: u32) -> Option<i64> {
        let own = self.threads[slot].vruntime?;
        let Occupant::Thread(running) = self.cpus.get(cpu as usize)?.occupant else {
            return None;
        };
        Some(own.wrapping_sub(self.threads[running].vruntime?) as i64)
    }
}
