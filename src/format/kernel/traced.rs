use std::sync::{Arc, OnceLock};

use super::btf::{TypeIndex, Types};
use super::frames::{Callers, Frame};
use super::last_boot::{LastBoot, Relocated};
use super::process_map::ProcessMap;
use super::programs::Programs;
use super::symbols::Symbols;
use super::tables::Tables;
use crate::base::abi::Abi;
use crate::base::limits::Limits;

/// The traced kernel, as far as a trace tells of it. Rendering and call chains look things up here.
pub(crate) struct Kernel {
    pub(crate) abi: Abi,
    /// The major and minor version.
    pub(crate) version: Option<(u32, u32)>,
    /// The architecture as `uname` names it, or empty.
    pub(crate) machine: String,
    /// It depends on the machine and the version.
    pub(crate) char_is_signed: bool,
    pub(crate) tables: Arc<Tables>,
    /// Sorted by pid.
    pub(crate) process_maps: Arc<[ProcessMap]>,
    pub(crate) programs: Arc<Programs>,
    pub(crate) limits: Limits,
    type_index: Arc<OnceLock<TypeIndex>>,
    /// Set if its addresses are those of the boot before the one that the tables are from.
    last_boot: Option<(LastBoot, OnceLock<Relocated>)>,
}

impl Kernel {
    /// A kernel of which nothing more is known.
    pub(crate) fn unknown(abi: Abi) -> Kernel {
        Kernel::new(abi, Limits::default(), Tables::default())
    }
    pub(crate) fn new(abi: Abi, limits: Limits, tables: Tables) -> Kernel {
        Kernel {
            abi,
            version: None,
            machine: String::new(),
            char_is_signed: false,
            tables: Arc::new(tables),
            process_maps: Arc::default(),
            programs: Arc::default(),
            limits,
            type_index: Arc::default(),
            last_boot: None,
        }
    }

    /// The same kernel as it was loaded in another boot.
    pub(crate) fn as_in(&self, boot: LastBoot) -> Kernel {
        Kernel {
            machine: self.machine.clone(),
            tables: self.tables.clone(),
            process_maps: Arc::default(),
            programs: Arc::default(),
            type_index: self.type_index.clone(),
            last_boot: Some((boot, OnceLock::new())),
            ..*self
        }
    }

    /// The same kernel in the boot that its tables are from.
    pub(crate) fn as_tables_are(&self) -> Kernel {
        Kernel {
            last_boot: None,
            ..self.as_in(LastBoot::default())
        }
    }

    #[inline]
    fn relocated(&self) -> Option<&Relocated> {
        let (boot, relocated) = self.last_boot.as_ref()?;
        Some(
            relocated.get_or_init(|| {
                boot.relocate(self.tables.symbols.get(), self.tables.modules.get())
            }),
        )
    }

    #[inline]
    pub(crate) fn symbols(&self) -> &Symbols {
        match self.relocated() {
            Some(relocated) => &relocated.symbols,
            None => self.tables.symbols.get(),
        }
    }

    #[inline]
    pub(crate) fn task_name(&self, pid: i32) -> Option<&[u8]> {
        if pid == 0 {
            return Some(b"<idle>");
        }
        Some(self.tables.tasks.get().get(&pid)?)
    }

    pub(crate) fn printk_string(&self, address: u64) -> Option<&[u8]> {
        let shift = match self.relocated() {
            Some(relocated) => relocated.kernel_shift?,
            None => 0,
        };
        Some(self.tables.printk.get().get(&address.wrapping_add(shift))?)
    }

    /// The kernel's types, if the trace has its BTF.
    pub(crate) fn types(&self) -> Option<Types<'_>> {
        let btf = self.tables.btf.get();
        if btf.is_empty() {
            return None;
        }
        let index = self
            .type_index
            .get_or_init(|| TypeIndex::build(btf, self.abi).unwrap_or_default());
        Some(Types::new(btf, self.abi, index))
    }

    /// The frames of a call chain, innermost first.
    pub(crate) fn frames<'a>(
        &'a self,
        callers: Callers<'a>,
    ) -> impl DoubleEndedIterator<Item = Frame<'a>> {
        callers
            .frames(self.abi)
            .map(move |(frame, place)| match place {
                Some(place) => frame.in_file(place, &self.programs),
                None if frame.is_user() => {
                    frame.in_program(self.process_map(callers.process), &self.programs)
                }
                None => frame.in_kernel(self.symbols(), &self.programs.kernel_functions),
            })
    }

    fn process_map(&self, pid: i32) -> Option<&ProcessMap> {
        let position = self
            .process_maps
            .binary_search_by_key(&pid, ProcessMap::pid)
            .ok()?;
        Some(&self.process_maps[position])
    }
}
