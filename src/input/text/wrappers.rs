//! Takes a text out of what tools wrap it in: a JSON string, escapes and colour codes.

use std::io::{self, BufRead, Read};

use memchr::{memchr, memchr2};

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::strings::{find, parse_digits};

pub(super) const ESCAPE: u8 = 0x1b;
/// Where Chrome's JSON has the kernel's text.
const JSON_KEY: &[u8] = b"systemTraceEvents\"";

pub(super) fn is_json(start: &[u8]) -> bool {
    matches!(start.trim_ascii_start(), [b'{', rest @ ..] if rest.trim_ascii_start().starts_with(b"\""))
}

/// Whether this is the inside of a string literal, with `\n` for its line ends.
pub(super) fn is_escaped(start: &[u8]) -> bool {
    memchr2(b'\n', b'\r', start.trim_ascii_end()).is_none() && find(start, b"\\n").is_some()
}

/// Reads up to the start of the string that holds the trace. Returns any damage on the way.
pub(super) fn seek_json_trace(json: &mut impl BufRead) -> Result<Option<Error>> {
    let refusal = || {
        Error::unsupported("this JSON has no text of the kernel's events under `systemTraceEvents`")
    };
    let (mut piece, mut is_zeroed) = (Vec::new(), false);
    while piece != JSON_KEY {
        piece.clear();
        if json.take(1 << 20).read_until(b'"', &mut piece)? == 0 {
            return Err(refusal());
        }
        is_zeroed |= has_hole(&piece);
    }
    piece.clear();
    json.take(1 << 10).read_until(b'"', &mut piece)?;
    if piece
        .strip_suffix(b"\"")
        .is_none_or(|between| between.trim_ascii() != b":")
    {
        return Err(refusal());
    }
    Ok(is_zeroed
        .then(|| Error::damaged("NUL bytes have replaced a part of the JSON before the trace")))
}

/// A crash or a failed copy leaves whole pages of NULs. A single one may be a C program's end of a string.
pub(super) fn has_hole(text: &[u8]) -> bool {
    find(text, b"\0\0").is_some()
}

/// The contents of a JSON string, as a stream: a trace may be too large to hold.
pub(super) struct Unescaped<R> {
    escaped: R,
    is_done: bool,
    /// Whether a quote has ended it, and not the end of the file.
    is_closed: bool,
    line_number: u64,
}

impl<R: BufRead> Unescaped<R> {
    pub(super) fn new(escaped: R) -> Unescaped<R> {
        Unescaped {
            escaped,
            is_done: false,
            is_closed: false,
            line_number: 1,
        }
    }

    /// Reads what follows the string. Returns the damage if that shows that the string has ended early.
    pub(super) fn check_end(mut self, is_json: bool) -> Result<Option<Error>> {
        let line = self.line_number;
        if is_json && !self.is_closed {
            let message = format!("the JSON is cut short in line {line} of the trace");
            return Ok(Some(Error::new(ErrorKind::Truncated, message)));
        }
        let mut rest = Vec::new();
        self.escaped.by_ref().take(1 << 10).read_to_end(&mut rest)?;
        let is_proper = match rest.trim_ascii() {
            [] | [b'}' | b',' | b';'] => true,
            [b',', more @ ..] => is_json && more.trim_ascii_start().starts_with(b"\""),
            _ => false,
        };
        if !is_proper {
            return Ok(Some(Error::damaged(format!(
                "a quote ends the trace's string in its line {line}, and what follows was not read"
            ))));
        }
        while !rest.is_empty() {
            if has_hole(&rest) {
                return Ok(Some(Error::damaged(
                    "NUL bytes have replaced a part of the JSON after the trace",
                )));
            }
            rest.clear();
            self.escaped.by_ref().take(1 << 20).read_to_end(&mut rest)?;
        }
        Ok(None)
    }

    fn next_bytes<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        match self.escaped.read_exact(&mut bytes) {
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
            _ => Ok(bytes),
        }
    }

    /// The character of `\uXXXX`, or of two such if they are a surrogate pair.
    fn code_point(&mut self) -> io::Result<char> {
        let unit = |digits: &[u8]| parse_digits(digits, 16).unwrap_or(0xfffd) as u16;
        let mut units = vec![unit(&self.next_bytes::<4>()?)];
        if (0xd800..0xdc00).contains(&units[0]) && self.escaped.fill_buf()?.starts_with(b"\\") {
            units.push(unit(&self.next_bytes::<6>()?[2..]));
        }
        Ok(char::decode_utf16(units)
            .flatten()
            .next()
            .unwrap_or(char::REPLACEMENT_CHARACTER))
    }
}

/// `out` must have room for a character.
impl<R: BufRead> Read for Unescaped<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let mut length = 0;
        while !self.is_done && out.len() - length >= 4 {
            let available = self.escaped.fill_buf()?;
            let available = &available[..available.len().min(out.len() - length)];
            let plain = memchr2(b'\\', b'"', available).unwrap_or(available.len());
            if plain > 0 {
                out[length..length + plain].copy_from_slice(&available[..plain]);
                self.escaped.consume(plain);
                length += plain;
            } else if available.is_empty() {
                self.is_done = true;
            } else if self.next_bytes()? == *b"\\" {
                let character = match self.next_bytes()? {
                    [b'n'] => '\n',
                    [b'r'] => '\r',
                    [b't'] => '\t',
                    [b'b'] => '\x08',
                    [b'f'] => '\x0c',
                    [b'u'] => self.code_point()?,
                    [other] => other.into(),
                };
                self.line_number += u64::from(character == '\n');
                length += character.encode_utf8(&mut out[length..]).len();
            } else {
                (self.is_done, self.is_closed) = (true, true);
            }
        }
        Ok(length)
    }
}

/// Takes off what makes a line a part of a string in a script, as in older systrace pages.
pub(super) fn without_script_quotes(line: &[u8]) -> &[u8] {
    match line {
        [rest @ .., b'\\', b'n', b'\\'] | [rest @ .., b'\\', b'n', b'"', b';'] => rest,
        [b'"', rest @ .., b'\\', b'n', b'"'] | [b'"', rest @ .., b'\\', b'n', b'"', b','] => rest,
        _ => line,
    }
}

/// The line without the codes that colour it, or `None` if it has no escape character.
pub(super) fn without_colours(mut line: &[u8]) -> Option<Vec<u8>> {
    memchr(ESCAPE, line)?;
    let mut plain = Vec::new();
    while let [first, rest @ ..] = line {
        line = rest;
        if let (ESCAPE, [b'[', code @ ..]) = (*first, rest) {
            let numbers = code
                .iter()
                .take_while(|byte| matches!(byte, b'0'..=b'9' | b';'))
                .count();
            if let [b'm' | b'K', after @ ..] = &code[numbers..] {
                line = after;
                continue;
            }
        }
        plain.push(*first);
    }
    Some(plain)
}
