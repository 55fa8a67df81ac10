//! Splits the text of a print fmt into C tokens.

use crate::base::abi::Abi;
use crate::base::strings::parse_digits;
use crate::format::description::ctype::IntType;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token<'s> {
    Name(&'s str),
    Number(u64, IntType),
    Text(Vec<u8>),
    Mark(&'static str),
}

const MARKS: [&str; 45] = [
    "(", ")", ",", "{", "}", "->", "<<=", ">>=", "...", "<<", ">>", "<=", ">=", "==", "!=", "&&",
    "||", "+=", "-=", "*=", "/=", "|=", "&=", "^=", "++", "--", "[", "]", ";", "?", ":", ".", "+",
    "-", "*", "/", "%", "&", "|", "^", "~", "!", "<", ">", "=",
];

pub(super) fn tokenize(mut source: &[u8], abi: Abi) -> Result<Vec<Token<'_>>, String> {
    let mut tokens = Vec::new();
    loop {
        source = source.trim_ascii_start();
        let word_length = source
            .iter()
            .take_while(|&&byte| byte.is_ascii_alphanumeric() || byte == b'_')
            .count();
        let (word, after_word) = source.split_at(word_length);
        let word = str::from_utf8(word).unwrap_or_default();
        let token;
        (token, source) = match source {
            [] | [0, ..] => return Ok(tokens),
            [b'0'..=b'9', ..] => (
                number(word, abi).ok_or_else(|| format!("`{word}` is not a number"))?,
                after_word,
            ),
            _ if word_length > 0 => (Token::Name(word), after_word),
            [b'"', rest @ ..] => {
                let (text, rest) = quoted(rest, b'"')?;
                if let Some(Token::Text(before)) = tokens.last_mut() {
                    before.extend(text);
                    source = rest;
                    continue;
                }
                (Token::Text(text), rest)
            }
            [b'\'', rest @ ..] => match quoted(rest, b'\'')? {
                (text, rest) if text.len() == 1 => {
                    (Token::Number(text[0].into(), IntType::INT), rest)
                }
                _ => return Err("a character literal is not one character".into()),
            },
            [byte, ..] => match MARKS
                .iter()
                .find(|mark| source.starts_with(mark.as_bytes()))
            {
                Some(mark) => (Token::Mark(mark), &source[mark.len()..]),
                None => return Err(format!("`{}` is not C", byte.escape_ascii())),
            },
        };
        tokens.push(token);
    }
}

/// A literal has the first type that holds it; only hex and octal ones become unsigned unasked.
fn number(word: &str, abi: Abi) -> Option<Token<'static>> {
    let digits = word.trim_end_matches(['u', 'U', 'l', 'L']);
    let suffix = &word[digits.len()..];
    let (radix, digits) = match digits.as_bytes() {
        [b'0', b'x' | b'X', digits @ ..] => (16, digits),
        [b'0', b'b' | b'B', digits @ ..] => (2, digits),
        digits @ [b'0', ..] => (8, digits),
        digits => (10, digits),
    };
    let value = parse_digits(digits, radix)?;
    let is_unsigned = suffix.contains(['u', 'U']);
    let sizes = [4, abi.long_size(), 8]
        .into_iter()
        .skip(suffix.matches(['l', 'L']).count());
    let mut candidates =
        sizes.flat_map(|size| [IntType::new(size, true), IntType::new(size, false)]);
    let int = candidates.find(|int| {
        let is_allowed = if int.signed {
            !is_unsigned
        } else {
            is_unsigned || radix != 10
        };
        is_allowed && value <= u64::MAX >> (64 - 8 * int.size + u8::from(int.signed))
    });
    Some(Token::Number(value, int.unwrap_or(IntType::new(8, false))))
}

fn quoted(mut source: &[u8], quote: u8) -> Result<(Vec<u8>, &[u8]), String> {
    fn numeric(digits: &[u8], radix: u32, most: usize) -> (u8, &[u8]) {
        let count = digits
            .iter()
            .take(most)
            .take_while(|&&digit| char::from(digit).is_digit(radix))
            .count();
        (
            parse_digits(&digits[..count], radix).unwrap_or(0) as u8,
            &digits[count..],
        )
    }
    let mut text = Vec::new();
    loop {
        let byte;
        (byte, source) = match source {
            [] => return Err("a string has no end".into()),
            [byte, rest @ ..] if *byte == quote => return Ok((text, rest)),
            [b'\\', b'x', rest @ ..] => numeric(rest, 16, 2),
            [b'\\', b'0'..=b'7', ..] => numeric(&source[1..], 8, 3),
            [b'\\', letter, rest @ ..] => (escaped_byte(*letter), rest),
            [byte, rest @ ..] => (*byte, rest),
        };
        text.push(byte);
    }
}

/// The byte that a backslash and `letter` stand for.
fn escaped_byte(letter: u8) -> u8 {
    match letter {
        b'a' => 0x07,
        b'b' => 0x08,
        b't' => b'\t',
        b'n' => b'\n',
        b'v' => 0x0b,
        b'f' => 0x0c,
        b'r' => b'\r',
        b'e' => 0x1b,
        other => other,
    }
}
