//! Perfetto's protobuf: each CPU's events in bundles, as its own recorder writes them.

mod events;
mod schema;

use std::collections::BTreeMap;
use std::io::Write;

use super::protobuf::Message;
use crate::{Event, EventBatch, Result, Scan, Trace};
use events::Encoder;
use schema::{TRACE_PACKET, bundle, interned, packet, process_tree, system_info};

/// A packet ends after about this many bytes.
const PACKET_SIZE: usize = 64 << 10;

/// What is kept for each trace, which Perfetto takes for a machine.
struct Machine<'t> {
    trace: &'t Trace,
    number: u64,
    encoder: Encoder<'t>,
    /// By pid: the last name, and the process if anything has told it.
    tasks: BTreeMap<i32, (Vec<u8>, Option<i32>)>,
    last_pid: i32,
}

pub(super) fn write(scan: &Scan<'_>, out: &mut dyn Write) -> Result<()> {
    let mut machines = Vec::new();
    for (&trace, number) in scan.traces().iter().zip(0..) {
        let machine = Machine {
            trace,
            number,
            encoder: Encoder::default(),
            tasks: BTreeMap::new(),
            last_pid: 0,
        };
        machine.write_start(out)?;
        machines.push(machine);
    }
    // Perfetto sorts what it loads.
    for batch in scan.clone().forwards().learn_task_names().batches() {
        let batch = batch?;
        if let Some(machine) = machines
            .iter_mut()
            .find(|machine| std::ptr::eq(machine.trace, batch.trace()))
        {
            machine.write_batch(&batch, out)?;
        }
    }
    machines
        .iter()
        .try_for_each(|machine| machine.write_tasks(out))
}

impl<'t> Machine<'t> {
    fn write_packet(&self, out: &mut dyn Write, fill: impl FnOnce(&mut Message)) -> Result<()> {
        let mut trace = Message::default();
        trace.nested(TRACE_PACKET, |packet| {
            // Sequence 1 is that of Perfetto's own service.
            packet.number(packet::SEQUENCE_ID, self.number + 2);
            if self.number > 0 {
                packet.number(packet::MACHINE_ID, self.number);
            }
            fill(packet);
        });
        Ok(out.write_all(&trace.0)?)
    }

    fn write_start(&self, out: &mut dyn Write) -> Result<()> {
        self.write_packet(out, |packet| {
            _ = packet.number(packet::SEQUENCE_FLAGS, packet::STATE_CLEARED)
        })?;
        let Some(uname) = self.trace.metadata().uname() else {
            return Ok(());
        };
        let mut utsname = Message::default();
        utsname.text(system_info::SYSTEM, uname.system().as_bytes());
        utsname.text(system_info::RELEASE, uname.release().as_bytes());
        utsname.text(system_info::MACHINE, uname.machine().as_bytes());
        self.write_packet(out, |packet| {
            _ = packet.nested(packet::SYSTEM_INFO, |info| {
                _ = info.bytes(system_info::UTSNAME, &utsname.0)
            })
        })
    }

    fn write_batch(&mut self, batch: &EventBatch<'t>, out: &mut dyn Write) -> Result<()> {
        // Perfetto has no unknown CPU.
        if batch.cpu() == Event::UNKNOWN_CPU {
            return Err(crate::base::faults::invalid(
                "Perfetto needs the CPU of each event; record with `perf record --sample-cpu`",
            ));
        }
        let mut events = Message::default();
        if !batch.losses().is_empty() {
            events.number(bundle::LOST_EVENTS, 1);
        }
        for (index, event) in batch.events().enumerate() {
            self.note_task(&event);
            self.encoder
                .encode(&event, batch.format_at(index), &mut events);
            if events.0.len() >= PACKET_SIZE {
                self.write_bundle(batch.cpu(), &mut events, out)?;
            }
        }
        self.write_bundle(batch.cpu(), &mut events, out)
    }

    fn write_bundle(&mut self, cpu: u32, events: &mut Message, out: &mut dyn Write) -> Result<()> {
        if events.0.is_empty() {
            return Ok(());
        }
        let mut symbols = Message::default();
        for (id, name) in self.encoder.take_new_symbols() {
            symbols.nested(interned::KERNEL_SYMBOL, |symbol| {
                _ = symbol.number(interned::ID, id).bytes(interned::TEXT, &name)
            });
        }
        self.write_packet(out, |packet| {
            if !symbols.0.is_empty() {
                packet.bytes(packet::INTERNED_DATA, &symbols.0);
            }
            packet.nested(packet::FTRACE_EVENTS, |bundle| {
                bundle
                    .number(bundle::CPU, cpu.into())
                    .0
                    .append(&mut events.0)
            });
        })
    }

    #[inline]
    fn note_task(&mut self, event: &Event<'_>) {
        let process = event.process_id().or_else(|| atrace_process(event));
        let is_same = std::mem::replace(&mut self.last_pid, event.pid()) == event.pid();
        if event.pid() <= 0 || is_same && process.is_none() {
            return;
        }
        let (name, known_process) = self.tasks.entry(event.pid()).or_default();
        if let Some(current) = event.task_name_bytes() {
            current.clone_into(name);
        }
        *known_process = process.or(*known_process);
    }

    /// A thread whose process is unknown stands for a process of its own.
    fn write_tasks(&self, out: &mut dyn Write) -> Result<()> {
        for tasks in Vec::from_iter(&self.tasks).chunks(1000) {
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
            self.write_packet(out, |packet| {
                _ = packet.bytes(packet::PROCESS_TREE, &tree.0)
            })?;
        }
        Ok(())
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
