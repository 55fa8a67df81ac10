//! perf.data, against the text that `perf script --ns` made of it where it was recorded.

use std::path::Path;

use tracedat::{DamageLog, ErrorKind, Event, InterruptTimes, OpenOptions, Report, Timeline, Trace};

use crate::support::*;

/// An event of the reference. It is cut up here, so that nothing rests on our reader of text.
pub struct Scripted {
    pub task: String,
    pub pid: i32,
    pub cpu: u32,
    pub time: u64,
    pub name: String,
    /// The period of a sample, or the message of a tracepoint.
    pub detail: String,
    /// Each address, its `symbol+offset` and its file.
    pub frames: Vec<(u64, String, String)>,
}

fn scripted_frame(text: &str) -> (u64, String, String) {
    let (address, rest) = text.trim().split_once(' ').unwrap();
    let (place, file) = rest.strip_suffix(')').unwrap().rsplit_once(" (").unwrap();
    (
        u64::from_str_radix(address, 16).unwrap(),
        place.to_owned(),
        file.to_owned(),
    )
}

fn scripted_event(line: &str) -> Scripted {
    let is_time = |&colon: &usize| colon > 10 && line.as_bytes()[colon - 10] == b'.';
    let colon = line
        .match_indices(": ")
        .map(|(at, _)| at)
        .find(is_time)
        .unwrap();
    let (columns, time) = line[..colon].rsplit_once(' ').unwrap();
    let (columns, cpu) = match columns.trim().strip_suffix(']') {
        Some(inside) => inside
            .rsplit_once(" [")
            .map(|(columns, cpu)| (columns, cpu.parse().unwrap()))
            .unwrap(),
        None => (columns, Event::UNKNOWN_CPU),
    };
    let (task, pid) = columns.trim().rsplit_once(' ').unwrap();
    let (name, rest) = line[colon + 1..].trim_start().split_once(": ").unwrap();
    let mut frames = Vec::new();
    let (name, detail) = match name.split_once(' ') {
        Some((period, name)) => {
            frames.extend((!rest.trim().is_empty()).then(|| scripted_frame(rest)));
            (name.trim(), period)
        }
        None => (name, rest),
    };
    Scripted {
        task: task.trim().to_owned(),
        pid: pid.parse().unwrap(),
        cpu,
        time: time.replace('.', "").parse().unwrap(),
        name: name.to_owned(),
        detail: detail.to_owned(),
        frames,
    }
}

pub fn scripted(text: &str) -> Vec<Scripted> {
    let mut events: Vec<Scripted> = Vec::new();
    for line in text
        .lines()
        .filter(|line| !line.is_empty() && !line.contains("PERF_RECORD_LOST"))
    {
        match events.last_mut() {
            Some(event) if line.starts_with('\t') => event.frames.push(scripted_frame(line)),
            _ => events.push(scripted_event(line)),
        }
    }
    events
}

fn assert_same_frames(event: &Event<'_>, expected: &Scripted) {
    let frames: Vec<_> = event.frames().collect();
    assert_eq!(frames.len(), expected.frames.len(), "{event}");
    for (frame, (address, place, file)) in frames.iter().zip(&expected.frames) {
        if frame.is_user() {
            // perf 6.1 prints the offset in the file, and 7.2 the address.
            assert!(
                [frame.address(), frame.offset()].contains(&Some(*address)),
                "{event} {frame:?}"
            );
            assert_eq!(
                frame.module().as_deref().unwrap_or("[unknown]"),
                file,
                "{event}"
            );
            continue;
        }
        assert_eq!(frame.address(), Some(*address), "{event}");
        if !event.trace().symbols().is_empty() && place != "[unknown]" {
            assert_eq!(
                &format!("{frame}+{:#x}", frame.offset().unwrap()),
                place,
                "{event}"
            );
        }
    }
}

fn assert_same_event(event: &Event<'_>, expected: &Scripted) {
    assert_eq!(
        (event.timestamp(), event.cpu(), event.pid()),
        (expected.time, expected.cpu, expected.pid)
    );
    // perf 7.2 forgets a thread's name at its `EXIT` record, before its last events.
    if expected.task != format!(":{}", event.pid()) {
        assert_eq!(event.task_name(), expected.task, "{event}");
    }
    if let Ok(period) = event.uint("period") {
        assert_eq!(
            (event.name(), period.to_string()),
            (&expected.name[..], expected.detail.clone())
        );
    } else {
        assert_eq!(
            format!("{}:{}", event.system(), event.name()),
            expected.name
        );
        // perf 7.2 has a plugin that shortens some, and perf prints system calls by their print fmt.
        let is_shortened = event.system() == "sched" && !expected.detail.contains("comm=");
        if !is_shortened && event.system() != "syscalls" {
            assert_eq!(event.message().to_string(), expected.detail);
        }
    }
    assert_same_frames(event, expected);
}

fn analyses(trace: &Trace) -> impl PartialEq + use<> {
    let timeline = Timeline::new(trace);
    let spans: Vec<_> = timeline
        .spans()
        .map_while(Result::ok)
        .map(|span| {
            (
                span.task().pid(),
                span.state(),
                span.cpu(),
                span.start(),
                span.duration(),
            )
        })
        .collect();
    let softirqs = InterruptTimes::of(trace).ok().map(|times| {
        let all = times.all_softirqs();
        [all.raise_to_exit(), all.entry_to_exit()].map(|values| (values.count(), values.mean()))
    });
    (spans, softirqs)
}

fn assert_all_like_their_scripts(folder: &Path) {
    let mut compared = 0;
    for script in files_below(folder) {
        let Some(stem) = script.to_str().unwrap().strip_suffix(".script.txt.gz") else {
            continue;
        };
        let mut options = OpenOptions::new();
        if let Ok(symbols) = std::fs::read(format!("{stem}.kallsyms")) {
            options = options.kallsyms(symbols);
        }
        let trace = options
            .open(format!("{stem}.data"))
            .or_else(|_| options.open(format!("{stem}.data.zst")))
            .unwrap();
        println!("{stem}");
        let script_text = lossy(&gunzip(script.to_str().unwrap()));
        let mut expected = scripted(&script_text);
        // After a loss, perf prints some events late.
        expected.sort_by_key(|event| (event.time, event.cpu));
        let events: Vec<_> = trace.events().map(Result::unwrap).collect();
        assert_eq!(events.len(), expected.len());
        for (event, expected) in events.iter().zip(&expected) {
            assert_same_event(event, expected);
        }
        let lost = script_text
            .lines()
            .filter_map(|line| line.split_once("PERF_RECORD_LOST lost "));
        let lost: u64 = lost.map(|(_, count)| count.parse::<u64>().unwrap()).sum();
        assert_eq!(
            trace
                .scan()
                .survey()
                .unwrap()
                .cpus()
                .iter()
                .map(|cpu| cpu.lost_events())
                .sum::<u64>(),
            lost
        );
        let text = Trace::open(&script).unwrap();
        assert_eq!(
            (text.skipped_lines(), text.events().count()),
            (None, events.len())
        );
        assert!(analyses(&trace) == analyses(&text));
        compared += 1;
    }
    assert!(compared >= 8);
}

#[test]
fn recordings_give_what_perf_script_gives() {
    assert_all_like_their_scripts(&path("perf"));
}

#[test]
#[ignore = "needs a folder of recordings in PERF_RECORDINGS"]
fn more_recordings_give_what_perf_script_gives() {
    assert_all_like_their_scripts(Path::new(&std::env::var("PERF_RECORDINGS").unwrap()));
}

#[test]
fn a_recording_without_cpus_says_so() {
    let trace = Trace::open(path("perf/x86_64-6.1-samples.data")).unwrap();
    assert!(!trace.has_cpus() && trace.inferences()[0].contains("CPUs"));
    assert_eq!(first(&trace).process_id(), Some(279));
    for layout in [Report::new(), Report::new().latency_layout(true)] {
        let text = report(layout, &trace.scan());
        assert!(
            text.lines().skip(1).all(|line| line.contains("???")),
            "{text}"
        );
        let again = Trace::from_bytes(text).unwrap();
        assert!(!again.has_cpus() && again.events().count() == trace.events().count());
    }
    let error = first(&trace)
        .int("ip")
        .and(first(&trace).int("absent"))
        .unwrap_err();
    assert!(!error.to_string().contains("4294967295"));

    let switches =
        Trace::from_bytes("a 1 1.5: sched:sched_switch: a:1 [120] S ==> b:2 [120]\n").unwrap();
    assert!(
        Timeline::new(&switches)
            .summarize()
            .unwrap_err()
            .to_string()
            .contains("--sample-cpu")
    );
}

#[test]
fn a_cut_recording_gives_its_start_and_says_what_is_missing() {
    let pipe = zstd::decode_all(&std::fs::read(path("perf/x86_64-7.2-pipe.data.zst")).unwrap()[..])
        .unwrap();
    let file = std::fs::read(path("perf/s390x-6.1-sched.data")).unwrap();
    for (bytes, has_formats) in [(pipe, true), (file, false)] {
        let whole = all_seen(&Trace::from_bytes(&bytes[..]).unwrap().scan());
        let cut = Trace::from_bytes(&bytes[..bytes.len() / 2 + 1]).unwrap();
        let log = DamageLog::new();
        let kept = all_seen(&cut.scan().skip_damage(&log));
        assert!(kept.len() > whole.len() / 5 && kept.iter().all(|event| whole.contains(event)));
        assert_eq!(log.errors()[0].kind(), ErrorKind::Truncated);
        assert_eq!(first(&cut).format().is_known(), has_formats);
        assert_eq!(
            log.errors()[0].to_string().contains("formats"),
            !has_formats
        );
    }
}

#[test]
fn an_unfinished_recording_gives_its_samples() {
    let mut bytes = std::fs::read(path("perf/x86_64-6.1-samples.data")).unwrap();
    let count = Trace::from_bytes(&bytes[..]).unwrap().events().count();
    // perf writes the size of the data, and all that follows the data, when it ends.
    let [start, size] =
        [40, 48].map(|at| u64::from_le_bytes(bytes[at..at + 8].try_into().unwrap()));
    bytes.truncate((start + size) as usize);
    bytes[48..56].fill(0);
    let trace = Trace::from_bytes(bytes).unwrap();
    assert_eq!(
        trace
            .events()
            .flatten()
            .filter(|event| event.name() == "cpu-clock")
            .count(),
        count
    );
    assert!(
        trace
            .events()
            .last()
            .unwrap()
            .unwrap_err()
            .to_string()
            .contains("did not finish")
    );
}

#[test]
fn no_changed_byte_causes_a_panic() {
    let mut random = Random(7);
    for name in ["perf/x86_64-7.2-samples.data", "perf/x86_64-6.1-mixed.data"] {
        let original = std::fs::read(path(name)).unwrap();
        let mut refused = 0;
        for _ in 0..150 {
            let mut bytes = original.clone();
            let reach = random.pick(&[100, 600, original.len()]);
            bytes[random.below(reach)] = random.next() as u8;
            match Trace::from_bytes(bytes) {
                Ok(trace) => _ = Report::new().write_to(&trace, std::io::sink()),
                Err(_) => refused += 1,
            }
        }
        assert!((1..100).contains(&refused));
    }
}
