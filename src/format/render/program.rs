//! A compiled print fmt: literal text and conversions, in order.

use super::c::{Compiler, Expr, Kind, Typed, parse_arguments};
use super::fields::{LONGEST_MESSAGE, write_field};
use super::names::NameTable;
use super::node::{Link, Node, Record};
use super::pointers::{self, Needs};
use super::printf::{Part, Spec, parts};
use crate::base::digits::{Snippet, push_decimal, push_hex, push_signed, push_text};
use crate::base::strings::{lossy, until_nul};
use crate::format::description::ctype::IntType;
use crate::format::description::{Description, Field, Storage, located};
use crate::format::kernel::Kernel;

/// The most work for one event, counted in nodes.
const MOST_NODES: usize = 16_384;
/// No real format has as many tables of names.
const MOST_DESCRIBED: usize = 64;

#[derive(Default)]
pub(super) struct Program {
    pieces: Vec<Piece>,
    ending: Snippet,
    pub(super) weight: usize,
    pub(super) uses_code_start: bool,
    #[cfg_attr(not(feature = "export"), expect(dead_code))]
    pub(super) uses_btf: bool,
    pub(super) reasons: Vec<String>,
    pub(super) tables: Vec<NameTable>,
}

struct Piece {
    before: Snippet,
    /// Whether nothing stands between it and the piece before.
    is_joined: bool,
    action: Action,
    value: Link,
    spec: Spec,
    width: Option<Link>,
    precision: Option<Link>,
    /// Shown in place of a value that cannot be known.
    fields: Vec<Field>,
}

enum Action {
    /// `%d` of a little-endian `int` at `offset`, padded with zeros to `digits`: most arguments are
    /// this.
    Word {
        offset: usize,
        digits: usize,
    },
    /// `%d` or `%u` with no flags.
    Decimal(IntType),
    /// `%x` with no flags.
    Hex(IntType),
    /// `%s` of a fixed array at this offset, with no flags.
    InlineText(usize),
    /// `%s` of a `__data_loc` field at this offset, with no flags.
    LocatedText(usize),
    Int,
    Text,
    Address(Box<[u8]>),
    Pointee(Box<[u8]>),
}

impl Program {
    pub(super) fn compile(
        source: &[u8],
        format: &Description,
        kernel: &Kernel,
    ) -> Result<Program, String> {
        let mut arguments = parse_arguments(source, format.abi, kernel.limits.expression_depth)?;
        let Expr::Text(mut template) = arguments.remove(0) else {
            return Err("it does not start with a string".into());
        };
        let is_probe = adapt(&mut template, &mut arguments, format);

        let mut compiler = Compiler::new(format, kernel);
        let mut arguments = arguments.iter();
        let mut program = Program::default();
        let mut literal = Vec::new();
        // For each table of names, the piece that looks it up.
        let mut first_pieces = Vec::new();
        let mut parts = parts(until_nul(&template), format.abi).peekable();
        while let Some(part) = parts.next() {
            let (spec, extension) = match part {
                Part::Conversion(spec, extension) => (spec, extension),
                Part::Invalid(rest) => {
                    return Err(format!(
                        "`{}` is not a conversion",
                        lossy(&rest[..rest.len().min(8)])
                    ));
                }
                Part::Literal(text) => {
                    literal.extend_from_slice(text);
                    continue;
                }
            };
            compiler.fields_used.clear();
            let mut next_argument = || match arguments.next() {
                Some(expr) => Ok(compiler.compile(expr)),
                None => Err("it has more conversions than arguments"),
            };
            let width = spec.takes_width.then(&mut next_argument).transpose()?;
            let precision = spec.takes_precision.then(&mut next_argument).transpose()?;
            let value = next_argument()?;
            let (mut action, mut value) = choose_action(spec, extension, &value, &mut compiler);
            // A probe leaves out the quotes around a string that it could not read, so they become
            // part of the value.
            if is_probe
                && spec.conversion == b's'
                && literal.ends_with(b"\"")
                && let Some(Part::Literal(after)) = parts.peek_mut()
                && after.starts_with(b"\"")
            {
                *after = &after[1..];
                literal.pop();
                action = Action::Text;
                value = compiler.combine(Node::Quoted(value.node.clone()), Kind::Text, &[&value]);
            }
            program.weight += 4 + value.weight;
            for argument in [&width, &precision].into_iter().flatten() {
                program.weight += argument.weight;
            }
            if program.weight > MOST_NODES {
                return Err("it is too large".into());
            }
            program.pieces.push(Piece {
                before: Snippet::new(&literal),
                is_joined: literal.is_empty(),
                action,
                value: value.node,
                spec,
                width: width.map(|width| width.node),
                precision: precision.map(|precision| precision.node),
                fields: distinct_fields(&compiler.fields_used),
            });
            literal.clear();
            first_pieces.resize(compiler.tables.len(), program.pieces.len() - 1);
        }
        for (table, first) in compiler
            .tables
            .iter_mut()
            .zip(first_pieces)
            .take(MOST_DESCRIBED)
        {
            table.set_printed_by(printed_together(&program.pieces[first..], table));
        }
        Ok(Program {
            ending: Snippet::new(&literal),
            uses_code_start: compiler.uses_code_start,
            uses_btf: compiler.uses_btf,
            reasons: compiler.reasons,
            tables: compiler.tables,
            ..program
        })
    }

    pub(super) fn prints_as_symbol(&self, field: &Field) -> bool {
        self.pieces.iter().any(|piece| {
  let is_symbol = matches!(&piece.action, Action::Address(style) if matches!(style.first(), Some(b's' | b'S' | b'f' | b'F' | b'B')));
  is_symbol && matches!(&piece.fields[..], [only] if only.name() == field.name()) })
    }

    pub(super) fn prints_in_hex(&self, field: &Field) -> bool {
        let mut own = self
            .pieces
            .iter()
            .filter(|piece| matches!(&piece.fields[..], [only] if only.name() == field.name()));
        own.next()
            .is_some_and(|piece| matches!(piece.spec.conversion, b'x' | b'X'))
    }

    #[inline]
    pub(super) fn write(&self, payload: &[u8], kernel: &Kernel, out: &mut Vec<u8>) {
        let record = Record {
            payload,
            abi: kernel.abi,
        };
        let limit = out.len() + LONGEST_MESSAGE;
        for piece in &self.pieces {
            piece.before.push_to(out);
            let start = out.len();
            if piece.write(record, kernel, out).is_none() {
                out.truncate(start);
                piece.write_fields(payload, out);
            }
            if out.len() > limit {
                return;
            }
        }
        self.ending.push_to(out);
    }
}

/// The first of `pieces` and those that join it, as far as they print nothing but the table's field.
fn printed_together(pieces: &[Piece], table: &NameTable) -> Vec<Link> {
    let mut values = Vec::new();
    for piece in pieces {
        let prints_field = matches!(&piece.fields[..], [only] if table.is_for(only));
        if !prints_field
            || !matches!(piece.action, Action::Text)
            || !(values.is_empty() || piece.is_joined)
        {
            break;
        }
        values.push(piece.value.clone());
    }
    values
}

/// The first few of the fields that an argument reads, each once.
fn distinct_fields(used: &[&Field]) -> Vec<Field> {
    const MOST_FIELDS: usize = 8;
    let mut fields: Vec<Field> = Vec::new();
    for &field in used {
        let is_new = fields.iter().all(|known| known.name() != field.name());
        if is_new && fields.len() < MOST_FIELDS {
            fields.push(field.clone());
        }
    }
    fields
}

/// Probes and synthetic events are printed by code that differs a little from the print fmt that
/// they state. Returns whether this is a probe.
fn adapt(template: &mut Vec<u8>, arguments: &mut [Expr<'_>], format: &Description) -> bool {
    let mut replace_start = |old: &[u8], new: &[u8]| {
        let is_found = template.starts_with(old);
        if is_found {
            template.splice(..old.len(), new.to_vec());
        }
        is_found
    };
    if format.find("__probe_ip").is_some() {
        return replace_start(b"(%lx)", b"(%pS)");
    }
    if format.find("__probe_ret_ip").is_some()
        && arguments.len() >= 2
        && replace_start(b"(%lx <- %lx)", b"(%pS <- %ps)")
    {
        arguments.swap(0, 1);
        return true;
    }
    if format.system() == "synthetic" {
        *template = lossy(template).replace(", ", " ").into_bytes();
    }
    false
}

fn choose_action(
    spec: Spec,
    extension: &[u8],
    value: &Typed,
    compiler: &mut Compiler<'_, '_>,
) -> (Action, Typed) {
    match (spec.conversion, &*value.node) {
        (b's', Node::Bytes(field)) if field.storage == Storage::Fixed && spec.is_bare() => {
            (Action::InlineText(field.offset()), value.clone())
        }
        (b's', Node::Bytes(field)) if field.storage == Storage::DataLoc && spec.is_bare() => {
            (Action::LocatedText(field.offset()), value.clone())
        }
        (b's', _) => (Action::Text, compiler.text(value)),
        (b'd' | b'i', Node::Field(field))
            if field.storage == Storage::Fixed
                && (field.size(), spec.size) == (4, 4)
                && !field.abi.is_big_endian()
                && spec.least_digits().is_some() =>
        {
            (
                Action::Word {
                    offset: field.offset(),
                    digits: spec.least_digits().unwrap_or(1),
                },
                value.clone(),
            )
        }
        (b'p', _) => match pointers::needs(extension) {
            Needs::Address => (
                Action::Address(extension.into()),
                compiler.as_address(value),
            ),
            Needs::Bytes => (Action::Pointee(extension.into()), compiler.in_record(value)),
            Needs::Kernel => (
                Action::Text,
                compiler.unknown(format!("needs the kernel for `%p{}`", lossy(extension))),
            ),
        },
        (b'd' | b'i' | b'u', _) if spec.is_bare() => (
            Action::Decimal(spec.int_type()),
            compiler.convert(value, IntType::new(8, false)),
        ),
        (b'x', _) if spec.is_bare() => (
            Action::Hex(spec.int_type()),
            compiler.convert(value, IntType::new(8, false)),
        ),
        _ => (Action::Int, compiler.convert(value, IntType::new(8, false))),
    }
}

impl Piece {
    #[inline(always)]
    fn write(&self, record: Record<'_>, kernel: &Kernel, out: &mut Vec<u8>) -> Option<()> {
        match self.action {
            Action::Decimal(int) => match int.wrap(self.value.int(record)?) {
                value if int.signed => push_signed(out, value as i64),
                value => push_decimal(out, value, 1),
            },
            Action::Hex(int) => push_hex(out, int.wrap(self.value.int(record)?), 1),
            Action::Word { offset, digits } => {
                let bytes = record.payload.get(offset..)?.first_chunk()?;
                match u32::try_from(i32::from_le_bytes(*bytes)) {
                    Ok(value) => push_decimal(out, value.into(), digits),
                    Err(_) => self.write_generally(record, kernel, out)?,
                }
            }
            Action::InlineText(offset) => {
                let bytes = record.payload.get(offset..)?;
                push_text(out, bytes, until_nul(bytes).len());
            }
            Action::LocatedText(offset) => {
                let descriptor = record.abi.read(record.payload, offset, 4)?;
                let length = until_nul(located(record.payload, descriptor, 0)?).len();
                // With the rest of the payload, `push_text` can copy a fixed number of bytes.
                let rest = record.payload.get(usize::from(descriptor as u16)..);
                push_text(out, rest.unwrap_or_default(), length);
            }
            _ => self.write_generally(record, kernel, out)?,
        }
        Some(())
    }

    #[inline(never)]
    fn write_generally(
        &self,
        record: Record<'_>,
        kernel: &Kernel,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let mut spec = self.spec;
        let start = out.len();
        if let Some(width) = &self.width {
            spec.set_width(width.int(record)?);
        }
        if let Some(precision) = &self.precision {
            spec.set_precision(precision.int(record)?);
        }
        match &self.action {
            Action::Int | Action::Decimal(_) | Action::Hex(_) | Action::Word { .. } => {
                spec.write_int(self.value.int(record)?, out)
            }
            Action::Text | Action::InlineText(_) | Action::LocatedText(_) => {
                self.value.text(record, kernel, out)?;
                spec.finish_text(start, out);
            }
            Action::Address(extension) => {
                pointers::write_address(spec, extension, self.value.int(record)?, kernel, out)
            }
            Action::Pointee(extension) => {
                pointers::write_bytes(spec, extension, self.value.bytes(record)?, record.abi, out)?
            }
        }
        Some(())
    }

    /// `<?>`, or for example `<? pfn=4660>`.
    #[cold]
    fn write_fields(&self, payload: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(b"<?");
        for field in &self.fields {
            out.push(b' ');
            write_field(field, payload, out);
        }
        out.push(b'>');
    }
}
