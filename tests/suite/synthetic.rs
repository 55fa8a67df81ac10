//! Synthetic events, against those that kernels recorded.

use tracedat::{Event, Filter, Join, Scan, Synthetic, Trace};

use crate::support::*;
use crate::writer::{File, Framing, PLAIN, Record, format_text};

fn rows(scan: Scan<'_>) -> Vec<(u32, Vec<String>)> {
    let row = |event: Event<'_>| {
        (
            event.cpu(),
            event
                .fields()
                .map(|(field, value)| format!("{}={}", field.name(), value.unwrap()))
                .collect(),
        )
    };
    let mut rows: Vec<_> = scan.events().map(|event| row(event.unwrap())).collect();
    // The kernel stamps its event a little after the end, so only each CPU's order is the same.
    rows.sort_by_key(|row| row.0);
    rows
}

fn kernel_rows(trace: &Trace, name: &str) -> Vec<(u32, Vec<String>)> {
    rows(
        trace
            .scan()
            .formats([trace.format(&format!("synthetic/{name}")).unwrap()]),
    )
}

#[test]
fn sql_and_the_builder_give_the_kernels_wakeups() {
    let sql = "SELECT start.pid, start.target_cpu AS cpu, start.prio, end.prev_prio, (end.TIMESTAMP - start.TIMESTAMP) AS delta
               FROM sched_waking AS start JOIN sched_switch AS end ON start.pid = end.next_pid";
    for (name, count) in [("synthetic-global", 143), ("synthetic-tai", 147)] {
        let trace = recorded(name);
        let expected = kernel_rows(&trace, "wakeup");
        assert_eq!(expected.len(), count);
        assert_eq!(
            rows(
                Synthetic::from_sql(&trace, "wakeup", sql)
                    .unwrap()
                    .scan(&trace)
            ),
            expected
        );
        let join = Join::new(
            &trace,
            "wakeup",
            trace.format("sched_waking").unwrap(),
            trace.format("sched_switch").unwrap(),
        );
        let join = join
            .on("pid", "next_pid")
            .start_field("pid")
            .start_field_as("target_cpu", "cpu")
            .start_field("prio");
        assert_eq!(
            rows(
                join.end_field("prev_prio")
                    .elapsed("delta")
                    .build()
                    .unwrap()
                    .scan(&trace)
            ),
            expected
        );
    }
}

#[test]
fn a_kernel_that_was_given_the_setup_recorded_the_same_rows() {
    let (trace, read) = (recorded("joins"), |name| {
        std::fs::read_to_string(path(name)).unwrap()
    });
    let mut script = String::new();
    for (name, sql) in read("recording/joins.sql")
        .lines()
        .filter_map(|line| line.split_once(' '))
    {
        let (synthetic, expected) = (
            Synthetic::from_sql(&trace, name, sql).unwrap(),
            kernel_rows(&trace, name),
        );
        assert!(expected.len() > 10, "{name}");
        assert_eq!(rows(synthetic.scan(&trace)), expected, "{name}");
        script += &synthetic.kernel_setup().unwrap().to_string();
    }
    assert_eq!(script, read("joins.kernel.sh"));
}

/// Events `open` (1) and `close` (2), each with `key` and `size`.
fn opens_and_closes(events: &[(u16, i32, i32, Framing)]) -> Trace {
    let record = |(time, &(id, key, size, framing)): (u64, &(u16, i32, i32, Framing))| Record {
        framing,
        ..PLAIN.record(
            1000 * time,
            id,
            7,
            &[key.to_le_bytes(), size.to_le_bytes()].concat(),
        )
    };
    let fields = [("int key", 8, 4, true), ("int size", 12, 4, true)];
    let formats = [("open", 1), ("close", 2)]
        .map(|(name, id)| ("test".into(), format_text(name, id, &fields, "\"\"")));
    open(&File {
        formats: formats.into(),
        ..File::new(PLAIN, vec![(1..).zip(events).map(record).collect()])
    })
}

fn join(trace: &Trace) -> Join<'_> {
    Join::new(
        trace,
        "both",
        trace.format("open").unwrap(),
        trace.format("close").unwrap(),
    )
    .on("key", "key")
}

fn messages(scan: Scan<'_>) -> Vec<String> {
    scan.events()
        .map(|event| event.unwrap())
        .map(|event| format!("{} {}", event.timestamp(), event.message()))
        .collect()
}

#[test]
fn a_start_is_replaced_consumed_or_dropped_at_a_loss() {
    let (usual, lost) = (Framing::Usual, Framing::AfterLoss(Some(1)));
    let events = [
        (1, 5, 10, usual),
        (1, 5, 20, usual),
        (2, 5, 3, usual),
        (2, 5, 4, usual),
        (1, 6, 1, usual),
        (2, 6, 1, lost),
        (1, 7, 1, usual),
    ];
    let trace = opens_and_closes(&events);
    let sums = join(&trace)
        .start_minus_end("size", "size", "less")
        .end_minus_start("size", "size", "more")
        .sum("size", "size", "all");
    let both = sums.elapsed_microseconds("us").build().unwrap();
    assert_eq!(
        messages(both.scan(&trace)),
        ["3000 less=17 more=-17 all=23 us=1"]
    );
    let mut again = both.scan(&trace).events();
    assert_eq!(again.by_ref().count(), 1);
    let counts = both.counts();
    assert_eq!(
        (
            counts.matched(),
            counts.unmatched_starts(),
            counts.unmatched_ends()
        ),
        (1, 3, 2)
    );
}

#[test]
fn results_can_be_filtered_merged_and_joined_again() {
    let events = [
        (1, 5, 1),
        (2, 5, 0),
        (2, 5, 2),
        (1, 5, 0),
        (1, 5, 3),
        (2, 5, 4),
        (1, 5, 9),
        (2, 5, 9),
    ];
    let trace = opens_and_closes(&events.map(|(id, key, size)| (id, key, size, Framing::Usual)));
    let filtered = join(&trace)
        .filter_start("size > 0")
        .filter_end("size > 0")
        .filter_result("all < 18");
    let both = filtered
        .start_field("key")
        .sum("size", "size", "all")
        .build()
        .unwrap();
    assert_eq!(
        messages(both.scan(&trace)),
        ["3000 key=5 all=3", "6000 key=5 all=7"]
    );
    let large = Filter::for_formats([both.format()], "both: all > 3").unwrap();
    assert_eq!(
        messages(both.scan(&trace).filter(&large)),
        ["6000 key=5 all=7"]
    );
    let names: Vec<_> = both
        .merged_with(&trace)
        .events()
        .map(|event| event.unwrap().name())
        .collect();
    assert_eq!(
        names.join(" "),
        "open close close both open open close both open close"
    );
    let between = Join::new(&trace, "between", both.format(), both.format())
        .on("key", "key")
        .elapsed("ns")
        .build()
        .unwrap();
    assert_eq!(messages(between.scan(both.scan(&trace))), ["6000 ns=3000"]);
}

#[test]
fn a_wrong_definition_is_refused_when_it_is_made() {
    let trace = recorded("sched");
    let query = |fields, key| {
        format!("SELECT {fields} FROM sched_waking AS s JOIN sched_switch AS e ON {key}")
    };
    for (sql, words) in [
        (query("s.pdi", "s.pid = e.next_pid"), "`pid`"),
        (
            query("(s.comm - e.prev_pid) AS d", "s.pid = e.next_pid"),
            "a number",
        ),
        (
            query(
                "(e.TIMESTAMP_USECS - s.TIMESTAMP) AS d",
                "s.pid = e.next_pid",
            ),
            "mixes",
        ),
        (query("s.pid, s.pid", "s.pid = e.next_pid"), "is taken"),
        (query("s.pid", "s.pid = e.next_comm"), "like the other key"),
        (
            query("s.pid", "s.pid = s.prio"),
            "a field of the start event with one of the end",
        ),
        (
            query(
                "s.pid",
                "s.pid = e.next_pid WHERE s.prio < 1 || e.prev_pid == 0",
            ),
            "outermost",
        ),
        (
            query(
                "s.pid",
                &format!("s.pid = e.next_pid WHERE {}", "!".repeat(5000)),
            ),
            "nests deeper",
        ),
        ("SELECT pid FROM sched_waking".to_owned(), "JOIN"),
    ] {
        let error = Synthetic::from_sql(&trace, "name", &sql)
            .unwrap_err()
            .to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn sqlhists_spellings_mean_what_the_plain_ones_do() {
    let trace = recorded("sched");
    let run = |sql: &str| {
        rows(
            Synthetic::from_sql(&trace, "wakeup", sql)
                .unwrap()
                .scan(&trace),
        )
    };
    let join = "FROM sched_waking AS s JOIN sched_switch AS e ON s.pid = e.next_pid";
    for (sqlhists, plain) in [
        // sqlhist's `||` binds tighter than its `&&`.
        (
            format!("SELECT s.pid {join} WHERE s.pid == 15 && s.prio < 100 || s.prio > 110"),
            format!("SELECT s.pid {join} WHERE s.pid == 15 && (s.prio < 100 || s.prio > 110)"),
        ),
        (
            format!("SELECT s.pid {join}, s.prio = e.next_prio"),
            format!("SELECT s.pid {join} && s.prio = e.next_prio"),
        ),
        (
            format!("SELECT s.pid {join} WHERE s.prio > 100, e.prev_pid == 0"),
            format!("SELECT s.pid {join} WHERE s.prio > 100 && e.prev_pid == 0"),
        ),
        (
            format!("SELECT s.pid {}", join.replace("AS ", "")),
            format!("SELECT s.pid {join}"),
        ),
        (
            format!("SELECT s.common_timestamp.usecs AS t {join}"),
            format!("SELECT s.TIMESTAMP_USECS AS t {join}"),
        ),
    ] {
        let expected = run(&plain);
        assert!(
            !expected.is_empty() && run(&sqlhists) == expected,
            "{sqlhists}"
        );
    }
    let cast = format!("SELECT CAST(s.pid AS hex) {join} WHERE s.pid == 15");
    let cast = Synthetic::from_sql(&trace, "wakeup", &cast).unwrap();
    assert!(messages(cast.scan(&trace))[0].ends_with("f"));
}

#[test]
fn the_cpu_can_be_a_key() {
    let text = "a-1 [000] 0.000001: softirq_entry: vec=1\nb-2 [001] 0.000002: softirq_entry: vec=1\n\
        a-1 [000] 0.000005: softirq_exit: vec=1\nb-2 [001] 0.000009: softirq_exit: vec=1\n";
    let trace = Trace::from_bytes(text).unwrap();
    let sql = "SELECT TIMESTAMP_DELTA_USECS FROM softirq_entry s JOIN softirq_exit e ON s.common_cpu = e.common_cpu";
    let joined = Synthetic::from_sql(&trace, "softirq", sql).unwrap();
    assert_eq!(
        messages(joined.scan(&trace)),
        ["5000 delta=4", "9000 delta=7"]
    );
}
