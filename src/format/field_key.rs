use super::event_format::Format;
use crate::base::error::Result;
use crate::description::Field;

/// Names a field: a `&Field` that was looked up once, which is fast, or a `&str`, which is searched
/// each time.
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
            if self.owner == format.key() {
                Ok(self)
            } else if self.is_common() {
                format.field(self.name())
            } else {
                Err(self.wrong_event(format.name()))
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
