//! Following: recorded pages and text through pipes, and what was followed in real kernels.

use std::fs::File as Pipe;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use proptest::prelude::*;
use tempfile::TempDir;
use tracedat::{ErrorKind, OpenOptions, Trace};

use crate::cli::{command, run, run_with_input};
use crate::pages::messages_by_cpu;
use crate::support::*;
use crate::writer::{File, PLAIN};

/// With this delay, order never depends on how fast a test runs.
const PATIENT: Duration = Duration::from_secs(3600);
const GUESTS: [&str; 2] = ["x86_64-6.1", "x86_64-7.2"];
const JOIN: &str = "SELECT s.pid, (e.TIMESTAMP - s.TIMESTAMP) AS delta FROM sched_waking AS s JOIN sched_switch AS e ON s.pid = e.next_pid";

/// A copy of tracefs with a named pipe in place of each CPU's pages. Returns the writing ends, each with those pages.
fn with_pipes(copy: &Path) -> (TempDir, Vec<(Pipe, Vec<u8>)>) {
    let (folder, mut pipes, mut files) =
        (tempfile::tempdir().unwrap(), Vec::new(), files_below(copy));
    files.sort();
    for file in files {
        let (twin, bytes) = (
            folder.path().join(file.strip_prefix(copy).unwrap()),
            std::fs::read(&file).unwrap(),
        );
        std::fs::create_dir_all(twin.parent().unwrap()).unwrap();
        if file.ends_with("trace_pipe_raw") {
            assert!(
                Command::new("mkfifo")
                    .arg(&twin)
                    .status()
                    .unwrap()
                    .success()
            );
            // Opening it for both does not wait for a reader.
            pipes.push((
                Pipe::options().read(true).write(true).open(twin).unwrap(),
                bytes,
            ));
        } else {
            std::fs::write(twin, bytes).unwrap();
        }
    }
    (folder, pipes)
}

fn pipes_of(file: &File) -> (TempDir, Vec<(Pipe, Vec<u8>)>) {
    let copy = tempfile::tempdir().unwrap();
    file.write_tracefs(copy.path());
    with_pipes(copy.path())
}

/// Sends each CPU's pages in pieces that are no pages, and closes its pipe.
fn send(pipes: Vec<(Pipe, Vec<u8>)>) {
    for (mut pipe, bytes) in pipes {
        std::thread::spawn(move || {
            bytes
                .chunks(3000)
                .for_each(|piece| pipe.write_all(piece).unwrap())
        });
    }
}

fn page_at(time: u64) -> Vec<u8> {
    PLAIN.pages(&[PLAIN.record(time, 1, 7, &[])])
}

fn recorded_text(guest: &str, name: &str) -> String {
    lossy(&gunzip(&format!("live/{guest}/{name}.txt.gz")))
}

proptest! {
    #![proptest_config(seeded(30))]

    #[test]
    fn pipes_give_what_was_written(mut file in files(&[4096, 16384], &[5, 1 << 40])) {
        file.buffers.truncate(1);
        // A pipe's pages are taken to be this machine's.
        prop_assume!(file.shape.big_endian == cfg!(target_endian = "big"));
        let (folder, pipes) = pipes_of(&file);
        let trace = OpenOptions::new().follow(folder.path(), PATIENT).unwrap();
        send(pipes);
        let (mut events, mut gaps) = (Vec::new(), Vec::new());
        for event in trace.events().map(Result::unwrap) {
            prop_assert!(!event.is_late());
            events.push(seen(&event));
            gaps.extend(event.losses().iter().map(gap_of));
        }
        gaps.sort();
        prop_assert_eq!(events, Vec::from_iter(written(&file).into_iter().map(|it| it.0)));
        prop_assert_eq!(gaps, written_gaps(&file));
    }
}

#[test]
fn a_silent_cpu_holds_nothing_up_and_what_it_sends_late_is_marked() {
    let (folder, mut pipes) = pipes_of(&File::new(PLAIN, vec![Vec::new(); 2]));
    let trace = OpenOptions::new()
        .follow(folder.path(), Duration::from_millis(10))
        .unwrap();
    let mut events = trace.events().map(Result::unwrap);
    for (cpu, time, is_late) in [(0, 500, false), (1, 400, true), (1, 600, false)] {
        pipes[cpu].0.write_all(&page_at(time)).unwrap();
        let event = events.next().unwrap();
        assert_eq!((event.timestamp(), event.is_late()), (time, is_late));
    }
    pipes[0].0.write_all(&page_at(700)).unwrap();
    trace.stopper().unwrap().stop();
    assert_eq!(Vec::from_iter(events.map(|event| event.timestamp())), [700]);
}

#[test]
fn opening_takes_no_event_and_a_wait_can_be_cancelled() {
    let (folder, mut pipes) = pipes_of(&File::new(PLAIN, vec![Vec::new()]));
    pipes[0].0.write_all(&page_at(5)).unwrap();
    let follow = || {
        OpenOptions::new()
            .follow(folder.path(), Duration::ZERO)
            .unwrap()
    };
    drop(follow().events());
    let (trace, start) = (follow(), std::time::Instant::now());
    assert_eq!(first(&trace).timestamp(), 5);
    let scan = trace
        .scan()
        .cancel_if(move || start.elapsed().as_millis() > 50);
    assert_eq!(
        scan.events().next().unwrap().unwrap_err().kind(),
        ErrorKind::Cancelled
    );
}

#[test]
fn a_pipe_that_ends_within_a_page_is_damage() {
    let (folder, mut pipes) = pipes_of(&File::new(PLAIN, vec![Vec::new()]));
    let trace = OpenOptions::new().follow(folder.path(), PATIENT).unwrap();
    pipes[0].1 = [&page_at(5)[..], &page_at(6)[..100]].concat();
    send(pipes);
    let found = Vec::from_iter(
        trace
            .events()
            .map(|it| it.map(|it| it.timestamp()).map_err(|it| it.kind())),
    );
    assert_eq!(found, [Ok(5), Err(ErrorKind::Truncated)]);
}

#[test]
fn errors_say_what_is_needed() {
    let (folder, _pipes) = pipes_of(&File::new(PLAIN, vec![Vec::new()]));
    assert!(
        Trace::open(folder.path())
            .unwrap_err()
            .to_string()
            .contains("OpenOptions::follow")
    );
    let (status, _, errors) = run(&["report", "--follow", "causes"]);
    assert!(
        status == 1 && errors.contains("mount -t tracefs"),
        "{errors}"
    );
}

#[test]
fn commands_give_of_a_stream_what_they_give_of_its_file() {
    let text = gunzip("sched.kernel.txt.gz");
    for arguments in [
        &["report", "-t"][..],
        &["report", "-F", "sched_switch: prev_pid > 100"],
        &["synth", JOIN],
        &["synth", JOIN, "--hist", "delta"],
        &["hist", "sched_switch", "--by", "next_comm"],
        &["export", "--format", "jsonl", "--table", "sched_switch"],
    ] {
        // A text's first line counts the CPUs, which a stream does not know.
        let lines = |(status, output, errors): (i32, String, String)| {
            assert!(status == 0 && output.len() > 100, "{arguments:?}: {errors}");
            Vec::from_iter(
                output
                    .lines()
                    .filter(|line| !line.starts_with("cpus="))
                    .map(str::to_owned),
            )
        };
        let copy = "live/x86_64-7.2/copy";
        assert_eq!(
            lines(run(&[arguments, &["--follow", copy]].concat())),
            lines(run(&[arguments, &[copy]].concat()))
        );
        let mut child = command(&[arguments, &["--follow", "-"]].concat())
            .spawn()
            .unwrap();
        send(vec![(
            OwnedFd::from(child.stdin.take().unwrap()).into(),
            text.clone(),
        )]);
        let output = child.wait_with_output().unwrap();
        let followed = lines((
            output.status.code().unwrap(),
            lossy(&output.stdout),
            lossy(&output.stderr),
        ));
        let whole = lines(run_with_input(&[arguments, &["-"]].concat(), &text));
        assert_eq!(followed.len(), whole.len(), "{arguments:?}");
        for (followed, whole) in followed.iter().zip(&whole) {
            assert_eq!(followed, whole, "{arguments:?}");
        }
    }
}

#[test]
fn output_comes_when_the_input_pauses_and_a_signal_ends_it_cleanly() {
    let mut child = command(&["report", "--follow", "-"]).spawn().unwrap();
    let (mut input, output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let mut lines = BufReader::new(output).lines().map(Result::unwrap);
    for name in ["first", "second"] {
        writeln!(input, "sh-1 [000] ..... 5.000001: {name}: value=1").unwrap();
        assert!(lines.any(|line| line.contains(name)));
    }
    // Ctrl-C does the same, but a test that runs in the background has inherited that it is ignored.
    assert!(
        Command::new("kill")
            .args(["-TERM", &child.id().to_string()])
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(child.wait().unwrap().code(), Some(0));
}

#[test]
fn what_was_followed_in_a_kernel_equals_its_twin() {
    for guest in GUESTS {
        let twin = messages_by_cpu(&recorded_text(guest, "twin"));
        assert!(twin.values().all(|events| events.len() > 100));
        // `followed` is trace-cmd's report of what `export --follow` has saved.
        for name in ["printed", "followed"] {
            assert_eq!(
                messages_by_cpu(&recorded_text(guest, name)),
                twin,
                "{guest} {name}"
            );
        }
        for (name, statistic) in [("tiny", "overrun: "), ("dropping", "dropped events: ")] {
            let (text, stats) = (
                recorded_text(guest, name),
                recorded_text(guest, &format!("{name}.stats")),
            );
            let sum = |text: &str, number: &dyn Fn(&str) -> Option<&str>| -> usize {
                text.lines()
                    .filter_map(number)
                    .map(|it| it.parse::<usize>().unwrap())
                    .sum()
            };
            let lost = sum(&text, &|line| {
                line.strip_suffix(" EVENTS DROPPED]")?.rsplit('[').next()
            });
            let events: usize = messages_by_cpu(&text).values().map(Vec::len).sum();
            assert!(lost > 0);
            assert_eq!(
                lost,
                sum(&stats, &|line| line.strip_prefix(statistic)),
                "{guest} {name}"
            );
            assert_eq!(
                events,
                sum(&stats, &|line| line.strip_prefix("read events: "))
            );
            assert_eq!(events + lost, twin.values().map(Vec::len).sum::<usize>());
        }
        let joins = |name| {
            let text = recorded_text(guest, name);
            let mut found = Vec::from_iter(
                text.lines()
                    .filter_map(|line| Some(line.split_once(": wakeup:")?.1.trim().to_owned())),
            );
            found.sort();
            found
        };
        assert!(joins("kernel").len() > 100);
        assert_eq!(joins("joined"), joins("kernel"), "{guest}");
    }
}
