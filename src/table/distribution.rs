//! Summary statistics in bounded memory.

use std::ops::RangeInclusive;

use crate::base::faults::{invalid, wrong_type};
use crate::{Analysis, Event, Field, Loss, Result, Scan, Slice, Value};

/// Up to this many values are kept as they are. Beyond it, they are counted in buckets.
const MOST_EXACT: usize = 1024;
/// Each power of two is cut into this many buckets.
const STEPS: u64 = 64;

/// Statistics of a series of values. Percentiles are exact up to 1,024 values and within 1% beyond;
/// all else is always exact.
///
/// ```
/// let mut latencies = tracedat::Distribution::new();
/// for value in [30, 10, 20] {
///     latencies.add(value);
/// }
/// assert_eq!((latencies.percentile(50.0), latencies.mean()), (Some(20), Some(20.0)));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Distribution {
    count: u64,
    min: i64,
    max: i64,
    max_at: Option<(u64, u32)>,
    sum: i128,
    /// The sum of the squares, and how often that has wrapped. Being exact, it does not depend on the
    /// order of the values.
    squares: (u128, u64),
    /// The first value, after its time and CPU if those are known.
    first: (Option<(u64, u32)>, i64),
    exact: Vec<i64>,
    /// By magnitude, for values that are not negative and for those that are.
    buckets: [Buckets; 2],
}

/// Counts from the first bucket that is in use to the last.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
struct Buckets {
    first: usize,
    counts: Vec<u64>,
}

impl Buckets {
    #[inline(always)]
    fn add(&mut self, bucket: usize, count: u64) {
        match self.counts.get_mut(bucket.wrapping_sub(self.first)) {
            Some(own) => *own += count,
            None => self.grow_and_add(bucket, count),
        }
    }

    #[cold]
    fn grow_and_add(&mut self, bucket: usize, count: u64) {
        if self.counts.is_empty() {
            self.first = bucket;
        } else if bucket < self.first {
            self.counts
                .splice(..0, std::iter::repeat_n(0, self.first - bucket));
            self.first = bucket;
        }
        let index = bucket - self.first;
        self.counts.resize(self.counts.len().max(index + 1), 0);
        self.counts[index] += count;
    }

    /// Each that has values, with their count.
    fn used(&self) -> impl DoubleEndedIterator<Item = (usize, u64)> {
        let all = self.counts.iter().enumerate();
        all.filter(|(_, count)| **count > 0)
            .map(|(index, &count)| (self.first + index, count))
    }
}

/// A distribution serializes as its summary. This is all of it, for another process.
#[cfg(feature = "serde")]
#[derive(serde::Serialize, serde::Deserialize)]
#[serde(remote = "Distribution")]
pub(crate) struct WholeDistribution {
    count: u64,
    min: i64,
    max: i64,
    max_at: Option<(u64, u32)>,
    sum: i128,
    squares: (u128, u64),
    first: (Option<(u64, u32)>, i64),
    exact: Vec<i64>,
    buckets: [Buckets; 2],
}

fn bucket(magnitude: u64) -> usize {
    let shift = (magnitude | STEPS).ilog2() - STEPS.ilog2();
    (u64::from(shift) * STEPS + (magnitude >> shift)) as usize
}

fn middle_of(bucket: usize) -> i128 {
    let shift = (bucket as u64 / STEPS).saturating_sub(1);
    (i128::from(bucket as u64 - shift * STEPS) << shift) + (1 << shift) / 2
}

/// The number of bits in a value's magnitude, with its sign. This decides its row in a histogram.
fn signed_bit_length(value: i64) -> i64 {
    value.signum() * i64::from(u64::BITS - value.unsigned_abs().leading_zeros())
}

/// The values whose [`signed_bit_length`] is `length`.
fn values_of_bit_length(length: i64) -> RangeInclusive<i64> {
    let power = 1i128 << length.abs();
    let low = power / 2;
    let high = power - 1;
    if length < 0 {
        (-high).max(i64::MIN.into()) as i64..=-low as i64
    } else {
        low as i64..=high as i64
    }
}

impl Distribution {
    /// Creates a distribution without values.
    pub fn new() -> Distribution {
        Distribution::default()
    }

    /// The values of an integer field in a scan's events. The field stands for its namesakes in the
    /// scan's other traces, and events of other kinds are passed over.
    pub fn of_field<'t>(source: impl Into<Scan<'t>>, field: &Field) -> Result<Distribution> {
        let scan = source.into();
        if !field.is_integer() {
            return Err(wrong_type(field, "an integer"));
        }
        let owners = scan
            .known_formats()
            .into_iter()
            .filter(|format| format.unique_id() == field.id().format());
        let owners: Vec<_> = owners.collect();
        if owners.is_empty() {
            return Err(invalid(format!(
                "the field `{}` belongs to none of the scan's traces",
                field.name()
            )));
        }
        scan.formats(owners).fold(&FieldValues(field))
    }

    /// Adds a value.
    #[inline(always)]
    pub fn add(&mut self, value: i64) {
        if self.count == 0 {
            self.min = value;
            self.max = value;
            self.first = (None, value);
        }
        if value > self.max {
            self.max = value;
            self.max_at = None;
        }
        self.count += 1;
        self.min = self.min.min(value);
        self.sum += i128::from(value);
        self.add_squares((u128::from(value.unsigned_abs()).pow(2), 0));
        if self.count <= MOST_EXACT as u64 {
            self.exact.push(value);
            return;
        }
        if !self.exact.is_empty() {
            self.move_exact_to_buckets();
        }
        self.count_in_bucket(value);
    }

    /// Adds a value, and notes its time and CPU if it is the greatest so far. Of equal values the
    /// earliest counts.
    #[inline]
    pub fn add_at(&mut self, value: i64, timestamp: u64, cpu: u32) {
        let place = Some((timestamp, cpu));
        let is_empty = self.count == 0;
        let is_greatest = is_empty || self.is_outdone_by(value, place);
        self.add(value);
        if is_greatest {
            self.max_at = place;
        }
        if is_empty || place < self.first.0 {
            self.first = (place, value);
        }
    }

    #[inline]
    fn is_outdone_by(&self, value: i64, place: Option<(u64, u32)>) -> bool {
        value > self.max || value == self.max && place.is_some() && place < self.max_at
    }

    #[inline]
    fn add_squares(&mut self, (more, wraps): (u128, u64)) {
        let (sum, has_wrapped) = self.squares.0.overflowing_add(more);
        self.squares = (sum, self.squares.1 + wraps + u64::from(has_wrapped));
    }

    /// Adds all the values of `other`, such as those of another part of a split scan.
    pub fn merge(&mut self, other: &Distribution) {
        if self.count == 0 {
            self.clone_from(other);
            return;
        }
        if other.count == 0 {
            return;
        }
        if self.is_outdone_by(other.max, other.max_at) {
            self.max = other.max;
            self.max_at = other.max_at;
        }
        if other.first.0.is_some() && other.first.0 < self.first.0 {
            self.first = other.first;
        }
        self.add_squares(other.squares);
        self.count += other.count;
        self.min = self.min.min(other.min);
        self.sum += other.sum;
        for (own, theirs) in self.buckets.iter_mut().zip(&other.buckets) {
            theirs
                .used()
                .for_each(|(bucket, count)| own.add(bucket, count));
        }
        self.exact.extend(&other.exact);
        if self.count > MOST_EXACT as u64 {
            self.move_exact_to_buckets();
        }
    }

    fn move_exact_to_buckets(&mut self) {
        for value in std::mem::take(&mut self.exact) {
            self.count_in_bucket(value);
        }
    }

    /// The sums of the values' distances from some value, and of their squares. About the first value
    /// they are small, and little is lost when they are rounded.
    fn distances(&self) -> (f64, f64) {
        let (count, origin) = (i128::from(self.count), i128::from(self.first.1));
        let widest = u128::from(self.max.abs_diff(self.min));
        if widest.pow(2).checked_mul(self.count.into()).is_none() {
            let wrapped = self.squares.1 as f64 * 2f64.powi(128);
            return (self.sum as f64, self.squares.0 as f64 + wrapped);
        }
        // Σ(v − o)² = Σv² − o·(Σv + Σ(v − o)). The result fits, so it does not matter what wraps.
        let offsets = self.sum - origin * count;
        let excess = origin.wrapping_mul(self.sum.wrapping_add(offsets));
        (
            offsets as f64,
            self.squares.0.wrapping_sub(excess as u128) as f64,
        )
    }

    #[inline]
    fn count_in_bucket(&mut self, value: i64) {
        self.buckets[usize::from(value < 0)].add(bucket(value.unsigned_abs()), 1);
    }

    /// The middles of the buckets that have values, in rising order with their counts.
    fn bucket_values(&self) -> impl Iterator<Item = (i64, u64)> {
        let [positive, negative] = &self.buckets;
        let negative = negative
            .used()
            .rev()
            .map(|(bucket, count)| (-middle_of(bucket), count));
        let positive = positive
            .used()
            .map(|(bucket, count)| (middle_of(bucket), count));
        negative
            .chain(positive)
            .map(|(value, count)| (value.clamp(self.min.into(), self.max.into()) as i64, count))
    }

    /// The number of values.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The least value.
    pub fn min(&self) -> Option<i64> {
        (self.count > 0).then_some(self.min)
    }

    /// The greatest value.
    pub fn max(&self) -> Option<i64> {
        (self.count > 0).then_some(self.max)
    }

    /// The time and CPU of the greatest value.
    pub fn max_at(&self) -> Option<(u64, u32)> {
        self.max_at
    }

    /// The sum of the values.
    pub fn sum(&self) -> i128 {
        self.sum
    }

    /// The mean.
    pub fn mean(&self) -> Option<f64> {
        (self.count > 0).then(|| self.sum as f64 / self.count as f64)
    }

    /// The mean to the nearest integer, as for a column of durations.
    pub(crate) fn rounded_mean(&self) -> Option<i64> {
        self.mean().map(|mean| mean.round() as i64)
    }

    /// The sample standard deviation, which takes two values.
    pub fn standard_deviation(&self) -> Option<f64> {
        if self.count < 2 {
            return None;
        }
        let count = self.count as f64;
        let (offsets, squares) = self.distances();
        let squares_about_mean = (squares - offsets * offsets / count).max(0.0);
        Some((squares_about_mean / (count - 1.0)).sqrt())
    }

    /// The least value that `percent` of the values do not exceed, or `None` unless that is from 0
    /// to 100.
    pub fn percentile(&self, percent: f64) -> Option<i64> {
        if !(0.0..=100.0).contains(&percent) {
            return None;
        }
        let rank = (percent * self.count as f64 / 100.0).ceil() as u64;
        if rank >= self.count {
            return self.max();
        }
        if !self.exact.is_empty() {
            let mut values = self.exact.clone();
            return Some(
                *values
                    .select_nth_unstable(rank.saturating_sub(1) as usize)
                    .1,
            );
        }
        let mut seen = 0;
        for (value, count) in self.bucket_values() {
            seen += count;
            if seen >= rank {
                return Some(value);
            }
        }
        None
    }

    /// The counts between successive powers of two, from the least value to the greatest.
    pub fn histogram(&self) -> Vec<(RangeInclusive<i64>, u64)> {
        if self.count == 0 {
            return Vec::new();
        }
        let first = signed_bit_length(self.min);
        let last = signed_bit_length(self.max);
        let mut rows: Vec<_> = (first..=last)
            .map(|length| (values_of_bit_length(length), 0))
            .collect();
        let exact = self.exact.iter().map(|&value| (value, 1));
        for (value, count) in exact.chain(self.bucket_values()) {
            rows[(signed_bit_length(value) - first) as usize].1 += count;
        }
        rows
    }
}

impl FromIterator<i64> for Distribution {
    fn from_iter<I: IntoIterator<Item = i64>>(values: I) -> Distribution {
        let mut distribution = Distribution::new();
        for value in values {
            distribution.add(value);
        }
        distribution
    }
}

struct FieldValues<'f>(&'f Field);

impl<'t> Analysis<'t> for FieldValues<'_> {
    type State = Distribution;
    type Output = Distribution;

    fn needs_order(&self) -> bool {
        false
    }

    fn start(&self, _: &Slice) -> Distribution {
        Distribution::new()
    }

    fn observe(&self, values: &mut Distribution, event: &Event<'t>) -> Result<()> {
        let mut field = self.0;
        if event.format().unique_id() != field.id().format() {
            field = event.format().field(field.name())?;
        }
        if let Value::Unsigned(large @ 0x8000_0000_0000_0000..) = event.value(field)? {
            let name = field.name();
            return Err(invalid(format!(
                "`{name}` is {large}, and statistics end at 2^63"
            )));
        }
        values.add_at(event.int(field)?, event.timestamp(), event.cpu());
        Ok(())
    }

    fn append(&self, earlier: &mut Distribution, later: Distribution) -> Result<()> {
        earlier.merge(&later);
        Ok(())
    }

    fn finish(&self, values: Distribution, _: &[Loss<'t>]) -> Result<Distribution> {
        Ok(values)
    }
}
