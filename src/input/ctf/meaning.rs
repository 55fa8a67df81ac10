//! The fields that tell whose event it is, and what the event means for those around it.

use super::compile::{Leaf, LeafValue};
use super::formats::{ABI, EventName};
use super::kernel_events::PRIORITIES;
use super::plan::Target;
use crate::base::strings::until_nul;
use crate::format::description::EventFlags;
use crate::stream::batch::{Details, Record, Span};

/// The priorities of ordinary tasks start here, and LTTng counts from there.
const FIRST_ORDINARY_PRIORITY: i32 = 100;
const ORDINARY_PRIORITIES: i32 = 40;

#[derive(Default)]
pub(super) struct Meaning {
    thread: Option<Place>,
    process: Option<Place>,
    name: Option<Place>,
    kernel_stack: Option<Place>,
    user_stack: Option<Place>,
    /// The offsets of 32-bit fields.
    priorities: Vec<usize>,
    pub(super) effect: Option<Effect>,
    /// Whether it has none of these, as most events do.
    pub(super) is_empty: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Effect {
    Switches {
        previous: TaskPlaces,
        next: TaskPlaces,
    },
    Enters(EventFlags),
    Leaves(EventFlags),
}

#[derive(Clone, Copy)]
pub(super) struct TaskPlaces {
    pub(super) pid: Place,
    pub(super) name: Place,
}

/// Where a field is in each payload of a class.
#[derive(Clone, Copy)]
pub(super) struct Place(Target);

impl Place {
    /// `start` is that of the payload in `payloads`.
    #[inline]
    fn span(self, payloads: &[u8], start: u32) -> Span {
        match self.0 {
            Target::Fixed { offset, size } => Span {
                offset: start + offset as u32,
                length: size as u32,
            },
            Target::Column { offset, .. } => {
                let descriptor = ABI.read(payloads, start as usize + offset, 8).unwrap_or(0);
                Span {
                    offset: start + descriptor as u32,
                    length: (descriptor >> 32) as u32,
                }
            }
            _ => Span::default(),
        }
    }

    #[inline]
    pub(super) fn pid(self, payloads: &[u8], start: u32) -> i32 {
        let span = self.span(payloads, start);
        ABI.read(payloads, span.offset as usize, span.length as usize)
            .map_or(-1, |pid| pid as i32)
    }

    #[inline]
    pub(super) fn text(self, payloads: &[u8], start: u32) -> Span {
        let span = self.span(payloads, start);
        Span {
            length: until_nul(&payloads[span.range()]).len() as u32,
            ..span
        }
    }

    /// A stack that was too deep ends in a word of all ones, which may have been widened from 32 bits.
    fn frames(self, payloads: &[u8], start: u32) -> Span {
        let mut span = self.span(payloads, start);
        let ends_with = |word: u64| payloads[span.range()].ends_with(&word.to_le_bytes());
        if ends_with(u64::MAX) || ends_with(u32::MAX.into()) {
            span.length -= 8;
        }
        span
    }
}

impl Meaning {
    /// `kernel_name` is `None` unless it is from LTTng's kernel tracer.
    pub(super) fn of(kernel_name: Option<&EventName>, leaves: &[Leaf]) -> Meaning {
        let meaning = Meaning::find(kernel_name, leaves);
        let places = [
            meaning.thread,
            meaning.process,
            meaning.name,
            meaning.kernel_stack,
            meaning.user_stack,
        ];
        let is_empty = places.iter().all(Option::is_none)
            && meaning.priorities.is_empty()
            && meaning.effect.is_none();
        Meaning {
            is_empty,
            ..meaning
        }
    }

    fn find(kernel_name: Option<&EventName>, leaves: &[Leaf]) -> Meaning {
        let find = |name: &str, fits: fn(&Leaf) -> bool| {
            leaves
                .iter()
                .find(|leaf| leaf.name == name && fits(leaf))
                .map(|leaf| Place(leaf.target))
        };
        let integer = |name: &str| {
            find(name, |leaf| {
                is_integer(leaf) && matches!(leaf.target, Target::Fixed { .. })
            })
        };
        let text = |name: &str| {
            find(name, |leaf| {
                matches!(leaf.value, LeafValue::Text) && !leaf.is_list
            })
        };
        let stack = |name: &str| find(name, |leaf| is_integer(leaf) && leaf.is_list);
        let mut meaning = Meaning {
            thread: integer("context.tid")
                .or(integer("context.vtid"))
                .or(integer("perf_tid")),
            process: integer("context.pid")
                .or(integer("context.vpid"))
                .or(integer("perf_pid")),
            name: text("context.procname"),
            kernel_stack: stack("context.callstack_kernel"),
            user_stack: stack("context.callstack_user"),
            ..Meaning::default()
        };
        let Some(EventName { system, name, .. }) = kernel_name else {
            return meaning;
        };
        for priority in PRIORITIES.into_iter().filter(|_| system == "sched") {
            if let Some(Place(Target::Fixed { offset, size: 4 })) = integer(priority) {
                meaning.priorities.push(offset);
            }
        }
        let task = |pid, name| {
            Some(TaskPlaces {
                pid: integer(pid)?,
                name: text(name)?,
            })
        };
        let context = if name.starts_with("softirq_") {
            EventFlags::SOFTIRQ
        } else {
            EventFlags::HARDIRQ
        };
        meaning.effect = match &system[..] {
            "sched" if name == "sched_switch" => task("prev_pid", "prev_comm")
                .zip(task("next_pid", "next_comm"))
                .map(|(previous, next)| Effect::Switches { previous, next }),
            "irq" | "irq_vectors" if name.ends_with("_entry") => Some(Effect::Enters(context)),
            "irq" | "irq_vectors" if name.ends_with("_exit") => Some(Effect::Leaves(context)),
            _ => None,
        };
        meaning
    }

    pub(super) fn has_thread(&self) -> bool {
        self.thread.is_some()
    }

    pub(super) fn has_process(&self) -> bool {
        self.process.is_some()
    }

    /// Gives `record` its thread, mends its priorities, and puts what else the contexts tell in `details`.
    #[inline]
    pub(super) fn apply(&self, record: &mut Record, details: &mut Details, payloads: &mut [u8]) {
        let start = record.offset;
        for offset in &self.priorities {
            let place = &mut payloads[start as usize + offset..][..4];
            let priority = ABI.read(place, 0, 4).unwrap_or(0) as i32;
            // Early versions of LTTng left those of some events as the kernel has them.
            if priority < ORDINARY_PRIORITIES {
                place.copy_from_slice(&(priority + FIRST_ORDINARY_PRIORITY).to_le_bytes());
            }
        }
        record.pid = self.thread.map_or(-1, |place| place.pid(payloads, start));
        let process_id = self.process.map(|place| place.pid(payloads, start));
        let frames = |stack: Option<Place>| {
            stack.map_or(Span::default(), |place| place.frames(payloads, start))
        };
        *details = Details {
            // The idle tasks have the name that they have in every other trace.
            task_name: self
                .name
                .filter(|_| record.pid != 0)
                .map_or(Span::default(), |place| place.text(payloads, start)),
            process_id,
            process: process_id.unwrap_or(0),
            kernel_frames: frames(self.kernel_stack),
            user_frames: frames(self.user_stack),
            ..Details::default()
        };
    }
}

fn is_integer(leaf: &Leaf) -> bool {
    matches!(&leaf.value, LeafValue::Number(number) if !number.is_float)
}
