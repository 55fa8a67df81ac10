//! A stretch of the file that holds metadata, compressed or not.

use std::sync::Arc;

use super::reader::Reader;
use crate::base::abi::Abi;
use crate::base::compression::{Compression, Decompressor};
use crate::base::error::{Error, Result};
use crate::base::limits::Limits;
use crate::input::source::Source;
use crate::kernel::Table;

/// A stretch of the file that holds metadata.
#[derive(Clone)]
pub(super) struct Section {
    pub(super) source: Arc<Source>,
    pub(super) abi: Abi,
    pub(super) offset: u64,
    pub(super) size: u64,
    pub(super) compression: Option<Compression>,
}

impl Section {
    /// Makes this the section that `table` is read from when it is first used. It starts with a count
    /// of its bytes that is `count_size` wide, or with none if that is 0.
    pub(super) fn supply<T: Default>(
        self,
        table: &mut Table<T>,
        count_size: usize,
        limits: Limits,
    ) {
        let read_bytes = move |reader: &mut Reader<'_>| {
            let limit = limits.section_size;
            let bytes = match count_size {
                0 if reader.remaining() > limit as u64 => {
                    return Err(Error::limit("its size", limit, "max_section_size"));
                }
                0 => reader.bytes(reader.remaining(), "the table")?,
                _ => reader.blob(count_size, limit, "the table")?,
            };
            Ok(reader.keep(bytes))
        };
        table.set_source(
            self.offset,
            Box::new(move || Ok(self.read(&limits, read_bytes)?.into_vec())),
        );
    }

    /// Runs `read` on the decompressed contents.
    pub(super) fn read<T>(
        &self,
        limits: &Limits,
        read: impl FnOnce(&mut Reader<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut reader = Reader::new(&self.source, self.abi, self.offset).limited(self.size);
        let Some(codec) = self.compression else {
            return read(&mut reader);
        };
        // The section's own size is not to be trusted: some recorders got it wrong.
        let mut reader = Reader::new(&self.source, self.abi, self.offset);
        let (stored, size) = (
            reader.u32("a block's header")?,
            reader.u32("a block's header")? as usize,
        );
        if size > limits.section_size {
            let what = format!("a section of {size} bytes");
            return Err(Error::limit(what, limits.section_size, "max_section_size").at(self.offset));
        }
        let (compressed, mut contents) = (
            reader.bytes(stored.into(), "a compressed section")?,
            Vec::new(),
        );
        if size > 0 {
            Decompressor::default()
                .decompress(codec, &compressed, size, &mut contents)
                .map_err(|error| error.at(self.offset))?;
        }
        let contents = Source::from_bytes(contents);
        read(&mut Reader::new(&contents, self.abi, 0).limited(size as u64))
            .map_err(|error| error.moved_to(self.offset))
    }
}
