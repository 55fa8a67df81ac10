//! One field of a format, and how its value is read from a payload.

use std::sync::Arc;

use super::id::{FieldId, FormatId};
use super::value::{Array, CpuMask, TextArray, Value, located};
use crate::base::abi::{Abi, extend};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::strings::until_nul;

/// One field of an event format. A reference to it is a handle: look it up once with
/// [`Format::field`](crate::Format::field), then pass it to [`Event::int`](crate::Event::int) and
/// the other accessors.
#[derive(Clone, Debug)]
pub struct Field {
    pub(super) name: String,
    /// Another name that it answers to: the one that its recorder has for it.
    pub(super) alias: Option<Box<str>>,
    pub(super) type_name: String,
    pub(super) offset: usize,
    pub(super) size: usize,
    pub(super) signed: bool,
    pub(super) kind: FieldKind,
    /// Whether it is declared as characters. Its kind is still bytes if it is printed as such.
    pub(super) is_text: bool,
    pub(super) element_size: u8,
    pub(super) event_name: Arc<str>,
    pub(crate) storage: Storage,
    pub(crate) abi: Abi,
    pub(crate) owner: FormatId,
    /// Among its format's own fields, and then the common ones.
    pub(super) position: u16,
}

/// What a field holds: the variant of [`Value`] that it yields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FieldKind {
    /// A signed integer.
    Signed,
    /// An unsigned integer or a pointer.
    Unsigned,
    /// A string.
    Text,
    /// An array of integers.
    Array,
    /// An array of strings.
    TextArray,
    /// A set of CPUs.
    CpuMask,
    /// Bytes of unknown structure, or a `char` array that the print fmt treats as bytes.
    Bytes,
    /// A floating-point number, which only a CTF trace has.
    Float,
}

/// How a field's bytes are found in a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Storage {
    Fixed,
    /// From the offset to the payload's end.
    Flexible,
    DataLoc,
    RelLoc,
    /// An ancient `__data_loc`: an offset with no length.
    OffsetOnly,
    /// Declared `__optional`: an event has the field only if this bit is set in the word at
    /// [`Field::PRESENCE_OFFSET`]. A number lies at the offset, and text has a `__data_loc`
    /// descriptor there. No kernel declares this; inputs do whose events of one kind differ in
    /// their fields.
    Optional {
        bit: u8,
    },
    /// Declared `__flagged`, by inputs too: a number that an event has only if the byte after it is set.
    Flagged,
    /// Declared `__wide_loc`, by inputs too: a `u32` each for an offset and a length. An event lacks the
    /// field if the offset is 0. The strings of an array follow each other, each with its NUL.
    WideLoc,
}

impl Field {
    /// Where the 64 bits lie that tell which optional fields an event has.
    pub(crate) const PRESENCE_OFFSET: usize = 8;

    /// Its identity, as a small value without a lifetime.
    #[inline]
    pub fn id(&self) -> FieldId {
        FieldId::new(self.owner, self.position)
    }

    #[inline]
    pub(crate) fn position(&self) -> usize {
        self.position.into()
    }

    /// The field's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The C type as declared, such as `pid_t` or `char[16]`.
    pub fn type_name(&self) -> &str {
        &self.type_name
    }

    /// What the field holds.
    #[inline]
    pub fn kind(&self) -> FieldKind {
        self.kind
    }

    /// Where the field, or the descriptor of a dynamic field, starts in the payload.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The declared size in bytes. It is 0 for a flexible array.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether the field, or each of its elements, is signed.
    pub fn is_signed(&self) -> bool {
        self.signed
    }

    /// Whether every event has it at its offset and with its size. Others are dynamic or optional.
    pub fn is_fixed(&self) -> bool {
        self.storage == Storage::Fixed
    }

    /// Whether this is one of the fields that every event has, such as `common_pid`.
    pub fn is_common(&self) -> bool {
        self.name.starts_with("common_")
    }

    /// Whether it is a signed or an unsigned integer, or a pointer.
    #[inline]
    pub fn is_integer(&self) -> bool {
        matches!(self.kind, FieldKind::Signed | FieldKind::Unsigned)
    }

    /// Whether it can be read as a string: it is one, or it is [bytes](FieldKind::Bytes) that are
    /// declared as `char`.
    pub fn is_text(&self) -> bool {
        self.is_text
    }

    /// Whether it is declared as a pointer.
    pub fn is_pointer(&self) -> bool {
        self.is_integer() && self.type_name.contains('*')
    }

    /// The bytes in one element, if it is an array.
    pub fn element_size(&self) -> usize {
        self.element_size.into()
    }

    /// One element of an array of strings, as a field.
    pub(crate) fn string_at(&self, index: u64) -> Option<Field> {
        let is_inside = self.kind == FieldKind::TextArray && index < self.size as u64 / 4;
        if !is_inside {
            return None;
        }
        let offset = self.offset.checked_add(4 * index as usize)?;
        Some(Field {
            offset,
            size: 4,
            kind: FieldKind::Text,
            is_text: true,
            storage: Storage::DataLoc,
            element_size: 1,
            ..self.clone()
        })
    }

    /// Reads the field from an event's payload. This serves payloads that come from elsewhere, such
    /// as perf.data.
    pub fn value<'a>(&self, payload: &'a [u8]) -> Result<Value<'a>> {
        self.try_value(payload).ok_or_else(|| self.missing(payload))
    }

    /// Like [`value`](Self::value), and cheap where the payload lacks the field.
    #[inline]
    pub fn try_value<'a>(&self, payload: &'a [u8]) -> Option<Value<'a>> {
        Some(match self.kind {
            FieldKind::Signed => Value::Signed(self.try_uint(payload)? as i64),
            FieldKind::Unsigned => Value::Unsigned(self.try_uint(payload)?),
            FieldKind::Text => Value::Text(self.try_text(payload)?),
            FieldKind::Array => Value::Array(self.array(payload)?),
            FieldKind::TextArray if self.storage == Storage::WideLoc => {
                Value::TextArray(TextArray {
                    descriptors: None,
                    payload: self.try_bytes(payload)?,
                })
            }
            FieldKind::TextArray => Value::TextArray(TextArray {
                descriptors: Some(self.array(payload)?),
                payload,
            }),
            FieldKind::Float => Value::Float(f64::from_bits(self.try_uint(payload)?)),
            FieldKind::CpuMask => Value::CpuMask(CpuMask::new(self.try_bytes(payload)?, self.abi)),
            FieldKind::Bytes => Value::Bytes(self.try_bytes(payload)?),
        })
    }

    /// An [integer](Self::is_integer) field, widened to 64 bits by its sign. This does not check the
    /// field's kind, and nor do the other `try_` methods, which are for the innermost loops.
    #[inline(always)]
    pub fn try_uint(&self, payload: &[u8]) -> Option<u64> {
        if !self.is_present(payload) {
            return None;
        }
        let bits = self.abi.read(payload, self.offset, self.size)?;
        Some(extend(bits, self.size, self.signed))
    }

    /// False for an optional field that this event lacks.
    #[inline(always)]
    pub(crate) fn is_present(&self, payload: &[u8]) -> bool {
        self.storage == Storage::Fixed || self.is_marked_present(payload)
    }

    fn is_marked_present(&self, payload: &[u8]) -> bool {
        match self.storage {
            Storage::Optional { bit } => {
                let presence = self.abi.read(payload, Field::PRESENCE_OFFSET, 8);
                presence.is_some_and(|presence| presence >> bit & 1 == 1)
            }
            Storage::Flagged => payload
                .get(self.offset.saturating_add(self.size))
                .is_some_and(|&flag| flag != 0),
            Storage::WideLoc => self
                .abi
                .read(payload, self.offset, 4)
                .is_some_and(|start| start != 0),
            _ => true,
        }
    }

    /// The field's bytes up to the first NUL.
    #[inline]
    pub fn try_text<'a>(&self, payload: &'a [u8]) -> Option<&'a [u8]> {
        self.try_bytes(payload).map(until_nul)
    }

    pub(crate) fn array<'a>(&self, payload: &'a [u8]) -> Option<Array<'a>> {
        Some(Array {
            bytes: self.try_bytes(payload)?,
            element_size: self.element_size,
            signed: self.signed,
            abi: self.abi,
        })
    }

    /// The field's bytes.
    #[inline(always)]
    pub fn try_bytes<'a>(&self, payload: &'a [u8]) -> Option<&'a [u8]> {
        let descriptor = || self.abi.read(payload, self.offset, 4);
        match self.storage {
            Storage::Fixed => payload.get(self.offset..)?.get(..self.size),
            Storage::Flexible => payload.get(self.offset..),
            Storage::DataLoc => located(payload, descriptor()?, 0),
            Storage::RelLoc => located(payload, descriptor()?, self.offset.checked_add(self.size)?),
            Storage::OffsetOnly => payload.get(self.abi.read(payload, self.offset, 2)? as usize..),
            Storage::Optional { .. } | Storage::Flagged | Storage::WideLoc
                if !self.is_present(payload) =>
            {
                None
            }
            Storage::Flagged => payload.get(self.offset..)?.get(..self.size),
            Storage::WideLoc => {
                let length = self.abi.read(payload, self.offset.checked_add(4)?, 4)?;
                payload
                    .get(descriptor()? as usize..)?
                    .get(..length as usize)
            }
            Storage::Optional { .. } if self.is_integer() => {
                payload.get(self.offset..)?.get(..self.size)
            }
            Storage::Optional { .. } => located(payload, descriptor()?, 0),
        }
    }

    #[cold]
    pub(crate) fn missing(&self, payload: &[u8]) -> Error {
        let name = &self.name;
        let event = &self.event_name;
        match self.storage {
            Storage::Optional { .. } => Error::new(
                ErrorKind::NotFound,
                format!("this line of `{event}` has no `{name}`"),
            ),
            Storage::Flagged | Storage::WideLoc => Error::new(
                ErrorKind::NotFound,
                format!("this `{event}` has no `{name}`"),
            ),
            _ => Error::damaged(format!(
                "field `{name}` of `{event}` lies outside its {} bytes",
                payload.len()
            )),
        }
    }

    #[cold]
    pub(crate) fn wrong_type(&self, wanted: &str) -> Error {
        let Field {
            name,
            event_name,
            type_name,
            ..
        } = self;
        Error::new(
            ErrorKind::WrongType,
            format!("field `{name}` of `{event_name}` is `{type_name}`, not {wanted}"),
        )
    }

    #[cold]
    pub(crate) fn wrong_event(&self, event: &str) -> Error {
        let Field {
            name, event_name, ..
        } = self;
        let whose = if **event_name == *event {
            "another trace's "
        } else {
            ""
        };
        let message = format!(
            "the handle of `{name}` belongs to {whose}`{event_name}`, but this event is `{event}`"
        );
        Error::new(ErrorKind::WrongType, message)
    }
}
