//! What one process has mapped. A child shares what it has inherited, and pays only for its own mappings.

use std::rc::Rc;

/// With so many, a process's own mappings become a layer, so that adding one stays cheap.
const MOST_OWN: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Mapped {
    pub(super) start: u64,
    pub(super) end: u64,
    /// Where in the file it starts.
    pub(super) offset: u64,
    /// The number of its file.
    pub(super) file: u32,
}

/// Mappings that no longer change. It is less than half as large as the layer below, so there are few.
struct Layer {
    list: Vec<Mapped>,
    below: Option<Rc<Layer>>,
}

/// Each list is sorted and has no overlaps. It hides those below it, since perf never tells of an unmapping.
#[derive(Default)]
pub(super) struct Mappings {
    own: Vec<Mapped>,
    shared: Option<Rc<Layer>>,
}

impl Mappings {
    /// Returns by how many entries the memory in use has grown.
    pub(super) fn add(&mut self, mapped: Mapped) -> isize {
        let before = self.own.len();
        self.own = overlay(&self.own, &[mapped]);
        let growth = self.own.len() as isize - before as isize;
        growth
            + if self.own.len() >= MOST_OWN {
                self.share_own()
            } else {
                0
            }
    }

    /// A child's, and the growth as for [`add`](Self::add).
    pub(super) fn fork(&mut self) -> (Mappings, isize) {
        let growth = if self.own.is_empty() {
            0
        } else {
            self.share_own()
        };
        (
            Mappings {
                own: Vec::new(),
                shared: self.shared.clone(),
            },
            growth,
        )
    }

    fn share_own(&mut self) -> isize {
        let mut list = std::mem::take(&mut self.own);
        let mut freed = list.len();
        while let Some(layer) = self
            .shared
            .take_if(|layer| layer.list.len() <= 2 * list.len())
        {
            freed += if Rc::strong_count(&layer) == 1 {
                layer.list.len()
            } else {
                0
            };
            list = overlay(&layer.list, &list);
            self.shared = layer.below.clone();
        }
        let growth = list.len() as isize - freed as isize;
        self.shared = Some(Rc::new(Layer {
            list,
            below: self.shared.take(),
        }));
        growth
    }

    fn layers(&self) -> impl Iterator<Item = &Rc<Layer>> {
        std::iter::successors(self.shared.as_ref(), |layer| layer.below.as_ref())
    }

    /// How many entries dropping it frees.
    pub(super) fn unshared_count(&self) -> usize {
        let unshared = self
            .layers()
            .take_while(|layer| Rc::strong_count(layer) == 1);
        self.own.len() + unshared.map(|layer| layer.list.len()).sum::<usize>()
    }

    /// The number of the file that is mapped at `address`, and the offset in it.
    pub(super) fn resolve(&self, address: u64) -> Option<(u32, u64)> {
        let mut lists = [&self.own]
            .into_iter()
            .chain(self.layers().map(|layer| &layer.list));
        let mapped = lists.find_map(|list| {
            let after = list.partition_point(|mapped| mapped.start <= address);
            list[..after].last().filter(|mapped| address < mapped.end)
        })?;
        Some((
            mapped.file,
            mapped.offset.wrapping_add(address - mapped.start),
        ))
    }
}

/// All of `newer`, and the parts of `older` that it leaves.
fn overlay(older: &[Mapped], newer: &[Mapped]) -> Vec<Mapped> {
    let mut list = Vec::with_capacity(older.len() + newer.len());
    for old in older {
        let mut keep = |start: u64, end| {
            let offset = old.offset.wrapping_add(start.wrapping_sub(old.start));
            list.extend((start < end).then_some(Mapped {
                start,
                end,
                offset,
                file: old.file,
            }));
        };
        let mut start = old.start;
        let later = &newer[newer.partition_point(|new| new.end <= old.start)..];
        for new in later.iter().take_while(|new| new.start < old.end) {
            keep(start, new.start);
            start = new.end;
        }
        keep(start, old.end);
    }
    list.extend(newer.iter().filter(|new| new.start < new.end));
    list.sort_by_key(|mapped| mapped.start);
    list
}
