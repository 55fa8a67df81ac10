//! What the decoder of single pages needs from the inputs.

use std::path::PathBuf;

use super::contents::Contents;
use super::dat::tracefs::{BufferFolder, Header, page_shape};
use super::dat::{PageLayout, decode_pages};
use super::settings::Settings;
use crate::base::abi::Abi;
use crate::base::error::{Error, Result};
use crate::stream::batch::{Batch, NoBlocks, Recording};

/// The order of the bytes in a kernel's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ByteOrder {
    /// The least significant comes first.
    Little,
    /// The most significant comes first.
    Big,
}

impl ByteOrder {
    /// That of the machine which runs this program.
    pub const NATIVE: ByteOrder = if cfg!(target_endian = "big") {
        ByteOrder::Big
    } else {
        ByteOrder::Little
    };
}

/// It is an error if a format does not parse.
pub(crate) fn describe_pages(
    header_page: &[u8],
    formats: Vec<(String, Vec<u8>)>,
    cpu_count: u32,
    order: ByteOrder,
) -> Result<Contents> {
    let (settings, (is_wide, page_size)) = (Settings::default(), page_shape(header_page)?);
    if cpu_count as usize > settings.limits.streams {
        return Err(Error::limit(
            "the number of CPUs",
            settings.limits.streams,
            "max_streams",
        ));
    }
    let cpus = (0..cpu_count).map(|cpu| (cpu, PathBuf::new())).collect();
    let buffer = BufferFolder {
        name: String::new(),
        clock: None,
        page_size,
        cpus,
    };
    let header = Header {
        formats,
        ..Header::new(Abi::new(order == ByteOrder::Big, is_wide), vec![buffer])
    };
    let mut contents = header.into_contents(&settings, |_, _, _| Ok(Some(Box::new(NoBlocks))))?;
    contents.damage.pop().map_or(Ok(contents), Err)
}

pub(crate) fn decode_page(batch: &mut Batch<'_>, recording: &Recording, size: usize) {
    let layout = PageLayout {
        abi: recording.kernel.abi,
        size,
        ancient: false,
        common: recording.catalog.common,
    };
    decode_pages(batch, layout, |error, position| {
        Some(error.at(position as u64))
    });
}
