//! All the formats of one trace.

use super::description::Format;
use crate::base::abi::Abi;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::strings::suggestion;

pub(crate) struct Catalog {
    formats: Vec<Format>,
    /// By id, the position in `formats`; an unused id has one beyond the end.
    positions: Vec<u32>,
    unknown: Format,
    pub(crate) common: CommonLayout,
}

/// Where the common fields lie. Only the oldest kernels, with a one-byte type, differ.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CommonLayout {
    abi: Abi,
    narrow_type: bool,
    /// Little-endian, with a two-byte type.
    is_usual: bool,
}

impl CommonLayout {
    #[inline(always)]
    pub(crate) fn type_id(&self, payload: &[u8]) -> u32 {
        self.type_and_pid(payload).0
    }

    #[inline(always)]
    pub(crate) fn pid(&self, payload: &[u8]) -> i32 {
        self.type_and_pid(payload).1
    }

    #[inline(always)]
    fn type_and_pid(&self, payload: &[u8]) -> (u32, i32) {
        match payload.first_chunk() {
            Some(&head) if self.is_usual => {
                let head = u64::from_le_bytes(head);
                (u32::from(head as u16), (head >> 32) as i32)
            }
            _ => self.unusual_type_and_pid(payload),
        }
    }

    #[cold]
    #[inline(never)]
    fn unusual_type_and_pid(&self, payload: &[u8]) -> (u32, i32) {
        let read = |at, size| self.abi.read(payload, at, size).unwrap_or(u64::MAX);
        (
            read(0, if self.narrow_type { 1 } else { 2 }) as u32,
            read(4, 4) as i32,
        )
    }

    #[inline]
    pub(crate) fn set_type_id(&self, payload: &mut [u8], id: u32) {
        match self.narrow_type {
            true => payload[0] = id as u8,
            false => payload[..2].copy_from_slice(&self.abi.padded(id.into(), 2)[..2]),
        }
    }

    #[inline]
    pub(crate) fn flags(self, payload: &[u8]) -> u8 {
        payload
            .get(2 - usize::from(self.narrow_type))
            .copied()
            .unwrap_or(0)
    }

    #[inline]
    pub(crate) fn preempt_count(self, payload: &[u8]) -> u8 {
        payload
            .get(3 - usize::from(self.narrow_type))
            .copied()
            .unwrap_or(0)
    }
}

impl Catalog {
    pub(crate) fn new(formats: Vec<Format>, abi: Abi) -> Catalog {
        let mut positions = vec![
            u32::MAX;
            formats
                .iter()
                .map(|format| format.id() as usize + 1)
                .max()
                .unwrap_or(0)
        ];
        for (position, format) in formats.iter().enumerate().rev() {
            positions[format.id() as usize] = position as u32;
        }
        // Several must agree, so that one damaged format cannot change how all events are read.
        let mut sizes = formats
            .iter()
            .filter_map(|format| Some(format.find("common_type")?.size()))
            .take(3)
            .peekable();
        let narrow_type = sizes.peek().is_some() && sizes.all(|size| size == 1);
        Catalog {
            formats,
            positions,
            unknown: Format::unknown(abi),
            common: CommonLayout {
                abi,
                narrow_type,
                is_usual: !narrow_type && !abi.is_big_endian(),
            },
        }
    }

    pub(crate) fn all(&self) -> &[Format] {
        &self.formats
    }

    /// One more than the highest id.
    pub(crate) fn id_count(&self) -> usize {
        self.positions.len()
    }

    #[inline]
    pub(crate) fn by_id(&self, id: u32) -> &Format {
        let format = self
            .positions
            .get(id as usize)
            .and_then(|&position| self.formats.get(position as usize));
        format.unwrap_or(&self.unknown)
    }
}

/// Finds `name`, `system/name` or `system:name` among `formats`.
pub(crate) fn find_format<'f>(
    formats: impl Iterator<Item = &'f Format> + Clone,
    name: &str,
) -> Result<&'f Format> {
    let (system, bare) = name
        .split_once(['/', ':'])
        .map_or((None, name), |(system, bare)| (Some(system), bare));
    let is_match = |format: &&Format| {
        format.name() == bare
            && system
                .is_none_or(|system| format.system() == system || format.may_be_in_any_system())
    };
    let matches: Vec<_> = formats.clone().filter(is_match).collect();
    match matches[..] {
        [first, ..]
            if matches
                .iter()
                .all(|format| format.system() == first.system()) =>
        {
            Ok(first)
        }
        [] => {
            let hint = suggestion(bare, formats.map(Format::to_string));
            Err(Error::new(
                ErrorKind::NotFound,
                format!("no event is called `{name}`{hint}"),
            ))
        }
        _ => {
            let names: Vec<_> = matches.iter().map(|format| format!("`{format}`")).collect();
            Err(Error::new(
                ErrorKind::Ambiguous,
                format!("`{name}` could be {}", names.join(" or ")),
            ))
        }
    }
}
