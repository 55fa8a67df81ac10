//! The syntax of a condition.

use super::lexer::{Token, Tokens, Word};
use crate::{Error, ErrorKind, Result};

const DEEPEST: usize = 64;
const ARITHMETIC: [&str; 10] = ["+", "-", "*", "/", "%", "<<", ">>", "&", "|", "^"];
const RELATIONS: [&str; 11] = ["==", "=", "!=", "<>", "<", "<=", ">", ">=", "~", "=~", "!~"];

#[derive(Clone, Debug)]
pub(crate) enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
    Compare(Comparison),
}

#[derive(Clone, Debug)]
pub(crate) struct Comparison {
    pub(crate) field: Word,
    /// An operator and its right operand, which are applied to the field before it is compared.
    pub(crate) arithmetic: Option<(&'static str, i128)>,
    pub(crate) relation: &'static str,
    pub(crate) value: Literal,
    pub(crate) value_span: std::ops::Range<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Literal {
    Number(i128),
    Quoted(String),
}

impl Condition {
    /// Parses `text` from `start` to its end.
    pub(crate) fn parse(text: &str, start: usize) -> Result<Condition> {
        let mut tokens = Tokens::new(text, start)?;
        let condition = Condition::read(&mut tokens)?;
        tokens.expect_end("`&&`, `||`")?;
        Ok(condition)
    }

    pub(crate) fn read(tokens: &mut Tokens<'_>) -> Result<Condition> {
        any(tokens, 0)
    }

    /// Reads one of the parts between `&&`.
    pub(crate) fn read_term(tokens: &mut Tokens<'_>) -> Result<Condition> {
        term(tokens, 0)
    }

    pub(crate) fn fields_mut(&mut self) -> Vec<&mut Word> {
        match self {
            Condition::All(parts) | Condition::Any(parts) => {
                parts.iter_mut().flat_map(Condition::fields_mut).collect()
            }
            Condition::Not(inner) => inner.fields_mut(),
            Condition::Compare(comparison) => vec![&mut comparison.field],
        }
    }

    /// The same condition for a live kernel.
    pub(crate) fn for_kernel(&self) -> Result<String> {
        let joined = |parts: &[Condition], joint| {
            let parts = parts
                .iter()
                .map(Condition::for_kernel)
                .collect::<Result<Vec<_>>>()?;
            Ok(if parts.len() == 1 {
                parts.concat()
            } else {
                format!("({})", parts.join(joint))
            })
        };
        match self {
            Condition::All(parts) => joined(parts, " && "),
            Condition::Any(parts) => joined(parts, " || "),
            Condition::Not(inner) => Ok(format!("!({})", inner.for_kernel()?)),
            Condition::Compare(comparison) => comparison.for_kernel(),
        }
    }
}

impl Comparison {
    fn for_kernel(&self) -> Result<String> {
        let field = &self.field.text;
        let relation = self.relation;
        match (self.arithmetic, relation, &self.value) {
            (Some(("&", mask)), "!=", Literal::Number(0)) => Ok(format!("{field} & {mask}")),
            (Some(_), ..) | (_, "=~" | "!~", _) => Err(Error::new(
                ErrorKind::Invalid,
                format!(
                    "the test of `{field}` needs arithmetic or a regular expression, which kernels lack"
                ),
            )),
            (None, _, Literal::Number(number)) => Ok(format!("{field} {relation} {number}")),
            (None, _, Literal::Quoted(text)) if text.contains('"') => {
                Ok(format!("{field} {relation} '{text}'"))
            }
            (None, _, Literal::Quoted(text)) => Ok(format!("{field} {relation} \"{text}\"")),
        }
    }
}

/// Reads one or more parts with one of `joints` between them.
fn chain(
    tokens: &mut Tokens<'_>,
    joints: &[&str],
    join: fn(Vec<Condition>) -> Condition,
    part: impl Fn(&mut Tokens<'_>) -> Result<Condition>,
) -> Result<Condition> {
    let mut parts = vec![part(tokens)?];
    while tokens.accept(joints)? {
        parts.push(part(tokens)?);
    }
    Ok(if parts.len() == 1 {
        parts.remove(0)
    } else {
        join(parts)
    })
}

/// Reads alternatives joined by `||`, each of which is terms joined by `&&`.
fn any(tokens: &mut Tokens<'_>, depth: usize) -> Result<Condition> {
    let all = |tokens: &mut Tokens<'_>| {
        chain(tokens, &["&&", "and"], Condition::All, |tokens| {
            term(tokens, depth)
        })
    };
    chain(tokens, &["||", "or"], Condition::Any, all)
}

/// Reads a negation, a condition in brackets, or a comparison.
fn term(tokens: &mut Tokens<'_>, depth: usize) -> Result<Condition> {
    if depth > DEEPEST {
        return Err(Error::new(
            ErrorKind::Invalid,
            format!("this nests deeper than {DEEPEST}"),
        )
        .pointing(tokens.text, tokens.span.clone()));
    }
    if tokens.accept(&["!", "not"])? {
        return Ok(Condition::Not(Box::new(term(tokens, depth + 1)?)));
    }
    if tokens.accept(&["("])? {
        let inner = any(tokens, depth + 1)?;
        tokens.expect(&[")"])?;
        return Ok(inner);
    }
    Ok(Condition::Compare(comparison(tokens)?))
}

/// Consumes and returns the next token if it is one of `marks`.
fn mark_among(tokens: &mut Tokens<'_>, marks: &[&str]) -> Result<Option<&'static str>> {
    match tokens.next {
        Token::Mark(mark) if marks.contains(&mark) => {
            tokens.advance()?;
            Ok(Some(mark))
        }
        _ => Ok(None),
    }
}

/// Reads `FIELD [OPERATOR NUMBER] RELATION VALUE`. After arithmetic, the relation and the value may
/// be left out: `flags & 4` means `flags & 4 != 0`.
fn comparison(tokens: &mut Tokens<'_>) -> Result<Comparison> {
    let field = tokens.word("a field")?;
    let arithmetic = match mark_among(tokens, &ARITHMETIC)? {
        Some(op) => Some((op, number(tokens)?)),
        None => None,
    };
    let relation = mark_among(tokens, &RELATIONS)?;
    let value_span = tokens.span.clone();
    let value = match (relation, tokens.next.clone()) {
        (None, _) if arithmetic.is_none() => {
            return Err(tokens.unexpected("a comparison such as `==`, `<`, `&` or `~`"));
        }
        (None, _) => Literal::Number(0),
        (_, Token::Quoted(text)) => {
            tokens.advance()?;
            Literal::Quoted(text)
        }
        _ => Literal::Number(number(tokens)?),
    };
    let relation = match relation {
        Some("=") => "==",
        Some("<>") | None => "!=",
        Some(other) => other,
    };
    Ok(Comparison {
        field,
        arithmetic,
        relation,
        value,
        value_span,
    })
}

fn number(tokens: &mut Tokens<'_>) -> Result<i128> {
    let sign = if tokens.accept(&["-"])? { -1 } else { 1 };
    let Token::Number(magnitude) = tokens.next else {
        return Err(tokens.unexpected("a number, or text in quotes"));
    };
    tokens.advance()?;
    Ok(sign * i128::from(magnitude))
}
