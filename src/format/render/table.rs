//! The tables of `__print_flags` and `__print_symbolic`.

use crate::base::digits::push_hex;

#[derive(Debug)]
pub(super) struct Table {
    /// `None` for symbols.
    pub(super) separator: Option<Box<[u8]>>,
    pub(super) entries: Vec<(u64, Box<str>)>,
}

impl Table {
    /// Calls `found` with each name for `value`, and returns the part of it that has none.
    #[inline]
    pub(super) fn look_up<'t>(
        &'t self,
        mut value: u64,
        mut found: impl FnMut(&'t str),
    ) -> Option<u64> {
        if self.separator.is_none() {
            let entry = self.entries.iter().find(|(key, _)| *key == value);
            let Some((_, name)) = entry else {
                return Some(value);
            };
            found(name);
            return None;
        }
        for (mask, name) in &self.entries {
            if value == 0 {
                break;
            }
            if value & mask == *mask {
                found(name);
                value &= !mask;
            }
        }
        (value != 0).then_some(value)
    }

    pub(super) fn write(&self, value: u64, out: &mut Vec<u8>) {
        let mut is_first = true;
        let mut separate = |out: &mut Vec<u8>| {
            if !is_first {
                // A separator is a character or two; a long one would multiply with the entries.
                out.extend(self.separator.iter().flatten().take(16));
            }
            is_first = false;
        };
        let rest = self.look_up(value, |name| {
            separate(out);
            out.extend_from_slice(name.as_bytes());
        });
        if let Some(rest) = rest {
            separate(out);
            out.extend_from_slice(b"0x");
            push_hex(out, rest, 1);
        }
    }
}
