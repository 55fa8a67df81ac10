//! `trace_printk`, whose records hold the address of a format and its arguments, packed.

use super::digits::push_hex;
use super::fields::LONGEST_MESSAGE;
use super::pointers::{self, Needs};
use super::printf::{Part, Spec, parts};
use crate::base::abi::Abi;
use crate::kernel::Kernel;

/// The two things that kernels have changed about the packing.
#[derive(Clone, Copy, PartialEq)]
struct Packing {
    /// `%hd` and `%hhd` take four bytes.
    widens_shorts: bool,
    /// `%pI4` and its kin are stored as text, not as a pointer.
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
    packing: Packing,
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
            b'p' if is_kept_as_pointer || !self.packing.stores_text => self.abi.long_size(),
            b's' | b'p' => {
                let rest = self.bytes.get(self.at..)?;
                let text = &rest[..rest.iter().position(|&byte| byte == 0)?];
                self.at += text.len() + 1;
                return (spec.conversion == b's' || text.is_ascii())
                    .then_some(Argument::Text(text));
            }
            b'c' => 1,
            _ if self.packing.widens_shorts => spec.size.max(4).into(),
            _ => spec.size.into(),
        };
        self.int(size).map(Argument::Int)
    }
}

/// The kernel's version suggests a packing. Since changes get backported, another is taken if only that one uses up
/// the record exactly.
fn choose_packing(template: &[u8], bytes: &[u8], kernel: &Kernel) -> Packing {
    let (abi, version) = (kernel.abi, kernel.version.unwrap_or((4, 0)));
    let likely = Packing {
        widens_shorts: version >= (6, 14),
        stores_text: version >= (4, 16),
    };
    let slack = |packing| {
        let mut arguments = Arguments {
            bytes,
            at: 0,
            abi,
            packing,
        };
        for part in parts(template, abi) {
            if let Part::Conversion(mut spec, extension) = part {
                arguments.next(&mut spec, extension)?;
            }
        }
        Some(bytes.len() - arguments.at)
    };
    let flipped = |(shorts, text): (bool, bool)| Packing {
        widens_shorts: likely.widens_shorts != shorts,
        stores_text: likely.stores_text != text,
    };
    let mut candidates = [(false, false), (true, false), (false, true), (true, true)]
        .map(flipped)
        .into_iter();
    // Machines that align records to eight bytes leave more slack.
    let exact = candidates
        .clone()
        .find(|&packing| slack(packing).is_some_and(|slack| slack < 4));
    exact
        .or_else(|| candidates.find(|&packing| slack(packing).is_some_and(|slack| slack < 8)))
        .unwrap_or(likely)
}

pub(super) fn write(template: &[u8], bytes: &[u8], kernel: &Kernel, out: &mut Vec<u8>) {
    let template = &template[..template.len().min(4096)];
    let mut arguments = Arguments {
        bytes,
        at: 0,
        abi: kernel.abi,
        packing: choose_packing(template, bytes, kernel),
    };
    let limit = out.len() + LONGEST_MESSAGE;
    for part in parts(template, kernel.abi) {
        let (mut spec, extension) = match part {
            _ if out.len() > limit => return,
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
