//! Histograms, calls, flames, system calls, wakeups and power states, against the same computed
//! from trace-cmd's reports and from the kernel's text.

use std::collections::{BTreeMap, HashMap};

use tracedat::{
    Calls, Cell, Context, Flame, Histogram, PowerStates, Syscalls, Table, Timeline, Trace, Wakeup,
};

use crate::reference::{Line, references_with};
use crate::support::*;
use crate::timeline::{scripted, switch, wake};
use crate::writer::{File, PLAIN, format_text};

type Rows = BTreeMap<String, Vec<i128>>;

/// The columns `values` of each row, by its `keys` joined with spaces.
fn rows(table: &Table, keys: &[&str], values: &[&str]) -> Rows {
    let cell = |row: &[Cell], name: &str| match &row[table.column(name).unwrap()] {
        Cell::Text(text) => lossy(text),
        Cell::Integer(number) => number.to_string(),
        _ => "0".to_owned(),
    };
    let entry = |row: &Vec<Cell>| {
        let key = Vec::from_iter(keys.iter().map(|name| cell(row, name))).join(" ");
        (
            key,
            values
                .iter()
                .map(|name| cell(row, name).parse().unwrap())
                .collect(),
        )
    };
    table.rows().iter().map(entry).collect()
}

fn named<'l>(lines: &'l [Line], event: &'l str) -> impl Iterator<Item = &'l Line> {
    lines.iter().filter(move |line| line.event == event)
}

#[test]
fn a_histogram_has_the_counts_sums_and_maxima_of_the_report() {
    for reference in references_with("sched_stat_runtime") {
        let mut expected = Rows::new();
        for line in named(&reference.lines, "sched_stat_runtime") {
            let runtime = line.number(" runtime=");
            let row = expected
                .entry(format!("{} {}", line.number(" pid="), line.cpu))
                .or_insert(vec![0; 3]);
            *row = vec![row[0] + 1, row[1] + runtime, row[2].max(runtime)];
        }
        let trace = &reference.trace;
        for threads in [1, 3] {
            let histogram = Histogram::new(
                trace.scan().threads(threads),
                trace.format("sched_stat_runtime").unwrap(),
            );
            let table = histogram.by("pid").by("cpu").of("runtime").table().unwrap();
            assert_eq!(
                rows(&table, &["pid", "cpu"], &["count", "sum", "max"]),
                expected,
                "{:?}",
                reference.path
            );
        }
    }
}

#[test]
fn keys_show_names_and_sql_without_a_join_is_a_histogram() {
    let (trace, text) = (recorded("sched"), lossy(&gunzip("sched.kernel.txt.gz")));
    let by_vector = Histogram::new(&trace, trace.format("softirq_raise").unwrap()).by("vec");
    let raises = rows(&by_vector.table().unwrap(), &["vec"], &["count"]);
    assert!(raises.len() > 2);
    for (name, count) in raises {
        let ending = format!("[action={name}]");
        let lines = text
            .lines()
            .filter(|line| line.contains("softirq_raise:") && line.ends_with(&ending));
        assert_eq!(count, [lines.count() as i128]);
    }
    let sql = "SELECT s.next_pid AS next FROM sched_switch s WHERE s.next_pid == 15";
    let table = Histogram::from_sql(&trace, sql).unwrap().table().unwrap();
    let count = text.matches(" next_pid=15 ").count() as i128;
    assert_eq!(
        rows(&table, &["next"], &["count"]),
        Rows::from([("15".to_owned(), vec![count])])
    );
}

#[test]
fn functions_have_the_durations_of_the_report() {
    for reference in references_with("funcgraph_exit") {
        let mut expected = Rows::new();
        for line in named(&reference.lines, "funcgraph_exit") {
            let hex = |key| {
                let digits = line
                    .message
                    .split_once(key)
                    .unwrap()
                    .1
                    .split([' ', ')'])
                    .next();
                i128::from_str_radix(digits.unwrap(), 16).unwrap()
            };
            let row = expected
                .entry(line.message.split(' ').nth(1).unwrap().to_owned())
                .or_insert(vec![0; 2]);
            *row = vec![row[0] + 1, row[1].max(hex("end: ") - hex("start: "))];
        }
        let mut table = rows(
            &Calls::new(&reference.trace).table().unwrap(),
            &["function"],
            &["count", "max"],
        );
        table.retain(|_, row| row[0] > 0);
        assert_eq!(table, expected, "{:?}", reference.path);
    }
}

#[test]
fn calls_have_the_durations_of_the_kernels_graph() {
    // The kernel cuts a duration to seven digits.
    let text = lossy(&gunzip("ppc64le-6.1-graph.kernel.txt.gz"));
    let trace = recorded("ppc64le-6.1-graph");
    let calls: Vec<_> = Calls::new(&trace).map(Result::unwrap).collect();
    let printed: Vec<_> = text
        .lines()
        .filter_map(|line| line.split_once(" us ")?.0.rsplit(' ').next())
        .collect();
    let durations: Vec<_> = calls.iter().filter_map(|call| call.duration()).collect();
    assert_eq!(durations.len(), printed.len());
    for (duration, printed) in durations.iter().zip(printed) {
        let exact = format!("{}.{:03}", duration / 1000, duration % 1000);
        assert!(exact.starts_with(printed), "{exact} {printed}");
    }
    // The trace ends within a call, just after one that it made has returned.
    let outermost = calls
        .iter()
        .filter(|call| call.depth() == 0)
        .filter_map(|call| call.duration());
    let outermost = outermost.sum::<u64>() + durations[durations.len() - 1];
    assert_eq!(
        calls.iter().map(|call| call.self_time()).sum::<u64>(),
        outermost
    );
    assert_eq!(
        Flame::of(&trace)
            .unwrap()
            .folded()
            .map(|(_, time)| time)
            .sum::<u64>(),
        outermost
    );
}

#[test]
fn a_recursion_counts_once_and_a_call_without_a_return_has_no_time() {
    let text = "# tracer: function_graph
 0)               |  outer() {
 0)               |    outer() {
 0)   1.000 us    |      leaf();
 0)   3.000 us    |    }
 0)   7.000 us    |  }
 0)               |  stuck() {
";
    let trace = Trace::from_bytes(text).unwrap();
    let table = Calls::new(&trace).table().unwrap();
    let expected = [
        ("outer", [2, 7000, 6000, 0]),
        ("leaf", [1, 1000, 1000, 0]),
        ("stuck", [0, 0, 0, 1]),
    ];
    assert_eq!(
        rows(
            &table,
            &["function"],
            &["count", "total", "self", "unfinished"]
        ),
        Rows::from(expected.map(|(name, row)| (name.to_owned(), row.to_vec())))
    );
}

#[test]
fn a_call_without_an_entry_is_not_charged_with_earlier_outermost_calls() {
    let text = "# tracer: function_graph
 0)   4.000 us    |  earlier();
 0)   3.000 us    |  } /* orphan */
";
    let trace = Trace::from_bytes(text).unwrap();
    let orphan = Calls::new(&trace).last().unwrap().unwrap();
    assert_eq!((orphan.function(), orphan.self_time()), ("orphan", 3000));
}

#[test]
fn a_flame_has_the_stacks_of_the_kernels_text() {
    let text = lossy(&gunzip("sched.kernel.txt.gz"));
    let mut expected = BTreeMap::<String, u64>::new();
    for stack in text.split("<stack trace>\n").skip(1) {
        let mut frames: Vec<_> = stack
            .lines()
            .map_while(|line| line.strip_prefix(" => ")?.split(' ').next())
            .collect();
        frames.reverse();
        *expected.entry(frames.join(";")).or_default() += 1;
    }
    let mut found = BTreeMap::new();
    for (stack, count) in Flame::of(&recorded("sched")).unwrap().folded() {
        *found
            .entry(stack.split_once(';').unwrap().1.to_owned())
            .or_default() += count;
    }
    assert_eq!(found, expected);
}

#[test]
fn off_cpu_time_runs_from_the_switch_to_the_wakeup() {
    let trace = scripted(&[
        (0, 1, switch(1, "D", 2)),
        (0, 1, "<stack trace>\n => schedule\n => read".into()),
        (0, 2, wake("sched_waking", 1)),
        (0, 2, switch(2, "R", 1)),
        (0, 2, "<stack trace>\n => schedule\n => preempt".into()),
        (0, 1, switch(1, "R", 2)),
    ]);
    let flame = Flame::off_cpu(&Timeline::new(&trace)).unwrap();
    assert_eq!(Vec::from_iter(flame.folded()), [("t1;read;schedule", 2000)]);
}

#[test]
fn system_calls_have_the_counts_errors_and_times_of_the_report() {
    let reference = references_with("sys_enter_")
        .into_iter()
        .find(|it| it.path.ends_with("syscalls.dat"))
        .unwrap();
    let mut expected = Rows::new();
    let mut entered = HashMap::new();
    for line in &reference.lines {
        if let Some(call) = line.event.strip_prefix("sys_enter_") {
            expected
                .entry(format!("{call} {}", line.pid))
                .or_insert(vec![0; 3])[0] += 1;
            entered.insert(line.pid, (call, line.time));
        } else if let Some(call) = line.event.strip_prefix("sys_exit_") {
            let row = expected
                .entry(format!("{call} {}", line.pid))
                .or_insert(vec![0; 3]);
            row[1] += i128::from(line.message.starts_with("0xfffffffffffff"));
            if let Some((_, start)) = entered.remove(&line.pid).filter(|(name, _)| *name == call) {
                row[2] += i128::from(line.time - start);
            }
        }
    }
    expected.retain(|_, row| row[0] + row[1] > 0);
    let table = Syscalls::new(&reference.trace).table().unwrap();
    assert_eq!(
        rows(&table, &["syscall", "pid"], &["count", "errors", "total"]),
        expected
    );
}

#[test]
fn raw_system_calls_get_the_names_of_their_architecture() {
    for (machine, name) in [("x86_64", "uname"), ("aarch64", "read"), ("s390x", "dup2")] {
        let text = format_text("sys_enter", 1, &[("long id", 8, 8, true)], "\"\"");
        let file = File {
            formats: vec![("raw_syscalls".to_owned(), text)],
            options: vec![(5, format!("Linux host 6.1.0 {machine}\0").into_bytes())],
            ..File::new(PLAIN, vec![vec![PLAIN.record(5, 1, 42, &PLAIN.int(63, 8))]])
        };
        let table = Syscalls::new(&open(&file)).table().unwrap();
        assert_eq!(rows(&table, &["syscall"], &["count"])[name], [1]);
    }
}

#[test]
fn the_worst_wakeup_is_that_of_the_report_and_its_parts_add_up() {
    for reference in references_with("sched_wakeup") {
        let (mut woken, mut running, mut worst) = (HashMap::new(), HashMap::new(), (0, 0));
        for line in &reference.lines {
            if line.event.starts_with("sched_wak") && line.message.contains(" pid=") {
                let pid = line.number(" pid=");
                if running.get(&pid) != Some(&true) {
                    woken.entry(pid).or_insert(line.time);
                }
            } else if line.event == "sched_switch" && line.message.contains("next_pid=") {
                let (previous, next) = (line.number("prev_pid="), line.number("next_pid="));
                woken.remove(&previous);
                running.insert(previous, line.message.contains("prev_state=R"));
                running.insert(next, true);
                if let Some(since) = woken.remove(&next) {
                    worst = worst.max((line.time - since, next));
                }
            }
        }
        if worst.0 > 0 {
            let wakeup = Wakeup::worst(&Timeline::new(&reference.trace)).unwrap();
            assert_eq!(
                (wakeup.duration(), wakeup.pid().into()),
                worst,
                "{:?}",
                reference.path
            );
            assert_eq!(
                wakeup
                    .parts()
                    .iter()
                    .map(|part| part.duration())
                    .sum::<u64>(),
                worst.0
            );
        }
    }
}

#[test]
fn an_interrupt_is_a_part_of_a_wait_and_ends_the_chain_of_wakers() {
    let text = "\
t1-1 [000] d.... 0.000001: sched_switch: prev_comm=t1 prev_pid=1 prev_prio=120 prev_state=S ==> next_comm=t2 next_pid=2 next_prio=50
t3-3 [001] d.... 0.000002: sched_switch: prev_comm=t3 prev_pid=3 prev_prio=120 prev_state=S ==> next_comm=t4 next_pid=4 next_prio=120
t4-4 [001] d.h.. 0.000003: irq_handler_entry: irq=9 name=disk
t4-4 [001] d.h.. 0.000004: sched_waking: comm=t3 pid=3 prio=120 target_cpu=001
t4-4 [001] d.h.. 0.000005: irq_handler_exit: irq=9 ret=handled
t4-4 [001] d.... 0.000006: sched_switch: prev_comm=t4 prev_pid=4 prev_prio=120 prev_state=R ==> next_comm=t3 next_pid=3 next_prio=120
t3-3 [001] d.... 0.000010: sched_waking: comm=t1 pid=1 prio=120 target_cpu=000
t2-2 [000] d.h.. 0.000020: irq_handler_entry: irq=7 name=net
t2-2 [000] d.h.. 0.000025: irq_handler_exit: irq=7 ret=handled
t2-2 [000] d.... 0.000040: sched_switch: prev_comm=t2 prev_pid=2 prev_prio=50 prev_state=S ==> next_comm=t1 next_pid=1 next_prio=120
";
    let trace = Trace::from_bytes(text).unwrap();
    let wakeup = Wakeup::worst(&Timeline::new(&trace)).unwrap();
    let parts = Vec::from_iter(
        wakeup
            .parts()
            .iter()
            .map(|part| (part.name(), part.priority(), part.duration())),
    );
    assert_eq!(parts, [("t2", Some(50), 25_000), ("net", None, 5000)]);
    let wakers = Vec::from_iter(
        wakeup
            .wakers()
            .iter()
            .map(|waker| (waker.name(), waker.context() == Context::Task)),
    );
    assert_eq!(wakers, [("t3", true), ("disk", false)]);
    assert_eq!(Wakeup::at(&Timeline::new(&trace), 5000).unwrap().pid(), 3);
}

#[test]
fn power_states_have_the_times_of_the_report() {
    for reference in references_with("cpu_idle") {
        let mut expected = Rows::new();
        let mut since = HashMap::new();
        let mut stay = |cpu, kind, (state, start): (i128, u64), end: u64| {
            let row = expected
                .entry(format!("{cpu} {kind} {state}"))
                .or_insert(vec![0; 2]);
            *row = vec![row[0] + 1, row[1] + i128::from(end - start)];
        };
        for line in &reference.lines {
            let Some(kind @ ("idle" | "frequency")) = line.event.strip_prefix("cpu_") else {
                continue;
            };
            let (cpu, state) = (line.number("cpu_id="), line.number("state="));
            if let Some(begun) = since.remove(&(cpu, kind)) {
                stay(cpu, kind, begun, line.time);
            }
            if state != u32::MAX.into() {
                since.insert((cpu, kind), (state, line.time));
            }
        }
        for ((cpu, kind), begun) in since {
            stay(cpu, kind, begun, reference.lines.last().unwrap().time);
        }
        let table = PowerStates::new(&reference.trace).table().unwrap();
        assert_eq!(
            rows(&table, &["cpu", "kind", "state"], &["count", "time"]),
            expected,
            "{:?}",
            reference.path
        );
    }
}

#[test]
fn old_power_events_count_and_no_state_lasts_through_a_gap() {
    let trace = scripted(&[
        (0, 0, "power_frequency: type=2 state=800000".into()),
        (0, 0, "power_start: type=1 state=2".into()),
        (0, 0, "power_end: dummy=65535".into()),
        (0, 0, "power_start: type=1 state=3".into()),
        (0, 0, "CPU:0 [LOST 5 EVENTS]".into()),
        (0, 0, "power_end: dummy=65535".into()),
    ]);
    let times = rows(
        &PowerStates::new(&trace).table().unwrap(),
        &["kind", "state"],
        &["time"],
    );
    assert_eq!(
        [
            &times["frequency 800000"],
            &times["idle 2"],
            &times["idle 3"]
        ],
        [&[3000], &[1000], &[0]]
    );
}

#[test]
fn a_trace_without_the_events_is_told_what_to_record() {
    let trace = recorded("markers");
    let timeline = Timeline::new(&trace);
    for (error, advice) in [
        (Calls::new(&trace).table().err(), "-p function_graph"),
        (Syscalls::new(&trace).table().err(), "-e raw_syscalls"),
        (PowerStates::new(&trace).table().err(), "-e cpu_idle"),
        (Flame::of(&trace).err(), "-T"),
        (Wakeup::worst(&timeline).err(), "-e sched"),
    ] {
        let message = error.unwrap().to_string();
        assert!(message.contains(advice), "{message}");
    }
}

#[test]
fn calls_and_system_calls_are_timed_without_cpus() {
    let graph = "# tracer: function_graph\n#\n              |  outer() {\n   1.500 us   |    inner();\n   4.000 us   |  }\n";
    let trace = Trace::from_bytes(graph).unwrap();
    assert!(!trace.has_cpus());
    let table = Calls::new(&trace).table().unwrap();
    let expected = [
        ("inner".to_owned(), vec![1500]),
        ("outer".to_owned(), vec![4000]),
    ];
    assert_eq!(
        rows(&table, &["function"], &["total"]),
        Rows::from(expected)
    );

    let script = "sh 7 1.000001: raw_syscalls:sys_enter: NR 0 (0, 0, 0, 0, 0, 0)\nsh 7 1.000004: raw_syscalls:sys_exit: NR 0 = 1\n";
    let trace = Trace::from_bytes(script).unwrap();
    let table = Syscalls::new(&trace).table().unwrap();
    assert_eq!(rows(&table, &["pid"], &["total"])["7"], [3000]);
}

#[test]
fn the_top_of_many_rows_is_that_of_a_full_sort() {
    use tracedat::{Columns, Order};

    let rows = || (0..300_000u64).map(|row| (row, row * 7919 % 1000));
    let columns = Columns::<(u64, u64)>::new("many")
        .signed("row", |(row, _)| *row)
        .signed("value", |(_, value)| *value);
    let mut sorted = Vec::from_iter(rows());
    sorted.sort_by_key(|&(_, value)| std::cmp::Reverse(value));
    for column in ["value", "+value"] {
        let top = columns.ordered_table(rows().map(Ok), &Order::default().by(column).top(400));
        assert_eq!(top.unwrap().rows(), columns.table(&sorted[..400]).rows());
        sorted.reverse();
    }
}
