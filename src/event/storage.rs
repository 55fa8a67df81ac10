//! Where an event's bytes are: in a scan's batch, in the file, or in the event itself.

use std::borrow::Cow;

use crate::base::lent::Lent;
use crate::batch::{Batch, Span};
use crate::format::Format;
use crate::kernel::StoredFrames;
use crate::loss::Loss;

/// Most payloads fit, which spares a kept event an allocation.
const INLINE_SIZE: usize = 64;
/// A larger buffer is not kept for another payload.
const LARGEST_REUSED: usize = 256;

pub(super) enum Storage<'t> {
    /// All that is not in the event's record is looked up when it is asked for.
    Lent { batch: Lent<Batch<'t>>, row: u32 },
    Kept {
        raw_timestamp: u64,
        payload: Payload<'t>,
    },
}

/// The payload of an event that depends on no batch.
#[derive(Clone)]
pub(super) enum Payload<'t> {
    /// In the trace's memory.
    Borrowed(&'t [u8]),
    /// The event has the length.
    Inline(InlineBytes),
    Owned(Vec<u8>),
}

/// Aligned, so that it is moved in whole words.
#[derive(Clone, Copy)]
#[repr(align(8))]
pub(super) struct InlineBytes([u8; INLINE_SIZE]);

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
    pub(super) is_attached: bool,
}

impl<'t> Storage<'t> {
    #[inline(always)]
    pub(super) fn kept(batch: &Batch<'t>, row: usize) -> Storage<'t> {
        let record = &batch.rows.records[row];
        let payload = match &batch.bytes {
            Cow::Borrowed(bytes) => Payload::Borrowed(&bytes[record.payload().range()]),
            Cow::Owned(bytes) => {
                Payload::copy(&bytes[record.offset as usize..], record.length as usize)
            }
        };
        Storage::Kept {
            raw_timestamp: batch.raw_time(row),
            payload,
        }
    }

    /// Becomes [`kept`](Self::kept), in the buffer that it has if that will do.
    #[inline]
    pub(super) fn keep_row(&mut self, batch: &Batch<'t>, row: usize) {
        let record = &batch.rows.records[row];
        if record.length as usize > INLINE_SIZE && matches!(batch.bytes, Cow::Owned(_)) {
            self.keep_copy(batch.raw_time(row), batch.payload(record));
        } else {
            *self = Storage::kept(batch, row);
        }
    }

    #[inline(always)]
    pub(super) fn payload(&self, span: Span) -> &[u8] {
        match self {
            Storage::Lent { batch, .. } => &batch.bytes[span.range()],
            Storage::Kept { payload, .. } => match payload {
                Payload::Borrowed(bytes) => bytes,
                Payload::Inline(bytes) => &bytes.0[..span.length as usize],
                Payload::Owned(bytes) => bytes,
            },
        }
    }

    /// Takes a copy of `bytes`, in the buffer that it has if that will do.
    #[inline]
    pub(super) fn keep_copy(&mut self, raw_timestamp: u64, bytes: &[u8]) {
        if let Storage::Kept {
            raw_timestamp: kept_time,
            payload: Payload::Owned(buffer),
        } = self
            && buffer.capacity() <= LARGEST_REUSED
        {
            *kept_time = raw_timestamp;
            bytes.clone_into(buffer);
            return;
        }
        let payload = Payload::copy(bytes, bytes.len());
        *self = Storage::Kept {
            raw_timestamp,
            payload,
        };
    }
}

impl Payload<'_> {
    /// A copy of the first `length` bytes. Copying a fixed number is fastest, if there are as many.
    #[inline(always)]
    fn copy(bytes: &[u8], length: usize) -> Payload<'static> {
        if length > INLINE_SIZE {
            return Payload::Owned(bytes[..length].to_vec());
        }
        if let Some(&start) = bytes.first_chunk() {
            return Payload::Inline(InlineBytes(start));
        }
        let mut padded = [0; INLINE_SIZE];
        padded[..length].copy_from_slice(&bytes[..length]);
        Payload::Inline(InlineBytes(padded))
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
        self.line_number = details.line_number;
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
        self.is_attached = false;
    }
}
