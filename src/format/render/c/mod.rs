//! The part of C that print fmts are written in.

mod calls;
mod compiler;
mod conversions;
mod kernel_functions;
mod lexer;
mod parser;
mod statements;
mod syntax;

pub(super) use compiler::{Compiler, Kind, Typed};
pub(super) use parser::parse_arguments;
pub(super) use syntax::Expr;
