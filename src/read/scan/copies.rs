//! Leaves out the copies of an event that several buffers have recorded.
//!
//! The kernel hands an event to each buffer in turn, on the same CPU, and each stamps its own time. So a
//! copy has the same task and fields, and only the events of an interrupt can come between.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};

use super::Scan;
use crate::format::description::FormatId;
use crate::input::Clock;
use crate::read::event::Event;

/// How many events of a format are remembered, so that those of interrupts do not displace the first.
const REMEMBERED: usize = 4;

impl<'t> Scan<'t> {
    /// Yields an event once, however many of a trace's buffers have recorded it. The analyses all do this.
    /// Times of different clocks cannot be compared, so of each format and CPU only the buffers count that
    /// have the clock of the first.
    ///
    /// Where buffers have a CPU in common, the scan is then slower, and one [slice](Self::slices).
    pub fn distinct(mut self) -> Scan<'t> {
        if let Some(derivation) = &mut self.derivation {
            *derivation.source = derivation.source.clone().distinct();
        } else {
            let mut cpus = HashSet::default();
            let mut streams = self.streams.iter();
            self.drops_copies =
                !streams.all(|chosen| cpus.insert((chosen.trace, chosen.stream.cpu)));
        }
        self
    }
}

/// By format and CPU.
#[derive(Default)]
pub(super) struct Copies<'t>(HashMap<(FormatId, u32), Recent<'t>>);

struct Recent<'t> {
    clock: &'t Clock,
    /// The newest is last.
    events: VecDeque<Original>,
}

struct Original {
    fingerprint: u64,
    /// The numbers of the buffers that have shown it.
    buffers: Vec<usize>,
}

impl<'t> Copies<'t> {
    pub(super) fn has_seen(&mut self, event: &Event<'t>) -> bool {
        let (clock, buffer) = (event.buffer().clock(), event.stream().buffer);
        let key = (event.format().unique_id(), event.cpu());
        let recent = self.0.entry(key).or_insert_with(|| Recent {
            clock,
            events: VecDeque::new(),
        });
        if recent.clock != clock {
            return true;
        }
        let fingerprint = fingerprint(event);
        let is_original = |seen: &&mut Original| {
            seen.fingerprint == fingerprint && !seen.buffers.contains(&buffer)
        };
        if let Some(original) = recent.events.iter_mut().rfind(is_original) {
            original.buffers.push(buffer);
            return true;
        }
        let mut buffers = match recent.events.len() {
            REMEMBERED => recent
                .events
                .pop_front()
                .map_or(Vec::new(), |oldest| oldest.buffers),
            _ => Vec::new(),
        };
        buffers.clear();
        buffers.push(buffer);
        recent.events.push_back(Original {
            fingerprint,
            buffers,
        });
        false
    }
}

/// The payloads themselves differ in their slack, and in the times that the graph tracer puts there.
fn fingerprint(event: &Event<'_>) -> u64 {
    let mut hasher = FixedState::default().build_hasher();
    event.pid().hash(&mut hasher);
    for field in event.format().fields() {
        if field.is_text() {
            field.try_text(event.payload()).hash(&mut hasher);
        } else if !matches!(field.name(), "calltime" | "rettime") {
            field.try_bytes(event.payload()).hash(&mut hasher);
        }
    }
    hasher.finish()
}
