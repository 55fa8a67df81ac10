//! The files that `DatWriter` writes, against what the tests' own writer put into their originals.

use proptest::prelude::*;
use tracedat::{Compression, DamageLog, DatWriter, ErrorKind, OpenOptions, Report, Scan, Trace};

use crate::support::*;

fn layouts() -> [DatWriter; 4] {
    let writer = DatWriter::new();
    [
        writer,
        writer.file_version(6),
        writer.compression(None),
        writer.compression(Some(Compression::Zlib)),
    ]
}

fn copy(writer: DatWriter, scan: &Scan<'_>) -> Trace {
    let mut bytes = Vec::new();
    writer.write_to(scan, &mut bytes).unwrap();
    Trace::from_bytes(bytes).unwrap()
}

fn exact_report(scan: &Scan<'_>) -> String {
    report(Report::new().nanoseconds(true), scan)
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn events_and_gaps_survive(file in files(&[4096, 8192], &[0, 1 << 40]), layout in 0..4usize) {
        let copy = copy(layouts()[layout], &open(&file).scan());
        let expected: Vec<_> = written(&file).into_iter().map(|(seen, _)| seen).collect();
        prop_assert_eq!(all_seen(&copy.scan()), expected);
        prop_assert_eq!(all_gaps(&copy.scan()), written_gaps(&file));
    }
}

#[test]
fn a_copy_has_its_originals_report() {
    for name in [
        "sched",
        "s390x-6.1-sched",
        "instances",
        "lost",
        "dropped",
        "date",
        "tsc2nsec",
        "printk",
        "probes",
        "one-cpu",
        "empty",
    ] {
        let trace = recorded(name);
        let expected = exact_report(&trace.scan());
        for writer in &layouts()[..2] {
            assert!(
                exact_report(&copy(*writer, &trace.scan()).scan()) == expected,
                "{name}"
            );
        }
    }
}

#[test]
fn a_piece_keeps_only_the_formats_that_it_needs() {
    let trace = recorded("sched");
    let piece = trace
        .scan()
        .time_range(8_100_000_000..8_200_000_000)
        .select("sched_switch")
        .unwrap();
    let small = copy(DatWriter::new(), &piece);
    let stacks = |scan: Scan<'_>| {
        Vec::from_iter(
            scan.call_chains()
                .events()
                .map(|event| addresses(&event.unwrap())),
        )
    };
    assert_eq!(all_seen(&small.scan().call_chains()), all_seen(&piece));
    assert_eq!(stacks(small.scan()), stacks(piece.clone()));
    assert!(small.format("sched_waking").is_err());
    let whole = copy(DatWriter::new().all_metadata(true), &piece);
    assert_eq!(whole.formats().len(), trace.formats().len());
}

#[test]
fn a_cut_file_is_repaired() {
    let bytes = std::fs::read(path("lost.dat")).unwrap();
    let cut = OpenOptions::new()
        .salvage(true)
        .open_bytes(&bytes[..bytes.len() - 3000])
        .unwrap();
    let damage = DamageLog::new();
    let intact = cut.scan().skip_damage(&damage);
    let repaired = all_seen(&copy(DatWriter::new(), &intact).scan());
    assert!(damage.count() > 0 && repaired.len() > 100);
    assert_eq!(repaired, all_seen(&intact));
}

#[cfg(feature = "perf")]
#[test]
fn the_tracepoints_of_a_perf_data_keep_their_times_messages_and_stacks() {
    let symbols = std::fs::read(path("perf/x86_64-7.2-stacks.kallsyms")).unwrap();
    let trace = OpenOptions::new()
        .kallsyms(symbols)
        .open(path("perf/x86_64-7.2-stacks.data.zst"))
        .unwrap();
    let facts = |trace: &Trace| -> Vec<_> {
        let events = trace.scan().call_chains().events().map(Result::unwrap);
        let fact = |event: tracedat::Event<'_>| {
            // A frame at address 0 is the end of a stack record.
            let frames = Vec::from_iter(
                addresses(&event)
                    .into_iter()
                    .take_while(|&address| address != 0),
            );
            let innermost = event.frames().next().map(|frame| frame.to_string());
            (
                event.timestamp(),
                event.cpu(),
                event.int("common_pid").unwrap(),
                event.message().to_string(),
                frames,
                innermost,
            )
        };
        events.map(fact).collect()
    };
    let (original, copied) = (facts(&trace), facts(&copy(DatWriter::new(), &trace.scan())));
    assert_eq!(original.iter().zip(&copied).find(|(a, b)| a != b), None);
    assert!(original.len() == copied.len() && !original[0].4.is_empty());
}

#[test]
fn what_cannot_be_written_faithfully_is_refused() {
    let text = Trace::open(path("legacy.txt")).unwrap();
    let error = DatWriter::new().write_to(&text, Vec::new()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    let writer = DatWriter::new()
        .file_version(6)
        .compression(Some(Compression::Zlib));
    assert!(writer.write_to(&recorded("sched"), Vec::new()).is_err());
}

#[test]
fn the_page_size_of_a_buffer_without_data_does_not_count() {
    use crate::writer::{File, PLAIN, Shape};

    let mut bytes = File::new(
        Shape {
            version: 7,
            ..PLAIN
        },
        Vec::new(),
    )
    .bytes();
    let clock_and_size = [&b"local\0"[..], &(PLAIN.page as u32).to_le_bytes()].concat();
    let start = bytes
        .windows(10)
        .position(|window| window == clock_and_size)
        .unwrap();
    bytes[start + 6..][..4].fill(0);
    let trace = Trace::from_bytes(bytes).unwrap();
    assert_eq!(copy(DatWriter::new(), &trace.scan()).events().count(), 0);
}

#[test]
fn the_copies_that_a_release_wrote_still_open() {
    let original = recorded("lost");
    for name in ["written/0.2.0-v6", "written/0.2.0-v7"] {
        let copy = recorded(name);
        assert_eq!(exact_report(&copy.scan()), exact_report(&original.scan()));
        assert_eq!(all_gaps(&copy.scan()), all_gaps(&original.scan()));
    }
}
