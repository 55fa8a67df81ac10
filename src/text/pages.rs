//! Lays one CPU's records out as ring-buffer pages. A page takes only the room that it fills.

use std::sync::Arc;

use crate::base::abi::Abi;
use crate::file::Stream;
use crate::file::source::Source;
use crate::ring::{self, PageLayout};

pub(super) const LAYOUT: PageLayout = PageLayout {
    abi: Abi::LITTLE_64,
    size: 128 << 10,
    ancient: false,
};
const FULL_PAGE: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Pages {
    bytes: Vec<u8>,
    starts: Vec<u64>,
    is_page_open: bool,
    time: u64,
    steps_back: bool,
}

impl Pages {
    fn start_page(&mut self, time: u64, commit: u64) {
        self.starts.push(self.bytes.len() as u64);
        self.bytes
            .extend([time, commit].map(u64::to_le_bytes).as_flattened());
        self.time = time;
    }

    /// A loss is an empty page with a mark, which the next event inherits.
    pub(super) fn add_loss(&mut self, count: Option<u64>) {
        self.start_page(
            self.time,
            ring::EVENTS_LOST
                | if count.is_some() {
                    ring::COUNT_STORED
                } else {
                    0
                },
        );
        self.bytes.extend(count.unwrap_or(0).to_le_bytes());
        self.is_page_open = false;
    }

    /// `payload` is whole words, and shorter than 64 KiB.
    pub(super) fn add(&mut self, time: u64, payload: &[u8]) {
        // Doubling would take up to twice the file's size.
        if self.bytes.capacity() - self.bytes.len() < payload.len() + 32 {
            self.bytes
                .reserve_exact(self.bytes.len() / 16 + payload.len() + 32);
        }
        self.steps_back |= time < self.time;
        let mut start = self.starts.last().map_or(0, |&start| start as usize);
        if !self.is_page_open
            || time.wrapping_sub(self.time) >> ring::DELTA_BITS != 0
            || self.bytes.len() - start > FULL_PAGE
        {
            (start, self.is_page_open) = (self.bytes.len(), true);
            self.start_page(time, 0);
        }
        let (delta, words) = (
            (time - std::mem::replace(&mut self.time, time)) as u32,
            payload.len() as u32 / 4,
        );
        match words <= ring::LONGEST_SHORT {
            true => self.bytes.extend((delta << 5 | words).to_le_bytes()),
            false => self.bytes.extend(
                [delta << 5, 4 * words + 4]
                    .map(u32::to_le_bytes)
                    .as_flattened(),
            ),
        }
        self.bytes.extend_from_slice(payload);
        let length = self.bytes.len() - start - LAYOUT.header_size();
        self.bytes[start + 8..start + 16].copy_from_slice(&(length as u64).to_le_bytes());
    }

    pub(super) fn into_stream(mut self, buffer: usize, cpu: u32, grain: u64) -> Stream {
        self.bytes.shrink_to_fit();
        let stream = Stream::new(buffer, cpu, Arc::new(Source::memory(self.bytes)), LAYOUT);
        Stream {
            grain,
            steps_back: self.steps_back,
            page_starts: self.starts,
            ..stream
        }
    }
}
