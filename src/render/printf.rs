//! The kernel's printf: its conversions, and how it lays out numbers and strings.

use super::digits::{push_decimal, push_hex, push_spaces};
use crate::base::abi::Abi;
use crate::description::ctype::IntType;

/// The cap on a width or a precision. The kernel's own output ends at about this length.
const WIDEST: i64 = 8192;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Spec {
    left: bool,
    zeros: bool,
    alternate: bool,
    /// What a number that is not negative starts with.
    sign: Option<u8>,
    pub(super) width: Option<usize>,
    pub(super) precision: Option<usize>,
    pub(super) takes_width: bool,
    pub(super) takes_precision: bool,
    /// The size of an integer argument.
    pub(super) size: u8,
    pub(super) conversion: u8,
}

pub(super) enum Part<'f> {
    Literal(&'f [u8]),
    /// With the letters after a `%p`.
    Conversion(Spec, &'f [u8]),
    /// The kernel prints nothing from here on.
    Invalid(&'f [u8]),
}

pub(super) fn parts(mut format: &[u8], abi: Abi) -> impl Iterator<Item = Part<'_>> {
    std::iter::from_fn(move || {
        let part;
        (part, format) = match format {
            [] => return None,
            [b'%', b'%', rest @ ..] => (Part::Literal(b"%"), rest),
            [b'%', rest @ ..] => conversion(rest, abi).unwrap_or((Part::Invalid(format), &[])),
            _ => {
                let (literal, rest) = format.split_at(
                    format
                        .iter()
                        .position(|&byte| byte == b'%')
                        .unwrap_or(format.len()),
                );
                (Part::Literal(literal), rest)
            }
        };
        Some(part)
    })
}

fn conversion(mut text: &[u8], abi: Abi) -> Option<(Part<'_>, &[u8])> {
    fn count(text: &mut &[u8]) -> (Option<usize>, bool) {
        if let Some(rest) = text.strip_prefix(b"*") {
            *text = rest;
            return (None, true);
        }
        let digits;
        (digits, *text) =
            text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let value = digits.iter().fold(0, |value, digit| {
            (value * 10 + i64::from(digit - b'0')).min(WIDEST)
        });
        ((!digits.is_empty()).then_some(value as usize), false)
    }
    let mut spec = Spec::default();
    loop {
        match text.first()? {
            b'-' => spec.left = true,
            b'0' => spec.zeros = true,
            b'#' => spec.alternate = true,
            b'+' => spec.sign = Some(b'+'),
            b' ' => spec.sign = spec.sign.or(Some(b' ')),
            _ => break,
        }
        text = &text[1..];
    }
    (spec.width, spec.takes_width) = count(&mut text);
    if let Some(rest) = text.strip_prefix(b".") {
        text = rest;
        (spec.precision, spec.takes_precision) = count(&mut text);
    }
    (spec.size, text) = match text {
        [b'h', b'h', rest @ ..] => (1, rest),
        [b'h', rest @ ..] => (2, rest),
        [b'l', b'l', rest @ ..] | [b'L', rest @ ..] => (8, rest),
        [b'l' | b'z' | b'Z' | b't', rest @ ..] => (abi.long_size() as u8, rest),
        _ => (4, text),
    };
    let (&letter, rest) = text
        .split_first()
        .filter(|(letter, _)| b"diuoxXcsp".contains(letter))?;
    spec.conversion = letter;
    let extension = if letter == b'p' {
        rest.iter()
            .take_while(|byte| byte.is_ascii_alphanumeric())
            .count()
    } else {
        0
    };
    Some((
        Part::Conversion(spec, &rest[..extension]),
        &rest[extension..],
    ))
}

impl Spec {
    pub(super) fn int_type(self) -> IntType {
        IntType {
            size: self.size,
            signed: matches!(self.conversion, b'd' | b'i'),
        }
    }

    /// Whether nothing but the value shapes the output.
    pub(super) fn is_bare(self) -> bool {
        self == Spec {
            size: self.size,
            conversion: self.conversion,
            ..Spec::default()
        }
    }

    /// How many digits a number that is not negative gets at least, if nothing else is added to them.
    pub(super) fn least_digits(self) -> Option<usize> {
        let is_plain = Spec {
            zeros: false,
            width: None,
            ..self
        }
        .is_bare()
            && (self.zeros || self.width.is_none());
        Some(self.width.unwrap_or(1)).filter(|&digits| is_plain && digits <= 8)
    }

    pub(super) fn set_width(&mut self, argument: u64) {
        self.left |= (argument as i32) < 0;
        self.width = Some(i64::from(argument as i32).abs().min(WIDEST) as usize);
    }

    pub(super) fn set_precision(&mut self, argument: u64) {
        self.precision = Some(i64::from(argument as i32).clamp(0, WIDEST) as usize);
    }

    /// Lays out a pointer as `%px` does.
    pub(super) fn write_address(self, address: u64, abi: Abi, out: &mut Vec<u8>) {
        if self.is_bare() {
            return push_hex(out, address, 2 * abi.long_size());
        }
        let width = self.width.or(Some(2 * abi.long_size()));
        Spec {
            conversion: b'x',
            size: 8,
            zeros: self.zeros || self.width.is_none(),
            width,
            ..self
        }
        .write_int(address, out);
    }

    /// For the integer conversions and `%c`.
    pub(super) fn write_int(self, value: u64, out: &mut Vec<u8>) {
        let (int, start) = (self.int_type(), out.len());
        if self.conversion == b'c' {
            out.push(value as u8);
            return self.pad(start, out);
        }
        let value = int.wrap(value);
        let is_negative = int.signed && (value as i64) < 0;
        let magnitude = if is_negative {
            value.wrapping_neg()
        } else {
            value
        };
        out.extend(if is_negative {
            Some(b'-')
        } else {
            self.sign.filter(|_| int.signed)
        });
        match self.conversion {
            b'x' | b'X' if self.alternate => out.extend([b'0', self.conversion]),
            b'o' if self.alternate && magnitude != 0 => out.push(b'0'),
            _ => {}
        }
        let digits_start = out.len();
        let filled = self
            .width
            .filter(|_| self.zeros && !self.left)
            .unwrap_or(0)
            .saturating_sub(digits_start - start);
        let least = filled.max(self.precision.unwrap_or(0));
        match self.conversion {
            b'x' | b'X' => push_hex(out, magnitude, least.min(16)),
            b'o' => (0..=magnitude.max(1).ilog2() / 3)
                .rev()
                .for_each(|at| out.push(b'0' + (magnitude >> (3 * at) & 7) as u8)),
            _ => push_decimal(out, magnitude, least.min(16)),
        }
        if self.conversion == b'X' {
            out[digits_start..].make_ascii_uppercase();
        }
        if let missing @ 1.. = least.saturating_sub(out.len() - digits_start) {
            out.resize(out.len() + missing, b'0');
            out[digits_start..].rotate_right(missing);
        }
        self.pad(start, out);
    }

    /// Applies the precision and the width to the string that has been written from `start` on.
    #[inline]
    pub(super) fn finish_text(self, start: usize, out: &mut Vec<u8>) {
        out.truncate(
            self.precision
                .map_or(usize::MAX, |precision| start + precision),
        );
        self.pad(start, out);
    }

    #[inline]
    fn pad(self, start: usize, out: &mut Vec<u8>) {
        if let missing @ 1.. = self.width.unwrap_or(0).saturating_sub(out.len() - start) {
            push_spaces(out, missing);
            if !self.left {
                out[start..].rotate_right(missing);
            }
        }
    }
}
