//! The byte order and word size of a traced kernel.

use byteorder::{BigEndian, ByteOrder as _, LittleEndian};

/// The byte order and word size of a traced kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Abi {
    big_endian: bool,
    long_size: u8,
}

impl Abi {
    /// Little-endian with 64-bit longs: x86_64, arm64, ppc64le, riscv64.
    pub const LITTLE_64: Abi = Abi::new(false, true);
    /// Little-endian with 32-bit longs: i386, armhf.
    pub const LITTLE_32: Abi = Abi::new(false, false);
    /// Big-endian with 64-bit longs: s390x, ppc64.
    pub const BIG_64: Abi = Abi::new(true, true);
    /// Big-endian with 32-bit longs: ppc, mips.
    pub const BIG_32: Abi = Abi::new(true, false);

    pub(crate) const fn new(big_endian: bool, wide: bool) -> Abi {
        Abi {
            big_endian,
            long_size: if wide { 8 } else { 4 },
        }
    }

    /// Whether the most significant byte comes first.
    #[inline]
    pub fn is_big_endian(self) -> bool {
        self.big_endian
    }

    /// The size of a `long` and of a pointer: 4 or 8.
    #[inline]
    pub fn long_size(self) -> usize {
        usize::from(self.long_size)
    }

    /// Reads an unsigned integer of 1, 2, 4 or 8 bytes.
    #[inline(always)]
    pub(crate) fn read(self, bytes: &[u8], at: usize, size: usize) -> Option<u64> {
        let bytes = bytes.get(at..)?.get(..size)?;
        Some(match (size, self.big_endian) {
            (4, false) => LittleEndian::read_u32(bytes).into(),
            (8, false) => LittleEndian::read_u64(bytes),
            (2, false) => LittleEndian::read_u16(bytes).into(),
            (1, _) => bytes[0].into(),
            (4, true) => BigEndian::read_u32(bytes).into(),
            (8, true) => BigEndian::read_u64(bytes),
            (2, true) => BigEndian::read_u16(bytes).into(),
            _ => return None,
        })
    }

    #[inline]
    pub(crate) fn read_long(self, bytes: &[u8], at: usize) -> Option<u64> {
        self.read(bytes, at, self.long_size())
    }

    /// Stores the low bytes of `value` in all of `target`.
    pub(crate) fn write(self, target: &mut [u8], value: u64) {
        target.copy_from_slice(&self.padded(value, target.len())[..target.len()]);
    }

    /// The low `size` bytes of `value`, and then zeros.
    #[inline(always)]
    pub(crate) fn padded(self, value: u64, size: usize) -> [u8; 8] {
        if self.big_endian {
            (value << ((64 - 8 * size) & 63)).to_be_bytes()
        } else {
            extend(value, size, false).to_le_bytes()
        }
    }
}

/// Cuts `value` to `size` bytes and widens it again, by its sign or with zeros.
#[inline(always)]
pub(crate) fn extend(value: u64, size: usize, signed: bool) -> u64 {
    let spare = (64 - 8 * size as u32) & 63;
    if signed {
        ((value << spare) as i64 >> spare) as u64
    } else {
        value << spare >> spare
    }
}
