//! The public face of the analyses that time single things.

use super::instances::{Grouping, View};
use super::selection::Selection;
use super::{block, cpus, locks, markers, memory};
use crate::base::faults::invalid;
use crate::table::{Order, Table};
use crate::{Result, Scan};

type Subject = fn(&Scan<'_>, &Selection, View<'_>) -> Result<Table>;

/// Times single things, such as a program's spans, disk requests or waits for a lock. It adds them up by keys, or lists
/// them. `docs/waits.md` has the rules, and `docs/schema.md` the columns.
///
/// ```
/// use tracedat::{Cell, Order, Timings, Trace};
///
/// let trace = Trace::open("testdata/causes/io.dat")?;
/// let devices = Timings::block(&trace).by("device").by("operation").table()?;
/// assert_eq!(devices.rows()[0][0], Cell::Text("253,0".into()));
///
/// let slowest = Timings::block(&trace).each(&Order::default().by("duration").top(3))?;
/// assert_eq!(slowest.rows().len(), 3);
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Timings<'t> {
    subject: Subject,
    scan: Scan<'t>,
    selection: Selection,
    grouping: Grouping,
}

impl<'t> Timings<'t> {
    fn new(subject: Subject, scan: Scan<'t>) -> Timings<'t> {
        Timings {
            subject,
            scan,
            selection: Selection::new(),
            grouping: Grouping::default(),
        }
    }

    /// The spans that programs have marked, by `name`. `B|pid|name` and `E` nest within a thread, and any threads of a
    /// process may write `S|pid|name|cookie` and `F|pid|name|cookie`. The key `kind` is `nested` or `async`.
    pub fn markers(source: impl Into<Scan<'t>>) -> Timings<'t> {
        Timings::new(markers::table, source.into())
    }

    /// The values that programs have marked with `C|pid|name|value`, by `name`.
    pub fn counters(source: impl Into<Scan<'t>>) -> Timings<'t> {
        Timings::new(markers::counters::table, source.into())
    }

    /// The requests of block devices from issue to completion, by `device`. The key `operation` is `read`, `write`,
    /// `discard`, `flush` or `other`. A request belongs to the task that queued it, or else to the one that issued it.
    pub fn block(source: impl Into<Scan<'t>>) -> Timings<'t> {
        Timings::new(block::table, source.into())
    }

    /// The waits for the kernel's locks and for futexes, by `lock` and `kind`. The key `caller` is the first function of
    /// the stack beyond those of the lock.
    pub fn locks(source: impl Into<Scan<'t>>) -> Timings<'t> {
        Timings::new(locks::table, source.into())
    }

    /// The kernel's memory that was not freed by the end of the selected time, by `task`, `site` and `kind`, which is
    /// `slab` or `page`. The key `caller` is the first function of the stack beyond the allocators.
    pub fn memory(source: impl Into<Scan<'t>>) -> Timings<'t> {
        Timings::new(memory::table, source.into())
    }

    /// The time in tasks, in interrupts and idle, by `cpu`, and each CPU's queue. Its own keys are `context` and an
    /// interrupt's `handler`. It has no stacks, and takes no filter.
    pub fn cpus(source: impl Into<Scan<'t>>) -> Timings<'t> {
        Timings::new(cpus::table, source.into())
    }

    /// Keeps only the things whose first event is selected. Their ends count wherever they are.
    pub fn select(self, selection: Selection) -> Timings<'t> {
        Timings { selection, ..self }
    }

    /// Adds a key, in place of the usual ones: `task`, `process`, `cpu`, `stack`, or one of its own.
    pub fn by(mut self, key: &str) -> Timings<'t> {
        self.grouping.keys.push(key.to_owned());
        self
    }

    /// Makes the table a series in time, with rows for each period of this length in which there is something. The
    /// column `start` has the period's, which is a multiple of its length.
    pub fn every(mut self, period: u64) -> Timings<'t> {
        self.grouping.period = Some(period);
        self
    }

    /// A row for each set of keys, the weightiest first.
    pub fn table(&self) -> Result<Table> {
        (self.subject)(&self.scan, &self.selection, View::Groups(&self.grouping))
    }

    /// A row for each thing, with its `start`, its `duration` and all keys.
    pub fn each(&self, order: &Order) -> Result<Table> {
        if self.grouping != Grouping::default() {
            return Err(invalid(
                "`each` lists single instances, and so goes with neither `by` nor `every`",
            ));
        }
        (self.subject)(&self.scan, &self.selection, View::Each(order))
    }
}
