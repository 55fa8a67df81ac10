//! An event's fields as `name=value`, which is also what shows where a message cannot be made.

use super::helpers::write_hex;
use crate::base::digits::{push_decimal, push_hex, push_signed};
use crate::base::strings::until_nul;
use crate::format::description::{Description, Field, Value};

/// A message is cut off here. The kernel's own end at 8 KiB.
pub(super) const LONGEST_MESSAGE: usize = 128 << 10;

/// A value as `tracedat report -R` shows it, but with pointers in decimal.
fn write_value(value: Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Signed(number) => push_signed(out, number),
        Value::Unsigned(number) => push_decimal(out, number, 1),
        Value::Text(text) => out.extend_from_slice(text),
        other => _ = std::io::Write::write_fmt(out, format_args!("{other}")),
    }
}

pub(super) fn write_field(field: &Field, payload: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(field.name().as_bytes());
    out.push(b'=');
    write_field_value(field, payload, out);
}

pub(super) fn write_field_value(field: &Field, payload: &[u8], out: &mut Vec<u8>) {
    match field.try_value(payload) {
        Some(Value::Unsigned(address)) if field.is_pointer() => {
            out.extend_from_slice(b"0x");
            push_hex(out, address, 1);
        }
        Some(Value::Text(text)) => {
            out.extend_from_slice(until_nul(text.strip_suffix(b"\n").unwrap_or(text)))
        }
        Some(value) => write_value(value, out),
        None => out.push(b'?'),
    }
}

pub(crate) fn write_fields(description: &Description, payload: &[u8], out: &mut Vec<u8>) {
    let limit = out.len() + LONGEST_MESSAGE;
    for (index, field) in description.fields().iter().enumerate() {
        if out.len() > limit {
            out.extend_from_slice(b"<cut>");
            return;
        }
        if index > 0 {
            out.push(b' ');
        }
        write_field(field, payload, out);
    }
}

/// For an event that has no known format.
pub(crate) fn write_unknown(format_id: u32, payload: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(b"id=");
    push_signed(out, (format_id as i32).into());
    out.extend_from_slice(b" bytes=");
    write_hex(payload, None, out);
}
