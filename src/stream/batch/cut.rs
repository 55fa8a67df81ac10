//! The step that narrows a stream to one slice of time, and checks that the slices fit together.
//!
//! A border is a time. A stream's *border block* is its first with a row at or after that time. The
//! slices on both sides read it, and divide its selected rows at the first that is so late:
//!
//! ```text
//!                lead-in      border block
//! blocks     | x  x  x  x | x  x  x : x  x | x  x  x |
//!            ... earlier slice -----:----- later slice ...
//! ```
//!
//! The later slice starts to read at its *lead-in*, a block with an event before the border. That
//! shows it the gaps and the call chains that reach over the border.
//!
//! Where time rises, that is all. Where it steps back, one of two checks fails, and the scan is read
//! whole instead: the earlier slice must not end before the lead-in, and the later slice must not
//! find an early row beyond the border block.

use super::columns::{Batch, Mark, Rows};
use crate::base::error::{Error, ErrorKind, Result};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cut {
    start: Border,
    end: Option<Border>,
    next_lead_in: usize,
    /// Whether it reads beyond its border block until a row is selected. The next slice would find a
    /// step back there too, but by then this one may have been written.
    reads_on: bool,
    has_started: bool,
}

#[derive(Clone, Copy, Debug)]
struct Border {
    time: u64,
    /// Set once it has been read.
    block: Option<usize>,
}

/// What trimming a batch has found.
#[derive(Default)]
pub(super) struct Trimmed {
    /// The gaps that began in the rows before the slice, less those that ended there.
    pub(super) open_gaps: isize,
    pub(super) is_last: bool,
}

pub(super) fn not_sliceable(reason: &str) -> Error {
    Error::new(
        ErrorKind::NotSliceable,
        format!("the scan cannot be read in slices: {reason}"),
    )
}

impl Cut {
    /// `end` is the next slice's start and lead-in, if there is one.
    pub(crate) fn new(start: u64, end: Option<(u64, usize)>, reads_on: bool) -> Cut {
        let border = |time| Border { time, block: None };
        Cut {
            start: border(start),
            end: end.map(|(time, _)| border(time)),
            next_lead_in: end.map_or(0, |(_, lead_in)| lead_in),
            reads_on,
            has_started: false,
        }
    }

    /// Sees a block before selection, and returns whether it is the last that has to be read.
    pub(super) fn find_borders(&mut self, block: usize, rows: &Rows) -> Result<bool> {
        self.start.is_first_reached_in(block, rows);
        let is_border = |end: &mut Border| end.is_first_reached_in(block, rows);
        if !self.end.as_mut().is_some_and(is_border) {
            return Ok(false);
        }
        if block < self.next_lead_in {
            return Err(not_sliceable("a clock steps back"));
        }
        Ok(!self.reads_on)
    }

    /// Drops the selected rows that belong to other slices.
    pub(super) fn trim(&mut self, block: usize, batch: &mut Batch<'_>) -> Result<Trimmed> {
        let mut trimmed = Trimmed::default();
        if !self.has_started {
            let first = self.start.first_row_after(&batch.rows);
            if first > 0 && self.start.block.is_some_and(|border| border < block) {
                return Err(not_sliceable("a clock steps back"));
            }
            self.has_started = first < batch.len();
            if !batch.gaps.is_empty() {
                let count = |mark| {
                    let dropped = batch.rows.records[..first].iter();
                    dropped.filter(|row| row.mark() == Some(mark)).count() as isize
                };
                trimmed.open_gaps = count(Mark::GapBegins) - count(Mark::GapEnds);
            }
            batch.rows.keep(first..batch.len());
        }
        if let Some(end) = self.end.filter(|end| end.block.is_some()) {
            let count = end.first_row_after(&batch.rows);
            trimmed.is_last = count < batch.len();
            batch.rows.keep(0..count);
        }
        Ok(trimmed)
    }
}

impl Border {
    fn is_first_reached_in(&mut self, block: usize, rows: &Rows) -> bool {
        let is_first = self.block.is_none() && self.first_row_after(rows) < rows.records.len();
        if is_first {
            self.block = Some(block);
        }
        is_first
    }

    /// The first row that is not before the border, or else the number of rows.
    fn first_row_after(&self, rows: &Rows) -> usize {
        let records = &rows.records;
        if rows.is_ordered && rows.sort_keys.is_empty() {
            return records.partition_point(|record| record.time < self.time);
        }
        (0..records.len())
            .find(|&row| rows.sort_key(row) >= self.time)
            .unwrap_or(records.len())
    }
}
