//! The step that gives each gap its times, and marks where it begins and ends.
//!
//! An input knows of a gap only where it finds it, which is just before the first event after it.
//! So a gap waits here until that event has come, perhaps in a later batch.

use std::ops::RangeInclusive;

use super::columns::{Batch, Cause, Gap, Mark, Record, Rows};
use crate::base::error::ErrorKind;

#[derive(Default)]
pub(super) struct GapFinder {
    /// The time of the stream's last event so far.
    last_time: Option<u64>,
    /// Why events are missing since then.
    causes: Vec<Cause>,
}

impl GapFinder {
    /// Replaces the input's notes of gaps with marks. Losses that do not overlap `window` get none.
    pub(super) fn mark_gaps(&mut self, batch: &mut Batch<'_>, window: &RangeInclusive<u64>) {
        if batch.gaps.is_empty() && self.causes.is_empty() {
            if let Some(last) = batch.rows.records.last() {
                self.last_time = Some(last.time);
            }
            return;
        }
        let rows = std::mem::take(&mut batch.rows);
        let noted = std::mem::take(&mut batch.gaps);
        batch
            .rows
            .records
            .reserve(rows.records.len() + 3 * noted.len());
        for (row, &record) in rows.records.iter().enumerate() {
            if record.is_event() {
                if !self.causes.is_empty() {
                    self.close_gap(batch, &rows, row, window);
                }
                batch.rows.push_like(record, &rows, row);
                self.last_time = Some(record.time);
            } else {
                self.add_cause(noted[record.pid as usize].cause.clone());
            }
        }
    }

    /// Marks, in an empty batch, the gap that no event follows.
    pub(super) fn finish(
        &mut self,
        batch: &mut Batch<'_>,
        dropped_events: u64,
        window: &RangeInclusive<u64>,
    ) {
        if dropped_events > 0 {
            self.add_cause(Cause::Lost {
                count: Some(dropped_events),
            });
        }
        self.close_gap(batch, &Rows::default(), 0, window);
    }

    /// Causes of one kind with no event between them are one place, and are reported once.
    fn add_cause(&mut self, cause: Cause) {
        let is_cut = |kind| kind == ErrorKind::Truncated;
        for known in &mut self.causes {
            match (known, &cause) {
                (Cause::Lost { count }, Cause::Lost { count: more }) => {
                    *count = count
                        .zip(*more)
                        .map(|(count, more)| count.saturating_add(more));
                    return;
                }
                (Cause::Blank(_), Cause::Blank(_)) => return,
                // A cut is news even after damage.
                (Cause::Unreadable(known), Cause::Unreadable(error))
                    if is_cut(known.kind()) || !is_cut(error.kind()) =>
                {
                    return;
                }
                _ => {}
            }
        }
        self.causes.push(cause);
    }

    /// Appends the marks of the gap that ends at `row` of `source`, or that has no end if there is
    /// no such row.
    fn close_gap(
        &mut self,
        batch: &mut Batch<'_>,
        source: &Rows,
        row: usize,
        window: &RangeInclusive<u64>,
    ) {
        let start = self.last_time;
        let end = source.records.get(row).map(|record| record.time);
        let overlaps_window = start.is_none_or(|start| start <= *window.end())
            && end.is_none_or(|end| end >= *window.start());
        // Damage is reported wherever it is met, since it may hide events of any time.
        let is_wanted = |cause: &Cause| overlaps_window || matches!(cause, Cause::Unreadable(_));

        let mut at_start = Vec::new();
        let mut at_end = Vec::new();
        let settle = |cause| match cause {
            Cause::Blank(error) if start.is_some() && end.is_some() => {
                Some(Cause::Unreadable(error))
            }
            Cause::Blank(_) => None,
            other => Some(other),
        };
        for cause in self.causes.drain(..).filter_map(settle).filter(is_wanted) {
            let is_reported_at_end = end.is_some() && matches!(cause, Cause::Lost { .. });
            let begins = batch.new_mark(
                Mark::GapBegins,
                start.unwrap_or(0),
                Gap { start, end, cause },
            );
            let like_it = |mark: Mark, time| Record {
                format_id: mark as u32,
                time,
                ..begins
            };
            at_start.push(begins);
            match end {
                Some(end) if is_reported_at_end => at_end.push(like_it(Mark::Loss, end)),
                _ => at_start.push(like_it(Mark::Loss, begins.time)),
            }
            if let Some(end) = end {
                at_end.push(like_it(Mark::GapEnds, end));
            }
        }
        for mark in at_start {
            batch.rows.push_like(mark, source, row);
            if let Some(key) = batch.rows.sort_keys.last_mut() {
                *key = mark.time;
            }
        }
        for mark in at_end {
            batch.rows.push_like(mark, source, row);
        }
    }
}
