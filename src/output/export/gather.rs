//! A worker's part in an export of tables: it sorts events into pieces of their tables.

use std::sync::Arc;

use foldhash::HashMap;

use super::chunk::{EventChunk, frame_columns};
use super::column::Column;
use super::layout::{Layout, Shape, file_number};
use crate::output::encode::{Encoder, Place};
use crate::output::encode_batches::BatchEncoder;
use crate::{Buffer, CallChain, Event, EventBatch, Format, FormatId, Loss, Result, Trace};

/// A [checkpoint](super::pipeline::Tables::checkpoint) comes after so many events, and after any that
/// is very large. Neither depends on where the scan is cut.
const EVENTS_PER_CHECKPOINT: u64 = 8 << 10;
const LARGE_EVENT: usize = 4 << 10;
/// About what a row of the table of call chains takes.
const FRAME_SIZE: usize = 64;

/// A file's number and a pid.
pub(super) type TaskKey = (i32, i32);

/// What some consecutive events add to the tables.
#[derive(Default)]
pub(super) struct Segment<'t> {
    /// In the order in which their first events came. Each has a format of its table, with its layout.
    pub(super) pieces: Vec<(FormatId, Arc<Layout<'t>>, EventChunk<'t>)>,
    pub(super) frames: Option<Vec<Column>>,
    /// Each with the sequence number of the event after it.
    pub(super) losses: Vec<(u64, Loss<'t>)>,
    pub(super) ends_at_checkpoint: bool,
}

struct Table<'t> {
    format: FormatId,
    layout: Arc<Layout<'t>>,
    chunk: EventChunk<'t>,
}

pub(super) struct Gatherer<'t> {
    shape: Arc<Shape<'t>>,
    tables: Vec<Table<'t>>,
    /// A position in `tables`, and how to fill that.
    by_format: HashMap<FormatId, (usize, Arc<Layout<'t>>)>,
    /// The tables that have events in the open segment.
    open_tables: Vec<usize>,
    call_chains: Vec<(i64, CallChain<'t>)>,
    losses: Vec<(u64, Loss<'t>)>,
    /// By the low byte of a pid: a task whose entry is the name at this address in the file's table.
    recent_tasks: [Option<(TaskKey, usize)>; 256],
    gathered: Gathered<'t>,
}

#[derive(Default)]
pub(super) struct Gathered<'t> {
    pub(super) segments: Vec<Segment<'t>>,
    /// Each task's last name.
    pub(super) task_names: HashMap<TaskKey, Vec<u8>>,
    pub(super) extra_work: usize,
    size: usize,
    /// Counted only where events have no sequence numbers.
    rows: u64,
}

impl<'t> Gatherer<'t> {
    pub(super) fn new(shape: Arc<Shape<'t>>) -> Gatherer<'t> {
        Gatherer {
            shape,
            tables: Vec::new(),
            by_format: HashMap::default(),
            open_tables: Vec::new(),
            call_chains: Vec::new(),
            losses: Vec::new(),
            recent_tasks: [None; 256],
            gathered: Gathered::default(),
        }
    }

    pub(super) fn take(&mut self) -> Gathered<'t> {
        self.recent_tasks.fill(None);
        std::mem::take(&mut self.gathered)
    }

    /// `frame_bytes` is the size of the event's call chain.
    #[inline]
    fn add_row(
        &mut self,
        event: &Event<'_>,
        format: &'t Format,
        (trace, buffer): (&Trace, &'t Buffer),
        sequence: u64,
        frame_bytes: usize,
    ) {
        let (table, layout) = match self.by_format.get(&format.unique_id()) {
            Some(known) => known,
            None => {
                self.add_format(format, trace);
                &self.by_format[&format.unique_id()]
            }
        };
        if self.shape.style.messages {
            self.gathered.extra_work += format.excess_work();
        }
        let task_name = event.task_name_bytes();
        if let Some(name) = task_name {
            let task = (layout.file, event.pid());
            let recent = &mut self.recent_tasks[usize::from(event.pid() as u8)];
            if *recent != Some((task, name.as_ptr().addr())) {
                name.clone_into(self.gathered.task_names.entry(task).or_default());
                let listed = trace.task_name_bytes(event.pid());
                let is_from_table = listed.is_some_and(|listed| std::ptr::eq(listed, name));
                *recent = is_from_table.then_some((task, name.as_ptr().addr()));
            }
        }
        let chunk = &mut self.tables[*table].chunk;
        if chunk.len() == 0 {
            self.open_tables.push(*table);
        }
        let size = frame_bytes + chunk.add(event, buffer, task_name, sequence as i64, layout);
        self.gathered.size += size;
        if (sequence + 1).is_multiple_of(EVENTS_PER_CHECKPOINT) || size >= LARGE_EVENT {
            self.end_segment(true);
        }
    }

    #[cold]
    fn add_format(&mut self, format: &'t Format, trace: &Trace) {
        let file = file_number(&self.shape.scan, trace);
        let layout = Arc::new(self.shape.layout(format, file));
        let fits = |table: &Table<'_>| table.layout.schema == layout.schema;
        let position = self.tables.iter().position(fits).unwrap_or_else(|| {
            self.tables.push(Table {
                format: format.unique_id(),
                layout: layout.clone(),
                chunk: EventChunk::new(layout.schema.columns.iter().map(|(_, kind)| *kind)),
            });
            self.tables.len() - 1
        });
        self.by_format
            .insert(format.unique_id(), (position, layout));
    }

    fn end_segment(&mut self, ends_at_checkpoint: bool) {
        let piece = |position: usize| {
            let table = &mut self.tables[position];
            (table.format, table.layout.clone(), table.chunk.take())
        };
        self.gathered.segments.push(Segment {
            pieces: self.open_tables.drain(..).map(piece).collect(),
            frames: (!self.call_chains.is_empty()).then(|| frame_columns(&self.call_chains)),
            losses: std::mem::take(&mut self.losses),
            ends_at_checkpoint,
        });
        self.call_chains.clear();
    }
}

/// A clone has no events.
impl Clone for Gatherer<'_> {
    fn clone(&self) -> Self {
        Gatherer::new(self.shape.clone())
    }
}

impl<'t> Encoder<'t> for Gatherer<'t> {
    #[inline]
    fn add(&mut self, event: &Event<'t>, place: Place) {
        let mut frame_bytes = 0;
        if self.shape.has_side_tables {
            if event.follows_gap() {
                let losses = event.losses().iter();
                self.losses
                    .extend(losses.map(|&loss| (place.sequence, loss)));
            }
            let style = self.shape.style;
            // A stack that belongs to the event before it has been written with that one.
            if !(style.lacks_call_chains || style.drops_call_chains)
                && event.has_frames()
                && !event.is_attached_stack()
                && let Some(chain) = event.call_chain()
            {
                frame_bytes = FRAME_SIZE * chain.depth();
                self.call_chains.push((place.sequence as i64, chain));
            }
        }
        let origin = (event.trace(), event.buffer());
        self.add_row(event, event.format(), origin, place.sequence, frame_bytes);
    }

    /// Events count once they are gathered, so that a commit does not make pieces of a few rows.
    #[inline]
    fn size(&self) -> usize {
        match self.gathered.segments.is_empty() {
            true => self.gathered.extra_work,
            false => self.gathered.extra_work + self.gathered.size,
        }
    }

    fn seal(&mut self) {
        self.end_segment(false);
    }
}

impl<'t> BatchEncoder<'t> for Gatherer<'t> {
    fn add_batch(&mut self, batch: EventBatch<'t>) -> Result<()> {
        self.losses
            .extend(batch.losses().iter().map(|&loss| (0, loss)));
        for (index, event) in batch.events().enumerate() {
            let origin = (batch.trace(), batch.buffer());
            self.add_row(
                &event,
                batch.format_at(index),
                origin,
                self.gathered.rows,
                0,
            );
            self.gathered.rows += 1;
        }
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.size()
    }

    fn end_part(&mut self) {
        self.end_segment(true);
    }
}
