//! What sqlhist's statements for joins and for histograms have in common.

use std::ops::Range;

use super::condition::Condition;
use super::lexer::{Token, Tokens, Word};
use crate::Result;

/// One of the conditions that must all hold, with its place in the text.
pub(crate) type Clause = (Range<usize>, Condition);

impl Tokens<'_> {
    fn is_at_keyword(&self) -> bool {
        let is_keyword = |name: &String| {
            ["FROM", "JOIN", "ON", "WHERE"]
                .iter()
                .any(|keyword| keyword.eq_ignore_ascii_case(name))
        };
        matches!(&self.next, Token::Name(name) if is_keyword(name))
    }

    /// Reads a field, where a time in microseconds is always `TIMESTAMP_USECS`.
    pub(crate) fn sql_field(&mut self) -> Result<Word> {
        if self.is_at_keyword() {
            return Err(self.unexpected("a field"));
        }
        let mut word = self.word("a field")?;
        if let Some(qualifier) = word.text.strip_suffix("common_timestamp.usecs") {
            word.text = format!("{qualifier}TIMESTAMP_USECS");
        }
        Ok(word)
    }

    /// Reads `CAST(FIELD AS TYPE)`, if that comes next. The type is given in lower case.
    pub(crate) fn cast(&mut self) -> Result<Option<(Word, Word)>> {
        let mut inside = self.clone();
        if !(inside.accept(&["CAST"])? && inside.accept(&["("])?) {
            return Ok(None);
        }
        *self = inside;
        let field = self.sql_field()?;
        self.expect(&["AS"])?;
        let mut kind = self.word("a type")?;
        // A type may be several tokens, as `sym-offset` and `buckets=10` are.
        while !matches!(self.next, Token::Mark(")") | Token::End) {
            kind.span.end = self.span.end;
            self.advance()?;
        }
        kind.text = self.text[kind.span.clone()].replace(' ', "").to_lowercase();
        self.expect(&[")"])?;
        Ok(Some((field, kind)))
    }

    /// Reads a name for what came before, with or without `AS`, if there is one.
    pub(crate) fn alias(&mut self) -> Result<Option<Word>> {
        if self.accept(&["AS"])? || matches!(self.next, Token::Name(_)) && !self.is_at_keyword() {
            return Ok(Some(self.word("a name")?));
        }
        Ok(None)
    }

    /// Reads a `WHERE`, if that comes next. Outside brackets, `&&` and commas separate clauses, so
    /// `||` binds tighter there: `a && b || c` is `a && (b || c)`.
    pub(crate) fn where_clauses(&mut self) -> Result<Vec<Clause>> {
        let mut clauses = Vec::new();
        let mut has_more = self.accept(&["WHERE"])?;
        while has_more {
            let mut inside = self.clone();
            let start = self.span.start;
            let mut alternatives = vec![Condition::read_term(self)?];
            while self.accept(&["||", "OR"])? {
                alternatives.push(Condition::read_term(self)?);
            }
            if alternatives.len() == 1 && inside.accept(&["("])? {
                inside.bracketed_clauses(&mut clauses)?;
            } else {
                clauses.push((start..self.span.start, Condition::Any(alternatives)));
            }
            has_more = self.accept(&["&&", "AND", ","])?;
        }
        Ok(clauses)
    }

    /// Within brackets the operators bind as in C.
    fn bracketed_clauses(&mut self, clauses: &mut Vec<Clause>) -> Result<()> {
        let mut parts = self.clone();
        let start = self.span.start;
        let condition = Condition::read(self)?;
        if !matches!(condition, Condition::All(_)) {
            clauses.push((start..self.span.start, condition));
            return Ok(());
        }
        loop {
            let mut inside = parts.clone();
            let start = parts.span.start;
            let part = Condition::read_term(&mut parts)?;
            if inside.accept(&["("])? {
                inside.bracketed_clauses(clauses)?;
            } else {
                clauses.push((start..parts.span.start, part));
            }
            if !parts.accept(&["&&", "AND"])? {
                return Ok(());
            }
        }
    }
}
