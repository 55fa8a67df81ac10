//! The step that drops the events which a scan does not want.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::columns::{Batch, Record, Rows};
use super::position::{Position, PositionRange};
use super::stream::Stream;
use crate::base::prefetch::prefetch;
use crate::format::description::FormatId;
use crate::format::description::StackKind;
use crate::format::kernel::Kernel;
use crate::format::{Catalog, Format};

/// What a test may ask about an event.
#[derive(Clone, Copy)]
pub(crate) struct EventView<'a> {
    pub(crate) format: &'a Format,
    pub(crate) payload: &'a [u8],
    pub(crate) time: u64,
    pub(crate) cpu: u32,
    pub(crate) pid: i32,
    /// Empty unless the event has a name of its own for its task.
    pub(crate) own_task_name: &'a [u8],
    pub(crate) kernel: &'a Kernel,
}

/// A test on events, such as a compiled filter.
pub(crate) trait Predicate: Send + Sync {
    /// The answer for all events of `format`, or `None` if it depends on the event.
    fn decides(&self, format: &Format) -> Option<bool>;

    fn matches(&self, event: &EventView<'_>) -> bool;
}

/// What becomes of a stack record that follows a selected event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StackRecords {
    /// It is an event of its own.
    Separate,
    /// It is the call chain of that event, and an event too.
    AttachedAndKept,
    /// It is only the call chain of that event.
    Attached,
}

/// What the caller asked for.
#[derive(Clone)]
pub(crate) struct Criteria {
    /// Their keys, sorted.
    pub(crate) formats: Option<Vec<FormatId>>,
    /// Sorted.
    pub(crate) pids: Option<Vec<i32>>,
    pub(crate) times: RangeInclusive<u64>,
    /// These apply last, so that they change nothing about the events within them.
    pub(crate) positions: Vec<PositionRange>,
    pub(crate) included: Vec<Arc<dyn Predicate>>,
    pub(crate) excluded: Vec<Arc<dyn Predicate>>,
    pub(crate) stack_records: StackRecords,
}

/// What the criteria say about one format.
#[derive(Clone, Copy)]
struct Rule {
    /// `None` if the predicates must see the event.
    verdict: Option<bool>,
    /// Set for a stack record that is selected or dropped with the event before it.
    follows: Option<StackKind>,
}

impl Criteria {
    pub(crate) fn everything() -> Criteria {
        Criteria {
            formats: None,
            pids: None,
            times: 0..=u64::MAX,
            positions: Vec::new(),
            included: Vec::new(),
            excluded: Vec::new(),
            stack_records: StackRecords::Separate,
        }
    }

    pub(crate) fn limits_time(&self) -> bool {
        self.times != (0..=u64::MAX)
    }

    /// The times that selected events can have.
    pub(crate) fn window(&self) -> RangeInclusive<u64> {
        let both = |a: RangeInclusive<u64>, b: RangeInclusive<u64>| {
            *a.start().max(b.start())..=*a.end().min(b.end())
        };
        self.positions
            .iter()
            .map(PositionRange::times)
            .fold(self.times.clone(), both)
    }

    #[inline]
    pub(crate) fn has_position(&self, position: Position) -> bool {
        self.positions.iter().all(|range| range.contains(position))
    }

    pub(crate) fn is_everything(&self) -> bool {
        self.selects_only_by_time() && !self.limits_time()
    }

    fn selects_only_by_time(&self) -> bool {
        self.formats.is_none() && self.pids.is_none() && !self.stacks_follow()
    }

    /// Whether all of some rows are known to be within its times, which spares a test of each.
    fn has_times_of(&self, rows: &Rows) -> bool {
        let records = &rows.records;
        let mut ends = records.first().into_iter().chain(records.last());
        !self.limits_time()
            || rows.is_ordered && ends.all(|record| self.times.contains(&record.time))
    }

    /// The whole test, for an event that comes from no stream.
    pub(crate) fn accepts(&self, event: &EventView<'_>) -> bool {
        self.lists(event.format)
            && self.has_time_and_pid(event.time, event.pid)
            && self.passes_predicates(event)
    }

    /// Whether an event of `format` can be selected for its own sake.
    pub(crate) fn may_select(&self, format: &Format) -> bool {
        self.rule(format).verdict != Some(false)
    }

    /// Whether these are stack records that can be yielded.
    pub(crate) fn may_yield_stack(&self, format: &Format) -> bool {
        format.description.stack_kind().is_some()
            && (self.may_select(format) || self.rule(format).follows.is_some())
    }

    /// Whether a record of `format` can come out as an event, for its own sake or after another.
    pub(super) fn may_yield(&self, format: &Format) -> bool {
        self.may_select(format)
            || self.stack_records != StackRecords::Attached && self.may_yield_stack(format)
    }

    pub(super) fn attaches_stacks(&self) -> bool {
        self.stack_records != StackRecords::Separate
    }

    /// As in trace-cmd, a filter keeps or drops a stack record with the event before it.
    pub(crate) fn stacks_follow(&self) -> bool {
        self.attaches_stacks() || !self.included.is_empty() || !self.excluded.is_empty()
    }

    fn lists(&self, format: &Format) -> bool {
        self.formats
            .as_ref()
            .is_none_or(|keys| keys.binary_search(&format.unique_id()).is_ok())
    }

    #[inline]
    fn has_time_and_pid(&self, time: u64, pid: i32) -> bool {
        self.times.contains(&time)
            && self
                .pids
                .as_ref()
                .is_none_or(|pids| pids.binary_search(&pid).is_ok())
    }

    fn passes_predicates(&self, event: &EventView<'_>) -> bool {
        self.included
            .iter()
            .all(|predicate| predicate.matches(event))
            && !self
                .excluded
                .iter()
                .any(|predicate| predicate.matches(event))
    }

    fn rule(&self, format: &Format) -> Rule {
        let included = || {
            self.included
                .iter()
                .map(|predicate| predicate.decides(format))
        };
        let excluded = || {
            self.excluded
                .iter()
                .map(|predicate| predicate.decides(format))
        };
        let is_listed = self.lists(format);
        let is_excluded = excluded().any(|answer| answer == Some(true));
        let verdict = if !is_listed || is_excluded || included().any(|answer| answer == Some(false))
        {
            Some(false)
        } else if included().chain(excluded()).all(|answer| answer.is_some()) {
            Some(true)
        } else {
            None
        };
        let may_follow =
            self.stacks_follow() && !is_excluded && (is_listed || self.attaches_stacks());
        Rule {
            verdict,
            follows: format.description.stack_kind().filter(|_| may_follow),
        }
    }
}

/// A rule as bits, for passes over a batch that have no branch.
mod class {
    /// Some events of the format are wanted.
    pub(super) const CANDIDATE: u8 = 1;
    /// Not all of them are.
    pub(super) const UNDECIDED: u8 = 2;
    /// What becomes of the row depends on the row before, or changes the one after.
    pub(super) const DEPENDENT: u8 = 4;
}

/// A stream's last event that was not a stack record.
#[derive(Clone, Copy, Default)]
pub(super) struct LastEvent {
    pid: i32,
    was_kept: bool,
    awaits_kernel_stack: bool,
    awaits_user_stack: bool,
}

impl LastEvent {
    /// Whether a stack record that is yet to be read could belong to a selected event.
    pub(super) fn may_get_stack(&self) -> bool {
        self.was_kept && (self.awaits_kernel_stack || self.awaits_user_stack)
    }

    /// An event has at most one stack of each kind, from its own task.
    fn takes_stack(&mut self, kind: StackKind, pid: i32) -> bool {
        let awaits = match kind {
            StackKind::Kernel => &mut self.awaits_kernel_stack,
            StackKind::User => &mut self.awaits_user_stack,
        };
        self.pid == pid && std::mem::take(awaits)
    }
}

/// The criteria, compiled for one trace.
pub(super) struct Selection<'t> {
    criteria: Criteria,
    catalog: &'t Catalog,
    /// By format id, and last for any other id.
    rules: Vec<Rule>,
    classes: Vec<u8>,
    /// By row of the batch at hand.
    kept: Vec<bool>,
}

impl<'t> Selection<'t> {
    /// `None` if everything is wanted as it is.
    pub(super) fn new(criteria: &Criteria, catalog: &'t Catalog) -> Option<Selection<'t>> {
        if criteria.is_everything() {
            return None;
        }
        let class_of = |rule: &Rule| match rule.verdict {
            _ if rule.follows.is_some() => class::DEPENDENT,
            Some(false) => 0,
            Some(true) if criteria.pids.is_none() => class::CANDIDATE,
            _ => class::CANDIDATE | class::UNDECIDED,
        };
        // Most ids may be unused, since those of perf's counters are the highest.
        let count = catalog.id_count();
        let unused = criteria.rule(catalog.by_id(u32::MAX));
        let (mut rules, mut classes) =
            (vec![unused; count + 1], vec![class_of(&unused); count + 1]);
        for id in catalog
            .all()
            .iter()
            .map(|format| format.id() as usize)
            .chain([count])
        {
            rules[id] = criteria.rule(catalog.by_id(id as u32));
            classes[id] = class_of(&rules[id]);
        }
        Some(Selection {
            criteria: criteria.clone(),
            catalog,
            rules,
            classes,
            kept: Vec::new(),
        })
    }

    /// Marks are always kept. Stack records that belong to an event are kept too, and flagged.
    pub(super) fn select(&mut self, batch: &mut Batch<'_>, stream: &Stream, last: &mut LastEvent) {
        let Some(last_row) = batch.len().checked_sub(1) else {
            return;
        };
        let is_in_time = self.criteria.has_times_of(&batch.rows);
        if is_in_time && self.criteria.selects_only_by_time() {
            return;
        }
        let classes = &self.classes[..];
        let class_of =
            |record: &Record| classes[(record.format_id as usize).min(classes.len() - 1)];
        let present = batch
            .rows
            .records
            .iter()
            .fold(0, |present, record| present | class_of(record));
        let mut kept = std::mem::take(&mut self.kept);
        kept.clear();

        if present & class::DEPENDENT != 0 || !batch.gaps.is_empty() {
            kept.extend((0..batch.len()).map(|row| self.judge(batch, row, stream, last)));
            batch.rows.retain(|row, _| kept[row]);
            prefetch_payloads(batch);
        } else {
            // No row depends on another, and only the last one matters to the next batch.
            self.judge(batch, last_row, stream, last);
            batch
                .rows
                .retain(|_, record| class_of(record) & class::CANDIDATE != 0);
            prefetch_payloads(batch);
            if present & class::UNDECIDED != 0 || !is_in_time {
                kept.extend((0..batch.len()).map(|row| self.wants(batch, row, stream)));
                batch.rows.retain(|row, _| kept[row]);
            }
        }
        self.kept = kept;
    }

    #[inline(always)]
    fn rule(&self, record: &Record) -> Rule {
        self.rules[(record.format_id as usize).min(self.rules.len() - 1)]
    }

    /// Whether an event is wanted for its own sake.
    #[inline(always)]
    fn wants(&self, batch: &Batch<'_>, row: usize, stream: &Stream) -> bool {
        let record = &batch.rows.records[row];
        let verdict = self.rule(record).verdict;
        if verdict == Some(false) || !self.criteria.has_time_and_pid(record.time, record.pid) {
            return false;
        }
        verdict == Some(true)
            || self.criteria.passes_predicates(&EventView {
                format: self.catalog.by_id(record.format_id),
                payload: batch.payload(record),
                time: record.time,
                cpu: stream.cpu,
                pid: record.pid,
                own_task_name: batch.task_name(row),
                kernel: &stream.kernel,
            })
    }

    /// Whether to keep a row, given the ones before it.
    #[inline(always)]
    fn judge(
        &self,
        batch: &mut Batch<'_>,
        row: usize,
        stream: &Stream,
        last: &mut LastEvent,
    ) -> bool {
        let record = batch.rows.records[row];
        if !record.is_event() {
            *last = LastEvent::default();
            return true;
        }
        let Some(kind) = self.rule(&record).follows else {
            let was_kept = self.wants(batch, row, stream);
            *last = LastEvent {
                pid: record.pid,
                was_kept,
                awaits_kernel_stack: true,
                awaits_user_stack: true,
            };
            return was_kept;
        };
        if !last.takes_stack(kind, record.pid) {
            *last = LastEvent::default();
            return self.wants(batch, row, stream);
        }
        if self.criteria.attaches_stacks() {
            batch.details_mut(row).is_attached = true;
            last.was_kept
        } else if last.was_kept {
            self.criteria.times.contains(&record.time)
        } else {
            // A filter may ask for the stack records themselves.
            !self.criteria.included.is_empty() && self.wants(batch, row, stream)
        }
    }
}

/// A caller who selects events is about to read them, and another core may have decoded them.
fn prefetch_payloads(batch: &Batch<'_>) {
    let bytes = batch.bytes.as_ptr();
    for record in &batch.rows.records {
        let range = record.payload().range();
        prefetch(bytes.wrapping_add(range.start));
        prefetch(bytes.wrapping_add(range.end));
    }
}
