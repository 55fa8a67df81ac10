//! The values of one column for some rows, laid out as Arrow lays them out.

use super::table::{Cell, ColumnType};
use crate::Value;
use crate::base::digits::push_text;

#[derive(Debug)]
pub(super) struct Column {
    pub(super) kind: ColumnType,
    /// Integers, the bits of reals, or the elements of lists of integers. A null has a 0.
    pub(super) numbers: Vec<i64>,
    /// Strings, one after the other. Each starts at an offset, and a last offset marks the end.
    pub(super) bytes: Vec<u8>,
    pub(super) offsets: Vec<i32>,
    /// The same for the elements of lists.
    pub(super) list_offsets: Vec<i32>,
    /// The rows that are null, in rising order.
    pub(super) nulls: Vec<usize>,
    /// Text shows a time beyond 2^63 as it is, though its column is signed.
    is_unsigned: bool,
}

impl Column {
    pub(super) fn new(kind: ColumnType) -> Column {
        use ColumnType::{Bytes, Int, Ints, Text, Texts};
        let is_unsigned = matches!(kind, Int { signed: false, .. } | Ints { signed: false, .. });
        // Pieces are many and small, so a column allocates only what its type needs.
        let first_offset = |is_needed| if is_needed { vec![0] } else { Vec::new() };
        Column {
            kind,
            numbers: Vec::new(),
            bytes: Vec::new(),
            offsets: first_offset(matches!(kind, Text | Texts | Bytes)),
            list_offsets: first_offset(matches!(kind, Texts | Ints { .. })),
            nulls: Vec::new(),
            is_unsigned,
        }
    }

    pub(super) fn len(&self) -> usize {
        match self.kind {
            ColumnType::Int { .. } | ColumnType::Real | ColumnType::Bool => self.numbers.len(),
            ColumnType::Text | ColumnType::Bytes => self.offsets.len() - 1,
            ColumnType::Ints { .. } | ColumnType::Texts => self.list_offsets.len() - 1,
        }
    }

    /// The bytes of its values. The sizes of pieces add up to that of the whole.
    pub(super) fn size(&self) -> usize {
        8 * self.numbers.len()
            + self.bytes.len()
            + 4 * (ends(&self.offsets).len() + ends(&self.list_offsets).len())
    }

    pub(super) fn append(&mut self, later: &Column) {
        let (rows, bytes) = (self.len(), self.bytes.len() as i32);
        let elements = self.list_offsets.last().copied().unwrap_or(0);
        self.nulls.extend(later.nulls.iter().map(|row| rows + row));
        self.numbers.extend_from_slice(&later.numbers);
        self.bytes.extend_from_slice(&later.bytes);
        let (offsets, list_offsets) = (ends(&later.offsets), ends(&later.list_offsets));
        self.offsets
            .extend(offsets.iter().map(|offset| bytes + offset));
        self.list_offsets
            .extend(list_offsets.iter().map(|offset| elements + offset));
        self.is_unsigned |= later.is_unsigned;
    }

    pub(super) fn reserve(&mut self, rows: usize) {
        match self.kind {
            ColumnType::Text => self.offsets.reserve(rows),
            ColumnType::Int { .. } => self.numbers.reserve(rows),
            _ => {}
        }
    }

    #[inline(always)]
    pub(super) fn push_unsigned(&mut self, number: u64) {
        self.is_unsigned |= number >> 63 == 1;
        self.numbers.push(number as i64);
    }

    /// Appends the first `length` of `bytes`. With more bytes behind them, that is faster.
    #[inline(always)]
    pub(super) fn push_start(&mut self, bytes: &[u8], length: usize) {
        push_text(&mut self.bytes, bytes, length);
        self.offsets.push(self.bytes.len() as i32);
    }

    pub(super) fn push(&mut self, cell: Cell<'_>) {
        if let Cell::Null = cell {
            self.nulls.push(self.len());
        }
        match (self.kind, cell) {
            (ColumnType::Ints { .. } | ColumnType::Texts, list) => {
                list.for_each_element(|element| self.push_element(element));
                let count = self.numbers.len() + ends(&self.offsets).len();
                self.list_offsets.push(count as i32);
            }
            (_, Cell::Value(value)) => self.push_element(value),
            (_, Cell::Real(number)) => self.numbers.push(number.to_bits() as i64),
            (_, Cell::Bool(flag)) => self.numbers.push(flag.into()),
            (ColumnType::Text | ColumnType::Bytes, _) => self.push_start(&[], 0),
            _ => self.numbers.push(0),
        }
    }

    #[inline]
    fn push_element(&mut self, value: Value<'_>) {
        match value {
            Value::Signed(number) => self.numbers.push(number),
            Value::Unsigned(number) => self.push_unsigned(number),
            Value::Float(number) => self.numbers.push(number.to_bits() as i64),
            other => {
                let bytes = other.as_bytes().unwrap_or_default();
                self.push_start(bytes, bytes.len());
            }
        }
    }

    /// A value that is not null, or an element of a list.
    #[inline(always)]
    pub(super) fn element(&self, index: usize) -> Value<'_> {
        let bytes = || &self.bytes[self.offsets[index] as usize..self.offsets[index + 1] as usize];
        match self.kind {
            ColumnType::Text | ColumnType::Texts => Value::Text(bytes()),
            ColumnType::Bytes => Value::Bytes(bytes()),
            _ if self.is_unsigned => Value::Unsigned(self.numbers[index] as u64),
            _ => Value::Signed(self.numbers[index]),
        }
    }

    #[inline(always)]
    pub(super) fn cell(&self, row: usize) -> Cell<'_> {
        match self.kind {
            _ if !self.nulls.is_empty() && self.nulls.binary_search(&row).is_ok() => Cell::Null,
            ColumnType::Real => Cell::Real(f64::from_bits(self.numbers[row] as u64)),
            ColumnType::Bool => Cell::Bool(self.numbers[row] != 0),
            ColumnType::Ints { .. } | ColumnType::Texts => Cell::List(
                self,
                self.list_offsets[row] as usize,
                self.list_offsets[row + 1] as usize,
            ),
            _ => Cell::Value(self.element(row)),
        }
    }
}

/// All offsets but the first, which is 0.
fn ends(offsets: &[i32]) -> &[i32] {
    offsets.get(1..).unwrap_or_default()
}

pub(super) fn row_count(columns: &[Column]) -> usize {
    columns.first().map_or(0, Column::len)
}
