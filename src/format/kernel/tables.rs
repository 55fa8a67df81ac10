//! The side tables. Each is read on first use, and damage in one costs only that one.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::OnceLock;

use foldhash::HashMap;

use super::symbols::Symbols;
use crate::base::error::{Error, Result};
use crate::base::strings::{lines, parse_digits, split_once};

/// The kernel allows 15 bytes, and 63 for its own threads.
pub(crate) const LONGEST_TASK_NAME: usize = 64;

/// Fetches a table's bytes from the file.
type Fetch = Box<dyn Fn() -> Result<Vec<u8>> + Send + Sync + RefUnwindSafe + UnwindSafe>;

/// Gives a table's contents, and the number of its first malformed line.
type Parse<T> = fn(Vec<u8>) -> (T, Option<usize>);

pub(crate) struct Table<T> {
    title: &'static str,
    parse: Parse<T>,
    /// With the table's offset in the file.
    source: Option<(u64, Fetch)>,
    loaded: OnceLock<(T, Option<Error>)>,
}

impl<T: Default> Table<T> {
    fn new(title: &'static str, parse: Parse<T>) -> Table<T> {
        Table {
            title,
            parse,
            source: None,
            loaded: OnceLock::new(),
        }
    }

    #[inline]
    pub(crate) fn get(&self) -> &T {
        &self.loaded.get_or_init(|| self.load()).0
    }

    pub(crate) fn set(&mut self, contents: T) {
        self.loaded = OnceLock::from((contents, None));
    }

    pub(crate) fn set_source(&mut self, offset: u64, fetch: Fetch) {
        self.source = Some((offset, fetch));
    }

    fn damage(&self) -> Option<&Error> {
        self.loaded.get()?.1.as_ref()
    }

    fn load(&self) -> (T, Option<Error>) {
        let Some((offset, fetch)) = &self.source else {
            return (T::default(), None);
        };
        let (contents, damage) = match fetch().map(self.parse) {
            Ok((contents, None)) => (contents, None),
            Ok((contents, Some(line))) => (
                contents,
                Some(Error::damaged(format!("line {line} is malformed"))),
            ),
            Err(error) => (T::default(), Some(error)),
        };
        (
            contents,
            damage.map(|error| error.context(self.title).at(*offset)),
        )
    }
}

pub(crate) type TaskTable = HashMap<i32, Box<[u8]>>;
pub(crate) type PrintkTable = HashMap<u64, Box<[u8]>>;

pub(crate) struct Tables {
    pub(crate) symbols: Table<Symbols>,
    pub(crate) printk: Table<PrintkTable>,
    pub(crate) tasks: Table<TaskTable>,
    /// The process of each thread.
    pub(crate) processes: HashMap<i32, i32>,
    pub(crate) btf: Table<Vec<u8>>,
    pub(crate) modules: Table<Vec<u8>>,
}

impl Default for Tables {
    fn default() -> Tables {
        Tables {
            symbols: Table::new("the symbol table", Symbols::parse),
            printk: Table::new("the table of printk strings", parse_printk),
            tasks: Table::new("the table of task names", parse_tasks),
            processes: HashMap::default(),
            btf: Table::new("the BTF", |bytes| (bytes, None)),
            modules: Table::new("the module list", |text| (text, None)),
        }
    }
}

impl Tables {
    pub(crate) fn load_all(&self) {
        self.symbols.get();
        self.printk.get();
        self.tasks.get();
        self.btf.get();
        self.modules.get();
    }

    /// Of the tables that have been read.
    pub(crate) fn damage(&self) -> impl Iterator<Item = &Error> {
        let Tables {
            symbols,
            printk,
            tasks,
            btf,
            modules,
            ..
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
pub(crate) fn parse_tasks(text: Vec<u8>) -> (TaskTable, Option<usize>) {
    let mut table = TaskTable::default();
    let mut last_pid = None;
    let mut malformed = None;
    for (index, line) in lines(text.strip_suffix(b"\n").unwrap_or(&text)).enumerate() {
        let entry = split_once(line, b" ")
            .and_then(|(pid, name)| Some((parse_digits(pid, 10)?.try_into().ok()?, name)));
        match (entry, last_pid.and_then(|pid| table.get_mut(&pid))) {
            (Some((_, b"<...>")), _) => last_pid = None,
            (Some((pid, name)), _) if name.len() <= LONGEST_TASK_NAME => {
                table.entry(pid).or_insert_with(|| name.into());
                last_pid = Some(pid);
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
    let mut table = PrintkTable::default();
    let mut malformed = None;
    for (index, line) in lines(&text).enumerate() {
        if line.is_empty() {
            continue;
        }
        match parse_printk_line(line) {
            Some((address, quoted)) => _ = table.insert(address, unescape(quoted)),
            None => malformed = malformed.or(Some(index + 1)),
        }
    }
    (table, malformed)
}

/// Splits `0xADDRESS : "TEXT"` into the address and the text, which is still escaped.
fn parse_printk_line(line: &[u8]) -> Option<(u64, &[u8])> {
    let (address, quoted) = split_once(line, b" : \"")?;
    let address = parse_digits(address.strip_prefix(b"0x")?, 16)?;
    Some((address, quoted.strip_suffix(b"\"")?))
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
