//! Scans whose events are computed from those of another scan.

use std::collections::HashSet;
use std::sync::Arc;

use super::EventTest;
use super::pending::PendingGaps;
use crate::base::error::Result;
use crate::format::Format;
use crate::read::event::Event;
use crate::read::loss::Loss;
use crate::stream::batch::Criteria;

/// One of the scans that another was [split](crate::Scan::split_by_cpu) into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScanPart {
    pub(super) whole: u64,
    pub(super) number: u64,
}

impl ScanPart {
    /// Whether both come from the same splitting.
    pub fn is_sibling_of(self, other: ScanPart) -> bool {
        self.whole == other.whole
    }
}

/// A recipe for events that are computed from those of a scan; see [`Scan::derive`](crate::Scan::derive).
pub trait Derivation: Sync {
    /// Starts a run. `part` says which part of a split scan the source is, if it is one.
    fn start(&self, part: Option<ScanPart>) -> Box<dyn Deriver + '_>;

    /// The format of the new events.
    fn format(&self) -> &Format;
}

/// One run of a [`Derivation`].
pub trait Deriver: Send + Sync {
    /// Sees the next source event, and returns the payload of the event that it gives, if any.
    /// The new event has the source's time, CPU, task and call chain.
    fn derive(&mut self, source: &Event<'_>) -> Option<&[u8]>;
}

/// An ordered scan that hands its lent event over.
pub(super) trait Lender<'t> {
    /// # Safety
    ///
    /// The event must not be used after the next call, or after the scan is dropped.
    unsafe fn take_next(&mut self) -> Result<Option<Event<'t>>>;

    fn take_trailing_losses(&mut self) -> Vec<Loss<'t>>;
}

/// What is wanted of the results.
pub(super) struct Wanted {
    pub(super) sources: bool,
    pub(super) criteria: Criteria,
    pub(super) tests: Vec<Arc<EventTest>>,
    /// Their serial numbers, unless all are wanted.
    pub(super) streams: Option<HashSet<u32>>,
    pub(super) is_reversed: bool,
}

pub(super) struct Derived<'t, Source> {
    source: Source,
    format: &'t Format,
    /// Dropped at the source's end, when it reports its counts.
    deriver: Option<Box<dyn Deriver + 't>>,
    wanted: Wanted,
    /// For a scan backwards: all its events, once they have been computed. The last is next.
    kept: Vec<Event<'t>>,
    /// The last derived event. It is kept for its buffers once it has been yielded.
    made: Option<Event<'t>>,
    /// Whether `made` is yet to be yielded, after its source.
    is_made_next: bool,
    /// Whether `made` is what was yielded last.
    is_made_lent: bool,
}

impl<'t, Source: Lender<'t>> Derived<'t, Source> {
    pub(super) fn new(
        source: Source,
        recipe: &'t dyn Derivation,
        part: Option<ScanPart>,
        wanted: Wanted,
    ) -> Self {
        Derived {
            source,
            format: recipe.format(),
            deriver: Some(recipe.start(part)),
            wanted,
            kept: Vec::new(),
            made: None,
            is_made_next: false,
            is_made_lent: false,
        }
    }

    /// Replaces `current` with the next event, or with none at the end.
    pub(super) fn advance(
        &mut self,
        current: &mut Option<Event<'t>>,
        gaps: &mut PendingGaps<'t>,
    ) -> Result<()> {
        if !self.wanted.is_reversed {
            return self.advance_forwards(current, gaps);
        }
        while self.deriver.is_some() || self.is_made_next {
            self.advance_forwards(current, gaps)?;
            self.kept.extend(current.clone());
        }
        // Each event tells of the gaps that the one after it told of, and the last of those at the end.
        *current = self.kept.pop();
        if let Some(event) = current {
            let mut earlier = PendingGaps::default();
            earlier.take_from(event);
            event.swap_losses(&mut Vec::new(), &mut Vec::new());
            gaps.had_gap |= !gaps.losses.is_empty();
            gaps.losses_begun = gaps.losses.clone();
            gaps.give_to(event);
            *gaps = earlier;
        }
        Ok(())
    }

    fn advance_forwards(
        &mut self,
        current: &mut Option<Event<'t>>,
        gaps: &mut PendingGaps<'t>,
    ) -> Result<()> {
        let previous = current.take();
        if std::mem::take(&mut self.is_made_lent) {
            self.made = previous;
        }
        while !self.is_made_next {
            let Some(deriver) = &mut self.deriver else {
                return Ok(());
            };
            // SAFETY: the event goes no further than `current`, which is emptied above before the
            // source is asked again, and which is dropped before the source.
            let Some(mut source) = (unsafe { self.source.take_next() })? else {
                gaps.losses.extend(self.source.take_trailing_losses());
                self.deriver = None;
                return Ok(());
            };
            gaps.take_from(&source);
            if let Some(payload) = deriver.derive(&source) {
                let made = self.made.get_or_insert_with(|| source.clone());
                made.derive_from(&source, self.format, payload);
                self.is_made_next = self.made.as_ref().is_some_and(|made| self.wants(made));
            }
            if self.wanted.sources && self.wants(&source) {
                gaps.give_to(&mut source);
                *current = Some(source);
                return Ok(());
            }
        }
        self.is_made_next = false;
        self.is_made_lent = true;
        *current = self.made.take();
        if let Some(made) = current {
            gaps.give_to(made);
        }
        Ok(())
    }

    #[inline]
    fn wants(&self, event: &Event<'_>) -> bool {
        let Wanted {
            criteria,
            tests,
            streams,
            ..
        } = &self.wanted;
        streams
            .as_ref()
            .is_none_or(|streams| streams.contains(&event.stream().serial))
            && (criteria.is_everything() || criteria.accepts(&event.view()))
            && (criteria.positions.is_empty() || criteria.has_position(event.position()))
            && tests.iter().all(|test| test(event))
    }
}
