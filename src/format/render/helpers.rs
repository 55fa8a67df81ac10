//! The output of the tracer's `__print_*` helpers.

use super::pointers::write_symbol;
use crate::base::abi::Abi;
use crate::base::digits::{push_decimal, push_hex, push_spaces};
use crate::format::description::CpuMask;
use crate::format::kernel::Kernel;

pub(super) fn write_separated<T>(
    items: impl IntoIterator<Item = T>,
    separator: Option<u8>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>),
) {
    for (index, item) in items.into_iter().enumerate() {
        if index > 0
            && let Some(separator) = separator
        {
            out.push(separator);
        }
        write(item, out);
    }
}

/// Appends several byte strings, one after the other.
#[inline]
pub(super) fn write_all<const N: usize>(parts: [&[u8]; N], out: &mut Vec<u8>) {
    for part in parts {
        out.extend_from_slice(part);
    }
}

pub(super) fn write_hex<'b>(
    bytes: impl IntoIterator<Item = &'b u8>,
    separator: Option<u8>,
    out: &mut Vec<u8>,
) {
    write_separated(bytes, separator, out, |&byte, out| {
        push_hex(out, byte.into(), 2)
    });
}

pub(super) fn write_array(bytes: &[u8], size: usize, abi: Abi, out: &mut Vec<u8>) -> Option<()> {
    if !matches!(size, 1 | 2 | 4 | 8) {
        return None;
    }
    out.push(b'{');
    write_separated(bytes.chunks_exact(size), Some(b','), out, |element, out| {
        out.extend_from_slice(b"0x");
        push_hex(out, abi.read(element, 0, size).unwrap_or(0), 1);
    });
    out.push(b'}');
    Some(())
}

/// Groups of 32 bits, the highest first, which has only the digits that it needs.
pub(super) fn write_bitmap(bytes: &[u8], bits: usize, abi: Abi, out: &mut Vec<u8>) {
    let mask = CpuMask::new(bytes, abi);
    write_separated(
        (0..bits).step_by(32).rev(),
        Some(b','),
        out,
        |first, out| {
            let count = (bits - first).min(32);
            let group = (0..count).fold(0, |group, bit| {
                group | u64::from(mask.contains((first + bit) as u32)) << bit
            });
            push_hex(out, group, count.div_ceil(4));
        },
    );
}

pub(super) fn write_bit_list(bytes: &[u8], bits: usize, abi: Abi, out: &mut Vec<u8>) {
    write_separated(
        CpuMask::new(bytes, abi).ranges(bits as u32),
        Some(b','),
        out,
        |(first, last), out| {
            push_decimal(out, first.into(), 1);
            if last > first {
                out.push(b'-');
                push_decimal(out, last.into(), 1);
            }
        },
    );
}

/// The stack field of a synthetic event.
pub(super) fn write_stack(bytes: &[u8], kernel: &Kernel, out: &mut Vec<u8>) {
    out.extend_from_slice(b"STACK:\n");
    let longs = bytes
        .chunks_exact(kernel.abi.long_size())
        .skip(1)
        .filter_map(|long| kernel.abi.read_long(long, 0));
    for address in longs.take_while(|&address| address != 0) {
        out.extend_from_slice(b"=> ");
        write_symbol(address, true, kernel, out);
        out.push(b'\n');
    }
}

pub(super) struct HexDump<'a> {
    pub(super) prefix: &'a [u8],
    /// What starts a row: nothing (0), an address (1) or an offset (2).
    pub(super) kind: usize,
    pub(super) row: usize,
    pub(super) group: usize,
    pub(super) ascii: bool,
}

impl HexDump<'_> {
    pub(super) fn write(&self, bytes: &[u8], abi: Abi, out: &mut Vec<u8>) {
        let row_size = if self.row == 32 { 32 } else { 16 };
        out.push(b'\n');
        for (index, row) in bytes.chunks(row_size).enumerate() {
            out.extend(self.prefix.iter().take(256));
            // The record's own address is not in the file, so the offset stands in for it.
            if let 1 | 2 = self.kind {
                let digits = if self.kind == 1 {
                    2 * abi.long_size()
                } else {
                    8
                };
                push_hex(out, (index * row_size) as u64, digits);
                out.extend_from_slice(b": ");
            }
            let group = if matches!(self.group, 2 | 4 | 8) && row.len() % self.group == 0 {
                self.group
            } else {
                1
            };
            let start = out.len();
            write_separated(row.chunks(group), Some(b' '), out, |bytes, out| {
                push_hex(out, abi.read(bytes, 0, group).unwrap_or(0), 2 * group);
            });
            if self.ascii {
                let hex_width = 2 * row_size + row_size / group + 1;
                push_spaces(out, hex_width - (out.len() - start));
                out.extend(row.iter().map(|&byte| {
                    if matches!(byte, b' '..=b'~') {
                        byte
                    } else {
                        b'.'
                    }
                }));
            }
            out.push(b'\n');
        }
    }
}
