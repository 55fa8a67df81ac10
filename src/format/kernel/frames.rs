//! The frames of call chains.

use std::borrow::Cow;
use std::fmt;

use byteorder::{ByteOrder, LittleEndian};

use super::functions::Functions;
use super::process_map::ProcessMap;
use super::programs::{Place, Programs};
use super::symbols::Symbols;
use crate::base::abi::{Abi, extend};
use crate::base::strings::{parse_digits, split_once};
use crate::format::description::{Description, Field, StackKind};

/// The kernel stores this in place of an address in the tracer's own generated code.
const TRAMPOLINE_MARKER: u64 = 0x7fff_ffff;
/// The frames of a guest's kernel are kept as those of a program with this path.
pub(crate) const GUEST_KERNEL_FILE: &[u8] = b"[guest.kernel.kallsyms]";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum FrameEncoding {
    /// The kernel's longs, which are looked up in the trace's tables.
    #[default]
    Addresses,
    /// Lines of `ADDRESS\tSYMBOL\tOFFSET\tMODULE`, where any part may be empty. They come from an
    /// input that has resolved its frames already.
    Resolved,
    /// A perf.data's. The kernel's frames are addresses of eight bytes. A program's are a
    /// [`MappedFrame`] each. All numbers are little-endian.
    Mapped,
}

/// An address in a program, with the file that was mapped there at the time.
pub(crate) struct MappedFrame {
    pub(crate) address: u64,
    /// A position among the kernel's [`Programs`], and the offset in that file.
    pub(crate) place: Option<(u32, u64)>,
}

impl MappedFrame {
    pub(crate) const SIZE: usize = 20;
    const NO_FILE: u32 = u32::MAX;

    #[cfg(feature = "perf")]
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        let (file, offset) = self.place.unwrap_or((MappedFrame::NO_FILE, 0));
        out.extend(self.address.to_le_bytes());
        out.extend(offset.to_le_bytes());
        out.extend(file.to_le_bytes());
    }

    fn read(bytes: &[u8]) -> MappedFrame {
        let (file, offset) = (
            LittleEndian::read_u32(&bytes[16..]),
            LittleEndian::read_u64(&bytes[8..]),
        );
        MappedFrame {
            address: LittleEndian::read_u64(bytes),
            place: (file != MappedFrame::NO_FILE).then_some((file, offset)),
        }
    }
}

/// A call chain that is still encoded.
#[derive(Clone, Copy, Default)]
pub(crate) struct Callers<'a> {
    pub(crate) kernel: &'a [u8],
    pub(crate) user: &'a [u8],
    /// Whose addresses the user frames are.
    pub(crate) process: i32,
    pub(crate) encoding: FrameEncoding,
}

impl<'a> Callers<'a> {
    /// The frames in a synthetic event's field that [is a stack](Description::is_stack).
    pub(crate) fn of_field(field: &Field, payload: &'a [u8], abi: Abi) -> Option<Callers<'a>> {
        let slots = field.try_bytes(payload)?.get(abi.long_size()..)?;
        let longs = slots.chunks_exact(abi.long_size());
        let count = longs
            .take_while(|long| long.iter().any(|&byte| byte != 0))
            .count();
        Some(Callers {
            kernel: &slots[..count * abi.long_size()],
            ..Callers::default()
        })
    }

    /// The frames in the payload of a stack record, or in the first stack of a synthetic event.
    pub(crate) fn of_record(description: &Description, payload: &'a [u8]) -> Option<Callers<'a>> {
        let Some(kind) = description.stack_kind() else {
            let mut fields = description.fields().iter();
            let field = fields.find(|field| description.is_stack(field))?;
            return Callers::of_field(field, payload, description.abi);
        };
        let slots = description
            .find("caller")?
            .try_bytes(payload)
            .unwrap_or_default();
        let number = |name| description.find(name)?.try_uint(payload);

        // The kernel ends a chain with 0 or with all ones, and may state its length too.
        let abi = description.abi;
        let is_frame = |word: u64| word != 0 && extend(word, abi.long_size(), true) != u64::MAX;
        let mut count = slots
            .chunks_exact(abi.long_size())
            .take_while(|slot| abi.read_long(slot, 0).is_some_and(is_frame))
            .count();
        if let Some(stated @ 1..) = number("size") {
            count = stated.min(count as u64) as usize;
        }
        let frames = &slots[..count * abi.long_size()];
        Some(match kind {
            StackKind::Kernel => Callers {
                kernel: frames,
                ..Callers::default()
            },
            StackKind::User => Callers {
                user: frames,
                process: number("tgid").unwrap_or(0) as i32,
                ..Callers::default()
            },
        })
    }

    #[inline]
    pub(crate) fn is_empty(self) -> bool {
        self.kernel.is_empty() && self.user.is_empty()
    }

    pub(crate) fn depth(self, abi: Abi) -> usize {
        match self.encoding {
            FrameEncoding::Addresses => (self.kernel.len() + self.user.len()) / abi.long_size(),
            FrameEncoding::Mapped => self.kernel.len() / 8 + self.user.len() / MappedFrame::SIZE,
            FrameEncoding::Resolved => self
                .kernel
                .iter()
                .chain(self.user)
                .filter(|&&byte| byte == b'\n')
                .count(),
        }
    }

    /// The frames with no more than their encoding says, each with the [place](MappedFrame::place) that it has there.
    pub(super) fn frames(
        self,
        abi: Abi,
    ) -> impl DoubleEndedIterator<Item = (Frame<'a>, Option<(u32, u64)>)> {
        let sides = [(self.kernel, false), (self.user, true)];
        sides.into_iter().flat_map(move |(bytes, is_user)| {
            let (abi, longs, records, lines): (_, &[u8], &[u8], &[u8]) = match self.encoding {
                FrameEncoding::Addresses => (abi, bytes, &[], &[]),
                FrameEncoding::Mapped if is_user => (abi, &[], bytes, &[]),
                FrameEncoding::Mapped => (Abi::LITTLE_64, bytes, &[], &[]),
                FrameEncoding::Resolved => (abi, &[], &[], bytes),
            };
            let bare = longs
                .chunks_exact(abi.long_size())
                .filter_map(move |long| Some(Frame::unresolved(abi.read_long(long, 0)?, is_user)));
            let mapped = records
                .chunks_exact(MappedFrame::SIZE)
                .map(MappedFrame::read)
                .map(|frame| (Frame::unresolved(frame.address, true), frame.place));
            let resolved = lines
                .split(|&byte| byte == b'\n')
                .filter_map(move |line| Frame::from_line(line, is_user));
            bare.chain(resolved)
                .map(|frame| (frame, None))
                .chain(mapped)
        })
    }
}

/// [`Callers`] that own their bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct StoredFrames {
    kernel: Vec<u8>,
    user: Vec<u8>,
    process: i32,
    encoding: FrameEncoding,
}

impl StoredFrames {
    pub(crate) fn clear(&mut self) {
        self.kernel.clear();
        self.user.clear();
        self.process = 0;
        self.encoding = FrameEncoding::default();
    }

    pub(crate) fn add(&mut self, callers: Callers<'_>) {
        if !callers.is_empty() {
            self.kernel.extend_from_slice(callers.kernel);
            self.user.extend_from_slice(callers.user);
            self.process = self.process.max(callers.process);
            self.encoding = callers.encoding;
        }
    }

    pub(crate) fn callers(&self) -> Callers<'_> {
        Callers {
            kernel: &self.kernel,
            user: &self.user,
            process: self.process,
            encoding: self.encoding,
        }
    }
}

/// One return address of a stack. It displays as its symbol, or as the address if it has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame<'a> {
    address: Option<u64>,
    offset: Option<u64>,
    pub(crate) symbol: Option<&'a [u8]>,
    pub(crate) module: Option<&'a [u8]>,
    is_user: bool,
}

impl<'a> Frame<'a> {
    fn unresolved(address: u64, is_user: bool) -> Frame<'a> {
        Frame {
            address: Some(address),
            offset: None,
            symbol: None,
            module: None,
            is_user,
        }
    }

    pub(super) fn in_file(
        mut self,
        (file, offset): (u32, u64),
        programs: &'a Programs,
    ) -> Frame<'a> {
        self.module = programs.path(file).filter(|path| !path.is_empty());
        self.is_user = self.module != Some(GUEST_KERNEL_FILE);
        self.offset = Some(offset);
        self.named(programs.resolve(file, Place::InFile(offset)))
    }

    /// `function` has a name, and the distance from its start.
    fn named(mut self, function: Option<(&'a [u8], u64)>) -> Frame<'a> {
        if let Some((name, offset)) = function {
            (self.symbol, self.offset) = (Some(name), Some(offset));
        }
        self
    }

    /// Gives it a symbol if it has only an address.
    pub(super) fn in_kernel(mut self, symbols: &'a Symbols, recorded: &'a Functions) -> Frame<'a> {
        let (Some(address), None) = (self.address, self.symbol) else {
            return self;
        };
        if address == TRAMPOLINE_MARKER {
            self.symbol = Some(b"[FTRACE TRAMPOLINE]");
        } else if let function @ Some(_) = recorded.resolve(address) {
            return self.named(function);
        } else if let Some(symbol) = symbols.resolve(address) {
            self.symbol = Some(symbol.name_bytes());
            self.module = symbol.module_bytes();
            self.offset = Some(address - symbol.address());
        }
        self
    }

    /// Gives it the file that `map` has at its address, and that file's symbol.
    pub(super) fn in_program(
        mut self,
        map: Option<&'a ProcessMap>,
        programs: &'a Programs,
    ) -> Frame<'a> {
        let mut place = self.offset.map(Place::InFile);
        if let (Some(address), Some(map)) = (self.address, map)
            && let Some(mapping) = map.resolve(address)
        {
            self.module = Some(mapping.path().as_bytes());
            self.offset = Some(address - mapping.addresses().start);
            if programs.has_copies() {
                let first = map
                    .mappings()
                    .iter()
                    .find(|other| other.path() == mapping.path());
                place = first.map(|first| Place::InImage(address - first.addresses().start));
            }
        }
        match (
            self.symbol,
            self.module.and_then(|path| programs.position(path)),
            place,
        ) {
            (None, Some(file), Some(place)) => self.named(programs.resolve(file, place)),
            _ => self,
        }
    }

    fn from_line(line: &'a [u8], is_user: bool) -> Option<Frame<'a>> {
        let (address, rest) = split_once(line, b"\t")?;
        let (symbol, rest) = split_once(rest, b"\t")?;
        let (offset, module) = split_once(rest, b"\t")?;
        let unless_empty = |text: &'a [u8]| (!text.is_empty()).then_some(text);
        Some(Frame {
            address: parse_digits(address, 16),
            offset: parse_digits(offset, 16),
            symbol: unless_empty(symbol),
            module: unless_empty(module),
            is_user,
        })
    }

    /// The address. Only a text trace may lack it.
    pub fn address(&self) -> Option<u64> {
        self.address
    }

    /// The function. A trace.dat has symbols for the kernel only, and a perf.data mostly has none; see
    /// [`OpenOptions::kallsyms`](crate::OpenOptions::kallsyms).
    pub fn symbol(&self) -> Option<Cow<'a, str>> {
        self.symbol.map(String::from_utf8_lossy)
    }

    /// The distance from the start of the symbol, or without one from the start of the mapping (in a
    /// perf.data, of the mapped file).
    pub fn offset(&self) -> Option<u64> {
        self.offset
    }

    /// The kernel module, or the file that a program had mapped there.
    pub fn module(&self) -> Option<Cow<'a, str>> {
        self.module.map(String::from_utf8_lossy)
    }

    /// [`symbol`](Self::symbol) as the trace's bytes.
    pub fn symbol_bytes(&self) -> Option<&'a [u8]> {
        self.symbol
    }

    /// [`module`](Self::module) as the trace's bytes.
    pub fn module_bytes(&self) -> Option<&'a [u8]> {
        self.module
    }

    /// Whether the frame is a program's, not the kernel's.
    pub fn is_user(&self) -> bool {
        self.is_user
    }
}

impl fmt::Display for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.symbol() {
            Some(symbol) => f.pad(&symbol),
            None => f.pad(&format!("{:#x}", self.address.unwrap_or(0))),
        }
    }
}
