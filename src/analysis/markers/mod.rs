//! The spans and counters that programs write to `trace_marker`.

mod counters;
mod spans;
mod states;
mod text;

use super::instances::{
    Durations, Group, Grouping, Instance, Plan, Start, Summary, Tally, View, Worst,
};
use super::model::span::TaskState;
use super::roles::Roles;
use super::scope::Scope;
use super::selection::Selection;
use super::together::Optional;
use crate::base::strings::suggestion;
use crate::table::{Order, Table};
use crate::{Analysis, Error, ErrorKind, Result, Scan, TraceKind};
use spans::{Span, Spans, Totals};
use states::StateTimes;

/// The spans that programs have marked in the trace. `B|pid|name` and `E` nest within a thread, and
/// `S|pid|name|cookie` and `F|pid|name|cookie` may be written by any threads of a process. Its own
/// [keys](Grouping::by) are `name` and `kind`, which is `nested` or `async`.
///
/// ```
/// use tracedat::{Markers, Order, Trace};
///
/// let trace = Trace::open("testdata/causes/spans.dat")?;
/// let slowest = Markers::new(&trace).each(&Order::default().by("duration").top(3))?;
/// for row in slowest.rows() {
///     println!("{:?} was preempted for {:?}", row[slowest.column("name")?], row[slowest.column("preempted")?]);
/// }
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Markers<'t> {
    scan: Scan<'t>,
    selection: Selection,
    reads_counters: bool,
}

impl<'t> Markers<'t> {
    /// The markers of a trace or a scan.
    pub fn new(source: impl Into<Scan<'t>>) -> Markers<'t> {
        Markers {
            scan: source.into(),
            selection: Selection::new(),
            reads_counters: false,
        }
    }

    /// Keeps only the spans whose beginnings are selected.
    pub fn select(self, selection: Selection) -> Markers<'t> {
        Markers { selection, ..self }
    }

    /// Reads `C|pid|name|value` instead. A row then has `count`, `min`, `mean`, `max`, `max_at` and `last`,
    /// and [each](Self::each) marker its `value`.
    pub fn counters(self) -> Markers<'t> {
        Markers {
            reads_counters: true,
            ..self
        }
    }

    /// A row for each `name`, with `count`, `total`, `self` (the time that is in no span within), `mean`,
    /// `p50`, `p99`, `max` and `max_at`. `unfinished` counts those whose end was not seen.
    pub fn table(&self) -> Result<Table> {
        self.table_by(&Grouping::default())
    }

    /// The same with other rows.
    pub fn table_by(&self, grouping: &Grouping) -> Result<Table> {
        self.run(View::Groups(grouping))
    }

    /// A row for each span, with `start`, `duration`, its keys and `self`. A nested one also has its thread's
    /// time in each [state](TaskState::name), if the trace has scheduling events.
    pub fn each(&self, order: &Order) -> Result<Table> {
        self.run(View::Each(order))
    }

    fn run(&self, view: View<'_>) -> Result<Table> {
        if self.reads_counters {
            return counters::table(&self.scan, &self.selection, view);
        }
        let plan = Plan::new::<Spans>(&self.scan, &self.selection, view)?;
        let (roles, scan) = Roles::bind(&plan.scan(), text::text_field);
        let spans = Spans::default();
        let found = scan.fold(&spans::Read {
            plan: &plan,
            roles,
            names: spans.names.clone(),
        })?;
        if found.tally.seen() == 0 {
            return Err(nothing_marked(&scan, "spans", "`B|pid|name` and `E|pid`"));
        }
        let table = match view {
            View::Groups(_) => group_table(found.tally, &spans),
            View::Each(_) => single_table(&found.tally, &spans)?,
        };
        let strays = found.stray_ends;
        let remark = format!(
            "not counted, because they began before the recording or a gap: {strays} spans"
        );
        Ok(table.with_remarks((strays > 0).then_some(remark)))
    }
}

fn group_table(tally: Tally<'_, '_, Spans>, spans: &Spans) -> Table {
    tally.group_table(spans, |columns| {
        let columns = columns
            .signed("count", |row: &Group<Totals>| {
                row.totals.durations.whole.count()
            })
            .duration("total", |row| row.totals.durations.total())
            .duration("self", |row| row.totals.own_time.min(i64::MAX as u64));
        Durations::columns(columns, |row| &row.totals.durations)
            .signed("unfinished", |row| row.totals.durations.partial)
    })
}

fn single_table(tally: &Tally<'_, '_, Spans>, spans: &Spans) -> Result<Table> {
    let is_nested = |span: &Instance<'_, Span>| !span.detail.is_async;
    let nested = tally.singles().iter().filter(|span| is_nested(span));
    let states = StateTimes::of(nested, &tally.plan.scope.timeline);
    let remark = match &states {
        Ok(states) => states.remark.clone(),
        Err(error) => Some(format!("there are no times by state: {error}")),
    };
    let states = states.as_ref().ok();
    let table = tally.single_table(spans, |columns| {
        let mut columns = columns.duration("self", |span| {
            Some(span.duration?.saturating_sub(span.detail.in_children))
        });
        for &state in TaskState::ALL {
            columns = columns.duration(state.name(), move |span| {
                Some(states.filter(|_| is_nested(span))?.time_in(state, span))
            });
        }
        columns
    })?;
    Ok(table.with_remarks(remark))
}

/// A marker names its process. In a pid namespace that is another number than the event's own.
#[inline]
fn fill_in_process(start: &mut Start<'_>, process: i32) {
    if start.process == 0 {
        start.process = process;
    }
}

fn nothing_marked(scan: &Scan<'_>, what: &str, markers: &str) -> Error {
    let trace = scan.traces().first();
    let (file, recorder) = match trace.map(|trace| trace.kind()) {
        Some(TraceKind::Ctf) => (
            "/dev/lttng-logger",
            "`lttng enable-event -k lttng_logger` is in effect",
        ),
        _ => (
            "/sys/kernel/tracing/trace_marker",
            "`trace-cmd record -e sched` runs",
        ),
    };
    let message = format!(
        "the trace has no markers of {what}; have the program write {markers} to {file} while {recorder}"
    );
    Error::new(ErrorKind::Unsupported, message).in_file(trace.and_then(|trace| trace.path()))
}

/// The plan of [`summaries`].
pub(super) fn plan<'t>(scope: &Scope<'t>) -> Result<Plan<'t>> {
    Plan::in_scope::<Spans>(scope.clone(), View::Groups(&Grouping::default()))
}

/// The spans of each name, for a pass that other analyses share.
pub(super) fn summaries<'p, 't>(
    plan: &'p Plan<'t>,
) -> impl Analysis<'t, Output = Option<Vec<Summary>>> {
    let spans = Spans::default();
    let read = spans::Read {
        plan,
        roles: Roles::bind(&plan.scan(), text::text_field).0,
        names: spans.names.clone(),
    };
    Optional(
        read.roles.has_any().then_some(read),
        move |found: spans::Nesting<'p, 't>| {
            let (groups, _) = found.tally.into_groups(&spans);
            groups
                .into_iter()
                .map(|group| group.summary(|totals| totals.durations))
                .collect()
        },
    )
}

/// The slowest span with a name, and its machine.
pub(super) fn slowest_span(
    source: &Scan<'_>,
    selection: &Selection,
    name: &str,
) -> Result<(usize, Worst)> {
    let plan = plan(&selection.scope(source)?)?;
    let (_, scan) = Roles::bind(&plan.scan(), text::text_field);
    let all = scan.fold(&summaries(&plan))?.unwrap_or_default();
    if all.is_empty() {
        return Err(nothing_marked(&scan, "spans", "`B|pid|name` and `E|pid`"));
    }
    let named = all.iter().filter(|summary| summary.name == name);
    let slowest =
        named.filter_map(|summary| Some((summary.machine, summary.durations.worst().next()?)));
    slowest
        .max_by_key(|(_, span)| span.duration)
        .ok_or_else(|| {
            let hint = suggestion(name, all.iter().map(|summary| summary.name.clone()));
            Error::new(
                ErrorKind::NotFound,
                format!("no whole span is called `{name}`{hint}"),
            )
        })
}
