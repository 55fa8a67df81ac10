//! Counts of events, and statistics of their fields, by keys.

mod key;
#[cfg(feature = "serde")]
mod packed;
mod sql;

use std::cmp::Ordering;
use std::collections::HashSet;

use foldhash::HashMap;

use super::instances::checked_period;
use super::machines::{Machines, Origin};
use super::roles::{key_limit, nothing_recorded};
use super::syscall_names::SyscallNames;
use crate::base::faults::{beyond_limit, invalid, wrong_type};
use crate::table::{Cell, ColumnKind, Columns, Distribution, Table};
use crate::{Analysis, Event, Field, Format, FormatId, Loss, Result, Scan, Slice};
use key::{Key, Style};

/// Counts events by some keys, without order and on the scan's threads.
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
    /// There is at least one.
    formats: Vec<&'t Format>,
    /// That of a series.
    period: Option<u64>,
    /// Each with the name of its column, if it was given one.
    keys: Vec<(String, Option<String>)>,
    values: Vec<String>,
}

/// The keys and values of one format. Each namesake has its own.
struct Binding<'t> {
    keys: Vec<Key<'t>>,
    values: Vec<&'t Field>,
    syscalls: SyscallNames,
}

#[derive(Clone)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(from = "packed::Row", into = "packed::Row"))]
struct Row {
    keys: Vec<Cell>,
    count: u64,
    values: Vec<Distribution>,
    origin: Origin,
}

struct Count<'t> {
    bindings: Vec<Binding<'t>>,
    /// Positions in `bindings`.
    by_format: HashMap<FormatId, usize>,
    machines: Machines,
    most_rows: usize,
}

/// The rows, by what tells their events apart.
#[derive(Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
struct Tally {
    rows: HashMap<Box<[u8]>, Row>,
    identity: Vec<u8>,
}

impl<'t> Histogram<'t> {
    /// A histogram of the events of `format`, and of its [namesakes](Scan::namesakes).
    pub fn new(source: impl Into<Scan<'t>>, format: &'t Format) -> Histogram<'t> {
        Histogram {
            scan: source.into(),
            formats: vec![format],
            period: None,
            keys: Vec::new(),
            values: Vec::new(),
        }
    }

    /// Counts the events of another format too. It must have the fields that are used.
    pub fn and(mut self, format: &'t Format) -> Histogram<'t> {
        self.formats.push(format);
        self
    }

    /// Makes it a series in time, as [`Timings::every`](crate::Timings::every) does.
    pub fn every(self, period: u64) -> Histogram<'t> {
        Histogram {
            period: Some(period),
            ..self
        }
    }

    /// Adds a key: a field, which shows as its name where it has one, or `task`, `cpu`, `file`, `stack` or `event`.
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
        let scan = self
            .scan
            .clone()
            .formats(self.formats.iter().copied())
            .distinct();
        let mut formats = scan.selected_formats().unwrap_or_default();
        formats.retain(|&format| format != self.formats[0]);
        formats.insert(0, self.formats[0]);
        let count = Count {
            bindings: formats
                .iter()
                .map(|format| self.bind(format))
                .collect::<Result<_>>()?,
            by_format: formats
                .iter()
                .map(|format| format.unique_id())
                .zip(0..)
                .collect(),
            machines: Machines::of(&scan),
            most_rows: key_limit(scan.limits()),
        };
        let rows = scan.fold(&count)?;
        if rows.is_empty() {
            let names = Vec::from_iter(self.formats.iter().map(|format| format.name()));
            return Err(nothing_recorded(
                &scan,
                &names.join(" or "),
                &format!("-e {}", names.join(" -e ")),
            ));
        }
        self.make_table(&count.bindings[0].keys, rows)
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
        let period = self
            .period
            .map(|period| checked_period(period).map(Key::Period));
        let keys = self.keys.iter().map(|(text, _)| Key::bind(text, format));
        Ok(Binding {
            keys: period.into_iter().chain(keys).collect::<Result<_>>()?,
            values: self.values.iter().map(value).collect::<Result<_>>()?,
            syscalls: SyscallNames::of(trace),
        })
    }

    fn make_table(&self, keys: &[Key<'_>], rows: Vec<Row>) -> Result<Table> {
        let fits = |values: &Distribution| i64::try_from(values.sum()).is_ok();
        let is_sum_exact = rows.iter().flat_map(|row| &row.values).all(fits);
        let statistics = self.add_statistics(Columns::new(""), is_sum_exact);
        // A key gives way if it has the name of a statistic, or of an earlier key.
        let mut taken: HashSet<_> = statistics
            .heading()
            .columns()
            .map(|(name, _)| name.to_owned())
            .collect();
        let names = self
            .period
            .iter()
            .map(|_| None)
            .chain(self.keys.iter().map(|(_, name)| name.as_deref()));
        let mut columns = Columns::<Row>::new("histogram");
        let mut position = 0;
        for (key, name) in keys.iter().zip(names) {
            for (name, kind) in key.columns(name) {
                let kind = fitting_kind(kind, name, rows.iter().map(|row| &row.keys[position]))?;
                columns = columns
                    .column(&claim(name, &mut taken), kind, move |row| {
                        row.keys[position].clone()
                    })
                    .notation(key.notation());
                position += 1;
            }
        }
        columns = self.add_statistics(columns.are_keys(), is_sum_exact);
        if self.scan.traces().len() > 1 && !keys.iter().any(|key| matches!(key, Key::File)) {
            columns = columns.signed(&claim("file", &mut taken), |row| row.origin.file());
        }
        let mut table = columns.table(rows);
        table.sort_by("count")?;
        if self.period.is_some() {
            table.sort_rising_by(0);
        }
        Ok(table)
    }

    fn add_statistics<'c>(
        &self,
        columns: Columns<'c, Row>,
        is_sum_exact: bool,
    ) -> Columns<'c, Row> {
        let mut columns = columns.signed("count", |row| row.count);
        for (at, field) in self.values.iter().enumerate() {
            let name = |name: &str| match self.values.len() {
                1 => name.to_owned(),
                _ => format!("{field}_{name}"),
            };
            columns = match is_sum_exact {
                true => columns.signed(&name("sum"), move |row| row.values[at].sum()),
                false => columns.real(&name("sum"), move |row| row.values[at].sum() as f64),
            }
            .real(&name("mean"), move |row| row.values[at].mean())
            .signed(&name("p50"), move |row| row.values[at].percentile(50.0))
            .signed(&name("p90"), move |row| row.values[at].percentile(90.0))
            .signed(&name("p99"), move |row| row.values[at].percentile(99.0))
            .signed(&name("max"), move |row| row.values[at].max());
        }
        columns
    }
}

/// The kind of a key's column. `first` is that in the first format, from which others may differ.
fn fitting_kind<'c>(
    first: ColumnKind,
    name: &str,
    cells: impl Iterator<Item = &'c Cell> + Clone,
) -> Result<ColumnKind> {
    let fits = |kind: &ColumnKind| {
        cells.clone().all(|cell| match (cell, kind) {
            (Cell::Null, _) | (Cell::Text(_), ColumnKind::Text) => true,
            (Cell::Integer(number), ColumnKind::Signed) => i64::try_from(*number).is_ok(),
            (Cell::Integer(number), ColumnKind::Unsigned | ColumnKind::Timestamp) => *number >= 0,
            _ => false,
        })
    };
    let kinds = [
        first,
        ColumnKind::Signed,
        ColumnKind::Unsigned,
        ColumnKind::Text,
    ];
    kinds.into_iter().find(fits).ok_or_else(|| {
        invalid(format!(
            "`{name}` is of different types in these events; `{name}.hex` makes text of any number"
        ))
    })
}

/// `wanted`, or that with a number if it is taken.
fn claim(wanted: &str, taken: &mut HashSet<String>) -> String {
    let mut name = wanted.to_owned();
    for number in 2.. {
        if taken.insert(name.clone()) {
            break;
        }
        name = format!("{wanted}_{number}");
    }
    name
}

impl<'t> Analysis<'t> for Count<'t> {
    type State = Tally;
    type Output = Vec<Row>;

    fn select(&self, mut scan: Scan<'t>) -> Scan<'t> {
        let keys = &self.bindings[0].keys;
        if keys.iter().any(Key::needs_task_names) {
            scan = scan.learn_task_names();
        }
        if keys.iter().any(|key| matches!(key, Key::Stack)) {
            scan = scan.call_chains();
        }
        scan
    }

    fn needs_order(&self) -> bool {
        false
    }

    #[cfg(feature = "serde")]
    fn packing(&self) -> Option<crate::Packing<Self::State>> {
        Some(crate::Packing::with_serde())
    }

    fn start(&self, _: &Slice) -> Tally {
        Tally::default()
    }

    #[inline]
    fn observe(&self, tally: &mut Tally, event: &Event<'t>) -> Result<()> {
        let Some(&position) = self.by_format.get(&event.format().unique_id()) else {
            return Ok(());
        };
        let binding = &self.bindings[position];
        tally.identity.clear();
        if self.bindings.len() > 1 {
            tally.identity.extend(position.to_ne_bytes());
        }
        for key in &binding.keys {
            key.write_identity(event, &mut tally.identity);
        }
        let row = match tally.rows.get_mut(&tally.identity[..]) {
            Some(row) => row,
            None => {
                self.check_size(tally.rows.len() + 1)?;
                let row = Row::new(event, binding, self.machines.number(event.trace()));
                tally.rows.entry(tally.identity[..].into()).or_insert(row)
            }
        };
        row.count += 1;
        for (field, values) in binding.values.iter().zip(&mut row.values) {
            if let Some(number) = key::number(field, Style::Number, event.payload()) {
                let name = field.name();
                let too_large =
                    |_| invalid(format!("`{name}` is {number}, and statistics end at 2^63"));
                values.add(number.try_into().map_err(too_large)?);
            }
        }
        Ok(())
    }

    fn append(&self, earlier: &mut Tally, later: Tally) -> Result<()> {
        for (identity, row) in later.rows {
            let entry = earlier.rows.entry(identity);
            entry.and_modify(|own| own.merge(&row)).or_insert(row);
        }
        self.check_size(earlier.rows.len())
    }

    fn finish(&self, tally: Tally, _: &[Loss<'t>]) -> Result<Vec<Row>> {
        Ok(merged(tally.rows.into_values().collect()))
    }
}

impl Count<'_> {
    fn check_size(&self, rows: usize) -> Result<()> {
        if rows > self.most_rows {
            return Err(beyond_limit(
                "the number of rows",
                self.most_rows,
                "max_tasks",
            ));
        }
        Ok(())
    }
}

impl Row {
    fn new(event: &Event<'_>, binding: &Binding<'_>, machine: usize) -> Row {
        let mut keys = Vec::new();
        for key in &binding.keys {
            key.add_cells(event, machine, &binding.syscalls, &mut keys);
        }
        Row {
            keys,
            count: 0,
            values: vec![Distribution::new(); binding.values.len()],
            origin: Origin::One(machine),
        }
    }

    fn merge(&mut self, other: &Row) {
        self.count += other.count;
        self.origin.add(other.origin);
        for (own, other) in self.values.iter_mut().zip(&other.values) {
            own.merge(other);
        }
    }
}

/// Adds up the rows that show the same keys, and sorts them by those.
fn merged(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort_by(|a, b| {
        a.keys
            .iter()
            .zip(&b.keys)
            .map(|(a, b)| a.rising_order(b))
            .fold(Ordering::Equal, Ordering::then)
    });
    rows.dedup_by(|later, first| {
        let is_same = later.keys == first.keys;
        if is_same {
            first.merge(later);
        }
        is_same
    });
    rows
}
