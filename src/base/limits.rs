use super::error::{Error, Result};

/// Bounds on what a file may ask of the reader. The defaults lie well above real files.
///
/// ```
/// use tracedat::{Limits, OpenOptions};
///
/// let limits = Limits::default().max_expansion(5000);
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
    /// `None` is the default, which treats small files differently.
    expansion: Option<u64>,
    output: Option<u64>,
    pub(crate) expression_depth: usize,
}

/// A little more than deflate can reach at all. Real traces reach about 60.
const DEFAULT_EXPANSION: u64 = 1100;
/// What any file may decompress to, since a few nearly empty pages compress without bound.
const LEAST_DECOMPRESSED: u64 = 256 << 20;
/// The size that a small file is taken to have for an expansion that the caller has set.
const LEAST_ASSUMED_SIZE: u64 = 4 << 20;
/// The expansion for what is not streamed, but stays in memory.
const HELD_EXPANSION: u64 = 64;
/// JSON of nothing but deep stacks, the largest real output, is about 25 times its events' size.
const DEFAULT_OUTPUT: u64 = 50;
const LEAST_ASSUMED_SIZE_FOR_OUTPUT: u64 = 2 << 20;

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
            expansion: None,
            output: None,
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

    /// The largest chunk of compressed pages, decompressed. Default: 40 MiB.
    pub fn max_chunk_size(self, bytes: usize) -> Limits {
        Limits {
            chunk_size: bytes.min(1 << 30),
            ..self
        }
    }

    /// The largest metadata section (formats, symbols, BTF), decompressed. Default: 64 MiB.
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
    /// A histogram may have as many keys, or ten times as many unless this is lower than the default.
    pub fn max_tasks(self, count: usize) -> Limits {
        Limits {
            tasks: count,
            ..self
        }
    }

    /// How many times its size a file may decompress to, where a file counts as at least 4 MiB.
    /// Default: 1,100 times, or 256 MiB if that is more.
    pub fn max_expansion(self, factor: u64) -> Limits {
        Limits {
            expansion: Some(factor),
            ..self
        }
    }

    /// How many times the decompressed size of its traces a report or an export may have, where
    /// they count as at least 2 MiB. Default: 50, or ten times the expansion if that was set.
    pub fn max_output(self, factor: u64) -> Limits {
        Limits {
            output: Some(factor),
            ..self
        }
    }

    /// The deepest nesting in a print fmt, or of CTF's types. Default: 128. Much more needs a larger stack than Rust's default.
    pub fn max_expression_depth(self, depth: usize) -> Limits {
        Limits {
            expression_depth: depth,
            ..self
        }
    }

    /// What one pass over a file may decompress.
    pub(crate) fn decompression_budget(&self, file_size: u64) -> Budget {
        self.budget(file_size, DEFAULT_EXPANSION)
    }

    /// What a file may decompress to and keep in memory.
    pub(crate) fn memory_budget(&self, file_size: u64) -> Budget {
        self.budget(file_size, HELD_EXPANSION)
    }

    fn budget(&self, file_size: u64, default_expansion: u64) -> Budget {
        Budget::new(match self.expansion {
            Some(factor) => file_size.max(LEAST_ASSUMED_SIZE).saturating_mul(factor),
            None => file_size
                .saturating_mul(default_expansion)
                .max(LEAST_DECOMPRESSED),
        })
    }

    /// What [`max_tasks`](Self::max_tasks) has set, for an analysis to keep to.
    pub fn task_limit(&self) -> usize {
        self.tasks
    }

    /// The most bytes that a report or an export of a trace of this size may have.
    pub fn output_size(&self, decompressed_size: u64) -> u64 {
        let by_expansion = self.expansion.unwrap_or(0).saturating_mul(10);
        let factor = self.output.unwrap_or(by_expansion.max(DEFAULT_OUTPUT));
        decompressed_size
            .max(LEAST_ASSUMED_SIZE_FOR_OUTPUT)
            .saturating_mul(factor)
    }
}

/// A number of bytes that may still be decompressed from one input.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Budget {
    total: u64,
    left: u64,
}

impl Budget {
    fn new(total: u64) -> Budget {
        Budget { total, left: total }
    }

    pub(crate) fn plus(self, other: Budget) -> Budget {
        Budget::new(self.total.saturating_add(other.total))
    }

    #[inline]
    pub(crate) fn spend(&mut self, bytes: u64, what: &str) -> Result<()> {
        match self.left.checked_sub(bytes) {
            Some(left) => self.left = left,
            None => {
                let limit = format!("{} bytes", self.total);
                return Err(Error::limit(what, limit, "max_expansion"));
            }
        }
        Ok(())
    }

    /// Takes back what has been spent on memory that is free again.
    pub(crate) fn refund(&mut self, bytes: u64) {
        self.left += bytes;
    }
}
