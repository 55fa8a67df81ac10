//! Summary statistics in bounded memory.

use std::ops::RangeInclusive;

use crate::base::error::{Error, Result};
use crate::description::{Field, Value};
use crate::scan::Scan;

const MOST_EXACT: usize = 1024;
/// Each power of two is cut into this many buckets.
const STEPS: u64 = 64;

/// Statistics of a series of values. Percentiles are exact up to 1,024 values and within 1% beyond; all else is
/// always exact.
///
/// ```
/// let mut latencies = tracedat::Distribution::new();
/// [30, 10, 20].into_iter().for_each(|value| latencies.add(value));
/// assert_eq!((latencies.percentile(50.0), latencies.mean()), (Some(20), Some(20.0)));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Distribution {
    count: u64,
    min: i64,
    max: i64,
    max_at: Option<(u64, u32)>,
    sum: i128,
    /// Squares are summed about the first value, which keeps them small.
    origin: i64,
    squares: f64,
    exact: Vec<i64>,
    /// By magnitude, for values that are not negative and for those that are.
    buckets: [Vec<u64>; 2],
}

fn bucket(magnitude: u64) -> usize {
    let shift = (magnitude | STEPS).ilog2() - STEPS.ilog2();
    (u64::from(shift) * STEPS + (magnitude >> shift)) as usize
}

fn middle_of(bucket: usize) -> i128 {
    let shift = (bucket as u64 / STEPS).saturating_sub(1);
    (i128::from(bucket as u64 - shift * STEPS) << shift) + (1 << shift) / 2
}

impl Distribution {
    /// No values yet.
    pub fn new() -> Distribution {
        Distribution::default()
    }

    /// The values of an integer field in a scan's events. Events of other formats are passed over.
    pub fn of_field<'t>(source: impl Into<Scan<'t>>, field: &Field) -> Result<Distribution> {
        let scan = source.into();
        if !field.is_integer() {
            return Err(field.wrong_type("an integer"));
        }
        let mut events = scan
            .clone()
            .formats(
                scan.known_formats()
                    .into_iter()
                    .filter(|format| format.key() == field.owner),
            )
            .events();
        let mut values = Distribution::new();
        while let Some(event) = events.next_ref()? {
            if let Value::Unsigned(large @ 0x8000_0000_0000_0000..) = event.value(field)? {
                return Err(Error::invalid(format!(
                    "`{}` is {large}, and statistics end at 2^63",
                    field.name()
                )));
            }
            values.add_at(event.int(field)?, event.timestamp(), event.cpu());
        }
        Ok(values)
    }

    /// Adds a value.
    #[inline(always)]
    pub fn add(&mut self, value: i64) {
        if self.count == 0 {
            (self.min, self.max, self.origin) = (value, value, value);
        }
        if value > self.max {
            (self.max, self.max_at) = (value, None);
        }
        (self.count, self.min, self.sum) = (
            self.count + 1,
            self.min.min(value),
            self.sum + i128::from(value),
        );
        let distance = value.abs_diff(self.origin) as f64;
        self.squares += distance * distance;
        if self.count <= MOST_EXACT as u64 {
            return self.exact.push(value);
        }
        if !self.exact.is_empty() {
            self.give_up_exact();
        }
        self.count_in_bucket(value);
    }

    /// Adds a value, and notes its time and CPU if it is the greatest so far.
    #[inline]
    pub fn add_at(&mut self, value: i64, timestamp: u64, cpu: u32) {
        let is_greatest = self.count == 0 || value > self.max;
        self.add(value);
        if is_greatest {
            self.max_at = Some((timestamp, cpu));
        }
    }

    /// Adds all the values of `other`, such as those of another part of a split scan.
    pub fn merge(&mut self, other: &Distribution) {
        if self.count == 0 || other.count == 0 {
            if self.count == 0 {
                self.clone_from(other);
            }
            return;
        }
        if other.max > self.max {
            (self.max, self.max_at) = (other.max, other.max_at);
        }
        let shift = (i128::from(other.origin) - i128::from(self.origin)) as f64;
        self.squares +=
            other.squares + shift * (2.0 * other.offsets() + shift * other.count as f64);
        (self.count, self.min, self.sum) = (
            self.count + other.count,
            self.min.min(other.min),
            self.sum + other.sum,
        );
        for (own, theirs) in self.buckets.iter_mut().zip(&other.buckets) {
            own.resize(own.len().max(theirs.len()), 0);
            own.iter_mut()
                .zip(theirs)
                .for_each(|(own, theirs)| *own += theirs);
        }
        self.exact.extend(&other.exact);
        if self.count > MOST_EXACT as u64 {
            self.give_up_exact();
        }
    }

    fn give_up_exact(&mut self) {
        std::mem::take(&mut self.exact)
            .into_iter()
            .for_each(|value| self.count_in_bucket(value));
    }

    /// The sum of the values' distances from the origin.
    fn offsets(&self) -> f64 {
        (self.sum - i128::from(self.origin) * i128::from(self.count)) as f64
    }

    #[inline]
    fn count_in_bucket(&mut self, value: i64) {
        let (buckets, index) = (
            &mut self.buckets[usize::from(value < 0)],
            bucket(value.unsigned_abs()),
        );
        if index >= buckets.len() {
            buckets.resize(index + 1, 0);
        }
        buckets[index] += 1;
    }

    /// Values, or the middles of buckets, in rising order with their counts.
    fn sorted(&self) -> Vec<(i64, u64)> {
        let mut all: Vec<_> = self.exact.iter().map(|&value| (value, 1)).collect();
        for (buckets, sign) in self.buckets.iter().zip([1, -1]) {
            let value =
                |index| (sign * middle_of(index)).clamp(self.min.into(), self.max.into()) as i64;
            all.extend(
                buckets
                    .iter()
                    .enumerate()
                    .filter(|(_, count)| **count > 0)
                    .map(|(index, count)| (value(index), *count)),
            );
        }
        all.sort_unstable();
        all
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

    /// The sample standard deviation, which takes two values.
    pub fn standard_deviation(&self) -> Option<f64> {
        let (count, offsets) = (self.count as f64, self.offsets());
        (self.count > 1)
            .then(|| ((self.squares - offsets * offsets / count).max(0.0) / (count - 1.0)).sqrt())
    }

    /// The least value that `percent` of the values do not exceed, or `None` unless that is from 0 to 100.
    pub fn percentile(&self, percent: f64) -> Option<i64> {
        if !(0.0..=100.0).contains(&percent) {
            return None;
        }
        let (rank, mut seen) = ((percent * self.count as f64 / 100.0).ceil() as u64, 0);
        let reaches_rank = |&(_, count): &(i64, u64)| {
            seen += count;
            seen >= rank
        };
        if rank >= self.count {
            self.max()
        } else {
            self.sorted()
                .into_iter()
                .find(reaches_rank)
                .map(|(value, _)| value)
        }
    }

    /// The counts between successive powers of two, from the least value to the greatest.
    pub fn histogram(&self) -> Vec<(RangeInclusive<i64>, u64)> {
        let class = |value: i64| {
            value.signum() * i64::from(u64::BITS - value.unsigned_abs().leading_zeros())
        };
        let range = |class: i64| {
            let (low, high) = ((1i128 << class.abs()) / 2, (1i128 << class.abs()) - 1);
            if class < 0 {
                (-high).max(i64::MIN.into()) as i64..=-low as i64
            } else {
                low as i64..=high as i64
            }
        };
        let (first, last) = (class(self.min), class(self.max));
        let mut rows: Vec<_> = (first..=last)
            .filter(|_| self.count > 0)
            .map(|class| (range(class), 0))
            .collect();
        self.sorted()
            .into_iter()
            .for_each(|(value, count)| rows[(class(value) - first) as usize].1 += count);
        rows
    }
}

impl FromIterator<i64> for Distribution {
    fn from_iter<I: IntoIterator<Item = i64>>(values: I) -> Distribution {
        let mut distribution = Distribution::new();
        values.into_iter().for_each(|value| distribution.add(value));
        distribution
    }
}
