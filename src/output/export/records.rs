//! The tables that do not hold events: results, spans and metadata.

use super::pipeline::Tables;
use super::progress::Progress;
use super::table::{Cell, ColumnType, Schema, UniqueNames};
use crate::base::faults::invalid;
use crate::{ColumnKind, Columns, CpuStats, Result, Scan, Table, Timeline, Trace};

/// The rows are written as they come, so that they need not fit in memory.
pub(super) fn write_spans(
    timeline: &Timeline<'_>,
    progress: &Progress<'_>,
    sink: &mut dyn Tables<'_>,
) -> Result<()> {
    let columns = timeline.span_columns();
    let heading = columns.heading();
    let table = create(heading, sink)?;
    let mut row = Vec::new();
    for (number, span) in (0..).zip(timeline.spans()) {
        let span = span?;
        progress.reach(number, span.end());
        row.clear();
        row.extend(columns.cells_of(&span));
        add_row(heading, &row, table, sink)?;
    }
    Ok(())
}

pub(super) fn write_table(source: &Table, sink: &mut dyn Tables<'_>) -> Result<()> {
    let table = create(source, sink)?;
    let mut rows = source.rows().iter();
    rows.try_for_each(|row| add_row(source, row, table, sink))
}

fn create(source: &Table, sink: &mut dyn Tables<'_>) -> Result<usize> {
    if source.columns().len() == 0 {
        return Err(invalid("the table has no columns"));
    }
    let column_type = |kind| match kind {
        ColumnKind::Text => ColumnType::Text,
        ColumnKind::Texts => ColumnType::Texts,
        ColumnKind::Flag => ColumnType::Bool,
        ColumnKind::Real => ColumnType::Real,
        ColumnKind::Small => ColumnType::I32,
        ColumnKind::Unsigned => ColumnType::U64,
        ColumnKind::Signed | ColumnKind::Duration | ColumnKind::Timestamp => ColumnType::I64,
    };
    let mut names = UniqueNames::default();
    let columns = source.columns();
    sink.table(Schema {
        system: None,
        name: source.name().to_owned(),
        columns: columns
            .map(|(name, kind)| (names.claim(name), column_type(kind)))
            .collect(),
    })
}

fn add_row(
    source: &Table,
    row: &[crate::Cell],
    table: usize,
    sink: &mut dyn Tables<'_>,
) -> Result<()> {
    let mut cells = Vec::with_capacity(row.len());
    for (cell, (name, kind)) in row.iter().zip(source.columns()) {
        cells.push(match *cell {
            crate::Cell::Null => Cell::Null,
            crate::Cell::Integer(number) if !fits(number, kind) => {
                return Err(invalid(format!(
                    "{number} does not fit the column `{name}`"
                )));
            }
            crate::Cell::Integer(negative @ ..0) => Cell::int(negative as i64),
            crate::Cell::Integer(number) => Cell::uint(number as u64),
            crate::Cell::Real(number) => Cell::Real(number),
            crate::Cell::Flag(flag) => Cell::Bool(flag),
            crate::Cell::Text(ref text) => Cell::text(text),
            crate::Cell::Texts(ref texts) => Cell::Texts(texts),
        });
    }
    sink.add_row(table, &cells)
}

/// A time may be beyond 2^63, and text then shows it as it is.
fn fits(number: i128, kind: ColumnKind) -> bool {
    match kind {
        ColumnKind::Small => i32::try_from(number).is_ok(),
        ColumnKind::Unsigned => u64::try_from(number).is_ok(),
        _ => i64::try_from(number).is_ok() || u64::try_from(number).is_ok(),
    }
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

pub(super) fn write_metadata(scan: &Scan<'_>, sink: &mut dyn Tables<'_>) -> Result<()> {
    let facts_of = |(file, &trace)| describe(trace).into_iter().map(move |fact| (file, fact));
    let table = Columns::<(usize, (String, Vec<u8>))>::new("metadata")
        .small("file", |(file, _)| *file)
        .text("key", |(_, (key, _))| key)
        .text("value", |(_, (_, value))| value)
        .table(scan.traces().iter().enumerate().flat_map(facts_of));
    write_table(&table, sink)
}
