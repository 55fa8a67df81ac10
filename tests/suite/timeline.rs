//! The scheduler's timeline, against perf and against its own rules.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;

use proptest::prelude::*;
use tracedat::{TaskSpan, TaskState, Timeline, TimelineItem, Trace};

use crate::support::*;

fn spans<'t>(timeline: Timeline<'t>) -> Vec<TaskSpan<'t>> {
    timeline.spans().map(Result::unwrap).collect()
}

pub fn switch(prev: usize, state: &str, next: usize) -> String {
    format!(
        "sched_switch: prev_comm=t{prev} prev_pid={prev} prev_prio=1 prev_state={state} ==> next_comm=t{next} next_pid={next} next_prio=1"
    )
}

pub fn wake(name: &str, pid: usize) -> String {
    format!("{name}: comm=t{pid} pid={pid} prio=1 target_cpu=000")
}

/// Takes each event's CPU, pid and text, or a line about a loss. They are a microsecond apart, from 1.
pub fn scripted(events: &[(usize, usize, String)]) -> Trace {
    let mut text = String::new();
    for (time, (cpu, pid, event)) in (1..).zip(events) {
        match event.starts_with("CPU:") {
            true => writeln!(text, "{event}").unwrap(),
            false => writeln!(text, "t{pid}-{pid} [{cpu:03}] 0.{time:06}: {event}").unwrap(),
        }
    }
    Trace::from_bytes(text).unwrap()
}

fn story(timeline: Timeline<'_>) -> String {
    let tell = |span: &TaskSpan<'_>| {
        format!(
            "{} {}-{}{}",
            span.state(),
            span.start() / 1000,
            span.end() / 1000,
            if span.is_open() { "?" } else { "" }
        )
    };
    spans(timeline)
        .iter()
        .map(tell)
        .collect::<Vec<_>>()
        .join(", ")
}

#[test]
fn legacy_text_gives_the_times_that_it_was_written_with() {
    let trace = Trace::open(path("legacy.txt")).unwrap();
    let closed = spans(Timeline::new(&trace))
        .into_iter()
        .filter(|span| !span.is_open());
    let found: Vec<_> = closed
        .map(|span| {
            (
                span.task().pid(),
                span.state().name(),
                span.duration() / 1000,
            )
        })
        .collect();
    assert_eq!(
        found,
        [
            (412, "woken", 70),
            (412, "running", 300),
            (9, "woken", 200),
            (9, "running", 400)
        ]
    );
}

/// perf does not count the wait after a preemption inside the kernel (`R+`).
#[test]
fn waits_are_those_of_perf_sched_latency() {
    let trace = Trace::open(path("perf-script-ns.txt.gz")).unwrap();
    let in_kernel = trace
        .events()
        .flatten()
        .filter(|event| event.message().to_string().contains("prev_state=R+"));
    let in_kernel: HashSet<_> = in_kernel.map(|event| event.timestamp()).collect();
    let (all, table) = (
        spans(Timeline::new(&trace)),
        std::fs::read_to_string(path("perf-latency.txt")).unwrap(),
    );
    let rows: Vec<Vec<_>> = table
        .lines()
        .filter(|line| line.contains("avg:"))
        .map(|line| line.split('|').collect())
        .collect();
    assert_eq!(rows.len(), 38);
    for row in rows {
        let pid: i32 = row[0].rsplit(':').next().unwrap().trim().parse().unwrap();
        let waits = all.iter().filter(|span| {
            span.task().pid() == pid && span.state().is_waiting() && !span.is_open()
        });
        let worst = waits
            .filter(|span| !in_kernel.contains(&span.start()))
            .map(TaskSpan::duration)
            .max()
            .unwrap();
        assert_eq!(
            format!("max:{:8.3} ms", worst as f64 / 1e6),
            row[4].trim(),
            "{pid}"
        );
    }
    let summary = Timeline::new(&trace).pids([138]).summarize().unwrap();
    assert_eq!((summary[0].waits().max().unwrap() + 500) / 1000, 24_368);
}

#[test]
fn runs_are_those_of_perf_sched_timehist() {
    let trace = Trace::open(path("perf-script-ns.txt.gz")).unwrap();
    let runs = spans(Timeline::new(&trace))
        .into_iter()
        .filter(|span| span.state() == TaskState::Running);
    let runs: Vec<_> = runs.collect();
    let (table, mut compared) = (lossy(&gunzip("perf-timehist.txt.gz")), 0);
    for line in table
        .lines()
        .skip(3)
        .filter(|line| !line.contains("<idle>"))
    {
        let pid: i32 = line[..56]
            .rsplit_once('[')
            .unwrap()
            .1
            .split([']', '/'])
            .next()
            .unwrap()
            .parse()
            .unwrap();
        let time: u64 = line[..15].trim().replace('.', "").parse().unwrap();
        let run_time = line
            .split_whitespace()
            .filter(|word| word.contains('.') && word.parse::<f64>().is_ok())
            .nth(3)
            .unwrap();
        // perf gives pid -1 for a task that has exited, and time 0 for a CPU's first task, where the span is open.
        let span = runs
            .iter()
            .find(|span| span.end() / 1000 == time && [-1, span.task().pid()].contains(&pid))
            .unwrap();
        let microseconds = if span.is_open() {
            0
        } else {
            span.duration() / 1000
        };
        assert_eq!(
            microseconds,
            run_time.replace('.', "").parse::<u64>().unwrap(),
            "{line}"
        );
        compared += 1;
    }
    assert!(compared > 250);
}

#[test]
fn needless_wakeups_make_no_span_and_a_reused_pid_is_a_new_task() {
    let trace = scripted(&[
        (0, 0, switch(0, "R", 5)),
        (0, 5, wake("sched_waking", 5)),
        (0, 5, switch(5, "R+", 6)),
        (0, 6, wake("sched_wakeup", 5)),
        (0, 6, switch(6, "S", 5)),
        (0, 5, switch(5, "D", 0).replace("t5", "renamed")),
        (0, 0, wake("sched_waking", 5)),
        (0, 0, wake("sched_wakeup", 5)),
        (0, 0, switch(0, "R", 5)),
        (0, 5, switch(5, "Z", 0)),
        (0, 0, wake("sched_wakeup_new", 5)),
        (0, 0, switch(0, "R", 5)),
        (1, 0, wake("sched_waking", 6)),
    ]);
    let five = || Timeline::new(&trace).pids([5]);
    let expected = "running 1-3, preempted 3-5, running 5-6, uninterruptible 6-7, woken 7-9, running 9-10, woken 11-12, running 12-13?";
    assert_eq!(story(five()), expected);
    assert_eq!(
        five()
            .summarize()
            .unwrap()
            .iter()
            .map(|task| task.switches())
            .collect::<Vec<_>>(),
        [3, 1]
    );
    assert_eq!(
        story(five().time_range(4000..=8000)),
        "preempted 4-5?, running 5-6, uninterruptible 6-7, woken 7-8?"
    );
    let runnable = five().items().filter_map(|item| match item.unwrap() {
        TimelineItem::Runnable { timestamp, .. } => Some(timestamp / 1000),
        _ => None,
    });
    assert_eq!(runnable.collect::<Vec<_>>(), [3, 7, 11]);
}

#[test]
fn a_wakeup_knows_its_waker_and_the_vruntime_difference() {
    let runtime = |pid, vruntime| {
        format!("sched_stat_runtime: comm=t pid={pid} runtime=1 [ns] vruntime={vruntime} [ns]")
    };
    let events = [
        (0, 5, runtime(5, 700)),
        (0, 5, switch(5, "S", 6)),
        (0, 6, runtime(6, 1000)),
        (0, 6, wake("sched_waking", 5)),
        (0, 6, switch(6, "R", 5)),
    ];
    let trace = scripted(&events);
    let woken = spans(Timeline::new(&trace))
        .into_iter()
        .find(|span| span.state() == TaskState::Woken)
        .unwrap();
    assert_eq!(
        (woken.waker(), woken.vruntime_difference()),
        (Some(6), Some(-300))
    );
    let history = Timeline::new(&trace).items().filter(|item| {
        matches!(
            item,
            Ok(TimelineItem::Vruntime {
                vruntime: 700 | 1000,
                ..
            })
        )
    });
    assert_eq!(history.count(), 2);
}

#[test]
fn no_span_reaches_across_a_loss() {
    let loss = "CPU:0 [LOST 9 EVENTS]".to_owned();
    let events = [
        (0, 0, switch(0, "R", 5)),
        (0, 5, switch(5, "S", 6)),
        (0, 6, wake("sched_waking", 7)),
        (0, 0, loss),
        (0, 6, switch(6, "S", 5)),
        (0, 5, switch(5, "S", 0)),
    ];
    assert_eq!(
        story(Timeline::new(&scripted(&events)).pids([5])),
        "running 1-2, sleeping 2-3?, unknown 3-5?, running 5-6"
    );
}

#[test]
fn spans_have_the_stacks_of_their_switches() {
    let trace = recorded("sched");
    let sleeps = spans(Timeline::new(&trace))
        .into_iter()
        .filter(|span| span.state() == TaskState::Uninterruptible);
    let stacks: Vec<_> = sleeps
        .filter_map(|span| Some(format!("{:?}", span.off_stack()?)))
        .collect();

    assert!(
        stacks.iter().all(|stack| stack.contains("schedule"))
            && stacks.iter().any(|stack| stack.contains("io_schedule"))
    );
}

#[test]
fn a_trace_without_switches_says_what_to_record() {
    assert!(
        Timeline::new(&recorded("empty"))
            .summarize()
            .unwrap_err()
            .to_string()
            .contains("-e sched_switch")
    );
}

fn assert_tiles(spans: &[TaskSpan<'_>]) {
    let (mut task_ends, mut runs) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    for span in spans {
        assert_ne!(span.task().pid(), 0);
        let end = task_ends
            .insert(span.task().id(), span.end())
            .unwrap_or(span.start());
        assert_eq!(end, span.start(), "{span:?}");
        runs.entry(span.cpu())
            .or_default()
            .extend((span.state() == TaskState::Running).then(|| (span.start(), span.end())));
    }
    assert!(
        runs.values()
            .all(|runs| runs.windows(2).all(|pair| pair[0].1 <= pair[1].0))
    );
}

#[test]
fn recorded_spans_tile_each_task_and_cpu() {
    for name in [
        "sched",
        "armhf-6.1-sched",
        "s390x-6.1-sched",
        "instances",
        "lost",
    ] {
        assert_tiles(&spans(Timeline::new(&recorded(name))));
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    /// Some switches contradict what came before, as they do when events were filtered out.
    #[test]
    fn any_spans_tile_each_task_and_cpu(seed: u64, has_losses: bool) {
        let (mut random, mut running, mut events) = (Random(seed), [0; 3], vec![(0, 0, switch(0, "R", 0))]);
        for _ in 0..200 {
            let (cpu, pid) = (random.below(3), random.below(7));
            let prev = if random.below(10) == 0 { random.below(7) } else { running[cpu] };
            events.push((cpu, prev, match random.below(40) {
                0 if has_losses => format!("CPU:{cpu} [LOST 1 EVENTS]"),
                0..16 => wake(random.pick(&["sched_waking", "sched_wakeup", "sched_waking", "sched_wakeup_new"]), pid),
                _ => (switch(prev, random.pick(&["R", "R+", "S", "S", "D", "I", "Z"]), pid), running[cpu] = pid).0,
            }));
        }
        assert_tiles(&spans(Timeline::new(&scripted(&events))));
    }
}

#[test]
fn the_picture_keeps_a_name_as_text() {
    let events = [(0, 0, switch(0, "R", 5)), (0, 5, switch(5, "S", 0))]
        .map(|(cpu, pid, text)| (cpu, pid, text.replace("t5", "<a>&\x1b")));
    let svg = Timeline::new(&scripted(&events)).to_svg().unwrap();
    assert!(
        svg.contains(r"&lt;a&gt;&amp;\x1b (5)") && !svg.contains("<a>"),
        "{svg}"
    );
}

#[test]
fn a_cut_file_has_no_closed_span_that_the_whole_file_lacks() {
    let closed = |timeline| -> HashSet<_> {
        let closed = spans(timeline).into_iter().filter(|span| !span.is_open());
        closed
            .map(|span| (span.task().pid(), span.state(), span.start(), span.end()))
            .collect()
    };
    let (whole, log) = (recorded("sched"), tracedat::DamageLog::new());
    let bytes = std::fs::read(path("sched.dat")).unwrap();
    let open = |percent: usize| {
        tracedat::OpenOptions::new()
            .salvage(true)
            .open_bytes(&bytes[..bytes.len() * percent / 100])
    };
    let (cuts, expected) = (
        [78, 85, 92, 98].map(|percent| open(percent).unwrap()),
        closed(Timeline::new(&whole)),
    );
    for cut in &cuts {
        let found = closed(Timeline::new(cut.scan().skip_damage(&log)));
        assert!(!found.is_empty());
        for &(pid, state, start, end) in &found {
            // A wait whose waking is cut off runs from its wakeup.
            let is_same = |whole: &(i32, TaskState, u64, u64)| {
                (whole.0, whole.1, whole.3) == (pid, state, end)
                    && (whole.2 == start || whole.2 < start && state == TaskState::Woken)
            };
            assert!(expected.iter().any(is_same), "{pid} {state} {start}");
        }
    }
}

#[test]
fn a_sleep_is_unknown_while_another_cpu_loses_events() {
    let loss = "CPU:1 [LOST 9 EVENTS]".to_owned();
    let (to_six, to_five) = ((0, 5, switch(5, "S", 6)), (0, 6, switch(6, "R", 5)));
    let idle = (1, 0, switch(0, "R", 0));
    let trace = scripted(&[
        idle.clone(),
        to_six.clone(),
        to_five.clone(),
        (1, 0, loss),
        idle,
        to_six,
        to_five,
    ]);
    assert_eq!(
        story(Timeline::new(&trace).pids([5])),
        "unknown 2-3?, running 3-6, sleeping 6-7?"
    );
    let loss = trace
        .events()
        .flatten()
        .find_map(|event| event.losses().first().copied())
        .unwrap();
    assert_eq!((loss.start(), loss.end()), (Some(1000), Some(5000)));
}

#[test]
fn a_scan_of_some_pids_and_too_many_tasks_are_refused() {
    let trace = recorded("sched");
    assert!(
        Timeline::new(trace.scan().pids([125]))
            .summarize()
            .unwrap_err()
            .to_string()
            .contains("Timeline::pids")
    );
    let limited = tracedat::OpenOptions::new()
        .limits(tracedat::Limits::default().max_tasks(1))
        .open(path("sched.dat"))
        .unwrap();
    assert_eq!(
        Timeline::new(&limited).summarize().unwrap_err().kind(),
        tracedat::ErrorKind::Limit
    );
    assert_eq!(
        tracedat::InterruptTimes::of(&limited).unwrap_err().kind(),
        tracedat::ErrorKind::Limit
    );
}

#[test]
fn an_absurd_cpu_number_reaches_no_analysis() {
    use crate::writer::{File, PLAIN};

    let mut bytes = File::new(PLAIN, vec![vec![PLAIN.record(1, 1, 1, &[])]]).bytes();
    // The top buffer's clock is followed by its page size, its count of CPUs and the first one's number.
    let clock = bytes
        .windows(6)
        .rposition(|window| window == b"local\0")
        .unwrap();
    bytes[clock + 14..clock + 18].fill(0xff);
    let (trace, log) = (
        Trace::from_bytes(bytes).unwrap(),
        tracedat::DamageLog::new(),
    );
    assert!(
        Timeline::new(trace.scan().skip_damage(&log))
            .summarize()
            .is_err()
    );
    assert_eq!(
        (log.errors()[0].kind(), log.errors()[0].cpu()),
        (tracedat::ErrorKind::Damaged, Some(u32::MAX))
    );
}
