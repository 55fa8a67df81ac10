//! Renders batches of events on several threads, and writes them in order.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use super::line::Lines;
use crate::base::error::Result;
use crate::base::limits::Budget;
use crate::base::prefetch::prefetch;
use crate::model::Event;
use crate::scan::Events;

const BATCH_EVENTS: usize = 4096;
/// Ends a batch of large events early, and sends large output on early, so that memory stays bounded.
const BATCH_BYTES: usize = 1 << 20;
const BATCHES_PER_THREAD: usize = 2;
/// The one thread that merges and writes keeps no more than these busy.
const MOST_RENDERERS: usize = 8;

#[derive(Default)]
struct Batch<'t> {
    /// Those beyond `count` are kept for their buffers.
    events: Vec<Event<'t>>,
    count: usize,
    previous_time: Option<u64>,
    text: Vec<u8>,
}

enum Rendered<'t> {
    Part(Vec<u8>, u64),
    Whole(Batch<'t>, u64),
}

impl<'t> Batch<'t> {
    /// Returns whether more events may follow.
    fn fill(&mut self, events: &mut Events<'t>) -> Result<bool> {
        let mut bytes = 0;
        while self.count < BATCH_EVENTS && bytes < BATCH_BYTES {
            let Some(event) = events.next_ref()? else {
                return Ok(false);
            };
            match self.events.get_mut(self.count) {
                Some(slot) => slot.overwrite_with(event),
                None => self.events.push(event.clone()),
            }
            self.count += 1;
            bytes += event.payload().len();
        }
        Ok(true)
    }
}

fn render<'t>(
    mut lines: Lines<'_>,
    batches: Receiver<Batch<'t>>,
    results: SyncSender<Rendered<'t>>,
) -> Option<()> {
    for mut batch in batches {
        lines.previous_time = batch.previous_time;
        for (index, event) in batch.events[..batch.count].iter().enumerate() {
            // Another core has decoded these.
            batch
                .events
                .get(index + 8)
                .inspect(|later| prefetch(later.payload().as_ptr()));
            lines.write(event, &mut batch.text);
            if batch.text.len() > BATCH_BYTES {
                let cost = lines.take_cost(&batch.text);
                results
                    .send(Rendered::Part(std::mem::take(&mut batch.text), cost))
                    .ok()?;
            }
        }
        let cost = lines.take_cost(&batch.text);
        results.send(Rendered::Whole(batch, cost)).ok()?;
    }
    Some(())
}

/// Writes a thread's oldest batch, and returns it emptied.
fn collect<'t>(
    results: &Receiver<Rendered<'t>>,
    budget: &mut Budget,
    out: &mut dyn Write,
) -> Result<Batch<'t>> {
    for rendered in results {
        let (Rendered::Part(text, cost) | Rendered::Whole(Batch { text, .. }, cost)) = &rendered;
        out.write_all(text)?;
        budget.spend(*cost, "the report")?;
        if let Rendered::Whole(mut batch, _) = rendered {
            batch.text.clear();
            return Ok(Batch { count: 0, ..batch });
        }
    }
    Err(std::io::Error::other("a rendering thread has stopped").into())
}

pub(super) fn write(
    events: &mut Events<'_>,
    lines: &Lines<'_>,
    threads: usize,
    out: &mut dyn Write,
    progress: &mut dyn FnMut(u64),
) -> Result<()> {
    std::thread::scope(|scope| {
        let mut renderers = Vec::new();
        for _ in 0..threads.min(MOST_RENDERERS) {
            let ((sender, batches), (results, receiver)) = (
                sync_channel(BATCHES_PER_THREAD),
                sync_channel(BATCHES_PER_THREAD),
            );
            let lines = lines.clone();
            std::thread::Builder::new()
                .name("tracedat-render".into())
                .spawn_scoped(scope, move || render(lines, batches, results))?;
            renderers.push((sender, receiver));
        }
        let (mut budget, mut in_flight) = (events.output_budget, VecDeque::new());
        let (mut previous_time, mut state) = (None, Ok(true));
        for (sender, receiver) in renderers.iter().cycle() {
            let mut batch = match in_flight.len() == BATCHES_PER_THREAD * renderers.len() {
                true => in_flight
                    .pop_front()
                    .map_or(Ok(Batch::default()), |oldest| {
                        collect(oldest, &mut budget, out)
                    })?,
                false => Batch::default(),
            };
            state = batch.fill(events);
            batch.previous_time = previous_time;
            previous_time = batch.events[..batch.count].last().map(Event::timestamp);
            previous_time.into_iter().for_each(&mut *progress);
            // If the thread is gone, `collect` says so.
            _ = sender.send(batch);
            in_flight.push_back(receiver);
            if !matches!(state, Ok(true)) {
                break;
            }
        }
        in_flight
            .into_iter()
            .try_for_each(|results| collect(results, &mut budget, out).map(drop))?;
        state.map(drop)
    })
}
