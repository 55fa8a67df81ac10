//! The values that programs give their counters.

use super::nothing_marked;
use super::text::{Marker, parse, text_field};
use crate::analysis::instances::{Group, Instance, Plan, Subject, Tally, View};
use crate::analysis::names::Names;
use crate::analysis::roles::Roles;
use crate::analysis::selection::Selection;
use crate::table::Table;
use crate::{Analysis, Event, Field, Loss, Result, Scan, Slice, Trace};

/// Values are added up in millionths. Unlike a sum of floats, that does not depend on their order.
const MILLION: f64 = 1e6;

#[derive(Default)]
struct Counters {
    names: Names,
}

#[derive(Clone, Copy)]
struct Reading {
    name: usize,
    value: f64,
}

#[derive(Clone, Copy)]
struct Totals {
    count: u64,
    millionths: i128,
    min: f64,
    /// With the time at which it first had it.
    max: (f64, u64),
    /// After its time. Of values with one time, the greatest counts.
    last: (u64, f64),
}

impl Subject for Counters {
    const NAME: &'static str = "counters";
    const KEYS: [&'static [&'static str]; 2] = [&["name"], &["kind"]];
    const USUAL_KEYS: &'static [&'static str] = &["name"];

    type Detail = Reading;
    type Key = usize;
    type Totals = Option<Totals>;

    fn key(reading: &Reading, [by_name, _]: [bool; 2]) -> usize {
        if by_name { reading.name } else { 0 }
    }

    fn describe(&self, column: &str, &name: &usize, _: &Trace) -> Option<Vec<u8>> {
        Some(match column {
            "name" => self.names.name(name).to_vec(),
            _ => "counter".into(),
        })
    }

    fn add(totals: &mut Option<Totals>, Instance { start, detail, .. }: &Instance<'_, Reading>) {
        let one = Totals {
            count: 1,
            millionths: (detail.value * MILLION).round() as i128,
            min: detail.value,
            max: (detail.value, start.time),
            last: (start.time, detail.value),
        };
        Counters::merge(totals, Some(one));
    }

    fn merge(totals: &mut Option<Totals>, other: Option<Totals>) {
        let (Some(own), Some(other)) = (totals.as_mut(), other) else {
            return *totals = totals.or(other);
        };
        own.count += other.count;
        own.millionths = own.millionths.saturating_add(other.millionths);
        own.min = own.min.min(other.min);
        if (other.max.0, !other.max.1) > (own.max.0, !own.max.1) {
            own.max = other.max;
        }
        if other.last > own.last {
            own.last = other.last;
        }
    }

    fn weight(totals: &Option<Totals>) -> i128 {
        totals.map_or(0, |totals| totals.count.into())
    }
}

fn number_in(text: &[u8]) -> Option<f64> {
    let number: f64 = std::str::from_utf8(text).ok()?.parse().ok()?;
    number.is_finite().then_some(number)
}

struct Read<'p, 't> {
    plan: &'p Plan<'t>,
    roles: Roles<&'t Field>,
    names: &'p Names,
}

impl<'p, 't> Analysis<'t> for Read<'p, 't> {
    type State = (Tally<'p, 't, Counters>, Names);
    type Output = Tally<'p, 't, Counters>;

    fn start(&self, _: &Slice) -> Self::State {
        (Tally::new(self.plan), self.names.clone())
    }

    #[inline]
    fn observe(&self, (tally, names): &mut Self::State, event: &Event<'t>) -> Result<()> {
        let text = self
            .roles
            .of(event)
            .and_then(|field| field.try_text(event.payload()));
        if let Some((process, Marker::Count { name, value })) = text.and_then(parse)
            && let Some(value) = number_in(value)
        {
            let mut start = tally.start_at(event);
            super::fill_in_process(&mut start, process);
            let detail = Reading {
                name: names.number(name),
                value,
            };
            tally.add(Instance {
                start,
                duration: Some(0),
                detail,
            });
        }
        tally.check_size(names.len())
    }

    fn append(&self, (tally, names): &mut Self::State, later: Self::State) -> Result<()> {
        tally.merge(later.0);
        names.append(later.1);
        tally.check_size(names.len())
    }

    fn finish(&self, (tally, _): Self::State, _: &[Loss<'t>]) -> Result<Self::Output> {
        Ok(tally)
    }
}

pub(in crate::analysis) fn table(
    source: &Scan<'_>,
    selection: &Selection,
    view: View<'_>,
) -> Result<Table> {
    let plan = Plan::new::<Counters>(source, selection, view)?;
    let (roles, scan) = Roles::bind(&plan.scan(), text_field);
    let counters = Counters::default();
    let tally = scan.fold(&Read {
        plan: &plan,
        roles,
        names: &counters.names,
    })?;
    if tally.seen() == 0 {
        return Err(nothing_marked(&scan, "counters", "`C|pid|name|value`"));
    }
    if plan.lists_each() {
        return tally.single_table(&counters, |columns| {
            columns.real("value", |one| one.detail.value)
        });
    }
    let mean = |totals: Totals| totals.millionths as f64 / MILLION / totals.count as f64;
    Ok(tally.group_table(&counters, |columns| {
        columns
            .signed("count", |row: &Group<Option<Totals>>| {
                Some(row.totals?.count)
            })
            .real("min", |row| Some(row.totals?.min))
            .real("mean", move |row| row.totals.map(mean))
            .real("max", |row| Some(row.totals?.max.0))
            .timestamp("max_at", |row| Some(row.totals?.max.1))
            .real("last", |row| Some(row.totals?.last.1))
    }))
}
