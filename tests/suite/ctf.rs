//! LTTng's recordings, against Babeltrace's text of each.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use tracedat::{DamageLog, Event, InterruptTimes, OpenOptions, TaskState, Timeline, Trace, Value};

use crate::babeltrace::{self, Fields, Line};
use crate::support::*;

fn recording(name: &str) -> (Trace, Vec<Line>) {
    let text = lossy(&gunzip(&format!("ctf/{name}.babeltrace.txt.gz")));
    (
        Trace::open(path(&format!("ctf/{name}"))).unwrap(),
        babeltrace::lines(&text),
    )
}

fn recordings() -> [(Trace, Vec<Line>); 2] {
    ["lttng-2.13-sched", "lttng-2.16-rotated"].map(recording)
}

fn texts(value: Value<'_>) -> Vec<String> {
    match value {
        Value::Array(array) => array.values().map(|value| value.to_string()).collect(),
        Value::TextArray(texts) => texts.iter().map(lossy).collect(),
        Value::Bytes(bytes) => bytes.iter().map(u8::to_string).collect(),
        other => vec![other.to_string()],
    }
}

/// Babeltrace prints six digits of a float, and the bits of a negative number in hex.
fn is_same(ours: &str, theirs: &str) -> bool {
    let as_bits = ours.parse::<i64>().is_ok_and(|ours| {
        [ours as u64, (ours as u32).into()]
            .map(|bits| bits.to_string())
            .contains(&theirs.to_owned())
    });
    let floats = ours
        .parse::<f64>()
        .ok()
        .zip(theirs.parse::<f64>().ok())
        .filter(|_| ours.contains('.'));
    ours == theirs
        || as_bits
        || floats.is_some_and(|(ours, theirs)| (ours - theirs).abs() <= ours.abs() * 1e-5)
}

fn assert_same_fields(event: &Event<'_>, line: &Line) {
    let mut ours: BTreeMap<_, _> = event
        .fields()
        .filter_map(|(field, value)| Some((field.name(), texts(value.ok()?))))
        .collect();
    ours.retain(|_, values| !values.is_empty());
    for (index, scope) in line.scopes.iter().enumerate() {
        let is_payload = index + 1 == line.scopes.len();
        for (name, values) in scope {
            if !is_payload && name == "cpu_id" {
                assert_eq!(values, &[event.cpu().to_string()]);
                continue;
            }
            let is_sched = is_payload && event.system() == "sched";
            let wanted = match &name[..] {
                _ if !is_payload => format!("context.{name}"),
                "parent_pid" | "child_pid" if is_sched => name.replace("pid", "tgid"),
                _ => event
                    .format()
                    .find_field(name)
                    .map_or(name.clone(), |field| field.name().to_owned()),
            };
            let fits = |own: &&str| {
                own.split('.').count() == wanted.split('.').count()
                    && own
                        .split('.')
                        .zip(wanted.split('.'))
                        .all(|(a, b)| a == b || b == "*")
            };
            let key = ours
                .keys()
                .copied()
                .find(fits)
                .unwrap_or_else(|| panic!("{wanted} of {event}"));
            let mut found = ours.remove(key).unwrap();
            if is_sched && name.ends_with("prio") {
                found = vec![(found[0].parse::<i32>().unwrap() - 100).to_string()];
            }
            assert!(
                found.len() == values.len() && found.iter().zip(values).all(|(a, b)| is_same(a, b)),
                "{name}: {found:?} {values:?}"
            );
        }
    }
    assert_eq!(ours, BTreeMap::new(), "{event}");
    let names: Vec<_> = event
        .format()
        .fields()
        .iter()
        .filter_map(|field| event.name_of(field).ok()?)
        .collect();
    assert!(
        line.labels.iter().all(|label| names.contains(label)),
        "{names:?} {:?}",
        line.labels
    );
}

fn assert_same_events(trace: &Trace, lines: &[Line]) {
    assert_eq!(trace.events().count(), lines.len(), "{:?}", trace.path());
    for (event, line) in trace.scan().threads(2).events().zip(lines) {
        let event = event.unwrap();
        assert_eq!(event.raw_timestamp(), line.cycles.unwrap_or(0));
        let mut names = line
            .name
            .match_indices(' ')
            .map(|(at, _)| &line.name[at + 1..])
            .chain([&line.name[..]]);
        let format = event.format();
        let is_own = |name| {
            trace
                .format(name)
                .is_ok_and(|found| found.to_string() == format.to_string())
        };
        assert!(names.any(is_own), "{} {format}", line.name);
        assert_same_fields(&event, line);
    }
}

#[test]
fn events_times_and_fields_are_babeltraces() {
    for (trace, lines) in recordings() {
        assert_same_events(&trace, &lines);
    }
}

fn payload(line: &Line) -> &Fields {
    line.scopes.last().unwrap()
}

fn number(fields: &Fields, name: &str) -> i64 {
    fields[name][0].parse().unwrap()
}

fn cpu(line: &Line) -> u32 {
    number(&line.scopes[0], "cpu_id") as u32
}

fn assert_same_analyses(trace: &Trace, lines: &[Line]) {
    let offset = first(trace).timestamp() - first(trace).raw_timestamp();
    let (mut pending, mut is_plain, mut softirqs) =
        (HashMap::new(), HashMap::new(), BTreeMap::new());
    let (mut switched, mut runs) = (HashMap::new(), Vec::new());
    for line in lines {
        let (time, fields) = (line.cycles.unwrap() + offset, payload(line));
        let place = || (cpu(line), number(fields, "vec") as u32);
        match line.name.rsplit(' ').next().unwrap() {
            "irq_softirq_raise" => pending.entry(place()).or_insert_with(Vec::new).push(time),
            "irq_softirq_entry" => {
                // Where a vector is raised twice, only its rounds tell which run each raise is for.
                let raises = pending.remove(&place()).unwrap_or_default();
                let was_plain = is_plain.insert(place(), raises.len() == 1) != Some(false);
                if was_plain && raises.len() == 1 {
                    softirqs.insert((place(), time), raises[0]);
                }
            }
            "sched_switch" => {
                if let Some(start) = switched
                    .insert(cpu(line), time)
                    .filter(|_| number(fields, "prev_tid") != 0)
                {
                    runs.push((
                        start,
                        time - start,
                        number(fields, "prev_tid") as i32,
                        cpu(line),
                    ));
                }
            }
            _ => {}
        }
    }
    let mut found = BTreeMap::new();
    InterruptTimes::with_runs(trace, |run| {
        let key = ((run.cpu(), run.vector()), run.entered());
        found.extend(
            run.raised()
                .filter(|_| softirqs.contains_key(&key))
                .map(|raised| (key, raised)),
        );
    })
    .unwrap();
    assert_eq!(found, softirqs);
    let spans = Timeline::new(trace)
        .spans()
        .map(Result::unwrap)
        .filter(|span| span.state() == TaskState::Running && !span.is_open());
    let mut found = Vec::from_iter(
        spans.map(|span| (span.start(), span.duration(), span.task().pid(), span.cpu())),
    );
    found.sort();
    runs.sort();
    assert!(!runs.is_empty() && !softirqs.is_empty());
    assert_eq!(found, runs);
}

#[test]
fn softirqs_and_running_spans_are_those_of_babeltraces_text() {
    let (trace, lines) = recording("lttng-2.13-sched");
    assert_same_analyses(&trace, &lines);
}

#[test]
fn threads_come_from_the_switches_wherever_a_scan_starts() {
    for (trace, lines) in recordings() {
        let mut running = HashMap::new();
        let mut expected = Vec::new();
        for line in lines
            .iter()
            .filter(|line| line.name.ends_with("sched_switch"))
        {
            running
                .entry(cpu(line))
                .or_insert(number(payload(line), "prev_tid"));
        }
        for line in &lines {
            expected.push(running[&cpu(line)]);
            if line.name.ends_with("sched_switch") {
                running.insert(cpu(line), number(payload(line), "next_tid"));
            }
        }
        expected.reverse();
        let backwards = trace
            .scan()
            .reversed()
            .events()
            .map(|event| i64::from(event.unwrap().pid()));
        assert_eq!(Vec::from_iter(backwards), expected);
    }
}

#[test]
fn events_answer_to_both_names_and_print_as_ftraces() {
    let (trace, lines) = recording("lttng-2.13-sched");
    let count = |filter| trace.scan().select(filter).unwrap().events().count();
    let switches = || {
        lines
            .iter()
            .filter(|line| line.name.ends_with("sched_switch"))
            .map(payload)
    };
    let from_idle = switches()
        .filter(|fields| number(fields, "prev_tid") == 0)
        .count();
    assert_eq!(
        [
            count("sched_switch: prev_pid == 0"),
            count("sched/sched_switch: prev_tid == 0")
        ],
        [from_idle; 2]
    );
    let preempted = switches()
        .filter(|fields| number(fields, "prev_state") == 256)
        .count();
    assert_eq!(count(r#"sched_switch: prev_state == "R+""#), preempted);
    let raises = lines
        .iter()
        .filter(|line| line.name.ends_with("irq_softirq_raise"))
        .count();
    assert_eq!(
        [count("irq/softirq_raise"), count("irq_softirq_raise")],
        [raises; 2]
    );
    let text = report(tracedat::Report::new(), &trace.scan());
    assert!(
        text.contains(" prev_pid=0 prev_prio=120 prev_state=R ==> ")
            && text.contains("vec=9 [action=RCU]")
    );
}

#[test]
fn a_cut_stream_gives_its_events_up_to_the_cut() {
    let (whole, folder) = (
        recording("lttng-2.13-sched").0,
        tempfile::tempdir().unwrap(),
    );
    let times = |trace: &Trace, log: &DamageLog| {
        Vec::from_iter(
            trace
                .scan()
                .cpus([0])
                .skip_damage(log)
                .events()
                .map(|event| event.unwrap().timestamp()),
        )
    };
    let all = times(&whole, &DamageLog::new());
    let source = path("ctf/lttng-2.13-sched/kernel");
    std::fs::copy(source.join("metadata"), folder.path().join("metadata")).unwrap();
    let bytes = std::fs::read(source.join("main_0")).unwrap();
    let mut counts = Vec::new();
    for length in [10, 200, 5000, 20_000] {
        std::fs::write(folder.path().join("main_0"), &bytes[..length]).unwrap();
        let log = DamageLog::new();
        let intact = times(
            &OpenOptions::new()
                .map(length > 200)
                .open(folder.path())
                .unwrap(),
            &log,
        );
        let errors = log.errors();
        assert!(all.starts_with(&intact) && errors.len() == 1, "{errors:?}");
        assert_eq!(errors[0].path(), Some(&*folder.path().join("main_0")));
        counts.push(intact.len());
    }
    assert!(counts.is_sorted_by(|a, b| a < b), "{counts:?}");
}

#[test]
#[ignore = "needs Babeltrace 2.1 in BABELTRACE, and a folder of traces in CTF_TRACES"]
fn more_traces_give_what_babeltrace_gives() {
    let [program, root] = ["BABELTRACE", "CTF_TRACES"].map(|name| std::env::var_os(name).unwrap());
    let entries = |folder: &Path| {
        std::fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path())
    };
    let root = Path::new(&root);
    for folder in entries(root)
        .chain(entries(&root.join("public")))
        .filter(|path| path.is_dir() && !path.ends_with("public"))
    {
        println!("{}", folder.display());
        let output = std::process::Command::new(&program)
            .args(["--clock-cycles", "--no-delta"])
            .arg(&folder)
            .output()
            .unwrap();
        assert!(output.status.success());
        let (trace, lines) = (
            Trace::open(&folder).unwrap(),
            babeltrace::lines(&lossy(&output.stdout)),
        );
        assert_same_events(&trace, &lines);
        if folder.to_string_lossy().ends_with("-sched") {
            assert_same_analyses(&trace, &lines);
        }

        let warnings = lossy(&output.stderr);
        let count = |text: &str| text.split_once(" event")?.0.parse::<u64>().ok();
        let mut expected = Vec::from_iter(warnings.split("Tracer discarded ").filter_map(count));
        let mut events = trace.events();
        let mut found = Vec::new();
        while let Some(event) = events.next_ref().unwrap() {
            found.extend(event.losses().iter().filter_map(|loss| loss.count()));
        }
        found.extend(
            events
                .trailing_losses()
                .iter()
                .filter_map(|loss| loss.count()),
        );
        expected.sort();
        found.sort();
        assert_eq!(found, expected);
    }
}

#[test]
fn zeroes_in_a_packet_and_a_file_that_is_shorter_than_its_index_are_damage() {
    let (source, folder) = (
        path("ctf/lttng-2.13-sched/kernel"),
        tempfile::tempdir().unwrap(),
    );
    let write = |name: &str, bytes: &[u8]| std::fs::write(folder.path().join(name), bytes).unwrap();
    let error = || {
        Trace::open(folder.path())
            .unwrap()
            .events()
            .find_map(Result::err)
            .unwrap()
            .to_string()
    };
    write("metadata", &std::fs::read(source.join("metadata")).unwrap());
    let mut bytes = std::fs::read(source.join("main_0")).unwrap();
    bytes[1127..1427].fill(0);
    write("main_0", &bytes);
    assert!(error().contains("far beyond the end of its packet"));

    write("main_0", &[]);
    std::fs::create_dir(folder.path().join("index")).unwrap();
    let header = [0xc1f1_dcc1u32, 1, 1, 16].map(u32::to_be_bytes).concat();
    write(
        "index/main_0.idx",
        &[header, [0u64, 8 * 4096].map(u64::to_be_bytes).concat()].concat(),
    );
    assert!(error().contains("main_0: offset 0: the file lacks packets"));
}

#[cfg(feature = "export")]
#[test]
fn its_ftrace_text_reads_back() {
    let (trace, lines) = recording("lttng-2.13-sched");
    let mut text = Vec::new();
    tracedat::Export::events(tracedat::ExportFormat::Ftrace, &trace)
        .write_to(&mut text)
        .unwrap();
    let copy = Trace::from_bytes(text).unwrap();
    assert_eq!(
        (copy.skipped_lines(), copy.events().count()),
        (None, lines.len())
    );
}
