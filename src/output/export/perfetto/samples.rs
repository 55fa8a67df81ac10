//! Each event that has a call chain, as a sample for Perfetto's flame graph.

use std::hash::Hash;
use std::io::Write;

use foldhash::HashMap;

use super::packets::{Sequence, tid, write_packet};
use super::schema::{interned, packet, sample};
use super::threads::Threads;
use crate::analysis::machines::Machines;
use crate::format::kernel::StoredFrames;
use crate::output::export::protobuf::Message;
use crate::{Event, Frame, Result, Scan};

/// After so many different stacks a kind interns afresh, so that memory stays bounded.
const MOST_STACKS: usize = 100_000;
/// Perfetto shows frames of a mapping with this name as the kernel's.
const KERNEL_MAPPING: &[u8] = b"kernel";

/// The samples of one kind of event on one machine.
struct Kind {
    sequence: Sequence,
    tables: Interned,
    counts_by_cpu: HashMap<u32, u64>,
}

/// The numbers of all that has been told.
#[derive(Default)]
struct Interned {
    /// By a kernel's address, and a chain of that kernel.
    stacks: HashMap<(usize, StoredFrames), u64>,
    /// By a function and a mapping.
    frames: HashMap<(u64, u64), u64>,
    functions: HashMap<String, u64>,
    mappings: HashMap<Vec<u8>, u64>,
    /// What the next packet has to tell.
    new: Message,
}

pub(super) fn write(
    scan: &Scan<'_>,
    machines: &Machines,
    threads: &Threads,
    out: &mut dyn Write,
) -> Result<()> {
    let (mut kinds, mut packets) = (HashMap::default(), Message::default());
    let mut key = (0, StoredFrames::default());
    let mut events = scan.clone().call_chains().events();
    while let Some(event) = events.next_ref()? {
        if !event.has_frames() {
            continue;
        }
        let (machine, count) = (machines.number(event.trace()), kinds.len());
        let kind = kinds
            .entry(event.format().unique_id())
            .or_insert_with(|| Kind {
                sequence: Sequence::Samples(count as u16),
                tables: Interned::default(),
                counts_by_cpu: HashMap::default(),
            });
        packets.0.clear();
        if kind.tables.stacks.is_empty() || kind.tables.stacks.len() >= MOST_STACKS {
            kind.start_afresh(machine, event.name(), &mut packets);
        }
        key.0 = std::ptr::from_ref(event.kernel()).addr();
        key.1.clear();
        key.1.add(event.callers());
        let stack = kind.tables.stack(&key, event);
        let process = threads.process_at((machine, event.pid()), event.timestamp());
        kind.add_sample((machine, process), event, stack, &mut packets);
        out.write_all(&packets.0)?;
    }
    Ok(())
}

impl Kind {
    fn start_afresh(&mut self, machine: usize, name: &str, out: &mut Message) {
        self.tables = Interned::default();
        write_packet(machine, self.sequence, out, |packet| {
            packet.number(packet::SEQUENCE_FLAGS, packet::STATE_CLEARED);
            packet.nested(packet::DEFAULTS, |defaults| {
                defaults.nested(sample::DEFAULTS, |defaults| {
                    defaults.nested(sample::TIMEBASE, |timebase| {
                        timebase.text(sample::TIMEBASE_NAME, name.as_bytes());
                    });
                });
            });
        });
    }

    fn add_sample(
        &mut self,
        (machine, process): (usize, i32),
        event: &Event<'_>,
        stack: u64,
        out: &mut Message,
    ) {
        let count = self.counts_by_cpu.entry(event.cpu()).or_default();
        *count += 1;
        let is_in_user = event.callers().kernel.is_empty();
        let mode = if is_in_user {
            sample::IN_USER
        } else {
            sample::IN_KERNEL
        };
        write_packet(machine, self.sequence, out, |packet| {
            packet.number(packet::TIMESTAMP, event.timestamp());
            if !self.tables.new.0.is_empty() {
                packet.bytes(
                    packet::INTERNED_DATA,
                    &std::mem::take(&mut self.tables.new.0),
                );
            }
            packet.nested(packet::PERF_SAMPLE, |out| {
                out.number(sample::CPU, event.cpu().into())
                    .number(sample::PID, tid(process))
                    .number(sample::TID, tid(event.pid()))
                    .number(sample::CALL_STACK, stack)
                    .number(sample::CPU_MODE, mode)
                    .number(sample::COUNT, *count);
            });
        });
    }
}

/// The number of `key`. If it is new, `tell` gets that.
fn intern<K: Hash + Eq>(table: &mut HashMap<K, u64>, key: K, tell: impl FnOnce(&K, u64)) -> u64 {
    let next = table.len() as u64 + 1;
    *table.entry(key).or_insert_with_key(|key| {
        tell(key, next);
        next
    })
}

impl Interned {
    fn stack(&mut self, key: &(usize, StoredFrames), event: &Event<'_>) -> u64 {
        if let Some(&id) = self.stacks.get(key) {
            return id;
        }
        let frames = Vec::from_iter(event.frames().map(|frame| self.frame(&frame)));
        intern(&mut self.stacks, key.clone(), |_, id| {
            self.new.nested(interned::CALL_STACK, |stack| {
                stack.number(interned::ID, id);
                for &frame in frames.iter().rev() {
                    stack.number(interned::STACK_FRAME, frame);
                }
            });
        })
    }

    fn frame(&mut self, frame: &Frame<'_>) -> u64 {
        let new = &mut self.new;
        let function = intern(&mut self.functions, frame.to_string(), |name, id| {
            add_text(interned::FUNCTION_NAME, id, name.as_bytes(), new)
        });
        let path = match frame.is_user() {
            true => frame.module_bytes().unwrap_or_default(),
            false => KERNEL_MAPPING,
        };
        // Perfetto puts a slash before each part of a path.
        let path = path.strip_prefix(b"/").unwrap_or(path);
        let mapping = intern(&mut self.mappings, path.to_vec(), |path, id| {
            add_text(interned::MAPPING_PATH, id, path, new);
            new.nested(interned::MAPPING, |mapping| {
                mapping
                    .number(interned::ID, id)
                    .number(interned::MAPPING_PATH_PART, id);
            });
        });
        intern(&mut self.frames, (function, mapping), |_, id| {
            new.nested(interned::FRAME, |frame| {
                frame
                    .number(interned::ID, id)
                    .number(interned::FRAME_NAME, function)
                    .number(interned::FRAME_MAPPING, mapping);
            });
        })
    }
}

fn add_text(table: u32, id: u64, text: &[u8], out: &mut Message) {
    out.nested(table, |entry| {
        entry.number(interned::ID, id).text(interned::TEXT, text);
    });
}
