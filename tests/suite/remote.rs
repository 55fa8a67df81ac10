//! Traces in a caller's source of bytes.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use proptest::prelude::*;
use tracedat::{DamageLog, OpenOptions, ReadAt, Trace};

use crate::support::*;
use crate::writer::{Codec, File, PLAIN, Shape, format_text};

#[derive(Default)]
struct Counts {
    reads: AtomicUsize,
    bytes: AtomicUsize,
    /// If it is set, every read fails.
    outage: AtomicUsize,
}

struct Counting(Vec<u8>, Arc<Counts>);

impl ReadAt for Counting {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.len() as u64)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        if self.1.outage.load(Relaxed) > 0 {
            return Err(io::Error::other("the store is down"));
        }
        self.1.reads.fetch_add(1, Relaxed);
        self.1.bytes.fetch_add(buffer.len(), Relaxed);
        buffer.copy_from_slice(&self.0[offset as usize..][..buffer.len()]);
        Ok(())
    }
}

fn remote(bytes: &[u8]) -> (Trace, Arc<Counts>) {
    let counts = Arc::new(Counts::default());
    let source = Counting(bytes.to_vec(), counts.clone());
    (
        OpenOptions::new().open_source(source, "remote").unwrap(),
        counts,
    )
}

/// Two CPUs with an event at each of 200,000 times, which compress about as real ones do.
fn long_file(codec: Codec) -> Vec<u8> {
    let (shape, mut random) = (Shape { codec, ..PLAIN }, Random(1));
    let mut record = |time| {
        shape.record(
            time,
            1,
            7,
            &[random.next().to_le_bytes(), [0; 8], [0; 8]].concat(),
        )
    };
    let cpus = (0..2).map(|_| (0..200_000).map(&mut record).collect());
    File::new(shape, cpus.collect()).bytes()
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn a_source_has_what_was_written(file in files(&[4096, 16384], &[5, 1 << 40])) {
        let trace = remote(&file.bytes()).0;
        prop_assert_eq!(all_seen(&trace.scan()), Vec::from_iter(written(&file).into_iter().map(|it| it.0)));
        prop_assert_eq!(all_gaps(&trace.scan()), written_gaps(&file));
    }
}

#[test]
fn every_kind_of_input_reads_as_from_its_file() {
    for name in [
        "sched.dat",
        "zlib.dat",
        "lost.dat",
        "subbuf.dat",
        "s390x-6.1-sched.dat",
        "sched.kernel.txt.gz",
    ] {
        let (local, remote) = (
            Trace::open(path(name)).unwrap(),
            remote(&std::fs::read(path(name)).unwrap()).0,
        );
        assert!(
            all_seen(&remote.scan()) == all_seen(&local.scan()),
            "{name}"
        );
        assert!(
            all_seen(&remote.scan().reversed()) == all_seen(&local.scan().reversed()),
            "{name}"
        );
    }
}

#[test]
fn a_window_or_a_slice_reads_little_and_all_of_it_in_few_reads() {
    for codec in [Codec::None, Codec::Zstd] {
        let bytes = long_file(codec);
        let (trace, counts) = remote(&bytes);
        assert_eq!(
            trace.scan().time_range(100_000..102_000).events().count(),
            4000
        );
        assert!(counts.bytes.load(Relaxed) < bytes.len() / 4, "{codec:?}");

        let (trace, counts) = remote(&bytes);
        assert_eq!(trace.scan().threads(1).events().count(), 400_000);
        assert!(counts.reads.load(Relaxed) < 100, "{codec:?}");

        let scan = trace.scan().slice_size(1 << 20);
        let slices = scan.slices().unwrap();
        let in_slice = |slice| scan.events_in(slice).unwrap().count();
        assert!(slices.len() > 4);
        assert_eq!(slices.iter().map(in_slice).sum::<usize>(), 400_000);
    }
}

#[test]
fn a_nameless_task_beside_a_window_does_not_make_it_read_from_the_start() {
    // Task 7 names itself in each event. Nothing names task 8, which runs just before the window.
    let record = |time| match time {
        389_999 => PLAIN.record(time, 1, 8, &[]),
        _ => PLAIN.record(time, 3, 7, b"\x07\0\0\0worker\0\0\0\0\0\0\0\0\0\0"),
    };
    let mut file = File::new(PLAIN, vec![(0..400_000).map(record).collect()]);
    let fields = [("pid_t pid", 8, 4, true), ("char comm[16]", 12, 16, false)];
    let naming = format_text("sched_stat_runtime", 3, &fields, "\"hello\"");
    file.formats.push(("sched".into(), naming));
    let bytes = file.bytes();

    let (trace, counts) = remote(&bytes);
    let scan = trace.scan().learn_task_names().time_range(390_000..390_002);
    let names = scan
        .events()
        .map(|event| event.unwrap().task_name().to_string());
    assert_eq!(Vec::from_iter(names), ["worker", "worker"]);
    assert!(counts.bytes.load(Relaxed) < bytes.len() / 2);
}

#[test]
fn damage_and_failed_reads_are_told() {
    for codec in [Codec::None, Codec::Zstd] {
        let mut bytes = long_file(codec);
        let (trace, counts) = remote(&bytes);
        counts.outage.store(1, Relaxed);
        let message = trace.events().find_map(Result::err).unwrap().to_string();
        assert!(
            message.contains("remote") && message.contains("the store is down"),
            "{message}"
        );

        let middle = bytes.len() / 3;
        bytes[middle..middle + 40_000].fill(0xee);
        let (trace, log) = (remote(&bytes).0, DamageLog::new());
        let count = trace.scan().skip_damage(&log).events().count();
        assert!(
            log.count() > 0 && (390_000..400_000).contains(&count),
            "{count}"
        );
    }
}

#[test]
fn no_scan_succeeds_after_a_read_has_failed_unseen() {
    let (trace, counts) = remote(&long_file(PLAIN.codec));
    counts.outage.store(1, Relaxed);
    _ = trace.span();
    counts.outage.store(0, Relaxed);
    let error = trace.events().find_map(Result::err).unwrap();
    assert!(!error.is_damage());
    assert!(error.to_string().contains("the store is down"), "{error}");
}
