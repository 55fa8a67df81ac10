//! The time in each idle state and at each frequency.

use std::collections::{BTreeMap, HashSet};
use std::ops::{RangeBounds, RangeInclusive};

use foldhash::HashMap;

use super::model::activity::{Activities, Activity, ActivityReader, Kind, Visit};
use super::pairs::Pairs;
use super::roles::{nothing_recorded, require_cpus};
use crate::base::range::inclusive;
use crate::table::{Columns, Table};
use crate::{Analysis, Event, Loss, Result, Scan, Slice};

/// The time that each CPU spent in each idle state and at each frequency, from `cpu_idle` and
/// `cpu_frequency`, devlib's frequency markers, or the `power_start` and `power_frequency` of old kernels.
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
    /// of stays in it, their `time`, and that as a `percent` of all the selected time that was traced. What is before
    /// a CPU's first event or within a gap is in no state.
    pub fn table(&self) -> Result<Table> {
        require_cpus(&self.scan)?;
        let until_end = self.scan.clone().time_range(..=*self.times.end());
        let (reader, scan) = ActivityReader::bind(&until_end, &[Kind::Idle, Kind::Frequency]);
        let from = *self.times.start();
        let mut stays = scan.fold(&CountStays {
            reader: &reader,
            from,
        })?;
        if stays.is_empty() {
            let options = "-e cpu_idle -e cpu_frequency";
            return Err(nothing_recorded(&self.scan, "idle or frequency", options));
        }
        let is_selected = |cpu| self.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu));
        stays.retain(|state, stays| stays.count > 0 && is_selected(state.cpu));
        Ok(Columns::<(State, Stays)>::new("power")
            .signed("cpu", |(state, _)| state.cpu)
            .text("kind", |(state, _)| match state.kind {
                Kind::Idle => "idle",
                _ => "frequency",
            })
            .unsigned("state", |(state, _)| state.value)
            .are_keys()
            .signed("count", |(_, stays)| stays.count)
            .duration("time", |(_, stays)| stays.time)
            .real("percent", |(state, stays)| {
                100.0 * stays.time as f64 / reader.traced_time(state.machine, from).max(1) as f64
            })
            .file(self.scan.traces().len(), |(state, _)| state.machine)
            .table(stays))
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
struct State {
    machine: usize,
    cpu: u32,
    kind: Kind,
    value: u64,
}

#[derive(Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
struct Stays {
    count: u64,
    time: u64,
}

#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
struct Tally {
    /// The start of the selected time.
    from: u64,
    stays: HashMap<State, Stays>,
}

impl Tally {
    fn add(&mut self, state: State, more: Stays) {
        let stays = self.stays.entry(state).or_default();
        stays.count += more.count;
        stays.time = stays.time.saturating_add(more.time);
    }
}

impl Visit for Tally {
    fn visit(&mut self, kind: Kind, activity: &Activity) {
        let Activity {
            machine,
            cpu,
            start,
            end,
            state: value,
            ..
        } = *activity;
        let stay = Stays {
            count: (start >= self.from || end > self.from).into(),
            time: end.saturating_sub(start.max(self.from)),
        };
        self.add(
            State {
                machine,
                cpu,
                kind,
                value,
            },
            stay,
        );
    }
}

struct CountStays<'r, 't> {
    reader: &'r ActivityReader<'t>,
    from: u64,
}

impl<'t> Analysis<'t> for CountStays<'_, 't> {
    type State = Pairs<Activities<Tally>>;
    type Output = BTreeMap<State, Stays>;

    #[cfg(feature = "serde")]
    fn packing(&self) -> Option<crate::Packing<Self::State>> {
        Some(crate::Packing::with_serde())
    }

    fn start(&self, slice: &Slice) -> Self::State {
        let (from, stays) = (self.from, HashMap::default());
        Pairs::new(Activities(Tally { from, stays }), slice)
    }

    fn observe(&self, pairs: &mut Self::State, event: &Event<'t>) -> Result<()> {
        self.reader.observe(pairs, event);
        Ok(())
    }

    fn append(&self, earlier: &mut Self::State, later: Self::State) -> Result<()> {
        for (state, stays) in earlier.append(later).0.stays {
            earlier.totals.0.add(state, stays);
        }
        Ok(())
    }

    fn finish(&self, mut pairs: Self::State, losses: &[Loss<'t>]) -> Result<Self::Output> {
        self.reader.finish(&mut pairs, losses);
        Ok(pairs.totals.0.stays.into_iter().collect())
    }
}
