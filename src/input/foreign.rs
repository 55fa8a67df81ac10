//! Names the inputs that are mistaken for traces, and says what to do with each.

use std::path::Path;

use crate::base::error::{Error, Result};

const CTF: &str = if cfg!(feature = "ctf") {
    "this is one file of a CTF (LTTng) trace; name the trace's folder"
} else {
    "this is a CTF (LTTng) trace; build tracedat with the feature `ctf`, and name the trace's folder"
};

pub(super) fn directory(path: &Path) -> Error {
    Error::unsupported(if path.join("trace.dat").is_file() {
        "this is a directory; name the trace.dat inside it"
    } else if path.join("metadata").is_file() || path.join("kernel/metadata").is_file() {
        CTF
    } else {
        "this is a directory; name a trace, a folder that LTTng or perf has written, or a copy of tracefs"
    })
}

pub(super) fn is_perf_data(start: &[u8]) -> bool {
    start.starts_with(b"PERFILE2") || start.starts_with(b"2ELIFREP")
}

/// Fails unless `start`, the first bytes of a file, could be those of a text trace.
pub(super) fn refuse(start: &[u8]) -> Result<()> {
    let is_binary = start.iter().filter(|&&byte| byte < 9).count() * 20 > start.len();
    let message = match start {
        [] => "the file is empty; record a trace with `trace-cmd record`",
        _ if is_perf_data(start) => {
            "this is a perf.data file; build tracedat with the feature `perf`, or open the text of `perf script --ns`"
        }
        _ if start.starts_with(b"PERFFILE") => {
            "this perf.data is in the format from before Linux 3.4; open the text of `perf script`"
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => return Ok(()),
        [0xc1, 0x1f, 0xfc, 0xc1, ..] | [0xc1, 0xfc, 0x1f, 0xc1, ..] => CTF,
        [0x57, 0x1d, 0xd1, 0x75, ..] | [0x75, 0xd1, 0x1d, 0x57, ..] => CTF,
        _ if start.starts_with(b"/* CTF ") || start.starts_with(b"\x1e{") => CTF,
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', ..] => {
            "this file is compressed with bzip2; decompress it, or pipe it in from `bzcat`"
        }
        [b'P', b'K', 3, 4, ..] => "this is a zip archive; take the trace out of it",
        _ if start.get(257..262) == Some(b"ustar") => {
            "this is a tar archive; take the trace out of it"
        }
        _ if is_perfetto(start) => {
            "this is a Perfetto trace; turn it into text with `traceconv systrace` and open that"
        }
        _ if is_binary => {
            "this is neither a trace.dat, which starts with 17 08 44 \"tracing\", nor a perf.data, nor a text in UTF-8 or with a byte-order mark"
        }
        _ => return Ok(()),
    };
    Err(Error::unsupported(message))
}

/// A Perfetto trace is a run of protobuf packets, each a byte 0x0a and a length.
fn is_perfetto(start: &[u8]) -> bool {
    let [0x0a, rest @ ..] = start else {
        return false;
    };
    // The length is a varint: seven bits a byte, lowest first, with the top bit set if more follow.
    let continued = rest.iter().take(4).take_while(|&&byte| byte & 0x80 != 0);
    let digits = continued.count() + 1;
    let mut length = 0;
    for &byte in rest.iter().take(digits).rev() {
        length = length << 7 | usize::from(byte & 0x7f);
    }
    let has_controls = rest.iter().any(|&byte| byte < 9);
    has_controls && length > 0 && rest.get(digits + length).is_none_or(|&next| next == 0x0a)
}
