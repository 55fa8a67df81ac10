//! The caller's changes to a trace's times.

use super::clock::Clock;
use super::contents::Contents;
use crate::base::error::{Error, Result};
use crate::stream::batch::Correction;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Retiming {
    pub(crate) is_raw: bool,
    pub(crate) ignores_date: bool,
    /// Counts of the clock per second.
    pub(crate) frequency: Option<u64>,
    /// In counts of the clock.
    pub(crate) offset: i64,
}

impl Retiming {
    pub(crate) fn apply(self, contents: &mut Contents) -> Result<()> {
        if self == Retiming::default() {
            return Ok(());
        }
        if self.frequency == Some(0) {
            return Err(Error::invalid("a clock's frequency cannot be 0"));
        }
        let scale = self.frequency.map(|frequency| 1e9 / frequency as f64);
        let mut offset = match scale {
            Some(scale) => (self.offset as f64 * scale) as i64,
            None => self.offset,
        };
        if self.ignores_date {
            offset = offset.wrapping_sub(contents.metadata.date_offset);
        }
        contents.is_retimed = true;
        contents.recording.change_corrections(|correction| {
            if self.is_raw {
                *correction = Correction::default();
            } else {
                correction.nanoseconds_per_count = scale.or(correction.nanoseconds_per_count);
                correction.offset = correction.offset.wrapping_add(offset);
            }
        })?;
        for buffer in &mut contents.buffers {
            if self.is_raw {
                buffer.clock = Clock::counting(buffer.clock.name());
            } else if scale.is_some() {
                buffer.clock = Clock::new(buffer.clock.name(), true);
            }
        }
        Ok(())
    }
}
