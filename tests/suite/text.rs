//! Text traces, against the binary files of the same buffers.

use tracedat::{Event, Filter, Report, Trace};

use crate::support::*;

fn text_trace(text: impl AsRef<[u8]>) -> Trace {
    Trace::from_bytes(text.as_ref()).unwrap()
}

fn fields(event: &Event<'_>) -> String {
    let pairs = event
        .fields()
        .filter_map(|(field, value)| Some(format!("{}={}", field.name(), value.ok()?)));
    pairs.collect::<Vec<_>>().join(" ")
}

fn described(trace: &Trace) -> Vec<String> {
    let describe = |event: Event<'_>| {
        format!(
            "{}-{} {} {}",
            event.task_name(),
            event.pid(),
            event.format(),
            fields(&event)
        )
    };
    trace
        .events()
        .map(|event| describe(event.unwrap()))
        .collect()
}

fn assert_same_scheduling(binary: &Trace, text: &Trace, grain: u64) {
    assert_eq!(text.skipped_lines(), None);
    let events = |trace, cpu| -> Vec<Event<'_>> {
        let filter = Filter::new(trace, "sched, irq").unwrap();
        Trace::scan(trace)
            .cpus([cpu])
            .filter(&filter)
            .call_chains()
            .events()
            .map(Result::unwrap)
            .collect()
    };
    for cpu in 0..binary.cpu_count() {
        let (originals, copies) = (events(binary, cpu), events(text, cpu));
        assert!(originals.len() > 100 && originals.len() == copies.len());
        for (original, copy) in originals.iter().zip(&copies) {
            let rounded = (original.timestamp() + grain / 2) / grain * grain;
            assert_eq!(
                (rounded, original.pid(), original.name()),
                (copy.timestamp(), copy.pid(), copy.name())
            );
            // `report -N` shows only the first eight frames.
            let frames = original.frames().count();
            assert_eq!(
                if grain == 1 { frames.min(8) } else { frames },
                copy.frames().count()
            );
            // The text has the fields that the message shows.
            for (field, value) in copy
                .fields()
                .filter_map(|(field, value)| Some((field.name(), value.ok()?)))
            {
                assert_eq!(
                    value.to_string(),
                    original.value(field).unwrap().to_string(),
                    "{copy:?}"
                );
            }
            let shown = original
                .format()
                .fields()
                .iter()
                .filter(|field| copy.value(field.name()).is_ok())
                .count();
            assert!(shown + 1 >= original.format().fields().len(), "{copy:?}");
        }
    }
}

#[test]
fn the_kernels_text_and_trace_cmds_give_the_events_of_the_binary_file() {
    for name in ["sched", "armhf-6.1-sched", "s390x-6.1-sched"] {
        let text = |kind| Trace::open(path(&format!("{name}.{kind}.txt.gz"))).unwrap();
        assert_same_scheduling(&recorded(name), &text("kernel"), 1000);
        assert_same_scheduling(&recorded(name), &text("report"), 1);
    }
}

#[test]
fn a_report_of_a_report_keeps_instances_and_losses() {
    for name in ["instances", "instance-only", "lost"] {
        let text = gunzip(&format!("{name}.report.txt.gz"));
        assert_eq!(
            report(Report::new().nanoseconds(true), &text_trace(&text).scan()),
            lossy(&text),
            "{name}"
        );
    }
}

#[test]
fn old_spellings_get_todays_fields() {
    let trace = Trace::open(path("legacy.txt")).unwrap();
    let lines = described(&trace);
    assert_eq!(
        lines[0],
        "<idle>-0 irq/irq_handler_entry irq=14 name=ata_piix"
    );
    assert_eq!(
        lines[1],
        "<idle>-0 sched/sched_wakeup comm=my editor pid=412 prio=120 target_cpu=0"
    );
    assert_eq!(
        lines[2..4],
        [
            "<idle>-0 irq/irq_handler_exit irq=14 ret=1",
            "<idle>-0 irq/softirq_entry vec=4"
        ]
    );
    assert_eq!(
        lines[6],
        "my editor-412 ftrace/function ip=vfs_read parent_ip=sys_read"
    );
    assert!(lines[8].ends_with(
        "prev_pid=412 prev_prio=120 prev_state=2 next_comm=events/0 next_pid=9 next_prio=115"
    ));
    let event = trace.events().nth(8).unwrap().unwrap();
    assert_eq!(
        (event.line_number(), event.timestamp()),
        (Some(13), 100_000_500_000)
    );
    assert_eq!(
        event.message().to_string(),
        "task my editor:412 [120] (D) ==> events/0:9 [115]"
    );
}

#[test]
fn each_layout_and_short_form_is_read() {
    let switch = "sched/sched_switch prev_comm=a:b prev_pid=1 prev_prio=120 prev_state=1 next_comm=c d next_pid=2 next_prio=9";
    let wakeup = "sched/sched_wakeup comm=a pid=1 prio=120 target_cpu=3";
    for (line, task, rest) in [
        (
            "  x-1 [002] b:7-5 [001] 1.5: sched_switch: a:b:1 [120] S ==> c d:2 [9]",
            "x-1 [002] b:7-5",
            switch,
        ),
        (
            "  x-5 (    4) [001] d..2 1.5: sched_wakeup: a:1 [120] success=1 CPU:003",
            "x-5",
            wakeup,
        ),
        (
            "  x-5 (-----) [001] d..2. 1.5: sched_wakeup: a:1 [120] CPU:003",
            "x-5",
            wakeup,
        ),
        (
            "  x y     5 [001] 1.500000: sched:sched_switch: a:b:1 [120] S ==> c d:2 [9]",
            "x y-5",
            switch,
        ),
        (
            "  x     4/5 [001] 1.500000: sched:sched_wakeup: comm=a pid=1 prio=120 target_cpu=003",
            "x-5",
            wakeup,
        ),
        (
            "  x-5 [001] 1.5: mine: a=-1 b=two words c=18446744073709551615",
            "x-5",
            "text/mine a=-1 b=two words c=18446744073709551615",
        ),
    ] {
        let trace = text_trace(line);
        assert_eq!(
            (described(&trace), first(&trace).timestamp()),
            (vec![format!("{task} {rest}")], 1_500_000_000),
            "{line}"
        );
    }
    assert_eq!(
        first(&text_trace("x-5 [001] 1798190332.826517123: a: b")).timestamp(),
        1_798_190_332_826_517_123
    );
}

#[test]
fn perf_script_has_the_same_events_in_both_precisions() {
    let [coarse, fine] = ["perf-script.txt.gz", "perf-script-ns.txt.gz"]
        .map(|name| Trace::open(path(name)).unwrap());
    assert_eq!(
        (described(&coarse).len(), coarse.skipped_lines()),
        (974, None)
    );
    assert_eq!(described(&coarse), described(&fine));
    let chain = text_trace(
        "x 5 [001] 1.5: sched:sched_waking: comm=a pid=1 prio=1 target_cpu=0\n\tffffffff81000010 f+0x10 ([kernel.kallsyms])\n\t 4010 main+0x4 (/bin/a b)\n\n",
    );
    let event = first(&chain);
    let frames: Vec<_> = event
        .frames()
        .map(|f| {
            (
                f.to_string(),
                f.offset(),
                f.module().map(String::from),
                f.is_user(),
            )
        })
        .collect();
    assert_eq!(
        frames,
        [
            ("f".into(), Some(16), None, false),
            ("main".into(), Some(4), Some("/bin/a b".into()), true)
        ]
    );
}

#[test]
fn how_the_text_was_saved_changes_nothing() {
    let text: String = lossy(&gunzip("sched.kernel.txt.gz"))
        .split_inclusive('\n')
        .take(3000)
        .collect();
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(bytes)
            .collect()
    };
    let page = format!(
        "<!DOCTYPE html>\n<script>var a = 1;</script>\n<script class=\"trace-data\">\n{text}  </script>\n</html>\n"
    );
    let edited = [
        text.replace('\n', "\r\n"),
        text.replace('\n', "\n\n"),
        format!("\u{feff}{text}"),
        format!("Run 3\n\n{text}"),
        page,
    ];
    let expected = described(&text_trace(&text));
    for bytes in edited.map(String::into_bytes).into_iter().chain([
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        gzip(text.as_bytes()),
    ]) {
        let trace = text_trace(bytes);
        assert!(described(&trace) == expected && trace.skipped_lines().is_none());
    }
}

#[test]
fn what_is_not_understood_is_counted_or_refused() {
    let trace =
        text_trace(b"\xff\xfd-5 [001] 1.5: a: b\nwhat?\nCPU:1 [LOST 3 EVENTS]\nx-6 [001] 1.6: a: b\nand this\n");
    assert_eq!(trace.skipped_lines(), Some((2, 2)));
    assert_eq!(first(&trace).task_name_bytes(), Some(&b"\xff\xfd"[..]));
    assert_eq!(
        trace.events().nth(1).unwrap().unwrap().losses()[0].count(),
        Some(3)
    );
    let refusal = |text: &[u8]| Trace::from_bytes(text).unwrap_err().to_string();
    assert!(refusal(b"# tracer: nop\n#\n").contains("no events"));
    assert!(refusal(b"main;read;vfs_read 12\n").contains("folded stacks"));
    assert!(refusal(b"read(3, \"\", 10) = 0\n").contains("strace"));
}

#[test]
fn each_event_has_the_name_on_its_line() {
    let trace = text_trace(
        "bash-10 [000] 1.0: a: n=1\nls-10 [000] 2.0: b: n=1\n<...>-10 [000] 3.0: a: n=2\n",
    );
    assert_eq!(
        described(&trace),
        ["bash-10 text/a n=1", "ls-10 text/b n=1", "ls-10 text/a n=2"]
    );
    assert!(report(Report::new(), &trace.scan()).contains(" ls-10 "));
    assert_eq!(
        trace
            .scan()
            .select(r#"mine/a: COMM == "bash""#)
            .unwrap()
            .events()
            .count(),
        1
    );
    assert_eq!(trace.format("mine/a").unwrap().name(), "a");
    let exited =
        text_trace(":-1    -1/-1    [001] 1.5: sched:sched_switch: a:1 [120] W ==> b:2 [120]");
    assert_eq!(
        (
            first(&exited).pid(),
            first(&exited).int("prev_state").unwrap()
        ),
        (-1, 0x80)
    );
}

#[test]
fn system_calls_have_their_results() {
    let results = |trace: &Trace| {
        let exits = trace.scan().select("syscalls/sys_exit_*").unwrap();
        exits
            .events()
            .flatten()
            .map(|event| (event.name().to_owned(), event.int("ret").unwrap()))
            .collect::<Vec<_>>()
    };
    let expected = results(&recorded("syscalls"));
    assert!(expected.iter().any(|(_, result)| *result < 0));
    for name in ["syscalls.kernel.txt.gz", "syscalls.report.txt.gz"] {
        assert_eq!(
            results(&Trace::open(path(name)).unwrap()),
            expected,
            "{name}"
        );
    }
}

#[test]
fn a_cut_line_and_a_value_that_is_not_kept_are_reported() {
    let whole = "x-5 [001] 1.5: a: n=1234\n";
    assert!(text_trace(whole).inferences().is_empty());
    assert!(text_trace(&whole[..22]).inferences()[0].contains("no line end"));
    let cut = text_trace(format!("{whole}x-5 [00"));
    assert_eq!(
        cut.events().nth(1).unwrap().unwrap_err().kind(),
        tracedat::ErrorKind::Truncated
    );
    let many_keys: String = (0..65).map(|key| format!(" k{key}=1")).collect();
    for message in [
        format!("a:{many_keys}"),
        "sched_waking: comm=a pid=99999999999 prio=1".to_owned(),
    ] {
        assert_eq!(
            text_trace(format!("x-5 [001] 1.5: {message}\n")).skipped_lines(),
            Some((1, 1))
        );
    }
}

#[test]
fn a_late_header_takes_no_cpu_away() {
    let trace = text_trace(
        "a-1 [005] 1.5: sched_switch: a:1 [120] S ==> b:2 [120]\na-1 [005] 2.5: x: y\ncpus=1\n",
    );
    assert_eq!(trace.cpu_count(), 6);
    assert!(
        tracedat::Timeline::new(&trace)
            .to_svg()
            .unwrap()
            .contains("CPU 5")
    );
}
