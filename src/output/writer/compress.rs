//! Compresses the blocks of version 7.

use std::io::Write;

use crate::base::abi::Abi;
use crate::base::compression::Compression;
use crate::base::error::{Error, Result};

/// Keeps its memory from one block to the next.
#[derive(Default)]
pub(super) struct Compressor {
    block: Vec<u8>,
    #[cfg(feature = "zstd")]
    zstd: zstd::bulk::Compressor<'static>,
}

impl Compressor {
    /// The compressed size, the size of `bytes`, and then the compressed bytes.
    pub(super) fn block(&mut self, codec: Compression, bytes: &[u8], abi: Abi) -> Result<&[u8]> {
        let size = u32::try_from(bytes.len())
            .map_err(|_| Error::unsupported("a section is too large to compress"))?;
        self.block.clear();
        self.block.resize(8, 0);
        match codec {
            Compression::Zlib => {
                let mut encoder = flate2::write::ZlibEncoder::new(
                    &mut self.block,
                    flate2::Compression::default(),
                );
                encoder.write_all(bytes)?;
                encoder.finish()?;
            }
            #[cfg(feature = "zstd")]
            Compression::Zstd => self.block.extend(self.zstd.compress(bytes)?),
            #[cfg(not(feature = "zstd"))]
            Compression::Zstd => {
                return Err(Error::unsupported(
                    "writing zstd needs tracedat's feature `zstd`",
                ));
            }
        }
        let compressed_size = self.block.len() - 8;
        abi.write(&mut self.block[..4], compressed_size as u64);
        abi.write(&mut self.block[4..8], size.into());
        Ok(&self.block)
    }
}
