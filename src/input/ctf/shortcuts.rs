//! Finds the parts of a plan that have a faster way. Nearly all of a kernel's events take them.

use std::collections::HashSet;

use super::classes::Role;
use super::plan::{COMMON_FIELDS_SIZE, Count, Encoding, Step, Target};

/// An event's header that is mostly an id and then the low bits of a time, as LTTng's two are.
pub(super) struct ShortHeader {
    pub(super) id_bits: u8,
    pub(super) time_bits: u8,
    /// A greater id says that a longer header follows.
    pub(super) greatest_id: u64,
    pub(super) is_big_endian: bool,
    /// Those of the id and of the time.
    pub(super) registers: [usize; 2],
}

impl ShortHeader {
    pub(super) fn of(steps: &[Step]) -> Option<ShortHeader> {
        let [
            Step::Align(8),
            Step::Number {
                encoding: id,
                register,
                target: Target::Role(Role::EventClass),
            },
            Step::Choose {
                selector, choices, ..
            },
        ] = steps
        else {
            return None;
        };
        let (ranges, rest) = choices.first()?;
        let rest = match &rest[..] {
            [Step::Align(8), rest @ ..] if id.bits % 8 == 0 => rest,
            rest => rest,
        };
        let (
            [ids],
            [
                Step::Number {
                    encoding: time,
                    register: time_register,
                    target: Target::Role(Role::Time),
                },
            ],
        ) = (&ranges[..], rest)
        else {
            return None;
        };
        let is_plain = |number: &Encoding| {
            number.bits > 0
                && !number.is_signed
                && !number.is_float
                && number.is_big_endian == id.is_big_endian
        };
        let fits = selector == register && *ids.start() == 0 && id.bits + time.bits <= 64;
        (fits && is_plain(id) && is_plain(time)).then_some(ShortHeader {
            id_bits: id.bits,
            time_bits: time.bits,
            greatest_id: u64::try_from(*ids.end()).ok()?,
            is_big_endian: id.is_big_endian,
            registers: [*register, *time_register],
        })
    }
}

/// Replaces each run of fields that need no conversion with one copy.
pub(super) fn with_copies(steps: Vec<Step>) -> Vec<Step> {
    let mut needed = HashSet::new();
    add_registers_read(&steps, &mut needed);
    let mut merged = Vec::new();
    let mut is_on_a_byte = false;
    for step in steps {
        let copy = match step {
            Step::Align(8) if is_on_a_byte => continue,
            Step::Number {
                encoding,
                register,
                target: Target::Fixed { offset, size },
            } if is_on_a_byte
                && usize::from(encoding.bits) == 8 * size
                && !encoding.is_big_endian
                && !needed.contains(&register) =>
            {
                Some((offset, size))
            }
            Step::Bytes {
                target: Target::Fixed { offset, size },
                ..
            } => Some((offset, size)),
            _ => None,
        };
        is_on_a_byte = match step {
            Step::Align(bits) => is_on_a_byte || bits >= 8,
            Step::Number { encoding, .. } => is_on_a_byte && encoding.bits % 8 == 0,
            Step::Copy { .. } | Step::String(_) | Step::Bytes { .. } => true,
            Step::Repeat { .. } | Step::Choose { .. } => false,
        };
        match (copy, merged.last_mut()) {
            (Some((next, more)), Some(Step::Copy { size, offset })) if *offset + *size == next => {
                *size += more
            }
            (Some((offset, size)), _) => merged.push(Step::Copy { size, offset }),
            (None, _) => merged.push(step),
        }
    }
    merged
}

fn add_registers_read(steps: &[Step], registers: &mut HashSet<usize>) {
    for step in steps {
        if let Step::Bytes {
            count: Count::InRegister(register),
            ..
        }
        | Step::Repeat {
            count: Count::InRegister(register),
            ..
        }
        | Step::Choose {
            selector: register, ..
        } = step
        {
            registers.insert(*register);
        }
        match step {
            Step::Repeat { body, .. } => add_registers_read(body, registers),
            Step::Choose { choices, .. } => choices
                .iter()
                .for_each(|(_, steps)| add_registers_read(steps, registers)),
            _ => {}
        }
    }
}

/// The size of an event's fields, if they are all one copy.
pub(super) fn copied_size(steps: &[Step], fixed_size: usize) -> Option<usize> {
    match *steps {
        [
            Step::Align(8),
            Step::Copy {
                size,
                offset: COMMON_FIELDS_SIZE,
            },
        ] if COMMON_FIELDS_SIZE + size == fixed_size => Some(size),
        _ => None,
    }
}
