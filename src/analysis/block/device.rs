//! Follows the requests of one device from its queue to their completions.

use std::collections::BTreeMap;

use super::events::{Operation, Place, Stage, Told};
use super::{Block, Request};
use crate::analysis::instances::{Instance, Start, Tally};

/// If so many requests have completed in a place where one more was issued, that one was issued twice.
const MOST_UNASSIGNED: usize = 64;

/// A request in the queue.
struct Queued<'t> {
    start: Start<'t>,
    sectors: u32,
    /// It is set if the driver has given it back.
    earlier: Option<Request>,
    /// Such a request may be inserted again.
    expects_insert: bool,
}

/// A request that the driver has.
struct Issued<'t> {
    /// The time is that of the issue.
    start: Start<'t>,
    request: Request,
    sectors_left: u32,
}

/// Where instances go.
pub(super) struct Output<'p, 't> {
    pub(super) tally: Tally<'p, 't, Block>,
    /// The completions that could have been those of several requests.
    pub(super) ambiguous: u64,
}

#[derive(Default)]
pub(super) struct Device<'t> {
    /// Requests in one place are in the order of their serial numbers.
    queued: BTreeMap<(Place, u64), Queued<'t>>,
    issued: BTreeMap<(Place, u64), Issued<'t>>,
    serial: u64,
    has_requeued: bool,
    /// The times and errors of completions in places where several requests were issued.
    unassigned: BTreeMap<Place, Vec<(u64, i32)>>,
}

fn all_in(place: Place) -> std::ops::RangeInclusive<(Place, u64)> {
    (place, 0)..=(place, u64::MAX)
}

impl<'t> Issued<'t> {
    fn complete(mut self, (time, error): (u64, i32), out: &mut Output<'_, 't>) {
        if error != 0 {
            self.request.error = error;
        }
        let duration = Some(self.request.served + time.saturating_sub(self.start.time));
        out.tally.add(Instance {
            start: self.start,
            duration,
            detail: self.request,
        });
    }
}

impl<'t> Device<'t> {
    pub(super) fn pending(&self) -> usize {
        self.queued.len() + self.issued.len()
    }

    #[inline]
    pub(super) fn take(
        &mut self,
        device: u32,
        told: Told,
        start: Start<'t>,
        out: &mut Output<'_, 't>,
    ) {
        self.serial += 1;
        match told.stage {
            Stage::Insert => self.insert(told, start),
            Stage::Issue => self.issue(Request::new(device, &told), told, start),
            Stage::Requeue => self.requeue(told, start.time),
            Stage::Complete => {
                if !self.complete(told, start.time, out) {
                    out.tally.add(Instance {
                        start,
                        duration: None,
                        detail: Request::new(device, &told),
                    });
                }
            }
        }
    }

    fn insert(&mut self, told: Told, start: Start<'t>) {
        if self.has_requeued
            && let Some((_, requeued)) = self
                .queued
                .range_mut(all_in(told.place))
                .find(|(_, queued)| queued.expects_insert)
        {
            return requeued.expects_insert = false;
        }
        let queued = Queued {
            start,
            sectors: told.sectors,
            earlier: None,
            expects_insert: false,
        };
        self.queued.insert((told.place, self.serial), queued);
    }

    fn issue(&mut self, mut request: Request, told: Told, mut start: Start<'t>) {
        if let Some(first) = self.take_queued(told) {
            let waited = start.time.saturating_sub(first.start.time);
            request = first.earlier.unwrap_or(request);
            request.queued = Some(request.queued.unwrap_or(0) + waited);
            // A worker may issue what another task has asked for.
            (start.pid, start.process, start.stack) =
                (first.start.pid, first.start.process, first.start.stack);
        }
        let issued = Issued {
            start,
            request,
            sectors_left: told.sectors,
        };
        self.issued.insert((told.place, self.serial), issued);
    }

    /// Takes all that has been merged into a request out of the queue, and returns the earliest of it.
    fn take_queued(&mut self, told: Told) -> Option<Queued<'t>> {
        let Some(mut sector) = told.place.sector else {
            let key = *self.queued.range(all_in(told.place)).next()?.0;
            return self.queued.remove(&key);
        };
        let (end, mut earliest) = (
            sector.saturating_add(told.sectors.into()),
            None::<Queued<'t>>,
        );
        let at = |sector| Place {
            sector: Some(sector),
            ..told.place
        };
        while sector < end && !self.queued.is_empty() {
            let fits = |((place, _), queued): &(&(Place, u64), &Queued<'t>)| {
                u64::from(queued.sectors) <= end - place.sector.unwrap_or(end)
            };
            let Some((&key, _)) = self.queued.range((at(sector), 0)..(at(end), 0)).find(fits)
            else {
                break;
            };
            let part = self.queued.remove(&key)?;
            sector = key.0.sector? + u64::from(part.sectors);
            if earliest
                .as_ref()
                .is_none_or(|earliest| part.start.time < earliest.start.time)
            {
                earliest = Some(part);
            }
        }
        earliest
    }

    fn requeue(&mut self, told: Told, time: u64) {
        let Some((&key, _)) = self.issued.range(all_in(told.place)).next_back() else {
            return;
        };
        if let Some(Issued {
            start, mut request, ..
        }) = self.issued.remove(&key)
        {
            self.has_requeued = true;
            request.requeues += 1;
            // The time counts if the device has done a part of the request in it.
            if request.sector != told.place.sector {
                request.served += time.saturating_sub(start.time);
            }
            let queued = Queued {
                start: Start { time, ..start },
                sectors: told.sectors,
                earlier: Some(request),
                expects_insert: true,
            };
            self.queued.insert(key, queued);
        }
    }

    /// Returns false if no request was issued there.
    fn complete(&mut self, told: Told, time: u64, out: &mut Output<'_, 't>) -> bool {
        let mut place = told.place;
        // A command for the driver is issued without a position, but completes with the size of its data.
        if place.operation == Operation::Other && self.issued.range(all_in(place)).next().is_none()
        {
            place.sector = None;
        }
        let mut candidates = self.issued.range(all_in(place));
        let Some((&key, first)) = candidates.next() else {
            return false;
        };
        let is_partial = place.sector.is_some() && told.sectors < first.sectors_left;
        let fits_another = candidates
            .clone()
            .any(|(_, other)| other.sectors_left == told.sectors);
        if is_partial && !fits_another {
            self.advance(key, told);
        } else if candidates.next().is_some() {
            self.complete_one_of_several(place, (time, told.error), out);
        } else if let Some(issued) = self.issued.remove(&key) {
            issued.complete((time, told.error), out);
        }
        true
    }

    /// The rest of a request that is partly complete goes by its next sector.
    fn advance(&mut self, key @ (place, serial): (Place, u64), told: Told) {
        if let Some(mut issued) = self.issued.remove(&key) {
            issued.sectors_left -= told.sectors;
            if told.error != 0 {
                issued.request.error = told.error;
            }
            let sector = place
                .sector
                .map(|sector| sector.saturating_add(told.sectors.into()));
            self.issued
                .insert((Place { sector, ..place }, serial), issued);
        }
    }

    /// Either several requests are under way in one place, or one was issued again after a requeue that was
    /// not recorded. If as many complete as were issued, it was the former.
    #[cold]
    fn complete_one_of_several(
        &mut self,
        place: Place,
        completion: (u64, i32),
        out: &mut Output<'_, 't>,
    ) {
        out.ambiguous += 1;
        let completions = self.unassigned.entry(place).or_default();
        completions.push(completion);
        let count = completions.len();
        let are_all_complete = self.issued.range(all_in(place)).nth(count).is_none();
        if are_all_complete || count >= MOST_UNASSIGNED {
            self.assign(place, are_all_complete, out);
        }
    }

    /// Gives each completion to the first request that is left, or else to the last that was issued before it.
    fn assign(&mut self, place: Place, are_all_complete: bool, out: &mut Output<'_, 't>) {
        for completion in self.unassigned.remove(&place).unwrap_or_default() {
            let mut candidates = self.issued.range(all_in(place));
            let found = match are_all_complete {
                true => candidates.next(),
                false => candidates.rfind(|(_, issued)| issued.start.time <= completion.0),
            };
            let key = found.map(|(&key, _)| key);
            if let Some(issued) = key.and_then(|key| self.issued.remove(&key)) {
                issued.complete(completion, out);
            }
        }
    }

    /// Nothing more will be known of its requests.
    pub(super) fn give_up(mut self, out: &mut Output<'_, 't>) {
        for place in Vec::from_iter(self.unassigned.keys().copied()) {
            self.assign(place, false, out);
        }
        let issued = self
            .issued
            .into_values()
            .map(|issued| (issued.start, issued.request));
        let requeued = self
            .queued
            .into_values()
            .filter_map(|queued| Some((queued.start, queued.earlier?)));
        for (start, detail) in issued.chain(requeued) {
            out.tally.add(Instance {
                start,
                duration: None,
                detail,
            });
        }
    }
}
