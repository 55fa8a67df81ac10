//! A selection of a trace's events, and all that can be made of it.

use std::ops::RangeInclusive;
use std::sync::Arc;

use pyo3::prelude::*;
use tracedat::{
    Calls, DamageLog, Error, ErrorKind, Export, ExportFormat::Arrow, Flame, Histogram,
    InterruptTimes, OwnedScan, PowerStates, Result, Synthetic, Syscalls, Timeline, Wakeup,
};

use crate::error::{OrRaise, warn_of_damage};
use crate::event::Events;
use crate::table::{Table, tables_of};
use crate::trace::Trace;
use crate::{script, signals};

/// It serves one call, so each call reports the damage that it has met.
#[pyclass(frozen, module = "tracedat._native")]
pub(crate) struct Scan(Arc<Selection>);

pub(crate) struct Selection {
    trace: Arc<tracedat::Trace>,
    threads: usize,
    /// Set if damage is passed over.
    damage: Option<DamageLog>,
    filter: Option<String>,
    cpus: Option<Vec<u32>>,
    pids: Option<Vec<i32>>,
    buffers: Option<Vec<String>>,
    times: RangeInclusive<u64>,
}

impl Selection {
    /// For the analyses that need to see more than they are asked about.
    fn everything(&self) -> tracedat::Scan<'_> {
        let mut scan = signals::interruptible(self.trace.scan().threads(self.threads));
        if let Some(buffers) = &self.buffers {
            scan = scan.buffers(
                buffers
                    .iter()
                    .filter_map(|name| self.trace.buffer(name).ok()),
            );
        }
        match &self.damage {
            Some(log) => scan.skip_damage(log),
            None => scan,
        }
    }

    fn narrow<'t>(&self, mut scan: tracedat::Scan<'t>) -> Result<tracedat::Scan<'t>> {
        if let Some(filter) = &self.filter {
            scan = scan.select(filter)?;
        }
        if let Some(cpus) = &self.cpus {
            scan = scan.cpus(cpus.iter().copied());
        }
        if let Some(pids) = &self.pids {
            scan = scan.pids(pids.iter().copied());
        }
        Ok(scan.time_range(self.times.clone()))
    }

    fn scan(&self) -> Result<tracedat::Scan<'_>> {
        self.narrow(self.everything())
    }

    fn timeline(&self) -> Result<Timeline<'_>> {
        if self.filter.is_some() {
            let message =
                "this needs every scheduling event; select with pids, cpus, start and end";
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let mut timeline = Timeline::new(self.everything()).time_range(self.times.clone());
        if let Some(cpus) = &self.cpus {
            timeline = timeline.cpus(cpus.iter().copied());
        }
        if let Some(pids) = &self.pids {
            timeline = timeline.pids(pids.iter().copied());
        }
        Ok(timeline)
    }

    fn to_table(&self, table: &tracedat::Table) -> Result<Table> {
        Table::named(
            table.name(),
            &Export::table(Arrow, table, self.everything()),
        )
    }

    pub(crate) fn warn_of_damage(&self, py: Python<'_>) -> PyResult<()> {
        match &self.damage {
            Some(log) => warn_of_damage(py, log),
            None => Ok(()),
        }
    }
}

impl Scan {
    fn unlocked<T: Send>(
        &self,
        py: Python<'_>,
        job: impl FnOnce(&Selection) -> Result<T> + Send,
    ) -> PyResult<T> {
        let result = py.detach(|| job(&self.0)).or_raise()?;
        self.0.warn_of_damage(py)?;
        Ok(result)
    }

    fn analyse(
        &self,
        py: Python<'_>,
        analysis: impl FnOnce(&Selection) -> Result<tracedat::Table> + Send,
    ) -> PyResult<Table> {
        self.unlocked(py, |selection| selection.to_table(&analysis(selection)?))
    }
}

#[pymethods]
impl Scan {
    #[new]
    fn new(
        trace: &Trace,
        filter: Option<String>,
        cpus: Option<Vec<u32>>,
        pids: Option<Vec<i32>>,
        buffers: Option<Vec<String>>,
        start: u64,
        end: u64,
    ) -> PyResult<Scan> {
        for name in buffers.iter().flatten() {
            trace.trace.buffer(name).or_raise()?;
        }
        Ok(Scan(Arc::new(Selection {
            trace: trace.trace.clone(),
            threads: trace.threads,
            damage: trace.skips_damage.then(DamageLog::new),
            filter,
            cpus,
            pids,
            buffers,
            times: start..=end,
        })))
    }

    fn events(&self, py: Python<'_>, reverse: bool) -> PyResult<Events> {
        let start = || {
            let scan = OwnedScan::new(self.0.clone(), |selection| {
                // Python is far slower than one thread of decoding.
                let scan = selection
                    .scan()?
                    .threads(1)
                    .call_chains()
                    .learn_task_names();
                Ok(if reverse { scan.reversed() } else { scan })
            });
            Ok(Events::new(scan?.events(), self.0.clone()))
        };
        py.detach(start).or_raise()
    }

    fn counts(&self, py: Python<'_>) -> PyResult<Vec<(String, u64)>> {
        self.unlocked(py, |selection| {
            let survey = selection.scan()?.survey()?;
            Ok(survey
                .formats()
                .iter()
                .map(|(format, count)| (format.to_string(), *count))
                .collect())
        })
    }

    fn tables(
        &self,
        py: Python<'_>,
        events: Option<Vec<String>>,
        names: bool,
        messages: bool,
        ordered: bool,
    ) -> PyResult<Vec<(String, Table)>> {
        self.unlocked(py, |selection| {
            let mut scan = selection.scan()?;
            if let Some(events) = events {
                let formats = events.iter().map(|name| selection.trace.format(name));
                scan = scan.formats(formats.collect::<Result<Vec<_>>>()?);
            }
            tables_of(
                &Export::events(Arrow, scan)
                    .names(names)
                    .messages(messages)
                    .sequence(ordered),
            )
        })
    }

    fn join(&self, py: Python<'_>, sql: &str, name: &str, names: bool) -> PyResult<Table> {
        self.unlocked(py, |selection| {
            let synthetic = Synthetic::from_sql(&selection.trace, name, sql)?;
            let scan = selection.narrow(synthetic.scan(selection.everything()))?;
            let export = Export::events(Arrow, scan.formats([synthetic.format()])).names(names);
            Table::named(&synthetic.format().to_string(), &export)
        })
    }

    fn spans(&self, py: Python<'_>) -> PyResult<Table> {
        self.unlocked(py, |selection| {
            Table::named("spans", &Export::spans(Arrow, selection.timeline()?))
        })
    }

    fn sched(&self, py: Python<'_>) -> PyResult<Table> {
        self.analyse(py, |selection| selection.timeline()?.table())
    }

    fn softirqs(&self, py: Python<'_>) -> PyResult<Table> {
        self.unlocked(py, |selection| {
            let scan = selection.scan()?;
            Table::named(
                "softirqs",
                &Export::softirqs(Arrow, &InterruptTimes::of(&scan)?, &scan),
            )
        })
    }

    fn irqs(&self, py: Python<'_>) -> PyResult<Table> {
        self.analyse(py, |selection| {
            Ok(InterruptTimes::of(selection.scan()?)?.irq_table())
        })
    }

    fn hist(
        &self,
        py: Python<'_>,
        event: &str,
        by: Vec<String>,
        of: Vec<String>,
    ) -> PyResult<Table> {
        self.analyse(py, |selection| {
            let mut histogram = Histogram::new(selection.scan()?, selection.trace.format(event)?);
            for key in &by {
                histogram = histogram.by(key);
            }
            for field in &of {
                histogram = histogram.of(field);
            }
            histogram.table()
        })
    }

    fn functions(&self, py: Python<'_>) -> PyResult<Table> {
        self.analyse(py, |selection| Calls::new(selection.scan()?).table())
    }

    fn syscalls(&self, py: Python<'_>, per_task: bool) -> PyResult<Table> {
        self.analyse(py, |selection| {
            Syscalls::new(selection.scan()?).per_task(per_task).table()
        })
    }

    fn why(&self, py: Python<'_>, at: Option<u64>) -> PyResult<Table> {
        self.analyse(py, |selection| {
            let wakeup = match at {
                Some(time) => Wakeup::at(&selection.timeline()?, time),
                None => Wakeup::worst(&selection.timeline()?),
            };
            Ok(wakeup?.table())
        })
    }

    fn power(&self, py: Python<'_>) -> PyResult<Table> {
        self.analyse(py, |selection| {
            let mut states =
                PowerStates::new(selection.everything()).time_range(selection.times.clone());
            if let Some(cpus) = &selection.cpus {
                states = states.cpus(cpus.iter().copied());
            }
            states.table()
        })
    }

    fn stacks(&self, py: Python<'_>, off_cpu: bool) -> PyResult<Table> {
        self.analyse(py, |selection| Ok(flame(selection, off_cpu)?.table()))
    }

    fn flame_chart(&self, py: Python<'_>, off_cpu: bool) -> PyResult<String> {
        self.unlocked(py, |selection| flame(selection, off_cpu)?.to_svg())
    }

    fn sched_chart(&self, py: Python<'_>) -> PyResult<String> {
        self.unlocked(py, |selection| selection.timeline()?.to_svg())
    }

    fn softirq_chart(&self, py: Python<'_>) -> PyResult<String> {
        self.unlocked(py, |selection| {
            InterruptTimes::scatter_svg(selection.scan()?)
        })
    }

    fn save_chart(
        &self,
        py: Python<'_>,
        svg: String,
        path: std::path::PathBuf,
        overwrite: bool,
    ) -> PyResult<()> {
        self.unlocked(py, |selection| {
            Export::chart(svg, selection.everything())
                .overwrite(overwrite)
                .save(path)
        })
    }

    fn run_script(
        &self,
        context: &Bound<'_, script::Context>,
        handlers: Vec<script::Handler<'_>>,
    ) -> PyResult<()> {
        script::run(self.0.scan().or_raise()?, context, handlers)?;
        self.0.warn_of_damage(context.py())
    }
}

fn flame(selection: &Selection, off_cpu: bool) -> Result<Flame> {
    if off_cpu {
        Flame::off_cpu(&selection.timeline()?)
    } else {
        Flame::of(selection.scan()?)
    }
}
