//! CSV: one table on a stream, or a folder of them.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use super::Style;
use super::column::Column;
use super::json::{is_plain_ascii, write_cell};
use super::table::{Cell, ColumnType, Schema, Sink, Task, UniqueNames, file_for, recoverable};
use crate::base::digits::{push_decimal, push_signed, push_text};
use crate::base::faults::invalid;
use crate::{Result, Value};

const ROWS: usize = 8 << 10;

/// Whether a spreadsheet would run `text` as a formula, unless a quote is put before it. Text that
/// starts with a quote counts too, so that the added quote can always be taken off again.
#[inline]
fn starts_like_formula(text: &[u8]) -> bool {
    let first = text.iter().find(|&&byte| byte != b' ');
    matches!(
        first,
        Some(b'=' | b'+' | b'-' | b'@' | b'\t' | b'\r' | b'\n' | b'\'')
    )
}

#[derive(Clone, Copy)]
pub(super) struct Encoder(Style);

impl Encoder {
    fn heading(self, schema: &Schema) -> Vec<u8> {
        let mut out = Vec::new();
        for (name, _) in &schema.columns {
            self.write_cell(Cell::text(name), &mut out);
            out.push(b',');
        }
        out.pop();
        out.push(b'\n');
        out
    }

    fn write_cell(self, cell: Cell<'_>, out: &mut Vec<u8>) {
        let start = out.len();
        match cell {
            Cell::Null => {}
            Cell::Value(Value::Text(text)) => {
                if starts_like_formula(text) {
                    out.push(b'\'');
                }
                out.extend_from_slice(recoverable(text, self.0.escapes_controls).as_bytes());
            }
            Cell::Value(bytes @ Value::Bytes(_)) => _ = write!(out, "{bytes}"),
            other => write_cell(other, self.0, out),
        }
        if out[start..]
            .iter()
            .any(|byte| matches!(byte, b',' | b'"' | b'\r' | b'\n'))
        {
            let text = out.split_off(start);
            out.resize(start + 2 * text.len() + 1, b'"');
            let (_, _, length) = csv_core::quote(&text, &mut out[start + 1..], b'"', b'"', true);
            out.truncate(start + 1 + length);
            out.push(b'"');
        }
    }
}

impl Task for Encoder {
    type Encoded = Vec<u8>;

    fn encode(self, columns: Vec<Column>) -> Result<Vec<u8>> {
        // One look at a whole column tells that none of its strings needs quotes or escapes.
        let is_plain = |column: &Column| {
            column.kind == ColumnType::Text
                && is_plain_ascii(&column.bytes)
                && !column.bytes.contains(&b',')
        };
        let columns: Vec<_> = columns
            .iter()
            .map(|column| (column, is_plain(column)))
            .collect();
        let mut out = Vec::with_capacity(columns.iter().map(|(column, _)| column.size()).sum());
        for row in 0..columns.first().map_or(0, |(column, _)| column.len()) {
            for &(column, is_plain) in &columns {
                match column.cell(row) {
                    Cell::Value(Value::Signed(number)) => push_signed(&mut out, number),
                    Cell::Value(Value::Unsigned(number)) => push_decimal(&mut out, number, 1),
                    Cell::Value(Value::Text(text)) if is_plain && !starts_like_formula(text) => {
                        push_text(
                            &mut out,
                            &column.bytes[column.offsets[row] as usize..],
                            text.len(),
                        );
                    }
                    other => self.write_cell(other, &mut out),
                }
                out.push(b',');
            }
            out.pop();
            out.push(b'\n');
        }
        Ok(out)
    }
}

pub(super) struct Single<'w> {
    out: &'w mut dyn Write,
    encoder: Encoder,
    has_table: bool,
}

impl<'w> Single<'w> {
    pub(super) fn new(out: &'w mut dyn Write, style: Style) -> Single<'w> {
        Single {
            out,
            encoder: Encoder(style),
            has_table: false,
        }
    }
}

impl Sink for Single<'_> {
    type Task = Encoder;
    const ROWS: usize = ROWS;

    fn table(&mut self, schema: Schema) -> Result<usize> {
        if self.has_table {
            return Err(invalid(format!(
                "`{}` does not have the columns of the events before it; name a folder to write to",
                schema.name
            )));
        }
        self.has_table = true;
        self.out.write_all(&self.encoder.heading(&schema))?;
        Ok(0)
    }

    fn task(&mut self, _: usize) -> Result<Encoder> {
        Ok(self.encoder)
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

/// A file is open only while it is written to, since there may be more tables than a process may
/// have files.
pub(super) struct Folder {
    path: PathBuf,
    names: UniqueNames,
    encoder: Encoder,
    files: Vec<PathBuf>,
}

impl Folder {
    pub(super) fn new(path: PathBuf, style: Style) -> Result<Folder> {
        std::fs::create_dir(&path)?;
        Ok(Folder {
            path,
            names: UniqueNames::default(),
            encoder: Encoder(style),
            files: Vec::new(),
        })
    }
}

impl Sink for Folder {
    type Task = Encoder;
    const ROWS: usize = ROWS;

    fn table(&mut self, schema: Schema) -> Result<usize> {
        let path = file_for(&self.path, &schema, "csv", &mut self.names)?;
        std::fs::write(&path, self.encoder.heading(&schema))?;
        self.files.push(path);
        Ok(self.files.len() - 1)
    }

    fn task(&mut self, _: usize) -> Result<Encoder> {
        Ok(self.encoder)
    }

    fn write(&mut self, table: usize, text: Vec<u8>) -> Result<()> {
        Ok(File::options()
            .append(true)
            .open(&self.files[table])?
            .write_all(&text)?)
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
