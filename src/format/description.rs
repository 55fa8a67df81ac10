use std::any::Any;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::declaration::parse_field;
use super::field::{Field, FieldKind};
use crate::base::abi::Abi;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::shared::SharedBytes;
use crate::base::strings::{lines, lossy, parse_digits, split_once, suggestion};

/// Far above the kernel's own limit of 128 arguments for a probe.
const MAX_FIELDS: usize = 512;

/// The description of one kind of event. Its fields are parsed on first use.
///
/// Formats are equal only if they are the same object, so comparing them is cheap. It displays as `system/name`.
pub struct Format {
    /// Unique in the process.
    pub(crate) key: u64,
    pub(crate) abi: Abi,
    id: u32,
    system: Arc<str>,
    name: Arc<str>,
    text: SharedBytes,
    body: OnceLock<Body>,
    /// The renderer's compiled form, whose type this layer does not know.
    pub(crate) compiled:
        OnceLock<Box<dyn Any + Send + Sync + std::panic::RefUnwindSafe + std::panic::UnwindSafe>>,
}

#[derive(Default)]
struct Body {
    common: Vec<Field>,
    own: Vec<Field>,
    problem: Option<Error>,
}

impl Format {
    const UNKNOWN_ID: u32 = u32::MAX;

    /// Parses the text of a tracefs `format` file.
    ///
    /// ```
    /// use tracedat::{Abi, Format, Value};
    ///
    /// let text = "name: tick\nID: 7\nformat:\n\tfield:int cpu;\toffset:8;\tsize:4;\tsigned:1;\n";
    /// let format = Format::parse("timer", text, Abi::LITTLE_64)?;
    /// let payload = [7, 0, 0, 0, 0, 0, 0, 0, 3, 0, 0, 0];
    /// assert_eq!(format.field("cpu")?.value(&payload)?, Value::Signed(3));
    /// # Ok::<(), tracedat::Error>(())
    /// ```
    pub fn parse(system: &str, text: impl AsRef<[u8]>, abi: Abi) -> Result<Format> {
        let format = Format::lazy(system.into(), text.as_ref().to_vec().into(), abi)?;
        format.problem().cloned().map_or(Ok(format), Err)
    }

    /// Reads only the name and the id.
    pub(crate) fn lazy(system: Arc<str>, text: SharedBytes, abi: Abi) -> Result<Format> {
        let header = |key: &[u8]| {
            let mut head = lines(&text)
                .map(<[u8]>::trim_ascii)
                .filter(|line| !line.is_empty())
                .take(2);
            head.find_map(|line| line.strip_prefix(key))
                .map(<[u8]>::trim_ascii)
        };
        let name = header(b"name:").filter(|name| (1..=256).contains(&name.len()));
        let name = lossy(name.ok_or_else(|| {
            Error::invalid(format!("a format of `{system}` has no `name:` line"))
        })?);
        let id = header(b"ID:").and_then(|id| u16::try_from(parse_digits(id, 10)?).ok());
        let id = id.ok_or_else(|| {
            Error::invalid(format!(
                "the format `{system}/{name}` has no valid `ID:` line"
            ))
        })?;
        Ok(Format::new(system, name.into(), id.into(), text, abi))
    }

    /// Stands in for the formats that a file lacks.
    pub(super) fn unknown(abi: Abi) -> Format {
        Format::new(
            "unknown".into(),
            "unknown".into(),
            Format::UNKNOWN_ID,
            SharedBytes::default(),
            abi,
        )
    }

    fn new(system: Arc<str>, name: Arc<str>, id: u32, text: SharedBytes, abi: Abi) -> Format {
        static KEYS: AtomicU64 = AtomicU64::new(0);
        let key = KEYS.fetch_add(1, Ordering::Relaxed);
        Format {
            key,
            abi,
            id,
            system,
            name,
            text,
            body: OnceLock::new(),
            compiled: OnceLock::new(),
        }
    }

    /// The number that this kind of event has in its trace. It differs between kernels.
    #[inline]
    pub fn id(&self) -> u32 {
        self.id
    }

    /// The event's name, such as `sched_switch`.
    #[inline]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The event's system, such as `sched`.
    #[inline]
    pub fn system(&self) -> &str {
        &self.system
    }

    /// The system of a text trace's event whose true one is not known.
    pub(crate) const TEXT_SYSTEM: &str = "text";

    pub(crate) fn may_be_in_any_system(&self) -> bool {
        self.system() == Format::TEXT_SYSTEM
    }

    /// False for `unknown/unknown`, the format without fields that stands in when a file does not describe an event.
    pub fn is_known(&self) -> bool {
        self.id != Format::UNKNOWN_ID
    }

    /// The format's text, as the kernel gave it.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// The C source after `print fmt:`.
    pub fn print_fmt(&self) -> Option<&[u8]> {
        split_once(&self.text, b"\nprint fmt:").map(|(_, source)| source.trim_ascii())
    }

    /// The event's own fields, in order.
    #[inline]
    pub fn fields(&self) -> &[Field] {
        &self.body().own
    }

    /// The fields that every event has.
    pub fn common_fields(&self) -> &[Field] {
        &self.body().common
    }

    /// The own or common field with this name. The error suggests near matches.
    pub fn field(&self, name: &str) -> Result<&Field> {
        self.find(name).ok_or_else(|| self.missing_field(name))
    }

    #[cold]
    pub(crate) fn missing_field(&self, name: &str) -> Error {
        let mut hint = suggestion(name, self.field_names());
        if hint.is_empty() && !self.fields().is_empty() {
            hint = format!(
                "; it has {}",
                self.fields()
                    .iter()
                    .map(Field::name)
                    .collect::<Vec<_>>()
                    .join(", ")
            );
        }
        Error::new(
            ErrorKind::NotFound,
            format!("`{self}` has no field `{name}`{hint}"),
        )
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Field> {
        self.fields()
            .iter()
            .chain(self.common_fields())
            .find(|field| field.name == name)
    }

    pub(crate) fn field_names(&self) -> impl Iterator<Item = String> {
        self.fields()
            .iter()
            .chain(self.common_fields())
            .map(|field| field.name.clone())
    }

    /// Why a field line could not be parsed. The other fields work all the same.
    pub fn problem(&self) -> Option<&Error> {
        self.body().problem.as_ref()
    }

    /// Whether this is the tracer's own record of that name.
    pub(crate) fn is_ftrace(&self, name: &str) -> bool {
        *self.name == *name && *self.system == *"ftrace"
    }

    #[inline]
    fn body(&self) -> &Body {
        self.body.get_or_init(|| self.parse_body())
    }

    fn parse_body(&self) -> Body {
        let mut body = Body::default();
        let field_lines = lines(&self.text)
            .map(<[u8]>::trim_ascii)
            .take_while(|line| !line.starts_with(b"print fmt:"))
            .filter(|line| !line.is_empty())
            .skip(2)
            .filter(|line| *line != b"format:");
        for (index, line) in field_lines.enumerate() {
            if index == MAX_FIELDS {
                body.problem = Some(Error::invalid(format!(
                    "the format `{self}` has over {MAX_FIELDS} fields"
                )));
                break;
            }
            let line = String::from_utf8_lossy(&line[..line.len().min(1024)]);
            let declaration = line
                .strip_prefix("field:")
                .or_else(|| line.strip_prefix("field special:"));
            match declaration.and_then(|text| parse_field(text, self.abi, self.key, &self.name)) {
                Some(field) if field.is_common() => body.common.push(field),
                Some(mut field) => {
                    // It is declared as characters, but holds whatever a program wrote.
                    if self.is_ftrace("raw_data") && field.kind == FieldKind::Text {
                        field.kind = FieldKind::Bytes;
                    }
                    // A record holds as many frames as there were, whatever length is declared.
                    if self.is_ftrace("kernel_stack") && field.kind == FieldKind::Array {
                        field.storage = super::field::Storage::Flexible;
                    }
                    body.own.push(field);
                }
                None => {
                    let problem = || {
                        Error::invalid(format!("the format `{self}` has a malformed line: {line}"))
                    };
                    body.problem.get_or_insert_with(problem);
                }
            }
        }
        body
    }
}

impl PartialEq for Format {
    #[inline]
    fn eq(&self, other: &Format) -> bool {
        self.key == other.key
    }
}

impl Eq for Format {}

impl std::hash::Hash for Format {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}/{}", self.system, self.name))
    }
}

impl fmt::Debug for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Format({self}, id {})", self.id)
    }
}
