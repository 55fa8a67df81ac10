//! The names of a field's values, for callers.

use std::sync::Arc;

use super::node::{Link, Node, Record};
use super::table::Table;
use crate::format::description::Field;
use crate::format::kernel::Kernel;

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
    /// The arguments that print the field together: the lookup, and what stands right beside it.
    printed_by: Vec<Link>,
    /// The states of a task that are printed without the table, such as `R+`.
    other_names: Vec<(u64, String)>,
}

impl NameTable {
    pub(super) fn new(field: &Field, table: Arc<Table>, key: Link) -> NameTable {
        NameTable {
            field: field.clone(),
            table,
            key,
            printed_by: Vec::new(),
            other_names: Vec::new(),
        }
    }

    pub(super) fn set_printed_by(&mut self, arguments: Vec<Link>) {
        self.printed_by = match arguments.first().map(|first| &**first) {
            Some(Node::Labelled { text, .. }) => Vec::from_iter(text.clone()),
            _ => arguments,
        };
        if self.field.name() != "prev_state" {
            return;
        }
        // The bit for preemption has moved between kernels.
        for value in (0..u32::BITS).map(|bit| 1 << bit).chain([0]) {
            let text = self.describe(value);
            if text.starts_with('R') && self.names(value).is_empty() {
                self.other_names.push((value, text));
            }
        }
    }

    pub(super) fn is_for(&self, field: &Field) -> bool {
        self.field.name() == field.name()
    }

    /// Whether the entries are bit masks, of which several may apply, and not single values.
    pub fn is_flags(&self) -> bool {
        self.table.separator.is_some()
    }

    /// What the kernel prints between flags, if the entries are flags.
    pub fn separator(&self) -> Option<&str> {
        str::from_utf8(self.table.separator.as_ref()?).ok()
    }

    /// The values or masks with their names, in the kernel's order.
    pub fn entries(&self) -> impl Iterator<Item = (u64, &str)> {
        self.table.entries.iter().map(|(key, name)| (*key, &**name))
    }

    /// The names for a value of the field: the flags that are set, or its symbol. Any mask or shift
    /// that the print fmt applies first is applied here too. A `prev_state` without flags is `R` or `R+`.
    pub fn names(&self, value: u64) -> Vec<&str> {
        let mut names = Vec::new();
        if let Some(key) = self.key_for(value) {
            self.table.look_up(key, |name| names.push(name));
        }
        if let Some((_, name)) = self.other_names.iter().find(|(other, _)| *other == value) {
            names.push(name);
        }
        names
    }

    /// The value as the kernel prints it: the names joined, with what has no name in hex.
    pub fn describe(&self, value: u64) -> String {
        let mut text = Vec::new();
        let payload = self.payload_with(value).unwrap_or_default();
        self.write(value, &payload, &Kernel::unknown(self.field.abi), &mut text);
        String::from_utf8_lossy(&text).into_owned()
    }

    /// Appends what [`describe`](Self::describe) gives for the `value` that `payload` has.
    pub(super) fn write(&self, value: u64, payload: &[u8], kernel: &Kernel, out: &mut Vec<u8>) {
        let record = Record {
            payload,
            abi: self.field.abi,
        };
        let start = out.len();
        let is_printed = |argument: &Link| argument.text(record, kernel, out).is_some();
        if self.printed_by.is_empty() || !self.printed_by.iter().all(is_printed) {
            out.truncate(start);
            self.table.write(self.key.int(record).unwrap_or(value), out);
        }
    }

    /// Appends the names for a key of the table itself.
    pub(super) fn write_key(&self, key: u64, out: &mut Vec<u8>) {
        self.table.write(key, out);
    }

    /// How many of the print fmt's arguments print the field together.
    pub(super) fn argument_count(&self) -> usize {
        self.printed_by.len()
    }

    fn key_for(&self, value: u64) -> Option<u64> {
        self.key.int(Record {
            payload: &self.payload_with(value)?,
            abi: self.field.abi,
        })
    }

    /// A payload that holds nothing but the value.
    fn payload_with(&self, value: u64) -> Option<Vec<u8>> {
        let offset = usize::from(u16::try_from(self.field.offset()).ok()?);
        // All bits are set, so that an optional field counts as present.
        let end = offset + self.field.size().min(8);
        let mut payload = vec![0xff; end + 1];
        self.field.abi.write(&mut payload[offset..end], value);
        Some(payload)
    }
}
