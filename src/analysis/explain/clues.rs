//! Finds the lock and the system call that each block on a path happened in.

use std::ops::Range;

use foldhash::HashMap;

use super::path::Path;
use crate::analysis::locks::timed_waits;
use crate::analysis::selection::Selection;
use crate::analysis::syscalls::Syscalls;
use crate::{Result, Scan};

/// By pid, things with their times.
struct Timed<T>(HashMap<i32, Vec<(Range<u64>, T)>>);

impl<T: Clone> Timed<T> {
    fn new(things: impl Iterator<Item = (i32, Range<u64>, T)>) -> Timed<T> {
        let mut by_pid = HashMap::<_, Vec<_>>::default();
        for (pid, times, thing) in things {
            by_pid.entry(pid).or_default().push((times, thing));
        }
        for own in by_pid.values_mut() {
            own.sort_by_key(|(times, _)| times.start);
        }
        Timed(by_pid)
    }

    /// A task may take a spinlock on its way to sleep in a futex, so the last few are tried.
    fn around(&self, pid: i32, block: &Range<u64>) -> Option<T> {
        let own = self.0.get(&pid)?;
        let earlier = &own[..own.partition_point(|(times, _)| times.start <= block.start)];
        let found = earlier
            .iter()
            .rev()
            .take(8)
            .find(|(times, _)| times.end >= block.end);
        Some(found?.1.clone())
    }
}

pub(super) fn add_clues(path: &mut Path<'_>, scan: &Scan<'_>, machine: usize) -> Result<()> {
    if path.links.is_empty() {
        return Ok(());
    }
    let pids = || path.links.iter().map(|link| link.task.pid);
    let own_events = scan.clone().pids(pids());
    let waits = timed_waits(&own_events, &Selection::new())?
        .into_iter()
        .filter(|wait| wait.machine == machine);
    let locks = Timed::new(waits.map(|wait| (wait.pid, wait.times, (wait.kind, wait.lock))));
    let calls = Syscalls::new(own_events)
        .calls()?
        .into_iter()
        .filter(|call| call.machine == machine);
    let calls = Timed::new(calls.map(|call| (call.pid, call.start..call.end, call.name)));
    for link in &mut path.links {
        link.lock = locks.around(link.task.pid, &link.times);
        link.syscall = calls.around(link.task.pid, &link.times);
    }
    Ok(())
}
