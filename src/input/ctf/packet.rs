//! One packet of a stream: its header, and then its events.

use std::path::PathBuf;
use std::sync::Arc;

use super::classes::Role;
use super::decode::{Decoder, Fault};
use super::schema::{EventPlan, Schema, StreamPlan};
use crate::base::error::{Error, ErrorKind};
use crate::input::source::Source;

pub(super) struct DataFile {
    pub(super) path: PathBuf,
    pub(super) source: Source,
    pub(super) schema: Arc<Schema>,
}

/// Sizes are in bits, as in the file.
#[derive(Clone)]
pub(super) struct Packet {
    pub(super) file: Arc<DataFile>,
    /// In bytes.
    pub(super) offset: u64,
    pub(super) stream_class: u64,
    /// With the context.
    pub(super) header_bits: u64,
    pub(super) content_bits: u64,
    pub(super) total_bits: u64,
    /// The clock's value at its beginning, and at its end if it says.
    pub(super) begin_time: u64,
    pub(super) end_time: Option<u64>,
    pub(super) sequence_number: Option<u64>,
    /// How many events the tracer had discarded by its end, since the stream began.
    pub(super) discarded: u64,
    /// What is wrong with the file after it.
    pub(super) damage_after: Option<Error>,
}

pub(super) struct PacketReader<'p> {
    pub(super) decoder: Decoder<'p>,
    pub(super) stream_class: u64,
    pub(super) stream: &'p StreamPlan,
    /// Where the packet's context starts.
    context_position: u64,
}

impl<'p> PacketReader<'p> {
    /// Reads the header and the context. `time` is the clock's value before them.
    pub(super) fn new(
        bytes: &'p [u8],
        schema: &'p Schema,
        time: u64,
    ) -> Result<PacketReader<'p>, Fault> {
        let mut decoder = Decoder::new(bytes, schema.register_count, time);
        decoder.run(&schema.packet_header)?;
        if decoder
            .role(Role::Magic)
            .is_some_and(|magic| magic != u64::from(MAGIC))
        {
            return Err(Fault::WrongMagic);
        }
        let stream_class = decoder
            .role(Role::StreamClass)
            .or(schema.streams.keys().next().copied())
            .unwrap_or(0);
        let stream = schema
            .streams
            .get(&stream_class)
            .ok_or(Fault::UnknownClass(stream_class))?;
        let context_position = decoder.position;
        decoder.run(&stream.packet_context)?;
        Ok(PacketReader {
            decoder,
            stream_class,
            stream,
            context_position,
        })
    }

    /// Appends an event's payload to the decoder's, and returns where it starts. The common fields
    /// are left empty.
    #[inline(always)]
    pub(super) fn next_event(&mut self) -> Result<(&'p EventPlan, usize), Fault> {
        let decoder = &mut self.decoder;
        let position = decoder.position;
        let short_id = self
            .stream
            .short_header
            .as_ref()
            .and_then(|header| decoder.short_header(header));
        if short_id.is_none() {
            decoder.run(&self.stream.event_header)?;
        }
        let id = short_id.or(decoder.role(Role::EventClass));
        let event = self
            .stream
            .event(id)
            .ok_or(Fault::UnknownClass(id.unwrap_or(0)))?;
        if let Some(size) = event.copied_size
            && let Some(start) = decoder.copy_payload(size)
        {
            return Ok((event, start));
        }
        let start = decoder.begin_payload(event.fixed_size, event.columns.len());
        if !event.packet_fields.is_empty() {
            let after_header = std::mem::replace(&mut decoder.position, self.context_position);
            decoder.run(&event.packet_fields)?;
            decoder.position = after_header;
        }
        decoder.run(&event.steps)?;
        decoder.end_payload(&event.columns);
        if decoder.position == position {
            Err(Fault::Empty)
        } else {
            Ok((event, start))
        }
    }
}

pub(super) const MAGIC: u32 = 0xc1fc_1fc1;

impl Packet {
    /// Those of its content that the file has. They are fewer if the file is cut.
    pub(super) fn bits_in_file(&self) -> u64 {
        self.content_bits
            .min(8 * (self.file.source.len() - self.offset))
    }

    /// Compares the last bytes of events that both have. One may be an earlier state of the other.
    pub(super) fn differs_from(&self, other: &Packet) -> bool {
        const COMPARED_SIZE: u64 = 4096;
        let end = self.bits_in_file().min(other.bits_in_file()) / 8;
        let start = self
            .header_bits
            .div_ceil(8)
            .max(end.saturating_sub(COMPARED_SIZE));
        let [own, others] = [self, other].map(|packet| {
            packet
                .file
                .source
                .read(packet.offset + start, end.saturating_sub(start) as usize)
                .ok()
        });
        own != others
    }

    pub(super) fn plan(&self) -> &StreamPlan {
        &self.file.schema.streams[&self.stream_class]
    }
}

impl DataFile {
    pub(super) fn damage(&self, offset: u64, message: impl Into<String>) -> Error {
        Error::damaged(message).at(offset).in_file(Some(&self.path))
    }

    pub(super) fn bad_header(&self, offset: u64, fault: Fault) -> Error {
        self.damage(offset, format!("a packet's header {fault}"))
    }

    pub(super) fn cut(&self) -> Error {
        Error::new(ErrorKind::Truncated, "the file ends within a packet")
            .at(self.source.len())
            .in_file(Some(&self.path))
    }
}
