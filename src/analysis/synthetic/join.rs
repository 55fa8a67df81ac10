//! The builder of a definition.

use std::fmt;

use super::format::make_format;
use super::{Column, Conditions, END, Operand, Operator, START, Side, Source, Synthetic};
use crate::base::faults::{invalid, wrong_type};
use crate::{Error, Field, FieldKind, Filter, Format, Result, Trace};

/// The kernel's own limit.
const MOST_COLUMNS: usize = 64;

/// Builds a [`Synthetic`]. The first wrong name or type is the error of [`build`](Self::build).
///
/// ```
/// use tracedat::{Join, Trace};
///
/// let trace = Trace::open("testdata/sched.dat")?;
/// let waking = trace.format("sched_waking")?;
/// let switch = trace.format("sched_switch")?;
/// let wakeup = Join::new(&trace, "wakeup", waking, switch)
///     .on("pid", "next_pid")
///     .start_field("comm")
///     .end_field_as("prev_comm", "after")
///     .elapsed_microseconds("latency")
///     .filter_result("latency > 1000")
///     .build()?;
/// for event in wakeup.scan(&trace) {
///     println!("{}", event?);
/// }
/// # Ok::<(), tracedat::Error>(())
/// ```
#[must_use]
pub struct Join<'t> {
    trace: &'t Trace,
    name: String,
    pub(super) sides: [Side<'t>; 2],
    columns: Vec<Column<'t>>,
    result_filters: Vec<String>,
    error: Option<Error>,
}

fn check_name(name: &str) -> Result<()> {
    let is_word = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_word && name.len() < 64 && name.starts_with(|c: char| !c.is_ascii_digit()) {
        return Ok(());
    }
    Err(invalid(format!(
        "`{name}` is not a name of letters, digits and underscores"
    )))
}

/// Both operands of a calculation must be numbers, and two times must have the same unit.
fn check_calculation(first: Source<'_>, second: Source<'_>) -> Result<()> {
    for source in [first, second] {
        if let Source::Field(field) = source
            && !field.is_integer()
        {
            return Err(wrong_type(field, "a number"));
        }
    }
    match (first, second) {
        (Source::Stack, _) | (_, Source::Stack) => Err(invalid("a stack is no number")),
        (Source::Nanoseconds, Source::Microseconds)
        | (Source::Microseconds, Source::Nanoseconds) => Err(invalid(
            "this mixes `TIMESTAMP` and `TIMESTAMP_USECS`; use one of them on both sides",
        )),
        _ => Ok(()),
    }
}

/// Adds `condition` to a filter.
impl Conditions {
    /// Checks `condition` against `format`. An error points into it.
    fn add(&mut self, format: &Format, condition: &str) -> Result<()> {
        self.filters.push(Filter::for_format(format, condition)?);
        self.texts.push(condition.trim().to_owned());
        Ok(())
    }
}

impl<'t> Join<'t> {
    /// Starts a definition for `trace`. Either format may be that of another synthetic event.
    pub fn new(trace: &'t Trace, name: &str, start: &'t Format, end: &'t Format) -> Join<'t> {
        let sides = [start, end].map(|format| Side {
            format,
            takes_namesakes: trace.format_of(format.unique_id()).is_some(),
            keys: Vec::new(),
            is_cpu_a_key: false,
            conditions: Conditions::default(),
        });
        Join {
            trace,
            name: name.to_owned(),
            sides,
            columns: Vec::new(),
            result_filters: Vec::new(),
            error: check_name(name).err(),
        }
    }

    /// Runs a step of the builder unless an earlier one has failed, and keeps its error for
    /// `build`.
    fn attempt(mut self, step: impl FnOnce(&mut Join<'t>) -> Result<()>) -> Join<'t> {
        if self.error.is_none() {
            self.error = step(&mut self).err();
        }
        self
    }

    /// Pairs events in which these two fields are equal. Call it again for a key of several fields.
    pub fn on(self, start_field: &str, end_field: &str) -> Join<'t> {
        self.attempt(|join| {
            join.add_key([
                join.sides[START].format.field(start_field)?,
                join.sides[END].format.field(end_field)?,
            ])
        })
    }

    /// Pairs only events of one CPU.
    pub fn on_same_cpu(mut self) -> Join<'t> {
        self.add_cpu_key();
        self
    }

    pub(super) fn add_cpu_key(&mut self) {
        for side in &mut self.sides {
            side.is_cpu_a_key = true;
        }
    }

    /// Carries a field of the start event.
    pub fn start_field(self, field: &str) -> Join<'t> {
        self.carry(START, field, None)
    }

    /// Carries a field of the start event under another name.
    pub fn start_field_as(self, field: &str, name: &str) -> Join<'t> {
        self.carry(START, field, Some(name))
    }

    /// Carries a field of the end event.
    pub fn end_field(self, field: &str) -> Join<'t> {
        self.carry(END, field, None)
    }

    /// Carries a field of the end event under another name.
    pub fn end_field_as(self, field: &str, name: &str) -> Join<'t> {
        self.carry(END, field, Some(name))
    }

    /// Adds the time from start to end, in the clock's unit.
    pub fn elapsed(self, name: &str) -> Join<'t> {
        self.calculate(
            name,
            (END, "TIMESTAMP"),
            Operator::Subtract,
            (START, "TIMESTAMP"),
        )
    }

    /// Adds the time from start to end in microseconds. As in the kernel, both times are rounded
    /// first.
    pub fn elapsed_microseconds(self, name: &str) -> Join<'t> {
        self.calculate(
            name,
            (END, "TIMESTAMP_USECS"),
            Operator::Subtract,
            (START, "TIMESTAMP_USECS"),
        )
    }

    /// Adds a field of the start less one of the end.
    pub fn start_minus_end(self, start_field: &str, end_field: &str, name: &str) -> Join<'t> {
        self.calculate(
            name,
            (START, start_field),
            Operator::Subtract,
            (END, end_field),
        )
    }

    /// Adds a field of the end less one of the start.
    pub fn end_minus_start(self, end_field: &str, start_field: &str, name: &str) -> Join<'t> {
        self.calculate(
            name,
            (END, end_field),
            Operator::Subtract,
            (START, start_field),
        )
    }

    /// Adds the sum of a field of the start and one of the end.
    pub fn sum(self, start_field: &str, end_field: &str, name: &str) -> Join<'t> {
        self.calculate(name, (START, start_field), Operator::Add, (END, end_field))
    }

    /// Ignores start events that fail a condition, written as in a [`Filter`](crate::Filter).
    pub fn filter_start(self, condition: &str) -> Join<'t> {
        self.attempt(|join| join.add_filter(START, condition))
    }

    /// Ignores end events that fail a condition. They leave the start pending.
    pub fn filter_end(self, condition: &str) -> Join<'t> {
        self.attempt(|join| join.add_filter(END, condition))
    }

    /// Drops results that fail a condition on the new fields.
    pub fn filter_result(mut self, condition: &str) -> Join<'t> {
        self.result_filters.push(condition.to_owned());
        self
    }

    /// Finishes the definition.
    pub fn build(self) -> Result<Synthetic<'t>> {
        if let Some(error) = self.error {
            return Err(error);
        }
        if self.sides[START].keys.is_empty() && !self.sides[START].is_cpu_a_key {
            return Err(invalid("a join needs a pair of fields to match on"));
        }
        let format = make_format(&self.name, &self.columns, &self.sides, self.trace)?;
        let mut on_result = Conditions::default();
        let mut rejections = Vec::new();
        for condition in &self.result_filters {
            on_result.add(&format, condition)?;
            rejections.push(Filter::for_format(
                &format,
                &format!("!({})", condition.trim_end().trim_end_matches(';')),
            )?);
        }
        Ok(Synthetic {
            format,
            sides: self.sides,
            columns: self.columns,
            on_result,
            rejections,
            counts: Default::default(),
        })
    }

    fn carry(self, side: usize, field: &str, name: Option<&str>) -> Join<'t> {
        self.attempt(|join| join.add_column(name, join.operand(side, field)?, None))
    }

    /// Adds a calculated field. Each operand is given by its side and its name.
    fn calculate(
        self,
        name: &str,
        (first_side, first_name): (usize, &str),
        operator: Operator,
        (second_side, second_name): (usize, &str),
    ) -> Join<'t> {
        self.attempt(|join| {
            let first = join.operand(first_side, first_name)?;
            let second = join.operand(second_side, second_name)?;
            join.add_column(Some(name), first, Some((operator, second)))
        })
    }

    pub(super) fn operand(&self, side: usize, name: &str) -> Result<Operand<'t>> {
        let format = self.sides[side].format;
        let clock = self.trace.clock();
        let source = match (format.field(name), &name.to_ascii_uppercase()[..]) {
            (Ok(field), _) => Source::Field(field),
            (_, "TIMESTAMP" | "COMMON_TIMESTAMP") => Source::Nanoseconds,
            (_, "TIMESTAMP_USECS") if clock.is_nanoseconds() => Source::Microseconds,
            (_, "TIMESTAMP_USECS") => {
                return Err(invalid(format!(
                    "the clock `{clock}` does not count nanoseconds"
                )));
            }
            (_, "COMMON_CPU") => Source::Cpu,
            (_, "STACKTRACE" | "COMMON_STACKTRACE") => Source::Stack,
            (Err(error), _) => return Err(error),
        };
        Ok(Operand { side, source })
    }

    pub(super) fn add_key(&mut self, [start, end]: [&'t Field; 2]) -> Result<()> {
        if start.is_text() {
            if !end.is_text() {
                return Err(wrong_type(end, "text like the other key"));
            }
        } else if !start.is_integer() {
            return Err(wrong_type(start, "a number or text, as a key must be"));
        } else if !end.is_integer() {
            return Err(wrong_type(end, "a number like the other key"));
        }
        self.sides[START].keys.push(start);
        self.sides[END].keys.push(end);
        Ok(())
    }

    pub(super) fn add_filter(&mut self, side: usize, condition: &str) -> Result<()> {
        let Side {
            format, conditions, ..
        } = &mut self.sides[side];
        conditions.add(format, condition)
    }

    pub(super) fn has_column(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.name == name)
    }

    pub(super) fn add_column(
        &mut self,
        name: Option<&str>,
        first: Operand<'t>,
        second: Option<(Operator, Operand<'t>)>,
    ) -> Result<()> {
        if let Some((_, second)) = second {
            check_calculation(first.source, second.source)?;
        } else if let Source::Field(field) = first.source
            && field.kind() == FieldKind::TextArray
        {
            return Err(wrong_type(field, "one that can be carried"));
        }
        let is_named = name.is_some();
        let name = match (name, first.source, second) {
            (Some(name), ..) => name,
            (None, _, Some(_)) => {
                return Err(invalid("a calculated field needs a name: add `AS name`"));
            }
            // The new event has common fields of its own.
            (None, Source::Field(field), _) => field.name().trim_start_matches("common_"),
            (None, Source::Cpu, _) => "cpu",
            (None, Source::Stack, _) => "stacktrace",
            (None, ..) => "timestamp",
        };
        // `pid` and `common_pid` are two fields to the kernel, so here they must not clash.
        let is_common = |source| matches!(source, Source::Field(field) if field.is_common());
        let namesake = self
            .columns
            .iter()
            .find(|column| column.name == name && !is_named);
        let name = &match namesake {
            Some(other) if is_common(other.first.source) || is_common(first.source) => {
                format!("{}_{name}", ["start", "end"][first.side])
            }
            _ if is_named => name.to_owned(),
            _ => name.replace('.', "_"),
        };
        check_name(name)?;
        if self.has_column(name) || name.starts_with("common_") {
            return Err(invalid(format!(
                "the field name `{name}` is taken; give another"
            )));
        }
        if self.columns.len() == MOST_COLUMNS {
            return Err(invalid(format!(
                "a synthetic event has at most {MOST_COLUMNS} fields"
            )));
        }
        self.columns.push(Column {
            name: name.to_owned(),
            first,
            second,
            conversion: None,
        });
        Ok(())
    }

    pub(super) fn print_last_column(&mut self, conversion: Option<&'static str>) {
        if let Some(column) = self.columns.last_mut() {
            column.conversion = conversion.filter(|_| column.first.source.integer_type().is_some());
        }
    }
}

impl fmt::Debug for Join<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Join")
            .field("name", &self.name)
            .field("error", &self.error)
            .finish_non_exhaustive()
    }
}
