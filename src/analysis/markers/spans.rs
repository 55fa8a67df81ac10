//! Pairs the beginnings and the ends of a program's spans.

use super::text::{Label, Marker, parse};
use crate::analysis::instances::{Durations, Instance, Plan, Start, Subject, Tally};
use crate::analysis::names::Names;
use crate::analysis::pairs::{Pairing, Pairs, Reach};
use crate::analysis::roles::Roles;
use crate::{Analysis, Event, Field, Loss, Result, Slice, Trace};

#[derive(Default)]
pub(super) struct Spans {
    pub(super) names: Names,
}

#[derive(Clone, Copy)]
pub(super) struct Span {
    name: u32,
    pub(super) is_async: bool,
    /// The time in the spans that lie directly in it.
    pub(super) in_children: u64,
}

#[derive(Default)]
pub(super) struct Totals {
    pub(super) durations: Durations,
    pub(super) own_time: u64,
}

impl Subject for Spans {
    const NAME: &'static str = "markers";
    const KEYS: [&'static [&'static str]; 2] = [&["name"], &["kind"]];
    const USUAL_KEYS: &'static [&'static str] = &["name"];

    type Detail = Span;
    type Key = (u32, bool);
    type Totals = Totals;

    #[inline]
    fn key(span: &Span, [by_name, by_kind]: [bool; 2]) -> (u32, bool) {
        (
            if by_name { span.name } else { 0 },
            by_kind && span.is_async,
        )
    }

    fn describe(
        &self,
        column: &str,
        &(name, is_async): &(u32, bool),
        _: &Trace,
    ) -> Option<Vec<u8>> {
        Some(match column {
            "name" => self.names.name(name as usize).to_vec(),
            _ if is_async => "async".into(),
            _ => "nested".into(),
        })
    }

    #[inline]
    fn add(totals: &mut Totals, span: &Instance<'_, Span>) {
        totals.durations.add(span);
        let own_time = span
            .duration
            .unwrap_or(0)
            .saturating_sub(span.detail.in_children);
        totals.own_time = totals.own_time.saturating_add(own_time);
    }

    fn merge(totals: &mut Totals, other: Totals) {
        totals.durations.merge(&other.durations);
        totals.own_time = totals.own_time.saturating_add(other.own_time);
    }

    fn weight(totals: &Totals) -> i128 {
        totals.durations.total()
    }
}

/// Where spans nest, within one period of tracing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Track {
    Thread {
        period: u32,
        pid: i32,
    },
    Async {
        period: u32,
        process: i32,
        name: u32,
        cookie: i64,
    },
}

pub(super) enum Step<'t> {
    Begin(Start<'t>, Span),
    /// A slice adds the time of the spans that it has seen within one which began before it.
    End {
        time: u64,
        is_selected: bool,
        in_children: u64,
    },
}

/// The spans that are open on a track.
#[derive(Default)]
pub(super) struct Stack<'t> {
    /// The innermost is last.
    spans: Vec<(Start<'t>, Span)>,
    /// The time of the spans that have ended beneath all of those.
    beneath: u64,
}

impl Stack<'_> {
    /// The time in the children of the innermost span, known or not.
    #[inline]
    fn in_children(&mut self) -> &mut u64 {
        self.spans
            .last_mut()
            .map_or(&mut self.beneath, |(_, span)| &mut span.in_children)
    }
}

pub(super) struct Nesting<'p, 't> {
    pub(super) tally: Tally<'p, 't, Spans>,
    /// The ends whose beginnings were not recorded.
    pub(super) stray_ends: u64,
    open_count: usize,
    names: Names,
}

impl<'t> Pairing for Nesting<'_, 't> {
    type Key = Track;
    type Step = Step<'t>;
    type Open = Stack<'t>;

    const NESTS: bool = true;

    fn reach(_: &Track) -> Reach {
        Reach::Anywhere
    }

    fn step(&mut self, _: &Track, open: &mut Option<Stack<'t>>, step: Step<'t>) {
        if let Some(Step::End { is_selected, .. }) = self.step_within(open, step) {
            self.stray_ends += u64::from(is_selected);
        }
        open.take_if(|stack| stack.spans.is_empty());
    }

    #[inline(always)]
    fn step_within(&mut self, open: &mut Option<Stack<'t>>, step: Step<'t>) -> Option<Step<'t>> {
        let stack = open.get_or_insert_default();
        match step {
            Step::Begin(start, span) => {
                self.open_count += 1;
                stack.spans.push((start, span));
            }
            Step::End {
                time,
                is_selected,
                in_children,
            } => {
                let Some((start, mut detail)) = stack.spans.pop() else {
                    return Some(Step::End {
                        time,
                        is_selected,
                        in_children: std::mem::take(&mut stack.beneath),
                    });
                };
                self.open_count -= 1;
                let duration = time.saturating_sub(start.time);
                detail.in_children = detail.in_children.saturating_add(in_children);
                if !detail.is_async {
                    *stack.in_children() = stack.in_children().saturating_add(duration);
                }
                self.tally.add(Instance {
                    start,
                    duration: Some(duration),
                    detail,
                });
            }
        }
        None
    }

    fn stack(&mut self, open: &mut Option<Stack<'t>>, later: Stack<'t>) {
        let stack = open.get_or_insert_default();
        *stack.in_children() = stack.in_children().saturating_add(later.beneath);
        self.open_count += later.spans.len();
        stack.spans.extend(later.spans);
        open.take_if(|stack| stack.spans.is_empty());
    }

    fn cut(&mut self, _: &Track, stack: Stack<'t>, _: u64) {
        self.open_count -= stack.spans.len();
        for (start, detail) in stack.spans {
            self.tally.add(Instance {
                start,
                duration: None,
                detail,
            });
        }
    }
}

pub(super) struct Read<'p, 't> {
    pub(super) plan: &'p Plan<'t>,
    pub(super) roles: Roles<&'t Field>,
    pub(super) names: Names,
}

impl<'p, 't> Read<'p, 't> {
    /// `None` if the event is no end of a span.
    #[inline(always)]
    fn step_of(
        &self,
        nesting: &mut Nesting<'p, 't>,
        event: &Event<'t>,
    ) -> Option<(Track, Step<'t>)> {
        let (process, marker) = parse(self.roles.of(event)?.try_text(event.payload())?)?;
        let (name, label) = match marker {
            Marker::Begin(name) => (Some(name), None),
            Marker::End => (None, None),
            Marker::Start { name, label } => (Some(name), Some(label)),
            Marker::Finish(label) => (None, Some(label)),
            Marker::Count { .. } => return None,
        };
        let period = self.plan.periods.number(event.trace());
        let track = match label {
            Some(Label { name, cookie }) => Track::Async {
                period,
                process,
                name: nesting.names.number(name) as u32,
                cookie,
            },
            None => Track::Thread {
                period,
                pid: event.pid(),
            },
        };
        let Some(name) = name else {
            return Some((
                track,
                Step::End {
                    time: event.timestamp(),
                    is_selected: self.plan.selects(event),
                    in_children: 0,
                },
            ));
        };
        let mut start = nesting.tally.start_at(event);
        super::fill_in_process(&mut start, process);
        let span = Span {
            name: nesting.names.number(name) as u32,
            is_async: label.is_some(),
            in_children: 0,
        };
        Some((track, Step::Begin(start, span)))
    }
}

impl Nesting<'_, '_> {
    #[inline]
    fn check_size(&self) -> Result<()> {
        self.tally.check_size(self.open_count.max(self.names.len()))
    }
}

impl<'p, 't> Analysis<'t> for Read<'p, 't> {
    type State = Pairs<Nesting<'p, 't>>;
    type Output = Nesting<'p, 't>;

    fn start(&self, slice: &Slice) -> Self::State {
        let nesting = Nesting {
            tally: Tally::new(self.plan),
            stray_ends: 0,
            open_count: 0,
            names: self.names.clone(),
        };
        Pairs::new(nesting, slice)
    }

    #[inline(always)]
    fn observe(&self, pairs: &mut Self::State, event: &Event<'t>) -> Result<()> {
        pairs.see_gaps(event, &self.plan.machines);
        if let Some((track, step)) = self.step_of(&mut pairs.totals, event) {
            pairs.step(track, step);
            return pairs.totals.check_size();
        }
        Ok(())
    }

    fn append(&self, pairs: &mut Self::State, later: Self::State) -> Result<()> {
        let later = pairs.append(later);
        pairs.totals.tally.merge(later.tally);
        pairs.totals.names.append(later.names);
        pairs.totals.check_size()
    }

    fn finish(&self, mut pairs: Self::State, _: &[Loss<'t>]) -> Result<Self::Output> {
        pairs.cut_all(|_| 0);
        Ok(pairs.totals)
    }
}
