//! A made-up value, which checks that the type that asks for it can hold all real ones.

use std::ops::RangeInclusive;

use serde::de::value::SeqDeserializer;
use serde::de::{self, IntoDeserializer, Visitor};

use super::cell::{Fault, Origin};
use crate::format::description::FieldKind;

#[derive(Clone)]
enum Shape {
    Missing,
    Integer(RangeInclusive<i128>),
    Float,
    Text,
    Bytes { is_text: bool },
    List(Box<Shape>),
}

#[derive(Clone)]
pub(super) struct TrialCell<'t> {
    name: &'static str,
    type_name: &'t str,
    shape: Shape,
}

fn integer(size: usize, is_signed: bool) -> Shape {
    let count = 1i128 << (8 * size);
    Shape::Integer(if is_signed {
        -count / 2..=count / 2 - 1
    } else {
        0..=count - 1
    })
}

impl<'t> TrialCell<'t> {
    pub(super) fn new(name: &'static str, origin: Option<Origin<'t>>) -> TrialCell<'t> {
        let not_negative = |greatest: i64| Shape::Integer(0..=greatest.into());
        let (type_name, shape) = match origin {
            None => ("", Shape::Missing),
            Some(Origin::Field(field)) => (
                field.type_name(),
                match field.kind() {
                    FieldKind::Signed | FieldKind::Unsigned => {
                        integer(field.size(), field.is_signed())
                    }
                    FieldKind::Float => Shape::Float,
                    FieldKind::Text => Shape::Text,
                    FieldKind::Bytes => Shape::Bytes {
                        is_text: field.is_text(),
                    },
                    FieldKind::Array => {
                        Shape::List(integer(field.element_size(), field.is_signed()).into())
                    }
                    FieldKind::TextArray => Shape::List(Shape::Text.into()),
                    FieldKind::CpuMask => Shape::List(not_negative(i32::MAX.into()).into()),
                },
            ),
            Some(Origin::Timestamp | Origin::Sequence) => ("u64", not_negative(i64::MAX)),
            Some(Origin::Cpu) => ("u32", not_negative(i32::MAX.into())),
            Some(Origin::Pid | Origin::ProcessId) => ("i32", integer(4, true)),
            Some(Origin::Flags | Origin::PreemptCount | Origin::FollowsGap) => {
                ("u8", integer(1, false))
            }
            Some(Origin::NameOf(_) | Origin::TaskName | Origin::Buffer | Origin::Message) => {
                ("text", Shape::Text)
            }
        };
        TrialCell {
            name,
            type_name,
            shape,
        }
    }

    fn require(&self, fits: bool, wanted: &str) -> Result<(), Fault> {
        let TrialCell {
            name, type_name, ..
        } = *self;
        match self.shape {
            Shape::Missing => Err(Fault::Missing(name)),
            _ if fits => Ok(()),
            _ => Err(Fault::WrongType(format!(
                "field `{name}` is `{type_name}`, whose values {wanted} cannot hold"
            ))),
        }
    }

    fn elements<'r, V: Visitor<'r>>(self, count: usize, visitor: V) -> Result<V::Value, Fault> {
        self.require(
            !matches!(self.shape, Shape::Integer(_) | Shape::Float),
            "a sequence",
        )?;
        let shape = match &self.shape {
            Shape::List(element) => (**element).clone(),
            _ => integer(1, false),
        };
        visitor.visit_seq(SeqDeserializer::new(std::iter::repeat_n(
            TrialCell { shape, ..self },
            count,
        )))
    }
}

impl<'r> IntoDeserializer<'r, Fault> for TrialCell<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! integers {
    ($($method:ident $type:ident)*) => {$(
        fn $method<V: Visitor<'r>>(self, visitor: V) -> Result<V::Value, Fault> {
            let holds = |value: &i128| $type::try_from(*value).is_ok();
            let fits = matches!(&self.shape, Shape::Integer(all) if holds(all.start()) && holds(all.end()));
            self.require(fits, concat!("`", stringify!($type), "`"))?;
            visitor.visit_u64(1)
        }
    )*};
}

impl<'r> de::Deserializer<'r> for TrialCell<'_> {
    type Error = Fault;

    integers!(deserialize_i8 i8 deserialize_i16 i16 deserialize_i32 i32 deserialize_i64 i64);
    integers!(deserialize_u8 u8 deserialize_u16 u16 deserialize_u32 u32 deserialize_u64 u64);

    fn deserialize_any<V: Visitor<'r>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.shape {
            Shape::Missing => Err(Fault::Missing(self.name)),
            Shape::Integer(_) => visitor.visit_u64(1),
            Shape::Float => visitor.visit_f64(1.0),
            Shape::Text => visitor.visit_borrowed_str("1"),
            Shape::Bytes { .. } => visitor.visit_borrowed_bytes(b"1"),
            Shape::List(_) => self.elements(1, visitor),
        }
    }

    fn deserialize_str<V: Visitor<'r>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.require(
            matches!(self.shape, Shape::Text | Shape::Bytes { is_text: true }),
            "a string",
        )?;
        visitor.visit_borrowed_str("1")
    }

    fn deserialize_string<V: Visitor<'r>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bytes<V: Visitor<'r>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.require(
            !matches!(self.shape, Shape::Integer(_) | Shape::Float),
            "bytes",
        )?;
        visitor.visit_borrowed_bytes(b"1")
    }

    fn deserialize_byte_buf<V: Visitor<'r>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_seq<V: Visitor<'r>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.elements(1, visitor)
    }

    fn deserialize_tuple<V: Visitor<'r>>(
        self,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.elements(length, visitor)
    }

    fn deserialize_bool<V: Visitor<'r>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.require(matches!(self.shape, Shape::Integer(_)), "`bool`")?;
        visitor.visit_bool(true)
    }

    fn deserialize_option<V: Visitor<'r>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.shape {
            Shape::Missing => visitor.visit_none(),
            _ => visitor.visit_some(self),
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
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.require(matches!(self.shape, Shape::Text), "an enum")?;
        visitor.visit_enum(
            variants
                .first()
                .copied()
                .unwrap_or_default()
                .into_deserializer(),
        )
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'r>>
        i128 u128 f32 f64 char unit unit_struct tuple_struct map struct identifier ignored_any
    }
}
