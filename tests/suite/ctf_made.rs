//! CTF traces that are written here, for what the recordings lack.

use tracedat::{ErrorKind, Result, Trace, Value};

use crate::support::*;

const INTEGERS: &str =
    "typealias integer { size = 8; } := u8; typealias integer { size = 32; } := u32;
    typealias integer { size = 64; } := unsigned long;";

fn open_made(metadata: &str, streams: &[&[u8]]) -> Result<Trace> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("metadata"), metadata)?;
    for (number, bytes) in streams.iter().enumerate() {
        std::fs::write(folder.path().join(format!("stream{number}")), bytes)?;
    }
    Trace::open(folder.path())
}

fn one_event(order: &str, fields: &str, bytes: &[u8]) -> Result<Trace> {
    let metadata = format!(
        "{INTEGERS} trace {{ byte_order = {order}; }};\nevent {{ name = e; fields := struct {{ {fields} }}; }};"
    );
    open_made(&metadata, &[bytes])
}

fn messages(trace: &Trace) -> Vec<String> {
    trace
        .events()
        .map(|event| event.unwrap().message().to_string())
        .collect()
}

#[test]
fn integers_have_any_width_in_either_order() {
    let fields = "integer { size = 3; signed = true; } a; integer { size = 64; align = 1; base = x; } b; integer { size = 5; } c;";
    let (a, b, c) = (0b101u128, 0x8123_4567_89ab_cdefu128, 17);
    let little = (a | b << 3 | c << 67).to_le_bytes();
    let big = (a << 69 | b << 5 | c).to_be_bytes();
    for (order, bytes) in [("le", &little[..9]), ("be", &big[7..])] {
        assert_eq!(
            messages(&one_event(order, fields, bytes).unwrap()),
            ["a=-3 b=0x8123456789abcdef c=17"]
        );
    }
}

#[test]
fn floats_enums_variants_and_nested_arrays_become_flat_fields() {
    let fields = r#"floating_point { exp_dig = 8; mant_dig = 24; } ratio;
        enum : u8 { none, one, "many \"more\"" = 2 ... 200, many = 201 } tag;
        variant <tag> { struct { } none; u32 one; string many; } v;
        u8 n; struct { u8 x; string s; } points[event.fields.n];"#;
    let first_event = [
        &1.5f32.to_le_bytes()[..],
        &[1, 7, 0, 0, 0, 2, 10],
        b"a\0",
        &[11],
        b"\0",
    ]
    .concat();
    let second_event = [&(-2f32).to_le_bytes()[..], &[201], b"text\0", &[0]].concat();
    let trace = one_event("le", fields, &[first_event, second_event].concat()).unwrap();
    assert_eq!(
        messages(&trace),
        [
            "ratio=1.5 tag=one v.one=7 n=2 points.x={10,11} points.s={a,}",
            "ratio=-2.0 tag=many v.many=text n=0 points.x={} points.s={}"
        ]
    );
    let event = first(&trace);
    assert_eq!(event.value("ratio").unwrap(), Value::Float(1.5));
    assert_eq!(
        event.text("v.many").unwrap_err().kind(),
        ErrorKind::NotFound
    );
    let table = trace
        .name_table(event.format().field("tag").unwrap())
        .unwrap();
    assert_eq!(
        [table.describe(1), table.describe(150)],
        ["one", "many \"more\""]
    );
    for filter in ["e: v.one == 7", "e: ratio > 1", "e: tag == 'many'"] {
        assert_eq!(
            trace.scan().select(filter).unwrap().events().count(),
            1,
            "{filter}"
        );
    }
    #[cfg(feature = "export")]
    for (format, expected) in [
        (
            tracedat::ExportFormat::JsonLines,
            r#""ratio":-2.0,"tag":201,"v.one":null"#,
        ),
        (tracedat::ExportFormat::Csv, ",-2.0,201,,text,"),
    ] {
        let mut text = Vec::new();
        tracedat::Export::events(format, &trace)
            .write_to(&mut text)
            .unwrap();
        assert!(lossy(&text).contains(expected), "{}", lossy(&text));
    }
}

#[test]
fn version_2_has_optional_fields_blobs_and_integers_of_variable_length() {
    let metadata = r#"{"type": "preamble", "version": 2}|{"type": "data-stream-class"}|
        {"type": "event-record-class", "name": "app:e", "payload-field-class": {"type": "structure", "member-classes": [
          {"name": "n", "field-class": {"type": "variable-length-signed-integer"}},
          {"name": "has", "field-class": {"type": "fixed-length-boolean", "length": 8, "byte-order": "big-endian"}},
          {"name": "inner", "field-class": {"type": "structure", "member-classes": [
            {"name": "blob", "field-class": {"type": "optional", "selector-field-location": {"path": [null, "has"]},
              "field-class": {"type": "static-length-blob", "length": 2}}}]}}]}}"#;
    let metadata = format!("|{metadata}").replace('|', "\x1e");
    // These are -123456 and 63 in LEB128.
    let trace = open_made(&metadata, &[&[0xc0, 0xbb, 0x78, 1, 0xab, 0xcd, 0x3f, 0]]).unwrap();
    assert_eq!(
        messages(&trace),
        ["n=-123456 has=1 inner.blob=abcd", "n=63 has=0"]
    );
    assert_eq!(first(&trace).system(), "app");
}

fn timed_metadata(context: &str) -> String {
    format!(
        "{INTEGERS} trace {{ byte_order = le; }}; clock {{ name = c; freq = 1000; offset_s = 5; offset = 500; }};
        stream {{ packet.context := struct {{ {context} }};
            event.header := struct {{ integer {{ size = 8; map = clock.c.value; }} timestamp; }}; }};
        event {{ name = e; fields := struct {{ u8 n; }}; }};"
    )
}

#[test]
fn short_times_wrap_across_packets_and_get_the_clocks_frequency_and_offset() {
    let trace = open_made(
        &timed_metadata("u8 packet_size; u8 core;"),
        &[&[48, 3, 200, 0, 10, 0, 32, 4, 5, 0]],
    )
    .unwrap();
    let facts = |event: tracedat::Event<'_>| {
        (
            event.timestamp() / 1_000_000,
            event.int("packet.core").unwrap(),
        )
    };
    let backwards = Vec::from_iter(
        trace
            .scan()
            .reversed()
            .events()
            .map(|event| facts(event.unwrap())),
    );
    assert_eq!(
        backwards,
        [(5500 + 517, 4), (5500 + 266, 3), (5500 + 200, 3)]
    );
}

#[test]
fn discarded_events_and_missing_packets_are_losses_in_a_stream_of_several_files() {
    let context = "u8 packet_size; u8 timestamp_begin; u8 timestamp_end; u8 packet_seq_num; u8 events_discarded; u8 cpu_id;";
    let early = [
        [80, 1, 3, 0, 0, 1, 1, 0, 2, 0],
        [80, 3, 50, 1, 7, 1, 3, 0, 4, 0],
    ]
    .concat();
    let late = [
        [80, 50, 52, 2, 7, 1, 50, 0, 51, 0],
        [80, 90, 92, 4, 7, 1, 90, 0, 91, 0],
    ]
    .concat();
    let trace = open_made(&timed_metadata(context), &[&late, &early]).unwrap();
    let losses = trace
        .events()
        .flat_map(|event| event.unwrap().losses().to_vec());
    let cycles = |time: Option<u64>| time.unwrap() / 1_000_000 - 5500;
    let found = Vec::from_iter(losses.map(|loss| {
        (
            loss.cpu(),
            cycles(loss.start()),
            cycles(loss.end()),
            loss.count(),
        )
    }));
    assert_eq!(found, [(1, 4, 50, Some(7)), (1, 51, 90, None)]);
}

#[test]
fn contexts_give_the_thread_and_the_frames() {
    let metadata = format!(
        "{INTEGERS} trace {{ byte_order = le; }}; event {{ name = e; }};
        stream {{ event.context := struct {{ u8 _tid; u8 _pid; string _procname; u8 __n; u32 _callstack_kernel[__n]; }}; }};"
    );
    let trace = open_made(&metadata, &[b"\x09\x08sh\0\x02\x01\0\0\0\x02\0\0\0"]).unwrap();
    let event = first(&trace);
    assert_eq!(
        (
            event.pid(),
            event.process_id(),
            &event.task_name()[..],
            addresses(&event)
        ),
        (9, Some(8), "sh", vec![1, 2])
    );
}

#[test]
fn neither_a_packet_nor_an_event_is_too_large() {
    let text = "x".repeat(100_000);
    let bytes = format!("{text}\0").repeat(100);
    let trace = one_event("le", "string s;", bytes.as_bytes()).unwrap();
    assert_eq!(
        trace
            .events()
            .filter(|event| event.as_ref().unwrap().text("s").unwrap() == text)
            .count(),
        100
    );
}

#[test]
fn hostile_metadata_gets_a_clear_error() {
    let doubling: String = (0..60)
        .map(|n| format!("typedef struct {{ t{n} a; t{n} b; }} t{};", n + 1))
        .collect();
    for (fields, kind, words) in [
        (
            "u8 a; u9 b;".to_owned(),
            ErrorKind::Damaged,
            "metadata: line 3: expected a type, and found `u9`",
        ),
        (
            "u8 a[b];".to_owned(),
            ErrorKind::Damaged,
            "`b` is no integer that comes before it",
        ),
        (
            "integer { size = 65; } a;".to_owned(),
            ErrorKind::Unsupported,
            "an integer of 65 bits is not read",
        ),
        ("struct {".repeat(10_000), ErrorKind::Limit, "nesting"),
        (
            format!("u8 a{};", "[1]".repeat(10_000)),
            ErrorKind::Limit,
            "nesting",
        ),
        (
            format!("typedef struct {{ }} t0; {doubling} t60 a;"),
            ErrorKind::Limit,
            "types",
        ),
    ] {
        let error = one_event("le", &fields, b"\0").unwrap_err();
        assert!(
            error.kind() == kind && error.to_string().contains(words),
            "{error:?}"
        );
    }
    let endless = one_event(
        "le",
        "unsigned long n; struct { } a[n]; u8 b[n];",
        &[0xff; 9],
    )
    .unwrap();
    assert!(
        endless
            .events()
            .next()
            .unwrap()
            .unwrap_err()
            .to_string()
            .contains("stream0: offset 0")
    );
}

#[test]
fn a_join_takes_dotted_fields_and_floats() {
    let fields = "struct { u8 id; floating_point { exp_dig = 8; mant_dig = 24; } ratio; } job;";
    let event = [&[7][..], &1.5f32.to_le_bytes()].concat();
    let trace = one_event("le", fields, &event.repeat(2)).unwrap();
    let sql = "SELECT a.job.id, b.job.ratio FROM e AS a JOIN e AS b ON a.job.id = b.job.id WHERE a.job.id == 7";
    let joined = tracedat::Synthetic::from_sql(&trace, "joined", sql).unwrap();
    let event = joined.scan(&trace).events().next().unwrap().unwrap();
    assert_eq!(
        (
            event.int("job_id").unwrap(),
            event.value("job_ratio").unwrap()
        ),
        (7, Value::Float(1.5))
    );
    assert!(event.message().to_string().ends_with("job_ratio=1.5"));
}

#[test]
fn times_before_the_origin_are_moved_and_said_to_be() {
    let metadata = timed_metadata("").replace("offset_s = 5", "offset_s = -5");
    let trace = open_made(&metadata, &[&[200, 0]]).unwrap();
    assert_eq!(first(&trace).timestamp(), 200_000_000);
    assert!(
        trace
            .inferences()
            .concat()
            .contains("moved by 4500000000 ns")
    );
}

#[test]
fn a_length_is_not_taken_from_another_choice() {
    let fields = "u8 len; enum : u8 { a, b } tag;
        variant <tag> { struct { u8 len; } a; struct { u8 s[len]; } b; } v;";
    let trace = one_event("le", fields, &[2, 0, 1, 2, 1, 7, 8]).unwrap();
    assert_eq!(
        messages(&trace),
        ["len=2 tag=a v.a.len=1", "len=2 tag=b v.b.s={7,8}"]
    );
}

#[test]
fn two_runs_with_one_identity_are_both_read_and_a_snapshot_is_not_read_twice() {
    let metadata =
        timed_metadata("u8 packet_size; u8 timestamp_begin; u8 packet_seq_num; u8 cpu_id;");
    let (first_run, its_snapshot) = ([64, 0, 0, 0, 1, 10, 3, 11], [48, 0, 0, 0, 1, 10]);
    let second_run = [64, 0, 0, 0, 2, 20, 4, 21];
    let trace = open_made(&metadata, &[&its_snapshot, &first_run, &second_run]).unwrap();
    assert_eq!(messages(&trace), ["n=10", "n=20", "n=11", "n=21"]);
}

#[test]
fn a_counter_of_discarded_events_may_wrap_or_be_reset() {
    let metadata = timed_metadata("u8 packet_size; u32 events_discarded;");
    let losses = |counters: [u32; 2]| {
        let packets = counters.map(|counter| [&[56][..], &counter.to_le_bytes(), &[1, 0]].concat());
        let trace = open_made(&metadata, &[&packets.concat()]).unwrap();
        let mut counts = Vec::new();
        for batch in trace.scan().batches() {
            counts.extend(batch.unwrap().losses().iter().map(|loss| loss.count()));
        }
        counts
    };
    assert_eq!(losses([5, 0]), [Some(5)]);
    assert_eq!(losses([u32::MAX, 2]).last(), Some(&Some(3)));
}

#[test]
fn a_long_packet_context_is_read() {
    let stream = [&[0; 5000][..], &[1, 7]].concat();
    let trace = open_made(&timed_metadata("u8 padding[5000];"), &[&stream]).unwrap();
    assert_eq!(messages(&trace), ["n=7"]);
}

#[test]
fn the_mark_of_a_cut_stack_is_no_frame() {
    for (word, size) in [("u32", 4), ("unsigned long", 8)] {
        let metadata = format!(
            "{INTEGERS} trace {{ byte_order = le; }}; event {{ name = e; }};
            stream {{ event.context := struct {{ {word} _callstack_kernel[2]; }}; }};"
        );
        let stream = [&9u64.to_le_bytes()[..size], &[0xff; 8][..size]].concat();
        assert_eq!(
            addresses(&first(&open_made(&metadata, &[&stream]).unwrap())),
            [9]
        );
    }
}

#[test]
fn a_long_softirq_flags_all_its_events() {
    let metadata = format!(
        r#"{INTEGERS} trace {{ byte_order = le; }}; env {{ domain = "kernel"; tracer_name = "lttng-modules"; }};
        stream {{ event.header := struct {{ u8 id; }}; }};
        event {{ name = irq_softirq_entry; id = 0; }}; event {{ name = irq_softirq_exit; id = 1; }};
        event {{ name = e; id = 2; fields := struct {{ u8 data[99]; }}; }};"#
    );
    let thousand_events = [2; 100 * 1000];
    let stream = [
        &thousand_events[..],
        &[0],
        &thousand_events,
        &[1],
        &thousand_events,
    ]
    .concat();
    let expected = [vec![false; 1000], vec![true; 1002], vec![false; 1000]].concat();
    for is_reversed in [false, true] {
        let trace = open_made(&metadata, &[&stream]).unwrap();
        let scan = if is_reversed {
            trace.scan().reversed()
        } else {
            trace.scan()
        };
        let is_flagged = |event: Result<tracedat::Event<'_>>| {
            event
                .unwrap()
                .flags()
                .contains(tracedat::EventFlags::SOFTIRQ)
        };
        assert!(scan.events().map(is_flagged).eq(expected.iter().copied()));
    }
}

#[test]
fn an_event_with_two_layouts_is_one_event() {
    let metadata = format!(
        "{INTEGERS} trace {{ byte_order = le; packet.header := struct {{ u8 stream_id; }}; }};
        stream {{ id = 0; }}; stream {{ id = 1; event.context := struct {{ u8 _tid; }}; }};
        event {{ name = e; stream_id = 0; fields := struct {{ u8 n; }}; }};
        event {{ name = e; stream_id = 1; fields := struct {{ u8 n; }}; }};"
    );
    let trace = open_made(&metadata, &[&[0, 7, 7], &[1, 99, 7]]).unwrap();
    let format = trace.format("e").unwrap();
    assert_eq!(trace.scan().formats([format]).events().count(), 3);
    assert_eq!(
        trace
            .scan()
            .format_ids([format.unique_id()])
            .events()
            .count(),
        2
    );
    let sql = "SELECT a.n FROM e AS a JOIN e AS b ON a.n = b.n";
    // All three have n = 7, at another offset in the last. Each but the first ends a pair.
    let joined = tracedat::Synthetic::from_sql(&trace, "joined", sql).unwrap();
    let values = joined
        .scan(&trace)
        .events()
        .map(|event| event.unwrap().int("n").unwrap());
    assert_eq!(Vec::from_iter(values), [7, 7]);
    #[cfg(feature = "export")]
    {
        let mut text = Vec::new();
        let export =
            tracedat::Export::events(tracedat::ExportFormat::Csv, trace.scan().formats([format]));
        export.write_to(&mut text).unwrap();
        let text = lossy(&text);
        assert!(
            text.contains(",n,context.tid") && text.lines().count() == 4,
            "{text}"
        );
    }
}

#[test]
fn a_session_of_many_files_is_read_without_maps() {
    let folder = tempfile::tempdir().unwrap();
    let metadata = timed_metadata("u8 timestamp_begin; u8 cpu_id;");
    std::fs::write(folder.path().join("metadata"), metadata).unwrap();
    for number in 0..200 {
        std::fs::write(
            folder.path().join(format!("stream{number}")),
            [number, 0, number, number],
        )
        .unwrap();
    }
    let trace = tracedat::OpenOptions::new()
        .map(false)
        .open(folder.path())
        .unwrap();
    assert_eq!(
        messages(&trace),
        Vec::from_iter((0..200).map(|n| format!("n={n}")))
    );
}
