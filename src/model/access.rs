//! Typed access to an event's fields.

use std::borrow::Cow;

use super::event::Event;
use crate::base::error::{Error, Result};
use crate::format::{Array, CpuMask, Field, FieldKind, Format, Value};

/// Names a field: a `&Field` that was looked up once, which is fast, or a `&str`, which is searched each time.
pub trait FieldKey: sealed::Sealed {}

impl FieldKey for &Field {}
impl FieldKey for &str {}

mod sealed {
    use super::{Field, Format, Result};

    pub trait Sealed {
        fn resolve<'a>(self, format: &'a Format) -> Result<&'a Field>
        where
            Self: 'a;
    }

    impl Sealed for &Field {
        #[inline(always)]
        fn resolve<'a>(self, format: &'a Format) -> Result<&'a Field>
        where
            Self: 'a,
        {
            match self.owner == format.key {
                true => Ok(self),
                false if self.is_common() => format.field(self.name()),
                false => Err(self.wrong_event(format.name())),
            }
        }
    }

    impl Sealed for &str {
        #[inline]
        fn resolve<'a>(self, format: &'a Format) -> Result<&'a Field>
        where
            Self: 'a,
        {
            format.field(self)
        }
    }
}

impl<'t> Event<'t> {
    /// An integer field of any size. An unsigned 64-bit value above `i64::MAX` comes out negative, as with `as`.
    ///
    /// Like all accessors, it fails if the event has no such field, the field has another type, or the payload is
    /// too short.
    #[inline(always)]
    pub fn int(&self, field: impl FieldKey) -> Result<i64> {
        self.uint(field).map(|bits| bits as i64)
    }

    /// An integer or pointer field of any size. A negative value is sign-extended, as with `as`.
    #[inline(always)]
    pub fn uint(&self, field: impl FieldKey) -> Result<u64> {
        self.read(field, "an integer", Field::is_integer, Field::bits)
    }

    /// A string field, with U+FFFD in place of what is not UTF-8.
    #[inline]
    pub fn text(&self, field: impl FieldKey) -> Result<Cow<'_, str>> {
        self.text_bytes(field).map(String::from_utf8_lossy)
    }

    /// A string field as the kernel's bytes, without the NUL.
    #[inline]
    pub fn text_bytes(&self, field: impl FieldKey) -> Result<&[u8]> {
        self.read(
            field,
            "a string",
            |field| field.kind() == FieldKind::Text,
            Field::text,
        )
    }

    /// A fixed, flexible or dynamic array of integers.
    pub fn array(&self, field: impl FieldKey) -> Result<Array<'_>> {
        self.read(
            field,
            "an array",
            |field| field.kind() == FieldKind::Array,
            Field::array,
        )
    }

    /// A `cpumask_t`, or an array of longs that is used as a bitmap.
    pub fn cpu_mask(&self, field: impl FieldKey) -> Result<CpuMask<'_>> {
        let is_bitmap = |field: &Field| {
            matches!(field.kind(), FieldKind::CpuMask | FieldKind::Array)
                && field.element_size() == field.abi.long_size()
        };
        self.read(field, "a bitmap", is_bitmap, |field, payload| {
            Some(CpuMask::new(field.bytes(payload)?, field.abi))
        })
    }

    /// The bytes of any field, in the kernel's byte order.
    pub fn bytes(&self, field: impl FieldKey) -> Result<&[u8]> {
        self.read(field, "", |_| true, Field::bytes)
    }

    /// Any field, as the type that it has.
    #[inline]
    pub fn value(&self, field: impl FieldKey) -> Result<Value<'_>> {
        self.read(field, "", |_| true, Field::try_value)
    }

    /// The event's own fields with their values, in order.
    pub fn fields(&self) -> impl Iterator<Item = (&'t Field, Result<Value<'_>>)> {
        self.format()
            .fields()
            .iter()
            .map(|field| (field, self.value(field)))
    }

    #[inline(always)]
    fn read<'e, T>(
        &'e self,
        key: impl FieldKey,
        wanted: &str,
        has_type: impl Fn(&Field) -> bool,
        read: impl Fn(&Field, &'e [u8]) -> Option<T>,
    ) -> Result<T> {
        let field = key.resolve(self.format())?;
        if !has_type(field) {
            return Err(field.wrong_type(wanted));
        }
        read(field, &self.payload).ok_or_else(|| self.locate(field.missing(&self.payload)))
    }

    #[cold]
    pub(crate) fn locate(&self, error: Error) -> Error {
        let time = self.buffer().clock().format_time(self.timestamp);
        self.trace.locate(
            error.context(format_args!("the event at {time}")),
            self.stream,
        )
    }
}
