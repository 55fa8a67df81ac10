//! Applies the rules to what the pass has found. Each suspect may become a finding.

use std::ops::Range;

use super::rules::*;
use super::watch::{Trouble, Watch};
use crate::Scan;
use crate::analysis::instances::{Summary, Worst};
use crate::analysis::memory::Holding;
use crate::analysis::model::span::Task;
use crate::analysis::names::Names;
use crate::analysis::occupancy::length;
use crate::analysis::words::{self, counted};
use crate::base::strings::{lossy, until_nul};

#[derive(Clone)]
pub(super) struct Suspect {
    pub(super) kind: &'static str,
    pub(super) machine: usize,
    pub(super) subject: String,
    /// If there is none, the path of `task` tells it.
    pub(super) culprit: Option<String>,
    /// The task that the worst case happened to.
    pub(super) task: Option<Task>,
    /// Those of the worst case.
    pub(super) times: Range<u64>,
    /// The time for which the task runs in any case.
    pub(super) usual_time: u64,
    pub(super) weight: u64,
    pub(super) detail: String,
    /// The command that shows more, without its file.
    pub(super) arguments: String,
}

pub(super) struct Suspects<'s, 't> {
    pub(super) scan: &'s Scan<'t>,
    /// For how long the machines were traced.
    pub(super) length: u64,
    pub(super) found: Vec<Suspect>,
}

impl Suspects<'_, '_> {
    fn time(&self, time: u64) -> String {
        words::duration(time, self.scan.clock())
    }

    fn window(&self, times: &Range<u64>) -> String {
        let clock = self.scan.clock();
        format!(
            "--from {} --to {}",
            clock.format_time(times.start),
            clock.format_time(times.end)
        )
    }

    fn task(&self, machine: usize, pid: i32) -> Task {
        Task::listed(self.scan.traces()[machine], machine as u32, pid)
    }

    /// Such as `, the worst of 3 with 70 ms in all`.
    fn among(&self, count: u64, total: u64) -> String {
        match count {
            ..=1 => String::new(),
            _ => format!(", the worst of {count} with {} in all", self.time(total)),
        }
    }

    /// One that `explain` tells more about. The caller fills in the rest.
    fn of_task(&self, kind: &'static str, task: Task, times: &Range<u64>) -> Suspect {
        Suspect {
            kind,
            machine: task.file(),
            subject: task.name().into_owned(),
            culprit: None,
            task: Some(task),
            times: times.clone(),
            usual_time: 0,
            weight: 0,
            detail: String::new(),
            arguments: format!("explain --pid {} {}", task.pid, self.window(times)),
        }
    }

    /// One that is its own culprit.
    fn of_thing(kind: &'static str, machine: usize, name: &str, times: Range<u64>) -> Suspect {
        Suspect {
            kind,
            machine,
            subject: name.to_owned(),
            culprit: Some(name.to_owned()),
            task: None,
            times,
            usual_time: 0,
            weight: 0,
            detail: String::new(),
            arguments: String::new(),
        }
    }

    pub(super) fn add_tasks(&mut self, watch: &Watch<'_, '_>) {
        for (&(trouble, _), cases) in &watch.tasks {
            // The longest block of a task need not be the one that is an inversion.
            let tried = if trouble == Trouble::Inversion {
                cases.worst.len()
            } else {
                1
            };
            for (times, task) in &cases.worst[..tried] {
                let (name, time, among) = (
                    task.name(),
                    self.time(length(times)),
                    self.among(cases.count, cases.total),
                );
                let (kind, weight, detail) = match trouble {
                    Trouble::Inversion => (
                        "inversion",
                        length(times).saturating_mul(INVERSION_WEIGHT),
                        format!(
                            "{name} was blocked for {time}, while a task of lower priority ran"
                        ),
                    ),
                    Trouble::RealTimeWait => (
                        "long_wait",
                        cases.total.saturating_mul(REAL_TIME_WEIGHT),
                        format!("The real-time task {name} waited {time} for a CPU{among}"),
                    ),
                    // Ordinary tasks share CPUs, so their waits add up without any fault.
                    Trouble::Wait => (
                        "long_wait",
                        cases.total.min(length(times).saturating_mul(4)),
                        format!("{name} waited {time} for a CPU{among}"),
                    ),
                    Trouble::Stall => (
                        "stall",
                        cases.total.min(self.length),
                        format!("{name} was in state D for {time}{among}"),
                    ),
                };
                self.found.push(Suspect {
                    weight,
                    detail,
                    ..self.of_task(kind, *task, times)
                });
            }
        }
    }

    pub(super) fn add_cpus(&mut self, watch: &Watch<'_, '_>, handlers: &Names) {
        for (&(machine, name), cases) in &watch.long_interrupts {
            let (name, (times, cpu)) = (lossy(&handlers.name(name)), &cases.worst[0]);
            let (time, among) = (
                self.time(length(times)),
                self.among(cases.count, cases.total),
            );
            self.found.push(Suspect {
                weight: length(times),
                detail: format!("The handler {name} ran for {time} on CPU {cpu}{among}"),
                arguments: "softirq".to_owned(),
                ..Suspects::of_thing("long_interrupt", machine, &name, times.clone())
            });
        }
        for (&(machine, name), cases) in &watch.storms {
            let (name, (times, cpu)) = (lossy(&handlers.name(name)), &cases.worst[0]);
            let (share, among) = (
                100 * length(times) / STORM_WINDOW,
                self.among(cases.count, cases.total),
            );
            let window = times.start..times.start.saturating_add(STORM_WINDOW);
            self.found.push(Suspect {
                weight: cases.total,
                detail: format!(
                    "The handler {name} took {share}% of CPU {cpu} for {}{among}",
                    self.time(STORM_WINDOW)
                ),
                arguments: format!("cpus --by cpu,handler {}", self.window(&window)),
                ..Suspects::of_thing("interrupt_storm", machine, &name, window)
            });
        }
        for (&machine, cases) in &watch.saturations {
            let (times, (cpu, waited)) = &cases.worst[0];
            let load = watch
                .load
                .iter()
                .filter(|((own, _), _)| *own as usize == machine);
            let busiest = load
                .max_by_key(|&(name, time)| (time, name))
                .map(|((_, name), _)| lossy(until_nul(name)));
            let (time, among) = (
                self.time(length(times)),
                self.among(cases.count, cases.total),
            );
            let queue = *waited as f64 / length(times) as f64;
            self.found.push(Suspect {
                culprit: Some(busiest.unwrap_or_default()),
                weight: cases.total / u64::from(self.scan.cpu_count().max(1)),
                detail: format!("CPU {cpu} had on average {queue:.1} tasks waiting and was never idle for {time}{among}"),
                arguments: format!("cpus {}", self.window(times)),
                ..Suspects::of_thing("saturated_cpu", machine, &format!("CPU {cpu}"), times.clone())
            });
        }
    }

    pub(super) fn add_spans(&mut self, spans: Vec<Summary>) {
        for Summary {
            machine,
            name,
            durations,
            ..
        } in spans
        {
            let (count, median) = (
                durations.whole.count(),
                durations.whole.percentile(50.0).unwrap_or(0) as u64,
            );
            let least = median
                .saturating_mul(SLOW_SPAN_FACTOR)
                .max(median + LEAST_SPAN_EXCESS);
            for slow in durations
                .worst()
                .filter(|slow| count >= FEWEST_SPANS && slow.duration >= least && slow.pid > 0)
            {
                let (time, usual) = (self.time(slow.duration), self.time(median));
                self.found.push(Suspect {
                    subject: name.clone(),
                    usual_time: median,
                    weight: slow.duration.saturating_mul(SPAN_WEIGHT),
                    detail: format!(
                        "The span `{name}` took {time}, and the median of its {count} is {usual}"
                    ),
                    ..self.of_task("slow_span", self.task(machine, slow.pid), &slow.times())
                });
            }
        }
    }

    pub(super) fn add_devices(&mut self, devices: Vec<Summary>) {
        for Summary {
            machine,
            name,
            durations,
            ..
        } in devices
        {
            let Some(worst) = durations.worst().next() else {
                continue;
            };
            let (total, mean) = (
                durations.total() as u64,
                durations.whole.rounded_mean().unwrap_or(0) as u64,
            );
            if worst.duration >= SLOW_REQUEST
                || mean >= SLOW_MEAN_REQUEST && total >= self.length / DEVICE_PARTS
            {
                let (requests, mean, max) = (
                    counted(durations.whole.count(), "request"),
                    self.time(mean),
                    self.time(worst.duration),
                );
                self.found.push(Suspect {
                    // Requests that are under way together cost their time once. It ranks before the stalls on it.
                    weight: total
                        .min(self.length)
                        .saturating_add(total.min(self.length) / 4),
                    detail: format!(
                        "The device {name} took {mean} on average for {requests}, and at most {max}"
                    ),
                    arguments: format!(
                        "block --by task,operation -F 'block_rq_issue: dev == {name}'"
                    ),
                    ..Suspects::of_thing("slow_device", machine, &name, worst.times())
                });
            }
        }
    }

    pub(super) fn add_locks(&mut self, locks: Vec<Summary>) {
        for Summary {
            machine,
            name,
            durations,
            kind,
            waker,
        } in locks
        {
            let (count, total) = (durations.whole.count(), durations.total() as u64);
            let is_contended = count >= FEWEST_LOCK_WAITS
                && total >= LEAST_LOCK_TIME.max(self.length / LOCK_PARTS);
            let Some(worst @ Worst { pid, .. }) = durations.worst().next().filter(|_| is_contended)
            else {
                continue;
            };
            let (time, max) = (self.time(total), self.time(worst.duration));
            let ended = waker
                .as_ref()
                .map(|waker| format!("; {waker} most often ended the wait"))
                .unwrap_or_default();
            self.found.push(Suspect {
                culprit: Some(waker.unwrap_or_else(|| name.clone())),
                task: (pid > 0).then(|| self.task(machine, pid)),
                weight: total.saturating_mul(LOCK_WEIGHT),
                detail: format!("Tasks waited {count} times for the {kind} {name}, {time} in all and at most {max}{ended}"),
                arguments: format!("locks --by lock,{} --top 10", if kind == "futex" { "task" } else { "caller" }),
                ..Suspects::of_thing("contended_lock", machine, &name, worst.times())
            });
        }
    }

    pub(super) fn add_memory(&mut self, holdings: Vec<Holding>) {
        for Holding {
            machine,
            pid,
            name,
            slab_bytes,
            page_bytes,
            times,
        } in holdings
        {
            // The slabs are made of some of the pages.
            let bytes = slab_bytes.max(page_bytes);
            if bytes >= MUCH_MEMORY {
                let (slab, pages) = (words::bytes(slab_bytes), words::bytes(page_bytes));
                self.found.push(Suspect {
                    weight: bytes.saturating_mul(TIME_PER_BYTE),
                    detail: format!("{name} allocated {slab} of slab objects and {pages} of pages that were not freed"),
                    arguments: format!("memory --pid {pid} --top 10"),
                    ..Suspects::of_thing("growing_memory", machine, &name, times)
                });
            }
        }
    }
}
