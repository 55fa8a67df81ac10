//! The arguments of a traced function, from the registers that were saved at its entry.

use super::helpers::write_all;
use crate::base::digits::{push_decimal, push_hex, push_signed};
use crate::format::kernel::{Kernel, Parameter};

/// The most arguments that are shown for a function or a system call.
pub(super) const MOST_ARGUMENTS: usize = 16;

/// Appends them in brackets, named and typed if the file has BTF.
pub(crate) fn write_arguments(function: u64, registers: &[u8], kernel: &Kernel, out: &mut Vec<u8>) {
    let long_size = kernel.abi.long_size();
    let symbol = kernel.symbols().resolve(function);
    let mut declared = symbol.and_then(|symbol| kernel.types()?.parameters(symbol.name_bytes()));
    let unnamed = || Parameter {
        name: b"",
        int: None,
        size: long_size,
    };
    let mut at = 0;
    out.push(b'(');
    for index in 0..MOST_ARGUMENTS {
        let parameter = match &mut declared {
            Some(declared) => declared.next(),
            None => Some(unnamed()),
        };
        let Some(parameter) = parameter else {
            break;
        };
        let size = parameter
            .int
            .map_or(long_size, |int| long_size.max(int.size.into()));
        // On 32-bit Arm and PowerPC, a 64-bit integer starts in an even register.
        if kernel.machine.starts_with("arm") || kernel.machine.starts_with("ppc") {
            at = usize::next_multiple_of(at, size);
        }
        let Some(value) = kernel.abi.read(registers, at, size) else {
            break;
        };
        if index > 0 {
            out.extend_from_slice(b", ");
        }
        if !parameter.name.is_empty() {
            write_all([parameter.name, b"="], out);
        }
        let register_count = registers_for(parameter.size, kernel);
        match parameter.int {
            _ if register_count == 0 => out.push(b'?'),
            Some(int) if int.signed => push_signed(out, int.wrap(value) as i64),
            Some(int) => push_decimal(out, int.wrap(value), 1),
            None => {
                out.extend_from_slice(b"0x");
                push_hex(out, value, 1);
            }
        }
        at += register_count * long_size;
    }
    out.push(b')');
}

/// How many registers an argument of `size` bytes takes, by the architecture's calling convention.
fn registers_for(size: usize, kernel: &Kernel) -> usize {
    let words = size.div_ceil(kernel.abi.long_size()).min(MOST_ARGUMENTS);
    match (kernel.machine.as_str(), words) {
        // It goes on the stack.
        ("x86_64", 3..) => 0,
        // Its address is passed instead.
        ("aarch64" | "riscv64" | "loongarch64", 3..) | ("s390x", 2..) => 1,
        _ => words,
    }
}
