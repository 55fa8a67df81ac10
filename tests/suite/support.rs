//! What several test modules share.

use std::io::Read;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tracedat::{Event, Loss, Report, Scan, Trace};

use crate::writer::{Codec, File, Framing, Record, Shape, format_text};

pub fn path(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "testdata", name]
        .iter()
        .collect()
}

pub fn files_below(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    entries
        .flat_map(|path| {
            if path.is_dir() {
                files_below(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

pub fn recorded(name: &str) -> Trace {
    Trace::open(path(&format!("{name}.dat"))).unwrap()
}

pub fn gunzip(name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(std::fs::File::open(path(name)).unwrap())
        .read_to_end(&mut bytes)
        .unwrap();
    bytes
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut compressed = Vec::new();
    flate2::read::GzEncoder::new(bytes, flate2::Compression::fast())
        .read_to_end(&mut compressed)
        .unwrap();
    compressed
}

pub fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn report(report: Report, scan: &Scan<'_>) -> String {
    let mut text = Vec::new();
    report.write_to(scan, &mut text).unwrap();
    lossy(&text)
}

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(0x7ace),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// A small seeded generator, for tests that need no shrinking.
pub struct Random(pub u64);

impl Random {
    pub fn next(&mut self) -> u64 {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (self.0 ^ self.0 >> 29)
            .wrapping_mul(0xbf58_476d_1ce4_e5b9)
            .rotate_left(27)
    }

    pub fn below(&mut self, end: usize) -> usize {
        (self.next() % end as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }
}

/// Time, buffer, CPU and payload.
pub type Seen = (u64, String, u32, Vec<u8>);

pub fn seen(event: &Event<'_>) -> Seen {
    (
        event.timestamp(),
        event.buffer().name().to_owned(),
        event.cpu(),
        event.payload().to_vec(),
    )
}

pub fn all_seen(scan: &Scan<'_>) -> Vec<Seen> {
    scan.events().map(|event| seen(&event.unwrap())).collect()
}

/// What was written, in the order of a stable sort.
pub fn written(file: &File) -> Vec<(Seen, Framing)> {
    let mut all = Vec::new();
    for (name, cpus) in &file.buffers {
        for (cpu, records) in cpus.iter().enumerate() {
            all.extend(records.iter().map(|record| {
                (
                    (
                        record.time,
                        name.clone(),
                        cpu as u32,
                        record.payload.clone(),
                    ),
                    record.framing,
                )
            }));
        }
    }
    all.sort_by_key(|(seen, _)| seen.0);
    all
}

pub fn shapes(pages: &'static [usize]) -> impl Strategy<Value = Shape> {
    let kinds = prop::sample::select(&[
        (6, Codec::None),
        (7, Codec::None),
        (7, Codec::Zlib),
        (7, Codec::Zstd),
    ]);
    let parts = (
        kinds,
        any::<bool>(),
        prop::sample::select(&[4, 8]),
        prop::sample::select(pages),
    );
    parts.prop_map(|((version, codec), big_endian, long, page)| Shape {
        version,
        big_endian,
        long,
        page,
        codec,
    })
}

pub fn random_records(
    shape: Shape,
    random: &mut Random,
    mut time: u64,
    count: usize,
    steps: &[u64],
) -> Vec<Record> {
    let records = (0..count).map(|_| {
        time += random.pick(steps);
        let body: Vec<_> = (0..random.pick(&[0, 4, 12, 40, 104, 108, 150]))
            .map(|_| random.below(4) as u8)
            .collect();
        let framing = match random.below(40) {
            0 => Framing::LengthWord,
            1 => Framing::AfterAbsoluteTime,
            2 => Framing::AfterDiscarded,
            3 => Framing::OnNewPage,
            4 => Framing::AfterLoss(random.pick(&[None, Some(5), Some(u32::MAX)])),
            _ => Framing::Usual,
        };
        Record {
            framing,
            ..shape.record(
                time,
                random.pick(&[1, 2]),
                random.pick(&[0, 1, 2, 77]),
                &body,
            )
        }
    });
    records.collect()
}

/// Files with ties, long pauses, empty CPUs and instances, whose times start at one of `starts`.
pub fn files(pages: &'static [usize], starts: &'static [u64]) -> impl Strategy<Value = File> {
    (shapes(pages), prop::sample::select(starts), any::<u64>()).prop_map(|(shape, start, seed)| {
        let mut random = Random(seed);
        let buffer = |name: &str, random: &mut Random| {
            let cpus = (0..1 + random.below(5)).map(|_| {
                let count = random.pick(&[0, 1, 30, 300]);
                random_records(
                    shape,
                    random,
                    start,
                    count,
                    &[0, 0, 1, 1, 3, 20, 20, 20, 1000, 1 << 27],
                )
            });
            (name.to_owned(), cpus.collect())
        };
        let names = &["", "zeta", "alpha"][..random.pick(&[1, 1, 3])];
        File {
            buffers: names.iter().map(|name| buffer(name, &mut random)).collect(),
            ..File::new(shape, Vec::new())
        }
    })
}

/// A file with one event `test/sample`, whose body starts at offset 8.
pub fn sample(
    shape: Shape,
    fields: &[(&str, usize, usize, bool)],
    print_fmt: &str,
    body: &[u8],
) -> File {
    let formats = vec![(
        "test".to_owned(),
        format_text("sample", 1, fields, print_fmt),
    )];
    File {
        formats,
        ..File::new(shape, vec![vec![shape.record(5, 1, 42, body)]])
    }
}

pub fn open(file: &File) -> Trace {
    Trace::from_bytes(file.bytes()).unwrap()
}

pub fn first(trace: &Trace) -> Event<'_> {
    trace.events().next().unwrap().unwrap()
}

/// A gap as it was written: its buffer and CPU, and the times of the events around it.
pub type WrittenGap = (String, u32, Option<u64>, Option<u64>);

pub fn written_gaps(file: &File) -> Vec<WrittenGap> {
    let mut gaps = Vec::new();
    for (name, cpus) in &file.buffers {
        for (cpu, records) in (0..).zip(cpus) {
            let mut previous = None;
            for record in records {
                if matches!(record.framing, Framing::AfterLoss(_)) {
                    gaps.push((name.clone(), cpu, previous, Some(record.time)));
                }
                previous = Some(record.time);
            }
        }
    }
    gaps.sort();
    gaps
}

pub fn gap_of(loss: &Loss<'_>) -> WrittenGap {
    (
        loss.buffer().name().to_owned(),
        loss.cpu(),
        loss.start(),
        loss.end(),
    )
}

/// Every gap that a scan tells of, sorted.
pub fn all_gaps(scan: &Scan<'_>) -> Vec<WrittenGap> {
    let mut gaps = Vec::new();
    let mut events = scan.events();
    while let Some(event) = events.next_ref().unwrap() {
        gaps.extend(event.losses().iter().map(gap_of));
    }
    gaps.extend(events.trailing_losses().iter().map(gap_of));
    gaps.sort();
    gaps
}

/// Makes the format with id 2 the kernel's stack record, whose frames are the rest of its payload.
pub fn with_stacks(mut file: File) -> File {
    let size = file.shape.long;
    let fields = [("unsigned long caller[1]", 8, size, false)];
    file.formats[1] = (
        "ftrace".into(),
        format_text("kernel_stack", 2, &fields, "\"\""),
    );
    file
}

pub fn addresses(event: &Event<'_>) -> Vec<u64> {
    event.frames().filter_map(|frame| frame.address()).collect()
}
