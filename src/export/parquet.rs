//! A folder of Parquet files. Rows gather in columns, and a second thread may encode them.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use parquet::basic::{Compression, ConvertedType, Encoding, Repetition, Type as Physical};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnPath, Type};

use super::records::describe;
use super::table::{Cell, ColumnType, Schema, Sink, UniqueNames, file_for, recoverable};
use crate::base::error::{Error, Result};
use crate::format::Value;
use crate::scan::Scan;

/// When all tables together hold this much, the largest becomes a row group.
const MOST_WAITING: usize = 96 << 20;
const MOST_ROWS: usize = 512 << 10;

fn failed(error: ParquetError) -> Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |error| *error),
        other => io::Error::other(other),
    }
    .into()
}

/// A file that is open only while it is written to, since there may be more tables than a process may have files.
struct Appender {
    path: PathBuf,
    file: Option<File>,
}

impl Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let file = self.file.take().map_or_else(|| File::options().append(true).create(true).open(&self.path), Ok)?;
        self.file.insert(file).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file = None;
        Ok(())
    }
}

#[derive(Default)]
struct Column {
    /// Integers, the bits of reals, or where each string ends in `bytes`.
    numbers: Vec<i64>,
    bytes: Vec<u8>,
    definitions: Vec<i16>,
    /// Only for lists.
    repetitions: Vec<i16>,
}

impl Column {
    /// Returns the bytes that it takes.
    #[inline]
    fn push_value(&mut self, value: Value<'_>) -> usize {
        let before = self.bytes.len();
        match value {
            Value::Text(text) if text.iter().all(|&byte| byte < 0x80 && byte != b'\\') => {
                self.bytes.extend_from_slice(text)
            }
            Value::Text(text) => self.bytes.extend_from_slice(recoverable(text, false).as_bytes()),
            Value::Bytes(bytes) => self.bytes.extend_from_slice(bytes),
            _ => {}
        }
        self.numbers.push(match value {
            Value::Signed(number) => number,
            Value::Unsigned(number) => number as i64,
            _ => self.bytes.len() as i64,
        });
        12 + self.bytes.len() - before
    }

    #[inline]
    fn push(&mut self, cell: Cell<'_>, kind: ColumnType) -> usize {
        if let ColumnType::Ints { .. } | ColumnType::Texts = kind {
            return self.push_list(cell);
        }
        self.definitions.push(i16::from(!matches!(cell, Cell::Null)));
        match cell {
            Cell::Value(value) => self.push_value(value),
            Cell::Bool(flag) => self.push_value(Value::Signed(flag.into())),
            Cell::Real(number) => self.push_value(Value::Unsigned(number.to_bits())),
            Cell::Null | Cell::Texts(_) => 2,
        }
    }

    /// The definition level is 0 for no list, 1 for an empty one, and 2 for an element.
    fn push_list(&mut self, cell: Cell<'_>) -> usize {
        let (start, mut size) = (self.definitions.len(), 4);
        cell.for_each_element(|element| {
            size += self.push_value(element);
            self.repetitions.push(i16::from(self.definitions.len() > start));
            self.definitions.push(2);
        });
        if self.definitions.len() == start {
            self.repetitions.push(0);
            self.definitions.push(i16::from(!matches!(cell, Cell::Null)));
        }
        size
    }

    fn write(self, writer: &mut ColumnWriter<'_>) -> parquet::errors::Result<usize> {
        let Column { numbers, bytes, definitions, repetitions } = self;
        let (definitions, repetitions) =
            (Some(&definitions[..]), Some(&repetitions[..]).filter(|levels| !levels.is_empty()));
        fn converted<T>(numbers: &[i64], convert: impl FnMut(&i64) -> T) -> Vec<T> {
            numbers.iter().map(convert).collect()
        }
        match writer {
            ColumnWriter::Int64ColumnWriter(writer) => writer.write_batch(&numbers, definitions, repetitions),
            ColumnWriter::Int32ColumnWriter(writer) => {
                writer.write_batch(&converted(&numbers, |&n| n as i32), definitions, repetitions)
            }
            ColumnWriter::BoolColumnWriter(writer) => {
                writer.write_batch(&converted(&numbers, |&n| n != 0), definitions, repetitions)
            }
            ColumnWriter::DoubleColumnWriter(writer) => {
                writer.write_batch(&converted(&numbers, |&n| f64::from_bits(n as u64)), definitions, repetitions)
            }
            ColumnWriter::ByteArrayColumnWriter(writer) => {
                let (all, mut start) = (ByteArray::from(bytes), 0);
                let strings = converted(&numbers, |&end| {
                    all.slice(start, end as usize - std::mem::replace(&mut start, end as usize))
                });
                writer.write_batch(&strings, definitions, repetitions)
            }
            _ => Err(ParquetError::General("a column has a type that is never declared".into())),
        }
    }
}

fn declare(name: &str, kind: ColumnType) -> parquet::errors::Result<Type> {
    let (physical, converted) = match kind {
        ColumnType::Int { is_wide: false, .. } | ColumnType::Ints { is_wide: false, .. } => {
            (Physical::INT32, ConvertedType::NONE)
        }
        ColumnType::Int { signed: true, .. } | ColumnType::Ints { signed: true, .. } => {
            (Physical::INT64, ConvertedType::NONE)
        }
        ColumnType::Int { .. } | ColumnType::Ints { .. } => (Physical::INT64, ConvertedType::UINT_64),
        ColumnType::Real => (Physical::DOUBLE, ConvertedType::NONE),
        ColumnType::Bool => (Physical::BOOLEAN, ConvertedType::NONE),
        ColumnType::Text | ColumnType::Texts => (Physical::BYTE_ARRAY, ConvertedType::UTF8),
        ColumnType::Bytes => (Physical::BYTE_ARRAY, ConvertedType::NONE),
    };
    let leaf = |name, repetition| {
        Type::primitive_type_builder(name, physical).with_converted_type(converted).with_repetition(repetition).build()
    };
    if !matches!(kind, ColumnType::Ints { .. } | ColumnType::Texts) {
        return leaf(name, Repetition::OPTIONAL);
    }
    let group = |name, repetition, inner| {
        Type::group_type_builder(name).with_repetition(repetition).with_fields(vec![Arc::new(inner)])
    };
    let list = group("list", Repetition::REPEATED, leaf("element", Repetition::REQUIRED)?).build()?;
    group(name, Repetition::OPTIONAL, list).with_converted_type(ConvertedType::LIST).build()
}

type FileWriter = SerializedFileWriter<Appender>;

fn write_group(writer: &mut FileWriter, columns: Vec<Column>) -> parquet::errors::Result<()> {
    let mut group = writer.next_row_group()?;
    for column in columns {
        let Some(mut chunk) = group.next_column()? else { break };
        column.write(chunk.untyped())?;
        chunk.close()?;
    }
    group.close()?;
    Ok(writer.flush()?)
}

struct Table {
    kinds: Vec<ColumnType>,
    columns: Vec<Column>,
    rows: usize,
    size: usize,
    /// `None` while a thread has it.
    writer: Option<FileWriter>,
}

pub(super) struct Folder {
    path: PathBuf,
    names: UniqueNames,
    metadata: Vec<KeyValue>,
    tables: Vec<Table>,
    waiting: usize,
    may_use_thread: bool,
    encoding: Option<(usize, std::thread::JoinHandle<parquet::errors::Result<FileWriter>>)>,
}

impl Folder {
    pub(super) fn new(path: PathBuf, scan: &Scan<'_>) -> Result<Folder> {
        std::fs::create_dir(&path)?;
        let facts = scan.traces().iter().take(1).flat_map(|trace| describe(trace));
        let metadata = facts.map(|(key, value)| KeyValue::new(key, recoverable(&value, false).into_owned())).collect();
        Ok(Folder {
            path,
            names: UniqueNames::default(),
            metadata,
            tables: Vec::new(),
            waiting: 0,
            may_use_thread: scan.thread_count() > 1,
            encoding: None,
        })
    }

    fn await_encoding(&mut self) -> Result<()> {
        if let Some((table, thread)) = self.encoding.take() {
            self.tables[table].writer =
                Some(thread.join().map_err(|_| io::Error::other("the encoding thread has stopped"))?.map_err(failed)?);
        }
        Ok(())
    }

    fn flush(&mut self, index: usize) -> Result<()> {
        self.await_encoding()?;
        let table = &mut self.tables[index];
        let Some(mut writer) = table.writer.take_if(|_| table.rows > 0) else { return Ok(()) };
        let columns = table.columns.iter_mut().map(std::mem::take).collect();
        (self.waiting, table.size, table.rows) = (self.waiting - table.size, 0, 0);
        let encode = move || write_group(&mut writer, columns).map(|()| writer);
        match self.may_use_thread {
            true => {
                self.encoding =
                    Some((index, std::thread::Builder::new().name("tracedat-parquet".into()).spawn(encode)?))
            }
            false => table.writer = Some(encode().map_err(failed)?),
        }
        Ok(())
    }
}

impl Drop for Folder {
    /// After a failure, the folder must not be written to while it is removed.
    fn drop(&mut self) {
        _ = self.await_encoding();
    }
}

impl Sink for Folder {
    fn table(&mut self, schema: Schema) -> Result<usize> {
        let fields =
            schema.columns.iter().map(|(name, kind)| declare(name, *kind).map(Arc::new)).collect::<Result<_, _>>();
        let root = Type::group_type_builder("schema").with_fields(fields.map_err(failed)?).build().map_err(failed)?;
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_key_value_metadata(Some(self.metadata.clone()));
        // These only rise, and never repeat.
        for name in ["common_timestamp", "common_sequence", "start"]
            .into_iter()
            .filter(|name| schema.columns.contains(&((*name).to_owned(), ColumnType::I64)))
        {
            let column = || ColumnPath::from(name);
            properties = properties
                .set_column_dictionary_enabled(column(), false)
                .set_column_encoding(column(), Encoding::DELTA_BINARY_PACKED);
        }
        let file = Appender { path: file_for(&self.path, &schema, "parquet", &mut self.names)?, file: None };
        let writer =
            Some(SerializedFileWriter::new(file, Arc::new(root), Arc::new(properties.build())).map_err(failed)?);
        let (kinds, columns) = schema.columns.iter().map(|(_, kind)| (*kind, Column::default())).unzip();
        self.tables.push(Table { kinds, columns, rows: 0, size: 0, writer });
        Ok(self.tables.len() - 1)
    }

    fn row(&mut self, index: usize, cells: &[Cell<'_>]) -> Result<()> {
        let table = &mut self.tables[index];
        let size: usize = table
            .columns
            .iter_mut()
            .zip(&table.kinds)
            .zip(cells)
            .map(|((column, &kind), &cell)| column.push(cell, kind))
            .sum();
        (table.rows, table.size, self.waiting) = (table.rows + 1, table.size + size, self.waiting + size);
        if table.rows == MOST_ROWS {
            return self.flush(index);
        }
        match self.waiting > MOST_WAITING {
            true => self.flush((0..self.tables.len()).max_by_key(|&table| self.tables[table].size).unwrap_or(index)),
            false => Ok(()),
        }
    }

    fn finish(&mut self) -> Result<()> {
        (0..self.tables.len()).try_for_each(|table| self.flush(table))?;
        self.await_encoding()?;
        self.tables
            .drain(..)
            .filter_map(|table| table.writer)
            .try_for_each(|writer| writer.close().map(drop).map_err(failed))
    }
}
