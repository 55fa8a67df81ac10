//! What was recorded (`struct perf_event_attr`), and the samples whose layout it gives.

use super::words::Words;
use crate::base::abi::Abi;
use crate::batch::UNKNOWN_CPU;

bitflags::bitflags! {
    /// The parts that a sample has (`PERF_SAMPLE_*`).
    #[derive(Clone, Copy)]
    pub(super) struct Parts: u64 {
        const IP = 1;
        const TID = 1 << 1;
        const TIME = 1 << 2;
        const ADDR = 1 << 3;
        const READ = 1 << 4;
        const CALLCHAIN = 1 << 5;
        const ID = 1 << 6;
        const CPU = 1 << 7;
        const PERIOD = 1 << 8;
        const STREAM_ID = 1 << 9;
        const RAW = 1 << 10;
        const STACK_USER = 1 << 13;
        const IDENTIFIER = 1 << 16;
    }
}

const HARDWARE: u32 = 0;
const SOFTWARE: u32 = 1;
const TRACEPOINT: u32 = 2;

const HARDWARE_NAMES: [&str; 10] = [
    "cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend",
    "stalled-cycles-backend",
    "ref-cycles",
];
const SOFTWARE_NAMES: [&str; 10] = [
    "cpu-clock",
    "task-clock",
    "page-faults",
    "context-switches",
    "cpu-migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
    "dummy",
];

pub(super) struct Attr {
    kind: u32,
    config: u64,
    /// The period of a sample that does not state its own.
    fixed_period: u64,
    pub(super) parts: Parts,
    read_format: u64,
    /// Whether records other than samples end with their time and CPU.
    has_trailer: bool,
    pub(super) clock: &'static str,
    /// As the user wrote it, if the file says.
    pub(super) written_name: Option<String>,
}

/// A sample, or the trailer of another record.
pub(super) struct Sample<'a> {
    pub(super) ip: u64,
    /// -1 if it is not known, as is `tid`.
    pub(super) pid: i32,
    pub(super) tid: i32,
    pub(super) time: u64,
    pub(super) address: u64,
    pub(super) cpu: u32,
    pub(super) period: u64,
    pub(super) call_chain: &'a [u8],
    pub(super) raw: &'a [u8],
}

impl Attr {
    /// The structure has grown over the years, and old files have only its start.
    pub(super) fn parse(bytes: &[u8], abi: Abi) -> Option<Attr> {
        let flags = abi.read(bytes, 40, 8)?;
        // A big-endian compiler fills a bit field from the top.
        let flags = if abi.is_big_endian() {
            flags.reverse_bits()
        } else {
            flags
        };
        let [is_frequency, has_trailer, has_clock] = [10, 18, 25].map(|bit| flags >> bit & 1 == 1);
        let clock = match abi.read(bytes, 92, 4).filter(|_| has_clock) {
            Some(0) => "realtime",
            Some(1) => "mono",
            Some(4) => "mono_raw",
            Some(7) => "boot",
            Some(11) => "tai",
            _ => "perf",
        };
        Some(Attr {
            kind: abi.read(bytes, 0, 4)? as u32,
            config: abi.read(bytes, 8, 8)?,
            fixed_period: if is_frequency {
                0
            } else {
                abi.read(bytes, 16, 8)?
            },
            parts: Parts::from_bits_retain(abi.read(bytes, 24, 8)?),
            read_format: abi.read(bytes, 32, 8)?,
            has_trailer,
            clock,
            written_name: None,
        })
    }

    /// Whether its samples hold the payload of a trace event.
    pub(super) fn has_payloads(&self) -> bool {
        self.kind == TRACEPOINT && self.parts.contains(Parts::RAW)
    }

    pub(super) fn name(&self) -> String {
        let names: &[&str] = match self.kind {
            HARDWARE => &HARDWARE_NAMES,
            SOFTWARE => &SOFTWARE_NAMES,
            _ => &[],
        };
        match (&self.written_name, names.get(self.config as u32 as usize)) {
            (Some(name), _) => name.clone(),
            (None, Some(name)) => (*name).to_owned(),
            (None, None) => format!("type{}-{:#x}", self.kind, self.config),
        }
    }

    /// The bytes of those of `parts` that a sample has. Each takes eight.
    #[inline]
    fn size_of(&self, parts: Parts) -> usize {
        8 * (self.parts.bits() & parts.bits()).count_ones() as usize
    }

    /// Where a sample has the id that tells its attr. perf sees to it that all attrs agree on this.
    #[inline]
    pub(super) fn id_offset(&self) -> Option<usize> {
        if self.parts.contains(Parts::IDENTIFIER) {
            return Some(0);
        }
        let before = Parts::IP | Parts::TID | Parts::TIME | Parts::ADDR;
        self.parts.contains(Parts::ID).then(|| self.size_of(before))
    }

    #[inline]
    pub(super) fn time_offset(&self) -> Option<usize> {
        let before = Parts::IDENTIFIER | Parts::IP | Parts::TID;
        self.parts
            .contains(Parts::TIME)
            .then(|| self.size_of(before))
    }

    /// Reads the parts that lie in `wanted`, which come in the same order in samples and trailers.
    #[inline]
    fn read_identity<'a>(&self, words: &mut Words<'a>, wanted: Parts) -> Option<Sample<'a>> {
        let has = |part| (self.parts & wanted).contains(part);
        let ip = if has(Parts::IP) { words.u64()? } else { 0 };
        let (pid, tid) = if has(Parts::TID) {
            (words.i32()?, words.i32()?)
        } else {
            (-1, -1)
        };
        let time = if has(Parts::TIME) { words.u64()? } else { 0 };
        let address = if has(Parts::ADDR) { words.u64()? } else { 0 };
        words.bytes(self.size_of(Parts::ID | Parts::STREAM_ID) as u64)?;
        let (cpu, _reserved) = if has(Parts::CPU) {
            (words.u32()?, words.u32()?)
        } else {
            (UNKNOWN_CPU, 0)
        };
        let period = if has(Parts::PERIOD) {
            words.u64()?
        } else {
            self.fixed_period
        };
        Some(Sample {
            ip,
            pid,
            tid,
            time,
            address,
            cpu,
            period,
            call_chain: &[],
            raw: &[],
        })
    }

    #[inline]
    pub(super) fn read_sample<'a>(&self, mut words: Words<'a>) -> Option<Sample<'a>> {
        words.bytes(self.size_of(Parts::IDENTIFIER) as u64)?;
        let mut sample = self.read_identity(&mut words, Parts::all())?;
        if self.parts.contains(Parts::READ) {
            self.skip_counters(&mut words)?;
        }
        if self.parts.contains(Parts::CALLCHAIN) {
            let depth = words.u64()?;
            sample.call_chain = words.bytes(depth.checked_mul(8)?)?;
        }
        if self.parts.contains(Parts::RAW) {
            let size = words.u32()?;
            sample.raw = words.bytes(size.into())?;
        }
        Some(sample)
    }

    /// `body` is that of a record other than a sample.
    pub(super) fn read_trailer<'a>(&self, body: &'a [u8], abi: Abi) -> Option<Sample<'a>> {
        let parts = Parts::TID
            | Parts::TIME
            | Parts::ID
            | Parts::STREAM_ID
            | Parts::CPU
            | Parts::IDENTIFIER;
        let start = body
            .len()
            .checked_sub(self.size_of(parts))
            .filter(|_| self.has_trailer)?;
        self.read_identity(&mut Words::new(&body[start..], abi), parts)
    }

    fn skip_counters(&self, words: &mut Words<'_>) -> Option<()> {
        let [enabled, running, id, is_group, lost] =
            [0, 1, 2, 3, 4].map(|bit| self.read_format >> bit & 1);
        let counters = if is_group == 1 { words.u64()? } else { 1 };
        let numbers = counters
            .checked_mul(1 + id + lost)?
            .checked_add(enabled + running)?;
        words.bytes(numbers.checked_mul(8)?).map(drop)
    }
}
