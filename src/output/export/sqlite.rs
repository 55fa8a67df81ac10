//! One SQLite database.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;

use rusqlite::Connection;
use rusqlite::types::{Assign, Null, ToSql};

use super::Style;
use super::column::{Column, row_count};
use super::json::write_cell;
use super::table::{Cell, ColumnType, Schema, Sink, Task, UniqueNames, recoverable};
use crate::{Error, ErrorKind, Result, Value};

/// Changing a schema takes time in proportion to its size. A whole kernel has fewer kinds of event
/// than this.
const MOST_TABLES: usize = 4096;

pub(super) struct Database {
    connection: Connection,
    names: UniqueNames,
    tables: Vec<Table>,
    /// How many of them exist in the file.
    created: usize,
}

struct Table {
    schema: Schema,
    /// The name in SQL, with its quotes.
    name: String,
    create: String,
    insert: String,
}

fn to_error(error: rusqlite::Error) -> Error {
    let kind = match error.sqlite_error_code() {
        Some(rusqlite::ErrorCode::DiskFull) => io::ErrorKind::StorageFull,
        _ => io::ErrorKind::Other,
    };
    io::Error::new(kind, format!("SQLite: {error}")).into()
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\"").replace('\0', "\\x00"))
}

impl Database {
    pub(super) fn new(path: PathBuf) -> Result<Database> {
        // An absolute path cannot be taken for a URI.
        let connection = Connection::open(std::path::absolute(path)?).map_err(to_error)?;
        // The file is renamed into place when it is complete, so it needs no journal.
        connection
            .execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA page_size = 8192; BEGIN")
            .map_err(to_error)?;
        connection.set_prepared_statement_cache_capacity(MOST_TABLES);
        Ok(Database {
            connection,
            names: UniqueNames::default(),
            tables: Vec::new(),
            created: 0,
        })
    }

    /// A table is created when rows are written to it or to a later one. So its place in the file does
    /// not depend on how far the threads have got ahead of the writing.
    fn create_tables(&mut self, count: usize) -> Result<()> {
        while self.created < count {
            let create = &self.tables[self.created].create;
            self.connection.execute(create, []).map_err(to_error)?;
            self.created += 1;
        }
        Ok(())
    }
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

/// Only the connection's thread can insert rows.
pub(super) struct Unchanged;

impl Task for Unchanged {
    type Encoded = Vec<Column>;

    fn encode(self, columns: Vec<Column>) -> Result<Vec<Column>> {
        Ok(columns)
    }
}

impl Sink for Database {
    type Task = Unchanged;
    const ROWS: usize = 8 << 10;
    /// Which names clash is known only at the end, and those tables are renamed then.
    fn table(&mut self, schema: Schema) -> Result<usize> {
        let number = self.tables.len();
        if number == MOST_TABLES {
            return Err(Error::new(
                ErrorKind::Limit,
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
        let name = quoted(&self.names.claim(&preferred_name(&schema)));
        let columns: Vec<_> = schema.columns.iter().map(declare).collect();
        let create = format!("CREATE TABLE {name} ({})", columns.join(", "));
        let insert = format!(
            "INSERT INTO {name} VALUES ({})",
            vec!["?"; columns.len()].join(",")
        );
        self.tables.push(Table {
            schema,
            name,
            create,
            insert,
        });
        Ok(number)
    }

    fn task(&mut self, _: usize) -> Result<Unchanged> {
        Ok(Unchanged)
    }

    fn write(&mut self, table: usize, columns: Vec<Column>) -> Result<()> {
        self.create_tables(table + 1)?;
        let mut statement = self
            .connection
            .prepare_cached(&self.tables[table].insert)
            .map_err(to_error)?;
        for row in 0..row_count(&columns) {
            let parameters = columns.iter().map(|column| Parameter(column.cell(row)));
            statement
                .execute(rusqlite::params_from_iter(parameters))
                .map_err(to_error)?;
        }
        Ok(())
    }

    /// Where several systems have an event of the same name, puts the system before each name.
    fn finish(&mut self) -> Result<()> {
        self.create_tables(self.tables.len())?;
        let mut systems_by_name = HashMap::<_, Vec<_>>::new();
        for Table { schema, .. } in &self.tables {
            let key = preferred_name(schema).to_lowercase();
            systems_by_name.entry(key).or_default().push(&schema.system);
        }
        for Table { schema, name, .. } in &self.tables {
            let Some(system) = &schema.system else {
                continue;
            };
            let systems = &systems_by_name[&preferred_name(schema).to_lowercase()];
            if systems.iter().any(|other| **other != schema.system) {
                let prefixed = unreserved(format!("{system}_{}", schema.name));
                let new_name = quoted(&self.names.claim(&prefixed));
                let rename = format!("ALTER TABLE {name} RENAME TO {new_name}");
                self.connection.execute(&rename, []).map_err(to_error)?;
            }
        }
        self.connection.execute_batch("COMMIT").map_err(to_error)
    }
}

/// The name of a table, unless it clashes. Side tables start with `trace_`, and an event that
/// has the name of one gets its system as a prefix.
fn preferred_name(schema: &Schema) -> String {
    let is_side_table = |name: &str| ["tasks", "call_chains", "losses", "metadata"].contains(&name);
    let name = &schema.name;
    let lowercase = name.to_lowercase();
    let is_taken = lowercase.strip_prefix("trace_").is_some_and(is_side_table);
    match &schema.system {
        None if is_side_table(name) => format!("trace_{name}"),
        Some(system) if is_taken => unreserved(format!("{system}_{name}")),
        _ => unreserved(name.clone()),
    }
}

/// SQLite keeps some names for itself.
fn unreserved(name: String) -> String {
    if name.to_lowercase().starts_with("sqlite_") {
        format!("_{name}")
    } else {
        name
    }
}
