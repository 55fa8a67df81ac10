//! The compression algorithms.

use std::fmt;
use std::io::Read;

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
        let stream = match self {
            Compression::Zlib => {
                Ok(Box::new(flate2::read::ZlibDecoder::new(compressed)) as Box<dyn Read>)
            }
            Compression::Zstd => zstd_stream(compressed),
        };
        // Failing at the cut is expected, and what came before it stays in `out`.
        _ = stream.map(|stream| stream.take(most as u64).read_to_end(out));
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
        Ok(Box::new(zstd::Decoder::new(compressed)?))
    }
}

#[cfg(all(feature = "ruzstd", not(feature = "zstd")))]
mod zstd_backend {
    use std::io::{self, BufRead, BufReader, Read};

    use ruzstd::decoding::{FrameDecoder, StreamingDecoder};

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

    /// ruzstd's own reader stops after one frame.
    struct Frames<R: Read>(Option<StreamingDecoder<BufReader<R>, FrameDecoder>>);

    impl<R: Read> Read for Frames<R> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            while let Some(mut frame) = self.0.take() {
                let count = frame.read(buffer)?;
                if count > 0 || buffer.is_empty() {
                    self.0 = Some(frame);
                    return Ok(count);
                }
                let mut rest = frame.into_inner();
                if !rest.fill_buf()?.is_empty() {
                    self.0 = Some(StreamingDecoder::new(rest).map_err(io::Error::other)?);
                }
            }
            Ok(0)
        }
    }

    pub(crate) fn stream<'a>(compressed: impl Read + 'a) -> super::Result<Box<dyn Read + 'a>> {
        Ok(Box::new(Frames(Some(
            StreamingDecoder::new(BufReader::new(compressed)).map_err(io::Error::other)?,
        ))))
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
