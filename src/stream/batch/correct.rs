//! The step that turns raw times into reported ones.

use super::columns::Rows;

/// One measurement of a guest's clock against its host's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub(crate) time: u64,
    pub(crate) offset: i64,
    pub(crate) scaling: u64,
    pub(crate) fraction_bits: u64,
}

/// The corrections for one stream, in the order in which they apply.
#[derive(Clone, Debug, Default)]
pub(crate) struct Correction {
    /// Sorted, with distinct times.
    pub(crate) samples: Vec<Sample>,
    pub(crate) interpolate: bool,
    /// A multiplier and a shift.
    pub(crate) cycles_to_nanoseconds: Option<(u32, u32)>,
    /// Takes the place of that, if the caller has given the clock's frequency.
    pub(crate) nanoseconds_per_count: Option<f64>,
    pub(crate) offset: i64,
}

/// A time on its way through the corrections. As in trace-cmd, it wraps at 64 bits.
#[derive(Clone, Copy)]
struct Corrected {
    time: u64,
    has_wrapped: bool,
}

impl Corrected {
    fn plus(self, offset: i64) -> Corrected {
        let (time, wraps) = self.time.overflowing_add_signed(offset);
        Corrected {
            time,
            has_wrapped: self.has_wrapped || wraps,
        }
    }

    /// The product has 128 bits, so only a result that is too large wraps.
    fn scaled(self, multiplier: u64, shift: u64) -> Corrected {
        let product = u128::from(self.time) * u128::from(multiplier);
        let wide = product.unbounded_shr(shift.min(128) as u32);
        Corrected {
            time: wide as u64,
            has_wrapped: self.has_wrapped || wide > u64::MAX.into(),
        }
    }
}

impl Correction {
    pub(super) fn is_identity(&self) -> bool {
        self.only_moves() && self.offset == 0
    }

    fn only_moves(&self) -> bool {
        self.samples.is_empty()
            && self.cycles_to_nanoseconds.is_none()
            && self.nanoseconds_per_count.is_none()
    }

    pub(super) fn correct(&self, rows: &mut Rows) {
        if self.is_identity() {
            return;
        }
        rows.is_ordered = false;
        rows.raw_times
            .extend(rows.records.iter().map(|record| record.time));
        for record in &mut rows.records {
            record.time = self.apply(record.time);
        }
        for key in &mut rows.sort_keys {
            *key = self.apply(*key);
        }
    }

    #[inline]
    pub(crate) fn apply(&self, raw: u64) -> u64 {
        if self.only_moves() {
            raw.wrapping_add_signed(self.offset)
        } else {
            self.corrected(raw).time
        }
    }

    #[inline]
    fn corrected(&self, raw: u64) -> Corrected {
        let mut time = self.on_host_clock(raw);
        if let Some(scale) = self.nanoseconds_per_count {
            time.time = (time.time as f64 * scale) as u64;
        } else if let Some((multiplier, shift)) = self.cycles_to_nanoseconds {
            time = time.scaled(multiplier.into(), shift.into());
        }
        time.plus(self.offset)
    }

    #[inline]
    fn on_host_clock(&self, raw: u64) -> Corrected {
        let mut time = Corrected {
            time: raw,
            has_wrapped: false,
        };
        let after = match &self.samples[..] {
            [] => return time,
            [only] => return time.plus(only.offset),
            all => all
                .partition_point(|sample| sample.time <= raw)
                .clamp(1, all.len() - 1),
        };
        let (earlier, later) = (self.samples[after - 1], self.samples[after]);
        let mut offset = earlier.offset;
        if self.interpolate {
            let span = later.time.wrapping_sub(earlier.time) as i64;
            let elapsed = raw.wrapping_sub(earlier.time) as i64;
            let change = later.offset.wrapping_sub(earlier.offset);
            let product = i128::from(elapsed) * i128::from(change) + i128::from(span / 2);
            time.has_wrapped = i64::try_from(product).is_err();
            offset = offset.wrapping_add((product as i64).wrapping_div(span));
        }
        time.scaled(earlier.scaling, earlier.fraction_bits)
            .plus(offset)
    }

    /// The least and the greatest corrected time of any raw time in `first..=last`, or `None` if the
    /// arithmetic wraps there.
    pub(super) fn bounds(&self, first: u64, last: u64) -> Option<(u64, u64)> {
        // The correction is linear between samples, so its extremes lie at the ends or on either
        // side of a sample.
        let inner = self
            .samples
            .iter()
            .filter(|sample| sample.time > first && sample.time <= last);
        let corners = inner
            .flat_map(|sample| [sample.time - 1, sample.time])
            .chain([first, last]);
        let mut least = u64::MAX;
        let mut greatest = 0;
        for raw in corners {
            let corrected = self.corrected(raw);
            if corrected.has_wrapped {
                return None;
            }
            least = least.min(corrected.time);
            greatest = greatest.max(corrected.time);
        }
        // Rounding can take a shifted time up to two counts off the line.
        let mut slack = 0;
        if self.samples.len() > 1 {
            let (multiplier, shift) = self.cycles_to_nanoseconds.unwrap_or((0, 0));
            let count = self
                .nanoseconds_per_count
                .map_or(multiplier.unbounded_shr(shift), |scale| scale as u32);
            slack = 2 * (u64::from(count) + 1);
        }
        Some((least.saturating_sub(slack), greatest.saturating_add(slack)))
    }
}
