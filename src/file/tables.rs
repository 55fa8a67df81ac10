//! The side tables. Each is read on first use, and damage in one costs only that one.

use std::sync::{Arc, OnceLock};

use super::codec::{Compression, Unpacker};
use super::reader::Reader;
use super::source::Source;
use super::symbols::Symbols;
use crate::base::abi::Abi;
use crate::base::error::{Error, Result};
use crate::base::int_map::IntMap;
use crate::base::limits::Limits;
use crate::base::strings::{lines, parse_digits, split_once};

/// The kernel allows 15 bytes, and 63 for its own threads.
pub(crate) const LONGEST_TASK_NAME: usize = 64;

/// A stretch of the file that holds metadata.
#[derive(Clone)]
pub(super) struct Section {
    pub(super) source: Arc<Source>,
    pub(super) abi: Abi,
    pub(super) offset: u64,
    pub(super) size: u64,
    pub(super) compression: Option<Compression>,
}

impl Section {
    /// Runs `read` on the plain contents.
    pub(super) fn read<T>(
        &self,
        limits: &Limits,
        read: impl FnOnce(&mut Reader<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut reader = Reader::new(&self.source, self.abi, self.offset).limited(self.size);
        let Some(codec) = self.compression else {
            return read(&mut reader);
        };
        // The section's own size is not to be trusted: some recorders got it wrong.
        let mut reader = Reader::new(&self.source, self.abi, self.offset);
        let (stored, size) = (
            reader.u32("a block's header")?,
            reader.u32("a block's header")? as usize,
        );
        if size > limits.section_size {
            let what = format!("a section of {size} bytes");
            return Err(Error::limit(what, limits.section_size, "max_section_size").at(self.offset));
        }
        let (packed, mut plain) = (
            reader.bytes(stored.into(), "a compressed section")?,
            Vec::new(),
        );
        if size > 0 {
            Unpacker::default()
                .unpack(codec, &packed, size, &mut plain)
                .map_err(|error| error.at(self.offset))?;
        }
        let plain = Source::memory(plain);
        read(&mut Reader::new(&plain, self.abi, 0).limited(size as u64))
            .map_err(|error| error.moved_to(self.offset))
    }
}

pub(crate) struct Table<T> {
    title: &'static str,
    /// The size of the byte count that the contents start with; 0 if there is none.
    count_size: usize,
    parse: fn(Vec<u8>) -> (T, Option<usize>),
    pub(super) section: Option<Section>,
    loaded: OnceLock<(T, Option<Error>)>,
}

impl<T: Default> Table<T> {
    fn new(
        title: &'static str,
        count_size: usize,
        parse: fn(Vec<u8>) -> (T, Option<usize>),
    ) -> Table<T> {
        Table {
            title,
            count_size,
            parse,
            section: None,
            loaded: OnceLock::new(),
        }
    }

    #[inline]
    pub(crate) fn get(&self, limits: &Limits) -> &T {
        &self.loaded.get_or_init(|| self.load(limits)).0
    }

    pub(crate) fn set(&mut self, contents: T) {
        self.loaded = OnceLock::from((contents, None));
    }

    fn damage(&self) -> Option<&Error> {
        self.loaded.get()?.1.as_ref()
    }

    fn load(&self, limits: &Limits) -> (T, Option<Error>) {
        let Some(section) = &self.section else {
            return (T::default(), None);
        };
        let text = section.read(limits, |reader| {
            let bytes = match self.count_size {
                0 if reader.remaining() > limits.section_size as u64 => {
                    return Err(Error::limit(
                        "its size",
                        limits.section_size,
                        "max_section_size",
                    ));
                }
                0 => reader.bytes(reader.remaining(), "the table")?,
                size => reader.blob(size, limits.section_size, "the table")?,
            };
            Ok(reader.keep(bytes))
        });
        let (contents, damage) = match text.map(|text| (self.parse)(text.into_vec())) {
            Ok((contents, line)) => (
                contents,
                line.map(|line| Error::damaged(format!("line {line} is malformed"))),
            ),
            Err(error) => (T::default(), Some(error)),
        };
        (
            contents,
            damage.map(|error| error.context(self.title).at(section.offset)),
        )
    }
}

pub(crate) type TaskTable = IntMap<i32, Box<[u8]>>;
pub(crate) type PrintkTable = IntMap<u64, Box<[u8]>>;

pub(crate) struct Tables {
    pub(crate) symbols: Table<Symbols>,
    pub(crate) printk: Table<PrintkTable>,
    pub(crate) tasks: Table<TaskTable>,
    pub(crate) btf: Table<Vec<u8>>,
    pub(crate) modules: Table<Vec<u8>>,
}

impl Default for Tables {
    fn default() -> Tables {
        Tables {
            symbols: Table::new("the symbol table", 4, Symbols::parse),
            printk: Table::new("the table of printk strings", 4, parse_printk),
            tasks: Table::new("the table of task names", 8, parse_tasks),
            btf: Table::new("the BTF", 0, |bytes| (bytes, None)),
            modules: Table::new("the module list", 0, |text| (text, None)),
        }
    }
}

impl Tables {
    pub(crate) fn load_all(&self, limits: &Limits) {
        self.symbols.get(limits);
        self.printk.get(limits);
        self.tasks.get(limits);
        self.btf.get(limits);
        self.modules.get(limits);
    }

    /// Of the tables that have been read.
    pub(crate) fn damage(&self) -> impl Iterator<Item = &Error> {
        let Tables {
            symbols,
            printk,
            tasks,
            btf,
            modules,
        } = self;
        [
            symbols.damage(),
            printk.damage(),
            tasks.damage(),
            btf.damage(),
            modules.damage(),
        ]
        .into_iter()
        .flatten()
    }
}

/// A name may hold a newline, so a line without a pid is no damage: it continues the name before.
fn parse_tasks(text: Vec<u8>) -> (TaskTable, Option<usize>) {
    let (mut table, mut last, mut malformed) = (TaskTable::default(), None, None);
    for (index, line) in lines(text.strip_suffix(b"\n").unwrap_or(&text)).enumerate() {
        let entry = split_once(line, b" ")
            .and_then(|(pid, name)| Some((parse_digits(pid, 10)?.try_into().ok()?, name)));
        match (entry, last.and_then(|pid| table.get_mut(&pid))) {
            (Some((_, b"<...>")), _) => last = None,
            (Some((pid, name)), _) if name.len() <= LONGEST_TASK_NAME => {
                table.entry(pid).or_insert_with(|| name.into());
                last = Some(pid);
            }
            (None, Some(name)) if name.len() + line.len() < 15 => {
                *name = [name, &b"\n"[..], line].concat().into()
            }
            _ if line.is_empty() => {}
            _ => malformed = malformed.or(Some(index + 1)),
        }
    }
    (table, malformed)
}

fn parse_printk(text: Vec<u8>) -> (PrintkTable, Option<usize>) {
    let (mut table, mut malformed) = (PrintkTable::default(), None);
    for (index, line) in lines(&text)
        .enumerate()
        .filter(|(_, line)| !line.is_empty())
    {
        let entry = split_once(line, b" : \"").and_then(|(address, quoted)| {
            Some((
                parse_digits(address.strip_prefix(b"0x")?, 16)?,
                quoted.strip_suffix(b"\"")?,
            ))
        });
        match entry {
            Some((address, quoted)) => _ = table.insert(address, unescape(quoted)),
            None => malformed = malformed.or(Some(index + 1)),
        }
    }
    (table, malformed)
}

/// The kernel escapes these three, and does not double a backslash.
fn unescape(mut quoted: &[u8]) -> Box<[u8]> {
    let mut text = Vec::with_capacity(quoted.len());
    loop {
        let byte;
        (byte, quoted) = match quoted {
            [b'\\', b'n', rest @ ..] => (b'\n', rest),
            [b'\\', b't', rest @ ..] => (b'\t', rest),
            [b'\\', b'"', rest @ ..] => (b'"', rest),
            [byte, rest @ ..] => (*byte, rest),
            [] => return text.into(),
        };
        text.push(byte);
    }
}
