//! Where an event's bytes are: in a scan's batch, in the file, or in the event itself.

use std::borrow::Cow;
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::sync::Arc;

use crate::base::lent::Lent;
use crate::format::Format;
use crate::format::kernel::StoredFrames;
use crate::read::loss::Loss;
use crate::stream::batch::{Batch, Span};

/// Most payloads fit, which spares a kept event an allocation.
const INLINE_SIZE: usize = 64;
/// A larger buffer is not kept for another payload.
const LARGEST_REUSED: usize = 256;

pub(super) struct Storage<'t> {
    place: Place<'t>,
    /// Not within `place`, which is then small enough to be passed around in registers.
    /// It is written whenever the place is `Inline`.
    inline: MaybeUninit<[u8; INLINE_SIZE]>,
    /// Set if the event is not lent, and its time may have been corrected.
    raw_timestamp: Option<u64>,
}

enum Place<'t> {
    /// In this row of a batch, where all else is looked up too when it is asked for.
    Lent(Lent<Batch<'t>>, u32),
    /// In the trace's memory.
    Borrowed(&'t [u8]),
    /// The event has the length.
    Inline,
    Owned(Vec<u8>),
}

/// What only some events have. A lent event without these finds them in its batch.
#[derive(Clone, Default)]
pub(super) struct Extras<'t> {
    pub(super) losses: Vec<Loss<'t>>,
    pub(super) losses_begun: Vec<Loss<'t>>,
    pub(super) task_name: Vec<u8>,
    pub(super) frames: StoredFrames,
    /// For an event that the library made, whose format the trace does not list.
    pub(super) format: Option<&'t Format>,
    pub(super) message: Vec<u8>,
    pub(super) line_number: u32,
    pub(super) rank: u32,
    pub(super) process_id: Option<i32>,
    pub(super) is_attached: bool,
    pub(super) is_late: bool,
    pub(super) period: Option<std::num::NonZeroU64>,
}

/// This shape decides the speed of a caller's loop. The destructor of an `Arc` is a call, which
/// leaves that of an event small enough to be inlined. And the box keeps that call from taking
/// the event's address, so an event can live in registers.
#[derive(Clone, Default)]
#[allow(clippy::redundant_allocation)]
pub(super) struct ExtrasBox<'t>(Box<Arc<Extras<'t>>>);

impl<'t> Storage<'t> {
    #[inline(always)]
    fn new(place: Place<'t>, raw_timestamp: Option<u64>) -> Storage<'t> {
        Storage {
            place,
            inline: MaybeUninit::uninit(),
            raw_timestamp,
        }
    }

    #[inline(always)]
    pub(super) fn lent(batch: Lent<Batch<'t>>, row: usize) -> Storage<'t> {
        Storage::new(Place::Lent(batch, row as u32), None)
    }

    /// A row's payload that does not depend on the batch.
    #[inline(always)]
    pub(super) fn kept(batch: &Batch<'t>, row: usize, span: Span) -> Storage<'t> {
        let range = span.range();
        let mut inline = MaybeUninit::uninit();

        let place = match &batch.bytes {
            Cow::Borrowed(bytes) => Place::Borrowed(&bytes[range]),

            Cow::Owned(bytes) => match bytes[range.start..].first_chunk() {
                // Copying a fixed number of bytes is fastest.
                Some(start) if range.len() <= INLINE_SIZE => {
                    inline.write(*start);
                    Place::Inline
                }
                _ => Place::Owned(bytes[range].to_vec()),
            },
        };
        Storage {
            place,
            inline,
            raw_timestamp: batch.rows.raw_times.get(row).copied(),
        }
    }

    /// The batch and the row, if the event is lent.
    #[inline(always)]
    pub(super) fn row(&self) -> Option<(&Batch<'t>, usize)> {
        match &self.place {
            Place::Lent(batch, row) => Some((batch, *row as usize)),
            _ => None,
        }
    }

    #[inline(always)]
    pub(super) fn payload(&self, span: Span) -> &[u8] {
        match &self.place {
            Place::Lent(batch, _) => &batch.bytes[span.range()],
            Place::Borrowed(bytes) => bytes,
            Place::Inline => {
                // SAFETY: `kept` has written the bytes before it chose this place, and a clone copies both.
                let bytes = unsafe { self.inline.assume_init_ref() };
                &bytes[..span.length as usize]
            }
            Place::Owned(bytes) => bytes,
        }
    }

    /// `None` if the time has not been corrected.
    #[inline]
    pub(super) fn raw_timestamp(&self) -> Option<u64> {
        match self.row() {
            Some((batch, row)) => batch.rows.raw_times.get(row).copied(),
            None => self.raw_timestamp,
        }
    }

    /// Takes a copy of `bytes`, in the buffer that it has if that will do.
    #[inline]
    pub(super) fn keep_copy(&mut self, raw_timestamp: Option<u64>, bytes: &[u8]) {
        self.raw_timestamp = raw_timestamp;
        match &mut self.place {
            Place::Owned(buffer) if buffer.capacity() <= LARGEST_REUSED => bytes.clone_into(buffer),
            _ => self.place = Place::Owned(bytes.to_vec()),
        }
    }
}

/// A clone depends on no batch.
impl<'t> Clone for Storage<'t> {
    #[inline(always)]
    fn clone(&self) -> Storage<'t> {
        let place = match &self.place {
            Place::Lent(batch, row) => {
                let row = *row as usize;
                return Storage::kept(batch, row, batch.rows.records[row].payload());
            }
            Place::Borrowed(bytes) => Place::Borrowed(bytes),
            Place::Inline => Place::Inline,
            Place::Owned(bytes) => Place::Owned(bytes.clone()),
        };
        Storage { place, ..*self }
    }

    #[inline]
    fn clone_from(&mut self, source: &Storage<'t>) {
        let Some((batch, row)) = source.row() else {
            *self = source.clone();
            return;
        };
        let range = batch.rows.records[row].payload().range();
        match &batch.bytes {
            Cow::Borrowed(bytes) => {
                self.place = Place::Borrowed(&bytes[range]);
                self.raw_timestamp = source.raw_timestamp();
            }
            Cow::Owned(bytes) => self.keep_copy(source.raw_timestamp(), &bytes[range]),
        }
    }
}

impl<'t> ExtrasBox<'t> {
    #[inline(never)]
    pub(super) fn of_row(batch: &Batch<'t>, row: usize) -> ExtrasBox<'t> {
        let mut extras = ExtrasBox::default();
        extras.make_mut().copy_row(batch, row);
        extras
    }

    pub(super) fn make_mut(&mut self) -> &mut Extras<'t> {
        Arc::make_mut(&mut self.0)
    }
}

impl<'t> Deref for ExtrasBox<'t> {
    type Target = Extras<'t>;

    #[inline(always)]
    fn deref(&self) -> &Extras<'t> {
        &self.0
    }
}

impl<'t> Extras<'t> {
    /// Replaces everything with the side columns of a row, and keeps its buffers.
    pub(super) fn copy_row(&mut self, batch: &Batch<'t>, row: usize) {
        self.clear();
        let Some(details) = batch.rows.details.get(row) else {
            return;
        };
        self.task_name
            .extend_from_slice(batch.slice(details.task_name));
        self.frames.add(batch.given_callers(row));
        self.is_attached = details.is_attached;
        self.is_late = details.is_late;
        self.period = details.period;
        self.line_number = details.line_number;
        self.rank = details.rank;
        self.process_id = details.process_id;
        if details.line_number > 0 {
            self.message.extend_from_slice(batch.slice(details.message));
        }
    }

    pub(super) fn clear(&mut self) {
        self.losses.clear();
        self.losses_begun.clear();
        self.task_name.clear();
        self.frames.clear();
        self.format = None;
        self.message.clear();
        self.line_number = 0;
        self.rank = 0;
        self.process_id = None;
        self.is_attached = false;
        self.is_late = false;
        self.period = None;
    }
}
