//! perf.data that is built here from the descriptions of perf's and simpleperf's formats.

use tracedat::{Flame, Trace};

use crate::profiles::folded;
use crate::promises::measure;
use crate::support::*;
use crate::writer::{File, PLAIN, format_text};

const USER: u64 = -512i64 as u64;
const KERNEL_TEXT: u64 = 0xffff_ffff_8100_0000;

fn longs(numbers: &[u64]) -> Vec<u8> {
    numbers
        .iter()
        .flat_map(|number| number.to_le_bytes())
        .collect()
}

fn padded(text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize((text.len() + 1).next_multiple_of(8), 0);
    bytes
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_le_bytes(), bytes].concat()
}

/// simpleperf's records have the upper half of their size in `misc`.
fn record(kind: u32, misc: u16, body: &[u8]) -> Vec<u8> {
    let size = body.len() + 8;
    [
        &kind.to_le_bytes()[..],
        &(misc | (size >> 16) as u16).to_le_bytes(),
        &(size as u16).to_le_bytes(),
        body,
    ]
    .concat()
}

fn both(pid: u64) -> u64 {
    pid << 32 | pid
}

fn mapping(pid: u64, start: u64, length: u64, offset: u64, path: &str) -> Vec<u8> {
    record(
        1,
        2,
        &[longs(&[both(pid), start, length, offset]), padded(path)].concat(),
    )
}

/// Its id is that of its attr. It has no registers and no stack, as after simpleperf's unwinding.
fn sample(id: u64, pid: u64, ip: u64, chain: &[u64]) -> Vec<u8> {
    let head = [id, ip, both(pid), 0, 5, chain.len() as u64];
    record(
        9,
        if ip >= KERNEL_TEXT { 1 } else { 2 },
        &longs(&[&head[..], chain, &[0, 0]].concat()),
    )
}

/// Each attr has a type and a config, and its position as its id.
fn perf_data(attrs: &[(u64, u64)], records: &[Vec<u8>], features: &[(usize, Vec<u8>)]) -> Vec<u8> {
    const PARTS: u64 = 1 | 2 | 4 | 32 | 256 | 1 << 12 | 1 << 13 | 1 << 16;
    let (count, data) = (attrs.len() as u64, records.concat());
    let (attrs_at, data_at) = (104 + 8 * count, 104 + 152 * count);
    let mut present = [0; 4];
    features
        .iter()
        .for_each(|(number, _)| present[number / 64] |= 1 << (number % 64));
    let head = longs(&[
        104,
        144,
        attrs_at,
        144 * count,
        data_at,
        data.len() as u64,
        0,
        0,
    ]);
    let mut bytes = [
        &b"PERFILE2"[..],
        &head,
        &longs(&present),
        &longs(&Vec::from_iter(0..count)),
    ]
    .concat();
    for (position, &(kind, config)) in (0..).zip(attrs) {
        bytes.extend(longs(
            &[
                &[kind | 128 << 32, config, 1, PARTS][..],
                &[0; 12],
                &[104 + 8 * position, 8],
            ]
            .concat(),
        ));
    }
    bytes.extend(data);
    let mut place = bytes.len() + 16 * features.len();
    for (_, section) in features {
        bytes.extend(longs(&[place as u64, section.len() as u64]));
        place += section.len();
    }
    bytes.extend(features.iter().flat_map(|(_, section)| section));
    bytes
}

fn protobuf(tag: u8, bytes: &[u8]) -> Vec<u8> {
    [&[tag << 3 | 2, bytes.len() as u8], bytes].concat()
}

#[test]
fn simpleperf_carries_its_symbols_in_any_of_three_ways() {
    let name = format!("com.example.{}:service", "long".repeat(20));
    let records = [
        record(3, 0, &[longs(&[both(7)]), padded(&name)].concat()),
        mapping(7, 0x7000, 0x1000, 0x100, "/system/lib64/libc.so"),
        // The table is longer than a record of perf's may be.
        record(
            32769,
            0,
            &sized(&padded(&format!(
                "{}{KERNEL_TEXT:x} T enter\n{:x} T end\n",
                "\n".repeat(70_000),
                KERNEL_TEXT + 99
            ))),
        ),
        sample(0, 7, KERNEL_TEXT + 1, &[USER, 0x7012]),
    ];
    // The library's code starts at offset 0x100 and address 0x40. `read` is 16 bytes into it.
    let symbol = [longs(&[0x50]), vec![8, 0, 0, 0], b"read\0".to_vec()].concat();
    let entry = [
        &b"/system/lib64/libc.so\0\x02\0\0\0"[..],
        &longs(&[0x40]),
        &[1, 0, 0, 0],
        &symbol,
        &longs(&[0x100]),
    ]
    .concat();
    let symbol = [&[8, 0x50, 16, 8][..], &protobuf(3, b"read")].concat();
    let message = [
        protobuf(1, b"/system/lib64/libc.so"),
        vec![16, 2, 24, 0x40],
        protobuf(4, &symbol),
        protobuf(6, &[8, 0x80, 2]),
    ]
    .concat();
    let old_records = [
        record(
            32770,
            0,
            &[longs(&[2, 9, 0x40]), padded("/system/lib64/libc.so")].concat(),
        ),
        record(32771, 0, &[longs(&[0x50, 8, 9]), padded("read")].concat()),
    ];
    let command = [
        &[1, 0, 0, 0][..],
        &sized(&padded("/data/local/tmp/simpleperf")),
    ]
    .concat();
    for (more, feature) in [
        (&[][..], (128, sized(&entry))),
        (&[], (132, sized(&message))),
        (&old_records, (11, command)),
    ] {
        let trace = Trace::from_bytes(perf_data(&[(0, 0)], &[&records, more].concat(), &[feature]))
            .unwrap();
        assert_eq!(folded(Flame::of(&trace)), [format!("{name};read;enter 5")]);
        assert!(
            trace
                .inferences()
                .iter()
                .all(|remark| remark.contains("CPUs")),
            "{:?}",
            trace.inferences()
        );
    }
}

#[test]
fn simpleperf_names_its_tracepoints_in_any_of_three_ways() {
    let formats = vec![(
        "sched".to_owned(),
        format_text("sched_switch", 0x5b, &[], "\"\""),
    )];
    let shape = crate::writer::Shape {
        version: 6,
        ..PLAIN
    };
    let tracing_data = sized(
        &File {
            formats,
            ..File::new(shape, Vec::new())
        }
        .bytes(),
    );
    let whole = record(66, 0, &tracing_data);
    let pieces = [
        record(32772, 0, &whole[..101]),
        record(32772, 0, &whole[101..]),
        record(32773, 0, &[]),
    ]
    .concat();
    for (described, facts) in [
        (record(32777, 0, &tracing_data), ""),
        (pieces, ""),
        (
            Vec::new(),
            "event_type_info\0cpu-cycles,0,0\nsched:sched_switch,2,91\0",
        ),
    ] {
        // The sample's id has been given to the second attr later.
        let records = [
            described,
            record(32774, 0, &longs(&[1, 1, 44])),
            sample(44, 7, 0x1000, &[]),
        ];
        let trace = Trace::from_bytes(perf_data(
            &[(0, 0), (2, 0x5b)],
            &records,
            &[(129, facts.into())],
        ))
        .unwrap();
        assert!(first(&trace).format() == trace.format("sched/sched_switch").unwrap());
    }
}

#[test]
fn a_counter_keeps_its_whole_name() {
    for (written, name) in [
        ("cycles:ppp", "cycles"),
        ("cpu-clock/freq=199/", "cpu-clock"),
        ("cpu_core/cycles/u", "cycles"),
        ("cpu/mem-loads,ldlat=30/P", "mem-loads"),
        ("mem:0x1000:rw", "mem:0x1000:rw"),
        ("INST_RETIRED:ANY_P:u", "INST_RETIRED:ANY_P"),
        ("cpu/event=0x3c,umask=0x1/k", "cpu/event=0x3c,umask=0x1/"),
    ] {
        let names = [
            &[1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0][..],
            &sized(&padded(written)),
        ]
        .concat();
        let trace = Trace::from_bytes(perf_data(
            &[(4, 1)],
            &[sample(0, 7, 0x1000, &[])],
            &[(12, names)],
        ))
        .unwrap();
        assert_eq!(first(&trace).name(), name);
        assert!(trace.format(name).is_ok());
    }
}

fn fork(parent: u64, child: u64) -> Vec<u8> {
    record(
        7,
        0,
        &longs(&[parent << 32 | child, parent << 32 | child, 0]),
    )
}

#[test]
fn mappings_are_those_of_a_plain_list_for_each_process() {
    let (mut random, mut records, mut expected) = (Random(5), Vec::new(), Vec::new());
    let mut lists: Vec<Vec<(std::ops::Range<u64>, String)>> = vec![Vec::new(); 6];
    for step in 0..6000 {
        let (pid, other, address) = (
            random.below(6),
            random.below(6),
            1 + random.below(5000) as u64,
        );
        match random.below(40) {
            0 if pid != other && !lists[pid].is_empty() => {
                records.push(fork(pid as u64 + 1, other as u64 + 1));
                lists[other] = lists[pid].clone();
            }
            1..20 => {
                let (length, path) = (random.pick(&[0, 1, 5, 40, 300]), format!("/{step}"));
                records.push(mapping(pid as u64 + 1, address, length, 0, &path));
                lists[pid].push((address..address + length, path));
            }
            _ => {
                records.push(sample(0, pid as u64 + 1, address, &[]));
                let found = lists[pid]
                    .iter()
                    .rfind(|(range, _)| range.contains(&address));
                expected.push(found.map(|(range, path)| (path.clone(), address - range.start)));
            }
        }
    }
    let trace = Trace::from_bytes(perf_data(&[(0, 0)], &records, &[])).unwrap();
    let place = |event: tracedat::Event<'_>| {
        event
            .frames()
            .next()
            .and_then(|frame| frame.module().map(String::from).zip(frame.offset()))
    };
    assert_eq!(
        Vec::from_iter(trace.events().flatten().map(place)),
        expected
    );
}

#[test]
fn a_child_pays_only_for_its_own_mappings() {
    let mut records =
        Vec::from_iter((0..300).map(|page| mapping(1, page << 12, 1 << 12, 0, "/lib")));
    records.extend((2..5002).flat_map(|child| [fork(1, child), mapping(child, 0, 8, 0, "/own")]));
    let bytes = perf_data(&[(0, 0)], &records, &[]);
    let (_, peak) = measure(|| {
        drop(
            tracedat::OpenOptions::new()
                .threads(1)
                .open_bytes(&bytes[..])
                .unwrap(),
        )
    });
    assert!(peak < 5000 * 1000, "{peak}");
}
