//! Scans whose events are computed from those of another scan.

use std::collections::HashSet;

use super::pending::PendingGaps;
use crate::base::error::Result;
use crate::batch::{Criteria, Stream};
use crate::event::Event;
use crate::format::Format;
use crate::loss::Loss;

/// One of the scans that another was split into. Both numbers are unique in the process.
#[derive(Clone, Copy)]
pub(crate) struct Part {
    pub(crate) whole: u64,
    pub(crate) number: u64,
}

/// A recipe for such events.
pub(crate) trait Derivation: Sync {
    /// `part` says which part of a split scan the source is, if it is one.
    fn start(&self, part: Option<Part>) -> Box<dyn Deriver + '_>;

    fn format(&self) -> &Format;
}

/// One run of a recipe.
pub(crate) trait Deriver: Send {
    /// Sees the next source event, and returns the payload of the event that it gives, if any.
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

pub(super) struct Derived<'t, Source> {
    source: Source,
    format: &'t Format,
    /// Dropped at the source's end, when it reports its counts.
    deriver: Option<Box<dyn Deriver + 't>>,
    keeps_sources: bool,
    /// What is wanted of the results.
    criteria: Criteria,
    /// The addresses of the streams that results are wanted from, if not from all.
    streams: Option<HashSet<usize>>,
    /// The last derived event. It is kept for its buffers once it has been yielded.
    made: Option<Event<'t>>,
    /// Whether `made` is yet to be yielded, after its source.
    is_made_next: bool,
    /// Whether `made` is what was yielded last.
    is_made_lent: bool,
}

fn address(stream: &Stream) -> usize {
    std::ptr::from_ref(stream).addr()
}

impl<'t, Source: Lender<'t>> Derived<'t, Source> {
    pub(super) fn new(
        source: Source,
        recipe: &'t dyn Derivation,
        part: Option<Part>,
        keeps_sources: bool,
        criteria: Criteria,
        streams: Option<Vec<&Stream>>,
    ) -> Self {
        Derived {
            source,
            format: recipe.format(),
            deriver: Some(recipe.start(part)),
            keeps_sources,
            criteria,
            streams: streams.map(|streams| streams.into_iter().map(address).collect()),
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
            if self.keeps_sources && self.wants(&source) {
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
        let has_stream = |streams: &HashSet<usize>| streams.contains(&address(event.stream()));
        self.streams.as_ref().is_none_or(has_stream)
            && (self.criteria.is_everything() || self.criteria.accepts(&event.view()))
    }
}
