//! The `%p` extensions.

use super::constants::error_name;
use super::digits::{push_decimal, push_hex, push_signed};
use super::helpers::{write_bit_list, write_bitmap, write_hex, write_separated};
use super::printf::Spec;
use crate::base::abi::{Abi, extend};
use crate::kernel::Kernel;

/// What an extension needs of its argument.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Needs {
    Address,
    /// The bytes that it points at.
    Bytes,
    /// A structure that only the kernel can read.
    Kernel,
}

pub(super) fn needs(extension: &[u8]) -> Needs {
    match extension {
        [b'f', b'w', ..] => Needs::Kernel,
        [b'M' | b'm' | b'I' | b'i' | b'U' | b'h' | b'b' | b'a', ..] | [b'N', b'F', ..] => {
            Needs::Bytes
        }
        [
            b'd' | b'D' | b'E' | b'g' | b'G' | b'r' | b'R' | b't' | b'C' | b'4' | b'O' | b'V'
            | b'A',
            ..,
        ] => Needs::Kernel,
        _ => Needs::Address,
    }
}

/// `name`, or with `offset` `name+0x1/0x20`, and then any module. An unknown address shows as itself.
pub(crate) fn write_symbol(address: u64, offset: bool, kernel: &Kernel, out: &mut Vec<u8>) {
    write_symbol_near(address, address, offset, kernel, out);
}

fn write_symbol_near(
    address: u64,
    looked_up: u64,
    offset: bool,
    kernel: &Kernel,
    out: &mut Vec<u8>,
) {
    let push_number = |out: &mut Vec<u8>, prefix: &[u8], number| {
        out.extend_from_slice(prefix);
        push_hex(out, number, 1);
    };
    let Some(symbol) = kernel.symbols().resolve(looked_up) else {
        return push_number(out, b"0x", address);
    };
    out.extend_from_slice(symbol.name_bytes());
    if offset {
        push_number(out, b"+0x", address.wrapping_sub(symbol.address()));
        symbol
            .size()
            .into_iter()
            .for_each(|size| push_number(out, b"/0x", size));
    }
    write_module(symbol.module_bytes(), out);
}

pub(super) fn write_module(module: Option<&[u8]>, out: &mut Vec<u8>) {
    module
        .into_iter()
        .flat_map(|module| [b" [", module, b"]"])
        .for_each(|part| out.extend_from_slice(part));
}

pub(super) fn write_address(
    spec: Spec,
    extension: &[u8],
    address: u64,
    kernel: &Kernel,
    out: &mut Vec<u8>,
) {
    let (start, abi) = (out.len(), kernel.abi);
    match (
        extension.first(),
        extend(address, abi.long_size(), true) as i64,
    ) {
        (Some(b's' | b'f'), _) => write_symbol(address, false, kernel, out),
        (Some(b'S' | b'F'), _) => write_symbol(address, true, kernel, out),
        (Some(b'B'), _) => write_symbol_near(address, address.wrapping_sub(1), true, kernel, out),
        (Some(b'e'), error @ -4095..=-1) => match error_name(-error, kernel) {
            Some(name) => out.extend([b'-'].iter().chain(name.as_bytes())),
            None => push_signed(out, error),
        },
        _ => return spec.write_address(address, abi, out),
    }
    spec.finish_text(start, out);
}

pub(super) fn write_bytes(
    spec: Spec,
    extension: &[u8],
    bytes: &[u8],
    abi: Abi,
    out: &mut Vec<u8>,
) -> Option<()> {
    let start = out.len();
    match extension {
        [b'h', style @ ..] => {
            let separator = match style.first() {
                Some(b'C') => Some(b':'),
                Some(b'D') => Some(b'-'),
                Some(b'N') => None,
                _ => Some(b' '),
            };
            write_hex(
                bytes.get(..spec.width.unwrap_or(1).min(64))?,
                separator,
                out,
            );
            return Some(());
        }
        [b'b', style @ ..] => {
            let write = if style.starts_with(b"l") {
                write_bit_list
            } else {
                write_bitmap
            };
            write(bytes, spec.width.unwrap_or(0), abi, out);
            return Some(());
        }
        [kind @ (b'M' | b'm'), style @ ..] => {
            let mut address = *bytes.first_chunk::<6>()?;
            if style.starts_with(b"R") {
                address.reverse();
            }
            write_hex(
                &address,
                (*kind == b'M').then_some(if style.starts_with(b"F") { b'-' } else { b':' }),
                out,
            );
            if style.ends_with(b"U") {
                out[start..].make_ascii_uppercase();
            }
        }
        [b'U', style @ ..] => write_uuid(*bytes.first_chunk()?, style.first().copied(), out),
        [kind, b'4', style @ ..] => {
            write_ipv4(*bytes.first_chunk()?, *kind == b'i', style, abi, out)
        }
        [kind, b'6', style @ ..] => write_ipv6(
            bytes.first_chunk()?,
            *kind == b'I',
            style.starts_with(b"c"),
            abi,
            out,
        ),
        [kind, b'S', style @ ..] => write_socket_address(bytes, *kind == b'I', style, abi, out)?,
        [b'N', ..] | [b'a', ..] => {
            let size = if extension[0] == b'N' {
                8
            } else {
                abi.long_size()
            };
            out.extend_from_slice(b"0x");
            push_hex(out, abi.read(bytes, 0, size)?, 2 * size);
        }
        _ => return None,
    }
    spec.finish_text(start, out);
    Some(())
}

fn write_uuid(mut bytes: [u8; 16], style: Option<u8>, out: &mut Vec<u8>) {
    let (start, groups) = (out.len(), [0..4, 4..6, 6..8, 8..10, 10..16]);
    if let Some(b'l' | b'L') = style {
        groups[..3]
            .iter()
            .for_each(|group| bytes[group.clone()].reverse());
    }
    write_separated(groups, Some(b'-'), out, |group, out| {
        write_hex(&bytes[group], None, out)
    });
    if let Some(b'B' | b'L') = style {
        out[start..].make_ascii_uppercase();
    }
}

fn write_ipv4(mut bytes: [u8; 4], padded: bool, style: &[u8], abi: Abi, out: &mut Vec<u8>) {
    if style.contains(&b'l') || style.contains(&b'h') && !abi.is_big_endian() {
        bytes.reverse();
    }
    write_separated(bytes, Some(b'.'), out, |byte, out| {
        push_decimal(out, byte.into(), if padded { 3 } else { 1 })
    });
}

fn write_ipv6(bytes: &[u8; 16], colons: bool, compressed: bool, abi: Abi, out: &mut Vec<u8>) {
    let groups: [u64; 8] =
        std::array::from_fn(|n| u16::from_be_bytes([bytes[2 * n], bytes[2 * n + 1]]).into());
    if !(colons && compressed) {
        return write_separated(groups, colons.then_some(b':'), out, |group, out| {
            push_hex(out, group, 4)
        });
    }
    let is_mapped = groups[..6] == [0, 0, 0, 0, 0, 0xffff];
    let is_isatap = groups[4] | 0x200 == 0x200 && groups[5] == 0x5efe;
    let groups = &groups[..if is_mapped || is_isatap { 6 } else { 8 }];
    let zeros_at = |at: usize| groups[at..].iter().take_while(|&&group| group == 0).count();
    let gap = (0..groups.len())
        .rev()
        .max_by_key(|&at| zeros_at(at))
        .filter(|&at| zeros_at(at) > 1);
    let write_groups = |groups: &[u64], out: &mut Vec<u8>| {
        write_separated(groups, Some(b':'), out, |&group, out| {
            push_hex(out, group, 1)
        })
    };
    write_groups(&groups[..gap.unwrap_or(groups.len())], out);
    if let Some(at) = gap {
        out.extend_from_slice(b"::");
        write_groups(&groups[at + zeros_at(at)..], out);
    }
    if groups.len() == 6 {
        out.push(b':');
        write_ipv4(
            [bytes[12], bytes[13], bytes[14], bytes[15]],
            false,
            b"",
            abi,
            out,
        );
    }
}

fn write_socket_address(
    bytes: &[u8],
    separated: bool,
    style: &[u8],
    abi: Abi,
    out: &mut Vec<u8>,
) -> Option<()> {
    let port = (b'p', b':', Abi::BIG_32.read(bytes, 2, 2));
    let additions: &[_] = match abi.read(bytes, 0, 2)? {
        2 => {
            write_ipv4(*bytes.get(4..)?.first_chunk()?, !separated, style, abi, out);
            &[port]
        }
        10 => {
            let has_brackets = style.iter().any(|letter| b"pfs".contains(letter));
            out.extend(has_brackets.then_some(b'['));
            write_ipv6(
                bytes.get(8..)?.first_chunk()?,
                separated,
                style.contains(&b'c'),
                abi,
                out,
            );
            out.extend(has_brackets.then_some(b']'));
            let flow = Abi::BIG_32.read(bytes, 4, 4).map(|flow| flow & 0x0fff_ffff);
            &[
                port,
                (b'f', b'/', flow),
                (b's', b'%', abi.read(bytes, 24, 4)),
            ]
        }
        _ => {
            out.extend_from_slice(b"(einval)");
            &[]
        }
    };
    for &(_, mark, number) in additions
        .iter()
        .filter(|(letter, ..)| style.contains(letter))
    {
        out.push(mark);
        push_decimal(out, number?, 1);
    }
    Some(())
}
