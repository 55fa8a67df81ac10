//! C's type conversions: promotions, casts and `sizeof`.

use super::compiler::{CHAR, Compiler, Kind, Typed};
use super::syntax::{Op, Type};
use crate::format::description::ctype::IntType;
use crate::format::render::node::Node;

impl<'s> Compiler<'_, 's> {
    fn int_type(&self, kind: Kind) -> Option<IntType> {
        match kind {
            Kind::Int(int) => Some(int),
            Kind::Bool => Some(CHAR),
            Kind::Pointer(_) | Kind::Unknown => Some(IntType::long(self.abi, false)),
            Kind::Bytes(..) | Kind::Text => None,
        }
    }

    pub(super) fn promoted(&self, kind: Kind) -> IntType {
        self.int_type(kind)
            .filter(|int| int.size >= 4)
            .unwrap_or(IntType::INT)
    }

    /// C's usual arithmetic conversions.
    pub(super) fn common_type(&self, left: Kind, right: Kind) -> IntType {
        let (left, right) = (self.promoted(left), self.promoted(right));
        std::cmp::max_by_key(left, right, |int| (int.size, !int.signed))
    }

    pub(crate) fn convert(&mut self, value: &Typed, int: IntType) -> Typed {
        match self.int_type(value.kind) {
            None => self.unknown("needs the record's address in the kernel".into()),
            Some(from)
                if from == int
                    || int.size == 8
                    || from.size < int.size && (int.signed || !from.signed) =>
            {
                value.as_kind(Kind::Int(int))
            }
            Some(_) => self.combine(
                Node::Convert(value.node.clone(), int),
                Kind::Int(int),
                &[value],
            ),
        }
    }

    /// The kind of a value of this type, leaving out its stars.
    fn base_kind(&mut self, declared: &Type<'s>) -> Kind {
        if let Some(expr) = &declared.type_of {
            let noted = self.fields_used.len();
            let kind = self.compile(expr).kind;
            self.fields_used.truncate(noted);
            return kind;
        }
        let from_btf = || self.kernel.types()?.integer(&declared.words);
        match declared.words[..] {
            ["bool" | "_Bool"] => Kind::Bool,
            ["char"] => Kind::Int(IntType::new(1, self.char_is_signed())),
            _ => IntType::named(&declared.words, self.abi)
                .or_else(|| from_btf().inspect(|_| self.uses_btf = true))
                .map_or(Kind::Unknown, Kind::Int),
        }
    }

    fn char_is_signed(&self) -> bool {
        self.format
            .char_is_signed()
            .unwrap_or(self.kernel.char_is_signed)
    }

    fn base_size(&mut self, declared: &Type<'s>, kind: Kind) -> Option<u64> {
        match kind {
            _ if declared.words == ["void"] => Some(1),
            // A structure without a name only ever holds a static assertion.
            _ if declared.words == ["struct"] => Some(0),
            Kind::Unknown => self
                .kernel
                .types()?
                .size(&declared.words)
                .inspect(|_| self.uses_btf = true),
            Kind::Bytes(_, Some(size)) => Some(size as u64),
            kind => Some(
                self.int_type(kind)
                    .map_or(self.abi.long_size() as u64, |int| int.size.into()),
            ),
        }
    }

    pub(super) fn size_of(&mut self, measured: &Type<'s>) -> Typed {
        let size = if measured.pointers > 0 {
            Some(self.abi.long_size() as u64)
        } else {
            let kind = self.base_kind(measured);
            self.base_size(measured, kind)
        };
        match size {
            Some(size) => Typed::constant(size, IntType::long(self.abi, false)),
            None => self.unknown("needs the size of a kernel structure".into()),
        }
    }

    pub(super) fn cast(&mut self, target: &Type<'s>, value: &Typed) -> Typed {
        let base = self.base_kind(target);
        let kind = match (target.pointers, base, value.kind) {
            (0, ..) if matches!(target.words[..], ["void" | "__auto_type" | "auto"]) => {
                return value.clone();
            }
            (0, Kind::Unknown, _) if target.type_of.is_none() => {
                return self.unknown(format!(
                    "needs the kernel type `{}`",
                    target.words.join(" ")
                ));
            }
            (0, kind, _) => kind,
            (_, _, Kind::Text) => Kind::Text,
            (1, Kind::Int(element), Kind::Bytes(..)) => Kind::Bytes(element, None),
            (1, _, Kind::Bytes(..)) => Kind::Bytes(CHAR, None),
            (_, _, Kind::Bytes(..)) => Kind::Bytes(IntType::long(self.abi, false), None),
            (1, ..) => Kind::Pointer(self.base_size(target, base)),
            _ => Kind::Pointer(Some(self.abi.long_size() as u64)),
        };
        self.coerce(value, kind)
    }

    pub(super) fn coerce(&mut self, value: &Typed, kind: Kind) -> Typed {
        match (kind, value.kind) {
            (Kind::Int(int), _) => self.convert(value, int),
            (Kind::Bool, _) => self
                .binary(Op::NotEqual, value, &Typed::constant(0, IntType::INT))
                .as_kind(kind),
            (Kind::Bytes(..), Kind::Bytes(..)) => value.as_kind(kind),
            (Kind::Pointer(_), Kind::Bytes(..) | Kind::Text)
            | (Kind::Bytes(..) | Kind::Text, _) => value.clone(),
            (Kind::Pointer(_), _) => self
                .convert(value, IntType::long(self.abi, false))
                .as_kind(kind),
            (Kind::Unknown, _) => Typed::leaf(Node::Unknown, kind),
        }
    }
}
