//! Matches a message with a spelling, which is its text with a hole for each field.
//!
//! `{n}` is field n, `{_}` a word to pass over, and `{~}` any number of spaces. More may follow the
//! spelling after a space. A letter, as in `{n:x}`, says how the field is written:
//!
//! | | |
//! |---|---|
//! | `x` | in hex |
//! | `d` | a device's major and minor number |
//! | `s`, `n`, `i` | a task's state: as letters, as the kernel's bits, as the letter of an index |
//! | `r` | an interrupt handler's result, or a truth value |
//! | `v` | a softirq's name |
//! | `c` | timerlat's context |
//! | `a`, `b` | the block tracer's action; a number of bytes, written as sectors |
//! | `f` | a function, whose offset, address and arguments are left out |
//! | `w` | one word |

use std::ops::Range;

use crate::base::strings::{
    BLOCK_ACTIONS, SOFTIRQS, find, leading_decimal, parse_digits, parse_integer, split_once,
    starts_with,
};

/// Today's letters and bits, and then those that only older kernels have. `+` is preemption.
pub(super) const STATES: &[u8; 13] = b"SDTtXZPI+KWNx";
const IDLE: u64 = 0x80;
const PREEMPTED: u64 = 0x100;

/// A field's value in a line.
#[derive(Clone)]
pub(super) enum Found {
    Absent,
    /// A part of the message.
    Text(Range<usize>),
    Number(u64),
    /// A task's state in today's bits, where the line has those of a kernel before 4.14.
    OldState(u64),
    /// The value of a key, and what it is as a number. Which of them counts is known only once all its
    /// values have been seen.
    Either(Range<usize>, u64),
}

#[derive(Clone, Copy)]
enum Hole {
    End,
    Word,
    Spaces,
    Text {
        slot: usize,
        style: u8,
    },
    Number {
        slot: usize,
        style: u8,
        is_wide: bool,
    },
}

/// Each piece is some literal text and the hole after it.
#[derive(Clone)]
pub(super) struct Spelling(Vec<(&'static [u8], Hole)>);

impl Spelling {
    /// Each of `fields` is a type and a name.
    pub(super) fn compile(mut text: &'static str, fields: &[&str]) -> Spelling {
        let mut pieces = Vec::new();
        while let Some((literal, rest)) = text.split_once('{')
            && let Some((inside, rest)) = rest.split_once('}')
        {
            let hole = match inside.as_bytes() {
                b"~" => Hole::Spaces,
                [digit @ b'0'..=b'9', style @ ..] => {
                    let (slot, style) = (
                        usize::from(digit - b'0'),
                        style.last().copied().unwrap_or(0),
                    );
                    match fields[slot].split(' ').next() {
                        Some("char[]") => Hole::Text { slot, style },
                        kind => Hole::Number {
                            slot,
                            style,
                            is_wide: matches!(kind, Some("u64" | "long")),
                        },
                    }
                }
                _ => Hole::Word,
            };
            pieces.push((literal.as_bytes(), hole));
            text = rest;
        }
        pieces.push((text.as_bytes(), Hole::End));
        Spelling(pieces)
    }

    pub(super) fn matches(&self, message: &[u8], found: &mut [Found]) -> bool {
        match_from(&self.0, message, 0, found, &mut 256).is_some()
    }
}

fn count_while(text: &[u8], test: impl Fn(u8) -> bool) -> usize {
    text.iter()
        .position(|&byte| !test(byte))
        .unwrap_or(text.len())
}

/// Text takes as little as lets the rest fit. `attempts` bounds that search.
fn match_from(
    mut pieces: &[(&[u8], Hole)],
    message: &[u8],
    mut at: usize,
    found: &mut [Found],
    attempts: &mut u32,
) -> Option<()> {
    loop {
        let &(literal, hole) = pieces.split_off_first()?;
        if !starts_with(&message[at..], literal) {
            return None;
        }
        at += literal.len();
        let rest = &message[at..];
        match hole {
            Hole::End => {
                return (at == 0 || rest.first().is_none_or(|&next| next == b' ')).then_some(());
            }
            Hole::Word => at += count_while(rest, |byte| byte != b' '),
            Hole::Spaces => at += count_while(rest, |byte| byte == b' '),
            Hole::Number {
                slot,
                style,
                is_wide,
            } => {
                let is_part = |byte: u8| {
                    byte.is_ascii_alphanumeric()
                        || matches!(byte, b'-' | b'+' | b'|' | b'_')
                        || style == b'd' && byte == b','
                };
                // Most numbers are short and decimal, and one pass over them is enough.
                if let (0, (number, length @ 1..=9)) = (style, leading_decimal(rest))
                    && rest.get(length).is_none_or(|&next| next == b' ')
                {
                    found[slot] = Found::Number(number);
                    at += length;
                    continue;
                }
                let length = count_while(rest, is_part);
                found[slot] = convert(style, &rest[..length], is_wide)?;
                at += length;
            }
            Hole::Text { slot, style: b'w' } => {
                let start = at;
                let word = count_while(rest, |byte| byte != b' ');
                // A function may have its module after it.
                let module = match rest[word..].strip_prefix(b" ") {
                    Some(after @ [b'[', ..]) => 1 + count_while(after, |byte| byte != b' '),
                    _ => 0,
                };
                at += word + module;
                found[slot] = Found::Text(start..at);
            }
            Hole::Text { slot, style } => {
                let end = match pieces {
                    [([], Hole::End)] => message.len(),
                    _ => end_of_text(pieces, message, at, found, attempts)?,
                };
                let length = if style == b'f' {
                    count_while(&message[at..end], |byte| !b"+ (".contains(&byte))
                } else {
                    end - at
                };
                found[slot] = Found::Text(at..at + length);
                return Some(());
            }
        }
    }
}

/// The first place from `end` on at which `pieces` fit.
#[inline(always)]
fn end_of_text(
    pieces: &[(&[u8], Hole)],
    message: &[u8],
    mut end: usize,
    found: &mut [Found],
    attempts: &mut u32,
) -> Option<usize> {
    loop {
        *attempts = attempts.checked_sub(1)?;
        end += find(&message[end..], pieces.first()?.0)?;
        if match_from(pieces, message, end, found, attempts).is_some() {
            return Some(end);
        }
        end += 1;
    }
}

fn convert(style: u8, word: &[u8], is_wide: bool) -> Option<Found> {
    let position_in = |names: &[&str]| {
        names
            .iter()
            .position(|name| name.as_bytes() == word)
            .map(|at| at as u64)
    };
    Some(Found::Number(match (style, word) {
        (0, _) => {
            let number = parse_integer(word, 10)?;
            (is_wide || (i32::MIN.into()..=u32::MAX.into()).contains(&number))
                .then_some(number as u64)?
        }
        (b'x', _) => parse_digits(word.strip_prefix(b"0x").unwrap_or(word), 16)?,
        (b'd', _) => {
            let (major, minor) = split_once(word, b",")?;
            let [major, minor] = [parse_digits(major, 10)?, parse_digits(minor, 10)?];
            (major < 1 << 12 && minor < 1 << 20).then_some(major << 20 | minor)?
        }
        (b'a', [_, ..]) => position_in(&BLOCK_ACTIONS)?,
        (b'b', _) => parse_digits(word, 10).filter(|sectors| *sectors < 1 << 23)? * 512,
        (b'v', _) => position_in(&SOFTIRQS)?,
        (b'c', _) => position_in(&["irq", "thread", "user-ret"])?,
        (b'i', _) => position_in(&["R", "S", "D", "T", "t", "X", "Z", "P", "I"])?,
        (b'r', b"handled" | b"true") => 1,
        (b'r', b"unhandled" | b"false") => 0,
        (b'r', _) => parse_digits(word, 10)?,
        (b'n', _) => return Some(state_of_bits(parse_integer(word, 10)? as u64)),
        _ => state_of_letters(word)?,
    }))
}

fn state_of_letters(word: &[u8]) -> Option<u64> {
    match word {
        [] => None,
        // Idle in older kernels, in the short form of trace-cmd, and on OpenHarmony.
        b"D|N" | b"D|K|N" | b"W" | b"K" => Some(IDLE),
        _ => {
            let mut state = 0;
            for letter in word.iter().filter(|letter| !b"R|".contains(letter)) {
                state |= 1 << STATES.iter().position(|known| known == letter)?;
            }
            Some(state)
        }
    }
}

/// Since 4.14 a state is one bit, up to 256. Before, it was the task's own bits, and the one for
/// preemption came after the last of them: 1024 from 3.9, 2048 from 4.2 and 4096 from 4.8.
fn state_of_bits(bits: u64) -> Found {
    const KILLABLE: u64 = 0x80;
    const PARKED: u64 = 0x200;
    const NO_LOAD: u64 = 0x400;
    match bits {
        _ if bits <= PREEMPTED && bits.count_ones() <= 1 => Found::Number(bits),
        _ if bits & !KILLABLE == NO_LOAD | 2 => Found::OldState(IDLE),
        PARKED => Found::OldState(0x40),
        NO_LOAD.. => Found::OldState(PREEMPTED | bits & 0xf),
        _ => Found::OldState(bits & 0x3f),
    }
}
