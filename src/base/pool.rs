//! Jobs that any thread may do, and whose results one thread collects in the order that it wants.
//!
//! The pool starts no thread. Its owner calls [`Pool::serve`] on as many as it has, which may be
//! none: a collector that would have to wait does a job itself.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;

/// Stands for a job until its result is collected.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Ticket(u64);

pub(crate) struct Pool<Job, Done> {
    state: Mutex<State<Job, Done>>,
    has_jobs: Condvar,
    has_results: Condvar,
    wake_threshold: usize,
}

struct State<Job, Done> {
    /// By ticket, the oldest first.
    waiting: VecDeque<(Ticket, Job)>,
    /// A panic is kept too, so that the collector gets it instead of waiting forever.
    done: HashMap<Ticket, std::thread::Result<Done>>,
    tickets_issued: u64,
    sleeping_workers: usize,
    is_collector_asleep: bool,
    is_closed: bool,
}

impl<Job, Done> Pool<Job, Done> {
    /// Waking a thread costs as much as a small job, so a worker sleeps until `wake_threshold` jobs
    /// are waiting.
    pub(crate) fn new(wake_threshold: usize) -> Self {
        Pool {
            state: Mutex::new(State {
                waiting: VecDeque::new(),
                done: HashMap::default(),
                tickets_issued: 0,
                sleeping_workers: 0,
                is_collector_asleep: false,
                is_closed: false,
            }),
            has_jobs: Condvar::new(),
            has_results: Condvar::new(),
            wake_threshold,
        }
    }

    pub(crate) fn submit(&self, job: Job) -> Ticket {
        let mut state = self.lock();
        let ticket = Ticket(state.tickets_issued);
        state.tickets_issued += 1;
        state.waiting.push_back((ticket, job));
        if state.sleeping_workers > 0 && state.waiting.len() >= self.wake_threshold {
            state.sleeping_workers -= 1;
            self.has_jobs.notify_one();
        }
        ticket
    }

    /// The result of a job, if it is there already.
    pub(crate) fn try_collect(&self, ticket: Ticket) -> Option<Done> {
        let result = self.lock().done.remove(&ticket)?;
        Some(result.unwrap_or_else(|panic| resume_unwind(panic)))
    }

    /// Waits for the result of a job. Meanwhile it does that job, or others, with `work`.
    pub(crate) fn collect(&self, ticket: Ticket, mut work: impl FnMut(Job) -> Done) -> Done {
        let mut state = self.lock();
        loop {
            if let Some(result) = state.done.remove(&ticket) {
                return result.unwrap_or_else(|panic| resume_unwind(panic));
            }
            let own_position = state.waiting.binary_search_by_key(&ticket, |job| job.0);
            if let Some(job) = state.waiting.remove(own_position.unwrap_or(0)) {
                drop(state);
                state = self.run(job, &mut work);
            } else {
                state.is_collector_asleep = true;
                state = self
                    .has_results
                    .wait(state)
                    .unwrap_or_else(PoisonError::into_inner);
            }
        }
    }

    /// Does jobs with `work` until the pool is closed.
    pub(crate) fn serve(&self, mut work: impl FnMut(Job) -> Done) {
        let mut state = self.lock();
        while !state.is_closed {
            if let Some(job) = state.waiting.pop_front() {
                drop(state);
                state = self.run(job, &mut work);
            } else {
                state.sleeping_workers += 1;
                state = self
                    .has_jobs
                    .wait(state)
                    .unwrap_or_else(PoisonError::into_inner);
            }
        }
    }

    /// Makes every call of `serve` return after the job that it is doing.
    pub(crate) fn close(&self) {
        self.lock().is_closed = true;
        self.has_jobs.notify_all();
    }

    /// A guard that closes the pool when it is dropped.
    pub(crate) fn closer(&self) -> impl Drop {
        struct Closer<'p, Job, Done>(&'p Pool<Job, Done>);

        impl<Job, Done> Drop for Closer<'_, Job, Done> {
            fn drop(&mut self) {
                self.0.close();
            }
        }
        Closer(self)
    }

    fn run(
        &self,
        (ticket, job): (Ticket, Job),
        work: &mut impl FnMut(Job) -> Done,
    ) -> MutexGuard<'_, State<Job, Done>> {
        let result = catch_unwind(AssertUnwindSafe(|| work(job)));
        let mut state = self.lock();
        state.done.insert(ticket, result);
        if state.is_collector_asleep {
            state.is_collector_asleep = false;
            self.has_results.notify_one();
        }
        state
    }

    fn lock(&self) -> MutexGuard<'_, State<Job, Done>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
