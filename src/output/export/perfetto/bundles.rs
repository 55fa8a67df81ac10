//! The pass over all events: each CPU's in bundles, as Perfetto's own recorder writes them.

use std::io::Write;

use foldhash::HashMap;

use super::events::Encoder;
use super::packets::{Sequence, write_packet};
use super::schema::{bundle, interned, packet};
use super::threads::Sightings;
use crate::analysis::machines::Machines;
use crate::base::executor::with_threads;
use crate::output::encode_batches::{BatchEncoder, encode_batches};
use crate::output::export::protobuf::Message;
use crate::{EventBatch, FormatId, Result, Scan};

/// A packet ends after about this many bytes.
const PACKET_SIZE: usize = 64 << 10;

/// What the events have shown, for the passes that follow.
#[derive(Default)]
pub(super) struct Found {
    pub(super) sightings: Sightings,
    pub(super) counts: HashMap<FormatId, u64>,
    pub(super) has_stacks: bool,
}

/// A worker's packets.
struct Bundles<'s, 't> {
    machines: &'s Machines,
    filtered_machines: &'s [usize],
    encoder: Encoder<'t>,
    out: Message,
    sightings: Sightings,
    has_stacks: bool,
}

/// Perfetto is not left to interpret the scheduling events of `filtered_machines`.
pub(super) fn write(
    scan: &Scan<'_>,
    machines: &Machines,
    filtered_machines: &[usize],
    out: &mut dyn Write,
) -> Result<Found> {
    let mut found = Found::default();
    let source = scan.clone().learn_task_names();
    let blank = Bundles::new(machines, filtered_machines);
    with_threads(scan.thread_count(), |executor| {
        encode_batches(&source, executor, blank, &mut |bundles| {
            found
                .sightings
                .merge(std::mem::take(&mut bundles.sightings));
            found.has_stacks |= bundles.has_stacks;
            for (format, count) in bundles.encoder.take_counts() {
                *found.counts.entry(format).or_default() += count;
            }
            out.write_all(&bundles.out.0)?;
            bundles.out.0.clear();
            Ok(())
        })
    })?;
    Ok(found)
}

impl<'s> Bundles<'s, '_> {
    fn new(machines: &'s Machines, filtered_machines: &'s [usize]) -> Self {
        Bundles {
            machines,
            filtered_machines,
            encoder: Encoder::default(),
            out: Message::default(),
            sightings: Sightings::default(),
            has_stacks: false,
        }
    }

    fn add_bundle(&mut self, machine: usize, cpu: u32, events: &mut Message) {
        if events.0.is_empty() {
            return;
        }
        let symbols = &mut self.encoder.symbols.new;
        write_packet(machine, Sequence::Events, &mut self.out, |packet| {
            if let Some(&(first_id, _)) = symbols.first() {
                if first_id == 1 {
                    packet.number(packet::SEQUENCE_FLAGS, packet::STATE_CLEARED);
                }
                packet.nested(packet::INTERNED_DATA, |data| {
                    for (id, name) in symbols.drain(..) {
                        data.nested(interned::KERNEL_SYMBOL, |symbol| {
                            symbol.number(interned::ID, id).bytes(interned::TEXT, &name);
                        });
                    }
                });
            }
            packet.nested(packet::FTRACE_EVENTS, |bundle| {
                bundle.number(bundle::CPU, cpu.into());
                bundle.0.append(&mut events.0);
            });
        });
    }
}

/// A clone has no packets.
impl Clone for Bundles<'_, '_> {
    fn clone(&self) -> Self {
        Bundles::new(self.machines, self.filtered_machines)
    }
}

impl<'t> BatchEncoder<'t> for Bundles<'_, 't> {
    fn add_batch(&mut self, batch: EventBatch<'t>) -> Result<()> {
        let machine = self.machines.number(batch.trace());
        self.encoder.hides_scheduling = self.filtered_machines.contains(&machine);
        self.encoder.symbols.start_afresh();
        let mut events = Message(Vec::with_capacity(PACKET_SIZE + PACKET_SIZE / 8));
        if !batch.losses().is_empty() {
            events.number(bundle::LOST_EVENTS, 1);
        }
        let mut last_pid = None;
        for (index, event) in batch.events().enumerate() {
            let format = batch.format_at(index);
            let tells_of_tasks = self.encoder.encode(&event, format, &mut events);
            if last_pid.replace(event.pid()) != last_pid || tells_of_tasks {
                self.sightings.add(machine, &event, tells_of_tasks);
            }
            self.has_stacks = self.has_stacks || event.has_frames();
            if events.0.len() >= PACKET_SIZE {
                self.add_bundle(machine, batch.cpu(), &mut events);
            }
        }
        self.add_bundle(machine, batch.cpu(), &mut events);
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.out.0.len()
    }
}
