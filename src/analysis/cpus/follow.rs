//! Cuts what the model finds into stretches, in each of which a CPU did one thing.

use std::collections::VecDeque;

use super::{Cpus, Stretch};
use crate::Result;
use crate::analysis::instances::{By, Instance, Plan, Start, Tally, pieces};
use crate::analysis::model::span::{Context, Task, TaskSpan, TaskState};
use crate::analysis::model::{Holder, Interruption, Observer, Source, Stint};
use crate::analysis::roles::grown_to;

/// The pid of a time that is no task's.
const NOBODY: i32 = -1;

#[derive(Default)]
struct Cpu {
    /// All its time before this has been added.
    added_until: u64,
    /// Those after that, in the order of time. The stint that they lie in has not ended yet.
    interruptions: VecDeque<Interruption>,
}

#[derive(Clone, Copy, Default)]
struct Whereabouts {
    last_cpu: Option<u32>,
    /// The CPU on whose queue it waits, and since when.
    queue: Option<(u32, u64)>,
    /// The last name that the tally has been given.
    name: [u8; 16],
}

pub(super) struct Follow<'p, 't> {
    pub(super) tally: Tally<'p, 't, Cpus>,
    /// By machine.
    cpus: Vec<Vec<Cpu>>,
    /// By a task's id.
    tasks: Vec<Whereabouts>,
    /// Only then does a queue belong to a row.
    has_queues: bool,
    needs_names: bool,
    pending: usize,
    pub(super) sources: Vec<Source>,
    pub(super) has_migrations: bool,
    /// The first limit that it has met.
    pub(super) size: Result<()>,
}

impl<'p, 't> Follow<'p, 't> {
    pub(super) fn new(plan: &'p Plan<'t>) -> Self {
        let mut cpus = Vec::from_iter(plan.traces().iter().map(|_| Vec::new()));
        for trace in plan.traces() {
            for span in trace.cpu_spans() {
                grown_to(&mut cpus[plan.machines.number(trace)], span.cpu());
            }
        }
        Follow {
            tally: Tally::new(plan),
            cpus,
            tasks: Vec::new(),
            has_queues: plan.keys == [By::Cpu],
            needs_names: plan.keys.contains(&By::Task) || plan.keys.contains(&By::Process),
            pending: 0,
            sources: Vec::new(),
            has_migrations: false,
            size: Ok(()),
        }
    }

    /// All that no stint has covered is unknown.
    pub(super) fn finish(&mut self) {
        let plan = self.tally.plan;
        for trace in plan.traces() {
            for span in trace.cpu_spans() {
                self.fill_with_unknown(plan.machines.number(trace), span.cpu(), u64::MAX);
            }
        }
        self.check_size();
    }

    fn check_size(&mut self) {
        if self.size.is_ok() {
            self.size = self.tally.check_size(self.pending);
        }
    }

    /// `None` unless the time and the CPU are selected.
    #[inline(always)]
    fn start(&self, machine: usize, cpu: u32, time: u64, task: (i32, i32)) -> Option<Start<'t>> {
        let timeline = &self.tally.plan.scope.timeline;
        let is_selected =
            timeline.selects_cpu(cpu) && timeline.times().contains(&time) && self.size.is_ok();
        let (machine, (pid, process)) = (machine as u32, task);
        is_selected.then_some(Start {
            time,
            machine,
            cpu,
            pid,
            process,
            is_selected,
            stack: None,
        })
    }

    /// The selected pieces of a time, one for each period of a series.
    #[inline(always)]
    fn pieces(&self, start: u64, end: u64) -> impl Iterator<Item = (u64, u64)> + use<> {
        let (plan, times) = (self.tally.plan, self.tally.plan.scope.timeline.times());
        pieces(
            start.max(*times.start()),
            end.min(*times.end()),
            plan.period,
        )
        .filter(|(start, end)| start < end)
    }

    #[inline(always)]
    fn add(
        &mut self,
        (machine, cpu): (usize, u32),
        (start, end): (u64, u64),
        task: (i32, i32),
        detail: Stretch,
    ) {
        for (start, end) in self.pieces(start, end) {
            let Some(place) = self.start(machine, cpu, start, task) else {
                return;
            };
            self.tally.add(Instance {
                start: place,
                duration: Some(end - start),
                detail,
            });
            self.check_size();
        }
    }

    /// Adds a CPU's time from `start` to `end`, and the interrupts that came upon its holder.
    #[inline(always)]
    fn add_stint(
        &mut self,
        place: (usize, u32),
        (mut start, end): (u64, u64),
        task: (i32, i32),
        context: Context,
    ) {
        let (machine, cpu) = (place.0, place.1 as usize);
        let own = Stretch {
            context,
            handler: None,
        };
        while let Some(next) = self.cpus[machine][cpu]
            .interruptions
            .front()
            .copied()
            .filter(|next| next.start < end)
        {
            let (from, to) = (next.start.max(start), next.end.clamp(start, end));
            self.add(place, (start, from), task, own);
            self.add(
                place,
                (from, to),
                task,
                Stretch {
                    context: next.source.context(),
                    handler: Some(next.name as u32),
                },
            );
            start = to.max(from);
            if next.end > end {
                break;
            }
            self.cpus[machine][cpu].interruptions.pop_front();
            self.pending -= 1;
        }
        self.add(place, (start, end), task, own);
        self.cpus[machine][cpu].added_until = end;
    }

    /// The times between files are not traced, and count as nothing.
    #[cold]
    fn fill_with_unknown(&mut self, machine: usize, cpu: u32, until: u64) {
        let periods = &self.tally.plan.periods.all;
        for (_, times) in periods.iter().filter(|(own, _)| *own == machine) {
            let start = self.cpus[machine][cpu as usize]
                .added_until
                .max(*times.start());
            let end = until.min(*times.end());
            if start < end {
                self.add_stint((machine, cpu), (start, end), (NOBODY, 0), Context::Unknown);
            }
        }
    }

    /// The totals that something which happens to a task at one time goes to.
    #[inline(always)]
    fn count(
        &mut self,
        task: (usize, i32, i32),
        cpu: u32,
        time: u64,
        add: impl FnOnce(&mut super::Totals),
    ) {
        let (plan, (machine, pid, process)) = (self.tally.plan, task);
        if let Some(start) = self.start(machine, cpu, time, (pid, process))
            && plan.scope.timeline.selects_pid(machine, pid)
            && !plan.lists_each()
        {
            let context = if pid == 0 {
                Context::Idle
            } else {
                Context::Task
            };
            add(self.tally.totals(
                &start,
                &Stretch {
                    context,
                    handler: None,
                },
            ));
        }
    }

    #[inline(always)]
    fn add_wait(&mut self, task: &Task, cpu: u32, start: u64, end: u64) {
        for (start, end) in self.pieces(start, end) {
            self.count(identity(task), cpu, start, |totals| {
                totals.queue.add(start, end)
            });
            if self.size.is_err() {
                return;
            }
            self.check_size();
        }
    }

    #[inline(always)]
    fn note_name(&mut self, task: &Task) {
        let known = &mut grown_to(&mut self.tasks, task.id).name;
        if *known != task.name {
            *known = task.name;
            self.tally
                .tasks
                .set(task.machine, task.pid, task.name_bytes());
        }
    }
}

#[inline(always)]
fn identity(task: &Task) -> (usize, i32, i32) {
    (task.file(), task.pid, task.process)
}

impl<'t> Observer<'t> for Follow<'_, 't> {
    const NEEDS_DETAILS: bool = false;

    #[inline]
    fn stint(&mut self, stint: &Stint) {
        let (task, context) = match &stint.holder {
            Holder::Task(task, _) => ((task.pid, task.process), Context::Task),
            Holder::Idle => ((0, 0), Context::Idle),
            Holder::Lost => return,
        };
        let added_until = grown_to(&mut self.cpus[stint.machine], stint.cpu).added_until;
        if added_until < stint.start {
            self.fill_with_unknown(stint.machine, stint.cpu, stint.start);
        }
        if added_until < stint.end {
            self.add_stint(
                (stint.machine, stint.cpu),
                (stint.start.max(added_until), stint.end),
                task,
                context,
            );
        }
    }

    fn interruption(&mut self, interruption: &Interruption) {
        if !self.sources.contains(&interruption.source) {
            self.sources.push(interruption.source);
        }
        if self.size.is_err() {
            return;
        }
        // A handler's pieces come when it exits, after those of the handlers that came upon it.
        let earlier =
            &mut grown_to(&mut self.cpus[interruption.machine], interruption.cpu).interruptions;
        let later = earlier
            .iter()
            .rev()
            .take_while(|other| other.start > interruption.start)
            .count();
        earlier.insert(earlier.len() - later, *interruption);
        self.pending += 1;
        self.check_size();
    }

    #[inline]
    fn span(&mut self, span: &mut TaskSpan<'t>) {
        if self.needs_names {
            self.note_name(&span.task);
        }
        let whereabouts = grown_to(&mut self.tasks, span.task.id);
        let queue = whereabouts.queue.take();
        if span.state == TaskState::Running {
            let last_cpu = whereabouts.last_cpu.replace(span.cpu);
            if last_cpu.is_some_and(|cpu| cpu != span.cpu) {
                self.count(identity(&span.task), span.cpu, span.start, |totals| {
                    totals.changes_of_cpu += 1
                });
            }
        } else if span.state.is_waiting() && self.has_queues {
            let (cpu, since) = queue.unwrap_or((span.cpu, span.start));
            self.add_wait(&span.task, cpu, since.max(span.start), span.end);
        }
    }

    #[inline]
    fn queue(&mut self, wait: &TaskSpan<'t>, from: Option<u32>, to: u32, time: u64) {
        if !self.has_queues {
            return;
        }
        // Before its first queue a woken task is on none: that migration only chooses one.
        let earlier = grown_to(&mut self.tasks, wait.task.id)
            .queue
            .replace((to, time));
        if let Some((from, (_, since))) = from.zip(earlier) {
            self.add_wait(&wait.task, from, since.max(wait.start), time);
        }
    }

    #[inline]
    fn switch(&mut self, machine: usize, cpu: u32, next: Option<&Task>, time: u64) {
        self.count(
            next.map_or((machine, 0, 0), identity),
            cpu,
            time,
            |totals| totals.switches += 1,
        );
    }

    fn migration(&mut self, machine: usize, pid: i32, to: u32, time: u64) {
        self.has_migrations = true;
        self.count((machine, pid, 0), to, time, |totals| totals.migrations += 1);
    }
}
