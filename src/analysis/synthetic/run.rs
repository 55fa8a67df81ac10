//! One run of a join.

use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::sync::PoisonError;

use super::{END, JoinCounts, Operand, Operator, START, Side, Source, Synthetic};
use crate::{Derivation, Deriver, Event, Field, FieldKind, Format, ScanPart};

use foldhash::HashMap;

/// What is kept of a start event.
#[derive(Default)]
struct Start {
    timestamp: u64,
    cpu: u32,
    payload: Vec<u8>,
    /// Empty unless the new event carries it.
    stack: Vec<u8>,
}

/// The value that pairs a start with an end. One number is by far the most usual key, so it has an
/// implementation of its own that does not allocate.
trait Key: Eq + Hash + Send + Sync + Sized {
    fn read(side: &Side<'_>, event: &Event<'_>) -> Option<Self>;
}

impl Key for u64 {
    #[inline(always)]
    fn read(side: &Side<'_>, event: &Event<'_>) -> Option<u64> {
        side.keys.first()?.try_uint(event.payload())
    }
}

impl Key for Vec<u8> {
    fn read(side: &Side<'_>, event: &Event<'_>) -> Option<Vec<u8>> {
        let payload = event.payload();
        let mut bytes = Vec::new();
        if side.is_cpu_a_key {
            bytes.extend(event.cpu().to_le_bytes());
        }
        for field in &side.keys {
            if field.is_integer() {
                bytes.extend(field.try_uint(payload)?.to_le_bytes());
            } else {
                let mut value = if field.kind() == FieldKind::Bytes {
                    field.try_bytes(payload)?
                } else {
                    field.try_text(payload)?
                };
                while let [start @ .., 0] = value {
                    value = start;
                }
                bytes.extend(value.len().to_le_bytes());
                bytes.extend(value);
            }
        }
        Some(bytes)
    }
}

struct Run<'t, K> {
    definition: &'t Synthetic<'t>,
    part: Option<ScanPart>,
    /// Positions in `starts`.
    pending: HashMap<K, usize>,
    starts: Vec<Start>,
    /// The positions of consumed starts.
    free: Vec<usize>,
    counts: JoinCounts,
    keeps_stacks: bool,
    /// Of the common field that holds an event's id. The oldest kernels have one byte.
    type_size: usize,
    /// The payload of the last new event.
    payload: Vec<u8>,
}

impl Derivation for Synthetic<'_> {
    fn start(&self, part: Option<ScanPart>) -> Box<dyn Deriver + '_> {
        match self.sides[START].keys[..] {
            [only] if only.is_integer() && !self.sides[START].is_cpu_a_key => {
                Box::new(Run::<u64>::new(self, part))
            }
            _ => Box::new(Run::<Vec<u8>>::new(self, part)),
        }
    }

    fn format(&self) -> &Format {
        &self.format
    }
}

impl Side<'_> {
    /// `None` if the event is not one of this side's.
    #[inline(always)]
    fn key<K: Key>(&self, format: &Format, event: &Event<'_>) -> Option<K> {
        let is_ours = format == self.format
            && self
                .conditions
                .filters
                .iter()
                .all(|filter| filter.matches(event));
        if is_ours { K::read(self, event) } else { None }
    }
}

impl<K: Key> Deriver for Run<'_, K> {
    fn derive(&mut self, source: &Event<'_>) -> Option<&[u8]> {
        // The true end of a pending start may be among the missing events.
        if source.follows_gap() && !self.pending.is_empty() {
            self.counts.unmatched_starts += self.pending.len() as u64;
            self.free
                .extend(std::mem::take(&mut self.pending).into_values());
        }
        // One event may be both; it ends the pair before it, and starts the next.
        let format = source.format();
        let end_key = self.definition.sides[END].key(format, source);
        let is_made = end_key.is_some_and(|key| self.end_pair(&key, source));
        if let Some(key) = self.definition.sides[START].key(format, source) {
            self.start_pair(key, source);
        }
        is_made.then_some(&self.payload)
    }
}

impl<'t, K: Key> Run<'t, K> {
    fn new(definition: &'t Synthetic<'t>, part: Option<ScanPart>) -> Run<'t, K> {
        Run {
            definition,
            part,
            pending: HashMap::default(),
            starts: Vec::new(),
            free: Vec::new(),
            counts: JoinCounts::default(),
            keeps_stacks: definition.carries_stack(START),
            type_size: definition.sides[END]
                .format
                .find_field("common_type")
                .map_or(2, |field| field.size().min(2)),
            payload: Vec::new(),
        }
    }

    fn start_pair(&mut self, key: K, event: &Event<'_>) {
        let position = match self.pending.entry(key) {
            Entry::Occupied(replaced) => {
                self.counts.unmatched_starts += 1;
                *replaced.get()
            }
            Entry::Vacant(entry) => *entry.insert(self.free.pop().unwrap_or(self.starts.len())),
        };
        if position == self.starts.len() {
            self.starts.push(Start::default());
        }
        let start = &mut self.starts[position];
        start.timestamp = event.timestamp();
        start.cpu = event.cpu();
        event.payload().clone_into(&mut start.payload);
        if self.keeps_stacks {
            start.stack = stack_of(event);
        }
    }

    /// Returns whether there is a new event, which is then in `self.payload`.
    fn end_pair(&mut self, key: &K, event: &Event<'_>) -> bool {
        let Some(position) = self.pending.remove(key) else {
            self.counts.unmatched_ends += 1;
            return false;
        };
        self.free.push(position);
        if self.fill_payload(position, event).is_none() {
            self.counts.unmatched_starts += 1;
            self.counts.unmatched_ends += 1;
            return false;
        }
        self.counts.matched += 1;
        true
    }

    /// `None` if either event lacks a field that is wanted.
    fn fill_payload(&mut self, start: usize, end: &Event<'_>) -> Option<()> {
        let format = &self.definition.format;
        let start = &self.starts[start];
        let times = [start.timestamp, end.timestamp()];
        let cpus = [start.cpu, end.cpu()];
        let payloads = [&start.payload[..], end.payload()];
        let number = |Operand { side, source }: Operand<'_>| match source {
            Source::Field(field) => field.try_uint(payloads[side]),
            Source::Nanoseconds => Some(times[side]),
            Source::Microseconds => Some(times[side].wrapping_add(500) / 1000),
            Source::Cpu => Some(cpus[side].into()),
            Source::Stack => None,
        };
        let is_big_endian = end.trace().abi().is_big_endian();
        let payload = &mut self.payload;
        payload.resize(8 + 8 * self.definition.columns.len(), 0);
        payload[..8].copy_from_slice(end.payload().first_chunk::<8>()?);
        store(
            format.id().into(),
            &mut payload[..self.type_size],
            is_big_endian,
        );
        for (column, field) in self.definition.columns.iter().zip(format.fields()) {
            let first = column.first;
            let value = match column.second {
                None => match first.source {
                    Source::Field(source)
                        if !source.is_integer() && source.kind() != FieldKind::Float =>
                    {
                        append(source, payloads[first.side], payload)?
                    }
                    Source::Stack if first.side == START => append_bytes(&start.stack, payload)?,
                    Source::Stack => append_bytes(&stack_of(end), payload)?,
                    _ => number(first)?,
                },
                Some((Operator::Add, second)) => number(first)?.wrapping_add(number(second)?),
                Some((Operator::Subtract, second)) => number(first)?.wrapping_sub(number(second)?),
            };
            store(
                value,
                &mut payload[field.offset()..][..field.size()],
                is_big_endian,
            );
        }
        Some(())
    }
}

/// Stores the low bytes of `value` in all of `target`.
#[inline]
fn store(value: u64, target: &mut [u8], is_big_endian: bool) {
    target.copy_from_slice(&value.to_le_bytes()[..target.len()]);
    if is_big_endian {
        target.reverse();
    }
}

/// Appends a field's bytes, and returns their `__data_loc` descriptor.
fn append(field: &Field, from: &[u8], payload: &mut Vec<u8>) -> Option<u64> {
    let bytes = if field.kind() == FieldKind::Text {
        field.try_text(from)?
    } else {
        field.try_bytes(from)?
    };
    append_bytes(bytes, payload)
}

/// The kernel's frames as a synthetic event holds them: their number, and then each address.
fn stack_of(event: &Event<'_>) -> Vec<u8> {
    let abi = event.trace().abi();
    let frames = event.frames().filter(|frame| !frame.is_user());
    let mut longs: Vec<u64> = frames.filter_map(|frame| frame.address()).collect();
    longs.insert(0, longs.len() as u64);
    let mut bytes = vec![0; longs.len() * abi.long_size()];
    for (slot, long) in bytes.chunks_mut(abi.long_size()).zip(longs) {
        store(long, slot, abi.is_big_endian());
    }
    bytes
}

fn append_bytes(bytes: &[u8], payload: &mut Vec<u8>) -> Option<u64> {
    let offset = u16::try_from(payload.len()).ok()?;
    let length = u16::try_from(bytes.len()).ok()?;
    payload.extend_from_slice(bytes);
    Some(u64::from(length) << 16 | u64::from(offset))
}

impl<K> Drop for Run<'_, K> {
    fn drop(&mut self) {
        let unmatched_starts = self.counts.unmatched_starts + self.pending.len() as u64;
        let counts = JoinCounts {
            unmatched_starts,
            ..self.counts
        };
        let mut tally = self
            .definition
            .counts
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let is_sibling = |other: &Option<ScanPart>| {
            other
                .zip(self.part)
                .is_some_and(|(other, own)| own.is_sibling_of(other))
        };
        tally.retain(|other, _| is_sibling(other));
        tally.insert(self.part, counts);
    }
}
