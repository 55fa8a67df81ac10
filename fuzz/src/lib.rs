//! What the fuzz targets share. They build plain files around their input, so no checksum hides a parser.

#[path = "../../tests/suite/writer.rs"]
pub mod writer;

use tracedat::{DamageLog, Limits, OpenOptions, Report, Trace};
use writer::{File, PLAIN, Record, Shape};

/// The first byte of most inputs picks the kernel.
pub fn shape(byte: u8) -> Shape {
    Shape { big_endian: byte & 1 != 0, long: if byte & 2 != 0 { 4 } else { 8 }, ..PLAIN }
}

pub fn open(bytes: &[u8]) -> Option<Trace> {
    OpenOptions::new().salvage(true).limits(Limits::default().max_expansion(1)).open_bytes(bytes).ok()
}

/// A file with one format, and one event that has its id and otherwise `payload`.
pub fn with_format(shape: Shape, system: &str, text: String, payload: &[u8]) -> Vec<u8> {
    let id = tracedat::Format::parse(system, &text, tracedat::Abi::LITTLE_64).map_or(1, |format| format.id() as u16);
    let record: Record = shape.record(1, id, 1, payload.get(8..payload.len().min(2048)).unwrap_or_default());
    let symbols = "0000000000001000 T one\n0000000000002000 t two\t[mod]\n".into();
    let printk = format!("0x0 : \"{}\"\n", String::from_utf8_lossy(payload));
    File { formats: vec![(system.into(), text)], symbols, printk, ..File::new(shape, vec![vec![record]]) }.bytes()
}

/// Does all that can be done with a file.
pub fn exercise(bytes: &[u8]) {
    let Some(trace) = open(bytes) else { return };
    let log = DamageLog::new();
    let scan = trace.scan().skip_damage(&log);
    _ = Report::new().graph(true).time_differences(true).escape_controls(true).write(&scan, std::io::sink());
    _ = (scan.survey(), trace.check_metadata(), trace.common_span());
    for event in scan.clone().call_chains().split_by_time(2).into_iter().flatten().flatten().take(200) {
        _ = (event.frames().count(), format!("{event:?}"));
        event.format().fields().iter().for_each(|field| _ = (event.names(field), event.cpu_mask(field).map(|mask| mask.to_string())));
    }
}

/// Splits an input into a first byte, text up to a NUL, and a payload.
pub fn split(data: &[u8]) -> Option<(u8, String, &[u8])> {
    let (&first, rest) = data.split_first()?;
    let end = rest.iter().position(|&byte| byte == 0)?;
    Some((first, String::from_utf8_lossy(&rest[..end]).into_owned(), &rest[end + 1..]))
}
