//! The columns for an event's own fields. Kernels differ in them, and their events still share a
//! table.

use super::table::ColumnType;
use crate::{Field, Format};

const USUAL_COMMON_FIELDS: [&str; 4] = [
    "common_type",
    "common_flags",
    "common_preempt_count",
    "common_pid",
];

/// An event's own fields, and the common ones that only some kernels have.
pub(super) fn fields_of(format: &Format) -> impl Iterator<Item = &Field> {
    format.fields().iter().chain(
        format
            .common_fields()
            .iter()
            .filter(|field| !USUAL_COMMON_FIELDS.contains(&field.name())),
    )
}

pub(super) struct FieldColumn<'t> {
    pub(super) name: &'t str,
    pub(super) kind: ColumnType,
    /// The field that fills this column in the format that was asked about, if it has one.
    pub(super) field: Option<&'t Field>,
    /// Whether that field has names in any of the formats.
    pub(super) has_names: bool,
    may_be_negative: bool,
}

impl FieldColumn<'_> {
    /// Widens the column to hold `field` too. Returns false if no type holds both.
    fn admit(&mut self, field: &Field) -> bool {
        use ColumnType::{Int, Ints};
        let may_be_negative = self.may_be_negative || field.is_signed();
        match (&mut self.kind, ColumnType::of(field)) {
            (
                Int { is_wide, signed },
                Int {
                    is_wide: other_is_wide,
                    signed: other_signed,
                },
            )
            | (
                Ints { is_wide, signed },
                Ints {
                    is_wide: other_is_wide,
                    signed: other_signed,
                },
            ) if !may_be_negative || *signed && other_signed => {
                *is_wide |= other_is_wide;
                *signed &= other_signed;
            }
            (own, other) if *own == other => {}
            _ => return false,
        }
        self.may_be_negative = may_be_negative;
        true
    }
}

/// The same columns for each of `formats`, of which `asked` is one.
pub(super) fn shared_columns<'t>(formats: &[&'t Format], asked: &Format) -> Vec<FieldColumn<'t>> {
    let mut columns: Vec<FieldColumn<'t>> = Vec::new();
    for &format in formats {
        let mut free: Vec<_> = (0..columns.len()).collect();
        for field in fields_of(format) {
            let found = free
                .iter()
                .position(|&at| columns[at].name == field.name() && columns[at].admit(field));
            let at = match found {
                Some(found) => free.remove(found),
                None => {
                    columns.push(FieldColumn {
                        name: field.name(),
                        kind: ColumnType::of(field),
                        field: None,
                        has_names: false,
                        may_be_negative: field.is_signed(),
                    });
                    columns.len() - 1
                }
            };
            columns[at].has_names |= format.has_names(field);
            if format == asked {
                columns[at].field.get_or_insert(field);
            }
        }
    }
    columns
}
