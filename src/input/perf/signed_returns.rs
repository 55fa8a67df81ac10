//! arm64's unwinding tables say where a return address is signed, by an instruction that framehop takes for an error.
//! We strip every signature anyway, so that instruction is turned into one that does nothing.

use super::words::Words;
use crate::base::abi::Abi;

const TOGGLES_SIGNATURE: u8 = 0x2d;
const DOES_NOTHING: u8 = 0;

/// `section` is an `.eh_frame`, or else a `.debug_frame`.
pub(super) fn forget_signatures(section: &mut [u8], is_eh_frame: bool) {
    let mut start = 0;
    while let Some(length @ 4..) = Abi::LITTLE_64.read(section, start, 4)
        && let Some(entry) = section[start + 4..].get_mut(..length as usize)
    {
        for position in find_toggles(entry, is_eh_frame).unwrap_or_default() {
            entry[position] = DOES_NOTHING;
        }
        start += 4 + entry.len();
    }
}

/// Their positions in the entry of one function. `None` for any other entry.
fn find_toggles(entry: &[u8], is_eh_frame: bool) -> Option<Vec<usize>> {
    let mut words = Words::new(entry, Abi::LITTLE_64);
    let skip_block =
        |words: &mut Words<'_>| words.varint().and_then(|size| words.bytes(size)).map(drop);
    // The function's address and size follow the link to the common entry.
    match (words.u32()?, is_eh_frame) {
        (0, true) | (u32::MAX, false) => return None,
        (_, true) => words.bytes(8).and_then(|_| skip_block(&mut words))?,
        (_, false) => _ = words.bytes(16)?,
    }
    let mut found = Vec::new();
    while let Some(&[instruction]) = words.bytes(1) {
        // Its operands: bytes, numbers of any length, and an expression.
        let (bytes, numbers, has_block) = match instruction {
            0x00 | 0x0a | 0x0b | TOGGLES_SIGNATURE | 0x40..=0x7f | 0xc0.. => (0, 0, false),
            0x02..=0x04 => (1 << (instruction - 2), 0, false),
            0x06..=0x08 | 0x0d | 0x0e | 0x13 | 0x2e | 0x80..=0xbf => (0, 1, false),
            0x05 | 0x09 | 0x0c | 0x11 | 0x12 | 0x14 | 0x15 | 0x2f => (0, 2, false),
            0x0f => (0, 0, true),
            0x10 | 0x16 => (0, 1, true),
            _ => return None,
        };
        found
            .extend((instruction == TOGGLES_SIGNATURE).then(|| entry.len() - words.rest.len() - 1));
        words.bytes(bytes)?;
        for _ in 0..numbers {
            words.varint()?;
        }
        if has_block {
            skip_block(&mut words)?;
        }
    }
    Some(found)
}
