//! Lets only the table with a chosen name through to a sink.

use std::collections::BTreeSet;

use super::chunk::Piece;
use super::pipeline::Tables;
use super::table::{Cell, Schema};
use crate::base::strings::printable;
use crate::{Error, ErrorKind, Result};

/// The number of every other table.
const LEFT_OUT: usize = usize::MAX;

pub(super) struct OnlyTable<'s, 't> {
    name: &'s str,
    sink: &'s mut dyn Tables<'t>,
    is_found: bool,
    other_names: BTreeSet<String>,
}

impl<'s, 't> OnlyTable<'s, 't> {
    pub(super) fn new(name: &'s str, sink: &'s mut dyn Tables<'t>) -> Self {
        OnlyTable {
            name,
            sink,
            is_found: false,
            other_names: BTreeSet::new(),
        }
    }

    pub(super) fn finish(self) -> Result<()> {
        if self.is_found {
            return Ok(());
        }
        let others = Vec::from_iter(self.other_names).join(", ");
        let message = format!(
            "this export has no table `{}`; it has {}",
            self.name,
            printable(others.as_bytes())
        );
        Err(Error::new(ErrorKind::NotFound, message))
    }
}

impl<'t> Tables<'t> for OnlyTable<'_, 't> {
    fn table(&mut self, schema: Schema) -> Result<usize> {
        let parts = self.name.split_once(['/', ':']);
        let has_full_name =
            schema.system.as_deref().zip(Some(&schema.name[..])) == parts && parts.is_some();
        if schema.name != self.name && !has_full_name {
            self.other_names.insert(schema.name);
            return Ok(LEFT_OUT);
        }
        if std::mem::replace(&mut self.is_found, true) {
            let message = format!(
                "several tables are called `{}`; name it as SYSTEM/EVENT, or select one file",
                self.name
            );
            return Err(Error::new(ErrorKind::Ambiguous, message));
        }
        self.sink.table(schema)
    }

    fn add_rows(&mut self, table: usize, piece: Piece<'t>) {
        if table != LEFT_OUT {
            self.sink.add_rows(table, piece);
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.sink.flush()
    }

    fn checkpoint(&mut self) -> Result<()> {
        self.sink.checkpoint()
    }

    fn add_row(&mut self, table: usize, cells: &[Cell<'_>]) -> Result<()> {
        match table {
            LEFT_OUT => Ok(()),
            _ => self.sink.add_row(table, cells),
        }
    }
}
