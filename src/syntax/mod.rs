//! The syntax of conditions and of SQL. It knows nothing of traces.

mod condition;
mod lexer;

pub(crate) use condition::{Comparison, Condition, Literal};
pub(crate) use lexer::{Token, Tokens, Word};
