//! What all table formats share: typed columns, rows, names, and the way that bytes become text.

use super::column::Column;
use std::borrow::Cow;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::base::strings::{escape, is_unsafe_on_terminal};
use crate::{Field, FieldKind, Result, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) enum ColumnType {
    Int { is_wide: bool, signed: bool },
    Ints { is_wide: bool, signed: bool },
    Real,
    Bool,
    Text,
    Texts,
    Bytes,
}

impl ColumnType {
    pub(super) const I32: ColumnType = ColumnType::Int {
        is_wide: false,
        signed: true,
    };
    pub(super) const I64: ColumnType = ColumnType::Int {
        is_wide: true,
        signed: true,
    };
    pub(super) const U64: ColumnType = ColumnType::Int {
        is_wide: true,
        signed: false,
    };

    /// Only 64-bit values stay unsigned, so that arithmetic on the others cannot wrap.
    pub(super) fn of(field: &Field) -> ColumnType {
        let is_wide = |size: usize| size > 4 || (size == 4 && !field.is_signed());
        let is_signed = |size: usize| size < 8 || field.is_signed();
        match field.kind() {
            // Nothing bounds a number that was read from text.
            FieldKind::Signed | FieldKind::Unsigned => ColumnType::Int {
                is_wide: is_wide(field.size()) || !field.is_fixed(),
                signed: is_signed(field.size()),
            },
            FieldKind::Float => ColumnType::Real,
            FieldKind::Text => ColumnType::Text,
            FieldKind::Array => ColumnType::Ints {
                is_wide: is_wide(field.element_size()),
                signed: is_signed(field.element_size()),
            },
            FieldKind::CpuMask => ColumnType::Ints {
                is_wide: false,
                signed: true,
            },
            FieldKind::TextArray => ColumnType::Texts,
            _ => ColumnType::Bytes,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Cell<'a> {
    Null,
    Value(Value<'a>),
    Real(f64),
    Bool(bool),
    Texts(&'a [String]),
    /// The elements of a column of lists from the first to before the second.
    List(&'a Column, usize, usize),
}

impl<'a> Cell<'a> {
    pub(super) fn int(number: impl Into<i64>) -> Cell<'a> {
        Cell::Value(Value::Signed(number.into()))
    }

    pub(super) fn uint(number: u64) -> Cell<'a> {
        Cell::Value(Value::Unsigned(number))
    }

    pub(super) fn text(text: &'a (impl AsRef<[u8]> + ?Sized)) -> Cell<'a> {
        Cell::Value(Value::Text(text.as_ref()))
    }

    pub(super) fn maybe<T>(value: Option<T>, cell: impl FnOnce(T) -> Cell<'a>) -> Cell<'a> {
        value.map_or(Cell::Null, cell)
    }

    /// The elements of a list.
    pub(super) fn for_each_element(self, mut visit: impl FnMut(Value<'_>)) {
        match self {
            Cell::Value(Value::Array(array)) => array.values().for_each(visit),
            Cell::Value(Value::CpuMask(mask)) => mask
                .iter()
                .for_each(|cpu| visit(Value::Unsigned(cpu.into()))),
            Cell::Value(Value::TextArray(texts)) => {
                texts.iter().for_each(|text| visit(Value::Text(text)))
            }
            Cell::List(column, start, end) => {
                (start..end).for_each(|index| visit(column.element(index)))
            }
            Cell::Texts(texts) => texts
                .iter()
                .for_each(|text| visit(Value::Text(text.as_bytes()))),
            _ => {}
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Schema {
    /// `None` for a table that holds no events.
    pub(super) system: Option<String>,
    pub(super) name: String,
    pub(super) columns: Vec<(String, ColumnType)>,
}

impl Schema {
    pub(super) fn side_table(name: &str, columns: &[(&str, ColumnType)]) -> Schema {
        Schema {
            system: None,
            name: name.to_owned(),
            columns: columns
                .iter()
                .map(|&(name, kind)| (name.to_owned(), kind))
                .collect(),
        }
    }
}

/// An output format that takes tables, some rows at a time.
pub(super) trait Sink {
    type Task: Task;

    /// How many rows it likes to get at once.
    const ROWS: usize;

    /// Returns the table's number. They count from 0.
    fn table(&mut self, schema: Schema) -> Result<usize>;

    /// What encodes a table's next rows.
    fn task(&mut self, table: usize) -> Result<Self::Task>;

    /// Takes the results of the tasks, in their order.
    fn write(&mut self, table: usize, encoded: <Self::Task as Task>::Encoded) -> Result<()>;

    fn finish(&mut self) -> Result<()>;

    /// What it writes to, if that may be read before the end.
    fn stream(&mut self) -> Option<&mut dyn std::io::Write> {
        None
    }
}

/// The part of a sink's work that any thread may do.
pub(super) trait Task: Send + 'static {
    type Encoded: Send + 'static;

    fn encode(self, columns: Vec<Column>) -> Result<Self::Encoded>;
}

/// Hands out names that differ even where case is ignored.
#[derive(Default)]
pub(super) struct UniqueNames(HashSet<String>);

impl UniqueNames {
    pub(super) fn claim(&mut self, wanted: &str) -> String {
        // Small numbers read best. After 9, jump to the count of names, so that many equal names
        // do not take quadratic time.
        let mut name = wanted.to_owned();
        for number in (2..10).chain(self.0.len()..) {
            if self.0.insert(name.to_lowercase()) {
                break;
            }
            name = format!("{wanted}_{number}");
        }
        name
    }
}

/// Makes `FOLDER/SYSTEM/`, and returns the path for a table's file. No name can lead out of the
/// folder.
pub(super) fn file_for(
    folder: &Path,
    schema: &Schema,
    extension: &str,
    names: &mut UniqueNames,
) -> Result<PathBuf> {
    let system = match &schema.system {
        Some(system) => safe_file_name(system) + "/",
        None => String::new(),
    };
    // Not with its parents, which would bring back a folder that has been abandoned.
    if !folder.join(&system).is_dir() {
        std::fs::create_dir(folder.join(&system))?;
    }
    let stem = names.claim(&(system + &safe_file_name(&schema.name)));
    Ok(folder.join(format!("{stem}.{extension}")))
}

/// Percent-encodes all but letters, digits, `_` and `-`. The result is short and never empty.
fn safe_file_name(name: &str) -> String {
    if name.is_empty() {
        return "%".to_owned();
    }
    let mut encoded = String::new();
    for byte in name.bytes().take(72) {
        if byte.is_ascii_alphanumeric() || b"_-".contains(&byte) {
            encoded.push(char::from(byte));
        } else {
            encoded.push_str(&format!("%{byte:02X}"));
        }
    }
    encoded
}

/// UTF-8 from which the bytes can be recovered: replace each `\xNN` by that byte. A backslash is
/// itself escaped only where it would be read as such an escape, so nearly all text is unchanged.
#[inline]
pub(super) fn recoverable(bytes: &[u8], escapes_controls: bool) -> Cow<'_, str> {
    if !escapes_controls
        && !bytes.contains(&b'\\')
        && let Ok(text) = str::from_utf8(bytes)
    {
        return Cow::Borrowed(text);
    }
    let has_lookalike = bytes
        .windows(4)
        .any(|part| matches!(part, [b'\\', b'x', a, b] if a.is_ascii_hexdigit() && b.is_ascii_hexdigit()));
    escape(bytes, |c| {
        c == '\\' && has_lookalike || escapes_controls && is_unsafe_on_terminal(c)
    })
}
