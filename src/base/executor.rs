//! Runs jobs on threads, and gives their results back in order.
//!
//! This is how all parallel work is done: folds, exports, the writer and the parsing of text. The
//! caller's thread takes jobs too, so with one thread none is started and each job runs when its
//! result is wanted. Other threads take the oldest job first, so a job may wait for an earlier one.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver};

#[cfg(feature = "perf")]
use super::error::{Error, ErrorKind, Result};
use super::pool::{Pool, Ticket};

/// Enough that no thread is idle while the caller is busy with a job, and few enough to bound memory.
const JOBS_PER_THREAD: usize = 2;

pub(crate) const MOST_THREADS: usize = 256;

/// Jobs may borrow whatever lives for `'env`.
pub(crate) struct Executor<'env> {
    pool: Pool<Box<dyn FnOnce() + Send + 'env>, ()>,
    threads: usize,
}

/// Calls `body` with an executor. `threads` includes the caller's. Jobs that have not begun when
/// `body` returns are dropped.
pub(crate) fn with_threads<'env, R>(threads: usize, body: impl FnOnce(&Executor<'env>) -> R) -> R {
    let executor = Executor {
        pool: Pool::new(1),
        threads,
    };
    std::thread::scope(|scope| {
        // The workers must stop before the scope can end, even after a panic.
        let _closer = executor.pool.closer();
        for _ in 1..threads {
            // A thread that cannot be started is done without.
            _ = std::thread::Builder::new()
                .name("tracedat-work".into())
                .spawn_scoped(scope, || executor.pool.serve(|job| job()));
        }
        body(&executor)
    })
}

/// Runs two stages of work that cannot be cut into jobs. `produce` hands items to `consume`, from another
/// thread if there are two. The first error of `consume` ends both, and is the result.
#[cfg(feature = "perf")]
pub(crate) fn with_producer<Item: Send, R: Send>(
    threads: usize,
    produce: impl FnOnce(&mut dyn FnMut(Item) -> Result<()>) -> R + Send,
    mut consume: impl FnMut(Item) -> Result<()>,
) -> Result<R> {
    const ITEMS_AHEAD: usize = 64;
    let stop = || Error::new(ErrorKind::Cancelled, "the other stage has failed");
    if threads < 2 {
        let mut outcome = Ok(());
        let result = produce(&mut |item| {
            outcome = consume(item);
            outcome.as_ref().map_err(|_| stop()).copied()
        });
        return outcome.map(|()| result);
    }
    std::thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(ITEMS_AHEAD);
        let work = move || produce(&mut |item| sender.send(item).map_err(|_| stop()));
        let producer = std::thread::Builder::new().spawn_scoped(scope, work)?;
        receiver.into_iter().try_for_each(consume)?;
        Ok(producer
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

impl<'env> Executor<'env> {
    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    pub(crate) fn queue<T>(&self) -> Queue<'_, 'env, T> {
        Queue {
            executor: self,
            jobs: VecDeque::new(),
        }
    }

    /// Like [`Iterator::map`], with a few items worked on ahead.
    pub(crate) fn map<Item: Send + 'env, T: Send + 'env>(
        &self,
        items: impl IntoIterator<Item = Item>,
        work: impl Fn(Item) -> T + Copy + Send + 'env,
    ) -> impl Iterator<Item = T> {
        let mut items = items.into_iter().fuse();
        let mut queue = self.queue();
        std::iter::from_fn(move || {
            while !queue.is_full()
                && let Some(item) = items.next()
            {
                queue.push(move || work(item));
            }
            queue.pop()
        })
    }
}

/// Jobs whose results come out in the order in which they went in.
pub(crate) struct Queue<'e, 'env, T> {
    executor: &'e Executor<'env>,
    jobs: VecDeque<(Ticket, Receiver<T>)>,
}

impl<'env, T: Send + 'env> Queue<'_, 'env, T> {
    /// Whether it has enough jobs to keep all threads busy.
    pub(crate) fn is_full(&self) -> bool {
        match self.executor.threads {
            ..=1 => !self.jobs.is_empty(),
            threads => self.jobs.len() >= JOBS_PER_THREAD * threads,
        }
    }

    pub(crate) fn push(&mut self, job: impl FnOnce() -> T + Send + 'env) {
        let (sender, receiver) = mpsc::sync_channel(1);
        // The result is not wanted if the queue has been dropped.
        let job = Box::new(move || _ = sender.send(job()));
        self.jobs
            .push_back((self.executor.pool.submit(job), receiver));
    }

    /// Waits for the oldest job, and does jobs meanwhile. If that job has panicked, so does this.
    pub(crate) fn pop(&mut self) -> Option<T> {
        let (ticket, receiver) = self.jobs.pop_front()?;
        self.executor.pool.collect(ticket, |job| job());
        receiver.recv().ok()
    }
}
