//! The name that a number stands for: an entry of a table, a symbol, or a kernel string.

use super::names::NameTable;
use super::program::Program;
use crate::format::description::{Description, Field};
use crate::format::kernel::Kernel;

/// Fields that hold an address of code, also in kernels that print it as a number.
const CODE_ADDRESSES: [&str; 10] = [
    "ip",
    "parent_ip",
    "call_site",
    "func",
    "function",
    "caller",
    "retaddr",
    "__probe_ip",
    "__probe_func",
    "__probe_ret_ip",
];

#[derive(Clone, Debug)]
pub(crate) enum Naming {
    Table(Box<NameTable>),
    Symbol,
    String,
}

impl Naming {
    pub(super) fn of(
        field: &Field,
        description: &Description,
        program: &Program,
    ) -> Option<Naming> {
        if let Some(table) = program.tables.iter().find(|table| table.is_for(field)) {
            return Some(Naming::Table(Box::new(table.clone())));
        }
        // The pointers of a system call, a guest or a probed program are not the kernel's.
        let is_foreign = description.system() == "syscalls"
            || description.system().starts_with("kvm")
            || field.type_name().contains("__user");
        if !field.is_integer() || field.size() != field.abi.long_size() {
            return None;
        }
        let is_string = field.type_name().replace(' ', "").ends_with("char*");
        let is_code = !field.is_signed() && CODE_ADDRESSES.contains(&field.name());
        if program.prints_as_symbol(field) || is_code && !is_foreign && !is_string {
            return Some(Naming::Symbol);
        }
        (is_string && !is_foreign).then_some(Naming::String)
    }

    /// `None` if the value has no name.
    pub(crate) fn write(
        &self,
        field: &Field,
        payload: &[u8],
        kernel: &Kernel,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let value = field.try_uint(payload)?;
        match self {
            Naming::Table(table) => table.write(value, payload, kernel, out),
            Naming::Symbol => out.extend_from_slice(kernel.symbols().resolve(value)?.name_bytes()),
            Naming::String => out.extend_from_slice(kernel.printk_string(value)?),
        }
        Some(())
    }
}
