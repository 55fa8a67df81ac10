//! Appending numbers and short strings fast. Each writes a fixed number of bytes and then cuts the
//! surplus off, which takes no call and no branch on the length.

const ASCII_ZEROS: u64 = 0x3030_3030_3030_3030;
const EIGHT_DIGITS: u64 = 100_000_000;

#[inline(always)]
pub(crate) fn push_start<const N: usize>(out: &mut Vec<u8>, bytes: &[u8; N], length: usize) {
    let end = out.len() + length;
    out.extend_from_slice(bytes);
    out.truncate(end);
}

/// Appends the first `length` of `bytes`.
#[inline(always)]
pub(crate) fn push_text(out: &mut Vec<u8>, bytes: &[u8], length: usize) {
    match (bytes.first_chunk::<16>(), bytes.first_chunk::<8>()) {
        (Some(start), _) if length <= 16 => push_start(out, start, length),
        (_, Some(start)) if length <= 8 => push_start(out, start, length),
        _ => out.extend_from_slice(&bytes[..length]),
    }
}

#[inline(always)]
pub(crate) fn push_spaces(out: &mut Vec<u8>, count: usize) {
    if count <= 32 {
        push_start(out, &[b' '; 32], count)
    } else {
        out.resize(out.len() + count, b' ')
    }
}

/// The eight decimal digits of `value`, one per byte, the first in the lowest.
#[inline(always)]
const fn decimal_digits(value: u64) -> u64 {
    let halves = (value / 10_000) | (value % 10_000) << 32;
    let hundreds = ((halves * 10_486) >> 20) & 0x0000_007f_0000_007f;
    let pairs = hundreds | (halves - hundreds * 100) << 16;
    let tens = ((pairs * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | (pairs - tens * 10) << 8
}

/// The last four of those digits. Most numbers in a trace are this small, and a load is quicker
/// than the arithmetic.
static SMALL_DIGITS: [u32; 1024] = {
    let mut table = [0; 1024];
    let mut value = 0;
    while value < table.len() {
        table[value] = (decimal_digits(value as u64) >> 32) as u32;
        value += 1;
    }
    table
};

/// Appends the digits after the leading zeros, but at least `least` of them.
#[inline(always)]
fn push_digits(out: &mut Vec<u8>, digits: u64, ascii: u64, least: usize) {
    let skipped = (digits.trailing_zeros() as usize / 8).min(8 - least.clamp(1, 8));
    push_start(out, &(ascii >> (8 * skipped)).to_le_bytes(), 8 - skipped);
}

/// Pads with zeros to `least` digits.
#[inline(always)]
pub(crate) fn push_decimal(out: &mut Vec<u8>, mut value: u64, mut least: usize) {
    if value >= EIGHT_DIGITS || least > 8 {
        push_high_decimal(out, value / EIGHT_DIGITS, least.saturating_sub(8));
        value %= EIGHT_DIGITS;
        least = 8;
    }
    let digits = match SMALL_DIGITS.get(value as usize) {
        Some(&low) => u64::from(low) << 32,
        None => decimal_digits(value),
    };
    push_digits(out, digits, digits | ASCII_ZEROS, least);
}

#[inline(never)]
fn push_high_decimal(out: &mut Vec<u8>, value: u64, least: usize) {
    push_decimal(out, value, least);
}

#[inline(always)]
pub(crate) fn push_signed(out: &mut Vec<u8>, value: i64) {
    if value < 0 {
        out.push(b'-');
    }
    push_decimal(out, value.unsigned_abs(), 1);
}

/// Pads with zeros to `least` digits, of at most 16.
#[inline]
pub(crate) fn push_hex(out: &mut Vec<u8>, value: u64, mut least: usize) {
    let mut push_half = |half: u64, least| {
        let halves = (half >> 16) | (half & 0xffff) << 32;
        let bytes =
            ((halves >> 8) & 0x0000_00ff_0000_00ff) | (halves & 0x0000_00ff_0000_00ff) << 16;
        let digits = ((bytes >> 4) & 0x000f_000f_000f_000f) | (bytes & 0x000f_000f_000f_000f) << 8;
        let letters = ((digits + 0x0606_0606_0606_0606) >> 4) & 0x0101_0101_0101_0101;
        push_digits(out, digits, digits + ASCII_ZEROS + letters * 39, least);
    };
    if value >> 32 != 0 || least > 8 {
        push_half(value >> 32, least.saturating_sub(8));
        least = 8;
    }
    push_half(value & 0xffff_ffff, least);
}

/// A string that is appended often.
#[derive(Clone, Debug, Default)]
pub(crate) struct Snippet {
    start: [u8; 32],
    length: usize,
    rest: Vec<u8>,
}

impl Snippet {
    pub(crate) fn new(text: &[u8]) -> Snippet {
        let (head, rest) = text.split_at(text.len().min(32));
        let mut start = [0; 32];
        start[..head.len()].copy_from_slice(head);
        Snippet {
            start,
            length: head.len(),
            rest: rest.to_vec(),
        }
    }

    #[inline(always)]
    pub(crate) fn push_to(&self, out: &mut Vec<u8>) {
        push_start(out, &self.start, self.length);
        if !self.rest.is_empty() {
            out.extend_from_slice(&self.rest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_equal_those_of_std() {
        let near_powers = (0..20).flat_map(|power| [10u64.pow(power) - 1, 10u64.pow(power)]);
        let spread = (0..20_000u64).map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (n % 64));
        for (index, value) in near_powers
            .chain(spread)
            .chain(0..20_000)
            .chain([u64::MAX])
            .enumerate()
        {
            let mut out = Vec::new();
            let least = index % 17;
            push_decimal(&mut out, value, least);
            push_hex(&mut out, value, least);
            push_signed(&mut out, value as i64);
            assert_eq!(
                String::from_utf8(out).unwrap(),
                format!("{value:0least$}{value:0least$x}{}", value as i64)
            );
        }
    }
}
