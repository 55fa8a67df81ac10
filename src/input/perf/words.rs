//! A cursor over the numbers and strings of a record.

use crate::base::abi::Abi;
use crate::base::strings::until_nul;

/// Each method gives `None` if there are too few bytes.
#[derive(Clone, Copy)]
pub(super) struct Words<'a> {
    pub(super) rest: &'a [u8],
    /// Only its byte order counts: perf's structures are the same on 32 and 64 bits.
    pub(super) abi: Abi,
}

impl<'a> Words<'a> {
    pub(super) fn new(bytes: &'a [u8], abi: Abi) -> Words<'a> {
        Words { rest: bytes, abi }
    }

    #[inline]
    pub(super) fn bytes(&mut self, size: u64) -> Option<&'a [u8]> {
        let (bytes, rest) = self.rest.split_at_checked(size.try_into().ok()?)?;
        self.rest = rest;
        Some(bytes)
    }

    #[inline]
    pub(super) fn u16(&mut self) -> Option<u16> {
        Some(self.abi.read(self.bytes(2)?, 0, 2)? as u16)
    }

    #[inline]
    pub(super) fn u32(&mut self) -> Option<u32> {
        Some(self.abi.read(self.bytes(4)?, 0, 4)? as u32)
    }

    #[inline]
    pub(super) fn i32(&mut self) -> Option<i32> {
        Some(self.u32()? as i32)
    }

    #[inline]
    pub(super) fn u64(&mut self) -> Option<u64> {
        self.abi.read(self.bytes(8)?, 0, 8)
    }

    /// A length and then that many bytes, which NULs pad.
    pub(super) fn string(&mut self) -> Option<&'a [u8]> {
        let length = self.u32()?;
        Some(until_nul(self.bytes(length.into())?))
    }

    /// Up to a NUL, which it steps over.
    pub(super) fn text(&mut self) -> Option<&'a [u8]> {
        let text = until_nul(self.rest);
        self.bytes(text.len() as u64 + 1).map(|_| text)
    }

    /// Seven bits in each byte, as protobuf has them.
    pub(super) fn varint(&mut self) -> Option<u64> {
        let length = 1 + self.rest.iter().take(10).position(|&byte| byte < 0x80)?;
        Some(
            self.bytes(length as u64)?
                .iter()
                .rfold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)),
        )
    }

    /// All the 64-bit numbers that are left.
    pub(super) fn numbers(mut self) -> impl Iterator<Item = u64> {
        std::iter::from_fn(move || self.u64())
    }
}
