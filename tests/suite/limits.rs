//! Limits sit above real files, and meeting one is never damage.

use std::io::{self, Read, Write};

use tracedat::{DamageLog, ErrorKind, Limits, OpenOptions, Report, Trace};

use crate::support::*;
use crate::writer::{Codec, File, Framing, PLAIN, Record, Shape};

const ZSTD: Shape = Shape {
    codec: Codec::Zstd,
    ..PLAIN
};

/// Each CPU has `pages` pages with one event each, which compress very well.
fn sparse(page: usize, cpus: usize, pages: u64) -> File {
    let shape = Shape { page, ..ZSTD };
    let record = |time| Record {
        framing: Framing::OnNewPage,
        ..shape.record(time, 1, 7, &[])
    };
    File::new(shape, vec![(1..=pages).map(record).collect(); cpus])
}

fn open_with(limits: Limits, bytes: &[u8]) -> tracedat::Result<Trace> {
    OpenOptions::new().limits(limits).open_bytes(bytes)
}

#[test]
fn a_file_that_compresses_very_well_is_read_whole() {
    // It decompresses to 200 MiB, and holds large pages of many CPUs at once.
    let bytes = sparse(1 << 20, 20, 10).bytes();
    let trace = Trace::from_bytes(&bytes[..]).unwrap();
    assert_eq!(trace.decompressed_size(), 200 << 20);
    assert_eq!(all_seen(&trace.scan()).len(), 200);

    // Only one chunk's worth is held, so it is the sum over time that meets this limit.
    let trace = open_with(Limits::default().max_expansion(4), &bytes).unwrap();
    let log = DamageLog::new();
    let error = trace.scan().skip_damage(&log).survey().unwrap_err();
    assert_eq!((error.kind(), log.count()), (ErrorKind::Limit, 0));
    assert!(
        error.to_string().contains("Limits::max_expansion"),
        "{error}"
    );
}

#[test]
fn a_size_beyond_a_limit_is_damage_only_if_it_is_false() {
    let mut file = sparse(4096, 1, 10);
    file.symbols = "ffffffff81000000 T start\n".repeat(100);
    let bytes = file.bytes();
    let error = open_with(Limits::default().max_section_size(2000), &bytes).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit);
    let error = open_with(Limits::default().max_formats(1), &bytes).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit);
    let first_error = |trace: Trace| trace.events().find_map(Result::err).unwrap().kind();
    assert_eq!(
        first_error(open_with(Limits::default().max_chunk_size(8192), &bytes).unwrap()),
        ErrorKind::Limit
    );

    let mut false_size = bytes.clone();
    let at = bytes
        .windows(5)
        .rposition(|part| part == [0, 0xa0, 0, 0, 0x28])
        .unwrap();
    false_size[at + 3] = 0x40;
    assert_eq!(
        first_error(Trace::from_bytes(false_size).unwrap()),
        ErrorKind::Damaged
    );
}

#[test]
fn output_is_charged_by_its_real_size() {
    // Each event takes 12 bytes of the file, and about 4,000 of a report.
    let mut file = sample(PLAIN, &[], &format!("\"{}\"", "x".repeat(4000)), &[]);
    file.buffers[0].1[0] = (1..=1000)
        .map(|time| PLAIN.record(time, 1, 7, &[]))
        .collect();
    let write = |factor| {
        let trace = open_with(Limits::default().max_output(factor), &file.bytes()).unwrap();
        let mut text = Vec::new();
        let result = Report::new().write_to(&trace, &mut text);
        (result.map_err(|error| error.kind()), text.len())
    };
    // A small file counts as 2 MiB, and the report has a little less than 4 MiB.
    assert_eq!(write(2).0, Ok(()));
    let (result, size) = write(1);
    assert!(result == Err(ErrorKind::Limit) && size <= 2 << 20);
}

#[test]
fn zstd_may_have_skippable_frames_and_a_long_window() {
    let bytes = std::fs::read(path("lost.dat")).unwrap();
    let mut compressed = Vec::new();
    for half in bytes.chunks(bytes.len() / 2 + 1) {
        compressed.extend([0x50, 0x2a, 0x4d, 0x18, 4, 0, 0, 0, 1, 2, 3, 4]);
        let mut encoder = zstd::Encoder::new(&mut compressed, 1).unwrap();
        encoder.window_log(28).unwrap();
        encoder.write_all(half).unwrap();
        encoder.finish().unwrap();
    }
    let trace = Trace::from_bytes(compressed).unwrap();
    assert_eq!(all_seen(&trace.scan()), all_seen(&recorded("lost").scan()));
}

#[cfg(feature = "xz")]
#[test]
fn xz_is_read() {
    let compressed = liblzma::encode_all(&gunzip("lost.report.txt.gz")[..], 1).unwrap();
    assert_eq!(
        Trace::from_bytes(compressed).unwrap().events().count(),
        recorded("lost").events().count()
    );
}

#[test]
fn an_endless_stream_that_is_no_trace_is_refused() {
    for byte in [0, b'x'] {
        let error = OpenOptions::new()
            .open_reader(io::repeat(byte), "endless")
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
    }
}

#[test]
fn a_failed_read_is_not_damage_even_under_compression() {
    struct Failing;
    impl Read for Failing {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the disk is gone"))
        }
    }
    let compressed = std::fs::read(path("lost.report.txt.gz")).unwrap();
    let stream = compressed[..compressed.len() / 2].chain(Failing);
    let error = OpenOptions::new()
        .open_reader(stream, "failing")
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Io);
}
