//! The values of one column, until they become part of a row group.

use std::sync::Arc;

use parquet::basic::{ConvertedType, Repetition, Type as Physical};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::ParquetError;
use parquet::schema::types::Type;

use crate::export::table::{Cell, ColumnType, recoverable};
use crate::format::Value;

pub(super) struct Column {
    pub(super) is_list: bool,
    /// Integers, the bits of reals, or where each string ends in `bytes`.
    numbers: Vec<i64>,
    bytes: Vec<u8>,
    /// Unless this is a list, it ends at the last null.
    definitions: Vec<i16>,
    nulls: usize,
    /// Only for lists.
    repetitions: Vec<i16>,
}

impl Column {
    pub(super) fn new(is_list: bool) -> Column {
        let (bytes, definitions, repetitions) = Default::default();
        Column { is_list, numbers: Vec::new(), bytes, definitions, nulls: 0, repetitions }
    }

    /// Returns the bytes that it takes.
    #[inline(always)]
    fn push_value(&mut self, value: &Value<'_>) -> usize {
        let (number, size) = match *value {
            Value::Signed(number) => (number, 0),
            Value::Unsigned(number) => (number as i64, 0),
            _ => self.push_bytes(value),
        };
        self.numbers.push(number);
        8 + size
    }

    /// Returns their end and their length.
    fn push_bytes(&mut self, value: &Value<'_>) -> (i64, usize) {
        let before = self.bytes.len();
        match *value {
            Value::Text(text) if !text.iter().all(|&byte| byte < 0x80 && byte != b'\\') => {
                self.bytes.extend_from_slice(recoverable(text, false).as_bytes());
            }
            Value::Text(bytes @ [_, ..]) | Value::Bytes(bytes) => self.bytes.extend_from_slice(bytes),
            _ => {}
        }
        (self.bytes.len() as i64, self.bytes.len() - before)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, cell: &Cell<'_>) -> usize {
        match cell {
            Cell::Value(value) if !self.is_list => self.push_value(value),
            _ => self.push_unusual(*cell),
        }
    }

    #[cold]
    fn push_unusual(&mut self, cell: Cell<'_>) -> usize {
        match cell {
            _ if self.is_list => self.push_list(cell),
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
            self.repetitions.push(i16::from(self.definitions.len() > start));
            self.definitions.push(2);
        });
        if self.definitions.len() == start {
            self.repetitions.push(0);
            self.definitions.push(i16::from(!matches!(cell, Cell::Null)));
        }
        size
    }

    pub(super) fn write(self, writer: &mut ColumnWriter<'_>) -> parquet::errors::Result<usize> {
        let Column { is_list, numbers, mut bytes, mut definitions, nulls, repetitions } = self;
        if !is_list {
            definitions.resize(numbers.len() + nulls, 1);
        }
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
                // Comparing empty strings at an address that is not mapped is very slow on some processors.
                bytes.resize(bytes.len() + 64, 0);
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

impl ColumnType {
    pub(super) fn is_list(self) -> bool {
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
        ColumnType::Int { .. } | ColumnType::Ints { .. } => (Physical::INT64, ConvertedType::UINT_64),
        ColumnType::Real => (Physical::DOUBLE, ConvertedType::NONE),
        ColumnType::Bool => (Physical::BOOLEAN, ConvertedType::NONE),
        ColumnType::Text | ColumnType::Texts => (Physical::BYTE_ARRAY, ConvertedType::UTF8),
        ColumnType::Bytes => (Physical::BYTE_ARRAY, ConvertedType::NONE),
    };
    let leaf = |name, repetition| {
        Type::primitive_type_builder(name, physical).with_converted_type(converted).with_repetition(repetition).build()
    };
    if !kind.is_list() {
        return leaf(name, Repetition::OPTIONAL);
    }
    let group = |name, repetition, inner| {
        Type::group_type_builder(name).with_repetition(repetition).with_fields(vec![Arc::new(inner)])
    };
    let list = group("list", Repetition::REPEATED, leaf("element", Repetition::REQUIRED)?).build()?;
    group(name, Repetition::OPTIONAL, list).with_converted_type(ConvertedType::LIST).build()
}
