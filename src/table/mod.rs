//! The result of an analysis as rows and columns.

mod columns;
mod condition;
mod distribution;
mod notation;
mod order;

use std::cmp::Ordering;
use std::fmt;

use crate::base::strings::{printable, suggestion};
use crate::{Error, ErrorKind, Result};
pub use columns::{Columns, Integer};
pub use distribution::Distribution;
#[cfg(feature = "serde")]
pub(crate) use distribution::WholeDistribution;
pub(crate) use notation::Notation;
pub use order::Order;

/// The result of an analysis as rows and columns, to sort, print or export.
/// [`Columns`] makes one.
///
/// ```
/// # let trace = tracedat::Trace::open("testdata/sched.dat")?;
/// let mut tasks = tracedat::Timeline::new(&trace).table()?;
/// tasks.sort_by("worst_wakeup")?;
/// let name = tasks.column("task")?;
/// println!("{:?} waited longest", tasks.rows()[0][name]);
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Table {
    name: String,
    columns: Vec<(String, ColumnKind)>,
    rows: Vec<Vec<Cell>>,
    remarks: Vec<String>,
    /// Each with the position of its column.
    notations: Vec<(usize, Notation)>,
    /// If its rows are groups, how many of the first columns tell them apart.
    key_count: Option<usize>,
}

/// What a column of a [`Table`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ColumnKind {
    /// Text.
    Text,
    /// Integers that fit an `i64`.
    Signed,
    /// Integers that fit a `u64`.
    Unsigned,
    /// Numbers with a fraction.
    Real,
    /// Lengths of time, as integers in the clock's unit.
    Duration,
    /// Points in time, as integers in the clock's unit.
    Timestamp,
    /// Integers that fit an `i32`.
    Small,
    /// True or false.
    Flag,
    /// Lists of text.
    Texts,
}

/// One value of a [`Table`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Cell {
    /// There is none.
    Null,
    /// An integer, a duration or a timestamp.
    Integer(i128),
    /// A number with a fraction.
    Real(f64),
    /// Text, as the trace's bytes.
    Text(Vec<u8>),
    /// True or false.
    Flag(bool),
    /// A list of text.
    Texts(Vec<String>),
}

impl Cell {
    pub(crate) fn integer(number: impl Integer) -> Cell {
        number.value().map_or(Cell::Null, Cell::Integer)
    }

    pub(crate) fn text(text: impl AsRef<[u8]>) -> Cell {
        Cell::Text(text.as_ref().to_vec())
    }

    /// The greatest number first, text in alphabetical order, and no value last.
    pub(crate) fn order(&self, other: &Cell) -> Ordering {
        match (self, other) {
            (Cell::Integer(own), Cell::Integer(other)) => other.cmp(own),
            (Cell::Real(own), Cell::Real(other)) => other.total_cmp(own),
            (Cell::Text(own), Cell::Text(other)) => own.cmp(other),
            (Cell::Flag(own), Cell::Flag(other)) => other.cmp(own),
            (Cell::Texts(own), Cell::Texts(other)) => own.cmp(other),
            _ => (*self == Cell::Null).cmp(&(*other == Cell::Null)),
        }
    }

    /// The same, but the least integer first. It is the order of keys.
    pub(crate) fn rising_order(&self, other: &Cell) -> Ordering {
        match (self, other) {
            (Cell::Integer(own), Cell::Integer(other)) => own.cmp(other),
            _ => self.order(other),
        }
    }
}

/// The bare value, with `-` for none. Text is [`printable`].
impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Cell::Null => f.pad("-"),
            Cell::Integer(number) => number.fmt(f),
            Cell::Real(number) => number.fmt(f),
            Cell::Flag(flag) => flag.fmt(f),
            Cell::Text(text) => f.pad(&printable(text)),
            Cell::Texts(texts) => f.pad(&printable(texts.join(";").as_bytes())),
        }
    }
}

impl Table {
    /// Its name in an export, such as `functions`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name and the kind of each column.
    pub fn columns(&self) -> impl ExactSizeIterator<Item = (&str, ColumnKind)> {
        self.columns.iter().map(|(name, kind)| (&name[..], *kind))
    }

    /// The position of a column. The error lists those that there are.
    pub fn column(&self, name: &str) -> Result<usize> {
        self.columns
            .iter()
            .position(|(known, _)| known == name)
            .ok_or_else(|| {
                let names: Vec<_> = self.columns.iter().map(|(name, _)| name.clone()).collect();
                let mut hint = suggestion(name, names.clone());
                if hint.is_empty() {
                    hint = format!("; it has {}", names.join(", "));
                }
                Error::new(
                    ErrorKind::NotFound,
                    format!("the table has no column `{name}`{hint}"),
                )
            })
    }

    pub(crate) fn key_count(&self) -> Option<usize> {
        self.key_count
    }

    /// The rows, each with a cell for every column.
    pub fn rows(&self) -> &[Vec<Cell>] {
        &self.rows
    }

    /// What the analysis could not know, and what to record for it, in a line each.
    pub fn remarks(&self) -> &[String] {
        &self.remarks
    }

    /// Adds [remarks](Self::remarks).
    pub fn with_remarks(mut self, remarks: impl IntoIterator<Item = String>) -> Table {
        self.remarks.extend(remarks);
        self
    }

    /// Sorts by a column: the greatest number first, or text in alphabetical order. Equal rows keep
    /// their order.
    pub fn sort_by(&mut self, column: &str) -> Result<()> {
        let column = self.column(column)?;
        self.rows.sort_by(|a, b| a[column].order(&b[column]));
        Ok(())
    }

    /// Sorts by the column at a position, the least integer first. Equal rows keep their order.
    pub(crate) fn sort_rising_by(&mut self, column: usize) {
        self.rows.sort_by(|a, b| a[column].rising_order(&b[column]));
    }

    /// Turns the order of the rows around.
    pub fn reverse(&mut self) {
        self.rows.reverse();
    }

    /// Keeps only the first `count` rows.
    pub fn truncate(&mut self, count: usize) {
        self.rows.truncate(count);
    }
}
