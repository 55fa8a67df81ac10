//! Stack records, and the call chains made of them.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::panic::RefUnwindSafe;

use super::event::Event;
use super::trace::Trace;
use crate::base::abi::extend;
use crate::base::strings::{parse_digits, split_once};
use crate::format::{Field, Format};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StackKind {
    Kernel,
    User,
}

impl StackKind {
    pub(crate) fn of(format: &Format) -> Option<StackKind> {
        match format.name() {
            "kernel_stack" if format.system() == "ftrace" => Some(StackKind::Kernel),
            "user_stack" if format.system() == "ftrace" => Some(StackKind::User),
            _ => None,
        }
    }
}

/// The `caller` fields of the stack records that are attached to an event.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct StoredFrames {
    kernel: Vec<u8>,
    user: Vec<u8>,
    process: i32,
}

impl StoredFrames {
    pub(crate) fn clear(&mut self) {
        self.kernel.clear();
        self.user.clear();
        self.process = 0;
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.kernel.is_empty() && self.user.is_empty()
    }

    pub(crate) fn add(&mut self, record: &Event<'_>) {
        let callers = record.callers();
        self.kernel.extend_from_slice(callers.kernel);
        self.user.extend_from_slice(callers.user);
        self.process = self.process.max(callers.process);
    }

    pub(crate) fn borrowed(&self) -> Callers<'_> {
        Callers {
            kernel: &self.kernel,
            user: &self.user,
            process: self.process,
        }
    }
}

/// Longs, or for a text trace lines of `ADDRESS\tSYMBOL\tOFFSET\tMODULE`, where any part may be empty.
#[derive(Clone, Copy, Default)]
pub(crate) struct Callers<'a> {
    kernel: &'a [u8],
    user: &'a [u8],
    process: i32,
}

impl<'a> Callers<'a> {
    pub(crate) fn frames(self, trace: &'a Trace) -> impl DoubleEndedIterator<Item = Frame<'a>> {
        let (abi, is_text) = (trace.abi(), trace.is_text());
        [(self.kernel, false), (self.user, true)]
            .into_iter()
            .flat_map(move |(bytes, is_user)| {
                let (longs, text) = if is_text {
                    (&[][..], bytes)
                } else {
                    (bytes, &[][..])
                };
                let addresses = longs
                    .chunks_exact(abi.long_size())
                    .filter_map(move |long| abi.read_long(long, 0));
                let resolved = addresses.map(move |address| {
                    Frame::resolve(trace, address, is_user.then_some(self.process))
                });
                resolved.chain(
                    text.split(|&byte| byte == b'\n')
                        .filter_map(move |line| Frame::written(line, is_user)),
                )
            })
    }
}

/// The kernel and user stacks of one event. Equal chains compare and hash alike, so they can be counted in a map.
#[derive(Clone)]
pub struct CallChain<'t> {
    /// As a `&Trace`, its lazy tables would make clippy warn of a mutable key in callers' maps.
    trace: &'t (dyn Borrow<Trace> + Sync + RefUnwindSafe),
    frames: StoredFrames,
}

impl CallChain<'_> {
    /// The frames, innermost first: the kernel's, then the program's.
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = Frame<'_>> {
        self.frames.borrowed().frames(self.trace.borrow())
    }
}

impl PartialEq for CallChain<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::addr_eq(self.trace, other.trace) && self.frames == other.frames
    }
}

impl Eq for CallChain<'_> {}

impl std::hash::Hash for CallChain<'_> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.frames.hash(state);
    }
}

impl fmt::Debug for CallChain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.frames().map(|frame| frame.to_string()))
            .finish()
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
    fn resolve(trace: &'a Trace, address: u64, process: Option<i32>) -> Frame<'a> {
        let mut frame = Frame {
            address: Some(address),
            offset: None,
            symbol: None,
            module: None,
            is_user: process.is_some(),
        };
        if let Some(pid) = process {
            let maps = trace.metadata().process_maps();
            let map = maps
                .binary_search_by_key(&pid, |map| map.pid())
                .ok()
                .map(|at| &maps[at]);
            if let Some(mapping) = map.and_then(|map| map.resolve(address)) {
                (frame.module, frame.offset) = (
                    Some(mapping.path().as_bytes()),
                    Some(address - mapping.addresses().start),
                );
            }
        } else if let Some(symbol) = trace.symbols().resolve(address) {
            (frame.symbol, frame.module) = (Some(symbol.name_bytes()), symbol.module_bytes());
            frame.offset = Some(address - symbol.address());
        }
        frame
    }

    fn written(line: &'a [u8], is_user: bool) -> Option<Frame<'a>> {
        let (address, rest) = split_once(line, b"\t")?;
        let (symbol, rest) = split_once(rest, b"\t")?;
        let (offset, module) = split_once(rest, b"\t")?;
        let [symbol, module] =
            [symbol, module].map(|text| Some(text).filter(|text| !text.is_empty()));
        Some(Frame {
            address: parse_digits(address, 16),
            offset: parse_digits(offset, 16),
            symbol,
            module,
            is_user,
        })
    }

    /// The address. Only a text trace may lack it.
    pub fn address(&self) -> Option<u64> {
        self.address
    }

    /// The function. A trace.dat has symbols for the kernel only.
    pub fn symbol(&self) -> Option<Cow<'a, str>> {
        self.symbol.map(String::from_utf8_lossy)
    }

    /// The distance from the start of the symbol, or without one from the start of the mapping.
    pub fn offset(&self) -> Option<u64> {
        self.offset
    }

    /// The kernel module, or the file that a program had mapped there.
    pub fn module(&self) -> Option<Cow<'a, str>> {
        self.module.map(String::from_utf8_lossy)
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

impl<'t> Event<'t> {
    /// The frames of its call chain, innermost first. A stack record gives its own, and any other event those that
    /// [`Scan::call_chains`](crate::Scan::call_chains) has attached to it.
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = Frame<'_>> {
        self.callers().frames(self.trace)
    }

    /// The same frames as a value that outlives the event, or `None` if there are none.
    pub fn call_chain(&self) -> Option<CallChain<'t>> {
        let mut frames = StoredFrames::default();
        frames.add(self);
        (!frames.is_empty()).then_some(CallChain {
            trace: self.trace,
            frames,
        })
    }

    fn callers(&self) -> Callers<'_> {
        let format = self.format();
        let [kernel, user] = [0, 4].map(|side| {
            self.written(Field::PRINTED_FRAMES + side)
                .unwrap_or_default()
        });
        if !kernel.is_empty() || !user.is_empty() {
            return Callers {
                kernel,
                user,
                process: 0,
            };
        }
        let Some((kind, field)) =
            StackKind::of(format).and_then(|kind| Some((kind, format.find("caller")?)))
        else {
            return self
                .extras
                .as_ref()
                .map(|extras| extras.frames.borrowed())
                .unwrap_or_default();
        };
        let number = |name| format.find(name)?.bits(&self.payload);
        let mut bytes = field.bytes(&self.payload).unwrap_or_default();
        let (abi, long) = (field.abi, field.abi.long_size());
        let is_frame = |word: u64| word != 0 && extend(word, long, true) != u64::MAX;
        let count = bytes
            .chunks_exact(long)
            .take_while(|word| abi.read_long(word, 0).is_some_and(is_frame))
            .count();
        let stated = number("size")
            .filter(|&size| size > 0)
            .map_or(count, |size| size.min(count as u64) as usize);
        bytes = &bytes[..stated * long];
        match kind {
            StackKind::Kernel => Callers {
                kernel: bytes,
                ..Callers::default()
            },
            StackKind::User => Callers {
                kernel: &[],
                user: bytes,
                process: number("tgid").unwrap_or(0) as i32,
            },
        }
    }
}
