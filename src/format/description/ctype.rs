//! The sizes of C's integer types, and of the kernel's typedefs that are the same in every version.

use crate::base::abi::{Abi, extend};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct IntType {
    pub(crate) size: u8,
    pub(crate) signed: bool,
}

pub(crate) const QUALIFIERS: [&str; 9] = [
    "const", "volatile", "__user", "__force", "__iomem", "__rcu", "__percpu", "static", "register",
];

impl IntType {
    pub(crate) const INT: IntType = IntType {
        size: 4,
        signed: true,
    };

    pub(crate) fn new(size: usize, signed: bool) -> IntType {
        IntType {
            size: size as u8,
            signed,
        }
    }

    pub(crate) fn long(abi: Abi, signed: bool) -> IntType {
        IntType::new(abi.long_size(), signed)
    }

    #[inline(always)]
    pub(crate) fn wrap(self, value: u64) -> u64 {
        extend(value, self.size.into(), self.signed)
    }

    /// The type that `words` name, such as `unsigned long` or `u16`. Plain `char` comes out signed.
    pub(crate) fn named(words: &[&str], abi: Abi) -> Option<IntType> {
        let words: Vec<_> = words
            .iter()
            .copied()
            .filter(|word| !QUALIFIERS.contains(word))
            .collect();
        let is_keyword = |word: &&str| {
            matches!(
                *word,
                "signed" | "unsigned" | "char" | "short" | "int" | "long"
            )
        };
        match words[..] {
            [] => None,
            ["enum", _] | ["union", "kvm_mmu_page_role"] => Some(IntType::new(4, false)),
            _ if words.iter().all(is_keyword) => {
                let size = match words.iter().filter(|&&word| word == "long").count() {
                    0 if words.contains(&"char") => 1,
                    0 if words.contains(&"short") => 2,
                    0 => 4,
                    1 => abi.long_size(),
                    _ => 8,
                };
                Some(IntType::new(size, !words.contains(&"unsigned")))
            }
            [name] => typedef(name, abi),
            _ => None,
        }
    }
}

fn typedef(name: &str, abi: Abi) -> Option<IntType> {
    let long = abi.long_size();
    let (size, signed) = match name.trim_start_matches("__kernel_").trim_start_matches('_') {
        "u8" | "uint8_t" | "u_char" | "bool" | "Bool" | "blk_status_t" => (1, false),
        "s8" | "int8_t" => (1, true),
        "u16" | "uint16_t" | "le16" | "be16" | "sum16" | "umode_t" | "ushort" | "sa_family_t" => {
            (2, false)
        }
        "s16" | "int16_t" => (2, true),
        "u32" | "uint32_t" | "le32" | "be32" | "wsum" | "uint" | "gfp_t" | "fmode_t" | "dev_t"
        | "uid_t" | "gid_t" | "blk_opf_t" | "vm_fault_t" | "slab_flags_t" | "isolate_mode_t"
        | "poll_t" | "OM_uint32" => (4, false),
        "s32" | "int32_t" | "pid_t" | "rwf_t" | "clockid_t" | "key_t" => (4, true),
        "u64" | "uint64_t" | "le64" | "be64" => (8, false),
        "s64" | "int64_t" | "loff_t" | "ktime_t" | "time64_t" => (8, true),
        "size_t" | "uintptr_t" | "ulong" | "pgoff_t" => (long, false),
        "ssize_t" | "ptrdiff_t" | "intptr_t" | "off_t" => (long, true),
        // These follow the configuration of a 32-bit kernel.
        "sector_t" | "dma_addr_t" | "phys_addr_t" | "blkcnt_t" | "vm_flags_t" | "ino_t"
            if long == 8 =>
        {
            (8, false)
        }
        _ => return None,
    };
    Some(IntType::new(size, signed))
}
