//! Scans whose events are computed from those of another scan.

use std::collections::HashSet;

use super::events::Events;
use super::selection::Criteria;
use crate::base::error::Result;
use crate::file::Stream;
use crate::model::{Event, Loss};

/// A recipe for such events.
pub(crate) trait Derivation: Sync {
    fn start(&self) -> Box<dyn Deriver<'_> + '_>;

    fn format(&self) -> &crate::format::Format;
}

/// One run of a recipe.
pub(crate) trait Deriver<'t>: Send {
    /// Sees the next source event. If that gives an event, it overwrites `made` and returns true.
    fn derive(&mut self, source: &Event<'t>, made: &mut Event<'t>) -> bool;
}

pub(super) struct Derived<'t> {
    pub(super) source: Events<'t>,
    pub(super) deriver: Box<dyn Deriver<'t> + 't>,
    pub(super) keeps_sources: bool,
    /// What is wanted of the results. The streams are given by address.
    pub(super) criteria: Criteria,
    pub(super) streams: Option<HashSet<usize>>,
    /// Those that no event that was yielded has carried yet.
    pub(super) losses: Vec<Loss<'t>>,
}

impl<'t> Derived<'t> {
    /// Puts the next event or two in `ready`, and returns how many: 0 at the end.
    pub(super) fn fill(&mut self, ready: &mut Box<[Event<'t>]>) -> Result<usize> {
        let has_stream =
            |stream: &Stream| self.streams.as_ref().is_none_or(|all| all.contains(&std::ptr::from_ref(stream).addr()));
        let is_wanted = |event: &Event<'_>| has_stream(event.stream) && self.criteria.accepts(event);
        while let Some(source) = self.source.next_ref()? {
            if ready.is_empty() {
                *ready = Box::new([source.clone(), source.clone()]);
            }
            self.losses.extend_from_slice(source.losses());
            let mut count = 0;
            if self.keeps_sources && is_wanted(source) {
                ready[0].overwrite_with(source);
                count += 1;
            }
            count += usize::from(self.deriver.derive(source, &mut ready[count]) && is_wanted(&ready[count]));
            if count > 0 {
                if !self.losses.is_empty() {
                    ready[0].extras.get_or_insert_default().losses = std::mem::take(&mut self.losses);
                }
                return Ok(count);
            }
        }
        self.losses.extend(self.source.take_trailing_losses());
        Ok(0)
    }
}
