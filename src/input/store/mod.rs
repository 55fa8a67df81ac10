//! Keeps the events of an input that has to be read from start to end, until a scan asks for them.

mod blocks;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use byteorder::{ByteOrder, LittleEndian};
use foldhash::HashMap;

use super::buffer::Buffer;
use super::clock::Clock;
use super::contents::{Contents, TraceKind};
use super::source::Source;
use super::spool::Spool;
use crate::base::error::{Error, Result};
use crate::base::limits::Limits;
use crate::base::strings::starts_with;
use crate::format::Catalog;
use crate::format::description::Description;
use crate::format::kernel::{FrameEncoding, Kernel, MappedFrame};
use crate::stream::batch::{Recording, Stream, UNKNOWN_CPU};
use blocks::StoredBlocks;

const LARGEST_IN_MEMORY: usize = 64 << 20;
/// Each stream fills a block in memory, so with many streams they are smaller.
const ALL_BLOCKS_SIZE: usize = 16 << 20;
const SMALLEST_BLOCK: usize = 1 << 10;
const LARGEST_BLOCK: usize = 32 << 10;
/// What the events of a piece of text mostly take.
const PIECE_ROOM: usize = 2 << 20;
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
/// In place of a message's length: there is none, and a period follows the parts.
const HAS_PERIOD: u16 = u16::MAX;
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
    /// Only for an event without a message. 0 and 1 are not kept.
    pub(super) period: u64,
}

/// All the streams of one input.
pub(super) struct Stores {
    /// By a buffer's position and a CPU.
    streams: HashMap<(usize, u32), Store>,
    spool: Spool,
    /// An input in memory, whose payloads need no copy.
    input: Option<Arc<Source>>,
    frame_encoding: FrameEncoding,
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
    /// Those of its first and its last event.
    times: Option<(u64, u64)>,
    steps_back: bool,
}

struct Block {
    in_spool: Range<u64>,
    payloads: Option<Range<usize>>,
    /// What has to be added to the numbers of its lines.
    lines_before: u32,
}

/// As many whole frames as fit a part.
fn fitting(frames: &[u8], encoding: FrameEncoding) -> &[u8] {
    match frames.get(..LONGEST_PART) {
        // Twice that size is a multiple of an address's too.
        Some(start) if encoding == FrameEncoding::Mapped => {
            &start[..LONGEST_PART - LONGEST_PART % (2 * MappedFrame::SIZE)]
        }
        Some(start) => &start[..memchr::memrchr(b'\n', start).map_or(0, |end| end + 1)],
        None => frames,
    }
}

impl Store {
    /// Notes the times of the first and the last of its next events.
    #[inline]
    fn continue_with(&mut self, (first, last): (u64, u64)) {
        let (_, own_last) = self.times.get_or_insert((first, first));
        self.steps_back |= first < *own_last;
        *own_last = last;
    }

    fn spool(&mut self, spool: &mut Spool) -> Result<()> {
        let offset = spool.append(&self.block)?;
        self.blocks.push(Block {
            in_spool: offset..offset + self.block.len() as u64,
            payloads: self.payloads.take(),
            lines_before: 0,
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
            streams: HashMap::default(),
            spool: Spool::new(LARGEST_IN_MEMORY),
            input: None,
            frame_encoding: FrameEncoding::Resolved,
            most_streams: limits.streams,
            size: 0,
            has_process_ids: false,
        }
    }

    /// For a perf.data. Payloads that are slices of `input` are left where they are.
    #[cfg(feature = "perf")]
    pub(super) fn borrowing_from(self, input: &Arc<Source>) -> Stores {
        Stores {
            input: Some(input.clone()),
            frame_encoding: FrameEncoding::Mapped,
            ..self
        }
    }

    /// Stores for a piece of the same input, to be [appended](Self::append).
    pub(super) fn fork(&self) -> Stores {
        Stores {
            spool: Spool::in_memory(PIECE_ROOM),
            most_streams: self.most_streams,
            ..Stores::new(Limits::default())
        }
    }

    pub(super) fn end_blocks(&mut self) -> Result<()> {
        let mut open = self
            .streams
            .values_mut()
            .filter(|store| !store.block.is_empty());
        open.try_for_each(|store| store.spool(&mut self.spool))
    }

    /// Adds the events of a piece. Both must have [ended their blocks](Self::end_blocks).
    pub(super) fn append(&mut self, piece: Stores, lines_before: u64) -> Result<()> {
        let offset = self
            .spool
            .append(piece.spool.finish()?.memory().unwrap_or_default())?;
        for (stream, later) in piece.streams {
            self.check_room(stream.1)?;
            let store = self.streams.entry(stream).or_default();
            store.steps_back |= later.steps_back;
            if let Some(times) = later.times {
                store.continue_with(times);
            }
            store
                .blocks
                .extend(later.blocks.into_iter().map(|block| Block {
                    in_spool: offset + block.in_spool.start..offset + block.in_spool.end,
                    lines_before: lines_before.try_into().unwrap_or(u32::MAX),
                    ..block
                }));
        }
        self.size += piece.size;
        self.has_process_ids |= piece.has_process_ids;
        Ok(())
    }

    #[inline]
    fn check_room(&self, cpu: u32) -> Result<()> {
        let most = self.most_streams;
        if self.streams.len() > most || cpu != UNKNOWN_CPU && cpu as usize >= most {
            return Err(Error::limit(
                "the number of CPUs and instances",
                most,
                "max_streams",
            ));
        }
        Ok(())
    }

    /// The bytes that have been stored.
    pub(super) fn size(&self) -> u64 {
        self.size
    }

    pub(super) fn stream_keys(&self) -> Vec<(usize, u32)> {
        let mut keys = Vec::from_iter(self.streams.keys().copied());
        keys.sort_unstable();
        keys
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
        self.check_room(stream.1)?;
        self.has_process_ids |= event.process_id.is_some();
        let store = self.streams.entry(stream).or_default();
        let mut payload_offset = None;
        if !event.payload.is_empty() {
            store.continue_with((event.time, event.time));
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
            fitting(event.kernel_frames, self.frame_encoding),
            fitting(event.user_frames, self.frame_encoding),
        ];
        let length = |part: usize| parts[part].len() as u16;
        let mut lengths = [length(0), length(1), length(2), length(3)];
        if payload_offset.is_some() {
            parts[0] = &[];
        }
        if store.name.len() == event.task_name.len()
            && starts_with(&store.block[store.name.clone()], event.task_name)
        {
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
            if event.period > 1 {
                HAS_PERIOD
            } else {
                event.message_length as u16
            },
        );
        LittleEndian::write_u16_into(&lengths, &mut head[head::LENGTHS..]);
        let start = store.block.len();
        store.block.extend_from_slice(&head);
        for part in parts.iter().filter(|part| !part.is_empty()) {
            store.block.extend_from_slice(part);
        }
        if event.period > 1 {
            store.block.extend(event.period.to_le_bytes());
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
        for ((buffer, cpu), store) in BTreeMap::from_iter(self.streams) {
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
                frame_encoding: self.frame_encoding,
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

/// After its buffer's position and its CPU.
#[cfg(all(feature = "live", target_os = "linux"))]
pub(super) type StreamBatch = ((usize, u32), crate::stream::batch::Batch<'static>);

#[cfg(all(feature = "live", target_os = "linux"))]
impl Stores {
    /// All that has been stored, for a live input that hands it on at once.
    pub(super) fn into_batches(mut self) -> Result<Vec<StreamBatch>> {
        use crate::stream::batch::{Batch, Blocks};

        self.end_blocks()?;
        let (source, mut batches) = (Arc::new(self.spool.finish()?), Vec::new());
        for (key, store) in self.streams {
            let stored = StoredBlocks {
                source: source.clone(),
                input: None,
                blocks: store.blocks,
                frame_encoding: self.frame_encoding,
                is_ordered: false,
            };
            for block in 0..stored.count() {
                let (mut borrowed, mut owned) = (Batch::default(), Batch::default());
                stored.read(block, &mut Default::default(), &mut borrowed);
                owned.copy_from(&borrowed);
                batches.push((key, owned));
            }
        }
        Ok(batches)
    }
}
