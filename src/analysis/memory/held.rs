//! Pairs allocations with their frees.

use super::{Allocation, Kind, Memory, Site};
use crate::analysis::instances::{Instance, Plan, Start, Tally, address_in};
use crate::analysis::names::Names;
use crate::analysis::pairs::{Pairing, Pairs, Reach};
use crate::analysis::roles::Roles;
use crate::{Analysis, Event, Field, Format, Loss, Result, Slice, Trace};

/// `kmalloc` returns this for a size of 0. It and a null pointer stand for no memory.
const ZERO_SIZE_POINTER: u64 = 16;
/// No page is so large that its size would overflow.
const GREATEST_ORDER: u64 = 32;
pub(super) const USUAL_PAGE_SIZE: usize = 4096;

pub(super) struct Role<'t> {
    kind: Kind,
    allocates: bool,
    /// A pointer, or a page's frame.
    address: &'t Field,
    /// Bytes, or the order of pages.
    size: Option<&'t Field>,
    site: Option<&'t Field>,
    page_size: u64,
}

impl<'t> Role<'t> {
    pub(super) fn of(format: &'t Format, trace: &Trace) -> Option<Role<'t>> {
        let number = |name| format.find_field(name).filter(|field| field.is_integer());
        // LTTng puts the system before each name. `mm_page_free_batched` repeats an `mm_page_free`.
        let (kind, allocates) = match format.name().trim_start_matches("kmem_") {
            "kmalloc" | "kmalloc_node" | "cache_alloc" | "cache_alloc_node" => (Kind::Slab, true),
            "kfree" | "cache_free" => (Kind::Slab, false),
            "mm_page_alloc" => (Kind::Page, true),
            "mm_page_free" | "mm_page_free_direct" | "mm_pagevec_free" => (Kind::Page, false),
            _ => return None,
        };
        let (address, size) = match kind {
            Kind::Slab => (format.find_field("ptr")?, number("bytes_alloc")),
            Kind::Page => (
                number("pfn").or(format.find_field("page"))?,
                number("order"),
            ),
        };
        Some(Role {
            kind,
            allocates,
            address,
            size,
            site: format.find_field("call_site"),
            page_size: trace.metadata().page_size().unwrap_or(USUAL_PAGE_SIZE) as u64,
        })
    }
}

/// A piece of memory, within one period of tracing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Address {
    period: u32,
    kind: Kind,
    number: u64,
}

pub(super) enum Step<'t> {
    Allocate((Start<'t>, Allocation)),
    Free { pages: u64 },
}

pub(super) struct Held<'p, 't> {
    pub(super) tally: Tally<'p, 't, Memory>,
    /// By kind, whether there were allocations, and whether there were frees.
    pub(super) has_events: [[bool; 2]; 2],
    /// Whether what is cut now has lasted until the end, with no gap in which its free could be.
    is_at_end: bool,
    names: Names,
}

impl<'t> Pairing for Held<'_, 't> {
    type Key = Address;
    type Step = Step<'t>;
    type Open = (Start<'t>, Allocation);

    fn reach(_: &Address) -> Reach {
        Reach::Anywhere
    }

    #[inline(always)]
    fn step(&mut self, address: &Address, open: &mut Option<Self::Open>, step: Step<'t>) {
        match step {
            // What had the address before has been freed unseen, as frees in bulk are.
            Step::Allocate(allocation) => *open = Some(allocation),
            Step::Free { pages } => {
                // The pages were split, and the frees of the others cannot be followed.
                if let Some(split) = open
                    .take()
                    .filter(|(_, allocation)| allocation.pages > pages)
                {
                    self.cut(address, split, 0);
                }
            }
        }
    }

    fn cut(&mut self, _: &Address, (start, detail): Self::Open, time: u64) {
        let duration = self.is_at_end.then(|| time.saturating_sub(start.time));
        self.tally.add(Instance {
            start,
            duration,
            detail,
        });
    }

    #[inline]
    fn catch_up(open: &mut Option<Self::Open>, step: &Step<'t>) -> bool {
        *open = match step {
            Step::Allocate(allocation) => Some(allocation.clone()),
            Step::Free { .. } => None,
        };
        true
    }
}

pub(super) struct Read<'p, 't> {
    pub(super) plan: &'p Plan<'t>,
    pub(super) roles: Roles<Role<'t>>,
    pub(super) names: Names,
}

/// A text trace has the site as `function+0x79/0x1d0`, or in bare hex.
#[inline]
fn site_in(field: &Field, payload: &[u8], names: &mut Names) -> Option<Site> {
    if let Some(address) = address_in(field, payload) {
        return Some(Site::Address(address));
    }
    let name = field
        .try_text(payload)?
        .split(|&byte| byte == b'/')
        .next()?;
    Some(Site::Named(names.number(name)))
}

impl<'p, 't> Read<'p, 't> {
    /// `None` if the event is too short, or about no memory.
    #[inline(always)]
    fn add(&self, pairs: &mut Pairs<Held<'p, 't>>, event: &Event<'t>) -> Option<()> {
        let (role, payload, held) = (self.roles.of(event)?, event.payload(), &mut pairs.totals);
        held.has_events[role.kind as usize][usize::from(!role.allocates)] = true;
        let number = address_in(role.address, payload)?;
        let size = role
            .size
            .and_then(|field| field.try_uint(payload))
            .unwrap_or(0);
        let (pages, bytes) = match role.kind {
            Kind::Slab if number <= ZERO_SIZE_POINTER => return None,
            Kind::Slab => (0, size),
            // An allocation that has failed has a frame of all ones.
            Kind::Page
                if number == u64::MAX || number == u64::from(u32::MAX) || size > GREATEST_ORDER =>
            {
                return None;
            }
            Kind::Page => (1 << size, role.page_size << size),
        };
        let step = if role.allocates {
            let site = role
                .site
                .and_then(|field| site_in(field, payload, &mut held.names));
            let allocation = Allocation {
                kind: role.kind,
                address: number,
                site,
                bytes,
                pages,
            };
            Step::Allocate((held.tally.start_at(event), allocation))
        } else {
            Step::Free { pages }
        };
        pairs.step(
            Address {
                period: self.plan.periods.number(event.trace()),
                kind: role.kind,
                number,
            },
            step,
        );
        Some(())
    }
}

impl<'p, 't> Analysis<'t> for Read<'p, 't> {
    type State = Pairs<Held<'p, 't>>;
    type Output = Held<'p, 't>;

    fn start(&self, slice: &Slice) -> Self::State {
        let held = Held {
            tally: Tally::new(self.plan),
            has_events: Default::default(),
            is_at_end: false,
            names: self.names.clone(),
        };
        Pairs::new(held, slice)
    }

    #[inline(always)]
    fn observe(&self, pairs: &mut Self::State, event: &Event<'t>) -> Result<()> {
        pairs.see_gaps(event, &self.plan.machines);
        match self.add(pairs, event) {
            Some(()) => pairs.totals.tally.check_size(pairs.len()),
            None => Ok(()),
        }
    }

    fn append(&self, pairs: &mut Self::State, later: Self::State) -> Result<()> {
        let later = pairs.append(later);
        pairs.totals.tally.merge(later.tally);
        let own = pairs.totals.has_events.as_flattened_mut();
        for (own, later) in own.iter_mut().zip(later.has_events.as_flattened()) {
            *own |= later;
        }
        pairs.totals.tally.check_size(pairs.len())
    }

    fn finish(&self, mut pairs: Self::State, trailing_losses: &[Loss<'t>]) -> Result<Self::Output> {
        let (periods, until) = (
            &self.plan.periods.all,
            *self.plan.scope.timeline.times().end(),
        );
        pairs.totals.is_at_end = trailing_losses.is_empty();
        pairs.cut_all(|address| {
            periods
                .get(address.period as usize)
                .map_or(0, |(_, times)| until.min(*times.end()))
        });
        pairs.totals.tally.check_size(0)?;
        Ok(pairs.totals)
    }
}
