//! Decodes ring-buffer pages.

use byteorder::{BigEndian, ByteOrder, LittleEndian};

use crate::base::abi::Abi;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::prefetch::prefetch;
use crate::format::description::CommonLayout;
use crate::stream::batch::{Batch, Cause, Record};

/// Each entry is found through the one before it, so waits for memory would not overlap by
/// themselves. This is how far ahead the bytes are asked for.
const PREFETCH_DISTANCE: usize = 4096;

// The parts of a page header's `commit`.
const LENGTH_MASK: u64 = 0x07ff_ffff;
const EVENTS_LOST: u64 = 1 << 31;
const COUNT_STORED: u64 = 1 << 30;

const DELTA_BITS: u32 = 27;
const ABSOLUTE_BITS: u32 = 59;

// The values of an entry's `type_len`. From 1 to `LONGEST_SHORT` it is a payload's length in words.
const LENGTH_FOLLOWS: u32 = 0;
const LONGEST_SHORT: u32 = 28;
const PADDING: u32 = 29;
const TIME_EXTEND: u32 = 30;
const ABSOLUTE_TIME: u32 = 31;

#[derive(Clone, Copy, Debug)]
pub(in crate::input) struct PageLayout {
    pub(in crate::input) abi: Abi,
    pub(in crate::input) size: usize,
    /// Whether entries have the layout of kernels up to 2.6.30.
    pub(in crate::input) ancient: bool,
    pub(in crate::input) common: CommonLayout,
}

pub(super) struct PageHeader {
    pub(super) time: u64,
    /// The bytes of its entries.
    pub(super) length: usize,
    /// Set if the kernel lost events before this page.
    loss: Option<Cause>,
}

impl PageHeader {
    pub(super) fn size(abi: Abi) -> usize {
        8 + abi.long_size()
    }

    /// `page` may be shorter than `page_size`, at the end of a cut file.
    #[inline]
    pub(super) fn read(page: &[u8], abi: Abi, page_size: usize) -> Result<PageHeader> {
        let (Some(time), Some(commit)) = (abi.read(page, 0, 8), abi.read_long(page, 8)) else {
            return Err(cut());
        };
        let length = (commit & LENGTH_MASK) as usize;
        let room = page_size - PageHeader::size(abi);
        if length > room {
            let message =
                format!("a page claims {length} bytes of entries, but has room for {room}");
            return Err(Error::damaged(message));
        }
        let mut loss = None;
        if commit & EVENTS_LOST != 0 {
            let has_count = commit & COUNT_STORED != 0 && length + abi.long_size() <= room;
            let count = abi.read_long(page, PageHeader::size(abi) + length);
            loss = Some(Cause::Lost {
                count: count.filter(|_| has_count),
            });
        }
        Ok(PageHeader { time, length, loss })
    }
}

fn cut() -> Error {
    Error::new(
        ErrorKind::Truncated,
        "the data ends in the middle of a page",
    )
}

/// Adds a row for each event and each gap in the pages that are the batch's bytes.
///
/// Damage costs the rest of its page. `locate` gets the error and its position in the bytes, and
/// returns what is to be reported.
pub(in crate::input) fn decode_pages(
    batch: &mut Batch<'_>,
    layout: PageLayout,
    locate: impl Fn(Error, usize) -> Option<Error>,
) {
    let bytes = std::mem::take(&mut batch.bytes);
    let report = |batch: &mut Batch<'_>, error, position| {
        if let Some(error) = locate(error, position) {
            batch.push_gap(Cause::Unreadable(error));
        }
    };
    let mut last_time = 0;
    let mut steps_back = false;
    for start in (0..bytes.len()).step_by(layout.size) {
        let header = match PageHeader::read(&bytes[start..], layout.abi, layout.size) {
            Ok(header) => header,
            Err(error) => {
                report(batch, error, start);
                continue;
            }
        };
        if header.time == 0 && header.length == 0 && header.loss.is_none() {
            let follows_blank = matches!(batch.rows.records.last(), Some(last) if !last.is_event() && matches!(batch.gap(last).cause, Cause::Blank(_)));
            if !follows_blank
                && let Some(error) =
                    locate(Error::damaged("a page has been wiped to zeroes"), start)
            {
                batch.push_gap(Cause::Blank(error));
            }
            continue;
        }
        if let Some(loss) = header.loss {
            batch.push_gap(loss);
        }
        let at = start + PageHeader::size(layout.abi);
        let end = at + header.length;
        let mut entries = Entries {
            bytes: &bytes[..end.min(bytes.len())],
            at,
            end,
            time: header.time,
            steps_back: header.time < last_time,
            layout,
        };
        if entries.decode(&mut batch.rows.records).is_none() {
            let error = if end > bytes.len() {
                cut()
            } else {
                Error::damaged("an entry's length does not fit its page")
            };
            report(batch, error, entries.at);
        }
        steps_back |= entries.steps_back;
        last_time = entries.time;
    }
    batch.rows.is_ordered = !steps_back;
    batch.bytes = bytes;
}

/// The entries of one page. Positions count from the start of the block that holds it.
struct Entries<'b> {
    /// Up to `end`, unless the data is cut before that.
    bytes: &'b [u8],
    at: usize,
    end: usize,
    /// That of the last entry.
    time: u64,
    /// Whether any entry's time is before that of the one before it.
    steps_back: bool,
    layout: PageLayout,
}

impl Entries<'_> {
    /// `None` if an entry does not fit, which is then the one at `self.at`.
    #[inline]
    fn decode(&mut self, records: &mut Vec<Record>) -> Option<()> {
        let is_modern = !self.layout.ancient && self.layout.common.type_size() == 2;
        loop {
            let time_before = self.time;
            if is_modern && self.layout.abi.is_big_endian() {
                self.decode_short_events::<true>(records);
            } else if is_modern {
                self.decode_short_events::<false>(records);
            }
            self.steps_back |= self.time < time_before;
            if self.at >= self.end {
                return Some(());
            }
            let time_before = self.time;
            self.decode_any_entry(records)?;
            self.steps_back |= self.time < time_before;
        }
    }

    /// Goes on for as long as entries are events whose length is in their first word. Nearly all are,
    /// and this loop sets the speed of a scan.
    #[inline(never)]
    fn decode_short_events<const BIG_ENDIAN: bool>(&mut self, records: &mut Vec<Record>) {
        const SHORTEST_ENTRY: usize = 12;
        // With local copies, and no call to grow the vector, the compiler keeps all in registers.
        let (bytes, mut at, mut time) = (self.bytes, self.at, self.time);
        records.reserve(bytes.len().saturating_sub(at) / SHORTEST_ENTRY);
        let mut count = records.len();
        for slot in records.spare_capacity_mut() {
            // An entry's first word, and the common fields of its payload.
            let Some(start) = bytes.get(at..at + SHORTEST_ENTRY) else {
                break;
            };
            prefetch(start.as_ptr().wrapping_add(PREFETCH_DISTANCE));
            let (header, format_id, pid) = if BIG_ENDIAN {
                (
                    BigEndian::read_u32(start),
                    BigEndian::read_u16(&start[4..]),
                    BigEndian::read_i32(&start[8..]),
                )
            } else {
                (
                    LittleEndian::read_u32(start),
                    LittleEndian::read_u16(&start[4..]),
                    LittleEndian::read_i32(&start[8..]),
                )
            };
            let (words, delta) = split_header(header, BIG_ENDIAN);
            let next = at + 4 + 4 * words as usize;
            if !(2..=LONGEST_SHORT).contains(&words) || next > bytes.len() {
                break;
            }
            time = time.wrapping_add(delta);
            slot.write(Record {
                time,
                offset: at as u32 + 4,
                length: 4 * words,
                format_id: format_id.into(),
                pid,
            });
            count += 1;
            at = next;
        }
        // SAFETY: `count` has grown by one for each slot that was written, from the first on.
        unsafe { records.set_len(count) };
        self.at = at;
        self.time = time;
    }

    fn decode_any_entry(&mut self, records: &mut Vec<Record>) -> Option<()> {
        let (type_len, delta) = self.header()?;
        if type_len == PADDING && delta == 0 {
            self.at = self.end;
            return Some(());
        }
        if (1..=LONGEST_SHORT).contains(&type_len) {
            return self.add_event(self.at + 4, 4 * type_len as usize, delta, records);
        }
        let second_word = self.word(self.at + 4)?;
        if type_len == TIME_EXTEND || type_len == ABSOLUTE_TIME {
            let stored = (u64::from(second_word) << DELTA_BITS) + delta;
            self.time = match type_len {
                TIME_EXTEND => self.time.wrapping_add(stored),
                _ => absolute_time(self.time, stored),
            };
            self.at += 8;
            return Some(());
        }
        // The second word is a length that counts itself.
        let length = second_word as usize;
        if length < 4 || length > self.end - self.at {
            return None;
        }
        if type_len == LENGTH_FOLLOWS {
            return self.add_event(self.at + 8, length - 4, delta, records);
        }
        // A discarded event still moves the time on.
        self.time = self.time.wrapping_add(delta);
        self.at += 4 + length.next_multiple_of(4);
        Some(())
    }

    fn add_event(
        &mut self,
        offset: usize,
        length: usize,
        delta: u64,
        records: &mut Vec<Record>,
    ) -> Option<()> {
        let payload = self.bytes.get(offset..offset + length)?;
        self.time = self.time.wrapping_add(delta);
        self.at = offset + length.next_multiple_of(4);
        records.push(Record {
            time: self.time,
            offset: offset as u32,
            length: length as u32,
            format_id: self.layout.common.type_id(payload),
            pid: self.layout.common.pid(payload),
        });
        Some(())
    }

    /// The `type_len` and the delta of the next entry.
    fn header(&self) -> Option<(u32, u64)> {
        let is_big_endian = self.layout.abi.is_big_endian();
        let (bits, delta) = split_header(self.word(self.at)?, is_big_endian);
        if !self.layout.ancient {
            return Some((bits, delta));
        }
        // There the five bits are a type of two and a length of three.
        let (kind, words) = if is_big_endian {
            (bits >> 3, bits & 7)
        } else {
            (bits & 3, bits >> 2)
        };
        match kind {
            0 => Some((PADDING, 0)),
            1 => Some((TIME_EXTEND, delta)),
            3 => Some((words, delta)),
            _ => None,
        }
    }

    fn word(&self, at: usize) -> Option<u32> {
        Some(self.layout.abi.read(self.bytes, at, 4)? as u32)
    }
}

/// An entry's first word holds five bits of `type_len`, and the time since the entry before.
#[inline(always)]
fn split_header(word: u32, is_big_endian: bool) -> (u32, u64) {
    if is_big_endian {
        (
            word >> DELTA_BITS,
            u64::from(word) & ((1 << DELTA_BITS) - 1),
        )
    } else {
        (word & 31, u64::from(word >> 5))
    }
}

/// An absolute time lacks its top five bits. They come from the running time, with a carry if the
/// rest has wrapped.
fn absolute_time(running: u64, stored: u64) -> u64 {
    let top = running >> ABSOLUTE_BITS << ABSOLUTE_BITS;
    let time = top | stored;
    if top != 0 && time < running {
        time.wrapping_add(1 << ABSOLUTE_BITS)
    } else {
        time
    }
}
