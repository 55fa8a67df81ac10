//! One stream's blocks, for any order of reading.
//!
//! Where a block's first event starts, and who runs then, follow from the blocks before it. A scan
//! notes both as it goes, and a jump reads on from the last block for which they are known.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::block_reader::{BlockReader, Cursor};
use super::blocks::{Block, OrderedPacket, find_block};
use super::carried::Carried;
use super::meaning::Effect;
use super::plan::PID_OFFSET;
use super::running::{
    Change, OwnedTask, Task, assign, assign_threads, ends_inside, flag, flag_interrupts, last_task,
};
use super::schema::StreamPlan;
use crate::base::compression::Decompressor;
use crate::base::error::Result;
use crate::base::limits::Limits;
use crate::format::description::EventFlags;
use crate::stream::batch::{Batch, Blocks};

pub(super) struct CtfBlocks {
    packets: Vec<OrderedPacket>,
    /// For each block, where the stream goes on after it.
    cursors: Vec<OnceLock<Cursor>>,
    /// Who runs, if threads come from the switches.
    tasks: Option<Carried<Option<OwnedTask>>>,
    /// If the files are not mapped: the packet that was read last, with its first block's number.
    last_packet: Mutex<Option<(usize, Arc<Vec<u8>>)>>,
    /// Those for which the stream has both entries and exits, each with whether the CPU is in it.
    contexts: Vec<(EventFlags, Carried<bool>)>,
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
            tasks: follows_switches.then(|| Carried::new(count)),
            last_packet: Mutex::default(),
            contexts: (entries & exits)
                .into_iter()
                .map(|context| (context, Carried::new(count)))
                .collect(),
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

    fn find_threads(&self, block: usize, batch: &mut Batch<'_>, changes: &[(usize, Change)]) {
        let Some(tasks) = &self.tasks else { return };
        if let Some(task) = last_task(batch, changes) {
            tasks.note(block, task);
        }
        let unassigned = assign_threads(batch, changes);
        if unassigned == 0 {
            return;
        }
        let task = tasks.before(block, |earlier| {
            let mut batch = Batch::default();
            let changes = self.decode(earlier, &mut batch);
            last_task(&batch, &changes)
        });
        if let Some((pid, name)) = &task {
            let name = batch.add_bytes(name);
            assign(batch, 0..unassigned, Task { pid: *pid, name });
        }
        // This counts only if the block has changed nothing.
        tasks.note(block, task);
    }

    fn find_interrupts(&self, block: usize, batch: &mut Batch<'_>, changes: &[(usize, Change)]) {
        for &(context, ref states) in &self.contexts {
            if let Some(is_inside) = ends_inside(changes, context) {
                states.note(block, is_inside);
            }
            let undecided = flag_interrupts(batch, changes, context);
            if undecided == 0 {
                continue;
            }
            let was_inside = states.before(block, |earlier| {
                ends_inside(&self.decode(earlier, &mut Batch::default()), context)
            });
            if was_inside {
                flag(batch, 0..undecided, context);
            }
            states.note(block, was_inside);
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
        self.find_threads(block, batch, &changes);
        self.find_interrupts(block, batch, &changes);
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
