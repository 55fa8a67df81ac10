//! Compiled expressions, and their evaluation. `None` means that a value cannot be known.

use std::sync::Arc;

use super::fields::write_field_value;
use super::helpers::{self, HexDump};
use super::operator::Op;
use super::printf::Spec;
use super::scsi;
use super::table::Table;
use crate::base::abi::Abi;
use crate::base::strings::until_nul;
use crate::format::description::ctype::IntType;
use crate::format::description::{Field, Storage};
use crate::format::kernel::Kernel;

pub(super) type Link = Arc<Node>;

/// Integers are kept sign- or zero-extended from their type, so most conversions cost nothing.
#[derive(Debug)]
pub(super) enum Node {
    Unknown,
    Choice(Link, Link, Link),

    // Integers
    Constant(u64),
    Field(Box<Field>),
    Length(Box<Field>),
    Convert(Link, IntType),
    /// The type is the left operand's, which is also the right one's except in a shift.
    Binary(Op, Link, Link, IntType),
    Load(Link, IntType),
    /// An element of a fixed array, at this offset in the payload.
    Element(usize, IntType),
    SwapBytes(Link, IntType),

    // Pointers to bytes that the file has
    Bytes(Box<Field>),
    Literal(Box<[u8]>),
    Offset(Link, Link),

    // Text
    TextAt(Link),
    Quoted(Link),
    Names(Arc<Table>, Link),
    Hex {
        bytes: Link,
        length: Link,
        spaced: bool,
    },
    Array {
        bytes: Link,
        count: Link,
        size: Link,
    },
    HexDump {
        prefix: Link,
        numbers: [Link; 5],
        bytes: Link,
    },
    Bitmask(Box<Field>),
    Stack(Box<Field>),
    ScsiCommand(Link),
    /// A label and then a field's value, or `text` in its place; or nothing, if an event lacks the field.
    Labelled {
        field: Box<Field>,
        label: Box<[u8]>,
        text: Option<Link>,
    },
    /// A value as a printf conversion shows it.
    Printed(Spec, Link),
    Joined(Vec<Link>),
}

#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    pub(super) payload: &'a [u8],
    pub(super) abi: Abi,
}

/// Undefined operations give `None`.
#[inline]
pub(super) fn apply(op: Op, left: u64, right: u64, int: IntType) -> Option<u64> {
    let (signed_left, signed_right) = (left as i64, right as i64);
    let order = || {
        if int.signed {
            signed_left.cmp(&signed_right)
        } else {
            left.cmp(&right)
        }
    };
    Some(int.wrap(match op {
        Op::Add => left.wrapping_add(right),
        Op::Subtract => left.wrapping_sub(right),
        Op::Multiply => left.wrapping_mul(right),
        Op::Divide if int.signed => signed_left.checked_div(signed_right)? as u64,
        Op::Divide => left.checked_div(right)?,
        Op::Remainder if int.signed => signed_left.checked_rem(signed_right)? as u64,
        Op::Remainder => left.checked_rem(right)?,
        Op::ShiftLeft | Op::ShiftRight if right >= 8 * u64::from(int.size) => return None,
        Op::ShiftLeft => left << right,
        Op::ShiftRight if int.signed => (signed_left >> right) as u64,
        Op::ShiftRight => left >> right,
        Op::And => left & right,
        Op::Or => left | right,
        Op::Xor => left ^ right,
        Op::Equal => (left == right).into(),
        Op::NotEqual => (left != right).into(),
        Op::Less => order().is_lt().into(),
        Op::LessOrEqual => order().is_le().into(),
        Op::Greater => order().is_gt().into(),
        Op::GreaterOrEqual => order().is_ge().into(),
        Op::LogicalAnd => (left != 0 && right != 0).into(),
        Op::LogicalOr => (left != 0 || right != 0).into(),
    }))
}

impl Node {
    /// Leaves are handled at the caller, which saves most calls.
    #[inline(always)]
    pub(super) fn int(&self, record: Record<'_>) -> Option<u64> {
        match self {
            Node::Constant(value) => Some(*value),
            Node::Field(field) => field.try_uint(record.payload),
            Node::Element(offset, int) => {
                Some(int.wrap(record.abi.read(record.payload, *offset, int.size.into())?))
            }
            _ => self.compound_int(record),
        }
    }

    /// The arm of a `?:` that this condition selects.
    #[inline(always)]
    fn select<'n>(&self, yes: &'n Node, no: &'n Node, record: Record<'_>) -> Option<&'n Node> {
        Some(if self.int(record)? != 0 { yes } else { no })
    }

    fn compound_int(&self, record: Record<'_>) -> Option<u64> {
        match self {
            Node::Binary(op, left, right, int) => {
                apply(*op, left.int(record)?, right.int(record)?, *int)
            }
            Node::Convert(inner, int) => Some(int.wrap(inner.int(record)?)),
            Node::Choice(condition, yes, no) => condition.select(yes, no, record)?.int(record),
            Node::Length(field) => Some(field.try_bytes(record.payload)?.len() as u64),
            Node::Load(pointer, int) => {
                let bits = record
                    .abi
                    .read(pointer.bytes(record)?, 0, int.size.into())?;
                Some(int.wrap(bits))
            }
            Node::SwapBytes(inner, int) => {
                Some(inner.int(record)?.swap_bytes() >> (64 - 8 * int.size))
            }
            _ => None,
        }
    }

    #[inline]
    pub(super) fn bytes<'a>(&'a self, record: Record<'a>) -> Option<&'a [u8]> {
        match self {
            // As in C, reading on from a fixed field reaches the next.
            Node::Bytes(field) if field.storage == Storage::Fixed => {
                record.payload.get(field.offset()..)
            }
            Node::Bytes(field) => field.try_bytes(record.payload),
            Node::Literal(bytes) => Some(bytes),
            Node::Offset(pointer, offset) => pointer
                .bytes(record)?
                .get(usize::try_from(offset.int(record)?).ok()?..),
            Node::Choice(condition, yes, no) => condition.select(yes, no, record)?.bytes(record),
            _ => None,
        }
    }

    /// Appends what `%s` shows.
    pub(super) fn text(
        &self,
        record: Record<'_>,
        kernel: &Kernel,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let count = |node: &Node| Some((node.int(record)? as i32).max(0) as usize);
        match self {
            Node::Literal(text) if text.is_empty() => {}
            Node::Choice(condition, yes, no) => condition
                .select(yes, no, record)?
                .text(record, kernel, out)?,
            Node::Names(table, value) => table.write(value.int(record)?, out),
            Node::TextAt(address) => match address.int(record)? {
                0 => out.extend_from_slice(b"(null)"),
                address => out.extend_from_slice(kernel.printk_string(address)?),
            },
            // A probe stores no bytes at all for a string that it could not read.
            Node::Quoted(text) => match text.bytes(record)? {
                [] => out.extend_from_slice(b"(fault)"),
                text => helpers::write_all([b"\"", until_nul(text), b"\""], out),
            },
            Node::Hex {
                bytes,
                length,
                spaced,
            } => {
                let bytes = bytes.bytes(record)?.get(..count(length)?)?;
                helpers::write_hex(bytes, spaced.then_some(b' '), out);
            }
            Node::Array {
                bytes,
                count: elements,
                size,
            } => {
                let size = count(size)?;
                let length = count(elements)?.checked_mul(size)?;
                let bytes = bytes.bytes(record)?.get(..length)?;
                helpers::write_array(bytes, size, record.abi, out)?;
            }
            Node::HexDump {
                prefix,
                numbers: [kind, row, group, length, ascii],
                bytes,
            } => {
                let dump = HexDump {
                    prefix: until_nul(prefix.bytes(record)?),
                    kind: count(kind)?,
                    row: count(row)?,
                    group: count(group)?,
                    ascii: count(ascii)? != 0,
                };
                dump.write(bytes.bytes(record)?.get(..count(length)?)?, record.abi, out);
            }
            Node::ScsiCommand(bytes) => scsi::write_summary(bytes.bytes(record)?, out)?,
            Node::Printed(spec, value) if spec.conversion == b's' => {
                let start = out.len();
                value.text(record, kernel, out)?;
                spec.finish_text(start, out);
            }
            Node::Printed(spec, value) => spec.write_int(value.int(record)?, out),
            Node::Labelled { field, label, text } => {
                if field.is_present(record.payload) {
                    out.extend_from_slice(label);
                    match text {
                        Some(text) => text.text(record, kernel, out)?,
                        None => write_field_value(field, record.payload, out),
                    }
                }
            }
            Node::Joined(parts) => {
                for part in parts.iter() {
                    part.text(record, kernel, out)?;
                }
            }
            Node::Bitmask(field) => {
                let bytes = field.try_bytes(record.payload)?;
                helpers::write_bitmap(bytes, 8 * bytes.len(), record.abi, out);
            }
            Node::Stack(field) => {
                helpers::write_stack(field.try_bytes(record.payload)?, kernel, out)
            }
            _ => out.extend_from_slice(until_nul(self.bytes(record)?)),
        }
        Some(())
    }
}
