//! The time that block devices take for their requests.

mod device;
mod events;

use super::instances::{
    Durations, Group, Grouping, Instance, Plan, Start, Subject, Summary, Tally, View,
};
use super::pairs::{Pairing, Pairs, Reach};
use super::roles::{Roles, nothing_recorded};
use super::scope::Scope;
use super::selection::Selection;
use super::together::Optional;
use crate::table::{Notation, Table};
use crate::{Analysis, Event, Loss, Result, Scan, Slice, Trace};
use device::{Device, Output};
use events::{Operation, Role, Stage, Told};

const OPTIONS: &str =
    "-e block_rq_insert -e block_rq_issue -e block_rq_requeue -e block_rq_complete";

struct Block;

#[derive(Clone, Copy)]
struct Request {
    device: u32,
    operation: Operation,
    sector: Option<u64>,
    bytes: u64,
    /// Its time in the queue, if that was recorded.
    queued: Option<u64>,
    /// Its time in the device before it was last issued.
    served: u64,
    requeues: u32,
    error: i32,
}

impl Request {
    #[inline]
    fn new(device: u32, told: &Told) -> Request {
        Request {
            device,
            operation: told.place.operation,
            sector: told.place.sector,
            bytes: told.bytes,
            queued: None,
            served: 0,
            requeues: 0,
            error: told.error,
        }
    }

    /// Such a write only waits for a flush. It completes, but is never issued.
    fn is_empty(&self) -> bool {
        self.operation == Operation::Write && self.sector.is_none()
    }
}

#[derive(Default)]
struct Totals {
    durations: Durations,
    bytes: u64,
    /// The sum and the greatest.
    queued: Option<(u64, u64)>,
    requeues: u64,
    errors: u64,
    empty: u64,
}

impl Totals {
    #[inline]
    fn add_queued(&mut self, (sum, max): (u64, u64)) {
        let own = self.queued.get_or_insert_default();
        *own = (own.0.saturating_add(sum), own.1.max(max));
    }
}

impl Subject for Block {
    const NAME: &'static str = "block";
    const KEYS: [&'static [&'static str]; 2] = [&["device"], &["operation"]];
    const USUAL_KEYS: &'static [&'static str] = &["device"];

    type Detail = Request;
    type Key = (u32, Operation);
    type Totals = Totals;

    #[inline]
    fn key(request: &Request, [by_device, by_operation]: [bool; 2]) -> (u32, Operation) {
        (
            if by_device { request.device } else { 0 },
            if by_operation {
                request.operation
            } else {
                Operation::default()
            },
        )
    }

    fn describe(
        &self,
        column: &str,
        &(device, operation): &(u32, Operation),
        _: &Trace,
    ) -> Option<Vec<u8>> {
        Some(match column {
            "device" => Notation::Device.spell(device.into()).into(),
            _ => operation.name().into(),
        })
    }

    #[inline]
    fn add(totals: &mut Totals, instance: &Instance<'_, Request>) {
        let request = &instance.detail;
        if request.is_empty() {
            return totals.empty += 1;
        }
        totals.durations.add(instance);
        if instance.duration.is_some() {
            totals.bytes = totals.bytes.saturating_add(request.bytes);
            totals.requeues += u64::from(request.requeues);
            totals.errors += u64::from(request.error != 0);
            if let Some(queued) = request.queued {
                totals.add_queued((queued, queued));
            }
        }
    }

    fn merge(totals: &mut Totals, other: Totals) {
        totals.durations.merge(&other.durations);
        totals.bytes = totals.bytes.saturating_add(other.bytes);
        totals.requeues += other.requeues;
        totals.errors += other.errors;
        totals.empty += other.empty;
        if let Some(queued) = other.queued {
            totals.add_queued(queued);
        }
    }

    fn weight(totals: &Totals) -> i128 {
        totals.durations.total()
    }

    fn is_never_whole(request: &Request) -> bool {
        request.is_empty()
    }
}

/// A merge joins requests in different places, so all of a device's are followed together.
struct Devices<'p, 't> {
    out: Output<'p, 't>,
    pending: usize,
    has_issues: bool,
    has_completions: bool,
    has_requeues: bool,
}

impl<'t> Pairing for Devices<'_, 't> {
    /// A period of tracing, and a device.
    type Key = (u32, u32);
    type Step = (Told, Start<'t>);
    type Open = Device<'t>;

    fn reach(_: &(u32, u32)) -> Reach {
        Reach::Anywhere
    }

    #[inline]
    fn step(
        &mut self,
        &(_, number): &(u32, u32),
        open: &mut Option<Device<'t>>,
        (told, start): Self::Step,
    ) {
        self.has_issues |= told.stage == Stage::Issue;
        self.has_completions |= told.stage == Stage::Complete;
        self.has_requeues |= told.stage == Stage::Requeue;
        let device = open.get_or_insert_default();
        self.pending -= device.pending();
        device.take(number, told, start, &mut self.out);
        self.pending += device.pending();
    }

    fn cut(&mut self, _: &(u32, u32), device: Device<'t>, _: u64) {
        self.pending -= device.pending();
        device.give_up(&mut self.out);
    }
}

struct Read<'p, 't> {
    plan: &'p Plan<'t>,
    roles: Roles<Role<'t>>,
}

impl<'p, 't> Analysis<'t> for Read<'p, 't> {
    type State = Pairs<Devices<'p, 't>>;
    type Output = Devices<'p, 't>;

    fn start(&self, slice: &Slice) -> Self::State {
        let devices = Devices {
            out: Output {
                tally: Tally::new(self.plan),
                ambiguous: 0,
            },
            pending: 0,
            has_issues: false,
            has_completions: false,
            has_requeues: false,
        };
        Pairs::new(devices, slice)
    }

    #[inline(always)]
    fn observe(&self, pairs: &mut Self::State, event: &Event<'t>) -> Result<()> {
        pairs.see_gaps(event, &self.plan.machines);
        if let Some((device, told)) = self
            .roles
            .of(event)
            .and_then(|role| role.read(event.payload()))
        {
            let start = pairs.totals.out.tally.start_at(event);
            pairs.step(
                (self.plan.periods.number(event.trace()), device),
                (told, start),
            );
            return pairs.totals.out.tally.check_size(pairs.totals.pending);
        }
        Ok(())
    }

    fn append(&self, pairs: &mut Self::State, later: Self::State) -> Result<()> {
        let later = pairs.append(later);
        pairs.totals.out.tally.merge(later.out.tally);
        pairs.totals.out.tally.check_size(pairs.totals.pending)
    }

    fn finish(&self, mut pairs: Self::State, _: &[Loss<'t>]) -> Result<Self::Output> {
        pairs.cut_all(|_| 0);
        Ok(pairs.totals)
    }
}

pub(super) fn table(source: &Scan<'_>, selection: &Selection, view: View<'_>) -> Result<Table> {
    let plan = Plan::new::<Block>(source, selection, view)?;
    let (roles, scan) = Roles::bind(&plan.scan(), Role::of);
    let devices = scan.fold(&Read { plan: &plan, roles })?;
    if !devices.has_issues || !devices.has_completions {
        let lacking = if devices.has_issues {
            "block_rq_complete"
        } else {
            "block_rq_issue"
        };
        return Err(nothing_recorded(&scan, lacking, OPTIONS));
    }
    let Output { tally, ambiguous } = devices.out;
    let advice = if devices.has_requeues {
        ""
    } else {
        "; if a driver gives requests back, record block_rq_requeue"
    };
    let remark = format!(
        "{ambiguous} requests were under way together with another for the same sector, and may have been taken for it{advice}"
    );
    let table = match view {
        View::Groups(_) => group_table(tally),
        View::Each(_) => single_table(&tally)?,
    };
    Ok(table.with_remarks((ambiguous > 0).then_some(remark)))
}

fn group_table(tally: Tally<'_, '_, Block>) -> Table {
    tally.group_table(&Block, |columns| {
        let columns = columns
            .signed("count", |row: &Group<Totals>| {
                row.totals.durations.whole.count()
            })
            .signed("bytes", |row| row.totals.bytes.min(i64::MAX as u64))
            .duration("total", |row| row.totals.durations.total());
        Durations::columns(columns, |row| &row.totals.durations)
            .duration("queued", |row| Some(row.totals.queued?.0))
            .duration("max_queued", |row| Some(row.totals.queued?.1))
            .signed("requeues", |row| row.totals.requeues)
            .signed("errors", |row| row.totals.errors)
            .signed("empty", |row| row.totals.empty)
            .signed("unmatched", |row| row.totals.durations.partial)
    })
}

fn single_table(tally: &Tally<'_, '_, Block>) -> Result<Table> {
    tally.single_table(&Block, |columns| {
        columns
            .unsigned("sector", |one| one.detail.sector)
            .unsigned("bytes", |one| one.detail.bytes)
            .duration("queued", |one| one.detail.queued)
            .signed("requeues", |one| one.detail.requeues)
            .signed("error", |one| one.detail.error)
    })
}

/// The plan of [`summaries`].
pub(super) fn plan<'t>(scope: &Scope<'t>) -> Result<Plan<'t>> {
    Plan::in_scope::<Block>(scope.clone(), View::Groups(&Grouping::default()))
}

/// The requests of each device, for a pass that other analyses share.
pub(super) fn summaries<'p, 't>(
    plan: &'p Plan<'t>,
) -> impl Analysis<'t, Output = Option<Vec<Summary>>> {
    let read = Read {
        plan,
        roles: Roles::bind(&plan.scan(), Role::of).0,
    };
    Optional(
        read.roles.has_any().then_some(read),
        |devices: Devices<'p, 't>| {
            let (groups, _) = devices.out.tally.into_groups(&Block);
            groups
                .into_iter()
                .map(|group| group.summary(|totals| totals.durations))
                .collect()
        },
    )
}
