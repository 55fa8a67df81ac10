//! What the programs that open our outputs need of them. `.ci/references` asks those programs themselves.

use std::fs;
use std::process::Command;

use tracedat::{DatWriter, Syscalls, Trace};

use crate::cli::{run, run_with_input};
use crate::support::*;
use crate::writer::{File, PLAIN};

const STACK_JOIN: &str = "SELECT s.prev_pid, s.STACKTRACE AS left_at \
    FROM sched_switch AS s JOIN sched_switch AS e ON s.prev_pid = e.next_pid";

fn copy_of(trace: &Trace) -> Trace {
    let mut bytes = Vec::new();
    DatWriter::new().write_to(trace, &mut bytes).unwrap();
    Trace::from_bytes(bytes).unwrap()
}

#[test]
fn perfetto_gets_no_file_with_a_cpu_that_it_refuses() {
    let text = b"a-1 [1023] ..... 1.000001: softirq_raise: vec=1\na-1 [1024] ..... 1.000002: softirq_raise: vec=1\n";
    let (status, output, errors) = run_with_input(&["export", "--format", "perfetto", "-"], text);
    assert_eq!((status, &output[..]), (2, ""));
    assert!(errors.contains("CPU 1024"), "{errors}");
    let (status, output, _) = run_with_input(
        &["export", "--format", "perfetto", "--cpu", "0-1023", "-"],
        text,
    );
    assert!(status == 0 && !output.is_empty());
}

#[test]
fn a_table_without_times_cannot_be_tracks() {
    let (status, output, errors) = run(&["sched", "--format", "perfetto", "sched.dat"]);
    assert_eq!((status, &output[..]), (2, ""));
    assert!(errors.contains("`start`"), "{errors}");
}

#[test]
fn a_copy_keeps_the_variables_that_print_fmts_name() {
    let file = File {
        symbols: "ffff0100 T unused\nffff0200 D vmemmap_base\nffff0300 D next\nffff0400 D last\n"
            .into(),
        ..sample(
            PLAIN,
            &[("u32 pfn", 8, 4, false)],
            r#""%p", (void *)vmemmap_base + REC->pfn"#,
            &[0; 4],
        )
    };
    let copy = copy_of(&open(&file));
    assert_eq!(
        copy.symbols().find("vmemmap_base").unwrap().address(),
        0xffff0200
    );
    assert!(copy.symbols().find("unused").is_none());
}

#[test]
fn a_line_break_in_a_name_stays_within_its_line_of_a_copy() {
    let file = File {
        tasks: "42 a\nb\n".into(),
        ..sample(PLAIN, &[], r#""""#, &[])
    };
    let trace = open(&file);
    assert_eq!(trace.task_name(42).unwrap(), "a\nb");
    assert_eq!(copy_of(&trace).task_name(42).unwrap(), r"a\x0ab");
}

#[cfg(feature = "perf")]
#[test]
fn a_copy_of_a_perf_data_has_plain_names_and_prints_every_frame() {
    let copy = copy_of(&Trace::open(path("perf/x86_64-6.1-mixed.data")).unwrap());
    assert!(
        copy.format("cpu-clock")
            .unwrap()
            .text()
            .starts_with(b"name: cpu_clock\n")
    );

    let copy = copy_of(&Trace::open(path("perf/x86_64-7.2-stacks.data.zst")).unwrap());
    let mut deepest = 0;
    for event in copy.scan().select("kernel_stack").unwrap().events() {
        let event = event.unwrap();
        let printed = lossy(event.format().text()).matches("%ps").count();
        assert_eq!(printed, event.frames().count());
        deepest = deepest.max(printed);
    }
    assert!(deepest > 8);
}

#[test]
fn a_text_copy_keeps_the_names_of_system_calls() {
    // The numbers of `write`, from the kernel's tables. The second recorder ran under `linux32`.
    for (name, number) in [
        ("sched.dat", 1),
        ("i386-on-x86_64-graph.dat", 1),
        ("armhf-6.1-sched.dat", 4),
    ] {
        let (_, text, _) = run(&["export", "--format", "ftrace", name]);
        let copy = Trace::from_bytes(text.into_bytes()).unwrap();
        assert_eq!(Syscalls::name(&copy, number), "write", "{name}");
    }
}

#[test]
fn one_table_is_one_plain_file_and_a_folder_with_a_files_name_is_remarked() {
    let folder = tempfile::tempdir().unwrap();
    let export = |format, name: &str, options: &[&str]| {
        let out = folder.path().join(name);
        let (status, _, errors) = run(&[
            &[
                "export",
                "lost.dat",
                "--format",
                format,
                "-o",
                out.to_str().unwrap(),
            ],
            options,
        ]
        .concat());
        (status, errors)
    };
    assert!(export("parquet", "all.parquet", &[]).1.contains("--table"));
    export("csv", "all.csv.d", &[]);
    for (name, place) in [
        ("sched_switch", "sched/sched_switch"),
        ("raw_syscalls:sys_exit", "raw_syscalls/sys_exit"),
        ("losses", "losses"),
    ] {
        for (format, whole) in [("parquet", "all.parquet"), ("csv", "all.csv.d")] {
            assert_eq!(
                export(format, "one", &["--table", name, "--force"]),
                (0, String::new())
            );
            let in_folder =
                fs::read(folder.path().join(format!("{whole}/{place}.{format}"))).unwrap();
            assert!(
                fs::read(folder.path().join("one")).unwrap() == in_folder,
                "{name} {format}"
            );
        }
    }
    let (status, errors) = export("parquet", "none", &["--table", "switch"]);
    assert!(
        status == 2 && errors.contains("sched_switch") && !folder.path().join("none").exists(),
        "{errors}"
    );
}

#[test]
fn the_stacks_of_a_join_are_frames() {
    let printed = run(&["synth", STACK_JOIN, "sched.dat"]).1;
    let mut frames = printed.lines().skip_while(|line| !line.starts_with("=> "));
    let innermost = frames.next().unwrap()[3..].split('+').next().unwrap();
    for options in [
        &["--format", "jsonl"][..],
        &["--format", "csv"],
        &["--top", "50", "--format", "csv"],
        &["--hist", "prev_pid", "--by", "stack"],
        &["--hist", "prev_pid", "--by", "left_at"],
    ] {
        let (status, output, errors) =
            run(&[&["synth", STACK_JOIN, "sched.dat"], options].concat());
        assert!(
            status == 0 && output.contains(innermost),
            "{options:?}: {errors}"
        );
        assert!(!output.contains("18446744"), "{options:?}");
    }
}

#[test]
fn a_flame_graph_is_xml_with_any_name_and_has_only_frames_that_show() {
    let event = |task: &str, function: &str| {
        format!(
            "{task}-1 [000] ..... 1.000001: softirq_raise: vec=1\n{task}-1 [000] ..... 1.000001: <stack trace>\n => {function}\n => main\n"
        )
    };
    let mut text = event("a\u{fffe}", "wide").repeat(20_000);
    text.extend((0..10_000).map(|number| event("b", &format!("narrow{number}"))));
    let trace = Trace::from_bytes(text.into_bytes()).unwrap();
    let svg = tracedat::Flame::of(&trace).unwrap().to_svg().unwrap();
    assert!(!svg.contains('\u{fffe}') && !svg.contains("narrow"));
    for title in [
        "wide (20,000 events",
        "main (10,000 events",
        "all (30,000 events",
    ] {
        assert!(svg.contains(title), "{title}");
    }
}

#[test]
fn a_lowered_limit_holds_for_keys() {
    for question in [
        &["hist", "sched_switch", "--by", "next_pid", "sched.dat"][..],
        &["syscalls", "syscalls.dat"],
    ] {
        let (status, _, errors) = run(&[question, &["--max-tasks", "10"]].concat());
        assert!(status == 1 && errors.contains("--max-tasks"), "{errors}");
    }
}

#[test]
fn a_limit_on_the_size_of_a_temporary_file_is_an_error_that_names_tmpdir() {
    let folder = tempfile::tempdir().unwrap();
    let mut large = fs::read(path("sched.dat")).unwrap();
    large.resize(20 << 20, 0);
    fs::write(folder.path().join("large.gz"), gzip(&large)).unwrap();
    let output = Command::new("sh")
        .args([
            "-c",
            "ulimit -f 100; exec \"$0\" info large.gz",
            env!("CARGO_BIN_EXE_tracedat"),
        ])
        .current_dir(&folder)
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(lossy(&output.stderr).contains("TMPDIR"));
}
