//! Decodes the blocks of one stream into batches.

use std::sync::OnceLock;

use super::blocks::Block;
use super::decode::Fault;
use super::discarded::gaps_in;
use super::meaning::Effect;
use super::packet::PacketReader;
use super::running::{Change, Ending, Task, assign, assign_threads, flag_interrupts};
use super::schema::StreamPlan;
use crate::base::compression::Decompressor;
use crate::base::error::{Error, Result};
use crate::base::limits::Limits;
use crate::batch::{Batch, Blocks, Cause, Details, Record};
use crate::description::EventFlags;

/// Where the field `common_pid` is in a payload.
const PID_OFFSET: usize = 4;
/// A batch may take this many times the limit for a chunk, since an event may have only a few bytes.
const BATCH_GROWTH: usize = 8;
/// Offsets in a batch have 32 bits.
const LARGEST_BATCH: usize = 1 << 30;

/// A pid and a name.
type OwnedTask = (i32, Box<[u8]>);

pub(super) struct CtfBlocks {
    blocks: Vec<Block>,
    /// For each block, who runs at its end, once that has been found out. It is empty unless threads
    /// come from the switches.
    last_tasks: Vec<OnceLock<Option<OwnedTask>>>,
    /// Those for which the stream has both entries and exits.
    contexts: EventFlags,
    chunk_limit: usize,
}

impl CtfBlocks {
    pub(super) fn new(blocks: Vec<Block>, plan: &StreamPlan, limits: &Limits) -> CtfBlocks {
        let mut follows_switches = false;
        let (mut entries, mut exits) = (EventFlags::empty(), EventFlags::empty());
        for event in plan.events.values() {
            match event.meaning.effect {
                Some(Effect::Switches { .. }) => follows_switches = !event.meaning.has_thread(),
                Some(Effect::Enters(context)) => entries |= context,
                Some(Effect::Leaves(context)) => exits |= context,
                None => {}
            }
        }
        let last_tasks = vec![OnceLock::new(); if follows_switches { blocks.len() } else { 0 }];
        CtfBlocks {
            blocks,
            last_tasks,
            contexts: entries & exits,
            chunk_limit: limits.chunk_size,
        }
    }

    /// Fills the batch, and returns the rows that change who runs.
    fn decode(&self, block: &Block, batch: &mut Batch<'_>) -> Vec<(usize, Change)> {
        let mut changes = Vec::new();
        let mut ends = Vec::new();
        let outcome = self.decode_events(block, batch, &mut changes, &mut ends);
        let mut insert_gap = |batch: &mut Batch<'_>, row: usize, cause| {
            batch.push_gap(cause);
            batch.rows.records[row..].rotate_right(1);
            batch.rows.details.insert(row, Details::default());
            let position = changes.partition_point(|(earlier, _)| *earlier < row);
            changes[position..]
                .iter_mut()
                .for_each(|(later, _)| *later += 1);
            changes.insert(position, (row, Change::Gap));
        };
        if block.discarded > 0 {
            for (row, count) in gaps_in(block, &batch.rows.records, &ends) {
                insert_gap(batch, row, Cause::Lost { count });
            }
        }
        if block.follows_loss {
            insert_gap(batch, 0, Cause::Lost { count: None });
        }
        for error in outcome
            .err()
            .into_iter()
            .chain(block.packet.damage_after.clone())
        {
            insert_gap(batch, batch.len(), Cause::Unreadable(error));
        }
        changes
    }

    /// `ends` gets the position after each event, if events have been discarded.
    fn decode_events(
        &self,
        block: &Block,
        batch: &mut Batch<'_>,
        changes: &mut Vec<(usize, Change)>,
        ends: &mut Vec<u64>,
    ) -> Result<()> {
        let (packet, file) = (&block.packet, &block.packet.file);
        let mut payloads = std::mem::take(batch.buffer());
        payloads.clear();
        let size = usize::try_from(block.bits.end.div_ceil(8)).unwrap_or(usize::MAX);
        let bytes = file
            .source
            .read_up_to(packet.offset, size)
            .map_err(|error| error.in_file(Some(&file.path)))?;
        let mut reader = PacketReader::new(&bytes, &file.schema, block.time)
            .map_err(|fault| file.damage(packet.offset, format!("a packet's header {fault}")))?;
        reader.decoder.end_at(block.bits.end);
        reader.decoder.position = reader.decoder.position.max(block.bits.start);
        reader.decoder.time = block.time;
        reader.decoder.payloads = payloads;

        let largest_batch = self
            .chunk_limit
            .saturating_mul(BATCH_GROWTH)
            .min(LARGEST_BATCH);
        let mut outcome = Ok(());
        while outcome.is_ok() && reader.decoder.position < block.bits.end {
            let position = reader.decoder.position;
            let (event, start) = match reader.next_event() {
                Ok(found) => found,
                // The packet's `damage_after` tells of it.
                Err(Fault::BeyondTheEnd) if packet.is_cut() => break,
                // Without a size of the content, the last byte may have bits to spare.
                Err(Fault::BeyondTheEnd) if block.bits.end - position < 8 => break,
                Err(fault) => {
                    outcome =
                        Err(file.damage(packet.offset + position / 8, format!("an event {fault}")));
                    break;
                }
            };
            let payloads = &mut reader.decoder.payloads;
            if payloads.len() + batch.len() * (size_of::<Record>() + size_of::<Details>())
                > largest_batch
            {
                let error = Error::limit(
                    "an eighth of a decoded packet",
                    self.chunk_limit,
                    "max_chunk_size",
                );
                outcome = Err(error.at(packet.offset).in_file(Some(&file.path)));
                break;
            }
            let mut record = Record {
                time: reader.decoder.time,
                offset: start as u32,
                length: (payloads.len() - start) as u32,
                format_id: event.format_id.into(),
                pid: -1,
            };
            payloads[start..][..2].copy_from_slice(&event.format_id.to_le_bytes());
            if let Some(effect) = event.meaning.effect {
                changes.push((batch.len(), Change::Event(effect)));
            }
            batch
                .rows
                .details
                .push(event.meaning.apply(&mut record, payloads));
            batch.rows.records.push(record);
            if block.discarded > 0 {
                ends.push(reader.decoder.position);
            }
        }
        *batch.buffer() = reader.decoder.payloads;
        outcome
    }

    /// Who runs when `block` begins. It looks back to the last block that has a switch or a gap.
    fn task_before(&self, block: usize) -> Option<OwnedTask> {
        let mut task = None;
        let mut first_unchanged = block;
        for earlier in (0..block).rev() {
            if self.last_tasks[earlier].get().is_none() {
                let mut batch = Batch::default();
                let changes = self.decode(&self.blocks[earlier], &mut batch);
                let (_, ending) = assign_threads(&mut batch, &changes);
                self.note_ending(earlier, &batch, &ending);
            }
            if let Some(known) = self.last_tasks[earlier].get() {
                task = known.clone();
                break;
            }
            first_unchanged = earlier;
        }
        for unchanged in &self.last_tasks[first_unchanged..block] {
            _ = unchanged.set(task.clone());
        }
        task
    }

    fn note_ending(&self, block: usize, batch: &Batch<'_>, ending: &Ending) {
        if let Ending::Changed(task) = ending {
            self.last_tasks[block]
                .get_or_init(|| task.map(|task| (task.pid, batch.slice(task.name).into())));
        }
    }

    fn find_threads(&self, block: usize, batch: &mut Batch<'_>, changes: &[(usize, Change)]) {
        let (unassigned, ending) = assign_threads(batch, changes);
        self.note_ending(block, batch, &ending);
        if unassigned == 0 {
            return;
        }
        let task = self.task_before(block);
        if let Some((pid, name)) = &task {
            let name = batch.add_bytes(name);
            assign(batch, 0..unassigned, Task { pid: *pid, name });
        }
        if let Ending::Unchanged = ending {
            _ = self.last_tasks[block].set(task);
        }
    }
}

impl Blocks for CtfBlocks {
    fn count(&self) -> usize {
        self.blocks.len()
    }

    /// It is not compressed, but like a chunk it has to be decoded into a buffer.
    fn decompressed_size(&self, block: usize) -> Option<usize> {
        let Block { bits, packet, .. } = self.blocks.get(block)?;
        Some(((bits.end - bits.start) / 8).clamp(1, packet.file.source.len().max(1)) as usize)
    }

    fn read<'t>(&'t self, block: usize, _: &mut Decompressor, batch: &mut Batch<'t>) {
        let changes = self.decode(&self.blocks[block], batch);
        if !self.last_tasks.is_empty() {
            self.find_threads(block, batch, &changes);
        }
        for context in self.contexts {
            flag_interrupts(batch, &changes, context);
        }
        let payloads = batch.bytes.to_mut();
        for record in batch.rows.records.iter().filter(|record| record.is_event()) {
            payloads[record.offset as usize + PID_OFFSET..][..4]
                .copy_from_slice(&record.pid.to_le_bytes());
        }
    }

    fn memory(&self) -> &[u8] {
        &[]
    }
}
