//! The names that any CPU's events give to the tasks that a trace's table lacks.

use foldhash::HashMap;

use super::columns::Batch;
use super::naming::NamingEvents;
use super::peek::Peeker;
use super::stream::Stream;
use crate::base::limits::Budget;
use crate::base::strings::until_nul;
use crate::format::kernel::Kernel;

/// A name counts for this long before the first event that gives it: 0.1 s on a usual clock. That
/// names the tasks which are running when a trace starts.
const FORESIGHT: u64 = 100_000_000;
/// A task that keeps renaming itself must not make each lookup slow.
const MOST_NAMES_PER_TASK: usize = 64;

/// When a name was first seen, and the name.
type NameSince = (u64, Box<[u8]>);

/// It is read from the trace's start, and only as far as anyone has asked. So an answer does not
/// depend on what the scan that asks has selected.
pub(super) struct NameHistory {
    /// By stream: the next block to read, and the time that has been reached.
    progress: Vec<(usize, u64)>,
    /// The least of those times.
    reached: u64,
    /// By pid.
    names: HashMap<i32, Vec<NameSince>>,
    budget: Budget,
}

impl NameHistory {
    pub(super) fn new(streams: usize, budget: Budget) -> NameHistory {
        NameHistory {
            progress: vec![(0, 0); streams],
            reached: 0,
            names: HashMap::default(),
            budget,
        }
    }

    /// Reads on until [`name_at`](Self::name_at) can answer for `time`. Damage is passed over, since
    /// the scan reports it.
    pub(super) fn read_until(
        &mut self,
        time: u64,
        streams: &[Stream],
        naming: &NamingEvents<'_>,
        kernel: &Kernel,
    ) {
        if self.reached > time.saturating_add(FORESIGHT) || self.reached == u64::MAX {
            return;
        }
        // Twice as far as is needed, so that the streams are not visited for every question.
        let goal = time.saturating_add(2 * FORESIGHT).min(u64::MAX - 1);
        let mut peeker = Peeker::new(self.budget);
        for (index, stream) in streams.iter().enumerate() {
            let (mut block, mut reached) = self.progress[index];
            while reached <= goal {
                let Some(batch) = peeker.peek(stream, block) else {
                    reached = u64::MAX;
                    break;
                };
                self.add_names(batch, naming, kernel);
                reached = batch.events().next_back().map_or(reached, |last| last.time);
                block += 1;
            }
            self.progress[index] = (block, reached);
        }
        self.budget = peeker.budget;
        self.reached = self
            .progress
            .iter()
            .map(|&(_, reached)| reached)
            .min()
            .unwrap_or(u64::MAX);
    }

    /// The newest name that a task has at `time`, or else the one that it is about to be seen with.
    pub(super) fn name_at(&self, pid: i32, time: u64) -> Option<&[u8]> {
        let names = self.names.get(&pid)?;
        let earlier = names.iter().filter(|(since, _)| *since <= time).max();
        let soon = || {
            names
                .iter()
                .min()
                .filter(|(since, _)| *since - time <= FORESIGHT)
        };
        Some(&earlier.or_else(soon)?.1)
    }

    fn add_names(&mut self, batch: &Batch<'_>, naming: &NamingEvents<'_>, kernel: &Kernel) {
        for record in batch.events() {
            for task in naming.named_in(record.format_id, batch.payload(record)) {
                let is_full =
                    self.names.len() >= kernel.limits.tasks && !self.names.contains_key(&task.pid);
                if is_full || kernel.task_name(task.pid).is_some() {
                    continue;
                }
                let name = until_nul(task.name);
                let names = self.names.entry(task.pid).or_default();
                if let Some((since, _)) = names.iter_mut().find(|(_, known)| **known == *name) {
                    *since = record.time.min(*since);
                } else if names.len() < MOST_NAMES_PER_TASK {
                    names.push((record.time, name.into()));
                }
            }
        }
    }
}
