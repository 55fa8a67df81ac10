//! Which thread a pid means: across forks, exits, and an exec from another thread.
//!
//! When a thread other than the first runs exec, `de_thread` ends all the others, waits until the first
//! is a zombie, and swaps pids with it. No event tells of that. `sched_process_exec` comes only at the
//! end, and either thread may leave its CPU before, under the other's pid.

use std::sync::atomic::Ordering;

use super::{Occupant, Tracker};
use crate::SwitchRecord;
use crate::analysis::model::Observer;
use crate::analysis::model::facts::{Named, Process, name_of};
use crate::analysis::model::span::{TaskState, TimelineItem};
use crate::analysis::model::threads::{Life, NO_ID};
use crate::base::strings::until_nul;

impl<'t> Tracker<'t> {
    #[inline(always)]
    fn find_or_add(&mut self, pid: i32) -> usize {
        match self.threads.find_again(pid) {
            Some(slot) => slot,
            None => self.threads.add(self.machine, pid, self.follows(pid)),
        }
    }

    /// Finds or makes the slot of a task, and updates its name and priority.
    #[inline(always)]
    pub(super) fn slot(&mut self, task: &Named, out: &mut impl Observer<'t>) -> usize {
        let slot = self.find_or_add(task.pid);
        self.update(slot, task, out);
        slot
    }

    #[inline(always)]
    fn update(&mut self, slot: usize, task: &Named, out: &mut impl Observer<'t>) {
        let thread = &mut self.threads[slot];
        thread.span.task.name = task.name;
        if task.priority.is_some() {
            thread.priority = task.priority;
        }
        if thread.span.task.id == NO_ID {
            self.introduce(slot, out);
        }
    }

    /// A new task is not woken and starts with no switch-out. So either, of a task that has exited, shows
    /// that it had only blocked.
    pub(super) fn slot_of_living(&mut self, task: &Named, out: &mut impl Observer<'t>) -> usize {
        let slot = self.slot(task, out);
        if self.threads[slot].life == Life::Exited {
            self.revive(slot);
        }
        slot
    }

    /// The same, but a task that is known keeps its name and priority.
    #[inline(always)]
    pub(super) fn slot_to_wake(&mut self, task: &Named, out: &mut impl Observer<'t>) -> usize {
        let slot = self.find_or_add(task.pid);
        if self.threads[slot].life != Life::Live {
            self.prepare_to_wake(slot, task, out);
        }
        slot
    }

    #[cold]
    fn prepare_to_wake(&mut self, slot: usize, task: &Named, out: &mut impl Observer<'t>) {
        if self.threads[slot].span.task.id == NO_ID {
            self.update(slot, task, out);
        } else if self.threads[slot].life == Life::Exited {
            self.revive(slot);
        }
    }

    /// Without a wakeup, only the name tells a task that blocked while it exited from a new one.
    #[inline(always)]
    pub(super) fn slot_to_run(&mut self, task: &Named, out: &mut impl Observer<'t>) -> usize {
        let mut slot = self.find_or_add(task.pid);
        if self.threads[slot].life == Life::Exited {
            if self.threads[slot].span.task.name_bytes() == until_nul(&task.name) {
                self.revive(slot);
            } else {
                slot = self
                    .threads
                    .add(self.machine, task.pid, self.follows(task.pid));
            }
        }
        self.update(slot, task, out);
        slot
    }

    pub(super) fn slot_of_record(
        &mut self,
        record: &SwitchRecord,
        out: &mut impl Observer<'t>,
    ) -> usize {
        let slot = self.find_or_add(record.pid());
        let task = Named {
            pid: record.pid(),
            process: 0,
            priority: None,
            name: match record.task_name_bytes() {
                [] => self.threads[slot].span.task.name,
                name => name_of(name),
            },
        };
        self.update(slot, &task, out);
        slot
    }

    /// The state of a task that exits hides why it has blocked.
    #[cold]
    fn revive(&mut self, slot: usize) {
        let thread = &self.threads[slot];
        let (cpu, since) = (thread.span.cpu, thread.last_seen.max(self.period.start));
        self.begin_unknown(slot, cpu, since);
    }

    /// Gives a thread its id. Only the events that every run reads do that, so all runs have the same ids.
    #[cold]
    fn introduce(&mut self, slot: usize, out: &mut impl Observer<'t>) {
        let thread = &mut self.threads[slot];
        thread.span.task.id = self.task_count.fetch_add(1, Ordering::Relaxed);
        let task = thread.span.task;
        out.introduce(&task, self.now);
        for (timestamp, vruntime) in std::mem::take(&mut thread.early_vruntimes) {
            out.instant(TimelineItem::Vruntime {
                task,
                timestamp,
                vruntime,
            });
        }
    }

    pub(super) fn note_vruntime(&mut self, pid: i32, vruntime: u64, out: &mut impl Observer<'t>) {
        if pid <= 0 {
            return;
        }
        let (slot, timestamp) = (self.find_or_add(pid), self.now);
        let thread = &mut self.threads[slot];
        thread.vruntime = Some(vruntime);
        match thread.span.task {
            task if task.id == NO_ID => thread.early_vruntimes.push((timestamp, vruntime)),
            task => out.instant(TimelineItem::Vruntime {
                task,
                timestamp,
                vruntime,
            }),
        }
    }

    /// Tells of the tasks that have had nothing but vruntimes.
    pub(super) fn introduce_the_rest(&mut self, out: &mut impl Observer<'t>) {
        for slot in self.threads.slots() {
            if !self.threads[slot].early_vruntimes.is_empty() {
                self.introduce(slot, out);
            }
        }
    }

    /// A new task has got `pid`. The exit of the pid's last owner may not have been recorded.
    #[cold]
    pub(super) fn renew(&mut self, pid: i32, out: &mut impl Observer<'t>) {
        if let Some(slot) = self.threads.find(pid)
            && self.threads[slot].span.task.id != NO_ID
            // Events of different CPUs may be slightly out of order.
            && !matches!(self.threads[slot].state(), Some(TaskState::Running | TaskState::Woken))
        {
            self.forget(slot, 0, out);
            self.retire(pid, slot, true, out);
        }
    }

    fn retire(&mut self, pid: i32, slot: usize, is_open: bool, out: &mut impl Observer<'t>) {
        self.end(slot, self.now, is_open, out);
        self.threads[slot].life = Life::Exited;
        self.threads.remove(pid);
    }

    pub(super) fn fork(
        &mut self,
        parent: i32,
        child: i32,
        process: Process,
        out: &mut impl Observer<'t>,
    ) {
        self.renew(child, out);
        let process = match process {
            Process::Id(id) => Some(id),
            Process::Parents => self
                .threads
                .find(parent)
                .map(|slot| self.threads[slot].span.task.process),
            Process::Unknown => None,
        };
        if let Some(process @ 1..) = process.filter(|_| child > 0) {
            let slot = self.find_or_add(child);
            self.threads[slot].span.task.process = process;
        }
    }

    pub(super) fn describe(&mut self, task: &Named, process: i32) {
        if task.pid <= 0 {
            return;
        }
        let slot = self.find_or_add(task.pid);
        let known = &mut self.threads[slot].span.task;
        (known.name, known.process) = (task.name, process.max(0));
    }

    pub(super) fn begin_exit(&mut self, pid: i32) {
        if let Some(slot) = self.threads.find(pid) {
            self.threads[slot].is_exiting = true;
        }
    }

    pub(super) fn exec(&mut self, cpu: u32, pid: i32, old_pid: i32, out: &mut impl Observer<'t>) {
        if pid <= 0 {
            return;
        }
        let slot = match self.cpus[cpu as usize].occupant {
            Occupant::Thread(slot)
                if pid != old_pid && self.threads.find(old_pid) == Some(slot) =>
            {
                self.take_over(slot, old_pid, pid, out)
            }
            _ => self.find_or_add(pid),
        };
        self.threads[slot].span.task.process = pid;
    }

    /// If a swap of pids explains why a switch from `pid` into `state` is not from the running thread in `slot`, returns the slot
    /// that it is from.
    pub(super) fn explain_by_exec(
        &mut self,
        slot: usize,
        (pid, state): (i32, Option<TaskState>),
        out: &mut impl Observer<'t>,
    ) -> Option<usize> {
        let named = self.threads.find(pid)?;
        if named == slot {
            return Some(slot);
        }
        let (running, other) = (&self.threads[slot], &self.threads[named]);
        let (own_pid, is_other_running) = (
            running.span.task.pid,
            other.state() == Some(TaskState::Running),
        );
        let processes = [running.span.task.process, other.span.task.process];
        let may_be_one_process = processes.contains(&0) || processes[0] == processes[1];
        if self.period.is_filtered
            || !may_be_one_process
            || self.threads.find(own_pid) != Some(slot)
        {
            return None;
        }
        if !running.is_exiting
            && (other.life == Life::Exited || other.is_exiting && is_other_running)
        {
            return Some(self.take_over(slot, own_pid, pid, out));
        }
        if running.is_exiting && state.is_none() && is_other_running {
            self.take_over(named, pid, own_pid, out);
            return Some(slot);
        }
        None
    }

    /// The running thread in `slot` ends as `old_pid`, and goes on as a new task with `pid`.
    fn take_over(
        &mut self,
        slot: usize,
        old_pid: i32,
        pid: i32,
        out: &mut impl Observer<'t>,
    ) -> usize {
        let thread = &self.threads[slot];
        let (cpu, name, priority) = (thread.span.cpu, thread.span.task.name, thread.priority);
        self.retire(old_pid, slot, false, out);
        self.threads.renumber(pid, old_pid);
        let slot = self.slot(
            &Named {
                pid,
                process: pid,
                priority,
                name,
            },
            out,
        );
        self.threads[slot].span.task.process = pid;
        self.begin(slot, TaskState::Running, cpu, self.now)
            .is_taken_over = true;
        slot
    }
}
