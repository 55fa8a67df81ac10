//! Puts a stream's packets in order, finds its losses, and cuts it into blocks.

use std::ops::Range;

use super::classes::Role;
use super::decode::advanced;
use super::packet::Packet;

/// A packet may have many megabytes, and a block's batch should stay in the processor's cache.
const PIECE_BITS: u64 = 8 * (32 << 10);
/// A packet with discarded events stays whole up to this size, so that its gap can be placed.
const LARGEST_LOSSY_BLOCK_BITS: u64 = 8 * (8 << 20);

/// A packet, with what it shows beside the one before it.
pub(super) struct OrderedPacket {
    pub(super) packet: Packet,
    /// Whether packets, or an unknown number of events, are missing before it.
    pub(super) follows_loss: bool,
    /// How many events the tracer has discarded since the packet before.
    pub(super) discarded: u64,
    /// When the packet before it ended.
    pub(super) previous_end_time: Option<u64>,
    /// The numbers of its blocks in the stream.
    pub(super) blocks: Range<usize>,
}

/// A packet, or a piece of one. Where its first event starts is known only from the block before.
pub(super) struct Block<'p> {
    pub(super) whole: &'p OrderedPacket,
    pub(super) is_first: bool,
    pub(super) is_last: bool,
    /// It has the events that start within these bits of the packet.
    pub(super) bits: Range<u64>,
}

/// `files` has the packets of each file of one stream.
pub(super) fn put_in_order(files: Vec<Vec<Packet>>) -> Vec<OrderedPacket> {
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
    let mut ordered = Vec::with_capacity(packets.len());
    for packet in packets {
        ordered.push(OrderedPacket::new(packet, ordered.last()));
    }
    ordered
}

/// Whether two files have different packets for the same time and number. Then they are of two runs
/// of the tracer, such as two boots of one firmware, although their streams have the same identity.
pub(super) fn contradict(file: &[Packet], other: &[Packet]) -> bool {
    let are_apart =
        |early: &[Packet], late: &[Packet]| early[early.len() - 1].begin_time < late[0].begin_time;
    if are_apart(file, other)
        || are_apart(other, file)
        || file[0].plan().bits_of(Role::Time).is_none()
    {
        return false;
    }
    let place = |packet: &Packet| (packet.begin_time, packet.sequence_number);
    file.iter().any(|packet| {
        let twin = other.binary_search_by_key(&place(packet), place);
        twin.is_ok_and(|twin| packet.differs_from(&other[twin]))
    })
}

impl OrderedPacket {
    fn new(packet: Packet, previous: Option<&OrderedPacket>) -> OrderedPacket {
        // Both counters may wrap. But one of 32 bits that makes half a turn has been reset, or was
        // never written because the machine crashed.
        let increase = |role, before: u64, now: u64| {
            let bits = packet.plan().bits_of(role).unwrap_or(64);
            let step = advanced(before, now, bits).saturating_sub(before);
            if now < before && step > i32::MAX as u64 {
                0
            } else {
                step
            }
        };
        let (follows_loss, discarded) = match previous.map(|previous| &previous.packet) {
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
        let bits = packet.bits_in_file();
        let block_count = if discarded > 0 && bits <= LARGEST_LOSSY_BLOCK_BITS {
            1
        } else {
            (bits / PIECE_BITS).max(1)
        };
        let first_block = previous.map_or(0, |previous| previous.blocks.end);
        let previous_end_time = previous.and_then(|previous| previous.packet.end_time);
        // The last piece cannot tell whether the events were discarded before the first.
        let may_have_early_gap = discarded > 0
            && block_count > 1
            && previous_end_time.is_some_and(|end| end < packet.begin_time);
        OrderedPacket {
            follows_loss: follows_loss || may_have_early_gap,
            discarded,
            previous_end_time,
            blocks: first_block..first_block + block_count as usize,
            packet,
        }
    }
}

pub(super) fn find_block(packets: &[OrderedPacket], number: usize) -> Option<Block<'_>> {
    let whole = packets.get(packets.partition_point(|packet| packet.blocks.end <= number))?;
    let start = (number - whole.blocks.start) as u64 * PIECE_BITS;
    let is_last = number + 1 == whole.blocks.end;
    let end = if is_last {
        whole.packet.bits_in_file()
    } else {
        start + PIECE_BITS
    };
    Some(Block {
        whole,
        is_first: start == 0,
        is_last,
        bits: start..end,
    })
}
