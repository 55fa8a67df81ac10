//! A condition, bound to the fields of one format.

use super::pattern::{Regex, glob_matches};
use crate::base::abi::extend;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::strings::UNKNOWN_TASK;
use crate::base::strings::suggestion;
use crate::batch::EventView;
use crate::description::Field;
use crate::description::ctype::IntType;
use crate::format::Format;
use crate::render::Naming;
use crate::syntax::{Comparison, Condition, Literal};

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
    /// A number whose declared type is narrower than the room that it has.
    Narrowed(Field, IntType),
    /// The name of a field's value.
    Name(Field, Naming),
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
    /// One test for each format. A comparison is false for a format that it does not fit, and must
    /// fit some.
    pub(crate) fn compile(
        condition: &Condition,
        formats: &[&Format],
        text: &str,
    ) -> Result<Vec<Test>> {
        let joined = |parts: &[Condition], join: fn(Vec<Test>) -> Test| {
            let mut by_format = vec![Vec::new(); formats.len()];
            for part in parts {
                let compiled = Test::compile(part, formats, text)?;
                for (tests, test) in by_format.iter_mut().zip(compiled) {
                    tests.push(test);
                }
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

    /// A test that passes what either of the two passes.
    pub(super) fn or(self, other: Test) -> Test {
        match (self, other) {
            (Test::Always(true), _) | (_, Test::Always(true)) => Test::Always(true),
            (Test::Any(mut tests), other) => {
                tests.push(other);
                Test::Any(tests)
            }
            (first, other) => Test::Any(vec![first, other]),
        }
    }

    /// Whether it looks at the name of the running task.
    pub(crate) fn needs_task_names(&self) -> bool {
        match self {
            Test::All(tests) | Test::Any(tests) => tests.iter().any(Test::needs_task_names),
            Test::Not(test) => test.needs_task_names(),
            Test::Text { subject, .. } => matches!(subject, Subject::Comm),
            Test::Always(_) | Test::Number { .. } => false,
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

/// Applies the operator whose first character is `op`. Returns `None` if there is no result, as for
/// a division by zero.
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
    /// A field of the format hides the built-in subject of the same name.
    fn named(name: &str, format: &Format) -> Option<Subject> {
        if let Some(field) = format.find_field(name) {
            return Some(Subject::Field(field.clone()));
        }
        if let Some(field) = name
            .strip_suffix("_name")
            .and_then(|name| format.find_field(name))
        {
            return Subject::name_of(field, format);
        }
        match name {
            "CPU" | "cpu" | "common_cpu" => Some(Subject::Cpu),
            "COMM" | "comm" | "common_comm" => Some(Subject::Comm),
            _ => None,
        }
    }

    fn name_of(field: &Field, format: &Format) -> Option<Subject> {
        Some(Subject::Name(
            field.clone(),
            format.renderer().naming(field)?.clone(),
        ))
    }

    fn is_number(&self) -> bool {
        match self {
            Subject::Field(field) => field.is_integer(),
            Subject::Narrowed(..) | Subject::Cpu => true,
            Subject::Name(..) | Subject::Comm => false,
        }
    }

    fn is_text(&self) -> bool {
        match self {
            Subject::Field(field) => field.is_text(),
            Subject::Narrowed(..) | Subject::Cpu => false,
            Subject::Name(..) | Subject::Comm => true,
        }
    }

    /// Whether it is an unsigned long, which may hold an address.
    fn may_be_address(&self) -> bool {
        let Subject::Field(field) = self else {
            return false;
        };
        field.is_integer() && field.size() == field.abi.long_size() && !field.is_signed()
    }

    #[inline]
    fn number(&self, event: &EventView<'_>) -> Option<i128> {
        match self {
            Subject::Field(field) => field
                .try_uint(event.payload)
                .map(|bits| widen(bits, field.is_signed())),
            Subject::Narrowed(field, int) => field
                .try_uint(event.payload)
                .map(|bits| widen(int.wrap(bits), int.signed)),
            _ => Some(event.cpu.into()),
        }
    }

    /// Applies `test` to the subject's text. An address stands for its string or its symbol.
    fn with_text(&self, event: &EventView<'_>, test: impl Fn(&[u8]) -> bool) -> Option<bool> {
        Some(match self {
            Subject::Field(field) if field.is_integer() => {
                let address = field.try_uint(event.payload)?;
                let kernel = event.kernel;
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
                match text {
                    Some(text) => test(text),
                    None => test(format!("{address:#x}").as_bytes()),
                }
            }
            Subject::Name(field, naming) => {
                let mut name = Vec::new();
                naming.write(field, event.payload, event.kernel, &mut name)?;
                test(&name)
            }
            Subject::Field(field) => test(field.try_text(event.payload)?),
            _ if !event.own_task_name.is_empty() => test(event.own_task_name),
            _ => test(event.kernel.task_name(event.pid).unwrap_or(UNKNOWN_TASK)),
        })
    }
}

#[inline]
fn widen(bits: u64, is_signed: bool) -> i128 {
    if is_signed {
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
    let name = &comparison.field.text;
    let at_value = |error: Error| error.pointing(text, comparison.value_span.clone());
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

    let mut tests = Vec::with_capacity(formats.len());
    let mut fits_any = false;
    let mut first_mismatch = None;
    for format in formats {
        let mut test = Test::Always(false);
        if let Some(mut subject) = Subject::named(name, format) {
            // An address has a way of its own to be text.
            if let (Subject::Field(field), Literal::Quoted(_)) = (&subject, &comparison.value)
                && let Some(named @ Subject::Name(_, Naming::Table(_))) =
                    Subject::name_of(field, format)
            {
                subject = named;
            }
            match bind(comparison, subject, matcher.as_ref()) {
                Ok(bound) => {
                    test = bound;
                    fits_any = true;
                }
                Err(mismatch) => first_mismatch = first_mismatch.or(Some(mismatch)),
            }
        }
        tests.push(test);
    }
    if fits_any {
        return Ok(tests);
    }
    if let Some(mismatch) = first_mismatch {
        let message = format!("`{name}` {mismatch}");
        return Err(at_value(Error::new(ErrorKind::WrongType, message)));
    }
    Err(missing_field(name, formats).pointing(text, comparison.field.span.clone()))
}

fn missing_field(name: &str, formats: &[&Format]) -> Error {
    if let [only] = formats {
        return only.description.missing_field(name);
    }
    let known = formats
        .iter()
        .flat_map(|format| format.description.field_names());
    let hint = suggestion(name, known);
    Error::new(
        ErrorKind::NotFound,
        format!("none of these events has a field `{name}`{hint}"),
    )
}

/// Makes the test of one subject. If the types do not fit, the error is the rest of a sentence that
/// starts with the subject's name.
fn bind(
    comparison: &Comparison,
    mut subject: Subject,
    matcher: Option<&Matcher>,
) -> Result<Test, &'static str> {
    let Comparison {
        arithmetic,
        relation,
        ..
    } = *comparison;
    if let Literal::Number(mut value) = comparison.value
        && subject.is_number()
        && !relation.contains('~')
    {
        if let Subject::Field(field) = &subject
            && arithmetic.is_none()
        {
            let is_equality = matches!(relation, "==" | "!=");
            match declared_type(field) {
                Some(int) if !is_equality || fits(value, int.size.into()) => {
                    if is_equality {
                        value = widen(int.wrap(value as u64), int.signed);
                    }
                    subject = Subject::Narrowed(field.clone(), int);
                }
                _ if is_equality => value = literal_for_field(value, field),
                _ => {}
            }
        }
        return Ok(Test::Number {
            subject,
            arithmetic: arithmetic.map(|(op, by)| (op.as_bytes()[0], by)),
            accepts: [
                matches!(relation, "<" | "<=" | "!="),
                matches!(relation, "==" | "<=" | ">="),
                matches!(relation, ">" | ">=" | "!="),
            ],
            value,
        });
    }
    if let Some(matcher) = matcher
        && arithmetic.is_none()
        && matches!(comparison.value, Literal::Quoted(_))
        && (subject.is_text() || subject.may_be_address())
    {
        return Ok(Test::Text {
            subject,
            matcher: matcher.clone(),
            wanted: !relation.starts_with('!'),
        });
    }
    if subject.is_text() {
        Err("is text: compare it by `==`, `!=`, `~`, `=~` or `!~` with text in quotes")
    } else if subject.is_number() {
        Err("is a number, and must be compared with one")
    } else {
        Err("is neither a number nor text, so it cannot be compared")
    }
}

/// The type of a system call's `int` argument, say, which the kernel stores as an unsigned long.
fn declared_type(field: &Field) -> Option<IntType> {
    let words: Vec<_> = field.type_name().split_whitespace().collect();
    IntType::named(&words, field.abi).filter(|int| int.signed && int.size == 4 && field.size() == 8)
}

/// Whether `size` bytes can hold `value`, with a sign or without.
fn fits(value: i128, size: usize) -> bool {
    (-1 << (8 * size - 1)..1 << (8 * size)).contains(&value)
}

/// For `==` and `!=`, a literal that fits the field's width takes its sign too, so -1 and 0xffffffff
/// are the same for an int. A larger one is read as 64 bits with the field's sign.
fn literal_for_field(value: i128, field: &Field) -> i128 {
    let size = field.size().clamp(1, 8);
    if fits(value, size) {
        widen(
            extend(value as u64, size, field.is_signed()),
            field.is_signed(),
        )
    } else if field.is_signed() && value > 0 {
        widen(value as u64, true)
    } else {
        value
    }
}
