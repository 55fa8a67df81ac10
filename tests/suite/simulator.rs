//! A small scheduler that knows what each task did, and traces it as the kernel would, races included.

use std::collections::BTreeMap;

use tracedat::TaskState::{self, Preempted, Running, Sleeping, Uninterruptible, Woken};

use crate::support::Random;

/// In microseconds, as all times here.
const START: u64 = 1_000_000;

pub struct Traced {
    pub time: u64,
    pub cpu: usize,
    /// The task that was running.
    pub pid: usize,
    pub is_in_interrupt: bool,
    pub name: &'static str,
    pub fields: String,
    /// The tasks that its fields name.
    pub subjects: [usize; 2],
}

/// From `start` on, a task was in a state on a CPU or on its queue. `None` is after its exit.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub start: u64,
    pub state: Option<TaskState>,
    pub cpu: usize,
}

#[derive(Default)]
struct Cpu {
    running: usize,
    /// When the kernel last counted that task's run time.
    counted: u64,
    queue: Vec<usize>,
    /// Tasks that another CPU has woken, and left for this one to queue.
    wake_list: Vec<usize>,
}

pub struct Machine {
    random: Random,
    now: u64,
    cpus: Vec<Cpu>,
    pub events: Vec<Traced>,
    /// By pid.
    pub truth: BTreeMap<usize, Vec<Change>>,
}

impl Machine {
    pub fn simulate(seed: u64, cpu_count: usize, steps: usize) -> Machine {
        let mut machine = Machine {
            random: Random(seed),
            now: START,
            cpus: Vec::from_iter((0..cpu_count).map(|_| Cpu::default())),
            events: Vec::new(),
            truth: BTreeMap::new(),
        };
        // The trace begins with some tasks asleep, and some running.
        for pid in 1..=2 * cpu_count + 3 {
            let cpu = pid % cpu_count;
            let runs = pid <= cpu_count && machine.random.below(2) == 0;
            machine.change(pid, Some(if runs { Running } else { Sleeping }), cpu);
            if runs {
                (machine.cpus[cpu].running, machine.cpus[cpu].counted) = (pid, START);
            }
        }
        for _ in 0..steps {
            machine.now += machine.random.below(200) as u64;
            machine.step();
        }
        machine
    }

    fn step(&mut self) {
        let cpu = self.random.below(self.cpus.len());
        let other = self.random.below(self.cpus.len());
        let (running, elsewhere) = (self.cpus[cpu].running, self.cpus[other].running);
        self.drain_wake_list(cpu);
        match self.random.below(40) {
            _ if running == 0 && !self.cpus[cpu].queue.is_empty() => {
                self.schedule(cpu, Some(Preempted))
            }
            0..14 => self.wake_a_sleeper(cpu),
            14..24 if running != 0 => {
                let state = self.random.pick(&[Sleeping, Sleeping, Uninterruptible]);
                self.schedule(cpu, Some(state));
            }
            24..29 if !self.cpus[cpu].queue.is_empty() => self.schedule(cpu, Some(Preempted)),
            29..32 => self.count_runtime(cpu, true),
            32 | 33 if other != cpu && running == 0 => self.pull(other, cpu),
            // The task was about to sleep, and now does not.
            34 | 35 if elsewhere != 0 => {
                self.trace_wake("sched_waking", cpu, elsewhere, other, true);
                self.trace_wake("sched_wakeup", cpu, elsewhere, other, true);
            }
            // The task is just leaving its CPU.
            36 | 37 if elsewhere != 0 && other != cpu => {
                self.trace_wake("sched_waking", cpu, elsewhere, other, false);
                self.schedule(other, Some(Sleeping));
                self.truth
                    .get_mut(&elsewhere)
                    .unwrap()
                    .last_mut()
                    .unwrap()
                    .state = Some(Woken);
                self.place(cpu, elsewhere, false);
            }
            38 if running != 0 => {
                let child = self.truth.len() + 1;
                self.trace_wake("sched_wakeup_new", cpu, child, other, false);
                self.change(child, Some(Woken), other);
                self.cpus[other].queue.push(child);
            }
            39 if running > 2 * self.cpus.len() + 3 => self.schedule(cpu, None),
            _ => {}
        }
    }

    fn change(&mut self, pid: usize, state: Option<TaskState>, cpu: usize) {
        let start = self.now;
        self.truth
            .entry(pid)
            .or_default()
            .push(Change { start, state, cpu });
    }

    fn last(&self, pid: usize) -> Change {
        *self.truth[&pid].last().unwrap()
    }

    fn trace(
        &mut self,
        cpu: usize,
        is_in_interrupt: bool,
        name: &'static str,
        subjects: [usize; 2],
        fields: String,
    ) {
        self.now += 1;
        let (time, pid) = (self.now, self.cpus[cpu].running);
        self.events.push(Traced {
            time,
            cpu,
            pid,
            is_in_interrupt,
            name,
            fields,
            subjects,
        });
    }

    fn trace_wake(
        &mut self,
        name: &'static str,
        cpu: usize,
        pid: usize,
        target: usize,
        is_in_interrupt: bool,
    ) {
        let fields = format!("comm=t{pid} pid={pid} prio=120 target_cpu={target:03}");
        self.trace(cpu, is_in_interrupt, name, [pid; 2], fields);
    }

    fn migrate(&mut self, cpu: usize, pid: usize, to: usize) {
        let Change {
            state, cpu: from, ..
        } = self.last(pid);
        if from != to {
            let fields = format!("comm=t{pid} pid={pid} prio=120 orig_cpu={from} dest_cpu={to}");
            self.trace(cpu, false, "sched_migrate_task", [pid; 2], fields);
            self.change(pid, state, to);
        }
    }

    fn count_runtime(&mut self, cpu: usize, is_in_interrupt: bool) {
        let Cpu {
            running, counted, ..
        } = self.cpus[cpu];
        if running != 0 {
            let fields = format!(
                "comm=t{running} pid={running} runtime={} [ns]",
                1000 * (self.now + 1 - counted)
            );
            self.trace(
                cpu,
                is_in_interrupt,
                "sched_stat_runtime",
                [running; 2],
                fields,
            );
            self.cpus[cpu].counted = self.now;
        }
    }

    fn wake_a_sleeper(&mut self, cpu: usize) {
        let is_blocked =
            |pid: &usize| matches!(self.last(*pid).state, Some(Sleeping | Uninterruptible));
        let sleepers = Vec::from_iter(self.truth.keys().copied().filter(is_blocked));
        if sleepers.is_empty() {
            return;
        }
        let pid = self.random.pick(&sleepers);
        let is_in_interrupt = self.cpus[cpu].running == 0 || self.random.below(3) == 0;
        let last_cpu = self.last(pid).cpu;
        self.trace_wake("sched_waking", cpu, pid, last_cpu, is_in_interrupt);
        self.change(pid, Some(Woken), last_cpu);
        self.place(cpu, pid, is_in_interrupt);
    }

    /// The rest of a wakeup that `cpu` has begun.
    fn place(&mut self, cpu: usize, pid: usize, is_in_interrupt: bool) {
        let target = match self.random.below(3) {
            0 => self.random.below(self.cpus.len()),
            _ => self.last(pid).cpu,
        };
        self.migrate(cpu, pid, target);
        if target != cpu && self.random.below(2) == 0 {
            return self.cpus[target].wake_list.push(pid);
        }
        self.trace_wake("sched_wakeup", cpu, pid, target, is_in_interrupt);
        self.cpus[target].queue.push(pid);
    }

    fn drain_wake_list(&mut self, cpu: usize) {
        for pid in std::mem::take(&mut self.cpus[cpu].wake_list) {
            self.trace_wake("sched_wakeup", cpu, pid, cpu, true);
            self.cpus[cpu].queue.push(pid);
        }
    }

    fn pull(&mut self, from: usize, to: usize) {
        if let Some(pid) = self.cpus[from].queue.pop() {
            self.migrate(to, pid, to);
            self.cpus[to].queue.push(pid);
            self.schedule(to, Some(Preempted));
        }
    }

    /// The running task goes into `state`, or exits.
    fn schedule(&mut self, cpu: usize, state: Option<TaskState>) {
        self.count_runtime(cpu, false);
        let Cpu { running, queue, .. } = &mut self.cpus[cpu];
        let (prev, next) = (*running, if queue.is_empty() { 0 } else { queue.remove(0) });
        let letter = match state {
            Some(Sleeping) => "S",
            Some(Uninterruptible) => "D",
            Some(_) => "R",
            None => "X",
        };
        let fields = format!(
            "prev_comm=t{prev} prev_pid={prev} prev_prio=120 prev_state={letter} ==> next_comm=t{next} next_pid={next} next_prio=120"
        );
        self.trace(cpu, false, "sched_switch", [prev, next], fields);
        (self.cpus[cpu].running, self.cpus[cpu].counted) = (next, self.now);
        if prev != 0 {
            self.change(prev, state, cpu);
            self.cpus[cpu]
                .queue
                .extend((state == Some(Preempted)).then_some(prev));
        }
        if next != 0 {
            self.change(next, Some(Running), cpu);
        }
    }
}
