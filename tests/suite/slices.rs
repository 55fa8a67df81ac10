//! Any cuts and any number of threads give what one thread gives without a cut.

use std::sync::atomic::{AtomicUsize, Ordering};

use tracedat::{
    Analysis, DamageLog, ErrorKind, Event, Loss, OpenOptions, Question, Report, Result, Scan,
    Selection, Slice, Trace,
};

use crate::support::{Random, gzip, lossy};
use crate::writer::{Codec, File, Framing, PLAIN, Record, Shape, format_text};

const SHAPE: Shape = Shape {
    page: 256,
    codec: Codec::Zlib,
    ..PLAIN
};

/// Each with its system. A field that [`is_text`] has 8 characters, and any other a number of 8 bytes.
const KINDS: [(&str, &str, &[&str]); 26] = [
    (
        "sched",
        "sched_switch",
        &[
            "prev_comm",
            "prev_pid",
            "prev_state",
            "next_comm",
            "next_pid",
        ],
    ),
    ("sched", "sched_waking", &["comm", "pid", "target_cpu"]),
    ("irq", "softirq_raise", &["vec"]),
    ("irq", "softirq_entry", &["vec"]),
    ("irq", "softirq_exit", &["vec"]),
    ("irq", "irq_handler_entry", &["irq", "name"]),
    ("irq", "irq_handler_exit", &["irq"]),
    ("raw_syscalls", "sys_enter", &["id"]),
    ("raw_syscalls", "sys_exit", &["id", "ret"]),
    ("ftrace", "funcgraph_entry", &["func", "depth"]),
    ("ftrace", "funcgraph_exit", &["func", "depth"]),
    ("power", "cpu_idle", &["state", "cpu_id"]),
    ("power", "cpu_frequency", &["state", "cpu_id"]),
    (
        "workqueue",
        "workqueue_execute_start",
        &["work", "function"],
    ),
    ("ftrace", "tracing_mark_write", &["buf"]),
    ("block", "block_rq_insert", REQUEST),
    ("block", "block_rq_issue", REQUEST),
    ("block", "block_rq_requeue", REQUEST),
    ("block", "block_rq_complete", REQUEST),
    ("lock", "contention_begin", &["lock_addr", "flags"]),
    ("lock", "contention_end", &["lock_addr", "ret"]),
    ("syscalls", "sys_enter_futex", &["uaddr", "op"]),
    ("syscalls", "sys_exit_futex", &["ret"]),
    ("kmem", "kmalloc", &["call_site", "ptr", "bytes_alloc"]),
    ("kmem", "kfree", &["ptr"]),
    ("ftrace", "kernel_stack", &["caller"]),
];
const REQUEST: &[&str] = &["dev", "sector", "nr_sector", "rwbs"];
const MARKERS: [&[u8; 8]; 7] = [
    b"B|1|a\0\0\0",
    b"B|1|b\0\0\0",
    b"E|1\0\0\0\0\0",
    b"E|1\0\0\0\0\0",
    b"S|1|a|1\0",
    b"F|1|a|1\0",
    b"C|1|a|2\0",
];
const STACK: usize = KINDS.len() - 1;

fn is_text(field: &str) -> bool {
    field.ends_with("comm") || ["name", "buf", "rwbs"].contains(&field)
}

fn formats() -> Vec<(String, String)> {
    let format = |(id, (system, name, fields)): (u16, (&str, &str, &[&str]))| {
        let declare = |field: &&str| match *field {
            "caller" => "unsigned long caller[1]".to_owned(),
            field if is_text(field) => format!("char {field}[8]"),
            field => format!("long {field}"),
        };
        let declarations = Vec::from_iter(fields.iter().map(declare));
        let places = (8..).step_by(8).zip(&declarations);
        let fields = Vec::from_iter(places.map(|(at, text)| (&text[..], at, 8, true)));
        (
            system.to_owned(),
            format_text(name, id, &fields, "\"hello\""),
        )
    };
    (1..).zip(KINDS).map(format).collect()
}

fn record(kind: usize, time: u64, pid: i32, random: &mut Random) -> Record {
    let value = |field: &&str| match *field {
        "buf" => *random.pick(&MARKERS),
        "rwbs" => [random.pick(b"RRRF"), 0, 0, 0, 0, 0, 0, 0],
        "ptr" => (0x100 * random.below(20) as u64).to_le_bytes(),
        "nr_sector" => random.pick(&[1u64, 1, 2]).to_le_bytes(),
        field if is_text(field) => [b'a' + random.below(3) as u8, 0, 0, 0, 0, 0, 0, 0],
        "caller" | "func" | "function" => (0x1000 * (1 + random.below(40) as u64)).to_le_bytes(),
        "vec" => (random.below(3) as u64).to_le_bytes(),
        "ret" | "state" | "id" => (random.below(4) as i64 - 1).to_le_bytes(),
        field if field.ends_with("pid") => (random.below(7) as u64).to_le_bytes(),
        _ => (random.below(2) as u64).to_le_bytes(),
    };
    let mut body = Vec::from_iter(KINDS[kind].2.iter().flat_map(value));
    if KINDS[kind].1.starts_with("funcgraph") {
        // Few functions, so that exits find their entries.
        body[1] &= 0x10;
    }
    SHAPE.record(time, kind as u16 + 1, pid, &body)
}

/// One CPU's events: some with equal times, stacks, losses and pauses, and perhaps a clock that steps back.
fn stream(
    random: &mut Random,
    first_pid: u8,
    has_whole_switches: bool,
    steps_back: bool,
) -> Vec<Record> {
    let mut records = Vec::new();
    let mut time = 100_000 + random.pick(&[0, 0, 0, 3000]);
    let loss_rate = random.pick(&[usize::MAX, 200, 30]);
    let mut running = 0;
    // Scheduling and markers need more events before there is anything to find.
    let is_frequent = |&kind: &usize| KINDS[kind].0 == "sched" || KINDS[kind].1.contains("mark");
    let frequent = Vec::from_iter((0..STACK).filter(is_frequent)).repeat(2);
    let kinds = Vec::from_iter((0..STACK).chain(frequent));
    for _ in 0..random.pick(&[0, 5, 300, 600, 900]) {
        time += random.pick(&[0, 0, 1, 7, 20, 30]);
        if steps_back && random.below(300) == 0 {
            time -= random.pick(&[1, 50, 2000]);
        }
        let pid = random.below(7) as i32;
        let mut event = record(random.pick(&kinds), time, pid, random);
        if has_whole_switches && event.payload[0] == 1 {
            // Each CPU has tasks of its own, and its switches follow from each other.
            let next = random.pick(&[0, 1 + first_pid, 2 + first_pid]);
            event.payload[16] = std::mem::replace(&mut running, next);
            event.payload[40] = next;
        }
        if random.below(loss_rate) == 0 {
            time += random.pick(&[0, 100, 3000]);
            (event.time, event.framing) = (time, Framing::AfterLoss(random.pick(&[None, Some(3)])));
        } else if records.last().is_some_and(|last: &Record| last.time > time) {
            event.framing = Framing::OnNewPage;
        }
        records.push(event);
        if random.below(4) == 0 {
            time += random.below(3) as u64;
            records.push(record(STACK, time, pid, random));
        }
    }
    records
}

fn trace(random: &mut Random) -> Trace {
    let (steps_back, has_whole_switches) = (random.below(4) == 0, random.below(3) > 0);
    let cpus = |random: &mut Random| {
        Vec::from_iter((0..3).map(|cpu| stream(random, 2 * cpu, has_whole_switches, steps_back)))
    };
    let mut file = File::new(SHAPE, cpus(random));
    file.formats = formats();
    // The other tasks are named by the scheduling events.
    file.tasks = "1 one\n2 two\n".to_owned();
    file.symbols =
        "0000000000001000 T first\n0000000000008000 T second\n0000000000099000 T end\n".to_owned();
    if random.below(3) == 0 {
        file.buffers.push(("other".to_owned(), cpus(random)));
    }
    let intact = file.bytes();
    let mut bytes = intact.clone();
    for _ in 0..random.pick(&[0, 0, 1, 4]) {
        let at = bytes.len() / 4 + random.below(bytes.len() / 2);
        bytes[at] ^= 0x55;
    }
    let open = |bytes| OpenOptions::new().salvage(true).open_bytes(bytes);
    open(bytes).or_else(|_| open(intact)).unwrap()
}

fn traces(random: &mut Random) -> Vec<Trace> {
    (0..random.pick(&[1, 1, 2, 3]))
        .map(|_| trace(random))
        .collect()
}

fn narrowed<'t>(scan: Scan<'t>, random: &mut Random) -> Scan<'t> {
    match random.below(8) {
        0 => scan
            .clone()
            .select("sched_switch: next_pid == 3")
            .unwrap_or(scan),
        1 => scan.cpus([0, 2]),
        2 => scan.pids([0, 3, 4]),
        3 => scan.time_range(102_000..106_000),
        _ => scan,
    }
}

/// All that an event tells.
fn describe(event: &Event<'_>) -> String {
    let gaps = (event.follows_gap(), event.losses_begun(), event.losses());
    format!(
        "{:?} {event} {gaps:?} {:?}",
        event.position(),
        event.call_chain()
    )
}

/// Lists the events, and counts the slices that it has been started for.
#[derive(Default)]
struct List {
    later_slices: AtomicUsize,
    wholes: AtomicUsize,
}

impl<'t> Analysis<'t> for List {
    type State = Vec<String>;
    type Output = Vec<String>;

    fn start(&self, slice: &Slice) -> Vec<String> {
        self.later_slices
            .fetch_add(usize::from(!slice.is_first()), Ordering::Relaxed);
        self.wholes.fetch_add(
            usize::from(slice.is_first() && slice.is_last()),
            Ordering::Relaxed,
        );
        Vec::new()
    }

    fn observe(&self, lines: &mut Vec<String>, event: &Event<'t>) -> Result<()> {
        lines.push(describe(event));
        Ok(())
    }

    fn append(&self, earlier: &mut Vec<String>, later: Vec<String>) -> Result<()> {
        earlier.extend(later);
        Ok(())
    }

    fn finish(&self, mut lines: Vec<String>, losses: &[Loss<'t>]) -> Result<Vec<String>> {
        lines.push(format!("{losses:?}"));
        Ok(lines)
    }
}

fn iterated(scan: &Scan<'_>) -> Result<Vec<String>> {
    let mut events = scan.events();
    let mut lines = Vec::new();
    while let Some(event) = events.next_ref()? {
        lines.push(describe(event));
    }
    lines.push(format!("{:?}", events.trailing_losses()));
    Ok(lines)
}

/// What `job` gives, with the damage that it logs if it passes over that.
fn outcome<T>(scan: &Scan<'_>, skips_damage: bool, job: impl Fn(&Scan<'_>) -> T) -> (T, String) {
    let log = DamageLog::new();
    let result = match skips_damage {
        true => job(&scan.clone().skip_damage(&log)),
        false => job(scan),
    };
    (result, format!("{:?}", log.errors()))
}

/// Calls `check` with the same random scan twice: to be read whole by one thread, and in slices.
fn for_each_case(count: u64, mut check: impl FnMut(u64, &Scan<'_>, &Scan<'_>, bool)) {
    for seed in 0..count {
        let random = &mut Random(seed);
        let traces = traces(random);
        let scan = narrowed(Scan::across(&traces), random);
        let sliced = scan.clone().slice_size(random.pick(&[1, 1, 5000, 20_000]));
        let sliced = sliced.threads(random.pick(&[1, 2, 3, 9]));
        check(
            seed,
            &scan.slice_size(usize::MAX),
            &sliced,
            random.below(4) > 0,
        );
    }
}

#[test]
fn a_fold_sees_what_an_iterator_does() {
    let (mut cut, mut started_again, mut damaged) = (0, 0, 0);
    for_each_case(150, |seed, whole, sliced, skips_damage| {
        for has_chains in [false, true] {
            let list = List::default();
            let text = |result: Result<_>| result.map_err(|error| error.to_string());
            let with_chains = |scan: &Scan<'_>, job: &dyn Fn(&Scan<'_>) -> Result<Vec<String>>| {
                match has_chains {
                    true => text(job(&scan.clone().call_chains().learn_task_names())),
                    false => text(job(scan)),
                }
            };
            let expected = outcome(whole, skips_damage, |scan| with_chains(scan, &iterated));
            let found = outcome(sliced, skips_damage, |scan| {
                with_chains(scan, &|scan| scan.fold(&list))
            });
            assert!(found == expected, "seed {seed}");
            let (later_slices, wholes) = (list.later_slices.into_inner(), list.wholes.into_inner());
            cut += usize::from(later_slices >= 3 && wholes == 0);
            started_again += usize::from(later_slices > 0 && wholes > 0);
            damaged += usize::from(expected.1 != "[]");
        }
    });
    // The cases must reach each way through the code.
    assert!(
        cut > 100 && started_again > 5 && damaged > 20,
        "{cut} {started_again} {damaged}"
    );
}

fn arguments(name: &str) -> &'static [&'static [(&'static str, &'static str)]] {
    match name {
        "hist" => &[
            &[
                ("event", "sched_switch"),
                ("by", "prev_pid.execname"),
                ("of", "next_pid"),
            ],
            &[
                ("event", "sys_exit"),
                ("by", "task"),
                ("by", "stack"),
                ("of", "ret"),
            ],
        ],
        "syscalls" => &[&[], &[("sum", "")]],
        "stacks" => &[&[], &[("off_cpu", "")]],
        "sched" => &[&[], &[("every", "1us")]],
        "markers" => &[
            &[],
            &[("each", "")],
            &[("counters", "")],
            &[("by", "process")],
        ],
        "block" | "locks" | "memory" => {
            &[&[], &[("each", "")], &[("by", "stack"), ("every", "1us")]]
        }
        "cpus" => &[&[], &[("by", "task"), ("every", "1us")]],
        _ => &[&[]],
    }
}

fn answer(
    question: &'static Question,
    arguments: &[(&str, &str)],
    scan: Scan<'_>,
) -> Result<tracedat::Table> {
    let request = question.ask(scan, Selection::new());
    let with = arguments.iter();
    with.fold(request, |request, (name, value)| request.with(name, value))
        .table()
}

#[test]
fn every_analysis_is_the_same_in_slices() {
    let mut answered = vec![0; Question::all().len()];
    for_each_case(60, |seed, whole, sliced, skips_damage| {
        for (question, answered) in Question::all().iter().zip(&mut answered) {
            for arguments in arguments(question.name) {
                let ask =
                    |scan: &Scan<'_>| format!("{:?}", answer(question, arguments, scan.clone()));
                let expected = outcome(whole, skips_damage, ask);
                assert_eq!(outcome(sliced, skips_damage, ask), expected, "seed {seed}");
                *answered += usize::from(expected.0.starts_with("Ok"));
            }
        }
        let survey = |scan: &Scan<'_>| format!("{:?}", scan.survey());
        let expected = outcome(whole, skips_damage, survey);
        assert_eq!(
            outcome(sliced, skips_damage, survey),
            expected,
            "seed {seed}"
        );
    });
    assert!(answered.iter().all(|&count| count >= 10), "{answered:?}");
}

#[cfg(feature = "serde")]
#[test]
fn every_analysis_is_the_same_on_workers() {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    /// It makes the traces anew, so nothing but the states is shared.
    struct Cluster {
        seed: u64,
        skips_damage: bool,
        question: &'static Question,
        arguments: &'static [(&'static str, &'static str)],
        states: AtomicUsize,
    }

    impl tracedat::Workers for Cluster {
        fn states(&self, slices: Vec<Slice>) -> Box<dyn Iterator<Item = Result<Vec<u8>>> + '_> {
            let random = &mut Random(self.seed);
            let traces = traces(random);
            let scan = narrowed(Scan::across(&traces), random);
            let analyse = |scan: Scan<'_>| answer(self.question, self.arguments, scan);
            let work = |slice| {
                let job = |scan: &Scan<'_>| scan.clone().state_of(slice, analyse);
                let state = outcome(&scan, self.skips_damage, job).0?;
                self.states
                    .fetch_add(usize::from(!state.is_empty()), Ordering::Relaxed);
                Ok(state)
            };
            Box::new(Vec::from_iter(slices.iter().map(work)).into_iter())
        }
    }

    let mut states = BTreeMap::<_, usize>::new();
    for_each_case(30, |seed, whole, sliced, skips_damage| {
        for name in ["hist", "sched", "spans", "why", "syscalls", "power", "irqs"] {
            let question = Question::named(name).unwrap();
            for arguments in arguments(name) {
                let ask =
                    |scan: &Scan<'_>| format!("{:?}", answer(question, arguments, scan.clone()));
                let cluster = Arc::new(Cluster {
                    seed,
                    skips_damage,
                    question,
                    arguments,
                    states: 0.into(),
                });
                let shared = sliced.clone().workers(cluster.clone());
                assert_eq!(
                    outcome(&shared, skips_damage, ask),
                    outcome(whole, skips_damage, ask),
                    "{name}, seed {seed}"
                );
                *states.entry(name).or_default() += cluster.states.load(Ordering::Relaxed);
            }
        }
    });
    assert_eq!(states.remove("irqs"), Some(0));
    assert!(states.values().all(|&count| count > 20), "{states:?}");
}

fn assert_same_output(cases: u64, write: impl Fn(&Scan<'_>, &mut Vec<u8>) -> Result<()>) {
    let mut written = 0;
    for_each_case(cases, |seed, whole, sliced, skips_damage| {
        let output = |scan: &Scan<'_>| {
            let mut bytes = Vec::new();
            let error = write(scan, &mut bytes).err().map(|error| error.to_string());
            (bytes, error)
        };
        let expected = outcome(whole, skips_damage, output);
        assert!(
            outcome(sliced, skips_damage, output) == expected,
            "seed {seed}"
        );
        written += u64::from(expected.0.1.is_none() && !expected.0.0.is_empty());
    });
    assert!(written > cases / 4, "{written}");
}

#[test]
fn a_report_is_the_same_in_slices() {
    assert_same_output(100, |scan, out| {
        Report::new().time_differences(true).write_to(scan, out)
    });
    assert_same_output(10, |scan, out| {
        Report::new().write_to(scan.clone().reversed(), out)
    });
    assert_same_output(10, |scan, out| {
        Report::new().graph(true).write_to(scan, out)
    });
}

#[cfg(feature = "export")]
mod exports {
    use tracedat::{Export, ExportFormat};

    use super::*;
    use crate::support::files_below;

    #[test]
    fn a_stream_is_the_same_in_slices() {
        use ExportFormat::{Csv, Dat, Ftrace, JsonLines, Perfetto};
        for format in [JsonLines, Ftrace, Perfetto, Dat] {
            assert_same_output(30, |scan, out| Export::events(format, scan).write_to(out));
        }
        assert_same_output(30, |scan, out| {
            let one_kind = scan.clone().formats([scan.format("sched_switch")?]);
            Export::events(Csv, one_kind).messages(true).write_to(out)
        });
    }

    /// The names and the bytes of all files that an export saves.
    fn save(export: Export<'_>, out: &mut Vec<u8>) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let saved = export.save(folder.path().join("out"));
        // The error names the folder, which differs each time.
        saved
            .map_err(|error| tracedat::Error::new(error.kind(), format!("{:?}", error.offset())))?;
        let mut paths = files_below(folder.path());
        paths.sort();
        for path in paths {
            let name = path.strip_prefix(folder.path()).unwrap();
            out.extend(name.as_os_str().as_encoded_bytes());
            out.extend(std::fs::read(&path)?);
        }
        Ok(())
    }

    fn table_formats() -> impl Iterator<Item = ExportFormat> {
        let parquet = cfg!(feature = "parquet").then_some(ExportFormat::Parquet);
        let sqlite = cfg!(feature = "sqlite").then_some(ExportFormat::Sqlite);
        [ExportFormat::Csv].into_iter().chain(parquet).chain(sqlite)
    }

    #[test]
    fn tables_are_the_same_in_slices() {
        for format in table_formats() {
            assert_same_output(20, |scan, out| save(Export::events(format, scan), out));
        }
        assert_same_output(20, |scan, out| {
            save(Export::events(ExportFormat::Csv, scan).sequence(false), out)
        });
    }

    /// So many events fill several row groups, which must end at the same rows.
    #[test]
    fn long_tables_are_the_same_in_slices() {
        let random = &mut Random(1);
        let mut stream = |_| {
            Vec::from_iter((0..60_000).map(|n| record(2 + n as usize % 7 / 6, 10 * n, 1, random)))
        };
        let mut file = File::new(PLAIN, vec![stream(0), stream(1), stream(2)]);
        file.formats = formats();
        let trace = Trace::from_bytes(file.bytes()).unwrap();
        for format in table_formats() {
            let [mut whole, mut sliced] = [Vec::new(), Vec::new()];
            save(Export::events(format, &trace), &mut whole).unwrap();
            let scan = trace.scan().slice_size(100_000).threads(3);
            save(Export::events(format, scan), &mut sliced).unwrap();
            assert!(whole == sliced, "{format:?}");
        }
    }
}

#[test]
fn slices_can_be_read_one_by_one() {
    let (mut cut, mut refused) = (0, 0);
    for_each_case(60, |seed, whole, sliced, _| {
        let positions = |scan: &Scan<'_>| -> Result<Vec<_>> {
            let mut positions = Vec::new();
            for slice in scan.slices()? {
                #[cfg(feature = "serde")]
                let slice = serde_json::from_str(&serde_json::to_string(&slice).unwrap()).unwrap();
                for event in scan.events_in(&slice)? {
                    positions.push(event?.position());
                }
            }
            Ok(positions)
        };
        let expected = outcome(whole, true, |scan| positions(scan).unwrap());
        match outcome(sliced, true, positions) {
            (Ok(found), damage) => {
                assert!((found, damage) == expected, "seed {seed}");
                cut += usize::from(sliced.slices().unwrap().len() > 3);
            }
            (Err(error), _) => {
                assert_eq!(error.kind(), ErrorKind::NotSliceable);
                refused += 1;
            }
        }
    });
    assert!(cut > 20 && refused > 0, "{cut} {refused}");
}

#[test]
fn the_cuts_do_not_depend_on_the_threads() {
    let trace = crate::support::recorded("sched");
    let scan = trace.scan().slice_size(5000);
    let slices = scan.slices().unwrap();
    assert!(slices.len() > 1);
    assert_eq!(scan.clone().threads(5).slices().unwrap(), slices);
    let refusal = scan.cpus([0]).events_in(&slices[0]).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Invalid);
}

/// Some megabytes, in which new kinds of event, keys, instances and titles keep turning up. Returns the
/// number of each event's line too.
fn long_text(random: &mut Random) -> (Vec<u8>, Vec<u64>) {
    let mut lines = vec!["# tracer: nop".to_owned()];
    let (mut time, mut numbers) = (1_000_000, Vec::new());
    for count in 0..60_000 {
        time += random.pick(&[0, 0, 1, 5]);
        let (pid, cpu) = (random.below(50), random.below(4));
        let start = format!(
            "{:>16}-{pid:<7} [{cpu:03}] d..2. {}.{:06}: ",
            "task",
            time / 1_000_000,
            time % 1_000_000
        );
        numbers.push(lines.len() as u64 + 1);
        match random.below(12) {
            _ if count == 25_000 => lines.push(start + "late: a=1 b=2"),
            _ if count == 31_000 => lines.push(start + "plain: n=word"),
            _ if count == 38_000 => lines.push(start + "plain: n=3 more=4"),
            _ if count == 44_000 => {
                lines.extend([start + "plain: n=1", "# tracer: function".into()])
            }
            0 => lines.extend([
                start + "<stack trace>",
                " => inner".into(),
                " => outer".into(),
            ]),
            1 => lines.extend([start + "tracing_mark_write: one", "and another line".into()]),
            2 if count % 9 == 0 => {
                lines.extend([start + "plain: n=1", format!("CPU:{cpu} [LOST 4 EVENTS]")])
            }
            3 if count % 9 == 0 => lines.extend([start + "plain: n=2", "%%% no sense".into()]),
            _ => lines.push(format!(
                "{start}sched_waking: comm=other pid={count} prio=120 target_cpu=001"
            )),
        }
    }
    ((lines.join("\n") + "\n").into_bytes(), numbers)
}

#[test]
fn a_text_is_the_same_on_any_number_of_threads() {
    let (text, line_numbers) = long_text(&mut Random(5));
    assert!(text.len() > 5 << 20);
    let read = |bytes: &[u8], threads| {
        let trace = OpenOptions::new()
            .threads(threads)
            .open_bytes(bytes)
            .unwrap();
        let mut found = Vec::new();
        let mut lines = Vec::from_iter(trace.formats().iter().map(|format| lossy(format.text())));
        for event in trace.events() {
            let event = event.unwrap();
            found.extend(event.line_number());
            // A position has a number that each opening gives anew before its block.
            let described = describe(&event);
            lines.push(described.split_once("block").unwrap().1.to_owned());
        }
        assert_eq!(found, line_numbers);
        (lines, trace.skipped_lines(), trace.inferences().to_vec())
    };
    let expected = read(&text, 1);
    let senseless = lossy(&text).matches("%%%").count() as u64;
    assert_eq!(expected.1.unwrap().0, senseless);
    assert!(read(&text, 2) == expected);
    assert!(read(&gzip(&text), 5) == expected);
}
