//! Lays out a file of version 6 or 7: all that describes it, and then the data of each CPU.

use std::borrow::Cow;
use std::io::{self, Read, Write};

use super::Shape;
use super::compress::Compressor;
use super::metadata::Kept;
use super::streams::{Data, StreamData};
use crate::base::abi::Abi;
use crate::base::error::Result;
use crate::input::{Buffer, MAGIC, option_id as id};
use crate::read::trace::Trace;

const SECTION_HEADER_SIZE: u64 = 16;
/// The one description that all sections have, at offset 0 of the strings.
const DESCRIPTION: &[u8] = b"tracedat\0";

/// Bytes in a file's byte order.
struct Bytes {
    abi: Abi,
    bytes: Vec<u8>,
}

impl Bytes {
    fn new(abi: Abi) -> Bytes {
        Bytes {
            abi,
            bytes: Vec::new(),
        }
    }

    fn len(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn raw(&mut self, bytes: &[u8]) -> &mut Bytes {
        self.bytes.extend_from_slice(bytes);
        self
    }

    fn number(&mut self, size: usize, value: u64) -> &mut Bytes {
        self.raw(&self.abi.padded(value, size)[..size])
    }

    fn name(&mut self, name: &str) -> &mut Bytes {
        self.raw(name.as_bytes()).raw(b"\0")
    }

    /// `bytes` after their length, which has `size` bytes.
    fn blob(&mut self, size: usize, bytes: &[u8]) -> &mut Bytes {
        self.number(size, bytes.len() as u64).raw(bytes)
    }

    fn option(&mut self, id: u16, bytes: &[u8]) -> &mut Bytes {
        self.number(2, id.into()).blob(4, bytes)
    }

    fn offset_option(&mut self, id: u16, offset: u64) -> &mut Bytes {
        self.option(id, &self.abi.padded(offset, 8))
    }

    fn section_header(&mut self, id: u16, is_compressed: bool, size: u64) -> &mut Bytes {
        self.number(2, id.into())
            .number(2, is_compressed.into())
            .number(4, 0)
            .number(8, size)
    }
}

/// Where one buffer's data lies.
struct Placed<'a> {
    buffer: &'a Buffer,
    /// Where its section starts and ends, in version 7.
    start: u64,
    end: u64,
    cpus: Vec<PlacedCpu<'a>>,
}

struct PlacedCpu<'a> {
    cpu: u32,
    offset: u64,
    size: u64,
    data: &'a StreamData,
}

struct File<'a> {
    trace: &'a Trace,
    shape: Shape,
    kept: &'a Kept<'a>,
    data: &'a Data<'a>,
}

pub(super) fn write(
    trace: &Trace,
    shape: Shape,
    kept: &Kept<'_>,
    data: &Data<'_>,
    out: &mut dyn Write,
) -> Result<()> {
    let file = File {
        trace,
        shape,
        kept,
        data,
    };
    let mut start = Bytes::new(trace.abi());
    start.raw(MAGIC).name(&shape.version.to_string());
    start
        .raw(&[
            trace.abi().is_big_endian().into(),
            trace.abi().long_size() as u8,
        ])
        .number(4, shape.page_size as u64);
    let placed = if shape.version == 6 {
        file.header_of_6(&mut start)
    } else {
        file.header_of_7(&mut start)?
    };
    out.write_all(&start.bytes)?;
    file.write_data(&placed, start.len(), out)
}

impl<'a> File<'a> {
    fn bytes(&self) -> Bytes {
        Bytes::new(self.trace.abi())
    }

    /// The parts that both versions have, in the order of version 6.
    fn tables(&self) -> [(u16, Bytes); 6] {
        let long_size = self.trace.abi().long_size();
        let field = |declaration: &str, offset: usize, size: usize| {
            format!("\tfield: {declaration};\toffset:{offset};\tsize:{size};\tsigned:0;\n")
        };
        let page_header = field("u64 timestamp", 0, 8)
            + &field("local_t commit", 8, long_size)
            + &field("int overwrite", 8, 1)
            + &field(
                "char data",
                8 + long_size,
                self.shape.page_size - 8 - long_size,
            );
        let entry_header = "\ttype_len: 5 bits\n\ttime_delta: 27 bits\n\tarray: 32 bits\n";

        let ids = [
            id::HEADER_INFO,
            id::FTRACE_EVENTS,
            id::EVENT_FORMATS,
            id::KALLSYMS,
            id::PRINTK,
            id::CMDLINES,
        ];
        let mut tables = ids.map(|id| (id, self.bytes()));
        let [headers, ftrace, systems, symbols, strings, tasks] =
            tables.each_mut().map(|(_, bytes)| bytes);
        headers.name("header_page").blob(8, page_header.as_bytes());
        headers
            .name("header_event")
            .blob(8, entry_header.as_bytes());
        let add_formats = |out: &mut Bytes, formats: &[Cow<'_, [u8]>]| {
            out.number(4, formats.len() as u64);
            for text in formats {
                out.blob(8, text);
            }
        };
        add_formats(
            ftrace,
            self.kept.formats.get("ftrace").map_or(&[], Vec::as_slice),
        );
        let others = self
            .kept
            .formats
            .iter()
            .filter(|(system, _)| **system != "ftrace");
        systems.number(4, others.clone().count() as u64);
        for (system, formats) in others {
            add_formats(systems.name(system), formats);
        }
        symbols.blob(4, &self.kept.symbols);
        strings.blob(4, &self.kept.strings);
        tasks.blob(8, &self.kept.tasks);
        tables
    }

    fn extra_tables(&self) -> impl Iterator<Item = (u16, &'a [u8])> {
        let tables = [
            (id::BTF_FILE, self.kept.btf),
            (id::MODULES_FILE, self.kept.modules),
        ];
        tables
            .into_iter()
            .filter_map(|(id, bytes)| Some((id, bytes?)))
    }

    /// The places of all data, if the header ends at `offset`.
    fn place(&self, mut offset: u64) -> Vec<Placed<'a>> {
        let mut placed = Vec::new();
        for buffer in self.trace.buffers() {
            let start = offset;
            if self.shape.version == 7 {
                offset += SECTION_HEADER_SIZE;
            }
            let mut cpus = Vec::new();
            let streams = self
                .data
                .streams
                .range((buffer.name(), 0)..=(buffer.name(), u32::MAX));
            for (&(_, cpu), data) in streams.filter(|(_, data)| !data.pieces.is_empty()) {
                let count_size = if self.shape.compression.is_some() {
                    4
                } else {
                    0
                };
                let size = count_size
                    + data
                        .pieces
                        .iter()
                        .map(|piece| piece.end - piece.start)
                        .sum::<u64>();
                offset = offset.next_multiple_of(self.shape.page_size as u64);
                cpus.push(PlacedCpu {
                    cpu,
                    offset,
                    size,
                    data,
                });
                offset += size;
            }
            placed.push(Placed {
                buffer,
                start,
                end: offset,
                cpus,
            });
        }
        placed
    }

    fn header_of_6(&self, out: &mut Bytes) -> Vec<Placed<'a>> {
        for (_, table) in self.tables() {
            out.raw(&table.bytes);
        }
        out.number(4, self.trace.cpu_count().into());
        // The size of what follows does not depend on the offsets in it, so a first try gives it.
        let (options, rest) = self.options_of_6(&self.place(0), 0);
        let placed = self.place(out.len() + options.len() + rest.len());
        let (options, rest) = self.options_of_6(&placed, out.len() + options.len());
        out.raw(&options.bytes).raw(&rest.bytes);
        placed
    }

    /// The options, and what follows them at `rest_offset`: first the top buffer's table of CPUs.
    fn options_of_6(&self, placed: &[Placed<'_>], rest_offset: u64) -> (Bytes, Bytes) {
        let (mut options, mut rest) = (self.bytes(), self.bytes());
        options.raw(b"options  \0");
        for (id, bytes) in &self.kept.options {
            options.option(*id, bytes);
        }
        self.add_cpu_table_of_6(placed.first().filter(|top| top.buffer.is_top()), &mut rest);
        for instance in placed.iter().filter(|placed| !placed.buffer.is_top()) {
            options.option(
                id::BUFFER,
                &self
                    .bytes()
                    .number(8, rest_offset + rest.len())
                    .name(instance.buffer.name())
                    .bytes,
            );
            self.add_cpu_table_of_6(Some(instance), &mut rest);
        }
        for (id, table) in self.extra_tables() {
            options.offset_option(id, rest_offset + rest.len());
            rest.section_header(id, false, table.len() as u64)
                .raw(table);
        }
        options.number(2, id::DONE.into());
        (options, rest)
    }

    fn add_cpu_table_of_6(&self, placed: Option<&Placed<'_>>, out: &mut Bytes) {
        out.name("flyrecord");
        let mut with_data = placed.iter().flat_map(|placed| &placed.cpus).peekable();
        for cpu in 0..self.trace.cpu_count() {
            match with_data.next_if(|placed| placed.cpu == cpu) {
                Some(placed) => out.number(8, placed.offset).number(8, placed.size),
                None => out.number(8, 0).number(8, 0),
            };
        }
        let clock = placed.map_or(self.trace.clock(), |placed| placed.buffer.clock());
        out.blob(8, format!("[{clock}]").as_bytes());
    }

    fn header_of_7(&self, out: &mut Bytes) -> Result<Vec<Placed<'a>>> {
        match self.shape.compression {
            Some(codec) => out.name(&codec.to_string()).name("1"),
            None => out.name("none").name(""),
        };
        let pointer = out.bytes.len();
        out.number(8, 0);

        let mut options = self.bytes();
        let tables = self.tables();
        let mut compressor = Compressor::default();
        let all_tables = tables
            .iter()
            .map(|(id, table)| (*id, &table.bytes[..]))
            .chain(self.extra_tables());
        for (id, table) in all_tables.chain([(id::STRINGS, DESCRIPTION)]) {
            // trace-cmd 3.4 fails on these two unless they are compressed. Without an option it passes
            // over them, and tracedat finds them all the same.
            let is_extra = matches!(id, id::BTF_FILE | id::MODULES_FILE);
            if id != id::STRINGS && (!is_extra || self.shape.compression.is_some()) {
                options.offset_option(id, out.len());
            }
            let stored = match self.shape.compression {
                Some(codec) => compressor.block(codec, table, out.abi)?,
                None => table,
            };
            out.section_header(id, self.shape.compression.is_some(), stored.len() as u64)
                .raw(stored);
        }
        for (id, bytes) in &self.kept.options {
            options.option(*id, bytes);
        }

        let options_offset = out.len();
        out.abi
            .write(&mut out.bytes[pointer..pointer + 8], options_offset);
        let size = options.len() + self.last_options_of_7(&self.place(0)).len();
        let placed = self.place(options_offset + SECTION_HEADER_SIZE + size);
        out.section_header(id::DONE, false, size)
            .raw(&options.bytes)
            .raw(&self.last_options_of_7(&placed).bytes);
        Ok(placed)
    }

    fn last_options_of_7(&self, all_placed: &[Placed<'_>]) -> Bytes {
        let mut options = self.bytes();
        for placed in all_placed {
            let mut option = self.bytes();
            option
                .number(8, placed.start)
                .name(placed.buffer.name())
                .name(placed.buffer.clock().name());
            option
                .number(4, self.shape.page_size as u64)
                .number(4, placed.cpus.len() as u64);
            for cpu in &placed.cpus {
                option
                    .number(4, cpu.cpu.into())
                    .number(8, cpu.offset)
                    .number(8, cpu.size);
            }
            options.option(id::BUFFER, &option.bytes);
        }
        options.offset_option(id::DONE, 0);
        options
    }

    /// `offset` is how much has been written.
    fn write_data(
        &self,
        all_placed: &[Placed<'_>],
        mut offset: u64,
        out: &mut dyn Write,
    ) -> Result<()> {
        let is_compressed = self.shape.compression.is_some();
        for placed in all_placed {
            if self.shape.version == 7 {
                offset += SECTION_HEADER_SIZE;
                out.write_all(
                    &self
                        .bytes()
                        .section_header(id::BUFFER, is_compressed, placed.end - offset)
                        .bytes,
                )?;
            }
            for cpu in &placed.cpus {
                io::copy(&mut io::repeat(0).take(cpu.offset - offset), out)?;
                if is_compressed {
                    out.write_all(&self.bytes().number(4, cpu.data.pieces.len() as u64).bytes)?;
                }
                for piece in &cpu.data.pieces {
                    out.write_all(
                        &self
                            .data
                            .spool
                            .read(piece.start, (piece.end - piece.start) as usize)?,
                    )?;
                }
                offset = cpu.offset + cpu.size;
            }
        }
        Ok(())
    }
}
