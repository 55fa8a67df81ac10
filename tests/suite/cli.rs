//! The command line, run as a process.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use crate::support::*;

pub fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tracedat"));
    command
        .current_dir(path(""))
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// The exit status, standard output and standard error.
pub fn run_with_input(arguments: &[&str], input: &[u8]) -> (i32, String, String) {
    let mut child = command(arguments).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    (
        output.status.code().unwrap(),
        lossy(&output.stdout),
        lossy(&output.stderr),
    )
}

pub fn run(arguments: &[&str]) -> (i32, String, String) {
    run_with_input(arguments, &[])
}

#[test]
fn report_selects_what_trace_cmds_report_holds() {
    let reference = lossy(&gunzip("instance-only.report.txt.gz"));
    assert_eq!(
        run(&["report", "-t", "--buffer", "only", "instance-only.dat"]),
        (0, reference.clone(), String::new())
    );
    let lines: Vec<_> = reference
        .lines()
        .filter(|line| line.contains("[003] d") && line.contains("<idle>-0 "))
        .collect();
    let time = |line: &str| {
        line.split_whitespace()
            .nth(4)
            .unwrap()
            .trim_end_matches(':')
            .to_owned()
    };
    let (from, to) = (time(lines[2]), time(lines[9]));
    let (_, text, _) = run(&[
        "report",
        "-t",
        "--cpu",
        "3-9",
        "--pid",
        "0",
        "--from",
        &from,
        "--to",
        &to,
        "instance-only.dat",
    ]);
    assert_eq!(text.lines().skip(1).collect::<Vec<_>>(), lines[2..=9]);
}

#[test]
fn layouts_are_trace_cmds() {
    let (_, text, _) = run(&["report", "-l", "--ts-diff", "instances.dat"]);
    assert_eq!(
        text.lines().nth(2),
        Some(
            "       <idle>-0       0..s1.    17.396287: (+48)    softirq_entry:        vec=7 [action=SCHED]"
        )
    );
    assert!(
        run(&["report", "-R", "sched.dat"])
            .1
            .lines()
            .nth(1)
            .unwrap()
            .ends_with("softirq_raise:        vec=9")
    );
}

#[test]
fn info_and_check_count_events_and_losses() {
    let (status, text, _) = run(&["info", "lost.dat"]);
    assert!(
        status == 0
            && text.contains("at least 81 event(s)")
            && text.contains("sched/sched_switch        449"),
        "{text}"
    );
    assert_eq!(
        run(&["check", "sched.dat"]),
        (
            0,
            "4772 events; losses: none\nno damage\n".into(),
            String::new()
        )
    );
    assert!(
        run(&["info", "--formats", "printk.dat"])
            .1
            .contains("needs the kernel variable `vmemmap_base`")
    );
}

#[test]
fn a_cut_file_gives_its_events_and_status_1() {
    let bytes = std::fs::read(path("lost.dat")).unwrap();
    let (status, text, errors) = run_with_input(&["report", "-"], &bytes[..bytes.len() - 200]);
    assert_eq!((status, text), (1, run(&["report", "lost.dat"]).1));
    assert!(
        errors.contains("cut short") && errors.contains("inferred"),
        "{errors}"
    );
    assert_eq!(run_with_input(&["check", "-"], &bytes[..30_000]).0, 1);
}

#[test]
fn wrong_usage_is_status_2_and_a_missing_file_status_1() {
    for option in [
        ["--cpu", "3-1"],
        ["--cpu", "9"],
        ["--buffer", "nope"],
        ["--from", "1e3"],
        ["--threads", "0"],
    ] {
        assert_eq!(
            run(&["report", option[0], option[1], "sched.dat"]).0,
            2,
            "{option:?}"
        );
    }
    let (status, _, errors) = run(&["report"]);
    assert!(status == 1 && errors.starts_with("tracedat: trace.dat: "));
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let mut child = command(&["report", "sched.dat"]).spawn().unwrap();
    child
        .stdout
        .take()
        .unwrap()
        .read_exact(&mut [0; 100])
        .unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(
        (output.status.code(), lossy(&output.stderr)),
        (Some(0), String::new())
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_path_need_not_be_utf8() {
    use std::os::unix::ffi::OsStrExt;

    let directory = tempfile::tempdir().unwrap();
    let odd = directory
        .path()
        .join(std::ffi::OsStr::from_bytes(b"caf\xe9 1"));
    std::fs::copy(path("empty.dat"), &odd).unwrap();
    assert_eq!(
        command(&["report"]).arg(odd).output().unwrap().stdout,
        b"cpus=4\n"
    );
}

#[test]
fn every_subcommand_has_an_example_and_is_completed() {
    let (help, script) = (run(&["--help"]).1, run(&["completions", "bash"]).1);
    let commands = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .map_while(|line| line.split_whitespace().next());
    let commands: Vec<_> = commands.filter(|name| *name != "help").collect();
    assert!(commands.len() >= 4);
    for name in commands {
        assert!(
            run(&[name, "--help"]).1.contains("Example:") && script.contains(name),
            "{name}"
        );
    }
}

#[test]
fn filters_include_exclude_and_are_checked() {
    let count = |options: &[&str]| {
        run(&[&["report"], options, &["lost.dat"]].concat())
            .1
            .matches(" sched_switch: ")
            .count()
    };
    let reference = lossy(&gunzip("lost.report.txt.gz"));
    let (all, idle) = (
        reference.matches(" sched_switch: ").count(),
        reference.matches(" next_pid=0 ").count(),
    );
    let to_idle = "sched_switch: next_pid == 0";
    assert_eq!(count(&["-F", to_idle]), idle);
    for options in [
        &["-v", "-F", to_idle][..],
        &["-F", to_idle, "-v"],
        &["-F", "sched", "-v", "-F", to_idle],
        &["-x", to_idle, "-F", "sched"],
    ] {
        assert_eq!(count(options), all - idle, "{options:?}");
    }
    let (status, text, errors) = run(&["report", "-F", "sched_switch: nxt_pid == 0", "lost.dat"]);
    assert!(
        status == 2 && text.is_empty() && errors.contains("`next_pid`"),
        "{errors}"
    );
}

#[test]
fn analyses_write_json_lines() {
    let last = |arguments: &[&str]| -> serde_json::Value {
        serde_json::from_str(
            run(&[arguments, &["--format", "jsonl"]].concat())
                .1
                .lines()
                .last()
                .unwrap(),
        )
        .unwrap()
    };
    let reference = crate::interrupts::reference_raise_to_exit();
    let longest = *reference.iter().max().unwrap();
    let all = last(&["softirq", "sched.dat"]);
    assert_eq!(
        (&all["vector"], &all["count"], &all["max"]),
        (&"all".into(), &reference.len().into(), &longest.into())
    );
    let span = last(&[
        "sched",
        "--spans",
        "--pid",
        "9",
        "--to",
        "100.0007",
        "legacy.txt",
    ]);
    assert_eq!(
        (&span["comm"], &span["duration"], &span["open"]),
        (&"events/0".into(), &200_000.into(), &true.into())
    );
    let sql = "SELECT s.pid, TIMESTAMP_DELTA_USECS FROM sched_wakeup AS s JOIN sched_switch AS e ON s.pid = e.next_pid";
    let expected = serde_json::json!({"ts": 100_000_500_000u64, "cpu": 0, "pid": 412, "comm": "my editor", "system": "synthetic", "event": "w", "fields": {"pid": 9, "delta": 200}});
    assert_eq!(last(&["synth", "--name", "w", sql, "legacy.txt"]), expected);
    assert!(
        run(&["synth", "--hist", "delta", sql, "legacy.txt"])
            .1
            .contains("delta      2   70  135.0")
    );
}

#[test]
fn trace_cmds_options_work_or_name_their_replacement() {
    let reference = lossy(&gunzip("instance-only.report.txt.gz"));
    assert_eq!(
        run(&["report", "-N", "-L", "-q", "-t", "-i", "instance-only.dat"]).1,
        reference
    );
    let (_, uname, _) = run(&["report", "--uname", "-i", "sched.dat"]);
    assert!(uname.contains("Linux") && !uname.contains("sched_switch"));
    let (_, aligned, _) = run(&["report", "-t", "--align-ts", "--to", "+0", "sched.dat"]);
    assert!(aligned.lines().nth(1).unwrap().contains(" 0.000000000: "));
    for (arguments, advice) in [
        (&["split"][..], "export --format dat"),
        (&["report", "--profile"], "tracedat sched"),
    ] {
        let (status, _, error) = run(arguments);
        assert!(status == 2 && error.contains(advice), "{error}");
    }
}

#[test]
fn tables_are_sorted_cut_and_exported() {
    let arguments = [
        "hist",
        "sched_switch",
        "--by",
        "next_pid",
        "--sort",
        "+next_pid",
        "--top",
        "1",
        "--format",
        "csv",
        "sched.dat",
    ];
    let idles = lossy(&gunzip("sched.kernel.txt.gz"))
        .matches(" next_pid=0 ")
        .count();
    assert_eq!(run(&arguments).1, format!("next_pid,count\n0,{idles}\n"));
}

/// The rows of a command's table.
fn rows(arguments: &[&str]) -> Vec<serde_json::Value> {
    let (status, text, errors) = run(&[arguments, &["--format", "jsonl"]].concat());
    assert_eq!(status, 0, "{arguments:?}: {errors}");
    Vec::from_iter(text.lines().map(|line| serde_json::from_str(line).unwrap()))
}

const JOIN: &str = "SELECT s.pid, (e.TIMESTAMP - s.TIMESTAMP) AS lat \
                    FROM sched_waking AS s JOIN sched_switch AS e ON s.pid = e.next_pid";

/// Each command that gives a table, with a file for it and a column of numbers.
const TABLES: [(&[&str], &str, &str); 16] = [
    (&["markers"], "causes/spans.dat", "self"),
    (&["block"], "causes/io.dat", "bytes"),
    (&["block", "--each"], "causes/io.dat", "duration"),
    (&["locks"], "causes/rwsem.dat", "count"),
    (&["memory"], "causes/mem.dat", "oldest"),
    (&["cpus"], "sched.dat", "switches"),
    (&["sched"], "sched.dat", "switches"),
    (&["sched", "--spans"], "sched.dat", "duration"),
    (&["softirq"], "sched.dat", "max"),
    (&["softirq", "--hard"], "sched.dat", "total"),
    (
        &["hist", "sched_switch", "--by", "next_pid"],
        "sched.dat",
        "next_pid",
    ),
    (&["functions"], "ppc64le-6.1-graph.dat", "self"),
    (&["flame"], "sched.dat", "weight"),
    (&["syscalls"], "syscalls.dat", "errors"),
    (&["why"], "sched.dat", "cpu"),
    (&["synth", JOIN, "--top", "100000"], "sched.dat", "lat"),
];

#[test]
fn every_table_can_be_sorted_and_cut() {
    for (command, file, column) in TABLES {
        let numbers = |arguments: &[&str]| {
            Vec::from_iter(
                rows(arguments)
                    .iter()
                    .filter_map(|row| row[column].as_i64()),
            )
        };
        let mut all = numbers(&[command, &[file]].concat());
        all.sort_by_key(|&number| std::cmp::Reverse(number));
        all.truncate(2);
        let command = command
            .strip_suffix(&["--top", "100000"])
            .unwrap_or(command);
        let top = numbers(&[command, &[file, "--sort", column, "--top", "2"]].concat());
        assert!(!top.is_empty());
        assert_eq!(top, all, "{command:?}");
    }
}

#[test]
fn with_several_files_every_table_tells_them_apart() {
    for (command, file, _) in TABLES {
        assert!(rows(&[command, &[file]].concat())[0].get("file").is_none());
        let first = &rows(&[command, &[file, file]].concat())[0];
        assert!(first.get("file").is_some(), "{command:?}");
    }
    // Two copies of a recording are two machines, each with the rows of one.
    for command in [
        &["syscalls"][..],
        &["hist", "sys_enter_write", "--by", "file"],
    ] {
        let count = rows(&[command, &["syscalls.dat"]].concat()).len();
        let both = rows(&[command, &["syscalls.dat", "syscalls.dat"]].concat());
        for file in [0, 1] {
            assert_eq!(both.iter().filter(|row| row["file"] == file).count(), count);
        }
    }
    let sums = rows(&["syscalls", "--sum", "syscalls.dat", "syscalls.dat"]);
    assert!(sums.iter().all(|row| row["file"].is_null()));
    let joined = |files: &[&str]| rows(&[&["synth", JOIN], files].concat()).len();
    assert_eq!(
        joined(&["sched.dat", "sched.dat"]),
        2 * joined(&["sched.dat"])
    );
}

#[test]
fn tasks_can_be_selected_by_name_everywhere() {
    let mut expected = rows(&["sched", "sched.dat"]);
    expected.retain(|row| row["task"] == "hackbench");
    assert!(expected.len() > 1);
    assert_eq!(
        rows(&["sched", "--comm", "hackbench", "sched.dat"]),
        expected
    );
    let pids = Vec::from_iter(expected.iter().map(|row| row["pid"].to_string())).join(",");
    assert_eq!(
        rows(&["why", "--comm", "hackbench", "sched.dat"]),
        rows(&["why", "--pid", &pids, "sched.dat"])
    );
    for command in ["sched", "why", "power"] {
        assert_eq!(run(&[command, "--comm", "no such task", "sched.dat"]).0, 2);
    }
}

#[test]
fn a_time_may_have_a_unit() {
    let window = |from, to| run(&["report", "--from", from, "--to", to, "sched.dat"]);
    let expected = window("+0.005", "+0.0125");
    assert!(expected.1.lines().count() > 2);
    for (from, to) in [
        ("+5ms", "+12.5ms"),
        ("+5000us", "+12500µs"),
        ("+5000000ns", "+0.0125s"),
    ] {
        assert_eq!(window(from, to), expected);
    }
    for wrong in ["+0.5ns", "+5m", "+ms", "+5 ms"] {
        assert_eq!(window("+0", wrong).0, 2, "{wrong}");
    }
}

#[cfg(feature = "perf")]
#[test]
fn a_pid_with_two_names_has_two_rows_on_any_number_of_threads() {
    let file = "perf/x86_64-6.1-zstd.data";
    let mut expected = std::collections::BTreeMap::new();
    for event in tracedat::Trace::open(path(file))
        .unwrap()
        .scan()
        .select("sched_switch")
        .unwrap()
        .learn_task_names()
    {
        let event = event.unwrap();
        // A task's own event has its name at the time, and for any other the trace's table has the last.
        let pid = event.int("prev_pid").unwrap() as i32;
        let listed = event.trace().task_name(pid).unwrap_or("<...>".into());
        let name = if pid == event.pid() {
            event.task_name()
        } else {
            listed
        };
        *expected
            .entry((pid.to_string(), name.into_owned()))
            .or_insert(0) += 1;
    }
    for threads in ["1", "2"] {
        let key = "prev_pid.execname";
        let table = rows(&[
            "hist",
            "sched_switch",
            "--by",
            key,
            "--threads",
            threads,
            file,
        ]);
        let found = table.iter().map(|row| {
            let task = (
                row["prev_pid"].to_string(),
                row["task"].as_str().unwrap().to_owned(),
            );
            (task, row["count"].as_u64().unwrap())
        });
        assert_eq!(
            std::collections::BTreeMap::<_, u64>::from_iter(found),
            expected
        );
    }
}

#[test]
fn every_table_can_be_a_check() {
    for (command, file, column) in TABLES {
        let status = |condition: &str| {
            run(&[
                command,
                &[file, "--fail-if", &format!("{column} {condition}")],
            ]
            .concat())
            .0
        };
        assert_eq!((status(">= 0"), status("< 0")), (3, 0), "{command:?}");
    }
    let check = |task, file| {
        run(&[
            "sched",
            "--comm",
            task,
            "--fail-if",
            "worst_wakeup > 40ms",
            file,
        ])
    };
    let (status, rows, _) = check("ctl", "causes/hog.dat");
    assert!(status == 3 && rows.contains("ctl"));
    assert_eq!(
        (
            check("ctl", "causes/base.dat").0,
            check("clt", "causes/base.dat").0
        ),
        (0, 3)
    );
    assert_eq!(
        run(&["sched", "--fail-if", "no_column > 1", "sched.dat"]).0,
        2
    );
}

#[test]
fn the_command_of_each_finding_runs() {
    for name in ["inv", "io", "mem", "mutex", "futex", "storm", "crowd"] {
        for finding in rows(&["overview", "--top", "3", &format!("causes/{name}.dat")]) {
            let command = finding["command"].as_str().unwrap();
            let mut words = Vec::new();
            for (position, part) in command.split('\'').enumerate() {
                words.extend(if position % 2 == 1 {
                    vec![part]
                } else {
                    part.split_whitespace().collect()
                });
            }
            let (status, text, errors) = run(&words[1..]);
            assert!(
                status == 0 && text.lines().count() > 2,
                "{command}: {errors}"
            );
        }
    }
}
