//! The steps that read a header or an event, and where each value goes.
//!
//! An event becomes a payload like the kernel's: the common fields, a place for each field, and then
//! the values whose size varies. Those are first gathered in *columns*, since the members of a
//! structure in an array come in turns and each becomes an array of its own.

use std::ops::Range;

use super::classes::{Ranges, Role};

/// The common fields are the format's id in two bytes, the flags, an unused byte and the pid.
pub(super) const FLAGS_OFFSET: usize = 2;
pub(super) const PID_OFFSET: usize = 4;
pub(super) const COMMON_FIELDS_SIZE: usize = 8;
/// A `u32` each for the offset and the length of a column.
pub(super) const DESCRIPTOR_SIZE: usize = 8;

pub(super) enum Step {
    /// To a multiple of this many bits.
    Align(u64),
    /// Its value is kept in a register, in case it is a length or a selector.
    Number {
        encoding: Encoding,
        register: usize,
        target: Target,
    },
    /// Whole bytes that are in the payload as they are in the packet.
    Copy { size: usize, offset: usize },
    /// Text up to a NUL.
    String(Target),
    Bytes {
        count: Count,
        is_text: bool,
        target: Target,
    },
    Repeat {
        count: Count,
        columns: Range<usize>,
        body: Vec<Step>,
    },
    /// If no choice has the selector's value, that is damage unless the field is optional.
    Choose {
        selector: usize,
        is_signed: bool,
        is_optional: bool,
        choices: Vec<(Ranges, Vec<Step>)>,
    },
}

#[derive(Clone, Copy)]
pub(super) struct Encoding {
    /// 0 for an integer of variable length.
    pub(super) bits: u8,
    pub(super) is_signed: bool,
    pub(super) is_float: bool,
    pub(super) is_big_endian: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Count {
    Fixed(u64),
    InRegister(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Target {
    Nowhere,
    Role(Role),
    Fixed {
        offset: usize,
        size: usize,
    },
    /// For a number that only some events have. The byte after it is set.
    Flagged {
        offset: usize,
        size: usize,
    },
    /// `size` is that of a number. The column's descriptor is at `offset`.
    Column {
        index: usize,
        offset: usize,
        size: usize,
    },
}
