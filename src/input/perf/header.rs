//! What a file says of its recording. A file has it in sections, and a pipe in its first records.

use std::ops::Range;

use foldhash::HashMap;

use super::attrs::Attrs;
use super::simpleperf::{self, Simpleperf};
use super::tasks::FileName;
use super::words::Words;
use crate::base::abi::Abi;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::limits::Limits;
use crate::base::strings::{lossy, until_nul};
use crate::input::dat::TracingData;
use crate::input::source::Source;

const PIPE_HEADER_SIZE: u64 = 16;
const FILE_HEADER_SIZE: usize = 104;

/// The numbers of the sections after the data (`HEADER_*`).
pub(super) mod feature {
    pub(crate) const TRACING_DATA: u64 = 1;
    pub(crate) const BUILD_ID: u64 = 2;
    pub(super) const HOSTNAME: u64 = 3;
    pub(super) const OS_RELEASE: u64 = 4;
    pub(super) const ARCH: u64 = 6;
    pub(super) const CPU_COUNT: u64 = 7;
    pub(super) const COMMAND: u64 = 11;
    pub(super) const EVENT_NAMES: u64 = 12;
    pub(super) const DIRECTORY: u64 = 24;
}

pub(super) struct Header {
    /// Only its byte order is known.
    pub(super) abi: Abi,
    /// Where the records are. The end is `u64::MAX` if they go on to the end of the file.
    pub(super) data: Range<u64>,
    pub(super) attrs: Attrs,
    pub(super) tracing_data: Option<TracingData>,
    pub(super) host: String,
    pub(super) release: String,
    pub(super) machine: String,
    pub(super) cpu_count: u32,
    /// By path.
    build_ids: HashMap<Vec<u8>, Vec<u8>>,
    /// Whether the other files of its folder have most records.
    pub(super) has_parts: bool,
    pub(super) simpleperf: Simpleperf,
    pub(super) missing_data: Vec<Error>,
    pub(super) damage: Vec<Error>,
}

fn cut(what: &str, at: u64) -> Error {
    Error::new(ErrorKind::Truncated, format!("the file ends inside {what}")).at(at)
}

/// An offset and a size.
fn read_place(words: &mut Words<'_>) -> Option<Range<u64>> {
    let start = words.u64()?;
    Some(start..start.saturating_add(words.u64()?))
}

fn read_section(
    source: &Source,
    place: Range<u64>,
    what: &str,
    limits: &Limits,
) -> Result<Vec<u8>> {
    if place.end > source.len() {
        return Err(cut(what, place.start));
    }
    let size = place.end - place.start;
    if size > limits.section_size as u64 {
        return Err(Error::limit(what, limits.section_size, "max_section_size").at(place.start));
    }
    Ok(source.read(place.start, size as usize)?.into_owned())
}

impl Header {
    pub(super) fn read(source: &Source, limits: &Limits) -> Result<Header> {
        let start = source.read_up_to(0, FILE_HEADER_SIZE)?;
        let abi = Abi::new(start.starts_with(b"2ELIFREP"), true);
        let mut header = Header {
            abi,
            data: PIPE_HEADER_SIZE..u64::MAX,
            attrs: Attrs::new(abi),
            tracing_data: None,
            host: String::new(),
            release: String::new(),
            machine: String::new(),
            cpu_count: 0,
            build_ids: HashMap::default(),
            has_parts: false,
            simpleperf: Simpleperf::default(),
            missing_data: Vec::new(),
            damage: Vec::new(),
        };
        if abi.read(&start, 8, 8) == Some(PIPE_HEADER_SIZE) {
            return Ok(header);
        }
        let fields = start
            .get(16..FILE_HEADER_SIZE)
            .ok_or_else(|| cut("its header", 0))?;
        let numbers: Vec<u64> = Words::new(fields, abi).numbers().collect();
        let place = |at: usize| numbers[at]..numbers[at].saturating_add(numbers[at + 1]);
        header.read_attrs(source, place(1), numbers[0], limits)?;
        header.data = place(3);
        if header.data.is_empty() {
            header.data.end = u64::MAX;
            let message = "perf did not finish this file, so it lacks the formats of its tracepoints, and \
                           perhaps its last events";
            header
                .missing_data
                .push(Error::new(ErrorKind::Truncated, message));
        } else if header.data.end > source.len() {
            let message =
                "the file is cut before the formats of its tracepoints, which follow the events";
            header
                .missing_data
                .push(Error::new(ErrorKind::Truncated, message).at(source.len()));
        } else {
            header.read_features(source, [7, 8, 9, 10].map(|at| numbers[at]), limits)?;
        }
        Ok(header)
    }

    /// Each entry is an attr and then the place of its ids.
    fn read_attrs(
        &mut self,
        source: &Source,
        place: Range<u64>,
        entry_size: u64,
        limits: &Limits,
    ) -> Result<()> {
        let at = place.start;
        let table = read_section(source, place, "the list of recorded events", limits)?;
        if !(64..=4096).contains(&entry_size) {
            return Err(Error::damaged(format!(
                "{entry_size} is not the size of an event's attributes"
            ))
            .at(16));
        }
        for entry in table.chunks_exact(entry_size as usize) {
            let (attr, ids) = entry.split_at(entry.len() - 16);
            let ids = read_place(&mut Words::new(ids, self.abi)).unwrap_or_default();
            let ids = read_section(source, ids, "an event's ids", limits)?;
            self.attrs
                .add(attr, &ids, limits)
                .map_err(|error| error.at(at))?;
        }
        Ok(())
    }

    /// `present` has a bit for each feature, and a table after the data gives their places in order.
    fn read_features(
        &mut self,
        source: &Source,
        mut present: [u64; 4],
        limits: &Limits,
    ) -> Result<()> {
        // The bits are in longs, so a 32-bit big-endian machine has the halves the other way round.
        // Every file has a host name.
        if self.abi.is_big_endian() && present[0] >> feature::HOSTNAME & 1 == 0 {
            present = present.map(|bits| bits.rotate_left(32));
        }
        let table = source.read_up_to(self.data.end, 16 * 256)?;
        let mut table = Words::new(&table, self.abi);
        for number in
            (0..256).filter(|&number| present[number as usize / 64] >> (number % 64) & 1 == 1)
        {
            let place = read_place(&mut table).unwrap_or(self.data.end..u64::MAX);
            let at = place.start;
            let what = match number {
                feature::TRACING_DATA => "the formats of the tracepoints",
                feature::BUILD_ID..=feature::CPU_COUNT
                | feature::COMMAND
                | feature::EVENT_NAMES
                | feature::DIRECTORY
                | simpleperf::feature::FACTS => "a description of the recording",
                simpleperf::feature::FILES | simpleperf::feature::FILES_AS_PROTOBUF => {
                    "the symbols"
                }
                _ => continue,
            };
            let outcome = read_section(source, place, what, limits)
                .and_then(|bytes| self.add_feature(number, &bytes, limits));
            match outcome {
                Err(error) if error.is_fatal() || error.kind() == ErrorKind::Unsupported => {
                    return Err(error);
                }
                Err(error) if number == feature::TRACING_DATA => {
                    self.missing_data.push(error.at(at))
                }
                Err(error) => self.damage.push(error.at(at)),
                Ok(()) => {}
            }
        }
        Ok(())
    }

    pub(super) fn add_feature(&mut self, number: u64, bytes: &[u8], limits: &Limits) -> Result<()> {
        let mut words = Words::new(bytes, self.abi);
        let outcome = match number {
            feature::TRACING_DATA => {
                let data = TracingData::read(bytes.to_vec(), limits)
                    .map_err(|error| error.context("the tracing data"))?;
                self.tracing_data = Some(data);
                Some(())
            }
            feature::BUILD_ID => self.add_build_ids(words),
            feature::HOSTNAME => words.string().map(|name| self.host = lossy(name)),
            feature::OS_RELEASE => words.string().map(|name| self.release = lossy(name)),
            feature::ARCH => words.string().map(|name| self.machine = lossy(name)),
            feature::CPU_COUNT => words
                .u32()
                .map(|count| self.cpu_count = count.min(limits.streams as u32)),
            feature::EVENT_NAMES => self.add_event_names(words),
            feature::COMMAND => {
                let program = words.u32().and_then(|_| words.string()).unwrap_or_default();
                self.simpleperf.is_recorder |= lossy(program)
                    .rsplit('/')
                    .next()
                    .is_some_and(|name| name.contains("simpleperf"));
                Some(())
            }
            feature::DIRECTORY => {
                self.has_parts = true;
                Some(())
            }
            simpleperf::feature::FILES
            | simpleperf::feature::FACTS
            | simpleperf::feature::FILES_AS_PROTOBUF => {
                self.simpleperf.add_feature(number, words, &mut self.attrs)
            }
            _ => Some(()),
        };
        outcome.ok_or_else(|| Error::damaged(format!("the header's feature {number} is malformed")))
    }

    /// An id of zeros says that the recorder found none.
    pub(super) fn build_id_of<'a>(&'a self, file: &'a FileName) -> Option<&'a [u8]> {
        let id = file
            .build_id
            .as_ref()
            .or_else(|| self.build_ids.get(&file.path))?;
        id.iter().any(|&byte| byte != 0).then_some(id)
    }

    /// The payloads are the kernel's, whose word size only the tracing data tells.
    pub(super) fn payload_abi(&self) -> Abi {
        self.tracing_data.as_ref().map_or(self.abi, |data| data.abi)
    }

    fn add_build_ids(&mut self, mut words: Words<'_>) -> Option<()> {
        const STATES_SIZE: u16 = 1 << 15;
        while !words.rest.is_empty() {
            let (_kind, misc, size) = (words.u32()?, words.u16()?, words.u16()?);
            let mut body = Words::new(words.bytes(size.checked_sub(8)?.into())?, self.abi);
            let (_pid, id) = (body.u32()?, body.bytes(24)?);
            let length = if misc & STATES_SIZE != 0 {
                id[20].min(20)
            } else {
                20
            };
            self.build_ids
                .insert(until_nul(body.rest).to_vec(), id[..length.into()].to_vec());
        }
        Some(())
    }

    /// The events come in the order of the attrs.
    fn add_event_names(&mut self, mut words: Words<'_>) -> Option<()> {
        let (count, attr_size) = (words.u32()?, words.u32()?);
        for attr in self.attrs.list.iter_mut().take(count as usize) {
            words.bytes(attr_size.into())?;
            let id_count = words.u32()?;
            attr.written_name = Some(lossy(words.string()?));
            words.bytes(8 * u64::from(id_count))?;
        }
        Some(())
    }
}
