//! The syntax of a condition.

use std::ops::RangeInclusive;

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
    pub(crate) arithmetic: Option<(&'static str, Operand)>,
    pub(crate) relation: &'static str,
    pub(crate) value: Operand,
    pub(crate) value_span: std::ops::Range<usize>,
}

#[derive(Clone, Debug)]
pub(crate) enum Operand {
    Number(i128),
    Quoted(String),
    Field(Word),
    /// The name after `FIELD.function ==`.
    Function(String),
    Cpus(Vec<RangeInclusive<u32>>),
}

impl Condition {
    /// Parses `text` from `start` to its end.
    pub(crate) fn parse(text: &str, start: usize) -> Result<Condition> {
        Condition::read_all(Tokens::new(text, start)?)
    }

    /// The same, but a number may have a fraction or a unit. It then comes as text.
    pub(crate) fn parse_with_units(text: &str) -> Result<Condition> {
        Condition::read_all(Tokens {
            takes_units: true,
            ..Tokens::new(text, 0)?
        })
    }

    fn read_all(mut tokens: Tokens<'_>) -> Result<Condition> {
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
            Condition::Compare(comparison) => {
                let mut words = vec![&mut comparison.field];
                let right = comparison.arithmetic.iter_mut().map(|(_, operand)| operand);
                for operand in right.chain([&mut comparison.value]) {
                    if let Operand::Field(word) = operand {
                        words.push(word);
                    }
                }
                words
            }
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
        match (&self.arithmetic, relation, &self.value) {
            (Some(("&", Operand::Number(mask))), "!=", Operand::Number(0)) => {
                Ok(format!("{field} & {mask}"))
            }
            (Some(_), ..) | (_, "=~" | "!~", _) | (.., Operand::Field(_)) => Err(Error::new(
                ErrorKind::Invalid,
                format!(
                    "the test of `{field}` needs arithmetic, a second field or a regular expression, which kernels lack"
                ),
            )),
            (None, _, Operand::Number(number)) => Ok(format!("{field} {relation} {number}")),
            (None, _, Operand::Quoted(text)) if text.contains('"') => {
                Ok(format!("{field} {relation} '{text}'"))
            }
            (None, _, Operand::Quoted(text)) => Ok(format!("{field} {relation} \"{text}\"")),
            (None, _, Operand::Function(name)) => Ok(format!("{field}.function {relation} {name}")),
            (None, _, Operand::Cpus(ranges)) => {
                let list: Vec<_> = ranges
                    .iter()
                    .map(|range| format!("{}-{}", range.start(), range.end()))
                    .collect();
                Ok(format!("{field} {relation} CPUS{{{}}}", list.join(",")))
            }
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

/// Reads `FIELD [OPERATOR OPERAND] RELATION OPERAND`. After arithmetic, the rest may be left out:
/// `flags & 4` means `flags & 4 != 0`.
fn comparison(tokens: &mut Tokens<'_>) -> Result<Comparison> {
    let field = tokens.word("a field")?;
    if field.text.ends_with(".function") {
        return function_comparison(field, tokens);
    }
    let mut arithmetic = None;
    if let Some(op) = mark_among(tokens, &ARITHMETIC)? {
        let value_span = tokens.span.clone();
        match operand(tokens)? {
            value @ Operand::Cpus(_) if op == "&" => {
                return Ok(Comparison {
                    field,
                    arithmetic,
                    relation: op,
                    value,
                    value_span,
                });
            }
            right => arithmetic = Some((op, right)),
        }
    }
    let relation = mark_among(tokens, &RELATIONS)?;
    let value_span = tokens.span.clone();
    let value = match relation {
        None if arithmetic.is_none() => {
            return Err(tokens.unexpected("a comparison such as `==`, `<`, `&` or `~`"));
        }
        None => Operand::Number(0),
        Some(_) => operand(tokens)?,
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

/// Reads what follows `FIELD.function`.
fn function_comparison(mut field: Word, tokens: &mut Tokens<'_>) -> Result<Comparison> {
    field.text.truncate(field.text.len() - ".function".len());
    field.span.end -= ".function".len();
    let relation =
        mark_among(tokens, &["==", "!="])?.ok_or_else(|| tokens.unexpected("`==` or `!=`"))?;
    let value_span = tokens.span.clone();
    let name = match &tokens.next {
        Token::Name(name) | Token::Quoted(name) => name.clone(),
        Token::Number(address) => format!("{address:#x}"),
        _ => return Err(tokens.unexpected("a function")),
    };
    tokens.advance()?;
    Ok(Comparison {
        field,
        arithmetic: None,
        relation,
        value: Operand::Function(name),
        value_span,
    })
}

fn operand(tokens: &mut Tokens<'_>) -> Result<Operand> {
    let operand = match &tokens.next {
        Token::Name(_) => return Ok(Operand::Field(tokens.word("a field")?)),
        Token::Quoted(text) => Operand::Quoted(text.clone()),
        Token::Cpus(ranges) => Operand::Cpus(ranges.clone()),
        Token::Mark("-") if tokens.takes_units => {
            tokens.advance()?;
            match &tokens.next {
                Token::Quoted(text) => Operand::Quoted(format!("-{text}")),
                _ => return Ok(Operand::Number(-number(tokens)?)),
            }
        }
        _ => return Ok(Operand::Number(number(tokens)?)),
    };
    tokens.advance()?;
    Ok(operand)
}

fn number(tokens: &mut Tokens<'_>) -> Result<i128> {
    let sign = if tokens.accept(&["-"])? { -1 } else { 1 };
    let Token::Number(magnitude) = tokens.next else {
        return Err(tokens.unexpected("a number, a field, or text in quotes"));
    };
    // In SQL a comma also parts conditions, but none of those starts with a digit.
    let after_comma = tokens.text[tokens.span.end..].strip_prefix(',');
    let is_device = after_comma.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    tokens.advance()?;
    if sign == 1 && is_device {
        tokens.advance()?;
        return device(magnitude, tokens);
    }
    Ok(sign * i128::from(magnitude))
}

/// Reads the rest of a device such as `253,0`, which the kernel keeps in 12 and 20 bits.
fn device(major: u64, tokens: &mut Tokens<'_>) -> Result<i128> {
    match tokens.next {
        Token::Number(minor) if major < 1 << 12 && minor < 1 << 20 => {
            tokens.advance()?;
            Ok((major << 20 | minor).into())
        }
        _ => Err(tokens.unexpected("a device such as `253,0`")),
    }
}
