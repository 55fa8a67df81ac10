//! Scans whose events are computed from those of another scan.

use std::collections::HashSet;

use super::events::Events;
use super::selection::Criteria;
use crate::base::error::{Error, Result};
use crate::file::Stream;
use crate::model::{Event, Loss};

const READY: usize = 32;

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
    /// Dropped at the source's end, when it reports its counts.
    pub(super) deriver: Option<Box<dyn Deriver<'t> + 't>>,
    pub(super) keeps_sources: bool,
    /// What is wanted of the results. The streams are given by address.
    pub(super) criteria: Criteria,
    pub(super) streams: Option<HashSet<usize>>,
    /// Those that no event that was yielded has carried yet.
    pub(super) losses: Vec<Loss<'t>>,
    /// One that follows the events that are ready.
    pub(super) error: Option<Error>,
}

impl<'t> Derived<'t> {
    /// Puts the next events in `ready`, and returns how many: 0 at the end.
    pub(super) fn fill(&mut self, ready: &mut Box<[Event<'t>]>) -> Result<usize> {
        self.error.take().map_or(Ok(()), Err)?;
        let wants_all = self.streams.is_none() && self.criteria.is_everything();
        let has_stream = |stream: &Stream| {
            self.streams
                .as_ref()
                .is_none_or(|all| all.contains(&std::ptr::from_ref(stream).addr()))
        };
        let is_wanted = |event: &Event<'_>| {
            wants_all || has_stream(event.stream) && self.criteria.accepts(event)
        };
        let mut count = 0;
        while count + 2 <= READY
            && let Some(deriver) = &mut self.deriver
        {
            let source = match self.source.next_ref() {
                Ok(Some(source)) => source,
                Ok(None) => {
                    self.losses.extend(self.source.take_trailing_losses());
                    self.deriver = None;
                    break;
                }
                Err(error) if count == 0 => return Err(error),
                Err(error) => {
                    self.error = Some(error);
                    break;
                }
            };
            if ready.is_empty() {
                *ready = vec![source.clone(); READY].into();
            }
            if source.extras.is_some() {
                self.losses.extend_from_slice(source.losses());
            }
            let first = count;
            if self.keeps_sources && is_wanted(source) {
                ready[count].overwrite_with(source);
                count += 1;
            }
            count +=
                usize::from(deriver.derive(source, &mut ready[count]) && is_wanted(&ready[count]));
            if !self.losses.is_empty() && count > first {
                ready[first].extras.get_or_insert_default().losses =
                    std::mem::take(&mut self.losses);
            }
        }
        Ok(count)
    }
}
