//! Markers, block requests, locks, memory and CPUs. The figures of `causes/` were worked out from the text of
//! `trace-cmd report`, and those of `waits/` are the kernel's and perf's own.

use std::collections::BTreeMap;

use tracedat::{
    Cell, ErrorKind, Histogram, Limits, OpenOptions, Order, Question, Selection, Table, TaskState,
    Timeline, Timings, Trace,
};

use crate::support::*;

pub fn cause(name: &str) -> Trace {
    Trace::open(path(&format!("causes/{name}.dat"))).unwrap()
}

/// A text trace. Each line is microseconds, a CPU, a task and an event, or else stands as it is.
fn text_of(lines: &str) -> Vec<u8> {
    let line = |line: &str| match Vec::from_iter(line.trim().splitn(4, ' '))[..] {
        [time, cpu, task, event] if time.parse::<u32>().is_ok() => {
            format!("{task} [{cpu:0>3}] ..... 1.{time:0>6}: {event}\n")
        }
        _ => format!("{}\n", line.trim()),
    };
    String::from_iter(lines.trim().lines().map(line)).into_bytes()
}

pub fn written_out(lines: &str) -> Trace {
    Trace::from_bytes(text_of(lines)).unwrap()
}

/// Some columns of each row, with spaces between them.
pub fn rows(table: &Table, columns: &str) -> Vec<String> {
    let text = |cell: &Cell| match cell {
        Cell::Integer(number) => number.to_string(),
        Cell::Real(number) => number.to_string(),
        Cell::Text(text) => lossy(text),
        _ => "-".to_owned(),
    };
    let row = |row: &Vec<Cell>| {
        Vec::from_iter(
            columns
                .split(' ')
                .map(|name| text(&row[table.column(name).unwrap()])),
        )
    };
    table
        .rows()
        .iter()
        .map(|cells| row(cells).join(" "))
        .collect()
}

pub fn sum(table: &Table, column: &str) -> i128 {
    rows(table, column)
        .iter()
        .filter_map(|text| text.parse::<i128>().ok())
        .sum()
}

#[test]
fn the_planted_frames_are_timed() {
    let trace = cause("spans");
    let table = Timings::markers(&trace).table().unwrap();
    assert_eq!(
        rows(&table, "name count total p50 unfinished")[0],
        "frame 40 1212818110 21776900 0"
    );
    let each = Timings::markers(&trace)
        .each(&Order::default().by("duration"))
        .unwrap();
    let frames = rows(&each, "name start duration preempted");
    assert!(frames.contains(&"frame 136105073930 115418430 80789550".to_owned()));
    assert!(frames.contains(&"frame 139464317930 78146240 0".to_owned()));
    let states: i128 = TaskState::ALL
        .iter()
        .map(|state| sum(&each, state.name()))
        .sum();
    let kinds = Timings::markers(&trace).by("kind").table().unwrap();
    assert_eq!(rows(&kinds, "kind total")[0], format!("nested {states}"));
}

#[test]
fn markers_nest_by_thread_and_pair_by_cookie() {
    let trace = written_out(
        "0 0 a-1 tracing_mark_write: E|1
         10 0 a-1 tracing_mark_write: B|1|outer
         11 1 b-2 tracing_mark_write: B|1|inner
         12 0 a-1 tracing_mark_write: S|1|load|7
         13 0 a-1 tracing_mark_write: S|1|load|8
         14 1 c-9 tracing_mark_write: F|9|load|7
         20 1 a-1 tracing_mark_write: B|1|inner
         25 1 a-1 tracing_mark_write: E
         26 1 a-1 tracing_mark_write: Everything else is no marker
         27 1 a-1 tracing_mark_write: C|1|depth|-2.5
         28 1 a-1 tracing_mark_write: C|1|depth|4
         42 1 b-2 tracing_mark_write: F|1|load|7
         43 1 b-2 tracing_mark_write: G|1|track|on a track|3
         45 1 a-1 tracing_mark_write: H|1|track|3
         50 0 a-1 tracing_mark_write: E|1|outer",
    );
    let table = Timings::markers(&trace).table().unwrap();
    let expected = [
        "outer 1 40000 35000 0",
        "load 1 30000 30000 1",
        "inner 1 5000 5000 1",
        "on a track 1 2000 2000 0",
    ];
    assert_eq!(rows(&table, "name count total self unfinished"), expected);
    assert!(table.remarks()[0].ends_with("2 spans"));
    let processes = Timings::markers(&trace).by("process").table().unwrap();
    assert_eq!(rows(&processes, "process tgid count"), ["a 1 4"]);
    let counters = Timings::counters(&trace).table().unwrap();
    assert_eq!(
        rows(&counters, "name count min mean max last"),
        ["depth 2 -2.5 0.75 4 4"]
    );
    // The span's end is on another CPU and after the selected time.
    let early = Selection::new().cpus([0]).time_range(..=1_000_010_000);
    assert_eq!(
        rows(
            &Timings::markers(&trace).select(early).table().unwrap(),
            "name self"
        ),
        ["outer 35000"]
    );
}

#[test]
fn nothing_is_timed_across_a_gap() {
    let trace = written_out(
        "1 0 a-1 tracing_mark_write: B|1|cut
         1 1 a-1 contention_begin: ffff0010 (flags=SPIN|MUTEX)
         2 1 a-1 block_rq_issue: 8,0 R 4096 () 8 + 8 [a]
         3 1 a-1 kmalloc: call_site=f+0x1/0x9 ptr=ffff1000 bytes_req=8 bytes_alloc=8 gfp_flags=GFP_KERNEL
         CPU:1 [LOST 5 EVENTS]
         20 1 b-2 tracing_mark_write: hello
         21 1 a-1 kmalloc: call_site=f+0x1/0x9 ptr=ffff2000 bytes_req=8 bytes_alloc=16 gfp_flags=GFP_KERNEL
         22 1 a-1 block_rq_complete: 8,0 R () 8 + 8 [0]
         23 1 a-1 contention_end: ffff0010 (ret=0)
         30 0 a-1 tracing_mark_write: E|1",
    );
    assert_eq!(
        rows(
            &Timings::markers(&trace).table().unwrap(),
            "count unfinished max"
        ),
        ["0 1 -"]
    );
    assert_eq!(
        rows(&Timings::block(&trace).table().unwrap(), "count unmatched"),
        ["0 2"]
    );
    assert_eq!(
        rows(
            &Timings::locks(&trace).table().unwrap(),
            "kind count unmatched"
        ),
        ["mutex 0 1", "- 0 1"]
    );
    assert_eq!(
        rows(
            &Timings::memory(&trace).table().unwrap(),
            "site bytes uncertain"
        ),
        ["f+0x1 16 1"]
    );
}

#[test]
fn the_planted_disks_are_timed() {
    let trace = cause("io");
    let expected = [
        "253,0 30 669983900 0",
        "253,1 100 289346530 0",
        "254,16 43 207773200 0",
    ];
    assert_eq!(
        rows(
            &Timings::block(&trace).table().unwrap(),
            "device count total unmatched"
        ),
        expected
    );
    let one = Timings::block(&trace)
        .select(Selection::new().filter("block_rq_issue: dev == 254,16", None));
    assert_eq!(
        rows(&one.by("operation").table().unwrap(), "operation count")[0],
        "flush 16"
    );
    let issues = Histogram::new(&trace, trace.format("block_rq_issue").unwrap())
        .by("dev")
        .table()
        .unwrap();
    assert_eq!(
        rows(&issues, "dev count")[0],
        format!("{} 100", 253 << 20 | 1)
    );
    assert_eq!(rows(&issues.for_people(), "dev count")[0], "253,1 100");
}

#[test]
fn requests_are_those_of_diskstats() {
    let text = Trace::from_bytes(gunzip("waits/block-7.2.kernel.txt.gz")).unwrap();
    let open = |kernel| {
        (
            kernel,
            Trace::open(path(&format!("waits/block-{kernel}.dat"))).unwrap(),
        )
    };
    for (kernel, trace) in [open("6.1"), open("7.2"), ("7.2", text)] {
        let readings =
            std::fs::read_to_string(path(&format!("waits/block-{kernel}.diskstats.txt"))).unwrap();
        let mut expected = BTreeMap::<_, (i64, i64)>::new();
        for line in readings.lines() {
            let words = Vec::from_iter(line.split_whitespace());
            let number = |at: Option<usize>| at.map_or(0, |at| words[at].parse::<i64>().unwrap());
            for (operation, count, sectors) in [
                ("read", 3, Some(5)),
                ("write", 7, Some(9)),
                ("discard", 14, Some(16)),
                ("flush", 18, None),
            ] {
                let earlier = expected
                    .entry(format!("{},{} {operation}", words[0], words[1]))
                    .or_default();
                *earlier = (
                    number(Some(count)) - earlier.0,
                    512 * number(sectors) - earlier.1,
                );
            }
        }
        expected.retain(|_, (count, _)| *count > 0);
        let table = Timings::block(&trace)
            .by("device")
            .by("operation")
            .table()
            .unwrap();
        let numbers = |column| {
            rows(&table, column)
                .into_iter()
                .map(|text| text.parse::<i64>().unwrap())
        };
        let counts = numbers("count")
            .zip(numbers("empty"))
            .map(|(issued, empty)| issued + empty);
        let found = rows(&table, "device operation")
            .into_iter()
            .zip(counts.zip(numbers("bytes")));
        assert_eq!(BTreeMap::from_iter(found), expected, "{kernel}");
        assert_eq!(sum(&table, "unmatched"), 0);
    }
}

#[test]
fn a_request_may_be_merged_requeued_and_completed_in_parts() {
    let trace = written_out(
        "0 0 a-1 block_rq_insert: 8,0 W 4096 () 16 + 8 [a]
         1 0 b-2 block_rq_insert: 8,0 W 4096 () 8 + 8 [b]
         2 0 b-2 block_rq_insert: 8,0 R 4096 () 8 + 8 [b]
         10 0 worker-3 block_rq_issue: 8,0 W 8192 () 8 + 16 [worker]
         11 0 worker-3 block_rq_requeue: 8,0 W () 8 + 16 [0]
         12 0 worker-3 block_rq_insert: 8,0 W 8192 () 8 + 16 [worker]
         20 0 worker-3 block_rq_issue: 8,0 W 8192 () 8 + 16 [worker]
         25 0 <idle>-0 block_rq_complete: 8,0 W () 8 + 4 [0]
         30 0 <idle>-0 block_rq_complete: 8,0 W () 12 + 12 [-5]
         40 0 worker-3 block_rq_issue: 8,0 R 4096 () 8 + 8 [worker]
         44 0 <idle>-0 block_rq_complete: 8,0 R () 8 + 8 [0]
         50 0 c-4 block_rq_issue: 8,0 N 36 (12 00) 0 + 0 [c]
         53 0 <idle>-0 block_rq_complete: 8,0 N (12 00) 18446744073709551615 + 0 [0]",
    );
    let each = Timings::block(&trace).each(&Order::default()).unwrap();
    let expected = [
        "a write 10000 19000 8192 1 -5",
        "b read 4000 38000 4096 0 0",
        "c other 3000 - 36 0 0",
    ];
    assert_eq!(
        rows(&each, "task operation duration queued bytes requeues error"),
        expected
    );
    assert!(each.remarks().is_empty());
}

#[test]
fn a_requeue_that_was_not_recorded_spoils_no_later_request() {
    let request = |issue, end| {
        format!(
            "{issue} 0 a-1 block_rq_issue: 8,0 R 4096 () 8 + 8 [a]\n{end} 0 a-1 block_rq_complete: 8,0 R () 8 + 8 [0]\n"
        )
    };
    let later = String::from_iter((1..100).map(|round| request(100 * round, 100 * round + 5)));
    let trace = written_out(&format!(
        "0 0 a-1 block_rq_issue: 8,0 R 4096 () 8 + 8 [a]\n{later}"
    ));
    let table = Timings::block(&trace).table().unwrap();
    assert_eq!(rows(&table, "count max unmatched"), ["99 5000 1"]);
    assert!(table.remarks()[0].contains("block_rq_requeue"));
}

#[test]
fn the_planted_locks_are_timed() {
    let columns = "lock kind count total";
    for (name, expected) in [
        ("mutex", "0xff30f3af0e37a248 mutex 57 2499248000"),
        ("rwsem", "0xff3f5fd041e77500 rwsem:W 46 845239730"),
        ("futex", "0x4be460 futex 26 554440900"),
    ] {
        let table = Timings::locks(&cause(name)).table().unwrap();
        assert!(
            rows(&table, columns).contains(&expected.to_owned()),
            "{name}"
        );
    }
    let table = Timings::locks(&cause("futex")).table().unwrap();
    assert!(rows(&table, "lock waker").contains(&"0x4be460 db".to_owned()));
    let callers = Timings::locks(&cause("mutex"))
        .by("caller")
        .table()
        .unwrap();
    assert!(rows(&callers, "caller")[0].starts_with("__fdget_pos+0x"));
}

#[cfg(feature = "perf")]
#[test]
fn lock_waits_are_those_of_perf() {
    for kernel in ["6.1", "7.2"] {
        let trace = Trace::open(path(&format!("waits/locks-{kernel}.data"))).unwrap();
        let table = Timings::locks(&trace).by("task").table().unwrap();
        let milliseconds = |column| {
            rows(&table, column)
                .into_iter()
                .map(|text| text.parse::<f64>().unwrap() / 1e6)
        };
        let times = milliseconds("total").zip(milliseconds("max"));
        let found = rows(&table, "count pid task").into_iter().zip(times);
        let found = found.map(|(rest, (total, max))| format!("{rest} {total:.2} {max:.2}"));
        let summary =
            std::fs::read_to_string(path(&format!("waits/locks-{kernel}.by-task.txt"))).unwrap();
        let expected =
            summary
                .lines()
                .filter_map(|line| match Vec::from_iter(line.split_whitespace())[..] {
                    [count, total, "ms", max, "ms", _, _, pid, task] => {
                        Some(format!("{count} {pid} {task} {total} {max}"))
                    }
                    _ => None,
                });
        assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
    }
}

#[test]
fn only_a_futex_call_that_waits_counts_and_only_a_task_ends_it() {
    let trace = written_out(
        "0 0 a-1 sys_futex -> 0x0
         1 0 a-1 sys_futex(uaddr: 10, op: 80, val: 2, utime: 0, uaddr2: 0, val3: 0)
         2 1 b-2 sys_futex(uaddr: 10, op: 81, val: 1, utime: 0, uaddr2: 0, val3: 0)
         3 1 b-2 sched_waking: comm=a pid=1 prio=120 target_cpu=000
         4 1 b-2 sys_futex -> 0x1
         5 0 c-3 sched_wakeup: comm=a pid=1 prio=120 target_cpu=000
         9 0 a-1 sys_futex -> 0x0
         10 0 a-1 sys_futex(uaddr: 20, op: 189, val: 2, utime: 0, uaddr2: 0, val3: 0)
         11 1 b-2 sched_waking: comm=a pid=1 prio=120 target_cpu=000
         12 0 a-1 sys_futex -> 0xffffffffffffff92",
    );
    let table = Timings::locks(&trace).table().unwrap();
    assert_eq!(
        rows(&table, "lock count total waker"),
        ["0x10 1 8000 b", "0x20 1 2000 -"]
    );
    assert!(table.remarks()[0].ends_with("1 calls of futex"));
}

#[test]
fn the_planted_leak_is_found() {
    let trace = cause("mem");
    let leaker = Timings::memory(&trace).select(Selection::new().task_names(["leaker"]));
    let kinds = rows(
        &leaker.clone().by("kind").table().unwrap(),
        "kind bytes pages",
    );
    assert_eq!(
        kinds,
        [
            format!("page {} 632", 632 * 4096),
            "slab 1064768 0".to_owned()
        ]
    );
    assert_eq!(
        rows(&leaker.table().unwrap(), "site bytes")[1],
        "alloc_pipe_info+0xd7 409600"
    );
}

#[test]
fn memory_is_held_until_its_free_or_the_selected_end() {
    let allocate = |pointer| {
        format!("kmalloc: call_site=f+0x1/0x9 ptr={pointer} bytes_req=8 bytes_alloc=32 gfp_flags=0")
    };
    let trace = written_out(&format!(
        "0 0 a-1 {}\n1 0 a-1 {}\n2 0 a-1 {}\n3 0 b-2 {}
         4 0 a-1 mm_page_alloc: page=ffff0040 pfn=0x1 order=2 migratetype=0 gfp_flags=0
         5 0 a-1 mm_page_alloc: page=ffff0200 pfn=0x8 order=1 migratetype=0 gfp_flags=0
         8 1 b-2 mm_page_free: page=ffff0200 pfn=0x8 order=0
         9 1 b-2 kfree: call_site=g+0x1/0x9 ptr=ffff1000",
        allocate("ffff1000"),
        allocate("ffff2000"),
        allocate("0000000000000010"),
        allocate("ffff2000"),
    ));
    let columns = "task kind count bytes oldest uncertain";
    let table = Timings::memory(&trace).table().unwrap();
    assert_eq!(
        rows(&table, columns),
        ["a page 1 16384 5000 1", "b slab 1 32 6000 0"]
    );
    let early = Timings::memory(&trace).select(Selection::new().time_range(..=1_000_002_000));
    assert_eq!(
        rows(&early.table().unwrap(), columns),
        ["a slab 2 64 2000 0"]
    );
}

#[test]
fn a_cpus_time_is_shared_out() {
    let switch = |from: &str, state, to: &str| {
        let (from, to) = (from.split_once('-').unwrap(), to.split_once('-').unwrap());
        format!(
            "sched_switch: prev_comm={} prev_pid={} prev_prio=120 prev_state={state} ==> next_comm={} next_pid={} next_prio=120",
            from.0, from.1, to.0, to.1
        )
    };
    let trace = written_out(&format!(
        "0 0 <idle>-0 {}
         0 1 <idle>-0 {}
         10 0 a-1 sched_wakeup: comm=b pid=2 prio=120 target_cpu=000
         20 0 a-1 sched_wakeup: comm=c pid=3 prio=120 target_cpu=000
         30 0 a-1 softirq_entry: vec=1 [action=TIMER]
         32 0 a-1 irq_handler_entry: irq=5 name=disk
         35 0 a-1 irq_handler_exit: irq=5 ret=handled
         40 0 a-1 softirq_exit: vec=1 [action=TIMER]
         45 1 d-4 sched_migrate_task: comm=c pid=3 prio=120 orig_cpu=0 dest_cpu=1
         60 0 a-1 {}\n70 1 d-4 {}\n80 0 b-2 {}\n100 1 c-3 {}",
        switch("idle-0", "R", "a-1"),
        switch("idle-0", "R", "d-4"),
        switch("a-1", "S", "b-2"),
        switch("d-4", "S", "c-3"),
        switch("b-2", "S", "idle-0"),
        switch("c-3", "S", "idle-0"),
    ));
    let columns =
        "cpu tasks interrupts softirqs idle unknown switches migrations mean_queue max_queue";
    let table = Timings::cpus(&trace).table().unwrap();
    assert_eq!(
        rows(&table, columns),
        [
            "0 70000 3000 7000 20000 0 3 0 0.75 2",
            "1 100000 0 0 0 0 3 1 0.25 1"
        ]
    );
    let first = Timings::cpus(&trace).select(Selection::new().cpus([0]));
    let series = first.clone().every(50_000).table().unwrap();
    assert_eq!(
        rows(&series, "start tasks idle mean_queue max_queue"),
        ["1000000000 40000 0 1.3 2", "1000050000 30000 20000 0.2 1"]
    );
    let stretches = rows(
        &first.each(&Order::default().top(3)).unwrap(),
        "duration context handler task",
    );
    assert_eq!(
        stretches,
        [
            "30000 task - a",
            "2000 softirq TIMER a",
            "3000 interrupt disk a"
        ]
    );
}

#[test]
fn every_moment_of_a_cpu_counts_once() {
    for name in ["sched.dat", "lost.dat", "causes/spans.dat", "causes/io.dat"] {
        let trace = Trace::open(path(name)).unwrap();
        let span = trace.span().unwrap();
        let table = Timings::cpus(&trace).table().unwrap();
        for row in rows(&table, "tasks interrupts softirqs idle unknown") {
            let whole: u64 = row
                .split(' ')
                .map(|time| time.parse::<u64>().unwrap())
                .sum();
            assert_eq!(whole, span.end() - span.start(), "{name}");
        }
        let switches = trace
            .scan()
            .formats([trace.format("sched_switch").unwrap()])
            .events()
            .count();
        assert_eq!(sum(&table, "switches"), switches as i128, "{name}");
    }
}

#[test]
fn series_and_instances_add_up_to_the_totals() {
    for (name, file, column, single) in [
        ("markers", "spans", "total", "duration"),
        ("block", "io", "total", "duration"),
        ("locks", "mutex", "total", "duration"),
        ("memory", "mem", "bytes", "bytes"),
        ("cpus", "io", "softirqs", ""),
        ("sched", "io", "running", ""),
        ("sched", "io", "waits", ""),
    ] {
        let trace = cause(file);
        let request = Question::named(name).unwrap().ask(&trace, Selection::new());
        let whole = sum(&request.table().unwrap(), column);
        let series = request.clone().with("every", "7ms").table().unwrap();
        assert!(whole > 0 && sum(&series, column) == whole, "{name}");
        assert!(rows(&series, "start").is_sorted());
        if single.is_empty() {
            continue;
        }
        for key in ["task", "process", "cpu", "stack"] {
            assert_eq!(
                sum(&request.clone().with("by", key).table().unwrap(), column),
                whole,
                "{name} {key}"
            );
        }
        assert_eq!(
            sum(&request.with("each", "").table().unwrap(), single),
            whole,
            "{name}"
        );
    }
}

#[test]
fn a_histogram_takes_several_events_and_a_period() {
    let trace = cause("io");
    let request = Question::named("hist")
        .unwrap()
        .ask(&trace, Selection::new());
    let request = request.with("event", "block_rq_issue,block_rq_complete: dev == 253,1");
    let table = request
        .with("by", "event")
        .with("every", "1s")
        .table()
        .unwrap();
    assert_eq!(
        rows(&table, "start event count"),
        [
            "139000000000 block_rq_complete 100",
            "139000000000 block_rq_issue 100"
        ]
    );
}

#[test]
fn the_top_needs_no_room_for_all_instances() {
    let span = |at: u32| {
        format!(
            "{0} 0 a-1 tracing_mark_write: B|1|x\n{1} 0 a-1 tracing_mark_write: E\n",
            40 * at,
            40 * at + at * 7 % 31
        )
    };
    let text = text_of(&String::from_iter((0..9000).map(span)));
    let limited = OpenOptions::new().limits(Limits::default().max_tasks(50));
    let (trace, limited) = (
        Trace::from_bytes(text.clone()).unwrap(),
        limited.open_bytes(text).unwrap(),
    );
    let few = || Timings::markers(&limited);
    for column in ["duration", "+duration", "start", "+start"] {
        let all = Timings::markers(&trace)
            .each(&Order::default().by(column))
            .unwrap();
        let top = few().each(&Order::default().by(column).top(9)).unwrap();
        assert_eq!(top.rows(), &all.rows()[..9], "{column}");
    }
    assert_eq!(
        few().each(&Order::default()).unwrap_err().kind(),
        ErrorKind::Limit
    );
}

#[test]
fn too_much_that_is_pending_meets_a_limit() {
    let limits = Limits::default().max_tasks(100);
    let trace = OpenOptions::new()
        .limits(limits)
        .open(path("causes/mem.dat"))
        .unwrap();
    let error = Timings::memory(&trace).table().unwrap_err();
    assert!(error.kind() == ErrorKind::Limit && error.to_string().contains("max_tasks"));
}

#[test]
fn a_trace_without_the_events_is_told_what_to_record() {
    let trace = recorded("ppc64le-6.1-graph");
    for (name, advice) in [
        ("markers", "trace_marker"),
        ("block", "-e block_rq_complete"),
        ("locks", "-e contention_begin"),
        ("memory", "-e kmalloc"),
    ] {
        let error = Question::named(name)
            .unwrap()
            .ask(&trace, Selection::new())
            .table()
            .unwrap_err();
        assert!(error.to_string().contains(advice), "{error}");
    }
    assert!(Timeline::new(&trace).table_every(0).is_err());
}
