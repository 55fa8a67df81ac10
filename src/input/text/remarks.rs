//! The lines that are no events: titles, comments, and notes of losses.

use std::collections::{BTreeMap, BTreeSet};

use super::header::split_digits;
use crate::base::strings::{find, lossy, parse_digits, split_once};

pub(super) const FACTS: [&str; 4] = ["host", "kernel", "machine", "kernel_machine"];

/// What the remarks so far have said.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Remarks {
    pub(super) tracer: Vec<u8>,
    pub(super) cpu_count: u64,
    /// How many of the oldest events the kernel overwrote.
    pub(super) overwritten: u64,
    /// How many holes of NULs there have been, and the line of the first.
    pub(super) holes: Option<(u64, u64)>,
    /// The traced machine, from the header that `export --format ftrace` writes.
    pub(super) facts: BTreeMap<&'static str, BTreeSet<String>>,
    /// For HTML: whether this is the trace within the page.
    pub(super) in_trace_of_page: Option<bool>,
}

#[derive(PartialEq)]
pub(super) enum Remark {
    /// Whatever stands above it is a title.
    Heading,
    Comment,
}

pub(super) struct LossNote<'l> {
    pub(super) instance: &'l [u8],
    pub(super) cpu: u32,
    pub(super) count: Option<u64>,
}

fn number_after(text: &[u8], label: &[u8]) -> Option<u64> {
    parse_digits(split_digits(split_once(text, label)?.1).0, 10)
}

impl Remarks {
    /// Empty unless all the files that the text was made from agree.
    pub(super) fn fact(&self, key: &str) -> &str {
        let values = self.facts.get(key).filter(|values| values.len() == 1);
        values.and_then(BTreeSet::first).map_or("", String::as_str)
    }

    /// `None` if `text` is no remark.
    pub(super) fn add(&mut self, text: &[u8]) -> Option<Remark> {
        let starts_with_tag = |tag: &[u8]| {
            text.get(..tag.len())
                .is_some_and(|start| start.eq_ignore_ascii_case(tag))
        };
        if let Some((key, value)) = text
            .strip_prefix(b"# ")
            .and_then(|rest| split_once(rest, b": "))
            && let Some(key) = FACTS.into_iter().find(|known| known.as_bytes() == key)
            && self.facts.get(key).is_none_or(|values| values.len() < 2)
        {
            self.facts.entry(key).or_default().insert(lossy(value));
        }
        let counts = split_once(text, b"entries-written: ").or_else(|| split_once(text, b" us, #"));
        if let Some((_, counts)) = counts.filter(|_| text.starts_with(b"#"))
            && let Some(kept) = parse_digits(split_digits(counts).0, 10)
            && let Some(written) = number_after(counts, b"/")
        {
            self.overwritten = written.saturating_sub(kept);
        }
        if let Some(count) = number_after(
            text,
            if text.starts_with(b"cpus=") {
                b"="
            } else {
                b"#P:"
            },
        ) {
            self.cpu_count = self.cpu_count.max(count);
        } else if let Some((_, tracer)) = split_once(text, b"# tracer:") {
            self.tracer = tracer.trim_ascii().to_vec();
            self.in_trace_of_page = self.in_trace_of_page.map(|_| true);
        } else if starts_with_tag(b"<!doctype html")
            || starts_with_tag(b"<html")
            || self.in_trace_of_page.is_some() && find(text, b"</script>").is_some()
        {
            self.in_trace_of_page = Some(false);
        } else {
            let is_comment = text.starts_with(b"#")
                || text.starts_with(b"version = ")
                || text.starts_with(b"PERF_RECORD_")
                || text.starts_with(b"CPU ") && text.ends_with(b" is empty");
            return is_comment.then_some(Remark::Comment);
        }
        Some(Remark::Heading)
    }
}

impl LossNote<'_> {
    /// `CPU:3 [LOST 12 EVENTS]` or `CPU:3 [12 EVENTS DROPPED]`.
    pub(super) fn parse(text: &[u8]) -> Option<LossNote<'_>> {
        let (prefix, rest) = split_once(text, b"CPU:")?;
        let (cpu, words) = split_once(rest, b" [")?;
        let count = words
            .strip_suffix(b"EVENTS DROPPED]")
            .or_else(|| words.strip_suffix(b"EVENTS]")?.strip_prefix(b"LOST"))?;
        Some(LossNote {
            instance: prefix.trim_ascii().strip_suffix(b":").unwrap_or_default(),
            cpu: if cpu == b"?" {
                crate::stream::batch::UNKNOWN_CPU
            } else {
                parse_digits(cpu, 10)?.try_into().ok()?
            },
            count: parse_digits(count.trim_ascii(), 10),
        })
    }
}

/// What a text without events seems to be, from the first line that was not understood.
pub(super) fn name_layout(line: &[u8], tracer: &[u8]) -> String {
    let has = |part: &[u8]| find(line, part).is_some();
    let seen = match line.trim_ascii() {
        _ if has(b"cpu_id = ") || has(b"(+?.?????????)") => "Babeltrace's text",
        [b'[', ..] if has(b"\"ph\"") => "Chrome's JSON, without the kernel's text",
        [b'{' | b'[', ..] if has(b"\":") => "JSON",
        [b'[', b' ' | b'0'..=b'9', ..] => "the kernel's log, or another log with a time in brackets",
        _ if has(b") = ") => "the text of strace or `perf trace`",
        _ if has(b"%  ") => "a table of `perf report`; give the perf.data, or the text of `perf script`",
        _ if has(b";") && line.last().is_some_and(u8::is_ascii_digit) => "folded stacks, which have no events",
        _ if has(b"ms): ") => "ftrace's text with the option `verbose`; turn that off",
        _ if !tracer.is_empty() => "ftrace's text without its usual columns; turn the option `context-info` on, and `raw`, `hex` and `bin` off",
        _ => return "it lacks the task, pid and time that lines of ftrace, `trace-cmd report` and `perf script` start with".to_owned(),
    };
    format!("it looks like {seen}")
}
