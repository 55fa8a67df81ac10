//! Writes trace.dat files from the format's description, sharing no code with the reader.
//!
//! The tests and the benchmarks each use a part of it.
#![allow(dead_code)]

use std::io::Write;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Codec {
    None,
    Zlib,
    Zstd,
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub version: u8,
    pub big_endian: bool,
    pub long: usize,
    pub page: usize,
    /// Version 6 has none.
    pub codec: Codec,
}

pub const PLAIN: Shape = Shape {
    version: 7,
    big_endian: false,
    long: 8,
    page: 4096,
    codec: Codec::None,
};

/// How an event gets onto its page.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Framing {
    #[default]
    Usual,
    LengthWord,
    AfterAbsoluteTime,
    AfterDiscarded,
    /// The page before ends in a filler.
    OnNewPage,
    AfterLoss(Option<u32>),
}

#[derive(Clone, Debug)]
pub struct Record {
    pub time: u64,
    pub payload: Vec<u8>,
    pub framing: Framing,
}

#[derive(Clone, Debug)]
pub struct File {
    pub shape: Shape,
    /// Each with its system.
    pub formats: Vec<(String, String)>,
    pub symbols: String,
    pub printk: String,
    pub tasks: String,
    pub options: Vec<(u16, Vec<u8>)>,
    /// The top buffer first. Each has a name, and each CPU's records.
    pub buffers: Vec<(String, Vec<Vec<Record>>)>,
    pub latency_text: Option<String>,
    /// Only version 7 has it.
    pub btf: Vec<u8>,
}

/// Takes fields as `(declaration, offset, size, signed)`.
pub fn format_text(
    name: &str,
    id: u16,
    fields: &[(&str, usize, usize, bool)],
    print_fmt: &str,
) -> String {
    let lines = |fields: &[(&str, usize, usize, bool)]| -> String {
        let line = |&(text, offset, size, signed): &(&str, usize, usize, bool)| {
            format!(
                "\tfield:{text};\toffset:{offset};\tsize:{size};\tsigned:{};\n",
                u8::from(signed)
            )
        };
        fields.iter().map(line).collect()
    };
    let common = lines(&[
        ("unsigned short common_type", 0, 2, false),
        ("unsigned char common_flags", 2, 1, false),
        ("unsigned char common_preempt_count", 3, 1, false),
        ("int common_pid", 4, 4, true),
    ]);
    format!(
        "name: {name}\nID: {id}\nformat:\n{common}\n{}\nprint fmt: {print_fmt}\n",
        lines(fields)
    )
}

impl Shape {
    pub fn int(self, value: u64, size: usize) -> Vec<u8> {
        if self.big_endian {
            value.to_be_bytes()[8 - size..].to_vec()
        } else {
            value.to_le_bytes()[..size].to_vec()
        }
    }

    /// The common fields and then `body`, padded to whole words.
    pub fn record(self, time: u64, id: u16, pid: i32, body: &[u8]) -> Record {
        let mut payload = [
            &self.int(id.into(), 2)[..],
            &[0, 0],
            &self.int(pid as u64, 4),
            body,
        ]
        .concat();
        payload.resize(payload.len().next_multiple_of(4), 0);
        Record {
            time,
            payload,
            framing: Framing::Usual,
        }
    }

    fn blob(self, count_size: usize, bytes: &[u8]) -> Vec<u8> {
        [&self.int(bytes.len() as u64, count_size), bytes].concat()
    }

    fn option(self, id: u16, bytes: &[u8]) -> Vec<u8> {
        [self.int(id.into(), 2), self.blob(4, bytes)].concat()
    }

    pub fn block(self, plain: &[u8]) -> Vec<u8> {
        let compressed = match self.codec {
            Codec::Zstd => zstd::stream::encode_all(plain, 3).unwrap(),
            _ => {
                let mut encoder =
                    flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(plain).unwrap();
                encoder.finish().unwrap()
            }
        };
        [
            self.int(compressed.len() as u64, 4),
            self.int(plain.len() as u64, 4),
            compressed,
        ]
        .concat()
    }

    fn entry_word(self, kind: u64, delta: u64) -> Vec<u8> {
        self.int(
            if self.big_endian {
                kind << 27 | delta
            } else {
                delta << 5 | kind
            },
            4,
        )
    }

    fn entries(self, record: &Record, previous: u64) -> Vec<u8> {
        let time_entry = |kind, time: u64| {
            [
                self.entry_word(kind, time & 0x07ff_ffff),
                self.int(time >> 27, 4),
            ]
            .concat()
        };
        let (mut bytes, mut delta) = (Vec::new(), record.time - previous);
        if record.framing == Framing::AfterAbsoluteTime {
            (bytes, delta) = (time_entry(31, record.time & ((1 << 59) - 1)), 0);
        } else if delta >> 27 != 0 {
            (bytes, delta) = (time_entry(30, delta), 0);
        } else if record.framing == Framing::AfterDiscarded && delta > 0 {
            (bytes, delta) = (
                [
                    self.entry_word(29, delta.div_ceil(2)),
                    self.int(8, 4),
                    vec![0xee; 4],
                ]
                .concat(),
                delta / 2,
            );
        }
        let length = record.payload.len() as u64;
        if length > 112 || length == 0 || record.framing == Framing::LengthWord {
            bytes.extend([self.entry_word(0, delta), self.int(length + 4, 4)].concat());
        } else {
            bytes.extend(self.entry_word(length / 4, delta));
        }
        bytes.extend(&record.payload);
        bytes
    }

    pub fn pages(self, mut records: &[Record]) -> Vec<u8> {
        let mut pages = Vec::new();
        while let Some(first) = records.first() {
            let (mut data, mut previous) = (Vec::new(), first.time);
            while let Some(record) = records.first() {
                let needs_page =
                    matches!(record.framing, Framing::OnNewPage | Framing::AfterLoss(_));
                if !data.is_empty() && (needs_page || record.time.wrapping_sub(previous) >> 58 != 0)
                {
                    data.extend(if record.framing == Framing::OnNewPage {
                        self.entry_word(29, 0)
                    } else {
                        Vec::new()
                    });
                    break;
                }
                let entries = self.entries(record, previous);
                if data.len() + entries.len() + 12 + 2 * self.long > self.page {
                    assert!(!data.is_empty(), "a record does not fit a page");
                    break;
                }
                data.extend(entries);
                (previous, records) = (record.time, &records[1..]);
            }
            let mut commit = data.len() as u64;
            if let Framing::AfterLoss(count) = first.framing {
                commit |= u64::MAX << (31 - u32::from(count.is_some()));
                data.extend(self.int(count.unwrap_or(77).into(), self.long));
            }
            let end = pages.len() + self.page;
            pages.extend([self.int(first.time, 8), self.int(commit, self.long), data].concat());
            pages.resize(end, 0xaa);
        }
        pages
    }
}

impl File {
    /// A file with the formats `test/first` (id 1) and `test/second` (id 2), which have no fields of their own.
    pub fn new(shape: Shape, cpus: Vec<Vec<Record>>) -> File {
        let format = |name, id| ("test".to_owned(), format_text(name, id, &[], "\"hello\""));
        let formats = vec![format("first", 1), format("second", 2)];
        let (symbols, printk, tasks, options) = Default::default();
        File {
            shape,
            formats,
            symbols,
            printk,
            tasks,
            options,
            buffers: vec![(String::new(), cpus)],
            latency_text: None,
            btf: Vec::new(),
        }
    }

    pub fn cpu_count(&self) -> usize {
        self.buffers
            .iter()
            .map(|(_, cpus)| cpus.len())
            .max()
            .unwrap_or(0)
    }

    /// Adds a TIME_SHIFT option with each CPU's samples of time, offset, scaling and fraction bits.
    pub fn shift_times(&mut self, interpolate: bool, cpus: &[Vec<[u64; 4]>]) {
        let shape = self.shape;
        let column = |samples: &Vec<[u64; 4]>, n: usize| {
            samples
                .iter()
                .flat_map(|sample| shape.int(sample[n], 8))
                .collect::<Vec<_>>()
        };
        let mut bytes = [
            shape.int(0xbeef, 8),
            shape.int(interpolate.into(), 4),
            shape.int(cpus.len() as u64, 4),
        ]
        .concat();
        for samples in cpus {
            bytes.extend(
                [
                    shape.int(samples.len() as u64, 4),
                    column(samples, 0),
                    column(samples, 1),
                    column(samples, 2),
                ]
                .concat(),
            );
        }
        bytes.extend(cpus.iter().flat_map(|samples| column(samples, 3)));
        self.options.push((12, bytes));
    }

    /// The contents of the sections 16 to 21.
    pub fn header_page(&self) -> String {
        let (shape, long) = (self.shape, self.shape.long);
        format!(
            "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n\tfield: local_t commit;\toffset:8;\tsize:{long};\tsigned:1;\n\
             \tfield: int overwrite;\toffset:8;\tsize:1;\tsigned:1;\n\tfield: char data;\toffset:{};\tsize:{};\tsigned:1;\n",
            8 + long,
            shape.page - 8 - long,
        )
    }

    /// Writes what a copy of tracefs would hold.
    pub fn write_tracefs(&self, folder: &std::path::Path) {
        let write = |name: &str, bytes: &[u8]| {
            let path = folder.join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, bytes).unwrap();
        };
        write("events/header_page", self.header_page().as_bytes());
        write("saved_cmdlines", self.tasks.as_bytes());
        for (number, (system, text)) in self.formats.iter().enumerate() {
            write(&format!("events/{system}/{number}/format"), text.as_bytes());
        }
        for (name, cpus) in &self.buffers {
            let buffer = if name.is_empty() {
                ".".into()
            } else {
                format!("instances/{name}")
            };
            for (cpu, records) in cpus.iter().enumerate() {
                write(
                    &format!("{buffer}/per_cpu/cpu{cpu}/trace_pipe_raw"),
                    &self.shape.pages(records),
                );
            }
        }
    }

    fn metadata(&self) -> [Vec<u8>; 6] {
        let (shape, page_header) = (self.shape, self.header_page());
        let system = |name: &str| {
            let texts: Vec<_> = self
                .formats
                .iter()
                .filter(|(system, _)| system == name)
                .map(|(_, text)| shape.blob(8, text.as_bytes()))
                .collect();
            [shape.int(texts.len() as u64, 4), texts.concat()].concat()
        };
        let names: std::collections::BTreeSet<_> = self
            .formats
            .iter()
            .map(|(name, _)| name)
            .filter(|name| *name != "ftrace")
            .collect();
        let systems: Vec<_> = names
            .iter()
            .map(|name| [name.as_bytes(), b"\0", &system(name)].concat())
            .collect();
        [
            [
                &b"header_page\0"[..],
                &shape.blob(8, page_header.as_bytes()),
                b"header_event\0",
                &shape.blob(8, b"#\n"),
            ]
            .concat(),
            system("ftrace"),
            [shape.int(systems.len() as u64, 4), systems.concat()].concat(),
            shape.blob(4, self.symbols.as_bytes()),
            shape.blob(4, self.printk.as_bytes()),
            shape.blob(8, self.tasks.as_bytes()),
        ]
    }

    pub fn bytes(&self) -> Vec<u8> {
        let shape = self.shape;
        let mut out = b"\x17\x08\x44tracing".to_vec();
        out.extend([
            b'0' + shape.version,
            0,
            shape.big_endian.into(),
            shape.long as u8,
        ]);
        out.extend(shape.int(shape.page as u64, 4));
        if shape.version == 6 {
            self.version_6(out)
        } else {
            self.version_7(out)
        }
    }

    fn patch(&self, out: &mut [u8], at: usize, value: usize) {
        out[at..at + 8].copy_from_slice(&self.shape.int(value as u64, 8));
    }

    fn version_6(&self, mut out: Vec<u8>) -> Vec<u8> {
        let shape = self.shape;
        out.extend(
            [
                &self.metadata().concat()[..],
                &shape.int(self.cpu_count() as u64, 4),
                b"options  \0",
            ]
            .concat(),
        );
        self.options
            .iter()
            .for_each(|(id, bytes)| out.extend(shape.option(*id, bytes)));
        let mut pointers = vec![None];
        for (name, _) in &self.buffers[1..] {
            pointers.push(Some(out.len() + 6));
            out.extend(shape.option(3, &[&[0; 8], name.as_bytes(), b"\0"].concat()));
        }
        out.extend([0, 0]);
        if let Some(text) = &self.latency_text {
            return [&out[..], b"latency  \0", text.as_bytes()].concat();
        }
        for ((_, cpus), pointer) in self.buffers.iter().zip(pointers) {
            let start = out.len();
            pointer
                .into_iter()
                .for_each(|at| self.patch(&mut out, at, start));
            out.extend([&b"flyrecord\0"[..], &vec![0; 16 * self.cpu_count()]].concat());
            for (cpu, records) in cpus
                .iter()
                .enumerate()
                .filter(|(_, records)| !records.is_empty())
            {
                out.resize(out.len().next_multiple_of(shape.page), 0);
                let (offset, pages) = (out.len(), shape.pages(records));
                self.patch(&mut out, start + 10 + 16 * cpu, offset);
                self.patch(&mut out, start + 18 + 16 * cpu, pages.len());
                out.extend(pages);
            }
        }
        out
    }

    fn version_7(&self, mut out: Vec<u8>) -> Vec<u8> {
        let (shape, is_compressed) = (self.shape, self.shape.codec != Codec::None);
        let section = |out: &mut Vec<u8>, id: u16, compressed: bool, body: &[u8]| {
            let at = out.len();
            out.extend(
                [
                    shape.int(id.into(), 2),
                    shape.int(compressed.into(), 2),
                    shape.int(0, 4),
                    shape.blob(8, body),
                ]
                .concat(),
            );
            at
        };
        let compressed = |plain: &[u8]| {
            if is_compressed {
                shape.block(plain)
            } else {
                plain.to_vec()
            }
        };
        let chunked = |plain: &[u8]| match plain.chunks(10 * shape.page) {
            chunks if is_compressed => [
                shape.int(chunks.len() as u64, 4),
                chunks.flat_map(|chunk| shape.block(chunk)).collect(),
            ]
            .concat(),
            _ => plain.to_vec(),
        };
        out.extend(
            format!("{:?}\0\0", shape.codec)
                .to_lowercase()
                .bytes()
                .chain([0; 8]),
        );
        let mut link = out.len() - 8;
        let mut add_options = |out: &mut Vec<u8>, options: &[u8]| {
            let at = section(
                out,
                0,
                false,
                &[options, &shape.option(0, &[0; 8])].concat(),
            );
            self.patch(
                out,
                std::mem::replace(&mut link, at + 16 + options.len() + 6),
                at,
            );
        };

        let mut options = shape.option(8, &shape.int(self.cpu_count() as u64, 4));
        for (id, contents) in (16..).zip(self.metadata()) {
            options.extend(shape.option(
                id,
                &shape.int(
                    section(&mut out, id, is_compressed, &compressed(&contents)) as u64,
                    8,
                ),
            ));
        }
        if !self.btf.is_empty() {
            let at = section(&mut out, 23, is_compressed, &compressed(&self.btf));
            options.extend(shape.option(23, &shape.int(at as u64, 8)));
        }
        self.options
            .iter()
            .for_each(|(id, bytes)| options.extend(shape.option(*id, bytes)));
        add_options(&mut out, &options);
        if let Some(text) = &self.latency_text {
            let at = section(&mut out, 22, is_compressed, &chunked(text.as_bytes()));
            add_options(
                &mut out,
                &shape.option(22, &[&shape.int(at as u64, 8)[..], b"\0local\0"].concat()),
            );
        }
        for (name, cpus) in self.buffers.iter().filter(|_| self.latency_text.is_none()) {
            let (at, mut table) = (section(&mut out, 3, is_compressed, &[]), Vec::new());
            for (cpu, records) in cpus
                .iter()
                .enumerate()
                .filter(|(_, records)| !records.is_empty())
            {
                out.resize(out.len().next_multiple_of(shape.page), 0);
                let data = chunked(&shape.pages(records));
                table.push(
                    [
                        shape.int(cpu as u64, 4),
                        shape.int(out.len() as u64, 8),
                        shape.int(data.len() as u64, 8),
                    ]
                    .concat(),
                );
                out.extend(data);
            }
            let size = out.len() - at - 16;
            self.patch(&mut out, at + 8, size);
            let counts = [
                shape.int(shape.page as u64, 4),
                shape.int(table.len() as u64, 4),
            ]
            .concat();
            add_options(
                &mut out,
                &shape.option(
                    3,
                    &[
                        &shape.int(at as u64, 8)[..],
                        name.as_bytes(),
                        b"\0local\0",
                        &counts,
                        &table.concat(),
                    ]
                    .concat(),
                ),
            );
        }
        section(&mut out, 15, is_compressed, &compressed(b"section\0"));
        out
    }
}
