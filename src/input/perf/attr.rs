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
        const BRANCH_STACK = 1 << 11;
        const REGS_USER = 1 << 12;
        const STACK_USER = 1 << 13;
        const IDENTIFIER = 1 << 16;
    }
}

pub(super) const ARM_LINK_REGISTER: u32 = 30;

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
    pub(super) kind: u32,
    pub(super) config: u64,
    /// The period of a sample that does not state its own.
    fixed_period: u64,
    pub(super) parts: Parts,
    offsets: Offsets,
    read_format: u64,
    branch_format: u64,
    /// A bit for each register that a sample has.
    user_registers: u64,
    pub(super) is_inherited: bool,
    /// Whether records other than samples end with their time and CPU.
    has_trailer: bool,
    /// Whether the kernel was asked for a record at each context switch.
    pub(super) has_switch_records: bool,
    pub(super) clock: &'static str,
    /// As the user wrote it, if the file says.
    pub(super) written_name: Option<String>,
}

/// A sample, or the trailer of another record.
#[derive(Clone, Copy)]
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
    /// What [`Attr::counters`] reads.
    counters: &'a [u8],
    /// What [`Attr::read_user_state`] reads.
    pub(super) rest: &'a [u8],
}

/// What a sample has beside its call chain to find a program's callers by.
pub(super) struct UserState<'a> {
    /// Each has where it came from, where it went, and flags. The latest is first.
    pub(super) branches: &'a [u8],
    pub(super) branches_are_calls: bool,
    #[cfg_attr(not(feature = "unwind"), expect(dead_code))]
    pub(super) is_wide: bool,
    register_mask: u64,
    registers: Words<'a>,
    /// From the stack pointer on.
    pub(super) stack: &'a [u8],
}

impl UserState<'_> {
    pub(super) fn register(&self, number: u32) -> Option<u64> {
        let position = (self.register_mask & ((1 << number) - 1)).count_ones();
        self.registers
            .abi
            .read(self.registers.rest, 8 * position as usize, 8)
            .filter(|_| self.register_mask >> number & 1 == 1)
    }

    /// `machine` is as `uname` names it.
    pub(super) fn instruction_pointer(&self, machine: &str) -> Option<u64> {
        const NUMBERS: [(&str, u32); 10] = [
            ("x86", 8),
            ("i686", 8),
            ("i386", 8),
            ("aarch64", 32),
            ("arm64", 32),
            ("arm", 15),
            ("ppc", 32),
            ("s390", 33),
            ("riscv", 0),
            ("loongarch", 0),
        ];
        self.register(
            NUMBERS
                .iter()
                .find(|(start, _)| machine.starts_with(start))?
                .1,
        )
    }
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
        let [
            is_frequency,
            has_trailer,
            has_clock,
            has_switch_records,
            is_inherited,
        ] = [10, 18, 25, 26, 1].map(|bit| flags >> bit & 1 == 1);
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
            branch_format: abi.read(bytes, 72, 8).unwrap_or(0),
            user_registers: abi.read(bytes, 80, 8).unwrap_or(0),
            is_inherited,
            has_trailer,
            has_switch_records,
            clock,
            written_name: None,
        })
    }

    pub(super) fn is_tracepoint(&self) -> bool {
        self.kind == TRACEPOINT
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
            counters: &[],
            rest: &[],
        })
    }

    #[inline(always)]
    pub(super) fn read_sample<'a>(&self, mut words: Words<'a>) -> Option<Sample<'a>> {
        let mut sample = self.read_identity(&mut words, &self.offsets)?;
        if self.parts.contains(Parts::READ) {
            sample.counters = self.read_counters(&mut words)?;
        }
        if self.parts.contains(Parts::CALLCHAIN) {
            let depth = words.u64()?;
            sample.call_chain = words.bytes(depth.checked_mul(8)?)?;
        }
        if self.parts.contains(Parts::RAW) {
            let size = words.u32()?;
            sample.raw = words.bytes(size.into())?;
        }
        sample.rest = words.rest;
        // A BPF program has written what `perf record --off-cpu` knows of a task that was away.
        if self.kind == SOFTWARE
            && !sample.raw.is_empty()
            && self.written_name.as_deref() == Some("offcpu-time")
        {
            let mut own = Words::new(sample.raw, words.abi);
            (sample.pid, sample.tid, sample.period) = (own.i32()?, own.i32()?, own.u64()?);
            let depth = own.u64()?;
            sample.call_chain = own.bytes(depth.checked_mul(8)?)?;
            sample.ip = own.abi.read(sample.call_chain, 8, 8).unwrap_or(0);
        }
        Some(sample)
    }

    /// `words` has the [rest](Sample::rest) of a sample.
    pub(super) fn read_user_state<'a>(&self, mut words: Words<'a>) -> Option<UserState<'a>> {
        const WIDE_ABI: u64 = 2;
        let [branches_are_calls, has_index, has_counts] =
            [11, 17, 19].map(|bit| self.branch_format >> bit & 1);
        let (mut branches, mut abi, mut registers, mut stack) = (&[][..], 0, &[][..], &[][..]);
        if self.parts.contains(Parts::BRANCH_STACK) {
            let count = words.u64()?;
            words.bytes(8 * has_index)?;
            branches = words.bytes(count.checked_mul(24)?)?;
            words.bytes(8 * count * has_counts)?;
        }
        if self.parts.contains(Parts::REGS_USER) {
            // It is 0 for a thread of the kernel, and where simpleperf has unwound the stack.
            abi = words.u64()?;
            registers = words
                .bytes(8 * u64::from(self.user_registers.count_ones()) * u64::from(abi != 0))?;
        }
        if self.parts.contains(Parts::STACK_USER)
            && let size @ 1.. = words.u64()?
        {
            let room = words.bytes(size)?;
            stack = &room[..words.u64()?.min(size) as usize];
        }
        Some(UserState {
            branches,
            branches_are_calls: branches_are_calls == 1,
            is_wide: abi == WIDE_ABI,
            register_mask: self.user_registers,
            registers: Words::new(registers, words.abi),
            stack,
        })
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

    /// Whether a read has the times enabled and running, ids, a whole group, and losses. Each is 0 or 1.
    fn read_parts(&self) -> [u64; 5] {
        [0, 1, 2, 3, 4].map(|bit| self.read_format >> bit & 1)
    }

    /// A group has its times before all values, and a single counter between its value and its id.
    fn read_counters<'a>(&self, words: &mut Words<'a>) -> Option<&'a [u8]> {
        let [enabled, running, id, is_group, lost] = self.read_parts();
        if is_group == 0 {
            return words.bytes(8 * (1 + enabled + running + id + lost));
        }
        let count = words.u64()?;
        words.bytes(8 * (enabled + running))?;
        words.bytes(count.checked_mul(8 * (1 + id + lost))?)
    }

    /// The id and the value of each counter that a sample has read. `None` unless it has read some with their ids.
    #[inline]
    pub(super) fn counters<'a>(
        &self,
        sample: &Sample<'a>,
        abi: Abi,
    ) -> Option<impl Iterator<Item = (u64, u64)> + use<'a>> {
        let [enabled, running, id, is_group, lost] = self.read_parts().map(|part| part as usize);
        if sample.counters.is_empty() || id == 0 {
            return None;
        }
        let id_offset = 8 * (1 + (1 - is_group) * (enabled + running));
        let entries = sample.counters.chunks_exact(id_offset + 8 * (1 + lost));
        Some(
            entries
                .filter_map(move |entry| abi.read(entry, id_offset, 8).zip(abi.read(entry, 0, 8))),
        )
    }
}
