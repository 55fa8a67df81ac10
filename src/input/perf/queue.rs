//! Puts records in time order.
//!
//! perf copies each CPU's buffer in turn, and then marks the end of the round. No record of a later
//! round can be older than the newest of the round before the last.

use super::attrs::Attrs;
use super::records::{Record, Records, kind};
use crate::base::error::Result;
use crate::base::limits::Limits;
use crate::base::prefetch::prefetch;

/// If more waits than this, the older half goes. Each CPU's own events stay in order even then.
const MOST_BYTES: usize = 96 << 20;
/// Records are handed on when they take this much.
const LIST_SIZE: usize = 128 << 10;
const PREFETCH_DISTANCE: usize = 12;

#[derive(Clone, Copy)]
struct Listed {
    time: u64,
    at: u64,
    /// Where its body is in the file, or among the copies.
    start: usize,
    length: u32,
    misc: u16,
    kind: u8,
    is_copy: bool,
}

/// Some records. Their bodies are copied unless the file is in memory.
#[derive(Default)]
pub(super) struct RecordList<'s> {
    file: &'s [u8],
    records: Vec<Listed>,
    copies: Vec<u8>,
}

impl<'s> RecordList<'s> {
    fn size(&self) -> usize {
        self.copies.len() + size_of_val(&self.records[..])
    }

    /// Leaves it empty.
    fn take(&mut self) -> RecordList<'s> {
        let empty = RecordList {
            file: self.file,
            records: Vec::with_capacity(LIST_SIZE / size_of::<Listed>()),
            copies: Vec::new(),
        };
        std::mem::replace(self, empty)
    }

    #[inline]
    fn push(
        &mut self,
        time: u64,
        Record {
            at,
            misc,
            kind,
            body,
        }: Record<'_>,
    ) {
        let mut start = body.as_ptr().addr().wrapping_sub(self.file.as_ptr().addr());
        let is_copy = start >= self.file.len();
        if is_copy {
            start = self.copies.len();
            self.copies.extend_from_slice(body);
        }
        let (length, kind) = (body.len() as u32, kind as u8);
        self.records.push(Listed {
            time,
            at,
            start,
            length,
            misc,
            kind,
            is_copy,
        });
    }

    #[inline]
    fn record(&self, listed: &Listed) -> Record<'_> {
        let bytes = if listed.is_copy {
            &self.copies
        } else {
            self.file
        };
        Record {
            kind: listed.kind.into(),
            misc: listed.misc,
            at: listed.at,
            body: &bytes[listed.start..][..listed.length as usize],
        }
    }

    #[inline]
    pub(super) fn for_each(&self, mut visit: impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
        for (position, listed) in self.records.iter().enumerate() {
            // The records have waited long enough to have left the cache.
            if let Some(later) = self.records.get(position + PREFETCH_DISTANCE) {
                let body = self.record(later).body.as_ptr();
                prefetch(body);
                prefetch(body.wrapping_add(64));
            }
            visit(self.record(listed))?;
        }
        Ok(())
    }
}

pub(super) struct Queue<'s, Deliver> {
    /// It has its own, since it may work on another thread.
    attrs: Attrs,
    waiting: RecordList<'s>,
    ready: RecordList<'s>,
    newest: u64,
    newest_of_last_round: u64,
    deliver: Deliver,
    pub(super) has_overflowed: bool,
}

impl<'s, Deliver: FnMut(RecordList<'s>) -> Result<()>> Queue<'s, Deliver> {
    /// `file` is empty unless it is in memory.
    pub(super) fn new(file: &'s [u8], attrs: Attrs, deliver: Deliver) -> Self {
        let list = || RecordList {
            file,
            ..RecordList::default()
        };
        Queue {
            attrs,
            waiting: list(),
            ready: list(),
            newest: 0,
            newest_of_last_round: 0,
            deliver,
            has_overflowed: false,
        }
    }

    /// Delivers all records. After damage it still delivers those before.
    pub(super) fn sort_all(&mut self, mut records: Records<'_>, limits: &Limits) -> Result<()> {
        let outcome = records.for_each(|record| self.receive(record, limits));
        if !outcome.as_ref().is_err_and(|error| error.is_fatal()) {
            self.release(<[Listed]>::len)?;
            (self.deliver)(self.ready.take())?;
        }
        outcome
    }

    #[inline]
    fn receive(&mut self, record: Record<'_>, limits: &Limits) -> Result<()> {
        let time = match record.kind {
            kind::FINISHED_ROUND => {
                let limit = std::mem::replace(&mut self.newest_of_last_round, self.newest);
                return self
                    .release(|waiting| waiting.partition_point(|record| record.time <= limit));
            }
            kind::ATTR => self.attrs.add_record(record, limits).map(|()| None)?,
            own if own >= kind::FIRST_OF_PERF => None,
            _ => self.attrs.time_of(record),
        };
        // What perf made up about the time before it started has no time.
        let Some(time) = time.filter(|time| (1..u64::MAX).contains(time)) else {
            self.ready.push(0, record);
            return self.deliver_if_full();
        };
        self.waiting.push(time, record);
        self.newest = self.newest.max(time);
        if self.waiting.size() > MOST_BYTES {
            self.has_overflowed = true;
            self.release(|waiting| waiting.len().div_ceil(2))?;
        }
        Ok(())
    }

    /// `count` says how many of the sorted records go.
    fn release(&mut self, count: impl FnOnce(&[Listed]) -> usize) -> Result<()> {
        self.waiting.records.sort_by_key(|record| record.time);
        let count = count(&self.waiting.records);
        for position in 0..count {
            self.ready
                .push(0, self.waiting.record(&self.waiting.records[position]));
            self.deliver_if_full()?;
        }
        self.waiting.records.drain(..count);
        if count > 0 && !self.waiting.copies.is_empty() {
            let old = self.waiting.take();
            for listed in &old.records {
                self.waiting.push(listed.time, old.record(listed));
            }
        }
        Ok(())
    }

    #[inline]
    fn deliver_if_full(&mut self) -> Result<()> {
        match self.ready.size() {
            ..LIST_SIZE => Ok(()),
            _ => (self.deliver)(self.ready.take()),
        }
    }
}
