//! Tests the rows of a table by a filter's condition.

use std::cmp::Ordering;

use super::{Cell, ColumnKind, Notation, Table};
use crate::base::syntax::{Comparison, Condition, Operand, Regex, Word, calculate, glob_matches};
use crate::{Clock, Error, ErrorKind, Result};

type Test<'t> = Box<dyn Fn(&[Cell]) -> bool + 't>;

type TextTest<'t> = Box<dyn Fn(&[u8]) -> bool + 't>;

#[derive(Clone, Copy)]
enum Number {
    Integer(i128),
    Real(f64),
}

impl Number {
    /// A device and an address are numbers too, although they are text.
    fn of(cell: &Cell) -> Option<Number> {
        match cell {
            &Cell::Integer(number) => Some(Number::Integer(number)),
            &Cell::Real(number) => Some(Number::Real(number)),
            &Cell::Flag(flag) => Some(Number::Integer(flag.into())),
            Cell::Text(text) => Notation::read(text).map(|number| Number::Integer(number.into())),
            _ => None,
        }
    }

    fn real(self) -> f64 {
        match self {
            Number::Integer(number) => number as f64,
            Number::Real(number) => number,
        }
    }

    fn apply(self, operator: &str, other: Number) -> Option<Number> {
        if let (Number::Integer(left), Number::Integer(right)) = (self, other) {
            return calculate(left, operator.as_bytes()[0], right).map(Number::Integer);
        }
        let (left, right) = (self.real(), other.real());
        Some(Number::Real(match operator {
            "+" => left + right,
            "-" => left - right,
            "*" => left * right,
            "/" => left / right,
            _ => return None,
        }))
    }

    fn compare(self, other: Number) -> Option<Ordering> {
        match (self, other) {
            (Number::Integer(left), Number::Integer(right)) => Some(left.cmp(&right)),
            _ => self.real().partial_cmp(&other.real()),
        }
    }
}

enum Term {
    Constant(Number),
    Column(usize),
}

impl Term {
    fn value(&self, row: &[Cell]) -> Option<Number> {
        match *self {
            Term::Constant(number) => Some(number),
            Term::Column(column) => Number::of(&row[column]),
        }
    }
}

struct Binder<'b> {
    table: &'b Table,
    text: &'b str,
    clock: &'b Clock,
}

impl Table {
    /// The rows that meet a condition, whose source is `text`. A comparison with a null is false.
    pub(crate) fn rows_meeting(
        &self,
        condition: &Condition,
        text: &str,
        clock: &Clock,
    ) -> Result<Table> {
        let test = Binder {
            table: self,
            text,
            clock,
        }
        .bind(condition)?;
        Ok(Table {
            name: self.name.clone(),
            columns: self.columns.clone(),
            rows: self.rows.iter().filter(|row| test(row)).cloned().collect(),
            remarks: self.remarks.clone(),
            notations: self.notations.clone(),
            key_count: self.key_count,
        })
    }
}

impl Binder<'_> {
    fn bind<'c>(&self, condition: &'c Condition) -> Result<Test<'c>> {
        let each = |parts: &'c [Condition]| {
            Result::<Vec<_>>::from_iter(parts.iter().map(|part| self.bind(part)))
        };
        Ok(match condition {
            Condition::All(parts) => {
                let tests = each(parts)?;
                Box::new(move |row| tests.iter().all(|test| test(row)))
            }
            Condition::Any(parts) => {
                let tests = each(parts)?;
                Box::new(move |row| tests.iter().any(|test| test(row)))
            }
            Condition::Not(inner) => {
                let test = self.bind(inner)?;
                Box::new(move |row| !test(row))
            }
            Condition::Compare(comparison) => {
                let column = self.column(&comparison.field)?;
                let is_text = |row: &Vec<Cell>| {
                    row[column] != Cell::Null && Number::of(&row[column]).is_none()
                };
                let has_text = [ColumnKind::Text, ColumnKind::Texts]
                    .contains(&self.table.columns[column].1)
                    && (matches!(comparison.value, Operand::Quoted(_))
                        || self.table.rows.iter().any(is_text));
                if has_text {
                    self.bind_text(column, comparison)?
                } else {
                    self.bind_number(column, comparison)?
                }
            }
        })
    }

    fn column(&self, word: &Word) -> Result<usize> {
        self.table
            .column(&word.text)
            .map_err(|error| error.pointing(self.text, word.span.clone()))
    }

    fn mismatch(&self, comparison: &Comparison, rest: &str) -> Error {
        let message = format!("`{}` {rest}", comparison.field.text);
        Error::new(ErrorKind::WrongType, message).pointing(self.text, comparison.value_span.clone())
    }

    /// A list matches if any of its elements does.
    fn bind_text<'c>(&self, column: usize, comparison: &'c Comparison) -> Result<Test<'c>> {
        let matches: TextTest<'c> = match (
            &comparison.value,
            comparison.relation,
            &comparison.arithmetic,
        ) {
            (Operand::Quoted(wanted), "==" | "!=", None) => {
                Box::new(|text| text == wanted.as_bytes())
            }
            (Operand::Quoted(glob), "~", None) => match glob.strip_prefix('!') {
                Some(glob) => Box::new(|text| !glob_matches(glob.as_bytes(), text)),
                None => Box::new(|text| glob_matches(glob.as_bytes(), text)),
            },
            (Operand::Quoted(pattern), "=~" | "!~", None) => {
                let regex = Regex::new(pattern, false)?;
                Box::new(move |text| regex.matches(text))
            }
            _ => {
                return Err(self.mismatch(
                    comparison,
                    "is text: compare it by `==`, `!=`, `~`, `=~` or `!~` with text in quotes",
                ));
            }
        };
        let wanted = !comparison.relation.starts_with('!');
        Ok(Box::new(move |row| match &row[column] {
            Cell::Text(text) => matches(text) == wanted,
            Cell::Texts(texts) => texts.iter().any(|text| matches(text.as_bytes())) == wanted,
            _ => false,
        }))
    }

    fn bind_number<'c>(&self, column: usize, comparison: &'c Comparison) -> Result<Test<'c>> {
        let holds = match comparison.relation {
            "==" => Ordering::is_eq,
            "!=" => Ordering::is_ne,
            "<" => Ordering::is_lt,
            "<=" => Ordering::is_le,
            ">" => Ordering::is_gt,
            ">=" => Ordering::is_ge,
            _ => {
                return Err(self.mismatch(comparison, "is a number, and must be compared with one"));
            }
        };
        let kind = self.table.columns[column].1;
        let arithmetic = match &comparison.arithmetic {
            Some((operator @ ("+" | "-"), operand)) => {
                Some((*operator, self.term(operand, kind, comparison)?))
            }
            Some((operator, operand)) => {
                Some((*operator, self.term(operand, ColumnKind::Real, comparison)?))
            }
            None => None,
        };
        let right = self.term(&comparison.value, kind, comparison)?;
        let order = move |row: &[Cell]| {
            let mut left = Number::of(&row[column])?;
            if let Some((operator, term)) = &arithmetic {
                left = left.apply(operator, term.value(row)?)?;
            }
            left.compare(right.value(row)?)
        };
        Ok(Box::new(move |row| order(row).is_some_and(holds)))
    }

    /// A point in time may be written as a report prints it. A length of time with a fraction needs its unit.
    fn term(&self, operand: &Operand, kind: ColumnKind, comparison: &Comparison) -> Result<Term> {
        Ok(Term::Constant(match operand {
            Operand::Number(number) => Number::Integer(*number),
            Operand::Field(word) => return self.column(word).map(Term::Column),
            Operand::Quoted(text) => match (text.parse::<f64>(), kind) {
                (Ok(_), ColumnKind::Duration) => {
                    return Err(
                        self.mismatch(comparison, "is a time: give its unit, as in `1.5ms`")
                    );
                }
                (Ok(number), _) if kind != ColumnKind::Timestamp => Number::Real(number),
                _ => {
                    let (sign, time) = text
                        .strip_prefix('-')
                        .map_or((1, &text[..]), |time| (-1, time));
                    let time = self.clock.parse_time(time).map_err(|error| {
                        error.pointing(self.text, comparison.value_span.clone())
                    })?;
                    Number::Integer(sign * i128::from(time))
                }
            },
            _ => {
                return Err(self.mismatch(comparison, "is a number, and must be compared with one"));
            }
        }))
    }
}
