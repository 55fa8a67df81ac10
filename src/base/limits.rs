use super::error::{Error, Result};

/// Bounds on what a file may ask of the reader. The defaults lie well above real files.
///
/// ```
/// use tracedat::{Limits, OpenOptions};
///
/// let limits = Limits::default().max_expansion(1000);
/// let trace = OpenOptions::new().limits(limits).open("testdata/sched.dat")?;
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub(crate) streams: usize,
    pub(crate) page_size: usize,
    pub(crate) chunk_size: usize,
    pub(crate) section_size: usize,
    pub(crate) formats: usize,
    pub(crate) options: usize,
    pub(crate) tasks: usize,
    pub(crate) expansion: u64,
    pub(crate) expression_depth: usize,
}

/// The size that a small file is taken to have, since a few nearly empty pages compress without bound.
const LEAST_ASSUMED_SIZE: u64 = 4 << 20;
const LEAST_ASSUMED_SIZE_FOR_OUTPUT: u64 = 256 << 10;

impl Default for Limits {
    fn default() -> Limits {
        Limits {
            streams: 65_536,
            page_size: 4 << 20,
            chunk_size: 40 << 20,
            section_size: 64 << 20,
            formats: 65_536,
            options: 262_144,
            tasks: 500_000,
            expansion: 40,
            expression_depth: 128,
        }
    }
}

impl Limits {
    /// The most CPUs, and the most per-CPU streams of all buffers together. Default: 65,536.
    pub fn max_streams(self, count: usize) -> Limits {
        Limits {
            streams: count,
            ..self
        }
    }

    /// The largest ring-buffer page. Default: 4 MiB.
    pub fn max_page_size(self, bytes: usize) -> Limits {
        Limits {
            page_size: bytes.min(1 << 30),
            ..self
        }
    }

    /// The largest chunk of compressed pages, unpacked. Default: 40 MiB.
    pub fn max_chunk_size(self, bytes: usize) -> Limits {
        Limits {
            chunk_size: bytes.min(1 << 30),
            ..self
        }
    }

    /// The largest metadata section (formats, symbols, BTF), unpacked. Default: 64 MiB.
    pub fn max_section_size(self, bytes: usize) -> Limits {
        Limits {
            section_size: bytes,
            ..self
        }
    }

    /// The most event formats. Default: 65,536.
    pub fn max_formats(self, count: usize) -> Limits {
        Limits {
            formats: count,
            ..self
        }
    }

    /// The most options, and the most sections. Default: 262,144.
    pub fn max_options(self, count: usize) -> Limits {
        Limits {
            options: count,
            ..self
        }
    }

    /// The most tasks, and the most interrupt handlers, that an analysis keeps statistics of. Default: 500,000.
    pub fn max_tasks(self, count: usize) -> Limits {
        Limits {
            tasks: count,
            ..self
        }
    }

    /// How many times its size a file may unpack to, where a file counts as at least 4 MiB. Default: 40.
    /// A report or export may be ten times larger again, where a file counts as at least 256 KiB.
    pub fn max_expansion(self, factor: u64) -> Limits {
        Limits {
            expansion: factor,
            ..self
        }
    }

    /// The deepest nesting in a print fmt. Default: 128. Much more needs a larger stack than Rust's default.
    pub fn max_expression_depth(self, depth: usize) -> Limits {
        Limits {
            expression_depth: depth,
            ..self
        }
    }

    pub(crate) fn unpack_budget(&self, file_size: u64) -> Budget {
        let [total, output] = [LEAST_ASSUMED_SIZE, LEAST_ASSUMED_SIZE_FOR_OUTPUT]
            .map(|least| file_size.max(least).saturating_mul(self.expansion));
        Budget::new(total, output.saturating_mul(10))
    }
}

/// A number of bytes that may still be produced from one input.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Budget {
    total: u64,
    left: u64,
    output: u64,
}

impl Budget {
    fn new(total: u64, output: u64) -> Budget {
        Budget {
            total,
            left: total,
            output,
        }
    }

    pub(crate) fn plus(self, other: Budget) -> Budget {
        Budget::new(
            self.total.saturating_add(other.total),
            self.output.saturating_add(other.output),
        )
    }

    /// What rendering the unpacked data may produce.
    pub(crate) fn for_output(self) -> Budget {
        Budget::new(self.output, 0)
    }

    #[inline]
    pub(crate) fn spend(&mut self, bytes: u64, what: &str) -> Result<()> {
        let left = self.left.checked_sub(bytes);
        self.left = left.ok_or_else(|| {
            Error::limit(what, format_args!("{} bytes", self.total), "max_expansion")
        })?;
        Ok(())
    }
}
