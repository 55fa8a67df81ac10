//! The same definition for a live kernel.

use std::fmt;

use super::{Column, Conditions, END, Operand, Operator, START, Side, Source, Synthetic};
use crate::Result;
use crate::base::faults::invalid;
use crate::base::syntax::Condition;

/// What to append to which files of tracefs so that a kernel records a [`Synthetic`] event itself.
/// It displays as shell commands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelSetup(Vec<(String, String)>);

impl KernelSetup {
    /// Each path below tracefs with its line, in order: the line for `synthetic_events`, the
    /// start's `hist` trigger, the end's, and a filter on the result if there is one.
    pub fn lines(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(path, line)| (&path[..], &line[..]))
    }
}

impl fmt::Display for KernelSetup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (path, line) in self.lines() {
            // Some shells' `echo` would take a backslash for an escape.
            let command = if line.contains('\\') {
                r"printf '%s\n'"
            } else {
                "echo"
            };
            let quoted = line.replace('\'', r"'\''");
            writeln!(f, "{command} '{quoted}' >> /sys/kernel/tracing/{path}")?;
        }
        Ok(())
    }
}

/// Refuses a name with special characters, because names come from a trace and end up in a shell.
fn shell_safe(name: &str) -> Result<&str> {
    let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if name.bytes().all(is_safe) {
        return Ok(name);
    }
    Err(invalid(format!("`{name}` is not a name that a kernel has")))
}

/// What a `hist` trigger calls `source`.
fn kernel_name(source: Source<'_>) -> Result<&str> {
    match source {
        Source::Field(field) => shell_safe(field.name()),
        Source::Nanoseconds => Ok("common_timestamp"),
        Source::Microseconds => Ok("common_timestamp.usecs"),
        Source::Cpu => Ok("common_cpu"),
        Source::Stack => Ok("common_stacktrace"),
    }
}

/// A kernel insists that a field has the size and sign of what it is made of.
fn declaration(source: Source<'_>, name: &str) -> Result<String> {
    if let Some(integer) = source.integer_type() {
        return Ok(format!("{} {name}", integer.name()));
    }
    if let Source::Stack = source {
        return Ok(format!("unsigned long {name}[]"));
    }
    if let Source::Field(field) = source
        && field.is_text()
    {
        if field.is_fixed() {
            return Ok(format!("char {name}[{}]", field.size()));
        }
        return Ok(format!("char {name}[]"));
    }
    Err(invalid(format!(
        "a kernel cannot carry `{name}`, which is neither a number nor text"
    )))
}

/// The variables that the two `hist` triggers define.
struct Variables<'a> {
    /// Variables share one namespace in the kernel, so each has the event's name in it.
    event_name: &'a str,
    /// For each side, `NAME=VALUE` for each of its variables.
    definitions: [Vec<String>; 2],
}

impl Variables<'_> {
    /// Adds a variable to one side, and returns a reference to it.
    fn define(&mut self, side: usize, value: &str) -> String {
        let letter = if side == START { 's' } else { 'e' };
        let definitions = &mut self.definitions[side];
        let variable = format!("{}_{letter}{}", self.event_name, definitions.len());
        definitions.push(format!("{variable}={value}"));
        format!("${variable}")
    }

    /// How the end's trigger refers to `operand`. A value of the start must be saved in a variable.
    fn refer_to(&mut self, operand: Operand<'_>) -> Result<String> {
        let name = kernel_name(operand.source)?;
        if operand.side == START {
            Ok(self.define(START, name))
        } else {
            Ok(name.to_owned())
        }
    }

    /// Adds a variable with the value of `column` to the end, and returns a reference to it.
    fn define_column(&mut self, column: &Column<'_>) -> Result<String> {
        let mut value = self.refer_to(column.first)?;
        if let Some((operator, second)) = column.second {
            value.push(match operator {
                Operator::Add => '+',
                Operator::Subtract => '-',
            });
            value += &self.refer_to(second)?;
        }
        Ok(self.define(END, &value))
    }
}

/// A kernel consumes a start only when one of its variables takes part in a calculation.
fn consumes_start(column: &Column<'_>) -> bool {
    column
        .second
        .is_some_and(|(_, second)| column.first.side == START || second.side == START)
}

impl Conditions {
    fn for_kernel(&self) -> Result<Option<String>> {
        if self.texts.is_empty() {
            return Ok(None);
        }
        let parts = self
            .texts
            .iter()
            .map(|text| Condition::parse(text, 0))
            .collect::<Result<_>>()?;
        Condition::All(parts).for_kernel().map(Some)
    }
}

/// The path of one side's `trigger` file, and the line for it.
fn trigger(side: &Side<'_>, definitions: &[String], action: &str) -> Result<(String, String)> {
    let mut keys = Vec::new();
    for key in &side.keys {
        keys.push(shell_safe(key.name())?);
    }
    if side.is_cpu_a_key {
        keys.push("common_cpu");
    }
    let mut line = format!(
        "hist:keys={}:{}{action}",
        keys.join(","),
        definitions.join(",")
    );
    if let Some(condition) = side.conditions.for_kernel()? {
        line += &format!(" if {condition}");
    }
    let system = shell_safe(side.format.system())?;
    let event = shell_safe(side.format.name())?;
    Ok((format!("events/{system}/{event}/trigger"), line))
}

impl Synthetic<'_> {
    /// The lines that make a live kernel record the same event. It fails for what a kernel cannot
    /// do: arrays, regular expressions, and arithmetic in a condition.
    pub fn kernel_setup(&self) -> Result<KernelSetup> {
        let name = self.format.name();

        let mut variables = Variables {
            event_name: name,
            definitions: Default::default(),
        };
        let mut declarations = Vec::new();
        let mut results = Vec::new();
        for column in &self.columns {
            results.push(variables.define_column(column)?);
            declarations.push(declaration(column.first.source, &column.name)?);
        }
        if !self.columns.iter().any(consumes_start) {
            let marker = variables.define(START, "common_pid");
            variables.define(END, &format!("common_pid-{marker}"));
        }

        let start = self.sides[START].format;
        let action = format!(
            ":onmatch({}.{}).trace({name},{})",
            shell_safe(start.system())?,
            shell_safe(start.name())?,
            results.join(",")
        );
        let mut lines = vec![
            (
                "synthetic_events".to_owned(),
                format!("{name} {}", declarations.join("; ")),
            ),
            trigger(&self.sides[START], &variables.definitions[START], "")?,
            trigger(&self.sides[END], &variables.definitions[END], &action)?,
        ];
        if let Some(condition) = self.on_result.for_kernel()? {
            lines.push((format!("events/synthetic/{name}/filter"), condition));
        }
        Ok(KernelSetup(lines))
    }
}
