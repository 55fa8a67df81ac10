//! The kinds of event in a text trace, and the formats that describe them.

use std::ops::Range;

use foldhash::HashMap;

use super::known::Known;
use super::pairs::{self, Pair};
use super::spelling::{Found, Spelling};
use crate::base::abi::Abi;
use crate::base::error::{Error, Result};
use crate::base::format_text::FormatText;
use crate::base::strings::lossy;
use crate::format::description::ctype::IntType;
use crate::format::description::{Description, Field};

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
#[derive(Clone)]
struct Key {
    name: Vec<u8>,
    may_be_bare_hex: bool,
    has_text: bool,
    has_negative: bool,
    /// Too large to be signed.
    has_unsigned: bool,
}

#[derive(Clone)]
pub(super) struct Kind {
    system: String,
    name: String,
    known: Option<&'static Known>,
    spellings: Vec<Spelling>,
    is_syscall: bool,
    keys: Vec<Key>,
    /// Where each field starts, and where the last one ends.
    offsets: Vec<usize>,
}

#[derive(Clone, Default)]
pub(super) struct Kinds {
    /// By `name` or `system:name`, as it was written.
    ids: HashMap<Vec<u8>, u16>,
    kinds: Vec<Kind>,
}

impl Kinds {
    pub(super) fn get(
        &mut self,
        written: &[u8],
        message: &[u8],
        limit: usize,
    ) -> Result<(u16, &mut Kind)> {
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
                self.kinds.push(Kind::new(&lossy(written), message));
                *self
                    .ids
                    .entry(written.to_vec())
                    .or_insert(self.kinds.len() as u16 - 1)
            }
        };
        Ok((id, &mut self.kinds[usize::from(id)]))
    }

    /// The number of kinds and of their keys.
    pub(super) fn knowledge(&self) -> usize {
        self.kinds.iter().map(|kind| 1 + kind.keys.len()).sum()
    }

    /// Notes what the values have been that an earlier clone has seen.
    pub(super) fn join(&mut self, clone: &Kinds) {
        for (kind, other) in self.kinds.iter_mut().zip(&clone.kinds) {
            for (key, other) in kind.keys.iter_mut().zip(&other.keys) {
                key.has_text |= other.has_text;
                key.has_negative |= other.has_negative;
                key.has_unsigned |= other.has_unsigned;
            }
        }
    }

    pub(super) fn descriptions_from(&self, first_id: usize) -> Result<Vec<Description>> {
        (0..)
            .zip(&self.kinds)
            .skip(first_id)
            .map(|(id, kind)| kind.describe(id))
            .collect()
    }
}

impl Kind {
    fn new(written: &str, message: &[u8]) -> Kind {
        let (system, name) = written
            .split_once(':')
            .map_or((None, written), |(system, name)| (Some(system), name));
        let known = Known::named(system, name, message);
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
            spellings: known.map(Known::compile).unwrap_or_default(),
            is_syscall: name.starts_with("sys_enter_")
                && pairs::arguments_in(message).next().is_some(),
            keys: Vec::new(),
            offsets,
        }
    }

    /// Finds the fields in a message. Returns false if a known event is spelt in an unknown way, or
    /// there are too many keys.
    pub(super) fn read(&mut self, message: &[u8], found: &mut Vec<Found>) -> bool {
        found.clear();
        if let Some(known) = self.known {
            found.extend(known.fields.iter().map(|_| Found::Absent));
            for spelling in &self.spellings {
                if spelling.matches(message, found) {
                    return true;
                }
                found.fill(Found::Absent);
            }
            false
        } else if self.is_syscall {
            self.read_pairs(message, pairs::arguments_in(message), found)
        } else {
            self.read_pairs(message, pairs::pairs_in(message), found)
        }
    }

    fn read_pairs(
        &mut self,
        message: &[u8],
        pairs: impl Iterator<Item = Pair>,
        found: &mut Vec<Found>,
    ) -> bool {
        let mut has_all = true;
        for pair in pairs {
            let (name, value) = (&message[pair.key], &message[pair.value.clone()]);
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
                let key = &mut self.keys[slot];
                let number = if self.is_syscall {
                    pairs::argument_as_number(name, value, pairs::radix_of_arguments(message))
                } else {
                    pairs::value_as_number(value, key.may_be_bare_hex)
                };
                found[slot] =
                    Found::Either(pair.value, key.note(number.filter(|_| !pair.is_quoted)));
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
            may_be_bare_hex: pairs::may_be_bare_hex(name),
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
        // Each value is written as eight bytes, which is faster than as many as it has. The rest are
        // zeros, and the next value replaces them.
        payload.resize(message_offset + 8, 0);
        let mut write = |at: usize, size: usize, value: u64| {
            payload[at..at + 8].copy_from_slice(&ABI.padded(value, size));
        };
        let descriptor =
            |text: &Range<usize>| (text.len() << 16 | (message_offset + text.start)) as u64;
        let mut presence = 0;
        for (slot, found) in found.iter().enumerate() {
            let (at, end) = (self.offsets[slot], self.offsets[slot + 1]);
            match found {
                Found::Absent => continue,
                Found::Text(text) => write(at, end - at, descriptor(text)),
                Found::Number(number) | Found::OldState(number) => write(at, end - at, *number),
                Found::Either(text, number) => {
                    write(at, 8, *number);
                    write(at + 8, TEXT_SIZE, descriptor(text));
                }
            }
            presence |= 1 << slot;
        }
        write(Field::PRESENCE_OFFSET, 8, presence);
        payload.truncate(message_offset);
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
    /// `None` stands for a value that is no number, and gives 0.
    fn note(&mut self, number: Option<i128>) -> u64 {
        let Some(number) = number else {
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

/// The type in a declaration such as `pid_t pid`, or `None` if it is text.
fn integer_type(declaration: &str) -> Option<IntType> {
    if declaration.starts_with("char[]") {
        return None;
    }
    let words: Vec<_> = declaration.split(' ').collect();
    let pointer = IntType::long(ABI, false);
    Some(IntType::named(&words[..words.len() - 1], ABI).unwrap_or(pointer))
}
