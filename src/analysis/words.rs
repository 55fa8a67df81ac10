//! Numbers as a sentence has them.

use crate::Clock;

/// Two or three digits and a unit.
fn in_units(number: u64, step: f64, units: &[&str]) -> String {
    let mut value = number as f64;
    let mut position = 0;
    while value >= 999.5 && position + 1 < units.len() {
        value /= step;
        position += 1;
    }
    let decimals = usize::from(position > 0 && value < 9.95);
    format!("{value:.decimals$} {}", units[position])
}

pub(super) fn duration(time: u64, clock: &Clock) -> String {
    match clock.is_nanoseconds() {
        true => in_units(time, 1000.0, &["ns", "µs", "ms", "s"]),
        false => format!("{time} counts"),
    }
}

pub(super) fn bytes(count: u64) -> String {
    in_units(count, 1024.0, &["bytes", "KiB", "MiB", "GiB"])
}

/// Such as `1 CPU` and `2 CPUs`.
pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
