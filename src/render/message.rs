//! The entry to rendering: picks how each format is printed, and adds the methods that callers use.

use std::fmt;

use super::builtin::{Builtin, write_frames};
use super::digits::{Snippet, push_decimal, push_hex, push_signed};
use super::helpers::write_hex;
use super::names::NameTable;
use super::program::Program;
use crate::base::error::Result;
use crate::base::strings::until_nul;
use crate::format::{Field, Format, Value};
use crate::model::{Event, FieldKey, StackKind, Trace};

/// A message is cut off here. The kernel's own end at 8 KiB.
pub(super) const LONGEST_MESSAGE: usize = 128 << 10;

/// How faithfully a format's events can be rendered from the file alone.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RenderStatus {
    /// As the kernel would print them.
    Exact,
    /// Some arguments need what is listed here, and no file holds. Each shows as `<? field=value>` when it is
    /// reached; a value whose name is unknown shows as a number.
    Partial(Vec<String>),
    /// The print fmt cannot be used, for this reason, so events show their fields.
    Fields(String),
}

impl fmt::Display for RenderStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            RenderStatus::Exact => f.write_str("exact"),
            RenderStatus::Partial(reasons) => write!(f, "partial: {}", reasons.join("; ")),
            RenderStatus::Fields(reason) => write!(f, "fields only: {reason}"),
        }
    }
}

enum Method {
    Program,
    Builtin(Box<Builtin>),
    /// The message as a text trace had it.
    Written,
    Fields,
}

/// What is prepared once for each format.
pub(crate) struct Renderer {
    method: Method,
    program: Program,
    status: RenderStatus,
    /// The name as a report's column.
    pub(crate) column: Snippet,
    /// Whether the kernel's text shows the event without its name.
    pub(crate) is_nameless: bool,
}

impl Renderer {
    #[inline]
    pub(crate) fn of<'f>(format: &'f Format, trace: &Trace) -> &'f Renderer {
        let compiled: &dyn std::any::Any = &**format
            .compiled
            .get_or_init(|| Box::new(Renderer::new(format, trace)));
        compiled
            .downcast_ref()
            .expect("only a renderer is ever stored")
    }

    fn new(format: &Format, trace: &Trace) -> Renderer {
        let is_written = trace.is_text() && trace.format_by_id(format.id()) == Some(format);
        let builtin = Builtin::of(format).filter(|_| !is_written);
        let compiled = match format.print_fmt() {
            _ if builtin.is_some() => Ok(Program::default()),
            Some(source) => Program::compile(source, format, trace)
                .map_err(|cause| format!("the print fmt does not parse: {cause}")),
            None => Err("there is no print fmt".to_owned()),
        };
        let is_nameless = builtin.is_some()
            || is_written
                && (StackKind::of(format).is_some()
                    || format.is_ftrace("print")
                    || format.is_ftrace("function"));
        let (method, status) = match (builtin, &compiled) {
            _ if is_written => (Method::Written, RenderStatus::Exact),
            (Some(builtin), _) => (Method::Builtin(Box::new(builtin)), RenderStatus::Exact),
            (None, Ok(program)) if program.reasons.is_empty() => {
                (Method::Program, RenderStatus::Exact)
            }
            (None, Ok(program)) => (
                Method::Program,
                RenderStatus::Partial(program.reasons.clone()),
            ),
            (None, Err(reason)) => (Method::Fields, RenderStatus::Fields(reason.clone())),
        };
        let column = Snippet::new(format!(" {:<22}", format!("{}: ", format.name())).as_bytes());
        Renderer {
            method,
            program: compiled.unwrap_or_default(),
            status,
            column,
            is_nameless,
        }
    }

    /// The work for one event, in the unit of output bytes.
    #[inline]
    pub(crate) fn cost(&self) -> usize {
        2 * self.program.weight
    }

    #[inline]
    pub(crate) fn write(&self, event: &Event<'_>, out: &mut Vec<u8>) {
        let start = out.len();
        match &self.method {
            Method::Program => self.program.write(event.payload(), event.trace(), out),
            Method::Builtin(builtin) => {
                if builtin.write(event, out).is_none() {
                    out.truncate(start);
                    event.write_fields(out);
                }
            }
            Method::Written => match StackKind::of(event.format()) {
                Some(kind) => write_frames(kind, event, out),
                None => out.extend_from_slice(event.written_message().unwrap_or_default()),
            },
            Method::Fields => event.write_fields(out),
        }
        if out.len() > start && out.ends_with(b"\n") {
            out.pop();
        }
        if out.len() > start + LONGEST_MESSAGE {
            out.truncate(start + LONGEST_MESSAGE);
            out.extend_from_slice(b"<cut>");
        }
    }
}

/// A value as `tracedat report -R` shows it, but with pointers in decimal.
pub(crate) fn write_value(value: Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Signed(number) => push_signed(out, number),
        Value::Unsigned(number) => push_decimal(out, number, 1),
        Value::Text(text) => out.extend_from_slice(text),
        other => _ = std::io::Write::write_fmt(out, format_args!("{other}")),
    }
}

pub(super) fn write_field(field: &Field, payload: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(field.name().as_bytes());
    out.push(b'=');
    match field.try_value(payload) {
        Some(Value::Unsigned(address)) if field.is_pointer() => {
            out.extend_from_slice(b"0x");
            push_hex(out, address, 1);
        }
        Some(Value::Text(text)) => {
            out.extend_from_slice(until_nul(text.strip_suffix(b"\n").unwrap_or(text)))
        }
        Some(value) => write_value(value, out),
        None => out.push(b'?'),
    }
}

/// An event's message, for `{}`. What is not UTF-8 shows as U+FFFD.
#[derive(Clone, Copy, Debug)]
pub struct Message<'e>(&'e Event<'e>);

impl fmt::Display for Message<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = Vec::new();
        self.0.write_message(&mut bytes);
        f.pad(&String::from_utf8_lossy(&bytes))
    }
}

impl<'t> Event<'t> {
    /// Appends the message that the kernel would have printed, without a final newline. Once the format has been
    /// compiled and `out` has room, this allocates nothing.
    #[inline]
    pub fn write_message(&self, out: &mut Vec<u8>) {
        Renderer::of(self.format(), self.trace).write(self, out);
    }

    /// The same message, to display or to turn into a `String`.
    ///
    /// ```
    /// # let trace = tracedat::Trace::open("testdata/sched.dat")?;
    /// let event = trace.scan().formats([trace.format("softirq_raise")?]).events().next().unwrap()?;
    /// assert_eq!(event.message().to_string(), "vec=9 [action=RCU]");
    /// # Ok::<(), tracedat::Error>(())
    /// ```
    pub fn message(&self) -> Message<'_> {
        Message(self)
    }

    /// Appends the event's own fields as `name=value`, or the bytes of an event that has no known format.
    pub fn write_fields(&self, out: &mut Vec<u8>) {
        if !self.format().is_known() {
            out.extend_from_slice(b"id=");
            push_signed(out, (self.format_id() as i32).into());
            out.extend_from_slice(b" bytes=");
            write_hex(self.payload(), None, out);
        }
        let limit = out.len() + LONGEST_MESSAGE;
        for (index, field) in self.format().fields().iter().enumerate() {
            if out.len() > limit {
                return out.extend_from_slice(b"<cut>");
            }
            out.extend((index > 0).then_some(b' '));
            write_field(field, self.payload(), out);
        }
    }

    /// The names that the print fmt gives to a field's value: the flags that are set, or its symbol. There are none
    /// if the field has no [`NameTable`].
    pub fn names(&self, field: impl FieldKey) -> Result<Vec<&'t str>> {
        let field = field.resolve(self.format())?;
        let (value, tables) = (
            self.uint(field)?,
            &Renderer::of(self.format(), self.trace).program.tables,
        );
        Ok(tables
            .iter()
            .find(|table| table.is_for(field))
            .map(|table| table.names(value))
            .unwrap_or_default())
    }
}

/// The task, CPU, time, name and message on one line.
impl fmt::Display for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = self.buffer().clock().format_time(self.timestamp());
        write!(
            f,
            "{}-{} [{:03}] {time}: {}: {}",
            self.task_name(),
            self.pid(),
            self.cpu(),
            self.name(),
            self.message()
        )
    }
}

impl Trace {
    /// Whether the events of one of this trace's formats render exactly, and if not, why.
    pub fn render_status<'f>(&self, format: &'f Format) -> &'f RenderStatus {
        &Renderer::of(format, self).status
    }

    /// The flag or symbol table that the print fmt applies to one of this trace's fields.
    pub fn name_table(&self, field: &Field) -> Option<&NameTable> {
        let format = self
            .formats()
            .iter()
            .find(|format| format.key == field.owner)?;
        Renderer::of(format, self)
            .program
            .tables
            .iter()
            .find(|table| table.is_for(field))
    }
}
