//! The files of tracefs that describe its pages, and a copy of them as an input.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::assemble::take_kernel;
use super::block_format::block_format;
use super::draft::Draft;
use super::draft::page_header_number;
use super::extent::Extent;
use super::metadata::{id, selected_clock};
use super::page::{PageHeader, PageLayout};
use super::page_runs::PageRuns;
use crate::base::abi::Abi;
use crate::base::error::{Error, Result};
use crate::base::file_id::FileId;
use crate::base::limits::Limits;
use crate::base::strings::{lines, parse_digits, split_once};
use crate::format::Catalog;
use crate::format::description::Description;
use crate::input::buffer::Buffer;
use crate::input::clock::Clock;
use crate::input::contents::{Contents, TraceKind};
use crate::input::settings::Settings;
use crate::input::source::Source;
use crate::stream::batch::{Blocks, Recording, Stream};

pub(in crate::input) const HEADER_PAGE: &str = "events/header_page";
pub(in crate::input) const PAGES: &str = "trace_pipe_raw";

/// What the folder of one buffer says of it.
pub(in crate::input) struct BufferFolder {
    pub(in crate::input) name: String,
    pub(in crate::input) clock: Option<String>,
    pub(in crate::input) page_size: usize,
    /// Each with its folder, in order.
    pub(in crate::input) cpus: Vec<(u32, PathBuf)>,
}

/// The word size and the size of a page, from the text of `header_page`.
pub(in crate::input) fn page_shape(header_page: &[u8]) -> Result<(bool, usize)> {
    let number = |field, attribute| page_header_number(header_page, field, attribute);
    match [
        number(b"commit;", b"size:"),
        number(b"data;", b"offset:"),
        number(b"data;", b"size:"),
    ] {
        [Some(word @ (4 | 8)), Some(offset), Some(size)] => {
            Ok((word == 8, offset.saturating_add(size) as usize))
        }
        _ => Err(Error::damaged(
            "`header_page` does not describe `commit` and `data`",
        )),
    }
}

/// Some of the kernel's files answer only their first read, so that has to be large enough.
pub(in crate::input) fn read_whole(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(path)?.read_to_end(&mut bytes)?;
    bytes.shrink_to_fit();
    Ok(bytes)
}

/// `None` if there is no such file.
pub(in crate::input) fn read_optional(path: &Path) -> Result<Option<Vec<u8>>> {
    match read_whole(path) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            ) =>
        {
            Ok(None)
        }
        Err(error) => Err(Error::from(error).in_file(Some(path))),
    }
}

pub(in crate::input) fn number_in(path: &Path) -> Option<u64> {
    parse_digits(fs::read(path).ok()?.trim_ascii(), 10)
}

/// The folders within one, each with its name, in order. There are none if it is missing.
fn folders_in(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let mut found = Vec::new();
    for entry in folder
        .is_dir()
        .then(|| fs::read_dir(folder))
        .transpose()?
        .into_iter()
        .flatten()
    {
        let entry = entry?;
        if entry.path().is_dir() {
            found.push((
                entry.file_name().to_string_lossy().into_owned(),
                entry.path(),
            ));
        }
    }
    found.sort();
    Ok(found)
}

/// The kernel's own files claim to be empty, whatever they hold.
pub(in crate::input) fn is_mounted(folder: &Path) -> bool {
    let path = folder.join(HEADER_PAGE);
    path.metadata().is_ok_and(|metadata| metadata.len() == 0)
        && fs::read(path).is_ok_and(|text| !text.is_empty())
}

pub(in crate::input) fn is_tracefs(folder: &Path) -> bool {
    folder.join("events").is_dir() || folder.join("per_cpu").is_dir()
}

impl BufferFolder {
    /// `page_size` is that of `header_page`, which some kernels leave as it is when a buffer's is changed.
    pub(in crate::input) fn read(
        folder: &Path,
        name: &str,
        page_size: usize,
        limits: &Limits,
    ) -> Result<BufferFolder> {
        let numbered =
            |(name, path): (String, PathBuf)| Some((name.strip_prefix("cpu")?.parse().ok()?, path));
        let mut cpus: Vec<(u32, _)> = folders_in(&folder.join("per_cpu"))?
            .into_iter()
            .filter_map(numbered)
            .collect();
        cpus.sort();
        cpus.dedup_by_key(|(cpu, _)| *cpu);
        if cpus
            .last()
            .is_some_and(|(cpu, _)| *cpu as usize >= limits.streams)
        {
            return Err(Error::limit(
                "the number of CPUs",
                limits.streams,
                "max_streams",
            ));
        }
        let clock = read_optional(&folder.join("trace_clock"))?;
        let own_size = number_in(&folder.join("buffer_subbuf_size_kb"))
            .map(|size| size.saturating_mul(1024) as usize);
        Ok(BufferFolder {
            name: name.to_owned(),
            clock: clock.and_then(|text| selected_clock(&String::from_utf8_lossy(&text))),
            page_size: own_size.unwrap_or(page_size),
            cpus,
        })
    }
}

/// All that describes the pages of a tracefs.
pub(in crate::input) struct Header {
    pub(in crate::input) abi: Abi,
    pub(in crate::input) buffers: Vec<BufferFolder>,
    /// Each with its system.
    pub(in crate::input) formats: Vec<(String, Vec<u8>)>,
    /// The folder that has `saved_cmdlines` and the like.
    pub(in crate::input) top: Option<PathBuf>,
    pub(in crate::input) kallsyms: Option<PathBuf>,
    /// As `uname -snrm` prints it.
    pub(in crate::input) uname: Option<Vec<u8>>,
    /// The statistics, as a trace.dat has them.
    pub(in crate::input) statistics: Vec<Vec<u8>>,
}

impl Header {
    pub(in crate::input) fn new(abi: Abi, buffers: Vec<BufferFolder>) -> Header {
        Header {
            abi,
            buffers,
            formats: Vec::new(),
            top: None,
            kallsyms: None,
            uname: None,
            statistics: Vec::new(),
        }
    }

    /// Reads the formats and finds the tables. An instance has only its formats to itself.
    pub(in crate::input) fn describe(&mut self, folder: &Path, limits: &Limits) -> Result<()> {
        let parent = folder
            .canonicalize()?
            .parent()
            .filter(|parent| parent.ends_with("instances"))
            .map(Path::to_owned);
        let top = parent.as_deref().and_then(Path::parent).unwrap_or(folder);
        // The tracer's own formats come first, and an instance lacks those.
        let mut systems = vec![("ftrace".to_owned(), top.join("events/ftrace"))];
        systems.extend(
            folders_in(&folder.join("events"))?
                .into_iter()
                .filter(|(name, _)| name != "ftrace"),
        );
        for (system, events) in systems {
            for (_, event) in folders_in(&events)? {
                self.formats.extend(
                    read_optional(&event.join("format"))?.map(|text| (system.clone(), text)),
                );
                if self.formats.len() > limits.formats {
                    return Err(Error::limit(
                        "the number of formats",
                        limits.formats,
                        "max_formats",
                    ));
                }
            }
        }
        self.kallsyms = Some(top.join("kallsyms")).filter(|path| path.is_file());
        self.uname = read_optional(&top.join("uname"))?;
        self.top = Some(top.to_owned());
        Ok(())
    }

    /// `blocks_of` is given each CPU's folder, the layout of its pages, and the number of streams.
    pub(in crate::input) fn into_contents(
        self,
        settings: &Settings,
        mut blocks_of: impl FnMut(&Path, PageLayout, usize) -> Result<Option<Box<dyn Blocks>>>,
    ) -> Result<Contents> {
        let nothing = Arc::new(Source::from_bytes(Vec::new()));
        let mut draft = Draft::new(&nothing, 0, &settings.limits, self.abi, 0);
        let has_process_ids = self.fill(&mut draft)?;
        let kernel = Arc::new(take_kernel(&mut draft, settings)?);
        let implied = block_format(&draft.formats, &kernel);
        let catalog = Catalog::with_implied(std::mem::take(&mut draft.formats), implied, &kernel);
        let stream_count = self.buffers.iter().map(|buffer| buffer.cpus.len()).sum();
        if stream_count > settings.limits.streams {
            return Err(Error::limit(
                "the number of CPUs and instances",
                settings.limits.streams,
                "max_streams",
            ));
        }
        let (mut buffers, mut streams, mut cpu_count) = (Vec::new(), Vec::new(), 0);
        for BufferFolder {
            name,
            clock,
            page_size,
            cpus,
        } in self.buffers
        {
            draft.check_page_size(page_size.try_into().unwrap_or(u32::MAX))?;
            let layout = PageLayout {
                abi: self.abi,
                size: page_size,
                ancient: false,
                common: catalog.common,
            };
            let mut with_data = Vec::new();
            for (cpu, folder) in cpus {
                cpu_count = cpu_count.max(cpu + 1);
                let Some(blocks) = blocks_of(&folder, layout, stream_count)? else {
                    continue;
                };
                let mut stream = Stream::new(buffers.len(), cpu, kernel.clone(), blocks);
                let mut statistics = draft.metadata.cpu_stats().iter();
                let own = statistics.find(|own| (own.buffer(), own.cpu()) == (&name[..], cpu));
                stream.dropped_events = own.map_or(0, |own| own.dropped_events());
                streams.push(stream);
                with_data.push(cpu);
            }
            let clock = Clock::new(clock.as_deref().unwrap_or("local"), false);
            buffers.push(Buffer {
                name,
                clock,
                page_size,
                cpus: with_data,
                latency_text: None,
            });
        }
        // A larger sub-buffer may be one page of memory, or several.
        draft.metadata.page_size = buffers
            .iter()
            .map(|buffer| buffer.page_size)
            .find(|&size| size == 4096);
        let recording = Recording::new(
            kernel,
            catalog,
            streams,
            |stream| !buffers[stream.buffer].is_top(),
            0,
        );
        Ok(Contents {
            has_process_ids,
            metadata: draft.metadata,
            damage: draft.damage,
            inferences: draft.inferences,
            ..Contents::new(TraceKind::Tracefs, recording, buffers, cpu_count)
        })
    }

    /// Returns whether there is a table of processes.
    fn fill(&self, draft: &mut Draft<'_>) -> Result<bool> {
        for (system, text) in &self.formats {
            match Description::new(system[..].into(), text.clone().into(), self.abi) {
                Ok(format) => draft.formats.push(format),
                Err(error) => draft
                    .damage
                    .push(error.context(format_args!("a format of `{system}`"))),
            }
        }
        let uname = self.uname.iter().map(|text| (id::UNAME, text.trim_ascii()));
        for (id, text) in uname.chain(self.statistics.iter().map(|text| (id::CPUSTAT, &text[..]))) {
            draft.metadata.add(id, [text, b"\0"].concat(), 0, self.abi);
        }
        if let Some(path) = self.kallsyms.clone() {
            draft
                .tables
                .symbols
                .set_source(0, Box::new(move || Ok(fs::read(&path)?)));
        }
        let Some(top) = &self.top else {
            return Ok(false);
        };
        // They are read now, since the kernel's change.
        let snapshot = |name| read_optional(&top.join(name)).map(Option::unwrap_or_default);
        let (tasks, strings) = (snapshot("saved_cmdlines")?, snapshot("printk_formats")?);
        draft
            .tables
            .tasks
            .set_source(0, Box::new(move || Ok(tasks.clone())));
        draft
            .tables
            .printk
            .set_source(0, Box::new(move || Ok(strings.clone())));
        let pair = |line: &[u8]| {
            let (thread, process) = split_once(line, b" ")?;
            Some((
                parse_digits(thread, 10)?.try_into().ok()?,
                parse_digits(process, 10)?.try_into().ok()?,
            ))
        };
        draft.tables.processes = lines(&snapshot("saved_tgids")?).filter_map(pair).collect();
        Ok(!draft.tables.processes.is_empty())
    }
}

/// No file tells the byte order. In the wrong one, a page's header has no length that fits.
pub(in crate::input) fn is_big_endian(buffers: &[BufferFolder], is_wide: bool) -> bool {
    let cpus = buffers.iter().flat_map(|buffer| {
        buffer
            .cpus
            .iter()
            .map(|(_, folder)| (folder.join(PAGES), buffer.page_size))
    });
    let mut orders = cpus
        .filter(|(path, _)| path.is_file())
        .filter_map(|(path, page_size)| {
            let start = Source::unmapped(File::open(path).ok()?)
                .ok()?
                .read_up_to(0, 16)
                .ok()?
                .into_owned();
            let fits = |&order: &bool| {
                PageHeader::read(&start, Abi::new(order, is_wide), page_size.max(64))
                    .is_ok_and(|header| header.length > 0)
            };
            [false, true].into_iter().find(fits)
        });
    orders.next().unwrap_or(cfg!(target_endian = "big"))
}

fn statistics_of(buffers: &[BufferFolder]) -> Result<Vec<Vec<u8>>> {
    let mut texts = Vec::new();
    for buffer in buffers {
        texts.extend(
            (!buffer.name.is_empty())
                .then(|| format!("\nBuffer: {}\n\n", buffer.name).into_bytes()),
        );
        for (cpu, folder) in &buffer.cpus {
            texts.extend(
                read_optional(&folder.join("stats"))?
                    .map(|text| [format!("CPU: {cpu}\n").into_bytes(), text].concat()),
            );
        }
    }
    Ok(texts)
}

/// Reads a folder that has copies of tracefs's files.
pub(in crate::input) fn read_copy(folder: &Path, settings: &Settings) -> Result<Contents> {
    if is_mounted(folder) {
        return Err(Error::unsupported(
            "this is a mounted tracefs, and reading takes its events away; follow it with `OpenOptions::follow`, or open a copy",
        ));
    }
    let lacks = |what| {
        Error::unsupported(format!(
            "this copy of tracefs lacks {what}; copy the kernel's files with `cat`"
        ))
    };
    let header_page = read_optional(&folder.join(HEADER_PAGE))?.filter(|text| !text.is_empty());
    let (is_wide, page_size) =
        page_shape(&header_page.ok_or_else(|| lacks("`events/header_page`"))?)?;
    let mut buffers = vec![BufferFolder::read(folder, "", page_size, &settings.limits)?];
    for (name, instance) in folders_in(&folder.join("instances"))? {
        buffers.push(BufferFolder::read(
            &instance,
            &name,
            page_size,
            &settings.limits,
        )?);
    }
    if buffers
        .iter()
        .flat_map(|buffer| &buffer.cpus)
        .all(|(_, cpu)| !cpu.join(PAGES).exists())
    {
        return Err(lacks("`per_cpu/cpuN/trace_pipe_raw`"));
    }
    let mut header = Header::new(Abi::new(is_big_endian(&buffers, is_wide), is_wide), buffers);
    header.describe(folder, &settings.limits)?;
    header.statistics = statistics_of(&header.buffers)?;
    let (mut size, mut file_ids) = (0, Vec::new());
    let contents = header.into_contents(settings, |cpu, layout, stream_count| {
        let path = cpu.join(PAGES);
        if !path.is_file() && path.exists() {
            return Err(Error::unsupported(
                "this is no plain file; follow its folder with `OpenOptions::follow`",
            )
            .in_file(Some(&path)));
        } else if !path.metadata().is_ok_and(|metadata| metadata.len() > 0) {
            return Ok(None);
        }
        let file = File::open(&path).map_err(|error| Error::from(error).in_file(Some(&path)))?;
        file_ids.extend(FileId::of_file(&file));
        let source = Arc::new(settings.mapped(Source::unmapped(file)?));
        size += source.len();
        let extent = Extent {
            start: 0,
            end: source.len().next_multiple_of(layout.size as u64),
            bound: source.len(),
            source,
            layout,
        };
        Ok(Some(Box::new(PageRuns::new(extent, stream_count))))
    })?;
    Ok(Contents {
        size,
        file_ids,
        ..contents
    })
}
