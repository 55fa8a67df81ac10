use super::event_format::Format;
use crate::base::error::{Error, ErrorKind, Result};
use crate::format::description::{Field, FieldId};

/// Names a field: a `&Field` or a [`FieldId`] that was looked up once, which is fast, or a `&str`, which is searched
/// each time.
pub trait FieldKey: sealed::Sealed {}

impl FieldKey for &Field {}
impl FieldKey for &str {}
impl FieldKey for FieldId {}

mod sealed {
    use super::{Error, ErrorKind, Field, FieldId, Format, Result};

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
            if self.owner == format.unique_id() {
                Ok(self)
            } else if self.is_common() {
                format.field(self.name())
            } else {
                Err(self.wrong_event(format.name()))
            }
        }
    }

    impl Sealed for FieldId {
        #[inline(always)]
        fn resolve<'a>(self, format: &'a Format) -> Result<&'a Field>
        where
            Self: 'a,
        {
            format.field_of(self).ok_or_else(|| {
                Error::new(
                    ErrorKind::WrongType,
                    format!(
                        "the field's id belongs to another format, and this event is `{format}`"
                    ),
                )
            })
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
