//! The start of a file, which says how to read the rest.

use std::sync::Arc;

use super::assemble::assemble;
use super::draft::Draft;
use super::reader::Reader;
use super::{v6, v7};
use crate::base::abi::Abi;
use crate::base::error::{Error, Result};
use crate::base::strings::parse_digits;
use crate::input::contents::Contents;
use crate::input::settings::Settings;
use crate::input::source::Source;

pub(crate) const MAGIC: &[u8] = b"\x17\x08\x44tracing";

/// Whether these first bytes are those of a trace.dat, which may be cut within its signature.
pub(crate) fn could_start_with(start: &[u8]) -> bool {
    !start.is_empty() && (start.starts_with(MAGIC) || MAGIC.starts_with(start))
}

/// `file_size` is less than the size of `source` if the whole file was compressed.
pub(crate) fn read(source: &Arc<Source>, file_size: u64, settings: &Settings) -> Result<Contents> {
    let mut reader = Reader::new(source, Abi::LITTLE_64, 0);
    reader.skip(MAGIC.len() as u64, "its signature")?;
    let version = read_version(&mut reader)?;

    let abi_offset = reader.at;
    reader.abi = read_abi(&mut reader)?;
    let page_size = reader.u32("the preamble")?;
    let mut draft = Draft::new(source, file_size, &settings.limits, reader.abi, page_size);
    draft
        .check_page_size(page_size)
        .map_err(|error| error.at(abi_offset + 2))?;
    match version {
        7 => v7::read(&mut draft, reader, settings.salvage)?,
        _ => v6::read(&mut draft, reader)?,
    }
    assemble(draft, version, settings)
}

pub(super) fn read_abi(reader: &mut Reader<'_>) -> Result<Abi> {
    let at = reader.at;
    match *reader.bytes(2, "the preamble")? {
        [order @ (0 | 1), long @ (4 | 8)] => Ok(Abi::new(order == 1, long == 8)),
        _ => Err(Error::damaged("the byte order or the word size is not valid").at(at)),
    }
}

fn read_version(reader: &mut Reader<'_>) -> Result<u32> {
    match parse_digits(reader.name("the file version")?.as_bytes(), 10) {
        Some(version @ ..=7) => Ok(version as u32),
        Some(newer) => Err(Error::unsupported(format!(
            "this is a trace.dat of version {newer}, and only 6 and 7 are known; \
             update tracedat, or run `trace-cmd convert --file-version 7`"
        ))),
        None => Err(Error::damaged("the file version is not a number").at(MAGIC.len() as u64)),
    }
}
