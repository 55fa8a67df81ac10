//! A selection as the analyses apply it that pair events. They have to see every event, so they select
//! what they have paired, by its first event.

use super::timeline::Timeline;
use crate::{Event, EventFlags, Filter, Scan};

#[derive(Clone)]
pub(super) struct Scope<'t> {
    /// It has the scan, and the selected tasks, CPUs and times.
    pub(super) timeline: Timeline<'t>,
    /// An event must pass all of these, and none of the excluded.
    pub(super) included: Vec<Filter>,
    pub(super) excluded: Vec<Filter>,
    pub(super) unwanted_flags: EventFlags,
    /// Whether nothing but tasks is selected by, which spares all tests of an event.
    pub(super) takes_all_events: bool,
}

impl<'t> Scope<'t> {
    /// All events of the selected buffers.
    pub(super) fn scan(&self) -> Scan<'t> {
        let mut filters = self.included.iter().chain(&self.excluded);
        match filters.any(Filter::needs_task_names) {
            true => self.timeline.source().clone().learn_task_names(),
            false => self.timeline.source().clone(),
        }
    }

    pub(super) fn has_filters(&self) -> bool {
        !self.included.is_empty() || !self.excluded.is_empty()
    }

    /// Whether all is selected but the task, which need not be the event's.
    #[inline(always)]
    pub(super) fn selects_event(&self, event: &Event<'_>) -> bool {
        self.takes_all_events || self.passes(event)
    }

    fn passes(&self, event: &Event<'_>) -> bool {
        self.timeline.times().contains(&event.timestamp())
            && self.timeline.selects_cpu(event.cpu())
            && (self.unwanted_flags.is_empty() || !event.flags().intersects(self.unwanted_flags))
            && self.included.iter().all(|filter| filter.matches(event))
            && !self.excluded.iter().any(|filter| filter.matches(event))
    }
}
