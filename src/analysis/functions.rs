//! The time in each kernel function.

use super::calls::Calls;
use super::roles::grown_to;
use crate::Result;
use crate::table::{Cell, ColumnKind, Table};

#[derive(Default)]
struct Totals {
    function: String,
    count: u64,
    total: u64,
    self_time: u64,
    max: u64,
    unfinished: u64,
}

impl Calls<'_> {
    /// A row for each `function`, with the `count` of the calls that returned, their `total`, `self`
    /// and `max` times, and how many were `unfinished`; the greatest total first. In a recursion,
    /// time counts once for the total.
    pub fn table(self) -> Result<Table> {
        let mut by_id = Vec::<Totals>::new();
        for call in self {
            let call = call?;
            let totals = grown_to(&mut by_id, call.function_id as u32);
            if totals.function.is_empty() {
                call.function().clone_into(&mut totals.function);
            }
            let Some(duration) = call.duration() else {
                totals.unfinished += 1;
                continue;
            };
            totals.count += 1;
            totals.total = totals.total.saturating_add(call.time_without_recursion);
            totals.self_time = totals.self_time.saturating_add(call.self_time());
            totals.max = totals.max.max(duration);
        }
        use ColumnKind::{Duration, Signed, Text};
        let columns = [
            ("function", Text),
            ("count", Signed),
            ("total", Duration),
            ("self", Duration),
            ("max", Duration),
            ("unfinished", Signed),
        ];
        let mut table = Table::new("functions", columns);
        for totals in by_id
            .iter()
            .filter(|totals| totals.count + totals.unfinished > 0)
        {
            let numbers = [
                totals.count,
                totals.total,
                totals.self_time,
                totals.max,
                totals.unfinished,
            ];
            table.push(
                [Cell::text(&totals.function)]
                    .into_iter()
                    .chain(numbers.map(Cell::integer)),
            );
        }
        table.sort_by("function")?;
        table.sort_by("total")?;
        Ok(table)
    }
}
