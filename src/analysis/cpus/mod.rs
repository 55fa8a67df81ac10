//! Where each CPU's time went.

mod follow;

use std::collections::VecDeque;

use super::instances::{By, Group, Instance, Plan, Subject, Tally, View};
use super::model::span::Context;
use super::model::{Source, Wants};
use super::names::Names;
use super::selection::Selection;
use crate::table::Table;
use crate::{Result, Scan, Trace};
use follow::Follow;

/// The columns of times, in the order of [`Totals::times`].
const TIMES: [(&str, Context); 5] = [
    ("tasks", Context::Task),
    ("interrupts", Context::Interrupt),
    ("softirqs", Context::Softirq),
    ("idle", Context::Idle),
    ("unknown", Context::Unknown),
];

const NO_INTERRUPTS: &str = "no interrupts were recorded, so their time counts for what they came upon; \
    record irq, and on x86 irq_vectors";
const NO_MIGRATIONS: &str = "there is no sched_migrate_task, so a migration is counted when a task runs on another CPU \
    than before, and a wait on the queue that it began on";

struct Cpus {
    handlers: Names,
}

/// A time in which a CPU did one thing.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Stretch {
    context: Context,
    handler: Option<u32>,
}

#[derive(Default)]
struct Totals {
    times: [u64; TIMES.len()],
    switches: u64,
    migrations: u64,
    /// The runs on another CPU than the task's last.
    changes_of_cpu: u64,
    queue: Queue,
}

/// The waits on one queue.
#[derive(Default)]
struct Queue {
    waited: u128,
    /// The waits are seated, each on the seat that became free last before it began. If they come in the order
    /// of their ends, that takes as many seats as there ever were waits at once. These are the times from which
    /// the seats are free, in order.
    seats: VecDeque<u64>,
}

impl Queue {
    #[inline]
    fn add(&mut self, start: u64, end: u64) {
        self.waited += u128::from(end - start);
        if let Some(seat) = self
            .seats
            .partition_point(|&free_from| free_from <= start)
            .checked_sub(1)
        {
            self.seats.remove(seat);
        }
        let later = self
            .seats
            .iter()
            .rev()
            .take_while(|&&free_from| free_from > end)
            .count();
        self.seats.insert(self.seats.len() - later, end);
    }
}

impl Totals {
    /// Over the time in which it is known what the CPU did.
    fn mean_queue(&self) -> Option<f64> {
        let known: u64 = self.times[..TIMES.len() - 1].iter().sum();
        (known > 0).then(|| self.queue.waited as f64 / known as f64)
    }
}

impl Subject for Cpus {
    const NAME: &'static str = "cpus";
    const KEYS: [&'static [&'static str]; 2] = [&["context"], &["handler"]];
    const USUAL_KEYS: &'static [&'static str] = &["cpu"];
    const HAS_STACKS: bool = false;

    type Detail = Stretch;
    type Key = Stretch;
    type Totals = Totals;

    #[inline]
    fn key(stretch: &Stretch, [by_context, by_handler]: [bool; 2]) -> Stretch {
        Stretch {
            context: if by_context {
                stretch.context
            } else {
                Context::Unknown
            },
            handler: stretch.handler.filter(|_| by_handler),
        }
    }

    fn describe(&self, column: &str, stretch: &Stretch, _: &Trace) -> Option<Vec<u8>> {
        Some(match column {
            "context" => stretch.context.name().into(),
            _ => self.handlers.name(stretch.handler? as usize).to_vec(),
        })
    }

    #[inline]
    fn add(totals: &mut Totals, stretch: &Instance<'_, Stretch>) {
        if let Some(position) = TIMES
            .iter()
            .position(|&(_, context)| context == stretch.detail.context)
        {
            totals.times[position] += stretch.duration.unwrap_or(0);
        }
    }

    /// Only the rows of tasks are ever merged, and those have no queue.
    fn merge(totals: &mut Totals, other: Totals) {
        for (own, other) in totals.times.iter_mut().zip(other.times) {
            *own = own.saturating_add(other);
        }
        totals.switches += other.switches;
        totals.migrations += other.migrations;
        totals.changes_of_cpu += other.changes_of_cpu;
    }

    fn weight(totals: &Totals) -> i128 {
        totals.times.iter().map(|&time| i128::from(time)).sum()
    }
}

pub(super) fn table(source: &Scan<'_>, selection: &Selection, view: View<'_>) -> Result<Table> {
    selection.require_every_event()?;
    let plan = Plan::new::<Cpus>(source, selection, view)?;
    let model = plan.scope.timeline.model(Wants {
        interrupts: true,
        ..Wants::default()
    })?;
    let (mut found, coverage) = model.run(|| Follow::new(&plan))?;
    found.finish();
    found.size?;
    let cpus = Cpus {
        handlers: model.names.clone(),
    };
    let has_interrupts = found
        .sources
        .iter()
        .any(|&source| source != Source::Softirq);
    let mut remarks = Vec::from_iter(coverage.remark());
    remarks.extend((!has_interrupts).then(|| NO_INTERRUPTS.to_owned()));
    if plan.lists_each() {
        return Ok(found
            .tally
            .single_table(&cpus, |columns| columns)?
            .with_remarks(remarks));
    }
    remarks.extend((!found.has_migrations).then(|| NO_MIGRATIONS.to_owned()));
    Ok(group_table(found.tally, &cpus, found.has_migrations).with_remarks(remarks))
}

fn group_table(tally: Tally<'_, '_, Cpus>, cpus: &Cpus, has_migrations: bool) -> Table {
    let has_queues = tally.plan.keys == [By::Cpu];
    tally.group_table(cpus, |mut columns| {
        for (position, (name, _)) in TIMES.into_iter().enumerate() {
            columns = columns.duration(name, move |row: &Group<Totals>| row.totals.times[position]);
        }
        columns
            .signed("switches", |row| row.totals.switches)
            .signed("migrations", move |row| {
                if has_migrations {
                    row.totals.migrations
                } else {
                    row.totals.changes_of_cpu
                }
            })
            .when(has_queues, |columns| {
                columns
                    .real("mean_queue", |row| row.totals.mean_queue())
                    .signed("max_queue", |row| row.totals.queue.seats.len())
            })
    })
}
