//! Function-graph events as nested calls.

use std::collections::VecDeque;
use std::io::Write;

use super::line::Lines;
use crate::base::error::Result;
use crate::encode::Piece;
use crate::event::Event;
use crate::render::digits::push_spaces;
use crate::render::{write_arguments, write_symbol};
use crate::scan::Events;
use foldhash::HashMap;

/// How many lines wait to learn whether a call before them is a leaf.
const LOOKAHEAD: usize = 1024;
const DEEPEST: u64 = 128;

/// A buffer's address, a pid, and for the idle tasks a CPU.
type Task = (usize, i32, u32);

#[derive(Default)]
struct Graph<'t> {
    /// Events in order; a leaf call has its exit with it.
    waiting: VecDeque<(Event<'t>, Option<Event<'t>>)>,
    written: u64,
    /// For each task whose last event is an entry, that line's number.
    open: HashMap<Task, u64>,
}

/// A call's line depends on the events after it, so one thread does this.
pub(super) fn write_calls(
    events: &mut Events<'_>,
    mut lines: Lines<'_>,
    write: &mut dyn FnMut(&Piece) -> Result<()>,
) -> Result<()> {
    let mut graph = Graph::default();
    let mut piece = Piece::default();
    let ending = loop {
        let event = match events.next_ref() {
            Ok(Some(event)) => event,
            Ok(None) => break Ok(()),
            Err(error) => break Err(error),
        };
        graph.write(event, &mut lines, &mut piece.text);
        piece.extra_work += event.format().renderer().extra_work();
        piece.flush_if_full(write)?;
    };
    graph.finish(&mut lines, &mut piece.text);
    write(&piece)?;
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
    event.format().find(name)?.bits(event.payload())
}

impl<'t> Graph<'t> {
    fn write(&mut self, event: &Event<'t>, lines: &mut Lines<'_>, out: &mut Vec<u8>) {
        if !event.losses().is_empty() || !event.losses_begun().is_empty() {
            self.open.clear();
        }
        let task = (
            std::ptr::from_ref(event.buffer()).addr(),
            event.pid(),
            if event.pid() == 0 { event.cpu() } else { 0 },
        );
        let position = self
            .open
            .remove(&task)
            .and_then(|line| line.checked_sub(self.written));
        match position.and_then(|position| self.waiting.get_mut(position as usize)) {
            Some((entry, exit))
                if is_exit(event) && number(entry, "func") == number(event, "func") =>
            {
                *exit = Some(event.clone())
            }
            _ => {
                if is_entry(event) {
                    self.open
                        .insert(task, self.written + self.waiting.len() as u64);
                }
                self.waiting.push_back((event.clone(), None));
            }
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
        let Some((event, exit)) = self.waiting.pop_front() else {
            return;
        };
        self.written += 1;
        match number(&event, "func").filter(|_| is_entry(&event) || is_exit(&event)) {
            Some(function) => {
                let exit = exit
                    .as_ref()
                    .or(Some(&event).filter(|event| is_exit(event)));
                let renderer = event.format().renderer();
                lines.write_with(
                    &event,
                    out,
                    |out| write_call(&event, function, exit, out),
                    renderer,
                );
            }
            None => lines.write(&event, out),
        }
    }
}

fn write_call(event: &Event<'_>, function: u64, exit: Option<&Event<'_>>, out: &mut Vec<u8>) {
    let (start, kernel) = (out.len(), event.kernel());
    if let Some(duration) =
        exit.and_then(|exit| number(exit, "rettime")?.checked_sub(number(exit, "calltime")?))
    {
        let marks = [
            (1_000_000_000, '$'),
            (1_000_000, '#'),
            (100_000, '!'),
            (10_000, '+'),
        ];
        let mark = marks
            .iter()
            .find(|(least, _)| duration > *least)
            .map_or(' ', |(_, mark)| *mark);
        _ = write!(out, "{mark} {}.{:03} us", duration / 1000, duration % 1000);
    }
    push_spaces(out, 15usize.saturating_sub(out.len() - start));
    out.push(b'|');
    let depth = number(event, "depth").map_or(0, |depth| (depth as i32).max(0) as u64);
    push_spaces(out, 2 + 2 * depth.min(DEEPEST) as usize);
    if is_exit(event) {
        out.extend_from_slice(b"} /* ");
        write_symbol(function, false, kernel, out);
        out.extend_from_slice(b" */");
    } else {
        write_symbol(function, false, kernel, out);
        write_arguments(
            function,
            event.bytes("args").unwrap_or_default(),
            kernel,
            out,
        );
        out.extend_from_slice(if exit.is_some() { b";" } else { b" {" });
    }
    match exit.and_then(|exit| number(exit, "retval")) {
        Some(result)
            if (-4095..0).contains(
                &(crate::base::abi::extend(result, kernel.abi.long_size(), true) as i64),
            ) =>
        {
            _ = write!(out, " (ret={})", result as i32);
        }
        Some(result) => _ = write!(out, " (ret={result:#x})"),
        None => {}
    }
    if let Some(caller) = number(event, "retaddr") {
        out.extend_from_slice(b" /* <-");
        write_symbol(caller, false, kernel, out);
        out.extend_from_slice(b" */");
    }
}
