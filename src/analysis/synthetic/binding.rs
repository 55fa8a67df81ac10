//! Finds the fields that a join needs in each format of a side. Namesakes may lay them out differently.

use super::{Operand, Source, Synthetic};
use crate::{Event, Field, FieldKind, Filter, Format};

pub(super) struct Binding {
    keys: Vec<Field>,
    is_cpu_a_key: bool,
    filters: Vec<Filter>,
    /// For each column, the fields of its first and its second operand, where they are of this side.
    pub(super) operands: Vec<[Option<Field>; 2]>,
}

/// The field of `format` that stands for `wanted`, if its values fit the same column.
fn counterpart(wanted: &Field, format: &Format) -> Option<Field> {
    let field = match wanted.id().format() == format.unique_id() {
        true => wanted,
        false => format.find_field(wanted.name())?,
    };
    let fits = match wanted.is_integer() {
        true => field.is_integer() && field.size() <= wanted.size(),
        false => (field.kind(), field.element_size()) == (wanted.kind(), wanted.element_size()),
    };
    fits.then(|| field.clone())
}

impl Binding {
    /// `None` if events of this format are not the side's, or lack what a key or a condition needs.
    pub(super) fn new(join: &Synthetic<'_>, side: usize, event: &Event<'_>) -> Option<Binding> {
        let (own, format) = (&join.sides[side], event.format());
        let is_recorded = event.trace().format_of(format.unique_id()).is_some();
        if format != own.format
            && !(own.takes_namesakes && is_recorded && format.is_namesake_of(own.format))
        {
            return None;
        }
        let field_of = |operand: Option<Operand<'_>>| match operand?.source {
            Source::Field(field) if operand?.side == side => counterpart(field, format),
            _ => None,
        };
        let operands = join.columns.iter().map(|column| {
            [Some(column.first), column.second.map(|(_, second)| second)].map(field_of)
        });
        let keys = own.keys.iter().map(|key| counterpart(key, format));
        let texts = own.conditions.texts.iter();
        Some(Binding {
            keys: keys.collect::<Option<_>>()?,
            is_cpu_a_key: own.is_cpu_a_key,
            filters: texts
                .map(|text| Filter::for_format(format, text).ok())
                .collect::<Option<_>>()?,
            operands: operands.collect(),
        })
    }

    /// `None` if the event fails a condition, or is too short.
    #[inline(always)]
    pub(super) fn key<K: Key>(&self, event: &Event<'_>) -> Option<K> {
        let passes = self.filters.iter().all(|filter| filter.matches(event));
        if passes { K::read(self, event) } else { None }
    }
}

/// The value that pairs a start with an end. One number is by far the most usual key, so it has an
/// implementation of its own that does not allocate.
pub(super) trait Key: Clone + Ord + std::hash::Hash + Send + Sync + 'static {
    fn read(binding: &Binding, event: &Event<'_>) -> Option<Self>;
}

impl Key for u64 {
    #[inline(always)]
    fn read(binding: &Binding, event: &Event<'_>) -> Option<u64> {
        binding.keys.first()?.try_uint(event.payload())
    }
}

impl Key for Vec<u8> {
    fn read(binding: &Binding, event: &Event<'_>) -> Option<Vec<u8>> {
        let payload = event.payload();
        let mut bytes = Vec::new();
        if binding.is_cpu_a_key {
            bytes.extend(event.cpu().to_le_bytes());
        }
        for field in &binding.keys {
            if field.is_integer() {
                bytes.extend(field.try_uint(payload)?.to_le_bytes());
            } else {
                let mut value = if field.kind() == FieldKind::Bytes {
                    field.try_bytes(payload)?
                } else {
                    field.try_text(payload)?
                };
                while let [start @ .., 0] = value {
                    value = start;
                }
                bytes.extend(value.len().to_le_bytes());
                bytes.extend(value);
            }
        }
        Some(bytes)
    }
}
