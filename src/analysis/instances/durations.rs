//! The durations of a group's instances.

use std::cmp::Reverse;
use std::ops::Range;

use super::{Instance, Start};
use crate::table::{Columns, Distribution};

const WORST_KEPT: usize = 5;

/// The durations of the whole instances of a row, and the number of the others.
#[derive(Default)]
pub(in crate::analysis) struct Durations {
    pub(in crate::analysis) whole: Distribution,
    pub(in crate::analysis) partial: u64,
    /// The longest first.
    worst: Vec<Worst>,
}

/// One of the longest instances of a row.
#[derive(Clone, Copy)]
pub(in crate::analysis) struct Worst {
    pub(in crate::analysis) duration: u64,
    pub(in crate::analysis) start: u64,
    pub(in crate::analysis) pid: i32,
}

impl Worst {
    pub(in crate::analysis) fn times(&self) -> Range<u64> {
        self.start..self.start.saturating_add(self.duration)
    }
}

/// A row as an overview needs it.
pub(in crate::analysis) struct Summary {
    pub(in crate::analysis) machine: usize,
    pub(in crate::analysis) name: String,
    pub(in crate::analysis) durations: Durations,
    /// These are of a lock.
    pub(in crate::analysis) kind: String,
    pub(in crate::analysis) waker: Option<String>,
}

impl Durations {
    #[inline]
    pub(in crate::analysis) fn add<Detail>(&mut self, instance: &Instance<'_, Detail>) {
        let Start { time, cpu, pid, .. } = instance.start;
        let Some(duration) = instance.duration else {
            return self.partial += 1;
        };
        self.whole
            .add_at(duration.try_into().unwrap_or(i64::MAX), time, cpu);
        if self
            .worst
            .get(WORST_KEPT - 1)
            .is_none_or(|least| duration >= least.duration)
        {
            self.add_worst(&[Worst {
                duration,
                start: time,
                pid,
            }]);
        }
    }

    #[cold]
    fn add_worst(&mut self, more: &[Worst]) {
        self.worst.extend(more);
        self.worst
            .sort_by_key(|one| (Reverse(one.duration), one.start, one.pid));
        self.worst.truncate(WORST_KEPT);
    }

    pub(in crate::analysis) fn merge(&mut self, other: &Durations) {
        self.whole.merge(&other.whole);
        self.partial += other.partial;
        self.add_worst(&other.worst);
    }

    pub(in crate::analysis) fn total(&self) -> i128 {
        self.whole.sum().min(i64::MAX.into())
    }

    pub(in crate::analysis) fn worst(&self) -> impl Iterator<Item = Worst> {
        self.worst.iter().copied()
    }

    /// Adds `mean`, `p50`, `p99`, `max` and `max_at`.
    pub(in crate::analysis) fn columns<'c, Row: 'c>(
        columns: Columns<'c, Row>,
        of: fn(&Row) -> &Durations,
    ) -> Columns<'c, Row> {
        columns
            .duration("mean", move |row| of(row).whole.rounded_mean())
            .duration("p50", move |row| of(row).whole.percentile(50.0))
            .duration("p99", move |row| of(row).whole.percentile(99.0))
            .duration("max", move |row| of(row).whole.max())
            .timestamp("max_at", move |row| Some(of(row).whole.max_at()?.0))
    }
}
