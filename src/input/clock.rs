//! Trace clocks.

use std::fmt;

use crate::base::error::{Error, Result};
use crate::base::strings::{parse_digits, split_once};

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

    /// A clock whose times are shown as bare counts, whatever it counts.
    pub(crate) fn counting(name: &str) -> Clock {
        Clock {
            name: name.to_owned(),
            nanoseconds: false,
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

    /// Whether timestamps are nanoseconds, after correction. Otherwise they are cycles, ticks or a
    /// simple count.
    #[inline]
    pub fn is_nanoseconds(&self) -> bool {
        self.nanoseconds
    }

    /// A timestamp as a report prints it: seconds with nine decimals, or the bare count.
    pub fn format_time(&self, timestamp: u64) -> String {
        if !self.nanoseconds {
            return timestamp.to_string();
        }
        let seconds = timestamp / 1_000_000_000;
        let fraction = timestamp % 1_000_000_000;
        format!("{seconds}.{fraction:09}")
    }

    /// Parses a time in the unit that a report prints, exactly: `70.001` is 70,001,000,000 on a
    /// nanosecond clock. There it may also have a unit, as `5ms` has: `s`, `ms`, `us`, `µs` or `ns`.
    pub fn parse_time(&self, text: &str) -> Result<u64> {
        let bytes = text.as_bytes();
        let (time, unit) = if self.nanoseconds {
            (
                parse_with_unit(text),
                "seconds with up to nine decimals, or a unit as in `5ms`",
            )
        } else {
            (parse_digits(bytes, 10), "a whole number")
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

/// Converts to nanoseconds. Without a unit the text is in seconds.
fn parse_with_unit(text: &str) -> Option<u64> {
    const DECIMALS: [(&str, usize); 5] = [("ns", 0), ("us", 3), ("µs", 3), ("ms", 6), ("s", 9)];
    let without = |&(unit, decimals)| Some((text.strip_suffix(unit)?, decimals));
    let (number, decimals) = DECIMALS.iter().find_map(without).unwrap_or((text, 9));
    parse_scaled(number.as_bytes(), decimals)
}

/// A number with up to so many decimals, in units of its last.
fn parse_scaled(text: &[u8], decimals: usize) -> Option<u64> {
    let unit = 10u64.pow(decimals as u32);
    let Some((whole, fraction)) = split_once(text, b".") else {
        return parse_digits(text, 10)?.checked_mul(unit);
    };
    let scale = 10u64.pow(decimals.checked_sub(fraction.len())? as u32);
    parse_digits(whole, 10)?
        .checked_mul(unit)?
        .checked_add(parse_digits(fraction, 10)? * scale)
}
