//! The syntax tree.

use crate::format::ctype::IntType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    ShiftLeft,
    ShiftRight,
    And,
    Or,
    Xor,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    LogicalAnd,
    LogicalOr,
}

impl Op {
    /// With its precedence; higher binds tighter.
    pub(super) fn spelled(mark: &str) -> Option<(Op, u8)> {
        Some(match mark {
            "||" => (Op::LogicalOr, 1),
            "&&" => (Op::LogicalAnd, 2),
            "|" => (Op::Or, 3),
            "^" => (Op::Xor, 4),
            "&" => (Op::And, 5),
            "==" => (Op::Equal, 6),
            "!=" => (Op::NotEqual, 6),
            "<" => (Op::Less, 7),
            "<=" => (Op::LessOrEqual, 7),
            ">" => (Op::Greater, 7),
            ">=" => (Op::GreaterOrEqual, 7),
            "<<" => (Op::ShiftLeft, 8),
            ">>" => (Op::ShiftRight, 8),
            "+" => (Op::Add, 9),
            "-" => (Op::Subtract, 9),
            "*" => (Op::Multiply, 10),
            "/" => (Op::Divide, 10),
            "%" => (Op::Remainder, 10),
            _ => return None,
        })
    }

    pub(super) fn compares(self) -> bool {
        matches!(
            self,
            Op::Equal
                | Op::NotEqual
                | Op::Less
                | Op::LessOrEqual
                | Op::Greater
                | Op::GreaterOrEqual
        )
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Expr<'s> {
    Number(u64, IntType),
    Text(Vec<u8>),
    Name(&'s str),
    /// `.` and `->` alike.
    Member(Box<Expr<'s>>, &'s str),
    Index(Box<Expr<'s>>, Box<Expr<'s>>),
    Call(&'s str, Vec<Expr<'s>>),
    Unary(&'static str, Box<Expr<'s>>),
    Binary(Op, Box<Expr<'s>>, Box<Expr<'s>>),
    /// The middle is missing in `a ?: b`.
    Choice(Box<Expr<'s>>, Option<Box<Expr<'s>>>, Box<Expr<'s>>),
    Assign(Option<Op>, Box<Expr<'s>>, Box<Expr<'s>>),
    Cast(Type<'s>, Box<Expr<'s>>),
    /// `(type) { .member = value }`, as old kernels make a `ktime_t`.
    Wrapped(&'s str, Box<Expr<'s>>),
    SizeOf(Type<'s>),
    /// A type as the argument of a builtin.
    Type,
    List(Vec<Expr<'s>>),
    Block(Vec<Statement<'s>>),
}

#[derive(Clone, Debug)]
pub(crate) struct Type<'s> {
    /// Without qualifiers.
    pub(super) words: Vec<&'s str>,
    pub(super) type_of: Option<Box<Expr<'s>>>,
    pub(super) pointers: usize,
}

#[derive(Clone, Debug)]
pub(crate) enum Statement<'s> {
    Expr(Expr<'s>),
    Declare(Type<'s>, &'s str, Option<Expr<'s>>),
    Group(Vec<Statement<'s>>),
    If(Expr<'s>, Vec<Statement<'s>>, Vec<Statement<'s>>),
    Switch(Expr<'s>, Vec<Statement<'s>>),
    /// `None` is `default`.
    Case(Option<Expr<'s>>),
    Break,
}
