//! Filters, against the same questions put to the kernel's text.

use tracedat::{ErrorKind, Event, Filter, Trace};

use crate::support::*;
use crate::writer::PLAIN;

fn count(trace: &Trace, text: &str) -> usize {
    trace
        .scan()
        .filter(&Filter::new(trace, text).unwrap())
        .call_chains()
        .events()
        .count()
}

#[test]
fn they_select_the_lines_that_the_kernels_text_has() {
    let (trace, text) = (recorded("sched"), lossy(&gunzip("sched.kernel.txt.gz")));
    let switch = |line: &str| line.contains(" sched_switch: ");
    let idles = |line: &str| line.contains(" next_pid=0 ");
    type Question<'a> = &'a dyn Fn(&str) -> bool;
    let cases: [(&str, Question<'_>); 10] = [
        ("sched_switch", &switch),
        (r#"sched_switch: prev_comm ~ "!hack*""#, &|l| {
            switch(l) && !l.contains("prev_comm=hack")
        }),
        (
            r#"sched_switch: next_pid == 0 && prev_comm ~ "hack*""#,
            &|l| idles(l) && l.contains("prev_comm=hack"),
        ),
        ("sched/sched_switch: prev_state & 2", &|l| {
            l.contains(" prev_state=D ")
        }),
        ("sched_switch: !(next_pid == 0) && CPU == 1", &|l| {
            switch(l) && !idles(l) && l.contains("[001] d")
        }),
        (
            "sched_switch: next_pid == 0 || next_pid == 15 && prev_pid == 0",
            &|l| idles(l) || l.contains(" next_pid=15 ") && l.contains(" prev_pid=0 "),
        ),
        (r#"sched_switch: COMM == "Web Content""#, &|l| {
            switch(l) && l.trim_start().starts_with("Web Content-")
        }),
        (r#"sched_switch: next_comm == 'café "x",=1'"#, &|l| {
            l.contains(r#"next_comm=café "x",=1 "#)
        }),
        ("irq/softirq_e*, softirq_raise: vec == 0x9", &|l| {
            l.contains(" vec=9 ")
        }),
        // A comparison is false for the events that lack its field.
        ("irq: vec != 9", &|l| {
            l.contains(" vec=") && !l.contains(" vec=9 ")
        }),
    ];
    for (filter, is_wanted) in cases {
        let expected = text.lines().filter(|line| is_wanted(line)).count();
        assert!(expected > 0, "{filter}");
        assert_eq!(count(&trace, filter), expected, "{filter}");
    }
}

#[test]
#[cfg(feature = "regex")]
fn regular_expressions_are_basic_and_ignore_case() {
    let trace = recorded("sched");
    let by_glob = count(
        &trace,
        r#"sched_switch: prev_comm ~ "hackbench" || prev_comm ~ "d[a-e]""#,
    );
    assert_eq!(
        count(&trace, r#"sched_sw.*: prev_comm =~ "^\(HACK.*\|dd\)$""#),
        by_glob
    );
    assert_eq!(
        count(&trace, r#"sched_switch: prev_comm !~ "^\(HACK.*\|dd\)$""#),
        count(&trace, "sched_switch") - by_glob
    );
}

#[test]
fn numbers_compare_by_their_fields_sign() {
    let fields = [
        ("int n", 8, 4, true),
        ("unsigned int u", 12, 4, false),
        ("u64 big", 16, 8, false),
    ];
    let trace = open(&sample(PLAIN, &fields, "\"\"", &[0xff; 16]));
    let holds = [
        "n < 2",
        "n == -1",
        "n == 0xffffffff",
        "n > -2",
        "u > 2",
        "u == -1",
        "big > 0x7fffffffffffffff",
        "u >> 28 == 017",
    ];
    holds.iter().for_each(|condition| {
        assert_eq!(
            count(&trace, &format!("sample: {condition}")),
            1,
            "{condition}"
        )
    });
    for condition in [
        "n > 2",
        "n < -1",
        "u < 2",
        "u > 0x100000000",
        "big < 5",
        "n + 1",
        "n / 0",
    ] {
        assert_eq!(
            count(&trace, &format!("sample: {condition}")),
            0,
            "{condition}"
        );
    }
}

#[test]
fn filters_narrow_in_any_order_and_alternatives_add_up() {
    let trace = recorded("sched");
    let [irq, switch, rcu] =
        ["irq", "sched_switch", "irq: vec == 9"].map(|text| Filter::new(&trace, text).unwrap());
    let is_wanted =
        |event: &Event<'_>| (irq.matches(event) || switch.matches(event)) && !rcu.matches(event);
    let scan = trace.scan().call_chains();
    let expected: Vec<_> = scan
        .events()
        .flatten()
        .filter(is_wanted)
        .map(|event| seen(&event))
        .collect();
    let either = Filter::any([irq.clone(), switch, rcu.clone()]);
    assert_eq!(
        all_seen(&scan.clone().filter(&either).exclude(&rcu)),
        expected
    );
    assert_eq!(
        all_seen(&scan.clone().exclude(&rcu).filter(&either)),
        expected
    );
    assert_eq!(
        all_seen(&scan.filter(&rcu).filter(&irq)),
        all_seen(&trace.scan().select("irq: vec == 9").unwrap())
    );
}

#[test]
fn a_stack_record_stays_with_its_event() {
    let (trace, text) = (recorded("sched"), lossy(&gunzip("sched.kernel.txt.gz")));
    let stacks = |filter| {
        let scan = trace.scan().filter(&Filter::new(&trace, filter).unwrap());
        scan.events()
            .flatten()
            .filter(|event| event.name() == "kernel_stack")
            .count()
    };
    assert_eq!(
        stacks("sched_switch, sched_wak*"),
        text.matches("<stack trace>").count()
    );
    assert_eq!(stacks("workqueue"), 0);
}

#[test]
fn a_mistake_is_pointed_at() {
    let trace = recorded("sched");
    let nested = format!("sched_switch: {}", "(".repeat(10_000));
    for (text, kind, words) in [
        ("sched_swich", ErrorKind::NotFound, "sched/sched_switch"),
        (
            "sched_switch: next_pdi == 0",
            ErrorKind::NotFound,
            "sched_switch: next_pdi == 0\n                  ^^^^^^^^",
        ),
        ("sched: nxt_pid == 0", ErrorKind::NotFound, "next_pid"),
        (
            "sched_switch: prev_comm < 3",
            ErrorKind::WrongType,
            "is text",
        ),
        (
            "sched_switch: next_pid == \"a\"",
            ErrorKind::WrongType,
            "is a number",
        ),
        (
            "sched_switch: next_pid == 0 prev_pid",
            ErrorKind::Invalid,
            "or the end",
        ),
        (
            "sched_switch: prev_comm == \"a",
            ErrorKind::Invalid,
            "never closed",
        ),
        (
            "sched_switch: prev_comm == hackbench",
            ErrorKind::NotFound,
            "text must be in quotes",
        ),
        ("next_pid == 0", ErrorKind::Invalid, "expected an event"),
        (&nested, ErrorKind::Invalid, "nests deeper"),
    ] {
        let error = Filter::new(&trace, text).unwrap_err();
        assert!(
            error.kind() == kind && error.to_string().contains(words),
            "{error}"
        );
    }
}

#[test]
fn the_kernels_forms_and_arithmetic_between_fields_select_what_the_report_has() {
    let references = crate::reference::references_with("funcgraph_exit");
    let graph = references
        .iter()
        .find(|it| it.path.ends_with("ppc64le-6.1-graph.dat"))
        .unwrap();
    let exits = || {
        graph
            .lines
            .iter()
            .filter(|line| line.event == "funcgraph_exit")
    };
    let lookups = exits()
        .filter(|line| line.message.starts_with("<-- ext4_lookup "))
        .count();
    assert!(lookups > 0);
    assert_eq!(
        count(&graph.trace, "funcgraph_exit: func.function == ext4_lookup"),
        lookups
    );
    let on_first = exits().filter(|line| line.cpu == 0).count();
    assert_eq!(
        count(&graph.trace, "funcgraph_exit: CPU & CPUS{0,5-7}"),
        on_first
    );
    let text = lossy(&gunzip("ppc64le-6.1-graph.kernel.txt.gz"));
    let microseconds = |line: &str| {
        line.split_once(" us ")?
            .0
            .rsplit(' ')
            .next()?
            .parse::<f64>()
            .ok()
    };
    let slow = text
        .lines()
        .filter_map(microseconds)
        .filter(|&time| time > 100.0)
        .count();
    assert_eq!(
        count(&graph.trace, "funcgraph_exit: rettime - calltime > 100000"),
        slow
    );
}

#[test]
fn an_event_may_be_named_as_perf_names_it_and_a_values_name_must_exist() {
    let trace = recorded("sched");
    assert_eq!(
        count(&trace, "sched:sched_switch"),
        count(&trace, "sched/sched_switch")
    );
    assert_eq!(
        count(&trace, "irq:softirq_raise: vec == 9"),
        count(&trace, "softirq_raise: vec == 9")
    );
    let error = Filter::new(
        &trace,
        r#"sched_switch: prev_state == "TASK_UNINTERRUPTIBLE""#,
    )
    .unwrap_err();
    assert!(error.to_string().contains("such as S, D"), "{error}");
}
