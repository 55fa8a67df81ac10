//! A selection of a trace's events, and all that can be made of it.

use std::sync::Arc;

use pyo3::prelude::*;
use tracedat::{
    Check, DamageLog, Diff, Explanation, Export, ExportFormat::Arrow, Flame, InterruptTimes, Order,
    OwnedScan, Question, Request, Result, Synthetic, TaskState, Timeline,
};

use crate::error::{OrRaise, warn_of_damage};
use crate::event::Events;
use crate::table::{Table, tables_of};
use crate::trace::Trace;
use crate::{script, signals};

/// Each is a parameter's name and a value.
type Arguments = Vec<(String, String)>;

/// It serves one call, so each call reports the damage that it has met.
#[pyclass(frozen, module = "tracedat._native")]
pub(crate) struct Scan(Arc<Selection>);

pub(crate) struct Selection {
    trace: Arc<tracedat::Trace>,
    threads: usize,
    /// Set if damage is passed over.
    damage: Option<DamageLog>,
    wanted: tracedat::Selection,
}

impl Selection {
    fn everything(&self) -> tracedat::Scan<'_> {
        let scan = signals::interruptible(self.trace.scan().threads(self.threads));
        match &self.damage {
            Some(log) => scan.skip_damage(log),
            None => scan,
        }
    }

    fn scan(&self) -> Result<tracedat::Scan<'_>> {
        self.wanted.scan(self.everything())
    }

    pub(crate) fn is_live(&self) -> bool {
        self.trace.is_live()
    }

    fn timeline(&self) -> Result<Timeline<'_>> {
        self.wanted.timeline(self.everything())
    }

    fn request(&self, name: &str, arguments: &Arguments) -> Result<Request<'_>> {
        let request = Question::named(name)?.ask(self.everything(), self.wanted.clone());
        Ok(arguments
            .iter()
            .fold(request, |request, (parameter, value)| {
                request.with(parameter, value)
            }))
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
            trace: trace.trace.clone(),
            threads: trace.threads,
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
        py.detach(start).or_raise()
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

    /// With the numbers of starts and of ends that were not matched.
    fn join(
        &self,
        py: Python<'_>,
        sql: &str,
        name: &str,
        names: bool,
    ) -> PyResult<(Table, u64, u64)> {
        self.unlocked(py, |selection| {
            let synthetic = Synthetic::from_sql(&selection.trace, name, sql)?;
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
    ) -> PyResult<Table> {
        self.unlocked(py, |selection| {
            let order = sort.into_iter().fold(Order::default(), Order::by);
            let request = selection
                .request(name, &arguments)?
                .order(top.into_iter().fold(order, Order::top));
            Table::of_analysis(request.table()?, &selection.everything())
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
