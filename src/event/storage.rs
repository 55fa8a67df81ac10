//! Where an event's bytes are: in the file, in a scan's batch, or in the event itself.

use std::borrow::Cow;

use crate::base::lent::Lent;
use crate::batch::Batch;
use crate::format::Format;
use crate::kernel::{Callers, StoredFrames};
use crate::loss::Loss;

pub(super) enum Payload<'t> {
    /// In the trace's memory.
    Borrowed(&'t [u8]),
    /// In a batch. A clone borrows the trace's memory instead, or else takes a copy.
    Lent(Lent<[u8]>),
    Owned(Vec<u8>),
}

/// What only some events have.
pub(super) enum Extras<'t> {
    None,
    /// In the side columns of this row of a batch.
    Lent(Lent<Batch<'t>>, u32),
    Owned(Box<OwnedExtras<'t>>),
}

#[derive(Default)]
pub(super) struct OwnedExtras<'t> {
    pub(super) losses: Vec<Loss<'t>>,
    pub(super) losses_begun: Vec<Loss<'t>>,
    pub(super) task_name: Vec<u8>,
    pub(super) frames: StoredFrames,
    /// For an event that the library made, whose format the trace does not list.
    pub(super) format: Option<&'t Format>,
    message: Vec<u8>,
    line_number: u32,
    is_attached: bool,
}

impl<'t> Payload<'t> {
    #[inline(always)]
    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Payload::Borrowed(bytes) => bytes,
            Payload::Lent(bytes) => bytes,
            Payload::Owned(bytes) => bytes,
        }
    }

    /// A row's payload that does not depend on the batch.
    #[inline(always)]
    pub(super) fn kept(batch: &Batch<'t>, row: usize) -> Payload<'t> {
        Payload::borrowed(batch, row)
            .unwrap_or_else(|| Payload::Owned(batch.payload(&batch.rows.records[row]).to_vec()))
    }

    /// `None` unless the batch borrows the trace's memory.
    #[inline(always)]
    pub(super) fn borrowed(batch: &Batch<'t>, row: usize) -> Option<Payload<'t>> {
        let Cow::Borrowed(bytes) = batch.bytes else {
            return None;
        };
        Some(Payload::Borrowed(
            &bytes[batch.rows.records[row].payload_range()],
        ))
    }

    /// Takes a copy of `bytes`, in its own buffer if that is not much too large.
    #[inline]
    pub(super) fn copy_from(&mut self, bytes: &[u8]) {
        match self {
            Payload::Owned(buffer) if buffer.capacity() <= 256 => bytes.clone_into(buffer),
            _ => *self = Payload::Owned(bytes.to_vec()),
        }
    }
}

impl<'t> Extras<'t> {
    /// A row's side columns that do not depend on the batch.
    pub(super) fn kept(batch: &Batch<'t>, row: usize) -> Extras<'t> {
        let mut kept = Extras::None;
        // SAFETY: the lent value ends with this statement, and the batch is borrowed for longer.
        kept.copy_from(&Extras::Lent(unsafe { Lent::new(batch) }, row as u32));
        kept
    }

    /// Empty unless the task's name at this event is known.
    #[inline]
    pub(super) fn task_name(&self) -> &[u8] {
        match self {
            Extras::None => &[],
            Extras::Lent(batch, row) => batch.task_name(*row as usize),
            Extras::Owned(owned) => &owned.task_name,
        }
    }

    #[inline]
    pub(super) fn callers(&self) -> Callers<'_> {
        match self {
            Extras::None => Callers::default(),
            Extras::Lent(batch, row) => batch.given_callers(*row as usize),
            Extras::Owned(owned) => owned.frames.callers(),
        }
    }

    /// For an event from a line of text, the line's number and its message.
    #[inline]
    pub(super) fn line(&self) -> Option<(u32, &[u8])> {
        let (number, message) = match self {
            Extras::None => return None,
            Extras::Lent(batch, row) => {
                let details = batch.rows.details.get(*row as usize)?;
                (details.line_number, batch.slice(details.message))
            }
            Extras::Owned(owned) => (owned.line_number, &owned.message[..]),
        };
        (number > 0).then_some((number, message))
    }

    #[inline]
    pub(super) fn is_attached(&self) -> bool {
        match self {
            Extras::None => false,
            Extras::Lent(batch, row) => batch.is_attached(*row as usize),
            Extras::Owned(owned) => owned.is_attached,
        }
    }

    #[inline(always)]
    pub(super) fn owned(&self) -> Option<&OwnedExtras<'t>> {
        match self {
            Extras::Owned(owned) => Some(owned),
            _ => None,
        }
    }

    #[inline(always)]
    fn is_empty(&self) -> bool {
        match self {
            Extras::None => true,
            Extras::Lent(batch, row) => batch
                .rows
                .details
                .get(*row as usize)
                .is_none_or(|details| details.is_empty()),
            Extras::Owned(_) => false,
        }
    }

    /// Becomes a copy of `source` that depends on no batch.
    #[inline(always)]
    pub(super) fn copy_from(&mut self, source: &Extras<'t>) {
        if source.is_empty() {
            *self = Extras::None;
        } else {
            self.make_owned().copy_from(source);
        }
    }

    pub(super) fn make_owned(&mut self) -> &mut OwnedExtras<'t> {
        if self.owned().is_none() {
            let mut owned = Box::<OwnedExtras<'t>>::default();
            owned.copy_from(self);
            *self = Extras::Owned(owned);
        }
        match self {
            Extras::Owned(owned) => owned,
            _ => unreachable!("they were made owned just above"),
        }
    }
}

impl<'t> OwnedExtras<'t> {
    /// Keeps its buffers.
    fn copy_from(&mut self, source: &Extras<'t>) {
        self.clear();
        self.task_name.extend_from_slice(source.task_name());
        self.frames.add(source.callers());
        self.is_attached = source.is_attached();
        if let Some((number, message)) = source.line() {
            self.line_number = number;
            self.message.extend_from_slice(message);
        }
        if let Some(source) = source.owned() {
            self.losses.extend_from_slice(&source.losses);
            self.losses_begun.extend_from_slice(&source.losses_begun);
            self.format = source.format;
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
        self.is_attached = false;
    }
}
