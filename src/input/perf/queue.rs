//! Puts records in time order.
//!
//! perf copies each CPU's buffer in turn, and then marks the end of the round. No record of a later
//! round can be older than the newest of the round before the last.

use super::attrs::Attrs;
use super::records::{Record, Records, kind};
use crate::base::error::{Error, Result};
use crate::base::limits::Limits;
use crate::base::prefetch::prefetch;

/// If more waits than this, the older half goes. Each CPU's own events stay in order even then.
const MOST_BYTES: usize = 96 << 20;
/// Records are handed on when they take this much.
const LIST_SIZE: usize = 128 << 10;
/// So much of one of a folder's files is read at a time.
const TURN_SIZE: u64 = 256 << 10;
const PREFETCH_DISTANCE: usize = 12;
const STACK_START: usize = 1024;

#[derive(Clone, Copy)]
struct Listed {
    time: u64,
    at: u64,
    /// Where its body is in the file. The copies count as coming after that.
    start: usize,
    length: u32,
    misc: u16,
    kind: u16,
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
        if start >= self.file.len() {
            start = self.file.len() + self.copies.len();
            self.copies.extend_from_slice(body);
        }
        let (length, kind) = (body.len() as u32, kind as u16);
        self.records.push(Listed {
            time,
            at,
            start,
            length,
            misc,
            kind,
        });
    }

    #[inline]
    fn record(&self, listed: &Listed) -> Record<'_> {
        let rest = match listed.start.checked_sub(self.file.len()) {
            Some(start) => &self.copies[start..],
            None => &self.file[listed.start..],
        };
        Record {
            kind: listed.kind.into(),
            misc: listed.misc,
            at: listed.at,
            body: &rest[..listed.length as usize],
        }
    }

    #[inline]
    pub(super) fn for_each(&self, mut visit: impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
        for (position, listed) in self.records.iter().enumerate() {
            // The records have waited long enough to have left the cache.
            if let Some(later) = self.records.get(position + PREFETCH_DISTANCE) {
                let body = self.record(later).body;
                prefetch(body.as_ptr());
                prefetch(body.as_ptr().wrapping_add(64));
                // A copy of a stack is mostly read at its start, and has its size at its end.
                if body.len() > STACK_START {
                    (128..STACK_START)
                        .step_by(64)
                        .chain([body.len() - 16])
                        .for_each(|offset| prefetch(&body[offset]));
                }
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
    /// The latest time that went because too much waited.
    forced: u64,
    /// Whether an earlier one has come after that.
    pub(super) has_overflowed: bool,
    /// The rounds of one file say nothing of the others in its folder.
    has_rounds: bool,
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
            forced: 0,
            has_overflowed: false,
            has_rounds: true,
        }
    }

    /// Delivers the records of all files, of which it always reads the one that is furthest behind. Damage ends only
    /// its own file, and is returned.
    pub(super) fn sort_all(
        &mut self,
        files: Vec<Records<'_>>,
        limits: &Limits,
    ) -> Result<Vec<Error>> {
        self.has_rounds = files.len() == 1;
        let mut damage = Vec::new();
        let mut unfinished = Vec::from_iter(files.into_iter().map(|records| (0, records)));
        while let Some(behind) = (0..unfinished.len()).min_by_key(|&file| unfinished[file].0) {
            let (newest, records) = &mut unfinished[behind];
            self.newest = *newest;
            let outcome = records.read(TURN_SIZE, |record| self.receive(record, limits));
            *newest = self.newest;
            match outcome {
                Ok(true) => continue,
                Err(error) if error.is_fatal() => return Err(error),
                _ => damage.extend(outcome.err()),
            }
            unfinished.remove(behind);
        }
        self.release(<[Listed]>::len)?;
        (self.deliver)(self.ready.take())?;
        Ok(damage)
    }

    #[inline]
    fn receive(&mut self, record: Record<'_>, limits: &Limits) -> Result<()> {
        let time = match record.kind {
            kind::FINISHED_ROUND if self.has_rounds => {
                let limit = std::mem::replace(&mut self.newest_of_last_round, self.newest);
                return self
                    .release(|waiting| waiting.partition_point(|record| record.time <= limit));
            }
            kind::ATTR => self.attrs.add_record(record, limits).map(|()| None)?,
            kind::EVENT_IDS => {
                self.attrs.add_ids(record);
                None
            }
            other if other > kind::DEFERRED_CALL_CHAIN => None,
            _ => self.attrs.time_of(record),
        };
        // What perf made up about the time before it started has no time.
        let Some(time) = time.filter(|time| (1..u64::MAX).contains(time)) else {
            self.ready.push(0, record);
            return self.deliver_if_full();
        };
        self.waiting.push(time, record);
        self.newest = self.newest.max(time);
        self.has_overflowed |= time < self.forced;
        if self.waiting.size() > MOST_BYTES {
            self.release(|waiting| waiting.len().div_ceil(2))?;
            self.forced = self
                .waiting
                .records
                .first()
                .map_or(time, |first| first.time);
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
