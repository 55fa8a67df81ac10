//! The time in each idle state and at each frequency.

use std::collections::{BTreeMap, HashSet};
use std::ops::{RangeBounds, RangeInclusive};

use super::activity::{Kind, for_each_activity};
use super::roles::{nothing_recorded, require_cpus};
use crate::base::range::inclusive;
use crate::table::{Cell, ColumnKind, Table};
use crate::{Result, Scan};

/// The time that each CPU spent in each idle state and at each frequency, from `cpu_idle` and
/// `cpu_frequency`, or from the `power_start` and `power_frequency` of old kernels.
///
/// A state lasts until the next event, and one CPU may set another's frequency. So give it a whole
/// trace, and narrow the result with the methods here.
///
/// ```no_run
/// let trace = tracedat::Trace::open("trace.dat")?;
/// let table = tracedat::PowerStates::new(&trace).cpus([0, 1]).table()?;
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct PowerStates<'t> {
    scan: Scan<'t>,
    cpus: Option<HashSet<u32>>,
    times: RangeInclusive<u64>,
}

impl<'t> PowerStates<'t> {
    /// The states in a trace or a scan.
    pub fn new(source: impl Into<Scan<'t>>) -> PowerStates<'t> {
        PowerStates {
            scan: source.into(),
            cpus: None,
            times: 0..=u64::MAX,
        }
    }

    /// Keeps only these CPUs.
    pub fn cpus(self, cpus: impl IntoIterator<Item = u32>) -> PowerStates<'t> {
        PowerStates {
            cpus: Some(cpus.into_iter().collect()),
            ..self
        }
    }

    /// Keeps only this range of time.
    pub fn time_range(self, range: impl RangeBounds<u64>) -> PowerStates<'t> {
        PowerStates {
            times: inclusive(range),
            ..self
        }
    }

    /// A row for each `cpu`, `kind` (`idle` or `frequency`) and `state` (an index, or kHz): the `count`
    /// of stays in it, their `time`, and that as a `percent` of all the selected time. What is before
    /// a CPU's first event or within a gap is in no state.
    pub fn table(&self) -> Result<Table> {
        require_cpus(&self.scan)?;
        let (from, to) = self.times.clone().into_inner();
        let mut stays = BTreeMap::<_, (u64, u64)>::new();
        let mut has_events = false;
        for_each_activity(
            &self.scan.clone().time_range(..=to),
            &[Kind::Idle, Kind::Frequency],
            |kind, activity| {
                has_events = true;
                let is_in_time = activity.start >= from || activity.end > from;
                if is_in_time
                    && self
                        .cpus
                        .as_ref()
                        .is_none_or(|cpus| cpus.contains(&activity.cpu))
                {
                    let (count, time) = stays
                        .entry((activity.machine, activity.cpu, kind, activity.state))
                        .or_default();
                    *count += 1;
                    *time = time.saturating_add(activity.end - activity.start.max(from));
                }
            },
        )?;
        if !has_events {
            return Err(nothing_recorded(
                &self.scan,
                "idle or frequency",
                "-e cpu_idle -e cpu_frequency",
            ));
        }
        let whole = self
            .scan
            .clone()
            .time_range(from..=to)
            .span()
            .map_or(0, |span| span.end() - span.start());

        use ColumnKind::{Duration, Real, Signed, Text, Unsigned};
        let columns = [
            ("cpu", Signed),
            ("kind", Text),
            ("state", Unsigned),
            ("count", Signed),
            ("time", Duration),
            ("percent", Real),
            ("file", Signed),
        ];
        let column_count = columns.len() - usize::from(self.scan.traces().len() == 1);
        let mut table = Table::new("power", columns.into_iter().take(column_count));
        for ((machine, cpu, kind, state), (count, time)) in stays {
            let row = [
                Cell::integer(cpu),
                Cell::text(if kind == Kind::Idle {
                    "idle"
                } else {
                    "frequency"
                }),
                Cell::integer(state),
                Cell::integer(count),
                Cell::integer(time),
                Cell::Real(100.0 * time as f64 / whole.max(1) as f64),
                Cell::integer(machine as u64),
            ];
            table.push(row.into_iter().take(column_count));
        }
        Ok(table)
    }
}
