//! Pairs starts with ends by a key, also across slices. This is the one place that says what a gap does
//! to a pair.
//!
//! **A start is given up when its end could be among the missing events.** So it matters where the end
//! can happen, which is the key's [`Reach`].
//!
//! A slice does not know what is open at its start. So it only notes the first steps of each key, until
//! one comes after which the past no longer matters, and from there on it pairs by itself:
//!
//! ```text
//!   earlier slices        |  this slice
//!   start ------------------ end    start -- end    start ----
//!                            noted  `------- paired here ----'
//! ```
//!
//! Appending the slice plays the noted steps and gaps to the earlier state, in their order.
//!
//! Where things nest, the past always matters. But what a slice both starts and ends is its own affair, so
//! it notes only the ends that are left over, and what it leaves open is stacked on what was open before.

use std::hash::Hash;

use foldhash::HashMap;

use super::machines::Machines;
use crate::{Event, Loss, Slice};

/// Where the steps of a key can happen.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(crate) enum Reach {
    /// On one CPU of a machine, as those of an interrupt. A gap that begins there cuts the pair.
    Cpu(usize, u32),
    /// On any CPU of a machine, and a start tells a state by itself, as a new frequency does. A gap that
    /// begins on any of them cuts the pair.
    Machine(usize),
    /// Wherever a task runs. No pair lasts while any CPU is untraced, unless the analysis
    /// [knows](Pairs::cut_tasks) that the task has stayed on another.
    Anywhere,
}

/// What an analysis makes of pairs. It holds the totals.
pub(crate) trait Pairing {
    type Key: Clone + Ord + Hash;
    /// What an event says about a key.
    type Step;
    /// What is kept of a key's starts until their ends.
    type Open;

    fn reach(key: &Self::Key) -> Reach;

    /// Takes a key's next step.
    fn step(&mut self, key: &Self::Key, open: &mut Option<Self::Open>, step: Self::Step);

    /// Gives up what is open. `time` is the last at which it is known to have been.
    fn cut(&mut self, _key: &Self::Key, _open: Self::Open, _time: u64) {}

    /// Follows a step of a key whose past is unknown, without counting anything. Returns whether `open`
    /// is now what it would be after any past. Never to say so is right too, but leaves all the work to
    /// one thread.
    fn catch_up(_open: &mut Option<Self::Open>, _step: &Self::Step) -> bool {
        false
    }

    /// Whether its starts nest. Then it has the next two in place of [`catch_up`](Self::catch_up).
    const NESTS: bool = false;

    /// Takes a step of a key whose past is unknown, with only this slice's starts in `open`. Returns a step to be
    /// noted if those are not enough.
    fn step_within(
        &mut self,
        _open: &mut Option<Self::Open>,
        step: Self::Step,
    ) -> Option<Self::Step> {
        Some(step)
    }

    fn stack(&mut self, _open: &mut Option<Self::Open>, _later: Self::Open) {}
}

/// A pairing whose slices can be folded by other processes.
#[cfg(feature = "serde")]
trait Packable: Pairing<Key: Plain, Step: Plain, Open: Plain> + Plain {}
#[cfg(feature = "serde")]
impl<P: Pairing<Key: Plain, Step: Plain, Open: Plain> + Plain> Packable for P {}

#[cfg(feature = "serde")]
trait Plain: serde::Serialize + serde::de::DeserializeOwned {}
#[cfg(feature = "serde")]
impl<T: serde::Serialize + serde::de::DeserializeOwned> Plain for T {}

#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
struct Slot<Open> {
    open: Option<Open>,
    is_caught_up: bool,
}

type Slots<P> = HashMap<<P as Pairing>::Key, Slot<<P as Pairing>::Open>>;

#[inline(never)]
fn add_slot<Key: Eq + Hash, Open>(
    slots: &mut HashMap<Key, Slot<Open>>,
    key: Key,
    is_caught_up: bool,
) -> &mut Slot<Open> {
    slots.entry(key).or_insert(Slot {
        open: None,
        is_caught_up,
    })
}

#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(bound = "P: Packable"))]
enum Noted<P: Pairing> {
    /// With whether the slice has gone on from there by itself.
    Step(P::Key, P::Step, bool),
    Gap(Reach, u64),
}

#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(bound = "P: Packable"))]
pub(crate) struct Pairs<P: Pairing> {
    pub(crate) totals: P,
    /// The keys that reach [anywhere](Reach::Anywhere), and the others by their reach.
    anywhere: Slots<P>,
    placed: HashMap<Reach, Slots<P>>,
    key_count: usize,
    /// `None` in a first slice, which has no past.
    noted: Option<Vec<Noted<P>>>,
}

impl<P: Pairing> Pairs<P> {
    pub(crate) fn new(totals: P, slice: &Slice) -> Pairs<P> {
        Pairs {
            totals,
            anywhere: HashMap::default(),
            placed: HashMap::default(),
            key_count: 0,
            noted: (!slice.is_first()).then(Vec::new),
        }
    }

    /// How many keys it holds.
    pub(crate) fn len(&self) -> usize {
        self.key_count
    }

    /// Takes what an event tells of gaps. It has to see every event, before that event's step.
    #[inline]
    pub(crate) fn see_gaps(&mut self, event: &Event<'_>, machines: &Machines) {
        if event.follows_gap() {
            for loss in event.losses_begun() {
                self.lose(machines.number(loss.trace()), loss);
            }
            self.cut(Reach::Anywhere, 0);
        }
    }

    pub(crate) fn lose(&mut self, machine: usize, loss: &Loss<'_>) {
        let time = loss.start().unwrap_or(0);
        self.cut(Reach::Cpu(machine, loss.cpu()), time);
        self.cut(Reach::Machine(machine), time);
    }

    #[inline(always)]
    pub(crate) fn step(&mut self, key: P::Key, step: P::Step) {
        let slots = match P::reach(&key) {
            Reach::Anywhere => &mut self.anywhere,
            reach => self.placed.entry(reach).or_default(),
        };
        // Most keys are known, and a plain lookup is much faster than an entry.
        let slot = match slots.get_mut(&key) {
            Some(slot) => slot,
            None => {
                self.key_count += 1;
                add_slot(slots, key.clone(), self.noted.is_none())
            }
        };
        match &mut self.noted {
            Some(noted) if P::NESTS => {
                if let Some(step) = self.totals.step_within(&mut slot.open, step) {
                    noted.push(Noted::Step(key, step, false));
                }
            }
            Some(noted) if !slot.is_caught_up => {
                slot.is_caught_up = P::catch_up(&mut slot.open, &step);
                noted.push(Noted::Step(key, step, slot.is_caught_up));
            }
            Some(_) => self.totals.step(&key, &mut slot.open, step),
            None => {
                self.totals.step(&key, &mut slot.open, step);
                if slot.open.is_none() {
                    slots.remove(&key);
                    self.key_count -= 1;
                }
            }
        }
    }

    /// Goes on with the pairs of the next slice. Returns its totals, which are yet to be added.
    pub(crate) fn append(&mut self, later: Pairs<P>) -> P {
        for noted in later.noted.into_iter().flatten() {
            match noted {
                Noted::Step(key, step, is_taken_over) => {
                    self.step(key.clone(), step);
                    if is_taken_over && self.slots(P::reach(&key)).remove(&key).is_some() {
                        self.key_count -= 1;
                    }
                }
                Noted::Gap(reach, time) => self.cut(reach, time),
            }
        }
        for (key, slot) in later.placed.into_values().flatten().chain(later.anywhere) {
            if slot.is_caught_up && slot.open.is_some() {
                self.slots(P::reach(&key)).insert(key, slot);
                self.key_count += 1;
            } else if let Some(inner) = slot.open.filter(|_| P::NESTS) {
                let mut open = self
                    .slots(P::reach(&key))
                    .remove(&key)
                    .and_then(|slot| slot.open);
                self.key_count -= usize::from(open.is_some());
                self.totals.stack(&mut open, inner);
                if open.is_some() {
                    self.slots(P::reach(&key)).insert(
                        key,
                        Slot {
                            open,
                            is_caught_up: true,
                        },
                    );
                    self.key_count += 1;
                }
            }
        }
        later.totals
    }

    /// Takes the place of [`see_gaps`](Self::see_gaps) for keys whose events show where their task is: it
    /// gives up those that `may_have_moved` to an untraced CPU. It works only in a first slice.
    pub(crate) fn cut_tasks(&mut self, may_have_moved: impl Fn(&P::Key) -> bool) {
        let slots = self
            .anywhere
            .extract_if(|key, _| may_have_moved(key))
            .collect();
        self.give_up(slots, |_| 0);
    }

    /// The same for one key.
    pub(crate) fn cut_task(&mut self, key: &P::Key) {
        let slots = Vec::from_iter(self.anywhere.remove_entry(key));
        self.give_up(slots, |_| 0);
    }

    /// Gives up all that is open, each at the time that `end_of` has for its key.
    pub(crate) fn cut_all(&mut self, end_of: impl Fn(&P::Key) -> u64) {
        let placed = self.placed.drain().flat_map(|(_, slots)| slots);
        let slots = placed.chain(self.anywhere.drain()).collect();
        self.give_up(slots, end_of);
    }

    fn slots(&mut self, reach: Reach) -> &mut Slots<P> {
        match reach {
            Reach::Anywhere => &mut self.anywhere,
            reach => self.placed.entry(reach).or_default(),
        }
    }

    fn cut(&mut self, reach: Reach, time: u64) {
        if let Some(noted) = &mut self.noted {
            noted.push(Noted::Gap(reach, time));
        }
        if !self.slots(reach).is_empty() {
            let slots = Vec::from_iter(std::mem::take(self.slots(reach)));
            self.give_up(slots, |_| time);
        }
    }

    fn give_up(&mut self, mut slots: Vec<(P::Key, Slot<P::Open>)>, time: impl Fn(&P::Key) -> u64) {
        self.key_count -= slots.len();
        slots.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        for (key, slot) in slots {
            if let Some(open) = slot.open.filter(|_| slot.is_caught_up || P::NESTS) {
                self.totals.cut(&key, open, time(&key));
            }
        }
    }
}
