//! Reads the file `metadata`: plain or in packets, in CTF 1.8's language or in CTF 2's JSON.

use std::borrow::Cow;

use super::classes::{TraceClass, not_read};
use super::{json, tsdl};
use crate::base::abi::Abi;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::limits::Limits;

const MAGIC: u64 = 0x75d1_1d57;

/// Where the parts of a metadata packet's header are.
mod header {
    pub(super) const CONTENT_BITS: usize = 24;
    pub(super) const TOTAL_BITS: usize = 28;
    /// A byte each for compression and encryption.
    pub(super) const SCHEMES: usize = 32;
    pub(super) const MAJOR_VERSION: usize = 35;
    pub(super) const SIZE_IN_VERSION_1: usize = 37;
    pub(super) const SIZE_IN_VERSION_2: usize = 44;
}

pub(super) fn parse(file: &[u8], limits: &Limits) -> Result<TraceClass> {
    let is_order = |abi: &Abi| abi.read(file, 0, 4) == Some(MAGIC);
    let bytes = match [Abi::LITTLE_64, Abi::BIG_64].into_iter().find(is_order) {
        Some(abi) => Cow::Owned(contents_of_packets(file, abi)?),
        None => Cow::Borrowed(file),
    };
    let text = String::from_utf8_lossy(&bytes);
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\0');
    if text.trim_start().starts_with(json::SEPARATOR) {
        json::parse(text, limits)
    } else {
        tsdl::parse(text, limits)
    }
}

fn contents_of_packets(file: &[u8], abi: Abi) -> Result<Vec<u8>> {
    let mut contents = Vec::new();
    let mut offset = 0;
    while offset < file.len() {
        let (content, size) =
            read_packet(&file[offset..], abi).map_err(|error| error.at(offset as u64))?;
        contents.extend_from_slice(content);
        offset = offset.saturating_add(size);
    }
    Ok(contents)
}

/// A packet's content, and its size with the padding.
fn read_packet(packet: &[u8], abi: Abi) -> Result<(&[u8], usize)> {
    let cut = || Error::new(ErrorKind::Truncated, "the metadata ends within a packet");
    let number = |offset, size| abi.read(packet, offset, size).ok_or_else(cut);
    let start = match number(header::MAJOR_VERSION, 1)? {
        2 => header::SIZE_IN_VERSION_2,
        _ => header::SIZE_IN_VERSION_1,
    };
    let end = number(header::CONTENT_BITS, 4)? as usize / 8;
    let size = number(header::TOTAL_BITS, 4)? as usize / 8;
    if number(0, 4)? != MAGIC || end < start || size < end {
        return Err(Error::damaged(
            "a packet of the metadata has a wrong magic number or size",
        ));
    }
    if number(header::SCHEMES, 2)? != 0 {
        return Err(not_read("compressed or encrypted metadata"));
    }
    Ok((packet.get(start..end).ok_or_else(cut)?, size))
}
