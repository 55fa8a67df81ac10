//! System calls, as each version of the kernel prints them.

use std::io::Write;

use super::arguments::MOST_ARGUMENTS;
use super::helpers::{write_all, write_hex};
use super::names::NameTable;
use crate::base::abi::extend;
use crate::base::digits::{push_decimal, push_hex};
use crate::base::strings::until_nul;
use crate::format::description::{Description, Field, FieldKind};
use crate::format::kernel::Kernel;

/// Earlier kernels print arguments in hex without `0x`.
const FIRST_WITH_PREFIX: (u32, u32) = (6, 18);
const ACCESS_MODE: u64 = 3;

pub(super) struct SyscallEntry {
    arguments: Vec<Argument>,
    /// The flags of `openat`, in a kernel that prints that call in a way of its own.
    open_flags: Option<NameTable>,
}

struct Argument {
    value: Field,
    /// Newer kernels save what some arguments point at.
    pointee: Option<Field>,
}

impl SyscallEntry {
    /// `tables` are those of the format's print fmt.
    pub(super) fn new(description: &Description, tables: &[NameTable]) -> SyscallEntry {
        // The first field is the call's number.
        let values = description
            .fields()
            .iter()
            .skip(1)
            .filter(|field| field.is_integer());
        let with_pointee = |value: &Field| Argument {
            value: value.clone(),
            pointee: description
                .find(&format!("__{}_val", value.name()))
                .cloned(),
        };
        SyscallEntry {
            arguments: values.take(MOST_ARGUMENTS).map(with_pointee).collect(),
            open_flags: tables
                .first()
                .filter(|_| description.name() == "sys_enter_openat")
                .cloned(),
        }
    }

    pub(super) fn write(
        &self,
        description: &Description,
        payload: &[u8],
        kernel: &Kernel,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let name = &description.name()["sys_enter_".len()..];
        write_all([b"sys_", name.as_bytes(), b"("], out);
        let has_prefix = kernel
            .version
            .is_none_or(|version| version >= FIRST_WITH_PREFIX);
        for (index, argument) in self.arguments.iter().enumerate() {
            let value = argument.value.try_uint(payload)?;
            if index > 0 {
                out.extend_from_slice(b", ");
            }
            write_all([argument.value.name().as_bytes(), b": "], out);
            match (&self.open_flags, argument.value.name()) {
                (Some(table), "flags") => {
                    let needs_mode = write_open_flags(value, table, out);
                    if !needs_mode {
                        break;
                    }
                }
                (Some(_), "mode") => _ = write!(out, "0{:03o}", value as u32),
                (Some(_), _) => push_decimal(out, value, 1),
                (None, _) => {
                    if has_prefix && value >= 10 {
                        out.extend_from_slice(b"0x");
                    }
                    push_hex(out, value, 1);
                }
            }
            let Some(pointee) = &argument.pointee else {
                continue;
            };
            let bytes = pointee.try_bytes(payload)?;
            if pointee.kind() == FieldKind::Text {
                write_all([b" \"", until_nul(bytes), b"\""], out);
            } else {
                // A buffer's length is the argument after it.
                let length = self
                    .arguments
                    .get(index + 1)
                    .and_then(|next| next.value.try_uint(payload));
                write_buffer(
                    bytes,
                    (bytes.len() as i64) < i64::from(length.unwrap_or(0) as i32),
                    out,
                );
            }
        }
        out.push(b')');
        Some(())
    }
}

/// Returns whether the flags create a file, so that the call's mode counts.
fn write_open_flags(flags: u64, table: &NameTable, out: &mut Vec<u8>) -> bool {
    let flags = extend(flags, 4, false);
    if flags & ACCESS_MODE == 0 {
        out.extend_from_slice(if flags == 0 {
            b"O_RDONLY"
        } else {
            b"O_RDONLY|"
        });
    }
    table.write_key(flags, out);
    table
        .entries()
        .any(|(mask, name)| matches!(name, "O_CREAT" | "O_TMPFILE") && flags & mask != 0)
}

/// Appends the bytes in hex, and then as text if any of them is printable.
fn write_buffer(bytes: &[u8], is_cut: bool, out: &mut Vec<u8>) {
    let is_printable = |byte: &u8| (b' '..=b'~').contains(byte);
    out.extend_from_slice(b" (");
    write_hex(bytes, Some(b':'), out);
    out.extend_from_slice(if is_cut { b", ...)" } else { b")" });
    if bytes.iter().any(is_printable) {
        out.extend_from_slice(b" \"");
        out.extend(
            bytes
                .iter()
                .map(|byte| if is_printable(byte) { *byte } else { b'.' }),
        );
        out.extend_from_slice(if is_cut { b"\"..." } else { b"\"" });
    }
}
