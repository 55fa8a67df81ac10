//! Parses one `field:` line of a format.

use std::sync::Arc;

use super::ctype::{IntType, QUALIFIERS};
use super::field::{Field, FieldKind, Storage};
use crate::base::abi::Abi;

/// `line` starts after `field:`.
pub(super) fn parse_field(
    line: &str,
    abi: Abi,
    owner: u64,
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
    let (offset, size) = (attribute("offset:")?, attribute("size:")?);
    let (plain, brackets) = take_brackets(&without_attributes(declaration));
    let name_at = plain
        .trim_end()
        .rfind([' ', '\t', '*'])
        .map_or(0, |at| at + 1);
    let (base, name) = (plain[..name_at].trim(), plain[name_at..].trim());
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
        Some("__optional") => Storage::Optional {
            bit: attribute("bit:").filter(|&bit| bit < 64)? as u8,
        },
        _ if size == 0 => Storage::Flexible,
        _ => Storage::Fixed,
    };
    let is_optional = matches!(storage, Storage::Optional { .. });
    if is_optional && !matches!(size, 1 | 2 | 4 | 8) {
        return None;
    }
    let inline = matches!(storage, Storage::Fixed | Storage::Flexible);
    if !inline {
        words.remove(0);
    }
    let is_pointer = base.contains('*');
    let named = if is_pointer {
        Some(IntType::long(abi, false))
    } else {
        IntType::named(&words, abi)
    };
    let signed = attribute("signed:").map_or(named.is_some_and(|int| int.signed), |flag| flag != 0);
    let is_aggregate = !is_pointer && matches!(words.first(), Some(&("struct" | "union")));
    let is_char = words == ["char"] || (!inline && words.is_empty());
    let fits = |size: &usize| matches!(size, 1 | 2 | 4 | 8);
    let integer = if signed {
        FieldKind::Signed
    } else {
        FieldKind::Unsigned
    };

    let (kind, element_size) = if is_optional {
        (if is_char { FieldKind::Text } else { integer }, 1)
    } else if storage == Storage::DataLoc && is_char && brackets.len() == 2 {
        storage = Storage::Fixed;
        (FieldKind::TextArray, 4)
    } else if !inline && words == ["cpumask_t"] {
        (FieldKind::CpuMask, abi.long_size())
    } else if storage == Storage::Fixed && brackets.is_empty() {
        if fits(&size) && !is_aggregate {
            (integer, size)
        } else {
            (FieldKind::Bytes, 1)
        }
    } else if is_char && brackets.len() < 2 {
        (FieldKind::Text, 1)
    } else {
        let count = brackets
            .iter()
            .try_fold(1usize, |count, length| count.checked_mul(sum(length)?));
        let counted =
            count.filter(|&count| storage == Storage::Fixed && count > 0 && size % count == 0);
        match named
            .map(|int| usize::from(int.size))
            .or(counted.map(|count| size / count))
            .filter(fits)
        {
            Some(element_size) if !is_aggregate => (FieldKind::Array, element_size),
            _ => (FieldKind::Bytes, 1),
        }
    };
    Some(Field {
        name: name.to_owned(),
        type_name: brackets.iter().fold(
            base.trim_start_matches("__optional ").to_owned(),
            |text, length| text + "[" + length + "]",
        ),
        offset,
        size,
        signed,
        kind,
        element_size: element_size as u8,
        event_name: event_name.clone(),
        storage,
        abi,
        owner,
    })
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
    let (mut plain, mut brackets, mut depth) = (String::new(), Vec::<String>::new(), 0usize);
    for c in declaration.chars() {
        depth -= usize::from(c == ']' && depth > 0);
        match (c, depth) {
            ('[', 0) => brackets.push(String::new()),
            (']', 0) => plain.push(' '),
            (_, 0) => plain.push(c),
            _ => brackets
                .last_mut()
                .into_iter()
                .for_each(|length| length.push(c)),
        }
        depth += usize::from(c == '[');
    }
    (plain, brackets)
}
