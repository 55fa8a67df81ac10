//! Writes the pages of every stream to a spool, on several threads.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use super::Shape;
use super::compress::Compressor;
use super::needs::{Collector, Needs};
use super::pages::Pages;
use super::stacks::StackFormats;
use crate::base::error::Result;
use crate::base::executor::with_threads;
use crate::input::{Source, Spool};
use crate::read::scan::{Batches, EventBatch, Scan, WorkersPart};
use crate::read::trace::Trace;

/// As in trace-cmd's files.
const PAGES_PER_CHUNK: usize = 10;
const LARGEST_IN_MEMORY: usize = 16 << 20;

/// A buffer's name and a CPU.
pub(super) type StreamKey<'t> = (&'t str, u32);

/// The data of one CPU in one buffer.
#[derive(Default)]
pub(super) struct StreamData {
    /// Where its chunks, or its runs of pages, are in the spool.
    pub(super) pieces: Vec<Range<u64>>,
    /// The events that a full buffer dropped after the last one, which no page tells.
    pub(super) dropped_events: u64,
}

pub(super) struct Data<'t> {
    pub(super) spool: Source,
    pub(super) streams: BTreeMap<StreamKey<'t>, StreamData>,
    pub(super) needs: Needs<'t>,
}

struct Worker<'t, 'w> {
    trace: &'t Trace,
    shape: Shape,
    stacks: &'t StackFormats<'t>,
    spool: &'w Mutex<Spool>,
    compressor: Compressor,
    collector: Collector<'t>,
    streams: BTreeMap<StreamKey<'t>, StreamData>,
}

/// A stream that is being written.
struct OpenStream {
    pages: Pages,
    data: StreamData,
    /// Whether damage has come since the last event. At the stream's end it leaves no mark.
    is_after_damage: bool,
}

pub(super) fn write_all<'t>(
    scan: &Scan<'t>,
    shape: Shape,
    stacks: &'t StackFormats<'t>,
) -> Result<Data<'t>> {
    let trace = scan.traces()[0];
    // The events that a name is learnt from may be left out.
    let scan = if scan.is_whole() {
        scan.clone()
    } else {
        scan.clone().learn_task_names()
    };
    let spool = Mutex::new(Spool::new(LARGEST_IN_MEMORY));
    let (mut streams, mut needs) = (BTreeMap::new(), Needs::default());
    // A worker is handed on, since it has looked up formats and symbols for its needs.
    let idle_workers = Mutex::new(Vec::new());
    let idle = || idle_workers.lock().unwrap_or_else(PoisonError::into_inner);
    let work = |part: WorkersPart<'t>| {
        let mut worker = idle().pop().unwrap_or_else(|| Worker {
            trace,
            shape,
            stacks,
            spool: &spool,
            compressor: Compressor::default(),
            collector: Collector::new(trace),
            streams: BTreeMap::new(),
        });
        let mut batches = part.start();
        let result = worker.write_part(&mut batches);
        idle().push(worker);
        (result, batches.take_damage())
    };
    with_threads(scan.thread_count(), |executor| {
        for (result, damage) in executor.map(scan.batches_by_stream(), &work) {
            scan.log_damage(damage);
            result?;
        }
        scan.close()
    })?;
    for worker in std::mem::take(&mut *idle()) {
        streams.extend(worker.streams);
        needs.merge(worker.collector.needs);
    }
    drop(idle_workers);
    let spool = spool
        .into_inner()
        .unwrap_or_else(PoisonError::into_inner)
        .finish()?;
    Ok(Data {
        spool,
        streams,
        needs,
    })
}

impl<'t> Worker<'t, '_> {
    fn write_part(&mut self, batches: &mut Batches<'t>) -> Result<()> {
        let mut open = BTreeMap::new();
        for batch in batches {
            let batch = batch?;
            let stream = open
                .entry((batch.buffer().name(), batch.cpu()))
                .or_insert_with(|| OpenStream {
                    pages: Pages::new(self.trace.abi(), self.shape.page_size),
                    data: StreamData::default(),
                    is_after_damage: false,
                });
            self.write_batch(&batch, stream)?;
        }
        for (key, mut stream) in open {
            stream.pages.finish();
            self.set_aside(&mut stream)?;
            self.streams.insert(key, stream.data);
        }
        Ok(())
    }

    fn write_batch(&mut self, batch: &EventBatch<'t>, stream: &mut OpenStream) -> Result<()> {
        for loss in batch.losses() {
            if loss.is_damage() {
                stream.is_after_damage = true;
            } else if loss.end().is_none() && loss.count() == Some(loss.stream.dropped_events) {
                stream.data.dropped_events = loss.stream.dropped_events;
            } else {
                stream.pages.add_loss(loss.count());
            }
        }
        if !batch.is_empty() && std::mem::take(&mut stream.is_after_damage) {
            stream.pages.add_loss(None);
        }
        // The file's own corrections are copied. The caller's have no place in a file.
        let is_retimed = self.trace.contents.is_retimed;
        for (index, event) in batch.events().enumerate() {
            if event.is_attached_stack() {
                continue;
            }
            let time = if is_retimed {
                event.timestamp()
            } else {
                event.raw_timestamp()
            };
            stream
                .pages
                .add_event(time, event.payload())
                .map_err(|error| event.locate(error))?;
            self.collector.add_task(&event);
            self.collector
                .add_payload(batch.format_at(index), event.payload());
            if !event.given_callers().is_empty() {
                for is_user in [false, true] {
                    if let Some((format, payload)) = self.stacks.record(&event, is_user)? {
                        stream.pages.add_event(time, &payload)?;
                        self.collector.add_payload(format, &payload);
                    }
                }
            }
            if stream.pages.whole().len() >= PAGES_PER_CHUNK * self.shape.page_size {
                self.set_aside(stream)?;
            }
        }
        Ok(())
    }

    fn set_aside(&mut self, stream: &mut OpenStream) -> Result<()> {
        for pages in stream
            .pages
            .whole()
            .chunks(PAGES_PER_CHUNK * self.shape.page_size)
        {
            let bytes = match self.shape.compression {
                Some(codec) => self.compressor.block(codec, pages, self.trace.abi())?,
                None => pages,
            };
            let offset = self
                .spool
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .append(bytes)?;
            stream.data.pieces.push(offset..offset + bytes.len() as u64);
        }
        stream.pages.drop_whole();
        Ok(())
    }
}
