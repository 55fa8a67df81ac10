//! The kinds of event in a text trace, and the formats that describe them.

use super::known::{Found, Known};
use crate::base::abi::Abi;
use crate::base::error::{Error, Result};
use crate::base::int_map::IntMap;
use crate::base::strings::{lossy, parse_integer};
use crate::format::ctype::IntType;
use crate::format::{Field, Format, FormatText};

const MOST_KEYS: usize = 64;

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
}

#[derive(Default)]
pub(super) struct Kinds {
    /// By `name` or `system:name`, as it was written.
    ids: IntMap<Vec<u8>, u16>,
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
                    "the number of kinds of event",
                    limit,
                    "max_formats, over 4",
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

    pub(super) fn formats(&self, abi: Abi) -> Result<Vec<Format>> {
        (0..)
            .zip(&self.kinds)
            .map(|(id, kind)| {
                Format::lazy(
                    kind.system[..].into(),
                    kind.describe(id, abi).into_bytes().into(),
                    abi,
                )
            })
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
            .unwrap_or(Format::TEXT_SYSTEM);
        Kind {
            system: system.to_owned(),
            name: name.to_owned(),
            known,
            keys: Vec::new(),
        }
    }

    /// Finds the fields in a message. Returns false if a known event is spelt in an unknown way, or there are too many keys.
    pub(super) fn read(&mut self, message: &[u8], found: &mut Vec<Found>) -> bool {
        if let Some(known) = self.known {
            return known.read(message, found);
        }
        found.clear();
        let (mut keys, mut expected) = (keys_in(message).peekable(), 0);
        let mut has_all = true;
        while let Some(key) = keys.next() {
            let value = trim_value(
                &message[key.end + 1..keys.peek().map_or(message.len(), |next| next.start)],
            );
            let name = &message[key.clone()];
            let position = || {
                self.keys
                    .iter()
                    .position(|known| known.name == name)
                    .unwrap_or(self.keys.len())
            };
            let slot = if self
                .keys
                .get(expected)
                .is_some_and(|known| known.name == name)
            {
                expected
            } else {
                position()
            };
            has_all &= slot < MOST_KEYS;
            if slot == MOST_KEYS
                || name.starts_with(b"common_")
                || matches!(found.get(slot), Some(Found::Span(_)))
            {
                continue;
            }
            if slot == self.keys.len() {
                self.keys.push(Key {
                    name: name.to_vec(),
                    has_text: false,
                    has_negative: false,
                    has_unsigned: false,
                });
            }
            let start = key.end + 1 + value.len() - value.trim_ascii_start().len();
            self.keys[slot].note(value.trim_ascii_start());
            found.resize(found.len().max(slot + 1), Found::Absent);
            (found[slot], expected) = (Found::Span(start..key.end + 1 + value.len()), slot + 1);
        }
        has_all
    }

    fn describe(&self, id: u16, abi: Abi) -> String {
        let of_keys = self
            .keys
            .iter()
            .map(|key| format!("{} {}", key.type_name(), lossy(&key.name)));
        let declarations = self
            .known
            .iter()
            .flat_map(|known| known.fields)
            .map(|text| (*text).to_owned())
            .chain(of_keys);
        let mut text = FormatText::new(&self.name, id);
        for (slot, declaration) in declarations.enumerate() {
            let words: Vec<_> = declaration.split(' ').collect();
            let int =
                IntType::named(&words[..words.len() - 1], abi).unwrap_or(IntType::long(abi, false));
            text.field(
                &format!("__printed {declaration}"),
                Field::PRINTED_FIELDS + 4 * slot,
                int.size.into(),
                int.signed,
            );
        }
        text.finish(
            &self
                .known
                .map_or_else(|| "\"\"".to_owned(), Known::print_fmt),
        )
    }
}

impl Key {
    fn note(&mut self, value: &[u8]) {
        // A pointer is printed as bare hex, and may happen to have no letter in it.
        let is_padded = value.len() >= 8 && value[0] == b'0' && value[1] != b'x';
        match parse_integer(value, 10).filter(|_| !is_padded) {
            None => self.has_text = true,
            Some(..0) => self.has_negative = true,
            Some(number) => self.has_unsigned |= number > i64::MAX.into(),
        }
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
fn keys_in(message: &[u8]) -> impl Iterator<Item = std::ops::Range<usize>> {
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
