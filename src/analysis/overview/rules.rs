//! The thresholds of findings, in nanoseconds unless they count something else. The manual gives their reasons.

pub(super) const MILLISECOND: u64 = 1_000_000;

pub(super) const LONG_REAL_TIME_WAIT: u64 = MILLISECOND;
pub(super) const LONG_WAIT: u64 = 20 * MILLISECOND;
pub(super) const LONG_STALL: u64 = 10 * MILLISECOND;
/// That of nice 0.
pub(super) const USUAL_PRIORITY: i32 = 120;

pub(super) const LONG_INTERRUPT: u64 = 2 * MILLISECOND;
pub(super) const STORM_WINDOW: u64 = 100 * MILLISECOND;
pub(super) const STORM_TIME: u64 = STORM_WINDOW / 4;

pub(super) const LONG_BUSY_TIME: u64 = 100 * MILLISECOND;

pub(super) const FEWEST_SPANS: u64 = 5;
pub(super) const SLOW_SPAN_FACTOR: u64 = 2;
pub(super) const LEAST_SPAN_EXCESS: u64 = MILLISECOND;

pub(super) const SLOW_REQUEST: u64 = 50 * MILLISECOND;
pub(super) const SLOW_MEAN_REQUEST: u64 = 2 * MILLISECOND;
/// A device's requests, or the waits for a lock, add up to at least one part in so many of the recording.
pub(super) const DEVICE_PARTS: u64 = 10;
pub(super) const LOCK_PARTS: u64 = 100;
pub(super) const LEAST_LOCK_TIME: u64 = MILLISECOND;
pub(super) const FEWEST_LOCK_WAITS: u64 = 3;

pub(super) const MUCH_MEMORY: u64 = 256 << 10;
/// A byte that is held ranks as so many nanoseconds that are lost: a mebibyte as about 100 ms.
pub(super) const TIME_PER_BYTE: u64 = 100;

/// What the time lost is multiplied by in the ranking. It is 1 for all else.
pub(super) const INVERSION_WEIGHT: u64 = 16;
pub(super) const REAL_TIME_WEIGHT: u64 = 4;
pub(super) const SPAN_WEIGHT: u64 = 8;
pub(super) const LOCK_WEIGHT: u64 = 2;
