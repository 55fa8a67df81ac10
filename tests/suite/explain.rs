//! Explanations, overviews, comparisons and checks, on recordings with planted causes.

use tracedat::{
    Check, Diff, ErrorKind, Explanation, Overview, Question, Selection, Timeline, Trace,
};

use crate::support::*;
use crate::waits::{cause, rows, sum, written_out};

fn task(name: &str) -> Selection {
    Selection::new().task_names([name])
}

/// The culprit's time is within a tenth of the true one.
#[track_caller]
fn assert_blames(explanation: &Explanation<'_>, name: &str, expected: u64) {
    let culprits = explanation.culprits();
    let time: u64 = culprits
        .iter()
        .filter(|(culprit, _)| culprit.name() == name)
        .map(|(_, time)| time)
        .sum();
    assert!(
        time.abs_diff(expected) <= expected / 10,
        "{name}: {culprits:?}"
    );
    let interval = explanation.interval();
    assert_eq!(
        sum(&explanation.table(), "duration"),
        i128::from(interval.end - interval.start)
    );
}

fn findings(name: &str) -> Vec<String> {
    rows(
        Overview::of(&cause(name), &Selection::new())
            .unwrap()
            .table(),
        "kind subject culprit",
    )
}

#[test]
fn an_inversion_is_told_in_plain_sentences() {
    let trace = cause("inv");
    for selection in [Selection::new(), task("ctl")] {
        let explanation = Explanation::at(&trace, &selection, 68_300_000_000).unwrap();
        assert_blames(&explanation, "video", 43_796_700);
        assert_blames(&explanation, "logger", 9_962_200);
        let text = explanation.sentences().join(" ");
        for part in [
            "ctl waited 54 ms on a futex (0x4be480) for logger",
            "video kept logger off the CPU for 44 ms",
            "priority inversion",
        ] {
            assert!(text.contains(part), "{text}");
        }
        assert!(
            rows(&explanation.table(), "comm state culprit lock syscall")
                .contains(&"logger preempted video 0x4be480 futex".to_owned())
        );
    }
    let inherited = cause("pi");
    let same_wait = task("ctl").time_range(106_540_757_000..=106_552_805_000);
    assert!(
        !Explanation::of(&inherited, &same_wait)
            .unwrap()
            .is_inversion()
    );
}

#[test]
fn each_slow_frame_has_its_culprit() {
    let trace = cause("spans");
    let slowest = Explanation::of_marker(&trace, &Selection::new(), "frame").unwrap();
    assert_eq!(slowest.interval(), 138_192_276_180..138_364_524_980);
    assert_blames(&slowest, "253,0", 61_572_610);
    assert_blames(&slowest, "codec", 42_627_160);
    let during = |start, end| Explanation::of(&trace, &task("ui").time_range(start..=end)).unwrap();
    assert_blames(&during(136_105_073_930, 136_220_492_360), "hog", 80_789_550);
    assert_blames(&during(139_464_317_930, 139_542_464_170), "ui", 78_146_240);
    // The blocks on this path begin before the interval, and end after it.
    assert_blames(
        &during(138_230_000_000, 138_231_000_000),
        "253,0",
        1_000_000,
    );
    let svg = slowest.to_svg().unwrap();
    assert!(svg.contains("backend uninterruptible: 253,0") && svg.contains("critical path"));
    let misspelt = Explanation::of_marker(&trace, &Selection::new(), "fram").unwrap_err();
    assert!(misspelt.to_string().contains("`frame`"));
}

#[test]
fn a_tasks_worst_stall_is_no_sleep_that_it_chose() {
    assert_blames(
        &Explanation::of(&cause("hog"), &task("ctl")).unwrap(),
        "hog",
        50_425_260,
    );
    // It has waited far longer for its work than for the disk.
    assert_blames(
        &Explanation::of(&cause("spans"), &task("backend")).unwrap(),
        "253,0",
        61_572_610,
    );
    let trace = cause("futex");
    let sentences = Explanation::of(&trace, &task("client1"))
        .unwrap()
        .sentences()
        .join(" ");
    assert!(
        sentences.contains("futex (0x4be460)") && sentences.contains("db slept"),
        "{sentences}"
    );
}

#[test]
fn the_workloads_own_clocks_agree() {
    let truth = std::fs::read_to_string(path("causes/truth.txt")).unwrap();
    for (workload, victim, culprit) in [
        ("chain", "audio", "batch"),
        ("pipeline", "client", "resize"),
        ("throttle", "worker", "idle"),
        ("disk", "reader", "253,0"),
        ("storm", "solver", "local_timer"),
    ] {
        let line = truth
            .lines()
            .find_map(|line| line.strip_prefix(workload))
            .unwrap();
        let [start, end, time] =
            Vec::from_iter(line.split_whitespace().map(|word| word.parse().unwrap()))[..]
        else {
            panic!("{line}");
        };
        let trace = cause(workload);
        let explanation = Explanation::of(&trace, &task(victim).time_range(start..=end)).unwrap();
        assert_blames(
            &explanation,
            culprit,
            if time > 0 {
                time
            } else {
                timer_time(&trace, start, end)
            },
        );
        assert_eq!(explanation.is_inversion(), workload == "chain");
    }
}

/// The time in the timer's interrupt on CPU 1.
fn timer_time(trace: &Trace, start: u64, end: u64) -> u64 {
    let scan = trace
        .scan()
        .cpus([1])
        .time_range(start..=end)
        .select("local_timer_entry,local_timer_exit")
        .unwrap();
    let edges = Vec::from_iter(
        scan.events()
            .map(Result::unwrap)
            .map(|event| (event.format().name(), event.timestamp())),
    );
    edges
        .windows(2)
        .filter(|pair| pair[0].0.ends_with("entry"))
        .map(|pair| pair[1].1 - pair[0].1)
        .sum()
}

#[test]
fn an_overview_has_each_planted_cause_near_its_top() {
    for (name, expected) in [
        ("hog", "long_wait ctl hog"),
        ("inv", "inversion ctl video"),
        ("spans", "slow_span frame hog"),
        ("spans", "slow_span frame 253,0"),
        ("spans", "slow_span frame ui"),
        ("io", "slow_device 253,0"),
        ("mutex", "contended_lock 0xff30f3af0e37a248"),
        ("rwsem", "contended_lock 0xff3f5fd041e77500"),
        ("futex", "contended_lock 0x4be460 db"),
        ("mem", "growing_memory leaker"),
        ("chain", "inversion audio batch"),
        ("pipeline", "slow_span job resize"),
        ("storm", "interrupt_storm local_timer"),
        ("throttle", "long_wait worker idle"),
        ("disk", "slow_device 253,0"),
        ("crowd", "saturated_cpu CPU 1 compiler"),
    ] {
        let found = findings(name);
        assert!(
            found.iter().take(3).any(|row| row.starts_with(expected)),
            "{name}: {found:?}"
        );
    }
}

#[test]
fn an_overview_has_one_row_for_a_cause_and_none_for_a_choice() {
    for name in ["pi", "base"] {
        assert!(
            findings(name)
                .iter()
                .all(|row| !row.starts_with("inversion")),
            "{name}"
        );
    }
    assert_eq!(
        findings("inv")
            .iter()
            .filter(|row| row.ends_with("video"))
            .count(),
        1
    );
    // The main thread joins the others.
    assert!(
        findings("futex")
            .iter()
            .all(|row| !row.contains("0x7f") && !row.contains("plant"))
    );
}

#[test]
fn a_cycle_of_wakers_is_unknown() {
    let switch = |task, pid| {
        format!(
            "sched_switch: prev_comm={task} prev_pid={pid} prev_prio=120 prev_state=S ==> next_comm=i next_pid=0 next_prio=120"
        )
    };
    let trace = written_out(&format!(
        "0 0 a-1 {}\n0 1 b-2 {}
         50 1 b-2 sched_waking: comm=a pid=1 prio=120 target_cpu=000
         50 0 a-1 sched_waking: comm=b pid=2 prio=120 target_cpu=001",
        switch("a", 1),
        switch("b", 2)
    ));
    let explanation = Explanation::of(
        &trace,
        &Selection::new()
            .pids([1])
            .time_range(1_000_010_000..=1_000_020_000),
    )
    .unwrap();
    assert_eq!(
        rows(&explanation.table(), "duration culprit_kind"),
        ["10000 unknown"]
    );
}

#[test]
fn a_diff_matches_tasks_by_name_and_scales_totals() {
    let calls = |tasks: &[(&str, u32)], end: u32| {
        let call = |(task, at): &(&str, u32)| {
            format!(
                "{at} 0 {task} sys_read(fd: 1, buf: 1, count: 1)\n{} 0 {task} sys_read -> 0x1\n",
                at + 10
            )
        };
        written_out(&format!(
            "{}{end} 0 z-9 tracing_mark_write: end",
            String::from_iter(tasks.iter().map(call))
        ))
    };
    let before = calls(&[("same-1", 0), ("gone-2", 20), ("more-3", 40)], 100);
    let after = calls(
        &[
            ("same-4", 0),
            ("same-5", 20),
            ("more-6", 40),
            ("more-6", 60),
            ("more-6", 80),
            ("more-6", 100),
            ("more-6", 120),
            ("new-7", 140),
        ],
        200,
    );
    let ask = |trace| {
        Question::named("syscalls")
            .unwrap()
            .ask(trace, Selection::new())
    };
    let table = Diff::new(ask(&before), ask(&after)).table().unwrap();
    let expected = [
        "more stayed 20000 50000 150 3 0",
        "gone went 20000 - -100 -2 -10000",
        "new came - 10000 - 1 10000",
        "same stayed 20000 20000 0 0 0",
    ];
    assert_eq!(
        rows(
            &table,
            "task status before after percent count_change max_change"
        ),
        expected
    );
    let spans = |trace| {
        Question::named("spans")
            .unwrap()
            .ask(trace, Selection::new())
    };
    let trace = cause("hog");
    assert_eq!(
        Diff::new(spans(&trace), spans(&trace))
            .table()
            .unwrap_err()
            .kind(),
        ErrorKind::Invalid
    );
}

#[test]
fn a_check_takes_the_filters_grammar_and_times() {
    let trace = cause("io");
    let table = Question::named("block")
        .unwrap()
        .ask(&trace, Selection::new())
        .table()
        .unwrap();
    let failing = |condition| {
        Ok::<_, tracedat::Error>(
            rows(Check::new(condition)?.run(&table, &trace)?.rows(), "device").join(" "),
        )
    };
    for (condition, expected) in [
        ("total > 0.5s", "253,0"),
        ("total - 100ms > 150000000 && !(count == 30)", "253,1"),
        ("device == 254,16 || device ~ '*,1'", "253,1 254,16"),
        ("total / count >= 20ms", "253,0"),
        ("max_at > 139.7 && max > -1ms", "253,0"),
        ("queued >= 0", ""),
    ] {
        assert_eq!(failing(condition).unwrap(), expected, "{condition}");
    }
    for wrong in [
        "totl > 1",
        "total > 1.5",
        "total > 5parsecs",
        "count ~ 'x'",
        "total >",
    ] {
        assert!(failing(wrong).is_err(), "{wrong}");
    }
}

#[test]
fn a_check_does_not_pass_for_lack_of_evidence() {
    let check = Check::new("running > 1000s").unwrap();
    let passes = |check: &Check, timeline: Timeline<'_>| {
        check
            .run(&timeline.table().unwrap(), timeline.source())
            .unwrap()
            .failure()
            .is_none()
    };
    let (whole, lossy) = (cause("base"), Trace::open(path("lost.dat")).unwrap());
    assert!(passes(&check, Timeline::new(&whole)));
    assert!(!passes(&check, Timeline::new(&whole).pids([99_999])));
    assert!(!passes(&check, Timeline::new(&lossy)));
    assert!(passes(&check.allow_losses(true), Timeline::new(&lossy)));
}
