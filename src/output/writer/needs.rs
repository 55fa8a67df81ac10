//! Finds out which of a trace's metadata some events need.

use std::ops::RangeInclusive;

use foldhash::{HashMap, HashSet};

use crate::format::Format;
use crate::format::description::{Field, FieldKind};
use crate::read::event::Event;
use crate::read::trace::Trace;

const RECENT_SIZE: usize = 1024;

/// What all events so far have referred to.
#[derive(Default)]
pub(super) struct Needs<'t> {
    pub(super) formats: HashSet<&'t Format>,
    /// The addresses at which symbols start.
    pub(super) symbols: HashSet<u64>,
    /// Those of them that an event has itself.
    pub(super) symbol_starts: HashSet<u64>,
    pub(super) strings: HashSet<u64>,
    pub(super) pids: HashSet<i32>,
    /// The last names that are not from the file's table, each with its time.
    pub(super) task_names: HashMap<i32, (u64, Vec<u8>)>,
    pub(super) btf: bool,
}

impl<'t> Needs<'t> {
    pub(super) fn merge(&mut self, other: Needs<'t>) {
        self.formats.extend(other.formats);
        self.symbols.extend(other.symbols);
        self.symbol_starts.extend(other.symbol_starts);
        self.strings.extend(other.strings);
        self.pids.extend(other.pids);
        self.btf |= other.btf;
        for (pid, named) in other.task_names {
            let known = self.task_names.entry(pid).or_default();
            if named > *known {
                *known = named;
            }
        }
    }
}

/// Where the events of one format may refer to something.
struct References<'t> {
    format: &'t Format,
    addresses: Vec<&'t Field>,
    /// Offsets from the start of the kernel's code.
    code_offsets: Vec<&'t Field>,
    pids: Vec<&'t Field>,
    /// A traced function's arguments, which BTF explains.
    arguments: Option<&'t Field>,
}

impl<'t> References<'t> {
    fn of(format: &'t Format, trace: &Trace) -> References<'t> {
        let fields = |test: &dyn Fn(&Field) -> bool| {
            format.fields().iter().filter(|field| test(field)).collect()
        };
        References {
            format,
            addresses: fields(&|field| match field.kind() {
                FieldKind::Signed | FieldKind::Unsigned => field.size() >= trace.abi().long_size(),
                kind => kind != FieldKind::Text,
            }),
            code_offsets: fields(&|field| {
                field.is_integer() && format.renderer().uses_code_start()
            }),
            pids: fields(&|field| field.is_integer() && field.name().ends_with("pid")),
            arguments: format
                .find_field("args")
                .filter(|_| format.system() == "ftrace"),
        }
    }
}

/// Looks through events. Any number that lies within a symbol counts as its address.
pub(super) struct Collector<'t> {
    trace: &'t Trace,
    pub(super) needs: Needs<'t>,
    /// By format id.
    references: Vec<Option<Box<References<'t>>>>,
    found: Found<'t>,
}

/// The tables to look in, and what was looked up last, which mostly comes again.
struct Found<'t> {
    trace: &'t Trace,
    addresses: RangeInclusive<u64>,
    code_start: u64,
    recent_addresses: Box<[u64; RECENT_SIZE]>,
    recent_pids: Box<[i32; RECENT_SIZE]>,
}

impl Found<'_> {
    #[inline]
    fn note_pid(&mut self, pid: i32, needs: &mut Needs<'_>) {
        if std::mem::replace(&mut self.recent_pids[pid as usize % RECENT_SIZE], pid) != pid {
            needs.pids.insert(pid);
        }
    }

    #[inline]
    fn note_address(&mut self, address: u64, needs: &mut Needs<'_>) {
        let recent = &mut self.recent_addresses[(address / 4) as usize % RECENT_SIZE];
        if !self.addresses.contains(&address) || std::mem::replace(recent, address) == address {
            return;
        }
        if self.trace.printk_string(address).is_some() {
            needs.strings.insert(address);
        }
        // A return address is looked up one byte earlier.
        for inside in [address, address.wrapping_sub(1)] {
            needs.symbols.extend(
                self.trace
                    .symbols()
                    .resolve(inside)
                    .map(|symbol| symbol.address()),
            );
        }
        if needs.symbols.contains(&address) {
            needs.symbol_starts.insert(address);
        }
    }
}

impl<'t> Collector<'t> {
    pub(super) fn new(trace: &'t Trace) -> Collector<'t> {
        let strings = trace.printk_strings().map(|(address, _)| address);
        let known = strings.chain(trace.symbols().iter().map(|symbol| symbol.address()));
        let (lowest, highest) = known.fold((u64::MAX, 0), |(lowest, highest), address| {
            (address.min(lowest), address.max(highest))
        });
        let found = Found {
            trace,
            addresses: lowest..=highest,
            code_start: trace
                .symbols()
                .find("_stext")
                .map_or(0, |symbol| symbol.address()),
            recent_addresses: Box::new([0; RECENT_SIZE]),
            recent_pids: Box::new([0; RECENT_SIZE]),
        };
        Collector {
            trace,
            needs: Needs::default(),
            references: Vec::new(),
            found,
        }
    }

    #[inline]
    pub(super) fn add_task(&mut self, event: &Event<'_>) {
        self.found.note_pid(event.pid(), &mut self.needs);
        if let name @ [_, ..] = event.own_task_name() {
            let (time, known) = self.needs.task_names.entry(event.pid()).or_default();
            if event.timestamp() >= *time {
                *time = event.timestamp();
                name.clone_into(known);
            }
        }
    }

    #[inline]
    pub(super) fn add_payload(&mut self, format: &'t Format, payload: &[u8]) {
        if !format.is_known() {
            return;
        }
        let id = format.id() as usize;
        if id >= self.references.len() {
            self.references.resize_with(id + 1, || None);
        }
        let (needs, found) = (&mut self.needs, &mut self.found);
        let references = match &mut self.references[id] {
            Some(known) if known.format == format => known,
            slot => {
                needs.formats.insert(format);
                needs.btf |= format.renderer().uses_btf();
                slot.insert(Box::new(References::of(format, self.trace)))
            }
        };
        let abi = self.trace.abi();
        for field in &references.addresses {
            let bytes = field.try_bytes(payload).unwrap_or_default();
            // The arguments of a `trace_printk` are aligned to no more than four bytes.
            for address in (0..bytes.len())
                .step_by(4)
                .map_while(|at| abi.read_long(bytes, at))
            {
                found.note_address(address, needs);
            }
        }
        for offset in references
            .code_offsets
            .iter()
            .filter_map(|field| field.try_uint(payload))
        {
            found.note_address(found.code_start, needs);
            found.note_address(found.code_start.wrapping_add(offset), needs);
        }
        for pid in references
            .pids
            .iter()
            .filter_map(|field| field.try_uint(payload))
        {
            found.note_pid(pid as i32, needs);
        }
        needs.btf |= references
            .arguments
            .is_some_and(|field| field.offset() < payload.len());
    }
}
