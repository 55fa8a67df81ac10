//! Makes one recording of the traces of a session. Each channel of each trace is a buffer.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::blocks::{contradict, put_in_order};
use super::classes::TraceClass;
use super::folders::TraceFolder;
use super::formats::{ABI, Formats};
use super::index::{FileIndex, index_file, missing_files};
use super::metadata;
use super::packet::{DataFile, Packet};
use super::schema::Schema;
use super::stream::CtfBlocks;
use crate::base::error::{Error, Result};
use crate::base::file_id::FileId;
use crate::base::limits::Budget;
use crate::format::Catalog;
use crate::format::kernel::{Kernel, Tables};
use crate::input::contents::{Contents, TraceKind};
use crate::input::settings::Settings;
use crate::input::source::Source;
use crate::input::{Buffer, Clock, Metadata};
use crate::stream::batch::{Recording, Stream, UNKNOWN_CPU};

/// A rotated session may have more files than a process can keep open, which is often 1,024.
const MOST_OPEN_FILES: usize = 128;

/// The files of a stream have the same. Streams are merged in this order, as Babeltrace merges them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct StreamKey {
    trace: TraceKey,
    class: u64,
    /// It is 0 unless several runs of the tracer have the same identity.
    run: usize,
    cpu: u32,
    instance: Option<u64>,
    /// For a stream that has no other identity.
    file: Option<PathBuf>,
}

impl StreamKey {
    /// A buffer is one channel of one run, with at most one stream for each CPU.
    fn shares_buffer_with(&self, other: &StreamKey) -> bool {
        (&self.trace, self.class, self.run) == (&other.trace, other.class, other.run)
            && self.cpu != other.cpu
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum TraceKey {
    Uuid(String),
    Folder(PathBuf),
}

pub(super) struct Session<'s> {
    root: &'s Path,
    settings: &'s Settings,
    /// For all that stays in memory.
    budget: Budget,
    formats: Formats,
    /// The packets of each file.
    streams: BTreeMap<StreamKey, Vec<Vec<Packet>>>,
    metadata: Metadata,
    file_ids: Vec<FileId>,
    missing_data: Vec<Error>,
}

impl<'s> Session<'s> {
    pub(super) fn read(
        root: &'s Path,
        folders: &[TraceFolder],
        settings: &'s Settings,
    ) -> Result<Contents> {
        let metadata_files =
            Vec::from_iter(folders.iter().map(|folder| folder.path.join("metadata")));
        let all_files = folders
            .iter()
            .flat_map(|folder| &folder.data_files)
            .chain(&metadata_files);
        let size = all_files
            .filter_map(|path| path.metadata().ok())
            .map(|facts| facts.len())
            .sum();
        let mut session = Session {
            root,
            settings,
            budget: settings.limits.memory_budget(size),
            formats: Formats::default(),
            streams: BTreeMap::new(),
            metadata: Metadata::default(),
            file_ids: Vec::new(),
            missing_data: Vec::new(),
        };
        let mut has_trace = false;
        for (folder, path) in folders.iter().zip(&metadata_files) {
            match session
                .add_trace(folder, path)
                .map_err(|error| error.in_file(Some(path)))
            {
                Ok(()) => has_trace = true,
                Err(error) if error.is_damage() => session.missing_data.push(error),
                Err(error) => return Err(error),
            }
        }
        if !has_trace {
            return Err(session.missing_data.remove(0));
        }
        session.finish(size)
    }

    fn open(&mut self, path: &Path) -> Result<Source> {
        let file = File::open(path)?;
        self.file_ids.extend(FileId::of_file(&file));
        let source = Source::unmapped(file)?;
        if !self.settings.is_unmapped {
            return Ok(source.mapped());
        }
        if self.file_ids.len() <= MOST_OPEN_FILES {
            return Ok(source);
        }
        Ok(Source::Closed {
            path: std::path::absolute(path)?,
            length: source.len(),
        })
    }

    fn add_trace(&mut self, folder: &TraceFolder, metadata_path: &Path) -> Result<()> {
        let limits = &self.settings.limits;
        let source = self.open(metadata_path)?;
        if source.len() > limits.section_size as u64 {
            return Err(Error::limit(
                "the size of the metadata",
                limits.section_size,
                "max_section_size",
            ));
        }
        let trace = metadata::parse(&source.read_up_to(0, limits.section_size)?, limits)?;
        let schema = Arc::new(Schema::compile(
            &trace,
            &mut self.formats,
            limits,
            &mut self.budget,
        )?);
        if let Some(release) = trace.environment.get("kernel_release") {
            let host = trace.environment.get("hostname").map_or("", String::as_str);
            self.metadata.set_uname(host, release, "");
        }
        self.missing_data.extend(missing_files(&folder.path));
        for path in &folder.data_files {
            self.add_file(path, &trace, &schema)
                .map_err(|error| error.in_file(Some(path)))?;
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path, trace: &TraceClass, schema: &Arc<Schema>) -> Result<()> {
        let file = Arc::new(DataFile {
            path: path.to_owned(),
            source: self.open(path)?,
            schema: schema.clone(),
        });
        let Some(FileIndex {
            packets,
            instance,
            cpu,
        }) = index_file(&file, &mut self.budget, &mut self.missing_data)?
        else {
            return Ok(());
        };
        let most = self.settings.limits.streams;
        if self.streams.len() >= most
            || cpu.is_some_and(|cpu| cpu >= (most as u64).min(UNKNOWN_CPU.into()))
        {
            return Err(Error::limit(
                "the number of CPUs and streams",
                most,
                "max_streams",
            ));
        }
        let mut key = StreamKey {
            trace: match &trace.uuid {
                Some(uuid) => TraceKey::Uuid(uuid.clone()),
                None => TraceKey::Folder(path.with_file_name("")),
            },
            class: packets[0].stream_class,
            run: 0,
            cpu: cpu.map_or(UNKNOWN_CPU, |cpu| cpu as u32),
            instance,
            file: (instance.is_none() && cpu.is_none()).then(|| path.to_owned()),
        };
        while self
            .streams
            .get(&key)
            .is_some_and(|files| files.iter().any(|other| contradict(&packets, other)))
        {
            key.run += 1;
        }
        self.streams.entry(key).or_default().push(packets);
        Ok(())
    }

    /// A timestamp cannot be negative.
    fn shift_to_positive_times(&self) -> i64 {
        let lack = |packet: &Packet| {
            let clock = packet.plan().clock.as_ref()?;
            let elapsed = packet.begin_time as f64 * clock.nanoseconds_per_count.unwrap_or(1.0);
            (elapsed + (clock.offset as f64) < 0.0).then(|| clock.offset.saturating_neg())
        };
        self.streams
            .values()
            .flatten()
            .filter_map(|packets| lack(&packets[0]))
            .max()
            .unwrap_or(0)
    }

    fn finish(mut self, size: u64) -> Result<Contents> {
        let mut tables = Tables::default();
        let mut inferences = self.settings.give_symbols(&mut tables, None)?;
        let kernel = Arc::new(Kernel::new(ABI, self.settings.limits, tables));

        let shift = self.shift_to_positive_times();
        if shift > 0 {
            inferences.push(format!(
                "it begins before its clock's origin, so all times are moved by {shift} ns"
            ));
        }
        let mut buffers = Vec::<Buffer>::new();
        let mut names = HashSet::new();
        let mut streams = Vec::new();
        let mut previous_key: Option<StreamKey> = None;
        let mut has_process_ids = false;
        for (key, files) in self.streams {
            // The last part of a rotated session has the most classes.
            let newest = files
                .iter()
                .map(|packets| packets[0].clone())
                .max_by_key(|packet| packet.plan().events().len());
            let Some(packet) = newest else { continue };
            let plan = packet.plan();
            if !previous_key.is_some_and(|previous| previous.shares_buffer_with(&key)) {
                let clock = plan
                    .clock
                    .as_ref()
                    .map_or(Clock::counting("none"), |clock| {
                        Clock::new(&clock.name, true)
                    });
                let name = unique(
                    channel_name(self.root, &files[0][0].file.path, key.cpu),
                    &mut names,
                );
                let page_size = (packet.total_bits / 8).min(size) as usize;
                buffers.push(Buffer {
                    name,
                    clock,
                    page_size,
                    cpus: Vec::new(),
                    latency_text: None,
                });
            }
            let buffer = buffers.len() - 1;
            buffers[buffer].cpus.push(key.cpu);
            has_process_ids |= plan.events().any(|event| event.meaning.has_process());

            let blocks = CtfBlocks::new(put_in_order(files), plan, &self.settings.limits);
            let mut stream = Stream::new(buffer, key.cpu, kernel.clone(), Box::new(blocks));
            if let Some(clock) = &plan.clock {
                stream.correction.nanoseconds_per_count = clock.nanoseconds_per_count;
                stream.correction.offset = clock.offset.wrapping_add(shift);
                self.metadata.date_offset = stream.correction.offset;
            }
            streams.push(stream);
            previous_key = Some(key);
        }
        if let [only] = &mut buffers[..] {
            only.name.clear();
        }

        let cpus = || streams.iter().map(|stream| stream.cpu);
        let cpu_count = cpus()
            .filter(|&cpu| cpu != UNKNOWN_CPU)
            .max()
            .map_or(0, |cpu| cpu + 1);
        if cpus().any(|cpu| cpu == UNKNOWN_CPU) {
            inferences
                .push("the recording does not say on which CPUs its events happened".to_owned());
        }
        if buffers.iter().any(|buffer| !buffer.clock.is_nanoseconds()) {
            inferences
                .push("the events have no times, and come one stream after another".to_owned());
        }
        let catalog = Catalog::new(self.formats.descriptions, &kernel);
        let has_instances = buffers.len() > 1;
        let recording = Recording::new(kernel, catalog, streams, |_| has_instances, size);
        Ok(Contents {
            size,
            file_ids: self.file_ids,
            has_process_ids,
            metadata: self.metadata,
            missing_data: self.missing_data,
            inferences,
            ..Contents::new(TraceKind::Ctf, recording, buffers, cpu_count)
        })
    }
}

/// The path of a stream's file within the session, without the `_CPU` or `_CPU_NUMBER` that LTTng
/// adds to a channel's name.
fn channel_name(root: &Path, file: &Path, cpu: u32) -> String {
    let path = file.strip_prefix(root).unwrap_or(file).to_string_lossy();
    let suffix = format!("_{cpu}");
    let without_number = path
        .trim_end_matches(|c: char| c.is_ascii_digit())
        .strip_suffix('_');
    let channel = without_number
        .and_then(|start| start.strip_suffix(&suffix))
        .or(path.strip_suffix(&suffix));
    channel
        .filter(|channel| !channel.is_empty())
        .unwrap_or(&path)
        .to_owned()
}

fn unique(mut name: String, taken: &mut HashSet<String>) -> String {
    while !taken.insert(name.clone()) {
        name = format!("{name}_{}", taken.len());
    }
    name
}
