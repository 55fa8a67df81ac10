//! Which events a scan wants, decided per CPU before the merge.

use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::format::Format;
use crate::model::{Event, StackKind, Trace};

/// A test on events, such as a compiled filter.
pub(crate) trait Predicate: Send + Sync {
    /// The answer for all events of `format`, or `None` if it depends on the event.
    fn decides(&self, format: &Format) -> Option<bool>;

    fn matches(&self, event: &Event<'_>) -> bool;
}

/// What the caller asked for.
#[derive(Clone)]
pub(super) struct Criteria {
    /// Sorted keys.
    pub(super) formats: Option<Vec<u64>>,
    /// Sorted.
    pub(super) pids: Option<Vec<i32>>,
    pub(super) times: RangeInclusive<u64>,
    pub(super) included: Vec<Arc<dyn Predicate>>,
    pub(super) excluded: Vec<Arc<dyn Predicate>>,
    pub(super) attaches_stacks: bool,
}

impl Criteria {
    pub(super) fn everything() -> Self {
        let (included, excluded) = (Vec::new(), Vec::new());
        Criteria {
            formats: None,
            pids: None,
            times: 0..=u64::MAX,
            included,
            excluded,
            attaches_stacks: false,
        }
    }

    pub(super) fn limits_time(&self) -> bool {
        self.times != (0..=u64::MAX)
    }

    /// Whether a stack record shares the fate of the event before it.
    pub(super) fn stacks_follow(&self) -> bool {
        self.attaches_stacks || !self.included.is_empty() || !self.excluded.is_empty()
    }

    pub(super) fn is_everything(&self) -> bool {
        self.formats.is_none()
            && self.pids.is_none()
            && !self.limits_time()
            && !self.stacks_follow()
    }

    /// The test on its own, for events that come from no lane.
    pub(super) fn accepts(&self, event: &Event<'_>) -> bool {
        self.formats
            .as_ref()
            .is_none_or(|keys| keys.binary_search(&event.format().key).is_ok())
            && self.has_time_and_pid(event)
            && self.passes_predicates(event)
    }

    #[inline]
    fn has_time_and_pid(&self, event: &Event<'_>) -> bool {
        self.times.contains(&event.timestamp)
            && self
                .pids
                .as_ref()
                .is_none_or(|pids| pids.binary_search(&event.pid()).is_ok())
    }

    fn passes_predicates(&self, event: &Event<'_>) -> bool {
        self.included
            .iter()
            .all(|predicate| predicate.matches(event))
            && !self
                .excluded
                .iter()
                .any(|predicate| predicate.matches(event))
    }

    #[cfg(feature = "export")]
    pub(super) fn may_select(&self, format: &Format) -> bool {
        self.rule(format).verdict != Some(false)
    }

    /// Whether these are stack records that are yielded after a selected event.
    #[cfg(feature = "export")]
    pub(super) fn lets_follow(&self, format: &Format) -> bool {
        StackKind::of(format).is_some()
            && (self.may_select(format) || self.rule(format).stack.is_some())
    }

    fn rule(&self, format: &Format) -> Rule {
        // One answer of `decisive` settles it, whatever the others depend on.
        let combined = |predicates: &[Arc<dyn Predicate>], decisive: bool| {
            let answers = || predicates.iter().map(|predicate| predicate.decides(format));
            if answers().any(|answer| answer == Some(decisive)) {
                Some(decisive)
            } else {
                answers()
                    .all(|answer| answer.is_some())
                    .then_some(!decisive)
            }
        };
        let is_listed = self
            .formats
            .as_ref()
            .is_none_or(|keys| keys.binary_search(&format.key).is_ok());
        let (included, excluded) = (
            combined(&self.included, false),
            combined(&self.excluded, true),
        );
        let verdict = match (included, excluded) {
            _ if !is_listed => Some(false),
            (Some(false), _) | (_, Some(true)) => Some(false),
            (Some(true), Some(false)) => Some(true),
            _ => None,
        };
        let is_candidate = is_listed || self.attaches_stacks;
        let stack = StackKind::of(format)
            .filter(|_| self.stacks_follow() && is_candidate && excluded != Some(true));
        Rule { verdict, stack }
    }
}

#[derive(Clone, Copy)]
struct Rule {
    /// `None` if the predicates must see the event.
    verdict: Option<bool>,
    stack: Option<StackKind>,
}

/// A rule as bits, for a first pass that has no branch.
pub(super) mod class {
    pub(crate) const CANDIDATE: u8 = 1;
    pub(crate) const STACK: u8 = 2;
    /// Its format alone does not decide.
    pub(crate) const UNDECIDED: u8 = 4;
}

/// What became of a CPU's last event that was not a stack record.
#[derive(Clone, Copy, Default)]
pub(super) struct Previous {
    pid: i32,
    was_kept: bool,
    /// Whether a kernel and a user stack may still follow.
    awaits: [bool; 2],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Dropped,
    Kept,
    Attached,
}

/// The criteria, compiled for one trace.
pub(super) struct Selection {
    criteria: Criteria,
    /// By format id, and last for any other id.
    rules: Vec<Rule>,
    classes: Vec<u8>,
}

impl Selection {
    /// `None` if everything is wanted as it is.
    pub(super) fn new(criteria: &Criteria, trace: &Trace) -> Option<Selection> {
        if criteria.is_everything() {
            return None;
        }
        let looks_at_events = criteria.pids.is_some() || criteria.limits_time();
        let catalog = &trace.file.catalog;
        let rules: Vec<_> = (0..=catalog.id_count() as u32)
            .map(|id| criteria.rule(catalog.by_id(id)))
            .collect();
        let class = |rule: &Rule| match rule.verdict {
            _ if rule.stack.is_some() => class::CANDIDATE | class::STACK | class::UNDECIDED,
            Some(false) => 0,
            Some(true) if !looks_at_events => class::CANDIDATE,
            _ => class::CANDIDATE | class::UNDECIDED,
        };
        Some(Selection {
            criteria: criteria.clone(),
            classes: rules.iter().map(class).collect(),
            rules,
        })
    }

    #[inline(always)]
    pub(super) fn class(&self, format_id: u32) -> u8 {
        self.classes[(format_id as usize).min(self.classes.len() - 1)]
    }

    pub(super) fn covers(&self, time: u64) -> bool {
        self.criteria.times.contains(&time)
    }

    #[inline(always)]
    pub(super) fn judge(&self, event: &Event<'_>, previous: &mut Previous) -> Fate {
        let criteria = &self.criteria;
        let rule = self.rules[(event.format_id() as usize).min(self.rules.len() - 1)];
        let pid = event.pid();
        let is_wanted = || {
            rule.verdict != Some(false)
                && criteria.has_time_and_pid(event)
                && (rule.verdict.is_some() || criteria.passes_predicates(event))
        };
        let is_kept = match rule.stack {
            Some(kind)
                if previous.pid == pid && std::mem::take(&mut previous.awaits[kind as usize]) =>
            {
                match previous.was_kept {
                    true if criteria.attaches_stacks => return Fate::Attached,
                    true => self.covers(event.timestamp),
                    false => {
                        !criteria.attaches_stacks && !criteria.included.is_empty() && is_wanted()
                    }
                }
            }
            Some(_) => {
                previous.awaits = [false; 2];
                is_wanted()
            }
            None => {
                *previous = Previous {
                    pid,
                    was_kept: is_wanted(),
                    awaits: [true; 2],
                };
                previous.was_kept
            }
        };
        if is_kept { Fate::Kept } else { Fate::Dropped }
    }
}
