//! The numbers that people do not read in decimal.

use super::{Cell, ColumnKind, Table};
use crate::Field;
use crate::base::strings::{parse_digits, split_once};

/// The bits of the kernel's `dev_t` that hold the minor number.
const MINOR_BITS: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Notation {
    /// As in `253,0`.
    Device,
    Hex,
}

impl Notation {
    /// That of a field which holds a device or a lock. A text trace has no types, so the names count too.
    pub(crate) fn of(field: &Field) -> Option<Notation> {
        match field.name() {
            _ if !field.is_integer() => None,
            _ if field.type_name() == "dev_t" => Some(Notation::Device),
            "dev" | "old_dev" if field.size() == 4 && !field.is_signed() => Some(Notation::Device),
            "lock_addr" | "lockdep_addr" | "uaddr" | "uaddr2" => Some(Notation::Hex),
            _ if field.type_name().ends_with('*') => Some(Notation::Hex),
            _ => None,
        }
    }

    /// The number that a text spells in either notation.
    pub(super) fn read(text: &[u8]) -> Option<u64> {
        if let Some(digits) = text.strip_prefix(b"0x") {
            return parse_digits(digits, 16);
        }
        let (major, minor) = split_once(text, b",")?;
        parse_digits(major, 10)?
            .checked_mul(1 << MINOR_BITS)?
            .checked_add(parse_digits(minor, 10)?)
    }

    pub(crate) fn spell(self, number: u64) -> String {
        match self {
            Notation::Device => format!("{},{}", number >> MINOR_BITS, number % (1 << MINOR_BITS)),
            Notation::Hex => format!("{number:#x}"),
        }
    }
}

impl Table {
    pub(crate) fn notation_of(&self, column: usize) -> Option<Notation> {
        Some(self.notations.iter().find(|(own, _)| *own == column)?.1)
    }

    /// The table as people read it. A column of an event's field that holds devices or addresses becomes
    /// text, such as `253,0` and `0xffff8880`. Sort it before this.
    pub fn for_people(mut self) -> Table {
        for (column, notation) in std::mem::take(&mut self.notations) {
            self.columns[column].1 = ColumnKind::Text;
            for row in &mut self.rows {
                if let Cell::Integer(number) = row[column] {
                    row[column] = Cell::text(notation.spell(number as u64));
                }
            }
        }
        self
    }
}
