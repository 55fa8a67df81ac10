//! The tokens of filters and of SQL.

use std::ops::{Range, RangeInclusive};

use crate::base::strings::parse_integer;
use crate::{Error, ErrorKind, Result};

const LONGEST_TEXT: usize = 64 << 10;
/// Operators and punctuation. Longer marks come first, so that `<=` is not read as `<`.
const MARKS: [&str; 27] = [
    "&&", "||", "==", "!=", "<>", "<=", ">=", "=~", "!~", "<<", ">>", "<", ">", "=", "~", "!", "(",
    ")", ",", "+", "-", "*", "/", "%", "&", "|", "^",
];

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Token {
    /// It may hold dots. In SQL, a backslash before it keeps it from being a keyword.
    Name(String),
    Number(u64),
    Quoted(String),
    Mark(&'static str),
    /// `CPUS{0-2,5}`.
    Cpus(Vec<RangeInclusive<u32>>),
    End,
}

/// A name, and where it stands in the text.
#[derive(Clone, Debug)]
pub(crate) struct Word {
    pub(crate) text: String,
    pub(crate) span: Range<usize>,
}

/// A cursor over the tokens of a text.
#[derive(Clone)]
pub(crate) struct Tokens<'s> {
    pub(crate) text: &'s str,
    pub(crate) next: Token,
    pub(crate) span: Range<usize>,
    /// Whether a number with a fraction or a unit is taken as if it were in quotes.
    pub(super) takes_units: bool,
}

impl<'s> Tokens<'s> {
    pub(crate) fn new(text: &'s str, start: usize) -> Result<Tokens<'s>> {
        if text.len() > LONGEST_TEXT {
            return Err(Error::new(
                ErrorKind::Invalid,
                format!("the text is longer than {LONGEST_TEXT} bytes"),
            ));
        }
        let mut tokens = Tokens {
            text,
            next: Token::End,
            span: start..start,
            takes_units: false,
        };
        tokens.advance()?;
        Ok(tokens)
    }

    /// Moves on by one token, and returns the token that was next.
    pub(crate) fn advance(&mut self) -> Result<Token> {
        let rest = self.text[self.span.end..].trim_start();
        let start = self.text.len() - rest.len();
        let ends_word = |c: char| !c.is_alphanumeric() && !"_.\\".contains(c);
        let word = &rest[..rest.find(ends_word).unwrap_or(rest.len())];
        let invalid = |message: &str, length| {
            Error::new(ErrorKind::Invalid, message).pointing(self.text, start..start + length)
        };
        let (token, length) = match rest.chars().next() {
            None => (Token::End, 0),
            Some(';') if rest.trim_end() == ";" => (Token::End, 1),
            Some('0'..='9') if self.takes_units && parse_integer(word.as_bytes(), 8).is_none() => {
                (Token::Quoted(word.to_owned()), word.len())
            }
            Some('0'..='9') => {
                let number = parse_integer(word.as_bytes(), 8)
                    .ok_or_else(|| invalid("this is not a 64-bit number", word.len()))?;
                (Token::Number(number as u64), word.len())
            }
            Some(quote @ ('"' | '\'')) => {
                let end = rest[1..]
                    .find(quote)
                    .ok_or_else(|| invalid("this quote is never closed", 1))?;
                (Token::Quoted(rest[1..=end].to_owned()), end + 2)
            }
            Some(_) if word == "CPUS" && rest[word.len()..].trim_start().starts_with('{') => {
                let end = rest
                    .find('}')
                    .ok_or_else(|| invalid("this list is never closed", word.len()))?;
                let list = rest[word.len()..end].trim_start().trim_start_matches('{');
                let cpus = list.split(',').map(cpu_range).collect::<Option<_>>();
                (
                    Token::Cpus(
                        cpus.ok_or_else(|| invalid("expected CPUs, as in `CPUS{0-2,5}`", end + 1))?,
                    ),
                    end + 1,
                )
            }
            Some(_) if !word.is_empty() => (Token::Name(word.to_owned()), word.len()),
            Some(other) => match MARKS.iter().find(|mark| rest.starts_with(**mark)) {
                Some(mark) => (Token::Mark(mark), mark.len()),
                None => {
                    return Err(invalid(
                        &format!("`{other}` has no meaning here"),
                        other.len_utf8(),
                    ));
                }
            },
        };
        self.span = start..start + length;
        Ok(std::mem::replace(&mut self.next, token))
    }

    /// Consumes the next token if it is one of these marks or, in any case, keywords.
    pub(crate) fn accept(&mut self, spellings: &[&str]) -> Result<bool> {
        let found = match &self.next {
            Token::Mark(mark) => spellings.contains(mark),
            Token::Name(name) => spellings
                .iter()
                .any(|keyword| keyword.eq_ignore_ascii_case(name)),
            _ => false,
        };
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    pub(crate) fn expect(&mut self, spellings: &[&str]) -> Result<()> {
        if self.accept(spellings)? {
            Ok(())
        } else {
            Err(self.unexpected(&format!("`{}`", spellings[0])))
        }
    }

    pub(crate) fn expect_end(&self, alternative: &str) -> Result<()> {
        if self.next == Token::End {
            Ok(())
        } else {
            Err(self.unexpected(&format!("{alternative} or the end")))
        }
    }

    pub(crate) fn word(&mut self, what: &str) -> Result<Word> {
        let Token::Name(name) = &self.next else {
            return Err(self.unexpected(what));
        };
        let word = Word {
            text: name.replace('\\', ""),
            span: self.span.clone(),
        };
        self.advance()?;
        Ok(word)
    }

    pub(crate) fn unexpected(&self, wanted: &str) -> Error {
        Error::new(ErrorKind::Invalid, format!("expected {wanted}"))
            .pointing(self.text, self.span.clone())
    }
}

fn cpu_range(text: &str) -> Option<RangeInclusive<u32>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|range| !range.is_empty())
}
