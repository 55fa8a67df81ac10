//! How a row travels between processes. Cells and distributions serialize for people, and cannot be read back.

use serde::{Deserialize, Serialize};

use crate::analysis::machines::Origin;
use crate::table::{Cell, Distribution, WholeDistribution};

#[derive(Serialize, Deserialize)]
pub(super) struct Row {
    keys: Vec<Key>,
    count: u64,
    values: Vec<Values>,
    origin: Origin,
}

#[derive(Serialize, Deserialize)]
enum Key {
    Integer(i128),
    Text(Vec<u8>),
    Null,
}

#[derive(Serialize, Deserialize)]
struct Values(#[serde(with = "WholeDistribution")] Distribution);

impl From<super::Row> for Row {
    fn from(row: super::Row) -> Row {
        let key = |cell| match cell {
            Cell::Integer(number) => Key::Integer(number),
            Cell::Text(text) => Key::Text(text),
            _ => Key::Null,
        };
        Row {
            keys: row.keys.into_iter().map(key).collect(),
            count: row.count,
            values: row.values.into_iter().map(Values).collect(),
            origin: row.origin,
        }
    }
}

impl From<Row> for super::Row {
    fn from(row: Row) -> super::Row {
        let cell = |key| match key {
            Key::Integer(number) => Cell::Integer(number),
            Key::Text(text) => Cell::Text(text),
            Key::Null => Cell::Null,
        };
        super::Row {
            keys: row.keys.into_iter().map(cell).collect(),
            count: row.count,
            values: row.values.into_iter().map(|values| values.0).collect(),
            origin: row.origin,
        }
    }
}
