//! The list of all analyses that give a table. The command line and Python both go by it.

use super::machines::traced_time;
use super::selection::Selection;
use super::{
    Calls, Explanation, Flame, Histogram, InterruptTimes, Overview, StackWeight, Syscalls,
    TaskState, Timeline, Timings, Wakeup,
};
use crate::base::faults::invalid;
use crate::table::{Order, Table};
use crate::{Clock, Error, ErrorKind, Result, Scan};

/// An analysis that can be asked for by name.
///
/// ```
/// use tracedat::{Order, Question, Selection, Trace};
///
/// let trace = Trace::open("testdata/sched.dat")?;
/// let table = Question::named("hist")?
///     .ask(&trace, Selection::new().cpus([0]))
///     .with("event", "sched_switch")
///     .with("by", "prev_state")
///     .order(Order::default().top(2))
///     .table()?;
/// assert_eq!(table.rows().len(), 2);
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct Question {
    /// What it is asked for by.
    pub name: &'static str,
    /// What it does, in a line.
    pub summary: &'static str,
    /// Arguments for the command line that show its use.
    pub example: &'static str,
    /// What it takes beside a selection.
    pub parameters: &'static [Parameter],
    /// The unit in which people best read its durations, in nanoseconds.
    pub unit: u32,
    answer: fn(&Request<'_>) -> Result<Table>,
}

/// An option of a [`Question`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Parameter {
    /// What it is given by.
    pub name: &'static str,
    /// What it takes.
    pub kind: ParameterKind,
    /// What it does.
    pub summary: &'static str,
}

/// What a [`Parameter`] takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ParameterKind {
    /// Nothing: it is given or not.
    Flag,
    /// One value, without which the question makes no sense.
    Required,
    /// Any number of values, each of which is called so.
    List(&'static str),
    /// A time, as [`Scan::parse_time`] reads it.
    Time,
}

const NANOSECONDS: u32 = 1;
const MICROSECONDS: u32 = 1000;
const MILLISECONDS: u32 = 1_000_000;

const STATE: Parameter = Parameter {
    name: "state",
    kind: ParameterKind::List("STATE"),
    summary: "Only the time in these states, each a name or the kernel's letter",
};

const EVERY: Parameter = Parameter {
    name: "every",
    kind: ParameterKind::Time,
    summary: "Give a series in time, with rows for each period of this length, such as 100ms",
};

const EACH: Parameter = Parameter {
    name: "each",
    kind: ParameterKind::Flag,
    summary: "List the single instances, with their start and duration",
};

const fn by(summary: &'static str) -> Parameter {
    Parameter {
        name: "by",
        kind: ParameterKind::List("KEY"),
        summary,
    }
}

const QUESTIONS: &[Question] = &[
    Question {
        name: "sched",
        summary: "Show how long each task ran, slept and waited for a CPU",
        example: "--sort worst_wait --top 10",
        parameters: &[EVERY],
        unit: MILLISECONDS,
        answer: |request| match request.period()? {
            Some(period) => request.ordered(request.timeline()?.table_every(period)?),
            None => request.ordered(request.timeline()?.table()?),
        },
    },
    Question {
        name: "spans",
        summary: "List each time in which a task ran, slept or waited for a CPU",
        example: "--sort duration --top 10",
        parameters: &[STATE],
        unit: MILLISECONDS,
        answer: |request| request.timeline()?.span_table(&request.order),
    },
    Question {
        name: "softirqs",
        summary: "Show how long each softirq vector waited and ran",
        example: "--sort max",
        parameters: &[],
        unit: MICROSECONDS,
        answer: |request| request.ordered(InterruptTimes::of(request.scan()?)?.softirq_table()),
    },
    Question {
        name: "irqs",
        summary: "Show how long each hard interrupt's handler ran",
        example: "--sort total",
        parameters: &[],
        unit: MICROSECONDS,
        answer: |request| request.ordered(InterruptTimes::of(request.scan()?)?.irq_table()),
    },
    Question {
        name: "hist",
        summary: "Count events by keys, and sum up their fields",
        example: "kmalloc --by call_site --of bytes_alloc --sort sum --top 10",
        parameters: &[
            Parameter {
                name: "event",
                kind: ParameterKind::Required,
                summary: "Events with commas between them, a filter about those, or a statement of `trace-cmd sqlhist` without JOIN",
            },
            Parameter {
                name: "by",
                kind: ParameterKind::List("KEY"),
                summary: "Count by these fields, or by task, cpu, file, stack or event. A field may end in .hex, \
                          .sym, .log2, .buckets=N, .execname, .syscall or .number",
            },
            Parameter {
                name: "of",
                kind: ParameterKind::List("FIELD"),
                summary: "Add the sum, mean, percentiles and maximum of these fields",
            },
            EVERY,
        ],
        unit: NANOSECONDS,
        answer: histogram,
    },
    Question {
        name: "functions",
        summary: "Show the time in each function of a function-graph trace",
        example: "--sort self --top 20",
        parameters: &[],
        unit: NANOSECONDS,
        answer: |request| request.ordered(Calls::new(request.scan()?).table()?),
    },
    Question {
        name: "stacks",
        summary: "Weigh the stacks of call chains, of function-graph time, or of blocked time",
        example: "--off-cpu --sort weight --top 10",
        parameters: &[
            Parameter {
                name: "off_cpu",
                kind: ParameterKind::Flag,
                summary: "Weigh the stacks at which tasks blocked by the time until they woke",
            },
            STATE,
            Parameter {
                name: "weight",
                kind: ParameterKind::List("WEIGHT"),
                summary: "What an event adds to its stack: `period`, `count` or a field",
            },
        ],
        unit: NANOSECONDS,
        answer: |request| match request.value("off_cpu") {
            Some(_) if request.value("weight").is_some() => {
                Err(invalid("`off_cpu` weighs by time, and takes no `weight`"))
            }
            Some(_) => request.ordered(Flame::off_cpu(&request.timeline()?)?.table()),
            None if request.value("state").is_some() => Err(invalid("`state` needs `off_cpu`")),
            None => {
                let weight = request.value("weight").map(StackWeight::named);
                request
                    .ordered(Flame::weighed(request.scan()?, weight.unwrap_or_default())?.table())
            }
        },
    },
    Question {
        name: "syscalls",
        summary: "Show the count, errors and time of each task's system calls",
        example: "--sum --sort errors",
        parameters: &[Parameter {
            name: "sum",
            kind: ParameterKind::Flag,
            summary: "Add up all tasks, and give one row for each system call",
        }],
        unit: MICROSECONDS,
        answer: |request| {
            let is_per_task = request.value("sum").is_none();
            request.ordered(
                Syscalls::new(request.scan()?)
                    .per_task(is_per_task)
                    .table()?,
            )
        },
    },
    Question {
        name: "why",
        summary: "Explain the worst wakeup latency: what ran instead, and who woke the task",
        example: "--pid 42",
        parameters: &[Parameter {
            name: "at",
            kind: ParameterKind::Time,
            summary: "Explain the wait that was under way at this time, instead of the worst",
        }],
        unit: MILLISECONDS,
        answer: |request| {
            let wakeup = match request.value("at") {
                Some(time) => Wakeup::at(&request.timeline()?, request.source.parse_time(time)?)?,
                None => Wakeup::worst(&request.timeline()?)?,
            };
            request.ordered(wakeup.table())
        },
    },
    Question {
        name: "power",
        summary: "Show each CPU's time in each idle state and at each frequency",
        example: "--cpu 0-3",
        parameters: &[],
        unit: MILLISECONDS,
        answer: |request| {
            request.ordered(request.selection.power_states(&request.source)?.table()?)
        },
    },
    Question {
        name: "markers",
        summary: "Time the spans that programs write to trace_marker",
        example: "--each --sort duration --top 10",
        parameters: &[
            by("Group by name, kind, task, process, cpu or stack"),
            EACH,
            EVERY,
            Parameter {
                name: "counters",
                kind: ParameterKind::Flag,
                summary: "Give the values of the counters instead",
            },
        ],
        unit: MILLISECONDS,
        answer: |request| match request.value("counters") {
            Some(_) => request.timed(Timings::counters(&request.source)),
            None => request.timed(Timings::markers(&request.source)),
        },
    },
    Question {
        name: "block",
        summary: "Time the requests of each block device",
        example: "--by device,operation",
        parameters: &[
            by("Group by device, operation, task, process, cpu or stack"),
            EACH,
            EVERY,
        ],
        unit: MILLISECONDS,
        answer: |request| request.timed(Timings::block(&request.source)),
    },
    Question {
        name: "locks",
        summary: "Time the waits for the kernel's locks and for futexes",
        example: "--by caller --top 10",
        parameters: &[
            by("Group by lock, kind, caller, task, process, cpu or stack"),
            EACH,
            EVERY,
        ],
        unit: MILLISECONDS,
        answer: |request| request.timed(Timings::locks(&request.source)),
    },
    Question {
        name: "memory",
        summary: "Show the kernel's memory that was allocated and not freed",
        example: "--by task,kind --top 10",
        parameters: &[
            by("Group by site, kind, caller, task, process, cpu or stack"),
            EACH,
            EVERY,
        ],
        unit: MILLISECONDS,
        answer: |request| request.timed(Timings::memory(&request.source)),
    },
    Question {
        name: "cpus",
        summary: "Show each CPU's time in tasks, in interrupts and idle, and its queue",
        example: "--every 100ms",
        parameters: &[
            by("Group by cpu, context, handler, task or process"),
            EACH,
            EVERY,
        ],
        unit: MILLISECONDS,
        answer: |request| request.timed(Timings::cpus(&request.source)),
    },
    Question {
        name: "explain",
        summary: "Say where a task's time went, by following what it waited for",
        example: "--comm ctl --at 68.30",
        parameters: &[
            Parameter {
                name: "at",
                kind: ParameterKind::Time,
                summary: "Explain the whole stretch off a CPU around this time",
            },
            Parameter {
                name: "marker",
                kind: ParameterKind::List("NAME"),
                summary: "Explain the slowest span with this name",
            },
        ],
        unit: MILLISECONDS,
        answer: |request| request.ordered(request.explanation()?.table()),
    },
    Question {
        name: "overview",
        summary: "Say what a trace holds, and rank what in it is slow",
        example: "--top 5",
        parameters: &[],
        unit: MILLISECONDS,
        answer: |request| {
            let overview = Overview::of(&request.source, &request.selection)?;
            request.ordered(
                overview
                    .table()
                    .clone()
                    .with_remarks(overview.summary().to_vec()),
            )
        },
    },
];

fn histogram(request: &Request<'_>) -> Result<Table> {
    let (scan, event) = (request.scan()?, request.value("event").unwrap_or_default());
    let first_word = event.split_whitespace().next().unwrap_or_default();
    let histogram = match event.split_once(':') {
        _ if first_word.eq_ignore_ascii_case("SELECT") => Histogram::from_sql(scan, event)?,
        // `system:event` is a name, not a filter.
        Some((names, _)) if histogram_of(&scan, event).is_err() => {
            histogram_of(&scan.select(event)?, names)?
        }
        _ => histogram_of(&scan, event)?,
    };
    let histogram = request
        .period()?
        .into_iter()
        .fold(histogram, Histogram::every);
    let histogram = request.values("by").fold(histogram, Histogram::by);
    request.ordered(
        request
            .values("of")
            .fold(histogram, Histogram::of)
            .table()?,
    )
}

fn histogram_of<'t>(scan: &Scan<'t>, names: &str) -> Result<Histogram<'t>> {
    let (first, others) = names.split_once(',').unwrap_or((names, ""));
    let mut histogram = Histogram::new(scan, scan.format(first.trim())?);
    for name in others.split_terminator(',') {
        histogram = histogram.and(scan.format(name.trim())?);
    }
    Ok(histogram)
}

impl Question {
    /// Every question there is.
    pub fn all() -> &'static [Question] {
        QUESTIONS
    }

    /// The one with this name. The error lists them all.
    pub fn named(name: &str) -> Result<&'static Question> {
        QUESTIONS
            .iter()
            .find(|question| question.name == name)
            .ok_or_else(|| {
                let names = Vec::from_iter(QUESTIONS.iter().map(|question| question.name));
                Error::new(
                    ErrorKind::NotFound,
                    format!(
                        "no analysis is called `{name}`; there are {}",
                        names.join(", ")
                    ),
                )
            })
    }

    /// Starts to ask it about a selected part of a trace or a scan.
    pub fn ask<'t>(
        &'static self,
        source: impl Into<Scan<'t>>,
        selection: Selection,
    ) -> Request<'t> {
        Request {
            question: self,
            source: source.into(),
            selection,
            arguments: Vec::new(),
            order: Order::default(),
        }
    }
}

/// A [`Question`] with all that it is asked with.
#[derive(Clone, Debug)]
#[must_use]
pub struct Request<'t> {
    question: &'static Question,
    source: Scan<'t>,
    selection: Selection,
    arguments: Vec<(String, String)>,
    order: Order,
}

impl<'t> Request<'t> {
    /// Gives a parameter a value, or adds one to a list. That of a flag does not matter.
    pub fn with(mut self, parameter: &str, value: &str) -> Request<'t> {
        self.arguments
            .push((parameter.to_owned(), value.to_owned()));
        self
    }

    /// Sorts and cuts the table.
    pub fn order(self, order: Order) -> Request<'t> {
        Request { order, ..self }
    }

    /// Runs the analysis.
    pub fn table(&self) -> Result<Table> {
        let Question {
            name,
            parameters,
            answer,
            ..
        } = self.question;
        for (given, _) in &self.arguments {
            if parameters.iter().all(|parameter| parameter.name != given) {
                return Err(invalid(format!("`{name}` has no parameter `{given}`")));
            }
        }
        for parameter in *parameters {
            if parameter.kind == ParameterKind::Required && self.value(parameter.name).is_none() {
                return Err(invalid(format!("`{name}` needs `{}`", parameter.name)));
            }
        }
        answer(self)
    }

    fn ordered(&self, mut table: Table) -> Result<Table> {
        self.order.apply(&mut table)?;
        Ok(table)
    }

    fn timed(&self, timings: Timings<'t>) -> Result<Table> {
        let timings = timings.select(self.selection.clone());
        let timings = self.values("by").fold(timings, Timings::by);
        let timings = self.period()?.into_iter().fold(timings, Timings::every);
        match self.value("each") {
            Some(_) => timings.each(&self.order),
            None => self.ordered(timings.table()?),
        }
    }

    fn explanation(&self) -> Result<Explanation<'t>> {
        let (source, selection) = (&self.source, &self.selection);
        match (self.value("at"), self.value("marker")) {
            (Some(_), Some(_)) => Err(invalid("`at` does not go with `marker`")),
            (Some(time), _) => Explanation::at(source, selection, source.parse_time(time)?),
            (_, Some(name)) => Explanation::of_marker(source, selection, name),
            _ => Explanation::of(source, selection),
        }
    }

    pub(super) fn traced_time(&self) -> u64 {
        traced_time(&self.source, &self.selection.times())
    }

    pub(super) fn clock(&self) -> &Clock {
        self.source.clock()
    }

    fn period(&self) -> Result<Option<u64>> {
        self.value("every")
            .map(|text| self.source.clock().parse_time(text))
            .transpose()
    }

    fn scan(&self) -> Result<Scan<'t>> {
        self.selection.scan(&self.source)
    }

    fn timeline(&self) -> Result<Timeline<'t>> {
        let timeline = self.selection.timeline(&self.source)?;
        let states = Result::<Vec<_>>::from_iter(self.values("state").map(TaskState::named))?;
        Ok(if states.is_empty() {
            timeline
        } else {
            timeline.states(states)
        })
    }

    fn values(&self, parameter: &str) -> impl Iterator<Item = &str> {
        let given = self
            .arguments
            .iter()
            .filter(move |(name, _)| name == parameter);
        given.map(|(_, value)| &value[..])
    }

    fn value(&self, parameter: &str) -> Option<&str> {
        self.values(parameter).last()
    }
}
