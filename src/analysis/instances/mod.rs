//! What the analyses share that time single things: a span, a request, a wait, an allocation.
//!
//! ```text
//! events ── an analysis pairs them ── instances ── tally ── a table of groups, or of each instance
//! ```
//!
//! An analysis is a [`Subject`], which names its keys and its totals. Selecting, grouping, series in
//! time, the lists of instances and the limits are here.

mod durations;
mod grouping;
mod rows;
mod tally;
mod tasks;

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;

use super::machines::{Machines, Periods};
use super::scope::Scope;
use super::selection::Selection;
use crate::table::Order;
use crate::{CallChain, Event, Field, Result, Scan, Trace};
pub(super) use durations::{Durations, Summary, Worst};
pub(super) use grouping::{By, Grouping, checked_period, pieces};
pub(super) use rows::Group;
pub(super) use tally::Tally;
pub(super) use tasks::TaskNames;

/// Where and when an instance began.
#[derive(Clone, Default)]
pub(super) struct Start<'t> {
    pub(super) time: u64,
    pub(super) machine: u32,
    pub(super) cpu: u32,
    pub(super) pid: i32,
    /// 0 if the event does not tell.
    pub(super) process: i32,
    /// Whether all is selected but the task, which the tally looks at.
    pub(super) is_selected: bool,
    pub(super) stack: Option<Arc<CallChain<'t>>>,
}

#[derive(Clone)]
pub(super) struct Instance<'t, Detail> {
    pub(super) start: Start<'t>,
    /// `None` unless both of its ends were recorded, with no gap between them.
    pub(super) duration: Option<u64>,
    pub(super) detail: Detail,
}

/// A kind of instance.
pub(super) trait Subject: Sync {
    /// That of its tables.
    const NAME: &'static str;
    /// Its own keys, each with its columns. The first of those is the key's name.
    const KEYS: [&'static [&'static str]; 2];
    const USUAL_KEYS: &'static [&'static str];
    const HAS_STACKS: bool = true;
    /// How the functions start that lie between a caller and the event, without their underscores. If there
    /// are none, it cannot be grouped by `caller`.
    const INNER_FUNCTIONS: &'static [&'static str] = &[];

    /// What is known of one instance, beside its start and its duration.
    type Detail: Clone + Send;
    /// The values of its own keys.
    type Key: Copy + Eq + Hash + Send;
    type Totals: Default + Send;

    /// A key that is not `wanted` must have the same value for all.
    fn key(detail: &Self::Detail, wanted: [bool; 2]) -> Self::Key;

    /// The text in one of the columns of its keys. `trace` is the machine's first.
    fn describe(&self, column: &str, key: &Self::Key, trace: &Trace) -> Option<Vec<u8>>;

    fn add(totals: &mut Self::Totals, instance: &Instance<'_, Self::Detail>);

    fn merge(totals: &mut Self::Totals, other: Self::Totals);

    /// The row with the greatest comes first.
    fn weight(totals: &Self::Totals) -> i128;

    /// Whether an instance has no duration by its nature, and not for lack of events.
    fn is_never_whole(_detail: &Self::Detail) -> bool {
        false
    }
}

/// Which table is wanted.
#[derive(Clone, Copy)]
pub(super) enum View<'v> {
    Groups(&'v Grouping),
    Each(&'v Order),
}

/// What all slices of one run share.
pub(super) struct Plan<'t> {
    pub(super) scope: Scope<'t>,
    pub(super) machines: Machines,
    pub(super) periods: Periods,
    pub(super) keys: Vec<By>,
    /// That of a series.
    pub(super) period: Option<u64>,
    /// It is set if the single instances are wanted.
    order: Option<Order>,
    own_keys: [bool; 2],
    needs_tasks: bool,
    needs_cpus: bool,
    needs_stacks: bool,
    most_rows: usize,
}

impl<'t> Plan<'t> {
    pub(super) fn new<S: Subject>(
        source: &Scan<'t>,
        selection: &Selection,
        view: View<'_>,
    ) -> Result<Plan<'t>> {
        Plan::in_scope::<S>(selection.scope(source)?, view)
    }

    pub(super) fn in_scope<S: Subject>(scope: Scope<'t>, view: View<'_>) -> Result<Plan<'t>> {
        let mut offered = vec![(S::KEYS[0][0], By::Own(0)), (S::KEYS[1][0], By::Own(1))];
        offered.extend([
            ("task", By::Task),
            ("process", By::Process),
            ("cpu", By::Cpu),
        ]);
        offered.extend(S::HAS_STACKS.then_some(("stack", By::Stack)));
        offered.extend((!S::INNER_FUNCTIONS.is_empty()).then_some(("caller", By::Caller)));
        let (keys, period, order) = match view {
            View::Groups(grouping) => (
                grouping.keys(S::USUAL_KEYS, &offered)?,
                grouping.period()?,
                None,
            ),
            View::Each(order) => {
                let keys = offered.iter().map(|&(_, key)| key);
                let keys = keys.filter(|key| !matches!(key, By::Process | By::Stack));
                (keys.collect(), None, Some(order.clone()))
            }
        };
        let machines = Machines::of(scope.timeline.source());
        let has = |key| keys.contains(&key);
        Ok(Plan {
            periods: Periods::of(scope.timeline.source(), &machines),
            own_keys: [has(By::Own(0)), has(By::Own(1))],
            needs_tasks: has(By::Task) || has(By::Process),
            needs_cpus: has(By::Cpu),
            needs_stacks: has(By::Stack) || has(By::Caller) || order.is_some() && S::HAS_STACKS,
            most_rows: super::roles::key_limit(scope.timeline.source().limits()),
            scope,
            machines,
            keys,
            period,
            order,
        })
    }

    /// The events to pair.
    pub(super) fn scan(&self) -> Scan<'t> {
        let mut scan = self.scope.scan();
        if self.needs_stacks {
            scan = scan.call_chains();
        }
        if self.needs_tasks {
            scan = scan.learn_task_names();
        }
        scan
    }

    pub(super) fn lists_each(&self) -> bool {
        self.order.is_some()
    }

    pub(super) fn traces(&self) -> &[&'t Trace] {
        self.scope.timeline.source().traces()
    }

    /// Whether an event that has no partner is among the selected.
    pub(super) fn selects(&self, event: &Event<'_>) -> bool {
        let machine = self.machines.number(event.trace());
        self.scope.selects_event(event) && self.scope.timeline.selects_pid(machine, event.pid())
    }
}

/// A pointer, which a text trace has as bare hex.
#[inline(always)]
pub(super) fn address_in(field: &Field, payload: &[u8]) -> Option<u64> {
    if !field.is_integer() {
        return address_in_text(field, payload);
    }
    Some(field.try_uint(payload)? & u64::MAX >> (64 - 8 * field.size()))
}

fn address_in_text(field: &Field, payload: &[u8]) -> Option<u64> {
    let text = field.try_text(payload)?;
    crate::base::strings::parse_digits(text.strip_prefix(b"0x").unwrap_or(text), 16)
}

/// By a machine and a pid.
pub(super) type ByTask<T> = HashMap<(u32, i32), T>;
