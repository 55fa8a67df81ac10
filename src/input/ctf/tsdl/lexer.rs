//! The tokens of TSDL, which are those of C.

use crate::base::error::{Error, Result};
use crate::base::strings::parse_integer;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'t> {
    Name(&'t str),
    Number(u64),
    /// What stands between the quotes, with its escapes.
    Quoted(&'t str),
    Mark(&'t str),
    End,
}

#[derive(Clone)]
pub(super) struct Tokens<'t> {
    text: &'t str,
    /// What follows the next token.
    rest: &'t str,
    pub(super) next: Token<'t>,
}

impl<'t> Tokens<'t> {
    /// The first call of [`advance`](Self::advance) reads the first token.
    pub(super) fn before_start(text: &'t str) -> Tokens<'t> {
        Tokens {
            text,
            rest: text,
            next: Token::End,
        }
    }

    /// That of the next token, from 1.
    pub(super) fn line(&self) -> usize {
        1 + self.text[..self.text.len() - self.rest.len()]
            .matches('\n')
            .count()
    }

    /// Consumes the next token.
    pub(super) fn advance(&mut self) -> Result<Token<'t>> {
        self.skip_blanks()?;
        let rest = self.rest;
        let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
        let word = &rest[..rest.bytes().take_while(is_in_word).count()];
        let (token, length) = match rest.as_bytes() {
            [] => (Token::End, 0),
            [b'0'..=b'9', ..] => {
                let digits = word.trim_end_matches(['u', 'U', 'l', 'L']);
                let number = parse_integer(digits.as_bytes(), 8)
                    .ok_or_else(|| Error::damaged(format!("`{word:.40}` is no 64-bit number")))?;
                (Token::Number(number as u64), word.len())
            }
            _ if !word.is_empty() => (Token::Name(word), word.len()),
            [b'"', inside @ ..] => {
                let end = closing_quote(inside)
                    .ok_or_else(|| Error::damaged("a string is never closed"))?;
                (Token::Quoted(&rest[1..=end]), end + 2)
            }
            [b':', b'=', ..] => (Token::Mark(":="), 2),
            [b'.', b'.', b'.', ..] => (Token::Mark("..."), 3),
            [mark, ..] if b"{}[]()<>;,.:=+-*".contains(mark) => (Token::Mark(&rest[..1]), 1),
            _ => {
                return Err(Error::damaged(format!(
                    "`{rest:.1}` has no meaning in CTF's metadata"
                )));
            }
        };
        self.rest = &rest[length..];
        Ok(std::mem::replace(&mut self.next, token))
    }

    fn skip_blanks(&mut self) -> Result<()> {
        loop {
            self.rest = self.rest.trim_ascii_start();
            if let Some(comment) = self.rest.strip_prefix("/*") {
                let (_, after) = comment
                    .split_once("*/")
                    .ok_or_else(|| Error::damaged("a comment is never closed"))?;
                self.rest = after;
            } else if self.rest.starts_with("//") {
                self.rest = self.rest.split_once('\n').map_or("", |(_, after)| after);
            } else {
                return Ok(());
            }
        }
    }

    /// Consumes the next token if it is this mark or keyword.
    pub(super) fn accept(&mut self, spelling: &str) -> Result<bool> {
        let is_found =
            matches!(self.next, Token::Mark(text) | Token::Name(text) if text == spelling);
        if is_found {
            self.advance()?;
        }
        Ok(is_found)
    }

    pub(super) fn expect(&mut self, spelling: &str) -> Result<()> {
        if self.accept(spelling)? {
            Ok(())
        } else {
            Err(self.unexpected(&format!("`{spelling}`")))
        }
    }

    pub(super) fn unexpected(&self, wanted: &str) -> Error {
        let found = match self.next {
            Token::Name(text) | Token::Mark(text) | Token::Quoted(text) => format!("`{text:.40}`"),
            Token::Number(number) => number.to_string(),
            Token::End => "the end".to_owned(),
        };
        Error::damaged(format!("expected {wanted}, and found {found}"))
    }

    pub(super) fn optional_name(&mut self) -> Result<Option<&'t str>> {
        let Token::Name(name) = self.next else {
            return Ok(None);
        };
        self.advance()?;
        Ok(Some(name))
    }

    pub(super) fn name(&mut self) -> Result<&'t str> {
        self.optional_name()?
            .ok_or_else(|| self.unexpected("a name"))
    }

    /// Names with dots between them.
    pub(super) fn path(&mut self) -> Result<String> {
        let mut path = self.name()?.to_owned();
        while self.accept(".")? {
            path.extend([".", self.name()?]);
        }
        Ok(path)
    }

    pub(super) fn integer(&mut self) -> Result<i128> {
        let is_negative = self.accept("-")?;
        self.accept("+")?;
        let Token::Number(number) = self.next else {
            return Err(self.unexpected("a number"));
        };
        self.advance()?;
        Ok(if is_negative {
            -i128::from(number)
        } else {
            number.into()
        })
    }

    /// A string, a path, or a number in decimal.
    pub(super) fn value(&mut self) -> Result<String> {
        match self.next {
            Token::Quoted(text) => {
                self.advance()?;
                Ok(unescaped(text))
            }
            Token::Name(_) => self.path(),
            _ => Ok(self.integer()?.to_string()),
        }
    }
}

fn closing_quote(inside: &[u8]) -> Option<usize> {
    let mut position = 0;
    loop {
        match inside.get(position)? {
            b'"' => return Some(position),
            b'\\' => position += 2,
            _ => position += 1,
        }
    }
}

/// Names and labels hardly ever have an escape but that of a quote or a backslash.
fn unescaped(text: &str) -> String {
    let mut plain = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            plain.push(character);
            continue;
        }
        match characters.next() {
            Some('n') => plain.push('\n'),
            Some('t') => plain.push('\t'),
            Some(itself @ ('"' | '\'' | '?' | '\\')) => plain.push(itself),
            other => plain.extend(['\\'].into_iter().chain(other)),
        }
    }
    plain
}
