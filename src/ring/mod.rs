//! The entries of one ring-buffer page.

use crate::base::abi::Abi;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::prefetch::prefetch;

/// The most events decoded at once. A `u8` indexes a batch, which spares the bounds checks.
pub(crate) const BATCH: usize = 256;

const PREFETCH_DISTANCE: usize = 4096;

const LENGTH_MASK: u64 = 0x07ff_ffff;
pub(crate) const EVENTS_LOST: u64 = 1 << 31;
pub(crate) const COUNT_STORED: u64 = 1 << 30;
pub(crate) const DELTA_BITS: u32 = 27;
const ABSOLUTE_BITS: u32 = 59;

pub(crate) const LONGEST_SHORT: u32 = 28;
const PADDING: u32 = 29;
const TIME_EXTEND: u32 = 30;
const ABSOLUTE_TIME: u32 = 31;

/// An event, as a place in a block of pages.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Entry {
    pub(crate) timestamp: u64,
    pub(crate) offset: u32,
    pub(crate) length: u32,
}

impl Entry {
    /// `block` is the one that it was decoded from.
    #[inline(always)]
    pub(crate) fn payload(self, block: &[u8]) -> &[u8] {
        &block[self.offset as usize..self.offset as usize + self.length as usize]
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PageLayout {
    pub(crate) abi: Abi,
    pub(crate) size: usize,
    /// The entry word of kernels up to 2.6.30.
    pub(crate) ancient: bool,
}

impl PageLayout {
    pub(crate) fn header_size(self) -> usize {
        8 + self.abi.long_size()
    }
}

/// A page that is being decoded. Its positions count from the start of the block that holds it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Page {
    pub(crate) at: usize,
    end: usize,
    pub(crate) time: u64,
    /// Whether events were lost before this page, and how many.
    pub(crate) lost: Option<Option<u64>>,
}

fn cut() -> Error {
    Error::new(
        ErrorKind::Truncated,
        "the data ends in the middle of a page",
    )
}

impl Page {
    /// Reads the header at `start`. The block may end early; the entries that it holds whole still decode.
    #[inline]
    pub(crate) fn open(block: &[u8], start: usize, layout: PageLayout) -> Result<Page> {
        let abi = layout.abi;
        let (time, commit) = abi
            .read(block, start, 8)
            .zip(abi.read_long(block, start + 8))
            .ok_or_else(cut)?;
        let (length, room) = (
            (commit & LENGTH_MASK) as usize,
            layout.size - layout.header_size(),
        );
        if length > room {
            return Err(Error::damaged(format!(
                "a page claims {length} bytes of entries, but has room for {room}"
            )));
        }
        let at = start + layout.header_size();
        let has_count = commit & COUNT_STORED != 0 && length + abi.long_size() <= room;
        let lost = (commit & EVENTS_LOST != 0)
            .then(|| abi.read_long(block, at + length).filter(|_| has_count));
        Ok(Page {
            at,
            end: at + length,
            time,
            lost,
        })
    }

    #[inline]
    pub(crate) fn is_done(&self) -> bool {
        self.at >= self.end
    }

    pub(crate) fn abandon(&mut self) {
        self.end = 0;
    }

    /// Decodes the next events and returns their number. Events before a bad entry come first, and the error with the
    /// next call; `at` is then the place of that entry.
    #[inline]
    pub(crate) fn decode(
        &mut self,
        block: &[u8],
        layout: PageLayout,
        batch: &mut [Entry; BATCH],
    ) -> Result<usize> {
        let data = &block[..self.end.min(block.len())];
        let count = match (layout.ancient, layout.abi.is_big_endian()) {
            (false, false) => self.walk::<false, false>(data, batch),
            (false, true) => self.walk::<true, false>(data, batch),
            (true, false) => self.walk::<false, true>(data, batch),
            (true, true) => self.walk::<true, true>(data, batch),
        };
        match count {
            0 if self.is_done() => Ok(0),
            0 if self.end > block.len() => Err(cut()),
            0 => Err(Error::damaged("an entry's length does not fit its page")),
            _ => Ok(count),
        }
    }

    #[inline(never)]
    fn walk<const BIG: bool, const ANCIENT: bool>(
        &mut self,
        data: &[u8],
        batch: &mut [Entry; BATCH],
    ) -> usize {
        let word = |at: usize| {
            let bytes = *data.get(at..at + 4)?.first_chunk()?;
            Some(if BIG {
                u32::from_be_bytes(bytes)
            } else {
                u32::from_le_bytes(bytes)
            })
        };
        let (mut at, mut time, mut count) = (self.at, self.time, 0);
        while count < BATCH {
            let Some(header) = word(at) else { break };
            // Each entry is found through the one before, so waiting for memory here would not overlap.
            prefetch(data.as_ptr().wrapping_add(at + PREFETCH_DISTANCE));
            let (mut kind, mut delta) = match BIG {
                true => (header >> DELTA_BITS, u64::from(header) & LENGTH_MASK),
                false => (header & 31, u64::from(header >> 5)),
            };
            if ANCIENT {
                let (class, words) = if BIG {
                    (kind >> 3, kind & 7)
                } else {
                    (kind & 3, kind >> 2)
                };
                (kind, delta) = match class {
                    0 => (PADDING, 0),
                    1 => (TIME_EXTEND, delta),
                    3 => (words, delta),
                    _ => break,
                };
            }
            if (1..=LONGEST_SHORT).contains(&kind) {
                let next = at + 4 + kind as usize * 4;
                if next > data.len() {
                    break;
                }
                time = time.wrapping_add(delta);
                batch[count] = Entry {
                    timestamp: time,
                    offset: at as u32 + 4,
                    length: kind * 4,
                };
                (at, count) = (next, count + 1);
                continue;
            }
            let (start, length) = if kind == PADDING && delta == 0 {
                at = self.end;
                break;
            } else {
                let Some(second) = word(at + 4) else { break };
                let wide = (u64::from(second) << DELTA_BITS) + delta;
                match kind {
                    TIME_EXTEND | ABSOLUTE_TIME => {
                        time = if kind == TIME_EXTEND {
                            time.wrapping_add(wide)
                        } else {
                            absolute(time, wide)
                        };
                        at += 8;
                        continue;
                    }
                    _ if second < 4 || second as usize > self.end - at => break,
                    PADDING => {
                        time = time.wrapping_add(delta);
                        at += 4 + (second as usize).next_multiple_of(4);
                        continue;
                    }
                    _ => (at + 8, second as usize - 4),
                }
            };
            if start + length > data.len() {
                break;
            }
            time = time.wrapping_add(delta);
            batch[count] = Entry {
                timestamp: time,
                offset: start as u32,
                length: length as u32,
            };
            count += 1;
            at = start + length.next_multiple_of(4);
        }
        (self.at, self.time) = (at, time);
        count
    }
}

/// An absolute time lacks its top five bits. They come from the running time, with a carry if the rest wrapped.
fn absolute(running: u64, stored: u64) -> u64 {
    let top = running >> ABSOLUTE_BITS << ABSOLUTE_BITS;
    let time = top | stored;
    if top != 0 && time < running {
        time.wrapping_add(1 << ABSOLUTE_BITS)
    } else {
        time
    }
}
