//! The time that tasks wait for the kernel's locks and for futexes.

mod events;
mod waits;

use std::cmp::Reverse;
use std::ops::Range;

use foldhash::HashMap;

use super::instances::{
    Durations, Group, Grouping, Instance, Plan, Subject, Summary, Tally, TaskNames, View,
};
use super::roles::{Roles, nothing_recorded};
use super::scope::Scope;
use super::selection::Selection;
use super::together::Optional;
use crate::base::strings::lossy;
use crate::table::{Cell, ColumnKind, Notation, Order, Table};
use crate::{Analysis, Result, Scan, Trace};
use events::{FUTEX, KINDS, Kind, Role};

const OPTIONS: &str =
    "-e contention_begin -e contention_end -e sys_enter_futex -e sys_exit_futex -e sched_waking";

struct Locks;

#[derive(Clone, Copy)]
struct Wait {
    lock: u64,
    /// Only the beginning tells it.
    kind: Option<Kind>,
    /// The task that woke the waiter last.
    waker: Option<i32>,
    /// A futex also serves to wait for work.
    is_contention: bool,
}

#[derive(Default)]
struct Totals {
    durations: Durations,
    /// By a waker's pid, how many waits it has ended.
    wakers: HashMap<i32, u64>,
    contentions: u64,
}

impl Totals {
    fn usual_waker(&self) -> Option<i32> {
        let wakers = self.wakers.iter();
        Some(*wakers.max_by_key(|&(pid, count)| (count, Reverse(pid)))?.0)
    }
}

impl Subject for Locks {
    const NAME: &'static str = "locks";
    const KEYS: [&'static [&'static str]; 2] = [&["lock", "name"], &["kind"]];
    const USUAL_KEYS: &'static [&'static str] = &["lock", "kind"];
    /// Those of the kernel's locks, of a system call's way in, and of the C library's locks.
    const INNER_FUNCTIONS: &'static [&'static str] = &[
        "raw_spin_",
        "raw_read_",
        "raw_write_",
        "do_raw_",
        "queued_",
        "native_queued_",
        "pv_queued_",
        "mutex_",
        "ww_mutex_",
        "rwsem_",
        "rwbase_",
        "down_",
        "percpu_down_",
        "percpu_rwsem_",
        "rt_mutex_",
        "rt_spin_",
        "rt_read_",
        "rt_write_",
        "rtlock_",
        "syscall_",
        "do_syscall_",
        "entry_SYSCALL_",
        "system_call_",
        "el0",
        "futex_",
        "lll_",
        "pthread_",
        "GI_",
    ];

    type Detail = Wait;
    /// With whether the lock is a futex.
    type Key = (u64, bool, Option<Kind>);
    type Totals = Totals;

    #[inline]
    fn key(wait: &Wait, [by_lock, by_kind]: [bool; 2]) -> Self::Key {
        let lock = if by_lock { wait.lock } else { 0 };
        (
            lock,
            by_lock && wait.kind == Some(FUTEX),
            wait.kind.filter(|_| by_kind),
        )
    }

    fn describe(
        &self,
        column: &str,
        &(lock, is_futex, kind): &Self::Key,
        trace: &Trace,
    ) -> Option<Vec<u8>> {
        let text = match column {
            "lock" => Notation::Hex.spell(lock),
            "kind" => KINDS[kind? as usize].to_owned(),
            _ if is_futex => return None,
            _ => {
                let symbol = trace.symbols().resolve(lock)?;
                match lock - symbol.address() {
                    0 => symbol.name().into_owned(),
                    offset => format!("{}+{offset:#x}", symbol.name()),
                }
            }
        };
        Some(text.into())
    }

    #[inline]
    fn add(totals: &mut Totals, wait: &Instance<'_, Wait>) {
        totals.durations.add(wait);
        totals.contentions += u64::from(wait.detail.is_contention && wait.duration.is_some());
        if let Some(waker) = wait.detail.waker {
            *totals.wakers.entry(waker).or_default() += 1;
        }
    }

    fn merge(totals: &mut Totals, other: Totals) {
        totals.durations.merge(&other.durations);
        totals.contentions += other.contentions;
        for (waker, count) in other.wakers {
            *totals.wakers.entry(waker).or_default() += count;
        }
    }

    fn weight(totals: &Totals) -> i128 {
        totals.durations.total()
    }
}

pub(super) fn table(source: &Scan<'_>, selection: &Selection, view: View<'_>) -> Result<Table> {
    let plan = Plan::new::<Locks>(source, selection, view)?;
    let (roles, scan) = Roles::bind(&plan.scan(), Role::of);
    let (tally, strays, wakers) = scan.fold(&waits::Read { plan: &plan, roles })?.conclude();
    if tally.seen() == 0 {
        return Err(nothing_recorded(
            &scan,
            "lock contention or waiting futex",
            OPTIONS,
        ));
    }
    let table = match view {
        View::Groups(_) => group_table(tally, &wakers),
        View::Each(_) => single_table(&tally, &wakers)?,
    };
    let remark = format!(
        "not counted, because they began before the recording or a gap: {strays} calls of futex"
    );
    Ok(table.with_remarks((strays > 0).then_some(remark)))
}

fn name_cell(names: &TaskNames, machine: u32, pid: Option<i32>) -> Cell {
    pid.map_or(Cell::Null, |pid| Cell::text(names.of(machine, pid)))
}

fn group_table(tally: Tally<'_, '_, Locks>, wakers: &TaskNames) -> Table {
    tally.group_table(&Locks, |columns| {
        let columns = columns
            .signed("count", |row: &Group<Totals>| {
                row.totals.durations.whole.count()
            })
            .duration("total", |row| row.totals.durations.total());
        Durations::columns(columns, |row| &row.totals.durations)
            .column("waker", ColumnKind::Text, |row| {
                name_cell(wakers, row.machine, row.totals.usual_waker())
            })
            .signed("waker_pid", |row| row.totals.usual_waker())
            .signed("unmatched", |row| row.totals.durations.partial)
    })
}

fn single_table(tally: &Tally<'_, '_, Locks>, wakers: &TaskNames) -> Result<Table> {
    tally.single_table(&Locks, |columns| {
        columns
            .column("waker", ColumnKind::Text, |one| {
                name_cell(wakers, one.start.machine, one.detail.waker)
            })
            .signed("waker_pid", |one| one.detail.waker)
    })
}

/// The plan of [`summaries`].
pub(super) fn plan<'t>(scope: &Scope<'t>) -> Result<Plan<'t>> {
    Plan::in_scope::<Locks>(scope.clone(), View::Groups(&Grouping::default()))
}

/// The waits for each lock, for a pass that other analyses share. A futex counts if it is mostly waited for as a lock.
pub(super) fn summaries<'p, 't>(
    plan: &'p Plan<'t>,
) -> impl Analysis<'t, Output = Option<Vec<Summary>>> {
    let read = waits::Read {
        plan,
        roles: Roles::bind(&plan.scan(), Role::of).0,
    };
    Optional(
        read.roles.has_any().then_some(read),
        |waits: waits::Waits<'p, 't>| {
            let (tally, _, wakers) = waits.conclude();
            let (mut groups, _) = tally.into_groups(&Locks);
            groups.retain(|group| {
                group.totals.contentions > group.totals.durations.whole.count() / 2
            });
            let summary = |group: Group<Totals>| Summary {
                name: group.text(1).or(group.text(0)).unwrap_or_default(),
                kind: group.text(2).unwrap_or_default(),
                waker: group
                    .totals
                    .usual_waker()
                    .map(|pid| lossy(wakers.of(group.machine, pid))),
                ..group.summary(|totals| totals.durations)
            };
            groups.into_iter().map(summary).collect()
        },
    )
}

/// A wait of which both ends were seen.
pub(super) struct TimedWait {
    pub(super) machine: usize,
    pub(super) pid: i32,
    pub(super) times: Range<u64>,
    pub(super) kind: &'static str,
    /// Its name, or else its address.
    pub(super) lock: String,
    pub(super) is_contention: bool,
}

/// The selected waits, in no order.
pub(super) fn timed_waits(source: &Scan<'_>, selection: &Selection) -> Result<Vec<TimedWait>> {
    let plan = Plan::new::<Locks>(source, selection, View::Each(&Order::default()))?;
    let (roles, scan) = Roles::bind(&plan.scope.scan(), Role::of);
    let (tally, ..) = scan.fold(&waits::Read { plan: &plan, roles })?.conclude();
    let timed = |Instance {
                     start,
                     duration,
                     detail,
                 }: &Instance<'_, Wait>| {
        let (key, trace) = (
            Locks::key(detail, [true; 2]),
            source.traces()[start.machine as usize],
        );
        Some(TimedWait {
            machine: start.machine as usize,
            pid: start.pid,
            times: start.time..start.time + (*duration)?,
            kind: KINDS[detail.kind? as usize],
            lock: lossy(
                &Locks
                    .describe("name", &key, trace)
                    .or(Locks.describe("lock", &key, trace))?,
            ),
            is_contention: detail.is_contention,
        })
    };
    Ok(tally.singles().iter().filter_map(timed).collect())
}
