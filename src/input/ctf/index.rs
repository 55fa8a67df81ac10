//! Finds the packets of a file, by going from one header to the next.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::classes::Role;
use super::decode::{Fault, advanced};
use super::packet::{DataFile, MAGIC, Packet, PacketReader};
use crate::base::abi::Abi;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::limits::Budget;
use crate::input::source::Source;

/// That of LTTng has about 80 bytes with its context.
const USUAL_HEADER: usize = 4096;
const LONGEST_HEADER: usize = 1 << 20;
/// DPDK writes this for a thread that is none of its own.
const NO_CPU: u64 = u32::MAX as u64;

pub(super) struct FileIndex {
    /// There is at least one.
    pub(super) packets: Vec<Packet>,
    /// What the first packet says of its stream.
    pub(super) instance: Option<u64>,
    pub(super) cpu: Option<u64>,
}

/// Gives `None` for a file without a packet. Damage that no packet comes before is put in `damage`.
pub(super) fn index_file(
    file: &Arc<DataFile>,
    budget: &mut Budget,
    damage: &mut Vec<Error>,
) -> Result<Option<FileIndex>> {
    let mut index = FileIndex {
        packets: Vec::new(),
        instance: None,
        cpu: None,
    };
    let mut offset = 0;
    let mut is_searching = false;
    while offset < file.source.len() {
        match index.add_packet(file, offset, is_searching) {
            Ok(size) => {
                budget.spend(4 * size_of::<Packet>() as u64, "the index of the packets")?;
                offset = offset.saturating_add(size);
                is_searching = false;
            }
            Err(error) if !error.is_damage() => return Err(error),
            Err(error) => {
                match index.packets.last_mut() {
                    _ if is_searching => {}
                    Some(last) => last.damage_after = Some(error),
                    None => damage.push(error),
                }
                is_searching = true;
                offset = next_magic(file, offset + 1).unwrap_or(u64::MAX);
            }
        }
    }
    if size_in_lttngs_index(&file.path).is_some_and(|size| size > file.source.len()) {
        let error = Error::new(
            ErrorKind::Truncated,
            "the file lacks packets that its index lists",
        )
        .at(file.source.len())
        .in_file(Some(&file.path));
        match index.packets.last_mut() {
            Some(last) => _ = last.damage_after.get_or_insert(error),
            None if is_searching => {}
            None => damage.push(error),
        }
    }
    Ok((!index.packets.is_empty()).then_some(index))
}

/// An error for each stream in a trace's folder whose file is gone, although its index lists packets.
pub(super) fn missing_files(folder: &Path) -> Vec<Error> {
    let indexes = std::fs::read_dir(folder.join("index"))
        .into_iter()
        .flatten()
        .flatten();
    let mut paths =
        Vec::from_iter(indexes.filter_map(|index| Some(folder.join(index.path().file_stem()?))));
    paths.retain(|path| !path.exists() && size_in_lttngs_index(path).is_some());
    paths.sort();
    let error = |path: &PathBuf| {
        Error::damaged("this stream's file is gone, and its index is still there")
            .in_file(Some(path))
    };
    paths.iter().map(error).collect()
}

/// Where the last packet ends by `index/NAME.idx`. Only that tells of a file that is cut between packets.
fn size_in_lttngs_index(path: &Path) -> Option<u64> {
    const INDEX_MAGIC: u64 = 0xc1f1_dcc1;
    const HEADER_SIZE: u64 = 16;
    let mut name = path.file_name()?.to_owned();
    name.push(".idx");
    let path = Some(path.with_file_name("index").join(name)).filter(|path| path.is_file())?;
    let index = Source::unmapped(File::open(path).ok()?).ok()?;
    let number = |offset, size| Abi::BIG_64.read(&index.read(offset, size).ok()?, 0, size);
    let entry_size = number(12, 4).filter(|_| number(0, 4) == Some(INDEX_MAGIC))?;
    let last = (index.len() - HEADER_SIZE)
        .checked_div(entry_size)?
        .checked_sub(1)?;
    // An entry starts with the packet's offset in bytes and its size in bits.
    let entry = HEADER_SIZE + last * entry_size;
    number(entry, 8)?.checked_add(number(entry + 8, 8)? / 8)
}

fn next_magic(file: &DataFile, start: u64) -> Option<u64> {
    let is_magic = |_, bytes: &[u8]| {
        bytes.starts_with(&MAGIC.to_le_bytes()) || bytes.starts_with(&MAGIC.to_be_bytes())
    };
    file.source.search(start..file.source.len(), 4, is_magic)
}

impl FileIndex {
    /// Returns the packet's size in bytes.
    fn add_packet(&mut self, file: &Arc<DataFile>, offset: u64, is_searching: bool) -> Result<u64> {
        let mut bytes = file.source.read_up_to(offset, USUAL_HEADER)?;
        // A search tries many places, and must not go far at each.
        if !is_searching
            && matches!(
                PacketReader::new(&bytes, &file.schema, 0),
                Err(Fault::BeyondTheEnd)
            )
        {
            bytes = file.source.read_up_to(offset, LONGEST_HEADER)?;
        }
        let is_rest_of_file = offset + bytes.len() as u64 == file.source.len();
        let earlier_time = self
            .packets
            .last()
            .map_or(0, |last| last.end_time.unwrap_or(0).max(last.begin_time));
        let reader =
            PacketReader::new(&bytes, &file.schema, earlier_time).map_err(|fault| match fault {
                Fault::BeyondTheEnd if is_rest_of_file => file.cut(),
                _ => file.bad_header(offset, fault),
            })?;
        let header = &reader.decoder;

        let bits_left = 8 * (file.source.len() - offset);
        let total_bits = match (header.role(Role::TotalBits), header.role(Role::ContentBits)) {
            (Some(total), _) => total,
            (None, Some(content)) => content.saturating_add(7) / 8 * 8,
            (None, None) => bits_left,
        };
        let content_bits = header.role(Role::ContentBits).unwrap_or(total_bits);
        if total_bits == 0
            || total_bits % 8 != 0
            || !(header.position..=total_bits).contains(&content_bits)
        {
            return Err(file.damage(
                offset,
                format!("a packet cannot have {content_bits} bits of content in {total_bits}"),
            ));
        }
        let is_cut = total_bits > bits_left;
        if is_cut && next_magic(file, offset + content_bits.min(bits_left) / 8).is_some() {
            return Err(file.damage(offset, "a packet's size goes beyond the packets after it"));
        }
        match self.packets.first() {
            Some(first) if first.stream_class != reader.stream_class => {
                return Err(file.damage(
                    offset,
                    "a packet is of another class of streams than the first",
                ));
            }
            Some(_) => {}
            None => {
                (self.instance, self.cpu) = (
                    header.role(Role::StreamInstance),
                    header.role(Role::Cpu).filter(|&cpu| cpu != NO_CPU),
                )
            }
        }
        let end_time = header
            .role(Role::EndTime)
            .zip(reader.stream.bits_of(Role::EndTime));
        self.packets.push(Packet {
            file: file.clone(),
            offset,
            stream_class: reader.stream_class,
            header_bits: header.position,
            content_bits,
            total_bits,
            begin_time: header.time,
            end_time: end_time.map(|(low, bits)| advanced(header.time, low, bits)),
            sequence_number: header.role(Role::SequenceNumber),
            discarded: header.role(Role::Discarded).unwrap_or(0),
            damage_after: is_cut.then(|| file.cut()),
        });
        Ok(total_bits / 8)
    }
}
