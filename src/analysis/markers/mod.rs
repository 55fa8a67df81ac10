//! The spans and counters that programs write to `trace_marker`.

pub(super) mod counters;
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
use crate::table::Table;
use crate::{Analysis, Error, ErrorKind, Result, Scan, TraceKind};
use spans::{Span, Spans, Totals};
use states::StateTimes;

pub(super) fn table(source: &Scan<'_>, selection: &Selection, view: View<'_>) -> Result<Table> {
    let plan = Plan::new::<Spans>(source, selection, view)?;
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
    let remark =
        format!("not counted, because they began before the recording or a gap: {strays} spans");
    Ok(table.with_remarks((strays > 0).then_some(remark)))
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
