//! Keeps the parsed events of one CPU until a scan asks for them.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use byteorder::{ByteOrder, LittleEndian};

use crate::base::compression::Decompressor;
use crate::base::error::Result;
use crate::batch::{Batch, Blocks, Cause, Details, Record, Span};
use crate::input::source::Source;
use crate::input::spool::Spool;
use crate::kernel::FrameEncoding;

/// Each stream fills a block in memory, so with many streams they are smaller.
const ALL_BLOCKS_SIZE: usize = 16 << 20;
const SMALLEST_BLOCK: usize = 1 << 10;
const LARGEST_BLOCK: usize = 128 << 10;
/// A time, a rank, a line number and five lengths.
const HEAD_SIZE: usize = 26;

/// An event with its side columns. No part is longer than 65,535 bytes.
pub(super) struct StoredEvent<'a> {
    pub(super) time: u64,
    /// What orders it among the events of all CPUs that have the same time. It is less than the
    /// time's last digit.
    pub(super) rank: u32,
    pub(super) line_number: u32,
    /// It ends with the message.
    pub(super) payload: &'a [u8],
    pub(super) message_length: usize,
    pub(super) task_name: &'a [u8],
    pub(super) kernel_frames: &'a [u8],
    pub(super) user_frames: &'a [u8],
}

#[derive(Default)]
pub(super) struct Store {
    /// The block that is being filled: each event's head, and then its parts.
    block: Vec<u8>,
    /// Where the earlier ones are in the spool.
    blocks: Vec<Range<u64>>,
    last_time: u64,
    steps_back: bool,
}

/// A store that is complete.
pub(super) struct StoredBlocks {
    source: Arc<Source>,
    blocks: Vec<Range<u64>>,
    is_ordered: bool,
}

impl Store {
    /// A loss is a head without a payload. Its time is the count, and its rank says if it has one.
    pub(super) fn add_loss(&mut self, count: Option<u64>) {
        let end = self.block.len() + HEAD_SIZE;
        self.block.extend(count.unwrap_or(0).to_le_bytes());
        self.block.push(count.is_some().into());
        self.block.resize(end, 0);
    }

    pub(super) fn add(&mut self, event: &StoredEvent<'_>) {
        let parts = [
            event.payload,
            event.task_name,
            event.kernel_frames,
            event.user_frames,
        ];
        self.steps_back |= event.time < self.last_time;
        self.last_time = event.time;
        self.block.extend(event.time.to_le_bytes());
        self.block.extend(event.rank.to_le_bytes());
        self.block.extend(event.line_number.to_le_bytes());
        self.block
            .extend((event.message_length as u16).to_le_bytes());
        for part in parts {
            self.block.extend((part.len() as u16).to_le_bytes());
        }
        for part in parts {
            self.block.extend_from_slice(part);
        }
    }

    /// `streams` is how many the trace has so far.
    pub(super) fn spool_if_full(&mut self, spool: &mut Spool, streams: usize) -> Result<()> {
        if self.block.len() >= (ALL_BLOCKS_SIZE / streams).clamp(SMALLEST_BLOCK, LARGEST_BLOCK) {
            self.spool(spool)?;
        }
        Ok(())
    }

    pub(super) fn spool(&mut self, spool: &mut Spool) -> Result<()> {
        let block = std::mem::take(&mut self.block);
        let offset = spool.append(&block)?;
        self.blocks.push(offset..offset + block.len() as u64);
        Ok(())
    }

    /// All must have been spooled, and `source` is the result.
    pub(super) fn finish(self, source: Arc<Source>) -> StoredBlocks {
        StoredBlocks {
            source,
            blocks: self.blocks,
            is_ordered: !self.steps_back,
        }
    }
}

impl Blocks for StoredBlocks {
    fn count(&self) -> usize {
        self.blocks.len()
    }

    fn decompressed_size(&self, block: usize) -> Option<usize> {
        (block < self.count()).then_some(0)
    }

    fn read<'t>(&'t self, block: usize, _: &mut Decompressor, batch: &mut Batch<'t>) {
        let Range { start, end } = self.blocks[block];
        let bytes = self
            .source
            .read(start, (end - start) as usize)
            .unwrap_or_else(|error| {
                push_gap(Cause::Unreadable(error), batch);
                Cow::default()
            });
        let mut at = 0;
        while at < bytes.len() {
            at = push_row(&bytes, at, batch);
        }
        batch.bytes = bytes;
    }

    fn memory(&self) -> &[u8] {
        self.source.memory().unwrap_or_default()
    }

    fn is_ordered(&self) -> Option<bool> {
        Some(self.is_ordered)
    }
}

fn push_gap(cause: Cause, batch: &mut Batch<'_>) {
    batch.push_gap(cause);
    batch.rows.sort_keys.push(0);
    batch.rows.details.push(Details::default());
}

/// Adds the event or loss at `at` to the batch, and returns where the next one starts.
fn push_row(bytes: &[u8], at: usize, batch: &mut Batch<'_>) -> usize {
    let head = &bytes[at..at + HEAD_SIZE];
    let length_at = |place: usize| u32::from(LittleEndian::read_u16(&head[place..]));
    let mut end = (at + HEAD_SIZE) as u32;
    let [payload, task_name, kernel_frames, user_frames] = [18, 20, 22, 24].map(|place| {
        let span = Span {
            offset: end,
            length: length_at(place),
        };
        end += span.length;
        span
    });
    let time = LittleEndian::read_u64(head);
    if payload.length == 0 {
        let count = (head[8] == 1).then_some(time);
        push_gap(Cause::Lost { count }, batch);
        return end as usize;
    }
    let common = &bytes[payload.offset as usize..];
    batch.rows.records.push(Record {
        time,
        offset: payload.offset,
        length: payload.length,
        format_id: LittleEndian::read_u16(common).into(),
        pid: LittleEndian::read_i32(&common[4..]),
    });
    batch
        .rows
        .sort_keys
        .push(time.saturating_add(LittleEndian::read_u32(&head[8..]).into()));
    batch.rows.details.push(Details {
        task_name,
        message: Span {
            offset: task_name.offset - length_at(16),
            length: length_at(16),
        },
        line_number: LittleEndian::read_u32(&head[12..]),
        rank: LittleEndian::read_u32(&head[8..]),
        kernel_frames,
        user_frames,
        frame_encoding: FrameEncoding::Resolved,
        ..Details::default()
    });
    end as usize
}
