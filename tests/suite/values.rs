//! Values are whole, and mean what they meant to the kernel. The files in `testdata/cases` were
//! built from the values that these tests expect.

use tracedat::{
    Distribution, FieldKind, InterruptTimes, Join, Report, Scan, TaskState, Timeline, Trace, Value,
};

use crate::support::*;
use crate::writer::{File, PLAIN, format_text};

fn messages(scan: Scan<'_>) -> Vec<String> {
    scan.events()
        .map(|event| event.unwrap().message().to_string())
        .collect()
}

fn text(lines: &str) -> Trace {
    Trace::from_bytes(lines).unwrap()
}

#[test]
fn a_char_array_that_is_printed_as_bytes_is_bytes() {
    for (print_fmt, kind) in [
        (r#""%pM", REC->data"#, FieldKind::Bytes),
        (r#""%d%% %*ph", 1, 6, REC->data"#, FieldKind::Bytes),
        (r#""a, b %s", __print_hex(REC->data, 6)"#, FieldKind::Bytes),
        (r#""%02x", (REC->data)[1]"#, FieldKind::Bytes),
        (r#""%s", REC->data"#, FieldKind::Text),
        (r#""%c", REC->data[0]"#, FieldKind::Text),
        (r#""%d %s", REC->data[0], REC->data"#, FieldKind::Text),
        (r#""%s %pM", REC->data, REC->data_2"#, FieldKind::Text),
    ] {
        let trace = open(&sample(
            PLAIN,
            &[("char data[6]", 8, 6, false)],
            print_fmt,
            b"ab\0cde",
        ));
        let event = first(&trace);
        let whole = if kind == FieldKind::Bytes {
            Value::Bytes(b"ab\0cde")
        } else {
            Value::Text(b"ab")
        };
        assert_eq!(event.value("data").unwrap(), whole, "{print_fmt}");
        assert_eq!(event.text("data").unwrap(), "ab");
        assert_eq!(
            trace
                .scan()
                .select("sample: data == \"ab\"")
                .unwrap()
                .events()
                .count(),
            1
        );
    }
    let raw = report(
        Report::new().raw_fields(true),
        &recorded("cases/binary-char").scan(),
    );
    for field in [
        "sta_addr=001a2b3c4d5e",
        "sta_addr=00ffeeddccbb",
        "__buf_val=0100000068656c6c6f",
        "vif_name=wlan0",
    ] {
        assert!(raw.contains(field), "{field}");
    }
}

#[test]
fn a_persistent_buffer_has_the_last_boots_addresses() {
    let trace = recorded("cases/last-boot");
    assert_eq!(
        messages(trace.scan()),
        ["vfs_read: top", "schedule <-do_idle", "mod_fn <-vfs_read"]
    );
}

#[test]
fn a_struct_that_is_passed_by_value_takes_its_registers() {
    let words =
        |words: &[u32]| -> Vec<u8> { words.iter().flat_map(|word| word.to_le_bytes()).collect() };
    // An int, a struct of 16 bytes, the prototype `(struct pair, int len)`, and the function `set`.
    let types = words(&[
        0,
        1 << 24,
        4,
        1 << 24 | 32,
        0,
        4 << 24,
        16,
        0,
        13 << 24 | 2,
        0,
        1,
        2,
        6,
        1,
        10,
        12 << 24,
        3,
    ]);
    let strings = b"\0pair\0len\0set\0";
    let size = types.len() as u32;
    let header = words(&[0x1_eb9f, 24, 0, size, size, strings.len() as u32]);
    let fields = [
        ("unsigned long ip", 8, 8, false),
        ("unsigned long parent_ip", 16, 8, false),
        ("unsigned long args[]", 24, 0, false),
    ];
    let body = [0x1000u64, 0, 0xaa, 0xbb, 4, 0, 0, 0]
        .map(u64::to_le_bytes)
        .concat();
    let stack = [0x1000u64, 0x7fff_ffff].map(u64::to_le_bytes).concat();
    let mut file = with_stacks(File::new(
        PLAIN,
        vec![vec![
            PLAIN.record(1, 1, 7, &body),
            PLAIN.record(2, 2, 7, &stack),
        ]],
    ));
    file.formats[0] = ("ftrace".into(), format_text("function", 1, &fields, "\"\""));
    file.symbols = "1000 T set\n2000 T end\n".into();
    file.btf = [header, types, strings.to_vec()].concat();
    assert_eq!(
        messages(open(&file).scan()),
        [
            "set(pair=0xaa, len=4)",
            "<stack trace>\n => set\n => [FTRACE TRAMPOLINE]"
        ]
    );
}

#[test]
fn an_error_is_negative_in_half_a_register_too() {
    let graph = report(
        Report::new().graph(true),
        &recorded("cases/graph-retval").scan(),
    );
    assert_eq!(graph.matches("(ret=-22)").count(), 2);
}

#[test]
fn a_guests_scaling_takes_128_bits() {
    // The file's ratio is 0.9 with 48 fraction bits, and its offset 1,000.
    let expected = ((5_000_000_001_000u128 * 253_327_479_039_590) >> 48) + 1000;
    assert_eq!(
        u128::from(first(&recorded("cases/guest-kvm-scaled")).timestamp()),
        expected
    );
}

#[test]
fn an_ordering_compares_true_values() {
    let fields = [
        ("int pid", 8, 4, true),
        ("unsigned int vec", 12, 4, false),
        ("int dfd", 16, 8, false),
    ];
    let body = [-1i32, 3, -100, 0].map(i32::to_le_bytes).concat();
    let trace = open(&sample(PLAIN, &fields, "\"\"", &body));
    for (condition, holds) in [
        ("pid < 3000000000", true),
        ("pid >= 0xffffffff", false),
        ("pid == 0xffffffff", true),
        ("vec > -1", true),
        ("vec <= -1", false),
        ("dfd == -100", true),
        ("dfd == 0xffffff9c", true),
        ("dfd != -100", false),
        ("dfd < 0", true),
    ] {
        let scan = trace
            .scan()
            .select(&format!("sample: {condition}"))
            .unwrap();
        assert_eq!(scan.events().count() == 1, holds, "{condition}");
    }
}

#[test]
fn a_filter_sees_learnt_names_wherever_the_scan_starts() {
    let trace = Trace::open(path("cases/unnamed-task.txt")).unwrap();
    for from in [0, 1_500_000_000] {
        let scan = trace
            .scan()
            .time_range(from..)
            .select("foo: COMM == \"bash\"")
            .unwrap();
        assert_eq!(scan.events().count(), 1);
    }
}

#[test]
fn a_state_is_named_as_the_kernel_prints_it() {
    for file in ["sched.dat", "armhf-6.1-sched.dat", "sched.kernel.txt.gz"] {
        let trace = Trace::open(path(file)).unwrap();
        let switch = trace.format("sched_switch").unwrap();
        let table = trace
            .name_table(switch.field("prev_state").unwrap())
            .unwrap();
        let mut runnable = 0;
        for event in trace.scan().formats([switch]).events().map(Result::unwrap) {
            let name = event.names("prev_state").unwrap().join("|");
            assert!(
                event
                    .message()
                    .to_string()
                    .contains(&format!(" prev_state={name} ==>")),
                "{event}"
            );
            assert_eq!(table.describe(event.uint("prev_state").unwrap()), name);
            runnable += usize::from(name.starts_with('R'));
        }
        assert!(runnable > 0);
    }
}

#[test]
fn instances_that_trace_different_cpus_both_count() {
    let trace = Trace::open(path("cases/two-instances.txt")).unwrap();
    let mut pids: Vec<_> = Timeline::new(&trace)
        .summarize()
        .unwrap()
        .iter()
        .map(|summary| summary.task().pid())
        .collect();
    pids.sort();
    assert_eq!(pids, [1, 2, 3, 4]);
}

#[test]
fn each_machine_has_its_own_pids_and_cpus() {
    let machine = |name: &str, from: u32, to: u32| {
        text(&format!(
            "<idle>-0 [000] {from}: sched_switch: swapper:0 [120] R ==> {name}:5 [120]\n\
         {name}-5 [000] {from}: softirq_entry: vec=3\n\
         {name}-5 [000] {to}: softirq_exit: vec=3\n\
         {name}-5 [000] {to}: sched_switch: {name}:5 [120] S ==> swapper:0 [120]\n"
        ))
    };
    let traces = [machine("host", 10, 50), machine("guest", 20, 30)];
    let tasks = Timeline::new(Scan::across(&traces)).summarize().unwrap();
    let found: Vec<_> = tasks
        .iter()
        .map(|summary| {
            (
                summary.task().to_string(),
                summary.task().file(),
                summary.time_in(TaskState::Running),
            )
        })
        .collect();
    assert_eq!(
        found,
        [("host-5".to_owned(), 0, 40), ("guest-5".to_owned(), 1, 10)]
    );
    assert_ne!(tasks[0].task(), tasks[1].task());
    let times = InterruptTimes::of(Scan::across(&traces)).unwrap();
    assert_eq!(
        (
            times.all_softirqs().entry_to_exit().sum(),
            times.all_softirqs().entry_to_exit().count()
        ),
        (50, 2)
    );
}

#[test]
fn a_field_stands_for_its_namesakes_in_statistics() {
    let traces = [
        text("a-1 [000] 1: foo: x=3\n"),
        text("a-1 [000] 2: foo: y=0 x=4\n"),
    ];
    let field = traces[0].format("foo").unwrap().field("x").unwrap();
    assert_eq!(
        Distribution::of_field(Scan::across(&traces), field)
            .unwrap()
            .sum(),
        7
    );
}

#[test]
fn asking_about_another_traces_format_changes_nothing() {
    let (little, big) = (recorded("sched"), recorded("s390x-6.1-sched"));
    for format in big.formats() {
        little.render_status(format);
    }
    assert_eq!(
        messages(big.scan()),
        messages(recorded("s390x-6.1-sched").scan())
    );
}

#[test]
fn the_counts_of_a_split_scan_add_up() {
    let trace = text(
        "a-1 [000] 1: on: k=1\na-1 [001] 2: on: k=2\na-1 [000] 3: off: k=1\na-1 [001] 4: off: k=2\na-1 [001] 5: off: k=9\n",
    );
    let join = Join::new(
        &trace,
        "pair",
        trace.format("on").unwrap(),
        trace.format("off").unwrap(),
    )
    .on("k", "k")
    .build()
    .unwrap();
    for _ in 0..2 {
        std::thread::scope(|threads| {
            for part in trace.scan().split_by_cpu() {
                threads.spawn(|| join.scan(part).events().count());
            }
        });
        assert_eq!(
            (join.counts().matched(), join.counts().unmatched_ends()),
            (2, 1)
        );
    }
}
