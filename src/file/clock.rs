//! Trace clocks, and the corrections that turn raw times into reported ones.

use std::fmt;

use crate::base::error::{Error, Result};
use crate::base::strings::parse_digits;

/// The clock that stamped a buffer's events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Clock {
    name: String,
    nanoseconds: bool,
}

impl Clock {
    pub(crate) fn new(name: &str, converted_to_nanoseconds: bool) -> Clock {
        let known = matches!(
            name,
            "local" | "global" | "perf" | "mono" | "mono_raw" | "boot" | "tai" | "tsc2nsec"
        );
        Clock {
            name: name.to_owned(),
            nanoseconds: known || converted_to_nanoseconds,
        }
    }

    /// The clock of a trace that names none.
    pub(crate) fn fallback() -> &'static Clock {
        static LOCAL: std::sync::LazyLock<Clock> =
            std::sync::LazyLock::new(|| Clock::new("local", false));
        &LOCAL
    }

    /// The kernel's name for it, such as `local` or `x86-tsc`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether timestamps are nanoseconds, after correction. Otherwise they are cycles, ticks or a plain count.
    #[inline]
    pub fn is_nanoseconds(&self) -> bool {
        self.nanoseconds
    }

    /// A timestamp as a report prints it: seconds with nine decimals, or the bare count.
    pub fn format_time(&self, timestamp: u64) -> String {
        match self.nanoseconds {
            true => format!(
                "{}.{:09}",
                timestamp / 1_000_000_000,
                timestamp % 1_000_000_000
            ),
            false => timestamp.to_string(),
        }
    }

    /// Parses a time in the unit that a report prints, exactly: `70.001` is 70,001,000,000 on a nanosecond clock.
    pub fn parse_time(&self, text: &str) -> Result<u64> {
        let (time, unit) = match self.nanoseconds {
            true => (
                parse_seconds(text.as_bytes()),
                "seconds, with up to nine decimals",
            ),
            false => (parse_digits(text.as_bytes(), 10), "a whole number"),
        };
        time.ok_or_else(|| {
            Error::invalid(format!(
                "`{text}` is not a time; the clock `{}` takes {unit}",
                self.name
            ))
        })
    }
}

impl fmt::Display for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}

#[inline]
pub(crate) fn parse_seconds(text: &[u8]) -> Option<u64> {
    let (whole, fraction) = crate::base::strings::split_once(text, b".").unwrap_or((text, b"0"));
    let scale = 10u64.pow(9u32.checked_sub(fraction.len().try_into().ok()?)?);
    parse_digits(whole, 10)?
        .checked_mul(1_000_000_000)?
        .checked_add(parse_digits(fraction, 10)? * scale)
}

/// One measurement of a guest's clock against its host's.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) time: u64,
    pub(super) offset: i64,
    pub(super) scaling: u64,
    pub(super) fraction_bits: u64,
}

/// The corrections for one stream, in the order in which they apply.
#[derive(Clone, Debug, Default)]
pub(crate) struct Correction {
    /// Sorted, with distinct times.
    pub(super) samples: Vec<Sample>,
    pub(super) interpolate: bool,
    /// A multiplier and a shift.
    pub(super) cycles_to_nanoseconds: Option<(u32, u32)>,
    pub(super) offset: i64,
}

impl Correction {
    #[inline]
    pub(crate) fn is_identity(&self) -> bool {
        self.samples.is_empty() && self.cycles_to_nanoseconds.is_none() && self.offset == 0
    }

    #[inline]
    pub(crate) fn apply(&self, raw: u64) -> u64 {
        self.tracking_overflow(raw).0
    }

    /// Steps wrap as trace-cmd's do; the flag tells whether one did.
    #[inline]
    fn tracking_overflow(&self, raw: u64) -> (u64, bool) {
        let mut wrapped = false;
        let mut noting = |(value, overflow): (u64, bool)| {
            wrapped |= overflow;
            value
        };
        let mut time = match self.samples[..] {
            [] => raw,
            [only] => noting(raw.overflowing_add_signed(only.offset)),
            _ => {
                let at = self
                    .samples
                    .partition_point(|sample| sample.time <= raw)
                    .clamp(1, self.samples.len() - 1);
                let (a, b) = (self.samples[at - 1], self.samples[at]);
                let mut offset = a.offset;
                if self.interpolate {
                    let (span, elapsed) = (
                        b.time.wrapping_sub(a.time) as i64,
                        raw.wrapping_sub(a.time) as i64,
                    );
                    let exact = i128::from(elapsed) * i128::from(b.offset.wrapping_sub(a.offset))
                        + i128::from(span / 2);
                    let drift = noting((exact as u64, i64::try_from(exact).is_err())) as i64;
                    offset = offset.wrapping_add(drift.wrapping_div(span));
                }
                let scaled = noting(raw.overflowing_mul(a.scaling))
                    .unbounded_shr(a.fraction_bits.min(64) as u32);
                noting(scaled.overflowing_add_signed(offset))
            }
        };
        if let Some((multiplier, shift)) = self.cycles_to_nanoseconds {
            let wide = (u128::from(time) * u128::from(multiplier)).unbounded_shr(shift);
            time = noting((wide as u64, wide > u64::MAX.into()));
        }
        let time = noting(time.overflowing_add_signed(self.offset));
        (time, wrapped)
    }

    /// Bounds on the corrected time of any raw time in `first..=last`, or `None` if the arithmetic wraps there.
    ///
    /// The correction is linear between samples, so its extremes lie at the ends or on either side of a sample.
    pub(crate) fn bounds(&self, first: u64, last: u64) -> Option<(u64, u64)> {
        let inner = self
            .samples
            .iter()
            .filter(|sample| sample.time > first && sample.time <= last);
        let mut corners = inner
            .flat_map(|sample| [sample.time - 1, sample.time])
            .chain([first, last]);
        let (least, most) = corners.try_fold((u64::MAX, 0), |(least, most), raw| {
            match self.tracking_overflow(raw) {
                (time, false) => Some((least.min(time), most.max(time))),
                (_, true) => None,
            }
        })?;
        // Rounding can take a shifted time up to two counts off the line.
        let count = self
            .cycles_to_nanoseconds
            .map_or(0, |(multiplier, shift)| multiplier.unbounded_shr(shift));
        let slack = if self.samples.len() > 1 {
            2 * (u64::from(count) + 1)
        } else {
            0
        };
        Some((least.saturating_sub(slack), most.saturating_add(slack)))
    }
}
