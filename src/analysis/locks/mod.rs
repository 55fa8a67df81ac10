//! The time that tasks wait for the kernel's locks and for futexes.

mod events;
mod waits;

use std::cmp::Reverse;

use foldhash::HashMap;

use super::instances::{
    Durations, Group, Grouping, Instance, Plan, Subject, Tally, TaskNames, View,
};
use super::roles::{Roles, nothing_recorded};
use super::selection::Selection;
use crate::table::{Cell, ColumnKind, Notation, Order, Table};
use crate::{Result, Scan, Trace};
use events::{FUTEX, Family, KINDS, Kind, Role};

const OPTIONS: &str =
    "-e contention_begin -e contention_end -e sys_enter_futex -e sys_exit_futex -e sched_waking";

/// The waits for locks: from the first `contention_begin` to `contention_end`, and from the entry to the exit of
/// each call of `futex` that waits. Its own [keys](Grouping::by) are `lock`, `kind`, and `caller`, the first function
/// of the stack beyond those of the lock.
///
/// ```
/// use tracedat::{Grouping, LockWaits, Trace};
///
/// let trace = Trace::open("testdata/causes/mutex.dat")?;
/// let callers = LockWaits::new(&trace).table_by(&Grouping::default().by("caller"))?;
/// println!("{:?} waited longest", callers.rows()[0][0]);
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct LockWaits<'t> {
    scan: Scan<'t>,
    selection: Selection,
}

struct Locks;

#[derive(Clone, Copy)]
struct Wait {
    lock: u64,
    /// Only the beginning tells it.
    kind: Option<Kind>,
    /// The task that woke the waiter last.
    waker: Option<i32>,
}

#[derive(Default)]
struct Totals {
    durations: Durations,
    /// By a waker's pid, how many waits it has ended.
    wakers: HashMap<i32, u64>,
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
        if let Some(waker) = wait.detail.waker {
            *totals.wakers.entry(waker).or_default() += 1;
        }
    }

    fn merge(totals: &mut Totals, other: Totals) {
        totals.durations.merge(&other.durations);
        for (waker, count) in other.wakers {
            *totals.wakers.entry(waker).or_default() += count;
        }
    }

    fn weight(totals: &Totals) -> i128 {
        totals.durations.total()
    }
}

impl<'t> LockWaits<'t> {
    /// The waits in a trace or a scan.
    pub fn new(source: impl Into<Scan<'t>>) -> LockWaits<'t> {
        LockWaits {
            scan: source.into(),
            selection: Selection::new(),
        }
    }

    /// Keeps only the waits whose beginnings are selected.
    pub fn select(self, selection: Selection) -> LockWaits<'t> {
        LockWaits { selection, ..self }
    }

    /// A row for each `lock` and `kind`, with the lock's `name` if it lies in a symbol, `count`, `total`, `mean`,
    /// `p50`, `p99`, `max` and `max_at`. `waker` and `waker_pid` are the task that most often ended a wait.
    /// `unmatched` counts the waits of which only one end was seen.
    pub fn table(&self) -> Result<Table> {
        self.table_by(&Grouping::default())
    }

    /// The same with other rows.
    pub fn table_by(&self, grouping: &Grouping) -> Result<Table> {
        self.run(View::Groups(grouping))
    }

    /// A row for each wait, with `start`, `duration`, its keys, `waker` and `waker_pid`.
    pub fn each(&self, order: &Order) -> Result<Table> {
        self.run(View::Each(order))
    }

    fn run(&self, view: View<'_>) -> Result<Table> {
        let plan = Plan::new::<Locks>(&self.scan, &self.selection, view)?;
        let (roles, scan) = Roles::bind(&plan.scan(), Role::of);
        let found = scan.fold(&waits::Read { plan: &plan, roles })?;
        let [mut tally, named, raw] = found.tallies;
        let (family, calls) = match raw.seen() > named.seen() {
            true => (Family::RawCalls, raw),
            false => (Family::NamedCalls, named),
        };
        tally.merge(calls);
        if tally.seen() == 0 {
            return Err(nothing_recorded(
                &scan,
                "lock contention or waiting futex",
                OPTIONS,
            ));
        }
        let table = match view {
            View::Groups(_) => group_table(tally, &found.wakers),
            View::Each(_) => single_table(&tally, &found.wakers)?,
        };
        let strays = found.stray_exits[family as usize];
        let remark = format!(
            "not counted, because they began before the recording or a gap: {strays} calls of futex"
        );
        Ok(table.with_remarks((strays > 0).then_some(remark)))
    }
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
