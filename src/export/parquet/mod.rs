//! A folder of Parquet files. Rows gather in columns, and a second thread may encode them.

mod column;
mod encoder;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parquet::basic::{Compression, Encoding};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::{ColumnPath, Type};

use super::records::describe;
use super::table::{Cell, ColumnType, Schema, Sink, UniqueNames, file_for, recoverable};
use crate::base::error::{Error, Result};
use crate::scan::Scan;
use column::{Column, declare};
use encoder::{Encoder, Job};

/// When all tables together hold this much, the largest becomes a row group.
const MOST_WAITING: usize = 48 << 20;
const MOST_ROWS: usize = 64 << 10;

fn failed(error: ParquetError) -> Error {
    match error {
        ParquetError::External(cause) => cause
            .downcast()
            .map_or_else(io::Error::other, |error| *error),
        other => io::Error::other(other),
    }
    .into()
}

struct Table {
    columns: Vec<Column>,
    rows: usize,
    size: usize,
}

pub(super) struct Folder {
    path: PathBuf,
    names: UniqueNames,
    metadata: Vec<KeyValue>,
    tables: Vec<Table>,
    waiting: usize,
    encoder: Encoder,
}

impl Folder {
    pub(super) fn new(path: PathBuf, scan: &Scan<'_>) -> Result<Folder> {
        std::fs::create_dir(&path)?;
        let facts = scan
            .traces()
            .iter()
            .take(1)
            .flat_map(|trace| describe(trace));
        let metadata = facts
            .map(|(key, value)| KeyValue::new(key, recoverable(&value, false).into_owned()))
            .collect();
        let encoder = Encoder::new(scan.thread_count() > 1);
        Ok(Folder {
            path,
            names: UniqueNames::default(),
            metadata,
            tables: Vec::new(),
            waiting: 0,
            encoder,
        })
    }

    fn flush(&mut self, index: usize) -> Result<()> {
        let table = &mut self.tables[index];
        if std::mem::take(&mut table.rows) == 0 {
            return Ok(());
        }
        self.waiting -= std::mem::take(&mut table.size);
        let columns = table.columns.iter_mut().map(Column::take);
        self.encoder
            .submit(Job::Group(index, columns.collect()))
            .map_err(failed)
    }
}

impl Sink for Folder {
    fn table(&mut self, schema: Schema) -> Result<usize> {
        let fields = schema
            .columns
            .iter()
            .map(|(name, kind)| declare(name, *kind).map(Arc::new))
            .collect::<Result<_, _>>();
        let root = Type::group_type_builder("schema")
            .with_fields(fields.map_err(failed)?)
            .build()
            .map_err(failed)?;
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_key_value_metadata(Some(self.metadata.clone()));
        // These only rise, and never repeat.
        for name in ["common_timestamp", "common_sequence", "start"]
            .into_iter()
            .filter(|name| {
                schema
                    .columns
                    .contains(&((*name).to_owned(), ColumnType::I64))
            })
        {
            let column = || ColumnPath::from(name);
            properties = properties
                .set_column_dictionary_enabled(column(), false)
                .set_column_encoding(column(), Encoding::DELTA_BINARY_PACKED);
        }
        // The least and greatest of a column of names would help no query, and cost a tenth of the encoding.
        for (name, _) in schema
            .columns
            .iter()
            .filter(|(_, kind)| *kind == ColumnType::Text)
        {
            properties = properties.set_column_statistics_enabled(
                ColumnPath::from(&name[..]),
                EnabledStatistics::None,
            );
        }
        let path = file_for(&self.path, &schema, "parquet", &mut self.names)?;
        self.encoder
            .submit(Job::Start(path, root, Box::new(properties.build())))
            .map_err(failed)?;
        let columns = schema
            .columns
            .iter()
            .map(|(_, kind)| Column::new(*kind))
            .collect();
        self.tables.push(Table {
            columns,
            rows: 0,
            size: 0,
        });
        Ok(self.tables.len() - 1)
    }

    fn row(&mut self, index: usize, cells: &[Cell<'_>]) -> Result<usize> {
        let table = &mut self.tables[index];
        let size: usize = table
            .columns
            .iter_mut()
            .zip(cells)
            .map(|(column, cell)| column.push(cell))
            .sum();
        (table.rows, table.size, self.waiting) =
            (table.rows + 1, table.size + size, self.waiting + size);
        if table.rows == MOST_ROWS {
            self.flush(index)?;
        } else if self.waiting > MOST_WAITING {
            self.flush(
                (0..self.tables.len())
                    .max_by_key(|&table| self.tables[table].size)
                    .unwrap_or(index),
            )?;
        }
        Ok(size)
    }

    fn finish(&mut self) -> Result<()> {
        (0..self.tables.len()).try_for_each(|table| self.flush(table))?;
        self.encoder
            .submit(Job::CloseAll)
            .and_then(|()| self.encoder.wait())
            .map_err(failed)
    }
}
