//! The columns at the start of an event's line.
//!
//! ```text
//! ftrace       [INSTANCE: ]TASK-PID [(TGID)] [CPU] [FLAGS] TIME: ...
//! latency      [INSTANCE: ]TASK-PID CPUFLAGS TIME[us][MARK]: ...
//! perf script  TASK [PID/]TID [[CPU]] [TIME:] ...
//! ```

use std::sync::LazyLock;

use memchr::memchr_iter;

use crate::base::strings::{find_near, leading_decimal, parse_digits, split_once};
use crate::format::description::EventFlags;
use crate::stream::batch::UNKNOWN_CPU;

/// The width of the task's column, which is one more than the longest name.
const TASK_WIDTH: usize = 16;
/// No header is longer.
const LONGEST_HEADER: usize = 400;
/// The nanoseconds that the last digit of a time is worth, by its number of decimals.
const RESOLUTIONS: [u64; 10] = [
    1_000_000_000,
    100_000_000,
    10_000_000,
    1_000_000,
    100_000,
    10_000,
    1000,
    100,
    10,
    1,
];

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Time {
    /// Nanoseconds, and the worth of the last digit that was printed.
    Clock { nanoseconds: u64, resolution: u64 },
    /// What a clock without a unit has counted.
    Count(u64),
    #[default]
    Missing,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Layout {
    #[default]
    Ftrace,
    /// Its times count from the start of the trace.
    Latency,
    Perf,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Header<'l> {
    pub(super) layout: Layout,
    pub(super) instance: &'l [u8],
    pub(super) task: &'l [u8],
    pub(super) pid: i32,
    pub(super) process_id: Option<i32>,
    pub(super) cpu: u32,
    pub(super) flags: u8,
    pub(super) preempt_count: u8,
    pub(super) time: Time,
    pub(super) rest: &'l [u8],
}

pub(super) fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

fn split_last_digits(text: &[u8]) -> (&[u8], &[u8]) {
    let digits = text
        .iter()
        .rev()
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    text.split_at(text.len() - digits)
}

/// What stands before the last word, and that word.
fn split_last_word(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(
        text.iter()
            .rposition(u8::is_ascii_whitespace)
            .map_or(0, |space| space + 1),
    )
}

/// A pid, or the -1 that perf prints for a thread that is gone.
pub(super) fn parse_pid(text: &[u8]) -> Option<i32> {
    if text == b"-1" {
        return Some(-1);
    }
    parse_digits(text, 10)?.try_into().ok()
}

impl Time {
    pub(super) fn parse(text: &[u8]) -> Option<Time> {
        match Time::split_seconds(text) {
            Some((time, [])) => Some(time),
            _ => parse_digits(text, 10).map(Time::Count),
        }
    }

    /// Takes seconds with up to nine decimals off the start of a text.
    #[inline(always)]
    fn split_seconds(text: &[u8]) -> Option<(Time, &[u8])> {
        let (seconds, length) = leading_decimal(text);
        let rest = text[length..].strip_prefix(b".").filter(|_| length > 0)?;
        let (fraction, decimals) = leading_decimal(rest);
        let resolution = *RESOLUTIONS.get(decimals).filter(|_| decimals > 0)?;
        let nanoseconds = seconds
            .checked_mul(RESOLUTIONS[0])?
            .checked_add(fraction * resolution)?;
        Some((
            Time::Clock {
                nanoseconds,
                resolution,
            },
            &rest[decimals..],
        ))
    }

    pub(super) fn from_microseconds(digits: &[u8]) -> Option<Time> {
        Some(Time::Clock {
            nanoseconds: parse_digits(digits, 10)?.checked_mul(1000)?,
            resolution: 1000,
        })
    }
}

/// Takes `[FLAGS] TIME:` off the start of a text.
#[inline(always)]
fn split_flags_and_time(text: &[u8]) -> Option<(&[u8], Time, &[u8])> {
    // Nearly all lines have five flags and then seconds, and one pass over those is enough.
    if let Some(([b' ', flags @ .., b' '], rest)) = text.split_first_chunk::<7>()
        && flags.iter().fold(true, |are_flags, &flag| {
            are_flags & (flag > b' ') & (flag != b':')
        })
        && let Some((time, [b':', rest @ ..])) = Time::split_seconds(rest.trim_ascii_start())
    {
        return Some((flags, time, rest));
    }
    let (columns, rest) = split_once(text, b":")?;
    let mut time_at = columns
        .iter()
        .rposition(|byte| !byte.is_ascii_digit() && *byte != b'.')?
        + 1;
    // trace-cmd lets a long count run into the flags.
    if let [b' ', first_flag, ..] = columns
        && columns.len() > 16
        && !first_flag.is_ascii_digit()
        && !columns[1..].contains(&b' ')
        && !columns[6..].contains(&b'.')
    {
        time_at = 6;
    }
    let (flags, time) = columns.split_at(time_at);
    Some((flags.trim_ascii(), Time::parse(time)?, rest))
}

impl<'l> Header<'l> {
    /// A name may hold anything, so the line is read outward from each `[` or `:` until all fits.
    pub(super) fn parse(line: &'l [u8]) -> Option<Header<'l>> {
        let start = &line[..line.len().min(LONGEST_HEADER)];
        let mut with_cpu = memchr_iter(b'[', start)
            .filter_map(|at| Header::around_cpu(&line[..at], &line[at + 1..]));
        if let Some(first) = with_cpu.next() {
            // A whole header that fits the task's column is a task's name.
            let is_name = line.len() - first.rest.len() <= TASK_WIDTH + 1;
            return Some(if is_name {
                with_cpu.next().unwrap_or(first)
            } else {
                first
            });
        }
        memchr_iter(b':', start).find_map(|at| {
            let (columns, rest) = (&line[..at], line[at + 1..].trim_ascii_start());
            let header = Header::latency(columns).or_else(|| Header::perf_without_cpu(columns))?;
            Some(Header { rest, ..header })
        })
    }

    fn around_cpu(before: &'l [u8], after: &'l [u8]) -> Option<Header<'l>> {
        let (cpu, after) = match after {
            [b'?', b'?', b'?', after @ ..]
            | [b'-', b'0', b'1', after @ ..]
            | [b'-', b'0', b'0', b'1', after @ ..] => (UNKNOWN_CPU, after),
            _ => {
                let (cpu, length @ 1..) = leading_decimal(after) else {
                    return None;
                };
                (i32::try_from(cpu).ok()? as u32, &after[length..])
            }
        };
        let (flags, time, rest) = split_flags_and_time(after.strip_prefix(b"]")?)?;
        let (flags, preempt_count) = parse_flags(flags)?;
        let before = before.trim_ascii_end();
        let task = Header::ftrace_task(before).or_else(|| Header::perf_task(before))?;
        Some(Header {
            cpu,
            flags,
            preempt_count,
            time,
            rest: rest.trim_ascii_start(),
            ..task
        })
    }

    /// `[INSTANCE: ]TASK-PID [(TGID)]`.
    #[inline(always)]
    fn ftrace_task(mut text: &'l [u8]) -> Option<Header<'l>> {
        let mut process_id = None;
        if let Some(inside) = text.strip_suffix(b")") {
            let opening = inside
                .iter()
                .rposition(|byte| !matches!(byte, b'0'..=b'9' | b'-' | b' '))?;
            process_id = parse_pid(inside[opening + 1..].trim_ascii());
            text = inside[..=opening].strip_suffix(b"(")?.trim_ascii_end();
        }
        let (before, digits) = split_last_digits(text);
        let task = before.strip_suffix(b"-")?;
        // These are perf's `:-1 -1` and `-1/-1`.
        if digits == b"1"
            && (task.ends_with(b"-1/")
                || task.ends_with(b" ") && task.trim_ascii().starts_with(b":-1"))
        {
            return None;
        }
        let (prefix, column) = task.split_at(task.len().saturating_sub(TASK_WIDTH));
        let (instance, task) = match prefix.trim_ascii().strip_suffix(b":") {
            Some(instance) => (instance, column),
            None => (&b""[..], task),
        };
        Some(Header {
            instance,
            task: task.trim_ascii_start(),
            pid: parse_pid(digits)?,
            process_id,
            ..Header::default()
        })
    }

    /// `TASK [PID/]TID`.
    fn perf_task(text: &'l [u8]) -> Option<Header<'l>> {
        let (task, ids) = split_last_word(text);
        let (process_id, tid) = match split_once(ids, b"/") {
            Some((pid, tid)) => (Some(parse_pid(pid)?), tid),
            None if task.is_empty() => return None,
            None => (None, ids),
        };
        Some(Header {
            layout: Layout::Perf,
            task: task.trim_ascii(),
            pid: parse_pid(tid)?,
            process_id: process_id.filter(|&pid| pid >= 0),
            cpu: UNKNOWN_CPU,
            ..Header::default()
        })
    }

    fn perf_without_cpu(columns: &'l [u8]) -> Option<Header<'l>> {
        let (before, time) = split_last_word(columns);
        let time = Time::parse(time).filter(|time| matches!(time, Time::Clock { .. }))?;
        Some(Header {
            time,
            ..Header::perf_task(before.trim_ascii_end())?
        })
    }

    fn latency(columns: &'l [u8]) -> Option<Header<'l>> {
        // A mark tells how long it is until the next line.
        let (layout, (before, time)) = match columns {
            [time @ .., b'u', b's', _] => (Layout::Latency, split_last_word(time)),
            _ => (Layout::Ftrace, split_last_word(columns)),
        };
        let time = if layout == Layout::Latency {
            Time::from_microseconds(time)?
        } else {
            Time::parse(time)?
        };
        let (before, cpu_and_flags) = split_last_word(before.trim_ascii_end());
        let (cpu, flags) = match cpu_and_flags.strip_prefix(b"???") {
            Some(flags) => (UNKNOWN_CPU, flags),
            None => {
                let (digits, flags) = split_digits(cpu_and_flags);
                (i32::try_from(parse_digits(digits, 10)?).ok()? as u32, flags)
            }
        };
        let (flags, preempt_count) = parse_flags(flags)
            .filter(|_| matches!(flags.first(), Some(b'.' | b'd' | b'D' | b'b' | b'X')))?;
        let mut header = Header::ftrace_task(before.trim_ascii_end())?;
        // The layout cuts names, so one that fills its column is not known.
        if header.task.len() >= 8 {
            header.task = &[];
        }
        Some(Header {
            layout,
            cpu,
            flags,
            preempt_count,
            time,
            ..header
        })
    }

    /// `TASK [PID/]TID [[CPU]] [PERIOD] EVENT:` and no more, which is a sample that has no time.
    pub(super) fn parse_timeless(line: &'l [u8]) -> Option<Header<'l>> {
        let (before, _event) = split_last_word(line.trim_ascii_end().strip_suffix(b":")?);
        let rest = &line[before.len()..];
        let (task, last) = split_last_word(before.trim_ascii_end());
        if let [b'[', cpu @ .., b']'] = last {
            let cpu = i32::try_from(parse_digits(cpu, 10)?).ok()? as u32;
            return Some(Header {
                cpu,
                rest,
                ..Header::perf_task(task.trim_ascii_end())?
            });
        }
        match Header::perf_task(task.trim_ascii_end()) {
            Some(header) if parse_digits(last, 10).is_some() => Some(Header {
                rest: &line[task.len()..],
                ..header
            }),
            _ => Some(Header {
                rest,
                ..Header::perf_task(before.trim_ascii_end())?
            }),
        }
    }
}

/// For each of the three columns, what each letter stands for.
static FLAGS_BY_LETTER: LazyLock<[[EventFlags; 256]; 3]> = LazyLock::new(|| {
    EventFlags::KERNEL_COLUMNS.map(|(column, known)| {
        std::array::from_fn(|letter| {
            // A letter's position has a bit for each of its column's flags.
            let position = known.iter().position(|&known| usize::from(known) == letter);
            let is_set = |&(bit, _): &(usize, _)| position.unwrap_or(0) >> bit & 1 == 1;
            column
                .into_iter()
                .enumerate()
                .filter(is_set)
                .map(|(_, flag)| flag)
                .collect()
        })
    })
});

/// Returns `common_flags` and `common_preempt_count`.
#[inline(always)]
pub(super) fn parse_flags(text: &[u8]) -> Option<(u8, u8)> {
    let mut flags = EventFlags::empty();
    let (letters, depth, migration_depth) = match *text {
        [] => return Some((0, 0)),
        [b'-', b'0', b'x', ref hex @ ..] => return Some((parse_digits(hex, 16)? as u8, 0)),
        _ if text.len() > 8 || find_near(text, b' ').is_some() => return None,
        // PREEMPT_RT has a column for lazy preemption after the second, and one for its depth.
        [
            interrupts,
            resched,
            lazy @ (b'.' | b'L'),
            context,
            depth,
            _,
            ref rest @ ..,
        ] => {
            flags.set(EventFlags::NEED_RESCHED_LAZY, lazy == b'L');
            ([interrupts, resched, context], depth, rest.first().copied())
        }
        [interrupts, resched, context, depth, ref rest @ ..] => {
            ([interrupts, resched, context], depth, rest.first().copied())
        }
        _ => return None,
    };
    for (letter, meanings) in letters.into_iter().zip(&*FLAGS_BY_LETTER) {
        flags |= meanings[usize::from(letter)];
    }
    let digit = |letter: u8| char::from(letter).to_digit(16).unwrap_or(0) as u8;
    Some((
        flags.bits(),
        digit(depth) | migration_depth.map_or(0, digit) << 4,
    ))
}
