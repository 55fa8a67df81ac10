//! Perfetto's protobuf: each CPU's events in bundles, as its own recorder writes them.

mod events;
mod schema;

use std::collections::BTreeMap;
use std::io::Write;

use foldhash::HashMap;

use super::layout::file_number;
use super::protobuf::Message;
use crate::base::executor::with_threads;
use crate::base::faults::invalid;
use crate::output::encode_batches::{BatchEncoder, encode_batches};
use crate::{Event, EventBatch, Result, Scan, Trace};
use events::{Encoder, Symbols};
use schema::{TRACE_PACKET, bundle, interned, packet, process_tree, system_info};

/// A packet ends after about this many bytes.
const PACKET_SIZE: usize = 64 << 10;

/// The last name of a thread, and its process if anything has told it.
type Thread = (Vec<u8>, Option<i32>);

/// What is kept for each trace, which Perfetto takes for a machine.
#[derive(Default)]
struct Machine {
    threads: BTreeMap<i32, Thread>,
    last_pid: i32,
}

/// What a worker has learnt of one machine's threads.
#[derive(Clone, Default)]
struct Sightings {
    /// The first event counts only if it begins a task's turn, which the worker cannot know.
    first: Option<(i32, Thread)>,
    threads: HashMap<i32, Thread>,
    last_pid: i32,
}

/// A worker's packets.
struct Packets<'s, 't> {
    scan: &'s Scan<'t>,
    encoder: Encoder<'s, 't>,
    out: Message,
    /// Symbols get their numbers in the order of the file. So a batch that has a new one is left to the
    /// thread that writes. Each is here with its place in `out`.
    left_over: Vec<(usize, EventBatch<'t>)>,
    left_over_bytes: usize,
    /// By machine.
    sightings: BTreeMap<usize, Sightings>,
}

pub(super) fn write(scan: &Scan<'_>, out: &mut dyn Write) -> Result<()> {
    let mut message = Message::default();
    for (number, trace) in scan.traces().iter().enumerate() {
        write_start(number, trace, &mut message);
    }
    out.write_all(&message.0)?;
    let mut machines = Vec::from_iter(scan.traces().iter().map(|_| Machine::default()));
    let symbols = Vec::from_iter(scan.traces().iter().map(|_| Symbols::default()));
    // Perfetto sorts what it loads.
    let source = scan.clone().forwards().learn_task_names();
    let blank = Packets::new(scan, &symbols);
    with_threads(scan.thread_count(), |executor| {
        encode_batches(&source, executor, blank, &mut |packets| {
            for (number, sightings) in std::mem::take(&mut packets.sightings) {
                machines[number].add(sightings);
            }
            packets.write(out)
        })
    })?;
    message.0.clear();
    for (number, machine) in machines.iter().enumerate() {
        machine.write_threads(number, &mut message);
    }
    Ok(out.write_all(&message.0)?)
}

fn write_packet(machine: usize, out: &mut Message, fill: impl FnOnce(&mut Message)) {
    out.nested(TRACE_PACKET, |packet| {
        // Sequence 1 is that of Perfetto's own service.
        packet.number(packet::SEQUENCE_ID, machine as u64 + 2);
        if machine > 0 {
            packet.number(packet::MACHINE_ID, machine as u64);
        }
        fill(packet);
    });
}

fn write_start(machine: usize, trace: &Trace, out: &mut Message) {
    write_packet(machine, out, |packet| {
        packet.number(packet::SEQUENCE_FLAGS, packet::STATE_CLEARED);
    });
    let Some(uname) = trace.metadata().uname() else {
        return;
    };
    let mut utsname = Message::default();
    utsname.text(system_info::SYSTEM, uname.system().as_bytes());
    utsname.text(system_info::RELEASE, uname.release().as_bytes());
    utsname.text(system_info::MACHINE, uname.machine().as_bytes());
    write_packet(machine, out, |packet| {
        packet.nested(packet::SYSTEM_INFO, |info| {
            info.bytes(system_info::UTSNAME, &utsname.0);
        });
    });
}

impl<'s, 't> Packets<'s, 't> {
    fn new(scan: &'s Scan<'t>, symbols: &'s [Symbols]) -> Packets<'s, 't> {
        Packets {
            scan,
            encoder: Encoder::new(symbols),
            out: Message::default(),
            left_over: Vec::new(),
            left_over_bytes: 0,
            sightings: BTreeMap::new(),
        }
    }

    fn write(&mut self, out: &mut dyn Write) -> Result<()> {
        let (end, mut written) = (self.out.0.len(), 0);
        self.encoder.symbols.may_add = true;
        for (place, batch) in std::mem::take(&mut self.left_over) {
            out.write_all(&self.out.0[written..place])?;
            written = place;
            self.encode(&batch);
            out.write_all(&self.out.0[end..])?;
            self.out.0.truncate(end);
        }
        self.encoder.symbols.may_add = false;
        out.write_all(&self.out.0[written..])?;
        self.out.0.clear();
        self.left_over_bytes = 0;
        Ok(())
    }

    fn encode(&mut self, batch: &EventBatch<'t>) {
        let machine = file_number(self.scan, batch.trace()) as usize;
        self.encoder.symbols.machine = machine;
        let mut events = Message(Vec::with_capacity(PACKET_SIZE + PACKET_SIZE / 8));
        if !batch.losses().is_empty() {
            events.number(bundle::LOST_EVENTS, 1);
        }
        for (index, event) in batch.events().enumerate() {
            self.encoder
                .encode(&event, batch.format_at(index), &mut events);
            if events.0.len() >= PACKET_SIZE {
                self.add_bundle(machine, batch.cpu(), &mut events);
            }
        }
        self.add_bundle(machine, batch.cpu(), &mut events);
    }

    fn add_bundle(&mut self, machine: usize, cpu: u32, events: &mut Message) {
        if events.0.is_empty() {
            return;
        }
        let mut symbols = Message::default();
        for (id, name) in self.encoder.symbols.new.drain(..) {
            symbols.nested(interned::KERNEL_SYMBOL, |symbol| {
                symbol.number(interned::ID, id).bytes(interned::TEXT, &name);
            });
        }
        write_packet(machine, &mut self.out, |packet| {
            if !symbols.0.is_empty() {
                packet.bytes(packet::INTERNED_DATA, &symbols.0);
            }
            packet.nested(packet::FTRACE_EVENTS, |bundle| {
                bundle.number(bundle::CPU, cpu.into());
                bundle.0.append(&mut events.0);
            });
        });
    }
}

/// A clone has no packets.
impl Clone for Packets<'_, '_> {
    fn clone(&self) -> Self {
        Packets::new(self.scan, self.encoder.symbols.shared)
    }
}

impl<'t> BatchEncoder<'t> for Packets<'_, 't> {
    fn add_batch(&mut self, batch: EventBatch<'t>) -> Result<()> {
        // Perfetto has no unknown CPU.
        if batch.cpu() == Event::UNKNOWN_CPU {
            return Err(invalid(
                "Perfetto needs the CPU of each event; record with `perf record --sample-cpu`",
            ));
        }
        let machine = file_number(self.scan, batch.trace()) as usize;
        let sightings = self.sightings.entry(machine).or_default();
        batch.events().for_each(|event| sightings.add(&event));

        let place = self.out.0.len();
        self.encode(&batch);
        if std::mem::take(&mut self.encoder.symbols.lacks_one) {
            self.left_over_bytes += self.out.0.len() - place;
            self.out.0.truncate(place);
            self.left_over.push((place, batch));
        }
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.out.0.len() + self.left_over_bytes
    }
}

impl Sightings {
    /// A thread is looked at when its turn begins, and when an event tells its process.
    #[inline]
    fn add(&mut self, event: &Event<'_>) {
        let (pid, process) = (
            event.pid(),
            event.process_id().or_else(|| atrace_process(event)),
        );
        let is_same = std::mem::replace(&mut self.last_pid, pid) == pid;
        let name = || event.task_name_bytes().unwrap_or_default();
        if self.first.is_none() {
            self.first = Some((pid, (name().to_vec(), process)));
        } else if pid > 0 && (!is_same || process.is_some()) {
            update(self.threads.entry(pid).or_default(), name(), process);
        }
    }
}

fn update((known_name, known_process): &mut Thread, name: &[u8], process: Option<i32>) {
    if !name.is_empty() {
        name.clone_into(known_name);
    }
    *known_process = process.or(*known_process);
}

impl Machine {
    fn add(&mut self, sightings: Sightings) {
        let Some(first @ (pid, (_, process))) = sightings.first else {
            return;
        };
        let counts = pid > 0 && (pid != self.last_pid || process.is_some());
        for (pid, (name, process)) in counts.then_some(first).into_iter().chain(sightings.threads) {
            update(self.threads.entry(pid).or_default(), &name, process);
        }
        self.last_pid = sightings.last_pid;
    }

    /// A thread whose process is unknown stands for a process of its own.
    fn write_threads(&self, machine: usize, out: &mut Message) {
        for tasks in Vec::from_iter(&self.threads).chunks(1000) {
            let mut tree = Message::default();
            for &(&pid, (name, process)) in tasks {
                tree.nested(process_tree::THREAD, |thread| {
                    thread
                        .number(process_tree::TID, pid as u64)
                        .number(process_tree::TGID, process.unwrap_or(pid) as u64);
                    if !name.is_empty() {
                        thread.text(process_tree::NAME, name);
                    }
                });
            }
            write_packet(machine, out, |packet| {
                packet.bytes(packet::PROCESS_TREE, &tree.0);
            });
        }
    }
}

/// An atrace marker that begins a slice names its thread's process, as in `B|1234|draw`.
fn atrace_process(event: &Event<'_>) -> Option<i32> {
    if event.name() != "print" {
        return None;
    }
    let text = event.text("buf").ok()?;
    text.strip_prefix("B|")?.split('|').next()?.parse().ok()
}
