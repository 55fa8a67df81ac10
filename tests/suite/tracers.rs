//! The text of each tracer and each option, against the trace.dat of the same buffer; and small texts
//! that are easy to misread.

use tracedat::{Event, EventFlags, Report, TaskState, Timeline, Trace};

use crate::support::*;

fn events(trace: &Trace) -> Vec<Event<'_>> {
    trace.events().map(Result::unwrap).collect()
}

/// Where text has a name, a trace.dat has the number that it stands for.
fn assert_same_fields(text: &Event<'_>, binary: &Event<'_>) {
    for (field, value) in text.fields() {
        let (name, Ok(value)) = (field.name(), value) else {
            continue;
        };
        // A graph shows durations, and `openat`'s flags have no names in its format.
        if ["calltime", "rettime", "flags"].contains(&name) {
            continue;
        }
        let expected = match binary.name_of(name).unwrap() {
            Some(symbol) if field.is_text() => symbol.split('+').next().unwrap().to_owned(),
            _ if field.is_text() => binary
                .value(name)
                .unwrap()
                .to_string()
                .trim_end()
                .to_owned(),
            _ => {
                assert_eq!(
                    value.as_u64().or(value.as_i64().map(|n| n as u64)),
                    binary.uint(name).ok(),
                    "{name} of {text}"
                );
                continue;
            }
        };
        assert_eq!(value.to_string(), expected, "{name} of {text}");
    }
}

fn assert_same_events(text_name: &str, has_times: bool) {
    let text = Trace::open(path(&format!("tracers/{text_name}.txt.gz"))).unwrap();
    let binary = recorded(&format!(
        "tracers/{}",
        text_name.rsplit_once('.').unwrap().0
    ));
    assert_eq!(text.skipped_lines(), None, "{text_name}");
    let [copies, originals] = [&text, &binary].map(|trace| {
        let mut all = events(trace);
        all.sort_by_key(Event::cpu);
        all
    });
    assert_eq!(copies.len(), originals.len(), "{text_name}");
    for (copy, original) in copies.iter().zip(&originals) {
        assert_eq!(
            (copy.cpu(), copy.name()),
            (original.cpu(), original.name()),
            "{text_name}"
        );
        if has_times {
            // A call that has one line has only the time of its entry.
            let is_exit = copy.name() == "funcgraph_exit";
            assert!(
                is_exit || copy.timestamp().abs_diff(original.timestamp()) < 2000,
                "{copy}"
            );
            assert_eq!(copy.pid(), original.pid());
        }
        assert_same_fields(copy, original);
        let symbols =
            |event: &Event<'_>| Vec::from_iter(event.frames().map(|frame| frame.to_string()));
        assert_eq!(symbols(copy), symbols(original), "{text_name}");
        if let Ok(end) = copy.uint("rettime") {
            // Seven digits are printed.
            let duration = original.uint("rettime").unwrap() - original.uint("calltime").unwrap();
            assert!(
                (end - copy.uint("calltime").unwrap()).abs_diff(duration) <= duration / 1_000_000
            );
        }
    }
}

#[test]
fn no_option_changes_the_events() {
    for option in [
        "kernel",
        "noirq-info",
        "noprint-parent",
        "record-tgid",
        "sym-addr",
        "sym-offset",
    ] {
        assert_same_events(&format!("options.{option}"), true);
    }
    assert_same_events("options.latency-format", false);
    let with_ids = Trace::open(path("tracers/options.record-tgid.txt.gz")).unwrap();
    // The kernel knew none of this buffer's.
    assert!(!with_ids.has_process_ids());
    assert_eq!(
        first(&Trace::from_bytes("x-5 (    4) [001] 1.5: a: b").unwrap()).process_id(),
        Some(4)
    );
}

#[test]
fn each_tracers_text_has_the_events_of_its_buffer() {
    for name in [
        "graph-text",
        "rt-6.1-hwlat",
        "rt-6.1-osnoise",
        "rt-6.1-timerlat",
    ] {
        assert_same_events(&format!("{name}.kernel"), true);
    }
    assert_same_events("graph-text.abstime-proc", true);
    assert_same_events("graph-text.default", false);
}

#[test]
fn a_graphs_text_is_drawn_as_its_buffer_is() {
    let calls = |trace: Trace| {
        let text = report(Report::new().graph(true), &trace.scan().cpus([1]));
        Vec::from_iter(
            text.lines()
                .filter_map(|line| Some(line.split_once('|')?.1.replace(" [ext4]", ""))),
        )
    };
    let expected = calls(recorded("tracers/graph-text"));
    assert!(expected.len() > 100);
    assert_eq!(
        calls(Trace::open(path("tracers/graph-text.default.txt.gz")).unwrap()),
        expected
    );
}

#[test]
fn a_graph_without_pids_keeps_each_cpus_calls_apart() {
    let text = "# tracer: function_graph
 0)   1.000 us    |  leaf();
 1)   2.000 us    |  leaf();
";
    let trace = Trace::from_bytes(text).unwrap();
    let drawn = report(Report::new().graph(true), &trace.scan());
    let lines = Vec::from_iter(drawn.lines().filter(|line| line.contains("leaf")));
    assert_eq!(lines.len(), 2, "{drawn}");
    for (line, (cpu, time)) in lines.iter().zip([("[000]", "1.000"), ("[001]", "2.000")]) {
        assert!(line.contains(cpu) && line.contains(time), "{drawn}");
    }
}

fn case(name: &str) -> Trace {
    Trace::open(path(&format!("cases/{name}.txt"))).unwrap()
}

#[test]
fn awkward_layouts_give_all_their_events() {
    let names = |name| {
        let trace = case(name);
        assert!(
            trace.skipped_lines().is_none() && !trace.is_incomplete(),
            "{name}"
        );
        Vec::from_iter(events(&trace).iter().map(|event| event.name().to_owned()))
    };
    for (name, count) in [
        ("sym-offset", 4),
        ("sym-offset-last-line", 2),
        ("irqsoff", 3),
        ("perf-side-records", 1),
        ("perf-no-cpu", 1),
        ("json-systrace", 3),
        ("cr-line-ends", 3),
        ("atrace-z", 1),
    ] {
        assert_eq!(names(name).len(), count, "{name}");
    }
    assert_eq!(names("perf-modifier"), ["cycles", "instructions", "cycles"]);
    assert_eq!(
        names("printk-no-name"),
        ["sched_switch", "print", "function"]
    );
    assert_eq!(names("printk-address-name"), ["print"]);
    let trace = case("sym-offset");
    let owner = trace
        .scan()
        .call_chains()
        .events()
        .flatten()
        .find(Event::has_frames)
        .unwrap();
    assert_eq!(owner.text("ip").unwrap(), "vfs_read");
}

#[test]
fn no_value_is_misread() {
    let trace = case("rt-seven-flags");
    assert!(
        first(&trace)
            .flags()
            .contains(EventFlags::HARDIRQ | EventFlags::IRQS_OFF)
    );
    assert_eq!(first(&trace).preempt_count() & 15, 2);

    let trace = case("hex-as-decimal");
    assert_eq!(first(&trace).text("sa_handler").unwrap(), "401200");

    let trace = case("perf-trailing-ip");
    let all = events(&trace);
    assert_eq!(all[0].text("name").unwrap(), "nvme0q1");
    assert!(
        all.iter()
            .any(|event| event.int("res").is_ok_and(|res| res == 0))
            && all[0].has_frames()
    );

    let trace = case("spaced-pairs");
    let keys = |event: &Event<'_>| {
        Vec::from_iter(event.fields().map(|(field, _)| field.name().to_owned()))
    };
    let all: Vec<_> = events(&trace).iter().flat_map(keys).collect();
    for key in ["ino", "pos", "len", "fd", "buf", "count"] {
        assert!(all.iter().any(|found| found == key), "{key}");
    }

    let trace = Trace::from_bytes("x-5 [001] 1.5: mine: a=\"1 b=2\" c=3\n").unwrap();
    assert_eq!(keys(&first(&trace)), ["a", "c"]);
}

#[test]
fn old_states_and_overwritten_rings_are_understood() {
    let spans_of_oven = |name, state| {
        let trace = case(name);
        let timeline = Timeline::new(&trace);
        let spans = timeline.spans().map(Result::unwrap);
        let chosen = spans.filter(|span| span.task().name() == "oven" && span.state() == state);
        Vec::from_iter(chosen.map(|span| (span.duration(), span.is_open())))
    };
    for name in ["raw-state-1024", "raw-state-0x1000"] {
        assert_eq!(
            spans_of_oven(name, TaskState::Preempted),
            [(5_000_000, false)],
            "{name}"
        );
    }
    assert_eq!(
        events(&case("state-K"))[1].names("prev_state").unwrap(),
        ["I"]
    );
    assert!(!first(&case("overwritten-ring")).losses().is_empty());
    assert_eq!(
        spans_of_oven("overwritten-ring", TaskState::Preempted),
        [(0, true)]
    );
    assert_eq!(
        spans_of_oven("overwritten-ring", TaskState::Unknown),
        [(799_000_000, true)]
    );
}

#[test]
fn frames_after_a_strange_line_go_to_no_event() {
    let trace =
        Trace::from_bytes("x-5 [001] 1.5: <stack trace>\n => one\nwhat?\n => two\n").unwrap();
    assert_eq!(
        (first(&trace).frames().count(), trace.skipped_lines()),
        (1, Some((2, 3)))
    );
}
