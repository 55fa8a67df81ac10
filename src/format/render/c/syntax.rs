//! The syntax tree.

use crate::format::description::ctype::IntType;
pub(super) use crate::format::render::operator::Op;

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
