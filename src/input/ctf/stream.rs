//! One stream's blocks, for any order of reading.
//!
//! Where a block's first event starts, and who runs then, follow from the blocks before it. A scan
//! notes both as it goes, and a jump reads on from the last block for which they are known.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::block_reader::{BlockReader, Cursor};
use super::blocks::{Block, OrderedPacket, find_block};
use super::meaning::Effect;
use super::running::{Change, Ending, Task, assign, assign_threads, flag_interrupts};
use super::schema::StreamPlan;
use crate::base::compression::Decompressor;
use crate::base::error::Result;
use crate::base::limits::Limits;
use crate::batch::{Batch, Blocks};
use crate::description::EventFlags;

/// Where the field `common_pid` is in a payload.
const PID_OFFSET: usize = 4;

/// A pid and a name.
type OwnedTask = (i32, Box<[u8]>);

pub(super) struct CtfBlocks {
    packets: Vec<OrderedPacket>,
    /// For each block, where the stream goes on after it.
    cursors: Vec<OnceLock<Cursor>>,
    /// For each block, who runs at its end. It is empty unless threads come from the switches.
    last_tasks: Vec<OnceLock<Option<OwnedTask>>>,
    /// If the files are not mapped: the packet that was read last, with its first block's number.
    last_packet: Mutex<Option<(usize, Arc<Vec<u8>>)>>,
    /// Those for which the stream has both entries and exits.
    contexts: EventFlags,
    chunk_limit: usize,
}

impl CtfBlocks {
    pub(super) fn new(
        packets: Vec<OrderedPacket>,
        plan: &StreamPlan,
        limits: &Limits,
    ) -> CtfBlocks {
        let mut follows_switches = false;
        let (mut entries, mut exits) = (EventFlags::empty(), EventFlags::empty());
        for event in plan.events() {
            match event.meaning.effect {
                Some(Effect::Switches { .. }) => follows_switches = !event.meaning.has_thread(),
                Some(Effect::Enters(context)) => entries |= context,
                Some(Effect::Leaves(context)) => exits |= context,
                None => {}
            }
        }
        let count = packets.last().map_or(0, |last| last.blocks.end);
        CtfBlocks {
            packets,
            cursors: vec![OnceLock::new(); count],
            last_tasks: vec![OnceLock::new(); if follows_switches { count } else { 0 }],
            last_packet: Mutex::default(),
            contexts: entries & exits,
            chunk_limit: limits.chunk_size,
        }
    }

    fn block(&self, number: usize) -> Block<'_> {
        find_block(&self.packets, number).expect("only blocks that exist are read")
    }

    /// Where a block starts, if that is known without reading the one before it.
    fn known_start(&self, number: usize) -> Option<Cursor> {
        let block = self.block(number);
        let packet = &block.whole.packet;
        if block.is_first && (number == 0 || !packet.plan().needs_earlier_times) {
            return Some(Cursor {
                position: 0,
                time: packet.begin_time,
            });
        }
        let cursor = *self.cursors[number - 1].get()?;
        Some(if block.is_first {
            Cursor {
                position: 0,
                ..cursor
            }
        } else {
            cursor
        })
    }

    /// Fills the batch, and returns the rows that change who runs.
    fn decode(&self, number: usize, batch: &mut Batch<'_>) -> Vec<(usize, Change)> {
        let known = (0..=number)
            .rev()
            .find_map(|earlier| Some((earlier, self.known_start(earlier)?)));
        let (first, mut cursor) = known.unwrap_or_default();
        for earlier in first..number {
            self.decode_from(earlier, cursor, batch);
            batch.clear();
            cursor = self.known_start(earlier + 1).unwrap_or_default();
        }
        self.decode_from(number, cursor, batch)
    }

    fn decode_from(
        &self,
        number: usize,
        cursor: Cursor,
        batch: &mut Batch<'_>,
    ) -> Vec<(usize, Change)> {
        let block = self.block(number);
        let packet = &block.whole.packet;
        let size = usize::try_from(packet.bits_in_file().div_ceil(8)).unwrap_or(usize::MAX);
        let copy;
        let bytes = match packet.file.source.borrow(packet.offset, size) {
            Some(mapped) => Ok(mapped),
            None => {
                copy = self.read_packet(block.whole, size);
                copy.as_ref().map(|bytes| &bytes[..]).map_err(Clone::clone)
            }
        };
        let reader = BlockReader::read(&block, bytes, cursor, self.chunk_limit, batch);
        _ = self.cursors[number].set(reader.cursor);
        reader.changes
    }

    fn read_packet(&self, whole: &OrderedPacket, size: usize) -> Result<Arc<Vec<u8>>> {
        let mut last = self
            .last_packet
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some((first_block, bytes)) = &*last
            && *first_block == whole.blocks.start
        {
            return Ok(bytes.clone());
        }
        let file = &whole.packet.file;
        let bytes = file
            .source
            .read(whole.packet.offset, size)
            .map_err(|error| error.in_file(Some(&file.path)))?;
        Ok(last
            .insert((whole.blocks.start, Arc::new(bytes.into_owned())))
            .1
            .clone())
    }

    /// Who runs when `block` begins. It looks back to the last block that has a switch or a gap.
    fn task_before(&self, block: usize) -> Option<OwnedTask> {
        let mut task = None;
        let mut first_unchanged = block;
        for earlier in (0..block).rev() {
            if self.last_tasks[earlier].get().is_none() {
                let mut batch = Batch::default();
                let changes = self.decode(earlier, &mut batch);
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
        self.cursors.len()
    }

    /// It is not compressed, but like a chunk it has to be decoded into a buffer.
    fn decompressed_size(&self, block: usize) -> Option<usize> {
        let bits = find_block(&self.packets, block)?.bits;
        Some(((bits.end - bits.start) / 8).max(1) as usize)
    }

    fn read<'t>(&'t self, block: usize, _: &mut Decompressor, batch: &mut Batch<'t>) {
        let changes = self.decode(block, batch);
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
