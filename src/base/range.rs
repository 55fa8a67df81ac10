use std::ops::{Bound, RangeBounds, RangeInclusive};

/// The same times with both ends included. An empty range stays empty.
pub(crate) fn inclusive(range: impl RangeBounds<u64>) -> RangeInclusive<u64> {
    let first = match range.start_bound() {
        Bound::Included(&time) => Some(time),
        Bound::Excluded(time) => time.checked_add(1),
        Bound::Unbounded => Some(0),
    };
    let last = match range.end_bound() {
        Bound::Included(&time) => Some(time),
        Bound::Excluded(time) => time.checked_sub(1),
        Bound::Unbounded => Some(u64::MAX),
    };
    let (first, last) = first.zip(last).unwrap_or((u64::MAX, 0));
    first..=last
}
