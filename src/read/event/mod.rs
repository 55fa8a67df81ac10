//! An event, and all that can be asked of it.

mod chain;
mod storage;

use std::borrow::Cow;
use std::fmt;

use crate::base::error::{Error, Result};
use crate::base::lent::Lent;
use crate::base::strings::{UNKNOWN_TASK, lossy};
use crate::format::description::{
    Array, CommonLayout, CpuMask, EventFlags, Field, FieldKind, Value,
};
use crate::format::kernel::{Callers, Frame, Kernel};
use crate::format::render;
use crate::format::{FieldKey, Format};
use crate::input::Buffer;
use crate::read::loss::Loss;
use crate::read::trace::Trace;
use crate::stream::batch::{Batch, EventView, Position, Record, Span, Stream};
pub use chain::CallChain;
use storage::{Extras, ExtrasBox, Storage};

/// One event of a trace.
///
/// Clone a [lent](crate::Events::next_ref) event to keep it. A kept event borrows its payload from
/// the file where that is mapped and uncompressed, and otherwise has a copy of just its own bytes.
pub struct Event<'t> {
    timestamp: u64,
    format_id: u32,
    pid: i32,
    /// Where the payload is in a batch, or in the event's own bytes.
    payload: Span,
    block: u32,
    origin: Origin<'t>,
    storage: Storage<'t>,
    extras: Option<ExtrasBox<'t>>,
    pub(crate) follows_gap: bool,
}

/// The stream that an event or a batch comes from.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'t> {
    pub(crate) trace: &'t Trace,
    pub(crate) stream: &'t Stream,
}

/// Where an event's task name, frames and line are.
enum Details<'e, 't> {
    None,
    InBatch(&'e Batch<'t>, usize),
    Own(&'e Extras<'t>),
}

impl<'t> Event<'t> {
    /// When it happened, corrected as trace-cmd corrects it. The unit is the
    /// [`Clock`](crate::Clock)'s.
    #[inline]
    pub fn timestamp(&self) -> u64 {
        self.timestamp
    }

    /// The time as the kernel stamped it.
    #[inline]
    pub fn raw_timestamp(&self) -> u64 {
        self.storage.raw_timestamp().unwrap_or(self.timestamp)
    }

    /// What [`cpu`](Self::cpu) gives if the recording has no CPUs. Exports have -1 for it.
    pub const UNKNOWN_CPU: u32 = crate::stream::batch::UNKNOWN_CPU;

    /// The CPU that it happened on. See [`Trace::has_cpus`].
    #[inline]
    pub fn cpu(&self) -> u32 {
        self.origin.stream.cpu
    }

    /// The buffer that it was recorded in.
    #[inline]
    pub fn buffer(&self) -> &'t Buffer {
        &self.trace().buffers()[self.origin.stream.buffer]
    }

    /// The file that it comes from.
    #[inline]
    pub fn trace(&self) -> &'t Trace {
        self.origin.trace
    }

    /// Its description. An event that the file does not describe gets one that is not
    /// [known](Format::is_known).
    #[inline]
    pub fn format(&self) -> &'t Format {
        match self.extras.as_ref().and_then(|extras| extras.format) {
            Some(made) => made,
            None => self.trace().recording().catalog.by_id(self.format_id),
        }
    }

    /// The id in its payload (`common_type`), or `u32::MAX` if the payload is too short for one.
    #[inline]
    pub fn format_id(&self) -> u32 {
        self.format_id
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
        self.pid
    }

    /// The process that the thread belongs to. A perf.data has it, and so does a text with TGIDs or
    /// with perf's `pid/tid`, and a tracefs with `saved_tgids`. A trace.dat does not.
    #[inline]
    pub fn process_id(&self) -> Option<i32> {
        let own = self.side_column(|own| own.process_id, |row| row.process_id);
        own.or_else(|| self.kernel().tables.processes.get(&self.pid).copied())
    }

    /// How many occurrences it stands for. That is 1 but for a sample in a perf.data, whose weight it is in `perf report`.
    pub fn period(&self) -> u64 {
        let period = self.side_column(|own| own.period, |row| row.period);
        period.map_or(1, u64::from)
    }

    /// Whether a [live](Trace::is_live) trace has given it after a later event, because it took longer to come than
    /// the delay allows for.
    pub fn is_late(&self) -> bool {
        self.side_column(|own| own.is_late, |row| row.is_late)
    }

    /// A value from beside the payload, wherever the event keeps that. It is the default if there is none.
    #[inline]
    fn side_column<T: Default>(
        &self,
        of_own: impl FnOnce(&Extras<'t>) -> T,
        of_row: impl FnOnce(&crate::stream::batch::Details) -> T,
    ) -> T {
        match self.details() {
            Details::Own(extras) => of_own(extras),
            Details::InBatch(batch, row) => {
                batch.rows.details.get(row).map(of_row).unwrap_or_default()
            }
            Details::None => T::default(),
        }
    }

    /// The name of that thread: from the file's table, else as
    /// [learnt](crate::Scan::learn_task_names), else `<...>`. The table has a task's last name; a
    /// text trace has the name on each line.
    pub fn task_name(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.task_name_bytes().unwrap_or(UNKNOWN_TASK))
    }

    /// [`task_name`](Self::task_name) as the kernel's bytes, or `None` if it is unknown.
    #[inline]
    pub fn task_name_bytes(&self) -> Option<&[u8]> {
        match self.own_task_name() {
            [] => self.kernel().task_name(self.pid),
            name => Some(name),
        }
    }

    /// The state of the CPU (`common_flags`).
    #[inline]
    pub fn flags(&self) -> EventFlags {
        EventFlags::from_bits_retain(self.common_layout().flags(self.payload()))
    }

    /// The depth of disabled preemption in the low four bits, and of disabled migration in the high
    /// four.
    #[inline]
    pub fn preempt_count(&self) -> u8 {
        self.common_layout().preempt_count(self.payload())
    }

    /// Its bytes, common fields first. The kernel rounds the length up, and the slack may hold
    /// anything.
    #[inline(always)]
    pub fn payload(&self) -> &[u8] {
        self.storage.payload(self.payload)
    }

    /// What leads back to it. A synthetic event has the position of the event that ended its pair.
    #[inline]
    pub fn position(&self) -> Position {
        let rank = match self.details() {
            Details::Own(extras) => extras.rank,
            Details::InBatch(batch, row) => batch
                .rows
                .details
                .get(row)
                .map_or(0, |details| details.rank),
            Details::None => 0,
        };
        Position {
            time: self.timestamp,
            rank,
            stream: self.stream().serial,
            block: self.block,
            offset: self.payload.offset,
        }
    }

    /// For an event of a text trace, the number of its line, from 1.
    pub fn line_number(&self) -> Option<u64> {
        self.line().map(|(number, _)| number.into())
    }
}

/// # Fields
impl<'t> Event<'t> {
    /// An integer field of any size. An unsigned 64-bit value above `i64::MAX` comes out negative, as with `as`.
    ///
    /// Like all accessors, it fails if the event has no such field, the field has another type, or the payload is
    /// too short.
    #[inline(always)]
    pub fn int(&self, field: impl FieldKey) -> Result<i64> {
        self.uint(field).map(|bits| bits as i64)
    }

    /// An integer or pointer field of any size. A negative value is sign-extended, as with `as`.
    #[inline(always)]
    pub fn uint(&self, field: impl FieldKey) -> Result<u64> {
        self.read(field, "an integer", Field::is_integer, Field::try_uint)
    }

    /// A string field, with U+FFFD in place of what is not UTF-8.
    #[inline]
    pub fn text(&self, field: impl FieldKey) -> Result<Cow<'_, str>> {
        self.text_bytes(field).map(String::from_utf8_lossy)
    }

    /// A string field as the kernel's bytes, without the NUL.
    #[inline]
    pub fn text_bytes(&self, field: impl FieldKey) -> Result<&[u8]> {
        self.read(field, "a string", Field::is_text, Field::try_text)
    }

    /// A fixed, flexible or dynamic array of integers.
    pub fn array(&self, field: impl FieldKey) -> Result<Array<'_>> {
        self.read(
            field,
            "an array",
            |field| field.kind() == FieldKind::Array,
            Field::array,
        )
    }

    /// A `cpumask_t`, or an array of longs that is used as a bitmap.
    pub fn cpu_mask(&self, field: impl FieldKey) -> Result<CpuMask<'_>> {
        let is_bitmap = |field: &Field| {
            matches!(field.kind(), FieldKind::CpuMask | FieldKind::Array)
                && field.element_size() == field.abi.long_size()
        };
        self.read(field, "a bitmap", is_bitmap, |field, payload| {
            Some(CpuMask::new(field.try_bytes(payload)?, field.abi))
        })
    }

    /// The bytes of any field, in the kernel's byte order.
    pub fn bytes(&self, field: impl FieldKey) -> Result<&[u8]> {
        self.read(field, "", |_| true, Field::try_bytes)
    }

    /// Any field, as the type that it has.
    #[inline]
    pub fn value(&self, field: impl FieldKey) -> Result<Value<'_>> {
        self.read(field, "", |_| true, Field::try_value)
    }

    /// The event's own fields with their values, in order.
    pub fn fields(&self) -> impl Iterator<Item = (&'t Field, Result<Value<'_>>)> {
        self.format()
            .fields()
            .iter()
            .map(|field| (field, self.value(field)))
    }

    /// The names that the print fmt gives to a field's value: the flags that are set, or its symbol.
    /// There are none if the field has no [`NameTable`](crate::NameTable).
    pub fn names(&self, field: impl FieldKey) -> Result<Vec<&'t str>> {
        let field = field.resolve(self.format())?;
        let value = self.uint(field)?;
        let table = self.format().renderer().name_table(field);
        Ok(table.map(|table| table.names(value)).unwrap_or_default())
    }

    /// What a number stands for: its entry in the print fmt's table as the kernel prints it (`D`,
    /// `RCU`, `GFP_KERNEL|__GFP_ZERO`), the function at an address, or the string that a pointer points
    /// at. `None` if the field [has no names](Format::has_names), or this value has none.
    pub fn name_of(&self, field: impl FieldKey) -> Result<Option<String>> {
        let mut name = Vec::new();
        Ok(self.write_name(field, &mut name)?.then(|| lossy(&name)))
    }

    /// Appends that name as the kernel's bytes, and returns whether there is one.
    pub fn write_name(&self, field: impl FieldKey, out: &mut Vec<u8>) -> Result<bool> {
        let field = field.resolve(self.format())?;
        // A sample that has frames, and none in the kernel, may be a guest's, whose addresses look like the host's.
        let callers = self.callers();
        if field.name() == "ip"
            && callers.kernel.is_empty()
            && !callers.user.is_empty()
            && self.format().find_field("period").is_some()
        {
            return Ok(false);
        }
        let naming = self.format().renderer().naming(field);
        Ok(naming.is_some_and(|naming| {
            naming
                .write(field, self.payload(), self.kernel(), out)
                .is_some()
        }))
    }

    #[inline(always)]
    fn read<'e, T>(
        &'e self,
        key: impl FieldKey,
        wanted: &str,
        has_type: impl Fn(&Field) -> bool,
        read: impl Fn(&Field, &'e [u8]) -> Option<T>,
    ) -> Result<T> {
        let field = key.resolve(self.format())?;
        if !has_type(field) {
            return Err(field.wrong_type(wanted));
        }
        read(field, self.payload()).ok_or_else(|| self.locate(field.missing(self.payload())))
    }
}

/// # Gaps
impl<'t> Event<'t> {
    /// Whether events may be missing between the previous event of the scan and this one: one of the
    /// scan's CPUs was not traced for some of that time. It is true for every event within a gap, and
    /// for the first one after it. Forget what you were pairing whenever it is.
    #[inline]
    pub fn follows_gap(&self) -> bool {
        self.follows_gap
    }

    /// The gaps that have begun since the previous event of the scan, on any of its CPUs. Each comes
    /// again in [`losses`](Self::losses).
    #[inline]
    pub fn losses_begun(&self) -> &[Loss<'t>] {
        self.extras
            .as_ref()
            .map_or(&[], |extras| &extras.losses_begun)
    }

    /// The gaps that the scan has [passed](Loss::timestamp) since its previous event, on any of its
    /// CPUs.
    ///
    /// Selection never hides a gap: it comes with the next event that is selected, or else in
    /// [`Events::trailing_losses`](crate::Events::trailing_losses).
    #[inline]
    pub fn losses(&self) -> &[Loss<'t>] {
        self.extras.as_ref().map_or(&[], |extras| &extras.losses)
    }
}

/// # Call chains
impl<'t> Event<'t> {
    /// The frames of its call chain, innermost first. A stack record gives its own, a synthetic event
    /// those of its first stack, and any other event those that [`Scan::call_chains`](crate::Scan::call_chains) has attached to it.
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = Frame<'_>> {
        self.kernel().frames(self.callers())
    }

    /// The frames in a field that [is a stack](Format::is_stack), innermost first. Any other has none.
    pub fn frames_in(&self, field: &Field) -> impl DoubleEndedIterator<Item = Frame<'_>> + use<'_> {
        let description = &self.format().description;
        let field = Some(field).filter(|field| description.is_stack(field));
        let callers =
            field.and_then(|field| Callers::of_field(field, self.payload(), description.abi));
        self.kernel().frames(callers.unwrap_or_default())
    }

    /// Its frames as a value that outlives the event, or `None` if there are none.
    #[inline]
    pub fn call_chain(&self) -> Option<CallChain<'t>> {
        self.has_frames()
            .then(|| CallChain::new(self.kernel(), self.callers()))
    }

    /// Whether it has any [frames](Self::frames). This looks up no symbol.
    #[inline(always)]
    pub fn has_frames(&self) -> bool {
        let has_details = match self.details() {
            Details::InBatch(batch, row) => batch.has_details(row),
            Details::Own(_) => true,
            Details::None => false,
        };
        (has_details || self.format().description.has_own_frames()) && !self.callers().is_empty()
    }

    /// Whether this is a stack record that the event before it has as its call chain too. See
    /// [`Scan::call_chains_and_records`](crate::Scan::call_chains_and_records).
    #[inline]
    pub fn is_attached_stack(&self) -> bool {
        match self.details() {
            Details::Own(extras) => extras.is_attached,
            Details::InBatch(batch, row) => batch.is_attached(row),
            Details::None => false,
        }
    }

    #[inline]
    pub(crate) fn callers(&self) -> Callers<'_> {
        let given = self.given_callers();
        let description = &self.format().description;
        if !given.is_empty() || !description.has_own_frames() {
            return given;
        }
        Callers::of_record(description, self.payload()).unwrap_or_default()
    }
}

/// # Messages
impl Event<'_> {
    /// The message that the kernel would have printed, to display or to turn into a `String`.
    ///
    /// ```
    /// # let trace = tracedat::Trace::open("testdata/sched.dat")?;
    /// let event = trace.scan().formats([trace.format("softirq_raise")?]).events().next().unwrap()?;
    /// assert_eq!(event.message().to_string(), "vec=9 [action=RCU]");
    /// # Ok::<(), tracedat::Error>(())
    /// ```
    pub fn message(&self) -> Message<'_> {
        Message(self)
    }

    /// Appends that message, without a final newline. Once the format has been compiled and `out`
    /// has room, this allocates nothing.
    #[inline]
    pub fn write_message(&self, out: &mut Vec<u8>) {
        let format = self.format();
        if let Some((_, message)) = self.line() {
            render::write_given(
                &format.description,
                message,
                self.given_callers(),
                self.kernel(),
                out,
            );
        } else if format.is_known() {
            format
                .renderer()
                .write(&format.description, self.payload(), self.kernel(), out);
        } else {
            self.write_fields(out);
        }
    }

    /// Appends the event's own fields as `name=value`, or the bytes of an event that has no known
    /// format.
    pub fn write_fields(&self, out: &mut Vec<u8>) {
        let format = self.format();
        if format.is_known() {
            render::write_fields(&format.description, self.payload(), out);
        } else {
            render::write_unknown(self.format_id, self.payload(), out);
        }
    }
}

// How scans make events.
impl<'t> Event<'t> {
    /// A row of a batch, without a copy.
    ///
    /// # Safety
    ///
    /// The event must not be used after the batch has been changed, moved or dropped. Its clones may.
    #[inline(always)]
    pub(crate) unsafe fn lent(
        origin: Origin<'t>,
        batch: &Batch<'t>,
        row: usize,
        record: &Record,
    ) -> Event<'t> {
        // SAFETY: the caller has made the same promise.
        let batch = unsafe { Lent::new(batch) };
        Event {
            timestamp: record.time,
            format_id: record.format_id,
            pid: record.pid,
            payload: record.payload(),
            block: batch.block,
            origin,
            storage: Storage::lent(batch, row),
            extras: None,
            follows_gap: false,
        }
    }

    /// A row of a batch that is independent of it.
    #[inline(always)]
    pub(crate) fn kept(origin: Origin<'t>, batch: &Batch<'t>, row: usize) -> Event<'t> {
        let record = &batch.rows.records[row];
        let extras = if batch.has_details(row) {
            Some(ExtrasBox::of_row(batch, row))
        } else {
            None
        };
        Event {
            timestamp: record.time,
            format_id: record.format_id,
            pid: record.pid,
            payload: record.payload(),
            block: batch.block,
            origin,
            storage: Storage::kept(batch, row, record.payload()),
            extras,
            follows_gap: false,
        }
    }

    /// Becomes an event of `format` that has the time, CPU, task and call chain of `source`.
    pub(crate) fn derive_from(&mut self, source: &Event<'t>, format: &'t Format, payload: &[u8]) {
        self.timestamp = source.timestamp;
        self.format_id = format.id();
        self.pid = source.pid;
        self.payload = Span {
            offset: source.payload.offset,
            length: payload.len() as u32,
        };
        self.block = source.block;
        self.origin = source.origin;
        self.follows_gap = false;
        self.storage
            .keep_copy(source.storage.raw_timestamp(), payload);
        let extras = self.extras.get_or_insert_default().make_mut();
        extras.clear();
        extras.format = Some(format);
        extras.process_id = source.process_id();
        extras.is_late = source.is_late();
        extras.rank = source.position().rank;
        extras.task_name.extend_from_slice(source.own_task_name());
        extras.frames.add(source.callers());
    }

    /// Swaps its lists of gaps with these.
    pub(crate) fn swap_losses(
        &mut self,
        losses: &mut Vec<Loss<'t>>,
        losses_begun: &mut Vec<Loss<'t>>,
    ) {
        if let Details::InBatch(batch, row) = self.details() {
            self.extras = Some(ExtrasBox::of_row(batch, row));
        }
        let extras = self.extras.get_or_insert_default().make_mut();
        std::mem::swap(&mut extras.losses, losses);
        std::mem::swap(&mut extras.losses_begun, losses_begun);
    }

    #[inline(always)]
    fn details(&self) -> Details<'_, 't> {
        match (&self.extras, self.storage.row()) {
            (Some(extras), _) => Details::Own(extras),
            (None, Some((batch, row))) => Details::InBatch(batch, row),
            (None, None) => Details::None,
        }
    }

    /// The frames that a scan or the input gave it.
    #[inline]
    pub(crate) fn given_callers(&self) -> Callers<'_> {
        match self.details() {
            Details::Own(extras) => extras.frames.callers(),
            Details::InBatch(batch, row) => batch.given_callers(row),
            Details::None => Callers::default(),
        }
    }

    /// For an event from a line of text, the line's number and its message.
    #[inline]
    fn line(&self) -> Option<(u32, &[u8])> {
        let (number, message) = match self.details() {
            Details::Own(extras) => (extras.line_number, &extras.message[..]),
            Details::InBatch(batch, row) => {
                let details = batch.rows.details.get(row)?;
                (details.line_number, batch.slice(details.message))
            }
            Details::None => return None,
        };
        (number > 0).then_some((number, message))
    }

    #[inline]
    pub(crate) fn view(&self) -> EventView<'_> {
        EventView {
            format: self.format(),
            payload: self.payload(),
            time: self.timestamp,
            cpu: self.cpu(),
            pid: self.pid,
            own_task_name: self.own_task_name(),
            kernel: self.kernel(),
        }
    }

    #[inline]
    pub(crate) fn stream(&self) -> &'t Stream {
        self.origin.stream
    }

    #[inline]
    pub(crate) fn kernel(&self) -> &'t Kernel {
        &self.origin.stream.kernel
    }

    /// Empty unless its task has a name at this event that is not from the file's table.
    #[inline]
    pub(crate) fn own_task_name(&self) -> &[u8] {
        match self.details() {
            Details::Own(extras) => &extras.task_name,
            Details::InBatch(batch, row) => batch.task_name(row),
            Details::None => &[],
        }
    }

    #[inline]
    fn common_layout(&self) -> CommonLayout {
        self.trace().recording().catalog.common
    }

    #[cold]
    pub(crate) fn locate(&self, error: Error) -> Error {
        let time = self.buffer().clock().format_time(self.timestamp);
        self.trace().locate(
            error.context(format_args!("the event at {time}")),
            self.stream(),
        )
    }
}

impl<'t> Clone for Event<'t> {
    #[inline(always)]
    fn clone(&self) -> Event<'t> {
        let storage = self.storage.clone();
        let extras = match self.details() {
            Details::InBatch(batch, row) if batch.has_details(row) => {
                Some(ExtrasBox::of_row(batch, row))
            }
            _ => self.extras.clone(),
        };
        Event {
            storage,
            extras,
            ..*self
        }
    }

    /// Reuses this event's buffers.
    #[inline]
    fn clone_from(&mut self, source: &Event<'t>) {
        self.timestamp = source.timestamp;
        self.format_id = source.format_id;
        self.pid = source.pid;
        self.payload = source.payload;
        self.block = source.block;
        self.origin = source.origin;
        self.follows_gap = source.follows_gap;
        self.storage.clone_from(&source.storage);
        match source.details() {
            Details::InBatch(batch, row) if batch.has_details(row) => self
                .extras
                .get_or_insert_default()
                .make_mut()
                .copy_row(batch, row),
            _ => self.extras.clone_from(&source.extras),
        }
    }
}

/// The task, CPU, time, name and message on one line.
impl fmt::Display for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = self.buffer().clock().format_time(self.timestamp());
        write!(f, "{}-{} ", self.task_name(), self.pid())?;
        match self.cpu() {
            Event::UNKNOWN_CPU => write!(f, "[???] {time}: ")?,
            cpu => write!(f, "[{cpu:03}] {time}: ")?,
        }
        write!(f, "{}: {}", self.name(), self.message())
    }
}

impl fmt::Debug for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct(self.name());
        debug.field("timestamp", &self.timestamp);
        debug.field("cpu", &self.cpu());
        debug.field("common_pid", &self.pid);
        for field in self.format().fields() {
            let text = field
                .try_value(self.payload())
                .map(|value| value.to_string());
            debug.field(field.name(), &text.unwrap_or_default());
        }
        debug.finish()
    }
}

/// An event's message, for `{}`. What is not UTF-8 shows as U+FFFD.
#[derive(Clone, Copy, Debug)]
pub struct Message<'e>(&'e Event<'e>);

impl fmt::Display for Message<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = Vec::new();
        self.0.write_message(&mut bytes);
        f.pad(&String::from_utf8_lossy(&bytes))
    }
}
