//! Shares the time of spans out among the states of their threads.

use crate::Result;
use crate::analysis::instances::{ByTask, Instance};
use crate::analysis::model::span::{TaskSpan, TaskState};
use crate::analysis::timeline::Timeline;

type Times = [u64; TaskState::ALL.len()];

/// The time that threads had spent in each state at the borders of their spans. The difference of two of
/// those gives a span's, however deeply spans nest.
pub(super) struct StateTimes {
    borders: ByTask<Vec<u64>>,
    /// One for each border.
    times: ByTask<Vec<Times>>,
    pub(super) remark: Option<String>,
}

impl StateTimes {
    pub(super) fn of<'i, 't: 'i, Detail: 'i>(
        spans: impl Iterator<Item = &'i Instance<'t, Detail>>,
        timeline: &Timeline<'t>,
    ) -> Result<StateTimes> {
        let mut borders = ByTask::<Vec<u64>>::default();
        for Instance {
            start, duration, ..
        } in spans
        {
            let own = borders.entry((start.machine, start.pid)).or_default();
            own.extend([start.time, start.time + duration.unwrap_or(0)]);
        }
        for own in borders.values_mut() {
            own.sort_unstable();
            own.dedup();
        }
        // At first each entry has only the time since the border before it.
        let add = |times: &mut ByTask<Vec<Times>>, span: &TaskSpan<'_>| {
            let task = (span.task.machine, span.task.pid);
            let Some(borders) = borders.get(&task) else {
                return;
            };
            let times = times
                .entry(task)
                .or_insert_with(|| vec![Times::default(); borders.len()]);
            let first = borders
                .partition_point(|&border| border <= span.start)
                .max(1);
            for next in (first..borders.len()).take_while(|&next| borders[next - 1] < span.end) {
                let overlap = span.end.min(borders[next]) - span.start.max(borders[next - 1]);
                times[next][span.state as usize] += overlap;
            }
        };
        // The pass that found the spans has reported any damage.
        let everything = Timeline::new(timeline.source()).ignoring_damage();
        let (mut times, coverage) = everything.fold_spans::<false, _>(add)?;
        for own in times.values_mut() {
            for next in 1..own.len() {
                own[next] = std::array::from_fn(|state| own[next - 1][state] + own[next][state]);
            }
        }
        Ok(StateTimes {
            borders,
            times,
            remark: coverage.remark(),
        })
    }

    /// All that is in no other state is unknown.
    pub(super) fn time_in<Detail>(&self, state: TaskState, span: &Instance<'_, Detail>) -> u64 {
        let (task, duration) = (
            (span.start.machine, span.start.pid),
            span.duration.unwrap_or(0),
        );
        let at = |time| {
            Some(&self.times.get(&task)?[self.borders.get(&task)?.binary_search(&time).ok()?])
        };
        let ends = at(span.start.time).zip(at(span.start.time + duration));
        let known = |state: TaskState| {
            ends.map_or(0, |(start, end)| {
                end[state as usize] - start[state as usize]
            })
        };
        if state != TaskState::Unknown {
            return known(state);
        }
        let others = TaskState::ALL.iter().filter(|&&other| other != state);
        duration.saturating_sub(others.map(|&other| known(other)).sum())
    }
}
