//! The tables that do not hold events: spans, softirq statistics and metadata.

use super::pipeline::Tables;
use super::progress::Progress;
use super::table::ColumnType::{self, Bool, Real, Text, Texts};
use super::table::{Cell, Schema};
use crate::{
    CallChain, ColumnKind, CpuStats, InterruptTimes, Result, Scan, Table, Timeline, Trace,
};

const I32: ColumnType = ColumnType::I32;
const I64: ColumnType = ColumnType::I64;

pub(super) fn write_spans(
    timeline: &Timeline<'_>,
    progress: &Progress<'_>,
    sink: &mut dyn Tables,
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
        ("file", I32),
    ];
    let has_files = timeline.source().traces().len() > 1;
    let mut columns = columns[..columns.len() - usize::from(!has_files)].to_vec();
    columns.push(("waker_context", Text));
    let table = sink.table(Schema::side_table("spans", &columns))?;
    for (number, span) in (0..).zip(timeline.spans()) {
        let span = span?;
        progress.reach(number, span.end());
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
        let context = Cell::maybe(span.waker_context(), |context| Cell::text(context.name()));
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
            if has_files {
                Cell::int(task.file() as i64)
            } else {
                context
            },
            context,
        ];
        sink.add_row(table, &row[..columns.len()])?;
    }
    Ok(())
}

pub(super) fn write_softirqs(times: &InterruptTimes, sink: &mut dyn Tables) -> Result<()> {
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
    let mut schema = Schema::side_table(
        "softirqs",
        &[("vector", Text), ("number", I32), ("unmatched", I64)],
    );
    for prefix in ["", "raise_to_entry_", "entry_to_exit_"] {
        schema
            .columns
            .extend(statistics.map(|(name, kind)| (format!("{prefix}{name}"), kind)));
    }
    let table = sink.table(schema)?;
    for vector in times.softirqs().iter().chain([times.all_softirqs()]) {
        let mut row = vec![
            Cell::text(vector.name()),
            Cell::maybe(vector.vector(), Cell::int),
            Cell::uint(vector.unmatched()),
        ];
        for values in [
            vector.raise_to_exit(),
            vector.raise_to_entry(),
            vector.entry_to_exit(),
        ] {
            row.extend([
                Cell::uint(values.count()),
                Cell::maybe(values.min(), Cell::int),
                Cell::maybe(values.max(), Cell::int),
                Cell::maybe(values.max_at(), |(time, _)| Cell::uint(time)),
                Cell::maybe(values.max_at(), |(_, cpu)| Cell::int(cpu)),
                Cell::maybe(values.mean(), Cell::Real),
                Cell::maybe(values.standard_deviation(), Cell::Real),
                Cell::maybe(values.percentile(50.0), Cell::int),
                Cell::maybe(values.percentile(90.0), Cell::int),
                Cell::maybe(values.percentile(99.0), Cell::int),
            ]);
        }
        sink.add_row(table, &row)?;
    }
    Ok(())
}

pub(super) fn write_table(source: &Table, sink: &mut dyn Tables) -> Result<()> {
    let column_type = |kind| match kind {
        ColumnKind::Text => Text,
        ColumnKind::Real => Real,
        ColumnKind::Unsigned => ColumnType::U64,
        _ => I64,
    };
    let columns: Vec<_> = source
        .columns()
        .map(|(name, kind)| (name, column_type(kind)))
        .collect();
    let table = sink.table(Schema::side_table(source.name(), &columns))?;
    for row in source.rows() {
        let cells = row.iter().map(|cell| match cell {
            crate::Cell::Null => Cell::Null,
            crate::Cell::Integer(negative @ ..0) => Cell::int(*negative as i64),
            crate::Cell::Integer(number) => Cell::uint(*number as u64),
            crate::Cell::Real(number) => Cell::Real(*number),
            crate::Cell::Text(text) => Cell::text(text),
        });
        sink.add_row(table, &Vec::from_iter(cells))?;
    }
    Ok(())
}

/// Keys and values that say where a trace comes from and what its times mean.
pub(super) fn describe(trace: &Trace) -> Vec<(String, Vec<u8>)> {
    let mut facts = Vec::new();
    if let Some(path) = trace.path() {
        let bytes = path.as_os_str().as_encoded_bytes();
        facts.push(("source".to_owned(), bytes.to_vec()));
    }
    let mut add = |key: &str, value: &str| facts.push((key.to_owned(), value.into()));
    let clock = trace.clock();
    let time_unit = if clock.is_nanoseconds() {
        "ns"
    } else {
        "count"
    };
    add("schema", "1");
    add("clock", clock.name());
    add("time_unit", time_unit);
    if let Some(uname) = trace.metadata().uname() {
        add("kernel", uname.release());
        add("machine", uname.machine());
        add("host", uname.host());
    }
    add("cpus", &trace.cpu_count().to_string());
    let stats = trace.metadata().cpu_stats();
    if !stats.is_empty() {
        let sum =
            |count: fn(&CpuStats) -> u64| stats.iter().map(count).fold(0, u64::saturating_add);
        add("overruns", &sum(CpuStats::overruns).to_string());
        add(
            "commit_overruns",
            &sum(CpuStats::commit_overruns).to_string(),
        );
        add("dropped_events", &sum(CpuStats::dropped_events).to_string());
    }
    for instance in trace.buffers().iter().filter(|buffer| !buffer.is_top()) {
        let key = format!("clock.{}", instance.name());
        add(&key, instance.clock().name());
    }
    facts
}

pub(super) fn write_metadata(scan: &Scan<'_>, sink: &mut dyn Tables) -> Result<()> {
    let table = sink.table(Schema::side_table(
        "metadata",
        &[("file", I32), ("key", Text), ("value", Text)],
    ))?;
    for (file, trace) in (0..).zip(scan.traces()) {
        for (key, value) in describe(trace) {
            let row = [Cell::int(file), Cell::text(&key), Cell::text(&value)];
            sink.add_row(table, &row)?;
        }
    }
    Ok(())
}
