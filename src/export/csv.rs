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

/// Rows wait in memory until all tables together have this much, so that few files are opened, and one at a time.
const MOST_WAITING: usize = 16 << 20;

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
                    // A spreadsheet would run such a cell as a formula. Quoting the quote keeps this reversible.
                    if let Some(b'=' | b'+' | b'-' | b'@' | b'\t' | b'\r' | b'\n' | b'\'') =
                        text.iter().find(|&&byte| byte != b' ')
                    {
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
        if std::mem::replace(&mut self.has_table, true) {
            return Err(Error::invalid(format!(
                "`{}` does not have the columns of the events before it; name a folder to write to",
                schema.name
            )));
        }
        self.encoder
            .write_heading(&schema, &mut self.writer)
            .map(|_| 0)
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
    tables: Vec<(PathBuf, Option<Writer<Vec<u8>>>)>,
    waiting: usize,
}

impl Folder {
    pub(super) fn new(path: PathBuf, style: Style) -> Result<Folder> {
        std::fs::create_dir(&path)?;
        Ok(Folder {
            path,
            names: UniqueNames::default(),
            encoder: Encoder::new(style),
            tables: Vec::new(),
            waiting: 0,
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
        self.waiting += self.encoder.write_heading(&schema, &mut writer)?;
        self.tables.push((
            file_for(&self.path, &schema, "csv", &mut self.names)?,
            Some(writer),
        ));
        Ok(self.tables.len() - 1)
    }

    fn row(&mut self, table: usize, cells: &[Cell<'_>]) -> Result<usize> {
        let size = self.encoder.write(
            cells.iter().copied(),
            self.tables[table].1.get_or_insert_with(in_memory),
        )?;
        self.waiting += size;
        if self.waiting > MOST_WAITING {
            self.finish().map(|()| size)
        } else {
            Ok(size)
        }
    }

    fn finish(&mut self) -> Result<()> {
        self.waiting = 0;
        for (path, writer) in &mut self.tables {
            if let Some(writer) = writer.take() {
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
