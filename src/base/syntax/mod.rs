//! The syntax of conditions and of SQL. It knows nothing of traces.

mod condition;
mod lexer;
mod operators;
mod sql;

pub(crate) use condition::{Comparison, Condition, Operand};
pub(crate) use lexer::{Token, Tokens, Word};
pub(crate) use operators::{Regex, calculate, glob_matches};
