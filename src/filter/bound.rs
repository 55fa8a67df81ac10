//! A condition, bound to the fields of one format.

use std::cmp::Ordering;

use super::condition::{Comparison, Condition, Literal};
use super::pattern::{Regex, glob_matches};
use crate::base::abi::extend;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::strings::suggestion;
use crate::batch::EventView;
use crate::description::{Field, FieldKind};
use crate::format::Format;
use crate::kernel::Kernel;

#[derive(Clone, Debug)]
pub(crate) enum Test {
    Always(bool),
    All(Vec<Test>),
    Any(Vec<Test>),
    Not(Box<Test>),
    /// `accepts` has an answer for less, equal and greater.
    Number {
        subject: Subject,
        arithmetic: Option<(u8, i128)>,
        accepts: [bool; 3],
        value: i128,
    },
    Text {
        subject: Subject,
        matcher: Matcher,
        wanted: bool,
    },
}

#[derive(Clone, Debug)]
pub(crate) enum Subject {
    Field(Field),
    Cpu,
    Comm,
}

#[derive(Clone, Debug)]
pub(crate) enum Matcher {
    Exact(String),
    Glob(String),
    Regex(Regex),
}

impl Test {
    /// One test for each format. A comparison is false for a format that it does not fit, and must fit some.
    pub(crate) fn compile(
        condition: &Condition,
        formats: &[&Format],
        text: &str,
    ) -> Result<Vec<Test>> {
        let joined = |parts: &[Condition], join: fn(Vec<Test>) -> Test| {
            let mut by_format = vec![Vec::new(); formats.len()];
            for part in parts {
                by_format
                    .iter_mut()
                    .zip(Test::compile(part, formats, text)?)
                    .for_each(|(tests, test)| tests.push(test));
            }
            Ok(by_format.into_iter().map(join).collect())
        };
        match condition {
            Condition::All(parts) => joined(parts, Test::All),
            Condition::Any(parts) => joined(parts, Test::Any),
            Condition::Not(inner) => Ok(Test::compile(inner, formats, text)?
                .into_iter()
                .map(Box::new)
                .map(Test::Not)
                .collect()),
            Condition::Compare(comparison) => compile_comparison(comparison, formats, text),
        }
    }

    pub(crate) fn passes(&self, event: &EventView<'_>) -> bool {
        match self {
            Test::Always(answer) => *answer,
            Test::All(tests) => tests.iter().all(|test| test.passes(event)),
            Test::Any(tests) => tests.iter().any(|test| test.passes(event)),
            Test::Not(test) => !test.passes(event),
            Test::Number {
                subject,
                arithmetic,
                accepts,
                value,
            } => {
                let number = subject.number(event).and_then(|number| {
                    arithmetic.map_or(Some(number), |(op, by)| calculate(number, op, by))
                });
                number.is_some_and(|number| accepts[(number.cmp(value) as i8 + 1) as usize])
            }
            Test::Text {
                subject,
                matcher,
                wanted,
            } => subject.with_text(event, |text| matcher.matches(text)) == Some(*wanted),
        }
    }
}

/// `op` is an operator's first character.
fn calculate(left: i128, op: u8, right: i128) -> Option<i128> {
    let shift = || u32::try_from(right).ok().filter(|&shift| shift < 64);
    Some(match op {
        b'&' => left & right,
        b'|' => left | right,
        b'^' => left ^ right,
        b'+' => left + right,
        b'-' => left - right,
        b'*' => left.checked_mul(right)?,
        b'/' => left.checked_div(right)?,
        b'%' => left.checked_rem(right)?,
        b'<' => left << shift()?,
        _ => left >> shift()?,
    })
}

impl Subject {
    fn named(name: &str, format: &Format) -> Option<Subject> {
        format
            .find(name)
            .cloned()
            .map(Subject::Field)
            .or(match name {
                "CPU" | "cpu" | "common_cpu" => Some(Subject::Cpu),
                "COMM" | "comm" | "common_comm" => Some(Subject::Comm),
                _ => None,
            })
    }

    #[inline]
    fn number(&self, event: &EventView<'_>) -> Option<i128> {
        match self {
            Subject::Field(field) => field.bits(event.payload).map(|bits| widen(bits, field)),
            _ => Some(event.cpu.into()),
        }
    }

    /// An address stands for its symbol.
    fn with_text(&self, event: &EventView<'_>, test: impl Fn(&[u8]) -> bool) -> Option<bool> {
        Some(match self {
            Subject::Field(field) if field.is_integer() => {
                let (address, kernel) = (field.bits(event.payload)?, event.kernel);
                let symbol = || {
                    kernel
                        .symbols()
                        .resolve(address)
                        .map(|symbol| symbol.name_bytes())
                };
                let text = kernel
                    .printk_string(address)
                    .filter(|_| field.type_name().contains("char"))
                    .or_else(symbol);
                text.map_or_else(|| test(format!("{address:#x}").as_bytes()), &test)
            }
            Subject::Field(field) => test(field.text(event.payload)?),
            _ if !event.own_task_name.is_empty() => test(event.own_task_name),
            _ => test(
                event
                    .kernel
                    .task_name(event.pid)
                    .unwrap_or(Kernel::UNKNOWN_TASK),
            ),
        })
    }
}

#[inline]
fn widen(bits: u64, field: &Field) -> i128 {
    if field.is_signed() {
        (bits as i64).into()
    } else {
        bits.into()
    }
}

impl Matcher {
    fn matches(&self, text: &[u8]) -> bool {
        match self {
            Matcher::Exact(wanted) => text == wanted.as_bytes(),
            // As in the kernel, a leading `!` negates a glob.
            Matcher::Glob(glob) => match glob.strip_prefix('!') {
                Some(glob) => !glob_matches(glob.as_bytes(), text),
                None => glob_matches(glob.as_bytes(), text),
            },
            Matcher::Regex(regex) => regex.matches(text),
        }
    }
}

fn compile_comparison(
    comparison: &Comparison,
    formats: &[&Format],
    text: &str,
) -> Result<Vec<Test>> {
    let (name, at_value) = (&comparison.field.text, |error: Error| {
        error.pointing(text, comparison.value_span.clone())
    });
    let literal = match &comparison.value {
        Literal::Number(_) => text[comparison.value_span.clone()].to_owned(),
        Literal::Quoted(text) => text.clone(),
    };
    let matcher = match comparison.relation {
        "==" | "!=" => Some(Matcher::Exact(literal)),
        "~" => Some(Matcher::Glob(literal)),
        "=~" | "!~" => Some(Matcher::Regex(
            Regex::new(&literal, false).map_err(at_value)?,
        )),
        _ => None,
    };
    let bound: Vec<_> = formats
        .iter()
        .map(|format| {
            Some(bind(
                comparison,
                Subject::named(name, format)?,
                matcher.as_ref(),
            ))
        })
        .collect();
    if bound.iter().flatten().any(Result::is_ok) {
        return Ok(bound
            .into_iter()
            .map(|test| test.and_then(Result::ok).unwrap_or(Test::Always(false)))
            .collect());
    }
    let error = match (bound.into_iter().flatten().find_map(Result::err), formats) {
        (Some(cause), _) => {
            return Err(at_value(Error::new(
                ErrorKind::WrongType,
                format!("`{name}` {cause}"),
            )));
        }
        (None, [only]) => only.description.missing_field(name),
        (None, _) => {
            let hint = suggestion(
                name,
                formats
                    .iter()
                    .flat_map(|format| format.description.field_names()),
            );
            Error::new(
                ErrorKind::NotFound,
                format!("none of these events has a field `{name}`{hint}"),
            )
        }
    };
    Err(error.pointing(text, comparison.field.span.clone()))
}

fn bind(
    comparison: &Comparison,
    subject: Subject,
    matcher: Option<&Matcher>,
) -> Result<Test, &'static str> {
    let Comparison {
        arithmetic,
        relation,
        value,
        ..
    } = comparison;
    let (is_number, is_text, is_address) = match &subject {
        Subject::Field(field) => (
            field.is_integer(),
            field.kind() == FieldKind::Text,
            field.size() == field.abi.long_size() && !field.is_signed(),
        ),
        other => (
            matches!(other, Subject::Cpu),
            matches!(other, Subject::Comm),
            false,
        ),
    };
    match (value, matcher) {
        (&Literal::Number(mut value), _) if is_number && !relation.contains('~') => {
            // A literal that fits the field's width takes its sign too, so -1 and 0xffffffff are the same for an int.
            if let (Subject::Field(field), None) = (&subject, arithmetic) {
                let fits = (-1 << (8 * field.size().clamp(1, 8) - 1)
                    ..1 << (8 * field.size().min(8)))
                    .contains(&value);
                let size = if fits { field.size().clamp(1, 8) } else { 8 };
                value = if fits || field.is_signed() && value > 0 {
                    widen(extend(value as u64, size, field.is_signed()), field)
                } else {
                    value
                };
            }
            let accepts =
                [Ordering::Less, Ordering::Equal, Ordering::Greater].map(|order| match order {
                    Ordering::Less => matches!(*relation, "<" | "<=" | "!="),
                    Ordering::Equal => matches!(*relation, "==" | "<=" | ">="),
                    Ordering::Greater => matches!(*relation, ">" | ">=" | "!="),
                });
            Ok(Test::Number {
                subject,
                arithmetic: arithmetic.map(|(op, by)| (op.as_bytes()[0], by)),
                accepts,
                value,
            })
        }
        (_, Some(matcher))
            if arithmetic.is_none()
                && (is_text && !matches!(value, Literal::Number(_))
                    || is_number && is_address && matches!(value, Literal::Quoted(_))) =>
        {
            Ok(Test::Text {
                subject,
                matcher: matcher.clone(),
                wanted: !relation.starts_with('!'),
            })
        }
        _ if is_text => {
            Err("is text: compare it by `==`, `!=`, `~`, `=~` or `!~` with text in quotes")
        }
        _ if is_number => Err("is a number, and must be compared with one"),
        _ => Err("is neither a number nor text, so it cannot be compared"),
    }
}
