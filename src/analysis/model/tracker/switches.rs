//! What a `sched_switch` ends and begins, and what it shows to be missing.

use super::{Occupant, Tracker, needs_details};
use crate::analysis::model::facts::{Fact, Named, Switch};
use crate::analysis::model::span::{Stack, TaskState, TimelineItem, Wake};
use crate::analysis::model::threads::Life;
use crate::analysis::model::{Holder, Observer};

impl<'t> Tracker<'t> {
    #[inline(always)]
    pub(super) fn switch(
        &mut self,
        fact: &Fact,
        switch: Switch<'_, 't>,
        out: &mut impl Observer<'t>,
    ) {
        let cpu = fact.cpu;
        let softirq = match needs_details(out) {
            true => self.cpus[cpu as usize].interrupts.switch(self.now),
            false => None,
        };
        let prev = match self.cpus[cpu as usize].occupant {
            Occupant::Thread(slot) if self.threads[slot].span.task.pid == switch.prev.pid => {
                Some(slot)
            }
            Occupant::Idle if switch.prev.pid == 0 => None,
            _ => self.find_unexpected(fact, switch.prev, out),
        };
        if let Some(slot) = prev {
            let thread = &mut self.threads[slot];
            (thread.span.task.name, thread.priority) = (switch.prev.name, switch.prev.priority);
            if switch.prev.process > 0 {
                thread.span.task.process = switch.prev.process;
            }
            self.switch_out(slot, cpu, fact.state, switch.stack, out);
            if fact.state.is_none() {
                self.threads.note_exit(switch.prev.pid, slot);
            } else if softirq.is_some() {
                self.threads[slot].softirq = softirq.map(Box::new);
            }
        } else if self.cpus[cpu as usize].occupant == Occupant::Idle {
            self.hold(
                cpu,
                self.cpus[cpu as usize].since,
                self.now,
                Holder::Idle,
                out,
            );
        }
        let is_idle = switch.next.pid == 0 && !self.period.is_filtered;
        let state = &mut self.cpus[cpu as usize];
        state.since = self.now;
        state.occupant = if is_idle {
            Occupant::Idle
        } else {
            Occupant::Unknown
        };
        if switch.next.pid > 0 {
            let slot = self.slot_to_run(switch.next, out);
            self.switch_in(slot, cpu, switch.stack, out);
        } else {
            out.switch(self.machine as usize, cpu, None, self.now);
        }
    }

    /// Makes sense of a switch from another than the CPU's occupant. Returns the slot that leaves the CPU.
    #[cold]
    fn find_unexpected(
        &mut self,
        fact: &Fact,
        prev: &Named,
        out: &mut impl Observer<'t>,
    ) -> Option<usize> {
        let (cpu, pid) = (fact.cpu, prev.pid);
        let occupant = self.cpus[cpu as usize].occupant;
        // The clocks of two CPUs may differ by more than a migration takes.
        if occupant == Occupant::Vanished(pid) {
            return None;
        }
        if let Occupant::Thread(slot) = occupant
            && let Some(slot) = self.explain_by_exec(slot, (pid, fact.state), out)
        {
            return Some(slot);
        }
        let slot = (pid > 0).then(|| self.slot_of_living(prev, out));
        if self.period.is_filtered {
            self.skip_filtered_switches(cpu, slot, out);
        } else if occupant != Occupant::Unknown || !self.adopt(cpu, slot, out) {
            self.doubts.broken_switches += 1;
            let since = self.cpus[cpu as usize].since.min(self.now);
            self.blind(cpu, since, self.now, out);
            if let Some(slot) = slot {
                self.evict(slot, since, out);
            }
        }
        slot
    }

    /// Who leaves a CPU at its first switch has had it since its events began. Returns false if the
    /// other events contradict that.
    pub(super) fn adopt(
        &mut self,
        cpu: u32,
        slot: Option<usize>,
        out: &mut impl Observer<'t>,
    ) -> bool {
        let since = self.cpus[cpu as usize].since.min(self.now);
        let Some(slot) = slot else {
            self.cpus[cpu as usize].occupant = Occupant::Idle;
            return true;
        };
        let thread = &mut self.threads[slot];
        if thread.state() == Some(TaskState::Running) || thread.last_seen > since {
            return false;
        }
        // A task can be woken while it runs.
        let span = &thread.span;
        let is_woken = thread.state() == Some(TaskState::Woken);
        let may_race = is_woken && span.queued_at.is_none() && thread.waker_cpu != cpu;
        let wake = span.wake.unwrap_or(Wake::at(span.start));
        let early_wake = may_race.then(|| Box::new((wake, span.wakeup_stack.clone())));
        thread.span.drop_details();
        let mut start = since;
        if thread.life == Life::Live && !(thread.is_first_span && is_woken) {
            start = since.max(thread.span.start);
            self.forget(slot, 0, out);
            self.end(slot, start, true, out);
        }
        self.begin(slot, TaskState::Running, cpu, start).open_start = true;
        self.threads[slot].early_wake = early_wake;
        true
    }

    /// A thread has turned up where it was not expected, and may have been there since `time`.
    pub(super) fn evict(&mut self, slot: usize, time: u64, out: &mut impl Observer<'t>) {
        let span = &self.threads[slot].span;
        let (cpu, pid) = (span.cpu, span.task.pid);
        if self.threads[slot].state() == Some(TaskState::Running) {
            self.forget(slot, self.confirmed_until(slot), out);
            self.cpus[cpu as usize].occupant = Occupant::Vanished(pid);
        } else if self.is_wait_in_doubt(slot) {
            self.forget(slot, 0, out);
        } else {
            self.forget(slot, time, out);
        }
    }

    /// `state` is `None` if the thread exits. The caller then has to note that.
    #[inline(always)]
    pub(super) fn switch_out(
        &mut self,
        slot: usize,
        cpu: u32,
        state: Option<TaskState>,
        stack: &Stack<'t>,
        out: &mut impl Observer<'t>,
    ) {
        let now = self.now;
        if self.threads[slot].counted.is_some() {
            self.shorten_to_count(slot, out);
        }
        let thread = &mut self.threads[slot];
        thread.last_seen = now;
        if needs_details(out) && thread.span.state == TaskState::Running {
            thread.span.off_stack.clone_from(stack);
        }
        let is_followed = thread.is_followed;
        self.end(slot, now, false, out);
        let Some(state) = state else { return };
        let is_preempted = state == TaskState::Preempted;
        // A blind CPU may wake a task that blocks, and run it.
        let is_known = is_followed && (is_preempted || now >= self.blind_until);
        let span = match is_known {
            true => self.begin(slot, state, cpu, now),
            false => self.begin_unknown(slot, cpu, now),
        };
        if needs_details(out) {
            span.off_stack.clone_from(stack);
        }
        let thread = &mut self.threads[slot];
        if is_preempted || !is_known {
            thread.early_wake = None;
        }
        if is_preempted {
            thread.is_placed = true;
            out.instant(TimelineItem::Runnable {
                task: thread.span.task,
                timestamp: now,
            });
            out.queue(&thread.span, None, cpu, now);
        }
    }

    #[inline(always)]
    pub(super) fn switch_in(
        &mut self,
        slot: usize,
        cpu: u32,
        stack: &Stack<'t>,
        out: &mut impl Observer<'t>,
    ) {
        let thread = &self.threads[slot];
        out.switch(
            self.machine as usize,
            cpu,
            Some(&thread.span.task),
            self.now,
        );
        let is_waiting = thread.state().is_some_and(TaskState::is_waiting);
        let mut is_open = false;
        if !is_waiting || !thread.is_followed || thread.span.start < self.blind_until {
            is_open = self.check_before_run(slot, cpu, out);
            if !self.threads[slot].is_followed {
                return;
            }
        }
        let span = &mut self.threads[slot].span;
        if span.state.is_waiting() {
            span.cpu = cpu;
        }
        if needs_details(out) {
            span.on_stack.clone_from(stack);
        }
        self.end(slot, self.now, is_open, out);
        self.begin(slot, TaskState::Running, cpu, self.now);
        let thread = &mut self.threads[slot];
        thread.counted = None;
        if needs_details(out) {
            thread.span.on_stack.clone_from(stack);
            if let Some(softirq) = thread.softirq.take() {
                self.cpus[cpu as usize]
                    .interrupts
                    .resume(*softirq, self.now);
            }
        }
    }

    /// Corrects the span of a thread that gets a CPU other than after a plain wait. Returns whether the
    /// span's true end is unknown.
    #[inline(never)]
    fn check_before_run(&mut self, slot: usize, cpu: u32, out: &mut impl Observer<'t>) -> bool {
        let thread = &self.threads[slot];
        match thread.state() {
            None if !thread.is_followed => _ = self.begin_unknown(slot, cpu, self.now),
            None => {}
            Some(_) if thread.span.is_unrecorded => {}
            Some(TaskState::Running) => self.evict(slot, 0, out),
            Some(TaskState::Woken | TaskState::Preempted) => {
                // While some CPU is blind, the task may have run there, unless it was queued here.
                let was_queued_here = thread.is_placed && thread.span.cpu == cpu;
                if !(thread.is_followed && was_queued_here) {
                    self.forget(slot, 0, out);
                }
            }
            // A filter may have hidden a later waking, which would mean that this one came to nothing.
            Some(_)
                if thread.early_wake.is_some() && !self.period.is_filtered
                    || self.was_woken_asleep(slot, self.now) =>
            {
                self.wake_early(slot, out)
            }
            Some(_) => {
                self.threads[slot].early_wake = None;
                self.doubts.unwoken_sleeps += 1;
                return true;
            }
        }
        false
    }
}
