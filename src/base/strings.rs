//! Helpers for the kernel's strings, which are bytes.

use std::borrow::Cow;
use std::fmt::Write;

use memchr::{memchr, memchr_iter};

/// What the kernel prints for a task whose name it does not have.
pub(crate) const UNKNOWN_TASK: &[u8] = b"<...>";

/// The bytes before the first NUL, or all of them.
#[inline]
pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    match memchr(0, bytes) {
        Some(end) => &bytes[..end],
        None => bytes,
    }
}

pub(crate) fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// The lines without their ends. Text that ends in a newline has an empty last line.
pub(crate) fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr_iter(b'\n', bytes)
        .chain([bytes.len()])
        .map(move |end| {
            let line = &bytes[start..end];
            start = end + 1;
            line
        })
}

/// Needles here are a few bytes and haystacks a line, too short to pay for setting up `memmem`.
#[inline(always)]
pub(crate) fn find(haystack: &[u8], needle: &[u8]) -> Option<usize> {
    let (first, mut from) = (*needle.first()?, 0);
    loop {
        let at = from + find_near(&haystack[from..], first)?;
        if starts_with(&haystack[at..], needle) {
            return Some(at);
        }
        from = at + 1;
    }
}

/// Like `memchr`, for a byte that is mostly among the first few. Then a call would take longer than
/// the search.
#[inline(always)]
pub(crate) fn find_near(haystack: &[u8], byte: u8) -> Option<usize> {
    const ONES: u128 = u128::MAX / 255;
    let Some((start, rest)) = haystack.split_first_chunk::<16>() else {
        return haystack.iter().position(|&other| other == byte);
    };
    let differences = u128::from_le_bytes(*start) ^ (ONES * u128::from(byte));
    match differences.wrapping_sub(ONES) & !differences & ONES << 7 {
        0 => Some(start.len() + memchr(byte, rest)?),
        zeros => Some(zeros.trailing_zeros() as usize / 8),
    }
}

/// Like the slice's own method, without a call of `memcmp` for a short prefix.
#[inline(always)]
pub(crate) fn starts_with(text: &[u8], prefix: &[u8]) -> bool {
    let Some(start) = text.get(..prefix.len()) else {
        return false;
    };
    match prefix.len() {
        0..4 => start.iter().zip(prefix).all(|(a, b)| a == b),
        4..8 => has_same_ends::<4>(start, prefix),
        8..=16 => has_same_ends::<8>(start, prefix),
        _ => start == prefix,
    }
}

#[inline(always)]
fn has_same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
    (a.first_chunk::<N>() == b.first_chunk::<N>()) & (a.last_chunk::<N>() == b.last_chunk::<N>())
}

/// The number that `text` starts with, and how many decimal digits that has. It stops after 19.
#[inline(always)]
pub(crate) fn leading_decimal(text: &[u8]) -> (u64, usize) {
    let (mut number, mut length) = (0, 0);
    while let Some(digit @ b'0'..=b'9') = text.get(length).filter(|_| length < 19) {
        number = 10 * number + u64::from(digit - b'0');
        length += 1;
    }
    (number, length)
}

#[inline(always)]
pub(crate) fn split_once<'a>(bytes: &'a [u8], separator: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    find(bytes, separator).map(|at| (&bytes[..at], &bytes[at + separator.len()..]))
}

/// Parses digits and nothing else.
#[inline(always)]
pub(crate) fn parse_digits(digits: &[u8], radix: u32) -> Option<u64> {
    if digits.is_empty() {
        return None;
    }
    if radix == 10 && digits.len() <= 19 {
        let (number, length) = leading_decimal(digits);
        return (length == digits.len()).then_some(number);
    }
    digits.iter().try_fold(0u64, |value, &digit| {
        value
            .checked_mul(radix.into())?
            .checked_add(char::from(digit).to_digit(radix)?.into())
    })
}

/// Parses an optionally negative integer: hex after `0x`, otherwise in `zero_radix` if it starts
/// with 0, else decimal.
#[inline]
pub(crate) fn parse_integer(text: &[u8], zero_radix: u32) -> Option<i128> {
    let (sign, digits) = match text.strip_prefix(b"-") {
        Some(digits) => (-1, digits),
        None => (1, text),
    };
    let magnitude = match digits {
        [b'0', b'x' | b'X', hex @ ..] => parse_digits(hex, 16),
        [b'0', ..] => parse_digits(digits, zero_radix),
        _ => parse_digits(digits, 10),
    };
    let value = sign * i128::from(magnitude?);
    (value >= i64::MIN.into()).then_some(value)
}

/// Makes text from a trace safe for a terminal: control characters, characters that reorder text,
/// and bytes that are not UTF-8 become escapes.
///
/// ```
/// assert_eq!(tracedat::printable(b"caf\xe9\x1b[2J"), r"caf\xe9\x1b[2J");
/// ```
pub fn printable(bytes: &[u8]) -> Cow<'_, str> {
    escape(bytes, is_unsafe_on_terminal)
}

/// Controls, those that turn the direction of text, and the two that XML forbids besides.
pub(crate) fn is_unsafe_on_terminal(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// Writes each byte that is not UTF-8, and each byte of a chosen character, as `\xNN`.
pub(crate) fn escape(bytes: &[u8], chosen: impl Fn(char) -> bool) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes)
        && !text.chars().any(&chosen)
    {
        return Cow::Borrowed(text);
    }
    let mut text = String::with_capacity(bytes.len() + 8);
    let push_escaped = |text: &mut String, bytes: &[u8]| {
        for byte in bytes {
            _ = write!(text, "\\x{byte:02x}");
        }
    };
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if chosen(c) {
                push_escaped(&mut text, c.encode_utf8(&mut [0; 4]).as_bytes())
            } else {
                text.push(c)
            }
        }
        push_escaped(&mut text, chunk.invalid());
    }
    Cow::Owned(text)
}

/// Ends a message about the unknown name `wanted` with the nearest `candidates`, which may be
/// `system/name`.
pub(crate) fn suggestion(wanted: &str, candidates: impl IntoIterator<Item = String>) -> String {
    const LONGEST_NAME: usize = 256;
    let last_part = |name: &str| name.rsplit('/').next().unwrap_or(name).to_lowercase();
    let wanted = last_part(wanted);
    let tolerance = (wanted.len() / 3).max(2);
    let mut near = Vec::new();
    for candidate in candidates {
        if candidate.len().max(wanted.len()) >= LONGEST_NAME {
            continue;
        }
        let distance = strsim::levenshtein(&wanted, &last_part(&candidate));
        if distance <= tolerance || (wanted.len() > 2 && candidate.contains(&wanted)) {
            near.push((distance, format!("`{candidate}`")));
        }
    }
    near.sort();
    near.dedup();
    let names: Vec<_> = near.into_iter().take(4).map(|(_, name)| name).collect();
    if names.is_empty() {
        return String::new();
    }
    format!("; did you mean {}?", names.join(" or "))
}

/// The softirqs by number, which are the same in every kernel.
pub(crate) const SOFTIRQS: [&str; 10] = [
    "HI", "TIMER", "NET_TX", "NET_RX", "BLOCK", "IRQ_POLL", "TASKLET", "SCHED", "HRTIMER", "RCU",
];

/// The block tracer's letters, by the number of the action.
pub(crate) const BLOCK_ACTIONS: [&str; 16] = [
    "", "Q", "M", "F", "G", "S", "R", "D", "C", "P", "U", "UT", "I", "X", "B", "A",
];
