//! Small values that stand for a format or a field.

use std::sync::atomic::{AtomicU64, Ordering};

const POSITION_BITS: u32 = 16;

/// Stands for one [`Format`](crate::Format) of one open trace. No other format in the process has
/// it, unlike the kernel's [number](crate::Format::id).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FormatId(u64);

/// Stands for one [`Field`](crate::Field) of one format. An event's accessors take it as they take
/// a `&Field`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FieldId(u64);

impl FormatId {
    /// Each is greater than all before it.
    pub(super) fn next() -> FormatId {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        FormatId(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl FieldId {
    #[inline]
    pub(super) fn new(format: FormatId, position: u16) -> FieldId {
        FieldId(format.0 << POSITION_BITS | u64::from(position))
    }

    /// The format that has the field.
    #[inline]
    pub fn format(self) -> FormatId {
        FormatId(self.0 >> POSITION_BITS)
    }

    #[inline]
    pub(super) fn position(self) -> usize {
        usize::from(self.0 as u16)
    }
}
