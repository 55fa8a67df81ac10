//! What all table formats share: typed columns, rows, names, and the way that bytes become text.

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::base::error::Result;
use crate::base::strings::{escape, is_unsafe_on_terminal};
use crate::description::{Field, FieldKind, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
        let shape = |size: usize| {
            (
                size > 4 || size == 4 && !field.is_signed(),
                size < 8 || field.is_signed(),
            )
        };
        let ((is_wide, signed), element) = (shape(field.size()), shape(field.element_size()));
        match field.kind() {
            // Nothing bounds a number that was read from text.
            FieldKind::Signed | FieldKind::Unsigned => ColumnType::Int {
                is_wide: is_wide || field.storage != crate::description::Storage::Fixed,
                signed,
            },
            FieldKind::Text => ColumnType::Text,
            FieldKind::Array => ColumnType::Ints {
                is_wide: element.0,
                signed: element.1,
            },
            FieldKind::CpuMask => ColumnType::Ints {
                is_wide: false,
                signed: true,
            },
            FieldKind::TextArray => ColumnType::Texts,
            FieldKind::Bytes => ColumnType::Bytes,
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

    /// Takes a field's value, if the payload has it. The usual kinds are written in place, which is much faster.
    #[inline(always)]
    pub(super) fn read(&mut self, field: &Field, payload: &'a [u8]) {
        match field.kind() {
            FieldKind::Signed => field
                .bits(payload)
                .map(|bits| *self = Cell::int(bits as i64)),
            FieldKind::Unsigned => field.bits(payload).map(|bits| *self = Cell::uint(bits)),
            FieldKind::Text => field.text(payload).map(|text| *self = Cell::text(text)),
            _ => field
                .try_value(payload)
                .map(|value| *self = Cell::Value(value)),
        };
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
    pub(super) fn plain(name: &str, columns: &[(&str, ColumnType)]) -> Schema {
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

pub(super) trait Sink {
    /// Returns the number to give to `row`.
    fn table(&mut self, schema: Schema) -> Result<usize>;

    /// Returns about how many bytes the row takes, for the limit on output.
    fn row(&mut self, table: usize, cells: &[Cell<'_>]) -> Result<usize>;

    fn finish(&mut self) -> Result<()>;
}

/// Hands out names that differ even where case is ignored.
#[derive(Default)]
pub(super) struct UniqueNames(HashSet<String>);

impl UniqueNames {
    pub(super) fn claim(&mut self, wanted: &str) -> String {
        // The first numbers read best; after them, the count of names is free at once.
        let numbered = (2..10)
            .chain(self.0.len()..)
            .map(|number| format!("{wanted}_{number}"));
        let name = std::iter::once(wanted.to_owned())
            .chain(numbered)
            .find(|name| !self.0.contains(&name.to_lowercase()));
        let name = name.unwrap_or_default();
        self.0.insert(name.to_lowercase());
        name
    }
}

/// Makes `FOLDER/SYSTEM/`, and returns the path for a table's file. No name can lead out of the folder.
pub(super) fn file_for(
    folder: &Path,
    schema: &Schema,
    extension: &str,
    names: &mut UniqueNames,
) -> Result<PathBuf> {
    let safe = |name: &str| -> String {
        let encode = |byte: u8| {
            if byte.is_ascii_alphanumeric() || b"_-".contains(&byte) {
                char::from(byte).to_string()
            } else {
                format!("%{byte:02X}")
            }
        };
        let encoded: String = name.bytes().take(72).map(encode).collect();
        if encoded.is_empty() {
            "%".to_owned()
        } else {
            encoded
        }
    };
    let system = schema
        .system
        .as_deref()
        .map(|system| safe(system) + "/")
        .unwrap_or_default();
    std::fs::create_dir_all(folder.join(&system))?;
    Ok(folder.join(format!(
        "{}.{extension}",
        names.claim(&(system + &safe(&schema.name)))
    )))
}

/// UTF-8 from which the bytes can be recovered: replace each `\xNN` by that byte. A backslash is itself escaped only
/// where it would be read as such an escape, so nearly all text is unchanged.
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
