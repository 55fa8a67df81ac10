//! The values of one column, until they become part of a row group.

use std::borrow::Cow;
use std::sync::Arc;

use parquet::basic::{ConvertedType, Repetition, Type as Physical};
use parquet::column::writer::{ColumnWriter, ColumnWriterImpl};
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::ParquetError;
use parquet::schema::types::Type;

use crate::description::Value;
use crate::export::table::{Cell, ColumnType, recoverable};
use crate::render::digits::push_start;

pub(super) struct Column {
    kind: ColumnType,
    /// Integers, the bits of reals, or where each string ends in `bytes`.
    numbers: Vec<i64>,
    bytes: Vec<u8>,
    /// Unless this is a list, it ends at the last null.
    definitions: Vec<i16>,
    nulls: usize,
    /// Only for lists.
    repetitions: Vec<i16>,
}

/// Most strings are a task's name, which two overlapping words copy faster than a call.
#[inline(always)]
fn push_short(out: &mut Vec<u8>, bytes: &[u8]) {
    match (bytes.first_chunk::<8>(), bytes.last_chunk::<8>()) {
        (Some(first), Some(last)) if bytes.len() <= 16 => {
            push_start(out, first, bytes.len() - 8);
            out.extend_from_slice(last);
        }
        _ if bytes.is_empty() => {}
        _ => out.extend_from_slice(bytes),
    }
}

impl Column {
    pub(super) fn new(kind: ColumnType) -> Column {
        let (bytes, definitions, repetitions) = Default::default();
        Column {
            kind,
            numbers: Vec::new(),
            bytes,
            definitions,
            nulls: 0,
            repetitions,
        }
    }

    pub(super) fn take(&mut self) -> Column {
        std::mem::replace(self, Column::new(self.kind))
    }

    /// Returns the bytes that it takes.
    #[inline(always)]
    fn push_value(&mut self, value: &Value<'_>) -> usize {
        let (number, size) = match *value {
            Value::Signed(number) => (number, 0),
            Value::Unsigned(number) => (number as i64, 0),
            Value::Text(bytes) | Value::Bytes(bytes) => {
                push_short(&mut self.bytes, bytes);
                (self.bytes.len() as i64, bytes.len())
            }
            _ => (self.bytes.len() as i64, 0),
        };
        self.numbers.push(number);
        8 + size
    }

    #[inline(always)]
    pub(super) fn push(&mut self, cell: &Cell<'_>) -> usize {
        match cell {
            Cell::Value(value) if !self.kind.is_list() => self.push_value(value),
            _ => self.push_unusual(*cell),
        }
    }

    #[cold]
    fn push_unusual(&mut self, cell: Cell<'_>) -> usize {
        match cell {
            _ if self.kind.is_list() => self.push_list(cell),
            Cell::Bool(flag) => self.push_value(&Value::Signed(flag.into())),
            Cell::Real(number) => self.push_value(&Value::Unsigned(number.to_bits())),
            _ => {
                self.definitions.resize(self.numbers.len() + self.nulls, 1);
                self.definitions.push(0);
                self.nulls += 1;
                2
            }
        }
    }

    /// The definition level is 0 for no list, 1 for an empty one, and 2 for an element.
    fn push_list(&mut self, cell: Cell<'_>) -> usize {
        let (start, mut size) = (self.definitions.len(), 4);
        cell.for_each_element(|element| {
            size += 4 + self.push_value(&element);
            self.repetitions
                .push(i16::from(self.definitions.len() > start));
            self.definitions.push(2);
        });
        if self.definitions.len() == start {
            self.repetitions.push(0);
            self.definitions
                .push(i16::from(!matches!(cell, Cell::Null)));
        }
        size
    }

    pub(super) fn write(mut self, writer: &mut ColumnWriter<'_>) -> parquet::errors::Result<()> {
        match writer {
            ColumnWriter::Int64ColumnWriter(writer) => self.write_as(writer, |number| number),
            ColumnWriter::Int32ColumnWriter(writer) => {
                self.write_as(writer, |number| number as i32)
            }
            ColumnWriter::BoolColumnWriter(writer) => self.write_as(writer, |number| number != 0),
            ColumnWriter::DoubleColumnWriter(writer) => {
                self.write_as(writer, |bits| f64::from_bits(bits as u64))
            }
            ColumnWriter::ByteArrayColumnWriter(writer) => {
                // Comparing empty strings at an address that is not mapped is very slow on some processors.
                self.bytes.resize(self.bytes.len() + 64, 0);
                let is_whole = |text: &str| {
                    self.numbers
                        .iter()
                        .all(|&end| text.is_char_boundary(end as usize))
                };
                let is_plain = str::from_utf8(&self.bytes)
                    .is_ok_and(|text| !text.contains('\\') && is_whole(text));
                let needs_escapes = self.kind != ColumnType::Bytes && !is_plain;
                let (all, mut start) = (ByteArray::from(std::mem::take(&mut self.bytes)), 0);
                self.write_as(writer, |end| {
                    let value = all.slice(
                        start,
                        end as usize - std::mem::replace(&mut start, end as usize),
                    );
                    match needs_escapes.then(|| recoverable(value.data(), false)) {
                        Some(Cow::Owned(escaped)) => escaped.into_bytes().into(),
                        _ => value,
                    }
                })
            }
            _ => Err(ParquetError::General(
                "a column has a type that is never declared".into(),
            )),
        }
    }

    fn write_as<T: DataType>(
        mut self,
        writer: &mut ColumnWriterImpl<'_, T>,
        mut convert: impl FnMut(i64) -> T::T,
    ) -> parquet::errors::Result<()> {
        let mut write = |numbers: &[i64], definitions: &[i16], repetitions| {
            let values: Vec<_> = numbers.iter().map(|&number| convert(number)).collect();
            writer
                .write_batch(&values, Some(definitions), repetitions)
                .map(drop)
        };
        if self.kind.is_list() {
            return write(&self.numbers, &self.definitions, Some(&self.repetitions));
        }
        if self.nulls > 0 {
            self.definitions.resize(self.numbers.len() + self.nulls, 1);
            return write(&self.numbers, &self.definitions, None);
        }
        // Small batches stay in the cache.
        self.numbers
            .chunks(1024)
            .try_for_each(|numbers| write(numbers, &[1; 1024][..numbers.len()], None))
    }
}

impl ColumnType {
    fn is_list(self) -> bool {
        matches!(self, ColumnType::Ints { .. } | ColumnType::Texts)
    }
}

pub(super) fn declare(name: &str, kind: ColumnType) -> parquet::errors::Result<Type> {
    let (physical, converted) = match kind {
        ColumnType::Int { is_wide: false, .. } | ColumnType::Ints { is_wide: false, .. } => {
            (Physical::INT32, ConvertedType::NONE)
        }
        ColumnType::Int { signed: true, .. } | ColumnType::Ints { signed: true, .. } => {
            (Physical::INT64, ConvertedType::NONE)
        }
        ColumnType::Int { .. } | ColumnType::Ints { .. } => {
            (Physical::INT64, ConvertedType::UINT_64)
        }
        ColumnType::Real => (Physical::DOUBLE, ConvertedType::NONE),
        ColumnType::Bool => (Physical::BOOLEAN, ConvertedType::NONE),
        ColumnType::Text | ColumnType::Texts => (Physical::BYTE_ARRAY, ConvertedType::UTF8),
        ColumnType::Bytes => (Physical::BYTE_ARRAY, ConvertedType::NONE),
    };
    let leaf = |name, repetition| {
        Type::primitive_type_builder(name, physical)
            .with_converted_type(converted)
            .with_repetition(repetition)
            .build()
    };
    if !kind.is_list() {
        return leaf(name, Repetition::OPTIONAL);
    }
    let group = |name, repetition, inner| {
        Type::group_type_builder(name)
            .with_repetition(repetition)
            .with_fields(vec![Arc::new(inner)])
    };
    let list = group(
        "list",
        Repetition::REPEATED,
        leaf("element", Repetition::REQUIRED)?,
    )
    .build()?;
    group(name, Repetition::OPTIONAL, list)
        .with_converted_type(ConvertedType::LIST)
        .build()
}
