//! Keeps the parsed events of one CPU until a scan asks for them.

use std::borrow::Cow;

use byteorder::{ByteOrder, LittleEndian};

use crate::base::compression::Decompressor;
use crate::batch::{Batch, Blocks, Cause, Details, Record, Span};
use crate::kernel::FrameEncoding;

const BLOCK_SIZE: usize = 128 << 10;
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
    /// Each event's head, and then its parts.
    bytes: Vec<u8>,
    block_starts: Vec<usize>,
    /// Each with the length that `bytes` had when it came, and its count of events.
    losses: Vec<(usize, Option<u64>)>,
    last_time: u64,
    steps_back: bool,
}

impl Store {
    pub(super) fn add_loss(&mut self, count: Option<u64>) {
        self.losses.push((self.bytes.len(), count));
    }

    pub(super) fn add(&mut self, event: &StoredEvent<'_>) {
        let parts = [
            event.payload,
            event.task_name,
            event.kernel_frames,
            event.user_frames,
        ];
        let size = HEAD_SIZE + parts.iter().map(|part| part.len()).sum::<usize>();
        // Doubling would take up to twice the memory that is needed.
        if self.bytes.capacity() - self.bytes.len() < size {
            self.bytes.reserve_exact(self.bytes.len() / 16 + size);
        }
        if self
            .block_starts
            .last()
            .is_none_or(|start| self.bytes.len() - start >= BLOCK_SIZE)
        {
            self.block_starts.push(self.bytes.len());
        }
        self.steps_back |= event.time < self.last_time;
        self.last_time = event.time;

        self.bytes.extend(event.time.to_le_bytes());
        self.bytes.extend(event.rank.to_le_bytes());
        self.bytes.extend(event.line_number.to_le_bytes());
        self.bytes
            .extend((event.message_length as u16).to_le_bytes());
        for part in parts {
            self.bytes.extend((part.len() as u16).to_le_bytes());
        }
        for part in parts {
            self.bytes.extend_from_slice(part);
        }
    }

    pub(super) fn finish(mut self) -> Store {
        self.bytes.shrink_to_fit();
        self
    }
}

impl Blocks for Store {
    /// The losses that no event follows are a block of their own, after the others.
    fn count(&self) -> usize {
        self.block_starts.len() + 1
    }

    fn decompressed_size(&self, block: usize) -> Option<usize> {
        (block < self.count()).then_some(0)
    }

    fn read<'t>(&'t self, block: usize, _: &mut Decompressor, batch: &mut Batch<'t>) {
        let start_of = |block| {
            self.block_starts
                .get(block)
                .copied()
                .unwrap_or(self.bytes.len())
        };
        let start = start_of(block);
        let bytes = &self.bytes[start..start_of(block + 1)];
        batch.bytes = Cow::Borrowed(bytes);
        let earlier_losses = self.losses.partition_point(|&(place, _)| place < start);
        let mut losses = self.losses[earlier_losses..].iter().peekable();
        let mut at = 0;
        loop {
            while let Some(&(_, count)) = losses.next_if(|&&(place, _)| place == start + at) {
                batch.push_gap(Cause::Lost { count });
                batch.rows.sort_keys.push(0);
                batch.rows.details.push(Details::default());
            }
            if at < bytes.len() {
                at = push_event(bytes, at, batch);
            }
            if at == bytes.len() {
                break;
            }
        }
    }

    fn memory(&self) -> &[u8] {
        &self.bytes
    }

    fn is_ordered(&self) -> Option<bool> {
        Some(!self.steps_back)
    }
}

/// Adds the event at `at` to the batch, and returns where the next one starts.
fn push_event(bytes: &[u8], at: usize, batch: &mut Batch<'_>) -> usize {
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
        kernel_frames,
        user_frames,
        frame_encoding: FrameEncoding::Resolved,
        ..Details::default()
    });
    end as usize
}
