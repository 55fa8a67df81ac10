//! The tables of `__print_flags` and `__print_symbolic`.

use std::sync::Arc;

use super::digits::push_hex;
use super::node::{Link, Record};
use crate::format::{Field, Storage};

#[derive(Debug)]
pub(super) struct Table {
    /// `None` for symbols.
    pub(super) separator: Option<Box<[u8]>>,
    pub(super) entries: Vec<(u64, Box<str>)>,
}

impl Table {
    /// Calls `found` with each name for `value`, and returns the part of it that has none.
    #[inline]
    fn look_up<'t>(&'t self, mut value: u64, mut found: impl FnMut(&'t str)) -> Option<u64> {
        if self.separator.is_none() {
            let entry = self.entries.iter().find(|(key, _)| *key == value);
            return entry
                .map(|(_, name)| found(name))
                .is_none()
                .then_some(value);
        }
        for (mask, name) in &self.entries {
            if value == 0 {
                break;
            }
            if value & mask == *mask {
                found(name);
                value &= !mask;
            }
        }
        (value != 0).then_some(value)
    }

    pub(super) fn write(&self, value: u64, out: &mut Vec<u8>) {
        let mut is_first = true;
        let mut separate = |out: &mut Vec<u8>| {
            if !std::mem::take(&mut is_first) {
                // A separator is a character or two; a long one would multiply with the entries.
                out.extend(self.separator.iter().flatten().take(16));
            }
        };
        let rest = self.look_up(value, |name| {
            separate(out);
            out.extend_from_slice(name.as_bytes());
        });
        if let Some(rest) = rest {
            separate(out);
            out.extend_from_slice(b"0x");
            push_hex(out, rest, 1);
        }
    }
}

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

    /// The names for a value of the field: the flags that are set, or its symbol. Any mask or shift that the print
    /// fmt applies first is applied here too.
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

    fn key_for(&self, value: u64) -> Option<u64> {
        let (offset, abi) = (
            usize::from(u16::try_from(self.field.offset()).ok()?),
            self.field.abi,
        );
        let mut payload = vec![0; offset + self.field.size().min(8)];
        abi.write(&mut payload[offset..], value);
        if self.field.storage == Storage::Printed {
            let digits = value.to_string();
            let descriptor = (digits.len() << 16 | (offset + 4)) as u64;
            payload.resize(offset + 4, 0);
            [Field::PRINTED_MESSAGE.min(offset), offset]
                .iter()
                .for_each(|&at| abi.write(&mut payload[at..at + 4], descriptor));
            payload.extend(digits.bytes());
        }
        self.key.int(Record {
            payload: &payload,
            abi,
        })
    }
}
