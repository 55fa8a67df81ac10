//! Whatever the test writer writes comes back exactly.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use tracedat::{Report, Scan, Trace};

use crate::support::*;
use crate::writer::{Codec, File, Framing, PLAIN, Shape};

/// The last two make absolute times carry into their top bits, and are as high as those of the clock `tai`.
const STARTS: &[u64] = &[
    0,
    1_000_000_000,
    (3 << 59) - 5000,
    1_798_190_332_814_508_000,
];

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn events_come_back_in_the_order_of_a_stable_sort(file in files(&[256, 4096, 65_536], STARTS)) {
        let trace = open(&file);
        let mut events = trace.events();
        for (expected, framing) in written(&file) {
            let event = events.next_ref().unwrap().unwrap();
            prop_assert_eq!(seen(event), expected);
            let losses: Vec<_> = event.losses().iter().map(|loss| (loss.cpu(), loss.timestamp(), loss.count())).collect();
            match framing {
                Framing::AfterLoss(count) => prop_assert_eq!(losses, [(event.cpu(), event.timestamp(), count.map(u64::from))]),
                _ => prop_assert_eq!(losses, []),
            }
        }
        prop_assert!(events.next().is_none());
        prop_assert!(trace.check_metadata().is_empty());
    }

    #[test]
    fn spans_are_the_first_and_last_times(file in files(&[256, 4096], STARTS)) {
        let trace = open(&file);
        let found: Vec<_> = trace.cpu_spans().iter().map(|span| (span.first(), span.last())).collect();
        let streams = file.buffers.iter().flat_map(|(_, cpus)| cpus);
        let expected: Vec<_> = streams.filter_map(|records| Some((records.first()?.time, records.last()?.time))).collect();
        let common = expected.iter().map(|span| span.0).max().zip(expected.iter().map(|span| span.1).min());
        prop_assert_eq!(found, expected);
        prop_assert_eq!(trace.common_span(), common.filter(|(first, last)| first <= last).map(|(first, last)| first..=last));
    }
}

fn times(file: &File) -> Vec<(u64, u64)> {
    open(file)
        .events()
        .map(Result::unwrap)
        .map(|event| (event.raw_timestamp(), event.timestamp()))
        .collect()
}

fn at_times(shape: Shape, cpus: &[&[u64]]) -> File {
    File::new(
        shape,
        cpus.iter()
            .map(|times| {
                times
                    .iter()
                    .map(|&time| shape.record(time, 1, 1, &[]))
                    .collect()
            })
            .collect(),
    )
}

#[test]
fn corrections_apply_in_a_fixed_order_and_before_the_merge() {
    let mut file = at_times(PLAIN, &[&[1000], &[900]]);
    file.options.push((1, b"0x10\0".to_vec()));
    file.options.push((7, b"-010\0".to_vec()));
    file.options.push((
        14,
        [PLAIN.int(3, 4), PLAIN.int(1, 4), PLAIN.int(999, 8)].concat(),
    ));
    file.shift_times(false, &[vec![[0, -200i64 as u64, 7, 0]]]);
    assert_eq!(
        times(&file),
        [
            (1000, 800 * 3 / 2 + 16_000 - 8),
            (900, 900 * 3 / 2 + 16_000 - 8)
        ]
    );
}

#[test]
fn guest_shifts_step_or_interpolate() {
    let samples = [vec![[200, 30, 1, 0], [100, 10, 1, 0], [300, 1000, 1, 0]]];
    for (interpolate, expected) in [(false, [60, 160, 280, 430]), (true, [51, 170, 765, 2370])] {
        let mut file = at_times(PLAIN, &[&[50, 150, 250, 400]]);
        file.shift_times(interpolate, &samples);
        assert_eq!(
            times(&file).iter().map(|pair| pair.1).collect::<Vec<_>>(),
            expected
        );
        assert_eq!(open(&file).metadata().host_trace_id(), Some(0xbeef));
    }
}

#[test]
fn a_clock_that_steps_back_keeps_its_cpus_order() {
    let raw: Vec<_> = times(&at_times(PLAIN, &[&[10, 50, 20, 60], &[30, 55]]))
        .iter()
        .map(|pair| pair.0)
        .collect();
    assert_eq!(raw, [10, 30, 50, 20, 55, 60]);
}

#[test]
fn options_are_typed_and_bad_ones_kept() {
    let mut file = at_times(
        Shape {
            big_endian: true,
            ..PLAIN
        },
        &[&[1]],
    );
    let int = |value, size| file.shape.int(value, size);
    let guest = [
        b"vm\0".to_vec(),
        int(9, 8),
        int(1, 4),
        int(0, 4),
        int(4242, 4),
    ]
    .concat();
    file.options = vec![
        (13, guest),
        (11, int(0xabcdef, 8)),
        (10, b"2a 1 /bin/my prog\n1000 2000 /lib/a b.so\n\0".to_vec()),
        (24, b"boot:ffffffff81000000\t[kernel]\n\0".to_vec()),
        (12, vec![1, 2, 3]),
        (8, b"some text\0".to_vec()),
        (999, b"new".to_vec()),
    ];
    let trace = open(&file);
    let metadata = trace.metadata();
    let (guest, map) = (&metadata.guests()[0], &metadata.process_maps()[0]);
    assert_eq!(
        (guest.name(), guest.trace_id(), guest.cpu_pids()),
        ("vm", 9, &[(0, 4242)][..])
    );
    assert_eq!(
        (map.pid(), map.name(), map.resolve(0x1fff).unwrap().path()),
        (42, "/bin/my prog", "/lib/a b.so")
    );
    assert_eq!(
        (metadata.trace_id(), metadata.last_boot_info("boot")),
        (Some(0xabcdef), Some("ffffffff81000000\t[kernel]\n"))
    );
    let odd: Vec<_> = metadata
        .options()
        .iter()
        .filter(|option| !option.is_understood())
        .map(|option| (option.id(), option.bytes()))
        .collect();
    assert_eq!(
        odd,
        [(12, &[1, 2, 3][..]), (8, b"some text\0"), (999, b"new")]
    );
    assert_eq!(trace.events().count(), 1);
}

#[test]
fn latency_files_give_their_text() {
    for (version, codec) in [(6, Codec::None), (7, Codec::None), (7, Codec::Zstd)] {
        let file = File {
            latency_text: Some("# tracer: irqsoff\n".into()),
            ..File::new(
                Shape {
                    version,
                    codec,
                    ..PLAIN
                },
                vec![vec![]],
            )
        };
        assert_eq!(
            report(Report::new(), &open(&file).scan()),
            "cpus=1\n# tracer: irqsoff\n\n"
        );
    }
}

#[test]
fn the_entry_word_of_ancient_kernels_is_read() {
    let mut bytes = at_times(
        Shape {
            version: 6,
            ..PLAIN
        },
        &[&[100]],
    )
    .bytes();
    let size = u64::from_le_bytes(bytes[30..38].try_into().unwrap()) as usize;
    bytes.splice(30..38 + size, [0; 8]);
    bytes.splice(4096 - size.., vec![0; size + 4096]);
    let words: [u32; 12] = [
        100,
        0,
        32,
        0,
        5 << 5 | 2 << 2 | 3,
        1,
        7,
        1 << 5 | 1,
        2,
        2 << 2 | 3,
        2,
        8,
    ];
    bytes.splice(
        4096..4096 + 48,
        words.iter().flat_map(|word| word.to_le_bytes()),
    );
    let trace = Trace::from_bytes(bytes).unwrap();
    let events: Vec<_> = trace
        .events()
        .map(Result::unwrap)
        .map(|event| (event.timestamp(), event.name(), event.pid()))
        .collect();
    assert_eq!(events, [(105, "first", 7), (106 + (2 << 27), "second", 8)]);
}

/// Holds the writer, guest shifts and the merge of several files against the program that `TRACE_CMD` names.
#[test]
#[ignore = "needs trace-cmd 3.4"]
fn trace_cmd_reads_the_same_from_the_writers_files() {
    let (directory, mut runner) = (
        tempfile::tempdir().unwrap(),
        proptest::test_runner::TestRunner::new(seeded(1)),
    );
    let mut random = Random(3);
    for round in 0..60 {
        let mut paths = Vec::new();
        for name in ["a.dat", "guest.dat"].iter().take(1 + round % 2) {
            let mut file = files(&[4096, 16_384], &[1_000_000_000])
                .new_tree(&mut runner)
                .unwrap()
                .current();
            // trace-cmd misses some losses, and takes the end-of-page filler for a longer entry.
            let records = file.buffers.iter_mut().flat_map(|(_, cpus)| cpus).flatten();
            records
                .filter(|record| {
                    matches!(record.framing, Framing::AfterLoss(_) | Framing::OnNewPage)
                })
                .for_each(|record| record.framing = Framing::Usual);
            if round % 3 > 0 {
                let mut sample = |n: u64| {
                    [
                        1_000_000_000 + n * 700_000_000,
                        random.below(50_000) as u64,
                        4,
                        2,
                    ]
                };
                let cpus: Vec<Vec<_>> = (0..file.cpu_count())
                    .map(|cpu| (0..=cpu as u64).map(&mut sample).collect())
                    .collect();
                file.shift_times(round % 3 == 1, &cpus);
            }
            paths.push(directory.path().join(name));
            std::fs::write(&paths[paths.len() - 1], file.bytes()).unwrap();
        }
        let mut command =
            std::process::Command::new(std::env::var_os("TRACE_CMD").expect("TRACE_CMD is set"));
        command.args(["report", "-N", "-t"]).args(
            paths
                .iter()
                .flat_map(|path| ["-i".as_ref(), path.as_os_str()]),
        );
        let traces: Vec<_> = paths
            .iter()
            .map(|path| Trace::open(path).unwrap())
            .collect();
        let (ours, theirs) = (
            report(Report::new().nanoseconds(true), &Scan::across(&traces)),
            lossy(&command.output().unwrap().stdout),
        );
        assert_eq!(
            ours.lines()
                .zip(theirs.lines())
                .find(|(ours, theirs)| ours != theirs),
            None,
            "round {round}"
        );
        assert_eq!(ours.len(), theirs.len(), "round {round}");
    }
}
