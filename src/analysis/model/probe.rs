//! Works out what a recording covers, since no file says so: which CPUs, which tasks, and from when.
//!
//! On a whole recording each switch starts from the task that the CPU's last one led to, and each task
//! that has blocked is woken before it runs. The probe looks for breaches of these two rules. It stops
//! early if there are none; the tracker still meets any that come later.

use std::ops::RangeInclusive;

use foldhash::{HashMap, HashSet};

use super::Wants;
use super::facts::{Fact, FactReader, Facts, Named, Rarer, Switch, WakeStep, What, name_of};
use super::span::TaskState;
use crate::analysis::machines::Machines;
use crate::analysis::names::Names;
use crate::analysis::roles::grown_to;
use crate::base::faults::ignored_damage;
use crate::base::strings::UNKNOWN_TASK;
use crate::{Buffer, ErrorKind, Result, Scan, SwitchRecord, Trace};

/// It reads at least so many switches, and waits for a silent CPU for at most so many.
const FEWEST_SWITCHES: u64 = 2_000;
const MOST_SWITCHES: u64 = 50_000;
/// A recording is taken to be filtered if more than one switch in so many is broken.
const SWITCHES_PER_BREAK: u64 = 20;
/// Fewer broken switches than this say nothing about a filter.
const FEWEST_BREAKS: u64 = 3;
/// A recording of one program may lack the odd switch of that program too.
const BREAKS_PER_COMEBACK: u64 = 50;

/// A time in which a machine was traced, by one file or by several that overlap.
#[derive(Clone, Default)]
pub(super) struct Period<'t> {
    pub(super) start: u64,
    pub(super) end: u64,
    pub(super) cpus: Vec<RecordedCpu>,
    /// Whether tasks went to a CPU beyond those, as they may in a text.
    pub(super) has_more_cpus: bool,
    /// The buffers whose losses cannot have cost a scheduling event.
    pub(super) other_buffers: Vec<&'t Buffer>,
    pub(super) tells_who_ran: bool,
    pub(super) has_wakeups: bool,
    pub(super) has_migrations: bool,
    pub(super) has_runtimes: bool,
    /// Whether only some switches were recorded. The rest is about such a recording.
    pub(super) is_filtered: bool,
    pub(super) broken_switches: u64,
    /// The tasks of which every switch off a CPU was recorded.
    pub(super) followed: HashSet<i32>,
    /// Whether a switch was recorded only if it happened in such a task, as with `perf record PROGRAM`.
    pub(super) lacks_switches_in: bool,
    /// In the order of time.
    pub(super) records: Vec<SwitchRecord>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct RecordedCpu {
    /// The time of its first event, and the task that ran then if that is known.
    pub(super) first: Option<(u64, Option<Named>)>,
    /// Tasks may have run on it unseen before this time.
    pub(super) recorded_from: u64,
}

/// By machine.
pub(super) fn periods<'t>(source: &Scan<'t>, machines: &Machines) -> Result<Vec<Vec<Period<'t>>>> {
    // Damage is left for the pass that follows to report.
    let quiet = source.clone().threads(1).skip_damage(ignored_damage());
    let (reader, scan) = FactReader::bind(&quiet, Wants::default(), true);
    let window = window_of(source);
    let mut periods = vec![Vec::new(); source.traces().len()];
    for (machine, times, traces) in machines.periods(source) {
        let times = *times.start().max(window.start())..=*times.end().min(window.end());
        if times.is_empty() {
            continue;
        }
        let buffers = || traces.iter().flat_map(|trace| trace.buffers());
        let mut probe = Probe::new(&traces, times);
        probe.read(&reader, &scan.clone().buffers(buffers()))?;
        periods[machine].push(probe.conclude(&quiet.clone().buffers(buffers()))?);
    }
    Ok(periods)
}

/// The times that a scan is narrowed to.
fn window_of(scan: &Scan<'_>) -> RangeInclusive<u64> {
    match (
        scan.span(),
        Scan::across(scan.traces().iter().copied()).span(),
    ) {
        (Some(own), Some(whole)) => {
            let start = if own.start() > whole.start() {
                *own.start()
            } else {
                0
            };
            start..=if own.end() < whole.end() {
                *own.end()
            } else {
                u64::MAX
            }
        }
        (None, Some(_)) => RangeInclusive::new(1, 0),
        (_, None) => 0..=u64::MAX,
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Sleep {
    /// It runs, waits after a preemption, or has not been seen.
    #[default]
    Awake,
    /// A wakeup has come while it was awake, which may or may not cancel its next sleep.
    Unsure,
    Blocked,
    Woken(WakeStep),
}

#[derive(Default)]
struct ProbedTask {
    sleep: Sleep,
    has_switched_out: bool,
    /// It got a CPU, whose next switch was from another task.
    has_vanished: bool,
    /// It has switched out after that, so it had not just exited.
    has_come_back: bool,
    /// It left a CPU that the switch before had given to another.
    has_appeared: bool,
}

#[derive(Default)]
struct ProbedCpu {
    /// Who the last switch has led to.
    running: Option<i32>,
    last_switch: u64,
    /// Who the first switch has led from.
    first_task: Option<Named>,
    has_started: bool,
}

#[derive(Default)]
struct Probe<'p, 't> {
    traces: &'p [&'t Trace],
    period: Period<'t>,
    tasks: HashMap<i32, ProbedTask>,
    /// The two pids of each switch.
    partners: HashSet<(i32, i32)>,
    cpus: Vec<ProbedCpu>,
    /// The addresses of those that have scheduling events.
    buffers: HashSet<usize>,
    silent_cpus: usize,
    switches: u64,
    breaks: u64,
    /// Those at which the idle task has vanished.
    breaks_after_idle: u64,
    /// The tasks that have vanished and come back.
    comebacks: u64,
    /// The longest time between two switches of a CPU, in the idle task and in any other.
    longest_idle: u64,
    longest_run: u64,
    has_wakings: bool,
    /// Whether a task must have run or been woken unseen while some CPU had not yet had an event.
    has_unseen_work: bool,
    /// Each task that was sent to a CPU while that was silent, with the CPU.
    sent_to_silence: HashSet<(i32, u32)>,
}

fn address(buffer: &Buffer) -> usize {
    std::ptr::from_ref(buffer).addr()
}

impl<'p, 't> Probe<'p, 't> {
    fn new(traces: &'p [&'t Trace], times: RangeInclusive<u64>) -> Self {
        let cpu_count = traces
            .iter()
            .map(|trace| trace.cpu_count())
            .max()
            .unwrap_or(0);
        let mut records = Vec::from_iter(traces.iter().flat_map(|trace| trace.switch_records()));
        records.retain(|record| times.contains(&record.timestamp()));
        records.sort_by_key(SwitchRecord::timestamp);
        Probe {
            traces,
            period: Period {
                start: *times.start(),
                end: *times.end(),
                records,
                ..Period::default()
            },
            cpus: Vec::from_iter((0..cpu_count).map(|_| ProbedCpu::default())),
            silent_cpus: cpu_count as usize,
            ..Probe::default()
        }
    }

    fn read<'s>(&mut self, reader: &FactReader<'s>, scan: &Scan<'s>) -> Result<()> {
        let buffers = self.traces.iter().flat_map(|trace| trace.buffers());
        let buffer_count = buffers.filter(|buffer| !buffer.cpus().is_empty()).count();
        let (mut events, mut facts) = (scan.events(), Facts::new(&Names::default()));
        while !(self.buffers.len() == buffer_count && self.has_seen_enough()) {
            match events.next_ref() {
                Ok(Some(event)) => {
                    self.buffers.insert(address(event.buffer()));
                    reader.read(event, &mut facts);
                    facts.drain(|fact, what| self.take(fact, what));
                }
                Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error),
                // The pass that follows meets any other error at its fact.
                Ok(None) | Err(_) => break,
            }
        }
        Ok(())
    }

    fn has_seen_enough(&self) -> bool {
        let knows_cpus =
            self.silent_cpus == 0 || self.has_unseen_work || self.switches >= MOST_SWITCHES;
        self.switches >= FEWEST_SWITCHES && knows_cpus && !self.seems_filtered()
    }

    fn seems_filtered(&self) -> bool {
        // A program's own events show it going to the idle task, and never the way back.
        let is_never_idle = self.tasks.get(&0).is_none_or(|idle| !idle.has_switched_out);
        let is_one_program =
            is_never_idle && (self.breaks_after_idle > 0 || !self.period.records.is_empty());
        let has_many_breaks =
            self.breaks >= FEWEST_BREAKS && self.breaks * SWITCHES_PER_BREAK > self.switches;
        self.switches == 0 || is_one_program || has_many_breaks
    }

    fn take(&mut self, fact: &Fact, what: What<'_, '_>) {
        let cpu = grown_to(&mut self.cpus, fact.cpu);
        match what {
            What::Rarer(Rarer::Loss(_)) => {
                cpu.running = None;
                return self.forget_sleeps();
            }
            What::Rarer(&Rarer::Exec { pid, old_pid }) if cpu.running == Some(old_pid) => {
                cpu.running = Some(pid)
            }
            _ => {}
        }
        if !std::mem::replace(&mut cpu.has_started, true) {
            self.silent_cpus = self.silent_cpus.saturating_sub(1);
        }
        match what {
            What::Switch(switch) => self.switch(fact, switch),
            What::Wake(task, _) => self.wake(fact, task),
            What::Rarer(&Rarer::Migration { pid, to, .. }) => {
                self.period.has_migrations = true;
                self.send(pid, to);
            }
            What::Rarer(Rarer::Runtime { .. }) => self.period.has_runtimes = true,
            _ => {}
        }
    }

    /// What happens after a loss tells nothing about silent CPUs.
    fn forget_sleeps(&mut self) {
        if self.silent_cpus > 0 && self.switches < MOST_SWITCHES {
            self.tasks
                .values_mut()
                .for_each(|task| task.sleep = Sleep::Awake);
        }
    }

    fn switch(&mut self, fact: &Fact, switch: Switch<'_, '_>) {
        self.switches += 1;
        self.partners.insert((switch.prev.pid, switch.next.pid));
        let cpu = &mut self.cpus[fact.cpu as usize];
        let since = std::mem::replace(&mut cpu.last_switch, fact.time);
        if cpu.running == Some(switch.prev.pid) {
            let longest = if switch.prev.pid == 0 {
                &mut self.longest_idle
            } else {
                &mut self.longest_run
            };
            *longest = fact.time.saturating_sub(since).max(*longest);
        }
        cpu.first_task.get_or_insert(*switch.prev);
        let vanished = cpu
            .running
            .replace(switch.next.pid)
            .filter(|&pid| pid != switch.prev.pid);
        if let Some(pid) = vanished {
            self.breaks += 1;
            self.breaks_after_idle += u64::from(pid == 0);
            self.tasks.entry(pid).or_default().has_vanished = true;
        }
        let prev = self.tasks.entry(switch.prev.pid).or_default();
        prev.has_switched_out = true;
        prev.has_appeared |= vanished.is_some();
        if std::mem::take(&mut prev.has_vanished) {
            prev.has_come_back = true;
            self.comebacks += 1;
        }
        let blocks = !matches!(
            fact.state,
            None | Some(TaskState::Preempted | TaskState::Unknown)
        );
        if blocks && switch.prev.pid != 0 && prev.sleep != Sleep::Unsure {
            prev.sleep = Sleep::Blocked;
        }
        let next = self.tasks.entry(switch.next.pid).or_default();
        let was_not_woken = std::mem::take(&mut next.sleep) == Sleep::Blocked;
        self.has_unseen_work |= was_not_woken && self.silent_cpus > 0;
    }

    fn wake(&mut self, fact: &Fact, task: &Named) {
        let (step, target) = (fact.step, fact.target());
        self.has_wakings |= step == WakeStep::Waking;
        self.period.has_wakeups |= step == WakeStep::Wakeup;
        let sleep = &mut self.tasks.entry(task.pid).or_default().sleep;
        self.has_unseen_work |= *sleep == Sleep::Woken(step) && self.silent_cpus > 0;
        *sleep = match *sleep {
            Sleep::Awake | Sleep::Unsure => Sleep::Unsure,
            Sleep::Woken(first) => Sleep::Woken(first),
            Sleep::Blocked => Sleep::Woken(step),
        };
        if let Some(cpu) = target.filter(|_| step != WakeStep::Waking) {
            self.send(task.pid, cpu);
        }
    }

    fn send(&mut self, pid: i32, cpu: u32) {
        if self
            .cpus
            .get(cpu as usize)
            .is_none_or(|cpu| !cpu.has_started)
        {
            self.sent_to_silence.insert((pid, cpu));
        }
    }

    /// `scan` has all events of the period's files.
    fn conclude(mut self, scan: &Scan<'_>) -> Result<Period<'t>> {
        let buffers = self.traces.iter().flat_map(|trace| trace.buffers());
        let is_other =
            |buffer: &&Buffer| self.switches > 0 && !self.buffers.contains(&address(buffer));
        self.period.other_buffers = buffers.filter(is_other).collect();
        self.period.tells_who_ran =
            self.switches > 0 || self.period.has_runtimes || !self.period.records.is_empty();
        if self.seems_filtered() {
            self.find_followed_tasks();
        } else {
            self.period.records.clear();
        }
        self.find_first_events(scan)?;
        let is_cut = self.traces.iter().any(|trace| trace.is_incomplete());
        let doubts_silence = self.doubts_silence();
        for cpu in &mut self.period.cpus {
            cpu.recorded_from = match cpu.first {
                None if doubts_silence || is_cut => u64::MAX,
                Some((time, _)) if doubts_silence && time > self.period.start => time,
                _ => 0,
            };
        }
        Ok(self.period)
    }

    fn find_followed_tasks(&mut self) {
        let period = &mut self.period;
        period.is_filtered = true;
        period.broken_switches = self.breaks;
        let is_unbroken = |pid: &i32| {
            let task = &self.tasks[pid];
            !task.has_appeared && !task.has_vanished && !task.has_come_back
        };
        let mut followed = HashSet::default();
        if self
            .partners
            .iter()
            .all(|(one, other)| is_unbroken(one) || is_unbroken(other))
        {
            // The filter passes a switch for either of its tasks. If one has breaks, it is for the other.
            for (one, other) in self
                .partners
                .iter()
                .filter(|(one, other)| is_unbroken(one) != is_unbroken(other))
            {
                followed.insert(if is_unbroken(one) { *one } else { *other });
            }
        } else if self.comebacks * BREAKS_PER_COMEBACK <= self.breaks {
            // It passes a switch for the task that leaves, since those that vanish are never seen to leave.
            period.lacks_switches_in = true;
            let tasks = self
                .tasks
                .iter()
                .filter(|(_, task)| task.has_switched_out && !task.has_come_back);
            followed.extend(tasks.map(|(&pid, _)| pid));
        }
        followed.extend(period.records.iter().map(SwitchRecord::pid));
        followed.remove(&0);
        period.followed = followed;
    }

    fn find_first_events(&mut self, scan: &Scan<'_>) -> Result<()> {
        let period = &mut self.period;
        period.cpus = vec![RecordedCpu::default(); self.cpus.len()];
        let is_other = |buffer| {
            period
                .other_buffers
                .iter()
                .any(|&other| std::ptr::eq(other, buffer))
        };
        let mut spans = Vec::from_iter(self.traces.iter().flat_map(|trace| trace.cpu_spans()));
        spans.retain(|span| !is_other(span.buffer()));
        spans.sort_by_key(|span| span.first());
        for span in spans {
            let number = span.cpu() as usize;
            let Some(cpu) = period
                .cpus
                .get_mut(number)
                .filter(|cpu| cpu.first.is_none())
            else {
                continue;
            };
            let time = span.first().max(period.start);
            if let Some(task) = self.cpus[number].first_task {
                cpu.first = Some((time, Some(task)));
                continue;
            }
            // It may have no switch because one task has it all the time, or be left out of the scan.
            let own = scan.clone().buffers([span.buffer()]).cpus([span.cpu()]);
            match own.learn_task_names().events().next() {
                Some(Ok(event)) => {
                    let task = Named {
                        pid: event.pid(),
                        process: 0,
                        priority: None,
                        name: name_of(event.task_name_bytes().unwrap_or(UNKNOWN_TASK)),
                    };
                    cpu.first = Some((time, (task.pid >= 0).then_some(task)));
                }
                Some(Err(error)) if error.kind() == ErrorKind::Cancelled => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// A CPU without events is idle or was not recorded. Returns whether it may be the second.
    fn doubts_silence(&mut self) -> bool {
        let period = &mut self.period;
        let mut sent = Vec::from_iter(self.sent_to_silence.iter().copied());
        sent.retain(|(pid, _)| !period.is_filtered || period.followed.contains(pid));
        let mut targets = sent.iter().map(|&(_, cpu)| period.cpus.get(cpu as usize));
        period.has_more_cpus = targets.clone().any(|cpu| cpu.is_none());
        if targets.any(|cpu| cpu.is_none_or(|cpu| cpu.first.is_none())) {
            return true;
        }
        if period.is_filtered {
            return false;
        }
        if period.has_wakeups || self.has_wakings {
            return self.has_unseen_work;
        }
        // Switches alone never contradict each other. So a silence is believed if the like is seen later.
        period.cpus.iter().any(|cpu| {
            let Some((time, task)) = cpu.first else {
                return true;
            };
            let longest = match task {
                Some(Named { pid: 0, .. }) => self.longest_idle.max(self.longest_run),
                _ => self.longest_run,
            };
            time - period.start > longest.saturating_mul(2)
        })
    }
}
