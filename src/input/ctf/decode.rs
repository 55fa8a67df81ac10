//! Runs the steps of a plan on a packet's bits.

use std::io::Write;

use super::classes::{ROLE_COUNT, Role};
use super::plan::{COMMON_FIELDS_SIZE, Count, Encoding, Step, Target};
use super::shortcuts::ShortHeader;
use crate::base::strings::until_nul;

/// Why a header or an event cannot be read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fault {
    BeyondTheEnd,
    WrongMagic,
    NoChoice,
    LongInteger,
    UnknownClass(u64),
    Empty,
    TooLate,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Fault::BeyondTheEnd => f.write_str("goes beyond the end of its packet"),
            Fault::WrongMagic => f.write_str("does not start with CTF's magic number"),
            Fault::NoChoice => f.write_str("has a variant whose selector chooses nothing"),
            Fault::LongInteger => f.write_str("has an integer of over 64 bits"),
            Fault::UnknownClass(id) => write!(f, "has the class {id}, which the metadata lacks"),
            Fault::TooLate => f.write_str("has a time far beyond the end of its packet"),
            Fault::Empty => f.write_str("has no bits"),
        }
    }
}

#[derive(Clone, Default)]
struct Column {
    bytes: Vec<u8>,
    is_present: bool,
}

pub(super) struct Decoder<'p> {
    packet: &'p [u8],
    /// In bits from the start of the packet, as is `end`.
    pub(super) position: u64,
    end: u64,
    /// The value of the stream's clock.
    pub(super) time: u64,
    roles: [Option<u64>; ROLE_COUNT],
    registers: Vec<u64>,
    columns: Vec<Column>,
    /// The payloads so far. The last is being made, and begins at `payload_start`.
    pub(super) payloads: Vec<u8>,
    payload_start: usize,
}

/// A counter of which only the low `bits` are given has wrapped if those have become less.
#[inline]
pub(super) fn advanced(counter: u64, low: u64, bits: u8) -> u64 {
    if bits == 0 || bits == 64 {
        return low;
    }
    counter.wrapping_add(low.wrapping_sub(counter) & ((1 << bits) - 1))
}

impl<'p> Decoder<'p> {
    pub(super) fn new(packet: &'p [u8], register_count: usize, time: u64) -> Decoder<'p> {
        Decoder {
            packet,
            position: 0,
            end: 8 * packet.len() as u64,
            time,
            roles: [None; ROLE_COUNT],
            registers: vec![0; register_count],
            columns: Vec::new(),
            payloads: Vec::new(),
            payload_start: 0,
        }
    }

    pub(super) fn end_at(&mut self, bits: u64) {
        self.end = self.end.min(bits);
    }

    #[inline]
    pub(super) fn role(&self, role: Role) -> Option<u64> {
        self.roles[role as usize]
    }

    /// Returns where the payload starts.
    #[inline]
    pub(super) fn begin_payload(&mut self, fixed_size: usize, column_count: usize) -> usize {
        self.payload_start = self.payloads.len();
        self.payloads.resize(self.payload_start + fixed_size, 0);
        if self.columns.len() < column_count {
            self.columns.resize(column_count, Column::default());
        }
        self.payload_start
    }

    /// Makes a payload of the next whole bytes, if there are that many, and returns where it starts.
    #[inline(always)]
    pub(super) fn copy_payload(&mut self, size: usize) -> Option<usize> {
        /// A copy of a constant size needs no call, so a short one takes more and drops the rest.
        const SHORT: usize = 32;
        self.position = self.position.next_multiple_of(8);
        let rest = self.rest();
        let fields = rest.get(..size)?;
        let start = self.payloads.len();
        match rest.first_chunk::<SHORT>() {
            Some(more) if size <= SHORT => {
                let mut payload = [0; COMMON_FIELDS_SIZE + SHORT];
                payload[COMMON_FIELDS_SIZE..].copy_from_slice(more);
                self.payloads.extend_from_slice(&payload);
                self.payloads.truncate(start + COMMON_FIELDS_SIZE + size);
            }
            _ => {
                self.payloads.extend_from_slice(&[0; COMMON_FIELDS_SIZE]);
                self.payloads.extend_from_slice(fields);
            }
        }
        self.position += 8 * size as u64;
        Some(start)
    }

    /// Reads an event's header and gives its id, unless the header is not the short one.
    #[inline(always)]
    pub(super) fn short_header(&mut self, header: &ShortHeader) -> Option<u64> {
        self.position = self.position.next_multiple_of(8);
        let bytes = *self.rest().first_chunk()?;
        let (id_bits, time_bits) = (header.id_bits, header.time_bits);
        let (id, time) = if header.is_big_endian {
            let word = u64::from_be_bytes(bytes);
            (word >> (64 - id_bits), word << id_bits >> (64 - time_bits))
        } else {
            let word = u64::from_le_bytes(bytes);
            (
                word & ((1 << id_bits) - 1),
                word >> id_bits & ((1 << time_bits) - 1),
            )
        };
        if id > header.greatest_id {
            return None;
        }
        self.registers[header.registers[0]] = id;
        self.registers[header.registers[1]] = time;
        self.position += u64::from(id_bits + time_bits);
        self.time = advanced(self.time, time, time_bits);
        Some(id)
    }

    /// Appends the columns to the payload, and fills in their descriptors.
    #[inline]
    pub(super) fn end_payload(&mut self, descriptor_offsets: &[usize]) {
        for (column, &offset) in self.columns.iter_mut().zip(descriptor_offsets) {
            if std::mem::take(&mut column.is_present) {
                let descriptor = (column.bytes.len() as u64) << 32
                    | (self.payloads.len() - self.payload_start) as u64;
                self.payloads[self.payload_start + offset..][..8]
                    .copy_from_slice(&descriptor.to_le_bytes());
                self.payloads.append(&mut column.bytes);
            }
        }
    }

    pub(super) fn run(&mut self, steps: &[Step]) -> Result<(), Fault> {
        for step in steps {
            match *step {
                Step::Align(bits) => self.position = (self.position + bits - 1) & !(bits - 1),
                Step::Number {
                    encoding,
                    register,
                    target,
                } => {
                    let value = self.number(encoding)?;
                    self.registers[register] = value;
                    self.store_number(value, encoding, target);
                }
                Step::Copy { size, offset } => {
                    let bytes = self.bytes(size as u64)?;
                    self.payloads[self.payload_start + offset..][..size].copy_from_slice(bytes);
                }
                Step::String(target) => {
                    let length = memchr::memchr(0, self.rest()).ok_or(Fault::BeyondTheEnd)?;
                    let text = self.bytes(length as u64 + 1)?;
                    self.store_bytes(text, true, target);
                }
                Step::Bytes {
                    count,
                    is_text,
                    target,
                } => {
                    let bytes = self.bytes(self.count(count))?;
                    self.store_bytes(bytes, is_text, target);
                }
                Step::Repeat {
                    count,
                    ref columns,
                    ref body,
                } => {
                    for column in columns.clone() {
                        self.columns[column].is_present = true;
                    }
                    self.repeat(self.count(count), body)?;
                }
                Step::Choose {
                    selector,
                    is_signed,
                    is_optional,
                    ref choices,
                } => {
                    let bits = self.registers[selector];
                    let value = if is_signed {
                        i128::from(bits as i64)
                    } else {
                        bits.into()
                    };
                    match choices
                        .iter()
                        .find(|(ranges, _)| ranges.iter().any(|range| range.contains(&value)))
                    {
                        Some((_, steps)) => self.run(steps)?,
                        None if is_optional => {}
                        None => return Err(Fault::NoChoice),
                    }
                }
            }
        }
        if self.position > self.end {
            Err(Fault::BeyondTheEnd)
        } else {
            Ok(())
        }
    }

    fn repeat(&mut self, count: u64, body: &[Step]) -> Result<(), Fault> {
        for _ in 0..count {
            let start = self.position;
            self.run(body)?;
            // Elements without bits hold nothing, however many there are.
            if self.position == start {
                break;
            }
        }
        Ok(())
    }

    #[inline]
    fn count(&self, count: Count) -> u64 {
        match count {
            Count::Fixed(count) => count,
            Count::InRegister(register) => self.registers[register],
        }
    }

    /// The whole bytes from the position to the end.
    #[inline]
    fn rest(&self) -> &'p [u8] {
        let start = usize::try_from(self.position / 8).unwrap_or(usize::MAX);
        self.packet
            .get(start..(self.end / 8) as usize)
            .unwrap_or_default()
    }

    #[inline]
    fn bytes(&mut self, count: u64) -> Result<&'p [u8], Fault> {
        let bytes = usize::try_from(count)
            .ok()
            .and_then(|count| self.rest().get(..count))
            .ok_or(Fault::BeyondTheEnd)?;
        self.position += 8 * count;
        Ok(bytes)
    }

    /// An integer widened by its sign, or the bits of an `f64`.
    #[inline(always)]
    fn number(&mut self, encoding: Encoding) -> Result<u64, Fault> {
        let bits = u32::from(encoding.bits);
        if bits == 0 {
            return self.variable_integer(encoding.is_signed);
        }
        if self.position + u64::from(bits) > self.end {
            return Err(Fault::BeyondTheEnd);
        }
        let skipped = (self.position % 8) as u32;
        let rest = &self.packet[(self.position / 8) as usize..];
        self.position += u64::from(bits);
        // The number is moved to the top of a word, from where a shift widens it.
        let top = match rest.first_chunk() {
            Some(&word) if skipped + bits <= 64 && encoding.is_big_endian => {
                u64::from_be_bytes(word) << skipped
            }
            Some(&word) if skipped + bits <= 64 => {
                u64::from_le_bytes(word) << (64 - skipped - bits)
            }
            _ => top_of_awkward_number(rest, skipped, encoding),
        };
        let value = if encoding.is_signed {
            (top as i64 >> (64 - bits)) as u64
        } else {
            top >> (64 - bits)
        };
        if encoding.is_float && bits == 32 {
            return Ok(f64::from(f32::from_bits(value as u32)).to_bits());
        }
        Ok(value)
    }

    /// LEB128: seven bits in each byte, the lowest first, with the top bit set if more follow.
    #[cold]
    fn variable_integer(&mut self, is_signed: bool) -> Result<u64, Fault> {
        let mut value = 0i128;
        for shift in (0..70).step_by(7) {
            let byte = self.bytes(1)?[0];
            value |= i128::from(byte & 0x7f) << shift;
            if byte & 0x80 == 0 {
                if is_signed && byte & 0x40 != 0 {
                    value -= 1 << (shift + 7);
                }
                let fits = if is_signed {
                    i64::try_from(value).is_ok()
                } else {
                    u64::try_from(value).is_ok()
                };
                return if fits {
                    Ok(value as u64)
                } else {
                    Err(Fault::LongInteger)
                };
            }
        }
        Err(Fault::LongInteger)
    }

    #[inline(always)]
    fn store_number(&mut self, value: u64, encoding: Encoding, target: Target) {
        match target {
            Target::Nowhere => {}
            Target::Role(Role::Time) => self.time = advanced(self.time, value, encoding.bits),
            Target::Role(role) => self.roles[role as usize] = Some(value),
            Target::Fixed { offset, size } => write_number(
                &mut self.payloads[self.payload_start + offset..][..size],
                value,
            ),
            Target::Flagged { offset, size } => {
                let place = &mut self.payloads[self.payload_start + offset..];
                write_number(&mut place[..size], value);
                place[size] = 1;
            }
            // A field cannot be an array of floats, so each becomes text that reads back exactly.
            Target::Column { index, .. } if encoding.is_float => {
                _ = write!(self.columns[index].bytes, "{:?}\0", f64::from_bits(value))
            }
            Target::Column { index, size, .. } => {
                let bytes = &mut self.columns[index].bytes;
                bytes.extend_from_slice(&value.to_le_bytes());
                bytes.truncate(bytes.len() - (8 - size));
            }
        }
    }

    #[inline]
    fn store_bytes(&mut self, bytes: &[u8], is_text: bool, target: Target) {
        match target {
            Target::Fixed { offset, size } => {
                self.payloads[self.payload_start + offset..][..size].copy_from_slice(bytes)
            }
            Target::Column { index, .. } => {
                let column = &mut self.columns[index];
                column.is_present = true;
                if is_text {
                    column.bytes.extend_from_slice(until_nul(bytes));
                    column.bytes.push(0);
                } else {
                    column.bytes.extend_from_slice(bytes);
                }
            }
            _ => {}
        }
    }
}

/// For a number that is spread over nine bytes, or is within the last eight.
#[cold]
fn top_of_awkward_number(rest: &[u8], skipped: u32, encoding: Encoding) -> u64 {
    let mut wide = [0; 16];
    let length = rest.len().min(wide.len());
    wide[..length].copy_from_slice(&rest[..length]);
    if encoding.is_big_endian {
        (u128::from_be_bytes(wide) << skipped >> 64) as u64
    } else {
        ((u128::from_le_bytes(wide) >> skipped) as u64) << (64 - encoding.bits)
    }
}

/// With a constant size, each copy is a single instruction.
#[inline(always)]
fn write_number(place: &mut [u8], value: u64) {
    match place.len() {
        4 => place.copy_from_slice(&(value as u32).to_le_bytes()),
        8 => place.copy_from_slice(&value.to_le_bytes()),
        2 => place.copy_from_slice(&(value as u16).to_le_bytes()),
        _ => place[0] = value as u8,
    }
}
