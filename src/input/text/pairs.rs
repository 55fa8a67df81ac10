//! Finds the fields of an event that is not known: `key=value`, `key = value,` or a system call's
//! `key: value,`.

use std::ops::Range;

use memchr::{memchr, memchr2};

use crate::base::strings::{find, parse_digits, parse_integer};

/// Keys with such a part are often printed as hex without `0x`, so their digits prove nothing.
const HEX_HINTS: [&str; 12] = [
    "addr", "address", "flags", "mask", "ptr", "ip", "handler", "site", "page", "func", "function",
    "caller",
];

pub(super) struct Pair {
    pub(super) key: Range<usize>,
    pub(super) value: Range<usize>,
    pub(super) is_quoted: bool,
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// The next key from `from` on, and where its value starts.
fn next_key(message: &[u8], mut from: usize) -> Option<(Range<usize>, usize)> {
    loop {
        let sign = from + memchr(b'=', &message[from..])?;
        let is_spaced = message[..sign].ends_with(b" ") && message[sign..].starts_with(b"= ");
        let end = sign - usize::from(is_spaced);
        let start = end
            - message[..end]
                .iter()
                .rev()
                .take(64)
                .take_while(|&&byte| is_word(byte))
                .count();
        let starts_word = start == 0 || b" ,[({\t".contains(&message[start - 1]);
        if (from..end).contains(&start)
            && starts_word
            && !message[start].is_ascii_digit()
            && message.get(sign + 1) != Some(&b'=')
        {
            return Some((start..end, sign + 1 + usize::from(is_spaced)));
        }
        from = sign + 1;
    }
}

/// The length of the quoted string that `text` starts with, with its quotes.
fn quoted_length(text: &[u8]) -> Option<usize> {
    let &quote @ (b'"' | b'\'') = text.first()? else {
        return None;
    };
    let mut at = 1;
    loop {
        at += memchr2(quote, b'\\', text.get(at..)?)?;
        if text[at] == quote && text.get(at + 1).is_none_or(|next| b" ,)]}".contains(next)) {
            return Some(at + 1);
        }
        at += if text[at] == quote { 1 } else { 2 };
    }
}

/// Takes off what separates a value from the next key, a bracket that it did not open, and a unit.
fn trim_value(mut value: &[u8]) -> &[u8] {
    while let [rest @ .., b' ' | b'\t' | b',' | b'[' | b'(' | b'{'] = value {
        value = rest;
    }
    match value {
        [rest @ .., b']'] if !rest.contains(&b'[') => rest,
        [rest @ .., b')'] if !rest.contains(&b'(') => rest,
        _ => value.strip_suffix(b" [ns]").unwrap_or(value),
    }
}

pub(super) fn pairs_in(message: &[u8]) -> impl Iterator<Item = Pair> {
    let mut next = next_key(message, 0);
    // A quote that is not closed would be searched for again and again.
    let mut may_have_quotes = true;
    std::iter::from_fn(move || {
        let (key, start) = next.take()?;
        if may_have_quotes && matches!(message.get(start), Some(b'"' | b'\'')) {
            if let Some(length) = quoted_length(&message[start..]) {
                next = next_key(message, start + length);
                return Some(Pair {
                    key,
                    value: start + 1..start + length - 1,
                    is_quoted: true,
                });
            }
            may_have_quotes = false;
        }
        next = next_key(message, start);
        let next_start = next.as_ref().map_or(message.len(), |(key, _)| key.start);
        let end = start + trim_value(&message[start..next_start]).len();
        let value = end - message[start..end].trim_ascii_start().len()..end;
        Some(Pair {
            key,
            value,
            is_quoted: false,
        })
    })
}

/// The arguments in `sys_read(fd: 3, count: 0x200)`, or in the same without its name and brackets.
/// What the kernel adds after a value, such as the string at an address, is left out.
pub(super) fn arguments_in(message: &[u8]) -> impl Iterator<Item = Pair> {
    let word_end = |start: usize| {
        start
            + message[start..]
                .iter()
                .take_while(|&&byte| is_word(byte))
                .count()
    };
    let mut start = Some(if message.starts_with(b"sys_") {
        (word_end(0) + 1).min(message.len())
    } else {
        0
    });
    std::iter::from_fn(move || {
        let key = start?..word_end(start?);
        let value_start = key.end + 2;
        let rest = message[key.end..]
            .strip_prefix(b": ")
            .filter(|_| !key.is_empty())?;
        let mut end = value_start
            + rest
                .iter()
                .take_while(|byte| !b" ,)".contains(byte))
                .count();
        let value = value_start..end;
        if message[end..].starts_with(b" \"") {
            end =
                quoted_length(&message[end + 1..]).map_or(message.len(), |length| end + 1 + length);
        }
        start = find(&message[end..], b", ").map(|comma| end + comma + 2);
        Some(Pair {
            key,
            value,
            is_quoted: false,
        })
    })
}

/// The radix of a system call's arguments that have no `0x`. It is 16 but for the `openat` of kernels
/// that name its flags.
pub(super) fn radix_of_arguments(message: &[u8]) -> u32 {
    if message.starts_with(b"sys_openat(") && find(message, b", flags: O_").is_some() {
        10
    } else {
        16
    }
}

/// Newer kernels print a mode in octal.
pub(super) fn argument_as_number(key: &[u8], value: &[u8], radix: u32) -> Option<i128> {
    match value {
        [b'0', b'x', digits @ ..] => parse_digits(digits, 16),
        [b'0', ..] if key == b"mode" => parse_digits(value, 8),
        _ => parse_digits(value, radix),
    }
    .map(i128::from)
}

pub(super) fn may_be_bare_hex(key: &[u8]) -> bool {
    key.split(|&byte| byte == b'_')
        .any(|part| HEX_HINTS.iter().any(|hint| hint.as_bytes() == part) || part.ends_with(b"addr"))
}

/// `None` unless the value is surely this number.
pub(super) fn value_as_number(value: &[u8], may_be_bare_hex: bool) -> Option<i128> {
    match value {
        [b'0', b'x', ..] | [_] => {}
        // A pointer is printed as bare hex, and may happen to have no letter in it.
        [b'0', ..] if value.len() >= 8 => return None,
        _ if may_be_bare_hex => return None,
        _ => {}
    }
    parse_integer(value, 10)
}
