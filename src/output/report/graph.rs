//! Function-graph events as nested calls.

use std::collections::VecDeque;
use std::io::Write;

use super::line::Lines;
use crate::analysis::call_stack::{CallFields, CallStack, CallStep, Functions, TaskKey};
use crate::analysis::pairs::{Pairing, Pairs, Reach};
use crate::base::abi::extend;
use crate::base::digits::push_spaces;
use crate::base::error::Result;
use crate::format::description::Value;
use crate::format::render::{write_arguments, write_symbol};
use crate::output::limit::OutputLimit;
use crate::output::text::{Text, WRITE_SIZE};
use crate::read::event::Event;
use crate::read::scan::{Events, Slice};

/// How many lines wait to learn whether a call before them is a leaf.
const LOOKAHEAD: usize = 1024;
const DEEPEST: u64 = 128;

/// A line that has not been written yet.
struct WaitingLine<'t> {
    event: Event<'t>,
    fields: Option<CallFields<'t>>,
    /// If the event enters a function that calls no other, the exit, which shares its line.
    leaf_exit: Option<Event<'t>>,
}

struct Graph<'t> {
    waiting: VecDeque<WaitingLine<'t>>,
    written: u64,
    functions: Functions,
    tasks: Pairs<Leaves>,
}

/// Finds the calls between whose entry and exit their task has no other event.
struct Leaves {
    /// If the last step was the exit of such a call, the number of its entry's line.
    found: Option<u64>,
}

impl Pairing for Leaves {
    type Key = TaskKey;
    /// Any event of the task, with the number that its line would have.
    type Step = (Option<CallStep>, u64);
    /// The task's calls, each with its line, and the task's last line if that is an entry.
    type Open = (CallStack<u64>, Option<u64>);

    /// A leaf is one line, which claims nothing about the time within a gap. It only must not hide one.
    fn reach(_: &TaskKey) -> Reach {
        Reach::Machine(0)
    }

    fn step(&mut self, _: &TaskKey, task: &mut Option<Self::Open>, (step, line): Self::Step) {
        let (stack, last_entry) = task.get_or_insert((CallStack(Vec::new()), None));
        let entry = step.and_then(|step| stack.take(step, line, |_, _| {}).1);
        self.found = last_entry.filter(|&last| entry.is_some_and(|entry| entry.kept == last));
        *last_entry = step.filter(|step| !step.is_exit).map(|_| line);
        task.take_if(|(stack, _)| stack.0.is_empty());
    }
}

/// A call's line depends on the events after it, so one thread does this.
pub(super) fn write_calls(
    events: &mut Events<'_>,
    lines: Lines<'_>,
    limit: &OutputLimit<'_>,
    out: &mut dyn Write,
) -> Result<()> {
    let mut graph = Graph {
        waiting: VecDeque::new(),
        written: 0,
        functions: Functions::default(),
        tasks: Pairs::new(Leaves { found: None }, &Slice::default()),
    };
    let mut text = Text::new(lines);
    let ending = loop {
        let event = match events.next_ref() {
            Ok(Some(event)) => event,
            Err(error) if error.is_pause() => {
                text.flush(limit, out)?;
                out.flush()?;
                continue;
            }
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

fn number(event: &Event<'_>, name: &str) -> Option<u64> {
    event.format().find_field(name)?.try_uint(event.payload())
}

fn write_function(function: Value<'_>, event: &Event<'_>, out: &mut Vec<u8>) {
    match function {
        Value::Text(name) => out.extend_from_slice(name),
        address => write_symbol(address.as_u64().unwrap_or(0), false, event.kernel(), out),
    }
}

impl<'t> Graph<'t> {
    fn write(&mut self, event: &Event<'t>, lines: &mut Lines<'_>, out: &mut Vec<u8>) {
        for loss in event.losses_begun().iter().chain(event.losses()) {
            self.tasks.lose(0, loss);
        }
        let fields = CallFields::of(event.format());
        let step = fields.and_then(|fields| self.functions.step(event, &fields));
        let line = self.written + self.waiting.len() as u64;
        self.tasks.step(TaskKey::of(event), (step, line));
        match self
            .tasks
            .totals
            .found
            .and_then(|line| line.checked_sub(self.written))
        {
            Some(entry) => self.waiting[entry as usize].leaf_exit = Some(event.clone()),
            None => self.waiting.push_back(WaitingLine {
                event: event.clone(),
                fields,
                leaf_exit: None,
            }),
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
        let Some(WaitingLine {
            event,
            fields,
            leaf_exit,
        }) = self.waiting.pop_front()
        else {
            return;
        };
        self.written += 1;
        let function = fields.and_then(|fields| fields.function.try_value(event.payload()));
        let Some((fields, function)) = fields.zip(function) else {
            lines.write(&event, out);
            return;
        };
        let exit = if fields.is_exit {
            Some(&event)
        } else {
            leaf_exit.as_ref()
        };
        let message = |out: &mut Vec<u8>| write_call(&event, fields.is_exit, function, exit, out);
        lines.write_with(&event, out, message, event.format().renderer());
    }
}

fn duration(exit: &Event<'_>) -> Option<u64> {
    CallFields::of(exit.format())?.duration(exit.payload())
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

fn write_call(
    event: &Event<'_>,
    is_exit: bool,
    function: Value<'_>,
    exit: Option<&Event<'_>>,
    out: &mut Vec<u8>,
) {
    let start = out.len();
    let kernel = event.kernel();
    if let Some(duration) = exit.and_then(duration) {
        write_duration(duration, out);
    }
    push_spaces(out, 15usize.saturating_sub(out.len() - start));
    out.push(b'|');
    let depth = number(event, "depth").map_or(0, |depth| (depth as i32).max(0) as u64);
    push_spaces(out, 2 + 2 * depth.min(DEEPEST) as usize);
    if is_exit {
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
