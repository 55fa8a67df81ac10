//! The model against a simulated scheduler, under the recipes by which people record.

use std::fmt::Write;
use std::ops::Range;

use proptest::prelude::*;
use tracedat::TaskState::{self, Preempted, Running, Unknown, Woken};
use tracedat::{Cell, Explanation, Selection, TaskSpan, Timeline, Trace, Wakeup};

use crate::simulator::{Change, Machine, Traced};
use crate::support::{Random, seeded};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Tasks {
    #[default]
    All,
    /// What happens while the program runs, as with `perf record PROGRAM`.
    Own,
    /// That, and what names the program too, as with `trace-cmd record -F`.
    OwnAndNamed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Buffers {
    #[default]
    One,
    /// An instance has some events a second time.
    Twice,
    /// An instance has the events of the odd pids, and the top buffer the others.
    Split,
}

#[derive(Clone, Debug, Default)]
struct Recipe {
    left_out: Vec<&'static str>,
    missing_cpu: Option<usize>,
    tasks: Tasks,
    /// A CPU, and the positions of the events among which its own are lost.
    loss: Option<(usize, Range<usize>)>,
    buffers: Buffers,
}

const PROGRAM: [usize; 2] = [2, 5];

impl Recipe {
    fn random(random: &mut Random, cpu_count: usize) -> Recipe {
        let optional = [
            "sched_waking",
            "sched_wakeup",
            "sched_migrate_task",
            "sched_stat_runtime",
        ];
        let mut recipe = Recipe {
            left_out: optional
                .into_iter()
                .filter(|_| random.below(3) == 0)
                .collect(),
            ..Recipe::default()
        };
        let (cpu, first_lost) = (random.below(cpu_count), random.below(600));
        match random.below(7) {
            0 => recipe.missing_cpu = Some(cpu),
            1 => recipe.tasks = Tasks::Own,
            2 => recipe.tasks = Tasks::OwnAndNamed,
            3 => recipe.loss = Some((cpu, first_lost..first_lost + random.below(200))),
            4 => recipe.buffers = random.pick(&[Buffers::Twice, Buffers::Split]),
            _ => {}
        }
        recipe
    }

    fn lacks(&self, name: &str) -> bool {
        self.left_out.contains(&name)
    }

    fn hides_something(&self) -> bool {
        self.missing_cpu.is_some() || self.loss.is_some() || self.tasks != Tasks::All
    }

    fn passes(&self, event: &Traced) -> bool {
        let is_named = event.subjects.iter().any(|pid| PROGRAM.contains(pid));
        let is_wanted = match self.tasks {
            Tasks::All => true,
            _ if PROGRAM.contains(&event.pid) => true,
            Tasks::Own => false,
            Tasks::OwnAndNamed => {
                is_named && event.name != "sched_migrate_task" && event.name != "sched_stat_runtime"
            }
        };
        is_wanted && !self.lacks(event.name) && self.missing_cpu != Some(event.cpu)
    }

    fn record(&self, machine: &Machine, cpu_count: usize) -> Trace {
        let (mut text, mut has_lost) = (format!("cpus={cpu_count}\n"), false);
        for (position, event) in machine
            .events
            .iter()
            .enumerate()
            .filter(|(_, event)| self.passes(event))
        {
            let Traced {
                time,
                cpu,
                pid,
                name,
                ref fields,
                ..
            } = *event;
            if let Some((_, lost)) = self.loss.as_ref().filter(|(own, _)| *own == cpu) {
                if lost.contains(&position) {
                    has_lost = true;
                    continue;
                } else if std::mem::take(&mut has_lost) {
                    writeln!(text, "CPU:{cpu} [LOST 1 EVENTS]").unwrap();
                }
            }
            let buffers: &[&str] = match self.buffers {
                Buffers::Twice if position % 300 < 200 => &["", "two:"],
                Buffers::Split if pid % 2 == 1 => &["two:"],
                _ => &[""],
            };
            let (task, flags) = (
                format!("t{pid}"),
                if event.is_in_interrupt {
                    "d.h2."
                } else {
                    "d..2."
                },
            );
            for buffer in buffers {
                let (seconds, rest) = (time / 1_000_000, time % 1_000_000);
                writeln!(text, "{buffer:5}{task:>16}-{pid} [{cpu:03}] {flags} {seconds}.{rest:06}: {name}: {fields}").unwrap();
            }
        }
        if let Some((cpu, _)) = self.loss.as_ref().filter(|_| has_lost) {
            writeln!(text, "CPU:{cpu} [LOST 1 EVENTS]").unwrap();
        }
        Trace::from_bytes(text).unwrap()
    }
}

fn spans(trace: &Trace) -> Vec<TaskSpan<'_>> {
    Timeline::new(trace).spans().map(Result::unwrap).collect()
}

/// All that was true of the span's task during the span.
fn truth_during<'m>(machine: &'m Machine, span: &TaskSpan<'_>) -> &'m [Change] {
    let changes = &machine.truth[&(span.task().pid() as usize)];
    let first = changes.partition_point(|change| change.start * 1000 <= span.start());
    let end = changes.partition_point(|change| change.start * 1000 < span.end());
    &changes[first.saturating_sub(1)..end.max(first)]
}

fn agrees(span: &TaskSpan<'_>, truth: &[Change], recipe: &Recipe) -> bool {
    let all = |changes: &[Change], state| changes.iter().all(|change| change.state == Some(state));
    match span.state() {
        Unknown => true,
        Running => {
            all(truth, Running) && truth.iter().all(|change| change.cpu == span.cpu() as usize)
        }
        // The wait of a task that is just leaving an unrecorded CPU runs from the waking.
        Woken
            if truth.len() > 1
                && truth[1].start * 1000 <= span.start() + 2000
                && recipe.hides_something() =>
        {
            agrees(span, &truth[1..], recipe)
        }
        state @ (Woken | Preempted) => {
            all(truth, state) || is_unseen_round_trip(span, truth, recipe)
        }
        // If the waking is missing, a sleep lasts until the wakeup; or it is open, and lasts until the run.
        state if span.is_open() || recipe.lacks("sched_waking") || recipe.tasks != Tasks::All => {
            all(&truth[usize::from(truth[0].state == Some(state))..], Woken)
        }
        state => all(truth, state),
    }
}

/// The model's one assumption, which the manual states: a task that is queued on a recorded CPU, and next
/// runs there, has not been pulled away by an unrecorded CPU and sent back by it, all without a sign.
fn is_unseen_round_trip(span: &TaskSpan<'_>, truth: &[Change], recipe: &Recipe) -> bool {
    let blind_cpu = recipe
        .missing_cpu
        .or(recipe.loss.as_ref().map(|(cpu, _)| *cpu));
    let mut runs = truth
        .iter()
        .filter(|change| change.state == Some(Running))
        .peekable();
    let was_queued = truth[0].state == Some(span.state()) && !span.is_open();
    was_queued && runs.peek().is_some() && runs.all(|run| Some(run.cpu) == blind_cpu)
}

/// The true states from a task's first change in the trace to its last, without moves between queues.
fn true_spans(changes: &[Change]) -> Vec<(Option<TaskState>, u64, u64)> {
    let mut changes = changes.to_vec();
    changes.dedup_by_key(|change| change.state);
    let span = |pair: &[Change]| (pair[0].state, pair[0].start * 1000, pair[1].start * 1000);
    changes.windows(2).map(span).collect()
}

proptest! {
    #![proptest_config(seeded(std::env::var("SIMULATIONS").map_or(300, |count| count.parse().unwrap())))]

    #[test]
    fn no_span_contradicts_the_truth(seed: u64, cpu_count in 2..5usize) {
        let machine = Machine::simulate(seed, cpu_count, 500);
        let recipe = Recipe::random(&mut Random(!seed), cpu_count);
        let trace = recipe.record(&machine, cpu_count);
        let spans = spans(&trace);
        let lacks_runs = recipe.tasks == Tasks::Own && recipe.lacks("sched_stat_runtime");
        prop_assert!(lacks_runs || spans.iter().any(|span| span.state() == Running));
        for span in spans.iter().filter(|span| span.duration() > 0) {
            let truth = truth_during(&machine, span);
            prop_assert!(agrees(span, truth, &recipe), "{recipe:?}\n{span:?}\n{truth:?}");
        }
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn a_whole_recording_gives_all_of_the_truth(seed: u64, cpu_count in 1..5usize, variant in 0..6usize) {
        let machine = Machine::simulate(seed, cpu_count, 500);
        let recipe = Recipe {
            left_out: Vec::from_iter((variant >= 3).then_some("sched_wakeup")),
            buffers: [Buffers::One, Buffers::Twice, Buffers::Split][variant % 3],
            ..Recipe::default()
        };
        let trace = recipe.record(&machine, cpu_count);
        let spans = spans(&trace);
        for (&pid, changes) in &machine.truth {
            let own = spans.iter().filter(|span| span.task().pid() == pid as i32 && !span.is_open());
            let found = Vec::from_iter(own.map(|span| (Some(span.state()), span.start(), span.end())));
            let mut expected = true_spans(changes);
            expected.retain(|&(_, start, _)| start >= *trace.span().unwrap().start());
            prop_assert_eq!(found, expected, "pid {}", pid);
        }
        prop_assert_eq!(Timeline::new(&trace).coverage().unwrap().remark(), None);
    }

    #[test]
    fn the_parts_of_a_wait_are_who_had_its_queues(seed: u64, cpu_count in 2..5usize) {
        let machine = Machine::simulate(seed, cpu_count, 500);
        let trace = Recipe::default().record(&machine, cpu_count);
        let wakeup = Wakeup::worst(&Timeline::new(&trace)).unwrap();
        let (start, end) = (wakeup.start() / 1000, (wakeup.start() + wakeup.duration()) / 1000);
        let is_queued = |event: &&Traced| event.time >= start && event.name.starts_with("sched_wakeup") && event.subjects[0] == wakeup.pid() as usize;
        let queued = machine.events.iter().find(is_queued).unwrap().time;
        let at = |pid: usize, time| machine.truth[&pid].iter().rfind(|change| change.start <= time).copied();
        for &pid in machine.truth.keys() {
            let is_ahead = |&time: &u64| {
                let queue = at(wakeup.pid() as usize, time).unwrap().cpu;
                at(pid, time).is_some_and(|change| (change.state, change.cpu) == (Some(Running), queue))
            };
            let own = wakeup.parts().iter().filter(|part| part.pid() == Some(pid as i32));
            prop_assert_eq!(own.map(|part| part.duration()).sum::<u64>(), 1000 * (queued..end).filter(is_ahead).count() as u64);
        }
        prop_assert_eq!(wakeup.parts().iter().map(|part| part.duration()).sum::<u64>(), wakeup.duration());
    }
}

/// The task on the critical path of `pid` at a time, and its state, by the simulator's own records. `None` if that
/// is blocked until the end.
fn true_step(machine: &Machine, pid: usize, time: u64) -> Option<(usize, Change)> {
    let changes = &machine.truth[&pid];
    let next = changes.partition_point(|change| change.start * 1000 <= time);
    let current = next.checked_sub(1).map(|at| changes[at]);
    if let Some(change) =
        current.filter(|change| matches!(change.state, Some(Running | Woken | Preempted)))
    {
        return Some((pid, change));
    }
    let begins_wait = |event: &&Traced| {
        event.name != "sched_wakeup"
            && event.name.starts_with("sched_wak")
            && event.subjects[0] == pid
    };
    let end = changes.get(next)?.start;
    let wake = machine
        .events
        .iter()
        .filter(begins_wait)
        .rfind(|event| event.time <= end)?;
    match wake.is_in_interrupt || wake.pid == 0 {
        true => Some((pid, current?)),
        false => true_step(machine, wake.pid, time),
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn a_critical_path_tiles_its_interval_and_follows_the_truth(seed: u64, cpu_count in 2..5usize, is_whole: bool) {
        let (machine, random) = (Machine::simulate(seed, cpu_count, 500), &mut Random(!seed));
        let recipe = if is_whole { Recipe::default() } else { Recipe::random(random, cpu_count) };
        let trace = recipe.record(&machine, cpu_count);
        let (pid, start) = (random.pick(&PROGRAM), 1_010_000_000 + 1000 * random.below(20_000) as u64);
        let selection = Selection::new().pids([pid as i32]).time_range(start..=start + 1000 * (1 + random.below(9000) as u64));
        let Ok(explanation) = Explanation::of(&trace, &selection) else {
            prop_assert!(!is_whole || machine.truth[&pid].len() == 1);
            return Ok(());
        };
        let (table, mut now) = (explanation.table(), explanation.interval().start);
        for row in table.rows() {
            let cell = |name| &row[table.column(name).unwrap()];
            let number = |name| if let Cell::Integer(number) = *cell(name) { Some(number as u64) } else { None };
            prop_assert!(number("start") == Some(now) && number("duration") > Some(0));
            let times = [now, now + number("duration").unwrap() - 1];
            now = times[1] + 1;
            for (on_path, truth) in times.into_iter().filter(|_| is_whole).filter_map(|time| true_step(&machine, pid, time)) {
                let is_shown = *cell("state") != Cell::Text("unknown".into());
                prop_assert!(!is_shown || *cell("state") == Cell::Text(truth.state.unwrap().name().into()), "{row:?} {truth:?}");
                prop_assert_eq!(number("pid"), Some(on_path as u64), "{:?}", row);
            }
            if let Some(culprit) = number("culprit_pid").filter(|_| !recipe.hides_something()) {
                let changes = &machine.truth[&(culprit as usize)];
                let change = changes[changes.partition_point(|change| change.start * 1000 <= times[0]) - 1];
                prop_assert_eq!((change.state, Some(change.cpu as u64)), (Some(Running), number("cpu")));
            }
        }
        prop_assert_eq!(now, explanation.interval().end);
    }
}
