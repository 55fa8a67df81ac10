//! Finds a program's callers from a copy of its stack, by the DWARF tables in the copies of its files.

use std::path::PathBuf;

use framehop::aarch64::{CacheAarch64, PtrAuthMask, UnwindRegsAarch64, UnwinderAarch64};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Module};
use object::{Object, ObjectSection};

use super::attr::{ARM_LINK_REGISTER, UserState};
use super::header::Header;
use super::signed_returns::forget_signatures;
use super::tasks::Tasks;
use crate::format::kernel::elf::{Elf, Segments, with_debug_file, with_program};
use crate::format::kernel::{JIT_MAP_START, MappedFrame, Place};

const MOST_FRAMES: usize = 1024;
/// All processes share one table, in which each file has a range of this size for itself.
const FILE_ROOM: u64 = 1 << 32;

enum Tables {
    Missing,
    /// It is no file, such as the vDSO or code that was made at run time. Frame pointers may lead on.
    NoFile,
    /// With the address that is at the start of its range.
    Loaded(Segments, u64),
}

enum Machine {
    X86(UnwinderX86_64<Vec<u8>>, CacheX86_64),
    Arm(UnwinderAarch64<Vec<u8>>, CacheAarch64),
}

enum Registers {
    X86(UnwindRegsX86_64),
    Arm(UnwindRegsAarch64),
}

pub(super) struct Unwinder {
    folder: PathBuf,
    machine: Machine,
    /// By a file's number, once a stack has reached it.
    tables: Vec<Option<Tables>>,
    /// The paths of the files at which stacks have ended for want of a copy.
    pub(super) missing: Vec<Vec<u8>>,
}

impl Unwinder {
    /// `None` for another architecture.
    pub(super) fn new(folder: PathBuf, architecture: &str) -> Option<Unwinder> {
        let machine = match architecture {
            "x86_64" => Machine::X86(Default::default(), Default::default()),
            "aarch64" | "arm64" => Machine::Arm(Default::default(), Default::default()),
            _ => return None,
        };
        Some(Unwinder {
            folder,
            machine,
            tables: Vec::new(),
            missing: Vec::new(),
        })
    }

    /// Writes the callers of the frame at `address`. Each has the address of its call's last byte, since what follows
    /// a call that never returns is another function. `None` if the sample lacks a register.
    pub(super) fn unwind(
        &mut self,
        mut address: u64,
        state: &UserState<'_>,
        pid: i32,
        tasks: &Tasks,
        header: &Header,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        // The registers' numbers are perf's.
        let (mut registers, stack_start) = match self.machine {
            Machine::X86(..) => {
                let (bp, sp) = (state.register(6)?, state.register(7)?);
                (Registers::X86(UnwindRegsX86_64::new(address, sp, bp)), sp)
            }
            Machine::Arm(..) => {
                // Beside a call chain, a sample has only the link register.
                let (fp, lr, sp) = (
                    state.register(29).unwrap_or(0),
                    state.register(ARM_LINK_REGISTER)?,
                    state.register(31).unwrap_or(0),
                );
                // A signed return address has its signature above the 48 bits of the address.
                let mask = PtrAuthMask::from_max_known_address((1 << 48) - 1);
                (
                    Registers::Arm(UnwindRegsAarch64::new_with_ptr_auth_mask(mask, lr, sp, fp)),
                    sp,
                )
            }
        };
        let mut read = |address: u64| {
            let offset = usize::try_from(address.wrapping_sub(stack_start)).map_err(drop)?;
            let word = state
                .stack
                .get(offset..)
                .and_then(|rest| rest.first_chunk());
            word.map(|word| u64::from_le_bytes(*word)).ok_or(())
        };
        let Some(mappings) = tasks.mappings(pid) else {
            return Some(());
        };
        let mut place = mappings.resolve(address);
        for depth in 0..MOST_FRAMES {
            let Some(in_table) =
                place.and_then(|place| self.address_in_table(place, tasks, header))
            else {
                break;
            };
            let frame = match depth {
                0 => FrameAddress::from_instruction_pointer(in_table),
                _ => FrameAddress::from_return_address(in_table + 1)?,
            };
            let outcome = match (&mut self.machine, &mut registers) {
                (Machine::X86(table, cache), Registers::X86(registers)) => {
                    framehop::Unwinder::unwind_frame(table, frame, registers, cache, &mut read)
                }
                (Machine::Arm(table, cache), Registers::Arm(registers)) => {
                    framehop::Unwinder::unwind_frame(table, frame, registers, cache, &mut read)
                }
                _ => break,
            };
            let Ok(Some(return_address @ 1..)) = outcome else {
                break;
            };
            address = return_address - 1;
            place = mappings.resolve(address);
            // What lies in no file was no return address.
            if place.is_some() {
                MappedFrame { address, place }.write(out);
            }
        }
        Some(())
    }

    fn address_in_table(
        &mut self,
        (file, offset): (u32, u64),
        tasks: &Tasks,
        header: &Header,
    ) -> Option<u64> {
        let (position, range_start) =
            (file as usize, (u64::from(file) + 1).checked_mul(FILE_ROOM)?);
        if self.tables.len() <= position {
            self.tables.resize_with(position + 1, || None);
        }
        if self.tables[position].is_none() {
            let name = &tasks.files[position].0;
            self.tables[position] =
                Some(self.load(&name.path, header.build_id_of(name), range_start));
        }
        match self.tables[position].as_ref()? {
            Tables::Missing => None,
            Tables::NoFile => Some(range_start),
            Tables::Loaded(segments, base) => {
                let distance = segments
                    .address(Place::InFile(offset))?
                    .checked_sub(*base)?;
                (distance < FILE_ROOM - 1).then(|| range_start + distance)
            }
        }
    }

    fn load(&mut self, path: &[u8], build_id: Option<&[u8]>, range_start: u64) -> Tables {
        let read = |elf: &Elf<'_>| {
            let (segments, mut sections) = (Segments::of(elf), sections_of(elf));
            sections.base_svma = segments.address(Place::InImage(0)).unwrap_or(0);
            // Beside a `.debug_frame`, `.eh_frame` covers little more than the start-up code.
            sections.debug_frame = data_of(elf, ".debug_frame").or_else(|| {
                with_debug_file(&self.folder, path, elf, |elf| data_of(elf, ".debug_frame"))?
            });
            if sections.debug_frame.as_ref().map(Vec::len)
                > sections.eh_frame.as_ref().map(Vec::len)
            {
                sections.eh_frame = None;
            }
            (segments, sections)
        };
        let Some((segments, mut sections)) = with_program(&self.folder, path, build_id, read)
        else {
            if path.starts_with(b"[") || path.starts_with(JIT_MAP_START.as_bytes()) {
                return Tables::NoFile;
            }
            self.missing.push(path.to_vec());
            return Tables::Missing;
        };
        if let Machine::Arm(..) = self.machine {
            forget_signatures(sections.eh_frame.as_deref_mut().unwrap_or_default(), true);
            forget_signatures(
                sections.debug_frame.as_deref_mut().unwrap_or_default(),
                false,
            );
        }
        let base = sections.base_svma;
        let module = Module::new(
            String::new(),
            range_start..range_start + (FILE_ROOM - 1),
            range_start,
            sections,
        );
        match &mut self.machine {
            Machine::X86(table, _) => framehop::Unwinder::add_module(table, module),
            Machine::Arm(table, _) => framehop::Unwinder::add_module(table, module),
        }
        Tables::Loaded(segments, base)
    }
}

fn data_of(elf: &Elf<'_>, name: &str) -> Option<Vec<u8>> {
    let data = elf.section_by_name(name)?.uncompressed_data().ok()?;
    (!data.is_empty()).then(|| data.into_owned())
}

fn sections_of(elf: &Elf<'_>) -> ExplicitModuleSectionInfo<Vec<u8>> {
    let addresses = |name| {
        let section = elf.section_by_name(name)?;
        Some(section.address()..section.address().checked_add(section.size())?)
    };
    ExplicitModuleSectionInfo {
        text_svma: addresses(".text"),
        got_svma: addresses(".got"),
        eh_frame_svma: addresses(".eh_frame"),
        eh_frame: data_of(elf, ".eh_frame"),
        eh_frame_hdr_svma: addresses(".eh_frame_hdr"),
        eh_frame_hdr: data_of(elf, ".eh_frame_hdr"),
        ..Default::default()
    }
}
