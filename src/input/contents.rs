use super::buffer::Buffer;
use super::dat::metadata::Metadata;
use super::switch_record::SwitchRecord;
use crate::base::compression::Compression;
use crate::base::error::Error;
use crate::base::file_id::FileId;
use crate::stream::batch::Recording;

/// The kinds of input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TraceKind {
    /// A trace.dat of trace-cmd.
    Dat,
    /// A perf.data.
    Perf,
    /// One or more traces in the Common Trace Format, as LTTng writes them.
    Ctf,
    /// The text of ftrace, trace-cmd, perf or Android.
    Text,
    /// The pages of a tracefs, live or copied.
    Tracefs,
}

/// Everything that opening an input finds out.
pub(crate) struct Contents {
    pub(crate) kind: TraceKind,
    pub(crate) recording: Recording,
    /// The top buffer first, then the instances in the file's order.
    pub(crate) buffers: Vec<Buffer>,
    pub(crate) cpu_count: u32,
    /// The input's size in bytes, without any compression around it.
    pub(crate) size: u64,
    /// The files that it is read from.
    pub(crate) file_ids: Vec<FileId>,
    /// The version of the trace.dat format, if it is one.
    pub(crate) version: Option<u32>,
    /// Whether its times are corrected otherwise than the file says.
    pub(crate) is_retimed: bool,

    pub(crate) has_process_ids: bool,
    pub(crate) compression: Option<Compression>,
    pub(crate) metadata: Metadata,
    /// With their times as they were recorded.
    pub(super) switch_records: Vec<SwitchRecord>,
    /// Damage that may have cost events, and belongs to no stream. Every scan ends with it.
    pub(crate) missing_data: Vec<Error>,
    /// Damage that has cost only metadata.
    pub(crate) damage: Vec<Error>,
    /// What had to be inferred, in sentences.
    pub(crate) inferences: Vec<String>,
    /// How many lines of a text were not understood, and the first one's number.
    pub(crate) skipped_lines: Option<(u64, u64)>,
    #[cfg(all(feature = "live", target_os = "linux"))]
    pub(crate) stopper: Option<super::Stopper>,
}

impl Contents {
    pub(crate) fn switch_records(&self) -> impl Iterator<Item = SwitchRecord> {
        // All streams of a perf.data have the same correction.
        let stream = self.recording.streams.first();
        self.switch_records.iter().map(move |&record| SwitchRecord {
            time: stream.map_or(record.time, |stream| stream.correction.apply(record.time)),
            ..record
        })
    }

    /// Contents with nothing else to say.
    pub(super) fn new(
        kind: TraceKind,
        recording: Recording,
        buffers: Vec<Buffer>,
        cpu_count: u32,
    ) -> Contents {
        Contents {
            recording,
            buffers,
            cpu_count,
            size: 0,
            file_ids: Vec::new(),
            version: None,
            is_retimed: false,
            kind,
            has_process_ids: false,
            compression: None,
            metadata: Metadata::default(),
            switch_records: Vec::new(),
            missing_data: Vec::new(),
            damage: Vec::new(),
            inferences: Vec::new(),
            skipped_lines: None,
            #[cfg(all(feature = "live", target_os = "linux"))]
            stopper: None,
        }
    }
}
