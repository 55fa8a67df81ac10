//! Sorts the table of an analysis, and prints or exports it.

use clap::Args;
use tracedat::{Cell, Check, Clock, ColumnKind, ErrorKind, Export, Order, Question, Scan, Table};

use crate::output::Output;
use crate::table::{TextTable, print_line};
use crate::{Failure, Outcome};

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct Results {
    /// Sort by this column: the greatest number first, or text from A; +COLUMN turns that around
    #[arg(long, value_name = "COLUMN")]
    sort: Option<String>,
    /// Keep only the first N rows
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Make it a check: print the rows that meet CONDITION, such as 'worst_wakeup > 40ms', and exit with 3 if
    /// there are any. An empty table fails too, and so does a trace with losses
    #[arg(long, value_name = "CONDITION", value_parser = Check::new)]
    fail_if: Option<Check>,
    /// Let the check pass although events were lost
    #[arg(long, requires = "fail_if")]
    allow_losses: bool,
    #[command(flatten)]
    pub(crate) output: Output,
}

/// How durations are shown: in a fraction of a second if the clock counts nanoseconds, and else as
/// they are.
pub(crate) struct Unit<'c> {
    pub(crate) clock: &'c Clock,
    /// The length of the unit.
    nanoseconds: u32,
}

impl<'c> Unit<'c> {
    pub(crate) fn new(clock: &'c Clock, nanoseconds: u32) -> Unit<'c> {
        Unit { clock, nanoseconds }
    }

    /// That of one of the library's questions.
    pub(crate) fn of(question: &str, scan: &Scan<'c>) -> Outcome<Unit<'c>> {
        Ok(Unit::new(scan.clock(), Question::named(question)?.unit))
    }

    pub(crate) fn name(&self) -> String {
        match self.nanoseconds {
            _ if !self.clock.is_nanoseconds() => format!("counts of the clock {}", self.clock),
            1 => "nanoseconds".to_owned(),
            1000 => "microseconds".to_owned(),
            _ => "milliseconds".to_owned(),
        }
    }

    pub(crate) fn format(&self, value: Option<f64>) -> String {
        match value {
            Some(value) if self.clock.is_nanoseconds() && self.nanoseconds > 1 => {
                format!("{:.3}", value / f64::from(self.nanoseconds))
            }
            Some(value) => format!("{value:.0}"),
            None => "-".to_owned(),
        }
    }

    pub(crate) fn format_cell(&self, cell: &Cell, kind: ColumnKind) -> String {
        match (cell, kind) {
            // Printing a float takes several times as long, and a table may have a million of these.
            (&Cell::Integer(duration @ 0..0x1_0000_0000_0000), ColumnKind::Duration)
                if self.clock.is_nanoseconds() && self.nanoseconds >= 1000 =>
            {
                let step = u64::from(self.nanoseconds / 1000);
                let thousandths = (duration as u64 + step / 2) / step;
                format!("{}.{:03}", thousandths / 1000, thousandths % 1000)
            }
            (Cell::Integer(duration), ColumnKind::Duration) => self.format(Some(*duration as f64)),
            (Cell::Integer(time), ColumnKind::Timestamp) => self.clock.format_time(*time as u64),
            (Cell::Integer(number), _) => number.to_string(),
            (Cell::Real(number), _) => format!("{number:.1}"),
            (Cell::Text(text), _) => tracedat::printable(text).into_owned(),
            (Cell::Flag(flag), _) => flag.to_string(),
            _ => "-".to_owned(),
        }
    }
}

impl Results {
    pub(crate) fn checks(&self) -> bool {
        self.fail_if.is_some()
    }

    pub(crate) fn arranges(&self) -> bool {
        self.sort.is_some() || self.top.is_some() || self.checks()
    }

    /// A check fails if its analysis finds nothing to make a table of, as for a misspelt task.
    pub(crate) fn answered<T>(&self, answer: tracedat::Result<T>) -> Outcome<T> {
        let finds_nothing = [
            ErrorKind::NotFound,
            ErrorKind::Invalid,
            ErrorKind::Unsupported,
        ];
        answer.map_err(
            |error| match self.checks() && finds_nothing.contains(&error.kind()) {
                true => Failure::Check(format!("there is no table: {error}")),
                false => error.into(),
            },
        )
    }

    /// The order in which to make a table. A check has to see every row first.
    pub(crate) fn order(&self) -> Order {
        if self.checks() {
            Order::default()
        } else {
            self.wanted_order()
        }
    }

    fn wanted_order(&self) -> Order {
        let order = self
            .sort
            .iter()
            .fold(Order::default(), |order, column| order.by(column));
        self.top.into_iter().fold(order, Order::top)
    }

    pub(crate) fn arrange(&self, mut table: Table) -> Outcome<Table> {
        self.order().apply(&mut table)?;
        Ok(table)
    }

    /// Prints or exports a table that is in its [order](Self::order), or the rows of it that fail the check.
    pub(crate) fn write(&self, table: Table, source: &Scan<'_>, unit: &Unit<'_>) -> Outcome {
        self.write_with(table, source, |table| {
            if table
                .columns()
                .any(|(_, kind)| kind == ColumnKind::Duration)
            {
                print_line(format!("Times are in {}.", unit.name()))?;
            }
            // A stack would make a line too long to read.
            let shown = table
                .columns()
                .filter(|(_, kind)| *kind != ColumnKind::Texts);
            print_columns(
                table,
                &Vec::from_iter(shown.map(|(name, _)| (name, name))),
                unit,
            )
        })
    }

    /// The same, with another way to print it.
    pub(crate) fn write_with(
        &self,
        table: Table,
        source: &Scan<'_>,
        print: impl FnOnce(&Table) -> Outcome,
    ) -> Outcome {
        let show = |table: Table| match self.output.format() {
            Some(format) => self.output.write(Export::table(format, &table, source)),
            None if self.checks() && table.rows().is_empty() => Ok(()),
            None => print(&table.for_people()),
        };
        let Some(check) = &self.fail_if else {
            return show(table);
        };
        let verdict = check
            .clone()
            .allow_losses(self.allow_losses)
            .run(&table, source)?;
        let mut rows = verdict.rows().clone();
        self.wanted_order().apply(&mut rows)?;
        let shown = show(rows);
        // A closed pipe must not make it pass.
        match verdict.failure() {
            Some(reason) => Err(Failure::Check(
                reason.replace("`Check::allow_losses`", "`--allow-losses`"),
            )),
            None => shown,
        }
    }
}

/// Prints some of a table's columns, each given by its name and its heading.
pub(crate) fn print_columns(table: &Table, columns: &[(&str, &str)], unit: &Unit<'_>) -> Outcome {
    let kinds: Vec<_> = table.columns().map(|(_, kind)| kind).collect();
    let positions = columns
        .iter()
        .map(|(name, _)| table.column(name))
        .collect::<Result<Vec<_>, _>>()?;
    let mut text = TextTable::with_alignment(
        positions
            .iter()
            .map(|&position| kinds[position] == ColumnKind::Text)
            .collect(),
    );
    text.add(columns.iter().map(|(_, heading)| heading));
    // One decimal would say little of a column whose numbers are all small.
    let is_large = |cell: &Cell| matches!(cell, Cell::Real(number) if number.abs() >= 10.0);
    let is_small = Vec::from_iter((0..kinds.len()).map(|column| {
        kinds[column] == ColumnKind::Real && !table.rows().iter().any(|row| is_large(&row[column]))
    }));
    for row in table.rows() {
        text.add(positions.iter().map(|&position| match &row[position] {
            Cell::Real(number) if is_small[position] => format!("{number:.2}"),
            cell => unit.format_cell(cell, kinds[position]),
        }));
    }
    Ok(text.print()?)
}
