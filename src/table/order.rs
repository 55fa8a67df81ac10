//! How a table is sorted, and how much of it is kept.

use super::Table;
use crate::Result;

/// The order of a table's rows, and how many of them are wanted. The default changes nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Order {
    column: Option<String>,
    is_reversed: bool,
    top: Option<usize>,
}

impl Order {
    /// Sorts as [`Table::sort_by`] does. A `+` before the name turns that around.
    pub fn by(self, column: &str) -> Order {
        Order {
            column: Some(column.trim_start_matches('+').to_owned()),
            is_reversed: column.starts_with('+'),
            ..self
        }
    }

    /// Keeps only the first `count` rows.
    pub fn top(self, count: usize) -> Order {
        Order {
            top: Some(count),
            ..self
        }
    }

    /// Sorts and cuts a table. It is an error if that has no such column.
    pub fn apply(&self, table: &mut Table) -> Result<()> {
        self.thin_out(table)?;
        if self.is_reversed {
            table.reverse();
        }
        Ok(())
    }

    /// The column that it sorts by, and whether that is turned around.
    pub(crate) fn column(&self) -> Option<(&str, bool)> {
        Some((self.column.as_deref()?, self.is_reversed))
    }

    pub(crate) fn top_count(&self) -> Option<usize> {
        self.top
    }

    /// Drops the rows that cannot be among the top, whatever rows are added later.
    pub(super) fn thin_out(&self, table: &mut Table) -> Result<()> {
        if let Some(column) = &self.column {
            table.sort_by(column)?;
        }
        let kept = self.top.unwrap_or(usize::MAX).min(table.rows.len());
        if self.is_reversed {
            table.rows.drain(..table.rows.len() - kept);
        }
        table.truncate(kept);
        Ok(())
    }

    /// How many rows have to be seen.
    pub(super) fn rows_needed(&self) -> usize {
        let top = self.top.filter(|_| self.column.is_none());
        top.unwrap_or(usize::MAX)
    }
}
