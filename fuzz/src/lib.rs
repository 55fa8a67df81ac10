//! What the fuzz targets share. They build plain files around their input, so no checksum hides a parser.

#[path = "../../tests/suite/writer.rs"]
pub mod writer;

use std::sync::LazyLock;

use tracedat::{
    Calls, DatWriter, Flame, PowerStates, Syscalls, Wakeup, DamageLog, Export, ExportFormat, InterruptTimes, Limits, OpenOptions, Report, Timeline, Trace,
};
use writer::{File, PLAIN, Record, Shape};

/// The first byte of most inputs picks the kernel.
pub fn shape(byte: u8) -> Shape {
    Shape {
        big_endian: byte & 1 != 0,
        long: if byte & 2 != 0 { 4 } else { 8 },
        ..PLAIN
    }
}

pub fn options() -> OpenOptions {
    OpenOptions::new().salvage(true).limits(Limits::default().max_expansion(1))
}

pub fn open(bytes: &[u8]) -> Option<Trace> {
    options().open_bytes(bytes).ok()
}

/// A file with one format, and one event that has its id and otherwise `payload`.
pub fn with_format(shape: Shape, system: &str, text: String, payload: &[u8]) -> Vec<u8> {
    let id = tracedat::Format::parse(system, &text, tracedat::Abi::LITTLE_64)
        .map_or(1, |format| format.id() as u16);
    let record: Record = shape.record(
        1,
        id,
        1,
        payload.get(8..payload.len().min(2048)).unwrap_or_default(),
    );
    let symbols = "0000000000001000 T one\n0000000000002000 t two\t[mod]\n".into();
    let printk = format!("0x0 : \"{}\"\n", String::from_utf8_lossy(payload));
    File {
        formats: vec![(system.into(), text)],
        symbols,
        printk,
        ..File::new(shape, vec![vec![record]])
    }
    .bytes()
}

/// Does all that can be done with a file.
pub fn exercise(bytes: &[u8]) {
    if let Some(trace) = open(bytes) { exercise_trace(&trace); }
}

pub fn exercise_trace(trace: &Trace) {
    let log = DamageLog::new();
    let scan = trace.scan().skip_damage(&log);
    _ = Report::new()
        .graph(true)
        .time_differences(true)
        .escape_controls(true)
        .write_to(&scan, std::io::sink());
    _ = (
        Timeline::new(&scan).to_svg(),
        InterruptTimes::scatter_svg(&scan),
    );
    _ = (Wakeup::worst(&Timeline::new(&scan)), Flame::of(&scan), Calls::new(&scan).table());
_ = (Syscalls::new(&scan).table(), PowerStates::new(&scan).table());
_ = DatWriter::new().compression(None).write_to(&scan, std::io::sink());
for format in [ExportFormat::JsonLines, ExportFormat::Csv, ExportFormat::Perfetto] {
        _ = Export::events(format, &scan).write_to(std::io::sink());
    }
    _ = (scan.survey(), trace.check_metadata(), trace.common_span());
    for event in scan
        .clone()
        .call_chains()
        .split_by_time(2)
        .into_iter()
        .flatten()
        .flatten()
        .take(200)
    {
        _ = (event.frames().count(), format!("{event:?}"));
        event.format().fields().iter().for_each(|field| {
            _ = (
                event.names(field),
                event.cpu_mask(field).map(|mask| mask.to_string()),
            )
        });
    }
}

/// Splits an input into a first byte, text up to a NUL, and a payload.
pub fn split(data: &[u8]) -> Option<(u8, String, &[u8])> {
    let (&first, rest) = data.split_first()?;
    let end = rest.iter().position(|&byte| byte == 0)?;
    Some((
        first,
        String::from_utf8_lossy(&rest[..end]).into_owned(),
        &rest[end + 1..],
    ))
}

/// A small recording with every kind of field, for the query languages.
pub static RECORDING: LazyLock<Trace> = LazyLock::new(|| {
    let source = Trace::from_bytes(include_bytes!("../../testdata/printk.dat")).unwrap();
    let sched = Trace::from_bytes(include_bytes!("../../testdata/sched.dat")).unwrap();
    let mut file = File {
        formats: Vec::new(),
        ..File::new(PLAIN, vec![Vec::new()])
    };
    let mut seen = Vec::new();
    for event in source.events().chain(sched.events()).flatten() {
        if !seen.contains(&event.format()) {
            seen.push(event.format());
            let text = String::from_utf8_lossy(event.format().text());
            let text = text.replace(
                &format!("ID: {}\n", event.format_id()),
                &format!("ID: {}\n", seen.len()),
            );
            file.formats.push((event.system().into(), text));
            let record = PLAIN.record(1, seen.len() as u16, event.pid(), &event.payload()[8..]);
            file.buffers[0].1[0].extend([record.clone(), record]);
        }
    }
    Trace::from_bytes(file.bytes()).unwrap()
});
