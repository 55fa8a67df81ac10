//! Real recordings, against what trace-cmd and the traced kernel printed for them.

use std::collections::BTreeMap;

use tracedat::{Compression, Report, Trace};

use crate::support::*;

fn names_with(suffix: &str) -> Vec<String> {
    let names = std::fs::read_dir(path(""))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let names: Vec<_> = names
        .filter_map(|name| name.strip_suffix(suffix).map(str::to_owned))
        .collect();
    assert!(names.len() > 5);
    names
}

/// The CPU of an event line, and where its time ends.
fn parse_line(line: &str) -> Option<(u32, usize)> {
    line.match_indices(" [").find_map(|(at, _)| {
        let cpu = line.get(at + 2..at + 6)?.strip_suffix(']')?.parse().ok()?;
        let colon = at + 12 + line.get(at + 12..)?.find(':')?;
        line[at + 12..colon]
            .trim()
            .parse::<f64>()
            .ok()
            .map(|_| (cpu, colon + 1))
    })
}

#[test]
fn all_columns_before_the_message_equal_trace_cmds() {
    let columns = |text: &str| -> Vec<String> {
        let cut = |line: &str| match parse_line(line) {
            // Tasks that the file does not name get their names from events here, but not in `report -N`.
            Some((_, end)) => Some(
                line[line[..end].rfind('-').unwrap()..=end + line[end..].find(':').unwrap()]
                    .to_owned(),
            ),
            None => (line.contains("cpus=") || line.contains("DROPPED")).then(|| line.to_owned()),
        };
        text.lines().filter_map(cut).collect()
    };
    for name in names_with(".report.txt.gz") {
        let ours = columns(&report(
            Report::new().nanoseconds(true),
            &recorded(&name).scan(),
        ));
        let theirs = columns(&lossy(&gunzip(&format!("{name}.report.txt.gz"))));
        assert_eq!(
            ours.iter()
                .zip(&theirs)
                .find(|(ours, theirs)| ours != theirs),
            None,
            "{name}"
        );
        assert_eq!(ours.len(), theirs.len(), "{name}");
    }
}

#[test]
fn a_report_with_instances_equals_trace_cmds_to_the_byte() {
    let trace = recorded("instance-only");
    assert_eq!(
        report(Report::new().nanoseconds(true), &trace.scan()),
        lossy(&gunzip("instance-only.report.txt.gz"))
    );
}

#[test]
fn messages_equal_the_kernels() {
    let mut compared = 0;
    for name in names_with(".kernel.txt.gz")
        .iter()
        .filter(|name| !name.ends_with("graph"))
    {
        // A `trace_printk` without a newline runs into the next line.
        let text = lossy(&gunzip(&format!("{name}.kernel.txt.gz")))
            .replace("no newline 5", "no newline 5\n");
        let mut by_cpu = BTreeMap::<u32, Vec<String>>::new();
        let mut last_cpu = 0;
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            match parse_line(line) {
                Some((cpu, end)) => {
                    (
                        by_cpu
                            .entry(cpu)
                            .or_default()
                            .push(line[end + 1..].to_owned()),
                        last_cpu = cpu,
                    )
                        .0
                }
                None => {
                    *by_cpu.get_mut(&last_cpu).unwrap().last_mut().unwrap() += &format!("\n{line}")
                }
            }
        }
        let trace = recorded(name);
        for (cpu, lines) in by_cpu {
            let events: Vec<_> = trace
                .scan()
                .cpus([cpu])
                .events()
                .map(Result::unwrap)
                .collect();
            assert_eq!(events.len(), lines.len(), "{name}");
            // The file has neither the source of an event probe nor the kernel's decoding of some system calls.
            for (event, line) in events
                .iter()
                .zip(lines)
                .filter(|(event, _)| event.name() != "exec")
            {
                if event.system() != "syscalls"
                    || event
                        .format()
                        .fields()
                        .iter()
                        .all(|field| !field.name().ends_with("_val"))
                {
                    assert_eq!(
                        event.message().to_string(),
                        line.strip_prefix(&format!("{}: ", event.name()))
                            .unwrap_or(&line),
                        "{name}"
                    );
                    compared += 1;
                }
            }
        }
    }
    assert!(compared > 15_000, "{compared}");
}

#[test]
fn metadata_is_what_trace_cmd_dumps() {
    let trace = recorded("instances");
    let (metadata, uname) = (trace.metadata(), trace.metadata().uname().unwrap());
    assert_eq!(
        (
            uname.system(),
            uname.host(),
            uname.release(),
            uname.machine()
        ),
        ("Linux", "guest", "7.2.13+deb14-amd64", "x86_64")
    );
    assert_eq!(
        (metadata.recorder_version(), metadata.trace_id()),
        (Some("3.4.0 not-a-git-repo"), Some(0x2180_0409_bd24_8b44))
    );
    let stats = metadata
        .cpu_stats()
        .iter()
        .find(|stats| stats.buffer() == "blk" && stats.cpu() == 1)
        .unwrap();
    assert_eq!(
        (stats.counter("entries"), stats.counter("read events")),
        (Some(38), Some(113))
    );
    assert_eq!(
        (trace.file_version(), trace.compression(), trace.cpu_count()),
        (Some(7), Some(Compression::Zstd), 4)
    );
    assert_eq!(
        (
            recorded("one-cpu").buffers()[0].cpus(),
            recorded("subbuf").buffers()[0].page_size()
        ),
        (&[2][..], 32_768)
    );
    assert_eq!(recorded("i386-on-x86_64-graph").abi().long_size(), 8);
    let in_nanoseconds = |name| recorded(name).clock().is_nanoseconds();
    assert_eq!(
        ["clock-counter", "tsc2nsec", "synthetic-tai"].map(in_nanoseconds),
        [false, true, true]
    );
}

#[test]
fn a_graph_has_the_kernels_calls_and_durations() {
    /// In order: each line's call with its indent, and its whole microseconds, since the kernel
    /// shows seven digits at most. The kernel names the function at a closing brace only sometimes.
    fn calls(text: &str, cpu_column: &str) -> Vec<(String, Option<String>)> {
        let lines = text
            .lines()
            .filter(|line| line.contains(cpu_column))
            .filter_map(|line| line.split_once('|'));
        let call = |(before, call): (&str, &str)| {
            let duration = before
                .split_once(" us")
                .and_then(|(number, _)| number.rsplit(' ').next()?.split('.').next());
            (
                call.split(" /*").next().unwrap().to_owned(),
                duration.map(str::to_owned),
            )
        };
        lines
            .filter(|(_, call)| call.contains(['(', '}']))
            .map(call)
            .collect()
    }
    let trace: Trace = recorded("i386-on-x86_64-graph");
    let ours = report(Report::new().graph(true), &trace.scan());
    let kernels = lossy(&gunzip("i386-on-x86_64-graph.kernel.txt.gz"));
    assert_eq!(calls(&ours, "[000]")[0].0, "  ext4_lookup [ext4]() {");
    for cpu in 0..2 {
        assert_eq!(
            calls(&ours, &format!("[00{cpu}]")),
            calls(&kernels, &format!(" {cpu}) "))
        );
    }
}
