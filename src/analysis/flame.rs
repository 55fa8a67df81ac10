//! Stacks with weights, for flame graphs.

use std::collections::BTreeMap;
use std::hash::Hash;

use foldhash::HashMap;

use super::call_stack::OpenCall;
use super::call_times::{CallReader, CallState, Ended, Progress, Sink};
use super::machines::{Machines, Origin};
use super::model::span::{TaskSpan, TaskState};
use super::names::Names;
use super::roles::nothing_recorded;
use super::timeline::Timeline;
use crate::base::strings::{UNKNOWN_TASK, lossy, printable};
use crate::table::{Columns, Table};
use crate::{
    Analysis, CallChain, Error, ErrorKind, Event, Field, Format, Frame, Loss, Result, Scan, Slice,
    TraceKind,
};

/// Stacks with a weight for each: what a flame graph is drawn from.
///
/// ```
/// let trace = tracedat::Trace::open("testdata/sched.dat")?;
/// let blocked = tracedat::Flame::off_cpu(&tracedat::Timeline::new(&trace))?;
/// for (stack, nanoseconds) in blocked.folded() {
///     println!("{stack} {nanoseconds}");
/// }
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Flame {
    stacks: BTreeMap<String, Weight>,
    file_count: usize,
    title: &'static str,
    unit: String,
    remarks: Vec<String>,
}

/// What each event adds to the weight of its stack.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum StackWeight {
    /// The [period](Event::period) of perf's sample, as in `perf report`. For any other event that is 1.
    #[default]
    Period,
    /// 1.
    Count,
    /// The value of an integer field. Events without it are left out.
    Field(String),
}

impl StackWeight {
    /// `period`, `count`, or else the field of this name.
    pub fn named(name: &str) -> StackWeight {
        match name {
            "period" => StackWeight::Period,
            "count" => StackWeight::Count,
            field => StackWeight::Field(field.to_owned()),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Weight {
    total: u64,
    origin: Origin,
}

impl Weight {
    fn add(&mut self, more: Weight) {
        self.total = self.total.saturating_add(more.total);
        self.origin.add(more.origin);
    }
}

/// Weights by the number of a task's name and a stack, which is resolved only at the end.
struct Weights<Stack>(HashMap<(usize, Stack), Weight>);

impl<Stack> Default for Weights<Stack> {
    fn default() -> Self {
        Weights(HashMap::default())
    }
}

impl<Stack: Eq + Hash> Weights<Stack> {
    fn add_stack(&mut self, task_name: usize, stack: Stack, machine: usize, total: u64) {
        let origin = Origin::One(machine);
        self.0
            .entry((task_name, stack))
            .or_default()
            .add(Weight { total, origin });
    }

    fn append(&mut self, later: Weights<Stack>) {
        for (key, weight) in later.0 {
            self.0.entry(key).or_default().add(weight);
        }
    }

    /// `frames` gives the names from the outermost on.
    fn fold(
        self,
        names: &Names,
        frames: impl Fn(&Stack) -> Vec<String>,
    ) -> BTreeMap<String, Weight> {
        let mut folded = BTreeMap::<_, Weight>::new();
        for ((task, stack), weight) in self.0.into_iter().filter(|(_, weight)| weight.total > 0) {
            let (task, frames) = (names.name(task), frames(&stack));
            let parts = [&task[..]]
                .into_iter()
                .chain(frames.iter().map(String::as_bytes));
            let parts = Vec::from_iter(parts.map(|part| printable(part).replace(';', ":")));
            let mut line = parts.join(";");
            // A line that starts with `#` would be a comment.
            if line.trim_start().starts_with('#') {
                line.insert(0, '_');
            }
            folded.entry(line).or_default().add(weight);
        }
        folded
    }
}

/// The self time of calls, by the numbers of their functions from the outermost on.
impl Sink for Weights<Vec<usize>> {
    const WANTS_TASK_NAMES: bool = true;

    fn add(&mut self, call: Ended, callers: &[OpenCall<Progress>]) {
        if let Some(self_time @ 1..) = call.self_time {
            let path = callers
                .iter()
                .map(|open| open.function)
                .chain([call.function]);
            self.add_stack(
                call.task_name,
                path.collect(),
                call.start.machine,
                self_time,
            );
        }
    }
}

/// The samples of `perf record --off-cpu`, whose period is the time that a task was away.
const OFF_CPU_SAMPLES: &str = "offcpu-time";
/// Of several counters, the first of these is the main one.
const USUAL_COUNTERS: [&str; 4] = ["cycles", "cpu-cycles", "cpu-clock", "task-clock"];

/// The period of a counter's sample is a field too, and only that in the text of `perf script`.
fn period_field(format: &Format) -> Option<&Field> {
    let is_counter = format
        .fields()
        .iter()
        .all(|field| ["ip", "period", "addr"].contains(&field.name()));
    format
        .find_field("period")
        .filter(|field| is_counter && field.is_integer())
}

/// The stacks of one kind of event.
#[derive(Default)]
struct Chains<'t> {
    /// A sample without frames still counts for its task.
    weights: Weights<Option<CallChain<'t>>>,
    /// How many have frames.
    count: u64,
    is_counter: bool,
}

/// Weighs both calls and call chains, since it is not known which the trace has.
struct Stacks<'t> {
    calls: CallReader<'t>,
    weight: StackWeight,
}

impl<'t> Analysis<'t> for Stacks<'t> {
    /// The chains are by the name of their event.
    type State = (
        CallState<Weights<Vec<usize>>>,
        BTreeMap<&'t str, Chains<'t>>,
    );
    type Output = Self::State;

    fn select(&self, scan: Scan<'t>) -> Scan<'t> {
        scan.learn_task_names().call_chains()
    }

    fn start(&self, slice: &Slice) -> Self::State {
        (self.calls.start(slice), BTreeMap::new())
    }

    #[inline]
    fn observe(&self, (calls, kinds): &mut Self::State, event: &Event<'t>) -> Result<()> {
        let chain = event.call_chain();
        if chain.is_some() || event.trace().kind() == TraceKind::Perf {
            let (format, period) = (event.format(), period_field(event.format()));
            let value = |field: &Field| field.try_uint(event.payload());
            let weight = match &self.weight {
                StackWeight::Period => period
                    .and_then(value)
                    .filter(|&period| period > 0)
                    .or(Some(event.period())),
                StackWeight::Count => Some(1),
                StackWeight::Field(name) => format
                    .find_field(name)
                    .filter(|field| field.is_integer())
                    .and_then(|field| {
                        let is_negative =
                            field.is_signed() && event.int(field).is_ok_and(|number| number < 0);
                        value(field).filter(|_| !is_negative)
                    }),
            };
            if let Some(weight) = weight {
                let name = calls
                    .functions
                    .names
                    .number(event.task_name_bytes().unwrap_or(UNKNOWN_TASK));
                let chains = kinds.entry(format.name()).or_default();
                chains.count += u64::from(chain.is_some());
                chains.is_counter = period.is_some();
                chains.weights.add_stack(
                    name,
                    chain,
                    self.calls.machines.number(event.trace()),
                    weight,
                );
            }
        }
        self.calls.observe(calls, event)
    }

    fn append(&self, (calls, kinds): &mut Self::State, later: Self::State) -> Result<()> {
        let weights = self.calls.append(calls, later.0)?;
        calls.pairs.totals.0.append(weights);
        for (name, more) in later.1 {
            let chains = kinds.entry(name).or_default();
            chains.count += more.count;
            chains.is_counter = more.is_counter;
            chains.weights.append(more.weights);
        }
        Ok(())
    }

    fn finish(&self, state: Self::State, _: &[Loss<'t>]) -> Result<Self::State> {
        Ok(state)
    }
}

/// A counter before a tracepoint, and then the one with the most stacks.
fn main_event<'t>(kinds: &BTreeMap<&'t str, Chains<'t>>) -> Option<&'t str> {
    let rank = |(name, chains): &(&&str, &Chains<'_>)| {
        let usual = USUAL_COUNTERS.iter().rev().position(|usual| usual == *name);
        (
            usual,
            chains.is_counter && **name != OFF_CPU_SAMPLES,
            chains.count,
        )
    };
    kinds.iter().max_by_key(rank).map(|(&name, _)| name)
}

/// A frame without a symbol has its file and offset, which are the same in every process.
fn name_of(frame: Frame<'_>) -> String {
    match (frame.symbol_bytes(), frame.module(), frame.offset()) {
        (None, Some(path), Some(offset)) => format!(
            "{}+{offset:#x}",
            path.rsplit('/').next().unwrap_or_default()
        ),
        _ => frame.to_string(),
    }
}

fn names_of(chain: &CallChain<'_>) -> Vec<String> {
    chain.frames().rev().map(name_of).collect()
}

/// The stack of a `sched_switch` is taken by the tracer, from within `__schedule`.
fn names_without_tracer(chain: &CallChain<'_>) -> Vec<String> {
    const TRACERS: [&str; 7] = [
        "trace_",
        "__trace",
        "ftrace_",
        "__ftrace_",
        "perf_trace_",
        "event_trigger",
        "stacktrace_",
    ];
    let mut names = names_of(chain);
    if let Some(schedule) = names.iter().rposition(|name| name == "__schedule") {
        names.truncate(schedule + 1);
    }
    while names
        .pop_if(|name| TRACERS.iter().any(|start| name.starts_with(start)))
        .is_some()
    {}
    names
}

impl Flame {
    /// The self time of function-graph calls in nanoseconds, if the scan has any. Otherwise each call
    /// chain, [weighed](Self::weighed) by its events' periods.
    pub fn of<'t>(source: impl Into<Scan<'t>>) -> Result<Flame> {
        Flame::weighed(source, StackWeight::Period)
    }

    /// The same with another weight. Of perf's samples it takes only the main kind, and says so in the table's
    /// remarks; select another to see that.
    pub fn weighed<'t>(source: impl Into<Scan<'t>>, weight: StackWeight) -> Result<Flame> {
        let scan = source.into().distinct();
        let (calls, _) = CallReader::bind(&scan);
        let (state, mut kinds) = scan.fold(&Stacks {
            calls,
            weight: weight.clone(),
        })?;
        let (calls, names) = (state.pairs.totals.0, &state.functions.names);
        let mut flame = Flame {
            stacks: BTreeMap::new(),
            file_count: scan.traces().len(),
            title: "Time in kernel functions",
            unit: "ns".to_owned(),
            remarks: Vec::new(),
        };
        if !calls.0.is_empty() && weight == StackWeight::Period {
            let name = |&function: &usize| lossy(&names.name(function));
            flame.stacks = calls.fold(names, |path| path.iter().map(name).collect());
            return Ok(flame);
        }
        kinds.retain(|_, chains| chains.count > 0);
        let Some(main) = main_event(&kinds) else {
            return Err(match weight {
                StackWeight::Field(name) => Error::new(
                    ErrorKind::NotFound,
                    format!("no event with a stack has an integer field `{name}`"),
                ),
                _ => nothing_recorded(&scan, "stack or function-graph", "-e EVENT -T"),
            });
        };
        let is_counter = kinds[main].is_counter;
        if kinds.len() > 1
            && (is_counter
                || scan
                    .traces()
                    .iter()
                    .any(|trace| trace.kind() == TraceKind::Perf))
        {
            let others =
                Vec::from_iter(kinds.keys().copied().filter(|&name| name != main)).join(", ");
            flame.remarks.push(
                printable(
                    format!(
                        "these are the stacks of {main} alone; a filter selects those of {others}"
                    )
                    .as_bytes(),
                )
                .into_owned(),
            );
            kinds.retain(|&name, _| name == main);
        }
        let mut all = Weights::default();
        kinds
            .into_values()
            .for_each(|chains| all.append(chains.weights));
        flame.stacks = all.fold(names, |chain| {
            chain.as_ref().map(names_of).unwrap_or_default()
        });
        flame.title = "Call chains";
        flame.unit = match weight {
            StackWeight::Field(name) => name,
            StackWeight::Period if ["cpu-clock", "task-clock", OFF_CPU_SAMPLES].contains(&main) => {
                "ns".to_owned()
            }
            StackWeight::Period if is_counter => printable(main.as_bytes()).into_owned(),
            _ => "events".to_owned(),
        };
        Ok(flame)
    }

    /// The time that tasks were blocked, by the stack at which they left the CPU, without the tracer's own
    /// frames. Waiting for a CPU does not count, nor does time that the recording does not show. The
    /// timeline can be narrowed to some [tasks](Timeline::pids) or [states](Timeline::states).
    ///
    /// The samples of `perf record --off-cpu` are taken as they are. They have no states.
    pub fn off_cpu<'t>(timeline: &Timeline<'t>) -> Result<Flame> {
        if let Ok(samples) = timeline.source().format(OFF_CPU_SAMPLES) {
            let scan = timeline
                .source()
                .clone()
                .time_range(timeline.times().clone());
            let (is_selected, machines) = (timeline.task_selection(), Machines::of(&scan));
            let scan = scan
                .formats(timeline.source().namesakes(samples))
                .filter_with(move |event| is_selected(machines.number(event.trace()), event.pid()));
            return Ok(Flame {
                title: "Time off the CPU",
                ..Flame::of(scan)?
            });
        }
        let add = |(chains, names): &mut (Weights<CallChain<'t>>, Names), span: &TaskSpan<'t>| {
            let is_runnable = span.state() == TaskState::Running || span.state().is_waiting();
            if let Some(chain) = span
                .off_stack()
                .filter(|_| !is_runnable && !span.is_unrecorded)
            {
                let (name, machine) = (names.number(span.task().name_bytes()), span.task().file());
                chains.add_stack(name, chain.clone(), machine, span.duration());
            }
        };
        let ((chains, names), coverage) = timeline.fold_spans::<true, _>(add)?;
        let scan = timeline.source();
        if chains.0.is_empty() {
            return Err(nothing_recorded(
                scan,
                "stacks at blocking sched_switch",
                "-e sched_switch -e sched_waking -T",
            ));
        }
        let unit = if scan.clock().is_nanoseconds() {
            "ns"
        } else {
            "counts"
        };
        Ok(Flame {
            stacks: chains.fold(&names, names_without_tracer),
            file_count: scan.traces().len(),
            title: "Time blocked",
            unit: unit.to_owned(),
            remarks: Vec::from_iter(coverage.remark()),
        })
    }

    /// Each stack with its weight, in alphabetical order. A stack is the task's name and then the
    /// functions from the outermost on, joined by `;`, with control characters escaped.
    pub fn folded(&self) -> impl Iterator<Item = (&str, u64)> {
        self.stacks
            .iter()
            .map(|(stack, weight)| (&stack[..], weight.total))
    }

    /// The same as a table, with the columns `stack` and `weight`.
    pub fn table(&self) -> Table {
        Columns::<(&String, &Weight)>::new("stacks")
            .text("stack", |(stack, _)| stack)
            .are_keys()
            .unsigned("weight", |(_, weight)| weight.total)
            .file(self.file_count, |(_, weight)| weight.origin.file())
            .table(&self.stacks)
            .with_remarks(self.remarks.clone())
    }

    /// What the weights count: `ns`, `events`, `counts` of another clock, or the name of a counter or a field.
    pub fn unit(&self) -> &str {
        &self.unit
    }

    /// The flame graph as SVG, which a browser can zoom and search.
    #[cfg(feature = "flame")]
    pub fn to_svg(&self) -> Result<String> {
        let least_share = inferno::flamegraph::defaults::MIN_WIDTH / 100.0;
        let visible = without_narrow_frames(self.folded(), least_share);
        draw(
            self.title,
            &self.unit,
            visible
                .into_iter()
                .map(|(stack, weight)| (stack, [weight]))
                .collect(),
        )
    }
}

/// Each stack has its weight before and after.
#[cfg(feature = "flame")]
pub(super) fn differential_svg(stacks: Vec<(&str, [u64; 2])>) -> Result<String> {
    draw(
        "Change: red has grown, blue has shrunk",
        "in weight",
        stacks,
    )
}

#[cfg(feature = "flame")]
fn draw<const WEIGHTS: usize>(
    title: &str,
    unit: &str,
    stacks: Vec<(&str, [u64; WEIGHTS])>,
) -> Result<String> {
    let mut options = inferno::flamegraph::Options::default();
    options.title = title.to_owned();
    options.count_name = unit.to_owned();
    options.notes = "drawn by tracedat".to_owned();
    options.deterministic = true;
    options.text_truncate_direction = inferno::flamegraph::TextTruncateDirection::Right;
    // A number after a space would be taken for a weight, and a sum must fit the drawing's type.
    let most = i64::MAX as u64 / stacks.len().max(1) as u64;
    let line = |(stack, weights): (&str, [u64; WEIGHTS])| {
        format!(
            "{} {}",
            stack.replace(' ', "\u{a0}"),
            weights.map(|weight| weight.min(most).to_string()).join(" ")
        )
    };
    let lines = Vec::from_iter(stacks.into_iter().map(line));
    let mut svg = Vec::new();
    inferno::flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)
        .map_err(std::io::Error::other)?;
    Ok(String::from_utf8_lossy(&svg).into_owned())
}

/// Cuts each stack before its first frame that has less than `least_share` of all weight. A graph does
/// not show such frames, but laying them out would take most of its memory.
#[cfg(feature = "flame")]
fn without_narrow_frames<'s>(
    stacks: impl Iterator<Item = (&'s str, u64)>,
    least_share: f64,
) -> Vec<(&'s str, u64)> {
    let weigh = |stacks: &[(&str, u64)]| {
        stacks
            .iter()
            .map(|(_, weight)| *weight)
            .fold(0, u64::saturating_add)
    };
    let mut stacks = Vec::from_iter(stacks);
    stacks.sort_by(|a, b| a.0.split(';').cmp(b.0.split(';')));
    let least = (weigh(&stacks) as f64 * least_share) as u64;
    let mut visible = Vec::new();
    // Stacks that have the same start, with the place of the frame after that.
    let mut waiting = vec![(&stacks[..], 0)];
    while let Some((stacks, place)) = waiting.pop() {
        let next_frame = |stack: &'s str| stack.get(place..)?.split(';').next();
        let mut own_weight = 0u64;
        for group in stacks.chunk_by(|a, b| next_frame(a.0) == next_frame(b.0)) {
            match next_frame(group[0].0) {
                Some(frame) if weigh(group) >= least => {
                    waiting.push((group, place + frame.len() + 1))
                }
                _ => own_weight = own_weight.saturating_add(weigh(group)),
            }
        }
        if own_weight > 0 {
            let start = place.checked_sub(1).map(|end| &stacks[0].0[..end]);
            visible.push((start.unwrap_or("[other tasks]"), own_weight));
        }
    }
    visible
}
