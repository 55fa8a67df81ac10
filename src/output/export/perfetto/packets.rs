//! The envelope of all that is written.

use super::schema::{TRACE_PACKET, bundle, event, packet};
use crate::output::export::protobuf::Message;

/// Packets of one sequence share what has been interned. Each machine has its own.
#[derive(Clone, Copy)]
pub(super) enum Sequence {
    Events,
    Tracks,
    /// Of the kind of event with this number. Perfetto tells kinds of samples apart by their sequence.
    Samples(u16),
}

pub(super) fn write_packet(
    machine: usize,
    sequence: Sequence,
    out: &mut Message,
    fill: impl FnOnce(&mut Message),
) {
    // Sequence 1 is that of Perfetto's own service.
    let number = match sequence {
        Sequence::Events => 2,
        Sequence::Tracks => 3,
        Sequence::Samples(kind) => 4 + u64::from(kind),
    };
    out.nested(TRACE_PACKET, |packet| {
        packet.number(packet::SEQUENCE_ID, ((machine as u64) << 16) + number);
        if machine > 0 {
            packet.number(packet::MACHINE_ID, machine as u64);
        }
        fill(packet);
    });
}

/// A pid as Perfetto's unsigned number. An unknown task, -1, so gets a thread of its own.
pub(super) fn tid(pid: i32) -> u64 {
    u64::from(pid as u32)
}

/// Appends to a bundle an event whose own message has this `number`.
#[inline]
pub(super) fn add_event(
    (time, pid): (u64, i32),
    number: u32,
    bundle: &mut Message,
    fill: impl FnOnce(&mut Message),
) {
    // Perfetto would take the field for an event's flags for a second event.
    bundle.nested(bundle::EVENT, |out| {
        out.number(event::TIMESTAMP, time)
            .number(event::PID, tid(pid))
            .nested(number, fill);
    });
}
