//! The columns at the start of an event's line.
//!
//! ```text
//! ftrace      [INSTANCE: ]TASK-PID [(TGID)] [CPU] [FLAGS] TIME: ...
//! perf script TASK [PID/]TID [CPU] TIME: ...
//! ```

use crate::base::strings::{parse_digits, split_once};
use crate::description::EventFlags;
use crate::input::clock::parse_seconds;

/// The width of the task's column, which is one more than the longest name.
const TASK_WIDTH: usize = 16;

pub(super) struct Header<'l> {
    pub(super) instance: &'l [u8],
    pub(super) task: &'l [u8],
    pub(super) pid: i32,
    pub(super) cpu: u32,
    pub(super) flags: u8,
    pub(super) preempt_count: u8,
    pub(super) time: u64,
    /// The time's last digit in nanoseconds; `None` if it is a bare count.
    pub(super) resolution: Option<u64>,
    pub(super) is_perf: bool,
    pub(super) rest: &'l [u8],
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

fn split_last_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(
        text.len()
            - text
                .iter()
                .rev()
                .take_while(|byte| byte.is_ascii_digit())
                .count(),
    )
}

impl<'l> Header<'l> {
    /// A name may hold anything, so the line is read outward from each `[` until all fits.
    pub(super) fn parse(line: &'l [u8]) -> Option<Header<'l>> {
        let bracket_from = |start: usize| {
            Some(start + memchr::memchr(b'[', line[..line.len().min(400)].get(start..)?)?)
        };
        let brackets = std::iter::successors(bracket_from(0), |at| bracket_from(at + 1));
        let mut candidates = brackets.filter_map(|at| Header::around(&line[..at], &line[at + 1..]));
        let first = candidates.next()?;
        // A whole header that fits the task's column is a task's name.
        Some(if line.len() - first.rest.len() <= TASK_WIDTH + 1 {
            candidates.next().unwrap_or(first)
        } else {
            first
        })
    }

    fn around(before: &'l [u8], after: &'l [u8]) -> Option<Header<'l>> {
        let (cpu, after) = split_digits(after);
        let (columns, rest) = split_once(after.strip_prefix(b"]")?, b":")?;
        let time_at = columns
            .iter()
            .rposition(|byte| !byte.is_ascii_digit() && *byte != b'.')?
            + 1;
        // trace-cmd lets a long count run into the flags.
        let glued = columns.len() > 16
            && columns[0] == b' '
            && !columns[1..].contains(&b' ')
            && !columns[6..].contains(&b'.');
        let (flags, time) = columns.split_at(if glued && !columns[1].is_ascii_digit() {
            6
        } else {
            time_at
        });
        let decimals = time.iter().rev().position(|&byte| byte == b'.');
        let time = if decimals.is_some() {
            parse_seconds(time)?
        } else {
            parse_digits(time, 10)?
        };
        let (flags, preempt_count) = parse_flags(flags.trim_ascii())?;

        let mut before = before.trim_ascii_end();
        if let Some(inside) = before.strip_suffix(b")") {
            let tgid_length = inside
                .iter()
                .rev()
                .take_while(|byte| matches!(byte, b'0'..=b'9' | b'-' | b' '))
                .count();
            before = inside[..inside.len() - tgid_length]
                .strip_suffix(b"(")?
                .trim_ascii_end();
        }
        let (before, pid) = split_last_digits(before);
        let pid = i32::try_from(parse_digits(pid, 10)?).ok()?;
        let (task, pid, is_perf) = match before {
            [task @ .., b' ', b'-'] if pid == 1 && task.trim_ascii().starts_with(b":-1") => {
                (task, -1, true)
            }
            [task @ .., b'-', b'1', b'/', b'-'] if pid == 1 => (task, -1, true),
            [task @ .., b'-'] => (task, pid, false),
            [task @ .., b'/'] => (split_last_digits(task).0, pid, true),
            [task @ .., b' '] => (task, pid, true),
            _ => return None,
        };
        let (prefix, column) = task.split_at(task.len().saturating_sub(TASK_WIDTH));
        let (instance, task) = match prefix.trim_ascii().strip_suffix(b":") {
            Some(instance) if !is_perf => (instance, column.trim_ascii_start()),
            _ => (
                &b""[..],
                if is_perf {
                    task.trim_ascii()
                } else {
                    task.trim_ascii_start()
                },
            ),
        };
        let (cpu, resolution) = (
            parse_digits(cpu, 10)?.try_into().ok()?,
            decimals.map(|decimals| 10u64.pow(9 - decimals as u32)),
        );
        Some(Header {
            instance,
            task,
            pid,
            cpu,
            flags,
            preempt_count,
            time,
            resolution,
            is_perf,
            rest: rest.trim_ascii_start(),
        })
    }
}

/// Returns `common_flags` and `common_preempt_count`.
fn parse_flags(text: &[u8]) -> Option<(u8, u8)> {
    if let Some(hex) = text.strip_prefix(b"-0x") {
        return Some((parse_digits(hex, 16)? as u8, 0));
    }
    if !matches!(text.len(), 0 | 4..=8) || text.contains(&b' ') {
        return None;
    }
    let mut flags = EventFlags::empty();
    for (letter, (column, letters)) in text.iter().zip(EventFlags::KERNEL_COLUMNS) {
        let position = letters
            .iter()
            .position(|known| known == letter)
            .unwrap_or(0);
        (0..3)
            .filter(|bit| position >> bit & 1 == 1)
            .for_each(|bit| flags |= column[bit]);
    }
    let depth = |at: usize| {
        text.get(at..=at)
            .and_then(|digit| parse_digits(digit, 16))
            .unwrap_or(0) as u8
    };
    Some((flags.bits(), depth(3) | depth(4) << 4))
}
