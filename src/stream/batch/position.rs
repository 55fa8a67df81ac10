//! Where an event is in its trace.

use std::ops::{Bound, RangeBounds, RangeInclusive};

/// Leads back to an event; see [`Scan::event_at`](crate::Scan::event_at) and
/// [`Scan::position_range`](crate::Scan::position_range). It holds while its trace is open.
///
/// Positions are ordered as a scan orders events, wherever a CPU's clock does not step back. Of
/// equal times in several traces, that of the trace which was opened first comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    pub(crate) time: u64,
    /// What the input knows of the order of equal times.
    pub(crate) rank: u32,
    /// The stream's serial number.
    pub(crate) stream: u32,
    pub(crate) block: u32,
    /// Of the payload in its block.
    pub(crate) offset: u32,
}

impl Position {
    /// The time of its event.
    pub fn timestamp(self) -> u64 {
        self.time
    }
}

#[derive(Clone, Copy)]
pub(crate) struct PositionRange(Bound<Position>, Bound<Position>);

impl PositionRange {
    pub(crate) fn new(range: impl RangeBounds<Position>) -> PositionRange {
        PositionRange(range.start_bound().cloned(), range.end_bound().cloned())
    }

    #[inline]
    pub(crate) fn contains(&self, position: Position) -> bool {
        (self.0, self.1).contains(&position)
    }

    pub(crate) fn times(&self) -> RangeInclusive<u64> {
        let time_or = |bound, default| match bound {
            Bound::Included(Position { time, .. }) | Bound::Excluded(Position { time, .. }) => time,
            Bound::Unbounded => default,
        };
        time_or(self.0, 0)..=time_or(self.1, u64::MAX)
    }
}
