//! The options in the header of a file, and what they mean.

use super::reader::Reader;
use crate::base::abi::Abi;
use crate::base::error::Result;
use crate::base::strings::{lossy, parse_integer, until_nul};
use crate::format::kernel::ProcessMap;
use crate::input::source::Source;
use crate::stream::batch::{Correction, Sample};

pub(crate) mod id {
    pub(crate) const DONE: u16 = 0;
    pub(crate) const DATE: u16 = 1;
    pub(crate) const CPUSTAT: u16 = 2;
    pub(crate) const BUFFER: u16 = 3;
    pub(crate) const TRACECLOCK: u16 = 4;
    pub(crate) const UNAME: u16 = 5;
    pub(crate) const HOOK: u16 = 6;
    pub(crate) const OFFSET: u16 = 7;
    pub(crate) const CPUCOUNT: u16 = 8;
    pub(crate) const VERSION: u16 = 9;
    pub(crate) const PROCMAPS: u16 = 10;
    pub(crate) const TRACEID: u16 = 11;
    pub(crate) const TIME_SHIFT: u16 = 12;
    pub(crate) const GUEST: u16 = 13;
    pub(crate) const TSC2NSEC: u16 = 14;
    pub(crate) const STRINGS: u16 = 15;
    pub(crate) const HEADER_INFO: u16 = 16;
    pub(crate) const FTRACE_EVENTS: u16 = 17;
    pub(crate) const EVENT_FORMATS: u16 = 18;
    pub(crate) const KALLSYMS: u16 = 19;
    pub(crate) const PRINTK: u16 = 20;
    pub(crate) const CMDLINES: u16 = 21;
    pub(crate) const BUFFER_TEXT: u16 = 22;
    pub(crate) const BTF_FILE: u16 = 23;
    pub(crate) const LAST_BOOT_INFO: u16 = 24;
    pub(crate) const MODULES_FILE: u16 = 25;
}

/// What the recorder noted about a trace.
#[derive(Clone, Debug, Default)]
pub struct Metadata {
    pub(super) options: Vec<FileOption>,
    uname: Option<Uname>,
    recorder_version: Option<String>,
    trace_id: Option<u64>,
    cpu_stats: Vec<CpuStats>,
    guests: Vec<Guest>,
    process_maps: Vec<ProcessMap>,
    hooks: Vec<String>,
    last_boot_info: Vec<(String, String)>,
    host_trace_id: Option<u64>,
    /// The buffer that the next statistics belong to.
    stats_buffer: String,
    pub(super) cpu_count: Option<u32>,
    pub(crate) page_size: Option<usize>,
    pub(super) clock: Option<String>,
    /// What applies to every stream.
    pub(super) correction: Correction,
    /// The part of its offset that makes times dates.
    pub(crate) date_offset: i64,
    /// By CPU, for the top buffer.
    pub(super) time_shifts: Vec<Vec<Sample>>,
}

/// One option as the file stores it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileOption {
    pub(super) id: u16,
    pub(super) bytes: Vec<u8>,
    pub(super) offset: u64,
    pub(super) understood: bool,
}

/// The traced machine, as `uname` describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Uname([String; 4]);

/// The kernel's statistics for one CPU of one buffer, when recording ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CpuStats {
    buffer: String,
    cpu: u32,
    text: String,
}

/// A virtual machine that was traced together with this host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Guest {
    name: String,
    trace_id: u64,
    cpu_pids: Vec<(u32, i32)>,
}

impl Metadata {
    pub(crate) fn set_uname(&mut self, host: &str, release: &str, machine: &str) {
        self.uname = Some(Uname(["Linux", host, release, machine].map(str::to_owned)));
    }

    /// The traced machine.
    pub fn uname(&self) -> Option<&Uname> {
        self.uname.as_ref()
    }

    /// The size of a page of the traced machine's memory. A text and CTF do not tell it.
    pub fn page_size(&self) -> Option<usize> {
        self.page_size
    }

    /// The version of the trace-cmd that recorded.
    pub fn recorder_version(&self) -> Option<&str> {
        self.recorder_version.as_deref()
    }

    /// The number that identifies this recording.
    pub fn trace_id(&self) -> Option<u64> {
        self.trace_id
    }

    /// For a guest's trace, the id of the trace to whose clock its times are shifted.
    pub fn host_trace_id(&self) -> Option<u64> {
        self.host_trace_id
    }

    /// The statistics of each buffer's CPUs.
    pub fn cpu_stats(&self) -> &[CpuStats] {
        &self.cpu_stats
    }

    /// The guests that were traced together with this host.
    pub fn guests(&self) -> &[Guest] {
        &self.guests
    }

    /// The memory maps that `trace-cmd record --proc-map` saved, by pid.
    pub fn process_maps(&self) -> &[ProcessMap] {
        &self.process_maps
    }

    /// The event pairs that were given to `trace-cmd record -H`.
    pub fn hooks(&self) -> &[String] {
        &self.hooks
    }

    /// For a persistent buffer, the load addresses of the boot that filled it, as the kernel's
    /// text.
    pub fn last_boot_info(&self, buffer: &str) -> Option<&str> {
        self.last_boot_info
            .iter()
            .find(|(name, _)| name == buffer)
            .map(|(_, text)| text.as_str())
    }

    /// The sum of the DATE and OFFSET options, which is part of every timestamp.
    pub fn time_offset(&self) -> i64 {
        self.correction.offset
    }

    /// Every option in the file's order, unknown and malformed ones too.
    pub fn options(&self) -> &[FileOption] {
        &self.options
    }

    /// Keeps an option, and its meaning unless it is one of those that describe the file's layout.
    pub(super) fn add(&mut self, id: u16, bytes: Vec<u8>, offset: u64, abi: Abi) {
        let understood = self.interpret(id, &bytes, abi).is_some();
        self.options.push(FileOption {
            id,
            bytes,
            offset,
            understood,
        });
    }

    pub(super) fn finish(&mut self) {
        self.process_maps.sort_by_key(ProcessMap::pid);
    }

    /// Returns `None` if the option is unknown or malformed.
    fn interpret(&mut self, id: u16, bytes: &[u8], abi: Abi) -> Option<()> {
        let text = lossy(until_nul(bytes));
        let source = Source::from_bytes(bytes.to_vec());
        let mut reader = Reader::new(&source, abi, 0);
        match id {
            id::DATE | id::OFFSET => {
                let number =
                    parse_integer(text.trim().trim_start_matches('+').as_bytes(), 8)? as i64;
                // DATE is in microseconds.
                let scale = if id == id::DATE { 1000 } else { 1 };
                let nanoseconds = number.wrapping_mul(scale);
                if id == id::DATE {
                    self.date_offset = self.date_offset.wrapping_add(nanoseconds);
                }
                self.correction.offset = self.correction.offset.wrapping_add(nanoseconds);
            }
            id::CPUSTAT => self.add_cpu_stats(text)?,
            id::TRACECLOCK => self.clock = selected_clock(&text).or(self.clock.take()),
            id::UNAME => {
                let (system, rest) = text.split_once(' ')?;
                let (rest, machine) = rest.rsplit_once(' ')?;
                let (host, release) = rest.rsplit_once(' ')?;
                self.uname = Some(Uname([system, host, release, machine].map(str::to_owned)));
            }
            id::HOOK => self.hooks.push(text),
            id::CPUCOUNT if bytes.len() == 4 => self.cpu_count = reader.u32("").ok(),
            id::VERSION => self.recorder_version = Some(text),
            id::PROCMAPS => self.process_maps.push(ProcessMap::parse(&text)?),
            id::TRACEID if bytes.len() == 8 => self.trace_id = reader.u64("").ok(),
            id::TIME_SHIFT => self.read_time_shift(&mut reader).ok()?,
            id::GUEST => self.guests.push(Guest::read(&mut reader).ok()?),
            id::TSC2NSEC if bytes.len() >= 16 => {
                let multiplier = reader.u32("").ok()?;
                let shift = reader.u32("").ok()?;
                self.correction.cycles_to_nanoseconds =
                    (multiplier != 0).then_some((multiplier, shift));
            }
            id::LAST_BOOT_INFO => {
                let (buffer, info) = text.split_once(':')?;
                self.last_boot_info
                    .push((buffer.to_owned(), info.to_owned()));
            }
            _ => return None,
        }
        Some(())
    }

    /// The option holds either one CPU's statistics, or the name of the buffer that the following
    /// ones belong to.
    fn add_cpu_stats(&mut self, text: String) -> Option<()> {
        if let Some(name) = text.trim().strip_prefix("Buffer: ") {
            if name.len() >= 512 {
                return None;
            }
            self.stats_buffer = name.to_owned();
            return Some(());
        }
        let first_line = text.lines().next()?;
        let cpu = first_line.strip_prefix("CPU:")?.trim().parse().ok()?;
        self.cpu_stats.push(CpuStats {
            buffer: self.stats_buffer.clone(),
            cpu,
            text,
        });
        Some(())
    }

    fn read_time_shift(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        let host_trace_id = reader.u64("")?;
        let flags = reader.u32("")?;
        let cpu_count = reader.u32("")?;
        let mut cpus = Vec::new();
        for _ in 0..cpu_count {
            cpus.push(read_samples(reader)?);
        }
        // The fraction bits are optional, and follow the samples of all CPUs.
        if reader.remaining() > 0 {
            for sample in cpus.iter_mut().flatten() {
                sample.fraction_bits = reader.u64("")?;
            }
        }
        for samples in &mut cpus {
            samples.sort_by_key(|sample| sample.time);
            samples.dedup_by_key(|sample| sample.time);
        }
        self.host_trace_id = Some(host_trace_id);
        self.correction.interpolate = flags & 1 != 0;
        self.time_shifts = cpus;
        Ok(())
    }
}

/// Reads one CPU's clock samples: a count, then all times, all offsets and all scalings.
fn read_samples(reader: &mut Reader<'_>) -> Result<Vec<Sample>> {
    let count = reader.u32("")?;
    let mut column = || -> Result<Vec<u64>> { (0..count).map(|_| reader.u64("")).collect() };
    let times = column()?;
    let offsets = column()?;
    let scalings = column()?;
    let sample = |index: usize| Sample {
        time: times[index],
        offset: offsets[index] as i64,
        scaling: scalings[index],
        fraction_bits: 0,
    };
    Ok((0..times.len()).map(sample).collect())
}

/// The word in brackets, as in `[local] global counter`.
pub(super) fn selected_clock(text: &str) -> Option<String> {
    let (_, rest) = text.split_once('[')?;
    let (name, _) = rest.split_once(']')?;
    (name.len() < 64).then(|| name.to_owned())
}

impl FileOption {
    /// The option's number.
    pub fn id(&self) -> u16 {
        self.id
    }

    /// Its payload, in the file's byte order.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// False if the number is unknown or the payload malformed. Such an option has no effect.
    pub fn is_understood(&self) -> bool {
        self.understood
    }
}

impl Uname {
    /// The operating system: `Linux`.
    pub fn system(&self) -> &str {
        &self.0[0]
    }

    /// The host name.
    pub fn host(&self) -> &str {
        &self.0[1]
    }

    /// The kernel's release, such as `6.1.0-18-amd64`.
    pub fn release(&self) -> &str {
        &self.0[2]
    }

    /// The architecture, such as `x86_64`.
    pub fn machine(&self) -> &str {
        &self.0[3]
    }

    /// The major and minor version.
    pub(crate) fn version(&self) -> Option<(u32, u32)> {
        let mut numbers = self
            .release()
            .split(|c: char| !c.is_ascii_digit())
            .map(|digits| digits.parse().ok());
        Some((numbers.next()??, numbers.next()??))
    }
}

impl CpuStats {
    /// The buffer's name. The top buffer's is empty.
    pub fn buffer(&self) -> &str {
        &self.buffer
    }

    /// The CPU.
    pub fn cpu(&self) -> u32 {
        self.cpu
    }

    /// A counter by its label: `entries`, `overrun`, `commit overrun`, `bytes`, `dropped events` or
    /// `read events`.
    pub fn counter(&self, label: &str) -> Option<u64> {
        self.text.lines().find_map(|line| {
            line.strip_prefix(label)?
                .strip_prefix(':')?
                .trim()
                .parse()
                .ok()
        })
    }

    /// The events that newer ones overwrote before they were read.
    pub fn overruns(&self) -> u64 {
        self.counter("overrun").unwrap_or(0)
    }

    /// The events that were lost because interrupts filled the whole buffer during one write.
    pub fn commit_overruns(&self) -> u64 {
        self.counter("commit overrun").unwrap_or(0)
    }

    /// The events that found the buffer full, when it was set not to overwrite.
    pub fn dropped_events(&self) -> u64 {
        self.counter("dropped events").unwrap_or(0)
    }

    /// The sum of [overruns](Self::overruns), commit overruns and dropped events.
    pub fn lost_events(&self) -> u64 {
        self.overruns()
            .saturating_add(self.commit_overruns())
            .saturating_add(self.dropped_events())
    }

    /// The statistics as the kernel wrote them.
    pub fn text(&self) -> &str {
        &self.text
    }
}

impl Guest {
    fn read(reader: &mut Reader<'_>) -> Result<Guest> {
        let name = reader.name("")?;
        let trace_id = reader.u64("")?;
        let cpu_count = reader.u32("")?;
        let mut cpu_pids = Vec::new();
        for _ in 0..cpu_count {
            let cpu = reader.u32("")?;
            let pid = reader.u32("")? as i32;
            cpu_pids.push((cpu, pid));
        }
        Ok(Guest {
            name,
            trace_id,
            cpu_pids,
        })
    }

    /// The guest's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The [`Metadata::trace_id`] of the guest's own file.
    pub fn trace_id(&self) -> u64 {
        self.trace_id
    }

    /// Each of the guest's CPUs, with the pid of the host's thread that runs it.
    pub fn cpu_pids(&self) -> &[(u32, i32)] {
        &self.cpu_pids
    }
}
