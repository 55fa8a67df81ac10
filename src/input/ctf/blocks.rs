//! Puts a stream's packets in order, finds its losses, and cuts it into blocks.

use std::ops::Range;

use super::classes::Role;
use super::decode::advanced;
use super::packet::{Packet, PacketReader};
use crate::base::error::Result;

/// A block is decoded all at once, so a packet that is larger is cut into pieces.
const LARGEST_WHOLE_PACKET_BITS: u64 = 8 * (8 << 20);
const PIECE_BITS: u64 = 8 * (1 << 20);

/// A packet, or a piece of one.
#[derive(Clone)]
pub(super) struct Block {
    pub(super) packet: Packet,
    /// Its events start within these bits of the packet. A start of 0 is the end of the header.
    pub(super) bits: Range<u64>,
    /// The clock's value before its first event.
    pub(super) time: u64,
    /// Whether packets, or an unknown number of events, are missing before it.
    pub(super) follows_loss: bool,
    /// How many events the tracer has discarded since the packet before.
    pub(super) discarded: u64,
    /// When the packet before it ended.
    pub(super) previous_end_time: Option<u64>,
}

/// `files` has the packets of each file of one stream.
pub(super) fn blocks_of(files: Vec<Vec<Packet>>) -> Result<Vec<Block>> {
    let has_several_files = files.len() > 1;
    let mut packets = Vec::from_iter(files.into_iter().flatten());
    if has_several_files && packets[0].plan().bits_of(Role::Time).is_some() {
        // Files are used in a ring, and snapshots overlap. Of a packet that is there twice, the fuller counts.
        packets.sort_by_key(|packet| {
            (
                packet.begin_time,
                packet.sequence_number,
                std::cmp::Reverse(packet.content_bits),
            )
        });
        packets.dedup_by_key(|packet| {
            (
                packet.begin_time,
                packet.sequence_number.unwrap_or(packet.content_bits),
            )
        });
    }
    let mut blocks = Vec::<Block>::new();
    let mut time = 0;
    for packet in packets {
        let mut block = whole_block(packet, blocks.last().map(|block| &block.packet));
        let needs_earlier_times = block.packet.plan().needs_earlier_times;
        if needs_earlier_times {
            block.time = time;
        }
        if needs_earlier_times || block.bits.end > LARGEST_WHOLE_PACKET_BITS {
            time = add_pieces(block, &mut blocks)?;
        } else {
            blocks.push(block);
        }
    }
    Ok(blocks)
}

fn whole_block(packet: Packet, previous: Option<&Packet>) -> Block {
    // Both counters may wrap.
    let increase = |role, before: u64, now| {
        advanced(before, now, packet.plan().bits_of(role).unwrap_or(64)).saturating_sub(before)
    };
    let (follows_loss, discarded) = match previous {
        Some(previous) => {
            let numbers = previous.sequence_number.zip(packet.sequence_number);
            let lacks_packets = numbers
                .is_some_and(|(before, now)| increase(Role::SequenceNumber, before, now) > 1);
            (
                lacks_packets,
                increase(Role::Discarded, previous.discarded, packet.discarded),
            )
        }
        // The count includes those of the packets that this trace no longer has.
        None if packet.sequence_number.is_some_and(|number| number > 0) => {
            (packet.discarded > 0, 0)
        }
        None => (false, packet.discarded),
    };
    Block {
        bits: 0..packet.content_bits,
        time: packet.begin_time,
        follows_loss,
        discarded,
        previous_end_time: previous.and_then(|previous| previous.end_time),
        packet,
    }
}

/// Reads through a packet to find where each piece starts, and returns the clock's last value.
/// Damage is left for the scan that gets to it.
fn add_pieces(mut rest: Block, blocks: &mut Vec<Block>) -> Result<u64> {
    let file = rest.packet.file.clone();
    let bytes = file.source.read_up_to(
        rest.packet.offset,
        usize::try_from(rest.bits.end.div_ceil(8)).unwrap_or(usize::MAX),
    )?;
    let mut time = rest.time;
    if let Ok(mut reader) = PacketReader::new(&bytes, &file.schema, time) {
        reader.decoder.end_at(rest.bits.end);
        while reader.decoder.position < rest.bits.end && reader.next_event().is_ok() {
            reader.decoder.payloads.clear();
            time = reader.decoder.time;
            let position = reader.decoder.position;
            if position - rest.bits.start >= PIECE_BITS && position < rest.bits.end {
                let packet = Packet {
                    damage_after: None,
                    ..rest.packet.clone()
                };
                blocks.push(Block {
                    packet,
                    bits: rest.bits.start..position,
                    discarded: 0,
                    ..rest
                });
                rest = Block {
                    bits: position..rest.bits.end,
                    time,
                    follows_loss: false,
                    previous_end_time: None,
                    ..rest
                };
            }
        }
    }
    blocks.push(rest);
    Ok(time)
}
