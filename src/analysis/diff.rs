//! Compares the tables of one analysis for two recordings.

use std::cmp::Ordering;

use super::catalog::Request;
use super::words;
use crate::Result;
use crate::base::faults::invalid;
use crate::table::{Cell, ColumnKind, Columns, Table};

/// What has changed between two recordings, by any analysis that has keys.
///
/// Tasks are matched by name. Counts and totals of the earlier recording are scaled to the length of the later one.
///
/// ```
/// use tracedat::{Diff, Question, Selection, Trace};
///
/// let (base, hog) = (Trace::open("testdata/causes/base.dat")?, Trace::open("testdata/causes/hog.dat")?);
/// let ask = |trace| Ok::<_, tracedat::Error>(Question::named("sched")?.ask(trace, Selection::new()));
/// let changes = Diff::new(ask(&base)?, ask(&hog)?).rank_by("worst_wakeup").table()?;
/// println!("{:?} has changed most", changes.rows()[0][0]);
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Diff<'t> {
    requests: [Request<'t>; 2],
    ranked: Vec<String>,
}

/// How the values of a column are put together for tasks of one name.
#[derive(Clone, Copy, PartialEq)]
enum Merge {
    /// Only these grow with a recording's length.
    Sum,
    Least,
    /// Means and percentiles cannot be put together, so the greatest stands for them.
    Greatest,
}

struct Measure {
    name: String,
    kind: ColumnKind,
    position: usize,
    merge: Merge,
}

struct Row {
    keys: Vec<Cell>,
    /// Before and after, a value for each measure. `None` if that table lacks the row.
    sides: [Option<Vec<Option<f64>>>; 2],
    /// The position of the ranked measure that has changed most.
    most_changed: usize,
}

/// The columns that matter most in a table of this name. Those that it has are of one kind.
fn usual_ranking(table: &Table) -> &'static [&'static str] {
    match table.name() {
        "sched" => &[
            "running",
            "woken",
            "preempted",
            "uninterruptible",
            "worst_wait",
        ],
        "cpus" => &["tasks", "interrupts", "softirqs"],
        "functions" => &["self"],
        "softirqs" => &["p99"],
        "stacks" => &["weight"],
        "power" => &["time"],
        "memory" => &["bytes"],
        "counters" => &["mean"],
        "histogram" if table.column("sum").is_ok() => &["sum"],
        "histogram" => &["count"],
        _ => &["total"],
    }
}

fn measures_of(table: &Table) -> Vec<Measure> {
    let mut measures = Vec::new();
    for (position, (name, kind)) in table
        .columns()
        .enumerate()
        .skip(table.key_count().unwrap_or(0))
    {
        let has_word = |words: &[&str]| name.split('_').any(|word| words.contains(&word));
        let is_label = ["file", "number", "tgid"].contains(&name)
            || name.ends_with("_cpu")
            || name.ends_with("_pid");
        if is_label
            || ![
                ColumnKind::Signed,
                ColumnKind::Unsigned,
                ColumnKind::Real,
                ColumnKind::Duration,
            ]
            .contains(&kind)
        {
            continue;
        }
        let merge = if has_word(&["min"]) {
            Merge::Least
        } else if has_word(&[
            "max", "worst", "oldest", "mean", "stddev", "p50", "p90", "p99", "percent", "last",
        ]) {
            Merge::Greatest
        } else {
            Merge::Sum
        };
        let kind = if kind == ColumnKind::Unsigned {
            ColumnKind::Signed
        } else {
            kind
        };
        measures.push(Measure {
            name: name.to_owned(),
            kind,
            position,
            merge,
        });
    }
    measures
}

/// The positions of the keys that two recordings can have in common. Where a task has a name, its pid is none of them.
fn shared_keys(table: &Table) -> Result<Vec<usize>> {
    let keys = Vec::from_iter(table.columns().take(table.key_count().unwrap_or(0)));
    if table.key_count().is_none() || keys.iter().any(|(_, kind)| *kind == ColumnKind::Timestamp) {
        return Err(invalid(
            "this table has a row for each moment, and so no keys by which it could be compared",
        ));
    }
    let has_names = keys
        .iter()
        .any(|(name, _)| ["task", "process"].contains(name));
    let is_own =
        |name: &str| name == "file" || has_names && (name.ends_with("pid") || name == "tgid");
    Ok((0..keys.len())
        .filter(|&position| !is_own(keys[position].0))
        .collect())
}

fn number(cell: &Cell) -> Option<f64> {
    match *cell {
        Cell::Integer(number) => Some(number as f64),
        Cell::Real(number) => Some(number),
        _ => None,
    }
}

fn cell(value: Option<f64>, kind: ColumnKind) -> Cell {
    match value {
        Some(value) if kind == ColumnKind::Real => Cell::Real(value),
        value => Cell::integer(value.map(|value| value.round() as i64)),
    }
}

impl Row {
    fn value(&self, side: usize, measure: usize) -> Option<f64> {
        self.sides[side].as_ref()?[measure]
    }

    /// What is missing counts as 0.
    fn change(&self, measure: usize) -> f64 {
        self.value(1, measure).unwrap_or(0.0) - self.value(0, measure).unwrap_or(0.0)
    }

    fn status(&self) -> &'static str {
        match self.sides {
            [None, _] => "came",
            [_, None] => "went",
            _ => "stayed",
        }
    }

    fn absorb(&mut self, other: &mut Row, measures: &[Measure]) {
        for (own, other) in self.sides.iter_mut().zip(&mut other.sides) {
            let Some(other) = other.take() else { continue };
            let own = own.get_or_insert_with(|| vec![None; measures.len()]);
            for ((own, other), measure) in own.iter_mut().zip(other).zip(measures) {
                *own = own
                    .iter()
                    .copied()
                    .chain(other)
                    .reduce(|a, b| match measure.merge {
                        Merge::Sum => a + b,
                        Merge::Least => a.min(b),
                        Merge::Greatest => a.max(b),
                    });
            }
        }
    }
}

/// A row for each key of either table. The sums of the first are multiplied by `scale`.
fn matched_rows(tables: &[Table; 2], keys: &[usize], measures: &[Measure], scale: f64) -> Vec<Row> {
    let mut rows = Vec::new();
    for (side, table) in tables.iter().enumerate() {
        for cells in table.rows() {
            let value = |measure: &Measure| {
                let is_scaled = side == 0 && measure.merge == Merge::Sum;
                Some(number(&cells[measure.position])? * if is_scaled { scale } else { 1.0 })
            };
            let mut sides = [None, None];
            sides[side] = Some(measures.iter().map(value).collect());
            rows.push(Row {
                keys: keys.iter().map(|&key| cells[key].clone()).collect(),
                sides,
                most_changed: 0,
            });
        }
    }
    let compare = |a: &Row, b: &Row| {
        a.keys
            .iter()
            .zip(&b.keys)
            .map(|(a, b)| a.rising_order(b))
            .fold(Ordering::Equal, Ordering::then)
    };
    rows.sort_by(compare);
    rows.dedup_by(|later, first| {
        let is_same = later.keys == first.keys;
        if is_same {
            first.absorb(later, measures);
        }
        is_same
    });
    rows
}

impl<'t> Diff<'t> {
    /// Both should ask the same question with the same parameters.
    pub fn new(before: Request<'t>, after: Request<'t>) -> Diff<'t> {
        Diff {
            requests: [before, after],
            ranked: Vec::new(),
        }
    }

    /// Adds a column by whose change the rows are ranked, in place of the analysis's usual ones.
    pub fn rank_by(mut self, column: &str) -> Diff<'t> {
        self.ranked.push(column.to_owned());
        self
    }

    /// The table `diff`, with what has changed most first. After the keys come `status` (`came`, `went` or `stayed`), the ranked
    /// `column` that has changed most, and its `before`, `after`, `change` and `percent`. Then each column of numbers follows
    /// as `NAME_before`, `NAME_after` and `NAME_change`.
    pub fn table(&self) -> Result<Table> {
        let tables = [self.requests[0].table()?, self.requests[1].table()?];
        let names = |table: &Table| {
            Vec::from_iter(
                table
                    .columns()
                    .map(|(name, _)| name.to_owned())
                    .filter(|name| name != "file"),
            )
        };
        if names(&tables[0]) != names(&tables[1]) {
            return Err(invalid("the two tables have different columns"));
        }
        let (keys, measures) = (shared_keys(&tables[1])?, measures_of(&tables[1]));
        let ranked = self.ranked_measures(&tables[1], &measures)?;
        let lengths = self.requests.each_ref().map(Request::traced_time);
        let scale = if lengths.contains(&0) {
            1.0
        } else {
            lengths[1] as f64 / lengths[0] as f64
        };
        let mut rows = matched_rows(&tables, &keys, &measures, scale);
        for row in &mut rows {
            let changes = ranked
                .iter()
                .rev()
                .map(|&measure| (measure, row.change(measure).abs()));
            row.most_changed = changes
                .max_by(|a, b| a.1.total_cmp(&b.1))
                .map_or(0, |(measure, _)| measure);
        }
        rows.sort_by(|a, b| {
            b.change(b.most_changed)
                .abs()
                .total_cmp(&a.change(a.most_changed).abs())
        });

        let mut columns = Columns::<Row>::new("diff");
        for (position, &key) in keys.iter().enumerate() {
            let (name, kind) = tables[1]
                .columns()
                .nth(key)
                .unwrap_or(("", ColumnKind::Text));
            columns = columns
                .column(name, kind, move |row| row.keys[position].clone())
                .notation(tables[1].notation_of(key));
        }
        let table = add_changes(columns, &measures, measures[ranked[0]].kind).table(&rows);
        Ok(table.with_remarks(self.remarks(&tables, lengths, scale)))
    }

    /// For the question `stacks`, the flame graph of the later recording. What has grown is red, and what has shrunk blue.
    #[cfg(feature = "flame")]
    pub fn to_svg(&self) -> Result<String> {
        let table = self.table()?;
        let columns = ["stack", "weight_before", "weight_after"].map(|name| table.column(name));
        let [Ok(stack), Ok(before), Ok(after)] = columns else {
            return Err(invalid("only stacks can be drawn"));
        };
        let weight = |cell: &Cell| number(cell).unwrap_or(0.0) as u64;
        let stacks = table.rows().iter().filter_map(|row| match &row[stack] {
            Cell::Text(text) => Some((
                std::str::from_utf8(text).ok()?,
                [weight(&row[before]), weight(&row[after])],
            )),
            _ => None,
        });
        super::flame::differential_svg(stacks.collect())
    }

    /// Their positions among `measures`. There is at least one.
    fn ranked_measures(&self, table: &Table, measures: &[Measure]) -> Result<Vec<usize>> {
        let given = Vec::from_iter(self.ranked.iter().map(String::as_str));
        let mut ranked = Vec::new();
        for name in if given.is_empty() {
            usual_ranking(table)
        } else {
            &given
        } {
            let column = table.column(name)?;
            let position = measures
                .iter()
                .position(|measure| measure.position == column);
            ranked.push(position.ok_or_else(|| {
                invalid(format!(
                    "`{name}` is no amount, so nothing can be ranked by it"
                ))
            })?);
        }
        if ranked
            .iter()
            .any(|&position| measures[position].kind != measures[ranked[0]].kind)
        {
            return Err(invalid("times cannot be ranked together with counts"));
        }
        Ok(ranked)
    }

    fn remarks(&self, tables: &[Table; 2], lengths: [u64; 2], scale: f64) -> Vec<String> {
        let mut remarks = Vec::new();
        if lengths[0] != lengths[1] {
            let [before, after] =
                [0, 1].map(|side| words::duration(lengths[side], self.requests[side].clock()));
            remarks.push(format!("the recordings last {before} and {after}, so the counts and totals of the first are multiplied by {scale:.3}"));
        }
        for (side, table) in ["before", "after"].into_iter().zip(tables) {
            remarks.extend(
                table
                    .remarks()
                    .iter()
                    .map(|remark| format!("{side}: {remark}")),
            );
        }
        remarks
    }
}

/// `kind` is that of the ranked measures.
fn add_changes<'c>(
    columns: Columns<'c, Row>,
    measures: &'c [Measure],
    kind: ColumnKind,
) -> Columns<'c, Row> {
    let mut columns = columns
        .text("status", |row| row.status())
        .column("column", ColumnKind::Text, |row| {
            Cell::text(&measures[row.most_changed].name)
        })
        .column("before", kind, move |row| {
            cell(row.value(0, row.most_changed), kind)
        })
        .column("after", kind, move |row| {
            cell(row.value(1, row.most_changed), kind)
        })
        .column("change", kind, move |row| {
            cell(Some(row.change(row.most_changed)), kind)
        })
        .real("percent", |row| {
            let before = row
                .value(0, row.most_changed)
                .filter(|&before| before != 0.0)?;
            Some(100.0 * row.change(row.most_changed) / before.abs())
        });
    for (position, &Measure { ref name, kind, .. }) in measures.iter().enumerate() {
        columns = columns
            .column(&format!("{name}_before"), kind, move |row| {
                cell(row.value(0, position), kind)
            })
            .column(&format!("{name}_after"), kind, move |row| {
                cell(row.value(1, position), kind)
            })
            .column(&format!("{name}_change"), kind, move |row| {
                cell(Some(row.change(position)), kind)
            });
    }
    columns
}
