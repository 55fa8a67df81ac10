//! The options that raise the limits on what a file may ask for.

use clap::Args;
use tracedat::Limits;

#[derive(Args)]
#[command(next_help_heading = "Limits")]
pub(crate) struct LimitOptions {
    /// Let a compressed file decompress to N times its size [default: 1100]
    #[arg(long, value_name = "N", hide_short_help = true)]
    max_expansion: Option<u64>,
    /// Let the output be N times the size of the decompressed traces [default: 50]
    #[arg(long, value_name = "N", hide_short_help = true)]
    max_output: Option<u64>,
    /// Let an analysis keep statistics of N tasks [default: 500000]
    #[arg(long, value_name = "N", hide_short_help = true)]
    max_tasks: Option<usize>,
    /// Allow N CPUs, over all buffers [default: 65536]
    #[arg(long, value_name = "N", hide_short_help = true)]
    max_streams: Option<usize>,
    /// Allow ring-buffer pages of this size [default: 4 MiB]
    #[arg(long, value_name = "BYTES", hide_short_help = true)]
    max_page_size: Option<usize>,
    /// Allow compressed chunks that decompress to this size [default: 40 MiB]
    #[arg(long, value_name = "BYTES", hide_short_help = true)]
    max_chunk_size: Option<usize>,
    /// Allow metadata sections of this size [default: 64 MiB]
    #[arg(long, value_name = "BYTES", hide_short_help = true)]
    max_section_size: Option<usize>,
    /// Allow N event formats [default: 65536]
    #[arg(long, value_name = "N", hide_short_help = true)]
    max_formats: Option<usize>,
    /// Allow N options in the file's header [default: 262144]
    #[arg(long, value_name = "N", hide_short_help = true)]
    max_options: Option<usize>,
    /// Allow print fmts and CTF's types to nest N deep [default: 128]
    #[arg(long, value_name = "N", hide_short_help = true, value_parser = clap::value_parser!(u16).range(..=256))]
    max_expression_depth: Option<u16>,
}

impl LimitOptions {
    pub(crate) fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        if let Some(value) = self.max_expansion {
            limits = limits.max_expansion(value);
        }
        if let Some(value) = self.max_output {
            limits = limits.max_output(value);
        }
        if let Some(value) = self.max_tasks {
            limits = limits.max_tasks(value);
        }
        if let Some(value) = self.max_streams {
            limits = limits.max_streams(value);
        }
        if let Some(value) = self.max_page_size {
            limits = limits.max_page_size(value);
        }
        if let Some(value) = self.max_chunk_size {
            limits = limits.max_chunk_size(value);
        }
        if let Some(value) = self.max_section_size {
            limits = limits.max_section_size(value);
        }
        if let Some(value) = self.max_formats {
            limits = limits.max_formats(value);
        }
        if let Some(value) = self.max_options {
            limits = limits.max_options(value);
        }
        if let Some(value) = self.max_expression_depth {
            limits = limits.max_expression_depth(value.into());
        }
        limits
    }
}
