//! Stacks with weights, for flame graphs.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::calls::{Call, CallTracker, OpenCall};
use super::roles::nothing_recorded;
use super::span::TaskState;
use super::timeline::Timeline;
use crate::base::strings::{UNKNOWN_TASK, printable};
use crate::table::{Cell, ColumnKind, Table};
use crate::{CallChain, Result, Scan};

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
    stacks: BTreeMap<String, u64>,
    #[cfg_attr(not(feature = "flame"), expect(dead_code))]
    title: &'static str,
    unit: &'static str,
}

/// Weights by a task's name and a stack, which is resolved only once it is known to be new.
struct Weights<Stack>(HashMap<Vec<u8>, HashMap<Stack, u64>>);

impl<Stack: Eq + std::hash::Hash> Weights<Stack> {
    fn of_task(&mut self, name: &[u8]) -> &mut HashMap<Stack, u64> {
        if !self.0.contains_key(name) {
            self.0.insert(name.to_vec(), HashMap::default());
        }
        self.0.get_mut(name).expect("it has just been inserted")
    }

    /// `frames` gives the names from the outermost on.
    fn fold(self, frames: impl Fn(&Stack) -> Vec<String>) -> BTreeMap<String, u64> {
        let mut folded = BTreeMap::new();
        for (task, stacks) in self.0 {
            for (stack, weight) in stacks.into_iter().filter(|(_, weight)| *weight > 0) {
                let frames = frames(&stack);
                let names = [&task[..]]
                    .into_iter()
                    .chain(frames.iter().map(String::as_bytes));
                let names: Vec<_> = names
                    .map(|name| printable(name).replace(';', ":"))
                    .collect();
                // A line that starts with `#` would be a comment.
                let line = names.join(";");
                let line = if line.trim_start().starts_with('#') {
                    format!("_{line}")
                } else {
                    line
                };
                add(folded.entry(line).or_default(), weight);
            }
        }
        folded
    }
}

fn add(total: &mut u64, weight: u64) {
    *total = total.saturating_add(weight);
}

fn names_of(chain: &CallChain<'_>) -> Vec<String> {
    chain
        .frames()
        .rev()
        .map(|frame| frame.to_string())
        .collect()
}

impl Flame {
    /// The self time of function-graph calls in nanoseconds, if the scan has any. Otherwise each call
    /// chain, with the number of events that have it.
    pub fn of<'t>(source: impl Into<Scan<'t>>) -> Result<Flame> {
        let scan = source.into().forwards().learn_task_names().call_chains();
        let (mut tracker, _) = CallTracker::bind(&scan);
        let mut chains = Weights(HashMap::default());
        let mut calls = Weights::<Vec<usize>>(HashMap::default());
        let mut events = scan.events();
        while let Some(event) = events.next_ref()? {
            let task = || event.task_name_bytes().unwrap_or(UNKNOWN_TASK);
            if let Some(chain) = event.call_chain() {
                add(chains.of_task(task()).entry(chain).or_default(), 1);
            }
            tracker.observe(event, &mut |call: Call, callers: &[OpenCall]| {
                if call.self_time() > 0 {
                    let path = callers
                        .iter()
                        .map(|open| open.function_id)
                        .chain([call.function_id]);
                    add(
                        calls.of_task(task()).entry(path.collect()).or_default(),
                        call.self_time(),
                    );
                }
            })?;
        }
        if !calls.0.is_empty() {
            let stacks = calls.fold(|path| {
                path.iter()
                    .map(|&id| tracker.names[id].to_string())
                    .collect()
            });
            return Ok(Flame {
                stacks,
                title: "Time in kernel functions",
                unit: "ns",
            });
        }
        if chains.0.is_empty() {
            return Err(nothing_recorded(
                &scan,
                "stack or function-graph",
                "-e EVENT -T",
            ));
        }
        Ok(Flame {
            stacks: chains.fold(names_of),
            title: "Call chains",
            unit: "events",
        })
    }

    /// The time that tasks were blocked, by the stack at which they left the CPU. Waiting for a CPU
    /// does not count, nor does a span that is [open](crate::TaskSpan::is_open).
    pub fn off_cpu(timeline: &Timeline<'_>) -> Result<Flame> {
        let mut chains = Weights(HashMap::default());
        timeline.for_each_span(|span| {
            let is_blocked = span.state() != TaskState::Running && !span.state().is_waiting();
            if let Some(chain) = span.off_stack().filter(|_| is_blocked && !span.is_open()) {
                add(
                    chains
                        .of_task(span.task().name_bytes())
                        .entry(chain.clone())
                        .or_default(),
                    span.duration(),
                );
            }
        })?;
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
            stacks: chains.fold(names_of),
            title: "Time blocked",
            unit,
        })
    }

    /// Each stack with its weight, in alphabetical order. A stack is the task's name and then the
    /// functions from the outermost on, joined by `;`, with control characters escaped.
    pub fn folded(&self) -> impl Iterator<Item = (&str, u64)> {
        self.stacks
            .iter()
            .map(|(stack, weight)| (&stack[..], *weight))
    }

    /// The same as a table, with the columns `stack` and `weight`.
    pub fn table(&self) -> Table {
        let mut table = Table::new(
            "stacks",
            [
                ("stack", ColumnKind::Text),
                ("weight", ColumnKind::Unsigned),
            ],
        );
        for (stack, weight) in self.folded() {
            table.push([Cell::text(stack), Cell::integer(weight)]);
        }
        table
    }

    /// What the weights count: `ns`, `events`, or `counts` of another clock.
    pub fn unit(&self) -> &str {
        self.unit
    }

    /// The flame graph as SVG, which a browser can zoom and search.
    #[cfg(feature = "flame")]
    pub fn to_svg(&self) -> Result<String> {
        let mut options = inferno::flamegraph::Options::default();
        options.title = self.title.to_owned();
        options.count_name = self.unit.to_owned();
        options.notes = "drawn by tracedat".to_owned();
        options.deterministic = true;
        // A number after a space would be taken for a second weight, and a sum must fit the drawing's type.
        let most = u64::MAX / self.stacks.len().max(1) as u64;
        let line = |(stack, weight): (&str, u64)| {
            format!("{} {}", stack.replace(' ', "\u{a0}"), weight.min(most))
        };
        let lines: Vec<_> = self.folded().map(line).collect();
        let mut svg = Vec::new();
        inferno::flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)
            .map_err(std::io::Error::other)?;
        Ok(String::from_utf8_lossy(&svg).into_owned())
    }
}
