//! Events as JSON Lines.

use std::io::Write;

use foldhash::HashMap;

use super::Style;
use super::chunk::text_length;
use super::fields::fields_of;
use super::json::{close, key, write_cell, write_list, write_members, write_text};
use super::layout::file_number;
use super::progress::Progress;
use super::records::describe;
use super::stack_texts::StackTexts;
use super::table::{Cell, UniqueNames};
use crate::base::digits::{Snippet, push_decimal, push_signed};
use crate::base::strings::UNKNOWN_TASK;
use crate::output::encode::Place;
use crate::output::text::{LineEncoder, write_lines};
use crate::{Event, Field, FieldKind, Format, FormatId, Loss, Result, Scan, Value};

pub(super) fn write(
    scan: &Scan<'_>,
    style: Style,
    progress: &Progress<'_>,
    out: &mut dyn Write,
) -> Result<()> {
    let source = scan.clone().call_chains_and_records().learn_task_names();
    let encoder = JsonEncoder {
        scan,
        style,
        templates: HashMap::default(),
        stacks: StackTexts::default(),
        text: Vec::new(),
    };
    let show = &mut |time| progress.show(time);
    let ending = write_lines(&source, encoder, &progress.limit, out, show);
    ending.result?;
    if !ending.trailing_losses.is_empty() && !style.is_brief {
        let mut line = vec![b'{'];
        write_members(
            &[
                ("event", Cell::Null),
                ("seq", Cell::uint(ending.place.sequence)),
            ],
            style,
            &mut line,
        );
        write_losses(&ending.trailing_losses, scan, style, &mut line);
        close(b'}', &mut line);
        line.push(b'\n');
        out.write_all(&line)?;
    }
    Ok(())
}

/// The JSON text that is the same for all events of one format.
#[derive(Clone)]
struct Template<'f> {
    /// The text between the task and the first field.
    start: Snippet,
    /// Each field, with its key.
    fields: Vec<(Snippet, &'f Field)>,
    /// The same for the names of their values.
    names: Vec<(Snippet, &'f Field)>,
}

impl<'f> Template<'f> {
    fn new(format: &'f Format, style: Style) -> Template<'f> {
        let mut start = vec![b','];
        write_members(
            &[
                ("system", Cell::text(format.system())),
                ("event", Cell::text(format.name())),
            ],
            style,
            &mut start,
        );
        start.extend_from_slice(b"\"fields\":{");
        let mut taken = UniqueNames::default();
        let mut keyed = |field: &'f Field, suffix| {
            (
                key(&taken.claim(&format!("{}{suffix}", field.name())), style),
                field,
            )
        };
        let fields = fields_of(format).map(|field| keyed(field, "")).collect();
        let named = fields_of(format).filter(|field| style.names && format.has_names(field));
        Template {
            start: Snippet::new(&start),
            fields,
            names: named.map(|field| keyed(field, "_name")).collect(),
        }
    }
}

#[derive(Clone)]
struct JsonEncoder<'s, 't> {
    scan: &'s Scan<'t>,
    style: Style,
    templates: HashMap<FormatId, Template<'t>>,
    stacks: StackTexts,
    /// For a message or a name.
    text: Vec<u8>,
}

impl<'t> LineEncoder<'t> for JsonEncoder<'_, 't> {
    fn encode(&mut self, event: &Event<'t>, place: Place, out: &mut Vec<u8>) -> usize {
        let style = self.style;
        out.extend_from_slice(b"{\"ts\":");
        push_decimal(out, event.timestamp(), 1);
        out.extend_from_slice(b",\"cpu\":");
        push_signed(out, (event.cpu() as i32).into());
        out.extend_from_slice(b",\"pid\":");
        push_signed(out, event.pid().into());
        if let Some(process_id) = event.process_id() {
            out.extend_from_slice(b",\"tgid\":");
            push_signed(out, process_id.into());
        }
        out.extend_from_slice(b",\"comm\":");
        let task_name = event.task_name_bytes().unwrap_or(UNKNOWN_TASK);
        write_text(task_name, task_name.len(), style, out);
        self.write_fields(event, out);
        if style.messages {
            self.text.clear();
            event.write_message(&mut self.text);
            write_members(&[("message", Cell::text(&self.text))], style, out);
        }
        if !style.is_brief {
            self.write_details(event, place.sequence, out);
        }
        close(b'}', out);
        out.push(b'\n');
        if style.messages {
            event.format().excess_work()
        } else {
            0
        }
    }
}

impl<'t> JsonEncoder<'_, 't> {
    #[inline]
    fn write_fields(&mut self, event: &Event<'t>, out: &mut Vec<u8>) {
        let (format, payload) = (event.format(), event.payload());
        let style = self.style;
        let template = match self.templates.get(&format.unique_id()) {
            Some(template) => template,
            None => self
                .templates
                .entry(format.unique_id())
                .or_insert(Template::new(format, style)),
        };
        template.start.push_to(out);
        for (key, field) in &template.fields {
            key.push_to(out);
            if field.kind() == FieldKind::Text
                && let Some(bytes) = field.try_bytes(payload)
            {
                write_text(bytes, text_length(bytes), style, out);
            } else {
                match field.try_value(payload) {
                    Some(Value::Signed(number)) => push_signed(out, number),
                    Some(Value::Unsigned(number)) => push_decimal(out, number, 1),
                    Some(Value::Array(_)) if format.is_stack(field) => {
                        let frames =
                            Vec::from_iter(event.frames_in(field).map(|frame| frame.to_string()));
                        write_cell(Cell::Texts(&frames), style, out)
                    }
                    other => write_cell(Cell::maybe(other, Cell::Value), style, out),
                }
            }
            out.push(b',');
        }
        for (key, field) in &template.names {
            key.push_to(out);
            self.text.clear();
            let has_name = matches!(event.write_name(*field, &mut self.text), Ok(true));
            write_cell(
                if has_name {
                    Cell::text(&self.text)
                } else {
                    Cell::Null
                },
                style,
                out,
            );
            out.push(b',');
        }
        close(b'}', out);
        out.push(b',');
    }

    /// Writes the members that the brief style leaves out.
    #[inline]
    fn write_details(&mut self, event: &Event<'t>, sequence: u64, out: &mut Vec<u8>) {
        let JsonEncoder { scan, style, .. } = *self;
        if !style.lacks_sequence {
            out.extend_from_slice(b"\"seq\":");
            push_decimal(out, sequence, 1);
            out.push(b',');
        }
        out.extend_from_slice(b"\"buffer\":");
        let buffer = event.buffer().name().as_bytes();
        write_text(buffer, buffer.len(), style, out);
        out.extend_from_slice(b",\"flags\":");
        push_decimal(out, event.flags().bits().into(), 1);
        out.extend_from_slice(b",\"preempt_count\":");
        push_decimal(out, event.preempt_count().into(), 1);
        out.push(b',');
        if scan.traces().len() > 1 {
            write_members(
                &[("file", Cell::int(file_number(scan, event.trace())))],
                style,
                out,
            );
        }
        if !event.format().is_known() {
            write_members(
                &[("payload", Cell::Value(Value::Bytes(event.payload())))],
                style,
                out,
            );
        }
        if event.has_frames() {
            self.stacks
                .write(event, out, |out| write_stack(event, style, out));
        }
        if event.follows_gap() {
            write_losses(event.losses(), scan, style, out);
        }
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
}

fn write_stack(event: &Event<'_>, style: Style, out: &mut Vec<u8>) {
    write_list("stack", event.frames(), out, |frame, out| {
        let members = [
            ("address", Cell::maybe(frame.address(), Cell::uint)),
            ("symbol", Cell::maybe(frame.symbol_bytes(), Cell::text)),
            ("offset", Cell::maybe(frame.offset(), Cell::uint)),
            ("module", Cell::maybe(frame.module_bytes(), Cell::text)),
            ("user", Cell::Bool(frame.is_user())),
        ];
        write_members(&members, style, out);
    });
}

fn write_losses(losses: &[Loss<'_>], scan: &Scan<'_>, style: Style, out: &mut Vec<u8>) {
    write_list("losses", losses, out, |loss, out| {
        let members = [
            ("ts", Cell::uint(loss.timestamp())),
            ("cpu", Cell::int(loss.cpu() as i32)),
            ("buffer", Cell::text(loss.buffer().name())),
            ("file", Cell::int(file_number(scan, loss.trace()))),
            ("count", Cell::maybe(loss.count(), Cell::uint)),
            ("damage", Cell::Bool(loss.is_damage())),
        ];
        write_members(&members, style, out);
    });
}
