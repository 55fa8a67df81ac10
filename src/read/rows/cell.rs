//! One value of an event, for serde.

use std::fmt;
use std::sync::OnceLock;

use serde::de::value::SeqDeserializer;
use serde::de::{self, IntoDeserializer, Visitor};

use crate::base::error::Error;
use crate::base::strings::UNKNOWN_TASK;
use crate::base::strings::lossy;
use crate::format::Format;
use crate::format::description::{Field, Value};
use crate::read::event::Event;

/// Where a value comes from.
#[derive(Clone, Copy)]
pub(super) enum Origin<'t> {
    Field(&'t Field),
    NameOf(&'t Field),
    Timestamp,
    Sequence,
    Cpu,
    Pid,
    ProcessId,
    TaskName,
    Buffer,
    Flags,
    PreemptCount,
    Message,
    FollowsGap,
}

impl<'t> Origin<'t> {
    pub(super) fn named(name: &str, format: &'t Format) -> Option<Origin<'t>> {
        Some(match name {
            "common_timestamp" => Origin::Timestamp,
            "common_sequence" => Origin::Sequence,
            "common_cpu" => Origin::Cpu,
            "common_pid" => Origin::Pid,
            "common_tgid" => Origin::ProcessId,
            "common_comm" => Origin::TaskName,
            "common_buffer" => Origin::Buffer,
            "common_flags" => Origin::Flags,
            "common_preempt_count" => Origin::PreemptCount,
            "common_message" => Origin::Message,
            "common_follows_gap" => Origin::FollowsGap,
            _ => match format.find_field(name) {
                Some(field) => Origin::Field(field),
                None => Origin::NameOf(
                    format
                        .find_field(name.strip_suffix("_name")?)
                        .filter(|field| format.has_names(field))?,
                ),
            },
        })
    }
}

#[derive(Debug)]
pub(super) enum Fault {
    Missing(&'static str),
    WrongType(String),
    Failed(Error),
    Custom(String),
}

impl de::Error for Fault {
    fn custom<T: fmt::Display>(message: T) -> Fault {
        Fault::Custom(message.to_string())
    }

    fn missing_field(name: &'static str) -> Fault {
        Fault::Missing(name)
    }

    fn invalid_type(found: de::Unexpected<'_>, wanted: &dyn de::Expected) -> Fault {
        Fault::WrongType(format!("{wanted} cannot hold a value such as {found}"))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl std::error::Error for Fault {}

pub(super) struct Cell<'r, 't> {
    pub(super) name: &'static str,
    pub(super) origin: Option<Origin<'t>>,
    pub(super) made: &'r OnceLock<String>,
    pub(super) event: &'r Event<'t>,
    pub(super) payload: &'r [u8],
    pub(super) sequence: u64,
}

impl<'r> Cell<'r, '_> {
    /// `None` if this event has none.
    fn value(&self) -> Option<Value<'r>> {
        let event = self.event;
        let made = |text: String| Value::Text(self.made.get_or_init(|| text).as_bytes());
        Some(match self.origin? {
            Origin::Field(field) => field.try_value(self.payload)?,
            Origin::NameOf(field) => made(event.name_of(field).ok()??),
            Origin::Timestamp => Value::Unsigned(event.timestamp()),
            Origin::Sequence => Value::Unsigned(self.sequence),
            Origin::Cpu => Value::Signed((event.cpu() as i32).into()),
            Origin::ProcessId => Value::Signed(event.process_id()?.into()),
            Origin::Pid => Value::Signed(event.pid().into()),
            Origin::TaskName => Value::Text(event.task_name_bytes()?),
            Origin::Buffer => Value::Text(event.buffer().name().as_bytes()),
            Origin::Flags => Value::Unsigned(event.flags().bits().into()),
            Origin::PreemptCount => Value::Unsigned(event.preempt_count().into()),
            Origin::Message => made(event.message().to_string()),
            Origin::FollowsGap => Value::Unsigned(event.follows_gap().into()),
        })
    }

    /// The value, for a type that is not an `Option`.
    #[inline(never)]
    fn required(&self) -> Result<Value<'r>, Fault> {
        match (self.value(), self.origin) {
            (Some(value), _) => Ok(value),
            (None, Some(Origin::TaskName)) => Ok(Value::Text(UNKNOWN_TASK)),
            // An address without a name is printed as a number.
            (None, Some(Origin::NameOf(field))) => {
                let address = self.event.uint(field).map_err(Fault::Failed)?;
                Ok(Value::Text(
                    self.made.get_or_init(|| format!("{address:#x}")).as_bytes(),
                ))
            }
            (None, Some(Origin::Field(field))) => Err(Fault::Failed(field.missing(self.payload))),
            (None, _) => Err(Fault::Missing(self.name)),
        }
    }

    #[inline(always)]
    fn as_str(&self, bytes: &'r [u8]) -> &'r str {
        str::from_utf8(bytes).unwrap_or_else(|_| self.made.get_or_init(|| lossy(bytes)))
    }

    #[inline(always)]
    fn integer<V: Visitor<'r>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.origin {
            Some(Origin::Field(field)) if field.is_integer() => {
                match field.try_uint(self.payload) {
                    Some(bits) if field.is_signed() => visitor.visit_i64(bits as i64),
                    Some(bits) => visitor.visit_u64(bits),
                    None => Err(Fault::Failed(field.missing(self.payload))),
                }
            }
            Some(Origin::Timestamp) => visitor.visit_u64(self.event.timestamp()),
            Some(Origin::Cpu) => visitor.visit_i32(self.event.cpu() as i32),
            Some(Origin::Pid) => visitor.visit_i32(self.event.pid()),
            _ => de::Deserializer::deserialize_any(self, visitor),
        }
    }
}

macro_rules! integers {
    ($($method:ident)*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'r>>(self, visitor: V) -> Result<V::Value, Fault> {
            self.integer(visitor)
        }
    )*};
}

impl<'r> de::Deserializer<'r> for Cell<'r, '_> {
    type Error = Fault;

    integers!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    integers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);

    #[inline(never)]
    fn deserialize_any<V: Visitor<'r>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.required()? {
            Value::Signed(number) => visitor.visit_i64(number),
            Value::Unsigned(number) => visitor.visit_u64(number),
            Value::Float(number) => visitor.visit_f64(number),
            Value::Text(text) => visitor.visit_borrowed_str(self.as_str(text)),
            Value::Bytes(bytes) => visitor.visit_borrowed_bytes(bytes),
            Value::Array(array) if array.is_signed() => sequence(array.ints(), visitor),
            Value::Array(array) => sequence(array.uints(), visitor),
            Value::TextArray(texts) => sequence(texts.iter().map(lossy), visitor),
            Value::CpuMask(mask) => sequence(mask.iter(), visitor),
        }
    }

    #[inline(always)]
    fn deserialize_str<V: Visitor<'r>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.origin {
            Some(Origin::Field(field)) if field.is_text() => match field.try_text(self.payload) {
                Some(text) => visitor.visit_borrowed_str(self.as_str(text)),
                None => Err(Fault::Failed(field.missing(self.payload))),
            },
            _ => self.deserialize_any(visitor),
        }
    }

    #[inline(always)]
    fn deserialize_string<V: Visitor<'r>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bytes<V: Visitor<'r>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.required()? {
            Value::Text(bytes) | Value::Bytes(bytes) => visitor.visit_borrowed_bytes(bytes),
            Value::Array(array) => visitor.visit_borrowed_bytes(array.bytes()),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_byte_buf<V: Visitor<'r>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_seq<V: Visitor<'r>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.required()?.as_bytes() {
            Some(bytes) => sequence(bytes.iter().copied(), visitor),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_tuple<V: Visitor<'r>>(self, _: usize, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_bool<V: Visitor<'r>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_bool(self.required()?.as_u64() != Some(0))
    }

    #[inline]
    fn deserialize_option<V: Visitor<'r>>(self, visitor: V) -> Result<V::Value, Fault> {
        if self.value().is_some() {
            visitor.visit_some(self)
        } else {
            visitor.visit_none()
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'r>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'r>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let name = self.as_str(self.required()?.as_bytes().unwrap_or_default());
        visitor.visit_enum(name.into_deserializer())
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'r>>
        i128 u128 f32 f64 char unit unit_struct tuple_struct map struct identifier ignored_any
    }
}

/// It is an error if `visitor` leaves elements over.
fn sequence<'r, V: Visitor<'r>>(
    elements: impl Iterator<Item: IntoDeserializer<'r, Fault>>,
    visitor: V,
) -> Result<V::Value, Fault> {
    de::Deserializer::deserialize_any(SeqDeserializer::new(elements), visitor)
}
