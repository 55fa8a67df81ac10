//! What a batch holds.

use super::position::Position;
use std::borrow::Cow;
use std::num::NonZeroU64;

use crate::base::error::Error;
use crate::format::description::Description;
use crate::format::kernel::{Callers, FrameEncoding};

/// Some consecutive events of one stream, with marks where events are missing between them.
#[derive(Default)]
pub(crate) struct Batch<'t> {
    /// What the records point into: a part of the input if that is in memory, or else a buffer.
    pub(crate) bytes: Cow<'t, [u8]>,
    pub(crate) rows: Rows,
    /// What steps have added, such as task names. A [`Span`] beyond `bytes` goes on here.
    added: Vec<u8>,
    /// Those that the marks stand for.
    pub(crate) gaps: Vec<Gap>,
    /// The block of its stream that it comes from.
    pub(crate) block: u32,
}

/// The columns. Each side column is either empty or as long as `records`.
#[derive(Clone, Default)]
pub(crate) struct Rows {
    pub(crate) records: Vec<Record>,
    /// The times before correction, if they were corrected.
    pub(crate) raw_times: Vec<u64>,
    /// What the merge orders by, where that is not the time. An input fills it if it knows the
    /// order of events whose times are equal.
    pub(crate) sort_keys: Vec<u64>,
    pub(crate) details: Vec<Details>,
    /// Set if time is known never to step back within these rows.
    pub(crate) is_ordered: bool,
}

/// What every event has, or a [`Mark`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Record {
    pub(crate) time: u64,
    /// Where the payload starts in the batch's bytes.
    pub(crate) offset: u32,
    pub(crate) length: u32,
    pub(crate) format_id: u32,
    /// For a mark, its position in the batch's gaps.
    pub(crate) pid: i32,
}

/// A row that is no event. Since marks are rows, they keep their place through every step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Mark {
    /// From here on the stream's events are missing. The values are ids that no format has.
    GapBegins = 0x1_0000,
    /// The place where a scan reports the loss.
    Loss = 0x1_0001,
    /// From here on the stream has its events again.
    GapEnds = 0x1_0002,
}

/// What some inputs and steps know of an event beside its payload.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Details {
    /// Empty unless the task's name at this event is known.
    pub(crate) task_name: Span,
    /// The message as the input has it. It counts only if there is a line number.
    pub(crate) message: Span,
    /// From 1, or 0 if the event is not from a line of text.
    pub(crate) line_number: u32,
    /// What its sort key adds to its time.
    pub(crate) rank: u32,
    /// The process that the event's thread belongs to, if the input says.
    pub(crate) process_id: Option<i32>,
    pub(crate) kernel_frames: Span,
    pub(crate) user_frames: Span,
    /// Whose addresses the user frames are.
    pub(crate) process: i32,
    pub(crate) frame_encoding: FrameEncoding,
    /// Whether this is a stack record that belongs to the event before it.
    pub(crate) is_attached: bool,
    /// Whether a live input has given it after a later event.
    pub(crate) is_late: bool,
    /// That of perf's sample, unless it is 1.
    pub(crate) period: Option<NonZeroU64>,
}

/// Some of a batch's bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Span {
    pub(crate) offset: u32,
    pub(crate) length: u32,
}

/// A time in which a stream's events are missing.
#[derive(Clone, Debug)]
pub(crate) struct Gap {
    /// The time of the last event before it.
    pub(crate) start: Option<u64>,
    /// The time of the first event after it.
    pub(crate) end: Option<u64>,
    pub(crate) cause: Cause,
}

#[derive(Clone, Debug)]
pub(crate) enum Cause {
    /// The kernel had no room for the events. It may have counted them.
    Lost { count: Option<u64> },
    /// They cannot be read.
    Unreadable(Error),
    /// Nothing was ever written there. That is harmless at an end of a stream, and between events it
    /// becomes [`Unreadable`](Cause::Unreadable).
    Blank(Error),
}

impl Details {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        let lengths = self.task_name.length | self.kernel_frames.length | self.user_frames.length;
        lengths == 0
            && self.line_number == 0
            && self.rank == 0
            && !self.is_attached
            && !self.is_late
            && self.period.is_none()
            && self.process_id.is_none()
    }
}

impl Span {
    #[inline(always)]
    pub(crate) fn range(self) -> std::ops::Range<usize> {
        let start = self.offset as usize;
        start..start + self.length as usize
    }
}

impl Record {
    #[inline(always)]
    pub(crate) fn payload(&self) -> Span {
        Span {
            offset: self.offset,
            length: self.length,
        }
    }

    #[inline(always)]
    pub(crate) fn mark(&self) -> Option<Mark> {
        match self.format_id {
            0x1_0000 => Some(Mark::GapBegins),
            0x1_0001 => Some(Mark::Loss),
            0x1_0002 => Some(Mark::GapEnds),
            _ => None,
        }
    }

    #[inline(always)]
    pub(crate) fn is_event(&self) -> bool {
        !(Mark::GapBegins as u32..=Mark::GapEnds as u32).contains(&self.format_id)
    }
}

impl Rows {
    #[inline(always)]
    pub(crate) fn sort_key(&self, row: usize) -> u64 {
        match self.sort_keys.get(row) {
            Some(&key) => key,
            None => self.records[row].time,
        }
    }

    /// Keeps the rows for which `keep` is true. It does not branch on the answer, which a processor
    /// could seldom predict.
    #[inline(always)]
    pub(crate) fn retain(&mut self, keep: impl Fn(usize, &Record) -> bool) {
        fn compact<T: Copy>(column: &mut Vec<T>, keep: impl Fn(usize, &T) -> bool) {
            let mut kept = 0;
            let values = &mut column[..];
            for row in 0..values.len() {
                let value = values[row];
                values[kept] = value;
                kept += usize::from(keep(row, &value));
            }
            column.truncate(kept);
        }
        let records = &self.records;
        compact(&mut self.raw_times, |row, _| keep(row, &records[row]));
        compact(&mut self.sort_keys, |row, _| keep(row, &records[row]));
        compact(&mut self.details, |row, _| keep(row, &records[row]));
        compact(&mut self.records, keep);
    }

    /// Keeps only a range of the rows.
    pub(super) fn keep(&mut self, rows: std::ops::Range<usize>) {
        fn narrow<T>(column: &mut Vec<T>, rows: &std::ops::Range<usize>) {
            column.truncate(rows.end);
            column.drain(..rows.start.min(column.len()));
        }
        narrow(&mut self.records, &rows);
        narrow(&mut self.raw_times, &rows);
        narrow(&mut self.sort_keys, &rows);
        narrow(&mut self.details, &rows);
    }

    /// Gives each row the greatest key so far, which is what a merge orders by. Returns the last.
    pub(crate) fn make_keys_rise(&mut self, mut greatest: u64) -> u64 {
        if self.sort_keys.is_empty() {
            self.sort_keys
                .extend(self.records.iter().map(|record| record.time));
        }
        for key in &mut self.sort_keys {
            greatest = greatest.max(*key);
            *key = greatest;
        }
        greatest
    }

    /// Appends `record`, with the side columns of `row` in `source`.
    pub(super) fn push_like(&mut self, record: Record, source: &Rows, row: usize) {
        self.records.push(record);
        self.raw_times.extend(source.raw_times.get(row));
        self.sort_keys.extend(source.sort_keys.get(row));
        self.details.extend(source.details.get(row));
    }
}

impl<'t> Batch<'t> {
    pub(crate) fn len(&self) -> usize {
        self.rows.records.len()
    }

    /// The records that are not marks.
    pub(crate) fn events(&self) -> impl DoubleEndedIterator<Item = &Record> {
        self.rows.records.iter().filter(|record| record.is_event())
    }

    #[inline(always)]
    pub(crate) fn payload(&self, record: &Record) -> &[u8] {
        &self.bytes[record.payload().range()]
    }

    #[inline(always)]
    pub(crate) fn has_details(&self, row: usize) -> bool {
        self.rows
            .details
            .get(row)
            .is_some_and(|details| !details.is_empty())
    }

    #[inline]
    pub(crate) fn slice(&self, span: Span) -> &[u8] {
        let (start, length) = (span.offset as usize, span.length as usize);
        match start.checked_sub(self.bytes.len()) {
            Some(start) => &self.added[start..start + length],
            None => &self.bytes[start..start + length],
        }
    }

    /// The gap that a mark stands for.
    pub(crate) fn gap(&self, mark: &Record) -> &Gap {
        &self.gaps[mark.pid as usize]
    }

    /// The frames that an event was given, or those in its payload if it is a stack record.
    #[inline]
    pub(crate) fn callers(&self, row: usize, description: &Description) -> Callers<'_> {
        let given = self.given_callers(row);
        if !given.is_empty() {
            return given;
        }
        Callers::of_record(description, self.payload(&self.rows.records[row])).unwrap_or_default()
    }

    #[inline]
    pub(crate) fn given_callers(&self, row: usize) -> Callers<'_> {
        let Some(details) = self.rows.details.get(row) else {
            return Callers::default();
        };
        Callers {
            kernel: self.slice(details.kernel_frames),
            user: self.slice(details.user_frames),
            process: details.process,
            encoding: details.frame_encoding,
        }
    }

    /// Empty unless the task's name at this event is known.
    #[inline]
    pub(crate) fn task_name(&self, row: usize) -> &[u8] {
        match self.rows.details.get(row) {
            Some(details) => self.slice(details.task_name),
            None => &[],
        }
    }

    #[inline]
    pub(crate) fn is_attached(&self, row: usize) -> bool {
        self.rows
            .details
            .get(row)
            .is_some_and(|details| details.is_attached)
    }

    /// Notes that events are missing after those so far. This is all that an input does about a gap;
    /// a later step finds its times. An input that fills side columns adds a row to them too.
    pub(crate) fn push_gap(&mut self, cause: Cause) {
        let mark = self.new_mark(
            Mark::Loss,
            0,
            Gap {
                start: None,
                end: None,
                cause,
            },
        );
        self.rows.records.push(mark);
    }

    pub(super) fn new_mark(&mut self, mark: Mark, time: u64, gap: Gap) -> Record {
        self.gaps.push(gap);
        Record {
            time,
            offset: 0,
            length: 0,
            format_id: mark as u32,
            pid: self.gaps.len() as i32 - 1,
        }
    }

    pub(crate) fn details_mut(&mut self, row: usize) -> &mut Details {
        if self.rows.details.is_empty() {
            self.rows.details.resize(self.len(), Details::default());
        }
        &mut self.rows.details[row]
    }

    /// Keeps a copy of `bytes`.
    pub(crate) fn add_bytes(&mut self, bytes: &[u8]) -> Span {
        let offset = (self.bytes.len() + self.added.len()) as u32;
        self.added.extend_from_slice(bytes);
        Span {
            offset,
            length: bytes.len() as u32,
        }
    }

    /// The buffer to read or decompress into, which may still have the length of its last use.
    pub(crate) fn buffer(&mut self) -> &mut Vec<u8> {
        if let Cow::Borrowed(_) = self.bytes {
            self.bytes = Cow::Owned(Vec::new());
        }
        self.bytes.to_mut()
    }

    /// `stream` is its stream's serial number.
    #[inline]
    pub(super) fn position(&self, stream: u32, row: usize) -> Position {
        let record = &self.rows.records[row];
        Position {
            time: record.time,
            rank: self.rows.details.get(row).map_or(0, |details| details.rank),
            stream,
            block: self.block,
            offset: record.offset,
        }
    }

    /// About how much memory it takes.
    pub(super) fn size(&self) -> usize {
        const OVERHEAD: usize = 16 << 10;
        OVERHEAD
            + self.bytes.len()
            + self.len() * (size_of::<Record>() + size_of::<u64>())
            + size_of_val(&self.rows.details[..])
    }

    pub(crate) fn copy_from(&mut self, source: &Batch<'_>) {
        source.bytes[..].clone_into(self.buffer());
        self.rows.clone_from(&source.rows);
        self.added.clone_from(&source.added);
        self.gaps.clone_from(&source.gaps);
        self.block = source.block;
    }

    /// The same batch without what it borrows. Its own buffer stays.
    pub(crate) fn detached(self) -> Batch<'static> {
        let bytes = match self.bytes {
            Cow::Borrowed(_) => Cow::Borrowed(&[][..]),
            Cow::Owned(buffer) => Cow::Owned(buffer),
        };
        Batch {
            bytes,
            rows: self.rows,
            added: self.added,
            gaps: self.gaps,
            block: self.block,
        }
    }

    /// Removes all rows, and keeps the memory.
    pub(crate) fn clear(&mut self) {
        self.rows.is_ordered = false;
        self.rows.records.clear();
        self.rows.raw_times.clear();
        self.rows.sort_keys.clear();
        self.rows.details.clear();
        self.added.clear();
        self.gaps.clear();
    }
}
