//! Puts events on ring-buffer pages.

use crate::base::abi::Abi;
use crate::base::error::{Error, Result};

const DELTA_BITS: u32 = 27;
/// A time extend holds a delta of this many bits.
const EXTENDED_BITS: u32 = 59;
const LONGEST_SHORT_PAYLOAD: usize = 112;
const TIME_EXTEND: u32 = 30;
const EVENTS_LOST: u64 = 1 << 31;
const COUNT_STORED: u64 = 1 << 30;

/// The pages of one stream.
pub(super) struct Pages {
    abi: Abi,
    page_size: usize,
    /// Whole pages, and then the one that is being filled.
    bytes: Vec<u8>,
    open: Option<OpenPage>,
    /// That of the last entry.
    time: u64,
    /// The losses since the last event, each with its count if that is known.
    losses: Vec<Option<u64>>,
}

struct OpenPage {
    start: usize,
    /// Where its entries must end.
    end: usize,
    flags: u64,
    lost_count: u64,
}

impl Pages {
    pub(super) fn new(abi: Abi, page_size: usize) -> Pages {
        Pages {
            abi,
            page_size,
            bytes: Vec::new(),
            open: None,
            time: 0,
            losses: Vec::new(),
        }
    }

    pub(super) fn add_loss(&mut self, count: Option<u64>) {
        self.losses.push(count);
    }

    #[inline]
    pub(super) fn add_event(&mut self, time: u64, payload: &[u8]) -> Result<()> {
        let length = payload.len();
        let is_short = (4..=LONGEST_SHORT_PAYLOAD).contains(&length) && length.is_multiple_of(4);
        let size = if is_short {
            4 + length
        } else {
            8 + length.next_multiple_of(4)
        };
        let mut delta = time.wrapping_sub(self.time);
        let extend_size = if delta >> DELTA_BITS == 0 { 0 } else { 8 };
        let has_room = self
            .open
            .as_ref()
            .is_some_and(|page| self.bytes.len() + extend_size + size <= page.end);
        if !has_room || time < self.time || delta >> EXTENDED_BITS != 0 || !self.losses.is_empty() {
            self.start_page_for(time, size)?;
            delta = 0;
        } else if extend_size > 0 {
            self.push_header(TIME_EXTEND, delta as u32 & ((1 << DELTA_BITS) - 1));
            self.push_word((delta >> DELTA_BITS) as u32);
            delta = 0;
        }
        self.time = time;
        if is_short {
            self.push_header(length as u32 / 4, delta as u32);
            self.bytes.extend_from_slice(payload);
        } else {
            self.push_header(0, delta as u32);
            self.push_word(length as u32 + 4);
            self.bytes.extend_from_slice(payload);
            self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
        }
        Ok(())
    }

    /// Ends the last page. Losses that no event has followed get pages without entries.
    pub(super) fn finish(&mut self) {
        for count in std::mem::take(&mut self.losses) {
            self.start_page(self.time, EVENTS_LOST, count);
        }
        self.close_page();
    }

    /// The pages that are complete.
    #[inline]
    pub(super) fn whole(&self) -> &[u8] {
        &self.bytes[..self
            .open
            .as_ref()
            .map_or(self.bytes.len(), |page| page.start)]
    }

    pub(super) fn drop_whole(&mut self) {
        let length = self.whole().len();
        self.bytes.drain(..length);
        if let Some(page) = &mut self.open {
            page.start -= length;
            page.end -= length;
        }
    }

    fn start_page_for(&mut self, time: u64, entry_size: usize) -> Result<()> {
        let room = self.page_size - 8 - self.abi.long_size();
        if entry_size > room {
            return Err(Error::unsupported(format!(
                "an event of {entry_size} bytes does not fit a page of {}",
                self.page_size
            )));
        }
        if self.losses.is_empty() {
            self.start_page(time, 0, None);
            return Ok(());
        }
        let mut count = None;
        for loss in std::mem::take(&mut self.losses) {
            count = loss;
            self.start_page(time, EVENTS_LOST, count);
        }
        if count.is_some() && entry_size + self.abi.long_size() > room {
            self.start_page(time, 0, None);
        }
        Ok(())
    }

    fn start_page(&mut self, time: u64, mut flags: u64, lost_count: Option<u64>) {
        self.close_page();
        let start = self.bytes.len();
        let mut end = start + self.page_size;
        if lost_count.is_some() {
            flags |= COUNT_STORED;
            end -= self.abi.long_size();
        }
        self.bytes.extend(self.abi.padded(time, 8));
        self.bytes.resize(start + 8 + self.abi.long_size(), 0);
        self.open = Some(OpenPage {
            start,
            end,
            flags,
            lost_count: lost_count.unwrap_or(0),
        });
    }

    fn close_page(&mut self) {
        let Some(page) = self.open.take() else {
            return;
        };
        let long_size = self.abi.long_size();
        let entries_start = page.start + 8 + long_size;
        let commit = (self.bytes.len() - entries_start) as u64 | page.flags;
        self.abi
            .write(&mut self.bytes[page.start + 8..entries_start], commit);
        if page.flags & COUNT_STORED != 0 {
            self.bytes
                .extend(&self.abi.padded(page.lost_count, long_size)[..long_size]);
        }
        self.bytes.resize(page.start + self.page_size, 0);
    }

    #[inline]
    fn push_header(&mut self, type_len: u32, delta: u32) {
        let is_big_endian = self.abi.is_big_endian();
        self.push_word(if is_big_endian {
            type_len << DELTA_BITS | delta
        } else {
            delta << 5 | type_len
        });
    }

    #[inline]
    fn push_word(&mut self, word: u32) {
        self.bytes.extend_from_slice(&if self.abi.is_big_endian() {
            word.to_be_bytes()
        } else {
            word.to_le_bytes()
        });
    }
}
