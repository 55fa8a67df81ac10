use std::borrow::Cow;
use std::fmt;

use super::stack::StoredFrames;
use super::trace::Trace;
use crate::file::{Buffer, Stream};
use crate::format::{CommonLayout, Field, Format};

/// One event of a trace.
///
/// Its payload borrows the file where that is mapped and uncompressed, and is otherwise a copy of just its own bytes.
/// Clone a [lent](crate::Events::next_ref) event to keep it.
#[derive(Clone)]
pub struct Event<'t> {
    pub(crate) timestamp: u64,
    pub(crate) raw_timestamp: u64,
    pub(crate) payload: Cow<'t, [u8]>,
    pub(crate) trace: &'t Trace,
    pub(crate) stream: &'t Stream,
    pub(crate) extras: Option<Box<Extras<'t>>>,
}

/// What few events have, kept apart so that the others stay small.
#[derive(Clone, Default)]
pub(crate) struct Extras<'t> {
    pub(crate) losses: Vec<Loss<'t>>,
    pub(crate) frames: StoredFrames,
    /// Empty unless the file's table lacks the task and the scan has learnt its name.
    pub(crate) task_name: Vec<u8>,
    /// For an event that the library made, whose format the trace does not list.
    pub(crate) format: Option<&'t Format>,
    pub(crate) is_attached_record: bool,
}

impl Extras<'_> {
    pub(crate) fn clear(&mut self) {
        self.losses.clear();
        self.frames.clear();
        self.task_name.clear();
        self.format = None;
        self.is_attached_record = false;
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.losses.is_empty()
            && self.task_name.is_empty()
            && self.frames.is_empty()
            && !self.is_attached_record
    }
}

bitflags::bitflags! {
    /// The state of the CPU when an event was written.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct EventFlags: u8 {
        /// Interrupts were off.
        const IRQS_OFF = 0x01;
        /// A lazy reschedule was pending. Before Linux 6.13 this meant that the interrupt state is not recorded.
        const NEED_RESCHED_LAZY = 0x02;
        /// The task was marked for a reschedule.
        const NEED_RESCHED = 0x04;
        /// In a hard interrupt handler.
        const HARDIRQ = 0x08;
        /// In a softirq.
        const SOFTIRQ = 0x10;
        /// The preempt count asked for a reschedule.
        const PREEMPT_RESCHED = 0x20;
        /// In a non-maskable interrupt.
        const NMI = 0x40;
        /// Bottom halves were off.
        const BH_OFF = 0x80;
    }
}

impl EventFlags {
    /// The three columns of the kernel's text. Each has a letter for every set of its flags, the first of which is
    /// the lowest bit of the letter's position.
    pub(crate) const KERNEL_COLUMNS: [([EventFlags; 3], &[u8; 8]); 3] = [
        ([Self::IRQS_OFF, Self::BH_OFF, Self::empty()], b".dbD.dbD"),
        (
            [
                Self::NEED_RESCHED,
                Self::PREEMPT_RESCHED,
                Self::NEED_RESCHED_LAZY,
            ],
            b".npNlbLB",
        ),
        ([Self::HARDIRQ, Self::SOFTIRQ, Self::NMI], b".hsHzZzZ"),
    ];
}

impl<'t> Event<'t> {
    /// When it happened, corrected as trace-cmd corrects it. The unit is the [`Clock`](crate::Clock)'s.
    #[inline]
    pub fn timestamp(&self) -> u64 {
        self.timestamp
    }

    /// The time as the kernel stamped it.
    #[inline]
    pub fn raw_timestamp(&self) -> u64 {
        self.raw_timestamp
    }

    /// The CPU that it happened on.
    #[inline]
    pub fn cpu(&self) -> u32 {
        self.stream.cpu
    }

    /// The buffer that it was recorded in.
    #[inline]
    pub fn buffer(&self) -> &'t Buffer {
        &self.trace.buffers()[self.stream.buffer]
    }

    /// The file that it comes from.
    #[inline]
    pub fn trace(&self) -> &'t Trace {
        self.trace
    }

    /// Its description. An event that the file does not describe gets one that is not [known](Format::is_known).
    #[inline]
    pub fn format(&self) -> &'t Format {
        let made = self.extras.as_ref().and_then(|extras| extras.format);
        made.unwrap_or_else(|| self.trace.file.catalog.by_id(self.format_id()))
    }

    /// The id in its payload (`common_type`), or `u32::MAX` if the payload is too short for one.
    #[inline]
    pub fn format_id(&self) -> u32 {
        self.common().type_id(&self.payload)
    }

    /// The name of its format, such as `sched_switch`.
    #[inline]
    pub fn name(&self) -> &'t str {
        self.format().name()
    }

    /// The system of its format, such as `sched`.
    #[inline]
    pub fn system(&self) -> &'t str {
        self.format().system()
    }

    /// The thread that was running (`common_pid`), or -1 if the payload is too short to tell.
    #[inline]
    pub fn pid(&self) -> i32 {
        self.common().pid(&self.payload)
    }

    /// The name of that thread: from the file's table, else as [learnt](crate::Scan::learn_task_names), else `<...>`.
    /// The table has a task's last name; a text trace has the name on each line.
    pub fn task_name(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.task_name_bytes().unwrap_or(Event::UNKNOWN_TASK))
    }

    /// [`task_name`](Self::task_name) as the kernel's bytes, or `None` if it is unknown.
    #[inline]
    pub fn task_name_bytes(&self) -> Option<&[u8]> {
        let own = self
            .written(Field::PRINTED_TASK)
            .or(self.extras.as_ref().map(|extras| &extras.task_name[..]));
        own.filter(|name| !name.is_empty())
            .or_else(|| self.trace.task_name_bytes(self.pid()))
    }

    pub(crate) const UNKNOWN_TASK: &'static [u8] = b"<...>";

    /// The state of the CPU (`common_flags`).
    #[inline]
    pub fn flags(&self) -> EventFlags {
        EventFlags::from_bits_retain(self.common().flags(&self.payload))
    }

    /// The depth of disabled preemption in the low four bits, and of disabled migration in the high four.
    #[inline]
    pub fn preempt_count(&self) -> u8 {
        self.common().preempt_count(&self.payload)
    }

    /// Its bytes, common fields first. The kernel rounds the length up, and the slack may hold anything.
    #[inline]
    pub fn payload(&self) -> &[u8] {
        &self.payload
    }

    /// The gaps that the scan has passed since it yielded the previous event, on any of its CPUs.
    ///
    /// Selection never hides a gap: it comes with the next event that is selected, or else in
    /// [`Events::trailing_losses`](crate::Events::trailing_losses).
    #[inline]
    pub fn losses(&self) -> &[Loss<'t>] {
        self.extras.as_ref().map_or(&[], |extras| &extras.losses)
    }

    /// For an event of a text trace, the number of its line, from 1.
    pub fn line_number(&self) -> Option<u64> {
        self.written_message().and_then(|_| {
            self.trace
                .abi()
                .read(&self.payload, Field::PRINTED_MESSAGE + 4, 4)
        })
    }

    pub(crate) fn written_message(&self) -> Option<&[u8]> {
        self.written(Field::PRINTED_MESSAGE)
    }

    /// What the descriptor at `offset` of a text trace's record points at.
    #[inline]
    pub(crate) fn written(&self, offset: usize) -> Option<&[u8]> {
        if !self.trace.is_text()
            || self
                .extras
                .as_ref()
                .is_some_and(|extras| extras.format.is_some())
        {
            return None;
        }
        crate::format::located(
            &self.payload,
            self.trace.abi().read(&self.payload, offset, 4)?,
            0,
        )
    }

    /// Whether it has no more than the file's table and its payload's fields give it.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.extras.is_none() && !self.trace.is_text()
    }

    /// Whether this is a stack record that the event before it has as its call chain too.
    #[cfg(feature = "export")]
    pub(crate) fn is_attached_record(&self) -> bool {
        self.extras
            .as_ref()
            .is_some_and(|extras| extras.is_attached_record)
    }

    /// Like `clone_from`, but keeps a buffer of the right size for the payload.
    #[inline]
    pub(crate) fn overwrite_with(&mut self, other: &Event<'t>) {
        match (&mut self.payload, &other.payload) {
            (Cow::Owned(buffer), Cow::Owned(bytes)) if buffer.capacity() <= 256 => {
                bytes.clone_into(buffer)
            }
            (payload, other) => *payload = other.clone(),
        }
        self.extras.clone_from(&other.extras);
        (self.timestamp, self.raw_timestamp) = (other.timestamp, other.raw_timestamp);
        (self.trace, self.stream) = (other.trace, other.stream);
    }

    #[inline(always)]
    fn common(&self) -> &CommonLayout {
        &self.trace.file.catalog.common
    }
}

impl fmt::Debug for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct(self.name());
        debug
            .field("timestamp", &self.timestamp)
            .field("cpu", &self.cpu())
            .field("common_pid", &self.pid());
        for field in self.format().fields() {
            debug.field(
                field.name(),
                &field
                    .try_value(&self.payload)
                    .map(|value| value.to_string())
                    .unwrap_or_default(),
            );
        }
        debug.finish()
    }
}

/// A gap in one CPU's events.
#[derive(Clone, Copy)]
pub struct Loss<'t> {
    pub(crate) trace: &'t Trace,
    pub(crate) stream: &'t Stream,
    pub(crate) timestamp: u64,
    pub(crate) start: Option<u64>,
    pub(crate) end: Option<u64>,
    pub(crate) count: Option<u64>,
    pub(crate) is_damage: bool,
}

impl<'t> Loss<'t> {
    /// The CPU whose events are missing.
    pub fn cpu(&self) -> u32 {
        self.stream.cpu
    }

    /// The buffer that they were meant for.
    pub fn buffer(&self) -> &'t Buffer {
        &self.trace.buffers()[self.stream.buffer]
    }

    /// The file that lacks them.
    pub fn trace(&self) -> &'t Trace {
        self.trace
    }

    /// The time of the CPU's last event before the gap, if the scan has read one.
    pub fn start(&self) -> Option<u64> {
        self.start
    }

    /// The time of the CPU's first event after the gap. It is `None` if there is none, and for damage, where that is
    /// not yet known.
    pub fn end(&self) -> Option<u64> {
        self.end
    }

    /// Its place in the scan's order: its end, or else its start.
    pub fn timestamp(&self) -> u64 {
        self.timestamp
    }

    /// How many events are missing, if the kernel could note it.
    pub fn count(&self) -> Option<u64> {
        self.count
    }

    /// False if the kernel dropped the events. True if the file is damaged there, which the scan has also yielded
    /// as an error.
    pub fn is_damage(&self) -> bool {
        self.is_damage
    }
}

impl fmt::Debug for Loss<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Loss");
        debug
            .field("cpu", &self.cpu())
            .field("timestamp", &self.timestamp)
            .field("count", &self.count);
        debug.field("is_damage", &self.is_damage).finish()
    }
}
