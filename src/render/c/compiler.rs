//! Gives expressions their C types, folds constants, and builds the nodes that evaluate the rest.

use std::sync::Arc;

use super::syntax::{Expr, Op, Type};
use crate::base::abi::Abi;
use crate::description::ctype::IntType;
use crate::description::{Description, Field, FieldKind, Storage};
use crate::kernel::Kernel;
use crate::render::constants;
use crate::render::names::NameTable;
use crate::render::node::{Link, Node, Record};

/// The most nodes that evaluating one argument may visit. Variables are substituted, so this could double per line.
const HEAVIEST: usize = 4096;
const MOST_STEPS: usize = 200_000;
pub(super) const CHAR: IntType = IntType {
    size: 1,
    signed: false,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Int(IntType),
    Bool,
    /// An address in the kernel, with the size of what it points at.
    Pointer(Option<u64>),
    /// A pointer into the record or a literal, with its element and, for an array, its size.
    Bytes(IntType, Option<usize>),
    /// A string that a helper makes.
    Text,
    /// Of a value that cannot be known.
    Unknown,
}

#[derive(Clone, Debug)]
pub(crate) struct Typed {
    pub(crate) node: Link,
    pub(crate) kind: Kind,
    pub(crate) weight: usize,
    depth: usize,
}

impl Typed {
    pub(crate) fn leaf(node: Node, kind: Kind) -> Typed {
        Typed {
            node: Arc::new(node),
            kind,
            weight: 1,
            depth: 1,
        }
    }

    pub(super) fn constant(value: u64, int: IntType) -> Typed {
        Typed::leaf(Node::Constant(int.wrap(value)), Kind::Int(int))
    }

    pub(crate) fn value(&self) -> Option<u64> {
        if let Node::Constant(value) = *self.node {
            Some(value)
        } else {
            None
        }
    }

    pub(crate) fn is_unknown(&self) -> bool {
        matches!(*self.node, Node::Unknown)
    }

    pub(super) fn as_kind(&self, kind: Kind) -> Typed {
        Typed {
            kind,
            ..self.clone()
        }
    }
}

pub(crate) struct Compiler<'c, 's> {
    pub(super) format: &'c Description,
    kernel: &'c Kernel,
    pub(super) abi: Abi,
    /// Each variable's current value, innermost last. An array has its elements.
    pub(super) variables: Vec<(&'s str, Typed, Arc<[Typed]>)>,
    pub(super) steps: usize,
    /// What the file cannot supply.
    pub(crate) reasons: Vec<String>,
    /// The fields that have been read, each time.
    pub(crate) fields_used: Vec<&'c Field>,
    pub(crate) tables: Vec<NameTable>,
}

impl<'c, 's> Compiler<'c, 's> {
    pub(crate) fn new(format: &'c Description, kernel: &'c Kernel) -> Compiler<'c, 's> {
        let (variables, reasons, fields_used, tables) = Default::default();
        Compiler {
            format,
            kernel,
            abi: format.abi,
            variables,
            steps: 0,
            reasons,
            fields_used,
            tables,
        }
    }

    pub(crate) fn unknown(&mut self, reason: String) -> Typed {
        if self.reasons.len() < 16 && !self.reasons.contains(&reason) {
            self.reasons.push(reason);
        }
        Typed::leaf(Node::Unknown, Kind::Unknown)
    }

    pub(super) fn unsupported(&mut self, what: &str) -> Typed {
        self.unknown(format!("uses {what}, which is not supported"))
    }

    /// Counts work, and tells whether there has been too much.
    pub(super) fn is_exhausted(&mut self, steps: usize) -> bool {
        self.steps += steps;
        self.steps > MOST_STEPS
    }

    /// A node over `parts`. It is unknown if any part is, and folded if all are constant.
    pub(crate) fn combine(&mut self, node: Node, kind: Kind, parts: &[&Typed]) -> Typed {
        if parts.iter().any(|part| part.is_unknown()) {
            return Typed::leaf(Node::Unknown, kind);
        }
        if parts.iter().all(|part| part.value().is_some())
            && let Some(value) = node.int(Record {
                payload: &[],
                abi: self.abi,
            })
        {
            return Typed::leaf(Node::Constant(value), kind);
        }
        self.measured(node, kind, parts)
    }

    fn measured(&mut self, node: Node, kind: Kind, parts: &[&Typed]) -> Typed {
        let weight = 1 + parts.iter().map(|part| part.weight).sum::<usize>();
        let depth = 1 + parts.iter().map(|part| part.depth).max().unwrap_or(0);
        if weight > HEAVIEST || depth > 4 * self.kernel.limits.expression_depth {
            return self.unsupported("an expression of this size");
        }
        Typed {
            node: Arc::new(node),
            kind,
            weight,
            depth,
        }
    }

    pub(crate) fn compile(&mut self, expr: &Expr<'s>) -> Typed {
        if self.is_exhausted(1) {
            return self.unsupported("an expression of this size");
        }
        match expr {
            Expr::Number(value, int) => Typed::constant(*value, *int),
            Expr::Text(text) => Typed::leaf(
                Node::Literal(text[..].into()),
                Kind::Bytes(CHAR, Some(text.len() + 1)),
            ),
            Expr::Name(name) => self.name(name),
            Expr::Member(..) => self.member(expr, false),
            Expr::Index(base, index) => self.index(base, index),
            Expr::Call(name, arguments) => self.call(name, arguments),
            Expr::Unary(op, operand) => self.unary(op, operand),
            Expr::Binary(op, left, right) => {
                let (left, right) = (self.compile(left), self.compile(right));
                self.binary(*op, &left, &right)
            }
            Expr::Choice(condition, yes, no) => self.conditional(condition, yes.as_deref(), no),
            Expr::Assign(op, target, value) => self.assign(*op, target, value),
            Expr::Cast(target, operand) => {
                let operand = self.compile(operand);
                self.cast(target, &operand)
            }
            Expr::SizeOf(measured) => self.size_of(measured),
            Expr::Block(statements) => self.block(statements),
            Expr::Type | Expr::List(_) | Expr::Wrapped(..) => {
                self.unsupported("a type or a list as a value")
            }
        }
    }

    fn name(&mut self, name: &str) -> Typed {
        if let Some((_, value, _)) = self.variables.iter().rfind(|(known, ..)| *known == name) {
            return value.clone();
        }
        let value = match name {
            "true" => Some(1),
            "false" | "NULL" => Some(0),
            _ => self
                .kernel
                .types()
                .and_then(|types| types.enumerator(name))
                .or_else(|| constants::stable_enumerator(name)),
        };
        match value {
            Some(value) if i32::try_from(value).is_ok() => {
                Typed::constant(value as u64, IntType::INT)
            }
            Some(value) => Typed::constant(
                value as u64,
                IntType::new(if u32::try_from(value).is_ok() { 4 } else { 8 }, value < 0),
            ),
            None if name.bytes().any(|byte| byte.is_ascii_uppercase()) => {
                self.unknown(format!("needs the enum value `{name}`"))
            }
            None => self.unknown(format!("needs the kernel variable `{name}`")),
        }
    }

    pub(super) fn field(&mut self, name: &str) -> Option<&'c Field> {
        let field = self.format.find(name);
        match field {
            Some(field) => self.fields_used.push(field),
            None => _ = self.unknown(format!("names the field `{name}`, which the event lacks")),
        }
        field
    }

    fn member(&mut self, mut expr: &Expr<'s>, wants_address: bool) -> Typed {
        let mut path = Vec::new();
        while let Expr::Member(base, name) = expr {
            path.insert(0, *name);
            expr = base;
        }
        if let Expr::Wrapped(member, value) = expr
            && path == [*member]
        {
            return self.compile(value);
        }
        if !matches!(expr, Expr::Name("REC")) {
            self.compile(expr);
            return self.unknown("follows a pointer into kernel memory".into());
        }
        // `ent` is the structure of the common fields.
        let dotted = if let ["ent", common] = path[..] {
            format!("common_{common}")
        } else {
            path.join(".")
        };
        if self.format.find(&dotted).is_none() && self.field(path[0]).is_some() {
            return self.unknown("needs the layout of a kernel structure".into());
        }
        let Some(field) = self.field(&dotted) else {
            return Typed::leaf(Node::Unknown, Kind::Unknown);
        };
        if wants_address || !field.is_integer() {
            return Typed::leaf(Node::Bytes(Box::new(field.clone())), self.bytes_kind(field));
        }
        let int = IntType::new(field.size().min(8), field.is_signed());
        let pointee = field.type_name().strip_suffix('*').and_then(|base| {
            IntType::named(&base.split_whitespace().collect::<Vec<_>>(), self.abi)
        });
        let is_pointer = field.is_pointer() && int == IntType::long(self.abi, false);
        let kind = if is_pointer {
            Kind::Pointer(pointee.map(|int| int.size.into()))
        } else {
            Kind::Int(int)
        };
        Typed::leaf(Node::Field(Box::new(field.clone())), kind)
    }

    fn bytes_kind(&self, field: &Field) -> Kind {
        let element = IntType::new(
            field.element_size(),
            field.is_signed() && field.kind() != FieldKind::Bytes,
        );
        Kind::Bytes(
            element,
            (field.storage == Storage::Fixed).then_some(field.size()),
        )
    }

    fn index(&mut self, base: &Expr<'s>, index: &Expr<'s>) -> Typed {
        let index = self.compile(index);
        let variable = self
            .variables
            .iter()
            .rfind(|(name, ..)| matches!(base, Expr::Name(base) if base == name));
        if let Some(elements) = variable
            .map(|(.., elements)| elements.clone())
            .filter(|elements| !elements.is_empty())
        {
            let beyond = Typed::leaf(Node::Unknown, Kind::Unknown);
            return elements
                .iter()
                .enumerate()
                .fold(beyond, |rest, (position, element)| {
                    let is_chosen = self.binary(
                        Op::Equal,
                        &index,
                        &Typed::constant(position as u64, IntType::INT),
                    );
                    self.choose(&is_chosen, element, &rest)
                });
        }
        let base = self.compile(base);
        let element = self.binary(Op::Add, &base, &index);
        self.load(&element)
    }

    pub(super) fn load(&mut self, pointer: &Typed) -> Typed {
        match pointer.kind {
            Kind::Bytes(element, _) => self.combine(
                Node::Load(pointer.node.clone(), element),
                Kind::Int(element),
                &[pointer],
            ),
            _ if pointer.is_unknown() => pointer.as_kind(Kind::Unknown),
            _ => self.unknown("follows a pointer into kernel memory".into()),
        }
    }

    fn unary(&mut self, op: &str, operand: &Expr<'s>) -> Typed {
        match (op, operand) {
            ("&", Expr::Member(..)) => return self.member(operand, true),
            ("&", Expr::Index(base, index)) => {
                let (base, index) = (self.compile(base), self.compile(index));
                return self.binary(Op::Add, &base, &index);
            }
            _ => {}
        }
        let (operand, zero) = (self.compile(operand), Typed::constant(0, IntType::INT));
        match op {
            "+" => self.binary(Op::Add, &operand, &zero),
            "-" => self.binary(Op::Subtract, &zero, &operand),
            "~" => self.binary(Op::Xor, &operand, &Typed::constant(u64::MAX, IntType::INT)),
            "!" => self.binary(Op::Equal, &operand, &zero),
            "*" => self.load(&operand),
            _ if operand.is_unknown() => operand,
            _ => self.unknown("needs an address in the kernel".into()),
        }
    }

    fn int_type(&self, kind: Kind) -> Option<IntType> {
        match kind {
            Kind::Int(int) => Some(int),
            Kind::Bool => Some(CHAR),
            Kind::Pointer(_) | Kind::Unknown => Some(IntType::long(self.abi, false)),
            Kind::Bytes(..) | Kind::Text => None,
        }
    }

    fn promoted(&self, kind: Kind) -> IntType {
        self.int_type(kind)
            .filter(|int| int.size >= 4)
            .unwrap_or(IntType::INT)
    }

    /// C's usual arithmetic conversions.
    fn common_type(&self, left: Kind, right: Kind) -> IntType {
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

    pub(super) fn binary(&mut self, op: Op, left: &Typed, right: &Typed) -> Typed {
        let (zero, long) = (
            Typed::constant(0, IntType::INT),
            IntType::long(self.abi, true),
        );
        let is_pointer = |value: &Typed| matches!(value.kind, Kind::Bytes(..) | Kind::Pointer(_));
        match (op, left.kind) {
            (Op::LogicalAnd | Op::LogicalOr, _) => {
                let (right, one) = (
                    self.binary(Op::NotEqual, right, &zero),
                    Typed::constant(1, IntType::INT),
                );
                return if op == Op::LogicalAnd {
                    self.choose(left, &right, &zero)
                } else {
                    self.choose(left, &one, &right)
                };
            }
            (Op::Equal | Op::NotEqual, Kind::Bytes(..) | Kind::Text)
                if right.value() == Some(0) && !left.is_unknown() =>
            {
                return Typed::constant((op == Op::NotEqual).into(), IntType::INT);
            }
            (Op::Add, _) if is_pointer(right) && !is_pointer(left) => {
                return self.binary(op, right, left);
            }
            (Op::Add, Kind::Bytes(element, _)) => {
                let index = self.convert(right, long);
                let offset = self.binary(
                    Op::Multiply,
                    &index,
                    &Typed::constant(element.size.into(), long),
                );
                let node = Node::Offset(left.node.clone(), offset.node.clone());
                return self.combine(node, Kind::Bytes(element, None), &[left, &offset]);
            }
            (Op::Add | Op::Subtract, Kind::Pointer(size)) => {
                let Some(size) = size.filter(|_| !is_pointer(right)) else {
                    return self
                        .unknown("needs the size of a kernel structure".into())
                        .as_kind(left.kind);
                };
                let (address, index) = (
                    self.convert(left, IntType::long(self.abi, false)),
                    self.convert(right, long),
                );
                let offset = self.binary(Op::Multiply, &index, &Typed::constant(size, long));
                return self.binary(op, &address, &offset).as_kind(left.kind);
            }
            _ => {}
        }
        let shifts = matches!(op, Op::ShiftLeft | Op::ShiftRight);
        let int = if shifts {
            self.promoted(left.kind)
        } else {
            self.common_type(left.kind, right.kind)
        };
        let (left, right) = (
            self.convert(left, int),
            self.convert(
                right,
                if shifts {
                    self.promoted(right.kind)
                } else {
                    int
                },
            ),
        );
        let kind = Kind::Int(if op.compares() { IntType::INT } else { int });
        self.combine(
            Node::Binary(op, left.node.clone(), right.node.clone(), int),
            kind,
            &[&left, &right],
        )
    }

    fn conditional(
        &mut self,
        condition: &Expr<'s>,
        yes: Option<&Expr<'s>>,
        no: &Expr<'s>,
    ) -> Typed {
        let condition = self.compile(condition);
        // An arm that is never taken gives its type, but needs nothing.
        let mut arm = |expr, is_taken_if: bool| {
            let noted = self.reasons.len();
            let arm = self.compile(expr);
            if condition
                .value()
                .is_some_and(|value| (value != 0) != is_taken_if)
            {
                self.reasons.truncate(noted);
            }
            arm
        };
        let (yes, no) = (
            yes.map_or_else(|| condition.clone(), |yes| arm(yes, true)),
            arm(no, false),
        );
        self.choose(&condition, &yes, &no)
    }

    pub(super) fn choose(&mut self, condition: &Typed, yes: &Typed, no: &Typed) -> Typed {
        let (yes, no) = match (yes.kind, no.kind) {
            (Kind::Unknown, kind) | (kind, Kind::Unknown) => (yes.as_kind(kind), no.as_kind(kind)),
            (Kind::Bytes(element, _), Kind::Bytes(..)) => {
                (yes.as_kind(Kind::Bytes(element, None)), no.clone())
            }
            (Kind::Bytes(..) | Kind::Text, _) | (_, Kind::Bytes(..) | Kind::Text) => {
                (self.text(yes), self.text(no))
            }
            (kind @ Kind::Pointer(_), _) | (_, kind @ Kind::Pointer(_)) => {
                (yes.as_kind(kind), no.as_kind(kind))
            }
            _ => {
                let int = self.common_type(yes.kind, no.kind);
                (self.convert(yes, int), self.convert(no, int))
            }
        };
        match (condition.value(), condition.kind) {
            _ if condition.is_unknown() => Typed::leaf(Node::Unknown, yes.kind),
            (Some(0), _) => no.as_kind(yes.kind),
            (Some(_), _) | (_, Kind::Bytes(..) | Kind::Text) => yes,
            _ => {
                let node = Node::Choice(condition.node.clone(), yes.node.clone(), no.node.clone());
                self.measured(node, yes.kind, &[condition, &yes, &no])
            }
        }
    }

    pub(crate) fn as_address(&mut self, value: &Typed) -> Typed {
        self.convert(value, IntType::long(self.abi, false))
    }

    /// What `%s` makes of a value.
    pub(crate) fn text(&mut self, value: &Typed) -> Typed {
        match value.kind {
            Kind::Bytes(..) | Kind::Text | Kind::Unknown => value.as_kind(Kind::Text),
            _ => self.combine(Node::TextAt(value.node.clone()), Kind::Text, &[value]),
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
                .or_else(from_btf)
                .map_or(Kind::Unknown, Kind::Int),
        }
    }

    fn char_is_signed(&self) -> bool {
        self.format
            .char_is_signed()
            .unwrap_or(self.kernel.char_is_signed)
    }

    fn base_size(&self, declared: &Type<'s>, kind: Kind) -> Option<u64> {
        match kind {
            _ if declared.words == ["void"] => Some(1),
            Kind::Unknown => self.kernel.types()?.size(&declared.words),
            Kind::Bytes(_, Some(size)) => Some(size as u64),
            kind => Some(
                self.int_type(kind)
                    .map_or(self.abi.long_size() as u64, |int| int.size.into()),
            ),
        }
    }

    fn size_of(&mut self, measured: &Type<'s>) -> Typed {
        let kind = if measured.pointers > 0 {
            Kind::Pointer(None)
        } else {
            self.base_kind(measured)
        };
        let size = if measured.pointers > 0 {
            Some(self.abi.long_size() as u64)
        } else {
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
