//! The `%p` extensions.

use super::constants::error_name;
use super::helpers::{write_all, write_bit_list, write_bitmap, write_hex, write_separated};
use super::pointee::{write_date, write_escaped, write_pixel_format};
use super::printf::Spec;
use crate::base::abi::{Abi, extend};
use crate::base::digits::{push_decimal, push_hex, push_signed};
use crate::format::kernel::Kernel;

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
        [b'E', ..] | [b'4', b'c', b'c', ..] => Needs::Bytes,
        [b't', b'T', style @ ..] if !style.contains(&b'r') => Needs::Bytes,
        [b'M' | b'm' | b'I' | b'i' | b'U' | b'h' | b'b' | b'a', ..] | [b'N', b'F', ..] => {
            Needs::Bytes
        }
        [
            b'd' | b'D' | b'g' | b'G' | b'r' | b'R' | b't' | b'C' | b'4' | b'O' | b'V' | b'A',
            ..,
        ] => Needs::Kernel,
        _ => Needs::Address,
    }
}

/// `name`, or with `offset` `name+0x1/0x20`, and then any module. An unknown address shows as
/// itself.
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
        if let Some(size) = symbol.size() {
            push_number(out, b"/0x", size);
        }
    }
    write_module(symbol.module_bytes(), out);
}

pub(super) fn write_module(module: Option<&[u8]>, out: &mut Vec<u8>) {
    if let Some(module) = module {
        write_all([b" [", module, b"]"], out);
    }
}

pub(super) fn write_address(
    spec: Spec,
    extension: &[u8],
    address: u64,
    kernel: &Kernel,
    out: &mut Vec<u8>,
) {
    let start = out.len();
    let signed = extend(address, kernel.abi.long_size(), true) as i64;
    match extension.first() {
        Some(b's' | b'f') => write_symbol(address, false, kernel, out),
        Some(b'S' | b'F') => write_symbol(address, true, kernel, out),
        // A return address may lie just past the end of the function that made the call.
        Some(b'B') => write_symbol_near(address, address.wrapping_sub(1), true, kernel, out),
        Some(b'e') if (-4095..0).contains(&signed) => match error_name(-signed, kernel) {
            Some(name) => write_all([b"-", name.as_bytes()], out),
            None => push_signed(out, signed),
        },
        _ => return spec.write_address(address, kernel.abi, out),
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
            let length = spec.width.unwrap_or(1).min(64);
            write_hex(bytes.get(..length)?, separator, out);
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
        [b'E', style @ ..] => {
            write_escaped(bytes.get(..spec.width.unwrap_or(1))?, style, out);
            return Some(());
        }
        [b'4', ..] => write_pixel_format(bytes, abi, out)?,
        [b't', _, style @ ..] => write_date(bytes, style, abi, out)?,
        [kind @ (b'M' | b'm'), style @ ..] => {
            write_mac_address(*bytes.first_chunk()?, *kind == b'M', style, out)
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

fn write_mac_address(mut bytes: [u8; 6], separated: bool, style: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    if style.starts_with(b"R") {
        bytes.reverse();
    }
    let separator = if style.starts_with(b"F") { b'-' } else { b':' };
    write_hex(&bytes, separated.then_some(separator), out);
    if style.ends_with(b"U") {
        out[start..].make_ascii_uppercase();
    }
}

fn write_uuid(mut bytes: [u8; 16], style: Option<u8>, out: &mut Vec<u8>) {
    let start = out.len();
    let groups = [0..4, 4..6, 6..8, 8..10, 10..16];
    if let Some(b'l' | b'L') = style {
        for group in &groups[..3] {
            bytes[group.clone()].reverse();
        }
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
    // These two kinds of address end in an IPv4 address, which is written as one.
    let is_mapped = groups[..6] == [0, 0, 0, 0, 0, 0xffff];
    let is_isatap = groups[4] | 0x200 == 0x200 && groups[5] == 0x5efe;
    let groups = &groups[..if is_mapped || is_isatap { 6 } else { 8 }];
    let zeros_at = |at: usize| groups[at..].iter().take_while(|&&group| group == 0).count();
    // The first of the longest runs of zeros becomes `::`.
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
    const AF_INET: u64 = 2;
    const AF_INET6: u64 = 10;
    let family = abi.read(bytes, 0, 2)?;
    match family {
        AF_INET => write_ipv4(*bytes.get(4..)?.first_chunk()?, !separated, style, abi, out),
        AF_INET6 => {
            let has_brackets = style.iter().any(|letter| b"pfs".contains(letter));
            if has_brackets {
                out.push(b'[');
            }
            let address = bytes.get(8..)?.first_chunk()?;
            write_ipv6(address, separated, style.contains(&b'c'), abi, out);
            if has_brackets {
                out.push(b']');
            }
        }
        _ => {
            out.extend_from_slice(b"(einval)");
            return Some(());
        }
    }
    if style.contains(&b'p') {
        let port = Abi::BIG_32.read(bytes, 2, 2)?;
        out.push(b':');
        push_decimal(out, port, 1);
    }
    if family == AF_INET6 && style.contains(&b'f') {
        let flow_info = Abi::BIG_32.read(bytes, 4, 4)? & 0x0fff_ffff;
        out.push(b'/');
        push_decimal(out, flow_info, 1);
    }
    if family == AF_INET6 && style.contains(&b's') {
        let scope = abi.read(bytes, 24, 4)?;
        out.push(b'%');
        push_decimal(out, scope, 1);
    }
    Some(())
}
