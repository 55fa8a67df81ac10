//! Binds a comparison to the fields of each format.

use super::bound::{Matcher, NUMBER_NEEDED, Subject, Term, Test, widen};
use super::cpus::CpuTest;
use crate::base::abi::extend;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::strings::suggestion;
use crate::base::syntax::{Comparison, Condition, Operand, Regex, Word};
use crate::format::Format;
use crate::format::description::ctype::IntType;
use crate::format::description::{Field, FieldKind};
use crate::format::render::Naming;

const TEXT_NEEDED: &str =
    "is text: compare it by `==`, `!=`, `~`, `=~` or `!~` with text in quotes";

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
}

fn compile_comparison(
    comparison: &Comparison,
    formats: &[&Format],
    text: &str,
) -> Result<Vec<Test>> {
    let name = &comparison.field.text;
    let at_value = |error: Error| error.pointing(text, comparison.value_span.clone());
    let literal = match &comparison.value {
        Operand::Quoted(text) => text.clone(),
        _ => text[comparison.value_span.clone()].to_owned(),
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
            if let (Subject::Field(field), Operand::Quoted(_)) = (&subject, &comparison.value)
                && let Some(named @ Subject::Name(_, Naming::Table(_))) =
                    Subject::name_of(field, format)
            {
                subject = named;
                if let (Some(Matcher::Exact(name)), [_]) = (&matcher, formats) {
                    check_name(name, &subject, format).map_err(at_value)?;
                }
            }
            match bind(comparison, subject, format, matcher.as_ref()) {
                Ok(None) => {}
                Ok(Some(bound)) => {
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
    let mut condition = Condition::Compare(comparison.clone());
    let is_unknown = |word: &&mut Word| {
        formats
            .iter()
            .all(|format| Subject::named(&word.text, format).is_none())
    };
    Err(match condition.fields_mut().into_iter().find(is_unknown) {
        Some(word) if word.span == comparison.value_span => {
            at_value(missing_field(&word.text, formats).context("text must be in quotes"))
        }
        Some(word) => missing_field(&word.text, formats).pointing(text, word.span.clone()),
        None => at_value(Error::new(
            ErrorKind::NotFound,
            "none of these events has all of these fields",
        )),
    })
}

/// A name that the print fmt does not have would silently match nothing.
fn check_name(name: &str, subject: &Subject, format: &Format) -> Result<()> {
    let Subject::Name(field, Naming::Table(table)) = subject else {
        return Ok(());
    };
    let source = String::from_utf8_lossy(format.print_fmt().unwrap_or_default());
    let is_printed = |text: &str| {
        source.contains(&format!("\"{text}\"")) || text.starts_with(|c: char| c.is_ascii_digit())
    };
    let mut words = name
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty());
    // Flags without a separator run together.
    if table.separator() == Some("")
        || table.entries().any(|(_, entry)| entry == name)
        || is_printed(name)
        || words.all(is_printed)
    {
        return Ok(());
    }
    let known = Vec::from_iter(table.entries().take(20).map(|(_, entry)| entry));
    Err(Error::new(
        ErrorKind::NotFound,
        format!(
            "no value of `{}` is called `{name}`; it has names such as {}",
            field.name(),
            known.join(", ")
        ),
    ))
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

/// Makes the test of one subject, unless the format lacks a second field. If the types do not fit,
/// the error is the rest of a sentence that starts with the subject's name.
fn bind(
    comparison: &Comparison,
    subject: Subject,
    format: &Format,
    matcher: Option<&Matcher>,
) -> Result<Option<Test>, &'static str> {
    let relation = comparison.relation;
    let wanted = !relation.starts_with('!');
    let is_plain = comparison.arithmetic.is_none();
    let test = match (&comparison.value, subject, matcher) {
        (value, Subject::Field(field), _) if field.kind() == FieldKind::Float => {
            let value = match value {
                Operand::Number(number) => Some(*number as f64),
                Operand::Quoted(text) => text.parse().ok(),
                _ => None,
            };
            let value = value.filter(|_| is_plain && !relation.contains('~'));
            let advice = "is a float: compare it with an integer, or with a number in quotes";
            Test::Float {
                field,
                accepts: accepted_orders(relation),
                value: value.ok_or(advice)?,
            }
        }
        (Operand::Function(function), Subject::Field(field), _) if field.is_integer() => {
            Test::InFunction {
                field,
                function: function.clone(),
                wanted,
            }
        }
        (Operand::Function(_), ..) => return Err("is no address"),
        (Operand::Cpus(cpus), subject, _) if is_plain && subject.may_be_cpus() => Test::Cpus(
            subject,
            CpuTest::new(cpus, relation).ok_or("can be compared with CPUs by `&`, `==` or `!=`")?,
        ),
        (Operand::Number(_) | Operand::Field(_), subject, _)
            if subject.is_number() && !relation.contains('~') =>
        {
            return bind_numbers(comparison, subject, format);
        }
        (Operand::Quoted(_), subject, Some(matcher))
            if is_plain && (subject.is_text() || subject.may_be_address()) =>
        {
            Test::Text {
                subject,
                matcher: matcher.clone(),
                wanted,
            }
        }
        (Operand::Field(word), subject, Some(Matcher::Exact(_)))
            if is_plain && subject.is_text() =>
        {
            match Subject::named(&word.text, format) {
                Some(other) if other.is_text() => Test::SameText {
                    subjects: Box::new([subject, other]),
                    wanted,
                },
                Some(_) => return Err(TEXT_NEEDED),
                None => return Ok(None),
            }
        }
        (_, subject, _) if subject.is_text() => return Err(TEXT_NEEDED),
        (_, subject, _) if subject.is_number() => return Err(NUMBER_NEEDED),
        _ => return Err("is neither a number nor text, so it cannot be compared"),
    };
    Ok(Some(test))
}

fn bind_numbers(
    comparison: &Comparison,
    mut subject: Subject,
    format: &Format,
) -> Result<Option<Test>, &'static str> {
    let relation = comparison.relation;
    let Some(mut value) = Term::new(&comparison.value, format)? else {
        return Ok(None);
    };
    let mut arithmetic = None;
    if let Some((op, right)) = &comparison.arithmetic {
        let Some(right) = Term::new(right, format)? else {
            return Ok(None);
        };
        arithmetic = Some((op.as_bytes()[0], right));
    } else if let (Subject::Field(field), Term::Constant(value)) = (&subject, &mut value) {
        let is_equality = matches!(relation, "==" | "!=");
        match declared_type(field) {
            Some(int) if !is_equality || fits(*value, int.size.into()) => {
                if is_equality {
                    *value = widen(int.wrap(*value as u64), int.signed);
                }
                subject = Subject::Narrowed(field.clone(), int);
            }
            _ if is_equality => *value = literal_for_field(*value, field),
            _ => {}
        }
    }
    Ok(Some(Test::Number {
        subject,
        arithmetic,
        accepts: accepted_orders(relation),
        value,
    }))
}

/// Whether a relation holds for less, for equal and for greater.
fn accepted_orders(relation: &str) -> [bool; 3] {
    [
        matches!(relation, "<" | "<=" | "!="),
        matches!(relation, "==" | "<=" | ">="),
        matches!(relation, ">" | ">=" | "!="),
    ]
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
