//! The same definition for a live kernel.

use std::fmt;

use super::{Column, END, Operand, START, Source, Synthetic};
use crate::base::error::{Error, Result};
use crate::description::{FieldKind, Storage};

/// What to append to which files of tracefs so that a kernel records a [`Synthetic`] event itself.
/// It displays as shell commands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelSetup(Vec<(String, String)>);

impl KernelSetup {
    /// Each path below tracefs with its line, in order: the line for `synthetic_events`, the start's `hist` trigger,
    /// the end's, and a filter on the result if there is one.
    pub fn lines(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(path, line)| (&path[..], &line[..]))
    }
}

impl fmt::Display for KernelSetup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines().try_for_each(|(path, line)| {
            // Some shells' `echo` would take a backslash for an escape.
            let command = if line.contains('\\') {
                r"printf '%s\n'"
            } else {
                "echo"
            };
            writeln!(
                f,
                "{command} '{}' >> /sys/kernel/tracing/{path}",
                line.replace('\'', r"'\''")
            )
        })
    }
}

/// Names come from a trace, and end up in a shell.
fn plain(name: &str) -> Result<&str> {
    match name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    {
        true => Ok(name),
        false => Err(Error::invalid(format!(
            "`{name}` is not a name that a kernel has"
        ))),
    }
}

fn spelling(source: Source<'_>) -> Result<&str> {
    match source {
        Source::Field(field) => plain(field.name()),
        Source::Nanoseconds => Ok("common_timestamp"),
        Source::Microseconds => Ok("common_timestamp.usecs"),
        Source::Cpu => Ok("common_cpu"),
    }
}

/// A kernel insists that a field has the size and sign of what it is made of.
fn declaration(source: Source<'_>, name: &str) -> Result<String> {
    match (source.integer(), source) {
        (Some((size, signed)), _) => Ok(format!(
            "{}{} {name}",
            if signed { 's' } else { 'u' },
            8 * size
        )),
        (_, Source::Field(field))
            if field.kind() == FieldKind::Text && field.storage == Storage::Fixed =>
        {
            Ok(format!("char {name}[{}]", field.size()))
        }
        (_, Source::Field(field)) if field.kind() == FieldKind::Text => {
            Ok(format!("char {name}[]"))
        }
        _ => Err(Error::invalid(format!(
            "a kernel cannot carry `{name}`, which is neither a number nor text"
        ))),
    }
}

impl Synthetic<'_> {
    /// The lines that make a live kernel record the same event. It fails for what a kernel cannot do: arrays, regular
    /// expressions, and arithmetic in a condition.
    pub fn kernel_setup(&self) -> Result<KernelSetup> {
        let name = self.format.name();
        // Variables share one namespace in the kernel, so each has the event's name in it.
        let mut variables = [Vec::new(), Vec::new()];
        let mut define = |side: usize, value: String| {
            let variable = format!("{name}_{}{}", ["s", "e"][side], variables[side].len());
            variables[side].push(format!("{variable}={value}"));
            format!("${variable}")
        };
        let (mut declarations, mut results) = (Vec::new(), Vec::new());
        for column in &self.columns {
            let mut refer = |(side, source): Operand<'_>| {
                spelling(source).map(|text| {
                    if side == START {
                        define(START, text.to_owned())
                    } else {
                        text.to_owned()
                    }
                })
            };
            let mut value = refer(column.first)?;
            if let Some((adds, second)) = column.second {
                value = format!("{value}{}{}", if adds { '+' } else { '-' }, refer(second)?);
            }
            results.push(define(END, value));
            declarations.push(declaration(column.first.1, &column.name)?);
        }
        // A kernel consumes a start only when one of its variables takes part in a calculation.
        let consumes = |column: &Column<'_>| {
            column
                .second
                .is_some_and(|(_, (side, _))| side == START || column.first.0 == START)
        };
        if !self.columns.iter().any(consumes) {
            let marker = define(START, "common_pid".to_owned());
            define(END, format!("common_pid-{marker}"));
        }

        let start = self.sides[START].format;
        let action = format!(
            ":onmatch({}.{}).trace({name},{})",
            plain(start.system())?,
            plain(start.name())?,
            results.join(",")
        );
        let mut lines = vec![(
            "synthetic_events".to_owned(),
            format!("{name} {}", declarations.join("; ")),
        )];
        for ((side, variables), action) in self.sides.iter().zip(variables).zip(["", &action]) {
            let keys = side
                .keys
                .iter()
                .map(|key| plain(key.name()))
                .collect::<Result<Vec<_>>>()?
                .join(",");
            let filter = side
                .filter
                .as_ref()
                .map(|(condition, _)| condition.for_kernel())
                .transpose()?;
            let filter = filter
                .map(|filter| format!(" if {filter}"))
                .unwrap_or_default();
            let path = format!(
                "events/{}/{}/trigger",
                plain(side.format.system())?,
                plain(side.format.name())?
            );
            lines.push((
                path,
                format!("hist:keys={keys}:{}{action}{filter}", variables.join(",")),
            ));
        }
        if let Some((condition, _)) = &self.result_filter {
            lines.push((
                format!("events/synthetic/{name}/filter"),
                condition.for_kernel()?,
            ));
        }
        Ok(KernelSetup(lines))
    }
}
