//! Works out from a CPU's events what a trace.dat records with each: the running thread, and whether
//! it is in an interrupt.

use std::ops::Range;

use super::meaning::{Effect, TaskPlaces};
use super::plan::FLAGS_OFFSET;
use crate::format::description::EventFlags;
use crate::stream::batch::{Batch, Span};

#[derive(Clone, Copy)]
pub(super) struct Task {
    pub(super) pid: i32,
    pub(super) name: Span,
}

/// What a row changes. Rows that change nothing are not listed.
#[derive(Clone, Copy)]
pub(super) enum Change {
    Event(Effect),
    Gap,
}

/// A pid and a name.
pub(super) type OwnedTask = (i32, Box<[u8]>);

/// Who runs at the end of a block, or `None` if it has neither a switch nor a gap.
pub(super) fn last_task(
    batch: &Batch<'_>,
    changes: &[(usize, Change)],
) -> Option<Option<OwnedTask>> {
    changes
        .iter()
        .rev()
        .find_map(|&(row, change)| match change {
            Change::Event(Effect::Switches { next, .. }) => {
                let task = task_in(batch, row, next);
                Some(Some((task.pid, batch.slice(task.name).into())))
            }
            Change::Gap => Some(None),
            Change::Event(_) => None,
        })
}

/// Gives each event the thread that the switches around it name: the `prev` of the one after it, or
/// else the `next` of the one before it. Neither counts across a gap.
///
/// Returns how many events at the start are left for the block before to name. That is none if a
/// switch comes first, those before the gap if a gap comes first, and otherwise all.
pub(super) fn assign_threads(batch: &mut Batch<'_>, changes: &[(usize, Change)]) -> usize {
    let mut unassigned_at_start = None;

    let mut since = 0;
    let mut running: Option<Task> = None;
    for &(row, change) in changes {
        match change {
            Change::Event(Effect::Switches { previous, next }) => {
                let previous = task_in(batch, row, previous);
                // If the two switches disagree, a filter has left out others between them.
                let agrees = running.is_none_or(|running| running.pid == previous.pid);
                assign(batch, if agrees { since } else { row }..row + 1, previous);
                unassigned_at_start.get_or_insert(0);
                running = Some(task_in(batch, row, next));
            }
            Change::Gap => {
                if let Some(task) = running.take() {
                    assign(batch, since..row, task);
                }
                unassigned_at_start.get_or_insert(row);
            }
            Change::Event(_) => continue,
        }
        since = row + 1;
    }
    if let Some(task) = running {
        assign(batch, since..batch.len(), task);
    }
    unassigned_at_start.unwrap_or(batch.len())
}

fn task_in(batch: &Batch<'_>, row: usize, places: TaskPlaces) -> Task {
    let start = batch.rows.records[row].offset;
    Task {
        pid: places.pid.pid(&batch.bytes, start),
        name: places.name.text(&batch.bytes, start),
    }
}

pub(super) fn assign(batch: &mut Batch<'_>, rows: Range<usize>, task: Task) {
    for row in rows {
        batch.rows.records[row].pid = task.pid;
        let name = &mut batch.rows.details[row].task_name;
        if task.pid != 0 && name.length == 0 {
            *name = task.name;
        }
    }
}

/// Whether the CPU is in `context` after a change, if the change tells.
fn is_inside_after(change: Change, context: EventFlags) -> Option<bool> {
    match change {
        Change::Event(Effect::Enters(own)) => (own == context).then_some(true),
        Change::Event(Effect::Leaves(own)) => (own == context).then_some(false),
        Change::Event(Effect::Switches { .. }) | Change::Gap => Some(false),
    }
}

/// Whether a block ends in `context`, or `None` if it ends as it began.
pub(super) fn ends_inside(changes: &[(usize, Change)], context: EventFlags) -> Option<bool> {
    changes
        .iter()
        .rev()
        .find_map(|&(_, change)| is_inside_after(change, context))
}

/// Flags the events from the entry of an interrupt or a softirq to its exit. At an end of the batch
/// or at a gap, one of the two is enough.
///
/// Returns how many events at the start are in the context if the block before ends in it.
pub(super) fn flag_interrupts(
    batch: &mut Batch<'_>,
    changes: &[(usize, Change)],
    context: EventFlags,
) -> usize {
    let mut entered = None;
    // The first row that an exit without an entry speaks for.
    let mut unknown_since = Some(0);
    for &(row, change) in changes {
        match change {
            Change::Event(Effect::Enters(own)) if own == context => {
                entered.get_or_insert(row);
                unknown_since = None;
            }
            Change::Event(Effect::Leaves(own)) if own == context => {
                flag(
                    batch,
                    entered.take().or(unknown_since.take()).unwrap_or(row)..row + 1,
                    context,
                );
                unknown_since = None;
            }
            Change::Event(Effect::Switches { .. }) => (entered, unknown_since) = (None, None),
            Change::Gap => {
                flag(batch, entered.take().unwrap_or(row)..row, context);
                unknown_since = Some(row + 1);
            }
            Change::Event(_) => {}
        }
    }
    flag(batch, entered.unwrap_or(batch.len())..batch.len(), context);
    match changes
        .iter()
        .find(|(_, change)| is_inside_after(*change, context).is_some())
    {
        Some(&(row, Change::Gap)) => row,
        Some(_) => 0,
        None => batch.len(),
    }
}

pub(super) fn flag(batch: &mut Batch<'_>, rows: Range<usize>, context: EventFlags) {
    let payloads = batch.bytes.to_mut();
    for record in &batch.rows.records[rows] {
        payloads[record.offset as usize + FLAGS_OFFSET] |= context.bits();
    }
}
