//! What Android's simpleperf adds to the format: the names of its events, and the symbols that its samples need.

use foldhash::HashMap;

use super::attrs::Attrs;
use super::records::{Record, kind};
use super::words::Words;
use crate::base::abi::Abi;
use crate::base::strings::{lines, lossy, parse_digits, until_nul};
use crate::format::kernel::{Function, Functions};

/// The numbers of its sections after the data.
pub(super) mod feature {
    pub(crate) const FILES: u64 = 128;
    pub(crate) const FACTS: u64 = 129;
    pub(crate) const FILES_AS_PROTOBUF: u64 = 132;
}

/// Kinds of file. In the others, such as a dex file, a symbol's address is its offset.
const KERNEL: u64 = 0;
const MODULE: u64 = 1;
const ELF: u64 = 2;

#[derive(Default)]
struct File {
    kind: u64,
    /// The address of its first code.
    first_address: u64,
    /// Where that is in the file, or in a module's memory. Without it, it is where the mapping starts.
    first_offset: Option<u64>,
    /// Each with its address and its size.
    symbols: Vec<(u64, u64, String)>,
}

impl File {
    fn into_functions(self, shift: u64) -> impl Iterator<Item = Function> {
        self.symbols.into_iter().map(move |(address, size, name)| {
            Function::new(address.wrapping_add(shift), size, name)
        })
    }
}

#[derive(Default)]
pub(super) struct Simpleperf {
    /// Whether it has written the file.
    pub(super) is_recorder: bool,
    /// The text of `/proc/kallsyms`.
    pub(super) kallsyms: Option<Vec<u8>>,
    /// By path.
    files: HashMap<Vec<u8>, File>,
    /// The paths by the numbers that the records of old versions use.
    paths: HashMap<u64, Vec<u8>>,
    /// By path, where a module was loaded.
    module_starts: HashMap<Vec<u8>, u64>,
}

// Each function that reads gives `None` for what is malformed.
impl Simpleperf {
    pub(super) fn add_feature(
        &mut self,
        number: u64,
        mut words: Words<'_>,
        attrs: &mut Attrs,
    ) -> Option<()> {
        self.is_recorder = true;
        while !words.rest.is_empty() {
            if number == feature::FACTS {
                if let (b"event_type_info", value) = (words.text()?, words.text()?) {
                    lines(value).for_each(|line| _ = name_event(line, attrs));
                }
                continue;
            }
            let size = words.u32()?;
            let entry = Words::new(words.bytes(size.into())?, words.abi);
            let (path, file) = if number == feature::FILES {
                read_file(entry)?
            } else {
                read_protobuf_file(entry)?
            };
            self.files.insert(path.to_vec(), file);
        }
        Some(())
    }

    pub(super) fn add_record(&mut self, record: Record<'_>, abi: Abi) -> Option<()> {
        let mut words = Words::new(record.body, abi);
        match record.kind {
            kind::KALLSYMS => self.kallsyms = Some(words.string()?.to_vec()),
            kind::SYMBOL_FILE => {
                let (kind, number, first_address) = (words.u64()?, words.u64()?, words.u64()?);
                let path = until_nul(words.rest).to_vec();
                self.files.insert(
                    path.clone(),
                    File {
                        kind,
                        first_address,
                        ..File::default()
                    },
                );
                self.paths.insert(number, path);
            }
            _ => {
                let (address, size, number) = (words.u64()?, words.u64()?, words.u64()?);
                let file = self.files.get_mut(self.paths.get(&number)?)?;
                file.symbols
                    .push((address, size, lossy(until_nul(words.rest))));
            }
        }
        Some(())
    }

    pub(super) fn add_module(&mut self, path: &[u8], start: u64) {
        if self.is_recorder {
            self.module_starts.insert(path.to_vec(), start);
        }
    }

    /// The symbols of a program's file, as [`Program::carried`](crate::format::kernel::Program) has them.
    pub(super) fn take_program(
        &mut self,
        path: &[u8],
        mapped_offset: u64,
    ) -> Option<(u64, Functions)> {
        let file = self.files.remove(path)?;
        let shift = match file.kind {
            ELF => file
                .first_address
                .wrapping_sub(file.first_offset.unwrap_or(mapped_offset)),
            _ => 0,
        };
        Some((shift, Functions::new(file.into_functions(0).collect())))
    }

    pub(super) fn take_kernel_functions(&mut self) -> Vec<Function> {
        let mut functions = Vec::new();
        for (path, file) in self
            .files
            .extract_if(|_, file| matches!(file.kind, KERNEL | MODULE))
        {
            let shift = match (file.kind, self.module_starts.get(&path)) {
                (KERNEL, _) => 0,
                (_, Some(start)) => start
                    .wrapping_add(file.first_offset.unwrap_or(0))
                    .wrapping_sub(file.first_address),
                _ => continue,
            };
            functions.extend(file.into_functions(shift));
        }
        functions
    }
}

/// A line has a name, an attr's type and its config.
fn name_event(line: &[u8], attrs: &mut Attrs) -> Option<()> {
    let mut parts = line.rsplitn(3, |&byte| byte == b',');
    let (config, kind) = (
        parse_digits(parts.next()?, 10)?,
        parse_digits(parts.next()?, 10)?,
    );
    let name = lossy(parts.next()?);
    for attr in attrs
        .list
        .iter_mut()
        .filter(|attr| (u64::from(attr.kind), attr.config) == (kind, config))
    {
        attr.written_name = Some(name.clone());
    }
    Some(())
}

fn read_file(mut words: Words<'_>) -> Option<(&[u8], File)> {
    let (path, kind, first_address) = (words.text()?, words.u32()?.into(), words.u64()?);
    let mut symbols = Vec::new();
    for _ in 0..words.u32()? {
        symbols.push((words.u64()?, words.u32()?.into(), lossy(words.text()?)));
    }
    let first_offset = words
        .u64()
        .filter(|&offset| matches!(kind, MODULE | ELF) && offset != u64::MAX);
    Some((
        path,
        File {
            kind,
            first_address,
            first_offset,
            symbols,
        },
    ))
}

fn read_protobuf_file(words: Words<'_>) -> Option<(&[u8], File)> {
    let fields = protobuf_fields(words)?;
    let inner = |bytes| protobuf_fields(Words::new(bytes, words.abi));
    let mut file = File {
        kind: field(&fields, 2).number,
        first_address: field(&fields, 3).number,
        ..File::default()
    };
    for part in &fields {
        match part.tag {
            4 => {
                let symbol = inner(part.bytes)?;
                file.symbols.push((
                    field(&symbol, 1).number,
                    field(&symbol, 2).number,
                    lossy(field(&symbol, 3).bytes),
                ));
            }
            6 | 7 => {
                file.first_offset =
                    Some(field(&inner(part.bytes)?, 1).number).filter(|&offset| offset != u64::MAX)
            }
            _ => {}
        }
    }
    Some((field(&fields, 1).bytes, file))
}

#[derive(Clone, Copy, Default)]
struct ProtobufField<'a> {
    tag: u64,
    number: u64,
    bytes: &'a [u8],
}

/// A field that has its default value is left out.
fn field<'a>(fields: &[ProtobufField<'a>], tag: u64) -> ProtobufField<'a> {
    fields
        .iter()
        .copied()
        .find(|field| field.tag == tag)
        .unwrap_or_default()
}

fn protobuf_fields(mut words: Words<'_>) -> Option<Vec<ProtobufField<'_>>> {
    let mut fields = Vec::new();
    while !words.rest.is_empty() {
        let key = words.varint()?;
        let (number, size) = match key & 7 {
            0 => (words.varint()?, 0),
            1 => (0, 8),
            2 => (0, words.varint()?),
            5 => (0, 4),
            _ => return None,
        };
        fields.push(ProtobufField {
            tag: key >> 3,
            number,
            bytes: words.bytes(size)?,
        });
    }
    Some(fields)
}
