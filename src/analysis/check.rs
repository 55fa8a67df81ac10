//! Makes a table a check that passes or fails.

use crate::base::faults::ignored_damage;
use crate::base::syntax::Condition;
use crate::table::Table;
use crate::{Result, Scan};

use super::words::counted;

/// A condition that no row of a table should meet.
///
/// It is written as a [`Filter`](crate::Filter)'s is, with columns in place of fields. A time may have a unit. So that
/// no check passes for lack of evidence, an empty table fails it, and so does a trace that has lost events.
///
/// ```
/// use tracedat::{Check, Timeline, Trace};
///
/// let trace = Trace::open("testdata/causes/hog.dat")?;
/// let check = Check::new("task == 'ctl' && worst_wakeup > 40ms")?;
/// let verdict = check.run(&Timeline::new(&trace).table()?, &trace)?;
/// assert!(verdict.failure().is_some());
/// assert_eq!(verdict.rows().rows().len(), 1);
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Check {
    text: String,
    condition: Condition,
    allows_losses: bool,
}

/// The outcome of a [`Check`].
#[derive(Clone, Debug)]
pub struct Verdict {
    rows: Table,
    failure: Option<String>,
}

impl Check {
    /// It is an error if the condition does not parse.
    pub fn new(condition: &str) -> Result<Check> {
        Ok(Check {
            text: condition.to_owned(),
            condition: Condition::parse_with_units(condition)?,
            allows_losses: false,
        })
    }

    /// Whether it can pass although events were lost. Default: false.
    pub fn allow_losses(self, allows_losses: bool) -> Check {
        Check {
            allows_losses,
            ..self
        }
    }

    /// Tests a table that was made from `source`. An [overview](crate::Overview) may be empty, since that has a meaning.
    pub fn run<'t>(&self, table: &Table, source: impl Into<Scan<'t>>) -> Result<Verdict> {
        let source = source.into();
        let rows = table.rows_meeting(&self.condition, &self.text, source.clock())?;
        let failure = if !rows.rows().is_empty() {
            Some(format!(
                "`{}` holds for {}",
                self.text,
                counted(rows.rows().len() as u64, "row")
            ))
        } else if table.rows().is_empty() && table.name() != "overview" {
            Some("the table is empty".to_owned())
        } else if !self.allows_losses && has_losses(&source)? {
            Some("events were lost, and `Check::allow_losses` is not given".to_owned())
        } else {
            None
        };
        Ok(Verdict { rows, failure })
    }
}

/// Damage counts as a loss. The pass that made the table has reported it.
fn has_losses(source: &Scan<'_>) -> Result<bool> {
    let whole = Scan::across(source.traces().iter().copied()).threads(source.thread_count());
    let survey = whole.skip_damage(ignored_damage()).survey()?;
    Ok(survey
        .cpus()
        .iter()
        .any(|cpu| cpu.gaps() + cpu.damaged_gaps() + cpu.lost_events() > 0))
}

impl Verdict {
    /// Why the check has failed, or `None` if it has passed.
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// The rows that meet the condition.
    pub fn rows(&self) -> &Table {
        &self.rows
    }
}
