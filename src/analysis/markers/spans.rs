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
    End { time: u64, is_selected: bool },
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
    /// The innermost is last.
    type Open = Vec<(Start<'t>, Span)>;

    fn reach(_: &Track) -> Reach {
        Reach::Anywhere
    }

    #[inline]
    fn step(&mut self, _: &Track, open: &mut Option<Self::Open>, step: Step<'t>) {
        let (time, is_selected) = match step {
            Step::Begin(start, span) => {
                self.open_count += 1;
                return open.get_or_insert_default().push((start, span));
            }
            Step::End { time, is_selected } => (time, is_selected),
        };
        let Some((start, detail)) = open.as_mut().and_then(Vec::pop) else {
            return self.stray_ends += u64::from(is_selected);
        };
        self.open_count -= 1;
        let duration = time.saturating_sub(start.time);
        match open.as_mut().and_then(|spans| spans.last_mut()) {
            Some((_, parent)) if !detail.is_async => parent.in_children += duration,
            Some(_) => {}
            None => *open = None,
        }
        self.tally.add(Instance {
            start,
            duration: Some(duration),
            detail,
        });
    }

    fn cut(&mut self, _: &Track, spans: Self::Open, _: u64) {
        self.open_count -= spans.len();
        for (start, detail) in spans {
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

    #[inline]
    fn observe(&self, pairs: &mut Self::State, event: &Event<'t>) -> Result<()> {
        pairs.see_gaps(event, &self.plan.machines);
        if let Some((track, step)) = self.step_of(&mut pairs.totals, event) {
            pairs.step(track, step);
        }
        pairs.totals.check_size()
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
