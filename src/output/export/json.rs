//! Values as JSON, and tables as JSON Lines.

use std::io::Write;
use std::sync::Arc;

use super::Style;
use super::column::{Column, row_count};
use super::table::{Cell, Schema, Sink, Task, recoverable};
use crate::base::digits::{Snippet, push_decimal, push_signed, push_text};
use crate::{Result, Value};

/// Whether `text` needs no escape of any kind. A fold has no early exit, so it is vectorized.
#[inline]
pub(super) fn is_plain_ascii(text: &[u8]) -> bool {
    text.iter().fold(true, |is_plain, &byte| {
        is_plain & (b' '..=b'~').contains(&byte) & (byte != b'"') & (byte != b'\\')
    })
}

/// Writes the first `length` of `bytes` as a string.
#[inline(always)]
pub(super) fn write_text(bytes: &[u8], length: usize, style: Style, out: &mut Vec<u8>) {
    if is_plain_ascii(&bytes[..length]) {
        out.push(b'"');
        push_text(out, bytes, length);
        out.push(b'"');
    } else {
        // Writing to a `Vec` cannot fail.
        _ = serde_json::to_writer(out, &recoverable(&bytes[..length], style.escapes_controls));
    }
}

pub(super) fn write_cell(cell: Cell<'_>, style: Style, out: &mut Vec<u8>) {
    match cell {
        Cell::Null => out.extend_from_slice(b"null"),
        Cell::Bool(flag) => out.extend_from_slice(if flag { b"true" } else { b"false" }),
        Cell::Real(number) | Cell::Value(Value::Float(number)) => {
            _ = serde_json::to_writer(out, &number)
        }
        Cell::Value(Value::Text(text)) => write_text(text, text.len(), style, out),
        Cell::Value(Value::Signed(number)) => push_signed(out, number),
        Cell::Value(Value::Unsigned(number)) => push_decimal(out, number, 1),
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
pub(super) fn close(bracket: u8, out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

#[inline]
pub(super) fn write_members(members: &[(&str, Cell<'_>)], style: Style, out: &mut Vec<u8>) {
    for &(key, cell) in members {
        out.push(b'"');
        out.extend_from_slice(key.as_bytes());
        out.extend_from_slice(b"\":");
        write_cell(cell, style, out);
        out.push(b',');
    }
}

/// Writes a member whose value is a list of objects, or nothing if there are no `items`.
pub(super) fn write_list<T>(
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
pub(super) fn key(name: &str, style: Style) -> Snippet {
    let mut text = Vec::new();
    write_cell(Cell::text(name), style, &mut text);
    Snippet::new(&[&text[..], b":"].concat())
}

/// One table, as flat objects.
pub(super) struct Rows<'w> {
    out: &'w mut dyn Write,
    encoder: RowEncoder,
}

#[derive(Clone)]
pub(super) struct RowEncoder {
    style: Style,
    keys: Arc<[Snippet]>,
}

impl<'w> Rows<'w> {
    pub(super) fn new(out: &'w mut dyn Write, style: Style) -> Rows<'w> {
        Rows {
            out,
            encoder: RowEncoder {
                style,
                keys: Arc::default(),
            },
        }
    }
}

impl Task for RowEncoder {
    type Encoded = Vec<u8>;

    fn encode(self, columns: Vec<Column>) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        for row in 0..row_count(&columns) {
            out.push(b'{');
            for (key, column) in self.keys.iter().zip(&columns) {
                key.push_to(&mut out);
                write_cell(column.cell(row), self.style, &mut out);
                out.push(b',');
            }
            close(b'}', &mut out);
            out.push(b'\n');
        }
        Ok(out)
    }
}

impl Sink for Rows<'_> {
    type Task = RowEncoder;
    const ROWS: usize = 4 << 10;

    fn table(&mut self, schema: Schema) -> Result<usize> {
        self.encoder.keys = schema
            .columns
            .iter()
            .map(|(name, _)| key(name, self.encoder.style))
            .collect();
        Ok(0)
    }

    fn task(&mut self, _: usize) -> Result<RowEncoder> {
        Ok(self.encoder.clone())
    }

    fn write(&mut self, _: usize, text: Vec<u8>) -> Result<()> {
        Ok(self.out.write_all(&text)?)
    }

    fn stream(&mut self) -> Option<&mut dyn Write> {
        Some(self.out)
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
