use std::sync::OnceLock;

use super::btf::{TypeIndex, Types};
use super::frames::{Callers, Frame};
use super::process_map::ProcessMap;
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
    pub(crate) tables: Tables,
    /// Sorted by pid.
    pub(crate) process_maps: Vec<ProcessMap>,
    pub(crate) limits: Limits,
    type_index: OnceLock<TypeIndex>,
}

impl Kernel {
    /// What the kernel prints for a task whose name it does not have.
    pub(crate) const UNKNOWN_TASK: &[u8] = b"<...>";

    /// A kernel of which nothing more is known yet.
    pub(crate) fn new(abi: Abi, limits: Limits) -> Kernel {
        Kernel {
            abi,
            version: None,
            machine: String::new(),
            char_is_signed: false,
            tables: Tables::default(),
            process_maps: Vec::new(),
            limits,
            type_index: OnceLock::new(),
        }
    }

    #[inline]
    pub(crate) fn symbols(&self) -> &Symbols {
        self.tables.symbols.get()
    }

    #[inline]
    pub(crate) fn task_name(&self, pid: i32) -> Option<&[u8]> {
        if pid == 0 {
            return Some(b"<idle>");
        }
        Some(self.tables.tasks.get().get(&pid)?)
    }

    pub(crate) fn printk_string(&self, address: u64) -> Option<&[u8]> {
        Some(self.tables.printk.get().get(&address)?)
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
        callers.frames(self.abi, move |address, is_user| {
            if is_user {
                Frame::in_program(address, self.process_map(callers.process))
            } else {
                Frame::in_kernel(address, self.symbols())
            }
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
