//! A persistent buffer was filled before a reboot, when the kernel and its modules lay elsewhere.

use std::collections::HashMap;

use super::symbols::Symbols;
use crate::base::strings::lossy;

/// Where code lay in that boot.
#[derive(Default)]
pub(crate) struct LastBoot {
    kernel_start: Option<u64>,
    /// What Linux 6.12 and 6.13 state instead: how far the kernel has moved since.
    text_delta: Option<i64>,
    module_starts: HashMap<String, u64>,
}

/// This boot's symbols, moved to where they lay in the last one.
pub(super) struct Relocated {
    pub(super) symbols: Symbols,
    /// What to add to an address of the last boot's kernel to get this boot's.
    pub(super) kernel_shift: Option<u64>,
}

fn parse_address(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

impl LastBoot {
    /// Parses the kernel's `last_boot_info`. `None` if the buffer is from this boot.
    pub(crate) fn parse(text: &str) -> Option<LastBoot> {
        let mut boot = LastBoot::default();
        for line in text.lines() {
            match line.split_once('\t') {
                Some(("text delta:", delta)) => boot.text_delta = delta.trim().parse().ok(),
                Some((address, "[kernel]")) => boot.kernel_start = parse_address(address),
                Some((address, module)) => {
                    if let Some(address) = parse_address(address) {
                        boot.module_starts.insert(module.to_owned(), address);
                    }
                }
                None => {}
            }
        }
        (boot.kernel_start.is_some() || boot.text_delta.is_some()).then_some(boot)
    }

    /// Symbols whose place is not known are left out, since no name is better than a wrong one.
    /// `modules` is the text of `/proc/modules`.
    pub(super) fn relocate(&self, symbols: &Symbols, modules: &[u8]) -> Relocated {
        let kernel_start = symbols.find("_text").or_else(|| symbols.find("_stext"));
        let kernel_shift = match (self.kernel_start, kernel_start) {
            (Some(then), Some(now)) => Some(now.address().wrapping_sub(then)),
            _ => self.text_delta.map(|delta| delta as u64),
        };
        let modules = lossy(modules);
        let mut module_shifts = HashMap::new();
        for line in modules.lines() {
            // The name, size, use count, users, state and address.
            let words: Vec<_> = line.split_whitespace().collect();
            if let [name, _, _, _, _, address, ..] = words[..]
                && let Some(now) = parse_address(address).filter(|&address| address != 0)
                && let Some(&then) = self.module_starts.get(name)
            {
                module_shifts.insert(name.as_bytes(), now.wrapping_sub(then));
            }
        }
        let symbols = symbols.moved_back(|symbol| match symbol.module_bytes() {
            Some(module) => module_shifts.get(module).copied(),
            None => kernel_shift,
        });
        Relocated {
            symbols,
            kernel_shift,
        }
    }
}
