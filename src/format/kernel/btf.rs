//! What rendering needs from the kernel's type information: enum values, type sizes and parameter
//! names.

use std::collections::HashMap;

use crate::base::abi::{Abi, extend};
use crate::base::strings::until_nul;
use crate::format::description::ctype::IntType;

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

/// A parameter of a function.
pub(crate) struct Parameter<'t> {
    pub(crate) name: &'t [u8],
    /// Its type, if it is an integer and not a pointer.
    pub(crate) int: Option<IntType>,
    pub(crate) size: usize,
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
    let info = abi.read(bytes, at + 4, 4)?;
    let size_or_type = abi.read(bytes, at + 8, 4)?;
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
        const MAGIC: u64 = 0xeb9f;
        const MOST_NAMES: usize = 1 << 20;
        if abi.read(bytes, 0, 2)? != MAGIC {
            return None;
        }
        let word = |at| abi.read(bytes, at, 4).map(|word| word as usize);
        // The sections' offsets count from the end of the header.
        let header_size = word(4)?;
        let types_at = header_size.checked_add(word(8)?)?;
        let types_end = types_at.checked_add(word(12)?)?.min(bytes.len());
        let strings_at = header_size.checked_add(word(16)?)?;

        let mut index = TypeIndex {
            strings_at,
            ..TypeIndex::default()
        };
        let mut at = types_at;
        while at < types_end && index.offsets.len() + index.enumerators.len() < MOST_NAMES {
            let record = record_at(bytes, abi, at)?;
            index.offsets.push(at);
            if let STRUCT | UNION | TYPEDEF | FUNCTION = record.kind {
                let name = name_at(bytes, abi, strings_at, at)?;
                let id = index.offsets.len() as u64;
                let of_kind = index.named.entry(record.kind).or_default();
                of_kind.entry(name.into()).or_insert(id);
            }
            let (item_size, items) = match record.kind {
                INT | VARIABLE | DECLARATION_TAG => (4, 1),
                ARRAY => (12, 1),
                STRUCT | UNION | DATA_SECTION | ENUM64 => (12, record.count),
                ENUM | PROTOTYPE => (8, record.count),
                // The size of a newer kind is unknown, and with it where the next type starts.
                ENUM64.. => break,
                _ => (0, 0),
            };
            if let ENUM | ENUM64 = record.kind {
                for item in 0..items {
                    index.add_enumerator(bytes, abi, &record, record.body + item * item_size)?;
                }
            }
            at = record.body + item_size * items;
        }
        Some(index)
    }

    /// Adds the member of the enum `record` that is stored at `at`.
    fn add_enumerator(&mut self, bytes: &[u8], abi: Abi, record: &Record, at: usize) -> Option<()> {
        let low = abi.read(bytes, at + 4, 4)?;
        let bits = if record.kind == ENUM {
            extend(low, 4, record.is_signed)
        } else {
            abi.read(bytes, at + 8, 4)? << 32 | low
        };
        let value = if record.is_signed {
            i128::from(bits as i64)
        } else {
            i128::from(bits)
        };
        let name = name_at(bytes, abi, self.strings_at, at)?;
        let known = self.enumerators.entry(name.into()).or_insert(Some(value));
        if *known != Some(value) {
            *known = None;
        }
        Some(())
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
            let at = *self.index.offsets.get((id as usize).checked_sub(1)?)?;
            let record = record_at(self.bytes, self.abi, at)?;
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

    /// The parameters of a function, in order.
    pub(crate) fn parameters(
        self,
        function: &[u8],
    ) -> Option<impl Iterator<Item = Parameter<'t>> + use<'t>> {
        let prototype = self
            .find(FUNCTION, function)
            .filter(|record| record.kind == PROTOTYPE)?;
        Some((0..prototype.count).map_while(move |index| {
            let at = prototype.body + 8 * index;
            let declared = self.resolve(self.abi.read(self.bytes, at + 4, 4)?)?;
            let size = match declared.kind {
                INT | STRUCT | UNION | ENUM | ENUM64 => declared.size_or_type as usize,
                _ => self.abi.long_size(),
            };
            Some(Parameter {
                name: name_at(self.bytes, self.abi, self.index.strings_at, at)?,
                int: self
                    .int_type(&declared)
                    .filter(|_| declared.kind != POINTER),
                size,
            })
        }))
    }
}
