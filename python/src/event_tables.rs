//! The tables of events.

use pyo3::prelude::*;
use tracedat::{Export, ExportFormat::Arrow, Result, Scan};

use crate::slices::unpack;
use crate::table::{Table, tables_of};

/// What they hold; see `TableStyle` in `selection.py`.
#[derive(FromPyObject)]
pub(crate) struct Style {
    names: bool,
    messages: bool,
    stacks: bool,
    ordered: bool,
    columns: Option<Vec<String>>,
    field_columns: Option<Vec<u8>>,
    first_sequence: i64,
}

/// `is_kept` tells by a table's name whether it is wanted.
pub(crate) fn event_tables(
    scan: Scan<'_>,
    style: Style,
    is_kept: impl Fn(&str) -> bool,
) -> Result<Vec<(String, Table)>> {
    let mut export = Export::events(Arrow, scan)
        .names(style.names)
        .messages(style.messages)
        .stacks(style.stacks)
        .call_chain_table(is_kept("call_chains"))
        .sequence(style.ordered);
    if let Some(columns) = style.columns {
        export = export.columns(columns);
    }
    if let Some(columns) = style.field_columns {
        export = export.field_columns(unpack(&columns)?);
    }
    let mut tables = tables_of(&export, is_kept)?;
    if style.first_sequence > 0 {
        for (name, table) in &mut tables {
            let column = match &name[..] {
                "call_chains" => "sequence",
                "losses" => "before_sequence",
                _ => "common_sequence",
            };
            table.add_to(column, style.first_sequence);
        }
    }
    Ok(tables)
}
