//! CSV: one table on a stream, or a folder of them.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use csv::{ByteRecord, Writer, WriterBuilder};

use super::Style;
use super::json::write_cell;
use super::table::{Cell, Schema, Sink, UniqueNames, file_for, recoverable};
use crate::base::error::{Error, Result};
use crate::description::Value;
use crate::render::write_value;

/// Rows wait in memory until all tables together have this much, so that few files are opened, and
/// one at a time.
const MAX_BUFFERED_BYTES: usize = 16 << 20;

/// Whether a spreadsheet would run `text` as a formula, unless a quote is put before it. Text that
/// starts with a quote counts too, so that the added quote can always be taken off again.
fn starts_like_formula(text: &[u8]) -> bool {
    let first = text.iter().find(|&&byte| byte != b' ');
    matches!(
        first,
        Some(b'=' | b'+' | b'-' | b'@' | b'\t' | b'\r' | b'\n' | b'\'')
    )
}

struct Encoder {
    style: Style,
    record: ByteRecord,
    text: Vec<u8>,
}

impl Encoder {
    fn new(style: Style) -> Encoder {
        Encoder {
            style,
            record: ByteRecord::new(),
            text: Vec::new(),
        }
    }

    fn write<'c>(
        &mut self,
        cells: impl IntoIterator<Item = Cell<'c>>,
        writer: &mut Writer<impl Write>,
    ) -> Result<usize> {
        self.record.clear();
        for cell in cells {
            self.text.clear();
            match cell {
                Cell::Null => {}
                Cell::Value(Value::Text(text)) => {
                    if starts_like_formula(text) {
                        self.text.push(b'\'');
                    }
                    self.text.extend_from_slice(
                        recoverable(text, self.style.escapes_controls).as_bytes(),
                    );
                }
                Cell::Value(value @ (Value::Signed(_) | Value::Unsigned(_) | Value::Bytes(_))) => {
                    write_value(value, &mut self.text)
                }
                other => write_cell(other, self.style, &mut self.text),
            }
            self.record.push_field(&self.text);
        }
        writer
            .write_byte_record(&self.record)
            .map_err(|error| match error.into_kind() {
                csv::ErrorKind::Io(error) => error,
                other => io::Error::other(format!("{other:?}")),
            })?;
        Ok(self.record.as_slice().len() + self.record.len())
    }

    fn write_heading(&mut self, schema: &Schema, writer: &mut Writer<impl Write>) -> Result<usize> {
        self.write(
            schema.columns.iter().map(|(name, _)| Cell::text(name)),
            writer,
        )
    }
}

pub(super) struct Single<'w> {
    writer: Writer<&'w mut dyn Write>,
    encoder: Encoder,
    has_table: bool,
}

impl<'w> Single<'w> {
    pub(super) fn new(out: &'w mut dyn Write, style: Style) -> Single<'w> {
        Single {
            writer: Writer::from_writer(out),
            encoder: Encoder::new(style),
            has_table: false,
        }
    }
}

impl Sink for Single<'_> {
    fn table(&mut self, schema: Schema) -> Result<usize> {
        if self.has_table {
            return Err(Error::invalid(format!(
                "`{}` does not have the columns of the events before it; name a folder to write to",
                schema.name
            )));
        }
        self.has_table = true;
        self.encoder.write_heading(&schema, &mut self.writer)?;
        Ok(0)
    }

    fn row(&mut self, _: usize, cells: &[Cell<'_>]) -> Result<usize> {
        self.encoder.write(cells.iter().copied(), &mut self.writer)
    }

    fn finish(&mut self) -> Result<()> {
        Ok(self.writer.flush()?)
    }
}

pub(super) struct Folder {
    path: PathBuf,
    names: UniqueNames,
    encoder: Encoder,
    tables: Vec<TableFile>,
    buffered_bytes: usize,
}

struct TableFile {
    path: PathBuf,
    /// The rows that are not in the file yet, if there are any.
    buffered: Option<Writer<Vec<u8>>>,
}

impl Folder {
    pub(super) fn new(path: PathBuf, style: Style) -> Result<Folder> {
        std::fs::create_dir(&path)?;
        Ok(Folder {
            path,
            names: UniqueNames::default(),
            encoder: Encoder::new(style),
            tables: Vec::new(),
            buffered_bytes: 0,
        })
    }
}

fn in_memory() -> Writer<Vec<u8>> {
    WriterBuilder::new()
        .buffer_capacity(2048)
        .from_writer(Vec::new())
}

impl Sink for Folder {
    fn table(&mut self, schema: Schema) -> Result<usize> {
        let mut writer = in_memory();
        self.buffered_bytes += self.encoder.write_heading(&schema, &mut writer)?;
        self.tables.push(TableFile {
            path: file_for(&self.path, &schema, "csv", &mut self.names)?,
            buffered: Some(writer),
        });
        Ok(self.tables.len() - 1)
    }

    fn row(&mut self, table: usize, cells: &[Cell<'_>]) -> Result<usize> {
        let writer = self.tables[table].buffered.get_or_insert_with(in_memory);
        let size = self.encoder.write(cells.iter().copied(), writer)?;
        self.buffered_bytes += size;
        if self.buffered_bytes > MAX_BUFFERED_BYTES {
            self.finish()?;
        }
        Ok(size)
    }

    fn finish(&mut self) -> Result<()> {
        self.buffered_bytes = 0;
        for TableFile { path, buffered } in &mut self.tables {
            if let Some(writer) = buffered.take() {
                let text = writer.into_inner().map_err(|error| error.into_error())?;
                File::options()
                    .append(true)
                    .create(true)
                    .open(path)?
                    .write_all(&text)?;
            }
        }
        Ok(())
    }
}
