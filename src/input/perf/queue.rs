//! Puts records in time order.
//!
//! perf copies each CPU's buffer in turn, and then marks the end of the round. No record of a later
//! round can be older than the newest of the round before the last.

use std::ops::Range;

use super::records::Record;
use crate::base::error::Result;

/// If more waits than this, the older half goes. Each CPU's own events stay in order even then.
const MOST_BYTES: usize = 96 << 20;

struct Waiting {
    time: u64,
    at: u64,
    body: Range<u32>,
    kind: u32,
    misc: u16,
}

#[derive(Default)]
pub(super) struct Queue {
    waiting: Vec<Waiting>,
    bodies: Vec<u8>,
    /// Where the bodies that stay are moved to.
    spare: Vec<u8>,
    newest: u64,
    newest_of_last_round: u64,
}

impl Queue {
    pub(super) fn push(&mut self, time: u64, record: Record<'_>) {
        let start = self.bodies.len() as u32;
        self.bodies.extend_from_slice(record.body);
        let body = start..self.bodies.len() as u32;
        self.waiting.push(Waiting {
            time,
            at: record.at,
            body,
            kind: record.kind,
            misc: record.misc,
        });
        self.newest = self.newest.max(time);
    }

    pub(super) fn is_full(&self) -> bool {
        self.bodies.len() + size_of_val(&self.waiting[..]) > MOST_BYTES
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
        let body_of = |range: &Range<u32>| &self.bodies[range.start as usize..range.end as usize];
        for Waiting {
            at,
            body,
            kind,
            misc,
            ..
        } in self.waiting.drain(..count(&self.waiting))
        {
            apply(Record {
                kind,
                misc,
                at,
                body: body_of(&body),
            })?;
        }
        self.spare.clear();
        for record in &mut self.waiting {
            let start = self.spare.len() as u32;
            self.spare.extend_from_slice(body_of(&record.body));
            record.body = start..self.spare.len() as u32;
        }
        std::mem::swap(&mut self.bodies, &mut self.spare);
        Ok(())
    }
}
