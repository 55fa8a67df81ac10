//! The compression algorithms.

use std::fmt;
use std::io::{self, Read, Write};

use super::error::{Error, Result};

pub(crate) const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

/// How a file's sections are compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// zlib.
    Zlib,
    /// Zstandard. It needs the feature `zstd` or `ruzstd`.
    Zstd,
}

impl Compression {
    pub(crate) fn named(name: &str) -> Result<Option<Compression>> {
        match name {
            "none" => Ok(None),
            "zlib" => Ok(Some(Compression::Zlib)),
            "zstd" if cfg!(any(feature = "zstd", feature = "ruzstd")) => {
                Ok(Some(Compression::Zstd))
            }
            "zstd" => Err(zstd_compiled_out()),
            _ => Err(Error::unsupported(format!(
                "the compression `{name}` is unknown; rewrite the file with `trace-cmd convert --compression none`"
            ))),
        }
    }

    /// Whether `bytes` could be the start of a compressed block.
    pub(crate) fn recognizes(self, bytes: &[u8]) -> bool {
        match (self, bytes) {
            (Compression::Zlib, [a, b, ..]) => {
                a & 0x8f == 8 && u16::from_be_bytes([*a, *b]) % 31 == 0
            }
            (Compression::Zlib, _) => false,
            (Compression::Zstd, _) => bytes.starts_with(&ZSTD_MAGIC),
        }
    }

    /// Decompresses as much as can be of a block whose end is missing.
    pub(crate) fn decompress_start(self, compressed: &[u8], most: usize, out: &mut Vec<u8>) {
        out.clear();
        self.copy_start(compressed, most as u64, out);
    }

    /// Whether a block really holds more than `limit` bytes.
    pub(crate) fn exceeds(self, compressed: &[u8], limit: usize) -> bool {
        let most = (limit as u64).saturating_add(1);
        self.copy_start(compressed, most, &mut io::sink()) == most
    }

    /// Returns how many bytes there were before the end, or before the first fault.
    fn copy_start(self, compressed: &[u8], most: u64, out: &mut impl Write) -> u64 {
        let stream: Box<dyn Read> = match self {
            Compression::Zlib => Box::new(flate2::read::ZlibDecoder::new(compressed)),
            Compression::Zstd => zstd_stream(compressed).unwrap_or_else(|_| Box::new(io::empty())),
        };
        let mut stream = stream.take(most);
        // Failing at a cut is expected, and what came before it has been written.
        _ = io::copy(&mut stream, out);
        most - stream.limit()
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Compression::Zlib {
            "zlib"
        } else {
            "zstd"
        })
    }
}

fn zstd_compiled_out() -> Error {
    Error::unsupported(
        "the file is compressed with zstd; build tracedat with the feature `zstd` or `ruzstd`",
    )
}

/// Keeps the decoders' state between blocks, since setting one up costs as much as a small block.
#[derive(Default)]
pub(crate) struct Decompressor {
    zlib: Option<flate2::Decompress>,
    zstd: zstd_backend::Decoder,
}

impl Decompressor {
    /// Replaces the contents of `out` with exactly `size` bytes.
    pub(crate) fn decompress(
        &mut self,
        codec: Compression,
        compressed: &[u8],
        size: usize,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if out.len() != size {
            *out = vec![0; size];
        }
        let produced = match codec {
            Compression::Zlib => {
                let decoder = self
                    .zlib
                    .get_or_insert_with(|| flate2::Decompress::new(true));
                decoder.reset(true);
                match decoder.decompress(compressed, out, flate2::FlushDecompress::Finish) {
                    Ok(flate2::Status::StreamEnd) => Ok(decoder.total_out() as usize),
                    Ok(_) => Err("the stream does not end where it should".to_owned()),
                    Err(error) => Err(error.to_string()),
                }
            }
            Compression::Zstd => zstd_backend::decompress(&mut self.zstd, compressed, out),
        };
        match produced {
            Ok(produced) if produced == size => Ok(()),
            Ok(produced) => Err(Error::damaged(format!(
                "a {codec} block holds {produced} bytes, not {size}"
            ))),
            Err(cause) => Err(Error::damaged(format!(
                "a {codec} block does not decompress: {cause}"
            ))),
        }
    }
}

pub(crate) use zstd_backend::stream as zstd_stream;

#[cfg(feature = "zstd")]
mod zstd_backend {
    use std::io::Read;

    pub(super) type Decoder = Option<zstd::bulk::Decompressor<'static>>;

    pub(super) fn decompress(
        decoder: &mut Decoder,
        compressed: &[u8],
        out: &mut [u8],
    ) -> Result<usize, String> {
        decoder
            .get_or_insert_default()
            .decompress_to_buffer(compressed, out)
            .map_err(|error| error.to_string())
    }

    pub(crate) fn stream<'a>(compressed: impl Read + 'a) -> super::Result<Box<dyn Read + 'a>> {
        let mut decoder = zstd::Decoder::new(compressed)?;
        // All that `zstd --long` can write.
        decoder.window_log_max(if usize::BITS > 32 { 31 } else { 30 })?;
        Ok(Box::new(decoder))
    }
}

#[cfg(all(feature = "ruzstd", not(feature = "zstd")))]
mod zstd_backend {
    use std::io::{self, BufRead, BufReader, Read};

    use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
    use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

    pub(super) type Decoder = Option<Box<FrameDecoder>>;

    pub(super) fn decompress(
        decoder: &mut Decoder,
        compressed: &[u8],
        out: &mut [u8],
    ) -> Result<usize, String> {
        let decoder = decoder.get_or_insert_with(|| Box::new(FrameDecoder::new()));
        decoder
            .decode_all(compressed, out)
            .map_err(|error| error.to_string())
    }

    /// ruzstd's own reader stops after one frame, and at a skippable one.
    struct Frames<R> {
        source: BufReader<R>,
        decoder: FrameDecoder,
        is_in_frame: bool,
    }

    impl<R: Read> Frames<R> {
        fn start_frame(&mut self) -> io::Result<()> {
            match self.decoder.reset(&mut self.source) {
                Ok(()) => self.is_in_frame = true,
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                    length,
                    ..
                })) => {
                    io::copy(
                        &mut self.source.by_ref().take(length.into()),
                        &mut io::sink(),
                    )?;
                }
                Err(error) => return Err(io::Error::other(error)),
            }
            Ok(())
        }
    }

    impl<R: Read> Read for Frames<R> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            while !self.is_in_frame || self.decoder.can_collect() == 0 {
                if self.is_in_frame && !self.decoder.is_finished() {
                    self.decoder
                        .decode_blocks(&mut self.source, BlockDecodingStrategy::UptoBlocks(1))
                        .map_err(io::Error::other)?;
                } else if self.source.fill_buf()?.is_empty() {
                    return Ok(0);
                } else {
                    self.is_in_frame = false;
                    self.start_frame()?;
                }
            }
            self.decoder.read(buffer)
        }
    }

    pub(crate) fn stream<'a>(compressed: impl Read + 'a) -> super::Result<Box<dyn Read + 'a>> {
        let mut decoder = FrameDecoder::new();
        // All that `zstd --long` can write.
        decoder.set_max_window_size(1 << 31);
        Ok(Box::new(Frames {
            source: BufReader::new(compressed),
            decoder,
            is_in_frame: false,
        }))
    }
}

#[cfg(not(any(feature = "zstd", feature = "ruzstd")))]
mod zstd_backend {
    use std::io::Read;

    pub(super) type Decoder = ();

    pub(super) fn decompress(_: &mut Decoder, _: &[u8], _: &mut [u8]) -> Result<usize, String> {
        Err(super::zstd_compiled_out().to_string())
    }

    pub(crate) fn stream<'a>(_: impl Read + 'a) -> super::Result<Box<dyn Read + 'a>> {
        Err(super::zstd_compiled_out())
    }
}
