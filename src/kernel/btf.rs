//! What rendering needs from the kernel's type information: enum values, type sizes and parameter names.

use std::collections::HashMap;

use crate::base::abi::{Abi, extend};
use crate::base::strings::until_nul;
use crate::description::ctype::IntType;

const INT: u64 = 1;
const POINTER: u64 = 2;
const ARRAY: u64 = 3;
const STRUCT: u64 = 4;
const UNION: u64 = 5;
const ENUM: u64 = 6;
const TYPEDEF: u64 = 8;
const VOLATILE: u64 = 9;
const RESTRICT: u64 = 11;
const FUNCTION: u64 = 12;
const PROTOTYPE: u64 = 13;
const VARIABLE: u64 = 14;
const DATA_SECTION: u64 = 15;
const DECLARATION_TAG: u64 = 17;
const TYPE_TAG: u64 = 18;
const ENUM64: u64 = 19;
const LONGEST_NAME: usize = 256;

#[derive(Default)]
pub(super) struct TypeIndex {
    strings_at: usize,
    /// By type id less one.
    offsets: Vec<usize>,
    /// `None` where several enums give a name different values.
    enumerators: HashMap<Box<[u8]>, Option<i128>>,
    /// By kind and name.
    named: HashMap<u64, HashMap<Box<[u8]>, u64>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Types<'t> {
    bytes: &'t [u8],
    abi: Abi,
    index: &'t TypeIndex,
}

struct Record {
    kind: u64,
    count: usize,
    is_signed: bool,
    size_or_type: u64,
    /// The offset of what follows the fixed part.
    body: usize,
}

fn record_at(bytes: &[u8], abi: Abi, at: usize) -> Option<Record> {
    let (info, size_or_type) = (abi.read(bytes, at + 4, 4)?, abi.read(bytes, at + 8, 4)?);
    Some(Record {
        kind: info >> 24 & 0x1f,
        count: info as u16 as usize,
        is_signed: info >> 31 == 1,
        size_or_type,
        body: at + 12,
    })
}

/// The string whose offset is stored at `at`.
fn name_at(bytes: &[u8], abi: Abi, strings_at: usize, at: usize) -> Option<&[u8]> {
    let rest = bytes.get(strings_at.checked_add(abi.read(bytes, at, 4)? as usize)?..)?;
    Some(until_nul(&rest[..rest.len().min(LONGEST_NAME)]))
}

impl TypeIndex {
    pub(super) fn build(bytes: &[u8], abi: Abi) -> Option<TypeIndex> {
        const MOST_NAMES: usize = 1 << 20;
        let word = |at| abi.read(bytes, at, 4).map(|word| word as usize);
        (abi.read(bytes, 0, 2)? == 0xeb9f).then_some(())?;
        let (mut at, strings_at) = (
            word(4)?.checked_add(word(8)?)?,
            word(4)?.checked_add(word(16)?)?,
        );
        let end = at.checked_add(word(12)?)?.min(bytes.len());
        let mut index = TypeIndex {
            strings_at,
            ..TypeIndex::default()
        };
        while at < end && index.offsets.len() + index.enumerators.len() < MOST_NAMES {
            let Record {
                kind,
                count,
                is_signed,
                body,
                ..
            } = record_at(bytes, abi, at)?;
            index.offsets.push(at);
            if let STRUCT | UNION | TYPEDEF | FUNCTION = kind {
                let name = name_at(bytes, abi, strings_at, at)?;
                index
                    .named
                    .entry(kind)
                    .or_default()
                    .entry(name.into())
                    .or_insert(index.offsets.len() as u64);
            }
            let (item_size, items) = match kind {
                INT | VARIABLE | DECLARATION_TAG => (4, 1),
                ARRAY => (12, 1),
                STRUCT | UNION | DATA_SECTION | ENUM64 => (12, count),
                ENUM | PROTOTYPE => (8, count),
                // The size of a newer kind is unknown, and with it where the next type starts.
                ENUM64.. => break,
                _ => (0, 0),
            };
            for item in (0..items)
                .map(|n| body + n * item_size)
                .filter(|_| matches!(kind, ENUM | ENUM64))
            {
                let low = word(item + 4)? as u64;
                let bits = if kind == ENUM {
                    extend(low, 4, is_signed)
                } else {
                    (word(item + 8)? as u64) << 32 | low
                };
                let value = Some(if is_signed {
                    i128::from(bits as i64)
                } else {
                    bits.into()
                });
                let known = index
                    .enumerators
                    .entry(name_at(bytes, abi, strings_at, item)?.into())
                    .or_insert(value);
                *known = value.filter(|_| *known == value);
            }
            at = body + item_size * items;
        }
        Some(index)
    }
}

impl<'t> Types<'t> {
    pub(super) fn new(bytes: &'t [u8], abi: Abi, index: &'t TypeIndex) -> Types<'t> {
        Types { bytes, abi, index }
    }

    pub(crate) fn enumerator(self, name: &str) -> Option<i128> {
        *self.index.enumerators.get(name.as_bytes())?
    }

    /// The type that `id` is in the end, under its typedefs and qualifiers.
    fn resolve(self, mut id: u64) -> Option<Record> {
        for _ in 0..32 {
            let record = record_at(
                self.bytes,
                self.abi,
                *self.index.offsets.get((id as usize).checked_sub(1)?)?,
            )?;
            match record.kind {
                TYPEDEF | VOLATILE..=RESTRICT | TYPE_TAG | FUNCTION => id = record.size_or_type,
                _ => return Some(record),
            }
        }
        None
    }

    fn find(self, kind: u64, name: &[u8]) -> Option<Record> {
        self.resolve(*self.index.named.get(&kind)?.get(name)?)
    }

    fn spelled(self, words: &[&str]) -> Option<Record> {
        match words {
            ["struct", name] => self.find(STRUCT, name.as_bytes()),
            ["union", name] => self.find(UNION, name.as_bytes()),
            [name] => self.find(TYPEDEF, name.as_bytes()),
            _ => None,
        }
    }

    fn int_type(self, record: &Record) -> Option<IntType> {
        let signed = match record.kind {
            INT => self.abi.read(self.bytes, record.body, 4)? >> 24 & 1 == 1,
            ENUM | ENUM64 => record.is_signed,
            POINTER => return Some(IntType::long(self.abi, false)),
            _ => return None,
        };
        matches!(record.size_or_type, 1 | 2 | 4 | 8)
            .then(|| IntType::new(record.size_or_type as usize, signed))
    }

    pub(crate) fn integer(self, words: &[&str]) -> Option<IntType> {
        self.int_type(&self.spelled(words)?)
    }

    pub(crate) fn size(self, words: &[&str]) -> Option<u64> {
        self.spelled(words)
            .filter(|record| matches!(record.kind, STRUCT | UNION))
            .map(|record| record.size_or_type)
    }

    /// Each parameter's name, and its type if it is an integer and not a pointer.
    pub(crate) fn parameters(
        self,
        function: &[u8],
    ) -> Option<impl Iterator<Item = (&'t [u8], Option<IntType>)> + use<'t>> {
        let prototype = self
            .find(FUNCTION, function)
            .filter(|record| record.kind == PROTOTYPE)?;
        Some((0..prototype.count).map_while(move |index| {
            let at = prototype.body + 8 * index;
            let declared = self.resolve(self.abi.read(self.bytes, at + 4, 4)?)?;
            let int = self
                .int_type(&declared)
                .filter(|_| declared.kind != POINTER);
            Some((
                name_at(self.bytes, self.abi, self.index.strings_at, at)?,
                int,
            ))
        }))
    }
}
