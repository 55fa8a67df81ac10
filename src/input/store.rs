//! Keeps the events of an input that has to be read from start to end, until a scan asks for them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use byteorder::{ByteOrder, LittleEndian};

use super::buffer::Buffer;
use super::clock::Clock;
use super::contents::Contents;
use super::source::Source;
use super::spool::Spool;
use crate::base::compression::Decompressor;
use crate::base::error::{Error, Result};
use crate::base::limits::Limits;
use crate::batch::{Batch, Blocks, Cause, Details, Record, Recording, Span, Stream, UNKNOWN_CPU};
use crate::description::Description;
use crate::format::Catalog;
use crate::kernel::{FrameEncoding, Kernel};

const LARGEST_IN_MEMORY: usize = 64 << 20;
/// Each stream fills a block in memory, so with many streams they are smaller.
const ALL_BLOCKS_SIZE: usize = 16 << 20;
const SMALLEST_BLOCK: usize = 1 << 10;
const LARGEST_BLOCK: usize = 128 << 10;
pub(super) const LONGEST_PART: usize = u16::MAX as usize;

/// Where the numbers of a [`StoredEvent`] are in the head that precedes its parts.
mod head {
    pub(super) const TIME: usize = 0;
    pub(super) const RANK: usize = 8;
    pub(super) const LINE_NUMBER: usize = 12;
    pub(super) const PID: usize = 16;
    /// -1 if there is none.
    pub(super) const PROCESS_ID: usize = 20;
    pub(super) const FORMAT_ID: usize = 24;
    pub(super) const MESSAGE_LENGTH: usize = 26;
    /// One for each of the four parts.
    pub(super) const LENGTHS: usize = 28;
    pub(super) const SIZE: usize = 36;
}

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
    most_streams: usize,
    size: u64,
    has_process_ids: bool,
}

#[derive(Default)]
struct Store {
    /// The block that is being filled: each event's head, and then its parts.
    block: Vec<u8>,
    /// Where the earlier ones are in the spool.
    blocks: Vec<Range<u64>>,
    last_time: u64,
    steps_back: bool,
}

/// A store that is complete.
struct StoredBlocks {
    source: Arc<Source>,
    blocks: Vec<Range<u64>>,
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
        self.blocks.push(offset..offset + self.block.len() as u64);
        self.block.clear();
        Ok(())
    }
}

impl Stores {
    pub(super) fn new(limits: Limits) -> Stores {
        Stores {
            streams: BTreeMap::new(),
            spool: Spool::new(LARGEST_IN_MEMORY),
            most_streams: limits.streams,
            size: 0,
            has_process_ids: false,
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
        if !event.payload.is_empty() {
            store.steps_back |= event.time < store.last_time;
            store.last_time = event.time;
        }
        let parts = [
            event.payload,
            event.task_name,
            fitting(event.kernel_frames),
            fitting(event.user_frames),
        ];
        let mut head = [0; head::SIZE];
        LittleEndian::write_u64(&mut head[head::TIME..], event.time);
        LittleEndian::write_u32(&mut head[head::RANK..], event.rank);
        LittleEndian::write_u32(&mut head[head::LINE_NUMBER..], event.line_number);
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
        LittleEndian::write_u16_into(
            &parts.map(|part| part.len() as u16),
            &mut head[head::LENGTHS..],
        );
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
            ..Contents::new(recording, buffers, cpu_count)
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
    let head = &bytes[at..at + head::SIZE];
    let short_at = |place: usize| u32::from(LittleEndian::read_u16(&head[place..]));
    let mut end = (at + head::SIZE) as u32;
    let mut next_part = |part: usize| {
        let span = Span {
            offset: end,
            length: short_at(head::LENGTHS + 2 * part),
        };
        end += span.length;
        span
    };
    let (payload, task_name, kernel_frames, user_frames) =
        (next_part(0), next_part(1), next_part(2), next_part(3));
    let time = LittleEndian::read_u64(&head[head::TIME..]);
    let rank = LittleEndian::read_u32(&head[head::RANK..]);
    if payload.length == 0 {
        push_gap(
            Cause::Lost {
                count: (rank == 1).then_some(time),
            },
            batch,
        );
        return end as usize;
    }
    batch.rows.records.push(Record {
        time,
        offset: payload.offset,
        length: payload.length,
        format_id: short_at(head::FORMAT_ID),
        pid: LittleEndian::read_i32(&head[head::PID..]),
    });
    batch.rows.sort_keys.push(time.saturating_add(rank.into()));
    let message_length = short_at(head::MESSAGE_LENGTH);
    batch.rows.details.push(Details {
        task_name,
        message: Span {
            offset: task_name.offset - message_length,
            length: message_length,
        },
        line_number: LittleEndian::read_u32(&head[head::LINE_NUMBER..]),
        rank,
        process_id: Some(LittleEndian::read_i32(&head[head::PROCESS_ID..])).filter(|&pid| pid >= 0),
        kernel_frames,
        user_frames,
        frame_encoding: FrameEncoding::Resolved,
        ..Details::default()
    });
    end as usize
}
