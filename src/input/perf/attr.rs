//! What was recorded (`struct perf_event_attr`), and the samples whose layout it gives.

use super::words::Words;
use crate::base::abi::Abi;
use crate::stream::batch::UNKNOWN_CPU;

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

/// Where the parts of a fixed size are in a sample or a trailer. Each takes eight bytes.
#[derive(Clone, Copy)]
struct Offsets {
    ip: Option<u8>,
    tid: Option<u8>,
    time: Option<u8>,
    address: Option<u8>,
    /// That of the id that tells a sample's attr.
    id: Option<u8>,
    cpu: Option<u8>,
    period: Option<u8>,
    end: u8,
}

impl Offsets {
    /// The parts come in the same order in samples and trailers, but for the identifier.
    fn of(parts: Parts) -> Offsets {
        let mut end = 0;
        let mut next = |part| {
            parts.contains(part).then(|| {
                end += 8;
                end - 8
            })
        };
        let order = [
            Parts::IDENTIFIER,
            Parts::IP,
            Parts::TID,
            Parts::TIME,
            Parts::ADDR,
            Parts::ID,
            Parts::STREAM_ID,
            Parts::CPU,
            Parts::PERIOD,
        ];
        let [identifier, ip, tid, time, address, id, _, cpu, period] = order.map(&mut next);
        Offsets {
            ip,
            tid,
            time,
            address,
            id: identifier.or(id),
            cpu,
            period,
            end,
        }
    }
}

#[derive(Clone)]
pub(super) struct Attr {
    kind: u32,
    config: u64,
    /// The period of a sample that does not state its own.
    fixed_period: u64,
    pub(super) parts: Parts,
    offsets: Offsets,
    read_format: u64,
    /// Whether records other than samples end with their time and CPU.
    has_trailer: bool,
    /// Whether the kernel was asked for a record at each context switch.
    pub(super) has_switch_records: bool,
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
        let [is_frequency, has_trailer, has_clock, has_switch_records] =
            [10, 18, 25, 26].map(|bit| flags >> bit & 1 == 1);
        let clock = match abi.read(bytes, 92, 4).filter(|_| has_clock) {
            Some(0) => "realtime",
            Some(1) => "mono",
            Some(4) => "mono_raw",
            Some(7) => "boot",
            Some(11) => "tai",
            _ => "perf",
        };
        let parts = Parts::from_bits_retain(abi.read(bytes, 24, 8)?);
        Some(Attr {
            kind: abi.read(bytes, 0, 4)? as u32,
            config: abi.read(bytes, 8, 8)?,
            fixed_period: if is_frequency {
                0
            } else {
                abi.read(bytes, 16, 8)?
            },
            parts,
            offsets: Offsets::of(parts),
            read_format: abi.read(bytes, 32, 8)?,
            has_trailer,
            has_switch_records,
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

    /// Where a sample has the id that tells its attr. perf sees to it that all attrs agree on this.
    #[inline]
    pub(super) fn id_offset(&self) -> Option<usize> {
        self.offsets.id.map(usize::from)
    }

    #[inline]
    pub(super) fn time_offset(&self) -> Option<usize> {
        self.offsets.time.map(usize::from)
    }

    #[inline(always)]
    fn read_identity<'a>(&self, words: &mut Words<'a>, offsets: &Offsets) -> Option<Sample<'a>> {
        let bytes = words.bytes(offsets.end.into())?;
        let read = |offset: Option<u8>, within: usize, size| {
            words.abi.read(bytes, usize::from(offset?) + within, size)
        };
        Some(Sample {
            ip: read(offsets.ip, 0, 8).unwrap_or(0),
            pid: read(offsets.tid, 0, 4).map_or(-1, |pid| pid as i32),
            tid: read(offsets.tid, 4, 4).map_or(-1, |tid| tid as i32),
            time: read(offsets.time, 0, 8).unwrap_or(0),
            address: read(offsets.address, 0, 8).unwrap_or(0),
            cpu: read(offsets.cpu, 0, 4).map_or(UNKNOWN_CPU, |cpu| cpu as u32),
            period: read(offsets.period, 0, 8).unwrap_or(self.fixed_period),
            call_chain: &[],
            raw: &[],
        })
    }

    #[inline(always)]
    pub(super) fn read_sample<'a>(&self, mut words: Words<'a>) -> Option<Sample<'a>> {
        let mut sample = self.read_identity(&mut words, &self.offsets)?;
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
        let offsets = Offsets::of(
            self.parts & (Parts::TID | Parts::TIME | Parts::ID | Parts::STREAM_ID | Parts::CPU),
        );
        let size = usize::from(offsets.end)
            + if self.parts.contains(Parts::IDENTIFIER) {
                8
            } else {
                0
            };
        let start = body.len().checked_sub(size).filter(|_| self.has_trailer)?;
        self.read_identity(&mut Words::new(&body[start..], abi), &offsets)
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
