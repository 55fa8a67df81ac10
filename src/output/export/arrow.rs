//! Columns as Arrow's record batches.

use std::io;
use std::sync::Arc;

use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, Float64Array, Int32Array, Int64Array, ListArray,
    RecordBatch, StringArray, UInt64Array,
};
use arrow_buffer::{BooleanBufferBuilder, NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, Field, FieldRef, SchemaRef};

use super::column::Column;
use super::table::{ColumnType, Schema, Sink, Task, recoverable};
use crate::{Error, Result};

pub(super) const ROWS: usize = 64 << 10;

fn failed(error: ArrowError) -> Error {
    io::Error::other(error).into()
}

/// The type of a column's values, or of the elements of its lists.
fn element_type(kind: ColumnType) -> DataType {
    match kind {
        ColumnType::Int { is_wide, signed } | ColumnType::Ints { is_wide, signed } => {
            match (is_wide, signed) {
                (false, _) => DataType::Int32,
                (true, true) => DataType::Int64,
                (true, false) => DataType::UInt64,
            }
        }
        ColumnType::Real => DataType::Float64,
        ColumnType::Bool => DataType::Boolean,
        ColumnType::Text | ColumnType::Texts => DataType::Utf8,
        ColumnType::Bytes => DataType::Binary,
    }
}

/// `None` unless the column holds lists.
fn element_field(kind: ColumnType) -> Option<FieldRef> {
    matches!(kind, ColumnType::Ints { .. } | ColumnType::Texts)
        .then(|| Arc::new(Field::new("element", element_type(kind), false)))
}

pub(super) fn arrow_schema(schema: &Schema) -> SchemaRef {
    let field = |(name, kind): &(String, ColumnType)| {
        Field::new(
            name,
            element_field(*kind).map_or(element_type(*kind), DataType::List),
            true,
        )
    };
    Arc::new(arrow_schema::Schema::new(Vec::from_iter(
        schema.columns.iter().map(field),
    )))
}

pub(super) fn to_array(mut column: Column) -> Result<ArrayRef> {
    let mut nulls = None;
    if !column.nulls.is_empty() {
        let mut valid = BooleanBufferBuilder::new(column.len());
        valid.append_n(column.len(), true);
        for &row in &column.nulls {
            valid.set_bit(row, false);
        }
        nulls = Some(NullBuffer::new(valid.finish()));
    }
    let Some(field) = element_field(column.kind) else {
        return elements(column, nulls);
    };
    let offsets = OffsetBuffer::new(std::mem::take(&mut column.list_offsets).into());
    Ok(Arc::new(
        ListArray::try_new(field, offsets, elements(column, None)?, nulls).map_err(failed)?,
    ))
}

fn elements(mut column: Column, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let data_type = element_type(column.kind);
    if data_type == DataType::Utf8 {
        make_recoverable(&mut column);
    }
    let Column {
        numbers,
        mut bytes,
        offsets,
        ..
    } = column;
    // Comparing empty strings at an address that is not mapped is very slow on some processors.
    bytes.shrink_to(64);
    bytes.reserve(64usize.saturating_sub(bytes.len()));
    let offsets = || OffsetBuffer::new(offsets.into());
    Ok(match data_type {
        DataType::Int32 => Arc::new(Int32Array::new(
            numbers.iter().map(|&number| number as i32).collect(),
            nulls,
        )),
        DataType::Int64 => Arc::new(Int64Array::new(numbers.into(), nulls)),
        DataType::UInt64 => Arc::new(UInt64Array::new(
            Vec::from_iter(numbers.into_iter().map(|number| number as u64)).into(),
            nulls,
        )),
        DataType::Float64 => Arc::new(Float64Array::new(
            numbers
                .iter()
                .map(|&bits| f64::from_bits(bits as u64))
                .collect(),
            nulls,
        )),
        DataType::Boolean => Arc::new(BooleanArray::new(
            numbers.iter().map(|&number| number != 0).collect(),
            nulls,
        )),
        DataType::Utf8 => {
            Arc::new(StringArray::try_new(offsets(), bytes.into(), nulls).map_err(failed)?)
        }
        _ => Arc::new(BinaryArray::try_new(offsets(), bytes.into(), nulls).map_err(failed)?),
    })
}

/// Escapes what is not UTF-8 in a column's strings. Few need that, so the others are passed over
/// and copied many at a time.
fn make_recoverable(column: &mut Column) {
    const STRINGS_PER_LOOK: usize = 8;
    // A fold has no early exit, so it is vectorized.
    let is_ordinary = |text: &[u8]| {
        text.iter().fold(true, |is_ordinary, &byte| {
            is_ordinary & byte.is_ascii() & (byte != b'\\')
        })
    };
    if is_ordinary(&column.bytes) {
        return;
    }
    let source = std::mem::take(&mut column.bytes);
    let bytes = &mut column.bytes;
    bytes.reserve(source.len() + source.len() / 8);
    let mut start = 0;
    for ends in column.offsets[1..].chunks_mut(STRINGS_PER_LOOK) {
        let all = &source[start..ends[ends.len() - 1] as usize];
        if is_ordinary(all) {
            let shift = (bytes.len() - start) as i32;
            ends.iter_mut().for_each(|end| *end += shift);
            bytes.extend_from_slice(all);
            start += all.len();
            continue;
        }
        for end in ends {
            let text = &source[start..*end as usize];
            start += text.len();
            if is_ordinary(text) {
                bytes.extend_from_slice(text);
            } else {
                bytes.extend_from_slice(recoverable(text, false).as_bytes());
            }
            *end = bytes.len() as i32;
        }
    }
}

impl Task for SchemaRef {
    type Encoded = RecordBatch;

    fn encode(self, columns: Vec<Column>) -> Result<RecordBatch> {
        let arrays = columns.into_iter().map(to_array).collect::<Result<_>>()?;
        RecordBatch::try_new(self, arrays).map_err(failed)
    }
}

/// Gives each batch to the caller.
pub(super) struct Batches<F> {
    take: F,
    tables: Vec<Table>,
}

struct Table {
    name: String,
    schema: SchemaRef,
    has_rows: bool,
}

impl<F> Batches<F> {
    pub(super) fn new(take: F) -> Batches<F> {
        Batches {
            take,
            tables: Vec::new(),
        }
    }
}

impl<F: FnMut(&str, RecordBatch) -> Result<()>> Sink for Batches<F> {
    type Task = SchemaRef;
    const ROWS: usize = ROWS;

    fn table(&mut self, schema: Schema) -> Result<usize> {
        let wanted = match &schema.system {
            Some(system) => format!("{system}/{}", schema.name),
            None => schema.name.clone(),
        };
        let is_taken = self.tables.iter().any(|table| table.name == wanted);
        let name = if is_taken {
            format!("{wanted}_{}", self.tables.len())
        } else {
            wanted
        };
        self.tables.push(Table {
            name,
            schema: arrow_schema(&schema),
            has_rows: false,
        });
        Ok(self.tables.len() - 1)
    }

    fn task(&mut self, table: usize) -> Result<SchemaRef> {
        Ok(self.tables[table].schema.clone())
    }

    fn write(&mut self, table: usize, batch: RecordBatch) -> Result<()> {
        self.tables[table].has_rows = true;
        (self.take)(&self.tables[table].name, batch)
    }

    fn finish(&mut self) -> Result<()> {
        for table in self.tables.iter().filter(|table| !table.has_rows) {
            (self.take)(&table.name, RecordBatch::new_empty(table.schema.clone()))?;
        }
        Ok(())
    }
}
