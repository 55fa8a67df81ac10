//! Turns a recording's records into events.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::attr::{Attr, Parts, Sample};
use super::counters::Counters;
use super::header::{Header, feature};
use super::queue::RecordList;
use super::records::{HEAD_SIZE, Record, kind};
use super::stacks::{MODE_BITS, Stacks, USER_MODE};
use super::switches::Switches;
use super::tasks::{FileName, Tasks};
use super::words::Words;
use crate::base::error::{Error, Result};
use crate::base::limits::Limits;
use crate::base::strings::{lossy, until_nul};
use crate::format::description::Description;
use crate::format::kernel::{
    Function, Functions, JIT_MAP_START, Kernel, Program, Programs, Symbols, Tables,
};
use crate::input::clock::Clock;
use crate::input::contents::{Contents, TraceKind};
use crate::input::settings::Settings;
use crate::input::source::Source;
use crate::input::store::{StoredEvent, Stores};
use crate::input::{Metadata, Uname};
use crate::stream::batch::UNKNOWN_CPU;

/// In `misc`: a fork that perf made up for a running thread.
const IS_MADE_UP: u16 = 1 << 13;
/// In `misc`: a mapping that has a build id in place of its inode.
const HAS_BUILD_ID: u16 = 1 << 14;

/// In `misc`: a mapping that cannot be executed.
const IS_DATA: u16 = 1 << 13;
/// How the kernel's names for memory without a file start.
const ANONYMOUS: [&str; 7] = [
    "//anon",
    "/dev/zero",
    "/anon_hugepage",
    "/SYSV",
    "[anon",
    "[heap]",
    "[stack",
];

/// `perf record --off-cpu` gives its totals the times from here on, so that they come last.
const FIRST_PLACEHOLDER_TIME: u64 = u64::MAX << 32;

/// So many damaged descriptions are told of.
const MOST_ERRORS: usize = 16;

pub(super) struct Session<'s> {
    header: Header,
    limits: Limits,
    file_size: u64,
    tasks: Tasks,
    switches: Switches,
    stores: Stores,
    stacks: Stacks<'s>,
    counters: Counters,
    /// By address, the size and the name of code that the kernel has made at run time.
    kernel_code: BTreeMap<u64, (u64, String)>,
    /// That of the last sample.
    time: u64,
    /// By type, how many records were stepped over.
    unknown: BTreeMap<u32, u64>,
    /// A kernel symbol and where it was, which tells a table of another boot.
    landmark: Option<(String, u64)>,
    /// The first record that made no sense, and how many did not.
    malformed: Option<(u64, u64)>,
    remarks: BTreeSet<&'static str>,
    has_losses: bool,
}

impl<'s> Session<'s> {
    pub(super) fn new(
        header: Header,
        stacks: Stacks<'s>,
        source: &Arc<Source>,
        file_size: u64,
        limits: Limits,
    ) -> Session<'s> {
        Session {
            header,
            limits,
            file_size,
            tasks: Tasks::new(&limits, file_size),
            switches: Switches::default(),
            stores: Stores::new(limits).borrowing_from(source),
            stacks,
            counters: Counters::default(),
            kernel_code: BTreeMap::new(),
            time: 0,
            unknown: BTreeMap::new(),
            landmark: None,
            malformed: None,
            remarks: BTreeSet::new(),
            has_losses: false,
        }
    }

    pub(super) fn note_missing(&mut self, error: Error) {
        if self.header.missing_data.len() < MOST_ERRORS {
            self.header.missing_data.push(error);
        }
    }

    /// Takes the records in time order. One that describes the recording wrongly costs only itself.
    pub(super) fn take_all(&mut self, records: &RecordList<'_>) -> Result<()> {
        records.for_each(|record| match record.kind {
            kind::FIRST_OF_PERF.. => {
                match self.describe(record).map_err(|error| error.at(record.at)) {
                    Err(error) if !error.is_fatal() => {
                        self.note_missing(error);
                        Ok(())
                    }
                    outcome => outcome,
                }
            }
            _ => self.apply(record),
        })
    }

    pub(super) fn remark(&mut self, remark: &'static str) {
        self.remarks.insert(remark);
    }

    /// The records that stand for a file's header in a pipe.
    fn describe(&mut self, record: Record<'_>) -> Result<()> {
        const NAME_UPDATE: u64 = 2;
        let (header, limits) = (&mut self.header, &self.limits);
        let mut words = Words::new(record.body, header.abi);
        match record.kind {
            kind::ATTR => header.attrs.add_record(record, limits)?,
            kind::TRACING_DATA => header.add_feature(feature::TRACING_DATA, record.body, limits)?,
            kind::BUILD_ID => {
                let mut whole = vec![0; HEAD_SIZE];
                header.abi.write(&mut whole[4..6], record.misc.into());
                header
                    .abi
                    .write(&mut whole[6..], (HEAD_SIZE + record.body.len()) as u64);
                whole.extend_from_slice(record.body);
                header.add_feature(feature::BUILD_ID, &whole, limits)?;
            }
            kind::FEATURE => {
                if let Some(number) = words.u64().filter(|_| !words.rest.is_empty()) {
                    header.add_feature(number, words.rest, limits)?;
                }
            }
            kind::EVENT_UPDATE => {
                if words.u64() == Some(NAME_UPDATE)
                    && let Some(&attr) = words.u64().and_then(|id| header.attrs.by_id.get(&id))
                {
                    header.attrs.list[attr].written_name = Some(lossy(until_nul(words.rest)));
                }
            }
            kind::AUXTRACE => {
                _ = self
                    .remarks
                    .insert("the hardware trace (AUX data) is not read")
            }
            kind::KALLSYMS | kind::SYMBOL_FILE | kind::SYMBOL if header.simpleperf.is_recorder => {
                let outcome = header.simpleperf.add_record(record, header.abi);
                outcome.ok_or_else(|| Error::damaged("a record of symbols is malformed"))?;
            }
            kind::INLINE_TRACING_DATA => header.add_feature(
                feature::TRACING_DATA,
                record.body.get(4..).unwrap_or_default(),
                limits,
            )?,
            kind::EVENT_IDS => header.attrs.add_ids(record),
            ..=kind::LAST_OF_PERF => {}
            kind::KALLSYMS..=kind::LAST_OF_SIMPLEPERF if header.simpleperf.is_recorder => {}
            other => *self.unknown.entry(other).or_default() += 1,
        }
        Ok(())
    }

    #[inline]
    fn apply(&mut self, record: Record<'_>) -> Result<()> {
        let words = Words::new(record.body, self.header.abi);
        let outcome = match record.kind {
            kind::SAMPLE => self.add_sample(record),
            kind::COMM => self
                .add_name(words)
                .map(|()| self.add_switch(record))
                .map(Ok),
            kind::SWITCH | kind::SWITCH_CPU_WIDE | kind::EXIT => {
                self.add_switch(record);
                Some(Ok(()))
            }
            kind::FORK => self.add_fork(record, words),
            kind::MMAP | kind::MMAP2 => self.add_mapping(record, words),
            kind::LOST | kind::LOST_SAMPLES => self.add_loss(record, words),
            kind::KERNEL_SYMBOL => self.add_kernel_code(words).map(Ok),
            ..=kind::DEFERRED_CALL_CHAIN => Some(Ok(())),
            other => {
                *self.unknown.entry(other).or_default() += 1;
                Some(Ok(()))
            }
        };
        match outcome {
            Some(outcome) => outcome.map_err(|error| error.at(record.at)),
            None => {
                self.malformed.get_or_insert((record.at, 0)).1 += 1;
                Ok(())
            }
        }
    }

    fn add_switch(&mut self, record: Record<'_>) {
        if self
            .header
            .attrs
            .list
            .iter()
            .any(|attr| attr.has_switch_records)
            && let Some(trailer) = self.header.attrs.trailer(record.body)
            && self.valid_cpu(trailer.cpu).is_some()
        {
            let name = self.tasks.names.get(&trailer.tid);
            self.switches
                .add(record, &trailer, name.map_or(&[], |name| name));
        }
    }

    // Each of the following gives `None` for a record that is malformed.

    /// An `exec` takes no mapping away: until it returns, a call chain ends in the old program.
    fn add_name(&mut self, mut words: Words<'_>) -> Option<()> {
        let (_pid, tid) = (words.i32()?, words.i32()?);
        self.tasks.rename(tid, until_nul(words.rest));
        Some(())
    }

    fn add_fork(&mut self, record: Record<'_>, mut words: Words<'_>) -> Option<Result<()>> {
        let (pid, parent_pid, tid, parent_tid) =
            (words.i32()?, words.i32()?, words.i32()?, words.i32()?);
        if tid != parent_tid {
            self.tasks.fork_thread(parent_tid, tid);
        }
        if pid != parent_pid && record.misc & IS_MADE_UP == 0 {
            return Some(self.tasks.fork_process(parent_pid, pid));
        }
        Some(Ok(()))
    }

    fn add_kernel_code(&mut self, mut words: Words<'_>) -> Option<()> {
        const IS_REMOVED: u16 = 1;
        let (address, size, _kind, flags) =
            (words.u64()?, words.u32()?, words.u16()?, words.u16()?);
        let name = lossy(until_nul(words.rest));
        if flags & IS_REMOVED == 0 && self.kernel_code.len() < self.limits.tasks {
            let replaced = self
                .kernel_code
                .insert(address, (size.into(), name.clone()));
            if replaced.is_some_and(|(_, earlier)| earlier != name) {
                self.remark("several BPF programs were at one address in turn, and all have the last one's name");
            }
        }
        Some(())
    }

    fn add_mapping(&mut self, record: Record<'_>, mut words: Words<'_>) -> Option<Result<()>> {
        let (pid, _tid) = (words.i32()?, words.i32()?);
        let (start, length, offset) = (words.u64()?, words.u64()?, words.u64()?);
        let identity = if record.kind == kind::MMAP2 {
            words.bytes(32)?
        } else {
            &[]
        };
        let path = until_nul(words.rest);
        if let Some(symbol) = path.strip_prefix(b"[kernel.kallsyms]") {
            self.landmark = Some((lossy(symbol), offset));
        }
        if record.misc & MODE_BITS != USER_MODE {
            self.header.simpleperf.add_module(path, start);
            return Some(Ok(()));
        }
        let build_id = match identity {
            [size, _, _, _, id @ ..] if record.misc & HAS_BUILD_ID != 0 => {
                Some(id.get(..usize::from(*size))?.to_vec())
            }
            _ => None,
        };
        let is_made_at_run_time = record.misc & IS_DATA == 0
            && ANONYMOUS
                .iter()
                .any(|start| path.starts_with(start.as_bytes()));
        let (path, offset) = match is_made_at_run_time && !self.header.simpleperf.is_recorder {
            true => (format!("{JIT_MAP_START}{pid}.map").into_bytes(), start),
            false => (path.to_vec(), offset),
        };
        Some(
            self.tasks
                .map(pid, start, length, offset, FileName { path, build_id }),
        )
    }

    fn add_loss(&mut self, record: Record<'_>, mut words: Words<'_>) -> Option<Result<()>> {
        if record.kind == kind::LOST {
            let _id = words.u64()?;
        }
        let count = words.u64()?;
        let trailer = self.header.attrs.trailer(record.body);
        // perf ends a file with each event's total, which has no time, and repeats the `LOST` records.
        if record.kind == kind::LOST_SAMPLES
            && trailer.as_ref().is_none_or(|trailer| trailer.time == 0)
        {
            if !self.has_losses && count > 0 {
                self.remarks
                    .insert("perf counted lost samples, and did not record when they were lost");
            }
            return Some(Ok(()));
        }
        self.has_losses = true;
        let cpu = self.valid_cpu(trailer.map_or(UNKNOWN_CPU, |trailer| trailer.cpu))?;
        Some(self.stores.add_loss((0, cpu), Some(count)))
    }

    /// A number beyond the machine's own count is damage, and not a matter for the limits.
    fn valid_cpu(&self, cpu: u32) -> Option<u32> {
        let count = self.header.cpu_count as usize;
        (cpu == UNKNOWN_CPU || (cpu as usize) < self.limits.streams || count >= self.limits.streams)
            .then_some(cpu)
    }

    fn add_sample(&mut self, record: Record<'_>) -> Option<Result<()>> {
        let abi = self.header.abi;
        let position = self.header.attrs.position_of(record.body)?;
        let attr = &self.header.attrs.list[position];
        let mut sample = attr.read_sample(Words::new(record.body, abi))?;
        sample.cpu = self.valid_cpu(sample.cpu)?;
        if sample.time < FIRST_PLACEHOLDER_TIME {
            self.time = sample.time;
        }
        // simpleperf gets an empty payload if it may not see the kernel's.
        let has_payload = attr.has_payloads() && sample.raw.len() >= 8;
        if let Err(error) = self.stacks.gather(
            &sample,
            attr,
            record.misc,
            !has_payload,
            &mut self.tasks,
            &self.header,
        ) {
            return Some(Err(error));
        }
        let Some(counters) = attr.counters(&sample, abi) else {
            return Some(self.store(position, &sample, has_payload));
        };
        // Each counter of the group is an event, which weighs what it has counted since the last.
        for (id, value) in counters {
            let member = self
                .header
                .attrs
                .by_id
                .get(&id)
                .copied()
                .unwrap_or(position);
            sample.period =
                self.counters
                    .growth(id, sample.tid, &self.header.attrs.list[member], value);
            if sample.period > 0
                && let error @ Err(_) =
                    self.store(member, &sample, has_payload && member == position)
            {
                return Some(error);
            }
        }
        Some(Ok(()))
    }

    /// Stores a sample as an event of the attr at `position`, with the frames that have been gathered.
    #[inline]
    fn store(&mut self, position: usize, sample: &Sample<'_>, has_payload: bool) -> Result<()> {
        let payload = match has_payload {
            true => sample.raw,
            false => self.counters.payload(position, sample, &self.header)?,
        };
        if has_payload && let Some(pid) = self.header.abi.read(payload, 4, 4) {
            self.switches.note_pids(sample.tid, pid as i32);
        }
        let event = StoredEvent {
            time: self.time,
            format_id: self.header.abi.read(payload, 0, 2).unwrap_or(0) as u16,
            pid: sample.tid,
            process_id: Some(sample.pid).filter(|&pid| pid >= 0),
            payload,
            task_name: self.tasks.names.get(&sample.tid).map_or(&[], |name| name),
            kernel_frames: &self.stacks.kernel,
            user_frames: &self.stacks.user,
            period: sample.period,
            ..StoredEvent::default()
        };
        self.stores.add((0, sample.cpu), &event)
    }

    fn take_programs(&mut self, settings: &Settings) -> Programs {
        let mut list = Vec::new();
        for (name, offset) in std::mem::take(&mut self.tasks.files) {
            let mut program = Program::new(
                &name.path,
                self.header.build_id_of(&name).map(<[u8]>::to_vec),
            );
            program.carried = self.header.simpleperf.take_program(&name.path, offset);
            list.push(program);
        }
        let mut functions = self.header.simpleperf.take_kernel_functions();
        let code = std::mem::take(&mut self.kernel_code).into_iter();
        functions.extend(code.map(|(address, (size, name))| Function::new(address, size, name)));
        let mut programs = Programs::new(settings.symfs.clone(), list);
        programs.kernel_functions = Functions::new(functions);
        programs
    }

    pub(super) fn finish(mut self, size: u64, settings: &Settings) -> Result<Contents> {
        let (abi, programs) = (self.header.payload_abi(), self.take_programs(settings));
        let mut header = self.header;
        if header.attrs.list.is_empty() {
            return Err(header
                .missing_data
                .pop()
                .unwrap_or_else(|| Error::damaged("the file lists no recorded event")));
        }
        if let Some((at, count)) = self.malformed {
            header
                .missing_data
                .push(Error::damaged(format!("{count} record(s) are malformed, the first")).at(at));
        }
        if header.tracing_data.is_none()
            && header.missing_data.is_empty()
            && header.attrs.list.iter().any(Attr::has_payloads)
        {
            header.missing_data.push(Error::damaged(
                "the file lacks the formats of its tracepoints",
            ));
        }
        if !header
            .attrs
            .list
            .iter()
            .any(|attr| attr.parts.contains(Parts::TIME))
        {
            self.remarks
                .insert("the samples have no times; record them with `perf record -T`");
        }
        let (mut formats, mut tables) = (Vec::new(), Tables::default());
        let mut metadata = Metadata::default();
        if let Some(data) = header.tracing_data {
            metadata.page_size = Some(data.page_size);
            (formats, tables) = (data.formats, data.tables);
            header.damage.extend(data.damage);
        }
        if let Some(text) = header.simpleperf.kallsyms {
            tables.symbols.set(Symbols::parse(text).0);
        }
        tables.tasks.set(self.tasks.names);
        let mut inferences: Vec<String> = self.remarks.into_iter().map(str::to_owned).collect();
        inferences.extend(self.stacks.into_remarks());
        if let Some(first) = self.unknown.keys().next() {
            let count: u64 = self.unknown.values().sum();
            inferences.push(format!(
                "{count} record(s) of unknown types, such as {first}, were stepped over"
            ));
        }
        inferences.extend(settings.give_symbols(&mut tables, self.landmark)?);

        if !header.release.is_empty() {
            metadata.set_uname(&header.host, &header.release, &header.machine);
        }
        let mut kernel = Kernel::new(abi, self.limits, tables);
        kernel.version = metadata.uname().and_then(Uname::version);
        kernel.machine = header.machine;
        kernel.char_is_signed = formats.iter().find_map(Description::char_is_signed) == Some(true);
        kernel.programs = Arc::new(programs);

        // A tracepoint that was recorded without its payload has the format that was made for it.
        let has_payloads = |format: &Description| {
            header
                .attrs
                .list
                .iter()
                .any(|attr| attr.has_payloads() && attr.config == u64::from(format.id))
        };
        let is_replaced = |format: &Description| {
            self.counters
                .formats
                .iter()
                .any(|made| (made.system(), made.name()) == (format.system(), format.name()))
        };
        formats.retain(|format| has_payloads(format) || !is_replaced(format));
        formats.extend(self.counters.formats);
        let clock = Clock::new(header.attrs.list[0].clock, true);
        let mut contents =
            self.stores
                .finish(kernel, formats, &[String::new()], &clock, self.file_size)?;
        contents.cpu_count = contents.cpu_count.max(header.cpu_count);
        contents.inferences.extend(inferences);
        Ok(Contents {
            size,
            kind: TraceKind::Perf,
            metadata,
            switch_records: self.switches.finish(),
            missing_data: header.missing_data,
            damage: header.damage,
            ..contents
        })
    }
}
