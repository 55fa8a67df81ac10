//! A folder of Parquet files, or a single one. Each chunk becomes Arrow's arrays, and then a row group.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use arrow_schema::SchemaRef;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriter,
    ArrowWriterOptions, compute_leaves,
};
use parquet::basic::{Compression, Encoding};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;

use super::arrow::{ROWS, arrow_schema, to_array};
use super::column::Column;
use super::records::describe;
use super::table::{ColumnType, Schema, Sink, Task, UniqueNames, file_for, recoverable};
use crate::{Error, Result, Scan};

fn failed(error: ParquetError) -> Error {
    match error {
        ParquetError::External(cause) => cause
            .downcast()
            .map_or_else(io::Error::other, |error| *error)
            .into(),
        other => io::Error::other(other).into(),
    }
}

/// A file that is open only while it is written to, since there may be more tables than a process
/// may have files.
struct Appender {
    path: PathBuf,
    file: Option<File>,
}

impl Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self
                .file
                .insert(File::options().append(true).create(true).open(&self.path)?),
        };
        file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file = None;
        Ok(())
    }
}

struct Table {
    schema: SchemaRef,
    file: SerializedFileWriter<Appender>,
    factory: ArrowRowGroupWriterFactory,
    row_groups: usize,
}

pub(super) struct Files {
    path: PathBuf,
    /// Whether `path` is that of the only table, and not of a folder.
    is_single: bool,
    names: UniqueNames,
    metadata: Vec<KeyValue>,
    has_instances: bool,
    tables: Vec<Table>,
}

pub(super) struct RowGroup {
    schema: SchemaRef,
    writers: Vec<ArrowColumnWriter>,
}

impl Files {
    pub(super) fn new(path: PathBuf, scan: &Scan<'_>, is_single: bool) -> Result<Files> {
        if !is_single {
            std::fs::create_dir(&path)?;
        }
        let facts = scan
            .traces()
            .iter()
            .take(1)
            .flat_map(|trace| describe(trace));
        let metadata = facts
            .map(|(key, value)| KeyValue::new(key, recoverable(&value, false).into_owned()))
            .collect();
        Ok(Files {
            path,
            is_single,
            names: UniqueNames::default(),
            metadata,
            has_instances: scan
                .traces()
                .iter()
                .flat_map(|trace| trace.buffers())
                .any(|buffer| !buffer.is_top()),
            tables: Vec::new(),
        })
    }

    fn properties(&self, schema: &Schema) -> WriterProperties {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_write_batch_size(8 << 10)
            .set_key_value_metadata(Some(self.metadata.clone()));
        for (name, kind) in &schema.columns {
            let column = || ColumnPath::from(name.as_str());
            // These only rise, and seldom repeat.
            let rises = *kind == ColumnType::I64
                && matches!(
                    name.as_str(),
                    "common_timestamp" | "common_sequence" | "start"
                );
            // These have so few bits that a dictionary would only cost time.
            let is_small = *kind == ColumnType::I32
                && matches!(
                    name.as_str(),
                    "common_cpu" | "common_flags" | "common_preempt_count"
                );
            if rises || is_small {
                properties = properties
                    .set_column_dictionary_enabled(column(), false)
                    .set_column_encoding(column(), Encoding::DELTA_BINARY_PACKED);
            }
            if name == "common_buffer" && !self.has_instances {
                properties = properties
                    .set_column_dictionary_enabled(column(), false)
                    .set_column_encoding(column(), Encoding::DELTA_LENGTH_BYTE_ARRAY);
            }
            // The least and greatest name would help no query, and cost a tenth of the encoding.
            if *kind == ColumnType::Text {
                properties =
                    properties.set_column_statistics_enabled(column(), EnabledStatistics::None);
            }
        }
        properties.build()
    }
}

impl Task for RowGroup {
    type Encoded = Vec<ArrowColumnChunk>;

    /// Every type of column has exactly one leaf.
    fn encode(self, columns: Vec<Column>) -> Result<Vec<ArrowColumnChunk>> {
        let mut chunks = Vec::new();
        for ((column, field), mut writer) in columns
            .into_iter()
            .zip(self.schema.fields())
            .zip(self.writers)
        {
            for leaf in compute_leaves(field, &to_array(column)?).map_err(failed)? {
                writer.write(&leaf).map_err(failed)?;
            }
            chunks.push(writer.close().map_err(failed)?);
        }
        Ok(chunks)
    }
}

impl Sink for Files {
    type Task = RowGroup;
    const ROWS: usize = ROWS;

    fn table(&mut self, schema: Schema) -> Result<usize> {
        let path = match self.is_single {
            true => self.path.clone(),
            false => file_for(&self.path, &schema, "parquet", &mut self.names)?,
        };
        let options = ArrowWriterOptions::new()
            .with_properties(self.properties(&schema))
            .with_schema_root("schema".into())
            .with_skip_arrow_metadata(true);
        let schema = arrow_schema(&schema);
        let writer = ArrowWriter::try_new_with_options(
            Appender { path, file: None },
            schema.clone(),
            options,
        );
        let (file, factory) = writer
            .and_then(ArrowWriter::into_serialized_writer)
            .map_err(failed)?;
        self.tables.push(Table {
            schema,
            file,
            factory,
            row_groups: 0,
        });
        Ok(self.tables.len() - 1)
    }

    fn task(&mut self, table: usize) -> Result<RowGroup> {
        let table = &mut self.tables[table];
        let writers = table
            .factory
            .create_column_writers(table.row_groups)
            .map_err(failed)?;
        table.row_groups += 1;
        Ok(RowGroup {
            schema: table.schema.clone(),
            writers,
        })
    }

    fn write(&mut self, table: usize, chunks: Vec<ArrowColumnChunk>) -> Result<()> {
        let file = &mut self.tables[table].file;
        let mut group = file.next_row_group().map_err(failed)?;
        for chunk in chunks {
            chunk.append_to_row_group(&mut group).map_err(failed)?;
        }
        group.close().map_err(failed)?;
        Ok(file.flush()?)
    }

    fn finish(&mut self) -> Result<()> {
        for table in self.tables.drain(..) {
            table.file.close().map_err(failed)?;
        }
        Ok(())
    }
}
