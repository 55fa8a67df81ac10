//! The columns for an event's own fields. Kernels differ in them, and their events still share a
//! table.

use super::table::ColumnType;
use crate::{Field, Format, Scan};

/// A CTF trace has a format for each set of contexts that an event comes with. Beyond this many for
/// each trace, namesakes get tables of their own, since sharing columns takes quadratic time.
const MOST_NAMESAKES_PER_TRACE: usize = 64;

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

/// The columns that the fields of one kind of event share in any number of files. They need not be open together, so
/// that each worker of a cluster can export its own file to the same schema; see [`Export::field_columns`](crate::Export::field_columns).
///
/// ```
/// use tracedat::{FieldColumns, Trace};
///
/// let mut columns = FieldColumns::default();
/// for path in ["testdata/sched.dat", "testdata/zlib.dat"] {
///     let trace = Trace::open(path)?;
///     columns.merge(&FieldColumns::of(&trace.scan(), trace.format("sched_switch")?));
/// }
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct FieldColumns {
    pub(super) columns: Vec<FieldColumn>,
    pub(super) has_process_ids: bool,
}

#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct FieldColumn {
    pub(super) name: String,
    pub(super) kind: ColumnType,
    /// Whether the field has names in any of the formats.
    pub(super) has_names: bool,
    pub(super) is_stack: bool,
    may_be_negative: bool,
}

impl FieldColumn {
    fn of(field: &Field, format: &Format) -> FieldColumn {
        let is_stack = format.is_stack(field);
        FieldColumn {
            name: field.name().to_owned(),
            kind: if is_stack {
                ColumnType::Texts
            } else {
                ColumnType::of(field)
            },
            has_names: format.has_names(field),
            is_stack,
            may_be_negative: field.is_signed(),
        }
    }

    /// Widens the column to hold the values of `other` too. Returns false if no type holds both.
    fn admit(&mut self, other: &FieldColumn) -> bool {
        use ColumnType::{Int, Ints};
        if self.name != other.name || self.is_stack != other.is_stack {
            return false;
        }
        let may_be_negative = self.may_be_negative || other.may_be_negative;
        match (&mut self.kind, other.kind) {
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
        self.has_names |= other.has_names;
        true
    }
}

impl FieldColumns {
    /// Those of `format` and of its [namesakes](Scan::namesakes).
    pub fn of<'t>(scan: &Scan<'t>, format: &'t Format) -> FieldColumns {
        let mut columns = FieldColumns::default();
        columns.add_namesakes(scan, format);
        columns
    }

    /// Widens them to hold the events of other files too.
    pub fn merge(&mut self, other: &FieldColumns) {
        self.has_process_ids |= other.has_process_ids;
        self.add(other.columns.iter().cloned());
    }

    /// Returns for each column the field of `asked` that fills it.
    pub(super) fn add_namesakes<'t>(
        &mut self,
        scan: &Scan<'t>,
        asked: &'t Format,
    ) -> Vec<Option<&'t Field>> {
        let mut namesakes = scan.namesakes(asked);
        if namesakes.len() > MOST_NAMESAKES_PER_TRACE * scan.traces().len() {
            namesakes = vec![asked];
        }
        self.has_process_ids |= scan.traces().iter().any(|trace| trace.has_process_ids());
        let mut positions = Vec::new();
        for format in namesakes {
            let own = self.add(fields_of(format).map(|field| FieldColumn::of(field, format)));
            if format == asked {
                positions = own;
            }
        }
        let mut fields = vec![None; self.columns.len()];
        for (position, field) in positions.into_iter().zip(fields_of(asked)) {
            fields[position] = Some(field);
        }
        fields
    }

    /// Gives each a column of its own, and returns their positions.
    fn add(&mut self, wanted: impl Iterator<Item = FieldColumn>) -> Vec<usize> {
        let columns = &mut self.columns;
        let mut free = Vec::from_iter(0..columns.len());
        let place = |column| match free.iter().position(|&at| columns[at].admit(&column)) {
            Some(found) => free.remove(found),
            None => {
                columns.push(column);
                columns.len() - 1
            }
        };
        wanted.map(place).collect()
    }
}
