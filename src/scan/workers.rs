//! Threads that unpack chunks ahead of the merge.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use crate::base::error::Result;
use crate::base::int_map::IntMap;
use crate::file::blocks::Block;
use crate::file::codec::Unpacker;
use crate::file::source::Source;

/// Waking a thread costs about as much as a chunk, so it is done only when this many are waiting.
const WAKE_THRESHOLD: usize = 8;

struct Job {
    ticket: u64,
    source: Arc<Source>,
    block: Block,
    spare: Vec<u8>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Job>,
    done: IntMap<u64, Result<Vec<u8>>>,
    sleepers: usize,
    caller_waits: bool,
    closed: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    has_jobs: Condvar,
    has_results: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Does `job` without holding the lock.
    fn run<'a>(
        &'a self,
        state: MutexGuard<'a, State>,
        job: Job,
        unpacker: &mut Unpacker,
    ) -> MutexGuard<'a, State> {
        drop(state);
        let result = job
            .block
            .load(&job.source, unpacker, job.spare)
            .map(|pages| pages.into_owned());
        let mut state = self.lock();
        state.done.insert(job.ticket, result);
        if std::mem::take(&mut state.caller_waits) {
            self.has_results.notify_one();
        }
        state
    }

    fn work(&self) {
        let (mut unpacker, mut state) = (Unpacker::default(), self.lock());
        while !state.closed {
            if let Some(job) = state.waiting.pop_front() {
                state = self.run(state, job, &mut unpacker);
            } else {
                state.sleepers += 1;
                state = self
                    .has_jobs
                    .wait(state)
                    .unwrap_or_else(PoisonError::into_inner);
                state.sleepers -= 1;
            }
        }
    }
}

pub(super) struct Workers {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    next_ticket: u64,
}

impl Workers {
    /// Threads that cannot be started are done without: the caller takes jobs too.
    pub(super) fn start(count: usize) -> Workers {
        let shared = Arc::new(Shared::default());
        let start = |_| {
            let shared = shared.clone();
            std::thread::Builder::new()
                .name("tracedat-unpack".into())
                .spawn(move || shared.work())
                .ok()
        };
        Workers {
            threads: (0..count).map_while(start).collect(),
            shared,
            next_ticket: 0,
        }
    }

    pub(super) fn submit(&mut self, source: &Arc<Source>, block: Block, spare: Vec<u8>) -> u64 {
        self.next_ticket += 1;
        let mut state = self.shared.lock();
        state.waiting.push_back(Job {
            ticket: self.next_ticket,
            source: source.clone(),
            block,
            spare,
        });
        if state.sleepers > 0
            && (state.waiting.len() >= WAKE_THRESHOLD || block.plain_size > 256 << 10)
        {
            self.shared.has_jobs.notify_one();
        }
        self.next_ticket
    }

    /// Waits for a job, and works meanwhile.
    pub(super) fn collect(&self, ticket: u64, unpacker: &mut Unpacker) -> Result<Vec<u8>> {
        let mut state = self.shared.lock();
        loop {
            if let Some(result) = state.done.remove(&ticket) {
                return result;
            }
            let own = state
                .waiting
                .binary_search_by_key(&ticket, |job| job.ticket);
            state = match state.waiting.remove(own.unwrap_or(0)) {
                Some(job) => self.shared.run(state, job, unpacker),
                None => {
                    state.caller_waits = true;
                    self.shared
                        .has_results
                        .wait(state)
                        .unwrap_or_else(PoisonError::into_inner)
                }
            };
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.shared.lock().closed = true;
        self.shared.has_jobs.notify_all();
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}
