//! The model of tasks and CPUs, on cases whose truth is known and against the kernel's own account.

use std::collections::BTreeMap;

use tracedat::TaskState::{self, Preempted, Running, Sleeping, Uninterruptible, Unknown, Woken};
use tracedat::{
    Calls, Cell, Context, DamageLog, ErrorKind, Flame, InterruptTimes, OpenOptions, PowerStates,
    Scan, Syscalls, Table, TaskSpan, TaskSummary, Timeline, TimelineItem, Trace, Wakeup,
};

use crate::support::*;
use crate::timeline::{scripted, switch, wake};

const MICROSECOND: u64 = 1000;
const MILLISECOND: u64 = 1_000_000;

fn case(name: &str) -> Trace {
    Trace::open(path(&format!("analysis/{name}"))).unwrap()
}

fn task<'t>(source: impl Into<Scan<'t>>, pid: i32) -> TaskSummary {
    let mut tasks = Timeline::new(source).pids([pid]).summarize().unwrap();
    assert_eq!(tasks.len(), 1);
    tasks.remove(0)
}

fn spans<'t>(source: impl Into<Scan<'t>>) -> Vec<TaskSpan<'t>> {
    Timeline::new(source).spans().map(Result::unwrap).collect()
}

fn remark<'t>(source: impl Into<Scan<'t>>) -> String {
    Timeline::new(source)
        .coverage()
        .unwrap()
        .remark()
        .unwrap_or_default()
}

/// Each part's name and microseconds.
fn parts(wakeup: &Wakeup) -> Vec<(&str, u64)> {
    Vec::from_iter(
        wakeup
            .parts()
            .iter()
            .map(|part| (part.name(), part.duration() / MICROSECOND)),
    )
}

/// The number in `column` of the row that has `name` first.
fn number(table: &Table, name: &str, column: &str) -> Option<i128> {
    let row = table
        .rows()
        .iter()
        .find(|row| row[0] == Cell::Text(name.into()))
        .unwrap();
    match row[table.column(column).unwrap()] {
        Cell::Integer(number) => Some(number),
        _ => None,
    }
}

#[test]
fn damage_is_not_blamed_on_the_way_of_recording() {
    let bytes = std::fs::read(path("sched.dat")).unwrap();
    // The file has the data of CPU 0, then that of CPU 1, in about 25,000 bytes each.
    for (cut, lacks_cpu) in [(9_000, false), (32_000, true)] {
        let kept = &bytes[..bytes.len() - cut];
        let trace = OpenOptions::new().salvage(true).open_bytes(kept).unwrap();
        let log = DamageLog::new();
        let remark = remark(trace.scan().skip_damage(&log));
        assert_eq!(remark.contains("no events"), lacks_cpu, "{remark}");
        assert!(remark.ends_with("a file is cut or damaged"), "{remark}");
    }
    let overrun = Trace::open(path("lost.dat")).unwrap();
    assert!(remark(&overrun).contains("record into larger buffers"));
}

#[test]
fn a_waking_before_the_switch_out_starts_a_wait() {
    let trace = case("waking-before-switch-out.txt");
    assert_eq!(
        task(&trace, 30).worst_wakeup(),
        Some(1_001_002_000..1_021_000_000)
    );
    let wakeup = Wakeup::worst(&Timeline::new(&trace)).unwrap();
    assert_eq!(parts(&wakeup), [("hog", 19_998)]);
    assert_eq!(
        (wakeup.wakers()[0].name(), wakeup.wakers()[0].timestamp()),
        ("waker", 1_001_000_000)
    );
}

#[test]
fn a_wait_follows_its_migration_and_has_the_waking_as_a_part() {
    let wakeup = Wakeup::worst(&Timeline::new(&case("why-migrated.txt"))).unwrap();
    assert_eq!(parts(&wakeup), [("hog", 9998), ("idle", 10), ("waking", 2)]);
    assert_eq!(
        Vec::from_iter(wakeup.parts().iter().map(|part| part.cpu())),
        [0, 1, 2]
    );
}

#[test]
fn a_wakeup_onto_an_unrecorded_cpu_is_no_wait() {
    let trace = case("untraced-cpu.txt");
    let app = task(&trace, 100);
    assert_eq!(
        (app.wakeups().count(), app.time_in(Woken)),
        (1, 20 * MICROSECOND)
    );
    assert!(app.time_in(Unknown) >= 499 * MILLISECOND);
    assert!(remark(&trace).contains("a CPU that has no events"));
}

#[test]
fn the_time_around_a_missing_switch_is_unknown() {
    let trace = case("missing-switch.txt");
    assert_eq!(
        Timeline::new(&trace).coverage().unwrap().broken_switches(),
        1
    );
    let (app, helper) = (task(&trace, 100), task(&trace, 103));
    assert_eq!(
        [Running, Preempted, Unknown].map(|state| app.time_in(state) / MILLISECOND),
        [1, 0, 50]
    );
    assert_eq!(helper.time_in(Running), 0);
}

#[test]
fn a_cpu_that_starts_late_hides_sleeps_until_then() {
    let trace = scripted(&[
        (0, 5, switch(5, "S", 6)),
        (0, 6, switch(6, "S", 5)),
        (0, 5, switch(5, "S", 6)),
        (0, 6, switch(6, "S", 5)),
        (0, 5, switch(5, "S", 6)),
        (0, 6, switch(6, "S", 5)),
        (1, 7, switch(7, "S", 0)),
        (0, 5, switch(5, "S", 6)),
        (0, 6, switch(6, "S", 5)),
    ]);
    let five = task(&trace, 5);
    assert_eq!(
        [Unknown, Running, Sleeping].map(|state| five.time_in(state) / MICROSECOND),
        [3, 4, 1]
    );
    assert!(remark(&trace).contains("CPU 1 has no events at first"));
}

#[test]
fn nothing_happens_between_two_files() {
    let traces = [case("base.dat"), case("hog.dat")];
    let total =
        |tasks: Vec<TaskSummary>, state| tasks.iter().map(|task| task.time_in(state)).sum::<u64>();
    for &state in TaskState::ALL {
        let apart = traces
            .iter()
            .map(|trace| total(Timeline::new(trace).summarize().unwrap(), state));
        assert_eq!(
            total(
                Timeline::new(Scan::across(&traces)).summarize().unwrap(),
                state
            ),
            apart.sum::<u64>()
        );
    }
    assert!(remark(Scan::across(&traces)).contains("between the files"));
    let idle = |scan: Scan<'_>| {
        let table = PowerStates::new(scan).table().unwrap();
        let times = table
            .rows()
            .iter()
            .map(|row| &row[table.column("time").unwrap()]);
        times
            .map(|cell| {
                if let Cell::Integer(time) = cell {
                    *time
                } else {
                    0
                }
            })
            .sum::<i128>()
    };
    assert_eq!(
        idle(Scan::across(&traces)),
        traces.iter().map(|trace| idle(trace.scan())).sum::<i128>()
    );
}

#[test]
fn every_buffer_counts_and_a_copy_counts_once() {
    let trace = case("instance-hides-top.txt");
    assert_eq!(
        [3, 4].map(|pid| task(&trace, pid).time_in(Running)),
        [MILLISECOND; 2]
    );
    let trace = case("switch-in-two-instances.txt");
    assert_eq!(trace.scan().distinct().events().count(), 4);
    assert_eq!(task(&trace, 10).switches(), 2);
    assert_eq!(
        Timeline::new(&trace).coverage().unwrap().broken_switches(),
        0
    );
}

#[test]
fn a_thread_takes_the_pid_of_its_process_at_an_exec() {
    let trace = case("exec-from-thread.txt");
    let tasks = Timeline::new(&trace).pids([100, 101]).summarize().unwrap();
    let runs = tasks.iter().map(|task| {
        (
            task.task().to_string(),
            task.time_in(Running) / MICROSECOND,
            task.time_in(Unknown),
        )
    });
    let expected = [
        ("newprog-100", 501_000, 0),
        ("worker-101", 2999, 0),
        ("app-100", 2000, 0),
    ];
    assert_eq!(
        Vec::from_iter(runs),
        expected.map(|(name, run, unknown)| (name.to_owned(), run, unknown))
    );
    let calls = Syscalls::new(&trace).table().unwrap();
    assert_eq!(calls.rows().len(), 1);
    assert_eq!(
        calls.rows()[0][calls.column("total").unwrap()],
        Cell::Integer(3_000_000)
    );
}

#[test]
fn either_thread_may_leave_its_cpu_between_the_swap_of_pids_and_the_exec() {
    let start = [
        (0, 0, switch(0, "R", 5)),
        (1, 0, switch(0, "R", 6)),
        (0, 5, "sched_process_exit: comm=t5 pid=5 prio=1".into()),
    ];
    let (first_leaves, first_leaves_late) = ((0, 5, switch(5, "Z", 0)), (0, 6, switch(6, "X", 0)));
    let other_blocks = (1, 5, switch(5, "D", 0));
    let end = [
        (1, 0, wake("sched_waking", 5)),
        (1, 0, switch(0, "R", 5)),
        (1, 5, switch(5, "S", 0)),
    ];
    for middle in [
        [first_leaves, other_blocks.clone()],
        [first_leaves_late.clone(), other_blocks.clone()],
        [other_blocks, first_leaves_late],
    ] {
        let trace = scripted(&[&start[..], &middle, &end].concat());
        assert_eq!(remark(&trace), "");
        let tasks = Timeline::new(&trace).summarize().unwrap();
        assert_eq!(tasks.len(), 3);
        let blocked = Vec::from_iter(
            tasks
                .iter()
                .filter(|task| task.time_in(Uninterruptible) > 0),
        );
        assert_eq!(
            (
                blocked.len(),
                blocked[0].task().pid(),
                blocked[0].wakeups().count()
            ),
            (1, 5, 1)
        );
    }
}

#[test]
fn a_task_that_blocks_while_it_exits_stays_one_task() {
    let trace = scripted(&[
        (0, 0, switch(0, "R", 5)),
        (0, 5, switch(5, "Z", 0)),
        (0, 0, wake("sched_waking", 5)),
        (0, 0, switch(0, "R", 5)),
        (0, 5, switch(5, "X", 0)),
        (0, 0, wake("sched_waking", 6)),
    ]);
    let five = task(&trace, 5);
    assert_eq!(
        [Running, Unknown, Woken].map(|state| five.time_in(state) / MICROSECOND),
        [2, 1, 1]
    );
}

#[test]
fn entries_and_exits_give_a_wakers_context() {
    let trace = case("waker-without-flags.txt");
    let wakeup = Wakeup::worst(&Timeline::new(&trace)).unwrap();
    assert_eq!(
        (wakeup.wakers()[0].context(), wakeup.wakers()[0].name()),
        (Context::Interrupt, "nvme0q1")
    );
    assert!(
        spans(&trace)
            .iter()
            .any(|span| span.waker_context() == Some(Context::Interrupt))
    );
}

#[test]
fn handlers_nest() {
    let trace = scripted(&[
        (0, 5, switch(5, "S", 6)),
        (0, 6, wake("sched_wakeup", 5)),
        (0, 6, "irq_handler_entry: irq=1 name=outer".into()),
        (0, 6, "irq_handler_entry: irq=2 name=inner".into()),
        (0, 6, "irq_handler_exit: irq=2 ret=handled".into()),
        (0, 6, "irq_handler_exit: irq=1 ret=handled".into()),
        (0, 6, switch(6, "R", 5)),
    ]);
    let wakeup = Wakeup::worst(&Timeline::new(&trace)).unwrap();
    assert_eq!(parts(&wakeup), [("t6", 2), ("outer", 2), ("inner", 1)]);
}

#[test]
fn a_raise_during_a_round_is_for_the_next() {
    let mut runs = Vec::new();
    let trace = case("softirq-raised-in-round.txt");
    let times =
        InterruptTimes::with_runs(&trace, |run| runs.push((run.vector(), run.raised()))).unwrap();
    assert_eq!(
        runs,
        [
            (1, Some(1_000_000_000)),
            (9, Some(1_000_001_000)),
            (9, Some(1_000_020_000))
        ]
    );
    assert_eq!(times.all_softirqs().unmatched(), 0);
}

#[test]
fn a_preempted_softirq_has_only_its_own_time() {
    let trace = case("rt-preempted-softirq.txt");
    let table = InterruptTimes::of(&trace).unwrap().softirq_table();
    let times = ["entry_to_exit_max", "on_cpu_max", "preempted_max"]
        .map(|column| number(&table, "NET_RX", column));
    assert_eq!(times, [10_020_000, 20_000, 10_000_000].map(Some));
    let wakeup = Wakeup::worst(&Timeline::new(&trace)).unwrap();
    assert_eq!(
        parts(&wakeup),
        [("rt", 9990), ("ksoftirqd/0", 10), ("NET_RX", 10)]
    );
}

#[test]
fn without_vectors_the_timers_time_is_not_idle() {
    let trace = case("base.dat");
    let others = trace
        .formats()
        .iter()
        .filter(|format| !["irq_vectors", "timer"].contains(&format.system()));
    let timeline = Timeline::new(trace.scan().formats(others));
    let in_timer = spans(&trace)
        .into_iter()
        .filter(|span| span.waker() == Some(0) && !span.is_open());
    let wait = in_timer.max_by_key(TaskSpan::duration).unwrap();
    let wakeup = Wakeup::at(&timeline.pids([wait.task().pid()]), wait.end()).unwrap();
    assert!(
        wakeup
            .parts()
            .iter()
            .all(|part| part.context() != Context::Idle)
    );
    assert!(wakeup.table().remarks().concat().contains("irq_vectors"));
}

#[test]
fn priorities_follow_inheritance() {
    let trace = case("pi.dat");
    let changes = Timeline::new(&trace)
        .items()
        .filter_map(|item| match item.unwrap() {
            TimelineItem::Priority {
                task,
                timestamp,
                priority,
                ..
            } if task.name() == "logger" => Some(((timestamp + 500) / MICROSECOND, priority)),
            _ => None,
        });
    let changes = Vec::from_iter(changes);
    assert!(
        changes
            .windows(2)
            .any(|pair| pair == [(106_540_681, 49), (106_552_805, 89)]),
        "{changes:?}"
    );

    let boost = "sched_pi_setprio: comm=t6 pid=6 oldprio=1 newprio=0".into();
    let events = [
        (0, 5, switch(5, "S", 6)),
        (0, 6, wake("sched_waking", 5)),
        (0, 6, boost),
    ];
    let trace = scripted(
        &[
            &events[..],
            &[(
                0,
                6,
                switch(6, "R", 5).replace("prev_prio=1", "prev_prio=0"),
            )],
        ]
        .concat(),
    );
    let wakeup = Wakeup::worst(&Timeline::new(&trace)).unwrap();
    let priorities = wakeup
        .parts()
        .iter()
        .map(|part| (part.priority(), part.duration()));
    assert_eq!(
        Vec::from_iter(priorities),
        [(Some(0), MICROSECOND), (Some(1), MICROSECOND)]
    );
}

#[test]
fn a_time_without_a_wait_is_not_explained() {
    let trace = case("why-migrated.txt");
    let error = Wakeup::at(&Timeline::new(&trace).pids([30]), 1_000_500_000).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
    assert!(
        error.to_string().contains("victim-30 was not waiting")
            && error.to_string().contains("sleeping")
    );
    assert!(Wakeup::at(&Timeline::new(&trace), 1_000_500_000).is_err());
    assert_eq!(
        Wakeup::at(&Timeline::new(&trace), 1_005_000_000)
            .unwrap()
            .pid(),
        30
    );
}

#[test]
fn a_loss_spoils_only_the_calls_that_it_can_have_touched() {
    let table = Calls::new(&case("graph-other-cpu-lost.txt"))
        .table()
        .unwrap();
    assert_eq!(
        ["self", "unfinished"].map(|column| number(&table, "outer", column)),
        [Some(140_000), Some(0)]
    );

    // This task leaves its CPU while the other is untraced.
    let text = "# tracer: function_graph
    1.000000 |   0)     app-7      |               |  outer() {
    1.000010 |   0)    else-9      |   1.000 us    |  other();
    1.000100 |   0)     app-7      | ! 100.000 us  |  }
CPU:1 [LOST 900 EVENTS]
    2.000000 |   1)     busy-8     |   1.000 us    |  other();
";
    let table = Calls::new(&Trace::from_bytes(text).unwrap())
        .table()
        .unwrap();
    assert_eq!(
        ["self", "unfinished"].map(|column| number(&table, "outer", column)),
        [None, Some(1)]
    );
}

#[test]
fn self_times_are_right_with_only_returns() {
    let table = Calls::new(&case("graph-thresh.txt")).table().unwrap();
    let times = ["child_a", "child_b", "child_c", "parent", "earlier"]
        .map(|name| number(&table, name, "self"));
    assert_eq!(
        times,
        [
            Some(300_000),
            Some(250_000),
            Some(200_000),
            Some(250_000),
            None
        ]
    );
}

#[test]
fn the_off_cpu_graph_has_a_block_that_lasts_to_the_end() {
    let trace = case("offcpu-open.txt");
    let folded = |timeline| {
        Vec::from_iter(
            Flame::off_cpu(&timeline)
                .unwrap()
                .folded()
                .map(|(stack, time)| format!("{stack} {}", time / MILLISECOND)),
        )
    };
    let expected = [
        "app;do_nanosleep;__schedule 3",
        "app;io_schedule;__schedule 14",
        "app;pipe_read;__schedule 1",
    ];
    assert_eq!(folded(Timeline::new(&trace)), expected);
    assert_eq!(
        folded(Timeline::new(&trace).states([TaskState::named("D").unwrap()])),
        expected[1..2]
    );
    let recorded = folded(Timeline::new(&case("base.dat")));
    assert!(
        recorded.iter().all(|line| line.contains(";__schedule ")),
        "{recorded:?}"
    );
}

#[test]
fn power_states_come_from_markers_and_for_cpus_without_events() {
    let times = |trace: Trace| {
        let table = PowerStates::new(&trace).table().unwrap();
        Vec::from_iter(
            table
                .rows()
                .iter()
                .map(|row| [0, 2, 4].map(|column| row[column].clone())),
        )
    };
    assert_eq!(
        times(case("power-devlib.txt"))[0],
        [0, 500_000, 9_000_000].map(Cell::Integer)
    );
    let frequency = |state| (0, 5, format!("cpu_frequency: state={state} cpu_id=3"));
    assert_eq!(
        times(scripted(&[frequency(7), frequency(9)]))[0],
        [3, 7, 1000].map(Cell::Integer)
    );
}

#[test]
fn the_chart_tells_unknown_and_lost_time_from_idle() {
    let chart = |name| Timeline::new(&recorded(name)).to_svg().unwrap();
    assert!(chart("one-cpu").contains("<title>unknown: "));
    assert!(chart("lost").contains("<title>lost events: "));
    assert!(!chart("sched").contains("<title>lost events: "));
}

#[cfg(feature = "perf")]
#[test]
fn perfs_records_give_the_runs_of_one_program() {
    let trace = case("switch-events.data");
    let app = task(&trace, 100);
    assert_eq!(
        (app.time_in(Running), app.time_in(Sleeping)),
        (19 * MILLISECOND, 91 * MILLISECOND)
    );
    let flame = Flame::off_cpu(&Timeline::new(&trace)).unwrap();
    assert_eq!(
        Vec::from_iter(flame.folded().map(|(_, time)| time / MILLISECOND)),
        [90, 1]
    );
}

#[cfg(feature = "perf")]
#[test]
fn a_waker_in_a_pid_namespace_has_the_kernels_pid() {
    let wakeup = Wakeup::worst(&Timeline::new(&case("pid-namespace.data"))).unwrap();
    assert_eq!(
        (wakeup.wakers()[0].name(), wakeup.wakers()[0].pid()),
        ("hackbench", Some(161))
    );
}

#[test]
fn a_state_dump_a_fork_and_an_exec_give_processes() {
    let trace = scripted(&[
        (
            0,
            5,
            "lttng_statedump_process_state: tid=5 pid=4 name=dumped".into(),
        ),
        (
            0,
            5,
            "task_newtask: pid=6 comm=t6 clone_flags=3d0f00 oom_score_adj=0".into(),
        ),
        (
            0,
            5,
            "task_newtask: pid=7 comm=t7 clone_flags=1200000 oom_score_adj=0".into(),
        ),
        (0, 5, switch(5, "R", 6)),
        (0, 6, switch(6, "R", 7)),
        (0, 7, switch(7, "R", 8)),
        (
            0,
            8,
            "sched_process_exec: filename=/a pid=8 old_pid=8".into(),
        ),
        (0, 8, switch(8, "R", 9)),
        (0, 9, switch(9, "R", 5)),
    ]);
    let processes = [5, 6, 7, 8, 9].map(|pid| task(&trace, pid).task().process_id());
    assert_eq!(processes, [Some(4), Some(4), Some(7), Some(8), None]);
}

/// By pid, how the run time, the wait time and the count of runs in `/proc/PID/schedstat` have grown.
fn kernels_account() -> BTreeMap<i32, [u64; 3]> {
    let mut account = BTreeMap::<i32, [u64; 3]>::new();
    for line in std::fs::read_to_string(path("schedstat.txt"))
        .unwrap()
        .lines()
    {
        let numbers = Vec::from_iter(
            line.split(' ')
                .skip(1)
                .map(|word| word.parse::<u64>().unwrap()),
        );
        let before = account.entry(numbers[0] as i32).or_default();
        *before = [0, 1, 2].map(|at| numbers[at + 1] - before[at]);
    }
    account
}

#[test]
fn the_kernels_own_account_agrees() {
    let trace = recorded("schedstat");
    let (account, top) = (
        kernels_account(),
        trace.scan().buffers([trace.buffer("").unwrap()]),
    );
    assert_eq!((account.len(), remark(&trace)), (5, String::new()));
    for (pid, [ran, waited, runs]) in account {
        let task = task(&trace, pid);
        assert_eq!(task.switches(), runs);
        // The kernel reads its clock before each event, under emulation by milliseconds,
        // and counts a wait from the wakeup.
        assert!(
            task.time_in(Running).abs_diff(ran) < ran / 30,
            "{ran} {task:?}"
        );
        let times = |name| {
            let scan = top
                .clone()
                .select(&format!("{name}: pid == {pid}"))
                .unwrap();
            scan.into_iter()
                .map(|event| event.unwrap().timestamp())
                .sum::<u64>()
        };
        let queued = task.waits().sum() as u64 - (times("sched_wakeup") - times("sched_waking"));
        assert!(queued.abs_diff(waited) < waited / 16, "{queued} {waited}");
    }
}

/// The kernel itself has recorded one CPU in one instance, and one task in another.
#[test]
fn real_partial_recordings_claim_what_the_whole_one_does() {
    let trace = recorded("schedstat");
    let of = |name| spans(trace.scan().buffers([trace.buffer(name).unwrap()]));
    let whole = of("");
    for name in ["cpu0", "task"] {
        let (mut claimed, mut confirmed) = (0, 0);
        for span in of(name)
            .iter()
            .filter(|span| span.state() != Unknown && !span.is_open())
        {
            let same = whole.iter().filter(|other| {
                (other.task().pid(), other.state()) == (span.task().pid(), span.state())
            });
            claimed += span.duration();
            confirmed += same
                .map(|other| {
                    other
                        .end()
                        .min(span.end())
                        .saturating_sub(other.start().max(span.start()))
                })
                .sum::<u64>();
        }
        assert!(
            claimed > 100 * MILLISECOND && confirmed > claimed / 100 * 99,
            "{name}: {confirmed} of {claimed}"
        );
    }
}

/// `MORE_TRACES` may list further folders of recordings.
#[test]
fn why_explains_the_worst_wakeup_that_the_summary_names() {
    let more = std::env::var_os("MORE_TRACES").unwrap_or_default();
    let folders = std::env::split_paths(&more).filter(|folder| folder.is_dir());
    let files = folders
        .chain([path("")])
        .flat_map(|folder| files_below(&folder));
    let mut compared = 0;
    for trace in files.filter_map(|file| Trace::open(file).ok()) {
        let timeline = Timeline::new(&trace);
        let Ok(tasks) = timeline.summarize() else {
            continue;
        };
        let waits = tasks
            .iter()
            .filter_map(|task| Some((task.task().pid(), task.worst_wakeup()?)));
        let expected = waits.max_by_key(|(_, wait)| (wait.end - wait.start, u64::MAX - wait.start));
        let found = Wakeup::worst(&timeline).ok().map(|wakeup| {
            assert_eq!(
                wakeup
                    .parts()
                    .iter()
                    .map(|part| part.duration())
                    .sum::<u64>(),
                wakeup.duration()
            );
            (
                wakeup.pid(),
                wakeup.start()..wakeup.start() + wakeup.duration(),
            )
        });
        assert_eq!(found, expected, "{trace:?}");
        compared += usize::from(found.is_some());
    }
    assert!(compared > 20);
}
