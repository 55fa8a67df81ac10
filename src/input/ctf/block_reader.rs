//! Decodes one block's events into a batch, with the gaps among them.

use super::blocks::Block;
use super::decode::Fault;
use super::discarded::gaps_in;
use super::packet::{Packet, PacketReader};
use super::running::Change;
use crate::base::error::{Error, Result};
use crate::stream::batch::{Batch, Cause, Details, Record};

/// A batch may take this many times the limit for a chunk, since an event may have only a few bytes.
const BATCH_GROWTH: usize = 8;
/// Offsets in a batch have 32 bits.
const LARGEST_BATCH: usize = 1 << 30;
/// Some versions of LTTng end a packet a little before its last event. A damaged time is mostly off by
/// a whole turn of a short timestamp, which has at least 27 bits.
const LATENESS: u64 = 1 << 26;

/// Where the next event of a stream is.
#[derive(Clone, Copy, Default)]
pub(super) struct Cursor {
    /// In bits from the start of its packet. After damage it is beyond the end.
    pub(super) position: u64,
    /// The clock's value before the event.
    pub(super) time: u64,
}

pub(super) struct BlockReader<'r, 't> {
    block: &'r Block<'r>,
    batch: &'r mut Batch<'t>,
    pub(super) cursor: Cursor,
    /// The rows that change who runs.
    pub(super) changes: Vec<(usize, Change)>,
    /// The position after each event, if events have been discarded.
    ends: Vec<u64>,
    latest_time: u64,
}

impl<'r, 't> BlockReader<'r, 't> {
    /// `packet` has the bytes of the block's whole packet.
    pub(super) fn read(
        block: &'r Block<'r>,
        packet: Result<&[u8]>,
        cursor: Cursor,
        chunk_limit: usize,
        batch: &'r mut Batch<'t>,
    ) -> BlockReader<'r, 't> {
        batch.buffer().clear();
        let Packet {
            begin_time,
            end_time,
            ..
        } = block.whole.packet;
        // A packet that was never closed has no true end.
        let end_time = end_time
            .filter(|&end| end > begin_time && block.whole.packet.plan().short_header.is_some());
        let latest_time = end_time.unwrap_or(u64::MAX).saturating_add(LATENESS);
        let mut reader = BlockReader {
            latest_time,
            block,
            batch,
            cursor,
            changes: Vec::new(),
            ends: Vec::new(),
        };
        let outcome = packet.and_then(|packet| reader.add_events(packet, chunk_limit));
        if outcome.is_err() {
            reader.cursor.position = u64::MAX;
        }
        if block.is_last && block.whole.discarded > 0 {
            for (row, count) in gaps_in(block, &reader.batch.rows.records, &reader.ends) {
                reader.insert_gap(row, Cause::Lost { count });
            }
        }
        if block.is_first && block.whole.follows_loss {
            reader.insert_gap(0, Cause::Lost { count: None });
        }
        let damage_after = block
            .whole
            .packet
            .damage_after
            .clone()
            .filter(|_| block.is_last);
        for error in outcome.err().into_iter().chain(damage_after) {
            reader.insert_gap(reader.batch.len(), Cause::Unreadable(error));
        }
        reader
    }

    fn insert_gap(&mut self, row: usize, cause: Cause) {
        self.batch.push_gap(cause);
        self.batch.rows.records[row..].rotate_right(1);
        self.batch.rows.details.insert(row, Details::default());
        let position = self.changes.partition_point(|(earlier, _)| *earlier < row);
        self.changes[position..]
            .iter_mut()
            .for_each(|(later, _)| *later += 1);
        self.changes.insert(position, (row, Change::Gap));
    }

    fn add_events(&mut self, bytes: &[u8], chunk_limit: usize) -> Result<()> {
        let (packet, file) = (&self.block.whole.packet, &self.block.whole.packet.file);
        let mut reader = PacketReader::new(bytes, &file.schema, 0)
            .map_err(|fault| file.bad_header(packet.offset, fault))?;
        reader.decoder.end_at(packet.content_bits);
        reader.decoder.position = reader.decoder.position.max(self.cursor.position);
        reader.decoder.time = self.cursor.time;
        reader.decoder.payloads = std::mem::take(self.batch.buffer());

        let largest_batch = chunk_limit.saturating_mul(BATCH_GROWTH).min(LARGEST_BATCH);
        let mut outcome = Ok(());
        while reader.decoder.position < self.block.bits.end {
            let position = reader.decoder.position;
            if let Err(fault) = self.add_event(&mut reader) {
                reader.decoder.position = u64::MAX;
                // A cut is told after the packet, and its last byte may have bits to spare.
                let is_at_end = packet.bits_in_file() < packet.content_bits
                    || packet.content_bits - position < 8;
                if fault != Fault::BeyondTheEnd || !is_at_end {
                    outcome =
                        Err(file.damage(packet.offset + position / 8, format!("an event {fault}")));
                }
                break;
            }
            if reader.decoder.payloads.len() + self.batch.len() * size_of::<(Record, Details)>()
                > largest_batch
            {
                let error = Error::limit(
                    "the size of a packet's decoded events, divided by 8,",
                    chunk_limit,
                    "max_chunk_size",
                );
                outcome = Err(error.at(packet.offset).in_file(Some(&file.path)));
                break;
            }
        }
        self.cursor = Cursor {
            position: reader.decoder.position,
            time: reader.decoder.time,
        };
        *self.batch.buffer() = reader.decoder.payloads;
        outcome
    }

    #[inline(always)]
    fn add_event(&mut self, reader: &mut PacketReader<'_>) -> Result<(), Fault> {
        let (event, start) = reader.next_event()?;
        if reader.decoder.time > self.latest_time {
            return Err(Fault::TooLate);
        }
        let payloads = &mut reader.decoder.payloads;
        let mut record = Record {
            time: reader.decoder.time,
            offset: start as u32,
            length: (payloads.len() - start) as u32,
            format_id: event.format_id.into(),
            pid: -1,
        };
        payloads[start..][..2].copy_from_slice(&event.format_id.to_le_bytes());
        let rows = &mut self.batch.rows;
        rows.details.push(Details::default());
        if let Some(details) = rows.details.last_mut()
            && !event.meaning.is_empty
        {
            event.meaning.apply(&mut record, details, payloads);
            if let Some(effect) = event.meaning.effect {
                self.changes
                    .push((rows.records.len(), Change::Event(effect)));
            }
        }
        rows.records.push(record);
        if self.block.whole.discarded > 0 {
            self.ends.push(reader.decoder.position);
        }
        Ok(())
    }
}
