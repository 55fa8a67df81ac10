//! Fills `corpus/` from `testdata/`. Run it in `fuzz/`.

use std::collections::HashSet;
use std::fs;

use tracedat::{Event, Trace};
use tracedat_fuzz::writer::{Codec, File, Framing, Record, Shape};

fn add(target: &str, bytes: &[u8]) {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    let directory = format!("corpus/{target}");
    fs::create_dir_all(&directory).unwrap();
    fs::write(
        format!(
            "{directory}/{:x}",
            BuildHasherDefault::<DefaultHasher>::default().hash_one(bytes)
        ),
        bytes,
    )
    .unwrap();
}

/// Small files of each kind with a trace's first events, formats and options.
fn add_containers(trace: &Trace, shape: Shape, kernel: u8) {
    let events: Vec<Event<'_>> = trace
        .events()
        .flatten()
        .filter(|event| event.payload().len() < 200)
        .take(24)
        .collect();
    let framings = [
        Framing::Usual,
        Framing::AfterAbsoluteTime,
        Framing::AfterDiscarded,
        Framing::AfterLoss(Some(2)),
    ];
    let record = |(n, event): (usize, &Event<'_>)| Record {
        time: event.timestamp(),
        payload: event.payload().into(),
        framing: framings[n % 4],
    };
    let records: Vec<_> = events.iter().enumerate().map(record).collect();
    add("page", &[&[kernel][..], &shape.pages(&records)].concat());
    for (version, codec) in [
        (6, Codec::None),
        (7, Codec::None),
        (7, Codec::Zlib),
        (7, Codec::Zstd),
    ] {
        let mut file = File::new(
            Shape {
                version,
                codec,
                ..shape
            },
            records.chunks(6).take(2).map(<[_]>::to_vec).collect(),
        );
        let formats: HashSet<_> = events.iter().take(3).map(Event::format).collect();
        file.formats = formats
            .iter()
            .map(|format| {
                (
                    format.system().into(),
                    String::from_utf8_lossy(format.text()).into(),
                )
            })
            .collect();
        let options = trace
            .metadata()
            .options()
            .iter()
            .filter(|option| option.id() != 3 && option.id() < 15);
        file.options = options
            .map(|option| (option.id(), option.bytes().into()))
            .take(8)
            .collect();
        file.buffers.push((
            "instance".into(),
            vec![records.iter().take(2).cloned().collect()],
        ));
        file.shift_times(true, &[vec![[1, 2, 1, 0], [9, 4, 1, 0]]]);
        (file.tasks, file.symbols, file.printk) = (
            "1 a\n".into(),
            "10 T a\t[m]\n".into(),
            "0x1 : \"a\\n\"\n".into(),
        );
        add("container", &file.bytes());
    }
}

/// A few runs of lines.
fn add_text(path: &std::path::Path) {
    let (compressed, mut text) = (fs::read(path).unwrap(), Vec::new());
    if std::io::copy(
        &mut flate2::read::GzDecoder::new(&compressed[..]),
        &mut text,
    )
    .is_err()
    {
        text = compressed;
    }
    let lines: Vec<_> = text.split_inclusive(|&byte| byte == b'\n').collect();
    lines
        .chunks(14)
        .step_by(40)
        .take(6)
        .for_each(|run| add("text", &run.concat()));
}

/// Recordings with their first few records, as a file and as a pipe has them.
fn add_perf(mut bytes: Vec<u8>) {
    if let Ok(decompressed) = zstd::decode_all(&bytes[..]) {
        bytes = decompressed;
    }
    let is_arm = bytes.windows(8).any(|word| word == b"aarch64\0");
    let choice = u8::from(bytes[0] == b'2') | u8::from(is_arm) << 1;
    // A file describes itself after its data, so the cut is made within that, and the sections move up.
    let number = |bytes: &[u8], at: usize| u64::from_le_bytes(bytes[at..at + 8].try_into().unwrap()) as usize;
    if choice & 1 == 0 && number(&bytes, 8) == 104 {
        let (start, end) = (number(&bytes, 40), number(&bytes, 40) + number(&bytes, 48));
        let mut cut = start;
        while cut < end.min(start + (12 << 10)) {
            cut += number(&bytes, cut) >> 48;
        }
        let sections = (72..104).map(|at| bytes[at].count_ones() as usize).sum();
        for (at, less) in (0..sections).map(|section| (end + 16 * section, end - cut)).chain([(48, end - cut)]) {
            let moved = (number(&bytes, at) - less) as u64;
            bytes[at..at + 8].copy_from_slice(&moved.to_le_bytes());
        }
        bytes.drain(cut..end);
    }
    bytes.truncate(64 << 10);
    add("perf", &[&[choice], &bytes[8..]].concat());
}

/// The metadata without its packets, and the start of a stream.
fn add_ctf(folder: &str, stream: &str) {
    const HEADER_SIZE: usize = 37;
    let read = |name| fs::read(format!("../testdata/ctf/{folder}/kernel/{name}")).unwrap();
    let mut metadata = read("metadata");
    if metadata[0] == 0x57 {
        let content = |packet: &[u8]| {
            let bits = u32::from_le_bytes(packet[24..28].try_into().unwrap());
            packet[HEADER_SIZE..bits as usize / 8].to_vec()
        };
        metadata = metadata.chunks(4096).flat_map(content).collect();
    }
    add("ctf", &[&metadata[..], &[0xfe], &read(stream)[..2000]].concat());
}

fn main() {
add_ctf("lttng-2.13-sched", "main_0");
add_ctf("lttng-2.16-rotated", "main_0_0");
    for line in fs::read_to_string("../testdata/recording/joins.sql")
        .unwrap()
        .lines()
    {
        add("sql", line.split_once(' ').unwrap().1.as_bytes());
    }
    for filter in [
        r#"sched_switch: next_pid == 0 && prev_comm ~ "h[!a-c]?k*" || !(prev_state & 0x3)"#,
        r#"irq/*, sched_wak.*: COMM =~ "^\(a\|b\)*" && CPU >= -1 || vec << 2 != 010"#,
        r#"ftrace: ip == "one" or not buf <> 'x'"#,
    ] {
        add("filter", filter.as_bytes());
    }
    let folders = ["", "cases", "perf", "tracers", "profiles/cases", "profiles/x86_64-7.2", "profiles/arm64-6.12"].map(|name| fs::read_dir(format!("../testdata/{name}")).unwrap());
    for path in folders.into_iter().flatten().map(|entry| entry.unwrap().path()) {
        let Some(trace) = Trace::open(&path).ok().filter(|_| path.is_file()) else { continue; };
        if trace.kind() == tracedat::TraceKind::Perf {
            add_perf(fs::read(path).unwrap());
            continue;
        }
        let kernel =
            u8::from(trace.abi().is_big_endian()) | u8::from(trace.abi().long_size() == 4) << 1;
        let mut seen = HashSet::new();
        if trace.file_version().is_none() {
            add_text(&path);
            continue;
        }
        add_containers(
            &trace,
            Shape {
                page: 256,
                ..tracedat_fuzz::shape(kernel)
            },
            kernel,
        );
        for event in trace
            .events()
            .flatten()
            .filter(|event| seen.insert(event.format()))
        {
            let system = ["ftrace", "syscalls", "synthetic"]
                .iter()
                .position(|name| *name == event.system())
                .map_or(0, |n| n as u8 + 1);
            add(
                "format",
                &[
                    &[kernel | system << 2][..],
                    event.format().text(),
                    b"\0",
                    event.payload(),
                ]
                .concat(),
            );
        }
        for format in trace.formats().iter().step_by(12) {
            let mut source =
                String::from_utf8_lossy(format.print_fmt().unwrap_or_default()).into_owned();
            for (field, ours) in format.fields().iter().zip(["n", "p", "b"].iter().cycle()) {
                source = source
                    .replace(&format!("REC->{}", field.name()), &format!("REC->{ours}"))
                    .replace(&format!("({})", field.name()), "(s)");
            }
            add(
                "print_fmt",
                &[
                    &[kernel][..],
                    source.as_bytes(),
                    b"\0",
                    &[3; 12],
                    &[24, 0, 8, 0],
                    &[2; 48],
                ]
                .concat(),
            );
        }
    }
    for source in [
        r#""%d", ({ int a = 1, *b; typeof(a) c; char *t[] = {"x", "y"}; if (REC->n) a += 2; else { c = 1; } switch (REC->n) { case 1: a = 3; break; default: a <<= 1; } t[a]; })"#,
        r#""%s %*pbl %pISpfsc %pI6c %pe %*phC %pUL %#08.3llo", __print_hex_dump("p", 1, 16, 2, REC->b, 20, 1), 70, REC->b, REC->b, REC->b, REC->p, 9, REC->b, REC->b, REC->n"#,
        r#""%s %s %s %s", __get_bitmask(s), __get_stacktrace(s), __print_dynamic_array(s, 2), __print_flags(((u16 *)REC->b)[1], "|", {1, "A"})"#,
    ] {
        add(
            "print_fmt",
            &[
                b"\0",
                source.as_bytes(),
                b"\0",
                &[10; 12],
                &[24, 0, 8, 0],
                &[0; 8],
                &[10, 0],
                &[1; 40],
            ]
            .concat(),
        );
    }
}
