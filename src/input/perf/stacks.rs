//! Gathers a sample's frames from wherever it has them: its call chain, a later record, the processor's record of
//! calls (LBR), or a copy of its stack.

use std::collections::BTreeSet;
use std::path::PathBuf;

use foldhash::HashMap;

use super::attr::{ARM_LINK_REGISTER, Attr, Sample, UserState};
use super::header::Header;
use super::records::{Records, kind};
use super::tasks::{FileName, Tasks};
use super::words::Words;
use crate::base::error::Result;
use crate::format::kernel::{GUEST_KERNEL_FILE, MappedFrame};

/// In `misc`: the bits that say in which mode the CPU was.
pub(super) const MODE_BITS: u16 = 7;
pub(super) const USER_MODE: u16 = 2;

/// Entries of a call chain from here on say whose the next frames are.
const FIRST_CONTEXT: u64 = -4095i64 as u64;
const HYPERVISOR: u64 = -32i64 as u64;
const KERNEL: u64 = -128i64 as u64;
const USER: u64 = -512i64 as u64;
/// A cookie follows, which the record with the user frames has too.
const DEFERRED: u64 = -640i64 as u64;
const GUEST_KERNEL: u64 = -2176i64 as u64;
const GUEST_USER: u64 = -2560i64 as u64;

pub(super) struct Stacks<'s> {
    /// Those of the last sample, as [`FrameEncoding::Mapped`](crate::format::kernel::FrameEncoding) has them.
    pub(super) kernel: Vec<u8>,
    pub(super) user: Vec<u8>,
    /// The records once more, until the deferred chains have been taken from them.
    unsearched: Vec<Records<'s>>,
    /// By cookie.
    deferred: HashMap<u64, Box<[u8]>>,
    /// The folder with the programs, until the unwinder has it.
    symfs: Option<PathBuf>,
    has_symfs: bool,
    #[cfg(feature = "unwind")]
    unwinder: Option<super::unwind::Unwinder>,
    remarks: BTreeSet<&'static str>,
}

impl<'s> Stacks<'s> {
    pub(super) fn new(records: Vec<Records<'s>>, symfs: Option<PathBuf>) -> Stacks<'s> {
        Stacks {
            kernel: Vec::new(),
            user: Vec::new(),
            unsearched: records,
            deferred: HashMap::default(),
            has_symfs: symfs.is_some(),
            symfs,
            #[cfg(feature = "unwind")]
            unwinder: None,
            remarks: BTreeSet::new(),
        }
    }

    /// `ip_is_frame` makes the sample's own address the frame of one that has no others.
    #[inline]
    pub(super) fn gather(
        &mut self,
        sample: &Sample<'_>,
        attr: &Attr,
        misc: u16,
        ip_is_frame: bool,
        tasks: &mut Tasks,
        header: &Header,
    ) -> Result<()> {
        self.kernel.clear();
        self.user.clear();
        if !ip_is_frame && sample.call_chain.is_empty() && sample.rest.len() < 16 {
            return Ok(());
        }
        let first_context = match misc & MODE_BITS {
            USER_MODE => USER,
            3 => HYPERVISOR,
            4 => GUEST_KERNEL,
            5 => GUEST_USER,
            _ => KERNEL,
        };
        let chain = || Words::new(sample.call_chain, header.abi).numbers();
        // simpleperf leaves out an address that the sample has already.
        let starts_at_ip = match chain().find(|&entry| entry < FIRST_CONTEXT) {
            Some(first) => header.simpleperf.is_recorder && first != sample.ip,
            None => ip_is_frame && (sample.call_chain.is_empty() || header.simpleperf.is_recorder),
        };
        let mut context = first_context;
        for entry in (starts_at_ip && sample.ip != 0)
            .then_some(sample.ip)
            .into_iter()
            .chain(chain())
        {
            match context {
                _ if entry >= FIRST_CONTEXT => context = entry,
                KERNEL => self.kernel.extend(entry.to_le_bytes()),
                USER => self.add_user_frames([entry], sample.pid, tasks),
                DEFERRED => self.add_deferred_frames(entry, sample.pid, tasks, header)?,
                _ => self.add_foreign_frame(entry, context, tasks)?,
            }
        }
        match attr.read_user_state(Words::new(sample.rest, header.abi)) {
            Some(state) => self.add_callers(&state, sample, context == USER, tasks, header),
            None => _ = self.remarks.insert("some samples end before their branches, registers or stack, and lack those callers"),
        }
        Ok(())
    }

    #[inline]
    fn add_user_frames(
        &mut self,
        addresses: impl IntoIterator<Item = u64>,
        pid: i32,
        tasks: &Tasks,
    ) {
        let mappings = tasks.mappings(pid);
        for address in addresses {
            MappedFrame {
                address,
                place: mappings.and_then(|mappings| mappings.resolve(address)),
            }
            .write(&mut self.user);
        }
    }

    /// No table of the host explains it.
    fn add_foreign_frame(&mut self, address: u64, context: u64, tasks: &mut Tasks) -> Result<()> {
        let path: &[u8] = match context {
            GUEST_KERNEL => GUEST_KERNEL_FILE,
            HYPERVISOR => b"[hypervisor]",
            _ => b"[guest]",
        };
        let file = tasks.file_number(
            FileName {
                path: path.to_vec(),
                build_id: None,
            },
            0,
        )?;
        MappedFrame {
            address,
            place: Some((file, address)),
        }
        .write(&mut self.user);
        Ok(())
    }

    /// The kernel writes them when the task returns to its program, which may be any time later.
    fn add_deferred_frames(
        &mut self,
        cookie: u64,
        pid: i32,
        tasks: &Tasks,
        header: &Header,
    ) -> Result<()> {
        for mut records in std::mem::take(&mut self.unsearched) {
            let mut memory = records.memory_budget();
            let outcome = records.read(u64::MAX, |record| {
                let mut words = Words::new(record.body, header.abi);
                if record.kind == kind::DEFERRED_CALL_CHAIN
                    && let Some((cookie, depth)) = words.u64().zip(words.u64())
                    && let Some(chain) = words.bytes(depth.saturating_mul(8))
                {
                    memory.spend(64 + chain.len() as u64, "the deferred call chains")?;
                    self.deferred.insert(cookie, chain.into());
                }
                Ok(())
            });
            // The pass that reads the events tells of damage.
            outcome
                .err()
                .filter(|error| error.is_fatal())
                .map_or(Ok(()), Err)?;
        }
        let Some(chain) = self.deferred.get(&cookie) else {
            self.remarks.insert("some samples lack the user frames that the kernel deferred, since their task never returned to its program");
            return Ok(());
        };
        let addresses = Words::new(chain, header.abi)
            .numbers()
            .filter(|&entry| entry < FIRST_CONTEXT);
        self.add_user_frames(Vec::from_iter(addresses), pid, tasks);
        Ok(())
    }

    fn add_callers(
        &mut self,
        state: &UserState<'_>,
        sample: &Sample<'_>,
        reaches_program: bool,
        tasks: &Tasks,
        header: &Header,
    ) {
        let mut branches = state
            .branches
            .chunks_exact(24)
            .filter_map(|branch| {
                header
                    .abi
                    .read(branch, 0, 8)
                    .zip(header.abi.read(branch, 8, 8))
            })
            .peekable();
        match branches.peek() {
            // Each is a call that has not returned. The latest leads into the function that was sampled.
            Some(&(_, callee)) if state.branches_are_calls && reaches_program => {
                self.user.clear();
                self.add_user_frames(
                    [callee].into_iter().chain(branches.map(|(call, _)| call)),
                    sample.pid,
                    tasks,
                );
            }
            Some(_) if !state.branches_are_calls => {
                _ = self
                    .remarks
                    .insert("the samples' last branches are not read")
            }
            _ => {}
        }
        if state.stack.is_empty()
            && state.register(ARM_LINK_REGISTER).is_some()
            && header.machine == "aarch64"
        {
            self.add_caller_of_leaf(state, sample.pid, tasks, header);
        }
        // A chain that has callers already needs no unwinding.
        if state.stack.is_empty() || self.user.len() > MappedFrame::SIZE {
            return;
        }
        let own = reaches_program
            .then_some(sample.ip)
            .filter(|_| self.kernel.is_empty());
        if let Some(address) = state.instruction_pointer(&header.machine).or(own) {
            self.user.clear();
            self.add_user_frames([address], sample.pid, tasks);
            if self
                .unwind(address, state, sample.pid, tasks, header)
                .is_some()
            {
                return;
            }
        }
        self.remarks.insert(match self.has_symfs {
            _ if !cfg!(feature = "unwind") => "user stacks recorded with `--call-graph dwarf` are not unwound; build tracedat with the feature `unwind`",
            false => "user stacks recorded with `--call-graph dwarf` are not unwound; give a folder with the programs as `--symfs`",
            true => "user stacks recorded with `--call-graph dwarf` are unwound only for the 64-bit programs of x86-64 and arm64",
        });
    }

    /// A function of arm64 that calls no other keeps its caller in a register, where frame pointers do not find it.
    fn add_caller_of_leaf(
        &mut self,
        state: &UserState<'_>,
        pid: i32,
        tasks: &Tasks,
        header: &Header,
    ) -> Option<()> {
        let address_of =
            |frames: &[u8]| frames.first_chunk().map(|bytes| u64::from_le_bytes(*bytes));
        let address = address_of(&self.user)?;
        let callers = self.user.split_off(MappedFrame::SIZE);
        if address_of(&callers) != state.register(ARM_LINK_REGISTER) {
            self.unwind(address, state, pid, tasks, header);
            self.user.truncate(2 * MappedFrame::SIZE);
        }
        self.user.extend(callers);
        Some(())
    }

    #[cfg(feature = "unwind")]
    fn unwind(
        &mut self,
        address: u64,
        state: &UserState<'_>,
        pid: i32,
        tasks: &Tasks,
        header: &Header,
    ) -> Option<()> {
        if let Some(folder) = self.symfs.take() {
            self.unwinder = super::unwind::Unwinder::new(folder, &header.machine);
        }
        let unwinder = self.unwinder.as_mut().filter(|_| state.is_wide)?;
        unwinder.unwind(address, state, pid, tasks, header, &mut self.user)
    }

    #[cfg(not(feature = "unwind"))]
    fn unwind(&mut self, _: u64, _: &UserState<'_>, _: i32, _: &Tasks, _: &Header) -> Option<()> {
        self.symfs = None;
        None
    }

    pub(super) fn into_remarks(self) -> impl Iterator<Item = String> {
        #[cfg(feature = "unwind")]
        let missing = self.unwinder.and_then(|unwinder| {
            let first = crate::base::strings::printable(unwinder.missing.first()?).into_owned();
            let count = unwinder.missing.len();
            Some(format!("user stacks end early in {count} file(s) of which the folder has no copy of the recorded build, such as {first}"))
        });
        #[cfg(not(feature = "unwind"))]
        let missing = None;
        self.remarks.into_iter().map(str::to_owned).chain(missing)
    }
}
