//! Pairs the beginnings and the ends of waits, and finds who ended them.

use super::events::{FUTEX, Family, Role, flags_in, is_for_lock, kind_of, spins, waits};
use super::{Locks, Wait};
use crate::analysis::instances::{ByTask, Instance, Plan, Start, Tally, TaskNames, address_in};
use crate::analysis::model::span::Context;
use crate::analysis::pairs::{Pairing, Pairs, Reach};
use crate::analysis::roles::Roles;
use crate::{Analysis, Event, Field, Loss, Result, Slice, Value};

/// A task that waits for something, within one period of tracing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Waiter {
    period: u32,
    /// Each CPU has an idle task of its own, whose pid is the complement of the CPU's number here.
    pid: i32,
    family: Family,
    /// The exit of a system call does not tell the futex, so this is 0 for those.
    lock: u64,
}

/// A task's last `sched_waking` and its last `sched_wakeup`, each with its time and the task that did it. That
/// is `None` for an interrupt.
type Wakes = [Option<(u64, Option<i32>)>; 2];

#[derive(Clone)]
pub(super) struct Begin<'t> {
    start: Start<'t>,
    /// `None` for a call of `futex` that does not wait.
    wait: Option<Wait>,
}

pub(super) enum Step<'t> {
    Begin(Begin<'t>),
    /// It stands for the start if that is missing. The wakes are `None` if the wait has failed or timed out.
    End(Start<'t>, Option<Wakes>),
}

pub(super) struct Waits<'p, 't> {
    /// By family.
    tallies: [Tally<'p, 't, Locks>; 3],
    /// By family, the ends of calls whose entries are missing. They need not have been waits.
    stray_exits: [u64; 3],
    wakes: ByTask<Wakes>,
    wakers: TaskNames,
}

impl<'p, 't> Waits<'p, 't> {
    /// The kernel's waits and those of the family of calls that has more, that family's stray exits, and the wakers.
    pub(super) fn conclude(self) -> (Tally<'p, 't, Locks>, u64, TaskNames) {
        let [mut tally, named, raw] = self.tallies;
        let (family, calls) = match raw.seen() > named.seen() {
            true => (Family::RawCalls, raw),
            false => (Family::NamedCalls, named),
        };
        tally.merge(calls);
        (tally, self.stray_exits[family as usize], self.wakers)
    }

    /// `wakes` are those that the slice of the wait's end has seen. If it has seen none, an earlier one may have.
    #[inline]
    fn waker(&self, start: &Start<'t>, wakes: Wakes) -> Option<i32> {
        let earlier = self.wakes.get(&(start.machine, start.pid));
        let in_wait = |step: usize| {
            wakes[step]
                .or_else(|| earlier?[step])
                .filter(|&(time, _)| time >= start.time)
        };
        in_wait(0).or_else(|| in_wait(1))?.1
    }
}

impl<'t> Pairing for Waits<'_, 't> {
    type Key = Waiter;
    type Step = Step<'t>;
    type Open = Begin<'t>;

    fn reach(_: &Waiter) -> Reach {
        Reach::Anywhere
    }

    #[inline(always)]
    fn step(&mut self, waiter: &Waiter, open: &mut Option<Begin<'t>>, step: Step<'t>) {
        let is_call = waiter.family != Family::Contention;
        match (step, open.take()) {
            // A mutex begins again whenever it changes between spinning and sleeping.
            (Step::Begin(_), Some(first)) if !is_call => *open = Some(first),
            (Step::Begin(begin), earlier) => {
                earlier
                    .into_iter()
                    .for_each(|earlier| self.cut(waiter, earlier, 0));
                *open = Some(begin);
            }
            (
                Step::End(end, wakes),
                Some(Begin {
                    start,
                    wait: Some(mut detail),
                }),
            ) => {
                let wakes = wakes.filter(|_| !detail.kind.is_some_and(spins));
                detail.waker = wakes.and_then(|wakes| self.waker(&start, wakes));
                let duration = Some(end.time.saturating_sub(start.time));
                self.tallies[waiter.family as usize].add(Instance {
                    start,
                    duration,
                    detail,
                });
            }
            (Step::End(..), Some(_)) => {}
            (Step::End(end, _), None) if is_call => {
                let timeline = &self.tallies[0].plan.scope.timeline;
                let is_selected =
                    end.is_selected && timeline.selects_pid(end.machine as usize, end.pid);
                self.stray_exits[waiter.family as usize] += u64::from(is_selected);
            }
            (Step::End(start, _), None) => {
                let detail = Wait {
                    lock: waiter.lock,
                    kind: None,
                    waker: None,
                    is_contention: true,
                };
                self.tallies[waiter.family as usize].add(Instance {
                    start,
                    duration: None,
                    detail,
                });
            }
        }
    }

    fn cut(&mut self, waiter: &Waiter, Begin { start, wait }: Begin<'t>, _: u64) {
        if let Some(detail) = wait {
            self.tallies[waiter.family as usize].add(Instance {
                start,
                duration: None,
                detail,
            });
        }
    }

    fn catch_up(_: &mut Option<Begin<'t>>, step: &Step<'t>) -> bool {
        matches!(step, Step::End(..))
    }
}

pub(super) struct Read<'p, 't> {
    pub(super) plan: &'p Plan<'t>,
    pub(super) roles: Roles<Role<'t>>,
}

/// What an event says of a wait.
enum Edge<'t> {
    Begins(Option<Wait>),
    Ends { result: Option<&'t Field> },
}

impl<'p, 't> Read<'p, 't> {
    /// `None` if the event is too short, or about another system call.
    #[inline(always)]
    fn add(&self, pairs: &mut Pairs<Waits<'p, 't>>, event: &Event<'t>) -> Option<()> {
        let payload = event.payload();
        let call = |lock, operation, expected| {
            Edge::Begins(waits(operation).then(|| Wait {
                lock,
                kind: Some(FUTEX),
                waker: None,
                is_contention: is_for_lock(operation, expected),
            }))
        };
        let (family, key, edge) = match *self.roles.of(event)? {
            Role::Begin { lock, flags } => {
                let lock = address_in(lock, payload)?;
                (
                    Family::Contention,
                    lock,
                    Edge::Begins(Some(Wait {
                        lock,
                        kind: Some(kind_of(flags_in(flags, payload)?)),
                        waker: None,
                        is_contention: true,
                    })),
                )
            }
            Role::End { lock, result } => (
                Family::Contention,
                address_in(lock, payload)?,
                Edge::Ends { result },
            ),
            Role::Entry {
                address,
                operation,
                expected,
            } => {
                let expected = expected.and_then(|field| address_in(field, payload));
                (
                    Family::NamedCalls,
                    0,
                    call(
                        address_in(address, payload)?,
                        address_in(operation, payload)?,
                        expected,
                    ),
                )
            }
            Role::Exit { result } => (Family::NamedCalls, 0, Edge::Ends { result }),
            Role::RawEntry {
                call: ref raw,
                arguments,
            } if raw.is_futex(payload) => {
                let Value::Array(arguments) = arguments.try_value(payload)? else {
                    return None;
                };
                (
                    Family::RawCalls,
                    0,
                    call(arguments.uint(0)?, arguments.uint(1)?, arguments.uint(2)),
                )
            }
            Role::RawExit { ref call, result } if call.is_futex(payload) => {
                (Family::RawCalls, 0, Edge::Ends { result })
            }
            Role::Wake { pid, is_waking } => {
                self.note_wake(
                    &mut pairs.totals,
                    event,
                    pid.try_uint(payload)? as i32,
                    is_waking,
                );
                return Some(());
            }
            Role::RawEntry { .. } | Role::RawExit { .. } => return None,
        };
        let start = pairs.totals.tallies[family as usize].start_at(event);
        let waiter = Waiter {
            period: self.plan.periods.number(event.trace()),
            pid: if start.pid == 0 {
                !(start.cpu as i32)
            } else {
                start.pid
            },
            family,
            lock: key,
        };
        let step = match edge {
            Edge::Begins(wait) => Step::Begin(Begin { start, wait }),
            Edge::Ends { result } => {
                let has_failed = result
                    .and_then(|field| field.try_uint(payload))
                    .is_some_and(|result| result != 0);
                let wakes = pairs.totals.wakes.get(&(start.machine, start.pid));
                Step::End(
                    start,
                    (!has_failed).then(|| wakes.copied().unwrap_or_default()),
                )
            }
        };
        pairs.step(waiter, step);
        Some(())
    }

    #[inline]
    fn note_wake(&self, waits: &mut Waits<'p, 't>, event: &Event<'t>, woken: i32, is_waking: bool) {
        let machine = self.plan.machines.number(event.trace()) as u32;
        let waker = (Context::of(event) == Context::Task && event.pid() > 0).then(|| event.pid());
        if waker.is_some() {
            waits.wakers.note(machine, event);
        }
        let (step, wake) = (usize::from(!is_waking), Some((event.timestamp(), waker)));
        match waits.wakes.get_mut(&(machine, woken)) {
            Some(wakes) => wakes[step] = wake,
            None => waits.wakes.entry((machine, woken)).or_default()[step] = wake,
        }
    }

    #[inline]
    fn check_size(&self, pairs: &Pairs<Waits<'p, 't>>) -> Result<()> {
        let pending = pairs.len().max(pairs.totals.wakes.len());
        pairs
            .totals
            .tallies
            .iter()
            .try_for_each(|tally| tally.check_size(pending))
    }
}

impl<'p, 't> Analysis<'t> for Read<'p, 't> {
    type State = Pairs<Waits<'p, 't>>;
    type Output = Waits<'p, 't>;

    fn start(&self, slice: &Slice) -> Self::State {
        let waits = Waits {
            tallies: [(); 3].map(|()| Tally::new(self.plan)),
            stray_exits: [0; 3],
            wakes: ByTask::default(),
            wakers: TaskNames::default(),
        };
        Pairs::new(waits, slice)
    }

    #[inline(always)]
    fn observe(&self, pairs: &mut Self::State, event: &Event<'t>) -> Result<()> {
        pairs.see_gaps(event, &self.plan.machines);
        match self.add(pairs, event) {
            Some(()) => self.check_size(pairs),
            None => Ok(()),
        }
    }

    fn append(&self, pairs: &mut Self::State, later: Self::State) -> Result<()> {
        let later = pairs.append(later);
        let own = &mut pairs.totals;
        for (family, tally) in later.tallies.into_iter().enumerate() {
            own.tallies[family].merge(tally);
            own.stray_exits[family] += later.stray_exits[family];
        }
        for (task, [waking, wakeup]) in later.wakes {
            let wakes = own.wakes.entry(task).or_default();
            *wakes = [waking.or(wakes[0]), wakeup.or(wakes[1])];
        }
        own.wakers.append(later.wakers);
        self.check_size(pairs)
    }

    fn finish(&self, mut pairs: Self::State, _: &[Loss<'t>]) -> Result<Self::Output> {
        pairs.cut_all(|_| 0);
        Ok(pairs.totals)
    }
}
