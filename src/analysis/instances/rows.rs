//! Makes the tables of a tally.

use std::cmp::{Ordering, Reverse};

use super::tally::GroupKey;
use super::tasks::processes;
use super::{By, ByTask, Durations, Instance, Plan, Subject, Summary, Tally, TaskNames};
use crate::base::strings::lossy;
use crate::table::{Cell, ColumnKind, Columns, Table};
use crate::{CallChain, Frame, Result};

/// The functions that write an event, which old kernels leave in its stack.
const TRACING_FUNCTIONS: [&str; 4] = ["trace_", "traceiter_", "perf_trace_", "ftrace_"];

const NO_STACKS: &str =
    "no stacks were recorded; `trace-cmd record` adds them with -T, and `perf record` with -g";
const NO_SYMBOLS: &str =
    "a caller is told by its name; if the stacks lack those, give the traced machine's kallsyms";
const NO_PROCESSES: &str = "threads whose process the recording does not tell go by their own names; \
    record task_newtask and sched_switch from the program's start, or use perf";
const NOTHING_PASSES: &str =
    "nothing passes the filters, which are applied to the first event of each instance";

/// A row of a table of groups.
pub(in crate::analysis) struct Group<Totals> {
    period_start: u64,
    pub(in crate::analysis) machine: u32,
    keys: Vec<Cell>,
    pub(in crate::analysis) totals: Totals,
}

impl<Totals> Group<Totals> {
    /// The text in the column of a key, by its position.
    pub(in crate::analysis) fn text(&self, column: usize) -> Option<String> {
        match &self.keys[column] {
            Cell::Text(text) => Some(lossy(text)),
            _ => None,
        }
    }

    pub(in crate::analysis) fn number(&self, column: usize) -> Option<i128> {
        match self.keys[column] {
            Cell::Integer(number) => Some(number),
            _ => None,
        }
    }

    /// One that is named by its first key.
    pub(in crate::analysis) fn summary(
        self,
        durations: impl FnOnce(Totals) -> Durations,
    ) -> Summary {
        Summary {
            machine: self.machine as usize,
            name: self.text(0).unwrap_or_default(),
            durations: durations(self.totals),
            kind: String::new(),
            waker: None,
        }
    }
}

/// Turns keys into cells.
struct Describer<'d, 't, S> {
    subject: &'d S,
    plan: &'d Plan<'t>,
    tasks: &'d TaskNames,
    processes: ByTask<i32>,
}

fn key_columns<S: Subject>(key: By) -> Vec<(&'static str, ColumnKind)> {
    match key {
        By::Task => vec![("task", ColumnKind::Text), ("pid", ColumnKind::Signed)],
        By::Process => vec![("process", ColumnKind::Text), ("tgid", ColumnKind::Signed)],
        By::Cpu => vec![("cpu", ColumnKind::Signed)],
        By::Stack => vec![("stack", ColumnKind::Text)],
        By::Caller => vec![("caller", ColumnKind::Text)],
        By::Own(position) => S::KEYS[position]
            .iter()
            .map(|&name| (name, ColumnKind::Text))
            .collect(),
    }
}

impl<'t, S: Subject> Describer<'_, 't, S> {
    fn process_of(&self, key: &GroupKey<'t, S::Key>) -> Option<i32> {
        let told = (key.process > 0).then_some(key.process);
        told.or_else(|| self.processes.get(&(key.machine, key.pid)).copied())
    }

    fn cell(&self, column: &str, key: &GroupKey<'t, S::Key>) -> Cell {
        let trace = self.plan.traces()[key.machine as usize];
        let text = |text: Option<Vec<u8>>| text.map_or(Cell::Null, Cell::Text);
        match column {
            "task" | "pid" | "process" | "tgid" if key.pid < 0 => Cell::Null,
            "task" => Cell::text(self.tasks.of(key.machine, key.pid)),
            "pid" => Cell::integer(key.pid),
            "process" => match self.process_of(key) {
                Some(leader) => {
                    let name = trace
                        .task_name_bytes(leader)
                        .or(self.tasks.find(key.machine, leader));
                    text(name.map(Vec::from))
                }
                None => Cell::text(self.tasks.of(key.machine, key.pid)),
            },
            "tgid" => Cell::integer(self.process_of(key)),
            "cpu" => Cell::integer(trace.has_cpus().then_some(key.cpu)),
            "stack" => text(key.stack.as_deref().map(|stack| {
                let names = stack.frames().rev().map(|frame| frame.to_string());
                Vec::from_iter(names).join(";").into()
            })),
            "caller" => text(key.stack.as_deref().and_then(caller_in::<S>).map(Vec::from)),
            _ => text(self.subject.describe(column, &key.own, trace)),
        }
    }
}

/// The first frame beyond the subject's own functions, with its offset.
fn caller_in<S: Subject>(stack: &CallChain<'_>) -> Option<String> {
    let is_inner = |frame: &Frame<'_>| {
        let symbol = frame.symbol().unwrap_or_default();
        let name = symbol.trim_start_matches('_');
        let mut starts = S::INNER_FUNCTIONS.iter().chain(&TRACING_FUNCTIONS);
        starts.any(|start| name.starts_with(start) || start.strip_suffix('_') == Some(name))
    };
    let frame = stack.frames().find(|frame| !is_inner(frame))?;
    match (frame.symbol(), frame.offset()) {
        (Some(symbol), Some(offset)) => Some(format!("{symbol}+{offset:#x}")),
        // Without its name it may be an inner one.
        (None, _) if !frame.is_user() => None,
        _ => Some(frame.to_string()),
    }
}

/// Numbers rise, and text is in alphabetical order.
fn compare_cells<'c>(
    a: impl Iterator<Item = &'c Cell>,
    b: impl Iterator<Item = &'c Cell>,
) -> Ordering {
    let mut orders = a.zip(b).map(|(a, b)| a.rising_order(b));
    orders
        .find(|order| order.is_ne())
        .unwrap_or(Ordering::Equal)
}

impl<'t, S: Subject> Tally<'_, 't, S> {
    /// The groups in their order, and the remarks about them.
    pub(in crate::analysis) fn into_groups(
        mut self,
        subject: &S,
    ) -> (Vec<Group<S::Totals>>, Vec<String>) {
        let (plan, groups) = (self.plan, std::mem::take(&mut self.groups));
        let mut describer = self.describer(subject);
        let mut remarks = self.remarks(groups.is_empty());
        let lacks_process = |describer: &Describer<'_, 't, S>| {
            let mut keys = groups.iter().map(|(key, _)| key);
            keys.any(|key| key.pid > 0 && describer.process_of(key).is_none())
        };
        if plan.keys.contains(&By::Process) && lacks_process(&describer) {
            describer.processes = processes(&plan.scope.timeline);
            remarks.extend(lacks_process(&describer).then(|| NO_PROCESSES.to_owned()));
        }
        if plan.needs_stacks
            && !groups.is_empty()
            && groups.iter().all(|(key, _)| key.stack.is_none())
        {
            remarks.push(NO_STACKS.to_owned());
        } else if plan.keys.contains(&By::Caller)
            && plan.traces().iter().any(|trace| trace.symbols().is_empty())
        {
            remarks.push(NO_SYMBOLS.to_owned());
        }
        let keys = Vec::from_iter(plan.keys.iter().flat_map(|&key| key_columns::<S>(key)));
        let row = |(key, totals): (GroupKey<'t, S::Key>, _)| Group {
            period_start: key.period_start,
            machine: key.machine,
            keys: keys
                .iter()
                .map(|(name, _)| describer.cell(name, &key))
                .collect(),
            totals,
        };
        let mut rows = merged::<S>(groups.into_iter().map(row).collect());
        // The rows of CPUs are in the order of their numbers.
        if plan.keys != [By::Cpu] {
            rows.sort_by_key(|row| (row.period_start, Reverse(S::weight(&row.totals))));
        }
        (rows, remarks)
    }

    /// The table of groups. `add_totals` adds the columns that follow the keys.
    pub(in crate::analysis) fn group_table<'c>(
        self,
        subject: &S,
        add_totals: impl FnOnce(Columns<'c, Group<S::Totals>>) -> Columns<'c, Group<S::Totals>>,
    ) -> Table {
        let plan = self.plan;
        let keys = Vec::from_iter(plan.keys.iter().flat_map(|&key| key_columns::<S>(key)));
        let (rows, remarks) = self.into_groups(subject);
        let mut columns = Columns::<Group<S::Totals>>::new(S::NAME)
            .when(plan.period.is_some(), |columns| {
                columns.timestamp("start", |row| row.period_start)
            });
        for (position, &(name, kind)) in keys.iter().enumerate() {
            columns = columns.column(name, kind, move |row| row.keys[position].clone());
        }
        add_totals(columns.are_keys())
            .file(plan.traces().len(), |row| row.machine)
            .table(rows)
            .with_remarks(remarks)
    }

    /// The whole instances that are listed.
    pub(in crate::analysis) fn singles(&self) -> &[Instance<'t, S::Detail>] {
        &self.singles
    }

    /// The table of each instance, in the order of their starts unless another is wanted. `add_details` adds
    /// the columns that follow the keys.
    pub(in crate::analysis) fn single_table<'c>(
        &'c self,
        subject: &'c S,
        add_details: impl FnOnce(
            Columns<'c, Instance<'t, S::Detail>>,
        ) -> Columns<'c, Instance<'t, S::Detail>>,
    ) -> Result<Table> {
        let mut columns = Columns::<Instance<'t, S::Detail>>::new(S::NAME)
            .timestamp("start", |one| one.start.time)
            .duration("duration", |one| one.duration);
        for (name, kind) in self.plan.keys.iter().flat_map(|&key| key_columns::<S>(key)) {
            let describer = self.describer(subject);
            columns = columns.column(name, kind, move |one| {
                describer.cell(name, &key_of::<S>(one))
            });
        }
        let frames = |one: &Instance<'t, S::Detail>| {
            Some(
                one.start
                    .stack
                    .as_ref()?
                    .frames()
                    .map(|frame| frame.to_string())
                    .collect(),
            )
        };
        let columns = add_details(columns)
            .when(S::HAS_STACKS, |columns| columns.texts("stack", frames))
            .file(self.plan.traces().len(), |one| one.start.machine);
        let mut rows = Vec::from_iter(&self.singles);
        // The order in which they were found depends on the slices, so their cells break a tie.
        rows.sort_by(|a, b| {
            let place = |one: &Instance<'t, S::Detail>| {
                (one.start.time, Reverse(one.duration), one.start.cpu)
            };
            let cells = |one| Vec::from_iter(columns.cells_of(one));
            place(a)
                .cmp(&place(b))
                .then_with(|| compare_cells(cells(a).iter(), cells(b).iter()))
        });
        let mut remarks = self.remarks(rows.is_empty());
        if self.unlisted > 0 {
            remarks.push(format!(
                "not listed, because an end is outside the recording or a gap lies between: {}",
                self.unlisted
            ));
        }
        let order = self.plan.order.clone().unwrap_or_default();
        Ok(columns
            .ordered_table(rows.into_iter().map(Ok), &order)?
            .with_remarks(remarks))
    }

    fn describer<'d>(&'d self, subject: &'d S) -> Describer<'d, 't, S> {
        Describer {
            subject,
            plan: self.plan,
            tasks: &self.tasks,
            processes: ByTask::default(),
        }
    }

    fn remarks(&self, is_empty: bool) -> Vec<String> {
        Vec::from_iter(
            (is_empty && self.plan.scope.has_filters()).then(|| NOTHING_PASSES.to_owned()),
        )
    }
}

fn key_of<'t, S: Subject>(one: &Instance<'t, S::Detail>) -> GroupKey<'t, S::Key> {
    GroupKey {
        period_start: 0,
        machine: one.start.machine,
        cpu: one.start.cpu,
        pid: one.start.pid,
        process: one.start.process,
        own: S::key(&one.detail, [true; 2]),
        stack: one.start.stack.clone(),
    }
}

/// Adds up the groups that show the same keys, such as stacks with one caller, and sorts them by those.
fn merged<S: Subject>(mut rows: Vec<Group<S::Totals>>) -> Vec<Group<S::Totals>> {
    let compare = |a: &Group<S::Totals>, b: &Group<S::Totals>| {
        let places = (a.period_start, a.machine).cmp(&(b.period_start, b.machine));
        places.then_with(|| compare_cells(a.keys.iter(), b.keys.iter()))
    };
    rows.sort_by(compare);
    rows.dedup_by(|later, first| {
        let is_same = compare(later, first).is_eq();
        if is_same {
            S::merge(&mut first.totals, std::mem::take(&mut later.totals));
        }
        is_same
    });
    rows
}
