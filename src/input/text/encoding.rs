//! Byte-order marks and UTF-16.

use std::io::{self, Cursor, Read};

/// Whether UTF-16 is big-endian, if `start` is UTF-16.
fn utf16_order(start: &[u8]) -> Option<bool> {
    let mostly_zero = |first: usize| {
        start
            .iter()
            .skip(first)
            .step_by(2)
            .filter(|&&byte| byte == 0)
            .count()
            * 20
            > start.len() * 9
    };
    let never_zero = |first: usize| start.iter().skip(first).step_by(2).all(|&byte| byte != 0);
    match start {
        [0xff, 0xfe, ..] => Some(false),
        [0xfe, 0xff, ..] => Some(true),
        _ if mostly_zero(1) && never_zero(0) => Some(false),
        _ if mostly_zero(0) && never_zero(1) => Some(true),
        _ => None,
    }
}

pub(crate) fn looks_like_utf16(start: &[u8]) -> bool {
    utf16_order(start).is_some()
}

/// The text that `start` begins and `rest` continues, without a byte-order mark.
pub(super) fn as_utf8<'a>(start: &'a [u8], rest: impl Read + 'a) -> Box<dyn Read + 'a> {
    let unmarked = [&b"\xef\xbb\xbf"[..], b"\xff\xfe", b"\xfe\xff"]
        .iter()
        .find_map(|mark| start.strip_prefix(*mark));
    let stream = unmarked.unwrap_or(start).chain(rest);
    match utf16_order(start) {
        Some(big_endian) => Box::new(Utf16 {
            stream,
            big_endian,
            high_surrogate: None,
            decoded: Cursor::default(),
        }),
        None => Box::new(stream),
    }
}

struct Utf16<R> {
    stream: R,
    big_endian: bool,
    /// One that ended the last block.
    high_surrogate: Option<u16>,
    decoded: Cursor<String>,
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.decoded.position() >= self.decoded.get_ref().len() as u64 {
            let mut bytes = Vec::new();
            self.stream
                .by_ref()
                .take(64 << 10)
                .read_to_end(&mut bytes)?;
            let unit = |&pair: &[u8; 2]| {
                if self.big_endian {
                    u16::from_be_bytes(pair)
                } else {
                    u16::from_le_bytes(pair)
                }
            };
            let mut units: Vec<_> = self
                .high_surrogate
                .into_iter()
                .chain(bytes.as_chunks().0.iter().map(unit))
                .collect();
            self.high_surrogate = units.pop_if(|last| (0xd800..0xdc00).contains(last));
            self.decoded = Cursor::new(String::from_utf16_lossy(&units));
        }
        self.decoded.read(buffer)
    }
}
