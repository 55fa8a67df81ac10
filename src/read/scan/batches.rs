//! The scan without order.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::events::Events;
use super::run::Run;
use crate::base::error::Result;
use crate::format::Format;
use crate::input::Buffer;
use crate::read::event::{Event, Origin};
use crate::read::loss::Loss;
use crate::read::trace::Trace;
use crate::stream::batch::{Batch, Mark};
use crate::stream::merge::Source;

/// Consecutive events of one CPU in one buffer, with no gap between them.
pub struct EventBatch<'t> {
    origin: Origin<'t>,
    losses: Vec<Loss<'t>>,
    /// Shared with the batches on the other sides of its gaps.
    columns: Arc<Batch<'t>>,
    rows: Range<usize>,
    /// A synthetic event is in no columns, and comes in a batch of its own.
    synthetic: Option<Event<'t>>,
}

impl<'t> EventBatch<'t> {
    /// The events, in the order in which they were recorded. They borrow the batch.
    #[inline]
    pub fn events(&self) -> impl Iterator<Item = Event<'_>> {
        let columns = &*self.columns;
        let after_gap = if self.losses.is_empty() {
            usize::MAX
        } else {
            self.rows.start
        };
        let records = &columns.rows.records[self.rows.clone()];
        let recorded = (self.rows.start..).zip(records).map(move |(row, record)| {
            // SAFETY: the event has the lifetime of `&self`, during which the columns cannot change.
            let mut event = unsafe { Event::lent(self.origin, columns, row, record) };
            event.follows_gap = row == after_gap;
            event
        });
        recorded.chain(self.synthetic.iter().cloned())
    }

    /// The format of one of its events, with the trace's lifetime.
    ///
    /// # Panics
    ///
    /// If `index` is not less than the [length](Self::len).
    pub fn format_at(&self, index: usize) -> &'t Format {
        if let Some(event) = &self.synthetic {
            return event.format();
        }
        self.trace()
            .recording()
            .catalog
            .by_id(self.columns.rows.records[self.rows.clone()][index].format_id)
    }

    /// The number of events.
    pub fn len(&self) -> usize {
        self.rows.len() + usize::from(self.synthetic.is_some())
    }

    /// Whether it has only losses.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The gaps before its events. They are told here, and not in [`Event::losses`].
    pub fn losses(&self) -> &[Loss<'t>] {
        &self.losses
    }

    /// The CPU.
    pub fn cpu(&self) -> u32 {
        self.origin.stream.cpu
    }

    /// The buffer.
    pub fn buffer(&self) -> &'t Buffer {
        &self.origin.trace.buffers()[self.origin.stream.buffer]
    }

    /// The file.
    pub fn trace(&self) -> &'t Trace {
        self.origin.trace
    }
}

impl fmt::Debug for EventBatch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventBatch")
            .field("cpu", &self.cpu())
            .field("len", &self.len())
            .field("losses", &self.losses)
            .finish_non_exhaustive()
    }
}

/// The batches of a scan, from [`Scan::batches`](crate::Scan::batches). Those of one CPU in one
/// buffer come in order. Errors are as for [`Events`].
pub struct Batches<'t>(Reading<'t>);

enum Reading<'t> {
    Streams(Box<StreamBatches<'t>>),
    /// With whether the trailing losses have been given.
    Synthetic(Box<Events<'t>>, bool),
}

/// Reads one stretch after another, and cuts their batches at the marks.
struct StreamBatches<'t> {
    run: Run<'t>,
    stretch: usize,
    current: Option<(Arc<Batch<'t>>, Origin<'t>)>,
    next_row: usize,
    losses: Vec<Loss<'t>>,
}

impl<'t> Batches<'t> {
    pub(super) fn new(run: Run<'t>) -> Batches<'t> {
        let streams = StreamBatches {
            run,
            stretch: 0,
            current: None,
            next_row: 0,
            losses: Vec::new(),
        };
        Batches(Reading::Streams(Box::new(streams)))
    }

    /// Takes the damage that a worker's part has passed over.
    #[cfg(feature = "export")]
    pub(crate) fn take_damage(&mut self) -> super::DamageLog {
        match &mut self.0 {
            Reading::Streams(streams) => streams.run.kept_damage.take().unwrap_or_default(),
            Reading::Synthetic(..) => super::DamageLog::new(),
        }
    }

    pub(super) fn of_events(events: Events<'t>) -> Batches<'t> {
        Batches(Reading::Synthetic(Box::new(events), false))
    }
}

impl<'t> StreamBatches<'t> {
    fn next_batch(&mut self) -> Result<Option<EventBatch<'t>>> {
        while !self.run.has_failed {
            if self.stretch == self.run.stretch_count() {
                if !self.run.is_live() || !self.run.next_round()? {
                    break;
                }
                self.stretch = 0;
            }
            if let Some(batch) = self.cut_at_next_mark()? {
                return Ok(Some(batch));
            }
            // The memory is used again, unless the caller has kept the batch.
            if let Some(used) = self
                .current
                .take()
                .and_then(|(used, _)| Arc::into_inner(used))
            {
                self.run.recycle(used);
            }
            self.next_row = 0;
            match self.run.next_batch(self.stretch)? {
                Some((batch, origin)) => self.current = Some((Arc::new(batch), origin)),
                None => self.stretch += 1,
            }
        }
        self.run.finish()?;
        Ok(None)
    }

    /// The next marks of the current batch, with the events after them.
    fn cut_at_next_mark(&mut self) -> Result<Option<EventBatch<'t>>> {
        let Some((columns, origin)) = &self.current else {
            return Ok(None);
        };
        let records = &columns.rows.records;
        while let Some(record) = records
            .get(self.next_row)
            .filter(|record| !record.is_event())
        {
            self.next_row += 1;
            if record.mark() == Some(Mark::Loss) {
                let gap = columns.gap(record);
                self.losses
                    .push(Loss::new(origin.trace, origin.stream, gap));
                self.run.check_gap(*origin, gap)?;
            }
        }
        let start = self.next_row;
        self.next_row = if columns.gaps.is_empty() {
            records.len()
        } else {
            start
                + records[start..]
                    .iter()
                    .take_while(|record| record.is_event())
                    .count()
        };
        if start == self.next_row && self.losses.is_empty() {
            return Ok(None);
        }
        Ok(Some(EventBatch {
            origin: *origin,
            losses: std::mem::take(&mut self.losses),
            columns: columns.clone(),
            rows: start..self.next_row,
            synthetic: None,
        }))
    }
}

fn next_synthetic<'t>(
    events: &mut Events<'t>,
    has_ended: &mut bool,
) -> Result<Option<EventBatch<'t>>> {
    let synthetic = events.next().transpose()?;
    let (trace, stream, losses) = match (&synthetic, events.trailing_losses()) {
        (Some(event), _) => (event.trace(), event.stream(), event.losses().to_vec()),
        (None, losses @ [first, ..]) if !*has_ended => {
            (first.trace(), first.stream, losses.to_vec())
        }
        (None, _) => return Ok(None),
    };
    *has_ended = synthetic.is_none();
    Ok(Some(EventBatch {
        origin: Origin { trace, stream },
        losses,
        columns: Arc::default(),
        rows: 0..0,
        synthetic,
    }))
}

impl<'t> Iterator for Batches<'t> {
    type Item = Result<EventBatch<'t>>;

    fn next(&mut self) -> Option<Result<EventBatch<'t>>> {
        match &mut self.0 {
            Reading::Streams(streams) => streams.next_batch().transpose(),
            Reading::Synthetic(events, has_ended) => next_synthetic(events, has_ended).transpose(),
        }
    }
}

impl std::iter::FusedIterator for Batches<'_> {}

impl fmt::Debug for Batches<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batches").finish_non_exhaustive()
    }
}
