//! Counts of events, and statistics of their fields, by keys.

mod key;
mod sql;

use std::cmp::Ordering;
use std::collections::HashSet;

use foldhash::HashMap;

use super::roles::nothing_recorded;
use super::syscall_names::SyscallNames;
use crate::base::faults::{beyond_limit, invalid, wrong_type};
use crate::table::Distribution;
use crate::table::{Cell, ColumnKind, Table};
use crate::{Event, EventBatch, Field, Format, FormatId, Result, Scan};
use key::{Key, Style};

/// A histogram may have this many rows for each task that the limits allow.
const ROWS_PER_TASK: usize = 10;

/// Counts one kind of event by some keys, without order and on the scan's threads.
///
/// ```
/// use tracedat::{Histogram, Trace};
///
/// let trace = Trace::open("testdata/sched.dat")?;
/// let runtime = trace.format("sched_stat_runtime")?;
/// let table = Histogram::new(&trace, runtime).by("comm").by("cpu").of("runtime").table()?;
/// assert_eq!(table.column("count")?, 2);
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Histogram<'t> {
    scan: Scan<'t>,
    format: &'t Format,
    /// Each with the name of its column, if it was given one.
    keys: Vec<(String, Option<String>)>,
    values: Vec<String>,
}

/// The keys and values of one format. Each namesake has its own.
struct Binding<'t> {
    format: FormatId,
    keys: Vec<Key<'t>>,
    values: Vec<&'t Field>,
    syscalls: SyscallNames,
}

struct Row {
    keys: Vec<Cell>,
    count: u64,
    values: Vec<Distribution>,
}

/// What one thread has counted.
#[derive(Default)]
struct Tally {
    rows: HashMap<Box<[u8]>, Row>,
    identity: Vec<u8>,
}

impl<'t> Histogram<'t> {
    /// A histogram of the events of `format`, and of its [namesakes](Scan::formats).
    pub fn new(source: impl Into<Scan<'t>>, format: &'t Format) -> Histogram<'t> {
        Histogram {
            scan: source.into(),
            format,
            keys: Vec::new(),
            values: Vec::new(),
        }
    }

    /// Adds a key: a field, which shows as its name where it has one, or `task`, `cpu` or `stack`.
    ///
    /// A field may have one of the kernel's modifiers, as in `bytes_req.log2`: `hex`, `sym`,
    /// `sym-offset`, `syscall`, `execname`, `log2` or `buckets=N`; or `number`, to do without names.
    pub fn by(mut self, key: &str) -> Histogram<'t> {
        self.keys.push((key.to_owned(), None));
        self
    }

    /// Adds the `sum`, `mean`, `p50`, `p90`, `p99` and `max` of an integer field. With several
    /// fields, each of these columns starts with its field's name.
    pub fn of(mut self, field: &str) -> Histogram<'t> {
        self.values.push(field.to_owned());
        self
    }

    /// A row for each set of keys that occurs, with its `count`; the most frequent first.
    pub fn table(&self) -> Result<Table> {
        let mut scan = self.scan.clone().formats([self.format]);
        let mut bindings = vec![self.bind(self.format)?];
        for format in scan.selected_formats().unwrap_or_default() {
            if format != self.format {
                bindings.push(self.bind(format)?);
            }
        }
        let keys = &bindings[0].keys;
        if keys.iter().any(Key::needs_task_names) {
            scan = scan.learn_task_names();
        }
        if keys.iter().any(|key| matches!(key, Key::Stack)) {
            scan = scan.call_chains();
        }
        let limit = scan.limits().task_limit().saturating_mul(ROWS_PER_TASK);
        let tallies = scan.fold_batches(Tally::default, |tally, batch| {
            tally.add_batch(batch, &bindings)?;
            if tally.rows.len() > limit {
                return Err(beyond_limit("the number of rows", limit, "max_tasks"));
            }
            Ok(())
        })?;
        let rows = merged(tallies);
        if rows.is_empty() {
            let name = self.format.name();
            return Err(nothing_recorded(&scan, name, &format!("-e {name}")));
        }
        self.make_table(keys, rows)
    }

    fn bind(&self, format: &'t Format) -> Result<Binding<'t>> {
        let traces = self.scan.traces();
        let owner = traces
            .iter()
            .find(|trace| trace.format_of(format.unique_id()).is_some());
        let trace = owner
            .or(traces.first())
            .ok_or_else(|| invalid("the scan has no trace"))?;
        let value = |name: &String| match format.field(name)? {
            field if field.is_integer() => Ok(field),
            field => Err(wrong_type(field, "an integer")),
        };
        Ok(Binding {
            format: format.unique_id(),
            keys: self
                .keys
                .iter()
                .map(|(text, _)| Key::bind(text, format))
                .collect::<Result<_>>()?,
            values: self.values.iter().map(value).collect::<Result<_>>()?,
            syscalls: SyscallNames::of(trace),
        })
    }

    fn make_table(&self, keys: &[Key<'_>], rows: Vec<Row>) -> Result<Table> {
        let fits = |values: &Distribution| i64::try_from(values.sum()).is_ok();
        let is_sum_exact = rows.iter().flat_map(|row| &row.values).all(fits);
        let mut statistics = vec![("count".to_owned(), ColumnKind::Signed)];
        for field in &self.values {
            let prefix = if self.values.len() > 1 {
                format!("{field}_")
            } else {
                String::new()
            };
            for name in ["sum", "mean", "p50", "p90", "p99", "max"] {
                let is_real = name == "mean" || name == "sum" && !is_sum_exact;
                statistics.push((
                    format!("{prefix}{name}"),
                    if is_real {
                        ColumnKind::Real
                    } else {
                        ColumnKind::Signed
                    },
                ));
            }
        }
        // A key gives way if it has the name of another column.
        let mut taken: HashSet<_> = statistics.iter().map(|(name, _)| name.clone()).collect();
        let mut columns = Vec::new();
        for (key, (_, name)) in keys.iter().zip(&self.keys) {
            for (name, kind) in key.columns(name.as_deref()) {
                let mut names = (1..).map(|number| {
                    if number == 1 {
                        name.to_owned()
                    } else {
                        format!("{name}_{number}")
                    }
                });
                columns.extend(
                    names
                        .find(|name| taken.insert(name.clone()))
                        .map(|name| (name, kind)),
                );
            }
        }
        columns.extend(statistics);

        let mut table = Table::new(
            "histogram",
            columns.iter().map(|(name, kind)| (&name[..], *kind)),
        );
        for Row {
            keys: mut cells,
            count,
            values,
        } in rows
        {
            cells.push(Cell::integer(count));
            for values in values {
                cells.push(if is_sum_exact {
                    Cell::Integer(values.sum())
                } else {
                    Cell::Real(values.sum() as f64)
                });
                cells.push(values.mean().map_or(Cell::Null, Cell::Real));
                cells.extend(
                    [50.0, 90.0, 99.0, 100.0]
                        .map(|percent| Cell::optional(values.percentile(percent))),
                );
            }
            table.push(cells);
        }
        table.sort_by("count")?;
        Ok(table)
    }
}

impl Tally {
    fn add_batch(&mut self, batch: &EventBatch<'_>, bindings: &[Binding<'_>]) -> Result<()> {
        for event in batch.events() {
            let format = event.format().unique_id();
            let Some(position) = bindings.iter().position(|binding| binding.format == format)
            else {
                continue;
            };
            let binding = &bindings[position];
            self.identity.clear();
            if position > 0 {
                self.identity.extend(position.to_ne_bytes());
            }
            for key in &binding.keys {
                key.write_identity(&event, &mut self.identity);
            }
            let row = match self.rows.get_mut(&self.identity[..]) {
                Some(row) => row,
                None => self
                    .rows
                    .entry(self.identity[..].into())
                    .or_insert(Row::new(&event, binding)),
            };
            row.count += 1;
            for (field, values) in binding.values.iter().zip(&mut row.values) {
                if let Some(number) = key::number(field, Style::Number, event.payload()) {
                    let too_large = |_| {
                        invalid(format!(
                            "`{}` is {number}, and statistics end at 2^63",
                            field.name()
                        ))
                    };
                    values.add(number.try_into().map_err(too_large)?);
                }
            }
        }
        Ok(())
    }
}

impl Row {
    fn new(event: &Event<'_>, binding: &Binding<'_>) -> Row {
        let mut keys = Vec::new();
        for key in &binding.keys {
            key.add_cells(event, &binding.syscalls, &mut keys);
        }
        Row {
            keys,
            count: 0,
            values: vec![Distribution::new(); binding.values.len()],
        }
    }
}

/// Adds up the rows that show the same keys, and sorts them by those.
fn merged(tallies: Vec<Tally>) -> Vec<Row> {
    let mut rows: Vec<_> = tallies
        .into_iter()
        .flat_map(|tally| tally.rows.into_values())
        .collect();
    let rising = |(a, b): (&Cell, &Cell)| {
        if matches!(a, Cell::Integer(_)) && matches!(b, Cell::Integer(_)) {
            b.order(a)
        } else {
            a.order(b)
        }
    };
    rows.sort_by(|a, b| {
        a.keys
            .iter()
            .zip(&b.keys)
            .map(rising)
            .fold(Ordering::Equal, Ordering::then)
    });
    rows.dedup_by(|later, first| {
        let is_same = later.keys == first.keys;
        if is_same {
            first.count += later.count;
            for (own, other) in first.values.iter_mut().zip(&later.values) {
                own.merge(other);
            }
        }
        is_same
    });
    rows
}
