//! What the rows of a histogram are told apart by.

use crate::analysis::syscall_names::SyscallNames;
use crate::base::faults::{invalid, wrong_type};
use crate::base::strings::UNKNOWN_TASK;
use crate::table::{Cell, ColumnKind, Notation};
use crate::{Event, Field, FieldKind, Format, Frame, Result, Value};

/// A key, bound to one format.
pub(super) enum Key<'t> {
    Field(&'t Field, Style),
    Task,
    Cpu,
    File,
    Stack,
    /// With the counts of the clock that share a row.
    Time(u64),
    /// The start of the period of a series, which has this length.
    Period(u64),
    Event,
}

/// How a field's value becomes a cell. Most are the modifiers of the kernel's histograms.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    Number,
    Text,
    /// By the print fmt's table, or as a symbol.
    Named,
    Hex,
    Stack,
    Symbol,
    SymbolAndOffset,
    Syscall,
    TaskName,
    /// The least power of two that is no less.
    Log2,
    Buckets(u64),
}

impl<'t> Key<'t> {
    /// `text` is a name, perhaps with a modifier after a dot. A field hides a word of the same name.
    pub(super) fn bind(text: &str, format: &'t Format) -> Result<Key<'t>> {
        let (name, modifier) = match format.find_field(text) {
            Some(_) => (text, ""),
            None => text.rsplit_once('.').unwrap_or((text, "")),
        };
        let field = match (format.field(name), &name.to_lowercase()[..], modifier) {
            (Ok(field), ..) => field,
            (_, "task" | "comm" | "common_comm", "") => return Ok(Key::Task),
            (_, "cpu" | "common_cpu", "") => return Ok(Key::Cpu),
            (_, "file" | "common_file", "") => return Ok(Key::File),
            (_, "event", "") => return Ok(Key::Event),
            (_, "stack" | "stacktrace" | "common_stacktrace", "" | "stacktrace") => {
                return Ok(Key::Stack);
            }
            (_, "timestamp_usecs", "") | (_, "timestamp" | "common_timestamp", "usecs") => {
                return Ok(Key::Time(1000));
            }
            (_, "timestamp" | "common_timestamp", "") => return Ok(Key::Time(1)),
            (Err(error), ..) => return Err(error),
        };
        let style = match (modifier, modifier.strip_prefix("buckets=").map(str::parse)) {
            ("" | "stacktrace", _) if format.is_stack(field) => {
                return Ok(Key::Field(field, Style::Stack));
            }
            ("", _) if !field.is_integer() => return Ok(Key::Field(field, Style::Text)),
            ("stacktrace", _) if field.kind() == FieldKind::Array => {
                return Ok(Key::Field(field, Style::Text));
            }
            ("", _) if format.system() == "raw_syscalls" && name == "id" => Style::Syscall,
            ("", _) if format.has_names(field) => Style::Named,
            ("" | "number", _) => Style::Number,
            ("hex", _) => Style::Hex,
            ("sym", _) => Style::Symbol,
            ("sym-offset", _) => Style::SymbolAndOffset,
            ("syscall", _) => Style::Syscall,
            ("comm" | "execname", _) => Style::TaskName,
            ("log" | "log2", _) => Style::Log2,
            (_, Some(Ok(size @ 1..))) => Style::Buckets(size),
            _ => {
                return Err(invalid(format!(
                    "`{modifier}` is none of `number`, `hex`, `sym`, `sym-offset`, `syscall`, `execname`, `log2` and `buckets=N`"
                )));
            }
        };
        if !field.is_integer() {
            return Err(wrong_type(field, "a number"));
        }
        Ok(Key::Field(field, style))
    }

    /// `name` replaces that of the first.
    pub(super) fn columns<'a>(&'a self, name: Option<&'a str>) -> Vec<(&'a str, ColumnKind)> {
        let mut columns = match *self {
            Key::Field(field, Style::Number | Style::Log2 | Style::Buckets(_))
                if field.is_signed() || field.size() < 8 =>
            {
                vec![(field.name(), ColumnKind::Signed)]
            }
            Key::Field(field, Style::Number | Style::Log2 | Style::Buckets(_)) => {
                vec![(field.name(), ColumnKind::Unsigned)]
            }
            Key::Field(field, Style::TaskName) => vec![
                (field.name(), ColumnKind::Signed),
                ("task", ColumnKind::Text),
            ],
            Key::Field(field, _) => vec![(field.name(), ColumnKind::Text)],
            Key::Task => vec![("task", ColumnKind::Text), ("pid", ColumnKind::Signed)],
            Key::Cpu => vec![("cpu", ColumnKind::Signed)],
            Key::File => vec![("file", ColumnKind::Signed)],
            Key::Stack => vec![("stack", ColumnKind::Text)],
            Key::Time(_) => vec![("timestamp", ColumnKind::Unsigned)],
            Key::Period(_) => vec![("start", ColumnKind::Timestamp)],
            Key::Event => vec![("event", ColumnKind::Text)],
        };
        columns[0].0 = name.unwrap_or(columns[0].0);
        columns
    }

    pub(super) fn notation(&self) -> Option<Notation> {
        match *self {
            Key::Field(field, Style::Number) => Notation::of(field),
            _ => None,
        }
    }

    pub(super) fn needs_task_names(&self) -> bool {
        matches!(self, Key::Task | Key::Field(_, Style::TaskName))
    }

    /// Appends bytes that differ for events whose cells may differ. This is done for every event,
    /// and the cells are made only for the first of its kind.
    #[inline]
    pub(super) fn write_identity(&self, event: &Event<'_>, out: &mut Vec<u8>) {
        let mut write_bytes = |bytes: Option<&[u8]>| {
            out.extend_from_slice(
                &bytes
                    .map_or(u32::MAX, |bytes| bytes.len() as u32)
                    .to_ne_bytes(),
            );
            out.extend_from_slice(bytes.unwrap_or_default());
        };
        let payload = event.payload();
        match *self {
            Key::Field(field, Style::Text) if field.kind() == FieldKind::Text => {
                write_bytes(field.try_text(payload))
            }
            Key::Field(field, Style::Text) if field.kind() == FieldKind::TextArray => {
                write_bytes(Some(payload))
            }
            Key::Field(field, style @ (Style::Log2 | Style::Buckets(_))) => {
                write_bytes(
                    number(field, style, payload)
                        .map(i128::to_ne_bytes)
                        .as_ref()
                        .map(|bytes| &bytes[..]),
                );
            }
            Key::Field(field, Style::TaskName) => {
                write_bytes(field.try_bytes(payload));
                write_bytes(task_in(field, event).1);
            }
            Key::Field(field, _) => write_bytes(field.try_bytes(payload)),
            // Each format of each file has a binding of its own, which tells its rows apart.
            Key::File | Key::Event => {}
            Key::Task => {
                write_bytes(event.task_name_bytes());
                out.extend(event.pid().to_ne_bytes());
            }
            Key::Cpu => out.extend(event.cpu().to_ne_bytes()),
            Key::Stack => {
                for frame in event.frames() {
                    write_bytes(Some(
                        frame
                            .symbol_bytes()
                            .unwrap_or(&frame.address().unwrap_or(0).to_ne_bytes()),
                    ));
                }
                write_bytes(None);
            }
            Key::Time(step) | Key::Period(step) => {
                out.extend((event.timestamp() / step).to_ne_bytes())
            }
        }
    }

    pub(super) fn add_cells(
        &self,
        event: &Event<'_>,
        machine: usize,
        syscalls: &SyscallNames,
        cells: &mut Vec<Cell>,
    ) {
        match *self {
            Key::Field(field, Style::TaskName) => {
                let (pid, name) = task_in(field, event);
                cells.extend([Cell::integer(pid), Cell::text(name.unwrap_or(UNKNOWN_TASK))]);
            }
            Key::Field(field, Style::Stack) => cells.push(stack_cell(event.frames_in(field))),
            Key::Field(field, style) => {
                cells.push(field_cell(field, style, event, syscalls).unwrap_or(Cell::Null))
            }
            Key::Task => cells.extend([
                Cell::text(event.task_name_bytes().unwrap_or(UNKNOWN_TASK)),
                Cell::integer(event.pid()),
            ]),
            Key::Cpu => cells.push(Cell::integer(event.cpu() as i32)),
            Key::File => cells.push(Cell::integer(machine)),
            Key::Stack => cells.push(stack_cell(event.frames())),
            Key::Time(step) => cells.push(Cell::integer(event.timestamp() / step)),
            Key::Period(step) => cells.push(Cell::integer(event.timestamp() / step * step)),
            Key::Event => cells.push(Cell::text(event.format().name())),
        }
    }
}

fn stack_cell<'f>(frames: impl DoubleEndedIterator<Item = Frame<'f>>) -> Cell {
    Cell::text(Vec::from_iter(frames.rev().map(|frame| frame.to_string())).join(";"))
}

/// The pid in a field, and that task's name.
#[inline]
fn task_in<'e>(field: &Field, event: &'e Event<'_>) -> (Option<i32>, Option<&'e [u8]>) {
    let pid = field.try_uint(event.payload()).map(|pid| pid as i32);
    let name = match pid {
        Some(pid) if pid == event.pid() => event.task_name_bytes(),
        _ => pid.and_then(|pid| event.trace().task_name_bytes(pid)),
    };
    (pid, name)
}

#[inline]
pub(super) fn number(field: &Field, style: Style, payload: &[u8]) -> Option<i128> {
    let bits = field.try_uint(payload)?;
    let number = if field.is_signed() {
        i128::from(bits as i64)
    } else {
        bits.into()
    };
    Some(match style {
        Style::Log2 if number != 0 => {
            let most = if field.is_signed() {
                i64::MAX.into()
            } else {
                u64::MAX.into()
            };
            (number.signum() * number.unsigned_abs().next_power_of_two() as i128).min(most)
        }
        Style::Buckets(size) => (number - number.rem_euclid(size.into())).max(i64::MIN.into()),
        _ => number,
    })
}

fn field_cell(
    field: &Field,
    style: Style,
    event: &Event<'_>,
    syscalls: &SyscallNames,
) -> Option<Cell> {
    let payload = event.payload();
    if style == Style::Text {
        return Some(match field.try_value(payload)? {
            Value::Text(text) => Cell::text(text),
            other => Cell::text(other.to_string()),
        });
    }
    let number = number(field, style, payload)?;
    let bits = number as u64 & u64::MAX >> (64 - 8 * field.size());
    // A guest's address looks like one of the host's, and only its frame tells.
    let is_unnamed =
        |frame: crate::Frame<'_>| frame.address() == Some(bits) && frame.symbol_bytes().is_none();
    let symbol = || {
        event
            .trace()
            .symbols()
            .resolve(bits)
            .filter(|_| !event.frames().next().is_some_and(is_unnamed))
    };
    let name = match style {
        Style::Named => event.name_of(field).ok()?,
        Style::Hex => None,
        Style::Symbol => symbol().map(|symbol| symbol.name().into_owned()),
        Style::SymbolAndOffset => {
            symbol().map(|symbol| format!("{}+{:#x}", symbol.name(), bits - symbol.address()))
        }
        Style::Syscall => Some(syscalls.name(number as i64)),
        _ => return Some(Cell::Integer(number)),
    };
    Some(Cell::text(name.unwrap_or_else(|| format!("{bits:#x}"))))
}
