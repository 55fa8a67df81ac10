//! One run of a join.

use std::marker::PhantomData;
use std::sync::PoisonError;

use foldhash::HashMap;

use super::binding::{Binding, Key};
use super::{END, JoinCounts, Operand, Operator, START, Source, Synthetic};
use crate::analysis::machines::Machines;
use crate::analysis::pairs::{Pairing, Pairs, Reach};
use crate::{Derivation, Deriver, Event, Field, FieldKind, Format, FormatId, ScanPart, Slice};

/// What is kept of a start event.
#[derive(Default)]
struct Start {
    /// The position of its format's bindings.
    bindings: usize,
    timestamp: u64,
    cpu: u32,
    payload: Vec<u8>,
    /// Empty unless the new event carries it.
    stack: Vec<u8>,
}

struct Matcher<K> {
    counts: JoinCounts,
    /// The start that the last end has taken.
    taken: Option<Box<Start>>,
    /// Starts that are done with, for their memory.
    #[expect(clippy::vec_box)]
    spare: Vec<Box<Start>>,
    key: PhantomData<K>,
}

impl<K: Key> Pairing for Matcher<K> {
    /// With its trace's address.
    type Key = (usize, K);
    /// `None` for an end.
    type Step = Option<Box<Start>>;
    type Open = Box<Start>;

    fn reach(_: &Self::Key) -> Reach {
        Reach::Anywhere
    }

    #[inline]
    fn step(&mut self, key: &Self::Key, open: &mut Option<Box<Start>>, step: Self::Step) {
        match (std::mem::replace(open, step), open.is_some()) {
            (Some(replaced), true) => self.cut(key, replaced, 0),
            (None, true) => {}
            (start, false) => self.taken = start,
        }
    }

    fn cut(&mut self, _: &Self::Key, start: Box<Start>, _: u64) {
        self.counts.unmatched_starts += 1;
        self.spare.push(start);
    }
}

struct Run<'t, K: Key> {
    definition: &'t Synthetic<'t>,
    part: Option<ScanPart>,
    pairs: Pairs<Matcher<K>>,
    /// Every gap counts alike, so all traces may pass for one machine.
    machines: Machines,
    /// For each format that has been seen, how it serves as a start and as an end.
    bindings: Vec<[Option<Binding>; 2]>,
    by_format: HashMap<FormatId, usize>,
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

impl<K: Key> Deriver for Run<'_, K> {
    fn derive(&mut self, source: &Event<'_>) -> Option<&[u8]> {
        self.pairs.see_gaps(source, &self.machines);
        let position = *self
            .by_format
            .entry(source.format().unique_id())
            .or_insert_with(|| {
                self.bindings
                    .push([START, END].map(|side| Binding::new(self.definition, side, source)));
                self.bindings.len() - 1
            });
        let trace = std::ptr::from_ref(source.trace()).addr();
        let key = |side: usize| Some((trace, self.bindings[position][side].as_ref()?.key(source)?));
        let (start_key, end_key) = (key(START), key(END));
        // An event that matches both sides closes the pending pair, then opens a new one.
        let is_made = end_key.is_some_and(|key| self.end_pair(key, position, source));
        if let Some(key) = start_key {
            self.start_pair(key, position, source);
        }
        is_made.then_some(&self.payload)
    }
}

impl<'t, K: Key> Run<'t, K> {
    fn new(definition: &'t Synthetic<'t>, part: Option<ScanPart>) -> Run<'t, K> {
        let matcher = Matcher {
            counts: JoinCounts::default(),
            taken: None,
            spare: Vec::new(),
            key: PhantomData,
        };
        Run {
            definition,
            part,
            pairs: Pairs::new(matcher, &Slice::default()),
            machines: Machines::default(),
            bindings: Vec::new(),
            by_format: HashMap::default(),
            keeps_stacks: definition.carries_stack(START),
            type_size: definition.sides[END]
                .format
                .find_field("common_type")
                .map_or(2, |field| field.size().min(2)),
            payload: Vec::new(),
        }
    }

    fn start_pair(&mut self, key: (usize, K), bindings: usize, event: &Event<'_>) {
        let mut start = self.pairs.totals.spare.pop().unwrap_or_default();
        start.bindings = bindings;
        start.timestamp = event.timestamp();
        start.cpu = event.cpu();
        event.payload().clone_into(&mut start.payload);
        if self.keeps_stacks {
            start.stack = stack_of(event);
        }
        self.pairs.step(key, Some(start));
    }

    /// Returns whether there is a new event, which is then in `self.payload`.
    fn end_pair(&mut self, key: (usize, K), bindings: usize, event: &Event<'_>) -> bool {
        self.pairs.step(key, None);
        let start = self.pairs.totals.taken.take();
        let is_made = start
            .as_ref()
            .and_then(|start| self.fill_payload(start, bindings, event))
            .is_some();
        let Matcher { counts, spare, .. } = &mut self.pairs.totals;
        counts.matched += u64::from(is_made);
        counts.unmatched_starts += u64::from(!is_made && start.is_some());
        counts.unmatched_ends += u64::from(!is_made);
        spare.extend(start);
        is_made
    }

    /// `None` if either event lacks a field that is wanted.
    fn fill_payload(&mut self, start: &Start, end_bindings: usize, end: &Event<'_>) -> Option<()> {
        let format = &self.definition.format;
        let times = [start.timestamp, end.timestamp()];
        let cpus = [start.cpu, end.cpu()];
        let payloads = [&start.payload[..], end.payload()];
        let bindings = [
            self.bindings[start.bindings][START].as_ref()?,
            self.bindings[end_bindings][END].as_ref()?,
        ];
        let is_big_endian = end.trace().abi().is_big_endian();
        let payload = &mut self.payload;
        payload.resize(8 + 8 * self.definition.columns.len(), 0);
        payload[..8].copy_from_slice(end.payload().first_chunk::<8>()?);
        store(
            format.id().into(),
            &mut payload[..self.type_size],
            is_big_endian,
        );
        let columns = self.definition.columns.iter().zip(format.fields());
        for (position, (column, field)) in columns.enumerate() {
            let bound =
                |side: usize, which: usize| bindings[side].operands[position][which].as_ref();
            let number = |Operand { side, source }: Operand<'_>, which| match source {
                Source::Field(_) => bound(side, which)?.try_uint(payloads[side]),
                Source::Nanoseconds => Some(times[side]),
                Source::Microseconds => Some(times[side].wrapping_add(500) / 1000),
                Source::Cpu => Some(cpus[side].into()),
                Source::Stack => None,
            };
            let first = column.first;
            let value = match column.second {
                None => match first.source {
                    Source::Field(source)
                        if !source.is_integer() && source.kind() != FieldKind::Float =>
                    {
                        append(bound(first.side, 0)?, payloads[first.side], payload)?
                    }
                    Source::Stack if first.side == START => append_bytes(&start.stack, payload)?,
                    Source::Stack => append_bytes(&stack_of(end), payload)?,
                    _ => number(first, 0)?,
                },
                Some((Operator::Add, second)) => number(first, 0)?.wrapping_add(number(second, 1)?),
                Some((Operator::Subtract, second)) => {
                    number(first, 0)?.wrapping_sub(number(second, 1)?)
                }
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

impl<K: Key> Drop for Run<'_, K> {
    fn drop(&mut self) {
        self.pairs.cut_all(|_| 0);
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
        tally.insert(self.part, self.pairs.totals.counts);
    }
}
