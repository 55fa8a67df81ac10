//! Scans and events that own a share of their trace, and so have no lifetime.
//!
//! Each holds a value that borrows from an `Arc` beside it. Its lifetime is written as `'static`,
//! which is not true, so the value is handed out only with the lifetime of a borrow of its holder.

use std::borrow::Cow;
use std::fmt;
use std::mem::MaybeUninit;
use std::sync::Arc;

use crate::base::error::Result;
use crate::format::description::{Array, CpuMask, EventFlags, Field, Value};
use crate::format::kernel::Frame;
use crate::format::{FieldKey, Format};
use crate::input::Buffer;
use crate::read::event::{CallChain, Event, Message};
use crate::read::loss::Loss;
use crate::read::scan::{Events, Scan};
use crate::read::trace::Trace;
use crate::stream::batch::Position;

type Owner = Arc<dyn Send + Sync>;

/// A value, with the owner of what it borrows.
///
/// The compiler takes a reference within a function's argument to be valid until the function returns.
/// That would be false in `drop(event)` if it frees the trace. It takes nothing for granted within a
/// `MaybeUninit`, which is how the crate `yoke` holds its value too.
struct Held<T> {
    /// Always initialized.
    value: MaybeUninit<T>,
    owner: Owner,
}

impl<T> Held<T> {
    #[inline]
    fn new(value: T, owner: Owner) -> Held<T> {
        let value = MaybeUninit::new(value);
        Held { value, owner }
    }

    /// Holds another value that borrows from the same owner.
    #[inline]
    fn with<U>(&self, value: U) -> Held<U> {
        Held::new(value, self.owner.clone())
    }

    #[inline]
    fn get(&self) -> &T {
        // SAFETY: the value is initialized until it is dropped.
        unsafe { self.value.assume_init_ref() }
    }

    #[inline]
    fn get_mut(&mut self) -> &mut T {
        // SAFETY: the value is initialized until it is dropped.
        unsafe { self.value.assume_init_mut() }
    }
}

impl<T: Clone> Clone for Held<T> {
    fn clone(&self) -> Held<T> {
        self.with(self.get().clone())
    }
}

impl<T> Drop for Held<T> {
    fn drop(&mut self) {
        // SAFETY: the value is initialized, and is not used again. Its owner is dropped after this.
        unsafe { self.value.assume_init_drop() }
    }
}

/// A [`Scan`] that owns a share of what it reads, to keep in a struct or send to a task.
///
/// ```
/// use std::sync::Arc;
/// use tracedat::{OwnedScan, Trace};
///
/// let trace = Arc::new(Trace::open("testdata/sched.dat")?);
/// let switches = OwnedScan::new(trace, |trace| trace.scan().select("sched_switch"))?;
/// let event = switches.events().next().unwrap()?;
/// drop(switches);
/// std::thread::spawn(move || println!("{:?}", event.text("next_comm")));
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone)]
pub struct OwnedScan(Held<Scan<'static>>);

/// The events of an [`OwnedScan`].
pub struct OwnedEvents(Held<Events<'static>>);

/// An [`Event`] that owns a share of its trace.
#[derive(Clone)]
pub struct OwnedEvent(Held<Event<'static>>);

impl OwnedScan {
    /// The scan that `make` makes of `owner`, which is a [`Trace`] or anything that holds traces.
    pub fn new<T: Send + Sync + 'static>(
        owner: Arc<T>,
        make: impl for<'t> FnOnce(&'t T) -> Result<Scan<'t>>,
    ) -> Result<OwnedScan> {
        // SAFETY: the target of an `Arc` stays in place while the clone beside the scan lives.
        // `make` must work for any lifetime, so it can keep the reference only in its result.
        let target = unsafe { &*Arc::as_ptr(&owner) };
        Ok(OwnedScan(Held::new(make(target)?, owner)))
    }

    /// The same scan after `change`, such as `|scan| Ok(scan.position_range(..here).reversed())`.
    pub fn with(
        &self,
        change: impl for<'t> FnOnce(Scan<'t>) -> Result<Scan<'t>>,
    ) -> Result<OwnedScan> {
        Ok(OwnedScan(self.0.with(change(self.0.get().clone())?)))
    }

    /// The scan itself, for all that takes one.
    pub fn scan(&self) -> &Scan<'_> {
        self.0.get()
    }

    /// Runs the scan.
    pub fn events(&self) -> OwnedEvents {
        OwnedEvents(self.0.with(self.0.get().events()))
    }

    /// See [`Scan::event_at`].
    pub fn event_at(&self, position: Position) -> Result<OwnedEvent> {
        Ok(OwnedEvent(self.0.with(self.0.get().event_at(position)?)))
    }
}

/// All events of the trace.
impl From<Arc<Trace>> for OwnedScan {
    fn from(trace: Arc<Trace>) -> OwnedScan {
        match OwnedScan::new(trace, |trace| Ok(trace.scan())) {
            Ok(scan) => scan,
            Err(_) => unreachable!("the closure cannot fail"),
        }
    }
}

impl<'t> From<&'t OwnedScan> for Scan<'t> {
    fn from(owned: &'t OwnedScan) -> Scan<'t> {
        owned.scan().clone()
    }
}

impl OwnedEvents {
    /// See [`Events::next_ref`].
    #[inline]
    pub fn next_ref(&mut self) -> Result<Option<&Event<'_>>> {
        self.0.get_mut().next_ref()
    }

    /// See [`Events::trailing_losses`].
    pub fn trailing_losses(&self) -> &[Loss<'_>] {
        self.0.get().trailing_losses()
    }
}

impl Iterator for OwnedEvents {
    type Item = Result<OwnedEvent>;

    #[inline]
    fn next(&mut self) -> Option<Result<OwnedEvent>> {
        Some(
            self.0
                .get_mut()
                .next()?
                .map(|event| OwnedEvent(self.0.with(event))),
        )
    }
}

impl std::iter::FusedIterator for OwnedEvents {}

/// Writes methods that call those of the same name on [`Event`].
macro_rules! same_as_event {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[doc = concat!("See [`Event::", stringify!($name), "`].")]
        #[inline]
        pub fn $name(&self, $($argument: $type),*) -> $result {
            self.event().$name($($argument),*)
        }
    )*};
}

impl OwnedEvent {
    /// The event itself, for all that takes one.
    #[inline]
    pub fn event(&self) -> &Event<'_> {
        self.0.get()
    }

    same_as_event! {
        fn timestamp() -> u64;
        fn raw_timestamp() -> u64;
        fn position() -> Position;
        fn cpu() -> u32;
        fn buffer() -> &Buffer;
        fn trace() -> &Trace;
        fn format() -> &Format;
        fn format_id() -> u32;
        fn name() -> &str;
        fn system() -> &str;
        fn pid() -> i32;
        fn process_id() -> Option<i32>;
        fn is_late() -> bool;
        fn period() -> u64;
        fn task_name() -> Cow<'_, str>;
        fn task_name_bytes() -> Option<&[u8]>;
        fn flags() -> EventFlags;
        fn preempt_count() -> u8;
        fn payload() -> &[u8];
        fn line_number() -> Option<u64>;
        fn int(field: impl FieldKey) -> Result<i64>;
        fn uint(field: impl FieldKey) -> Result<u64>;
        fn text(field: impl FieldKey) -> Result<Cow<'_, str>>;
        fn text_bytes(field: impl FieldKey) -> Result<&[u8]>;
        fn array(field: impl FieldKey) -> Result<Array<'_>>;
        fn cpu_mask(field: impl FieldKey) -> Result<CpuMask<'_>>;
        fn bytes(field: impl FieldKey) -> Result<&[u8]>;
        fn value(field: impl FieldKey) -> Result<Value<'_>>;
        fn fields() -> impl Iterator<Item = (&Field, Result<Value<'_>>)>;
        fn names(field: impl FieldKey) -> Result<Vec<&str>>;
        fn name_of(field: impl FieldKey) -> Result<Option<String>>;
        fn follows_gap() -> bool;
        fn losses() -> &[Loss<'_>];
        fn losses_begun() -> &[Loss<'_>];
        fn frames() -> impl DoubleEndedIterator<Item = Frame<'_>>;
        fn has_frames() -> bool;
        fn call_chain() -> Option<CallChain<'_>>;
        fn message() -> Message<'_>;
    }
}

impl fmt::Display for OwnedEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.event(), f)
    }
}

impl fmt::Debug for OwnedEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.event(), f)
    }
}

impl fmt::Debug for OwnedEvents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.get().fmt(f)
    }
}

impl fmt::Debug for OwnedScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.scan().fmt(f)
    }
}
