//! The kernel's printf: its conversions, and how it lays out numbers and strings.

use crate::base::abi::Abi;
use crate::base::digits::{push_decimal, push_hex, push_spaces};
use crate::format::description::ctype::IntType;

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
                let percent = format.iter().position(|&byte| byte == b'%');
                let (literal, rest) = format.split_at(percent.unwrap_or(format.len()));
                (Part::Literal(literal), rest)
            }
        };
        Some(part)
    })
}

/// Takes a width or a precision from the start of `text`.
fn take_number(text: &mut &[u8]) -> Option<usize> {
    let length = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    if length == 0 {
        return None;
    }
    let mut value = 0;
    for digit in &text[..length] {
        value = (value * 10 + i64::from(digit - b'0')).min(WIDEST);
    }
    *text = &text[length..];
    Some(value as usize)
}

fn conversion(mut text: &[u8], abi: Abi) -> Option<(Part<'_>, &[u8])> {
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
    if let Some(rest) = text.strip_prefix(b"*") {
        text = rest;
        spec.takes_width = true;
    } else {
        spec.width = take_number(&mut text);
    }
    if let Some(rest) = text.strip_prefix(b".*") {
        text = rest;
        spec.takes_precision = true;
    } else if let Some(rest) = text.strip_prefix(b".") {
        text = rest;
        spec.precision = take_number(&mut text);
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

    /// How many digits a number that is not negative gets at least, if nothing else is added to
    /// them.
    pub(super) fn least_digits(self) -> Option<usize> {
        let without_padding = Spec {
            zeros: false,
            width: None,
            ..self
        };
        let pads_with_spaces = self.width.is_some() && !self.zeros;
        let digits = self.width.unwrap_or(1);
        (without_padding.is_bare() && !pads_with_spaces && digits <= 8).then_some(digits)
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
        let int = self.int_type();
        let start = out.len();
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
        if is_negative {
            out.push(b'-');
        } else if int.signed
            && let Some(sign) = self.sign
        {
            out.push(sign);
        }
        match self.conversion {
            b'x' | b'X' if self.alternate => out.extend([b'0', self.conversion]),
            b'o' if self.alternate && magnitude != 0 => out.push(b'0'),
            _ => {}
        }
        let mut least = self.precision.unwrap_or(0);
        if self.zeros && !self.left {
            let prefix_length = out.len() - start;
            least = least.max(self.width.unwrap_or(0).saturating_sub(prefix_length));
        }
        self.write_digits(magnitude, least, out);
        self.pad(start, out);
    }

    /// Appends a number in the conversion's base, padded with zeros to `least` digits.
    #[inline]
    fn write_digits(self, magnitude: u64, least: usize, out: &mut Vec<u8>) {
        let digits_start = out.len();
        match self.conversion {
            b'x' | b'X' => push_hex(out, magnitude, least.min(16)),
            b'o' => {
                for place in (0..=magnitude.max(1).ilog2() / 3).rev() {
                    out.push(b'0' + (magnitude >> (3 * place) & 7) as u8);
                }
            }
            _ => push_decimal(out, magnitude, least.min(16)),
        }
        if self.conversion == b'X' {
            out[digits_start..].make_ascii_uppercase();
        }
        let missing = least.saturating_sub(out.len() - digits_start);
        if missing > 0 {
            out.resize(out.len() + missing, b'0');
            out[digits_start..].rotate_right(missing);
        }
    }

    /// Applies the precision and the width to the string that has been written from `start` on.
    #[inline]
    pub(super) fn finish_text(self, start: usize, out: &mut Vec<u8>) {
        if let Some(precision) = self.precision {
            out.truncate(start + precision);
        }
        self.pad(start, out);
    }

    #[inline]
    fn pad(self, start: usize, out: &mut Vec<u8>) {
        let missing = self.width.unwrap_or(0).saturating_sub(out.len() - start);
        if missing > 0 {
            push_spaces(out, missing);
            if !self.left {
                out[start..].rotate_right(missing);
            }
        }
    }
}
