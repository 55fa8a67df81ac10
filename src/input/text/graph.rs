//! The text of the function_graph tracer, which shows calls and not the events that they are made of.
//!
//! ```text
//! [TIME |] [CPU)] [TASK-PID |] [FLAGS |] [DURATION us |] name() {
//! ```

use std::io::Write;

use foldhash::HashMap;

use super::header::{Header, Time, parse_flags, parse_pid, split_digits};
use crate::base::strings::{find, parse_digits, parse_integer, split_once};
use crate::stream::batch::UNKNOWN_CPU;

/// Beyond this, all the names of unfinished calls are forgotten.
const MOST_OPEN_CALLS: usize = 1 << 18;
const LONGEST_NAME: usize = 256;

pub(super) struct Line<'l> {
    /// Its `rest` is the part that is indented by the depth. Without a task column its pid is -1.
    pub(super) header: Header<'l>,
    /// In nanoseconds.
    duration: Option<u64>,
}

/// An event that a line stands for.
pub(super) struct Step<'a> {
    pub(super) header: Header<'a>,
    /// Empty for a comment, which holds any other event.
    pub(super) name: &'static [u8],
}

#[derive(Default)]
struct Cpu {
    /// For a text without times: the sum of the durations so far.
    elapsed: u64,
    /// For a text without tasks: the one that the last banner named.
    task: Option<(i32, Vec<u8>)>,
}

#[derive(Default)]
pub(super) struct Graph {
    cpus: HashMap<u32, Cpu>,
    /// The names and times of unfinished calls, by pid, depth and, for a task that has no number of its own, CPU.
    open_calls: HashMap<(i32, usize, u32), (Vec<u8>, u64)>,
    pub(super) lacks_times: bool,
    message: Vec<u8>,
}

/// `! 370.567 us`, where the mark tells how long it is.
fn parse_duration(column: &[u8]) -> Option<u64> {
    let number = column.strip_suffix(b"us")?.trim_ascii_end();
    let number = &number[number.iter().position(u8::is_ascii_digit)?..];
    let (whole, fraction) = split_once(number, b".").unwrap_or((number, b"0"));
    let scale = 10u64.pow(3u32.checked_sub(fraction.len() as u32)?);
    parse_digits(whole, 10)?
        .checked_mul(1000)?
        .checked_add(parse_digits(fraction, 10)? * scale)
}

fn parse_task(column: &[u8]) -> Option<(i32, &[u8])> {
    let dash = column.iter().rposition(|&byte| byte == b'-')?;
    Some((parse_pid(&column[dash + 1..])?, &column[..dash]))
}

/// Splits off `CPU)`.
fn split_cpu(text: &[u8]) -> Option<(u32, &[u8])> {
    let (digits, rest) = split_digits(text.trim_ascii_start());
    Some((
        i32::try_from(parse_digits(digits, 10)?).ok()? as u32,
        rest.strip_prefix(b")")?,
    ))
}

/// `name() {`, `name();` or `}`, and what a comment after it says.
fn split_comment(body: &[u8]) -> (&[u8], &[u8]) {
    match split_once(body, b"/*") {
        Some((code, comment)) => (
            code.trim_ascii(),
            comment.strip_suffix(b"*/").unwrap_or(comment).trim_ascii(),
        ),
        None => (body.trim_ascii(), b""),
    }
}

fn is_body(text: &[u8]) -> bool {
    let text = text.trim_ascii();
    text.starts_with(b"/*")
        || matches!(
            split_comment(text).0,
            b"}" | [.., b')', b';'] | [.., b')', b' ', b'{']
        )
}

impl<'l> Line<'l> {
    /// `is_expected` lets a line pass that has no CPU.
    pub(super) fn parse(line: &'l [u8], is_expected: bool) -> Option<Line<'l>> {
        let mut header = Header {
            pid: -1,
            cpu: UNKNOWN_CPU,
            ..Header::default()
        };
        let mut rest = line;
        // The option `funcgraph-abstime` puts seconds first, and the latency layout microseconds.
        while let Some((column, after)) = split_once(rest, b"|")
            && (split_cpu(after).is_some() || column.contains(&b'.') && !column.ends_with(b" us "))
        {
            let column = column.trim_ascii();
            let time = match column.strip_suffix(b" us") {
                Some(digits) => Time::from_microseconds(digits),
                None => Time::parse(column),
            };
            let Some(time) = time else { break };
            (header.time, rest) = (time, after);
        }
        match split_cpu(rest) {
            Some((cpu, after)) => (header.cpu, rest) = (cpu, after),
            None if is_expected => {}
            None => return None,
        }
        Line::after(Header { rest, ..header })
    }

    /// Reads the columns that are left in `header.rest`.
    pub(super) fn after(mut header: Header<'l>) -> Option<Line<'l>> {
        let mut duration = None;
        while !header.rest.trim_ascii_start().starts_with(b"/*")
            && let Some((column, after)) = split_once(header.rest, b"|")
        {
            let column = column.trim_ascii();
            if let Some(nanoseconds) = parse_duration(column) {
                duration = Some(nanoseconds);
            } else if let Some((pid, task)) = parse_task(column) {
                // The column cuts names.
                (header.pid, header.task) = (pid, if task.len() < 7 { task } else { b"" });
            } else if let Some(flags) = parse_flags(column).filter(|_| !column.is_empty()) {
                (header.flags, header.preempt_count) = flags;
            } else if !column.is_empty() {
                break;
            }
            header.rest = after;
        }
        is_body(header.rest).then_some(Line { header, duration })
    }
}

impl Graph {
    pub(super) fn is_in_use(&self) -> bool {
        !self.cpus.is_empty()
    }

    /// Returns whether `text` is a line of the tracer that holds no event: a switch of tasks, the
    /// rules around it, or the arrow of an interrupt.
    pub(super) fn add_banner(&mut self, text: &[u8], most_cpus: usize) -> bool {
        if let Some((cpu, rest)) = split_cpu(text)
            && let Some((_, next)) = split_once(rest, b" => ")
            && let Some((pid, name)) = parse_task(next.trim_ascii())
            && (cpu as usize) < most_cpus
        {
            let name = if name.len() < 7 { name } else { b"" };
            self.cpus.entry(cpu).or_default().task = Some((pid, name.to_vec()));
            return true;
        }
        text.iter().all(|&byte| byte == b'-') || find(text, b"==========").is_some()
    }

    /// Gives each event of a line to `add`, with a message as the event's own format prints it.
    pub(super) fn add_line<E>(
        &mut self,
        line: &Line<'_>,
        mut add: impl FnMut(Step<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut header = line.header;
        let cpu = self.cpus.entry(header.cpu).or_default();
        if let (-1, Some((pid, name))) = (header.pid, &cpu.task) {
            (header.pid, header.task) = (*pid, name);
        }
        let has_time = header.time != Time::Missing;
        self.lacks_times |= !has_time;
        let (mut now, resolution) = match header.time {
            Time::Clock {
                nanoseconds,
                resolution,
            } => (nanoseconds, resolution),
            Time::Count(count) => (count, 1),
            Time::Missing => (cpu.elapsed, 1),
        };
        let stamp = |now: u64| match header.time {
            Time::Count(_) => header.time,
            _ => Time::Clock {
                nanoseconds: now - now % resolution,
                resolution,
            },
        };
        let body = header.rest.trim_ascii();
        let (code, comment) = split_comment(body);
        if code.is_empty() {
            return add(Step {
                header: Header {
                    time: stamp(now),
                    rest: comment,
                    ..header
                },
                name: b"",
            });
        }
        let indent = header.rest.len() - header.rest.trim_ascii_start().len();
        let depth = (indent / 2).saturating_sub(1);
        let key = (
            header.pid,
            depth,
            if header.pid > 0 { 0 } else { header.cpu },
        );
        let duration = line.duration.unwrap_or(0);

        let opened;
        let name = if code == b"}" {
            opened = self.open_calls.remove(&key).unwrap_or_default();
            if !has_time {
                now = now.max(opened.1.saturating_add(duration));
            }
            // The kernel names the function if the line of its entry is missing.
            let named = comment
                .split(|&byte| byte == b' ')
                .next()
                .filter(|word| !word.is_empty() && !word.contains(&b'='));
            named.unwrap_or(&opened.0)
        } else {
            let name = &code[..code
                .iter()
                .position(|byte| b"( ".contains(byte))
                .unwrap_or(0)
                .min(LONGEST_NAME)];
            self.message.clear();
            self.message.extend([b"--> ", name].into_iter().flatten());
            _ = write!(self.message, " ({depth})");
            add(Step {
                header: Header {
                    time: stamp(now),
                    rest: &self.message,
                    ..header
                },
                name: b"funcgraph_entry",
            })?;
            if code.ends_with(b"{") {
                if self.open_calls.len() >= MOST_OPEN_CALLS {
                    self.open_calls.clear();
                }
                self.open_calls.insert(key, (name.to_vec(), now));
                return Ok(());
            }
            now = now.saturating_add(duration);
            name
        };
        cpu.elapsed = now;
        self.message.clear();
        self.message.extend([b"<-- ", name].into_iter().flatten());
        _ = write!(self.message, " ({depth})");
        if line.duration.is_some() {
            _ = write!(
                self.message,
                " (start: {:x}  end: {:x})",
                now.saturating_sub(duration),
                now.max(duration)
            );
        }
        if let Some(value) = comment
            .rsplit(|&byte| byte == b'=')
            .next()
            .and_then(|value| parse_integer(value.trim_ascii(), 10))
        {
            _ = write!(self.message, " retval: {:x}", value as u64);
        }
        add(Step {
            header: Header {
                time: stamp(now),
                rest: &self.message,
                ..header
            },
            name: b"funcgraph_exit",
        })
    }
}
