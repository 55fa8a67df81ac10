//! Function-graph events as nested calls.

use std::collections::VecDeque;
use std::io::Write;

use super::line::Lines;
use crate::base::abi::extend;
use crate::base::digits::push_spaces;
use crate::base::error::Result;
use crate::format::description::Value;
use crate::format::render::{write_arguments, write_symbol};
use crate::output::limit::OutputLimit;
use crate::output::text::{Text, WRITE_SIZE};
use crate::read::event::Event;
use crate::read::scan::Events;
use foldhash::HashMap;

/// How many lines wait to learn whether a call before them is a leaf.
const LOOKAHEAD: usize = 1024;
const DEEPEST: u64 = 128;

/// Whose calls nest in each other.
#[derive(PartialEq, Eq, Hash)]
struct Task {
    buffer_address: usize,
    pid: i32,
    /// Tells the idle tasks apart, which all have pid 0. It is 0 for other tasks.
    idle_cpu: u32,
}

/// A line that has not been written yet.
struct WaitingLine<'t> {
    event: Event<'t>,
    /// If the event enters a function that calls no other, the exit, which shares its line.
    leaf_exit: Option<Event<'t>>,
}

#[derive(Default)]
struct Graph<'t> {
    waiting: VecDeque<WaitingLine<'t>>,
    written: u64,
    /// For each task whose last event is an entry, that line's number.
    open: HashMap<Task, u64>,
}

/// A call's line depends on the events after it, so one thread does this.
pub(super) fn write_calls(
    events: &mut Events<'_>,
    lines: Lines<'_>,
    limit: &OutputLimit<'_>,
    out: &mut dyn Write,
) -> Result<()> {
    let mut graph = Graph::default();
    let mut text = Text::new(lines);
    let ending = loop {
        let event = match events.next_ref() {
            Ok(Some(event)) => event,
            ending => break ending.map(drop),
        };
        graph.write(event, &mut text.lines, &mut text.bytes);
        text.extra_work += event.format().renderer().extra_work();
        if text.bytes.len() + text.extra_work >= WRITE_SIZE {
            text.flush(limit, out)?;
        }
    };
    graph.finish(&mut text.lines, &mut text.bytes);
    text.flush(limit, out)?;
    ending
}

fn is_entry(event: &Event<'_>) -> bool {
    event.format().description.is_ftrace("funcgraph_entry")
        || event.format().description.is_ftrace("fgraph_retaddr_entry")
}

fn is_exit(event: &Event<'_>) -> bool {
    event.format().description.is_ftrace("funcgraph_exit")
}

fn number(event: &Event<'_>, name: &str) -> Option<u64> {
    event.format().find_field(name)?.try_uint(event.payload())
}

/// The function that an event enters or leaves: its address, or in a text trace its name.
fn function<'e>(event: &'e Event<'_>) -> Option<Value<'e>> {
    event
        .format()
        .find_field("func")?
        .try_value(event.payload())
}

fn write_function(function: Value<'_>, event: &Event<'_>, out: &mut Vec<u8>) {
    match function {
        Value::Text(name) => out.extend_from_slice(name),
        address => write_symbol(address.as_u64().unwrap_or(0), false, event.kernel(), out),
    }
}

impl<'t> Graph<'t> {
    fn write(&mut self, event: &Event<'t>, lines: &mut Lines<'_>, out: &mut Vec<u8>) {
        if !event.losses().is_empty() || !event.losses_begun().is_empty() {
            self.open.clear();
        }
        let task = Task {
            buffer_address: std::ptr::from_ref(event.buffer()).addr(),
            pid: event.pid(),
            idle_cpu: if event.pid() == 0 { event.cpu() } else { 0 },
        };
        let position = self
            .open
            .remove(&task)
            .and_then(|line| line.checked_sub(self.written));
        if let Some(entry) = position.and_then(|position| self.waiting.get_mut(position as usize))
            && is_exit(event)
            && function(&entry.event) == function(event)
        {
            entry.leaf_exit = Some(event.clone());
        } else {
            if is_entry(event) {
                let line = self.written + self.waiting.len() as u64;
                self.open.insert(task, line);
            }
            self.waiting.push_back(WaitingLine {
                event: event.clone(),
                leaf_exit: None,
            });
        }
        if self.waiting.len() > LOOKAHEAD {
            self.write_oldest(lines, out);
        }
    }

    fn finish(&mut self, lines: &mut Lines<'_>, out: &mut Vec<u8>) {
        while !self.waiting.is_empty() {
            self.write_oldest(lines, out);
        }
    }

    fn write_oldest(&mut self, lines: &mut Lines<'_>, out: &mut Vec<u8>) {
        let Some(WaitingLine { event, leaf_exit }) = self.waiting.pop_front() else {
            return;
        };
        self.written += 1;
        match function(&event).filter(|_| is_entry(&event) || is_exit(&event)) {
            Some(function) => {
                let exit = if is_exit(&event) {
                    Some(&event)
                } else {
                    leaf_exit.as_ref()
                };
                let renderer = event.format().renderer();
                lines.write_with(
                    &event,
                    out,
                    |out| write_call(&event, function, exit, out),
                    renderer,
                );
            }
            None => _ = lines.write(&event, out),
        }
    }
}

fn duration(exit: &Event<'_>) -> Option<u64> {
    number(exit, "rettime")?.checked_sub(number(exit, "calltime")?)
}

/// Appends a duration in microseconds, after a mark that makes slow calls stand out.
fn write_duration(nanoseconds: u64, out: &mut Vec<u8>) {
    let mark = match nanoseconds {
        0..=10_000 => ' ',
        10_001..=100_000 => '+',
        100_001..=1_000_000 => '!',
        1_000_001..=1_000_000_000 => '#',
        _ => '$',
    };
    _ = write!(
        out,
        "{mark} {}.{:03} us",
        nanoseconds / 1000,
        nanoseconds % 1000
    );
}

fn write_call(event: &Event<'_>, function: Value<'_>, exit: Option<&Event<'_>>, out: &mut Vec<u8>) {
    let start = out.len();
    let kernel = event.kernel();
    if let Some(duration) = exit.and_then(duration) {
        write_duration(duration, out);
    }
    push_spaces(out, 15usize.saturating_sub(out.len() - start));
    out.push(b'|');
    let depth = number(event, "depth").map_or(0, |depth| (depth as i32).max(0) as u64);
    push_spaces(out, 2 + 2 * depth.min(DEEPEST) as usize);
    if is_exit(event) {
        out.extend_from_slice(b"} /* ");
        write_function(function, event, out);
        out.extend_from_slice(b" */");
    } else {
        write_function(function, event, out);
        write_arguments(
            function.as_u64().unwrap_or(0),
            event.bytes("args").unwrap_or_default(),
            kernel,
            out,
        );
        out.extend_from_slice(if exit.is_some() { b";" } else { b" {" });
    }
    if let Some(result) = exit.and_then(|exit| number(exit, "retval")) {
        // An `int` fills only half of the register, and the rest may be zero.
        let size = if result >> 32 == 0 { 4 } else { 8 };
        let signed = extend(result, size, true) as i64;
        let is_error_number = (-4095..0).contains(&signed);
        if is_error_number {
            _ = write!(out, " (ret={})", result as i32);
        } else {
            _ = write!(out, " (ret={result:#x})");
        }
    }
    if let Some(caller) = number(event, "retaddr") {
        out.extend_from_slice(b" /* <-");
        write_symbol(caller, false, kernel, out);
        out.extend_from_slice(b" */");
    }
}
