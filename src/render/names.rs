//! The names of a field's values, for callers.

use std::sync::Arc;

use super::node::{Link, Record};
use super::table::Table;
use crate::description::Field;

/// The names that an event's print fmt gives to the values of one field.
///
/// ```
/// # let trace = tracedat::Trace::open("testdata/sched.dat")?;
/// let vector = trace.format("softirq_entry")?.field("vec")?;
/// assert_eq!(trace.name_table(vector).unwrap().names(3), ["NET_RX"]);
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct NameTable {
    field: Field,
    table: Arc<Table>,
    /// What the print fmt makes of the field before looking it up, such as a mask.
    key: Link,
}

impl NameTable {
    pub(super) fn new(field: &Field, table: Arc<Table>, key: Link) -> NameTable {
        NameTable {
            field: field.clone(),
            table,
            key,
        }
    }

    pub(super) fn is_for(&self, field: &Field) -> bool {
        self.field.name() == field.name()
    }

    /// Whether the entries are bit masks, of which several may apply, and not single values.
    pub fn is_flags(&self) -> bool {
        self.table.separator.is_some()
    }

    /// The values or masks with their names, in the kernel's order.
    pub fn entries(&self) -> impl Iterator<Item = (u64, &str)> {
        self.table.entries.iter().map(|(key, name)| (*key, &**name))
    }

    /// The names for a value of the field: the flags that are set, or its symbol. Any mask or shift
    /// that the print fmt applies first is applied here too.
    pub fn names(&self, value: u64) -> Vec<&str> {
        let mut names = Vec::new();
        if let Some(key) = self.key_for(value) {
            self.table.look_up(key, |name| names.push(name));
        }
        names
    }

    /// The names as the kernel joins them, with what has no name in hex.
    pub fn describe(&self, value: u64) -> String {
        let mut text = Vec::new();
        self.table
            .write(self.key_for(value).unwrap_or(value), &mut text);
        String::from_utf8_lossy(&text).into_owned()
    }

    /// Evaluates the key on a payload that holds nothing but the value.
    fn key_for(&self, value: u64) -> Option<u64> {
        let offset = usize::from(u16::try_from(self.field.offset()).ok()?);
        let abi = self.field.abi;
        // All bits are set, so that an optional field counts as present.
        let mut payload = vec![0xff; offset + self.field.size().min(8)];
        abi.write(&mut payload[offset..], value);
        self.key.int(Record {
            payload: &payload,
            abi,
        })
    }
}
