//! Takes off the compression around a whole input, as it is read.

use std::cell::{Cell, OnceCell};
use std::io::{self, Cursor, Read};

use crate::base::compression::{ZSTD_MAGIC, zstd_stream};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::limits::Limits;
use crate::base::strings::find;

/// How many of an input's first bytes tell its kind.
pub(super) const START_SIZE: usize = 512;
const MOST_LAYERS: usize = 3;

#[derive(Clone, Copy)]
enum Layer {
    Gzip,
    Zstd,
    Xz,
    /// `atrace -z` writes a title of this many bytes, and then zlib.
    Atrace(u64),
}

impl Layer {
    fn of(start: &[u8]) -> Option<Layer> {
        match start {
            [0x1f, 0x8b, ..] => Some(Layer::Gzip),
            // A skippable frame, which `pzstd` starts with.
            [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Layer::Zstd),
            _ if start.starts_with(&ZSTD_MAGIC) => Some(Layer::Zstd),
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Some(Layer::Xz),
            _ => {
                let title_end = find(start, b"TRACE:\n")? + b"TRACE:\n".len();
                let is_zlib = matches!(start[title_end..], [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..]);
                is_zlib.then_some(Layer::Atrace(title_end as u64))
            }
        }
    }

    fn name(self) -> &'static str {
        match self {
            Layer::Gzip => "gzip",
            Layer::Zstd => "zstd",
            Layer::Xz => "xz",
            Layer::Atrace(_) => "zlib",
        }
    }

    fn decoder<'a>(self, mut stream: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
        match self {
            Layer::Atrace(title_size) => {
                io::copy(&mut stream.by_ref().take(title_size), &mut io::sink())?;
                Ok(Box::new(flate2::read::ZlibDecoder::new(stream)))
            }
            Layer::Gzip => Ok(Box::new(flate2::read::MultiGzDecoder::new(stream))),
            Layer::Zstd => zstd_stream(stream),
            #[cfg(feature = "xz")]
            Layer::Xz => Ok(Box::new(liblzma::read::XzDecoder::new_multi_decoder(
                stream,
            ))),
            #[cfg(not(feature = "xz"))]
            Layer::Xz => Err(Error::unsupported(
                "this file is compressed with xz; decompress it, or build tracedat with the feature `xz`",
            )),
        }
    }
}

/// What the layers of one input have in common. A decoder may change an error that passes through
/// it, so the first one is kept here.
pub(super) struct Layers {
    limits: Limits,
    /// The input's size if that is known, and else what has been read of it.
    stored_size: Cell<u64>,
    /// A limit or a failed read.
    failure: OnceCell<Error>,
    damage: OnceCell<Error>,
}

/// An input without its compression.
pub(super) struct Decompressed<'a> {
    pub(super) start: Vec<u8>,
    /// All of it, from the start.
    pub(super) stream: Box<dyn Read + 'a>,
}

impl Layers {
    pub(super) fn new(limits: Limits, known_size: u64) -> Layers {
        Layers {
            limits,
            stored_size: Cell::new(known_size),
            failure: OnceCell::new(),
            damage: OnceCell::new(),
        }
    }

    pub(super) fn stored_size(&self) -> u64 {
        self.stored_size.get()
    }

    /// Where a compressed stream broke off. What came before that has been read.
    pub(super) fn damage(&self) -> Option<Error> {
        self.damage.get().cloned()
    }

    pub(super) fn take_off<'a>(&'a self, input: impl Read + 'a) -> Result<Decompressed<'a>> {
        let mut input = self.sniff(None, Box::new(input))?;
        for _ in 0..MOST_LAYERS {
            let Some(layer) = Layer::of(&input.start) else {
                break;
            };
            input = self.sniff(Some(layer), layer.decoder(input.stream)?)?;
        }
        Ok(input)
    }

    fn sniff<'a>(
        &'a self,
        layer: Option<Layer>,
        stream: Box<dyn Read + 'a>,
    ) -> Result<Decompressed<'a>> {
        let mut stream = Watched {
            layers: self,
            layer,
            stream: Some(stream),
            size: 0,
        };
        let mut start = Vec::new();
        stream
            .by_ref()
            .take(START_SIZE as u64)
            .read_to_end(&mut start)?;
        Ok(Decompressed {
            stream: Box::new(Cursor::new(start.clone()).chain(stream)),
            start,
        })
    }

    fn fail(&self, error: Error) -> io::Error {
        io::Error::other(self.failure.get_or_init(|| error).clone())
    }
}

/// Counts what comes out of a layer, or out of the input itself, and sees to its errors.
struct Watched<'a> {
    layers: &'a Layers,
    layer: Option<Layer>,
    /// `None` once it has broken off.
    stream: Option<Box<dyn Read + 'a>>,
    size: u64,
}

impl Read for Watched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(stream) = &mut self.stream else {
            return Ok(0);
        };
        let layers = self.layers;
        let count = match (stream.read(buffer), self.layer) {
            (Ok(count), _) => count,
            (Err(error), _) if error.kind() == io::ErrorKind::Interrupted => return Err(error),
            (Err(error), Some(layer))
                if layers.failure.get().is_none() && !is_out_of_memory(&error) =>
            {
                layers
                    .damage
                    .get_or_init(|| broken_off(layer, &error, self.size));
                self.stream = None;
                0
            }
            (Err(error), _) => return Err(layers.fail(error.into())),
        };
        self.size += count as u64;
        if self.layer.is_none() {
            layers.stored_size.set(layers.stored_size().max(self.size));
        } else {
            let mut budget = layers.limits.decompression_budget(layers.stored_size());
            budget
                .spend(self.size, "the decompressed file")
                .map_err(|error| layers.fail(error))?;
        }
        Ok(count)
    }
}

/// A long window may not fit. The decoders say so only in words.
fn is_out_of_memory(error: &io::Error) -> bool {
    error.to_string().contains("memory")
}

fn broken_off(layer: Layer, error: &io::Error, size: u64) -> Error {
    let kind = match error.kind() {
        io::ErrorKind::UnexpectedEof => ErrorKind::Truncated,
        _ => ErrorKind::Damaged,
    };
    let name = layer.name();
    Error::new(
        kind,
        format!("the {name} stream breaks off after {size} decompressed bytes: {error}"),
    )
}
