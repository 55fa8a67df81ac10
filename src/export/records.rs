//! The tables that do not hold events: spans, softirq statistics and metadata.

use super::Progress;
use super::table::ColumnType::{self, Bool, Real, Text, Texts};
use super::table::{Cell, Schema, Sink};
use crate::analysis::{InterruptTimes, Timeline};
use crate::base::error::Result;
use crate::event::CallChain;
use crate::scan::Scan;
use crate::trace::Trace;

const I32: ColumnType = ColumnType::I32;
const I64: ColumnType = ColumnType::I64;

pub(super) fn write_spans(
    timeline: &Timeline<'_>,
    progress: &mut Progress<'_>,
    sink: &mut dyn Sink,
) -> Result<()> {
    let columns = [
        ("pid", I32),
        ("comm", Text),
        ("state", Text),
        ("cpu", I32),
        ("start", I64),
        ("duration", I64),
        ("open", Bool),
        ("task", I64),
        ("waker", I32),
        ("vruntime_difference", I64),
        ("off_stack", Texts),
        ("on_stack", Texts),
        ("wakeup_stack", Texts),
    ];
    let table = sink.table(Schema::plain("spans", &columns))?;
    timeline.spans().try_for_each(|span| {
        let span = span?;
        progress.reach(span.end());
        let names = |chain: &CallChain<'_>| {
            chain
                .frames()
                .map(|frame| frame.to_string())
                .collect::<Vec<_>>()
        };
        let stacks =
            [span.off_stack(), span.on_stack(), span.wakeup_stack()].map(|chain| chain.map(names));
        let [off, on, wakeup] = stacks
            .each_ref()
            .map(|stack| Cell::maybe(stack.as_deref(), Cell::Texts));
        let task = span.task();
        let row = [
            Cell::int(task.pid()),
            Cell::text(task.name_bytes()),
            Cell::text(span.state().name()),
            Cell::int(span.cpu()),
            Cell::uint(span.start()),
            Cell::uint(span.duration()),
            Cell::Bool(span.is_open()),
            Cell::int(task.id() as i64),
            Cell::maybe(span.waker(), Cell::int),
            Cell::maybe(span.vruntime_difference(), Cell::int),
            off,
            on,
            wakeup,
        ];
        sink.row(table, &row).map(drop)
    })
}

pub(super) fn write_softirqs(times: &InterruptTimes, sink: &mut dyn Sink) -> Result<()> {
    let statistics = [
        ("count", I64),
        ("min", I64),
        ("max", I64),
        ("max_at", I64),
        ("max_cpu", I32),
        ("mean", Real),
        ("stddev", Real),
        ("p50", I64),
        ("p90", I64),
        ("p99", I64),
    ];
    let mut schema = Schema::plain(
        "softirqs",
        &[("vector", Text), ("number", I32), ("unmatched", I64)],
    );
    for prefix in ["", "raise_to_entry_", "entry_to_exit_"] {
        schema
            .columns
            .extend(statistics.map(|(name, kind)| (format!("{prefix}{name}"), kind)));
    }
    let table = sink.table(schema)?;
    times
        .softirqs()
        .iter()
        .chain([times.all_softirqs()])
        .try_for_each(|times| {
            let mut row = vec![
                Cell::text(times.name()),
                Cell::maybe(times.vector(), Cell::int),
                Cell::uint(times.unmatched()),
            ];
            for values in [
                times.raise_to_exit(),
                times.raise_to_entry(),
                times.entry_to_exit(),
            ] {
                row.extend([
                    Cell::uint(values.count()),
                    Cell::maybe(values.min(), Cell::int),
                    Cell::maybe(values.max(), Cell::int),
                ]);
                row.extend([
                    Cell::maybe(values.max_at(), |at| Cell::uint(at.0)),
                    Cell::maybe(values.max_at(), |at| Cell::int(at.1)),
                ]);
                row.extend(
                    [values.mean(), values.standard_deviation()]
                        .map(|value| Cell::maybe(value, Cell::Real)),
                );
                row.extend(
                    [50.0, 90.0, 99.0]
                        .map(|percent| Cell::maybe(values.percentile(percent), Cell::int)),
                );
            }
            sink.row(table, &row).map(drop)
        })
}

/// Keys and values that say where a trace comes from and what its times mean.
pub(super) fn describe(trace: &Trace) -> Vec<(String, Vec<u8>)> {
    let (uname, unit) = (trace.metadata().uname(), |is_nanoseconds| {
        if is_nanoseconds { "ns" } else { "count" }
    });
    let facts = [
        ("schema", Some("1".to_owned())),
        ("clock", Some(trace.clock().to_string())),
        (
            "time_unit",
            Some(unit(trace.clock().is_nanoseconds()).to_owned()),
        ),
        ("kernel", uname.map(|uname| uname.release().to_owned())),
        ("machine", uname.map(|uname| uname.machine().to_owned())),
        ("host", uname.map(|uname| uname.host().to_owned())),
        ("cpus", Some(trace.cpu_count().to_string())),
    ];
    let instances = trace.buffers().iter().filter(|buffer| !buffer.is_top());
    let source = trace.path().map(|path| {
        (
            "source".to_owned(),
            path.as_os_str().as_encoded_bytes().to_vec(),
        )
    });
    let facts = facts
        .into_iter()
        .filter_map(|(key, value)| Some((key.to_owned(), value?)));
    let clocks = instances.map(|buffer| {
        (
            format!("clock.{}", buffer.name()),
            buffer.clock().to_string(),
        )
    });
    source
        .into_iter()
        .chain(
            facts
                .chain(clocks)
                .map(|(key, value)| (key, value.into_bytes())),
        )
        .collect()
}

pub(super) fn write_metadata(scan: &Scan<'_>, sink: &mut dyn Sink) -> Result<()> {
    let table = sink.table(Schema::plain(
        "metadata",
        &[("file", I32), ("key", Text), ("value", Text)],
    ))?;
    for (file, trace) in (0..).zip(scan.traces()) {
        describe(trace).iter().try_for_each(|(key, value)| {
            sink.row(
                table,
                &[Cell::int(file), Cell::text(key), Cell::text(value)],
            )
            .map(drop)
        })?;
    }
    Ok(())
}
