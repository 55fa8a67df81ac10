//! One run of a join.

use std::borrow::Cow;
use std::collections::hash_map::Entry;
use std::sync::PoisonError;

use super::{END, JoinCounts, START, Side, Source, Synthetic};
use crate::base::int_map::IntMap;
use crate::format::Field;
use crate::model::Event;
use crate::scan::{Derivation, Deriver};

/// One number is by far the most usual key.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Number(u64),
    Bytes(Vec<u8>),
}

/// What is kept of a start event.
#[derive(Default)]
struct Start {
    timestamp: u64,
    cpu: u32,
    payload: Vec<u8>,
}

struct Run<'t> {
    definition: &'t Synthetic<'t>,
    pending: IntMap<Key, Start>,
    /// Consumed starts, for their buffers.
    spare: Vec<Start>,
    counts: JoinCounts,
}

impl Derivation for Synthetic<'_> {
    fn start(&self) -> Box<dyn Deriver<'_> + '_> {
        Box::new(Run { definition: self, pending: IntMap::default(), spare: Vec::new(), counts: JoinCounts::default() })
    }

    fn format(&self) -> &crate::format::Format {
        &self.format
    }
}

impl Side<'_> {
    /// `None` if the event is not one of this side's.
    #[inline]
    fn key(&self, event: &Event<'_>) -> Option<Key> {
        if event.format() != self.format || self.filter.as_ref().is_some_and(|(_, test)| !test.passes(event)) {
            return None;
        }
        match self.keys[..] {
            [only] if only.is_integer() => only.bits(event.payload()).map(Key::Number),
            _ => {
                let mut bytes = Vec::new();
                for field in &self.keys {
                    match field.is_integer() {
                        true => bytes.extend(field.bits(event.payload())?.to_le_bytes()),
                        false => bytes.extend(field.text(event.payload())?.iter().chain(&[0])),
                    }
                }
                Some(Key::Bytes(bytes))
            }
        }
    }
}

impl<'t> Deriver<'t> for Run<'t> {
    fn derive(&mut self, source: &Event<'t>, made: &mut Event<'t>) -> bool {
        if !source.losses().is_empty() && !self.pending.is_empty() {
            self.counts.unmatched_starts += std::mem::take(&mut self.pending).len() as u64;
        }
        // One event may be both; it ends the pair before it, and starts the next.
        let mut is_made = false;
        if let Some(key) = self.definition.sides[END].key(source) {
            let start = self.pending.remove(&key);
            let is_joined = start.as_ref().and_then(|start| self.fill(start, source, made)).is_some();
            is_made = is_joined && self.definition.result_filter.as_ref().is_none_or(|(_, test)| test.passes(made));
            self.counts.matched += u64::from(is_joined);
            self.counts.unmatched_ends += u64::from(!is_joined);
            self.counts.unmatched_starts += u64::from(!is_joined && start.is_some());
            self.spare.extend(start);
        }
        if let Some(key) = self.definition.sides[START].key(source) {
            let entry = self.pending.entry(key);
            self.counts.unmatched_starts += u64::from(matches!(entry, Entry::Occupied(_)));
            let start = entry.or_insert_with(|| self.spare.pop().unwrap_or_default());
            (start.timestamp, start.cpu) = (source.timestamp(), source.cpu());
            source.payload().clone_into(&mut start.payload);
        }
        is_made
    }
}

impl<'t> Run<'t> {
    /// `None` if either event lacks a field that is wanted.
    fn fill(&self, start: &Start, end: &Event<'t>, made: &mut Event<'t>) -> Option<()> {
        let (format, abi) = (&self.definition.format, end.trace.abi());
        let sides = [(start.timestamp, start.cpu, &start.payload[..]), (end.timestamp(), end.cpu(), end.payload())];
        let number = |(side, source): (usize, Source<'_>)| match source {
            Source::Field(field) => field.bits(sides[side].2),
            Source::Nanoseconds => Some(sides[side].0),
            Source::Microseconds => Some(sides[side].0.wrapping_add(500) / 1000),
            Source::Cpu => Some(sides[side].1.into()),
        };
        let mut payload = if let Cow::Owned(buffer) = std::mem::take(&mut made.payload) { buffer } else { Vec::new() };
        payload.clear();
        payload.extend_from_slice(end.payload().first_chunk::<8>()?);
        payload.resize(8 + 8 * format.fields().len(), 0);
        end.trace.file.catalog.common.set_type_id(&mut payload, format.id());
        for (column, field) in self.definition.columns.iter().zip(format.fields()) {
            let value = match (column.first, column.second) {
                ((side, Source::Field(source)), None) if !source.is_integer() => {
                    append(source, sides[side].2, &mut payload)?
                }
                (first, None) => number(first)?,
                (first, Some((true, second))) => number(first)?.wrapping_add(number(second)?),
                (first, Some((false, second))) => number(first)?.wrapping_sub(number(second)?),
            };
            abi.write(&mut payload[field.offset()..][..field.size()], value);
        }
        made.payload = Cow::Owned(payload);
        (made.timestamp, made.raw_timestamp, made.trace, made.stream) =
            (end.timestamp, end.raw_timestamp, end.trace, end.stream);
        let extras = made.extras.get_or_insert_default();
        extras.clear();
        extras.format = Some(format);
        if let Some(inherited) = &end.extras {
            extras.task_name.extend_from_slice(&inherited.task_name);
        }
        if end.extras.is_some() || end.trace.is_text() {
            extras.frames.add(end);
        }
        Some(())
    }
}

/// Appends a field's bytes, and returns their descriptor.
fn append(field: &Field, from: &[u8], payload: &mut Vec<u8>) -> Option<u64> {
    let bytes = if field.kind() == crate::format::FieldKind::Text { field.text(from)? } else { field.bytes(from)? };
    let (offset, length) = (u16::try_from(payload.len()).ok()?, u16::try_from(bytes.len()).ok()?);
    payload.extend_from_slice(bytes);
    Some(u64::from(length) << 16 | u64::from(offset))
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        let mut total = self.definition.counts.lock().unwrap_or_else(PoisonError::into_inner);
        total.matched += self.counts.matched;
        total.unmatched_starts += self.counts.unmatched_starts + self.pending.len() as u64;
        total.unmatched_ends += self.counts.unmatched_ends;
    }
}
