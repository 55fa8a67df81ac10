//! Puts records in time order.
//!
//! perf copies each CPU's buffer in turn, and then marks the end of the round. No record of a later
//! round can be older than the newest of the round before the last.

use super::records::{HEAD_SIZE, Record};
use crate::base::error::Result;
use crate::base::prefetch::prefetch;

/// If more waits than this, the older half goes. Each CPU's own events stay in order even then.
const MOST_BYTES: usize = 96 << 20;
/// In place of a copy's start, for a body that stays in the file.
const IN_FILE: u32 = u32::MAX;

const PREFETCH_DISTANCE: usize = 12;

struct Waiting {
    time: u64,
    at: u64,
    /// Where its body starts among the copies.
    copy: u32,
    length: u16,
    misc: u16,
    kind: u32,
}

#[derive(Default)]
pub(super) struct Queue<'s> {
    /// The file, if it is in memory.
    file: &'s [u8],
    waiting: Vec<Waiting>,
    copies: Vec<u8>,
    /// Where the copies that stay are moved to.
    spare: Vec<u8>,
    newest: u64,
    newest_of_last_round: u64,
}

impl Waiting {
    #[inline]
    fn body<'a>(&self, file: &'a [u8], copies: &'a [u8]) -> &'a [u8] {
        let rest = match self.copy {
            IN_FILE => &file[self.at as usize + HEAD_SIZE..],
            start => &copies[start as usize..],
        };
        &rest[..self.length.into()]
    }
}

impl<'s> Queue<'s> {
    pub(super) fn new(file: &'s [u8]) -> Queue<'s> {
        Queue {
            file,
            ..Queue::default()
        }
    }

    #[inline]
    pub(super) fn push(&mut self, time: u64, record: Record<'_>) {
        let mut copy = IN_FILE;
        if !self.file.as_ptr_range().contains(&record.body.as_ptr()) {
            copy = self.copies.len() as u32;
            self.copies.extend_from_slice(record.body);
        }
        let Record {
            at,
            misc,
            kind,
            body,
        } = record;
        self.waiting.push(Waiting {
            time,
            at,
            copy,
            length: body.len() as u16,
            misc,
            kind,
        });
        self.newest = self.newest.max(time);
    }

    pub(super) fn is_full(&self) -> bool {
        self.copies.len() + size_of_val(&self.waiting[..]) > MOST_BYTES
    }

    pub(super) fn end_round(&mut self, apply: impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
        let limit = std::mem::replace(&mut self.newest_of_last_round, self.newest);
        self.deliver(
            |waiting| waiting.partition_point(|record| record.time <= limit),
            apply,
        )
    }

    pub(super) fn deliver_half(
        &mut self,
        apply: impl FnMut(Record<'_>) -> Result<()>,
    ) -> Result<()> {
        self.deliver(|waiting| waiting.len().div_ceil(2), apply)
    }

    pub(super) fn deliver_all(
        &mut self,
        apply: impl FnMut(Record<'_>) -> Result<()>,
    ) -> Result<()> {
        self.deliver(<[Waiting]>::len, apply)
    }

    /// `count` says how many of the sorted records go.
    fn deliver(
        &mut self,
        count: impl FnOnce(&[Waiting]) -> usize,
        mut apply: impl FnMut(Record<'_>) -> Result<()>,
    ) -> Result<()> {
        self.waiting.sort_by_key(|record| record.time);
        let count = count(&self.waiting);
        for (position, record) in self.waiting[..count].iter().enumerate() {
            // The records have waited long enough to have left the cache.
            if let Some(later) = self.waiting.get(position + PREFETCH_DISTANCE) {
                let body = later.body(self.file, &self.copies).as_ptr();
                prefetch(body);
                prefetch(body.wrapping_add(64));
            }
            let Waiting { at, kind, misc, .. } = *record;
            apply(Record {
                kind,
                misc,
                at,
                body: record.body(self.file, &self.copies),
            })?;
        }
        self.waiting.drain(..count);
        self.spare.clear();
        for record in self
            .waiting
            .iter_mut()
            .filter(|record| record.copy != IN_FILE)
        {
            let start = self.spare.len() as u32;
            self.spare
                .extend_from_slice(record.body(self.file, &self.copies));
            record.copy = start;
        }
        std::mem::swap(&mut self.copies, &mut self.spare);
        Ok(())
    }
}
