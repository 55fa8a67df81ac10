//! The builder of tables.

use std::borrow::Borrow;
use std::fmt;

use super::{Cell, ColumnKind, Notation, Order, Table};
use crate::Result;

/// A table that is sorted and cut to its top is thinned out whenever it has grown by this many rows.
const ROWS_PER_THINNING: usize = 64 << 10;

type MakeCell<'c, Row> = Box<dyn Fn(&Row) -> Cell + 'c>;

/// Makes a [`Table`] of your rows. Each column has its name, its kind and its value in one place.
///
/// ```
/// use tracedat::{Columns, Export, ExportFormat, Trace};
///
/// let trace = Trace::open("testdata/sched.dat")?;
/// let table = Columns::<tracedat::CpuSpan>::new("coverage")
///     .text("buffer", |span| span.buffer().name())
///     .signed("cpu", |span| span.cpu())
///     .timestamp("first", |span| span.first())
///     .duration("length", |span| span.last() - span.first())
///     .table(trace.cpu_spans());
/// let mut csv = Vec::new();
/// Export::table(ExportFormat::Csv, &table, &trace).write_to(&mut csv)?;
/// assert!(csv.starts_with(b"buffer,cpu,first,length\n"));
/// # Ok::<(), tracedat::Error>(())
/// ```
#[must_use]
pub struct Columns<'c, Row> {
    /// It has no rows.
    heading: Table,
    cells: Vec<MakeCell<'c, Row>>,
}

/// The value of a column of integers: any integer type, or an `Option` of one.
pub trait Integer {
    /// `None` is a null.
    fn value(self) -> Option<i128>;
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Integer for $type {
            fn value(self) -> Option<i128> {
                Some(self as i128)
            }
        }
    )*};
}

integers!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 usize);

impl<N: Integer> Integer for Option<N> {
    fn value(self) -> Option<i128> {
        self?.value()
    }
}

impl<'c, Row> Columns<'c, Row> {
    /// Starts a table without columns. The name is that of its file or table in an export.
    pub fn new(name: &str) -> Self {
        let heading = Table {
            name: name.to_owned(),
            columns: Vec::new(),
            rows: Vec::new(),
            remarks: Vec::new(),
            notations: Vec::new(),
            key_count: None,
        };
        Columns {
            heading,
            cells: Vec::new(),
        }
    }

    /// Adds a column of text, which need not be UTF-8.
    pub fn text<T: AsRef<[u8]> + ?Sized>(self, name: &str, text: impl Fn(&Row) -> &T + 'c) -> Self {
        self.column(name, ColumnKind::Text, move |row| Cell::text(text(row)))
    }

    /// The same for text that may be missing.
    pub fn optional_text<T: AsRef<[u8]> + ?Sized>(
        self,
        name: &str,
        text: impl Fn(&Row) -> Option<&T> + 'c,
    ) -> Self {
        let cell = move |row: &Row| text(row).map_or(Cell::Null, Cell::text);
        self.column(name, ColumnKind::Text, cell)
    }

    /// Adds a column of lists of text, such as the frames of a stack.
    pub fn texts(self, name: &str, texts: impl Fn(&Row) -> Option<Vec<String>> + 'c) -> Self {
        let cell = move |row: &Row| texts(row).map_or(Cell::Null, Cell::Texts);
        self.column(name, ColumnKind::Texts, cell)
    }

    /// Adds a column of integers that fit an `i64`.
    pub fn signed<N: Integer>(self, name: &str, number: impl Fn(&Row) -> N + 'c) -> Self {
        self.integers(name, ColumnKind::Signed, number)
    }

    /// Adds a column of integers that fit an `i32`, such as pids and CPUs.
    pub fn small<N: Integer>(self, name: &str, number: impl Fn(&Row) -> N + 'c) -> Self {
        self.integers(name, ColumnKind::Small, number)
    }

    /// Adds a column of integers that fit a `u64`.
    pub fn unsigned<N: Integer>(self, name: &str, number: impl Fn(&Row) -> N + 'c) -> Self {
        self.integers(name, ColumnKind::Unsigned, number)
    }

    /// Adds a column of lengths of time, in the clock's unit.
    pub fn duration<N: Integer>(self, name: &str, number: impl Fn(&Row) -> N + 'c) -> Self {
        self.integers(name, ColumnKind::Duration, number)
    }

    /// Adds a column of points in time, in the clock's unit.
    pub fn timestamp<N: Integer>(self, name: &str, number: impl Fn(&Row) -> N + 'c) -> Self {
        self.integers(name, ColumnKind::Timestamp, number)
    }

    /// Adds a column of numbers with a fraction: `f64` or `Option<f64>`.
    pub fn real<N: Into<Option<f64>>>(self, name: &str, number: impl Fn(&Row) -> N + 'c) -> Self {
        let cell = move |row: &Row| number(row).into().map_or(Cell::Null, Cell::Real);
        self.column(name, ColumnKind::Real, cell)
    }

    /// Adds a column of true or false.
    pub fn flag(self, name: &str, flag: impl Fn(&Row) -> bool + 'c) -> Self {
        self.column(name, ColumnKind::Flag, move |row| Cell::Flag(flag(row)))
    }

    /// Adds the column `file` if the table is made of more than one of them.
    pub fn file<N: Integer>(self, file_count: usize, file: impl Fn(&Row) -> N + 'c) -> Self {
        self.when(file_count > 1, |columns| columns.signed("file", file))
    }

    /// Adds some columns only if `condition` holds.
    pub fn when(self, condition: bool, add: impl FnOnce(Self) -> Self) -> Self {
        if condition { add(self) } else { self }
    }

    /// The table with these rows.
    pub fn table(&self, rows: impl IntoIterator<Item = impl Borrow<Row>>) -> Table {
        let cells = |row: &Row| self.cells_of(row).collect();
        Table {
            rows: rows.into_iter().map(|row| cells(row.borrow())).collect(),
            ..self.heading.clone()
        }
    }

    /// The table of rows that come from a scan, in an order. If only the top is wanted, the memory
    /// stays bounded. The first error ends it.
    pub fn ordered_table(
        &self,
        rows: impl IntoIterator<Item = Result<impl Borrow<Row>>>,
        order: &Order,
    ) -> Result<Table> {
        let mut table = self.heading.clone();
        order.apply(&mut table)?;
        let mut thinned = 0;
        for row in rows.into_iter().take(order.rows_needed()) {
            table.rows.push(self.cells_of(row?.borrow()).collect());
            if table.rows.len() >= 2 * thinned + ROWS_PER_THINNING {
                order.thin_out(&mut table)?;
                thinned = table.rows.len();
            }
        }
        order.apply(&mut table)?;
        Ok(table)
    }

    /// Says that the columns so far tell the rows apart.
    pub(crate) fn are_keys(mut self) -> Self {
        self.heading.key_count = Some(self.cells.len());
        self
    }

    /// Says how people read the numbers of the last column.
    pub(crate) fn notation(mut self, notation: Option<Notation>) -> Self {
        let last = self.cells.len().checked_sub(1);
        self.heading.notations.extend(last.zip(notation));
        self
    }

    /// The table without rows.
    pub(crate) fn heading(&self) -> &Table {
        &self.heading
    }

    pub(crate) fn cells_of(&self, row: &Row) -> impl Iterator<Item = Cell> {
        self.cells.iter().map(move |cell| cell(row))
    }

    /// The cells must be null or of that kind.
    pub(crate) fn column(
        mut self,
        name: &str,
        kind: ColumnKind,
        cell: impl Fn(&Row) -> Cell + 'c,
    ) -> Self {
        self.heading.columns.push((name.to_owned(), kind));
        self.cells.push(Box::new(cell));
        self
    }

    fn integers<N: Integer>(
        self,
        name: &str,
        kind: ColumnKind,
        number: impl Fn(&Row) -> N + 'c,
    ) -> Self {
        self.column(name, kind, move |row| Cell::integer(number(row)))
    }
}

impl<Row> fmt::Debug for Columns<'_, Row> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Columns").field(&self.heading).finish()
    }
}
