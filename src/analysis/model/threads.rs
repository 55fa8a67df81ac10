//! The threads of one machine, by pid. A thread's *slot* is its place in the table.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use foldhash::HashMap;

use super::facts::name_of;
use super::interrupts::Handler;
use super::span::{Stack, Task, TaskSpan, TaskState, Wake};
use crate::base::strings::UNKNOWN_TASK;

/// A task that has exited may yet block and run again. It is forgotten after so many more exits, which
/// is long before the kernel gives its pid to another.
const EXITS_REMEMBERED: usize = 1024;
const RECENT_PIDS: usize = 8192;
const FREE: i32 = i32::MIN;

/// The id of a task that no switch or wakeup has named yet.
pub(super) const NO_ID: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Life {
    /// Nothing has shown its state yet, or the file that did has ended.
    Unseen,
    /// It has a span.
    Live,
    /// Its last switch had the state `Z` or `X`.
    Exited,
}

pub(super) struct Thread<'t> {
    /// The current span. Its task is always up to date, but the rest only while the thread is live.
    pub(super) span: TaskSpan<'t>,
    /// The pid by which it is found, or `FREE`.
    key: i32,
    pub(super) life: Life,
    /// While it is woken, the CPU on which that happened.
    pub(super) waker_cpu: u32,
    /// Whether no span has come before the current one.
    pub(super) is_first_span: bool,
    /// Whether every switch that takes it off a CPU is recorded.
    pub(super) is_followed: bool,
    /// Whether the slot is on the tracker's list of those off a CPU.
    pub(super) is_listed: bool,
    pub(super) is_exiting: bool,
    /// While it waits: whether the recording has shown every queue that it has been on, and has the
    /// events of those CPUs. The last queue is the span's CPU.
    pub(super) is_placed: bool,
    pub(super) priority: Option<i16>,
    /// The time of its last switch, or while it runs of the last event that has shown it running.
    pub(super) last_seen: u64,
    /// Of a run whose switch is missing: when `sched_stat_runtime` first told of it, and its sum so far.
    pub(super) counted: Option<(u64, u64)>,
    pub(super) vruntime: Option<u64>,
    /// A waking that came while it was, or may have been, on a CPU.
    pub(super) early_wake: Option<Box<(Wake, Stack<'t>)>>,
    /// The softirq that it was preempted in.
    pub(super) softirq: Option<Box<Handler>>,
    /// During a run, each time at which its priority changed, with the one before.
    pub(super) earlier_priorities: Vec<(u64, Option<i16>)>,
    /// The times and vruntimes that came before it had an id.
    pub(super) early_vruntimes: Vec<(u64, u64)>,
}

impl Thread<'_> {
    /// `None` unless it is live.
    #[inline]
    pub(super) fn state(&self) -> Option<TaskState> {
        (self.life == Life::Live).then_some(self.span.state)
    }
}

#[derive(Default)]
pub(super) struct Threads<'t> {
    slots: Vec<Thread<'t>>,
    free_slots: Vec<usize>,
    by_pid: HashMap<i32, usize>,
    /// By the low bits of a pid, a slot that may have it.
    recent: Vec<u32>,
    /// The pid and the id of each that has exited, the oldest first.
    exited: VecDeque<(i32, u32)>,
}

impl<'t> Threads<'t> {
    #[inline(always)]
    pub(super) fn find(&self, pid: i32) -> Option<usize> {
        self.by_pid.get(&pid).copied()
    }

    /// The same, but faster, since it remembers.
    #[inline(always)]
    pub(super) fn find_again(&mut self, pid: i32) -> Option<usize> {
        let recent = self.recent.get_mut(pid as usize % RECENT_PIDS)?;
        if self
            .slots
            .get(*recent as usize)
            .is_none_or(|thread| thread.key != pid)
        {
            *recent = *self.by_pid.get(&pid)? as u32;
        }
        Some(*recent as usize)
    }

    /// The slots of all threads that have a pid, by id.
    pub(super) fn slots(&self) -> Vec<usize> {
        let mut slots = Vec::from_iter(self.by_pid.values().copied());
        slots.sort_by_key(|&slot| (self[slot].span.task.id, self[slot].span.task.pid));
        slots
    }

    /// Gives `pid` to a new thread. Its last owner must have no span.
    #[cold]
    pub(super) fn add(&mut self, machine: u32, pid: i32, is_followed: bool) -> usize {
        self.remove(pid);
        self.recent.resize(RECENT_PIDS, 0);
        let slot = self.free_slots.pop().unwrap_or(self.slots.len());
        let task = Task {
            id: NO_ID,
            machine,
            pid,
            process: 0,
            name: name_of(UNKNOWN_TASK),
        };
        let thread = Thread {
            span: TaskSpan::blank(task),
            key: pid,
            life: Life::Unseen,
            waker_cpu: 0,
            is_first_span: true,
            is_followed,
            is_listed: self.slots.get(slot).is_some_and(|old| old.is_listed),
            is_exiting: false,
            is_placed: false,
            priority: None,
            last_seen: 0,
            counted: None,
            vruntime: None,
            early_wake: None,
            softirq: None,
            earlier_priorities: Vec::new(),
            early_vruntimes: Vec::new(),
        };
        match self.slots.get_mut(slot) {
            Some(old) => *old = thread,
            None => self.slots.push(thread),
        }
        self.by_pid.insert(pid, slot);
        slot
    }

    /// The owner of `pid` must have no span.
    pub(super) fn remove(&mut self, pid: i32) {
        if let Some(slot) = self.by_pid.remove(&pid) {
            self[slot].key = FREE;
            self.free_slots.push(slot);
        }
    }

    /// Makes events about `to` mean the owner of `from`. The owner of `to` must have no span.
    pub(super) fn renumber(&mut self, from: i32, to: i32) {
        self.remove(to);
        if let Some(slot) = self.by_pid.remove(&from) {
            self[slot].key = to;
            self.by_pid.insert(to, slot);
        }
    }

    pub(super) fn note_exit(&mut self, pid: i32, slot: usize) {
        self[slot].life = Life::Exited;
        self.exited.push_back((pid, self[slot].span.task.id));
        if self.exited.len() > EXITS_REMEMBERED
            && let Some((pid, id)) = self.exited.pop_front()
            && let Some(old) = self.find(pid)
            && (self[old].life, self[old].span.task.id) == (Life::Exited, id)
        {
            self.remove(pid);
        }
    }
}

impl<'t> Index<usize> for Threads<'t> {
    type Output = Thread<'t>;

    #[inline(always)]
    fn index(&self, slot: usize) -> &Thread<'t> {
        &self.slots[slot]
    }
}

impl<'t> IndexMut<usize> for Threads<'t> {
    #[inline(always)]
    fn index_mut(&mut self, slot: usize) -> &mut Thread<'t> {
        &mut self.slots[slot]
    }
}
