//! Adds up the selected instances by their keys, or lists them.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Instance, Plan, Start, Subject, TaskNames};
use crate::base::faults::beyond_limit;
use crate::{CallChain, Error, Event, Result};

/// A list of which only the top is wanted is thinned out whenever it has grown by this many instances.
const INSTANCES_PER_THINNING: usize = 4096;

const RECENT_GROUPS: usize = 64;

/// What tells groups apart. All that is not grouped by is 0.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct GroupKey<'t, Own> {
    pub(super) period_start: u64,
    pub(super) machine: u32,
    pub(super) cpu: u32,
    pub(super) pid: i32,
    pub(super) process: i32,
    pub(super) own: Own,
    pub(super) stack: Option<Arc<CallChain<'t>>>,
}

pub(in crate::analysis) struct Tally<'p, 't, S: Subject> {
    pub(in crate::analysis) plan: &'p Plan<'t>,
    pub(in crate::analysis) tasks: TaskNames,
    pub(super) groups: Vec<(GroupKey<'t, S::Key>, S::Totals)>,
    /// Positions in `groups`.
    positions: HashMap<GroupKey<'t, S::Key>, usize>,
    /// By the low bits of a CPU's number, the position that it had last. It often has the same again.
    recent: [usize; RECENT_GROUPS],
    pub(super) singles: Vec<Instance<'t, S::Detail>>,
    /// How many were left by the last thinning.
    thinned: usize,
    /// The selected instances that are not listed, because they are not whole.
    pub(super) unlisted: u64,
    /// The instances, selected or not.
    seen: u64,
}

impl<'p, 't, S: Subject> Tally<'p, 't, S> {
    pub(in crate::analysis) fn new(plan: &'p Plan<'t>) -> Self {
        Tally {
            plan,
            tasks: TaskNames::default(),
            groups: Vec::new(),
            positions: HashMap::default(),
            recent: [0; RECENT_GROUPS],
            singles: Vec::new(),
            thinned: 0,
            unlisted: 0,
            seen: 0,
        }
    }

    pub(in crate::analysis) fn seen(&self) -> u64 {
        self.seen
    }

    /// The start of an instance that `event` begins.
    #[inline(always)]
    pub(in crate::analysis) fn start_at(&mut self, event: &Event<'t>) -> Start<'t> {
        let plan = self.plan;
        let machine = plan.machines.number(event.trace()) as u32;
        let mut process = 0;
        if plan.needs_tasks {
            self.tasks.note(machine, event);
            process = event.process_id().unwrap_or(0);
        }
        let call_chain = || event.call_chain().map(Arc::new);
        // It is built in one piece, which keeps it in registers. Setting fields afterwards stalls each copy of it.
        Start {
            time: event.timestamp(),
            machine,
            cpu: event.cpu(),
            pid: event.pid(),
            process,
            is_selected: plan.scope.selects_event(event),
            stack: plan.needs_stacks.then(call_chain).flatten(),
        }
    }

    #[inline(always)]
    pub(in crate::analysis) fn add(&mut self, instance: Instance<'t, S::Detail>) {
        self.seen += 1;
        let (start, timeline) = (&instance.start, &self.plan.scope.timeline);
        if !start.is_selected || !timeline.selects_pid(start.machine as usize, start.pid) {
            return;
        }
        if !self.plan.lists_each() {
            S::add(self.totals(start, &instance.detail), &instance);
        } else if instance.duration.is_some() {
            self.singles.push(instance);
            self.thin_out();
        } else if !S::is_never_whole(&instance.detail) {
            self.unlisted += 1;
        }
    }

    /// Those of the group that an instance would be in.
    #[inline(always)]
    pub(in crate::analysis) fn totals(
        &mut self,
        start: &Start<'t>,
        detail: &S::Detail,
    ) -> &mut S::Totals {
        let plan = self.plan;
        let key = GroupKey {
            period_start: plan
                .period
                .map_or(0, |period| start.time - start.time % period),
            machine: start.machine,
            cpu: if plan.needs_cpus { start.cpu } else { 0 },
            pid: if plan.needs_tasks { start.pid } else { 0 },
            process: if plan.needs_tasks { start.process } else { 0 },
            own: S::key(detail, plan.own_keys),
            stack: start.stack.clone(),
        };
        let recent = start.cpu as usize % RECENT_GROUPS;
        if self
            .groups
            .get(self.recent[recent])
            .is_none_or(|(known, _)| *known != key)
        {
            self.recent[recent] = match self.positions.get(&key) {
                Some(&position) => position,
                None => self.position_of(key),
            };
        }
        &mut self.groups[self.recent[recent]].1
    }

    #[cold]
    fn position_of(&mut self, key: GroupKey<'t, S::Key>) -> usize {
        *self.positions.entry(key).or_insert_with_key(|key| {
            self.groups.push((key.clone(), S::Totals::default()));
            self.groups.len() - 1
        })
    }

    pub(in crate::analysis) fn merge(&mut self, other: Self) {
        self.tasks.append(other.tasks);
        for (key, totals) in other.groups {
            let position = self.position_of(key);
            S::merge(&mut self.groups[position].1, totals);
        }
        self.singles.extend(other.singles);
        self.thin_out();
        self.unlisted += other.unlisted;
        self.seen += other.seen;
    }

    /// `pending` is the number of starts that wait for their ends.
    #[inline]
    pub(in crate::analysis) fn check_size(&self, pending: usize) -> Result<()> {
        if pending.max(self.groups.len()).max(self.singles.len()) <= self.plan.most_rows {
            return Ok(());
        }
        Err(self.too_large(pending))
    }

    #[cold]
    fn too_large(&self, pending: usize) -> Error {
        let limit = self.plan.most_rows;
        let what = if pending > limit {
            "the number of things that have begun and not ended"
        } else if self.groups.len() > limit {
            "the number of rows"
        } else {
            "the number of instances, unless only the top by `duration` or `start` is kept,"
        };
        beyond_limit(what, limit, "max_tasks")
    }

    /// Drops the instances that cannot be among the top. Those that tie with the last of it stay.
    #[inline]
    fn thin_out(&mut self) {
        let most = (2 * self.thinned + INSTANCES_PER_THINNING).min(self.plan.most_rows);
        let Some(order) = self
            .plan
            .order
            .as_ref()
            .filter(|_| self.singles.len() >= most)
        else {
            return;
        };
        self.thinned = self.singles.len();
        let Some(top) = order.top_count().filter(|&top| top < self.singles.len()) else {
            return;
        };
        // The table is in the order of time before it is sorted.
        let rank: fn(&Instance<'t, S::Detail>) -> (u64, u64) = match order.column() {
            None | Some(("start", true)) => |one| (one.start.time, 0),
            Some(("start", false)) => |one| (!one.start.time, 0),
            Some(("duration", false)) => |one| (!one.duration.unwrap_or(0), one.start.time),
            Some(("duration", true)) => |one| (one.duration.unwrap_or(0), !one.start.time),
            Some(_) => return,
        };
        let last = rank(self.singles.select_nth_unstable_by_key(top, rank).1);
        self.singles.retain(|one| rank(one) <= last);
        self.thinned = self.singles.len();
    }
}
