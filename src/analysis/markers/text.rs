//! The text that programs write to `trace_marker`, in the form that Android's atrace has made common.

use crate::base::strings::{parse_integer, split_once};
use crate::{Field, Format, Trace};

/// What follows the letter and the process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Marker<'m> {
    /// `B|pid|name`
    Begin(&'m [u8]),
    /// `E`, with anything after a `|`.
    End,
    /// `S|pid|name|cookie` and `G|pid|track|name|cookie`
    Start { name: &'m [u8], label: Label<'m> },
    /// `F|pid|name|cookie` and `H|pid|track|cookie`
    Finish(Label<'m>),
    /// `C|pid|name|value`
    Count { name: &'m [u8], value: &'m [u8] },
}

/// What the ends of an asynchronous span have in common, within a process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Label<'m> {
    /// Its name or its track.
    pub(super) name: &'m [u8],
    pub(super) cookie: i64,
}

/// The field that has the text, if the format is that of markers.
pub(super) fn text_field<'t>(format: &'t Format, _: &Trace) -> Option<&'t Field> {
    match format.name() {
        "print" | "tracing_mark_write" => format.find_field("buf"),
        "lttng_logger" => format.find_field("msg"),
        _ => None,
    }
}

fn last_part(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let bar = text.iter().rposition(|&byte| byte == b'|')?;
    Some((&text[..bar], &text[bar + 1..]))
}

fn label(text: &[u8]) -> Option<Label<'_>> {
    let (name, cookie) = last_part(text)?;
    Some(Label {
        name,
        cookie: parse_integer(cookie, 10)? as i64,
    })
}

/// The process and the marker. `None` for any other text.
#[inline(always)]
pub(super) fn parse(text: &[u8]) -> Option<(i32, Marker<'_>)> {
    let (letter, rest) = match text.trim_ascii_end() {
        [b'E'] | [b'E', b'|', ..] => return Some((0, Marker::End)),
        [letter, b'|', rest @ ..] => (letter, rest),
        _ => return None,
    };
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let process = rest[..digits].iter().try_fold(0i32, |number, digit| {
        number.checked_mul(10)?.checked_add((digit - b'0').into())
    })?;
    let rest = rest[digits..].strip_prefix(b"|")?;
    let marker = match letter {
        b'B' => Marker::Begin(rest),
        b'S' => label(rest).map(|label| Marker::Start {
            name: label.name,
            label,
        })?,
        b'G' => {
            let whole = label(rest)?;
            let (track, name) = split_once(whole.name, b"|")?;
            Marker::Start {
                name,
                label: Label {
                    name: track,
                    ..whole
                },
            }
        }
        b'F' => Marker::Finish(label(rest)?),
        b'H' => {
            // Older writers repeat the name after the track.
            let whole = label(rest)?;
            let track = split_once(whole.name, b"|").map_or(whole.name, |(track, _)| track);
            Marker::Finish(Label {
                name: track,
                ..whole
            })
        }
        b'C' => {
            // A category may follow the value.
            let (name, rest) = split_once(rest, b"|")?;
            let value = split_once(rest, b"|").map_or(rest, |(value, _)| value);
            Marker::Count { name, value }
        }
        _ => return None,
    };
    Some((process, marker))
}
