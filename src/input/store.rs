//! Keeps the events of an input that has to be read from start to end, until a scan asks for them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use byteorder::{ByteOrder, LittleEndian};

use super::buffer::Buffer;
use super::clock::Clock;
use super::contents::{Contents, TraceKind};
use super::source::Source;
use super::spool::Spool;
use crate::base::compression::Decompressor;
use crate::base::error::{Error, Result};
use crate::base::limits::Limits;
use crate::base::prefetch::prefetch;
use crate::format::Catalog;
use crate::format::description::Description;
use crate::format::kernel::{FrameEncoding, Kernel};
use crate::stream::batch::{
    Batch, Blocks, Cause, Details, Record, Recording, Span, Stream, UNKNOWN_CPU,
};

const LARGEST_IN_MEMORY: usize = 64 << 20;
/// Each stream fills a block in memory, so with many streams they are smaller.
const ALL_BLOCKS_SIZE: usize = 16 << 20;
const SMALLEST_BLOCK: usize = 1 << 10;
const LARGEST_BLOCK: usize = 32 << 10;
const PREFETCH_DISTANCE: usize = 2048;
pub(super) const LONGEST_PART: usize = u16::MAX as usize;

/// Where the numbers of a [`StoredEvent`] are in the head that precedes its parts.
mod head {
    pub(super) const TIME: usize = 0;
    pub(super) const RANK: usize = 8;
    /// For a payload that stays in the input, its offset from the block's first.
    pub(super) const LINE_NUMBER_OR_OFFSET: usize = 12;
    pub(super) const PID: usize = 16;
    /// -1 if there is none.
    pub(super) const PROCESS_ID: usize = 20;
    pub(super) const FORMAT_ID: usize = 24;
    pub(super) const MESSAGE_LENGTH: usize = 26;
    /// One for each of the four parts.
    pub(super) const LENGTHS: usize = 28;
    pub(super) const SIZE: usize = 36;
}

/// In place of a name's length: the task has the name of the event before it.
const SAME_NAME: u16 = u16::MAX;
/// The most bytes of the input that one block's payloads may be spread over.
const WIDEST_BLOCK: usize = 1 << 30;

/// An event with its side columns. Frames beyond [`LONGEST_PART`] are left out, and no other part is that long.
#[derive(Default)]
pub(super) struct StoredEvent<'a> {
    pub(super) time: u64,
    /// What orders it among the events of all CPUs that have the same time. It is less than the
    /// time's last digit.
    pub(super) rank: u32,
    pub(super) line_number: u32,
    pub(super) pid: i32,
    pub(super) process_id: Option<i32>,
    pub(super) format_id: u16,
    /// It ends with the message, if the event is from a line.
    pub(super) payload: &'a [u8],
    pub(super) message_length: usize,
    pub(super) task_name: &'a [u8],
    pub(super) kernel_frames: &'a [u8],
    pub(super) user_frames: &'a [u8],
}

/// All the streams of one input.
pub(super) struct Stores {
    /// By a buffer's position and a CPU.
    streams: BTreeMap<(usize, u32), Store>,
    spool: Spool,
    /// An input in memory, whose payloads need no copy.
    input: Option<Arc<Source>>,
    most_streams: usize,
    size: u64,
    has_process_ids: bool,
}

#[derive(Default)]
struct Store {
    /// The block that is being filled: each event's head, and then its parts.
    block: Vec<u8>,
    /// The part of the input that has its payloads, unless they are among those parts.
    payloads: Option<Range<usize>>,
    /// Where the last task name is in it.
    name: Range<usize>,
    /// Once a payload has been copied, all later ones are, so that blocks stay long.
    copies_payloads: bool,
    blocks: Vec<Block>,
    last_time: u64,
    steps_back: bool,
}

struct Block {
    in_spool: Range<u64>,
    payloads: Option<Range<usize>>,
}

/// A store that is complete.
struct StoredBlocks {
    source: Arc<Source>,
    input: Option<Arc<Source>>,
    blocks: Vec<Block>,
    is_ordered: bool,
}

/// As many whole frames as fit a part.
fn fitting(frames: &[u8]) -> &[u8] {
    match frames.get(..LONGEST_PART) {
        Some(start) => &start[..memchr::memrchr(b'\n', start).map_or(0, |end| end + 1)],
        None => frames,
    }
}

impl Store {
    fn spool(&mut self, spool: &mut Spool) -> Result<()> {
        let offset = spool.append(&self.block)?;
        self.blocks.push(Block {
            in_spool: offset..offset + self.block.len() as u64,
            payloads: self.payloads.take(),
        });
        self.block.clear();
        self.name = 0..0;
        Ok(())
    }

    /// Starts a new block unless a payload can join this one. `place` is where the input has it.
    /// Returns its offset among the block's payloads, or `None` if it is to be copied.
    #[inline]
    fn place_payload(
        &mut self,
        place: Option<Range<usize>>,
        spool: &mut Spool,
    ) -> Result<Option<usize>> {
        let place = place.filter(|_| !self.copies_payloads);
        self.copies_payloads = place.is_none();
        let fits = match (&self.payloads, &place) {
            (Some(block), Some(place)) => {
                place.start >= block.start && place.end - block.start <= WIDEST_BLOCK
            }
            (Some(_), None) => false,
            (None, _) => true,
        };
        if !fits {
            self.spool(spool)?;
        }
        Ok(place.map(|place| {
            let block = self.payloads.get_or_insert(place.clone());
            block.end = block.end.max(place.end);
            place.start - block.start
        }))
    }
}

impl Stores {
    pub(super) fn new(limits: Limits) -> Stores {
        Stores {
            streams: BTreeMap::new(),
            spool: Spool::new(LARGEST_IN_MEMORY),
            input: None,
            most_streams: limits.streams,
            size: 0,
            has_process_ids: false,
        }
    }

    /// Leaves those payloads where they are that are slices of `input`.
    #[cfg(feature = "perf")]
    pub(super) fn borrowing_from(self, input: &Arc<Source>) -> Stores {
        Stores {
            input: Some(input.clone()),
            ..self
        }
    }

    /// The bytes that have been stored.
    pub(super) fn size(&self) -> u64 {
        self.size
    }

    /// A loss is a head without a payload. Its time is the count, and its rank says if it has one.
    pub(super) fn add_loss(&mut self, stream: (usize, u32), count: Option<u64>) -> Result<()> {
        self.add(
            stream,
            &StoredEvent {
                time: count.unwrap_or(0),
                rank: count.is_some().into(),
                ..StoredEvent::default()
            },
        )
    }

    pub(super) fn add(&mut self, stream: (usize, u32), event: &StoredEvent<'_>) -> Result<()> {
        let stream_count = self.streams.len();
        if stream_count > self.most_streams
            || stream.1 != UNKNOWN_CPU && stream.1 as usize >= self.most_streams
        {
            return Err(Error::limit(
                "the number of CPUs and instances",
                self.most_streams,
                "max_streams",
            ));
        }
        self.has_process_ids |= event.process_id.is_some();
        let store = self.streams.entry(stream).or_default();
        let mut payload_offset = None;
        if !event.payload.is_empty() {
            store.steps_back |= event.time < store.last_time;
            store.last_time = event.time;
            let input = self
                .input
                .as_ref()
                .and_then(|input| input.memory())
                .unwrap_or_default();
            let start = event
                .payload
                .as_ptr()
                .addr()
                .wrapping_sub(input.as_ptr().addr());
            let place = (start < input.len()).then(|| start..start + event.payload.len());
            payload_offset = store.place_payload(place, &mut self.spool)?;
        }
        let mut parts = [
            event.payload,
            event.task_name,
            fitting(event.kernel_frames),
            fitting(event.user_frames),
        ];
        let mut lengths = parts.map(|part| part.len() as u16);
        if payload_offset.is_some() {
            parts[0] = &[];
        }
        if store.block[store.name.clone()] == *event.task_name {
            (parts[1], lengths[1]) = (&[], SAME_NAME);
        } else {
            let start = store.block.len() + head::SIZE + parts[0].len();
            store.name = start..start + event.task_name.len();
        }
        let mut head = [0; head::SIZE];
        LittleEndian::write_u64(&mut head[head::TIME..], event.time);
        LittleEndian::write_u32(&mut head[head::RANK..], event.rank);
        LittleEndian::write_u32(
            &mut head[head::LINE_NUMBER_OR_OFFSET..],
            payload_offset.map_or(event.line_number, |offset| offset as u32),
        );
        LittleEndian::write_i32(&mut head[head::PID..], event.pid);
        LittleEndian::write_i32(
            &mut head[head::PROCESS_ID..],
            event.process_id.unwrap_or(-1),
        );
        LittleEndian::write_u16(&mut head[head::FORMAT_ID..], event.format_id);
        LittleEndian::write_u16(
            &mut head[head::MESSAGE_LENGTH..],
            event.message_length as u16,
        );
        LittleEndian::write_u16_into(&lengths, &mut head[head::LENGTHS..]);
        let start = store.block.len();
        store.block.extend_from_slice(&head);
        for part in parts.iter().filter(|part| !part.is_empty()) {
            store.block.extend_from_slice(part);
        }
        self.size += (store.block.len() - start) as u64;

        let block_size =
            (ALL_BLOCKS_SIZE / (stream_count + 1)).clamp(SMALLEST_BLOCK, LARGEST_BLOCK);
        if store.block.len() >= block_size {
            store.spool(&mut self.spool)?;
            store.block.shrink_to(2 * block_size);
        }
        Ok(())
    }

    /// `names` are those of the buffers. The limits are measured against `file_size`.
    pub(super) fn finish(
        mut self,
        kernel: Kernel,
        formats: Vec<Description>,
        names: &[String],
        clock: &Clock,
        file_size: u64,
    ) -> Result<Contents> {
        for store in self.streams.values_mut() {
            store.spool(&mut self.spool)?;
        }
        // No one else can change a nameless file, so it is always safe to map.
        let source = Arc::new(self.spool.finish()?.mapped());
        let empty_buffer = |name: &String| Buffer {
            name: name.clone(),
            clock: clock.clone(),
            // These inputs have no pages.
            page_size: LARGEST_BLOCK,
            cpus: Vec::new(),
            latency_text: None,
        };
        let mut buffers: Vec<_> = names.iter().map(empty_buffer).collect();
        let kernel = Arc::new(kernel);
        let mut streams = Vec::new();
        let mut cpu_count = 0;
        let mut inferences = Vec::new();
        for ((buffer, cpu), store) in self.streams {
            buffers[buffer].cpus.push(cpu);
            match cpu {
                UNKNOWN_CPU => {
                    inferences = vec![
                        "the recording does not say on which CPUs its events happened".to_owned(),
                    ]
                }
                _ => cpu_count = cpu_count.max(cpu + 1),
            }
            let blocks = StoredBlocks {
                source: source.clone(),
                input: self
                    .input
                    .clone()
                    .filter(|_| store.blocks.iter().any(|block| block.payloads.is_some())),
                blocks: store.blocks,
                is_ordered: !store.steps_back,
            };
            streams.push(Stream::new(buffer, cpu, kernel.clone(), Box::new(blocks)));
        }
        let catalog = Catalog::new(formats, &kernel);
        let recording = Recording::new(
            kernel,
            catalog,
            streams,
            |stream| stream.buffer > 0,
            file_size,
        );
        Ok(Contents {
            size: source.len(),
            inferences,
            has_process_ids: self.has_process_ids,
            ..Contents::new(TraceKind::Text, recording, buffers, cpu_count)
        })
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
        let Block { in_spool, payloads } = &self.blocks[block];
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
        let message_length = short_at(head::MESSAGE_LENGTH).into();
        batch.rows.details.push(Details {
            task_name: self.name,
            message: Span {
                offset: payload.offset + payload.length - message_length,
                length: message_length,
            },
            line_number,
            rank,
            process_id: Some(LittleEndian::read_i32(&head[head::PROCESS_ID..]))
                .filter(|&pid| pid >= 0),
            kernel_frames,
            user_frames,
            frame_encoding: FrameEncoding::Resolved,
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
