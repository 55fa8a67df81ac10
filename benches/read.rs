//! `cargo bench`: events and bytes per second for each stage of reading.
//!
//! The traces are built from `testdata/sched.dat`. Set `TRACEDAT_BENCH_FILE` to add one of your own.

#[path = "../tests/suite/writer.rs"]
mod writer;

use std::hint::black_box;
use std::ops::Bound;
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use tracedat::{Event, Filter, Handlers, InterruptTimes, Report, Scan, Synthetic, Timeline, Trace};
use writer::{Codec, File, Framing, PLAIN, Record, Shape};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/sched.dat");
const EVENTS: usize = 600_000;

/// The recording's two CPUs again and again, each pair of copies a little later than the one before.
fn enlarged(cpus: usize, codec: Codec) -> Trace {
    let source = Trace::open(SOURCE).unwrap();
    let period = source.span().map_or(0, |span| span.end() - span.start()) + 1000;
    let stream = |cpu: usize| {
        let events: Vec<_> = source
            .scan()
            .cpus([cpu as u32 % 2])
            .events()
            .map(Result::unwrap)
            .collect();
        let record = |index: usize| {
            let (event, shift) = (
                &events[index % events.len()],
                (index / events.len()) as u64 * period + (cpu / 2) as u64 * 7919,
            );
            Record {
                time: event.timestamp() + shift,
                payload: event.payload().to_vec(),
                framing: Framing::Usual,
            }
        };
        (0..events.len() * (EVENTS / cpus / 2400).max(1))
            .map(record)
            .collect()
    };
    let mut file = File::new(Shape { codec, ..PLAIN }, (0..cpus).map(stream).collect());
    file.formats = source
        .formats()
        .iter()
        .map(|format| {
            (
                format.system().into(),
                String::from_utf8_lossy(format.text()).into(),
            )
        })
        .collect();
    file.symbols = source
        .symbols()
        .iter()
        .map(|symbol| format!("{:x} T {}\n", symbol.address(), symbol.name()))
        .collect();
    file.tasks = (1..1000)
        .filter_map(|pid| Some(format!("{pid} {}\n", source.task_name(pid)?)))
        .collect();
    Trace::from_bytes(file.bytes()).unwrap()
}

/// Rates count all the events of `trace`, and the bytes of their payloads.
fn measure<T>(
    criterion: &mut Criterion,
    group: &str,
    name: &str,
    trace: &Trace,
    mut job: impl FnMut() -> T,
) {
    let sizes = trace
        .events()
        .map(|event| event.unwrap().payload().len() as u64);
    let (elements, bytes) = sizes.fold((0, 0), |(count, bytes), size| (count + 1, bytes + size));
    let mut group = criterion.benchmark_group(group);
    group
        .throughput(Throughput::ElementsAndBytes { elements, bytes })
        .bench_function(name, |bencher| bencher.iter(&mut job));
}

fn lend(scan: &Scan<'_>, mut read: impl FnMut(&Event<'_>) -> u64) -> u64 {
    let (mut events, mut sum) = (scan.events(), 0u64);
    while let Some(event) = events.next_ref().unwrap() {
        sum = sum.wrapping_add(read(event));
    }
    sum
}

fn digest(event: &Event<'_>) -> u64 {
    event.timestamp() ^ event.pid() as u64
}

fn both_calls(criterion: &mut Criterion, group: &str, trace: &Trace) {
    measure(criterion, group, "lending", trace, || {
        lend(&trace.scan(), digest)
    });
    measure(criterion, group, "iterator", trace, || {
        trace
            .events()
            .map(|event| digest(&event.unwrap()))
            .fold(0, u64::wrapping_add)
    });
}

fn reading(criterion: &mut Criterion) {
    let many_formats = SOURCE.replace("sched.dat", "markers.dat");
    let size = std::fs::metadata(&many_formats).unwrap().len();
    let formats = Trace::open(&many_formats).unwrap().formats().len() as u64;
    let mut group = criterion.benchmark_group("open");
    group.throughput(Throughput::ElementsAndBytes {
        elements: formats,
        bytes: size,
    });
    group.bench_function("formats", |bencher| {
        bencher.iter(|| Trace::open(&many_formats).unwrap())
    });
    group.finish();

    // With nothing selected, pages are decoded and no event reaches the merge.
    let trace = enlarged(1, Codec::None);
    measure(criterion, "pages", "decoding", &trace, || {
        lend(&trace.scan().formats([]), digest)
    });
    for cpus in [1, 8, 128] {
        both_calls(
            criterion,
            &format!("merge of {cpus}"),
            &enlarged(cpus, Codec::None),
        );
    }
    for (name, codec) in [("zlib", Codec::Zlib), ("zstd", Codec::Zstd)] {
        let trace = enlarged(8, codec);
        both_calls(criterion, name, &trace);
        measure(criterion, name, "two threads", &trace, || {
            lend(&trace.scan().threads(2), digest)
        });
    }
    if let Some(path) = std::env::var_os("TRACEDAT_BENCH_FILE") {
        let trace = Trace::open(&path).unwrap();
        measure(criterion, "your file", "open", &trace, || {
            Trace::open(&path).unwrap()
        });
        both_calls(criterion, "your file", &trace);
        measure(criterion, "your file", "report", &trace, || {
            Report::new().write_to(&trace, std::io::sink()).unwrap()
        });
    }
}

fn using(criterion: &mut Criterion) {
    let trace = enlarged(8, Codec::None);
    let (all, switch) = (trace.scan(), trace.format("sched_switch").unwrap());
    let (switches, next_pid) = (
        trace.scan().formats([switch]),
        switch.field("next_pid").unwrap(),
    );
    measure(criterion, "fields", "by handle", &trace, || {
        lend(&switches, |event| event.uint(next_pid).unwrap())
    });
    measure(criterion, "fields", "by name", &trace, || {
        lend(&switches, |event| event.uint("next_pid").unwrap())
    });
    measure(criterion, "fields", "all values", &trace, || {
        lend(&all, |event| event.fields().map(black_box).count() as u64)
    });

    let mut text = Vec::new();
    let mut render = |event: &Event<'_>| {
        text.clear();
        event.write_message(&mut text);
        text.len() as u64
    };
    measure(criterion, "render", "messages", &trace, || {
        lend(&all, &mut render)
    });
    measure(criterion, "render", "report", &trace, || {
        Report::new().write_to(&all, std::io::sink()).unwrap()
    });
}

/// Each job beside a plain scan of the same trace.
fn asking(criterion: &mut Criterion) {
    let trace = enlarged(8, Codec::None);
    let mut ask = |name, job: &dyn Fn() -> u64| measure(criterion, "questions", name, &trace, job);
    ask("plain scan", &|| lend(&trace.scan(), digest));
    let filter = Filter::new(
        &trace,
        r#"sched_switch: next_pid == 0 && prev_comm ~ "hack*""#,
    )
    .unwrap();
    ask("filter", &|| lend(&trace.scan().filter(&filter), digest));
    let sql = "SELECT start.pid, start.target_cpu AS cpu, start.prio, end.prev_prio, (end.TIMESTAMP - start.TIMESTAMP) AS delta
               FROM sched_waking AS start JOIN sched_switch AS end ON start.pid = end.next_pid";
    let wakeup = Synthetic::from_sql(&trace, "wakeup", sql).unwrap();
    ask("join", &|| lend(&wakeup.scan(&trace), digest));
    ask("one rare handler", &|| {
        let mut count = 0;
        let handlers = Handlers::<u64>::new().on("irq_handler_entry", |count, _| {
            *count += 1;
            Ok(())
        });
        handlers.run(&trace, &mut count).map(|()| count).unwrap()
    });
    ask("timeline", &|| {
        Timeline::new(&trace).summarize().unwrap().len() as u64
    });
    ask("softirqs", &|| {
        InterruptTimes::of(&trace)
            .unwrap()
            .all_softirqs()
            .unmatched()
    });
}

/// The file of `TRACEDAT_BENCH_FILE`, or else one that is built here.
fn own_file_or(codec: Codec) -> Trace {
    match std::env::var_os("TRACEDAT_BENCH_FILE") {
        Some(path) => Trace::open(path).unwrap(),
        None => enlarged(8, codec),
    }
}

/// What a viewer does. Times are for one step or one event, but for the whole scans.
fn random_access(criterion: &mut Criterion) {
    let trace = own_file_or(Codec::Zstd);
    let positions: Vec<_> = trace
        .events()
        .step_by(97)
        .map(|event| event.unwrap().position())
        .collect();
    // Far apart, so that the cache seldom has their chunks.
    let mut scattered = (0..).map(|n: usize| positions[n.wrapping_mul(7919) % positions.len()]);
    let mut group = criterion.benchmark_group("random access");
    group.bench_function("event at a position", |bencher| {
        bencher.iter(|| trace.event_at(scattered.next().unwrap()).unwrap())
    });
    for (name, scan) in [
        ("forwards", trace.scan()),
        ("backwards", trace.scan().reversed()),
    ] {
        group.bench_function(format!("a new scan, one step {name}"), |bencher| {
            let mut here = positions[positions.len() / 2];
            bencher.iter(|| {
                let side = if name == "forwards" {
                    (Bound::Excluded(here), Bound::Unbounded)
                } else {
                    (Bound::Unbounded, Bound::Excluded(here))
                };
                let next = scan.clone().position_range(side).events().next();
                here = next.map_or(positions[positions.len() / 2], |event| {
                    event.unwrap().position()
                });
            })
        });
        group.bench_function(format!("all events {name}"), |bencher| {
            bencher.iter(|| lend(&scan, digest))
        });
    }
    let chunks = trace
        .decompressed_size()
        .div_ceil(10 * trace.buffers()[0].page_size() as u64);
    group.throughput(Throughput::Elements(chunks));
    group.bench_function("all chunks", |bencher| {
        bencher.iter(|| lend(&trace.scan().formats([]), digest))
    });
}

fn typed_rows(_criterion: &mut Criterion) {
    #[cfg(feature = "serde")]
    {
        #[derive(serde::Deserialize)]
        struct Switch<'a> {
            common_timestamp: u64,
            prev_comm: &'a str,
            prev_state: i64,
            next_pid: i32,
        }

        let trace = own_file_or(Codec::None);
        let switch = trace.format("sched_switch").unwrap();
        let scan = trace.scan().formats([switch]);
        let [comm, state, pid] =
            ["prev_comm", "prev_state", "next_pid"].map(|name| switch.field(name).unwrap());
        measure(_criterion, "rows", "by handle", &trace, || {
            lend(&scan, |event| {
                let numbers = event.int(state).unwrap() + event.int(pid).unwrap();
                event.timestamp() + event.text(comm).unwrap().len() as u64 + numbers as u64
            })
        });
        measure(_criterion, "rows", "typed", &trace, || {
            let mut rows = tracedat::Rows::new(&scan);
            let mut sum = 0u64;
            while let Some(row) = rows.next_row::<Switch>().unwrap() {
                let numbers = row.prev_state + i64::from(row.next_pid);
                sum = sum.wrapping_add(
                    row.common_timestamp + row.prev_comm.len() as u64 + numbers as u64,
                );
            }
            sum
        });
    }
}

fn tables(_criterion: &mut Criterion) {
    #[cfg(feature = "arrow-60")]
    {
        let trace = own_file_or(Codec::None);
        for (name, has_sequence) in [("with sequence", true), ("without sequence", false)] {
            let export =
                tracedat::Export::events(tracedat::ExportFormat::Arrow, trace.scan().threads(2))
                    .sequence(has_sequence);
            measure(_criterion, "arrow", name, &trace, || {
                export
                    .for_each_batch(|_, batch| {
                        black_box(batch);
                        Ok(())
                    })
                    .unwrap()
            });
        }
    }
}

fn parsing_text(criterion: &mut Criterion) {
    let mut text = Vec::new();
    Report::new()
        .write_to(&enlarged(8, Codec::None), &mut text)
        .unwrap();
    let mut group = criterion.benchmark_group("text");
    group
        .throughput(Throughput::Bytes(text.len() as u64))
        .bench_function("open", |bencher| {
            bencher.iter_batched(
                || text.clone(),
                |text| Trace::from_bytes(text).unwrap(),
                criterion::BatchSize::PerIteration,
            )
        });
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(20).warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(2));
    targets = reading, using, asking, random_access, typed_rows, tables, parsing_text
}
criterion_main!(benches);
