//! The kinds of event in a text trace, and the formats that describe them.

use std::ops::Range;

use foldhash::HashMap;

use super::known::{Found, Known};
use crate::base::abi::Abi;
use crate::base::error::{Error, Result};
use crate::base::format_text::FormatText;
use crate::base::strings::{lossy, parse_integer};
use crate::description::ctype::IntType;
use crate::description::{Description, Field};

/// The layout of the payloads that are made here.
pub(super) const ABI: Abi = Abi::LITTLE_64;
/// Each has a bit in one word.
const MOST_KEYS: usize = 64;
const FIELDS_OFFSET: usize = Field::PRESENCE_OFFSET + 8;
/// A `__data_loc` descriptor.
const TEXT_SIZE: usize = 4;
/// A key has room for a number and then for a descriptor.
const KEY_SIZE: usize = 8 + TEXT_SIZE;

/// A key of `key=value`, and what its values have been.
struct Key {
    name: Vec<u8>,
    has_text: bool,
    has_negative: bool,
    /// Too large to be signed.
    has_unsigned: bool,
}

pub(super) struct Kind {
    system: String,
    name: String,
    known: Option<&'static Known>,
    keys: Vec<Key>,
    /// Where each field starts, and where the last one ends.
    offsets: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Kinds {
    /// By `name` or `system:name`, as it was written.
    ids: HashMap<Vec<u8>, u16>,
    kinds: Vec<Kind>,
}

impl Kinds {
    pub(super) fn get(&mut self, written: &[u8], limit: usize) -> Result<(u16, &mut Kind)> {
        // Each costs more memory than a format, for its keys.
        let limit = limit.min(65_535) / 4;
        let id = match self.ids.get(written) {
            Some(&id) => id,
            None if self.kinds.len() >= limit => {
                return Err(Error::limit(
                    "the number of kinds of event, four times,",
                    4 * limit,
                    "max_formats",
                ));
            }
            None => {
                self.kinds.push(Kind::new(&lossy(written)));
                *self
                    .ids
                    .entry(written.to_vec())
                    .or_insert(self.kinds.len() as u16 - 1)
            }
        };
        Ok((id, &mut self.kinds[usize::from(id)]))
    }

    pub(super) fn descriptions(&self) -> Result<Vec<Description>> {
        (0..)
            .zip(&self.kinds)
            .map(|(id, kind)| kind.describe(id))
            .collect()
    }
}

impl Kind {
    fn new(written: &str) -> Kind {
        let (system, name) = written
            .split_once(':')
            .map_or((None, written), |(system, name)| (Some(system), name));
        let known = Known::named(system, name);
        let by_prefix = [("sched_", "sched"), ("sys_enter_", "syscalls")]
            .into_iter()
            .find(|(prefix, _)| name.starts_with(prefix));
        let system = system
            .or(known.map(|known| known.system))
            .or(by_prefix.map(|(_, system)| system))
            .unwrap_or(Description::UNNAMED_SYSTEM);
        let mut offsets = vec![FIELDS_OFFSET];
        for declaration in known.map_or(&[][..], |known| known.fields) {
            let size = integer_type(declaration).map_or(TEXT_SIZE, |int| int.size.into());
            offsets.push(offsets[offsets.len() - 1] + size);
        }
        Kind {
            system: system.to_owned(),
            name: name.to_owned(),
            known,
            keys: Vec::new(),
            offsets,
        }
    }

    /// Finds the fields in a message. Returns false if a known event is spelt in an unknown way, or
    /// there are too many keys.
    pub(super) fn read(&mut self, message: &[u8], found: &mut Vec<Found>) -> bool {
        if let Some(known) = self.known {
            return known.read(message, found);
        }
        found.clear();
        let mut keys = keys_in(message).peekable();
        let mut has_all = true;
        while let Some(key) = keys.next() {
            let name = &message[key.clone()];
            if name.starts_with(b"common_") {
                continue;
            }
            let Some(slot) = self.slot_of(name, found.len()) else {
                has_all = false;
                continue;
            };
            found.resize(found.len().max(slot + 1), Found::Absent);
            // Of a key that a line repeats, the first value counts.
            if let Found::Absent = found[slot] {
                let next_key = keys.peek().map_or(message.len(), |next| next.start);
                let end = key.end + 1 + trim_value(&message[key.end + 1..next_key]).len();
                let value = message[key.end + 1..end].trim_ascii_start();
                found[slot] = Found::Either(end - value.len()..end, self.keys[slot].note(value));
            }
        }
        has_all
    }

    /// The position of a key, which is added if it is new. Keys mostly come in the same order, so
    /// `likely` is tried first.
    fn slot_of(&mut self, name: &[u8], likely: usize) -> Option<usize> {
        if self.keys.get(likely).is_some_and(|key| key.name == name) {
            return Some(likely);
        }
        if let Some(slot) = self.keys.iter().position(|key| key.name == name) {
            return Some(slot);
        }
        if self.keys.len() == MOST_KEYS {
            return None;
        }
        self.keys.push(Key {
            name: name.to_vec(),
            has_text: false,
            has_negative: false,
            has_unsigned: false,
        });
        self.offsets
            .push(FIELDS_OFFSET + KEY_SIZE * self.keys.len());
        Some(self.keys.len() - 1)
    }

    /// Appends what follows the common fields of a payload.
    pub(super) fn write_fields(&self, found: &[Found], message: &[u8], payload: &mut Vec<u8>) {
        let message_offset = self.offsets[found.len()];
        payload.resize(message_offset, 0);
        let descriptor =
            |text: &Range<usize>| (text.len() << 16 | (message_offset + text.start)) as u64;
        let mut presence = 0;
        for (slot, found) in found.iter().enumerate() {
            let room = &mut payload[self.offsets[slot]..self.offsets[slot + 1]];
            match found {
                Found::Absent => continue,
                Found::Text(text) => ABI.write(room, descriptor(text)),
                Found::Number(number) => ABI.write(room, *number),
                Found::Either(text, number) => {
                    ABI.write(&mut room[..8], *number);
                    ABI.write(&mut room[8..], descriptor(text));
                }
            }
            presence |= 1 << slot;
        }
        ABI.write(
            &mut payload[Field::PRESENCE_OFFSET..FIELDS_OFFSET],
            presence,
        );
        payload.extend_from_slice(message);
    }

    fn describe(&self, id: u16) -> Result<Description> {
        let of_key = |key: &Key| format!("{} {}", key.type_name(), lossy(&key.name));
        let declarations: Vec<String> = match self.known {
            Some(known) => known.fields.iter().map(|&text| text.to_owned()).collect(),
            None => self.keys.iter().map(of_key).collect(),
        };
        let mut text = FormatText::new(&self.name, id);
        for (slot, declaration) in declarations.iter().enumerate() {
            let (offset, size, signed) = match integer_type(declaration) {
                Some(int) => (self.offsets[slot], int.size.into(), int.signed),
                None => (self.offsets[slot + 1] - TEXT_SIZE, TEXT_SIZE, false),
            };
            text.optional_field(declaration, offset, size, signed, slot);
        }
        let print_fmt = self
            .known
            .map_or_else(|| "\"\"".to_owned(), Known::print_fmt);
        Description::new(
            self.system[..].into(),
            text.finish(&print_fmt).into_bytes().into(),
            ABI,
        )
    }
}

impl Key {
    /// Returns the value as a number, or 0 if it is none.
    fn note(&mut self, value: &[u8]) -> u64 {
        // A pointer is printed as bare hex, and may happen to have no letter in it.
        let is_padded = value.len() >= 8 && value[0] == b'0' && value[1] != b'x';
        let Some(number) = parse_integer(value, 10).filter(|_| !is_padded) else {
            self.has_text = true;
            return 0;
        };
        self.has_negative |= number < 0;
        self.has_unsigned |= number > i64::MAX.into();
        number as u64
    }

    fn type_name(&self) -> &'static str {
        match (self.has_text, self.has_negative, self.has_unsigned) {
            (true, ..) | (_, true, true) => "char[]",
            (_, _, true) => "u64",
            _ => "s64",
        }
    }
}

/// Where each word stands that is followed by `=` and starts a pair.
fn keys_in(message: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let signs = message
        .iter()
        .enumerate()
        .filter(|&(at, &byte)| byte == b'=' && message.get(at + 1) != Some(&b'='));
    signs.filter_map(|(end, _)| {
        let start = end
            - message[..end]
                .iter()
                .rev()
                .take(64)
                .take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_')
                .count();
        let starts_word = start == 0 || b" ,[({\t".contains(&message[start - 1]);
        (start < end && starts_word && !message[start].is_ascii_digit()).then_some(start..end)
    })
}

/// Takes off what separates a value from the next key, a bracket that it did not open, and a unit.
fn trim_value(mut value: &[u8]) -> &[u8] {
    while let [rest @ .., b' ' | b'\t' | b',' | b'[' | b'(' | b'{'] = value {
        value = rest;
    }
    match value {
        [rest @ .., b']'] if !rest.contains(&b'[') => rest,
        [rest @ .., b')'] if !rest.contains(&b'(') => rest,
        _ => value.strip_suffix(b" [ns]").unwrap_or(value),
    }
}

/// The type in a declaration such as `pid_t pid`, or `None` if it is text.
fn integer_type(declaration: &str) -> Option<IntType> {
    if declaration.starts_with("char[]") {
        return None;
    }
    let words: Vec<_> = declaration.split(' ').collect();
    let pointer = IntType::long(ABI, false);
    Some(IntType::named(&words[..words.len() - 1], ABI).unwrap_or(pointer))
}
