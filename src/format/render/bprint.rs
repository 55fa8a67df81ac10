//! Renders `trace_printk` records, which hold the address of a format string and its arguments in
//! binary form.

use super::fields::LONGEST_MESSAGE;
use super::pointers::{self, Needs};
use super::printf::{Part, Spec, parts};
use crate::base::abi::Abi;
use crate::base::digits::push_hex;
use crate::format::kernel::Kernel;

/// The two things that kernels have changed about how the arguments are stored.
#[derive(Clone, Copy, PartialEq)]
struct ArgumentLayout {
    /// `%hd` and `%hhd` take four bytes.
    widens_shorts: bool,
    /// `%pI4` and similar conversions are stored as text, not as a pointer.
    stores_text: bool,
}

enum Argument<'a> {
    Int(u64),
    Text(&'a [u8]),
}

struct Arguments<'a> {
    bytes: &'a [u8],
    at: usize,
    abi: Abi,
    layout: ArgumentLayout,
}

impl<'a> Arguments<'a> {
    fn int(&mut self, size: usize) -> Option<u64> {
        let start = self.at.next_multiple_of(size.min(4));
        self.at = start + size;
        self.abi.read(self.bytes, start, size)
    }

    fn next(&mut self, spec: &mut Spec, extension: &[u8]) -> Option<Argument<'a>> {
        if spec.takes_width {
            spec.set_width(self.int(4)?);
        }
        if spec.takes_precision {
            spec.set_precision(self.int(4)?);
        }
        let is_kept_as_pointer =
            pointers::needs(extension) == Needs::Address && !extension.starts_with(b"B");
        let size = match spec.conversion {
            b'p' if is_kept_as_pointer || !self.layout.stores_text => self.abi.long_size(),
            b's' | b'p' => {
                let rest = self.bytes.get(self.at..)?;
                let text = &rest[..rest.iter().position(|&byte| byte == 0)?];
                self.at += text.len() + 1;
                return (spec.conversion == b's' || text.is_ascii())
                    .then_some(Argument::Text(text));
            }
            b'c' => 1,
            _ if self.layout.widens_shorts => spec.size.max(4).into(),
            _ => spec.size.into(),
        };
        self.int(size).map(Argument::Int)
    }
}

/// How many bytes are left after all arguments have been read, or `None` if they do not fit.
fn unused_bytes(template: &[u8], bytes: &[u8], abi: Abi, layout: ArgumentLayout) -> Option<usize> {
    let mut arguments = Arguments {
        bytes,
        at: 0,
        abi,
        layout,
    };
    for part in parts(template, abi) {
        if let Part::Conversion(mut spec, extension) = part {
            arguments.next(&mut spec, extension)?;
        }
    }
    Some(bytes.len() - arguments.at)
}

/// The kernel's version suggests a layout. Since changes get backported, another is taken if only
/// that one uses up the record exactly.
fn choose_layout(template: &[u8], bytes: &[u8], kernel: &Kernel) -> ArgumentLayout {
    let version = kernel.version.unwrap_or((4, 0));
    let likely = ArgumentLayout {
        widens_shorts: version >= (6, 14),
        stores_text: version >= (4, 16),
    };
    // Records are padded to four bytes, or on some machines to eight.
    for alignment in [4, 8] {
        for stores_text in [likely.stores_text, !likely.stores_text] {
            for widens_shorts in [likely.widens_shorts, !likely.widens_shorts] {
                let layout = ArgumentLayout {
                    widens_shorts,
                    stores_text,
                };
                let unused = unused_bytes(template, bytes, kernel.abi, layout);
                if unused.is_some_and(|unused| unused < alignment) {
                    return layout;
                }
            }
        }
    }
    likely
}

pub(super) fn write(template: &[u8], bytes: &[u8], kernel: &Kernel, out: &mut Vec<u8>) {
    let template = &template[..template.len().min(4096)];
    let mut arguments = Arguments {
        bytes,
        at: 0,
        abi: kernel.abi,
        layout: choose_layout(template, bytes, kernel),
    };
    let limit = out.len() + LONGEST_MESSAGE;
    for part in parts(template, kernel.abi) {
        if out.len() > limit {
            return;
        }
        let (mut spec, extension) = match part {
            Part::Conversion(spec, extension) => (spec, extension),
            Part::Literal(text) | Part::Invalid(text) => {
                out.extend_from_slice(text);
                continue;
            }
        };
        let start = out.len();
        match (arguments.next(&mut spec, extension), spec.conversion) {
            (None, _) => out.extend_from_slice(b"<?>"),
            (Some(Argument::Text(text)), b'p') => out.extend_from_slice(text),
            (Some(Argument::Text(text)), _) => {
                out.extend_from_slice(text);
                spec.finish_text(start, out);
            }
            (Some(Argument::Int(address)), b'p')
                if pointers::needs(extension) != Needs::Address =>
            {
                out.extend_from_slice(b"<? 0x");
                push_hex(out, address, 1);
                out.push(b'>');
            }
            (Some(Argument::Int(address)), b'p') => {
                pointers::write_address(spec, extension, address, kernel, out)
            }
            (Some(Argument::Int(value)), _) => spec.write_int(value, out),
        }
    }
}
