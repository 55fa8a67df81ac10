//! Finds where in a packet its discarded events are missing. A packet says only how many there were.
//!
//! The tracer discards an event when it does not fit the packet and no other packet is free. So the
//! gap is after the last event, or before one of the last few that were small enough to fit. If the
//! packet before was filled exactly, it is before the first.

use super::blocks::Block;
use crate::stream::batch::Record;

/// The rows before which events are missing, in falling order. The longest pause gets the count, and
/// another place is a gap too if its pause is longer than any in the middle of the packet.
///
/// `ends` has the position in bits after each event.
pub(super) fn gaps_in(
    block: &Block<'_>,
    records: &[Record],
    ends: &[u64],
) -> Vec<(usize, Option<u64>)> {
    let largest_event = ends
        .windows(2)
        .map(|pair| pair[1] - pair[0])
        .max()
        .unwrap_or(0);
    let first_of_tail =
        1 + ends.partition_point(|&end| block.whole.packet.total_bits - end >= largest_event);
    let may_be_gap = |row: &usize| *row == 0 || *row >= first_of_tail.min(records.len());
    let pause_before = |row: &usize| {
        let before = match row.checked_sub(1) {
            Some(earlier) => Some(records[earlier].time),
            None => block.whole.previous_end_time.filter(|_| block.is_first),
        };
        let after = records
            .get(*row)
            .map(|record| record.time)
            .or(block.whole.packet.end_time);
        before
            .zip(after)
            .map_or(0, |(before, after)| after.saturating_sub(before))
    };

    let rows = || 0..=records.len();
    let longest = rows().filter(may_be_gap).max_by_key(pause_before);
    let usual_pause = rows()
        .filter(|row| !may_be_gap(row))
        .map(|row| pause_before(&row))
        .max()
        .unwrap_or(u64::MAX);
    let is_gap =
        |row: &usize| Some(*row) == longest || may_be_gap(row) && pause_before(row) > usual_pause;
    rows()
        .rev()
        .filter(is_gap)
        .map(|row| (row, (Some(row) == longest).then_some(block.whole.discarded)))
        .collect()
}
