//! A selection of a trace's events, and all that can be made of it.

use std::sync::Arc;

use pyo3::prelude::*;
use tracedat::{
    Check, DamageLog, Diff, Error, ErrorKind, Explanation, Export, ExportFormat::Arrow,
    FieldColumns, Flame, InterruptTimes, Order, OwnedScan, Parameter, ParameterKind, Question,
    Request, Result, Synthetic, TaskState, Timeline,
};

use crate::error::{OrRaise, damage_table, warn_of_damage};
use crate::event_tables::{Style, event_tables};
use crate::events::Events;
use crate::slices::{self, Workers};
use crate::table::Table;
use crate::trace::Trace;
use crate::{script, signals};

/// Each is a parameter's name and a value.
type Arguments = Vec<(String, String)>;

/// It serves one call, so each call reports the damage that it has met.
#[pyclass(frozen, module = "tracedat._native")]
pub(crate) struct Scan(Arc<Selection>);

pub(crate) struct Selection {
    pub(crate) trace: Trace,
    /// Set if damage is passed over.
    damage: Option<DamageLog>,
    wanted: tracedat::Selection,
}

impl Selection {
    fn everything(&self) -> tracedat::Scan<'_> {
        let scan = signals::interruptible(self.trace.scan());
        match &self.damage {
            Some(log) => scan.skip_damage(log),
            None => scan,
        }
    }

    fn scan(&self) -> Result<tracedat::Scan<'_>> {
        self.wanted.scan(self.everything())
    }

    /// With `events`, only those kinds.
    fn scan_of(&self, events: Option<&[String]>) -> Result<tracedat::Scan<'_>> {
        let scan = self.scan()?;
        let Some(events) = events else {
            return Ok(scan);
        };
        let formats = Result::<Vec<_>>::from_iter(events.iter().map(|name| scan.format(name)))?;
        Ok(scan.formats(formats))
    }

    fn timeline(&self) -> Result<Timeline<'_>> {
        self.wanted.timeline(self.everything())
    }

    fn request(&self, name: &str, arguments: &Arguments) -> Result<Request<'_>> {
        self.request_of(self.everything(), name, arguments)
    }

    fn request_of<'t>(
        &self,
        source: tracedat::Scan<'t>,
        name: &str,
        arguments: &Arguments,
    ) -> Result<Request<'t>> {
        let mut request = Question::named(name)?.ask(source, self.wanted.clone());
        for (parameter, value) in arguments {
            request = request.with(parameter, value);
        }
        Ok(request)
    }

    pub(crate) fn warn_of_damage(&self, py: Python<'_>) -> PyResult<()> {
        match &self.damage {
            Some(log) => warn_of_damage(py, log),
            None => Ok(()),
        }
    }
}

/// The parameters of an analysis, each with whether it is a flag and whether it is a list.
#[pyfunction]
pub(crate) fn parameters(name: &str) -> PyResult<Vec<(&'static str, bool, bool)>> {
    let describe = |parameter: &Parameter| {
        let is_list = matches!(parameter.kind, ParameterKind::List(_));
        (
            parameter.name,
            parameter.kind == ParameterKind::Flag,
            is_list,
        )
    };
    Ok(Question::named(name)
        .or_raise()?
        .parameters
        .iter()
        .map(describe)
        .collect())
}

fn order_of(sort: Option<&str>, top: Option<usize>) -> Order {
    let order = sort.into_iter().fold(Order::default(), Order::by);
    top.into_iter().fold(order, Order::top)
}

impl Scan {
    fn unlocked<T: Send>(
        &self,
        py: Python<'_>,
        job: impl FnOnce(&Selection) -> Result<T> + Send,
    ) -> PyResult<T> {
        let result = self.0.trace.read(py, || job(&self.0))?;
        self.0.warn_of_damage(py)?;
        Ok(result)
    }
}

#[pymethods]
impl Scan {
    #[new]
    #[expect(clippy::too_many_arguments)]
    fn new(
        trace: &Trace,
        filter: Option<String>,
        cpus: Option<Vec<u32>>,
        pids: Option<Vec<i32>>,
        task_names: Vec<String>,
        buffers: Option<Vec<String>>,
        start: u64,
        end: u64,
    ) -> PyResult<Scan> {
        let mut wanted = tracedat::Selection::new()
            .time_range(start..=end)
            .task_names(task_names);
        if let Some(filter) = filter {
            wanted = wanted.select(&filter);
        }
        if let Some(cpus) = cpus {
            wanted = wanted.cpus(cpus);
        }
        if let Some(pids) = pids {
            wanted = wanted.pids(pids);
        }
        if let Some(buffers) = buffers {
            wanted = wanted.buffers(buffers);
        }
        Ok(Scan(Arc::new(Selection {
            trace: trace.clone(),
            damage: trace.skips_damage.then(DamageLog::new),
            wanted,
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
        self.0.trace.read(py, start)
    }

    fn counts(&self, py: Python<'_>) -> PyResult<Vec<(String, u64)>> {
        self.unlocked(py, |selection| {
            let survey = selection.scan()?.call_chains().survey()?;
            Ok(survey
                .formats()
                .iter()
                .map(|(format, count)| (format.to_string(), *count))
                .collect())
        })
    }

    /// The tables of `events`, or of all. Only those that are `kept` are returned.
    fn tables(
        &self,
        py: Python<'_>,
        events: Option<Vec<String>>,
        kept: Option<Vec<String>>,
        style: Style,
    ) -> PyResult<Vec<(String, Table)>> {
        let is_kept = |name: &str| {
            kept.as_ref()
                .is_none_or(|kept| kept.iter().any(|own| own == name))
        };
        self.unlocked(py, |selection| {
            event_tables(selection.scan_of(events.as_deref())?, style, is_kept)
        })
    }

    /// A row for each damaged place, whether or not the trace was opened to be salvaged.
    fn damage(&self, py: Python<'_>) -> PyResult<Table> {
        self.unlocked(py, |selection| {
            let scan = signals::interruptible(selection.trace.scan());
            Table::of_analysis(damage_table(&scan)?, &scan)
        })
    }

    fn field_columns(&self, py: Python<'_>, event: &str) -> PyResult<Vec<u8>> {
        self.unlocked(py, |selection| {
            let scan = selection.everything();
            Ok(slices::pack(&FieldColumns::of(&scan, scan.format(event)?)))
        })
    }

    fn cut(&self, py: Python<'_>, size: usize) -> PyResult<Vec<(Vec<u8>, u64, u64)>> {
        self.unlocked(py, |selection| {
            slices::cut(&selection.scan()?.slice_size(size))
        })
    }

    /// How many sequence numbers the tables of `events` take in a slice.
    fn count_in(
        &self,
        py: Python<'_>,
        events: Option<Vec<String>>,
        slice: &[u8],
    ) -> PyResult<Option<(u64, bool)>> {
        let count = || {
            let scan = self.0.scan_of(events.as_deref())?.call_chains_and_records();
            slices::count(&scan, &slices::unpack(slice)?)
        };
        // Whoever reads the slice warns of its damage.
        self.0.trace.read(py, count)
    }

    /// With the numbers of starts and of ends that were not matched.
    fn join(
        &self,
        py: Python<'_>,
        sql: &str,
        name: &str,
        names: bool,
    ) -> PyResult<(Table, u64, u64)> {
        self.unlocked(py, |selection| {
            let (first, all) = (selection.trace.first(), selection.everything());
            if all.traces().iter().any(|other| other.abi() != first.abi()) {
                let reason = "the traces of a join must have the same byte order and word size";
                return Err(Error::new(ErrorKind::Invalid, reason));
            }
            let synthetic = Synthetic::from_sql(first, name, sql)?;
            let sources = selection.wanted.in_buffers(selection.everything())?;
            let scan = selection.wanted.scan(synthetic.scan(sources))?;
            let export = Export::events(Arrow, scan.formats([synthetic.format()])).names(names);
            let table = Table::named(&synthetic.format().to_string(), &export)?;
            let counts = synthetic.counts();
            let (starts, ends) = (counts.unmatched_starts(), counts.unmatched_ends());
            let remark = format!("{starts} start(s) and {ends} end(s) unmatched");
            Ok((
                table.with_remarks(Vec::from_iter((starts + ends > 0).then_some(remark))),
                starts,
                ends,
            ))
        })
    }

    /// They are not held as a [`tracedat::Table`] first, which takes far more memory.
    fn spans(&self, py: Python<'_>) -> PyResult<Table> {
        self.unlocked(py, |selection| {
            let timeline = selection.timeline()?;
            let table = Table::named("spans", &Export::spans(Arrow, timeline.clone()))?;
            Ok(table.with_remarks(Vec::from_iter(timeline.coverage()?.remark())))
        })
    }

    /// Any question of the library's catalog. Each argument is a parameter's name and a value.
    fn analyse(
        &self,
        py: Python<'_>,
        name: &str,
        arguments: Arguments,
        sort: Option<&str>,
        top: Option<usize>,
        workers: Option<(Py<PyAny>, usize)>,
    ) -> PyResult<Table> {
        self.unlocked(py, |selection| {
            let mut source = selection.everything();
            if let Some((workers, slice_size)) = workers {
                source = source
                    .slice_size(slice_size)
                    .workers(Arc::new(Workers(workers)));
            }
            let request = selection.request_of(source, name, &arguments)?;
            Table::of_analysis(
                request.order(order_of(sort, top)).table()?,
                &selection.everything(),
            )
        })
    }

    /// A worker's share of `analyse`.
    fn state_of(
        &self,
        py: Python<'_>,
        name: &str,
        arguments: Arguments,
        sort: Option<&str>,
        top: Option<usize>,
        slice: &[u8],
    ) -> PyResult<Vec<u8>> {
        self.unlocked(py, |selection| {
            selection
                .everything()
                .state_of(&slices::unpack(slice)?, |source| {
                    let request = selection.request_of(source, name, &arguments)?;
                    request.order(order_of(sort, top)).table()
                })
        })
    }

    /// The rows that meet the condition, and why the check has failed.
    fn check(
        &self,
        py: Python<'_>,
        name: &str,
        arguments: Arguments,
        condition: &str,
        allow_losses: bool,
    ) -> PyResult<(Table, Option<String>)> {
        self.unlocked(py, |selection| {
            let check = Check::new(condition)?.allow_losses(allow_losses);
            let verdict = check.run(
                &selection.request(name, &arguments)?.table()?,
                selection.everything(),
            )?;
            let failure = verdict
                .failure()
                .map(|reason| reason.replace("`Check::allow_losses`", "`allow_losses=True`"));
            Ok((
                Table::of_analysis(verdict.rows().clone(), &selection.everything())?,
                failure,
            ))
        })
    }

    /// The path, the culprits, the sentences and the chart.
    fn explain(
        &self,
        py: Python<'_>,
        at: Option<u64>,
        marker: Option<&str>,
    ) -> PyResult<(Table, Table, Vec<String>, String)> {
        self.unlocked(py, |selection| {
            let (scan, wanted) = (selection.everything(), &selection.wanted);
            let explanation = match (at, marker) {
                (Some(time), _) => Explanation::at(&scan, wanted, time)?,
                (_, Some(name)) => Explanation::of_marker(&scan, wanted, name)?,
                _ => Explanation::of(&scan, wanted)?,
            };
            let path = Table::of_analysis(explanation.table(), &scan)?;
            let culprits = Table::of_analysis(explanation.culprit_table(), &scan)?;
            Ok((
                path,
                culprits,
                explanation.sentences(),
                explanation.to_svg()?,
            ))
        })
    }

    /// This scan is the later one.
    fn diff(
        &self,
        py: Python<'_>,
        before: &Scan,
        name: &str,
        arguments: Arguments,
        ranked: Vec<String>,
    ) -> PyResult<Table> {
        let table = self.unlocked(py, |after| {
            let diff = Diff::new(
                before.0.request(name, &arguments)?,
                after.request(name, &arguments)?,
            );
            let diff = ranked
                .iter()
                .fold(diff, |diff, column| diff.rank_by(column));
            Table::of_analysis(diff.table()?, &after.everything())
        })?;
        before.0.warn_of_damage(py)?;
        Ok(table)
    }

    fn diff_chart(&self, py: Python<'_>, before: &Scan, arguments: Arguments) -> PyResult<String> {
        let svg = self.unlocked(py, |after| {
            Diff::new(
                before.0.request("stacks", &arguments)?,
                after.request("stacks", &arguments)?,
            )
            .to_svg()
        })?;
        before.0.warn_of_damage(py)?;
        Ok(svg)
    }

    /// `states` are for the graph of blocked time, and empty for all.
    fn flame_chart(
        &self,
        py: Python<'_>,
        off_cpu: bool,
        states: Vec<String>,
        weight: &str,
    ) -> PyResult<String> {
        self.unlocked(py, |selection| match off_cpu {
            true if states.is_empty() => Flame::off_cpu(&selection.timeline()?)?.to_svg(),
            true => {
                let states =
                    Result::<Vec<_>>::from_iter(states.iter().map(|name| TaskState::named(name)))?;
                Flame::off_cpu(&selection.timeline()?.states(states))?.to_svg()
            }
            false => {
                Flame::weighed(selection.scan()?, tracedat::StackWeight::named(weight))?.to_svg()
            }
        })
    }

    fn sched_chart(&self, py: Python<'_>) -> PyResult<String> {
        self.unlocked(py, |selection| selection.timeline()?.to_svg())
    }

    fn softirq_chart(&self, py: Python<'_>) -> PyResult<String> {
        self.unlocked(py, |selection| {
            InterruptTimes::scatter_svg(selection.scan()?)
        })
    }

    fn run_script(
        &self,
        context: &Bound<'_, script::Context>,
        handlers: Vec<script::Handler<'_>>,
    ) -> PyResult<()> {
        let scan = self.0.scan().or_raise()?;
        // The handlers keep the interpreter lock, which other threads would need for a remote file.
        let scan = if self.0.trace.is_remote {
            scan.threads(1)
        } else {
            scan
        };
        script::run(scan, context, handlers)?;
        self.0.warn_of_damage(context.py())
    }
}
