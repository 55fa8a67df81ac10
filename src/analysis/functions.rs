//! The time in each kernel function.

use foldhash::HashMap;

use super::call_stack::OpenCall;
use super::call_times::{CallReader, CallState, Ended, Progress, Sink};
use super::calls::{Calls, no_calls};
use super::machines::Origin;
use crate::table::{Columns, Table};
use crate::{Analysis, Event, Loss, Result, Slice};

#[derive(Clone, Copy, Default)]
struct Totals {
    count: u64,
    total: u64,
    self_time: Option<u64>,
    max: u64,
    unfinished: u64,
    origin: Origin,
}

/// By a function's number.
#[derive(Default)]
struct ByFunction(HashMap<usize, Totals>);

impl ByFunction {
    #[inline]
    fn add_totals(&mut self, function: usize, more: Totals) {
        let totals = self.0.entry(function).or_default();
        totals.count += more.count;
        totals.total = totals.total.saturating_add(more.total);
        totals.self_time = totals
            .self_time
            .into_iter()
            .chain(more.self_time)
            .reduce(u64::saturating_add);
        totals.max = totals.max.max(more.max);
        totals.unfinished += more.unfinished;
        totals.origin.add(more.origin);
    }
}

impl Sink for ByFunction {
    #[inline]
    fn add(&mut self, call: Ended, _: &[OpenCall<Progress>]) {
        let totals = Totals {
            count: call.duration.is_some().into(),
            total: call.time_without_recursion,
            self_time: call.self_time,
            max: call.duration.unwrap_or(0),
            unfinished: call.duration.is_none().into(),
            origin: Origin::One(call.start.machine),
        };
        self.add_totals(call.function, totals);
    }
}

struct FunctionTimes<'t>(CallReader<'t>);

impl<'t> Analysis<'t> for FunctionTimes<'t> {
    type State = CallState<ByFunction>;
    type Output = CallState<ByFunction>;

    fn start(&self, slice: &Slice) -> Self::State {
        self.0.start(slice)
    }

    #[inline]
    fn observe(&self, state: &mut Self::State, event: &Event<'t>) -> Result<()> {
        self.0.observe(state, event)
    }

    fn append(&self, earlier: &mut Self::State, later: Self::State) -> Result<()> {
        for (function, totals) in self.0.append(earlier, later)?.0 {
            earlier.pairs.totals.0.add_totals(function, totals);
        }
        Ok(())
    }

    fn finish(&self, mut state: Self::State, _: &[Loss<'t>]) -> Result<Self::State> {
        state.pairs.cut_all(|_| 0);
        Ok(state)
    }
}

impl Calls<'_> {
    /// A row for each `function`, with the `count` of the calls that returned, their `total`, `self`
    /// and `max` times, and how many were `unfinished`; the greatest total first. In a recursion,
    /// time counts once for the total. A time that no call shows is null. Calls that the iterator has given are left out.
    pub fn table(mut self) -> Result<Table> {
        let (by_function, names) = if self.has_started() {
            let mut by_function = ByFunction::default();
            while let Some(call) = self.next_ended().transpose()? {
                by_function.add(call, &[]);
            }
            (by_function, self.reader.functions.names)
        } else {
            let state = self.scan.fold(&FunctionTimes(self.reader))?;
            if state.functions.names.len() == 0 {
                return Err(no_calls(&self.scan));
            }
            (state.pairs.totals.0, state.functions.names)
        };
        let rows = by_function.0.into_iter();
        let mut table = Columns::<(std::sync::Arc<[u8]>, Totals)>::new("functions")
            .text("function", |(name, _)| name)
            .are_keys()
            .signed("count", |(_, totals)| totals.count)
            .duration("total", |(_, totals)| {
                (totals.count > 0).then_some(totals.total)
            })
            .duration("self", |(_, totals)| totals.self_time)
            .duration("max", |(_, totals)| {
                (totals.count > 0).then_some(totals.max)
            })
            .signed("unfinished", |(_, totals)| totals.unfinished)
            .file(self.scan.traces().len(), |(_, totals)| totals.origin.file())
            .table(rows.map(|(function, totals)| (names.name(function), totals)));
        table.sort_by("function")?;
        table.sort_by("total")?;
        Ok(table)
    }
}
