//! Synthetic events: a start and an end joined on a key, by the rules of the kernel's histogram
//! triggers.

mod binding;
mod format;
mod join;
mod kernel;
mod run;
mod sql;
mod table;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use crate::{Field, Filter, Format, Scan, ScanPart};

pub use join::Join;
pub use kernel::KernelSetup;

/// The definition of a synthetic event. Make one with [`Join`] or [`Synthetic::from_sql`].
///
/// A start event is remembered by its key, replacing an earlier one. An end event with that key
/// consumes it, and gives a new event with the end's time, CPU and task. Nothing is paired across a
/// gap on any CPU, or within one.
///
/// Each side takes the [namesakes](Scan::namesakes) of its format too. Of several traces, which must have
/// the same [`Abi`](crate::Abi), each is joined by itself.
pub struct Synthetic<'t> {
    format: Format,
    sides: [Side<'t>; 2],
    columns: Vec<Column<'t>>,
    on_result: Conditions,
    /// What passes the results that fail one of those.
    rejections: Vec<Filter>,
    counts: Mutex<Tally>,
}

/// The counts of the last scan. If that was split, each of its parts has its own.
type Tally = HashMap<Option<ScanPart>, JoinCounts>;

// The positions of the two sides in `sides`, and in other arrays with an element for each.
const START: usize = 0;
const END: usize = 1;

/// The start event or the end event of a join.
struct Side<'t> {
    format: &'t Format,
    /// False for the format of another synthetic event, whose name the kernel may have used too.
    takes_namesakes: bool,
    keys: Vec<&'t Field>,
    is_cpu_a_key: bool,
    conditions: Conditions,
}

/// Conditions that must all hold.
#[derive(Default)]
struct Conditions {
    texts: Vec<String>,
    filters: Vec<Filter>,
}

/// A value that can be read from an event: a field, its time, its CPU or its call chain.
#[derive(Clone, Copy)]
enum Source<'t> {
    Field(&'t Field),
    Nanoseconds,
    Microseconds,
    Cpu,
    Stack,
}

/// A value of the start event or of the end event.
#[derive(Clone, Copy)]
struct Operand<'t> {
    side: usize,
    source: Source<'t>,
}

#[derive(Clone, Copy)]
enum Operator {
    Add,
    Subtract,
}

/// A field of the new event.
struct Column<'t> {
    name: String,
    first: Operand<'t>,
    /// What is added to `first` or subtracted from it, if the field is calculated.
    second: Option<(Operator, Operand<'t>)>,
    /// How a number is printed, if not as its source is.
    conversion: Option<&'static str>,
}

/// What became of the events that a [`Synthetic`] has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JoinCounts {
    matched: u64,
    unmatched_starts: u64,
    unmatched_ends: u64,
}

impl JoinCounts {
    /// The pairs that were joined.
    pub fn matched(&self) -> u64 {
        self.matched
    }

    /// The starts that were replaced, dropped at a loss, or left over at the end.
    pub fn unmatched_starts(&self) -> u64 {
        self.unmatched_starts
    }

    /// The ends that found no start.
    pub fn unmatched_ends(&self) -> u64 {
        self.unmatched_ends
    }
}

impl Synthetic<'_> {
    /// The format of the new events, in the system `synthetic`.
    pub fn format(&self) -> &Format {
        &self.format
    }

    /// The new events that the events of `source` give. Selecting from the result leaves the source
    /// as it is.
    pub fn scan<'s>(&'s self, source: impl Into<Scan<'s>>) -> Scan<'s> {
        self.results(
            source
                .into()
                .distinct()
                .formats(self.sides.iter().map(|side| side.format)),
            false,
        )
    }

    /// All events of `source`, with each new event after its end. This is also the source for a
    /// second join.
    pub fn merged_with<'s>(&'s self, source: impl Into<Scan<'s>>) -> Scan<'s> {
        self.results(source.into(), true)
    }

    /// The counts of the scan that last reached its end, or was dropped before it. If its source is
    /// a part of a [split](Scan::split_by_cpu) scan, they are the sum over all parts that have ended.
    pub fn counts(&self) -> JoinCounts {
        let mut sum = JoinCounts::default();
        for part in self
            .counts
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .values()
        {
            sum.matched += part.matched;
            sum.unmatched_starts += part.unmatched_starts;
            sum.unmatched_ends += part.unmatched_ends;
        }
        sum
    }

    fn carries_stack(&self, side: usize) -> bool {
        self.columns
            .iter()
            .any(|column| matches!(column.first.source, Source::Stack) && column.first.side == side)
    }

    fn results<'s>(&'s self, mut source: Scan<'s>, keeps_sources: bool) -> Scan<'s> {
        let mut filters = self.sides.iter().flat_map(|side| &side.conditions.filters);
        if filters.any(Filter::needs_task_names) {
            source = source.learn_task_names();
        }
        if self.carries_stack(START) || self.carries_stack(END) {
            source = if keeps_sources {
                source.call_chains_and_records()
            } else {
                source.call_chains()
            };
        }
        self.rejections
            .iter()
            .fold(source.derive(self, keeps_sources), Scan::exclude)
    }
}

impl fmt::Debug for Synthetic<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Synthetic({}, from {} to {})",
            self.format.name(),
            self.sides[START].format,
            self.sides[END].format
        )
    }
}
