//! What a print fmt does with a field: whether a `char` array holds bytes, and where a table is.
//!
//! This looks only at the text of each argument, which is enough, and much cheaper than compiling.

use memchr::memmem;

/// The helpers that print bytes or numbers from memory.
const BYTE_HELPERS: [&str; 3] = ["__print_hex", "__print_array", "__print_dynamic_array"];
const TABLE_HELPERS: [&str; 2] = ["__print_flags", "__print_symbolic"];
/// After `%p`, these read bytes at the pointer: addresses, UUIDs, hex dumps and the like.
const POINTEE_EXTENSIONS: &[u8] = b"MmIiUhbE4";

/// A print fmt's arguments, each with its conversion.
pub(super) struct Usage<'f> {
    arguments: Vec<(Conversion, &'f [u8])>,
}

#[derive(Clone, Copy, PartialEq)]
enum Conversion {
    Text,
    Pointee,
    Number,
    Other,
}

impl<'f> Usage<'f> {
    pub(super) fn of(print_fmt: &'f [u8]) -> Usage<'f> {
        let mut parts = split_arguments(print_fmt).into_iter();
        let conversions = conversions_in(parts.next().unwrap_or_default());
        Usage {
            arguments: conversions.into_iter().zip(parts).collect(),
        }
    }

    pub(super) fn table_arguments(
        &self,
        field: &str,
        count: usize,
        new_name: &str,
    ) -> Option<Vec<String>> {
        let looks_up = |argument: &[u8]| {
            mentions(argument, field).next().is_some()
                && TABLE_HELPERS
                    .iter()
                    .any(|helper| memmem::find(argument, helper.as_bytes()).is_some())
        };
        let first = self
            .arguments
            .iter()
            .position(|(_, argument)| looks_up(argument))?;
        let renamed = |&(_, argument): &(Conversion, &[u8])| {
            let mut text = argument.to_vec();
            let places: Vec<_> = mentions(argument, field)
                .filter(|(before, _)| before.ends_with(b"->"))
                .map(|(before, _)| before.len())
                .collect();
            for &at in places.iter().rev() {
                text.splice(at..at + field.len(), new_name.bytes());
            }
            String::from_utf8_lossy(text.trim_ascii()).into_owned()
        };
        Some(
            self.arguments
                .get(first..first + count)?
                .iter()
                .map(renamed)
                .collect(),
        )
    }

    pub(super) fn treats_as_bytes(&self, field: &str) -> bool {
        let mut is_printed_as_text = false;
        let mut is_indexed = false;
        for &(conversion, argument) in &self.arguments {
            for (before, after) in mentions(argument, field) {
                match conversion {
                    Conversion::Pointee => return true,
                    Conversion::Text if is_in_byte_helper(before) => return true,
                    Conversion::Text => is_printed_as_text = true,
                    Conversion::Number => {
                        is_indexed |= after.iter().find(|byte| !b") ".contains(byte)) == Some(&b'[')
                    }
                    Conversion::Other => {}
                }
            }
        }
        is_indexed && !is_printed_as_text
    }
}

/// The text before and after each place where `argument` refers to `field`.
fn mentions<'a>(argument: &'a [u8], field: &'a str) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
    let places = memmem::find_iter(argument, field)
        .map(|at| (&argument[..at], &argument[at + field.len()..]));
    places.filter(|(before, after)| {
        let goes_on = after
            .first()
            .is_some_and(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
        !goes_on && (before.ends_with(b"->") || before.ends_with(b"("))
    })
}

/// Whether the last call of a helper for bytes in `text` is still open at its end.
fn is_in_byte_helper(text: &[u8]) -> bool {
    // A real call has the field among its first arguments, and this keeps a long text cheap.
    let text = &text[text.len().saturating_sub(256)..];
    let Some(start) = BYTE_HELPERS
        .iter()
        .filter_map(|helper| memmem::rfind(text, helper.as_bytes()))
        .max()
    else {
        return false;
    };
    let mut depth = 0;
    for byte in &text[start..] {
        match byte {
            b'(' => depth += 1,
            b')' if depth <= 1 => return false,
            b')' => depth -= 1,
            _ => {}
        }
    }
    true
}

/// Splits at the commas that are outside all brackets and quotes.
fn split_arguments(source: &[u8]) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut depth = 0usize;
    let mut quote = None;
    let mut bytes = source.iter().enumerate();
    while let Some((at, &byte)) = bytes.next() {
        match (quote, byte) {
            (Some(_), b'\\') => _ = bytes.next(),
            (Some(open), _) if open == byte => quote = None,
            (Some(_), _) => {}
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, b'(' | b'{' | b'[') => depth += 1,
            (None, b')' | b'}' | b']') => depth = depth.saturating_sub(1),
            (None, b',') if depth == 0 => {
                parts.push(&source[start..at]);
                start = at + 1;
            }
            _ => {}
        }
    }
    parts.push(&source[start..]);
    parts
}

/// One for each argument that the template takes.
fn conversions_in(template: &[u8]) -> Vec<Conversion> {
    let mut conversions = Vec::new();
    let mut bytes = template.iter().copied().peekable();
    while bytes.any(|byte| byte == b'%') {
        while let Some(modifier) = bytes.next_if(|byte| b"-+ #0123456789.*hlLzZt".contains(byte)) {
            if modifier == b'*' {
                conversions.push(Conversion::Other);
            }
        }
        match bytes.next() {
            Some(b'%') | None => {}
            Some(b's') => conversions.push(Conversion::Text),
            Some(b'p')
                if bytes
                    .peek()
                    .is_some_and(|next| POINTEE_EXTENSIONS.contains(next)) =>
            {
                conversions.push(Conversion::Pointee)
            }
            Some(b'd' | b'i' | b'u' | b'x' | b'X' | b'o') => conversions.push(Conversion::Number),
            Some(_) => conversions.push(Conversion::Other),
        }
    }
    conversions
}
