//! Reads the block layer's events about requests.

use crate::{Field, Format, Trace};

const SECTOR_BYTES: u64 = 512;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Insert,
    Issue,
    Requeue,
    Complete,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Operation {
    Read,
    Write,
    Discard,
    Flush,
    /// Such as a command for the driver, or the writing of zeroes.
    #[default]
    Other,
}

impl Operation {
    pub(super) fn name(self) -> &'static str {
        match self {
            Operation::Read => "read",
            Operation::Write => "write",
            Operation::Discard => "discard",
            Operation::Flush => "flush",
            Operation::Other => "other",
        }
    }

    /// The operation's letter comes first, unless an `F` asks for a flush before it. Flags follow.
    #[inline]
    fn of_letters(rwbs: &[u8]) -> Operation {
        let letters = match rwbs {
            [b'F', rest @ ..] if rest.first().is_some_and(|next| b"RWDFNZ".contains(next)) => rest,
            _ => rwbs,
        };
        match letters {
            [b'R', ..] => Operation::Read,
            [b'W', ..] | [b'Z', b'A', ..] => Operation::Write,
            [b'D', ..] => Operation::Discard,
            [b'F', ..] => Operation::Flush,
            _ => Operation::Other,
        }
    }

    /// LTTng has bits of its own in place of the letters.
    fn of_bits(rwbs: u64) -> Operation {
        let bits = [
            (2, Operation::Discard),
            (256, Operation::Flush),
            (1, Operation::Write),
            (4, Operation::Read),
        ];
        let found = bits.into_iter().find(|(bit, _)| rwbs & bit != 0);
        found.map_or(Operation::Other, |(_, operation)| operation)
    }
}

/// What the events know a request by. They have no id for it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub(super) operation: Operation,
    /// `None` for a request without data.
    pub(super) sector: Option<u64>,
}

/// What an event tells of a request.
#[derive(Clone, Copy)]
pub(super) struct Told {
    pub(super) stage: Stage,
    pub(super) place: Place,
    pub(super) sectors: u32,
    pub(super) bytes: u64,
    pub(super) error: i32,
}

pub(super) struct Role<'t> {
    stage: Stage,
    device: &'t Field,
    sector: &'t Field,
    sectors: &'t Field,
    rwbs: &'t Field,
    bytes: Option<&'t Field>,
    error: Option<&'t Field>,
}

impl<'t> Role<'t> {
    pub(super) fn of(format: &'t Format, _: &Trace) -> Option<Role<'t>> {
        let number = |name| format.find_field(name).filter(|field| field.is_integer());
        Some(Role {
            stage: match format.name() {
                "block_rq_insert" => Stage::Insert,
                "block_rq_issue" => Stage::Issue,
                "block_rq_requeue" => Stage::Requeue,
                "block_rq_complete" => Stage::Complete,
                _ => return None,
            },
            device: number("dev")?,
            sector: number("sector")?,
            sectors: number("nr_sector")?,
            rwbs: format.find_field("rwbs")?,
            bytes: number("bytes"),
            error: number("error").or(number("errors")),
        })
    }

    /// The device, and the rest. `None` if the event is too short, or tells nothing new.
    #[inline(always)]
    pub(super) fn read(&self, payload: &[u8]) -> Option<(u32, Told)> {
        let (sector, sectors) = (
            self.sector.try_uint(payload)?,
            self.sectors.try_uint(payload)?,
        );
        let mut operation = match self.rwbs.is_integer() {
            true => Operation::of_bits(self.rwbs.try_uint(payload)?),
            false => Operation::of_letters(self.rwbs.try_bytes(payload)?),
        };
        // A request that has no position completes with one of all ones.
        let has_position = sector != u64::MAX && (sector != u64::from(u32::MAX) || sectors > 0);
        if operation == Operation::Write && sectors == 0 {
            if self.stage != Stage::Complete || !has_position {
                // Before Linux 4.8 a flush was a write without data.
                operation = Operation::Flush;
            } else if sector > 0 {
                // A write with a flush before or after it completes once for its data, and again here.
                return None;
            }
        }
        let bytes = self.bytes.and_then(|field| field.try_uint(payload));
        let told = Told {
            stage: self.stage,
            place: Place {
                operation,
                sector: (has_position && sectors > 0).then_some(sector),
            },
            sectors: sectors as u32,
            bytes: bytes.unwrap_or(sectors.saturating_mul(SECTOR_BYTES)),
            error: self
                .error
                .and_then(|field| field.try_uint(payload))
                .unwrap_or(0) as i32,
        };
        Some((self.device.try_uint(payload)? as u32, told))
    }
}
