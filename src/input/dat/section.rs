//! Reads a section of metadata, compressed or not.

use std::borrow::Cow;
use std::sync::Arc;

use super::reader::Reader;
use crate::base::abi::Abi;
use crate::base::compression::{Compression, Decompressor};
use crate::base::error::{Error, Result};
use crate::base::limits::Limits;
use crate::format::kernel::Table;
use crate::input::source::Source;

/// The length in bytes that a table starts with.
#[derive(Clone, Copy)]
pub(super) enum LengthPrefix {
    /// The table fills its section.
    Absent,
    U32,
    U64,
}

/// A part of the file that holds metadata.
#[derive(Clone)]
pub(super) struct Section {
    pub(super) source: Arc<Source>,
    pub(super) abi: Abi,
    pub(super) offset: u64,
    pub(super) size: u64,
    pub(super) compression: Option<Compression>,
}

/// The contents of a compressed section.
struct Block<'a> {
    reader: Reader<'a>,
    compressed_size: u64,
    size: usize,
}

impl<'a> Block<'a> {
    fn bytes(&self) -> Result<Cow<'a, [u8]>> {
        self.reader
            .clone()
            .bytes(self.compressed_size, "a compressed section")
    }
}

impl Section {
    /// Arranges for `table` to be read from this section when it is first used. Only a limit is
    /// checked now, since exceeding it must not pass for damage later.
    pub(super) fn load_lazily<T: Default>(
        self,
        table: &mut Table<T>,
        prefix: LengthPrefix,
        limits: Limits,
    ) -> Result<()> {
        self.check_size(&limits)?;
        let read_bytes = move |reader: &mut Reader<'_>| {
            let bytes = match prefix {
                LengthPrefix::Absent => reader.bytes(reader.remaining(), "the table")?,
                LengthPrefix::U32 => reader.blob(4, usize::MAX, "the table")?,
                LengthPrefix::U64 => reader.blob(8, usize::MAX, "the table")?,
            };
            Ok(reader.keep(bytes))
        };
        table.set_source(
            self.offset,
            Box::new(move || Ok(self.read(&limits, read_bytes)?.into_vec())),
        );
        Ok(())
    }

    /// Fails if the section really is larger than the limit. A damaged header may claim any size.
    fn check_size(&self, limits: &Limits) -> Result<()> {
        let limit = limits.section_size;
        let is_too_large = match self.compression {
            None => {
                self.size > limit as u64
                    && self.offset.saturating_add(self.size) <= self.source.len()
            }
            Some(codec) => self.compressed_block().is_ok_and(|block| {
                block.size > limit
                    && block
                        .bytes()
                        .is_ok_and(|bytes| codec.exceeds(&bytes, limit))
            }),
        };
        if is_too_large {
            return Err(Error::limit("a section's size", limit, "max_section_size").at(self.offset));
        }
        Ok(())
    }

    /// The section's own size is not used here: some recorders got it wrong.
    fn compressed_block(&self) -> Result<Block<'_>> {
        let mut reader = Reader::new(&self.source, self.abi, self.offset);
        let compressed_size = reader.u32("a block's header")?.into();
        let size = reader.u32("a block's header")? as usize;
        Ok(Block {
            reader,
            compressed_size,
            size,
        })
    }

    /// Runs `read` on the decompressed contents.
    pub(super) fn read<T>(
        &self,
        limits: &Limits,
        read: impl FnOnce(&mut Reader<'_>) -> Result<T>,
    ) -> Result<T> {
        let Some(codec) = self.compression else {
            return read(&mut Reader::new(&self.source, self.abi, self.offset).limited(self.size));
        };
        let block = self.compressed_block()?;
        let size = block.size;
        if size > limits.section_size {
            self.check_size(limits)?;
            return Err(Error::damaged("a section's size is wrong").at(self.offset));
        }
        let compressed = block.bytes()?;
        let mut contents = Vec::new();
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
