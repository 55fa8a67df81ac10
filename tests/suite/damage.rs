//! Cut, corrupted and hostile files.

use tracedat::{DamageLog, ErrorKind, Limits, OpenOptions, Report, Trace};

use crate::support::*;
use crate::writer::{Codec, File, PLAIN, Record, Shape};

const KINDS: [(u8, Codec); 4] = [
    (6, Codec::None),
    (7, Codec::None),
    (7, Codec::Zlib),
    (7, Codec::Zstd),
];

fn small_file(version: u8, codec: Codec, count: usize) -> File {
    let shape = Shape {
        version,
        codec,
        page: 256,
        ..PLAIN
    };
    let cpus = (0..3)
        .map(|cpu| random_records(shape, &mut Random(cpu), 1000, count, &[1, 50]))
        .collect();
    File {
        tasks: "1 init\n".into(),
        symbols: "ffffffff81000000 T _text\n".into(),
        ..File::new(shape, cpus)
    }
}

fn salvage(bytes: &[u8]) -> tracedat::Result<Trace> {
    OpenOptions::new().salvage(true).open_bytes(bytes)
}

fn saved(trace: &Trace) -> (Vec<Seen>, Vec<tracedat::Error>) {
    let log = DamageLog::new();
    (all_seen(&trace.scan().skip_damage(&log)), log.errors())
}

fn position(bytes: &[u8], needle: &[u8]) -> usize {
    bytes
        .windows(needle.len())
        .position(|window| window == needle)
        .unwrap()
}

#[test]
fn every_cut_is_reported_and_leaves_a_prefix_of_each_cpu() {
    for (version, codec) in KINDS {
        let bytes = small_file(version, codec, 32).bytes();
        let whole = all_seen(&Trace::from_bytes(&bytes[..]).unwrap().scan());
        let mut most = 0;
        for length in 0..bytes.len() {
            let (events, errors) = salvage(&bytes[..length])
                .map_or_else(|error| (Vec::new(), vec![error]), |trace| saved(&trace));
            assert!(
                !errors.is_empty(),
                "version {version}, {codec:?}: a cut at {length} passes for the end"
            );
            assert!(
                events.is_sorted_by_key(|seen| seen.0) && events.len() >= most,
                "version {version}, {codec:?}, {length}"
            );
            most = events.len();
            for cpu in 0..3 {
                let on_cpu = |seen: &&Seen| seen.2 == cpu;
                assert!(
                    events
                        .iter()
                        .filter(on_cpu)
                        .zip(whole.iter().filter(on_cpu))
                        .all(|(saved, true_one)| saved == true_one)
                );
            }
        }
        assert_eq!(most, whole.len());
    }
}

#[test]
fn a_lost_table_needs_salvage_and_says_so() {
    let bytes = std::fs::read(path("instances.dat")).unwrap();
    let cut = &bytes[..bytes.len() - 200];
    assert!(
        Trace::from_bytes(cut)
            .unwrap_err()
            .to_string()
            .contains("OpenOptions::salvage(true)")
    );
    let trace = salvage(cut).unwrap();
    assert_eq!(saved(&trace).0, all_seen(&recorded("instances").scan()));
    assert!(trace.inferences()[0].contains("CPU numbers"));
}

#[test]
fn a_killed_recorder_leaves_sizes_and_links_empty() {
    let mut bytes = std::fs::read(path("lost.dat")).unwrap();
    let number = |bytes: &[u8], at: usize| {
        u64::from_le_bytes(bytes[at..at + 8].try_into().unwrap()) as usize
    };
    let options = number(&bytes, 29);
    let data = options + 16 + number(&bytes, options + 8);
    bytes.truncate(data + 16 + number(&bytes, data + 8));
    bytes[data - 8..data].fill(0);
    bytes[data + 8..data + 16].fill(0);
    let (events, errors) = saved(&salvage(&bytes).unwrap());
    assert_eq!(events, all_seen(&recorded("lost").scan()));
    assert_eq!(errors[0].kind(), ErrorKind::Truncated);
}

#[test]
fn a_bad_page_or_chunk_costs_only_itself() {
    let record = |shape: Shape, time| shape.record(time, 1, 1, &[7; 200]);
    // One event to a page and ten pages to a chunk. The damage hits CPU 1's page 10, or its second chunk.
    for (codec, offset, lost) in [
        (Codec::None, 8, 1),
        (Codec::None, 20, 1),
        (Codec::Zlib, 0, 10),
        (Codec::Zstd, 5, 10),
        (Codec::Zlib, 30, 10),
    ] {
        let shape = Shape {
            codec,
            page: 256,
            ..PLAIN
        };
        let cpus: Vec<Vec<Record>> = (0..3)
            .map(|cpu| (0..30).map(|n| record(shape, 10 * n + cpu)).collect())
            .collect();
        let pages = shape.pages(&cpus[1][10..20]);
        let mut bytes = File::new(shape, cpus).bytes();
        let start = position(
            &bytes,
            &if codec == Codec::None {
                pages
            } else {
                shape.block(&pages)
            },
        );
        bytes[start + offset..][..2].copy_from_slice(&[0xf0, 0x01]);
        let trace = Trace::from_bytes(bytes).unwrap();
        let (events, errors) = saved(&trace);
        assert_eq!(
            (events.len(), errors.len()),
            (90 - lost, 1),
            "{codec:?} at {offset}: {errors:?}"
        );
        assert_eq!((errors[0].cpu(), errors[0].buffer()), (Some(1), Some("")));
        assert!((start..start + 32).contains(&(errors[0].offset().unwrap() as usize)));
        let marks: Vec<_> = trace
            .events()
            .flatten()
            .flat_map(|event| event.losses().to_vec())
            .collect();
        assert!(marks.len() == 1 && marks[0].is_damage() && marks[0].cpu() == 1);
    }
}

#[test]
fn damage_in_a_side_table_costs_only_that_table() {
    let file = small_file(7, Codec::Zlib, 20);
    let mut bytes = file.bytes();
    let symbols = position(
        &bytes,
        &file
            .shape
            .block(&[&PLAIN.int(25, 4), file.symbols.as_bytes()].concat()),
    );
    bytes[symbols + 14] ^= 0xff;
    let trace = Trace::from_bytes(bytes).unwrap();
    assert_eq!(
        (all_seen(&trace.scan()).len(), trace.metadata_damage().len()),
        (60, 0)
    );
    assert!(trace.symbols().is_empty() && trace.task_name(1).unwrap() == "init");
    assert!(
        trace.metadata_damage()[0]
            .to_string()
            .contains("the symbol table")
    );

    let mut bytes = small_file(6, Codec::None, 20).bytes();
    let size = position(&bytes, b"ffffffff81000000 T") - 1;
    bytes[size] = 0x7f;
    let trace = Trace::from_bytes(bytes).unwrap();
    assert_eq!(
        (all_seen(&trace.scan()).len(), trace.metadata_damage().len()),
        (60, 1)
    );
}

#[test]
fn unknown_and_short_events_keep_their_bytes() {
    let mut file = sample(
        PLAIN,
        &[("int a", 8, 4, true), ("int b", 12, 4, true)],
        "\"%d %d\", REC->a, REC->b",
        &[1, 0, 0, 0],
    );
    file.formats.push(("test".into(), "garbage".into()));
    file.buffers[0].1[0].extend([
        PLAIN.record(6, 9, 2, &[]),
        Record {
            payload: Vec::new(),
            ..PLAIN.record(7, 1, 1, &[])
        },
    ]);
    let trace = open(&file);
    let messages: Vec<_> = trace
        .events()
        .map(|event| event.unwrap().message().to_string())
        .collect();
    assert_eq!(
        messages,
        ["1 <? b=?>", "id=9 bytes=0900000002000000", "id=-1 bytes="]
    );
    assert_eq!(
        first(&trace).int("b").unwrap_err().kind(),
        ErrorKind::Damaged
    );
    assert_eq!(
        (
            trace
                .scan()
                .survey()
                .unwrap()
                .unreadable_events()
                .unwrap()
                .0,
            trace.check_metadata().len()
        ),
        (3, 1)
    );
}

#[test]
fn random_corruption_never_panics_and_threads_agree() {
    let mut random = Random(9);
    let generated = KINDS.map(|(version, codec)| small_file(version, codec, 40).bytes());
    let mut survivors = 0;
    for whole in generated
        .into_iter()
        .chain([std::fs::read(path("one-cpu.dat")).unwrap()])
    {
        for _ in 0..250 {
            let mut bytes = whole.clone();
            for _ in 0..1 + random.below(6) {
                let (at, any) = (random.below(bytes.len()), random.next() as u8);
                bytes[at..]
                    .iter_mut()
                    .take(random.pick(&[1, 1, 4, 8]))
                    .for_each(|byte| *byte = random.pick(&[0, 0xff, any]));
            }
            let Ok(trace) = salvage(&bytes) else { continue };
            survivors += 1;
            let log = DamageLog::new();
            let scan = trace.scan().skip_damage(&log);
            assert_eq!(
                report(Report::new(), &scan),
                report(Report::new(), &scan.clone().threads(2))
            );
            assert!(
                all_seen(&scan.time_range(1500..1700))
                    .iter()
                    .all(|seen| (1500..1700).contains(&seen.0))
            );
            _ = (trace.cpu_spans(), trace.check_metadata());
        }
    }
    assert!(survivors > 1000);
}

#[test]
fn a_looping_chain_of_options_ends() {
    let mut bytes = small_file(7, Codec::None, 5).bytes();
    let (first_options, last_link) = (bytes[24..32].to_vec(), bytes.len() - 24 - 8);
    bytes[last_link..][..8].copy_from_slice(&first_options);
    let (events, errors) = saved(&Trace::from_bytes(bytes).unwrap());
    assert!(events.len() == 15 && errors[0].to_string().contains("circle"));
}

#[test]
fn cpus_cannot_share_their_data() {
    let mut cpus = vec![Vec::new(); 8192];
    cpus[0] = vec![PLAIN.record(1, 1, 1, &[])];
    let mut bytes = File::new(
        Shape {
            version: 6,
            ..PLAIN
        },
        cpus,
    )
    .bytes();
    let table = position(&bytes, b"flyrecord\0") + 10;
    (1..8192).for_each(|cpu| bytes.copy_within(table..table + 16, table + 16 * cpu));
    let trace = Trace::from_bytes(bytes).unwrap();
    assert_eq!(
        (trace.events().flatten().count(), trace.events().count()),
        (1, 8192)
    );
}

#[test]
fn limits_refuse_clearly_and_can_be_raised() {
    let shape = Shape {
        codec: Codec::Zstd,
        page: 1 << 20,
        ..PLAIN
    };
    let record = |time| Record {
        framing: crate::writer::Framing::OnNewPage,
        ..shape.record(time, 1, 1, &[])
    };
    let bytes = File::new(shape, vec![(0..12).map(record).collect(), Vec::new()]).bytes();
    let refusal = |limits| {
        let trace = OpenOptions::new().limits(limits).open_bytes(&bytes[..]);
        trace
            .and_then(|trace| trace.events().try_for_each(|event| event.map(drop)))
            .err()
            .map(|error| (error.kind(), error.to_string()))
    };
    let default = Limits::default();
    assert_eq!(refusal(default), None);
    for (limits, name) in [
        (default.max_expansion(2), "max_expansion"),
        (default.max_chunk_size(4 << 20), "max_chunk_size"),
        (default.max_page_size(4096), "max_page_size"),
        (default.max_streams(1), "max_streams"),
        (default.max_options(3), "max_options"),
    ] {
        assert!(
            refusal(limits)
                .is_some_and(|(kind, text)| kind == ErrorKind::Limit && text.contains(name)),
            "{name}"
        );
    }
    let bomb = OpenOptions::new()
        .limits(default.max_expansion(1))
        .open_bytes(zstd::encode_all(&vec![b'x'; 9 << 20][..], 1).unwrap());
    assert_eq!(bomb.unwrap_err().kind(), ErrorKind::Limit);
}
