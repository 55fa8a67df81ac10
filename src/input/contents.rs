use super::buffer::Buffer;
use super::dat::metadata::Metadata;
use crate::base::compression::Compression;
use crate::base::error::Error;
use crate::base::file_id::FileId;
use crate::batch::Recording;

/// Everything that opening an input finds out.
pub(crate) struct Contents {
    pub(crate) recording: Recording,
    /// The top buffer first, then the instances in the file's order.
    pub(crate) buffers: Vec<Buffer>,
    pub(crate) cpu_count: u32,
    /// The input's size in bytes, without any compression around it.
    pub(crate) size: u64,
    pub(crate) file_id: Option<FileId>,
    /// The version of the trace.dat format, if it is one.
    pub(crate) version: Option<u32>,
    /// Whether its times are corrected otherwise than the file says.
    pub(crate) is_retimed: bool,
    pub(crate) is_perf_data: bool,
    pub(crate) has_process_ids: bool,
    pub(crate) compression: Option<Compression>,
    pub(crate) metadata: Metadata,
    /// Damage that may have cost events, and belongs to no stream. Every scan ends with it.
    pub(crate) missing_data: Vec<Error>,
    /// Damage that has cost only metadata.
    pub(crate) damage: Vec<Error>,
    /// What had to be inferred, in sentences.
    pub(crate) inferences: Vec<String>,
    /// How many lines of a text were not understood, and the first one's number.
    pub(crate) skipped_lines: Option<(u64, u64)>,
}

impl Contents {
    /// Contents with nothing else to say.
    pub(super) fn new(recording: Recording, buffers: Vec<Buffer>, cpu_count: u32) -> Contents {
        Contents {
            recording,
            buffers,
            cpu_count,
            size: 0,
            file_id: None,
            version: None,
            is_retimed: false,
            is_perf_data: false,
            has_process_ids: false,
            compression: None,
            metadata: Metadata::default(),
            missing_data: Vec::new(),
            damage: Vec::new(),
            inferences: Vec::new(),
            skipped_lines: None,
        }
    }
}
