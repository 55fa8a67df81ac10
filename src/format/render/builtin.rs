//! Events that the kernel prints with code of its own, whatever their print fmt says.

use super::arguments::write_arguments;
use super::bprint;
use super::fields::LONGEST_MESSAGE;
use super::helpers::{write_all, write_hex};
use super::names::NameTable;
use super::pointers::{write_module, write_symbol};
use super::syscall::SyscallEntry;
use super::tracers::{self, WriteRecord};
use crate::base::abi::extend;
use crate::base::digits::push_hex;
use crate::format::description::{Description, Field, StackKind};
use crate::format::kernel::{Callers, Kernel};

pub(super) enum Builtin {
    Print {
        ip: Field,
        text: Field,
    },
    Bputs {
        ip: Field,
        text: Field,
    },
    Bprint {
        ip: Field,
        template: Field,
        arguments: Field,
    },
    Function {
        ip: Field,
        parent: Field,
        arguments: Option<Field>,
    },
    RawData {
        id: Field,
        bytes: Field,
    },
    Stack(StackKind),
    Tracer(WriteRecord),
    SyscallEntry(SyscallEntry),
    SyscallExit(Field),
}

impl Builtin {
    /// `tables` are those of the format's print fmt.
    pub(super) fn of(format: &Description, tables: &[NameTable]) -> Option<Builtin> {
        if let Some(write) =
            tracers::writer_of(format.name()).filter(|_| format.system() == "ftrace")
        {
            return Some(Builtin::Tracer(write));
        }
        let field = |name| format.find(name).cloned();
        Some(match (format.system(), format.name()) {
            ("ftrace", "print") => Builtin::Print {
                ip: field("ip")?,
                text: field("buf")?,
            },
            ("ftrace", "bputs") => Builtin::Bputs {
                ip: field("ip")?,
                text: field("str")?,
            },
            ("ftrace", "bprint") => Builtin::Bprint {
                ip: field("ip")?,
                template: field("fmt")?,
                arguments: field("buf")?,
            },
            ("ftrace", "function") => Builtin::Function {
                ip: field("ip")?,
                parent: field("parent_ip")?,
                arguments: field("args"),
            },
            ("ftrace", "raw_data") => Builtin::RawData {
                id: field("id")?,
                bytes: field("buf")?,
            },
            ("syscalls", name) if name.starts_with("sys_enter_") => {
                Builtin::SyscallEntry(SyscallEntry::new(format, tables))
            }
            ("syscalls", name) if name.starts_with("sys_exit_") => {
                Builtin::SyscallExit(field("ret")?)
            }
            _ => Builtin::Stack(format.stack_kind()?),
        })
    }

    /// `None` if the payload is too short.
    pub(super) fn write(
        &self,
        description: &Description,
        payload: &[u8],
        kernel: &Kernel,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let write_caller = |ip: &Field, out: &mut Vec<u8>| {
            write_function(ip.try_uint(payload)?, kernel, out);
            out.extend_from_slice(b": ");
            Some(())
        };
        match self {
            Builtin::Print { ip, text } => {
                write_caller(ip, out)?;
                out.extend_from_slice(text.try_text(payload)?);
            }
            Builtin::Bputs { ip, text } => {
                write_caller(ip, out)?;
                let text =
                    string_or_placeholder(text.try_uint(payload)?, kernel, out).unwrap_or_default();
                out.extend_from_slice(&text[..text.len().min(LONGEST_MESSAGE)]);
            }
            Builtin::Bprint {
                ip,
                template,
                arguments,
            } => {
                write_caller(ip, out)?;
                let arguments = payload.get(arguments.offset()..)?;
                match string_or_placeholder(template.try_uint(payload)?, kernel, out) {
                    Some(template) => bprint::write(template, arguments, kernel, out),
                    None => write_hex(arguments, None, out),
                }
            }
            Builtin::Function {
                ip,
                parent,
                arguments,
            } => {
                let ip = ip.try_uint(payload)?;
                write_function(ip, kernel, out);
                if let Some(arguments @ [_, ..]) = arguments
                    .as_ref()
                    .and_then(|field| field.try_bytes(payload))
                {
                    write_arguments(ip, arguments, kernel, out);
                }
                if let parent @ 1.. = parent.try_uint(payload)? {
                    out.extend_from_slice(b" <-");
                    write_function(parent, kernel, out);
                }
            }
            Builtin::RawData { id, bytes } => {
                out.extend_from_slice(b"# ");
                push_hex(out, id.try_uint(payload)?, 1);
                out.extend_from_slice(b" buf: ");
                write_hex(bytes.try_bytes(payload)?, Some(b' '), out);
            }
            Builtin::Stack(kind) => {
                let callers = Callers::of_record(description, payload).unwrap_or_default();
                write_frames(*kind, callers, kernel, out);
            }
            Builtin::Tracer(write) => write(
                tracers::Record {
                    description,
                    payload,
                    kernel,
                },
                out,
            )?,
            Builtin::SyscallEntry(entry) => entry.write(description, payload, kernel, out)?,
            Builtin::SyscallExit(result) => {
                let name = &description.name()["sys_exit_".len()..];
                write_all([b"sys_", name.as_bytes(), b" -> 0x"], out);
                let result = extend(result.try_uint(payload)?, kernel.abi.long_size(), false);
                push_hex(out, result, 1);
            }
        }
        Some(())
    }
}

/// The kernel's string at `address`. If the trace lacks it, this appends a placeholder instead.
fn string_or_placeholder<'k>(
    address: u64,
    kernel: &'k Kernel,
    out: &mut Vec<u8>,
) -> Option<&'k [u8]> {
    let string = kernel.printk_string(address);
    if string.is_none() {
        out.extend_from_slice(b"<? no string at 0x");
        push_hex(out, address, 1);
        out.push(b'>');
    }
    string
}

/// The bare name, without a module.
fn write_function(address: u64, kernel: &Kernel, out: &mut Vec<u8>) {
    match kernel.symbols().resolve(address) {
        Some(symbol) => out.extend_from_slice(symbol.name_bytes()),
        None => write_symbol(address, false, kernel, out),
    }
}

pub(super) fn write_frames(
    kind: StackKind,
    callers: Callers<'_>,
    kernel: &Kernel,
    out: &mut Vec<u8>,
) {
    out.extend_from_slice(if kind == StackKind::Kernel {
        b"<stack trace>"
    } else {
        b"<user stack trace>"
    });
    let limit = out.len() + LONGEST_MESSAGE;
    for frame in kernel.frames(callers) {
        out.extend_from_slice(b"\n => ");
        match (frame.symbol, frame.address().unwrap_or(0)) {
            (Some(symbol), _) => out.extend_from_slice(symbol),
            (None, address) if frame.is_user() => {
                out.extend_from_slice(b" <");
                push_hex(out, address, 2 * kernel.abi.long_size());
                out.push(b'>');
            }
            (None, address) => write_symbol(address, false, kernel, out),
        }
        if frame.is_user() {
            write_module(frame.module, out);
        }
        if out.len() > limit {
            break;
        }
    }
}
