//! Parses the text of one format.

use std::fmt;

use std::sync::{Arc, OnceLock};

use super::declaration::parse_field;
use super::field::{Field, FieldKind, Storage};
use super::id::{FieldId, FormatId};
use super::usage::Usage;
use crate::base::abi::Abi;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::shared::SharedBytes;
use crate::base::strings::{find, lines, lossy, parse_digits, split_once, suggestion};

/// Far above the kernel's own limit of 128 arguments for a probe.
const MOST_FIELDS: usize = 512;
const LONGEST_FIELD_LINE: usize = 1024;
/// How much of a print fmt is searched for each of its `char` arrays.
const LONGEST_SEARCHED: usize = 64 << 10;

/// The name and fields of one kind of event. The fields are parsed on first use.
pub(crate) struct Description {
    pub(crate) key: FormatId,
    pub(crate) abi: Abi,
    pub(crate) id: u32,
    system: Arc<str>,
    name: Arc<str>,
    /// Another name that it answers to: the one that its recorder has for it.
    pub(crate) alias: Option<Arc<str>>,
    pub(crate) text: SharedBytes,
    stack_kind: Option<StackKind>,
    /// Whether it is a synthetic event that carries a stack.
    has_stack_field: bool,
    body: OnceLock<Body>,
}

const STACK_PRINTER: &str = "__get_stacktrace(";

#[derive(Default)]
struct Body {
    common: Vec<Field>,
    own: Vec<Field>,
    problem: Option<Error>,
}

/// Whose stack one of the tracer's stack records holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StackKind {
    Kernel,
    User,
}

impl Description {
    pub(crate) const UNKNOWN_ID: u32 = u32::MAX;

    /// The system of an event whose input names none. Such an event answers to any system.
    pub(crate) const UNNAMED_SYSTEM: &str = "text";

    /// Reads only the name and the id.
    pub(crate) fn new(system: Arc<str>, text: SharedBytes, abi: Abi) -> Result<Description> {
        let header = |key: &[u8]| {
            let mut first_lines = non_blank_lines(&text).take(2);
            first_lines
                .find_map(|line| line.strip_prefix(key))
                .map(<[u8]>::trim_ascii)
        };
        let Some(name) = header(b"name:").filter(|name| (1..=256).contains(&name.len())) else {
            return Err(Error::invalid(format!(
                "a format of `{system}` has no `name:` line"
            )));
        };
        let name = lossy(Description::true_name(&text).unwrap_or(name));
        let Some(id) = header(b"ID:").and_then(|id| u16::try_from(parse_digits(id, 10)?).ok())
        else {
            let message = format!("the format `{system}/{name}` has no valid `ID:` line");
            return Err(Error::invalid(message));
        };
        Ok(Description::with_name(
            system,
            name.into(),
            id.into(),
            text,
            abi,
        ))
    }

    /// A name that trace-cmd would refuse is written as a spare argument of the print fmt, which ends so.
    pub(crate) const TRUE_NAME_END: &str = " in tracedat\"\n";

    fn true_name(text: &[u8]) -> Option<&[u8]> {
        let start = text.strip_suffix(Description::TRUE_NAME_END.as_bytes())?;
        start
            .rsplit(|&byte| byte == b'"')
            .next()
            .filter(|name| (1..=256).contains(&name.len()))
    }

    /// Stands in for the formats that a file lacks.
    pub(crate) fn unknown(abi: Abi) -> Description {
        let name: Arc<str> = "unknown".into();
        Description::with_name(
            name.clone(),
            name,
            Self::UNKNOWN_ID,
            SharedBytes::default(),
            abi,
        )
    }

    fn with_name(
        system: Arc<str>,
        name: Arc<str>,
        id: u32,
        text: SharedBytes,
        abi: Abi,
    ) -> Description {
        let key = FormatId::next();
        let stack_kind = match (&*system, &*name) {
            ("ftrace", "kernel_stack") => Some(StackKind::Kernel),
            ("ftrace", "user_stack") => Some(StackKind::User),
            _ => None,
        };
        Description {
            has_stack_field: &*system == "synthetic"
                && find(&text, STACK_PRINTER.as_bytes()).is_some(),
            key,
            abi,
            id,
            system,
            name,
            alias: None,
            text,
            stack_kind,
            body: OnceLock::new(),
        }
    }

    #[inline]
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    #[inline]
    pub(crate) fn system(&self) -> &str {
        &self.system
    }

    /// Its name, and any other that it answers to.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        [self.name()].into_iter().chain(self.alias.as_deref())
    }

    pub(crate) fn is_known(&self) -> bool {
        self.id != Description::UNKNOWN_ID
    }

    pub(crate) fn print_fmt(&self) -> Option<&[u8]> {
        let (_, source) = split_once(&self.text, b"\nprint fmt:")?;
        Some(source.trim_ascii())
    }

    /// The source of the argument that looks `field` up in a table and of those after it, `count` in
    /// all, with the field renamed.
    pub(crate) fn table_arguments(
        &self,
        field: &Field,
        count: usize,
        new_name: &str,
    ) -> Option<Vec<String>> {
        Usage::of(self.print_fmt()?).table_arguments(&field.name, count, new_name)
    }

    #[inline]
    pub(crate) fn fields(&self) -> &[Field] {
        &self.body().own
    }

    pub(crate) fn common_fields(&self) -> &[Field] {
        &self.body().common
    }

    pub(crate) fn problem(&self) -> Option<&Error> {
        self.body().problem.as_ref()
    }

    /// The own or common field with this name.
    pub(crate) fn find(&self, name: &str) -> Option<&Field> {
        self.all_fields()
            .find(|field| field.name == name || field.alias.as_deref() == Some(name))
    }

    #[inline]
    pub(crate) fn field_of(&self, id: FieldId) -> Option<&Field> {
        if id.format() != self.key {
            return None;
        }
        let Body { own, common, .. } = self.body();
        own.get(id.position())
            .or_else(|| common.get(id.position() - own.len()))
    }

    pub(crate) fn field_names(&self) -> impl Iterator<Item = String> {
        self.all_fields().map(|field| field.name.clone())
    }

    #[cold]
    pub(crate) fn missing_field(&self, name: &str) -> Error {
        let mut hint = suggestion(name, self.field_names());
        if hint.is_empty() && !self.fields().is_empty() {
            let names: Vec<_> = self.fields().iter().map(Field::name).collect();
            hint = format!("; it has {}", names.join(", "));
        }
        Error::new(
            ErrorKind::NotFound,
            format!("`{self}` has no field `{name}`{hint}"),
        )
    }

    /// Whether this is the tracer's own record of that name.
    pub(crate) fn is_ftrace(&self, name: &str) -> bool {
        self.name() == name && self.system() == "ftrace"
    }

    /// `None` unless this is one of the tracer's stack records.
    #[inline]
    pub(crate) fn stack_kind(&self) -> Option<StackKind> {
        self.stack_kind
    }

    /// Whether its payload may hold a call chain.
    #[inline]
    pub(crate) fn has_own_frames(&self) -> bool {
        self.stack_kind.is_some() || self.has_stack_field
    }

    /// Whether a field of a synthetic event holds a stack: the number of frames, and then each address.
    pub(crate) fn is_stack(&self, field: &Field) -> bool {
        self.has_stack_field
            && find(
                &self.text,
                format!("{STACK_PRINTER}{})", field.name()).as_bytes(),
            )
            .is_some()
    }

    /// Whether plain `char` is signed, if this has a field that tells.
    pub(crate) fn char_is_signed(&self) -> Option<bool> {
        let is_char =
            |field: &&Field| field.type_name == "char" || field.type_name.starts_with("char[");
        self.fields().iter().find(is_char).map(Field::is_signed)
    }

    fn all_fields(&self) -> impl Iterator<Item = &Field> {
        self.fields().iter().chain(self.common_fields())
    }

    #[inline]
    fn body(&self) -> &Body {
        self.body.get_or_init(|| self.parse_body())
    }

    fn parse_body(&self) -> Body {
        let mut body = Body::default();
        let field_lines = non_blank_lines(&self.text)
            .take_while(|line| !line.starts_with(b"print fmt:"))
            .skip(2)
            .filter(|line| *line != b"format:");
        for (index, line) in field_lines.enumerate() {
            if index == MOST_FIELDS {
                let message = format!("the format `{self}` has over {MOST_FIELDS} fields");
                body.problem = Some(Error::invalid(message));
                break;
            }
            let line = String::from_utf8_lossy(&line[..line.len().min(LONGEST_FIELD_LINE)]);
            let declaration = line
                .strip_prefix("field:")
                .or(line.strip_prefix("field special:"));
            match declaration.and_then(|text| parse_field(text, self.abi, self.key, &self.name)) {
                Some(field) if field.is_common() => body.common.push(field),
                Some(mut field) => {
                    self.correct_declaration(&mut field);
                    body.own.push(field);
                }
                None if body.problem.is_none() => {
                    let message = format!("the format `{self}` has a malformed line: {line}");
                    body.problem = Some(Error::invalid(message));
                }
                None => {}
            }
        }
        self.find_byte_fields(&mut body.own);
        for (field, position) in body.own.iter_mut().chain(&mut body.common).zip(0..) {
            field.position = position;
        }
        body
    }

    /// Binary data is often declared as `char`.
    fn find_byte_fields(&self, fields: &mut [Field]) {
        let mut usage = None;
        for field in fields
            .iter_mut()
            .filter(|field| field.kind == FieldKind::Text)
        {
            let usage = usage.get_or_insert_with(|| {
                let source = self.print_fmt().unwrap_or_default();
                Usage::of(&source[..source.len().min(LONGEST_SEARCHED)])
            });
            if usage.treats_as_bytes(&field.name) {
                field.kind = FieldKind::Bytes;
            }
        }
    }

    /// Some fields do not hold what the kernel declares.
    fn correct_declaration(&self, field: &mut Field) {
        // It is declared as characters, but holds whatever a program wrote.
        if self.is_ftrace("raw_data") && field.kind == FieldKind::Text {
            field.kind = FieldKind::Bytes;
        }
        // A record holds as many frames as there were, whatever length is declared.
        if self.is_ftrace("kernel_stack") && field.kind == FieldKind::Array {
            field.storage = Storage::Flexible;
        }
    }
}

fn non_blank_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    lines(text)
        .map(<[u8]>::trim_ascii)
        .filter(|line| !line.is_empty())
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}/{}", self.system, self.name))
    }
}
