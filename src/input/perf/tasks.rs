//! The names of threads and the mapped files of processes, as they stand at one time.

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;

use crate::base::error::Result;
use crate::base::limits::{Budget, Limits};
use crate::format::kernel::{LONGEST_TASK_NAME, TaskTable};

/// What an entry of a map is taken to need.
const MAPPING_SIZE: u64 = 64;

#[derive(Clone)]
struct Mapped {
    end: u64,
    /// Where in the file it starts.
    offset: u64,
    /// The number of its path.
    file: u32,
}

/// By start address. No two overlap.
type Mappings = BTreeMap<u64, Mapped>;

pub(super) struct Tasks {
    pub(super) names: TaskTable,
    /// A child shares its parent's until either changes them.
    processes: HashMap<i32, Rc<Mappings>>,
    /// Each with its number. They count from 0.
    paths: HashMap<Box<[u8]>, u32>,
    most_tasks: usize,
    memory: Budget,
}

impl Tasks {
    pub(super) fn new(limits: &Limits, file_size: u64) -> Tasks {
        Tasks {
            names: TaskTable::from_iter([(0, b"swapper"[..].into())]),
            processes: HashMap::default(),
            paths: HashMap::default(),
            most_tasks: limits.tasks,
            memory: limits.memory_budget(file_size),
        }
    }

    pub(super) fn rename(&mut self, tid: i32, name: &[u8]) {
        if self.names.len() < self.most_tasks || self.names.contains_key(&tid) {
            self.names
                .insert(tid, name[..name.len().min(LONGEST_TASK_NAME)].into());
        }
    }

    pub(super) fn fork_thread(&mut self, parent: i32, child: i32) {
        match self.names.get(&parent).cloned() {
            Some(name) => self.rename(child, &name),
            // The number may have been another thread's.
            None => _ = self.names.remove(&child),
        }
    }

    pub(super) fn fork_process(&mut self, parent: i32, child: i32) {
        let inherited = self.processes.get(&parent).cloned();
        self.forget(child);
        if let Some(mappings) = inherited.filter(|_| self.processes.len() < self.most_tasks) {
            self.processes.insert(child, mappings);
        }
    }

    fn forget(&mut self, pid: i32) {
        if let Some(mappings) = self.processes.remove(&pid).and_then(Rc::into_inner) {
            self.memory.refund(MAPPING_SIZE * mappings.len() as u64);
        }
    }

    pub(super) fn map(
        &mut self,
        pid: i32,
        start: u64,
        length: u64,
        offset: u64,
        path: &[u8],
    ) -> Result<()> {
        const WHAT: &str = "the list of mapped files";
        let next_file = self.paths.len() as u32;
        let file = *self.paths.entry(path.into()).or_insert(next_file);
        if file == next_file {
            self.memory.spend(MAPPING_SIZE + path.len() as u64, WHAT)?;
        }
        let mappings = self.processes.entry(pid).or_default();
        let counted = if Rc::strong_count(mappings) > 1 {
            0
        } else {
            mappings.len()
        };
        let mappings = Rc::make_mut(mappings);
        let end = start.saturating_add(length);
        unmap(mappings, start, end);
        mappings.insert(start, Mapped { end, offset, file });
        self.memory.refund(MAPPING_SIZE * counted as u64);
        self.memory
            .spend(MAPPING_SIZE * mappings.len() as u64, WHAT)
    }

    /// The number of the file that is mapped at `address`, and the offset in it.
    pub(super) fn resolve(&self, pid: i32, address: u64) -> Option<(u32, u64)> {
        let (start, mapped) = self.processes.get(&pid)?.range(..=address).next_back()?;
        (address < mapped.end).then(|| (mapped.file, mapped.offset.wrapping_add(address - start)))
    }

    /// The paths of all files, by their numbers.
    pub(super) fn take_paths(&mut self) -> Vec<Box<[u8]>> {
        let mut paths = Vec::from_iter(self.paths.drain());
        paths.sort_unstable_by_key(|&(_, number)| number);
        paths.into_iter().map(|(path, _)| path).collect()
    }
}

/// Cuts `start..end` out of the mappings that reach into it.
fn unmap(mappings: &mut Mappings, start: u64, end: u64) {
    while let Some((&old_start, old)) = mappings.range(..end).next_back()
        && old.end > start
    {
        let old = old.clone();
        mappings.remove(&old_start);
        if old.end > end {
            let offset = old.offset.wrapping_add(end - old_start);
            mappings.insert(
                end,
                Mapped {
                    offset,
                    ..old.clone()
                },
            );
        }
        if old_start < start {
            mappings.insert(old_start, Mapped { end: start, ..old });
        }
    }
}
