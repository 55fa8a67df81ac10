//! Turns a recording's records into events.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::attr::{Attr, Parts, Sample};
use super::header::{Header, feature};
use super::queue::RecordList;
use super::records::{HEAD_SIZE, Record, kind};
use super::switches::Switches;
use super::tasks::Tasks;
use super::words::Words;
use crate::base::abi::Abi;
use crate::base::error::{Error, Result};
use crate::base::format_text::FormatText;
use crate::base::limits::Limits;
use crate::base::strings::{lossy, until_nul};
use crate::format::description::Description;
use crate::format::kernel::{Kernel, MappedFrame, Tables};
use crate::input::clock::Clock;
use crate::input::contents::{Contents, TraceKind};
use crate::input::event_name::split_perf_name;
use crate::input::settings::Settings;
use crate::input::source::Source;
use crate::input::store::{StoredEvent, Stores};
use crate::input::{Metadata, Uname};
use crate::stream::batch::UNKNOWN_CPU;

/// In `misc`: the bits that say in which mode the CPU was, and the value for a program.
const MODE_BITS: u16 = 7;
const USER_MODE: u16 = 2;
/// In `misc`: a fork that perf made up for a running thread.
const IS_MADE_UP: u16 = 1 << 13;
/// In `misc`: a mapping that has a build id in place of its inode.
const HAS_BUILD_ID: u16 = 1 << 14;

/// Entries of a call chain from here on say whose the next frames are.
const FIRST_CONTEXT: u64 = -4095i64 as u64;
const KERNEL_CONTEXT: u64 = -128i64 as u64;
const USER_CONTEXT: u64 = -512i64 as u64;

/// So many damaged descriptions are told of.
const MOST_ERRORS: usize = 16;

pub(super) struct Session {
    header: Header,
    limits: Limits,
    file_size: u64,
    tasks: Tasks,
    switches: Switches,
    stores: Stores,
    /// For each attr whose samples are no trace events, the id of the format that is made for it.
    sample_ids: Vec<Option<u16>>,
    sample_formats: Vec<Description>,
    /// A kernel symbol and where it was, which tells a table of another boot.
    landmark: Option<(String, u64)>,
    /// The first record that made no sense, and how many did not.
    malformed: Option<(u64, u64)>,
    remarks: BTreeSet<&'static str>,
    has_losses: bool,
    payload: Vec<u8>,
    /// The kernel's and the program's.
    frames: [Vec<u8>; 2],
}

impl Session {
    pub(super) fn new(
        header: Header,
        source: &Arc<Source>,
        file_size: u64,
        limits: Limits,
    ) -> Session {
        Session {
            header,
            limits,
            file_size,
            tasks: Tasks::new(&limits, file_size),
            switches: Switches::default(),
            stores: Stores::new(limits).borrowing_from(source),
            sample_ids: Vec::new(),
            sample_formats: Vec::new(),
            landmark: None,
            malformed: None,
            remarks: BTreeSet::new(),
            has_losses: false,
            payload: Vec::new(),
            frames: Default::default(),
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
            _ => {}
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
            kind::FORK => self.add_fork(record, words).map(Ok),
            kind::MMAP | kind::MMAP2 => self.add_mapping(record, words),
            kind::LOST | kind::LOST_SAMPLES => self.add_loss(record, words),
            kind::DEFERRED_CALL_CHAIN => {
                self.remarks
                    .insert("the user frames that the kernel deferred are not read");
                Some(Ok(()))
            }
            _ => Some(Ok(())),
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

    fn add_fork(&mut self, record: Record<'_>, mut words: Words<'_>) -> Option<()> {
        let (pid, parent_pid, tid, parent_tid) =
            (words.i32()?, words.i32()?, words.i32()?, words.i32()?);
        if tid != parent_tid {
            self.tasks.fork_thread(parent_tid, tid);
        }
        if pid != parent_pid && record.misc & IS_MADE_UP == 0 {
            self.tasks.fork_process(parent_pid, pid);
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
            return Some(Ok(()));
        }
        if record.misc & HAS_BUILD_ID != 0
            && let [size, _, _, _, id @ ..] = identity
        {
            self.header
                .build_ids
                .insert(path.to_vec(), id.get(..usize::from(*size))?.to_vec());
        }
        Some(self.tasks.map(pid, start, length, offset, path))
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
        let position = self.header.attrs.position_of(record.body)?;
        let attr = &self.header.attrs.list[position];
        let sample = attr.read_sample(Words::new(record.body, self.header.abi))?;
        let cpu = self.valid_cpu(sample.cpu)?;
        let has_payload = attr.has_payloads();
        self.frames.iter_mut().for_each(Vec::clear);
        if !has_payload || !sample.call_chain.is_empty() {
            self.gather_frames(&sample, record.misc & MODE_BITS == USER_MODE, !has_payload);
        }
        if !has_payload {
            match self.sample_id(position) {
                Ok(id) => self.make_payload(id, &sample),
                Err(error) => return Some(Err(error)),
            }
        }
        let payload = if has_payload {
            sample.raw
        } else {
            &self.payload
        };
        if has_payload && let Some(pid) = self.header.abi.read(payload, 4, 4) {
            self.switches.note_pids(sample.tid, pid as i32);
        }
        let event = StoredEvent {
            time: sample.time,
            format_id: self.header.abi.read(payload.get(..8)?, 0, 2)? as u16,
            pid: sample.tid,
            process_id: Some(sample.pid).filter(|&pid| pid >= 0),
            payload,
            task_name: self.tasks.names.get(&sample.tid).map_or(&[], |name| name),
            kernel_frames: &self.frames[0],
            user_frames: &self.frames[1],
            ..StoredEvent::default()
        };
        Some(self.stores.add((0, cpu), &event))
    }

    /// Writes the frames as [`FrameEncoding::Mapped`](crate::format::kernel::FrameEncoding) has them.
    /// `ip_is_frame` makes the sample's own address the frame of one that has no call chain.
    fn gather_frames(&mut self, sample: &Sample<'_>, is_user: bool, ip_is_frame: bool) {
        let mut context = if is_user {
            USER_CONTEXT
        } else {
            KERNEL_CONTEXT
        };
        let own =
            (ip_is_frame && sample.call_chain.is_empty() && sample.ip != 0).then_some(sample.ip);
        for address in Words::new(sample.call_chain, self.header.abi)
            .numbers()
            .chain(own)
        {
            let [kernel, user] = &mut self.frames;
            match context {
                _ if address >= FIRST_CONTEXT => context = address,
                KERNEL_CONTEXT => kernel.extend(address.to_le_bytes()),
                USER_CONTEXT => {
                    let place = self.tasks.resolve(sample.pid, address);
                    MappedFrame { address, place }.write(user);
                }
                // A guest's or a hypervisor's, which no table here explains.
                _ => {}
            }
        }
    }

    /// The payloads are the kernel's, whose word size only the tracing data tells.
    fn payload_abi(&self) -> Abi {
        self.header
            .tracing_data
            .as_ref()
            .map_or(self.header.abi, |data| data.abi)
    }

    fn sample_id(&mut self, position: usize) -> Result<u16> {
        self.sample_ids.resize(self.header.attrs.list.len(), None);
        if let Some(id) = self.sample_ids[position] {
            return Ok(id);
        }
        // The kernel counts its own ids up from 1.
        let id = u16::MAX - self.sample_formats.len().min(u16::MAX.into()) as u16;
        let format = sample_format(&self.header.attrs.list[position], id, self.payload_abi())?;
        let is_same = |known: &&Description| {
            known.name() == format.name() && known.system() == format.system()
        };
        // `cycles:u` and `cycles:k` are one kind of event.
        let id = match self.sample_formats.iter().position(|known| is_same(&known)) {
            Some(known) => u16::MAX - known as u16,
            None => {
                self.sample_formats.push(format);
                id
            }
        };
        Ok(*self.sample_ids[position].insert(id))
    }

    fn make_payload(&mut self, id: u16, sample: &Sample<'_>) {
        self.payload.clear();
        let fields = [
            (id.into(), 2),
            (0, 2),
            (sample.tid as u64, 4),
            (sample.ip, 8),
            (sample.period, 8),
            (sample.address, 8),
        ];
        for (value, size) in fields {
            self.payload
                .extend_from_slice(&self.header.abi.padded(value, size)[..size]);
        }
    }

    pub(super) fn finish(mut self, size: u64, settings: &Settings) -> Result<Contents> {
        let abi = self.payload_abi();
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
        if header
            .attrs
            .list
            .iter()
            .any(|attr| attr.parts.contains(Parts::STACK_USER))
        {
            self.remarks
                .insert("user stacks recorded with `--call-graph dwarf` are not unwound");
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
        let paths = self.tasks.take_paths();
        tables.tasks.set(self.tasks.names);
        let mut inferences: Vec<String> = self.remarks.into_iter().map(str::to_owned).collect();
        inferences.extend(settings.give_symbols(&mut tables, self.landmark)?);

        if !header.release.is_empty() {
            metadata.set_uname(&header.host, &header.release, &header.machine);
        }
        let mut kernel = Kernel::new(abi, self.limits, tables);
        kernel.version = metadata.uname().and_then(Uname::version);
        kernel.machine = header.machine;
        kernel.char_is_signed = formats.iter().find_map(Description::char_is_signed) == Some(true);
        kernel.mapped_files = paths.into();
        let paths = kernel.mapped_files.iter();
        let programs = paths.map(|path| (path.to_vec(), header.build_ids.remove(&path[..])));
        kernel.programs = settings.programs(programs);

        formats.extend(self.sample_formats);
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

/// The format of the samples of a counter or a timer.
fn sample_format(attr: &Attr, id: u16, abi: Abi) -> Result<Description> {
    let written = attr
        .name()
        .replace(|c: char| c.is_control() || c == ' ', "_");
    let (system, name) = split_perf_name(&written);
    let mut text = FormatText::new(name, id);
    text.field("u64 ip", 8, 8, false);
    text.field("u64 period", 16, 8, false);
    let print_fmt = if attr.parts.contains(Parts::ADDR) {
        text.field("u64 addr", 24, 8, false);
        r#""ip=0x%llx period=%llu addr=0x%llx", REC->ip, REC->period, REC->addr"#
    } else {
        r#""ip=0x%llx period=%llu", REC->ip, REC->period"#
    };
    Description::new(
        system.unwrap_or(Description::UNNAMED_SYSTEM).into(),
        text.finish(print_fmt).into_bytes().into(),
        abi,
    )
}
