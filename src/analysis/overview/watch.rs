//! Watches the model for long waits, stalls, long interrupts and saturated CPUs.

use std::cmp::Reverse;
use std::ops::Range;

use foldhash::HashMap;

use super::rules::*;
use crate::analysis::model::span::{Context, Task, TaskSpan, TaskState, Wake};
use crate::analysis::model::{Holder, Interruption, Observer, Stint};
use crate::analysis::names::Names;
use crate::analysis::occupancy::length;
use crate::analysis::roles::grown_to;
use crate::analysis::stalls::{Stalls, Stretch, is_real_time};
use crate::analysis::timeline::Timeline;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Trouble {
    /// It may be one. Only its path tells.
    Inversion,
    RealTimeWait,
    Wait,
    Stall,
}

/// The times at which one thing was beyond its threshold.
pub(super) struct Cases<Who> {
    pub(super) count: u64,
    pub(super) total: u64,
    /// The longest first.
    pub(super) worst: Vec<(Range<u64>, Who)>,
}

const WORST_KEPT: usize = 3;

impl<Who> Default for Cases<Who> {
    fn default() -> Self {
        Cases {
            count: 0,
            total: 0,
            worst: Vec::new(),
        }
    }
}

impl<Who> Cases<Who> {
    fn add(&mut self, times: Range<u64>, cost: u64, who: Who) {
        self.count += 1;
        self.total = self.total.saturating_add(cost);
        self.worst.push((times, who));
        self.worst.sort_by_key(|(times, _)| Reverse(length(times)));
        self.worst.truncate(WORST_KEPT);
    }
}

#[derive(Default)]
struct Cpu {
    /// It has not been idle, nor unknown, in this time.
    busy: Range<u64>,
    /// For how long tasks have waited for it meanwhile.
    waited: u64,
    /// The start of the current window, and each handler's time in it.
    window: u64,
    handlers: Vec<(usize, u64)>,
}

/// A machine and a task's name.
type Name = (u32, [u8; 16]);

pub(super) struct Watch<'w, 't> {
    timeline: &'w Timeline<'t>,
    /// The number of the name of the softirq that runs coarse timers.
    coarse_timer: u32,
    stalls: Stalls,
    /// By machine.
    cpus: Vec<Vec<Cpu>>,
    pub(super) tasks: HashMap<(Trouble, Name), Cases<Task>>,
    /// By machine and the number of a handler's name, with the CPU.
    pub(super) long_interrupts: HashMap<(usize, usize), Cases<u32>>,
    pub(super) storms: HashMap<(usize, usize), Cases<u32>>,
    /// By machine, with the CPU and the time that tasks waited.
    pub(super) saturations: HashMap<usize, Cases<(u32, u64)>>,
    /// For how long tasks of a name have run on CPUs that had long been busy.
    pub(super) load: HashMap<Name, u64>,
}

impl<'w, 't> Watch<'w, 't> {
    pub(super) fn new(timeline: &'w Timeline<'t>, names: &Names) -> Self {
        Watch {
            timeline,
            coarse_timer: names.clone().number(b"TIMER") as u32,
            stalls: Stalls::default(),
            cpus: Vec::new(),
            tasks: HashMap::default(),
            long_interrupts: HashMap::default(),
            storms: HashMap::default(),
            saturations: HashMap::default(),
            load: HashMap::default(),
        }
    }

    pub(super) fn finish(&mut self) {
        for machine in 0..self.cpus.len() {
            for cpu in 0..self.cpus[machine].len() as u32 {
                self.end_busy_time(machine, cpu);
                self.end_window(machine, cpu);
            }
        }
    }

    #[inline]
    fn cpu(&mut self, machine: usize, cpu: u32) -> &mut Cpu {
        grown_to(grown_to(&mut self.cpus, machine as u32), cpu)
    }

    /// What is about CPUs is left out if tasks are selected.
    fn selects(&self, cpu: u32, times: &Range<u64>) -> bool {
        let timeline = self.timeline;
        times.end > *timeline.times().start()
            && timeline.selects_cpu(cpu)
            && !timeline.selects_tasks()
    }

    #[inline]
    fn judge(&mut self, stretch: &Stretch, cpu: u32) {
        let mut add = |trouble, times: Range<u64>| {
            let (task, timeline) = (stretch.task, self.timeline);
            if timeline.selects_task(&task)
                && timeline.selects_cpu(cpu)
                && timeline.times().contains(&times.start)
            {
                let cost = length(&times);
                self.tasks
                    .entry((trouble, (task.machine, task.name)))
                    .or_default()
                    .add(times, cost, task);
            }
        };
        let wait = stretch.wait_start..stretch.end;
        match length(&wait) {
            _ if stretch.is_first => {}
            LONG_REAL_TIME_WAIT.. if is_real_time(stretch.priority) => {
                add(Trouble::RealTimeWait, wait)
            }
            LONG_WAIT.. => add(Trouble::Wait, wait),
            _ => {}
        }
        let Some(block) = stretch.block else { return };
        let is_favoured = stretch
            .priority
            .is_some_and(|priority| priority < USUAL_PRIORITY);
        if is_favoured && block.delay >= LONG_REAL_TIME_WAIT && block.state != TaskState::Idle {
            add(Trouble::Inversion, stretch.times());
        }
        // A kernel thread that sleeps in `D` until a coarse timer is polling.
        let is_polling = block.wake.is_some_and(|wake| {
            wake.context == Context::Softirq && wake.handler == Some(self.coarse_timer)
        });
        if block.state == TaskState::Uninterruptible
            && stretch.wait_start - block.start >= LONG_STALL
            && !is_polling
        {
            add(Trouble::Stall, block.start..stretch.wait_start);
        }
    }

    #[inline]
    fn end_busy_time(&mut self, machine: usize, cpu: u32) {
        let state = self.cpu(machine, cpu);
        let (busy, waited) = (
            std::mem::take(&mut state.busy),
            std::mem::take(&mut state.waited),
        );
        let time = length(&busy);
        if time >= LONG_BUSY_TIME && waited >= time && self.selects(cpu, &busy) {
            self.saturations
                .entry(machine)
                .or_default()
                .add(busy, time, (cpu, waited));
        }
    }

    fn end_window(&mut self, machine: usize, cpu: u32) {
        let state = self.cpu(machine, cpu);
        let (window, handlers) = (
            state.window..state.window.saturating_add(STORM_WINDOW),
            std::mem::take(&mut state.handlers),
        );
        for (name, time) in handlers {
            if time >= STORM_TIME && self.selects(cpu, &window) {
                self.storms.entry((machine, name)).or_default().add(
                    window.start..window.start + time,
                    time,
                    cpu,
                );
            }
        }
    }
}

impl<'t> Observer<'t> for Watch<'_, 't> {
    #[inline]
    fn span(&mut self, span: &mut TaskSpan<'t>) {
        if span.state.is_waiting() {
            let cpu = self.cpu(span.task.file(), span.cpu);
            if !cpu.busy.is_empty() {
                cpu.waited = cpu
                    .waited
                    .saturating_add(span.end.saturating_sub(span.start.max(cpu.busy.start)));
            }
        }
        if let Some(stretch) = self.stalls.span(span) {
            self.judge(&stretch, span.cpu);
        }
    }

    #[inline]
    fn wake(&mut self, task: &Task, wake: &Wake) {
        self.stalls.wake(task, wake);
    }

    #[inline]
    fn stint(
        &mut self,
        &Stint {
            machine,
            cpu,
            start,
            end,
            holder,
        }: &Stint,
    ) {
        let Holder::Task(task, _) = holder else {
            return self.end_busy_time(machine, cpu);
        };
        if self.cpu(machine, cpu).busy.end != start {
            self.end_busy_time(machine, cpu);
            self.cpu(machine, cpu).busy.start = start;
        }
        let busy = &mut self.cpu(machine, cpu).busy;
        busy.end = end;
        if length(busy) >= LONG_BUSY_TIME / 2 {
            *self.load.entry((task.machine, task.name)).or_default() += end - start;
        }
    }

    #[inline]
    fn interruption(
        &mut self,
        &Interruption {
            machine,
            cpu,
            start,
            end,
            name,
            ..
        }: &Interruption,
    ) {
        let time = end.saturating_sub(start);
        // A long one is no storm as well.
        if time >= LONG_INTERRUPT {
            if self.selects(cpu, &(start..end)) {
                self.long_interrupts
                    .entry((machine, name))
                    .or_default()
                    .add(start..end, time, cpu);
            }
            return;
        }
        if start.saturating_sub(self.cpu(machine, cpu).window) >= STORM_WINDOW {
            self.end_window(machine, cpu);
            self.cpu(machine, cpu).window = start;
        }
        let handlers = &mut self.cpu(machine, cpu).handlers;
        match handlers.iter_mut().find(|(known, _)| *known == name) {
            Some((_, total)) => *total += time,
            None => handlers.push((name, time)),
        }
    }
}
