//! JSON Lines.

use std::io::Write;

use super::Style;
use super::columns::fields_of;
use super::events::file_number;
use super::progress::Progress;
use super::records::describe;
use super::table::{Cell, Schema, Sink, UniqueNames, recoverable};
use crate::base::error::Result;
use crate::description::{Field, Value};
use crate::event::Event;
use crate::format::Format;
use crate::kernel::Kernel;
use crate::loss::Loss;
use crate::render::digits::Snippet;
use crate::render::write_value;
use crate::scan::Scan;
use foldhash::HashMap;

pub(super) fn write_cell(cell: Cell<'_>, style: Style, out: &mut Vec<u8>) {
    match cell {
        Cell::Null => out.extend_from_slice(b"null"),
        Cell::Bool(flag) => out.extend_from_slice(if flag { b"true" } else { b"false" }),
        // Writing to a `Vec` cannot fail.
        Cell::Real(number) => _ = serde_json::to_writer(out, &number),
        Cell::Value(Value::Text(text)) => {
            _ = serde_json::to_writer(out, &recoverable(text, style.escapes_controls))
        }
        Cell::Value(number @ (Value::Signed(_) | Value::Unsigned(_))) => write_value(number, out),
        Cell::Value(bytes @ Value::Bytes(_)) => _ = write!(out, "\"{bytes}\""),
        list => {
            out.push(b'[');
            list.for_each_element(|element| {
                write_cell(Cell::Value(element), style, out);
                out.push(b',');
            });
            close(b']', out);
        }
    }
}

/// Ends a list or an object. Every item is written with a comma after it, so drop the last one.
#[inline]
fn close(bracket: u8, out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

#[inline]
fn write_members(members: &[(&str, Cell<'_>)], style: Style, out: &mut Vec<u8>) {
    for &(key, cell) in members {
        out.push(b'"');
        out.extend_from_slice(key.as_bytes());
        out.extend_from_slice(b"\":");
        write_cell(cell, style, out);
        out.push(b',');
    }
}

/// Writes a member whose value is a list of objects, or nothing if there are no `items`.
fn write_list<T>(
    key: &str,
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    write_object: impl Fn(T, &mut Vec<u8>),
) {
    let mut items = items.into_iter().peekable();
    if items.peek().is_some() {
        _ = write!(out, "\"{key}\":[");
        for item in items {
            out.push(b'{');
            write_object(item, out);
            close(b'}', out);
            out.push(b',');
        }
        close(b']', out);
        out.push(b',');
    }
}

/// A name from a trace, as a key with its colon.
fn key(name: &str, style: Style) -> Snippet {
    let mut text = Vec::new();
    write_cell(Cell::text(name), style, &mut text);
    Snippet::new(&[&text[..], b":"].concat())
}

/// The JSON text that is the same for all events of one format.
struct Template<'f> {
    /// The text between the task and the first field.
    start: Snippet,
    /// Each field, with its key.
    fields: Vec<(Snippet, &'f Field)>,
}

impl<'f> Template<'f> {
    fn new(format: &'f Format, style: Style) -> Template<'f> {
        let mut start = Vec::new();
        let members = [
            ("system", Cell::text(format.system())),
            ("event", Cell::text(format.name())),
        ];
        write_members(&members, style, &mut start);
        start.extend_from_slice(b"\"fields\":{");
        let mut names = UniqueNames::default();
        let mut fields = Vec::new();
        for field in fields_of(format) {
            fields.push((key(&names.claim(field.name()), style), field));
        }
        Template {
            start: Snippet::new(&start),
            fields,
        }
    }
}

fn write_losses(losses: &[Loss<'_>], scan: &Scan<'_>, style: Style, out: &mut Vec<u8>) {
    write_list("losses", losses, out, |loss, out| {
        let members = [
            ("ts", Cell::uint(loss.timestamp())),
            ("cpu", Cell::int(loss.cpu())),
            ("buffer", Cell::text(loss.buffer().name())),
            ("file", Cell::int(file_number(scan, loss.trace()))),
            ("count", Cell::maybe(loss.count(), Cell::uint)),
            ("damage", Cell::Bool(loss.is_damage())),
        ];
        write_members(&members, style, out);
    });
}

/// Writes the members that the brief style leaves out.
fn write_details(
    event: &Event<'_>,
    sequence: u64,
    scan: &Scan<'_>,
    style: Style,
    out: &mut Vec<u8>,
) {
    let members = [
        ("seq", Cell::uint(sequence)),
        ("buffer", Cell::text(event.buffer().name())),
        ("flags", Cell::int(event.flags().bits())),
        ("preempt_count", Cell::int(event.preempt_count())),
    ];
    write_members(&members, style, out);
    if scan.traces().len() > 1 {
        let file = Cell::int(file_number(scan, event.trace()));
        write_members(&[("file", file)], style, out);
    }
    if !event.format().is_known() {
        let payload = Cell::Value(Value::Bytes(event.payload()));
        write_members(&[("payload", payload)], style, out);
    }
    write_list("stack", event.frames(), out, |frame, out| {
        let members = [
            ("address", Cell::maybe(frame.address(), Cell::uint)),
            ("symbol", Cell::maybe(frame.symbol, Cell::text)),
            ("offset", Cell::maybe(frame.offset(), Cell::uint)),
            ("module", Cell::maybe(frame.module, Cell::text)),
            ("user", Cell::Bool(frame.is_user())),
        ];
        write_members(&members, style, out);
    });
    write_losses(event.losses(), scan, style, out);
    if sequence == 0 {
        write_list("metadata", scan.traces().iter(), out, |trace, out| {
            for (name, value) in describe(trace) {
                key(&name, style).push_to(out);
                write_cell(Cell::text(&value), style, out);
                out.push(b',');
            }
        });
    }
}

pub(super) fn write_events(
    scan: &Scan<'_>,
    style: Style,
    progress: &mut Progress<'_>,
    out: &mut dyn Write,
) -> Result<()> {
    let mut events = scan
        .clone()
        .call_chains_and_records()
        .learn_task_names()
        .events();
    let mut templates = HashMap::default();

    let mut line = Vec::new();
    let mut message = Vec::new();
    let mut sequence = 0;
    while let Some(event) = events.next_ref()? {
        progress.reach(event.timestamp());
        let template = templates
            .entry(event.format().key())
            .or_insert_with(|| Template::new(event.format(), style));
        let comm = event.task_name_bytes().unwrap_or(Kernel::UNKNOWN_TASK);
        let members = [
            ("ts", Cell::uint(event.timestamp())),
            ("cpu", Cell::int(event.cpu())),
            ("pid", Cell::int(event.pid())),
            ("comm", Cell::text(comm)),
        ];
        line.push(b'{');
        write_members(&members, style, &mut line);
        template.start.push_to(&mut line);
        for (key, field) in &template.fields {
            key.push_to(&mut line);
            let value = Cell::maybe(field.try_value(event.payload()), Cell::Value);
            write_cell(value, style, &mut line);
            line.push(b',');
        }
        close(b'}', &mut line);
        line.push(b',');

        if style.messages {
            let renderer = event.format().renderer();
            message.clear();
            event.write_message(&mut message);
            write_members(&[("message", Cell::text(&message))], style, &mut line);
            progress.limit.add_work(renderer.extra_work())?;
        }
        if !style.is_brief {
            write_details(event, sequence, scan, style, &mut line);
        }

        end_line(&mut line, out)?;
        sequence += 1;
    }
    if !events.trailing_losses().is_empty() && !style.is_brief {
        line.push(b'{');
        write_members(
            &[("event", Cell::Null), ("seq", Cell::uint(sequence))],
            style,
            &mut line,
        );
        write_losses(events.trailing_losses(), scan, style, &mut line);
        end_line(&mut line, out)?;
    }
    Ok(())
}

fn end_line(line: &mut Vec<u8>, out: &mut dyn Write) -> Result<()> {
    close(b'}', line);
    line.push(b'\n');
    out.write_all(line)?;
    line.clear();
    Ok(())
}

/// One table, as flat objects.
pub(super) struct Rows<'w> {
    out: &'w mut dyn Write,
    style: Style,
    keys: Vec<Snippet>,
    line: Vec<u8>,
}

impl<'w> Rows<'w> {
    pub(super) fn new(out: &'w mut dyn Write, style: Style) -> Rows<'w> {
        Rows {
            out,
            style,
            keys: Vec::new(),
            line: Vec::new(),
        }
    }
}

impl Sink for Rows<'_> {
    fn table(&mut self, schema: Schema) -> Result<usize> {
        self.keys = schema
            .columns
            .iter()
            .map(|(name, _)| key(name, self.style))
            .collect();
        Ok(0)
    }

    fn row(&mut self, _: usize, cells: &[Cell<'_>]) -> Result<usize> {
        self.line.push(b'{');
        for (key, &cell) in self.keys.iter().zip(cells) {
            key.push_to(&mut self.line);
            write_cell(cell, self.style, &mut self.line);
            self.line.push(b',');
        }
        let size = self.line.len();
        end_line(&mut self.line, self.out)?;
        Ok(size)
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
