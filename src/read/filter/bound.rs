//! A condition, bound to the fields of one format.

use super::cpus::CpuTest;
use crate::base::strings::UNKNOWN_TASK;
use crate::base::syntax::Operand;
use crate::base::syntax::{Regex, calculate, glob_matches};
use crate::format::Format;
use crate::format::description::Field;
use crate::format::description::ctype::IntType;
use crate::format::description::{CpuMask, FieldKind};
use crate::format::render::Naming;
use crate::stream::batch::EventView;

#[derive(Clone, Debug)]
pub(crate) enum Test {
    Always(bool),
    All(Vec<Test>),
    Any(Vec<Test>),
    Not(Box<Test>),
    /// `accepts` has an answer for less, equal and greater.
    Number {
        subject: Subject,
        arithmetic: Option<(u8, Term)>,
        accepts: [bool; 3],
        value: Term,
    },
    Float {
        field: Field,
        accepts: [bool; 3],
        value: f64,
    },
    /// Two texts of the same event.
    SameText {
        subjects: Box<[Subject; 2]>,
        wanted: bool,
    },
    /// Whether an address lies in the function with this name, or at this address in hex.
    InFunction {
        field: Field,
        function: String,
        wanted: bool,
    },
    Cpus(Subject, CpuTest),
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

/// A number in a comparison, after the first.
#[derive(Clone, Debug)]
pub(crate) enum Term {
    Constant(i128),
    Of(Box<Subject>),
}

impl Term {
    /// `Ok(None)` if the format lacks the field.
    pub(super) fn new(operand: &Operand, format: &Format) -> Result<Option<Term>, &'static str> {
        match operand {
            Operand::Number(number) => Ok(Some(Term::Constant(*number))),
            Operand::Field(word) => match Subject::named(&word.text, format) {
                Some(subject) if !subject.is_number() => Err(NUMBER_NEEDED),
                subject => Ok(subject.map(|subject| Term::Of(Box::new(subject)))),
            },
            _ => Err(NUMBER_NEEDED),
        }
    }

    #[inline]
    fn number(&self, event: &EventView<'_>) -> Option<i128> {
        match self {
            Term::Constant(number) => Some(*number),
            Term::Of(subject) => subject.number(event),
        }
    }
}

pub(super) const NUMBER_NEEDED: &str = "is a number, and must be compared with one";

#[derive(Clone, Debug)]
pub(crate) enum Matcher {
    Exact(String),
    Glob(String),
    Regex(Regex),
}

impl Test {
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
            Test::SameText { subjects, .. } => subjects
                .iter()
                .any(|subject| matches!(subject, Subject::Comm)),
            _ => false,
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
                let order = || {
                    let mut number = subject.number(event)?;
                    if let Some((op, right)) = arithmetic {
                        number = calculate(number, *op, right.number(event)?)?;
                    }
                    Some(number.cmp(&value.number(event)?))
                };
                order().is_some_and(|order| accepts[(order as i8 + 1) as usize])
            }
            Test::Float {
                field,
                accepts,
                value,
            } => {
                let number = field.try_uint(event.payload).map(f64::from_bits);
                let order = number.and_then(|number| number.partial_cmp(value));
                order.is_some_and(|order| accepts[(order as i8 + 1) as usize])
            }
            Test::SameText { subjects, wanted } => {
                let [first, second] = &**subjects;
                let is_same =
                    first.with_text(event, |text| second.with_text(event, |other| text == other));
                is_same == Some(Some(*wanted))
            }
            Test::InFunction {
                field,
                function,
                wanted,
            } => field
                .try_uint(event.payload)
                .is_some_and(|address| is_in_function(address, function, event) == *wanted),
            Test::Cpus(Subject::Field(field), test) if !field.is_integer() => field
                .try_bytes(event.payload)
                .is_some_and(|bytes| test.passes(CpuMask::new(bytes, field.abi).iter())),
            Test::Cpus(subject, test) => subject
                .number(event)
                .is_some_and(|cpu| test.passes(u32::try_from(cpu).into_iter())),
            Test::Text {
                subject,
                matcher,
                wanted,
            } => subject.with_text(event, |text| matcher.matches(text)) == Some(*wanted),
        }
    }
}

fn is_in_function(address: u64, function: &str, event: &EventView<'_>) -> bool {
    let symbols = event.kernel.symbols();
    let Some(symbol) = symbols.resolve(address) else {
        return false;
    };
    match function
        .strip_prefix("0x")
        .and_then(|digits| u64::from_str_radix(digits, 16).ok())
    {
        Some(inside) => symbols.resolve(inside) == Some(symbol),
        None => symbol.name_bytes() == function.as_bytes(),
    }
}

impl Subject {
    /// A field of the format hides the built-in subject of the same name.
    pub(super) fn named(name: &str, format: &Format) -> Option<Subject> {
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

    pub(super) fn name_of(field: &Field, format: &Format) -> Option<Subject> {
        Some(Subject::Name(
            field.clone(),
            format.renderer().naming(field)?.clone(),
        ))
    }

    pub(super) fn is_number(&self) -> bool {
        match self {
            Subject::Field(field) => field.is_integer(),
            Subject::Narrowed(..) | Subject::Cpu => true,
            Subject::Name(..) | Subject::Comm => false,
        }
    }

    pub(super) fn is_text(&self) -> bool {
        match self {
            Subject::Field(field) => field.is_text(),
            Subject::Narrowed(..) | Subject::Cpu => false,
            Subject::Name(..) | Subject::Comm => true,
        }
    }

    /// Whether it is a number or a bitmap.
    pub(super) fn may_be_cpus(&self) -> bool {
        self.is_number()
            || matches!(self, Subject::Field(field) if matches!(field.kind(), FieldKind::CpuMask | FieldKind::Array))
    }

    /// Whether it is an unsigned long, which may hold an address.
    pub(super) fn may_be_address(&self) -> bool {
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
    fn with_text<T>(&self, event: &EventView<'_>, test: impl Fn(&[u8]) -> T) -> Option<T> {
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
pub(super) fn widen(bits: u64, is_signed: bool) -> i128 {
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
