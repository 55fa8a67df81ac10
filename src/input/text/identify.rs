//! Tells which event a line holds. The kernel prints many without their name.

use std::io::Write;

use super::frames::PerfFrame;
use super::header::{Header, Layout, split_digits};
use crate::base::strings::{find, parse_digits, split_once};
use crate::input::event_name::split_perf_name;

pub(super) struct Identified<'l> {
    /// `name` or `system:name`.
    pub(super) name: &'l [u8],
    pub(super) message: &'l [u8],
    /// perf may end the line with the place where the event happened.
    pub(super) frame: Option<PerfFrame<'l>>,
}

fn is_name(text: &[u8]) -> bool {
    (1..=128).contains(&text.len()) && text.iter().all(|&byte| IS_IN_NAMES[usize::from(byte)])
}

const IS_IN_NAMES: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < 128u8 {
        table[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.');
        byte += 1;
    }
    table
};

fn split_word(text: &[u8]) -> (&[u8], &[u8]) {
    let (word, rest) = text.split_at(
        text.iter()
            .position(|byte| matches!(byte, b' ' | b'\t'))
            .unwrap_or(text.len()),
    );
    (word, rest.trim_ascii_start())
}

/// `tracer` is the one that the text's title names. `spare` holds what is not a part of the line.
pub(super) fn identify<'l>(
    header: &Header<'l>,
    tracer: &[u8],
    spare: &'l mut Vec<u8>,
) -> Option<Identified<'l>> {
    spare.clear();
    if header.layout == Layout::Perf {
        return identify_perf(header.rest, spare);
    }
    let mut rest = header.rest;
    // The column of `--ts-diff`.
    if rest.starts_with(b"(+") {
        rest = split_word(rest).1;
    }
    let length = rest
        .iter()
        .position(|&byte| !IS_IN_NAMES[usize::from(byte)]);
    let (name, message): (&[u8], _) = match rest.split_at(length.unwrap_or(0)) {
        (b"tracing_mark_write" | b"0" | b"", [b':'] | [b':', b' ' | b'\t', ..]) => (b"print", rest),
        ([b'0', b'x', ..], _) if split_word(rest).0.ends_with(b":") => (b"print", rest),
        (name, [b':', after @ ..])
            if name.len() <= 128 && matches!(after, [] | [b' ' | b'\t', ..]) =>
        {
            (name, after.trim_ascii_start())
        }
        _ => (nameless(rest, tracer, spare)?, rest),
    };
    Some(Identified {
        name,
        message,
        frame: None,
    })
}

/// The name of an event that shows only its message.
fn nameless<'l>(message: &[u8], tracer: &[u8], spare: &'l mut Vec<u8>) -> Option<&'l [u8]> {
    let has = |part: &[u8]| find(message, part).is_some();
    let (number, after_number) = split_digits(message);
    Some(match (message, after_number) {
        _ if message.starts_with(b"<stack trace") => b"kernel_stack",
        _ if message.starts_with(b"<user stack trace") => b"user_stack",
        ([b'<', b'-', ..], _) => b"function",
        ([b'#', ..], _) if has(b" buf:") => b"ftrace:raw_data",
        ([b'#', ..], _) if has(b" inner/outer(us):") => b"hwlat",
        ([b'#', ..], _) if has(b" timer_latency ") => b"timerlat",
        (_, [b':', ..]) if !number.is_empty() && has(b" + [") => b"wakeup",
        (_, [b':', ..]) if !number.is_empty() && has(b" ==> [") => b"context_switch",
        (_, [b',', b'0'..=b'9', ..]) if !number.is_empty() => b"blktrace",
        (_, [b' ', ..])
            if message
                .iter()
                .all(|byte| matches!(byte, b'0'..=b'9' | b' ' | b'.')) =>
        {
            b"osnoise"
        }
        _ => return starting_with_symbol(message, tracer, spare),
    })
}

/// Functions, markers and system calls.
fn starting_with_symbol<'l>(
    message: &[u8],
    tracer: &[u8],
    spare: &'l mut Vec<u8>,
) -> Option<&'l [u8]> {
    let (symbol, mut rest) = message.split_at(
        message
            .iter()
            .position(|byte| b" (+".contains(byte))
            .unwrap_or(message.len()),
    );
    if !is_name(symbol) {
        return None;
    }
    // Options add an offset, a module and an address.
    let plain_length = rest.len();
    if let Some(offset) = rest.strip_prefix(b"+0x") {
        rest = &offset[offset
            .iter()
            .take_while(|byte| byte.is_ascii_hexdigit() || b"/x".contains(byte))
            .count()..];
    }
    for (opening, closing) in [(b" [", b"]"), (b" <", b">")] {
        if let Some(inside) = rest
            .strip_prefix(opening)
            .filter(|inside| !inside.starts_with(b"-"))
        {
            rest = split_once(inside, closing)?.1;
        }
    }
    let is_surely_symbol =
        rest.len() < plain_length || symbol.contains(&b'_') || !matches!(tracer, b"" | b"nop");
    if rest.starts_with(b":") {
        return Some(b"print");
    }
    if find(rest, b" <-").is_some() || rest.is_empty() && is_surely_symbol {
        return Some(b"function");
    }
    let side: &[u8] = match rest {
        [b' ', b'-', b'>', b' ', ..] => b"sys_exit_",
        [b'(', .., b')'] => b"sys_enter_",
        _ => return None,
    };
    spare.extend_from_slice(side);
    spare.extend_from_slice(symbol.strip_prefix(b"sys_")?);
    Some(spare)
}

/// `[PERIOD] EVENT: [MESSAGE] [ADDRESS SYMBOL (FILE)]`.
fn identify_perf<'l>(rest: &'l [u8], spare: &'l mut Vec<u8>) -> Option<Identified<'l>> {
    let (first, after) = split_word(rest);
    let period = parse_digits(first, 10);
    let (written, message) = if period.is_some() {
        split_word(after)
    } else {
        (first, after)
    };
    let (system, name) = split_perf_name(str::from_utf8(written.strip_suffix(b":")?).ok()?);
    if !is_name(name.as_bytes()) || system.is_some_and(|system| !is_name(system.as_bytes())) {
        return None;
    }
    let (message, frame) = PerfFrame::split_off(message);
    if let Some(system) = system {
        return Some(Identified {
            name: &written[..system.len() + 1 + name.len()],
            message,
            frame,
        });
    }
    if !message.is_empty() {
        return Some(Identified {
            name: name.as_bytes(),
            message,
            frame,
        });
    }
    // A sample gets the fields that it has in a perf.data.
    if let Some(frame) = &frame {
        _ = write!(spare, "ip={:#x} ", frame.address);
    }
    if let Some(period) = period {
        _ = write!(spare, "period={period}");
    }
    Some(Identified {
        name: name.as_bytes(),
        message: spare.trim_ascii_end(),
        frame,
    })
}
