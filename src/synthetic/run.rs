//! One run of a join.

use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::sync::PoisonError;

use super::{END, JoinCounts, START, Side, Source, Synthetic};
use crate::base::int_map::IntMap;
use crate::format::{Field, Format};
use crate::model::Event;
use crate::scan::{Derivation, Deriver};

/// What is kept of a start event.
#[derive(Default)]
struct Start {
    timestamp: u64,
    cpu: u32,
    payload: Vec<u8>,
}

/// One number is by far the most usual key, and gets a run of its own.
trait Key: Eq + Hash + Send + Sized {
    fn read(fields: &[&Field], payload: &[u8]) -> Option<Self>;
}

impl Key for u64 {
    #[inline(always)]
    fn read(fields: &[&Field], payload: &[u8]) -> Option<u64> {
        fields.first()?.bits(payload)
    }
}

impl Key for Vec<u8> {
    fn read(fields: &[&Field], payload: &[u8]) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        for field in fields {
            match field.is_integer() {
                true => bytes.extend(field.bits(payload)?.to_le_bytes()),
                false => bytes.extend(field.text(payload)?.iter().chain(&[0])),
            }
        }
        Some(bytes)
    }
}

struct Run<'t, K> {
    definition: &'t Synthetic<'t>,
    /// Positions in `starts`.
    pending: IntMap<K, usize>,
    starts: Vec<Start>,
    /// The positions of consumed starts.
    free: Vec<usize>,
    counts: JoinCounts,
}

impl Derivation for Synthetic<'_> {
    fn start(&self) -> Box<dyn Deriver<'_> + '_> {
        match self.sides[START].keys[..] {
            [only] if only.is_integer() => Box::new(Run::<u64>::new(self)),
            _ => Box::new(Run::<Vec<u8>>::new(self)),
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
                .filter
                .as_ref()
                .is_none_or(|(_, test)| test.passes(event));
        if is_ours {
            K::read(&self.keys, event.payload())
        } else {
            None
        }
    }
}

impl<'t, K: Key> Deriver<'t> for Run<'t, K> {
    fn derive(&mut self, source: &Event<'t>, made: &mut Event<'t>) -> bool {
        if !source.losses().is_empty() && !self.pending.is_empty() {
            self.counts.unmatched_starts += self.pending.len() as u64;
            self.free
                .extend(std::mem::take(&mut self.pending).into_values());
        }
        // One event may be both; it ends the pair before it, and starts the next.
        let (format, mut is_made) = (source.format(), false);
        if let Some(key) = self.definition.sides[END].key(format, source) {
            let start = self.pending.remove(&key);
            let is_joined = start
                .and_then(|start| self.fill(&self.starts[start], source, made))
                .is_some();
            is_made = is_joined
                && self
                    .definition
                    .result_filter
                    .as_ref()
                    .is_none_or(|(_, test)| test.passes(made));
            self.counts.matched += u64::from(is_joined);
            self.counts.unmatched_ends += u64::from(!is_joined);
            self.counts.unmatched_starts += u64::from(!is_joined && start.is_some());
            self.free.extend(start);
        }
        if let Some(key) = self.definition.sides[START].key(format, source) {
            let entry = self.pending.entry(key);
            self.counts.unmatched_starts += u64::from(matches!(entry, Entry::Occupied(_)));
            let position = *entry.or_insert_with(|| self.free.pop().unwrap_or(self.starts.len()));
            if position == self.starts.len() {
                self.starts.push(Start::default());
            }
            let start = &mut self.starts[position];
            (start.timestamp, start.cpu) = (source.timestamp(), source.cpu());
            start.payload.clear();
            start.payload.extend_from_slice(source.payload());
        }
        is_made
    }
}

impl<'t, K> Run<'t, K> {
    fn new(definition: &'t Synthetic<'t>) -> Run<'t, K> {
        Run {
            definition,
            pending: IntMap::default(),
            starts: Vec::new(),
            free: Vec::new(),
            counts: JoinCounts::default(),
        }
    }

    /// `None` if either event lacks a field that is wanted.
    fn fill(&self, start: &Start, end: &Event<'t>, made: &mut Event<'t>) -> Option<()> {
        let (format, abi) = (&self.definition.format, end.trace.abi());
        let sides = [
            (start.timestamp, start.cpu, &start.payload[..]),
            (end.timestamp(), end.cpu(), end.payload()),
        ];
        let number = |(side, source): (usize, Source<'_>)| match source {
            Source::Field(field) => field.bits(sides[side].2),
            Source::Nanoseconds => Some(sides[side].0),
            Source::Microseconds => Some(sides[side].0.wrapping_add(500) / 1000),
            Source::Cpu => Some(sides[side].1.into()),
        };
        let payload = made.payload.to_mut();
        payload.resize(8 + 8 * self.definition.columns.len(), 0);
        payload[..8].copy_from_slice(end.payload().first_chunk::<8>()?);
        end.trace
            .file
            .catalog
            .common
            .set_type_id(payload, format.id());
        for (column, field) in self.definition.columns.iter().zip(format.fields()) {
            let value = match (column.first, column.second) {
                ((side, Source::Field(source)), None) if !source.is_integer() => {
                    append(source, sides[side].2, payload)?
                }
                (first, None) => number(first)?,
                (first, Some((true, second))) => number(first)?.wrapping_add(number(second)?),
                (first, Some((false, second))) => number(first)?.wrapping_sub(number(second)?),
            };
            payload[field.offset()..][..8].copy_from_slice(&abi.padded(value, field.size()));
        }
        (made.timestamp, made.raw_timestamp, made.trace, made.stream) =
            (end.timestamp, end.raw_timestamp, end.trace, end.stream);
        let extras = made.extras.get_or_insert_default();
        extras.clear();
        extras.format = Some(format);
        if !end.is_plain() {
            extras
                .task_name
                .extend_from_slice(end.task_name_bytes().unwrap_or_default());
            extras.frames.add(end);
        }
        Some(())
    }
}

/// Appends a field's bytes, and returns their descriptor.
fn append(field: &Field, from: &[u8], payload: &mut Vec<u8>) -> Option<u64> {
    let bytes = if field.kind() == crate::format::FieldKind::Text {
        field.text(from)?
    } else {
        field.bytes(from)?
    };
    let (offset, length) = (
        u16::try_from(payload.len()).ok()?,
        u16::try_from(bytes.len()).ok()?,
    );
    payload.extend_from_slice(bytes);
    Some(u64::from(length) << 16 | u64::from(offset))
}

impl<K> Drop for Run<'_, K> {
    fn drop(&mut self) {
        let unmatched_starts = self.counts.unmatched_starts + self.pending.len() as u64;
        *self
            .definition
            .counts
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = JoinCounts {
            unmatched_starts,
            ..self.counts
        };
    }
}
