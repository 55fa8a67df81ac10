//! Conversions and helpers that the recordings do not reach. The expected text follows the kernel's documentation
//! of its printk formats.

use tracedat::{RenderStatus, Report};

use crate::support::*;
use crate::writer::{File, PLAIN, format_text};

const FIELDS: [(&str, usize, usize, bool); 3] = [
    ("int n", 8, 4, true),
    ("u8 b[28]", 12, 28, false),
    ("void * p", 40, 8, false),
];

fn file_with(print_fmt: &str, bytes: &[u8]) -> File {
    let mut body = [&PLAIN.int(-3i64 as u64, 4), bytes].concat();
    body.resize(32, 0);
    let symbols =
        "0000000000001000 T one\n0000000000001000 t alias\n0000000000001040 t two\t[mod]\n0000000000001100 t end\n"
            .into();
    File {
        symbols,
        printk: "0x1045 : \"a\\tb\"\n".into(),
        ..sample(
            PLAIN,
            &FIELDS,
            print_fmt,
            &[body, PLAIN.int(0x1045, 8)].concat(),
        )
    }
}

fn render(print_fmt: &str, bytes: &[u8]) -> String {
    first(&open(&file_with(print_fmt, bytes)))
        .message()
        .to_string()
}

#[test]
fn conversions_follow_the_kernel() {
    let counting: Vec<u8> = (1..=28).collect();
    for (print_fmt, expected) in [
        (
            r#""%#x %#o %.0d %08.3d % d %+u %hhx %#06X", 0, 0, 0, 5, 5, 5, REC->n, 171"#,
            "0x0 0 0 00000005  5 5 fd 0X00AB",
        ),
        (
            r#""[%*d] [%-*.*s] [%3c] %020llu", -4, 1, 4, 2, "abc", 'x', 5ULL"#,
            "[1   ] [ab  ] [  x] 00000000000000000005",
        ),
        (
            r#""%p %8px %ps %pS %pB %ps", REC->p, REC->p, (void *)0x1001, REC->p, (void *)0x1040, (void *)5"#,
            "0000000000001045     1045 one two+0x5/0xc0 [mod] one+0x40/0x40 0x5",
        ),
        (
            r#""%pe %pe %pe %s %s", (void *)(long)REC->n, (void *)-517L, (void *)-133L, REC->p, (char *)0"#,
            "-ESRCH -EPROBE_DEFER -EHWPOISON a\tb (null)",
        ),
        (
            r#""%pMF %pmR %pi4 %pI4l %3phC %*phN", REC->b, REC->b, REC->b, REC->b, REC->b, 2, &REC->b[9]"#,
            "01-02-03-04-05-06 060504030201 001.002.003.004 4.3.2.1 01:02:03 0a0b",
        ),
        (
            r#""%pU %pUL", REC->b, REC->b"#,
            "01020304-0506-0708-090a-0b0c0d0e0f10 04030201-0605-0807-090A-0B0C0D0E0F10",
        ),
        (
            r#""%36pb %12pbl %pi6", REC->b, REC->b, REC->b"#,
            "5,04030201 0,9 0102030405060708090a0b0c0d0e0f10",
        ),
        (
            r#""%x %x %s", ((u16 *)REC->b)[1], __fswab32(*(u32 *)REC->b), __print_array(REC->b, 2, sizeof(u16))"#,
            "403 1020304 {0x201,0x403}",
        ),
        (
            r#""%s", __print_hex_dump("> ", 2, 16, 2, REC->b, 18, 1)"#,
            "\n> 00000000: 0201 0403 0605 0807 0a09 0c0b 0e0d 100f  ................\n> 00000010: 1211                                     ..",
        ),
        (
            r#""%s %s", __print_symbolic(REC->n, {-3, "neg"}), __print_flags(7, ",", {3, "AB"}, {1, "A"}, {0, ((void *)0)}, {4, "C"})"#,
            "neg AB,0x4",
        ),
        (
            r#""%s %s", __print_symbolic(3, {NET_RX_SOFTIRQ, "rx"}), __print_symbolic(0, {MYSTERY, "no"})"#,
            "rx 0x0",
        ),
        (
            r#""%s", ({ char *s; switch (REC->n) { case 1: s = "one"; break; case -3: s = "three"; break; default: s = "?"; } s; })"#,
            "three",
        ),
        (r#""%lld", (((ktime_t) { .tv64 = REC->n }).tv64)"#, "-3"),
    ] {
        assert_eq!(render(print_fmt, &counting), expected);
    }
}

#[test]
fn network_addresses_follow_the_kernel() {
    let v6 = |text: &str| text.parse::<std::net::Ipv6Addr>().unwrap().octets();
    for text in [
        "::",
        "::1",
        "1::",
        "1:0:0:2::3",
        "1::2:0:0:3:4",
        "1:0:2:3:4:5:6:7",
        "::ffff:1.2.3.4",
        "fe80::5efe:1.2.3.4",
    ] {
        assert_eq!(render(r#""%pI6c", REC->b"#, &v6(text)), text);
    }
    let socket = [&[10, 0, 0, 80, 0, 0, 0, 9][..], &v6("1::2"), &[4, 0, 0, 0]].concat();
    assert_eq!(
        render(r#""%pISpfsc %pISc", REC->b, REC->b"#, &socket),
        "[1::2]:80/9%4 1::2"
    );
    assert_eq!(
        render(
            r#""%pISpc %pIS", REC->b, REC->b + 8"#,
            &[2, 0, 1, 0, 10, 0, 0, 1]
        ),
        "10.0.0.1:256 (einval)"
    );
}

#[test]
fn what_cannot_be_known_spoils_only_itself() {
    let trace = open(&file_with(
        r#""a=%d b=%u c=%s d=%d", REC->n, jiffies_to_msecs(REC->n), REC->n > 0 ? names[1] : "fine", 1 / (REC->n + 3)"#,
        &[],
    ));
    assert_eq!(
        first(&trace).message().to_string(),
        "a=-3 b=<? n=-3> c=fine d=<? n=-3>"
    );
    let reasons = [
        "needs the kernel function `jiffies_to_msecs`",
        "needs the kernel variable `names`",
    ];
    assert_eq!(
        *trace.render_status(&trace.formats()[0]),
        RenderStatus::Partial(reasons.map(str::to_owned).into())
    );
}

#[test]
fn monstrous_formats_fall_back_or_are_capped() {
    let doubling: String = (1..200)
        .map(|n| format!("int v{n} = v{0} + v{0};", n - 1))
        .collect();
    assert_eq!(
        render(
            &format!(r#""%d", ({{ int v0 = REC->n; {doubling} v199; }})"#),
            &[]
        ),
        "<? n=-3>"
    );
    for (open_with, close_with) in [
        ("(", ")"),
        ("-", ""),
        ("1+", ""),
        ("1?1:", ""),
        ("", "[0]"),
        ("({", ";})"),
        ("f(", ")"),
        ("(int)", ""),
        ("sizeof(typeof(", "))"),
    ] {
        let nested = |depth| {
            format!(
                "\"%d\", {}REC->n{}",
                open_with.repeat(depth).replace("--", "- - "),
                close_with.repeat(depth)
            )
        };
        let trace = open(&file_with(&nested(10_000), &[]));
        assert!(
            matches!(trace.render_status(&trace.formats()[0]), RenderStatus::Fields(why) if why.contains("deeper")),
            "{open_with}"
        );
        assert!(
            first(&trace)
                .message()
                .to_string()
                .starts_with("n=-3 b={0,")
        );
        assert!(!render(&nested(126), &[]).is_empty());
    }
    assert_eq!(render(r#""%2000000000d", 1"#, &[]).len(), 8192);
    assert!(
        render(
            &format!("\"{}\"{}", "%*d".repeat(1000), ", 1 << 30, 1".repeat(1000)),
            &[]
        )
        .len()
            < 200_000
    );
}

#[test]
fn both_packings_of_short_arguments_are_read_whatever_the_version() {
    let fields = [
        ("unsigned long ip", 8, 8, false),
        ("const char * fmt", 16, 8, false),
        ("u32 buf[]", 24, 0, false),
    ];
    for release in ["5.10.0", "7.2.0"] {
        for packed in [
            &[0xfd, 0, 0xef, 0xbe, 7, 0, 0, 0][..],
            &[0xfd, 0xff, 0xff, 0xff, 0xef, 0xbe, 0, 0, 7, 0, 0, 0],
        ] {
            let mut file = sample(
                PLAIN,
                &[],
                "",
                &[&PLAIN.int(0x10, 8)[..], &PLAIN.int(0x20, 8), packed].concat(),
            );
            file.formats = vec![("ftrace".into(), format_text("bprint", 1, &fields, "\"\""))];
            file.printk = "0x20 : \"%hhd %hx %d\\n\"\n".into();
            file.options
                .push((5, format!("Linux host {release} x86_64\0").into_bytes()));
            assert_eq!(first(&open(&file)).message().to_string(), "0x10: -3 beef 7");
        }
    }
}

#[test]
fn enum_values_come_from_btf() {
    let words: [u32; 13] = [
        0x0001_eb9f,
        24,
        0,
        28,
        28,
        10,
        0,
        6 << 24 | 2,
        4,
        1,
        2,
        6,
        -3i32 as u32,
    ];
    let btf = [&words.map(u32::to_le_bytes).concat()[..], b"\0BLUE\0RED\0"].concat();
    let mut bytes = file_with(
        r#""%s %d", __print_symbolic((u32)REC->n, {BLUE, "blue"}, {RED, "red"}), BLUE"#,
        &[],
    )
    .bytes();
    bytes.extend([&PLAIN.int(23, 8)[..], &PLAIN.int(btf.len() as u64, 8), &btf].concat());
    assert_eq!(
        first(&tracedat::Trace::from_bytes(bytes).unwrap())
            .message()
            .to_string(),
        "red 2"
    );
}

#[test]
fn tables_are_data() {
    let trace = recorded("sched");
    let states = trace
        .name_table(
            trace
                .format("sched_switch")
                .unwrap()
                .field("prev_state")
                .unwrap(),
        )
        .unwrap();
    assert!(states.is_flags() && states.entries().next() == Some((1, "S")));
    assert_eq!(
        (states.names(0x80), states.names(0x100), states.describe(3)),
        (vec!["I"], vec!["R+"], "S|D".to_owned())
    );
    assert_eq!(first(&trace).names("vec").unwrap(), ["RCU"]);
}

#[test]
fn unlisted_tasks_are_named_by_scheduling_events_even_unselected_ones() {
    let waking = format_text(
        "sched_waking",
        3,
        &[("char comm[16]", 8, 16, true), ("pid_t pid", 24, 4, true)],
        "\"\"",
    );
    let naming = |pid| {
        PLAIN.record(
            1,
            3,
            0,
            &[&b"evil\x1b[2J\0\0\0\0\0\0\0\0"[..], &PLAIN.int(pid, 4)].concat(),
        )
    };
    let mut file = File::new(
        PLAIN,
        vec![
            vec![naming(7), naming(8)],
            [7, 8, 9].map(|pid| PLAIN.record(5, 1, pid, &[])).into(),
        ],
    );
    file.formats.push(("sched".into(), waking));
    file.tasks = "8 listed\n".into();
    let trace = open(&file);
    let text = report(
        Report::new().escape_controls(true),
        &trace.scan().formats([trace.format("first").unwrap()]),
    );
    let tasks: Vec<_> = text
        .lines()
        .skip(1)
        .map(|line| line.split_whitespace().next().unwrap())
        .collect();
    assert_eq!(tasks, [r"evil\x1b[2J-7", "listed-8", "<...>-9"]);
}

#[test]
fn pixel_formats_escapes_and_dates_follow_the_kernel() {
    assert_eq!(
        render(r#""%p4cc", REC->b"#, b"NV12"),
        "NV12 little-endian (0x3231564e)"
    );
    let text = b"\x1b\x62\x20\x5c\x43\x07\x22\x90\x0d\x5d";
    assert_eq!(render(r#""%*pE", 10, REC->b"#, text), r#"\eb \C\a"\220\r]"#);
    assert_eq!(
        render(r#""%ptT", REC->b"#, &951_782_400u64.to_le_bytes()),
        "2000-02-29T00:00:00"
    );
}

#[test]
fn what_trace_cmds_plugins_decode_is_shown() {
    let open = |name: &str| tracedat::Trace::open(path(&format!("cases/{name}.dat"))).unwrap();
    for (traces, expected) in [
        (vec![open("plugins")], "lba=123456 txlen=8"),
        (vec![open("plugins")], "FUTEX_WAIT"),
        (vec![open("stext-offset")], "caller=bake+0x10"),
        (vec![open("host"), open("guest")], "guest_halt+0x10"),
    ] {
        let text = report(
            Report::new().annotate(true),
            &tracedat::Scan::across(&traces),
        );
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn tracers_and_system_calls_have_the_kernels_own_messages() {
    for name in [
        "syscalls",
        "tracers/rt-6.1-timerlat",
        "tracers/rt-6.1-osnoise",
        "tracers/rt-6.1-hwlat",
        "tracers/blk",
    ] {
        let text = lossy(&gunzip(&format!("{name}.kernel.txt.gz")));
        let trace = recorded(name);
        assert!(trace.events().count() > 0);
        for event in trace.events() {
            let message = event.unwrap().message().to_string();
            assert!(
                text.contains(&format!("{}\n", message.trim_end_matches('\n'))),
                "{name}: {message}"
            );
        }
    }
}
