//! The names of threads and the mapped files of processes, as they stand at one time.

use foldhash::HashMap;

use super::mappings::{Mapped, Mappings};
use crate::base::error::Result;
use crate::base::limits::{Budget, Limits};
use crate::format::kernel::TaskTable;

/// What a mapping is taken to need, and what a file needs beside its path.
const MAPPING_SIZE: u64 = 64;
const FILE_SIZE: u64 = 256;
const WHAT: &str = "the list of mapped files";
/// simpleperf names a process by its command line, or an app by its package.
const LONGEST_NAME: usize = 1024;

/// One path may be several files in the course of a recording.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct FileName {
    pub(super) path: Vec<u8>,
    /// That which the mapping's own record has.
    pub(super) build_id: Option<Vec<u8>>,
}

pub(super) struct Tasks {
    pub(super) names: TaskTable,
    processes: HashMap<i32, Mappings>,
    /// By their numbers, each with the offset at which it was first mapped.
    pub(super) files: Vec<(FileName, u64)>,
    numbers: HashMap<FileName, u32>,
    most_tasks: usize,
    memory: Budget,
}

impl Tasks {
    pub(super) fn new(limits: &Limits, file_size: u64) -> Tasks {
        Tasks {
            names: TaskTable::from_iter([(0, b"swapper"[..].into())]),
            processes: HashMap::default(),
            files: Vec::new(),
            numbers: HashMap::default(),
            most_tasks: limits.tasks,
            memory: limits.memory_budget(file_size),
        }
    }

    pub(super) fn rename(&mut self, tid: i32, name: &[u8]) {
        if self.names.len() < self.most_tasks || self.names.contains_key(&tid) {
            self.names
                .insert(tid, name[..name.len().min(LONGEST_NAME)].into());
        }
    }

    pub(super) fn fork_thread(&mut self, parent: i32, child: i32) {
        match self.names.get(&parent).cloned() {
            Some(name) => self.rename(child, &name),
            // The number may have been another thread's.
            None => _ = self.names.remove(&child),
        }
    }

    pub(super) fn fork_process(&mut self, parent: i32, child: i32) -> Result<()> {
        if let Some(earlier) = self.processes.remove(&child) {
            self.count_mappings(-(earlier.unshared_count() as isize))?;
        }
        let Some((inherited, growth)) = self.processes.get_mut(&parent).map(Mappings::fork) else {
            return Ok(());
        };
        self.processes.insert(child, inherited);
        self.count_mappings(growth + 1)
    }

    fn count_mappings(&mut self, growth: isize) -> Result<()> {
        self.memory
            .refund(MAPPING_SIZE * growth.min(0).unsigned_abs() as u64);
        self.memory.spend(MAPPING_SIZE * growth.max(0) as u64, WHAT)
    }

    /// `offset` is where it is being mapped.
    pub(super) fn file_number(&mut self, name: FileName, offset: u64) -> Result<u32> {
        if let Some(&number) = self.numbers.get(&name) {
            return Ok(number);
        }
        self.memory
            .spend(FILE_SIZE + 2 * name.path.len() as u64, WHAT)?;
        let number = self.files.len() as u32;
        self.numbers.insert(name.clone(), number);
        self.files.push((name, offset));
        Ok(number)
    }

    pub(super) fn map(
        &mut self,
        pid: i32,
        start: u64,
        length: u64,
        offset: u64,
        name: FileName,
    ) -> Result<()> {
        let (end, file) = (
            start.saturating_add(length),
            self.file_number(name, offset)?,
        );
        if start == end {
            return Ok(());
        }
        let growth = self.processes.entry(pid).or_default().add(Mapped {
            start,
            end,
            offset,
            file,
        });
        self.count_mappings(growth)
    }

    pub(super) fn mappings(&self, pid: i32) -> Option<&Mappings> {
        self.processes.get(&pid)
    }
}
