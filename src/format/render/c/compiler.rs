//! Gives expressions their C types, folds constants, and builds the nodes that evaluate the rest.

use std::sync::Arc;

use super::syntax::{Expr, Op};
use crate::base::abi::Abi;
use crate::format::description::ctype::IntType;
use crate::format::description::{Description, Field, FieldKind, Storage};
use crate::format::kernel::Kernel;
use crate::format::render::constants;
use crate::format::render::names::NameTable;
use crate::format::render::node::{Link, Node, Record};

/// The most nodes that evaluating one argument may visit. Variables are substituted, so this could
/// double per line.
const MOST_NODES: usize = 4096;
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
    /// How many nodes an evaluation may visit.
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

    fn is_pointer(&self) -> bool {
        matches!(self.kind, Kind::Bytes(..) | Kind::Pointer(_))
    }

    pub(super) fn as_kind(&self, kind: Kind) -> Typed {
        Typed {
            kind,
            ..self.clone()
        }
    }
}

/// A local variable of a statement expression.
#[derive(Clone)]
pub(super) struct Variable<'s> {
    pub(super) name: &'s str,
    /// The expression that was last assigned to it.
    pub(super) value: Typed,
    /// Empty unless it is an array.
    pub(super) elements: Arc<[Typed]>,
}

impl Variable<'_> {
    pub(super) fn is_named_by(&self, expr: &Expr<'_>) -> bool {
        matches!(expr, Expr::Name(name) if *name == self.name)
    }
}

pub(crate) struct Compiler<'c, 's> {
    pub(super) format: &'c Description,
    pub(super) kernel: &'c Kernel,
    pub(super) abi: Abi,
    /// The variables in scope, innermost last.
    pub(super) variables: Vec<Variable<'s>>,
    /// The position of the variable that stands for what a print fmt prints by itself.
    pub(super) output_variable: Option<usize>,
    pub(super) steps: usize,
    /// Whether an address has been computed from that of the kernel's code.
    pub(crate) uses_code_start: bool,
    /// Whether anything has been found in the kernel's BTF.
    pub(crate) uses_btf: bool,
    /// What the file cannot supply.
    pub(crate) reasons: Vec<String>,
    /// The fields that have been read, each time.
    pub(crate) fields_used: Vec<&'c Field>,
    pub(crate) tables: Vec<NameTable>,
}

impl<'c, 's> Compiler<'c, 's> {
    pub(crate) fn new(format: &'c Description, kernel: &'c Kernel) -> Compiler<'c, 's> {
        Compiler {
            format,
            kernel,
            abi: format.abi,
            variables: Vec::new(),
            output_variable: None,
            steps: 0,
            uses_code_start: false,
            uses_btf: false,
            reasons: Vec::new(),
            fields_used: Vec::new(),
            tables: Vec::new(),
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
        if weight > MOST_NODES || depth > 4 * self.kernel.limits.expression_depth {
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
                let left = self.compile(left);
                let right = self.compile(right);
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
        if let Some(variable) = self.variables.iter().rfind(|known| known.name == name) {
            return variable.value.clone();
        }
        if name == "_stext"
            && let Some(start) = self.kernel.symbols().find(name)
        {
            self.uses_code_start = true;
            let address = Typed::constant(start.address(), IntType::long(self.abi, false));
            return address.as_kind(Kind::Pointer(Some(1)));
        }
        let from_btf = || self.kernel.types()?.enumerator(name);
        let value = match name {
            // The function around a print fmt has the output as `p`, and 1 in `ret` by then.
            "true" | "ret" => Some(1),
            "false" | "NULL" | "p" => Some(0),
            _ => from_btf()
                .inspect(|_| self.uses_btf = true)
                .or_else(|| constants::enumerator(name, self.format.system(), self.kernel)),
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
            let base = self.compile(expr);
            let known = match (expr, &path[..]) {
                (Expr::Cast(target, _), [name]) if target.words == ["struct", "drm_rect"] => {
                    self.corner(&base, name)
                }
                (Expr::Name("role"), [name]) => self.page_role_member(&base, name),
                _ => None,
            };
            return known
                .unwrap_or_else(|| self.unknown("follows a pointer into kernel memory".into()));
        }
        // `ent` is the structure of the common fields.
        let dotted = if let ["ent", common] = path[..] {
            format!("common_{common}")
        } else {
            path.join(".")
        };
        if self.format.find(&dotted).is_none() && self.field(path[0]).is_some() {
            let known = self.structure_member(path[0], &path[1..].join("."), wants_address);
            return known
                .unwrap_or_else(|| self.unknown("needs the layout of a kernel structure".into()));
        }
        let Some(field) = self.field(&dotted) else {
            return Typed::leaf(Node::Unknown, Kind::Unknown);
        };
        if wants_address || !field.is_integer() {
            return Typed::leaf(Node::Bytes(Box::new(field.clone())), self.bytes_kind(field));
        }
        let int = IntType::new(field.size().min(8), field.is_signed());
        let pointee = field.type_name().strip_suffix('*').and_then(|base| {
            match base.split_whitespace().collect::<Vec<_>>()[..] {
                ["void"] | ["const", "void"] => Some(CHAR),
                ref words => IntType::named(words, self.abi),
            }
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
        if let Some(array) = self.variables.iter().rfind(|known| known.is_named_by(base))
            && !array.elements.is_empty()
        {
            // A local array has no bytes to read, so its elements become a chain of choices.
            let elements = array.elements.clone();
            let mut chain = Typed::leaf(Node::Unknown, Kind::Unknown);
            for (position, element) in elements.iter().enumerate() {
                let position = Typed::constant(position as u64, IntType::INT);
                let is_chosen = self.binary(Op::Equal, &index, &position);
                chain = self.choose(&is_chosen, element, &chain);
            }
            return chain;
        }
        let base = self.compile(base);
        let element = self.binary(Op::Add, &base, &index);
        self.load(&element)
    }

    pub(super) fn load(&mut self, pointer: &Typed) -> Typed {
        if let (Kind::Bytes(element, _), Node::Offset(base, distance)) =
            (pointer.kind, &*pointer.node)
            && let (Node::Bytes(field), &Node::Constant(distance @ ..0x1_0000)) =
                (&**base, &**distance)
            && field.is_fixed()
        {
            let offset = field.offset().saturating_add(distance as usize);
            return Typed::leaf(Node::Element(offset, element), Kind::Int(element));
        }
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
                let base = self.compile(base);
                let index = self.compile(index);
                return self.binary(Op::Add, &base, &index);
            }
            _ => {}
        }
        let operand = self.compile(operand);
        let zero = Typed::constant(0, IntType::INT);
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

    pub(super) fn binary(&mut self, op: Op, left: &Typed, right: &Typed) -> Typed {
        match (op, left.kind) {
            (Op::LogicalAnd | Op::LogicalOr, _) => self.short_circuit(op, left, right),
            // A pointer into the record is never null.
            (Op::Equal | Op::NotEqual, Kind::Bytes(..) | Kind::Text)
                if right.value() == Some(0) && !left.is_unknown() =>
            {
                Typed::constant((op == Op::NotEqual).into(), IntType::INT)
            }
            (Op::Add, _) if right.is_pointer() && !left.is_pointer() => {
                self.binary(op, right, left)
            }
            (Op::Add, Kind::Bytes(element, _)) => {
                let offset = self.byte_offset(right, element.size.into());
                let node = Node::Offset(left.node.clone(), offset.node.clone());
                self.combine(node, Kind::Bytes(element, None), &[left, &offset])
            }
            (Op::Add | Op::Subtract, Kind::Pointer(Some(size))) if !right.is_pointer() => {
                let address = self.as_address(left);
                let offset = self.byte_offset(right, size);
                self.binary(op, &address, &offset).as_kind(left.kind)
            }
            (Op::Add | Op::Subtract, Kind::Pointer(_)) => self
                .unknown("needs the size of a kernel structure".into())
                .as_kind(left.kind),
            _ => self.arithmetic(op, left, right),
        }
    }

    /// `&&` and `||` become choices, so that the right side is evaluated only if it is needed.
    fn short_circuit(&mut self, op: Op, left: &Typed, right: &Typed) -> Typed {
        let zero = Typed::constant(0, IntType::INT);
        let right = self.binary(Op::NotEqual, right, &zero);
        if op == Op::LogicalAnd {
            self.choose(left, &right, &zero)
        } else {
            self.choose(left, &Typed::constant(1, IntType::INT), &right)
        }
    }

    /// The distance in bytes to the element at `index`.
    fn byte_offset(&mut self, index: &Typed, element_size: u64) -> Typed {
        let long = IntType::long(self.abi, true);
        let index = self.convert(index, long);
        self.binary(Op::Multiply, &index, &Typed::constant(element_size, long))
    }

    /// An operation on two integers.
    fn arithmetic(&mut self, op: Op, left: &Typed, right: &Typed) -> Typed {
        let (int, right_int) = if matches!(op, Op::ShiftLeft | Op::ShiftRight) {
            (self.promoted(left.kind), self.promoted(right.kind))
        } else {
            let common = self.common_type(left.kind, right.kind);
            (common, common)
        };
        let left = self.convert(left, int);
        let right = self.convert(right, right_int);
        let kind = Kind::Int(if op.compares() { IntType::INT } else { int });
        let node = Node::Binary(op, left.node.clone(), right.node.clone(), int);
        self.combine(node, kind, &[&left, &right])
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
        let yes = match yes {
            Some(yes) => arm(yes, true),
            None => condition.clone(),
        };
        let no = arm(no, false);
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
}
