//! Reads stored events back as batches.

use std::borrow::Cow;
use std::sync::Arc;

use byteorder::{ByteOrder, LittleEndian};

use super::{Block, HAS_PERIOD, SAME_NAME, head};
use crate::base::compression::Decompressor;
use crate::base::prefetch::prefetch;
use crate::format::kernel::FrameEncoding;
use crate::input::source::Source;
use crate::stream::batch::{Batch, Blocks, Cause, Details, Record, Span};

const PREFETCH_DISTANCE: usize = 2048;

/// A store that is complete.
pub(super) struct StoredBlocks {
    pub(super) source: Arc<Source>,
    pub(super) input: Option<Arc<Source>>,
    pub(super) blocks: Vec<Block>,
    pub(super) frame_encoding: FrameEncoding,
    pub(super) is_ordered: bool,
}

impl Blocks for StoredBlocks {
    fn count(&self) -> usize {
        self.blocks.len()
    }

    fn decompressed_size(&self, block: usize) -> Option<usize> {
        (block < self.count()).then_some(0)
    }

    fn read<'t>(&'t self, block: usize, _: &mut Decompressor, batch: &mut Batch<'t>) {
        let Block {
            in_spool,
            payloads,
            lines_before,
        } = &self.blocks[block];
        let bytes = self
            .source
            .read(in_spool.start, (in_spool.end - in_spool.start) as usize)
            .unwrap_or_else(|error| {
                push_gap(Cause::Unreadable(error), batch);
                Cow::default()
            });
        let mut reader = RowReader {
            bytes: &bytes,
            at: 0,
            name: Span::default(),
            lines_before: *lines_before,
            frame_encoding: self.frame_encoding,
            payloads_length: payloads.as_ref().map(|range| range.len() as u32),
        };
        while reader.at < bytes.len() {
            reader.push_row(batch);
        }
        match payloads {
            Some(range) => {
                batch.bytes = Cow::Borrowed(&self.memory()[range.clone()]);
                batch.add_bytes(&bytes);
            }
            // A batch can borrow only from one memory.
            None if self.input.is_some() => batch.bytes = Cow::Owned(bytes.into_owned()),
            None => batch.bytes = bytes,
        }
    }

    fn size(&self, block: usize) -> usize {
        let Block { in_spool, .. } = &self.blocks[block];
        (in_spool.end - in_spool.start) as usize
    }

    fn memory(&self) -> &[u8] {
        self.input
            .as_ref()
            .unwrap_or(&self.source)
            .memory()
            .unwrap_or_default()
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

struct RowReader<'b> {
    bytes: &'b [u8],
    at: usize,
    /// That of the last row.
    name: Span,
    lines_before: u32,
    frame_encoding: FrameEncoding,
    /// Set if the payloads are in the input. The block's own bytes then come after them in the batch.
    payloads_length: Option<u32>,
}

impl RowReader<'_> {
    /// Adds the next event or loss to the batch.
    #[inline]
    fn push_row(&mut self, batch: &mut Batch<'_>) {
        // Each row is found through the one before it, so waits for memory would not overlap.
        prefetch(
            self.bytes
                .as_ptr()
                .wrapping_add(self.at + PREFETCH_DISTANCE),
        );
        let head = &self.bytes[self.at..self.at + head::SIZE];
        self.at += head::SIZE;
        let short_at = |place: usize| LittleEndian::read_u16(&head[place..]);
        let [payload_length, name_length, kernel_length, user_length] =
            [0, 2, 4, 6].map(|part| short_at(head::LENGTHS + part));
        let mut line_number = LittleEndian::read_u32(&head[head::LINE_NUMBER_OR_OFFSET..]);
        let payload = match self.payloads_length {
            Some(_) => Span {
                offset: std::mem::take(&mut line_number),
                length: payload_length.into(),
            },
            None => self.next_part(payload_length),
        };
        if name_length != SAME_NAME {
            self.name = self.next_part(name_length);
        }
        let kernel_frames = self.next_part(kernel_length);
        let user_frames = self.next_part(user_length);

        let time = LittleEndian::read_u64(&head[head::TIME..]);
        let rank = LittleEndian::read_u32(&head[head::RANK..]);
        if payload.length == 0 {
            return push_gap(
                Cause::Lost {
                    count: (rank == 1).then_some(time),
                },
                batch,
            );
        }
        batch.rows.records.push(Record {
            time,
            offset: payload.offset,
            length: payload.length,
            format_id: short_at(head::FORMAT_ID).into(),
            pid: LittleEndian::read_i32(&head[head::PID..]),
        });
        batch.rows.sort_keys.push(time.saturating_add(rank.into()));
        let (message_length, period) = match short_at(head::MESSAGE_LENGTH) {
            HAS_PERIOD => {
                self.at += 8;
                (0, LittleEndian::read_u64(&self.bytes[self.at - 8..]))
            }
            length => (length.into(), 0),
        };
        batch.rows.details.push(Details {
            task_name: self.name,
            message: Span {
                offset: payload.offset + payload.length - message_length,
                length: message_length,
            },
            line_number: line_number.saturating_add(self.lines_before),
            rank,
            period: period.try_into().ok(),
            process_id: Some(LittleEndian::read_i32(&head[head::PROCESS_ID..]))
                .filter(|&pid| pid >= 0),
            kernel_frames,
            user_frames,
            frame_encoding: self.frame_encoding,
            ..Details::default()
        });
    }

    #[inline]
    fn next_part(&mut self, length: u16) -> Span {
        let offset = self.payloads_length.unwrap_or(0) + self.at as u32;
        self.at += usize::from(length);
        Span {
            offset,
            length: length.into(),
        }
    }
}
