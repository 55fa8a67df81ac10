//! One SQLite database.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;

use rusqlite::Connection;
use rusqlite::types::{Assign, Null, ToSql};

use super::Style;
use super::json::write_cell;
use super::table::{Cell, ColumnType, Schema, Sink, UniqueNames, recoverable};
use crate::base::error::{Error, Result};
use crate::description::Value;

/// Changing a schema takes time in proportion to its size. A whole kernel has fewer kinds of event than this.
const MOST_TABLES: usize = 4096;

/// An insert takes as long as writing this many bytes of another format.
const INSERT_COST: usize = 300;

pub(super) struct Database {
    connection: Connection,
    names: UniqueNames,
    tables: Vec<Table>,
}

struct Table {
    schema: Schema,
    /// Quoted.
    name: String,
    insert: String,
}

fn failed(error: rusqlite::Error) -> Error {
    let is_full = error.sqlite_error_code() == Some(rusqlite::ErrorCode::DiskFull);
    io::Error::new(
        if is_full {
            io::ErrorKind::StorageFull
        } else {
            io::ErrorKind::Other
        },
        format!("SQLite: {error}"),
    )
    .into()
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\"").replace('\0', "\\x00"))
}

impl Database {
    pub(super) fn new(path: PathBuf) -> Result<Database> {
        // An absolute path cannot be taken for a URI.
        let connection = Connection::open(std::path::absolute(path)?).map_err(failed)?;
        // The file is renamed into place when it is complete, so it needs no journal.
        connection
            .execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA page_size = 8192; BEGIN")
            .map_err(failed)?;
        connection.set_prepared_statement_cache_capacity(MOST_TABLES);
        Ok(Database {
            connection,
            names: UniqueNames::default(),
            tables: Vec::new(),
        })
    }
}

fn size(cells: &[Cell<'_>]) -> usize {
    let size = |cell: &Cell<'_>| match cell {
        Cell::Value(Value::Text(bytes) | Value::Bytes(bytes)) => 8 + bytes.len(),
        Cell::Value(Value::Array(_) | Value::CpuMask(_) | Value::TextArray(_)) => {
            let mut size = 8;
            cell.for_each_element(|element| {
                size += if let Value::Text(text) = element {
                    4 + text.len()
                } else {
                    4
                }
            });
            size
        }
        _ => 8,
    };
    cells.iter().map(size).sum()
}

struct Parameter<'a>(Cell<'a>);

impl ToSql for Parameter<'_> {
    fn to_sql(&self, slot: Assign) -> rusqlite::Result<()> {
        match self.0 {
            Cell::Null => Null.to_sql(slot),
            Cell::Bool(flag) => flag.to_sql(slot),
            Cell::Real(number) => number.to_sql(slot),
            Cell::Value(Value::Signed(number)) => number.to_sql(slot),
            Cell::Value(Value::Unsigned(number)) => (number as i64).to_sql(slot),
            Cell::Value(Value::Bytes(bytes)) => bytes.to_sql(slot),
            Cell::Value(Value::Text(text)) => recoverable(text, false).to_sql(slot),
            list => {
                let mut json = Vec::new();
                write_cell(list, Style::default(), &mut json);
                String::from_utf8_lossy(&json).to_sql(slot)
            }
        }
    }
}

impl Sink for Database {
    /// Which names clash is known only at the end, and those tables are renamed then.
    fn table(&mut self, schema: Schema) -> Result<usize> {
        let number = self.tables.len();
        if number == MOST_TABLES {
            return Err(Error::new(
                crate::base::error::ErrorKind::Limit,
                format!("a database takes at most {MOST_TABLES} kinds of event"),
            ));
        }
        let declare = |(name, kind): &(String, ColumnType)| {
            let declared = match kind {
                ColumnType::Int { signed: false, .. } => "UNSIGNED BIG INT",
                ColumnType::Int { .. } | ColumnType::Bool => "INTEGER",
                ColumnType::Real => "REAL",
                ColumnType::Bytes => "BLOB",
                ColumnType::Text | ColumnType::Texts | ColumnType::Ints { .. } => "TEXT",
            };
            format!("{} {declared}", quoted(name))
        };
        let name = quoted(&self.names.claim(&first_choice(&schema)));
        let columns: Vec<_> = schema.columns.iter().map(declare).collect();
        self.connection
            .execute(&format!("CREATE TABLE {name} ({})", columns.join(", ")), [])
            .map_err(failed)?;
        let insert = format!(
            "INSERT INTO {name} VALUES ({})",
            vec!["?"; columns.len()].join(",")
        );
        self.tables.push(Table {
            schema,
            name,
            insert,
        });
        Ok(number)
    }

    fn row(&mut self, table: usize, cells: &[Cell<'_>]) -> Result<usize> {
        let mut statement = self
            .connection
            .prepare_cached(&self.tables[table].insert)
            .map_err(failed)?;
        statement
            .execute(rusqlite::params_from_iter(
                cells.iter().copied().map(Parameter),
            ))
            .map(|_| INSERT_COST + size(cells))
            .map_err(failed)
    }

    fn finish(&mut self) -> Result<()> {
        let mut systems = HashMap::<_, Vec<_>>::new();
        self.tables.iter().for_each(|table| {
            systems
                .entry(first_choice(&table.schema).to_lowercase())
                .or_default()
                .push(&table.schema.system)
        });
        for Table { schema, name, .. } in &self.tables {
            if let Some(system) = &schema.system
                && systems[&first_choice(schema).to_lowercase()]
                    .iter()
                    .any(|other| **other != schema.system)
            {
                let prefixed = quoted(
                    &self
                        .names
                        .claim(&allowed(format!("{system}_{}", schema.name))),
                );
                self.connection
                    .execute(&format!("ALTER TABLE {name} RENAME TO {prefixed}"), [])
                    .map_err(failed)?;
            }
        }
        self.connection.execute_batch("COMMIT").map_err(failed)
    }
}

fn first_choice(schema: &Schema) -> String {
    let is_about_trace =
        |name: &str| ["tasks", "call_chains", "losses", "metadata"].contains(&name);
    match &schema.system {
        None if is_about_trace(&schema.name) => format!("trace_{}", schema.name),
        Some(system)
            if schema
                .name
                .to_lowercase()
                .strip_prefix("trace_")
                .is_some_and(is_about_trace) =>
        {
            allowed(format!("{system}_{}", schema.name))
        }
        _ => allowed(schema.name.clone()),
    }
}

/// SQLite keeps some names for itself.
fn allowed(name: String) -> String {
    if name.to_lowercase().starts_with("sqlite_") {
        format!("_{name}")
    } else {
        name
    }
}
