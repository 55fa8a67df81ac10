//! Splits a scan by CPU, by time or by blocks, into parts that are independent of each other.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::{Batches, EventBatch, Scan, ScanPart};
use crate::base::error::Result;
use crate::base::executor::with_threads;
use crate::stream::batch::{Blocks, Stretch};

impl<'t> Scan<'t> {
    /// One scan for each CPU that has data, in rising order. Together they give this scan's events.
    pub fn split_by_cpu(&self) -> Vec<Scan<'t>> {
        let mut by_cpu = BTreeMap::<_, Vec<_>>::new();
        for &chosen in &self.streams {
            by_cpu.entry(chosen.stream.cpu).or_default().push(chosen);
        }
        let empty = Scan {
            streams: Vec::new(),
            ..self.clone()
        };
        // A file without streams may still have damage to report.
        if by_cpu.is_empty() {
            return vec![empty];
        }
        self.as_parts(
            by_cpu
                .into_values()
                .map(|streams| Scan {
                    streams,
                    ..empty.clone()
                })
                .collect(),
        )
    }

    /// `count` scans of equally long times, in order. One after another they give this scan's events.
    ///
    /// ```
    /// # let trace = tracedat::Trace::open("testdata/sched.dat")?;
    /// let total: usize = std::thread::scope(|threads| {
    ///     let parts = trace.scan().split_by_time(4).into_iter();
    ///     let running: Vec<_> = parts.map(|part| threads.spawn(move || part.events().count())).collect();
    ///     running.into_iter().map(|thread| thread.join().unwrap()).sum()
    /// });
    /// assert_eq!(total, trace.events().count());
    /// # Ok::<(), tracedat::Error>(())
    /// ```
    pub fn split_by_time(&self, count: usize) -> Vec<Scan<'t>> {
        let (first, last) = self.span().map_or((0, 0), RangeInclusive::into_inner);
        let mut parts = Vec::new();
        let mut start = 0;
        for part in 1..count {
            let end = first + (u128::from(last - first) * part as u128 / count as u128) as u64;
            parts.push(self.clone().time_range(start..end));
            start = end;
        }
        parts.push(self.clone().time_range(start..));
        self.as_parts(parts)
    }

    /// Marks `scans` as the parts of this one.
    fn as_parts(&self, mut scans: Vec<Scan<'t>>) -> Vec<Scan<'t>> {
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        let next_number = || NUMBERS.fetch_add(1, Ordering::Relaxed);
        let whole = self.part.map_or_else(next_number, |part| part.whole);
        for scan in &mut scans {
            scan.part = Some(ScanPart {
                whole,
                number: next_number(),
            });
        }
        scans
    }

    /// The same batches in at most `count` parts of about equal work, for your own threads. No part
    /// starts a thread. A scan of synthetic events needs all its sources in order, and has one part.
    pub fn split_into_batches(&self, count: usize) -> Vec<Batches<'t>> {
        if count <= 1 || self.derivation.is_some() {
            return vec![self.clone().threads(1).batches()];
        }
        let block_count = |stretch: &Stretch| self.blocks_of(stretch).count();
        self.as_batches(Stretch::share_out(self.stretches(), block_count, count))
    }

    pub(super) fn blocks_of(&self, stretch: &Stretch) -> &'t dyn Blocks {
        &*self.traces[stretch.recording].recording().streams[stretch.stream].blocks
    }

    /// Only the last part ends with the errors that belong to no stream.
    fn as_batches(&self, parts: Vec<Vec<Stretch>>) -> Vec<Batches<'t>> {
        let last = parts.len() - 1;
        let batches_of = |(index, stretches)| {
            let run = self.run(stretches, 1, 1);
            Batches::new(if index == last {
                run
            } else {
                run.without_closing_errors()
            })
        };
        parts.into_iter().enumerate().map(batches_of).collect()
    }

    /// Gives every batch to `add` on the scan's [threads](Self::threads). Each thread has a state of
    /// its own from `start`, and all the states are returned for you to combine. The first error ends
    /// it.
    ///
    /// ```
    /// # let trace = tracedat::Trace::open("testdata/sched.dat")?;
    /// let counts = trace.scan().threads(4).fold_batches(
    ///     || 0,
    ///     |count, batch| {
    ///         *count += batch.len();
    ///         Ok(())
    ///     },
    /// )?;
    /// assert_eq!(counts.iter().sum::<usize>(), trace.events().count());
    /// # Ok::<(), tracedat::Error>(())
    /// ```
    pub fn fold_batches<State: Send>(
        &self,
        start: impl Fn() -> State + Sync,
        add: impl Fn(&mut State, &EventBatch<'t>) -> Result<()> + Sync,
    ) -> Result<Vec<State>> {
        let has_failed = AtomicBool::new(false);
        let fold_part = |part: Batches<'t>| {
            let mut state = start();
            for batch in part.take_while(|_| !has_failed.load(Ordering::Relaxed)) {
                let added = batch.and_then(|batch| add(&mut state, &batch));
                added.inspect_err(|_| has_failed.store(true, Ordering::Relaxed))?;
            }
            Ok(state)
        };
        let parts = self.split_into_batches(self.threads);
        with_threads(parts.len(), |executor| {
            executor.map(parts, &fold_part).collect()
        })
    }
}
