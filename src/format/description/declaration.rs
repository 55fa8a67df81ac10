//! Parses one `field:` line of a format.

use std::sync::Arc;

use super::ctype::{IntType, QUALIFIERS};
use super::field::{Field, FieldKind, Storage};
use super::id::FormatId;
use crate::base::abi::Abi;

/// `line` starts after `field:`.
pub(super) fn parse_field(
    line: &str,
    abi: Abi,
    owner: FormatId,
    event_name: &Arc<str>,
) -> Option<Field> {
    let (declaration, attributes) = line.split_once(';')?;
    let attribute = |key: &str| {
        let value = attributes
            .split(';')
            .find_map(|part| part.trim().strip_prefix(key))?;
        value
            .trim()
            .parse::<u32>()
            .ok()
            .map(|number| number as usize)
    };
    let offset = attribute("offset:")?;
    let size = attribute("size:")?;
    let (outside, lengths) = take_brackets(&without_attributes(declaration));
    let name_at = outside
        .trim_end()
        .rfind([' ', '\t', '*'])
        .map_or(0, |at| at + 1);
    let base = outside[..name_at].trim();
    let name = outside[name_at..].trim();
    if name.is_empty() {
        return None;
    }

    let mut words: Vec<_> = base
        .split_whitespace()
        .filter(|word| !QUALIFIERS.contains(word))
        .collect();
    let mut storage = match words.first().copied() {
        Some("__data_loc") if size == 2 => Storage::OffsetOnly,
        Some("__data_loc") => Storage::DataLoc,
        Some("__rel_loc") => Storage::RelLoc,
        Some("__wide_loc") => Storage::WideLoc,
        Some("__flagged") => Storage::Flagged,
        Some("__optional") => Storage::Optional {
            bit: attribute("bit:").filter(|&bit| bit < 64)? as u8,
        },
        _ if size == 0 => Storage::Flexible,
        _ => Storage::Fixed,
    };
    if matches!(storage, Storage::Optional { .. } | Storage::Flagged) && !is_integer_size(size) {
        return None;
    }
    if !is_inline(storage) {
        words.remove(0);
    }
    let is_pointer = base.contains('*');
    let int = if is_pointer {
        Some(IntType::long(abi, false))
    } else {
        IntType::named(&words, abi)
    };
    let signed = match attribute("signed:") {
        Some(flag) => flag != 0,
        None => int.is_some_and(|int| int.signed),
    };
    let declared = DeclaredType {
        words,
        lengths,
        int,
        is_pointer,
        signed,
    };
    let (kind, element_size) = declared.kind_and_element_size(storage, size, abi);
    if kind == FieldKind::TextArray && storage == Storage::DataLoc {
        // The field itself is a fixed array, with a descriptor for each string.
        storage = Storage::Fixed;
    }
    let mut type_name = base.to_owned();
    for own_word in ["__optional ", "__flagged ", "__wide_loc ", "__float "] {
        type_name = type_name.replace(own_word, "");
    }
    for length in &declared.lengths {
        type_name.extend(["[", length, "]"]);
    }
    Some(Field {
        name: name.to_owned(),
        alias: attributes
            .split(';')
            .find_map(|part| part.trim().strip_prefix("alias:"))
            .map(Box::from),
        type_name,
        offset,
        size,
        signed,
        kind,
        is_text: kind == FieldKind::Text,
        element_size: element_size as u8,
        event_name: event_name.clone(),
        storage,
        abi,
        owner,
        position: 0,
    })
}

/// The C type in a field's declaration.
struct DeclaredType<'a> {
    /// Without qualifiers and without a prefix such as `__data_loc`.
    words: Vec<&'a str>,
    /// The contents of each `[...]`.
    lengths: Vec<String>,
    /// The integer type that the words name, if it is a known one.
    int: Option<IntType>,
    is_pointer: bool,
    signed: bool,
}

impl DeclaredType<'_> {
    fn kind_and_element_size(&self, storage: Storage, size: usize, abi: Abi) -> (FieldKind, usize) {
        let is_aggregate =
            !self.is_pointer && matches!(self.words.first(), Some(&("struct" | "union")));
        let is_char = self.words == ["char"] || (!is_inline(storage) && self.words.is_empty());
        let integer = if self.signed {
            FieldKind::Signed
        } else {
            FieldKind::Unsigned
        };
        let dimensions = self.lengths.len();

        if matches!(storage, Storage::Optional { .. }) {
            return (if is_char { FieldKind::Text } else { integer }, 1);
        }
        // A kernel's `double` is bits that it has not looked at, and has always been read as an integer.
        if self.words == ["__float", "double"] && size == 8 && dimensions == 0 {
            return (FieldKind::Float, size);
        }
        if matches!(storage, Storage::DataLoc | Storage::WideLoc) && is_char && dimensions == 2 {
            return (FieldKind::TextArray, 4);
        }
        if !is_inline(storage) && self.words == ["cpumask_t"] {
            return (FieldKind::CpuMask, abi.long_size());
        }
        if is_aggregate {
            return (FieldKind::Bytes, 1);
        }
        if matches!(storage, Storage::Fixed | Storage::Flagged) && dimensions == 0 {
            return if is_integer_size(size) {
                (integer, size)
            } else {
                (FieldKind::Bytes, 1)
            };
        }
        if is_char && dimensions < 2 {
            return (FieldKind::Text, 1);
        }
        match self.array_element_size(storage, size) {
            Some(element_size) if is_integer_size(element_size) => (FieldKind::Array, element_size),
            _ => (FieldKind::Bytes, 1),
        }
    }

    /// For an unknown element type, the size follows from the array's size and length.
    fn array_element_size(&self, storage: Storage, size: usize) -> Option<usize> {
        if let Some(int) = self.int {
            return Some(int.size.into());
        }
        let mut count = 1usize;
        for length in &self.lengths {
            count = count.checked_mul(sum(length)?)?;
        }
        (storage == Storage::Fixed && count > 0 && size.is_multiple_of(count)).then(|| size / count)
    }
}

/// Whether the field's bytes lie at its offset, with no prefix in its declaration to say otherwise.
fn is_inline(storage: Storage) -> bool {
    matches!(storage, Storage::Fixed | Storage::Flexible)
}

fn is_integer_size(size: usize) -> bool {
    matches!(size, 1 | 2 | 4 | 8)
}

/// An array length such as `32 + 2`.
fn sum(length: &str) -> Option<usize> {
    length.split('+').try_fold(0usize, |sum, term| {
        sum.checked_add(term.trim_matches([' ', '(', ')']).parse().ok()?)
    })
}

fn without_attributes(declaration: &str) -> String {
    let mut parts = declaration.split("__attribute__");
    let mut text = parts.next().unwrap_or("").to_owned();
    for part in parts {
        let mut depth = 0i64;
        let end = part.bytes().position(|byte| {
            depth += i64::from(byte == b'(') - i64::from(byte == b')');
            byte == b')' && depth == 0
        });
        text += end.map_or(part, |end| &part[end + 1..]);
    }
    text
}

/// Separates the contents of `[...]`, wherever they stand, from the rest.
fn take_brackets(declaration: &str) -> (String, Vec<String>) {
    let mut outside = String::new();
    let mut lengths: Vec<String> = Vec::new();
    let mut depth = 0usize;
    for c in declaration.chars() {
        if c == ']' {
            depth = depth.saturating_sub(1);
        }
        match (c, depth) {
            ('[', 0) => lengths.push(String::new()),
            (']', 0) => outside.push(' '),
            (_, 0) => outside.push(c),
            _ => {
                if let Some(length) = lengths.last_mut() {
                    length.push(c);
                }
            }
        }
        if c == '[' {
            depth += 1;
        }
    }
    (outside, lengths)
}
