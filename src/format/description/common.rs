//! The fields that every payload starts with.

use super::parse::Description;
use crate::base::abi::Abi;

/// Where the common fields lie. Only the oldest kernels, whose type has one byte, differ.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CommonLayout {
    abi: Abi,
    type_size: usize,
}

impl CommonLayout {
    pub(crate) fn of(descriptions: &[Description], abi: Abi) -> CommonLayout {
        // Several must agree, so that one damaged format cannot change how all events are read.
        let types = descriptions
            .iter()
            .filter_map(|description| description.find("common_type"));
        let sizes: Vec<_> = types.take(3).map(|field| field.size()).collect();
        let is_narrow = !sizes.is_empty() && sizes.iter().all(|&size| size == 1);
        CommonLayout {
            abi,
            type_size: if is_narrow { 1 } else { 2 },
        }
    }

    pub(crate) fn type_size(self) -> usize {
        self.type_size
    }

    /// `u32::MAX` if the payload is too short.
    #[inline]
    pub(crate) fn type_id(self, payload: &[u8]) -> u32 {
        self.abi
            .read(payload, 0, self.type_size)
            .unwrap_or(u64::MAX) as u32
    }

    /// -1 if the payload is too short.
    #[inline]
    pub(crate) fn pid(self, payload: &[u8]) -> i32 {
        self.abi.read(payload, 4, 4).unwrap_or(u64::MAX) as i32
    }

    #[inline]
    pub(crate) fn flags(self, payload: &[u8]) -> u8 {
        payload.get(self.type_size).copied().unwrap_or(0)
    }

    #[inline]
    pub(crate) fn preempt_count(self, payload: &[u8]) -> u8 {
        payload.get(self.type_size + 1).copied().unwrap_or(0)
    }
}
