//! The entry to rendering: picks how each format is printed.

use std::fmt;

use super::builtin::{Builtin, write_frames};
use super::fields::{LONGEST_MESSAGE, write_fields};
use super::names::NameTable;
use super::naming::Naming;
use super::program::Program;
use crate::base::digits::Snippet;
use crate::base::strings::find;
use crate::format::description::{Description, Field};
use crate::format::kernel::{Callers, Kernel};

/// How faithfully a format's events can be rendered from the file alone.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RenderStatus {
    /// As the kernel would print them.
    Exact,
    /// Some arguments need what is listed here, and no file holds. Each shows as `<? field=value>`
    /// when it is reached; a value whose name is unknown shows as a number.
    Partial(Vec<String>),
    /// The print fmt cannot be used, for this reason, so events show their fields.
    Fields(String),
}

impl fmt::Display for RenderStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            RenderStatus::Exact => f.write_str("exact"),
            RenderStatus::Partial(reasons) => write!(f, "partial: {}", reasons.join("; ")),
            RenderStatus::Fields(reason) => write!(f, "fields only: {reason}"),
        }
    }
}

enum Method {
    /// By the compiled print fmt.
    Program,
    Builtin(Box<Builtin>),
    Fields,
}

/// What is prepared once for each format.
pub(crate) struct Renderer {
    method: Method,
    program: Program,
    /// For each of the format's own fields.
    namings: Vec<Option<Naming>>,
    pub(crate) status: RenderStatus,
    /// The name as a report's column.
    pub(crate) column: Snippet,
    /// Whether the kernel's text shows the event without its name.
    pub(crate) is_nameless: bool,
}

impl Renderer {
    pub(crate) fn new(description: &Description, kernel: &Kernel) -> Renderer {
        let mut renderer = Renderer::without_namings(description, kernel);
        let naming = |field| Naming::of(field, description, &renderer.program);
        renderer.namings = description.fields().iter().map(naming).collect();
        renderer
    }

    fn without_namings(description: &Description, kernel: &Kernel) -> Renderer {
        let label = format!("{}: ", description.name());
        let is_tracer_text = description.is_ftrace("print") || description.is_ftrace("function");
        let mut renderer = Renderer {
            method: Method::Program,
            program: Program::default(),
            namings: Vec::new(),
            status: RenderStatus::Exact,
            column: Snippet::new(format!(" {label:<22}").as_bytes()),
            is_nameless: is_tracer_text,
        };
        let compiled = compile(description, kernel);
        let tables = compiled.as_ref().map_or(&[][..], |program| &program.tables);
        if let Some(builtin) = Builtin::of(description, tables) {
            renderer.program.tables = tables.to_vec();
            renderer.method = Method::Builtin(Box::new(builtin));
            renderer.is_nameless = true;
            return renderer;
        }
        match compiled {
            Ok(program) => {
                if !program.reasons.is_empty() {
                    renderer.status = RenderStatus::Partial(program.reasons.clone());
                }
                renderer.program = program;
            }
            Err(reason) => {
                renderer.method = Method::Fields;
                renderer.status = RenderStatus::Fields(reason);
            }
        }
        renderer
    }

    /// The work for one event beyond what a kernel's print fmts take, counted as bytes of output. A
    /// print fmt can take long and print little, and this lets the limit on output stop that too.
    #[inline]
    pub(crate) fn extra_work(&self) -> usize {
        const USUAL_WEIGHT: usize = 512;
        16 * self.program.weight.saturating_sub(USUAL_WEIGHT)
    }

    /// Whether its fields are offsets from the symbol `_stext`.
    #[cfg(feature = "export")]
    pub(crate) fn uses_code_start(&self) -> bool {
        self.program.uses_code_start
    }

    #[cfg(feature = "export")]
    pub(crate) fn uses_btf(&self) -> bool {
        self.program.uses_btf
    }

    /// `field` must be one of this format's.
    pub(crate) fn naming(&self, field: &Field) -> Option<&Naming> {
        self.namings.get(field.position())?.as_ref()
    }

    /// See [`Format::print_fmt_of`](crate::Format::print_fmt_of).
    pub(crate) fn print_fmt_of(
        &self,
        description: &Description,
        field: &Field,
        new_name: &str,
    ) -> Option<String> {
        let conversion = match self.naming(field) {
            Some(Naming::Table(table)) => {
                let arguments =
                    description.table_arguments(field, table.argument_count().max(1), new_name)?;
                return Some(format!(
                    "\"{}\", {}",
                    "%s".repeat(arguments.len()),
                    arguments.join(", ")
                ));
            }
            Some(Naming::Symbol) => "%ps",
            Some(Naming::String) => "%s",
            None if !self.program.prints_in_hex(field) => return None,
            None if field.size() == 8 => "0x%llx",
            None => "0x%x",
        };
        Some(format!("\"{conversion}\", REC->{new_name}"))
    }

    pub(crate) fn name_table(&self, field: &Field) -> Option<&NameTable> {
        self.program.tables.iter().find(|table| table.is_for(field))
    }

    /// Appends the message, without a final newline.
    #[inline]
    pub(crate) fn write(
        &self,
        description: &Description,
        payload: &[u8],
        kernel: &Kernel,
        out: &mut Vec<u8>,
    ) {
        let start = out.len();
        match &self.method {
            // The address was taken from the tables as they are, whichever boot the event is from.
            Method::Program if self.program.uses_code_start => {
                self.program.write(payload, &kernel.as_tables_are(), out)
            }
            Method::Program => self.program.write(payload, kernel, out),
            Method::Builtin(builtin) => {
                if builtin.write(description, payload, kernel, out).is_none() {
                    out.truncate(start);
                    write_fields(description, payload, out);
                }
            }
            Method::Fields => write_fields(description, payload, out),
        }
        if out.len() > start && out.ends_with(b"\n") {
            out.pop();
        }
        if out.len() > start + LONGEST_MESSAGE {
            out.truncate(start + LONGEST_MESSAGE);
            out.extend_from_slice(b"<cut>");
        }
    }
}

fn compile(description: &Description, kernel: &Kernel) -> Result<Program, String> {
    let source = description.print_fmt().ok_or("there is no print fmt")?;
    Program::compile(source, description, kernel)
        .or_else(|cause| match with_inner_quotes_escaped(source) {
            Some(mended) => Program::compile(&mended, description, kernel).or(Err(cause)),
            None => Err(cause),
        })
        .map_err(|cause| format!("the print fmt does not parse: {cause}"))
}

/// The kernel does not escape the quotes within the string that starts a print fmt.
fn with_inner_quotes_escaped(source: &[u8]) -> Option<Vec<u8>> {
    let first_argument = [&b"\", REC->"[..], b"\", __", b"\", ("];
    let end = first_argument
        .iter()
        .filter_map(|start| find(source, start))
        .min()?;
    let mut mended = vec![b'"'];
    for &byte in source.get(1..end)? {
        if byte == b'"' && !mended.ends_with(b"\\") {
            mended.push(b'\\');
        }
        mended.push(byte);
    }
    mended.extend_from_slice(&source[end..]);
    Some(mended)
}

/// Appends a message that an input has as text. A stack record's is made of its frames, so that it
/// looks the same in whichever layout they were written.
pub(crate) fn write_given(
    description: &Description,
    message: &[u8],
    callers: Callers<'_>,
    kernel: &Kernel,
    out: &mut Vec<u8>,
) {
    match description.stack_kind() {
        Some(kind) => write_frames(kind, callers, kernel, out),
        None => out.extend_from_slice(message),
    }
}
