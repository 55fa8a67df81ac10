//! The kernel's memory that was allocated and not freed.

mod held;

use std::collections::BTreeMap;
use std::ops::Range;

use super::instances::{Group, Grouping, Instance, Plan, Subject, Tally, View};
use super::names::Names;
use super::roles::{Roles, nothing_recorded};
use super::scope::Scope;
use super::selection::Selection;
use super::together::Optional;
use crate::table::{Cell, ColumnKind, Notation, Table};
use crate::{Analysis, Result, Scan, Trace};
use held::{Held, Role, USUAL_PAGE_SIZE};

const OPTIONS: &str =
    "-e kmalloc -e kfree -e kmem_cache_alloc -e kmem_cache_free -e mm_page_alloc -e mm_page_free";

#[derive(Default)]
struct Memory {
    /// Those of the sites in a text.
    names: Names,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Kind {
    Slab,
    Page,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Site {
    Address(u64),
    Named(usize),
}

#[derive(Clone, Copy)]
struct Allocation {
    kind: Kind,
    address: u64,
    site: Option<Site>,
    bytes: u64,
    /// 0 for a slab's object.
    pages: u64,
}

#[derive(Default)]
struct Totals {
    count: u64,
    bytes: u64,
    pages: u64,
    /// Its age and its time.
    oldest: Option<(u64, u64)>,
    uncertain: u64,
}

impl Subject for Memory {
    const NAME: &'static str = "memory";
    const KEYS: [&'static [&'static str]; 2] = [&["site"], &["kind"]];
    const USUAL_KEYS: &'static [&'static str] = &["task", "site", "kind"];
    const INNER_FUNCTIONS: &'static [&'static str] = &[
        "kmalloc",
        "kmem_cache_",
        "kvmalloc",
        "krealloc",
        "do_krealloc",
        "do_kmalloc",
        "kmemdup",
        "kstrdup",
        "kstrndup",
        "slab_",
        "allocate_slab",
        "alloc_slab_",
        "new_slab",
        "alloc_pages",
        "alloc_frozen_pages",
        "get_free_pages",
        "get_zeroed_page",
        "folio_alloc",
        "vma_alloc_",
        "filemap_alloc_folio",
    ];

    type Detail = Allocation;
    type Key = (Option<Site>, Kind);
    type Totals = Totals;

    fn key(allocation: &Allocation, [by_site, by_kind]: [bool; 2]) -> Self::Key {
        (
            allocation.site.filter(|_| by_site),
            if by_kind { allocation.kind } else { Kind::Slab },
        )
    }

    fn describe(&self, column: &str, &(site, kind): &Self::Key, trace: &Trace) -> Option<Vec<u8>> {
        Some(match (column, kind) {
            ("kind", Kind::Slab) => "slab".into(),
            ("kind", Kind::Page) => "page".into(),
            _ => match site? {
                Site::Named(number) => self.names.name(number).to_vec(),
                Site::Address(address) => match trace.symbols().resolve(address) {
                    Some(symbol) => {
                        format!("{}+{:#x}", symbol.name(), address - symbol.address()).into()
                    }
                    None => Notation::Hex.spell(address).into(),
                },
            },
        })
    }

    fn add(
        totals: &mut Totals,
        Instance {
            start,
            duration,
            detail,
        }: &Instance<'_, Allocation>,
    ) {
        let Some(age) = *duration else {
            return totals.uncertain += 1;
        };
        let one = Totals {
            count: 1,
            bytes: detail.bytes,
            pages: detail.pages,
            oldest: Some((age, start.time)),
            uncertain: 0,
        };
        Memory::merge(totals, one);
    }

    fn merge(totals: &mut Totals, other: Totals) {
        totals.count += other.count;
        totals.bytes = totals
            .bytes
            .saturating_add(other.bytes)
            .min(i64::MAX as u64);
        totals.pages += other.pages;
        totals.oldest = totals.oldest.max(other.oldest);
        totals.uncertain += other.uncertain;
    }

    fn weight(totals: &Totals) -> i128 {
        totals.bytes.into()
    }
}

pub(super) fn table(source: &Scan<'_>, selection: &Selection, view: View<'_>) -> Result<Table> {
    let plan = Plan::new::<Memory>(source, selection, view)?;
    let until = *plan.scope.timeline.times().end();
    let (roles, scan) = Roles::bind(&plan.scan().time_range(..=until), Role::of);
    let memory = Memory::default();
    let Held {
        tally, has_events, ..
    } = scan.fold(&held::Read {
        plan: &plan,
        roles,
        names: memory.names.clone(),
    })?;
    let [[has_slabs, frees_slabs], [has_pages, frees_pages]] = has_events;
    if !has_slabs && !has_pages {
        return Err(nothing_recorded(&scan, "allocation", OPTIONS));
    }
    let lacks_frees = |events| {
        format!(
            "there are no {events} events; if they were not recorded, what they freed seems held"
        )
    };
    let lacks_page_size = scan
        .traces()
        .iter()
        .any(|trace| trace.metadata().page_size().is_none());
    let remarks = [
            (has_slabs && !frees_slabs).then(|| lacks_frees("kfree or kmem_cache_free")),
            (has_pages && !frees_pages).then(|| lacks_frees("mm_page_free")),
            (has_pages && lacks_page_size)
                .then(|| format!("the file does not tell the size of a page, which is taken as {USUAL_PAGE_SIZE} bytes")),
        ];
    let table = match view {
        View::Groups(_) => group_table(tally, &memory),
        View::Each(_) => single_table(&tally, &memory)?,
    };
    Ok(table.with_remarks(remarks.into_iter().flatten()))
}

fn group_table(tally: Tally<'_, '_, Memory>, memory: &Memory) -> Table {
    tally.group_table(memory, |columns| {
        columns
            .signed("count", |row: &Group<Totals>| row.totals.count)
            .signed("bytes", |row| row.totals.bytes)
            .signed("pages", |row| row.totals.pages)
            .duration("oldest", |row| Some(row.totals.oldest?.0))
            .timestamp("oldest_at", |row| Some(row.totals.oldest?.1))
            .signed("uncertain", |row| row.totals.uncertain)
    })
}

fn single_table(tally: &Tally<'_, '_, Memory>, memory: &Memory) -> Result<Table> {
    tally.single_table(memory, |columns| {
        columns.unsigned("bytes", |one| one.detail.bytes).column(
            "address",
            ColumnKind::Text,
            |one| Cell::text(Notation::Hex.spell(one.detail.address)),
        )
    })
}

/// What one task has allocated and was not freed.
#[derive(Default)]
pub(super) struct Holding {
    pub(super) machine: usize,
    pub(super) pid: i32,
    pub(super) name: String,
    pub(super) slab_bytes: u64,
    pub(super) page_bytes: u64,
    /// From the oldest allocation to the end.
    pub(super) times: Range<u64>,
}

/// The plan of [`holdings`].
pub(super) fn plan<'t>(scope: &Scope<'t>) -> Result<Plan<'t>> {
    Plan::in_scope::<Memory>(
        scope.clone(),
        View::Groups(&Grouping {
            keys: vec!["task".into(), "kind".into()],
            period: None,
        }),
    )
}

/// Those of each task, for a pass that other analyses share. A kind whose frees were not recorded is left out.
pub(super) fn holdings<'p, 't>(
    plan: &'p Plan<'t>,
) -> impl Analysis<'t, Output = Option<Vec<Holding>>> {
    let memory = Memory::default();
    let read = held::Read {
        plan,
        roles: Roles::bind(&plan.scan(), Role::of).0,
        names: memory.names.clone(),
    };
    Optional(
        read.roles.has_any().then_some(read),
        move |held: Held<'p, 't>| {
            let [[_, frees_slabs], [_, frees_pages]] = held.has_events;
            let mut holdings = BTreeMap::<_, Holding>::new();
            for group in held.tally.into_groups(&memory).0 {
                let (machine, pid) = (group.machine as usize, group.number(1).unwrap_or(0) as i32);
                let holding = holdings.entry((machine, pid)).or_default();
                (holding.machine, holding.pid, holding.name) =
                    (machine, pid, group.text(0).unwrap_or_default());
                match group.totals.pages {
                    0 if frees_slabs => holding.slab_bytes += group.totals.bytes,
                    1.. if frees_pages => holding.page_bytes += group.totals.bytes,
                    _ => continue,
                }
                if let Some((age, start)) = group
                    .totals
                    .oldest
                    .filter(|&(age, _)| age > holding.times.end - holding.times.start)
                {
                    holding.times = start..start + age;
                }
            }
            holdings.into_values().collect()
        },
    )
}
